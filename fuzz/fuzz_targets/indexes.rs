//! A partition's indexes, its checkpoint and its other small files.

#![no_main]

use ringmill_fuzz::{Edit, edited, recover};

libfuzzer_sys::fuzz_target!(|edits: Vec<Edit>| {
    recover(edited(&edits, |path| path.contains("/t-0/") && !path.ends_with(".log")), false)
});

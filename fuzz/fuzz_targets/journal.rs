//! Journals and segments, as recovery and the offline commands read them.

#![no_main]

use ringmill_core::runtime::BLOCK_BYTES;
use ringmill_fuzz::{Edit, edited, recover};

const ROUND_LENGTH_AT: usize = 16;

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<Edit>)| {
    let (is_forged, edits) = input;
    let mut files = edited(&edits, |path| path.ends_with(".journal") || path.ends_with(".log"));
    for (_, bytes) in files.iter_mut().filter(|(path, _)| is_forged && path.ends_with(".journal")) {
        bytes.chunks_exact_mut(BLOCK_BYTES).skip(1).for_each(renew_checksum);
    }
    recover(files, is_forged)
});

/// Without this, no change would get past the checksum to the entries behind it.
fn renew_checksum(round: &mut [u8]) {
    let length = u32::from_le_bytes(*round[ROUND_LENGTH_AT..].first_chunk().unwrap());
    if let Some(checksum) = round.get(4..length as usize).map(crc32c::crc32c) {
        round[..4].copy_from_slice(&checksum.to_le_bytes());
    }
}

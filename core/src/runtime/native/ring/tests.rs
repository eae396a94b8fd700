//! Completions that a healthy kernel seldom gives. The test stands between it and the file.

use std::{
    fs,
    pin::pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use futures_lite::future::block_on;

use super::{Ring, RingFile};
use crate::runtime::{Access, BLOCK_BYTES, DirectFile, native::threaded_file::ThreadedFiles};

const BLOCK: i32 = BLOCK_BYTES as i32;

fn contents() -> Vec<u8> {
    (0..3 * BLOCK_BYTES).map(|at| (at % 251) as u8).collect()
}

fn new_file() -> (tempfile::NamedTempFile, RingFile) {
    let dir = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let named = tempfile::NamedTempFile::new_in(dir).unwrap();
    fs::write(&named, contents()).unwrap();
    let file = block_on(ThreadedFiles::new().open(named.path().into(), Access::Write, true));
    (named, RingFile { file: file.unwrap(), ring: Rc::new(Ring::new().unwrap()) })
}

/// Runs `work`, with `results` in place of those of its first completions.
fn with_results<T>(ring: &Ring, results: &[i32], work: impl Future<Output = T>) -> T {
    let (mut work, mut results) = (pin!(work), results.iter().copied());
    loop {
        if let Poll::Ready(outcome) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return outcome;
        }
        ring.enter(None).unwrap();
        let completion = ring.ring.borrow_mut().completion().next();
        if let Some(it) = completion {
            let result = results.next().unwrap_or(it.result());
            ring.finish_transfer(it.user_data() as u32 as usize, result);
        }
    }
}

#[test]
fn an_interrupted_transfer_is_submitted_again_and_a_failed_one_is_not() {
    let ((_named, file), interruptions) = (new_file(), [-libc::EAGAIN, -libc::EINTR]);
    let writing = file.write_at(0, BLOCK_BYTES, &mut |bytes| bytes.fill(7));
    with_results(&file.ring, &interruptions, writing).unwrap();
    with_results(&file.ring, &interruptions, file.sync()).unwrap();
    let read = with_results(&file.ring, &interruptions, file.read_at(0, BLOCK_BYTES));
    assert_eq!(read.unwrap(), [7; BLOCK_BYTES][..]);
    assert!(with_results(&file.ring, &[-libc::EINTR, -libc::EIO], file.sync()).is_err());
}

#[test]
fn a_short_read_goes_on_to_the_end_of_the_file() {
    let (_named, file) = new_file();
    for results in [&[BLOCK][..], &[512, BLOCK + 512, -libc::EAGAIN]] {
        let read = with_results(&file.ring, results, file.read_at(0, 4 * BLOCK_BYTES)).unwrap();
        assert!(read == contents(), "{} bytes after {results:?}", read.len());
    }
}

#[test]
fn a_short_write_goes_on_until_it_makes_no_progress() {
    let (named, file) = new_file();
    let write = |results: &[i32]| {
        let fill = &mut |bytes: &mut [u8]| bytes.copy_from_slice(&contents());
        with_results(&file.ring, results, file.write_at(BLOCK as u64, 3 * BLOCK_BYTES, fill))
    };
    write(&[BLOCK + 512, BLOCK]).unwrap();
    assert!(fs::read(&named).unwrap()[BLOCK_BYTES..] == contents());
    for results in [[BLOCK, -libc::ENOSPC], [512, 512]] {
        assert_eq!(write(&results).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    }
}

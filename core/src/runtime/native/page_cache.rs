//! Sends from the page cache, without ever waiting for the disk.
#![allow(unsafe_code)]

use std::{
    fs::File,
    io,
    ops::Range,
    os::fd::{AsRawFd, BorrowedFd},
    path::PathBuf,
    ptr,
    sync::Arc,
};

use crate::runtime::{BLOCK_BYTES, FileRange};

type Open = (File, PathBuf);

pub fn range_of(open: &Arc<Open>, bytes: Range<u64>) -> Option<FileRange> {
    // With larger pages, folios can outgrow `MAX_FOLIO_BYTES`.
    let is_usable = rustix::param::page_size() == BLOCK_BYTES && is_resident(&open.0, &bytes);
    is_usable.then(|| FileRange { file: open.clone(), bytes, holder: None })
}

/// The socket must not block.
pub fn send(socket: BorrowedFd<'_>, range: &FileRange) -> io::Result<usize> {
    let (file, path): &Open = range.file.downcast_ref().expect("a process has one backend");
    let evicted = || io::Error::other(format!("a part of {path:?} has left the page cache unsent"));
    if !is_resident(file, &range.bytes) {
        return Err(evicted());
    }
    let mut position = range.bytes.start;
    match rustix::fs::sendfile(socket, file, Some(&mut position), range.size())? {
        0 => Err(evicted()),
        sent => Ok(sent),
    }
}

fn is_resident(file: &File, bytes: &Range<u64>) -> bool {
    let start = bytes.start - bytes.start % BLOCK_BYTES as u64;
    let length = (bytes.end - start) as usize;
    let mut pages = vec![0u8; length.div_ceil(BLOCK_BYTES)];
    // SAFETY: the mapping is new, and is removed without being read. `mincore` sets one byte for
    // each of its pages, and no page is smaller than a block.
    let is_known = unsafe {
        let (protection, descriptor) = (libc::PROT_READ, file.as_raw_fd());
        let mapping = libc::mmap(
            ptr::null_mut(),
            length,
            protection,
            libc::MAP_SHARED,
            descriptor,
            start as _,
        );
        mapping != libc::MAP_FAILED && {
            let outcome = libc::mincore(mapping, length, pages.as_mut_ptr());
            libc::munmap(mapping, length);
            outcome == 0
        }
    };
    is_known && pages.iter().all(|page| page & 1 == 1)
}

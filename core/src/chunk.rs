//! An append-only buffer whose filled part can be shared while more is appended.
#![allow(unsafe_code)]

use std::{mem::MaybeUninit, ops::Range, ptr::NonNull, sync::Arc};

use bytes::Bytes;

/// Holds many small batches end to end, so that a fetch sends them as one slice.
///
/// `BytesMut` can share a prefix too, but cannot join two shared pieces again.
pub struct Chunk {
    memory: Arc<Memory>,
    /// A copy of what `memory` holds, which spares each append a cache miss.
    span: Span,
    filled: usize,
}

#[derive(Clone, Copy)]
struct Span(NonNull<[MaybeUninit<u8>]>);

// SAFETY: the allocation is plain bytes. Only the one `Chunk` writes, and only past every view.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Span {
    fn start(self) -> *mut u8 {
        self.0.cast().as_ptr()
    }
}

struct Memory(Span);

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Box::leak`, and this is its last owner.
        drop(unsafe { Box::from_raw(self.0.0.as_ptr()) });
    }
}

struct View {
    memory: Arc<Memory>,
    range: Range<usize>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        let start = self.memory.0.start();
        // SAFETY: `Chunk::share` checked that the range is filled, and filled bytes never change.
        unsafe { std::slice::from_raw_parts(start.add(self.range.start), self.range.len()) }
    }
}

impl Chunk {
    pub fn with_capacity(capacity: usize) -> Chunk {
        let span = Span(NonNull::from(Box::leak(Box::new_uninit_slice(capacity))));
        Chunk { memory: Arc::new(Memory(span)), span, filled: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.span.0.len()
    }

    /// Appends all of `bytes`, or nothing if they do not fit.
    pub fn try_append(&mut self, bytes: &[u8]) -> bool {
        if bytes.len() > self.capacity() - self.filled {
            return false;
        }
        let start = self.span.start();
        // SAFETY: the target lies within the allocation and past `filled`, where no view reaches.
        unsafe { start.add(self.filled).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.filled += bytes.len();
        true
    }

    pub fn filled(&self) -> &[u8] {
        // SAFETY: `try_append` wrote the first `filled` bytes, and they never change.
        unsafe { std::slice::from_raw_parts(self.span.start(), self.filled) }
    }

    /// Shares filled bytes without copying them. The result keeps the whole chunk alive.
    pub fn share(&self, range: Range<usize>) -> Bytes {
        assert!(range.start <= range.end && range.end <= self.filled);
        Bytes::from_owner(View { memory: self.memory.clone(), range })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_outlives_later_appends_and_the_chunk() {
        let mut chunk = Chunk::with_capacity(6);
        assert!(chunk.try_append(b"abc"));
        let early = chunk.share(1..3);
        assert!(!chunk.try_append(b"defg"));
        assert!(chunk.try_append(b"def"));
        let whole = chunk.share(0..6);
        assert_eq!(whole.as_ptr(), chunk.filled().as_ptr());
        drop(chunk);
        assert_eq!((&early[..], &whole[..]), (&b"bc"[..], &b"abcdef"[..]));
    }
}

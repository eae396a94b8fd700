//! Reads a direct file at any position, through one aligned buffer at a time.

use std::io;

use bytes::Bytes;
use ringmill_core::runtime::{BLOCK_BYTES, DirectFile};

const BLOCK: u64 = BLOCK_BYTES as u64;

pub fn align_down(position: u64) -> u64 {
    position - position % BLOCK
}

pub fn align_up(position: u64) -> u64 {
    position.next_multiple_of(BLOCK)
}

/// The bytes from `start` to `end`, which the file must have. They share a pooled buffer.
pub async fn read_range(file: &dyn DirectFile, start: u64, end: u64) -> io::Result<Bytes> {
    if start >= end {
        return Ok(Bytes::new());
    }
    let base = align_down(start);
    let blocks = file.read_at(base, (align_up(end) - base) as usize).await?;
    if base + (blocks.len() as u64) < end {
        let reason = format!("the file ends before byte {end}");
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, reason));
    }
    Ok(blocks.slice((start - base) as usize..(end - base) as usize))
}

/// For walking forwards through the first `end` bytes of a file.
pub struct Window<'a> {
    file: &'a dyn DirectFile,
    end: u64,
    read_bytes: u64,
    start: u64,
    bytes: Bytes,
}

impl<'a> Window<'a> {
    /// Each read takes at least `read_bytes`.
    pub fn new(file: &'a dyn DirectFile, end: u64, read_bytes: u64) -> Window<'a> {
        Window { file, end, read_bytes, start: 0, bytes: Bytes::new() }
    }

    pub fn set_read_bytes(&mut self, read_bytes: u64) {
        self.read_bytes = read_bytes;
    }

    /// `None` if the range reaches past the end.
    pub async fn get(&mut self, position: u64, length: usize) -> io::Result<Option<&[u8]>> {
        let wanted_end = position + length as u64;
        if wanted_end > self.end {
            return Ok(None);
        }
        if position < self.start || wanted_end > self.start + self.bytes.len() as u64 {
            let end = wanted_end.max(align_down(position) + self.read_bytes).min(self.end);
            // Frees the old buffer for the read.
            self.bytes = Bytes::new();
            self.bytes = read_range(self.file, position, end).await?;
            self.start = position;
        }
        Ok(Some(&self.bytes[(position - self.start) as usize..][..length]))
    }
}

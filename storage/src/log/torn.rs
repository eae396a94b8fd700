//! Tells a torn write from damage, where the newest segment has a bad batch.
//!
//! A segment is only ever written past its end, onto zeros, and a sector is written whole or not at
//! all. So a torn batch runs past the file's end or has a blank sector. Any other was whole once,
//! and may have been acknowledged.

use std::io;

use ringmill_core::{
    Offset,
    batch::{self, HEADER_BYTES},
};

use crate::window::Window;

const SECTOR_BYTES: u64 = 512;
/// Where a batch has its length, its CRC, and the first byte under that CRC.
const LENGTH_AT: usize = 8;
const CRC_AT: usize = 17;
const COVERED_AT: usize = 21;
/// No longer batch is considered as what a changed length was.
const MAX_GUESSED_BYTES: u64 = 16 << 20;

/// `position` is where the batch for `offset` should be.
pub async fn may_be_torn(
    window: &mut Window<'_>,
    file_bytes: u64,
    (position, offset): (u64, Offset),
) -> io::Result<bool> {
    let Some(header) = window.get(position, HEADER_BYTES).await?.map(<[u8]>::to_vec) else {
        return Ok(true);
    };
    let size = batch::peek(&header).map_or(HEADER_BYTES, |(size, _)| size) as u64;
    let mut is_incomplete = position + size > file_bytes;
    let mut start = position;
    while !is_incomplete && start < position + size {
        let end = (start + 1).next_multiple_of(SECTOR_BYTES).min(file_bytes);
        let sector = window.get(start, (end - start) as usize).await?.unwrap_or_default();
        // An offset begins with zeros of its own.
        let is_expected = start == position && offset.0.to_be_bytes().starts_with(sector);
        is_incomplete = !is_expected && sector.iter().all(|&byte| byte == 0);
        start = end;
    }
    Ok(is_incomplete && !is_whole_but_for_length(window, position, &header).await?)
}

/// Whether the batch matches its CRC once one byte of its length is different.
async fn is_whole_but_for_length(
    window: &mut Window<'_>,
    position: u64,
    header: &[u8],
) -> io::Result<bool> {
    let field = |at: usize| *header[at..].first_chunk::<4>().expect("it is a whole header");
    let with_byte = |(place, value): (usize, u8)| {
        let mut length = field(LENGTH_AT);
        length[place] = value;
        u64::from(u32::from_be_bytes(length)) + LENGTH_AT as u64 + 4
    };
    let changes = (0..4).flat_map(|place| (0..=255).map(move |value| (place, value)));
    let mut sizes = Vec::from_iter(changes.map(with_byte));
    sizes.retain(|size| (HEADER_BYTES as u64..=MAX_GUESSED_BYTES).contains(size));
    sizes.sort();
    let (mut crc, mut done) = (0, COVERED_AT as u64);
    for size in sizes {
        let Some(more) = window.get(position + done, (size - done) as usize).await? else { break };
        (crc, done) = (crc32c::crc32c_append(crc, more), size);
        if crc.to_be_bytes() == field(CRC_AT) {
            return Ok(true);
        }
    }
    Ok(false)
}

//! Tells a torn write from damage, where the newest segment has a bad batch.
//!
//! A segment is only ever written past its end, onto zeros, and a sector is written whole or not at
//! all. So a torn batch runs past the file's end or has a blank sector. Any other was whole once,
//! and may have been acknowledged.

use std::io;

use ringmill_core::{
    Offset,
    batch::{self, HEADER_BYTES},
    crc,
};

use crate::{crc_repair, window::Window};

const SECTOR_BYTES: u64 = 512;
/// Where a batch has its length, its CRC, and the first byte under that CRC.
const LENGTH_AT: usize = 8;
const CRC_AT: usize = 17;
const COVERED_AT: usize = 21;
/// No longer batch is considered as what a changed length was.
const MAX_GUESSED_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BadBatch {
    Torn,
    /// A torn write can leave that too, but what follows may have been acknowledged.
    Hole,
    Damaged,
}

/// `position` is where the batch for `offset` should be.
pub async fn classify(
    window: &mut Window<'_>,
    file_bytes: u64,
    (position, offset): (u64, Offset),
) -> io::Result<BadBatch> {
    let is_blank = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
    let Some(header) = window.get(position, HEADER_BYTES).await?.map(<[u8]>::to_vec) else {
        return Ok(BadBatch::Torn);
    };
    let size = batch::peek(&header).map_or(HEADER_BYTES, |(size, _)| size);
    let end = position + size as u64;
    let (mut is_incomplete, mut start) = (end > file_bytes, position);
    while start < end.min(file_bytes) && (!is_incomplete || start == position) {
        let next = (start + 1).next_multiple_of(SECTOR_BYTES).min(file_bytes);
        let sector = window.get(start, (next - start) as usize).await?.unwrap_or_default();
        if start > position {
            is_incomplete = is_blank(sector);
        // An offset begins with zeros of its own.
        } else if is_blank(sector) && !offset.0.to_be_bytes().starts_with(sector) {
            return Ok(BadBatch::Torn);
        }
        start = next;
    }
    if !is_incomplete || is_whole_but_for_length(window, position, &header).await? {
        return Ok(BadBatch::Damaged);
    }
    if window.get(end, HEADER_BYTES).await?.is_none_or(is_blank) {
        return Ok(BadBatch::Torn);
    }
    // Records may have blank sectors of their own.
    let covered = &window.get(position, size).await?.unwrap_or_default()[COVERED_AT..];
    let crc = u32::from_be_bytes(field(&header, CRC_AT));
    let difference = (crc::of(covered) ^ crc).to_be_bytes();
    // Some byte explains a large torn batch by chance too often, but seldom one of these.
    let is_likely = |(place, bits): (usize, u8)| covered[place] == bits || bits.is_power_of_two();
    let is_whole_but_for_a_byte = difference.iter().filter(|&&byte| byte != 0).count() <= 1
        || crc_repair::changed_byte(covered, crc).is_some_and(is_likely);
    Ok(if is_whole_but_for_a_byte { BadBatch::Damaged } else { BadBatch::Hole })
}

fn field(header: &[u8], at: usize) -> [u8; 4] {
    *header[at..].first_chunk().expect("it is a whole header")
}

/// Whether the batch matches its CRC once one byte of its length is different.
async fn is_whole_but_for_length(
    window: &mut Window<'_>,
    position: u64,
    header: &[u8],
) -> io::Result<bool> {
    let with_byte = |(place, value): (usize, u8)| {
        let mut length = field(header, LENGTH_AT);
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
        (crc, done) = (crc::append(crc, more), size);
        if crc.to_be_bytes() == field(header, CRC_AT) {
            return Ok(true);
        }
    }
    Ok(false)
}

//! The bytes of a journal file. Numbers are little-endian.
//!
//! The first block holds the [`FileHeader`], in an envelope. Rounds follow, each padded to a block:
//!
//! | Bytes | Field of a round |
//! |---|---|
//! | 4 | CRC-32C of the rest of the round, less its padding |
//! | 8 | the file's salt, so that rounds from before a reuse do not count |
//! | 4 | the round's own position |
//! | 4 | its length with this header, less its padding |
//! | 4 | how much of this file was fsynced when it was written |
//! | 4 | where the file before this one ends; that was all fsynced |
//!
//! | Bytes | Field of each entry after that |
//! |---|---|
//! | 1 | kind: 1 for batches |
//! | 16 | topic id |
//! | 4 | partition |
//! | 4 | length of what follows: whole, consecutive batches |

use bytes::{Buf, BufMut};
use ringmill_core::{
    PartitionId, UniqueId,
    batch::Batch,
    crc,
    envelope::{EnvelopeError, Format},
    runtime::BLOCK_BYTES,
};

use crate::{Durability, crc_repair};

const FORMAT: Format = Format { magic: *b"RMJL", version: 1 };
const BATCHES: u8 = 1;
pub const FIRST_ROUND: u64 = BLOCK_BYTES as u64;
pub const ROUND_HEADER_BYTES: usize = 28;
pub const ENTRY_HEADER_BYTES: usize = 25;
/// Bounds the search for a later round behind a bad one, so it is part of the format.
pub const MAX_ROUND_BYTES: u64 = 2 << 20;

/// Rewriting this empties the file. It fits one sector, so it is never torn.
#[derive(Clone, Copy, Debug)]
pub struct FileHeader {
    /// Files are filled in this order.
    pub generation: u64,
    pub salt: u64,
    pub durability: Durability,
}

impl FileHeader {
    pub fn encode(&self) -> Vec<u8> {
        let mut payload = Vec::new();
        payload.put_u64_le(self.generation);
        payload.put_u64_le(self.salt);
        payload.put_u8((self.durability == Durability::Sync).into());
        let mut block = FORMAT.seal(&payload);
        block.resize(BLOCK_BYTES, 0);
        block
    }

    pub fn decode(block: &[u8]) -> Result<FileHeader, EnvelopeError> {
        let mut payload = FORMAT.open(block)?.0;
        if payload.len() < 17 {
            return Err(EnvelopeError::Truncated);
        }
        Ok(FileHeader {
            generation: payload.get_u64_le(),
            salt: payload.get_u64_le(),
            durability: if payload.get_u8() == 1 { Durability::Sync } else { Durability::Write },
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RoundHeader {
    pub salt: u64,
    pub position: u64,
    pub length: usize,
    pub fsynced_end: u64,
    pub previous_file_end: u64,
}

impl RoundHeader {
    /// Completes a round whose entries are in place, and pads it.
    pub fn seal(&self, round: &mut [u8]) {
        let mut fields = &mut round[4..];
        fields.put_u64_le(self.salt);
        for field in [self.position, self.length as u64, self.fsynced_end, self.previous_file_end] {
            fields.put_u32_le(field.try_into().expect("a journal file is under 4 GiB"));
        }
        let crc = crc::of(&round[4..self.length]);
        round[..4].copy_from_slice(&crc.to_le_bytes());
        round[self.length..].fill(0);
    }

    /// The header in `bytes`, if it belongs at `position` of a file with this salt.
    pub fn decode(bytes: &[u8], salt: u64, position: u64) -> Option<RoundHeader> {
        let mut fields = bytes.get(4..ROUND_HEADER_BYTES)?;
        let header = RoundHeader {
            salt: fields.get_u64_le(),
            position: fields.get_u32_le().into(),
            length: fields.get_u32_le() as usize,
            fsynced_end: fields.get_u32_le().into(),
            previous_file_end: fields.get_u32_le().into(),
        };
        let is_sized = (ROUND_HEADER_BYTES..=MAX_ROUND_BYTES as usize).contains(&header.length);
        (header.salt == salt && header.position == position && is_sized).then_some(header)
    }
}

pub fn crc_matches(round: &[u8]) -> bool {
    round[..4] == crc::of(&round[4..]).to_le_bytes()
}

/// The round as it was written, if one byte of its entries has changed since.
pub fn corrected(round: &[u8]) -> Option<Vec<u8>> {
    let (crc, covered) = round.split_first_chunk()?;
    let (place, bits) = crc_repair::changed_byte(covered, u32::from_le_bytes(*crc))?;
    let mut round = round.to_vec();
    round[4 + place] ^= bits;
    // A torn round may have such a byte by chance, but its batches then fail their own CRCs.
    let mut entries = &round[ROUND_HEADER_BYTES..];
    while !entries.is_empty() {
        let (_, batches) = take_entry(&mut entries)?;
        let sound = Batch::all(batches).filter(Batch::crc_matches).map(|batch| batch.size());
        (sound.sum::<usize>() == batches.len()).then_some(())?;
    }
    Some(round)
}

/// Writes an entry's header at the start of `space`, and gives the room for its batches.
pub fn put_entry<'a>(space: &mut &'a mut [u8], id: PartitionId, length: usize) -> &'a mut [u8] {
    space.put_u8(BATCHES);
    space.put_slice(&id.topic.0);
    space.put_i32_le(id.index);
    space.put_u32_le(length as u32);
    space.split_off_mut(..length).expect("the round was sized for its entries")
}

/// Takes the next entry off `entries`. `None` if it is malformed.
pub fn take_entry<'a>(entries: &mut &'a [u8]) -> Option<(PartitionId, &'a [u8])> {
    let mut header = entries.split_off(..ENTRY_HEADER_BYTES)?;
    let kind = header.get_u8();
    let topic = UniqueId(header.get_u128().to_be_bytes());
    let id = PartitionId { topic, index: header.get_i32_le() };
    let batches = entries.split_off(..header.get_u32_le() as usize)?;
    (kind == BATCHES).then_some((id, batches))
}

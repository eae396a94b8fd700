//! Kafka's record batch, magic 2: the same bytes on the wire and on disk.

mod builder;
mod codec;
mod marker;
mod records;
mod rewrite;
mod validate;

use std::ops::Range;

pub use builder::{BatchBuilder, ProducerStamp};
pub use codec::{Codec, CompressionLevels, InflateError, Inflater};
pub use marker::{Marker, NO_SEQUENCE, set_transactional};
pub use records::{Bookmark, MalformedRecord, Record, Records};
pub use rewrite::filler;
pub use validate::{Rejection, Rules, TimestampType, validate};

use crate::{LeaderEpoch, Offset, ProducerId, crc};

pub const HEADER_BYTES: usize = 61;
/// In a header. It covers all that follows it.
pub const CRC_FIELD: Range<usize> = at::CRC..at::ATTRIBUTES;
pub const NO_TIMESTAMP: i64 = -1;
const MAGIC: u8 = 2;

/// Where each field of the header starts.
mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    /// The length field counts from here.
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    /// The CRC covers everything from here.
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const BASE_TIMESTAMP: usize = 27;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const PRODUCER_ID: usize = 43;
    pub const PRODUCER_EPOCH: usize = 51;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

/// The bits of the attributes' low byte.
mod attribute {
    pub const CODEC: u8 = 0x07;
    pub const LOG_APPEND_TIME: u8 = 0x08;
    pub const TRANSACTIONAL: u8 = 0x10;
    pub const CONTROL: u8 = 0x20;
    pub const DELETE_HORIZON: u8 = 0x40;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FramingError {
    /// `needed` bytes would hold the batch, or at least its header.
    #[error("the batch is cut short")]
    Incomplete { needed: usize },
    #[error("the batch has magic {0}, and only magic 2 is supported")]
    Magic(u8),
    #[error("the batch's length is less than its header's")]
    Length,
}

/// One whole batch. Only its length and magic have been checked.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a>(&'a [u8]);

impl<'a> Batch<'a> {
    /// The batch that `bytes` start with.
    pub fn first(bytes: &'a [u8]) -> Result<Batch<'a>, FramingError> {
        let magic =
            *bytes.get(at::MAGIC).ok_or(FramingError::Incomplete { needed: HEADER_BYTES })?;
        if magic != MAGIC {
            return Err(FramingError::Magic(magic));
        }
        let length = i32::from_be_bytes(Batch(bytes).field(at::LENGTH));
        let size = usize::try_from(length).map_err(|_| FramingError::Length)? + at::LEADER_EPOCH;
        if size < HEADER_BYTES {
            return Err(FramingError::Length);
        }
        bytes.get(..size).map(Batch).ok_or(FramingError::Incomplete { needed: size })
    }

    /// The whole batches that `bytes` start with, up to the first that is not.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Batch<'a>> {
        std::iter::from_fn(move || {
            let batch = Batch::first(bytes).ok()?;
            bytes = &bytes[batch.size()..];
            Some(batch)
        })
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.0
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn crc_matches(&self) -> bool {
        crc::of(&self.0[at::ATTRIBUTES..]) == u32::from_be_bytes(self.field(at::CRC))
    }

    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(self.field(at::BASE_OFFSET)))
    }

    pub fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.field(at::LAST_OFFSET_DELTA))
    }

    /// The offset after the batch's last record.
    pub fn end_offset(&self) -> Offset {
        Offset(self.base_offset().0.saturating_add(i64::from(self.last_offset_delta()) + 1))
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.field(at::LEADER_EPOCH)))
    }

    /// `None` for a codec that Kafka does not define.
    pub fn codec(&self) -> Option<Codec> {
        Codec::from_id(self.attributes() & attribute::CODEC)
    }

    pub fn timestamp_type(&self) -> TimestampType {
        match self.attributes() & attribute::LOG_APPEND_TIME {
            0 => TimestampType::CreateTime,
            _ => TimestampType::LogAppendTime,
        }
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes() & attribute::TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes() & attribute::CONTROL != 0
    }

    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(at::MAX_TIMESTAMP))
    }

    /// From when compaction may remove the batch's tombstones, once it has decided that.
    pub fn delete_horizon(&self) -> Option<i64> {
        let is_set = self.attributes() & attribute::DELETE_HORIZON != 0;
        is_set.then(|| i64::from_be_bytes(self.field(at::BASE_TIMESTAMP)))
    }

    /// `None` unless an idempotent producer wrote the batch.
    pub fn producer(&self) -> Option<ProducerStamp> {
        let id = i64::from_be_bytes(self.field(at::PRODUCER_ID));
        (id >= 0).then(|| ProducerStamp {
            id: ProducerId(id),
            epoch: i16::from_be_bytes(self.field(at::PRODUCER_EPOCH)),
            base_sequence: i32::from_be_bytes(self.field(at::BASE_SEQUENCE)),
        })
    }

    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.field(at::RECORD_COUNT))
    }

    /// The records, which are decompressed into `inflater` if need be.
    pub fn records<'b>(&self, inflater: &'b mut Inflater) -> Result<Records<'b>, InflateError>
    where
        'a: 'b,
    {
        let codec = self.codec().ok_or(InflateError::UnknownCodec)?;
        Ok(Records::new(self, inflater.inflate(codec, &self.0[HEADER_BYTES..])?))
    }

    /// The records from `bookmark` on. This batch must be the last that `inflater` was used for.
    pub fn records_from<'b>(&self, bookmark: Bookmark, inflater: &'b Inflater) -> Records<'b>
    where
        'a: 'b,
    {
        let is_plain = self.codec() == Some(Codec::None);
        let records = if is_plain { &self.0[HEADER_BYTES..] } else { inflater.last() };
        Records::resumed(self, records, bookmark)
    }

    fn attributes(&self) -> u8 {
        self.0[at::ATTRIBUTES + 1]
    }

    fn field<const N: usize>(&self, start: usize) -> [u8; N] {
        *self.0[start..].first_chunk().expect("the field is within the header")
    }
}

/// The size and the offsets of the batch that `bytes` start with. Its header is enough.
pub fn peek(bytes: &[u8]) -> Option<(usize, Range<Offset>)> {
    let header = Batch(bytes.get(..HEADER_BYTES)?);
    let size = match Batch::first(header.0) {
        Ok(whole) => whole.size(),
        Err(FramingError::Incomplete { needed }) => needed,
        Err(_) => return None,
    };
    Some((size, header.base_offset()..header.end_offset()))
}

/// Sets the two fields that the broker assigns. They lie outside the CRC.
pub fn stamp(batch: &mut [u8], base_offset: Offset, epoch: LeaderEpoch) {
    put(batch, at::BASE_OFFSET, base_offset.0.to_be_bytes());
    put(batch, at::LEADER_EPOCH, epoch.0.to_be_bytes());
}

/// Sets or changes the producer of a finished batch, and renews its CRC.
pub fn set_producer(batch: &mut [u8], producer: Option<ProducerStamp>) {
    let none = ProducerStamp { id: ProducerId(-1), epoch: -1, base_sequence: -1 };
    let producer = producer.unwrap_or(none);
    put(batch, at::PRODUCER_ID, producer.id.0.to_be_bytes());
    put(batch, at::PRODUCER_EPOCH, producer.epoch.to_be_bytes());
    put(batch, at::BASE_SEQUENCE, producer.base_sequence.to_be_bytes());
    renew_crc(batch);
}

/// The sequence number `count` records after `sequence`. After `i32::MAX` comes zero.
pub fn advance_sequence(sequence: i32, count: i32) -> i32 {
    sequence.wrapping_add(count) & i32::MAX
}

fn put<const N: usize>(batch: &mut [u8], start: usize, field: [u8; N]) {
    batch[start..start + N].copy_from_slice(&field);
}

fn renew_crc(batch: &mut [u8]) {
    put(batch, at::CRC, crc::of(&batch[at::ATTRIBUTES..]).to_be_bytes());
}

#[cfg(test)]
mod tests;

//! The checks that a produced batch must pass, in Kafka's order.

use std::ops::RangeInclusive;

use super::{
    Batch, Codec, FramingError, InflateError, Inflater, MalformedRecord, NO_TIMESTAMP, at,
    attribute, put, renew_crc,
};
use crate::Offset;

/// A reply names no more records than this, so that it stays smaller than its request.
const MAX_REPORTED_RECORDS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

/// What the topic and the request allow.
#[derive(Clone, Debug)]
pub struct Rules {
    pub max_batch_bytes: usize,
    pub allow_zstd: bool,
    pub requires_keys: bool,
    pub timestamp_type: TimestampType,
    pub now_ms: i64,
    /// Applies under `CreateTime` only.
    pub allowed_timestamps: RangeInclusive<i64>,
}

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error(transparent)]
    Framing(#[from] FramingError),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("zstd needs version 7 or later of Produce")]
    ZstdNotAllowed,
    #[error("the batch has {size} bytes, and max.message.bytes is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("the batch's CRC does not match")]
    Checksum,
    #[error(transparent)]
    Inflate(#[from] InflateError),
    #[error(transparent)]
    Malformed(#[from] MalformedRecord),
    #[error("a producer must not set the timestamp type to LogAppendTime")]
    TimestampType,
    #[error("a compacted topic cannot take a record without a key")]
    MissingKeys {
        /// Each offending record's index.
        records: Vec<i32>,
    },
    #[error("record timestamps must be within [{}, {}]", allowed.start(), allowed.end())]
    TimestampRange {
        allowed: RangeInclusive<i64>,
        /// Each offending record's index and timestamp.
        records: Vec<(i32, i64)>,
    },
}

/// Checks that `bytes` are exactly one good batch, and gives it its final timestamp.
pub fn validate(bytes: &mut [u8], rules: &Rules, inflater: &mut Inflater) -> Result<(), Rejection> {
    let batch = Batch::first(bytes)?;
    if batch.size() != bytes.len() {
        return Err(Rejection::Invalid("a partition must get exactly one batch in a request"));
    }
    check_header(&batch, rules)?;
    let largest = check_records(&batch, rules, inflater);
    inflater.trim();
    let largest = largest?;

    let max_timestamp = match rules.timestamp_type {
        // Some clients leave the field unset, and lookups by time depend on it.
        TimestampType::CreateTime if batch.max_timestamp() == largest => return Ok(()),
        TimestampType::CreateTime => largest,
        TimestampType::LogAppendTime => {
            bytes[at::ATTRIBUTES + 1] |= attribute::LOG_APPEND_TIME;
            rules.now_ms
        }
    };
    put(bytes, at::MAX_TIMESTAMP, max_timestamp.to_be_bytes());
    renew_crc(bytes);
    Ok(())
}

fn check_header(batch: &Batch<'_>, rules: &Rules) -> Result<(), Rejection> {
    let require = |holds: bool, rule| if holds { Ok(()) } else { Err(Rejection::Invalid(rule)) };
    if batch.codec() == Some(Codec::Zstd) && !rules.allow_zstd {
        return Err(Rejection::ZstdNotAllowed);
    }
    require(batch.base_offset() == Offset(0), "a produced batch must have base offset 0")?;
    if batch.size() > rules.max_batch_bytes {
        return Err(Rejection::TooLarge { size: batch.size(), limit: rules.max_batch_bytes });
    }
    if !batch.crc_matches() {
        return Err(Rejection::Checksum);
    }
    require(batch.record_count() > 0, "a batch must hold at least one record")?;
    require(
        batch.record_count() - 1 == batch.last_offset_delta(),
        "the record count must be the last offset delta plus one",
    )?;
    require(!batch.is_control(), "a client must not write a control batch")?;
    require(
        batch.producer().is_none_or(|producer| producer.base_sequence >= 0),
        "a batch with a producer id must have a sequence number",
    )?;
    require(
        !batch.is_transactional() || batch.producer().is_some(),
        "a transactional batch must have a producer id",
    )?;
    match batch.timestamp_type() {
        TimestampType::CreateTime => Ok(()),
        TimestampType::LogAppendTime => Err(Rejection::TimestampType),
    }
}

/// Gives the largest timestamp.
fn check_records(
    batch: &Batch<'_>,
    rules: &Rules,
    inflater: &mut Inflater,
) -> Result<i64, Rejection> {
    let mut largest = NO_TIMESTAMP;
    let (mut out_of_range, mut keyless) = (Vec::new(), Vec::new());
    for (index, record) in (0..).zip(batch.records(inflater)?) {
        let record = record?;
        if record.offset_delta != index {
            return Err(Rejection::Invalid("record offset deltas must count up from 0"));
        }
        largest = largest.max(record.timestamp);
        if rules.requires_keys && record.key.is_none() && keyless.len() < MAX_REPORTED_RECORDS {
            keyless.push(index);
        }
        if !rules.allowed_timestamps.contains(&record.timestamp)
            && rules.timestamp_type == TimestampType::CreateTime
            && record.timestamp != NO_TIMESTAMP
            && out_of_range.len() < MAX_REPORTED_RECORDS
        {
            out_of_range.push((index, record.timestamp));
        }
    }
    if out_of_range.is_empty() {
        return if keyless.is_empty() {
            Ok(largest)
        } else {
            Err(Rejection::MissingKeys { records: keyless })
        };
    }
    let allowed = rules.allowed_timestamps.clone();
    Err(Rejection::TimestampRange { allowed, records: out_of_range })
}

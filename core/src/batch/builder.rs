//! Builds batches, as a producer does.

use super::{Codec, HEADER_BYTES, MAGIC, at, attribute, put, set_producer};
use crate::ProducerId;

/// What an idempotent producer puts on each batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    pub id: ProducerId,
    pub epoch: i16,
    pub base_sequence: i32,
}

pub struct BatchBuilder {
    bytes: Vec<u8>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    attributes: u8,
}

impl Default for BatchBuilder {
    fn default() -> BatchBuilder {
        BatchBuilder::reusing(Vec::new())
    }
}

impl BatchBuilder {
    /// Builds in `buffer`'s allocation, whatever it held.
    pub fn reusing(mut buffer: Vec<u8>) -> BatchBuilder {
        buffer.clear();
        buffer.resize(HEADER_BYTES, 0);
        BatchBuilder { bytes: buffer, count: 0, base_timestamp: 0, max_timestamp: 0, attributes: 0 }
    }

    /// Makes the batch part of its producer's transaction.
    pub fn mark_transactional(&mut self) {
        self.attributes |= attribute::TRANSACTIONAL;
    }

    pub fn record_count(&self) -> i32 {
        self.count
    }

    /// The batch's size so far, before compression.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&[u8], Option<&[u8]>)],
    ) {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let timestamp_delta = timestamp.wrapping_sub(self.base_timestamp);
        let header_bytes: usize =
            headers.iter().map(|&(key, value)| field_size(Some(key)) + field_size(value)).sum();
        let length = 1
            + varint_size(timestamp_delta)
            + varint_size(self.count.into())
            + field_size(key)
            + field_size(value)
            + varint_size(headers.len() as i64)
            + header_bytes;

        let out = &mut self.bytes;
        out.reserve(length + 5);
        put_varint(out, length as i64);
        out.push(0);
        put_varint(out, timestamp_delta);
        put_varint(out, self.count.into());
        put_field(out, key);
        put_field(out, value);
        put_varint(out, headers.len() as i64);
        for &(key, value) in headers {
            put_field(out, Some(key));
            put_field(out, value);
        }
        self.count += 1;
    }

    pub fn finish(self, codec: Codec, producer: Option<ProducerStamp>) -> Vec<u8> {
        let mut batch = self.bytes;
        if codec != Codec::None {
            let mut compressed = vec![0; HEADER_BYTES];
            codec
                .compress(&batch[HEADER_BYTES..], Default::default(), &mut compressed)
                .expect("memory takes any write");
            batch = compressed;
        }
        let length = i32::try_from(batch.len() - at::LEADER_EPOCH).expect("a batch is under 2 GiB");
        put(&mut batch, at::LENGTH, length.to_be_bytes());
        put(&mut batch, at::LEADER_EPOCH, (-1i32).to_be_bytes());
        put(&mut batch, at::MAGIC, [MAGIC]);
        put(&mut batch, at::ATTRIBUTES, [0, self.attributes | codec as u8]);
        put(&mut batch, at::LAST_OFFSET_DELTA, (self.count - 1).to_be_bytes());
        put(&mut batch, at::BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        put(&mut batch, at::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        put(&mut batch, at::RECORD_COUNT, self.count.to_be_bytes());
        set_producer(&mut batch, producer);
        batch
    }
}

fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

pub(super) fn varint_size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint_size(bytes.len() as i64) + bytes.len())
}

pub(super) fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut bits = zigzag(value);
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}

//! Record batches: good ones, forged ones, and reading them back.

use std::sync::LazyLock;

use ringmill_core::batch::{Batch, BatchBuilder, Codec, HEADER_BYTES, Inflater, ProducerStamp};

use super::{now_ms, seeded_rng};

/// Where the fields of a batch's header start.
pub mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const BASE_SEQUENCE: usize = 53;
    pub const RECORD_COUNT: usize = 57;
}

/// One record for each value, made now.
pub fn building<V: AsRef<[u8]>>(values: impl IntoIterator<Item = V>) -> BatchBuilder {
    let (mut builder, now_ms) = (BatchBuilder::default(), now_ms());
    for value in values {
        builder.push(now_ms, None, Some(value.as_ref()), &[]);
    }
    builder
}

pub fn plain<V: AsRef<[u8]>>(values: impl IntoIterator<Item = V>) -> Vec<u8> {
    building(values).finish(Codec::None, None)
}

pub fn keyed(key: &str, value: Option<&str>) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    builder.push(now_ms(), Some(key.as_bytes()), value.map(str::as_bytes), &[]);
    builder.finish(Codec::None, None)
}

/// `count` records from an idempotent producer.
pub fn sequenced(producer: ProducerStamp, base_sequence: i32, count: usize) -> Vec<u8> {
    building(vec!["v"; count])
        .finish(Codec::None, Some(ProducerStamp { base_sequence, ..producer }))
}

/// One record for each timestamp.
pub fn timed(codec: Codec, timestamps: &[i64]) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    for &timestamp in timestamps {
        builder.push(timestamp, None, Some(b"v"), &[]);
    }
    builder.finish(codec, None)
}

/// Overwrites some bytes, and makes the CRC match.
pub fn forged(mut batch: Vec<u8>, start: usize, bytes: &[u8]) -> Vec<u8> {
    batch[start..start + bytes.len()].copy_from_slice(bytes);
    let crc = crc32c::crc32c(&batch[at::ATTRIBUTES..]);
    batch[at::CRC..at::ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
    batch
}

/// Replaces all that follows the header, and makes the length and the CRC match.
pub fn with_payload(batch: &[u8], payload: &[u8]) -> Vec<u8> {
    let batch = [&batch[..HEADER_BYTES], payload].concat();
    let length = (batch.len() - at::LEADER_EPOCH) as i32;
    forged(batch, at::LENGTH, &length.to_be_bytes())
}

/// Frames raw snappy blocks as Java's producer does.
pub fn snappy_stream(blocks: &[&[u8]]) -> Vec<u8> {
    let mut stream = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for block in blocks {
        stream.extend((block.len() as i32).to_be_bytes());
        stream.extend_from_slice(block);
    }
    stream
}

/// Up to 1 MiB of incompressible bytes that depend on `number`, so a reader can check them.
pub fn noise(number: u64, length: usize) -> &'static [u8] {
    const STARTS: u64 = 1_000_003;
    static POOL: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut pool = vec![0; 2 << 20];
        seeded_rng().fill(&mut pool);
        pool
    });
    &POOL[(number % STARTS * 7919 % STARTS) as usize..][..length]
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// The records of the whole batches in `bytes`, whose CRCs must match.
#[track_caller]
pub fn records(bytes: &[u8]) -> Vec<Stored> {
    let (mut inflater, mut all) = (Inflater::new(usize::MAX), Vec::new());
    let owned = |field: Option<&[u8]>| field.map(<[u8]>::to_vec);
    for batch in Batch::all(bytes) {
        assert!(batch.crc_matches(), "the batch at offset {} is damaged", batch.base_offset());
        for record in batch.records(&mut inflater).unwrap().map(Result::unwrap) {
            all.push(Stored {
                offset: batch.base_offset().0 + i64::from(record.offset_delta),
                timestamp: record.timestamp,
                key: owned(record.key),
                value: owned(record.value),
                headers: record
                    .headers()
                    .map(|(key, value)| (key.to_vec(), owned(value)))
                    .collect(),
            });
        }
    }
    all
}

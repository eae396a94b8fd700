//! Record batches in every codec. One that is accepted must survive recompression and compaction.

#![no_main]

use arbitrary::Arbitrary;
use ringmill_core::batch::{
    self, Batch, BatchBuilder, Codec, Inflater, Rules, TimestampType::CreateTime,
};

const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
const LENGTH_AT: usize = 8;
const CHECKSUM_AT: usize = 17;
const RULES: Rules = Rules {
    max_batch_bytes: usize::MAX,
    allow_zstd: true,
    requires_keys: false,
    timestamp_type: CreateTime,
    now_ms: 0,
    allowed_timestamps: i64::MIN..=i64::MAX,
};

type Bytes<'a> = Option<&'a [u8]>;

/// A valid batch, and changes to it: from nothing, a fuzzer would rarely get into a codec.
#[derive(Arbitrary, Debug)]
struct Input<'a> {
    codecs: [u8; 2],
    records: Vec<(u32, Bytes<'a>, Bytes<'a>)>,
    changes: Vec<(u16, u8)>,
    cut: u8,
    tail: &'a [u8],
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let [codec, other_codec] = input.codecs.map(|it| CODECS[usize::from(it) % CODECS.len()]);
    let (mut builder, mut inflater) = (BatchBuilder::default(), Inflater::new(1 << 20));
    builder.push(0, None, None, &[(b"name", None)]);
    input.records.iter().for_each(|&(time, key, value)| builder.push(time.into(), key, value, &[]));
    let mut bytes = builder.finish(codec, None);
    bytes.truncate(bytes.len().saturating_sub(input.cut.into()).max(CHECKSUM_AT + 4));
    bytes.extend(input.tail);
    let size = bytes.len();
    bytes[LENGTH_AT..][..4].copy_from_slice(&(size as u32 - 12).to_be_bytes());
    input.changes.iter().for_each(|&(at, byte)| bytes[usize::from(at) % size] = byte);
    let checksum = crc32c::crc32c(&bytes[CHECKSUM_AT + 4..]);
    bytes[CHECKSUM_AT..][..4].copy_from_slice(&checksum.to_be_bytes());

    batch::peek(&bytes);
    Batch::all(&bytes).for_each(|batch| _ = (batch.marker(), batch.end_offset(), batch.producer()));
    if batch::validate(&mut bytes, &RULES, &mut inflater).is_err() {
        return;
    }
    let (batch, levels) = (Batch::first(&bytes).unwrap(), Default::default());
    let converted = batch.recompress(other_codec, levels, &mut inflater).unwrap();
    let kept = batch.records(&mut inflater).unwrap().map(Result::unwrap);
    for copy in [converted, batch.retaining(kept, Some(7), levels)] {
        assert_eq!(contents(&copy), contents(&bytes));
    }
});

fn contents(bytes: &[u8]) -> Vec<String> {
    let (batch, mut inflater) = (Batch::first(bytes).unwrap(), Inflater::new(4 << 20));
    assert!(batch.crc_matches());
    let records = batch.records(&mut inflater).unwrap().map(Result::unwrap);
    let show = |it: batch::Record| {
        format!(
            "{:?}",
            (it.offset_delta, it.timestamp, it.key, it.value, Vec::from_iter(it.headers()))
        )
    };
    records.map(show).collect()
}

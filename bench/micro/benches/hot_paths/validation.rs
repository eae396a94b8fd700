//! A produced batch's CRC, its decompression and the walk over its records.

use criterion::{BenchmarkId, Criterion, Throughput};
use ringmill_core::batch::{Codec, Inflater, Rules, TimestampType, validate};

use crate::records::{self, NOW_MS};

pub fn bench(criterion: &mut Criterion) {
    let rules = Rules {
        max_batch_bytes: 1 << 20,
        allow_zstd: true,
        requires_keys: false,
        timestamp_type: TimestampType::CreateTime,
        now_ms: NOW_MS,
        allowed_timestamps: 0..=NOW_MS,
    };
    let mut group = criterion.benchmark_group("validate");
    for codec in [Codec::None, Codec::Lz4, Codec::Zstd] {
        for (count, value_bytes) in [(1, 100), (150, 100), (16, 1024), (900, 1024)] {
            let mut batch = records::batch(count, value_bytes, codec);
            let mut inflater = Inflater::new(16 << 20);
            group.throughput(Throughput::Bytes((count * value_bytes) as u64));
            let id = BenchmarkId::new(codec.name(), format!("{count} x {value_bytes} B"));
            group.bench_function(id, |bencher| {
                bencher.iter(|| validate(&mut batch, &rules, &mut inflater).unwrap())
            });
        }
    }
}

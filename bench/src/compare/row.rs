//! The workloads, and what Ringmill aims for in each.

use crate::load::{Keys, Pace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Row {
    /// Time to ready, and memory and CPU with no client
    Idle,
    /// 1 KiB records, 16 KiB batches, 3 partitions, 4 producers
    Tutorial,
    /// One 100 B record per request, 64 producers
    Unbatched,
    /// One 1 KiB record per batch, 1,000 partitions, 100 producers
    Keyed,
    /// 900 KiB batches
    Bulk,
    /// Reading recent data
    Read,
    /// 10 MB/s in 1,000 requests a second, with a consumer
    Paced,
}

pub struct Workload {
    pub partitions: i32,
    pub producers: usize,
    pub value_bytes: usize,
    pub keys: Keys,
    pub pace: Option<Pace>,
    /// Added to the producer's defaults: idempotence, `acks=all`, five requests in flight.
    pub properties: &'static [(&'static str, usize)],
}

/// Ratios to Kafka's figures.
pub struct Target {
    /// The least rate. A row without one is judged by its p99 latency.
    pub rate: Option<f64>,
    /// The most CPU per record.
    pub cpu: f64,
    /// A payload rate of this share of the disk's also meets `rate`.
    pub disk_share: Option<f64>,
}

/// Each `buffer.memory` holds about ten requests: five in flight and five ready to follow. More
/// would only push the load out of the CPU's cache.
const TUTORIAL: Workload = Workload {
    partitions: 3,
    producers: 4,
    value_bytes: 1024,
    keys: Keys::None,
    pace: None,
    properties: &[("batch.size", 16 << 10), ("buffer.memory", 512 << 10)],
};

impl Row {
    /// What is produced. The idle row has none.
    pub fn workload(self) -> Option<Workload> {
        Some(match self {
            Row::Idle => return None,
            Row::Tutorial | Row::Read => TUTORIAL,
            Row::Unbatched => Workload {
                producers: 64,
                value_bytes: 100,
                properties: &[
                    ("batch.size", 0),
                    ("max.request.size", 200),
                    ("buffer.memory", 2000),
                ],
                ..TUTORIAL
            },
            // A request holds 16 batches, each for another partition.
            Row::Keyed => Workload {
                partitions: 1000,
                producers: 100,
                keys: Keys::Random(1_000_000),
                properties: &[
                    ("batch.size", 0),
                    ("max.request.size", 18_000),
                    ("buffer.memory", 181_000),
                ],
                ..TUTORIAL
            },
            Row::Bulk => Workload {
                properties: &[
                    ("batch.size", 900 << 10),
                    ("linger.ms", 1000),
                    ("buffer.memory", 9000 << 10),
                ],
                ..TUTORIAL
            },
            // A batch holds one millisecond's ten records and no more, even after a stall.
            Row::Paced => Workload {
                partitions: 1,
                producers: 1,
                value_bytes: 1000,
                keys: Keys::None,
                pace: Some(Pace { records_per_second: 10_000.0 }),
                properties: &[("batch.size", 10_500), ("linger.ms", 0)],
            },
        })
    }

    pub fn target(self) -> Option<Target> {
        let (rate, cpu, disk_share) = match self {
            Row::Idle => return None,
            Row::Tutorial => (Some(2.0), 1.0 / 3.0, Some(0.8)),
            Row::Unbatched => (Some(4.0), 0.25, Some(0.8)),
            // Its records are written twice: to the journal, then to their segments.
            Row::Keyed => (Some(4.0), 0.25, Some(0.4)),
            Row::Bulk => (Some(1.0), 0.5, Some(0.8)),
            Row::Read => (Some(0.9), 1.15, None),
            Row::Paced => (None, 0.5, None),
        };
        Some(Target { rate, cpu, disk_share })
    }

    /// Ringmill's default, but for the rows that would take minutes to go round it.
    pub fn journal_bytes(self) -> u64 {
        match self {
            Row::Unbatched => 32 << 20,
            Row::Paced => 16 << 20,
            _ => 256 << 20,
        }
    }
}

impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

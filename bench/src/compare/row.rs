//! The workloads, and what Ringmill aims for in each.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::broker::Kind;
use crate::load::{Keys, Pace, Values};

pub const MAP_KEY: &str = "log.cleaner.dedupe.buffer.size";
pub const MAP_BYTES: u64 = 128 << 20;

/// In the order in which they run: each follows one that has warmed most of its code in the JVM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Row {
    /// Time to ready, and memory and CPU with no client
    Idle,
    /// One 100 B record per request, 64 producers
    Unbatched,
    /// The same with 1,000 producers
    UnbatchedMany,
    /// 1 KiB records, 16 KiB batches, 3 partitions, 4 producers
    Tutorial,
    /// The same with 100 B records
    TutorialSmall,
    /// 900 KiB batches
    Bulk,
    /// Batches of JSON-like text, compressed with lz4
    Lz4,
    /// The same with zstd
    Zstd,
    /// Reading recent data
    Read,
    /// Reading a backlog from disk, beside producers at half the baseline's tutorial rate
    Drain,
    /// 10 MB/s in 1,000 requests a second, with a consumer
    Paced,
    /// Latency at several rates, with a consumer
    OfferedLoad,
    /// 50 consumers follow 10 MB/s
    FanOut,
    /// The tutorial row, driven by Kafka's ProducerPerformance
    JavaProduce,
    /// Reading that with Kafka's ConsumerPerformance
    JavaRead,
    /// The tutorial row over TLS
    TlsProduce,
    /// The read row over TLS
    TlsRead,
    /// One 1 KiB record per batch, 1,000 partitions, 100 producers
    Keyed,
    /// The same with 10,000 partitions
    KeyedWide,
    /// Memory and CPU with 10,000 idle partitions
    IdlePartitions,
    /// The time until 1,000 partitions with 10 GB serve again after SIGKILL
    Restart,
    /// Ringmill alone: the paced row for 20 minutes, while retention deletes its segments
    PacedRetention,
    /// Three brokers: 1,000,000 records of 1 KiB, 16 KiB batches, no lingering, 3 partitions
    ClusterTutorial,
    /// Three brokers: the keyed row
    ClusterKeyed,
    /// Three brokers: 5 MB/s, with a consumer
    ClusterPaced,
    /// Three brokers: the time until acknowledgements resume after SIGSTOP of a leader
    ClusterStop,
    // After the rows that need a warm JVM, since it restarts one.
    /// Three brokers: the same after SIGKILL
    ClusterKill,
    // The last of its part, so that its partitions need not be deleted.
    /// Three brokers: memory and CPU with 3,000 idle partitions
    ClusterIdle,
    /// Keys that are each written twice are compacted, beside a paced producer
    Compaction,
    /// Gigabytes of segments expire, beside the same producer
    Retention,
    /// Consumer groups commit offsets at a fixed rate
    CommitsPaced,
    /// Each group commits again as soon as it is answered
    CommitsFlatOut,
    /// One producer commits small transactions back to back
    TransactionsOne,
    /// Many producers do
    TransactionsMany,
}

/// Rows that are measured together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Part {
    Single,
    Cluster,
    Compaction,
    Commits,
    Transactions,
}

impl Part {
    /// Each of them has a replica of every partition.
    pub fn brokers(self) -> usize {
        match self {
            Part::Single | Part::Compaction | Part::Commits | Part::Transactions => 1,
            Part::Cluster => 3,
        }
    }
}

pub struct Workload {
    pub partitions: i32,
    pub producers: usize,
    pub values: Values,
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
    pub cpu: Option<f64>,
    /// A payload rate, over all replicas, of this share of the disk's also meets `rate`.
    pub disk_share: Option<f64>,
}

/// Each `buffer.memory` holds about ten requests: five in flight and five ready to follow. More
/// would only push the load out of the CPU's cache.
const TUTORIAL: Workload = Workload {
    partitions: 3,
    producers: 4,
    values: Values::Letters(1024),
    keys: Keys::None,
    pace: None,
    properties: &[("batch.size", 16 << 10), ("buffer.memory", 512 << 10)],
};

impl Row {
    pub fn part(self) -> Part {
        match self {
            Row::CommitsPaced | Row::CommitsFlatOut => Part::Commits,
            Row::TransactionsOne | Row::TransactionsMany => Part::Transactions,
            Row::Compaction | Row::Retention => Part::Compaction,
            _ if self < Row::ClusterTutorial => Part::Single,
            _ => Part::Cluster,
        }
    }

    /// What is produced. The idle row and those of raw requests have none.
    pub fn workload(self) -> Option<Workload> {
        Some(match self {
            Row::Idle | Row::CommitsPaced | Row::CommitsFlatOut => return None,
            Row::TransactionsOne | Row::TransactionsMany => return None,
            Row::Tutorial | Row::Read => TUTORIAL,
            Row::Unbatched => Workload {
                producers: 64,
                values: Values::Letters(100),
                properties: &[
                    ("batch.size", 0),
                    ("max.request.size", 200),
                    ("buffer.memory", 2000),
                ],
                ..TUTORIAL
            },
            // A request holds 16 batches, each for another partition.
            Row::Keyed | Row::ClusterKeyed => Workload {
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
                values: Values::Letters(1000),
                keys: Keys::None,
                pace: Some(Pace { records_per_second: 10_000.0 }),
                properties: &[("batch.size", 10_500), ("linger.ms", 0)],
            },
            Row::ClusterTutorial => Workload {
                properties: &[
                    ("batch.size", 16 << 10),
                    ("linger.ms", 0),
                    ("buffer.memory", 512 << 10),
                ],
                ..TUTORIAL
            },
            // Kafka takes a connection's requests one at a time, and replicating one can take more
            // than a millisecond. With small batches, its latency would be that of a growing queue.
            Row::ClusterPaced => Workload {
                pace: Some(Pace { records_per_second: 5000.0 }),
                properties: &[("batch.size", 128 << 10), ("linger.ms", 0)],
                ..Row::Paced.workload()?
            },
            // Only there to show that nothing is lost, repeated or reordered.
            Row::ClusterStop | Row::ClusterKill => Workload {
                producers: 1,
                values: Values::Counting,
                pace: Some(Pace { records_per_second: 100.0 }),
                properties: &[("batch.size", 256)],
                ..TUTORIAL
            },
            // Each partition gets one record, which shows that all its replicas exist.
            Row::ClusterIdle => Workload {
                partitions: 3000,
                producers: 1,
                values: Values::Letters(100),
                properties: &[("batch.size", 0)],
                ..TUTORIAL
            },
            // Light, so that most of the core is left to the cleaner.
            Row::Compaction | Row::Retention => Workload {
                pace: Some(Pace { records_per_second: 500.0 }),
                ..Row::ClusterPaced.workload()?
            },
            _ => return None,
        })
    }

    /// The rows without one have figures, and so targets, of other kinds.
    pub fn target(self) -> Option<Target> {
        let (rate, cpu, disk_share) = match self {
            Row::Idle | Row::ClusterStop | Row::ClusterKill | Row::ClusterIdle => return None,
            Row::Compaction | Row::Retention => return None,
            Row::CommitsPaced | Row::CommitsFlatOut => return None,
            Row::TransactionsOne | Row::TransactionsMany => return None,
            Row::Tutorial | Row::ClusterTutorial => (Some(2.0), Some(1.0 / 3.0), Some(0.8)),
            Row::Unbatched => (Some(4.0), Some(0.25), Some(0.8)),
            // Its records are written twice: to the journal, then to their segments.
            Row::Keyed => (Some(4.0), Some(0.25), Some(0.4)),
            Row::Bulk => (Some(1.0), Some(0.5), Some(0.8)),
            Row::Read => (Some(0.9), Some(1.15), None),
            Row::Paced => (None, Some(0.5), None),
            Row::ClusterKeyed => (Some(3.0), None, None),
            Row::ClusterPaced => (None, None, None),
            _ => return None,
        };
        Some(Target { rate, cpu, disk_share })
    }

    /// Ringmill's default, but for the rows that would take minutes to go round it.
    pub fn journal_bytes(self) -> u64 {
        match self {
            Row::Unbatched => 32 << 20,
            Row::Paced | Row::ClusterPaced => 16 << 20,
            _ => 256 << 20,
        }
    }

    /// What the row changes in a broker, besides Ringmill's journal.
    pub fn settings(self, kind: Kind) -> Vec<String> {
        match self.part() {
            Part::Single | Part::Cluster => Vec::new(),
            Part::Commits => vec!["offsets.topic.replication.factor=1".to_owned()],
            Part::Transactions => ["replication.factor", "min.isr"]
                .map(|key| format!("transaction.state.log.{key}=1"))
                .into(),
            Part::Compaction => {
                let upkeep = [
                    format!("{MAP_KEY}={MAP_BYTES}"),
                    "log.cleaner.backoff.ms=100".into(),
                    "log.retention.check.interval.ms=100".into(),
                ];
                // A cache that is already full cannot be taken for the cleaner's memory.
                let cache = format!("ringmill.cache.bytes={}", 16 << 20);
                upkeep.into_iter().chain((kind == Kind::Ringmill).then_some(cache)).collect()
            }
        }
    }
}

impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.to_possible_value().expect("no row is hidden").get_name())
    }
}

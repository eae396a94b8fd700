//! The rows of the comparison, and what each asks of the brokers. [`super::workload`] has the loads.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::broker::Kind;

pub const CACHE_KEY: &str = "ringmill.cache.bytes";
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
    /// The tutorial row with 32 producers
    TutorialMany,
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
    /// 50 consumers follow 10 MB/s
    FanOut,
    /// Latency at several rates, with a consumer
    OfferedLoad,
    /// 10 MB/s in 1,000 requests a second, with a consumer
    Paced,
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
    /// Three brokers: the tutorial row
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

/// Rows that can be asked for together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Part {
    Single,
    Endurance,
    Cluster,
    Compaction,
    Commits,
    Transactions,
}

impl Part {
    /// Each of them has a replica of every partition.
    pub fn brokers(self) -> usize {
        if self == Part::Cluster { 3 } else { 1 }
    }
}

impl Row {
    pub fn part(self) -> Part {
        match self {
            Row::CommitsPaced | Row::CommitsFlatOut => Part::Commits,
            Row::TransactionsOne | Row::TransactionsMany => Part::Transactions,
            Row::Compaction | Row::Retention => Part::Compaction,
            Row::PacedRetention => Part::Endurance,
            _ if self < Row::ClusterTutorial => Part::Single,
            _ => Part::Cluster,
        }
    }

    /// Whether each broker starts afresh and has the machine to itself. An idle JVM would show in
    /// these rows' percentiles, and a used one in their memory.
    pub(super) fn runs_alone(self) -> bool {
        matches!(self, Row::IdlePartitions | Row::Restart)
            || matches!(self.part(), Part::Endurance | Part::Compaction)
    }

    /// Fewer where a run takes long.
    pub(super) fn usual_runs(self) -> u16 {
        match self {
            Row::JavaProduce | Row::JavaRead | Row::OfferedLoad => 1,
            Row::Compaction | Row::Retention => 1,
            Row::Drain | Row::KeyedWide | Row::ClusterStop | Row::ClusterKill => 2,
            _ => 3,
        }
    }

    /// Whether its load only reads.
    pub(super) fn only_reads(self) -> bool {
        matches!(self, Row::Read | Row::TlsRead | Row::JavaRead)
    }

    /// Whether it writes to a Ringmill whose cache is full already, and has stopped growing.
    pub(super) fn has_full_cache(self) -> bool {
        match self {
            Row::Idle | Row::IdlePartitions | Row::Restart => false,
            Row::ClusterStop | Row::ClusterKill | Row::ClusterIdle => false,
            _ if self.only_reads() => false,
            _ => matches!(self.part(), Part::Single | Part::Endurance | Part::Cluster),
        }
    }

    pub(super) fn uses_tls(self) -> bool {
        matches!(self, Row::TlsProduce | Row::TlsRead)
    }

    /// Whether each broker also runs with the other's durability.
    pub(super) fn swaps_durability(self) -> bool {
        matches!(self, Row::Unbatched | Row::Tutorial | Row::Paced)
    }

    /// Why it cannot run against brokers that the command did not start.
    pub(super) fn obstacle_outside(self) -> Option<&'static str> {
        match (self, self.part()) {
            (Row::TlsProduce | Row::TlsRead, _) => {
                Some("the clients' properties choose the security of all rows")
            }
            (Row::Drain, _) => Some("it has to empty the broker's cache"),
            (_, Part::Cluster) => Some("it has to start three brokers"),
            (_, Part::Commits | Part::Transactions) => Some("it needs a lone broker of its own"),
            _ if self == Row::Idle || self.runs_alone() => {
                Some("it has to start and watch the broker's process")
            }
            _ => None,
        }
    }

    /// Ringmill's default, but for the rows that would take too long to go round it.
    pub(super) fn journal_bytes(self) -> u64 {
        match self {
            Row::Lz4 | Row::Zstd | Row::JavaProduce | Row::ClusterTutorial => 64 << 20,
            Row::Unbatched | Row::UnbatchedMany => 16 << 20,
            Row::Paced | Row::FanOut | Row::ClusterPaced => 16 << 20,
            _ => 256 << 20,
        }
    }

    /// What the row changes in a broker, besides the sizes that [`super::plan`] chooses.
    pub(super) fn settings(self, kind: Kind) -> Vec<String> {
        const ONE_OFFSETS_REPLICA: &str = "offsets.topic.replication.factor=1";
        let owned = |settings: &[&str]| settings.iter().map(|&it| it.to_owned()).collect();
        match (self, self.part()) {
            (Row::JavaRead, _) => {
                owned(&[ONE_OFFSETS_REPLICA, "group.initial.rebalance.delay.ms=0"])
            }
            (Row::TlsProduce | Row::TlsRead, _) => owned(&[
                "ssl.keystore.type=PEM",
                "ssl.enabled.protocols=TLSv1.3",
                "ssl.cipher.suites=TLS_AES_256_GCM_SHA384",
            ]),
            (_, Part::Single | Part::Cluster) => Vec::new(),
            (_, Part::Endurance) => owned(&["log.retention.check.interval.ms=1000"]),
            (_, Part::Commits) => owned(&[ONE_OFFSETS_REPLICA]),
            (_, Part::Transactions) => owned(&[
                "transaction.state.log.replication.factor=1",
                "transaction.state.log.min.isr=1",
            ]),
            (_, Part::Compaction) => {
                let maintenance = [
                    format!("{MAP_KEY}={MAP_BYTES}"),
                    "log.cleaner.backoff.ms=100".into(),
                    "log.retention.check.interval.ms=100".into(),
                ];
                // A cache that is already full cannot be taken for the cleaner's memory.
                let cache = format!("{CACHE_KEY}={}", 16 << 20);
                maintenance.into_iter().chain((kind == Kind::Ringmill).then_some(cache)).collect()
            }
        }
    }
}

impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.to_possible_value().expect("no row is hidden").get_name())
    }
}

//! The rows of the comparison, and what each asks of the brokers. [`super::workload`] has the loads.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub const MAP_KEY: &str = "log.cleaner.dedupe.buffer.size";
/// Both brokers' default.
pub const MAP_BYTES: u64 = 128 << 20;

/// In the order in which they run: each follows one that has warmed most of its code in the JVM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Row {
    /// The unbatched row with nothing pinned
    UnpinnedUnbatched,
    /// The tutorial row with nothing pinned
    UnpinnedTutorial,
    /// The keyed row with nothing pinned
    UnpinnedKeyed,
    /// Three brokers: the tutorial row with nothing pinned
    UnpinnedCluster,
    /// Ringmill alone: the unbatched row on one shard and on two
    ShardsUnbatched,
    /// The same for the tutorial row
    ShardsTutorial,
    /// The same for the keyed row
    ShardsKeyed,
    /// Ringmill alone: peak memory under 100 MB/s, with a consumer at the tail
    SteadyMemory,
    /// Ringmill alone: what a consumer that stays a minute behind reads from the disk
    Lagging,
    /// Ringmill alone: the CPU of a fetch whose session has 5,000 idle partitions
    IdleSession,
    /// Ringmill alone: the time to create 10,000 partitions on three brokers
    ClusterCreate,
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
    /// 32 consumers of one share group accept a backlog of 1 KiB records
    Queue,
    /// Ringmill alone: the memory of a million delayed records
    QueueDelayed,
    /// With --cores: the unbatched row on each number of cores
    CoresUnbatched,
    /// The same for the tutorial row
    CoresTutorial,
    /// The same for the keyed row
    CoresKeyed,
    /// With --workload: the OpenMessaging Benchmark's files
    Workload,
}

/// Rows that can be asked for together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// The parts unpinned, shards and resources, and tutorial, unbatched, keyed, bulk, read and paced
    Headline,
    /// All rows but those
    Rest,
    Unpinned,
    Shards,
    Resources,
    Single,
    Endurance,
    Cluster,
    Compaction,
    Commits,
    Transactions,
    Queues,
    Cores,
    Workloads,
}

impl Row {
    /// Never `Headline` or `Rest`, which cut across the others.
    pub fn part(self) -> Part {
        match self {
            _ if self <= Row::UnpinnedCluster => Part::Unpinned,
            _ if self <= Row::ShardsKeyed => Part::Shards,
            _ if self <= Row::ClusterCreate => Part::Resources,
            Row::CoresUnbatched | Row::CoresTutorial | Row::CoresKeyed => Part::Cores,
            Row::Workload => Part::Workloads,
            Row::CommitsPaced | Row::CommitsFlatOut => Part::Commits,
            Row::TransactionsOne | Row::TransactionsMany => Part::Transactions,
            Row::Queue | Row::QueueDelayed => Part::Queues,
            Row::Compaction | Row::Retention => Part::Compaction,
            Row::PacedRetention => Part::Endurance,
            _ if self < Row::ClusterTutorial => Part::Single,
            _ => Part::Cluster,
        }
    }

    pub(super) fn is_in(self, part: Part) -> bool {
        let is_headline = matches!(self.part(), Part::Unpinned | Part::Shards | Part::Resources)
            || matches!(self, Row::Tutorial | Row::Unbatched | Row::Keyed)
            || matches!(self, Row::Bulk | Row::Read | Row::Paced);
        part == self.part() || part == if is_headline { Part::Headline } else { Part::Rest }
    }

    /// Each of them has a replica of every partition.
    pub(super) fn brokers(self) -> usize {
        let is_cluster = matches!(self, Row::UnpinnedCluster | Row::ClusterCreate);
        if is_cluster || self.part() == Part::Cluster { 3 } else { 1 }
    }

    pub(super) fn is_unpinned(self) -> bool {
        matches!(self.part(), Part::Unpinned | Part::Shards | Part::Resources | Part::Workloads)
    }

    /// Whether Kafka runs it too.
    pub(super) fn is_compared(self) -> bool {
        !matches!(self.part(), Part::Shards | Part::Resources | Part::Endurance)
            && self != Row::QueueDelayed
    }

    /// Whether each broker starts afresh and has the machine to itself. An idle JVM would show in
    /// these rows' percentiles, and a used one in their memory.
    pub(super) fn runs_alone(self) -> bool {
        matches!(self, Row::IdlePartitions | Row::Restart | Row::QueueDelayed)
            || matches!(self.part(), Part::Resources | Part::Endurance | Part::Compaction)
    }

    /// Fewer where a run takes long.
    pub(super) fn usual_runs(self) -> u16 {
        match self {
            Row::JavaProduce | Row::JavaRead | Row::OfferedLoad => 1,
            Row::Compaction | Row::Retention | Row::ClusterCreate | Row::Workload => 1,
            _ if self.part() == Part::Unpinned => 5,
            Row::Drain | Row::KeyedWide | Row::ClusterStop | Row::ClusterKill => 2,
            _ => 3,
        }
    }

    /// Whether its load only reads.
    pub(super) fn only_reads(self) -> bool {
        matches!(self, Row::Read | Row::TlsRead | Row::JavaRead)
    }

    /// Whether Ringmill is also measured after it has taken the row's load for a while.
    pub(super) fn has_long_running(self) -> bool {
        matches!(self, Row::UnpinnedTutorial | Row::Tutorial | Row::Bulk | Row::Keyed)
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
            _ if self.brokers() > 1 => Some("it has to start three brokers"),
            (_, Part::Shards) => Some("it has to set the broker's shards"),
            (_, Part::Commits | Part::Transactions | Part::Queues) => {
                Some("it needs a lone broker of its own")
            }
            _ if self == Row::Idle || self.runs_alone() => {
                Some("it has to start and watch the broker's process")
            }
            _ => None,
        }
    }

    /// What the row changes in both brokers: its subject, or what a lone broker needs to serve it.
    pub(super) fn settings(self) -> Vec<String> {
        const ONE_OFFSETS_REPLICA: &str = "offsets.topic.replication.factor=1";
        let owned = |settings: &[&str]| settings.iter().map(|&it| it.to_owned()).collect();
        match (self, self.part()) {
            (Row::TlsProduce | Row::TlsRead, _) => owned(&[
                "ssl.keystore.type=PEM",
                "ssl.enabled.protocols=TLSv1.3",
                "ssl.cipher.suites=TLS_AES_256_GCM_SHA384",
            ]),
            (_, Part::Endurance) => owned(&["log.retention.check.interval.ms=1000"]),
            (Row::JavaRead, _) | (_, Part::Commits | Part::Workloads) => {
                owned(&[ONE_OFFSETS_REPLICA])
            }
            (_, Part::Transactions) => owned(&[
                "transaction.state.log.replication.factor=1",
                "transaction.state.log.min.isr=1",
            ]),
            (_, Part::Queues) => owned(&[
                ONE_OFFSETS_REPLICA,
                "share.coordinator.state.topic.replication.factor=1",
                "share.coordinator.state.topic.min.isr=1",
            ]),
            (_, Part::Compaction) => {
                owned(&["log.cleaner.backoff.ms=100", "log.retention.check.interval.ms=100"])
            }
            _ => Vec::new(),
        }
    }
}

impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.to_possible_value().expect("no row is hidden").get_name())
    }
}

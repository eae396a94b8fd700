//! What Ringmill aims for in each row.

use super::measure::*;
use crate::compare::{
    results::{Role, Variant},
    row::Row,
};

pub struct Entry {
    pub row: Row,
    pub workload: &'static str,
    pub targets: &'static [Target],
}

#[derive(Clone, Copy)]
pub struct Target {
    pub measure: Measure,
    pub variant: Option<Variant>,
    /// It is for the long-running Ringmill, and not the new one.
    pub is_long_running: bool,
    pub rule: Rule,
}

/// A ratio is of our median to theirs.
#[derive(Clone, Copy)]
pub enum Rule {
    /// The least ratio, unless the disk or the load generator is the limit.
    Rate(f64, Option<DiskLimit>),
    /// The greatest ratio, as a fraction.
    AtMost(u32, u32),
    /// A ratio under 1. If the load is paced, both must make this percentage of its rate.
    Less { least_pace: f64 },
    /// The least that their time may be, as a multiple of ours.
    Sooner(f64),
    /// No more than theirs and one sync of the disk.
    WithinOneSync,
    /// The least percentage of the offered rate.
    KeepsUp(f64),
    /// The most that any minute may be, as a multiple of the first.
    Steady(f64),
    /// The most that our own figure may be.
    Ceiling(f64),
    /// Our own figure must be less.
    Below(f64),
    /// The figure is only shown.
    Unjudged,
    /// No more than the cleaner's map, and so many MiB of buffers.
    WithinMap(f64),
}

/// The share of the disk's rate at which the payload of all replicas meets a rate.
#[derive(Clone, Copy)]
pub struct DiskLimit {
    pub share: f64,
    pub is_compressed: bool,
}

const WRITTEN_ONCE: DiskLimit = DiskLimit { share: 0.9, is_compressed: false };
/// To the journal, and then to segments.
const WRITTEN_TWICE: DiskLimit = DiskLimit { share: 0.45, ..WRITTEN_ONCE };
const COMPRESSED: DiskLimit = DiskLimit { is_compressed: true, ..WRITTEN_ONCE };

const TUTORIAL: &[Target] = &[produce(3.0, WRITTEN_ONCE), cpu(1, 5)];
const UNBATCHED: &[Target] = &[produce(6.0, WRITTEN_ONCE), cpu(1, 8)];
const KEYED: &[Target] = &[produce(8.0, WRITTEN_TWICE), cpu(1, 10)];
const TEXT: &[Target] = &[produce(1.5, COMPRESSED), cpu(2, 3)];
const COMMIT: &[Target] = &[target(COMMIT_CPU, Rule::Less { least_pace: 95.0 })];
const TRANSACTION: &[Target] = &[target(COMMITS, Rule::Rate(2.0, None))];
const AT_MOST_DOUBLE: Target = target(SLOWDOWN, Rule::Ceiling(2.0));
const READY: Measure = TIME.named("Time to ready");

const SECOND_SHARD: &[Target] = &[cpu(5, 4)];

/// The report's first table.
pub const UNPINNED: &[Entry] = &[
    entry(
        Row::UnpinnedTutorial,
        "1 KiB records, 16 KiB batches, 3 partitions, 4 producers",
        &in_both_states(rate(3.0), cpu(1, 4)),
    ),
    entry(
        Row::UnpinnedUnbatched,
        "one 100 B record per request, 64 producers",
        &[rate(4.0), cpu(1, 6)],
    ),
    entry(
        Row::UnpinnedKeyed,
        "one 1 KiB record per batch, 1,000 partitions, 100 producers",
        &[rate(6.0), cpu(1, 8)],
    ),
    entry(
        Row::UnpinnedCluster,
        "the tutorial with three brokers and three replicas",
        &[rate(4.0), cpu(1, 5)],
    ),
];

/// A ratio here is of two shards to one.
pub const SHARDS: &[Entry] = &[
    entry(Row::ShardsUnbatched, "the load of `unbatched`", SECOND_SHARD),
    entry(Row::ShardsKeyed, "that of `keyed`", SECOND_SHARD),
    entry(Row::ShardsTutorial, "that of `tutorial`", SECOND_SHARD),
];

pub const RESOURCES: &[Entry] = &[
    entry(
        Row::SteadyMemory,
        "100 MB/s, with a consumer at the tail",
        &[target(PEAK_MEMORY, Rule::Below(512.0)), target(PACE_KEPT, Rule::KeepsUp(98.0))],
    ),
    entry(
        Row::Lagging,
        "a consumer stays behind",
        &[
            target(LAST_FROM_DISK, Rule::Ceiling(5.0)),
            target(FIRST_FROM_DISK, Rule::Unjudged),
            target(TIME.named("Lag"), Rule::Unjudged),
            target(PAYLOAD, Rule::Unjudged),
            target(PEAK_MEMORY, Rule::Unjudged),
        ],
    ),
    entry(
        Row::IdleSession,
        "a fetch session also holds 5,000 idle partitions",
        &[target(FETCH_GROWTH, Rule::Ceiling(1.2)), target(TAIL_GROWTH, Rule::Ceiling(1.2))],
    ),
    entry(
        Row::ClusterCreate,
        "creating 10,000 partitions with three replicas",
        &[
            target(TIME.named("Until every broker names all leaders"), Rule::Below(3.0)),
            target(UNTIL_SERVING, Rule::Unjudged),
        ],
    ),
];

pub const ONE_CORE: &[Entry] = &[
    entry(
        Row::Tutorial,
        "1 KiB records, 16 KiB batches, 3 partitions, 4 producers",
        &in_both_states(rate(3.0), cpu(1, 4)),
    ),
    entry(Row::TutorialSmall, "the same with 100 B records", TUTORIAL),
    entry(Row::Unbatched, "one 100 B record per request, 64 producers", &[rate(8.0), cpu(1, 10)]),
    entry(Row::UnbatchedMany, "the same with 1,000 producers", UNBATCHED),
    entry(
        Row::Keyed,
        "one 1 KiB record per batch, 1,000 partitions, 100 producers",
        &in_both_states(rate(8.0), cpu(1, 10)),
    ),
    entry(Row::KeyedWide, "the same with 10,000 partitions", KEYED),
    entry(Row::Bulk, "900 KiB batches", &in_both_states(produce(5.0, WRITTEN_ONCE), cpu(1, 5))),
    entry(Row::Lz4, "compressed batches of JSON-like text", TEXT),
    entry(Row::Zstd, "the same with zstd", TEXT),
    entry(Row::TlsProduce, "the tutorial over TLS", &[produce(2.0, WRITTEN_ONCE), cpu(1, 2)]),
    entry(Row::TlsRead, "reading that over TLS", &[rate(2.0), cpu(1, 2)]),
    entry(Row::ClusterTutorial, "the tutorial with three brokers and three replicas", TUTORIAL),
    entry(Row::Read, "recent data in large fetches", &[rate(1.0), cpu(1, 1)]),
    entry(
        Row::FanOut,
        "50 consumers follow a 10 MB/s tail",
        &[target(PACE_KEPT, Rule::KeepsUp(98.0)), cpu(1, 2)],
    ),
    entry(
        Row::Drain,
        "reading a backlog from disk, beside producers",
        &[rate(1.5), AT_MOST_DOUBLE, cpu(1, 1)],
    ),
    entry(
        Row::Paced,
        "10 MB/s in 1,000 requests a second, end to end",
        &[
            target(P50, Rule::WithinOneSync),
            target(P99, Rule::AtMost(1, 3)),
            target(P999, Rule::AtMost(1, 4)),
            cpu(1, 2),
        ],
    ),
    entry(
        Row::PacedRetention,
        "the same while retention deletes segments",
        &[target(P99, Rule::Steady(1.5))],
    ),
    entry(Row::Idle, "a first start", &[target(READY, Rule::Sooner(30.0))]),
    entry(
        Row::Restart,
        "after `kill -9`, with 1,000 partitions",
        &[target(READY, Rule::Sooner(10.0))],
    ),
    entry(
        Row::IdlePartitions,
        "10,000 partitions and no client",
        &[target(MEMORY, Rule::AtMost(1, 10)), target(IDLE_BUSY, Rule::AtMost(1, 10))],
    ),
];

pub const FURTHER: &[Entry] = &[
    entry(
        Row::Idle,
        "no topic and no client",
        &[
            target(READY, Rule::Ceiling(0.5)),
            target(MEMORY, Rule::Ceiling(40.0)),
            target(IDLE_BUSY, Rule::Ceiling(1.0)),
        ],
    ),
    entry(Row::TutorialMany, "`tutorial` with 32 producers", TUTORIAL),
    entry(Row::ClusterKeyed, "`keyed` with three brokers", &[rate(3.0)]),
    entry(Row::ClusterPaced, "5 MB/s with three brokers", &[target(P99, Rule::AtMost(1, 1))]),
    entry(Row::ClusterStop, "SIGSTOP of a leader", &outages(Rule::AtMost(1, 1))),
    entry(Row::ClusterKill, "`kill -9` of a leader", &outages(Rule::AtMost(1, 4))),
    entry(
        Row::ClusterIdle,
        "the largest of three brokers, with 3,000 idle partitions",
        &[target(MEMORY, Rule::Ceiling(100.0)), target(IDLE_BUSY, Rule::Ceiling(2.0))],
    ),
    entry(
        Row::Compaction,
        "keys that were each written twice",
        &[AT_MOST_DOUBLE, target(MEMORY_GROWTH, Rule::WithinMap(16.0))],
    ),
    entry(Row::Retention, "many segments expire at once", &[AT_MOST_DOUBLE]),
    entry(Row::CommitsPaced, "groups commit offsets at a fixed rate", COMMIT),
    entry(Row::CommitsFlatOut, "the same, back to back", COMMIT),
    entry(Row::TransactionsOne, "one producer commits small transactions", TRANSACTION),
    entry(Row::TransactionsMany, "many producers do", TRANSACTION),
    entry(Row::Queue, "share consumers accept a backlog of 1 KiB records", &[rate(3.0), cpu(1, 3)]),
    entry(
        Row::QueueDelayed,
        "records wait for the time in their header",
        &[target(MEMORY_GROWTH, Rule::Below(64.0)), target(COUNT.named("Records"), Rule::Unjudged)],
    ),
];

const fn entry(row: Row, workload: &'static str, targets: &'static [Target]) -> Entry {
    Entry { row, workload, targets }
}

const fn target(measure: Measure, rule: Rule) -> Target {
    Target { measure, variant: None, is_long_running: false, rule }
}

const fn in_both_states(rate: Target, cpu: Target) -> [Target; 4] {
    [rate, cpu, Target { is_long_running: true, ..rate }, Target { is_long_running: true, ..cpu }]
}

const fn rate(least: f64) -> Target {
    target(RATE, Rule::Rate(least, None))
}

const fn produce(least: f64, disk: DiskLimit) -> Target {
    target(RATE, Rule::Rate(least, Some(disk)))
}

const fn cpu(numerator: u32, denominator: u32) -> Target {
    target(CPU, Rule::AtMost(numerator, denominator))
}

/// Each role has a target, since a median over both would compare unlike things.
const fn outages(rule: Rule) -> [Target; 2] {
    let measure = TIME.named("Outage");
    [
        Target { variant: Some(Variant::Victim(Role::Standby)), ..target(measure, rule) },
        Target { variant: Some(Variant::Victim(Role::Controller)), ..target(measure, rule) },
    ]
}

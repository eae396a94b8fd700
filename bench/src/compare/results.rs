//! Everything that a comparison measured, as plain data. The report is made from this alone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::row::Row;

/// Raised when figures stop being comparable with earlier ones.
pub const METHOD: u32 = 2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Results {
    pub method: u32,
    pub machine: Machine,
    /// The day of the latest run, as `2030-01-31`.
    pub date: String,
    /// The runs were too short, and the JVM too cold, for any verdict.
    pub is_quick: bool,
    /// Of the brokers that ran. [`Subject::broker`] gives the key for any subject.
    pub brokers: BTreeMap<Subject, Setup>,
    /// Rows that were asked for and could not be run, each with the reason.
    pub left_out: BTreeMap<Row, String>,
    /// Rows that ended in an error, each with its first line. Their runs get no verdict.
    #[serde(default)]
    pub failed: BTreeMap<Row, String>,
    /// The names of the workload files.
    pub workloads: Vec<String>,
    /// In the order in which they were made.
    pub runs: Vec<Run>,
}

/// Where the load ran, and the brokers too unless they are external.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub cpu: String,
    pub cores: usize,
    pub memory_gib: u64,
    pub kernel: String,
    pub file_system: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    /// Such as `Kafka 4.4.0 on Java 17.0.1`. An external broker has its bootstrap address here.
    pub version: String,
    /// Each is `key=value`, and holds in every row. Addresses and paths are left out.
    pub settings: Vec<String>,
    /// What some rows add to those, or change.
    pub row_settings: BTreeMap<Row, Vec<String>>,
    pub jvm_flags: Vec<String>,
}

/// What a run measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    /// A new process on an empty directory.
    Ringmill,
    /// The same process, after it has taken the row's load for a while.
    RingmillLongRunning,
    /// With `ringmill.shards=1`.
    OneShard,
    TwoShards,
    /// With `ringmill.durability=write`.
    RingmillWrite,
    Kafka,
    /// With `flush.messages=1`.
    KafkaFlush,
    /// The external cluster that takes Ringmill's place in a ratio.
    Candidate,
    /// The external cluster that takes Kafka's.
    Baseline,
}

impl Subject {
    /// The same broker with its default settings.
    pub fn broker(self) -> Subject {
        match self {
            Subject::RingmillLongRunning | Subject::RingmillWrite => Subject::Ringmill,
            Subject::OneShard | Subject::TwoShards => Subject::Ringmill,
            Subject::KafkaFlush => Subject::Kafka,
            _ => self,
        }
    }

    pub fn has_other_durability(self) -> bool {
        matches!(self, Subject::RingmillWrite | Subject::KafkaFlush)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub row: Row,
    pub subject: Subject,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<Variant>,
    /// Each is finite. One that could not be measured is absent.
    pub figures: BTreeMap<Figure, f64>,
    /// Pairs of a quantile, rising from 0 to 0.9999, and its latency in milliseconds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub percentiles: Vec<(f64, f64)>,
    /// The JVM was still compiling, so the run gives no ratio. Never set in a quick run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_compiling: bool,
    /// An ISR was short afterwards, which makes `acks=all` cheaper.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lost_replica: bool,
}

/// Tells apart the runs of one row that must not share a median.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Variant {
    /// In `offered-load`: the MB/s that the producer tried to send.
    OfferedMegabytes(u32),
    /// In `cluster-stop` and `cluster-kill`.
    Victim(Role),
    /// In `paced-retention`, from 1.
    Minute(u32),
    /// In the rows of `--cores`.
    Cores(u32),
    /// In `workload`: a place in [`Results::workloads`].
    Workload(usize),
}

/// What else a failed leader is. Losing the active controller adds an election.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Standby,
    Controller,
}

/// Bytes are those of values, before any compression, and shares run from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Figure {
    /// Until the last acknowledgement, and in `bulk` until the data is on disk. These are records read in `read`, `tls-read`, `java-read` and
    /// `drain`, and commits in the rows of commits and transactions. In `fan-out` they are the
    /// records that every consumer got, each counted once.
    RecordsPerSecond,
    BytesPerSecond,
    /// Records a second until the last was acknowledged, or read.
    AcknowledgedPerSecond,
    /// The records or commits a second that a paced load tried to make.
    OfferedPerSecond,
    /// From the last acknowledgement until the file system had everything on its disk.
    SyncSeconds,
    /// The brokers', and that of the kernel's storage threads.
    CpuMicrosPerRecord,
    /// The share of that CPU outside the brokers' processes.
    KernelShare,
    /// During the load: the share of their CPUs that the brokers used, and how busy the load's threads were.
    BrokerBusy,
    LoadBusy,
    /// Kafka only: the share of a core that the busiest JVM's compilers used meanwhile.
    CompilersBusy,
    /// Bytes that the device wrote, for each byte produced.
    DiskBytesPerByte,
    /// During the load, of the device.
    DiskFlushesPerSecond,
    DiskWritesPerSecond,
    /// During the load, of the whole host.
    SwitchesPerRecord,
    /// In the rows of `--cores`: the CPUs that the brokers and the load had in common.
    SharedCpus,

    /// End to end in `paced`, `fan-out`, `offered-load`, `paced-retention` and `cluster-paced`.
    /// Until the acknowledgement in the other rows that have them, and there during the drain,
    /// the compaction or the deletion.
    P50Ms,
    P99Ms,
    P999Ms,
    MaxMs,
    /// In `drain`, `compaction` and `retention`: of the same producers with nothing beside them.
    UsualP99Ms,
    UsualMaxMs,
    /// In `workload`: until the acknowledgement, where the others are end to end.
    PublishP50Ms,
    PublishP99Ms,
    PublishP999Ms,
    PublishMaxMs,
    /// In `workload`: the records of all subscriptions.
    ConsumedPerSecond,
    /// In `paced-retention`, outside the broker: of synced overwrites, and of a timer's lateness.
    ControlP99Ms,
    ControlMaxMs,
    OversleepP99Ms,
    OversleepMaxMs,
    /// The time for which the hypervisor withheld a CPU, summed over the CPUs.
    StealMs,

    /// In `lagging`: the bytes read from the disk for each byte consumed, at first and at the end.
    FirstDiskShare,
    LastDiskShare,
    /// In `idle-session`: the broker's CPU for a fetch of a record that is there, without and with
    /// the idle partitions.
    FetchMicros,
    WideFetchMicros,
    /// The same for a fetch that waits, and the Produce request that ends its wait.
    TailMicros,
    WideTailMicros,
    /// In `cluster-create`: until every partition has acknowledged a record.
    ServingSeconds,

    /// Beside Ringmill's runs of a row that can reach it: 8 MiB direct writes, each synced.
    DiskBytesPerSecond,
    /// Beside Ringmill's runs of a paced row: the median of synced 4 KiB overwrites.
    DiskSyncMs,
    /// Beside Ringmill's runs of a reading row: one TCP stream between the two cores.
    LoopbackBytesPerSecond,

    /// In `idle`, until the first answer. In `restart`, until every partition serves again. In
    /// `cluster-stop` and `cluster-kill`, until acknowledgements resume. In `compaction` and
    /// `retention`, the length of the work. In `cluster-create`, until every broker names all
    /// leaders. In `workload`, the draining of the backlog.
    Seconds,
    /// In the idle rows, of the largest broker. In `compaction` and `retention`, before the work.
    ResidentBytes,
    PeakResidentBytes,
    /// In the idle rows: the share of a core that the busiest broker used.
    IdleBusy,

    /// The size of the work, where a flag sets it: keys in `compaction`, bytes in `retention`,
    /// `restart` and `drain`, groups or producers in the rows of commits and transactions.
    Size,
    /// Ringmill only, in `compaction`: what the cleaner may use for its map of keys.
    MapBytes,
}

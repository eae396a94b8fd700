//! The flags of `bench/compare`, and the sizes that they give. [`super::plan`] derives the rest.

use std::{path::PathBuf, time::Duration};

use clap::{ArgAction, Parser, ValueEnum, value_parser};

use super::{
    broker::Kind,
    results::Subject,
    row::{Part, Row},
};
use crate::load::{
    Bound, Pace, Properties,
    properties::{self, Property},
};

/// Runs Ringmill and Apache Kafka in turn with their default settings, writes a report and prints
/// its main tables. Progress goes to standard error.
#[derive(Debug, Parser)]
#[command(name = "bench/compare", args_override_self = true)]
pub struct Options {
    /// The rows to measure [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    pub(super) rows: Vec<Row>,
    /// Only the rows of these parts [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    pub(super) part: Vec<Part>,
    /// Rows to leave out
    #[arg(
        long,
        value_name = "ROWS",
        value_enum,
        value_delimiter = ',',
        hide_possible_values = true
    )]
    pub(super) skip: Vec<Row>,
    /// The brokers to measure [default: both]
    #[arg(long, value_enum, value_delimiter = ',')]
    pub(super) brokers: Vec<Kind>,
    /// Leaves out the runs with ringmill.durability=write and with Kafka's flush.messages=1
    #[arg(long)]
    pub(super) default_durability: bool,
    /// The states of Ringmill to measure, in the rows that have both [default: both]
    #[arg(long, value_enum, value_delimiter = ',', action = ArgAction::Set)]
    pub(super) states: Vec<State>,
    /// Draws rate against cores, for 1, 2, 4 and so on up to this many
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..))]
    pub(super) cores: Option<u16>,
    /// Runs of each row on each broker, of which the median counts [default: 3; 5 in the unpinned
    /// rows, and 1 or 2 in the slowest]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..))]
    runs: Option<u16>,
    /// The length of a run, unless bytes bound it. It also shortens a workload file's warm-up and
    /// test [default: 4, and more for latencies]
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    pub(super) seconds: Option<u16>,
    /// Only checks that everything works: one short and small run, no warm-up, and no verdicts
    #[arg(long)]
    pub(super) quick: bool,
    /// A setting for Ringmill
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = properties::parse)]
    pub(super) ringmill_overrides: Vec<Property>,
    /// A setting for Kafka
    #[arg(long = "kafka-override", value_name = "KEY=VALUE", value_parser = properties::parse)]
    pub(super) kafka_overrides: Vec<Property>,
    /// The ringmill binary
    #[arg(long, value_name = "FILE", default_value = "target/release/ringmill")]
    pub(super) ringmill: PathBuf,
    /// The launcher of Apache Kafka
    #[arg(long, value_name = "FILE", default_value = "interop/kafka/kafka")]
    pub(super) kafka: PathBuf,
    /// A directory on the disk to measure. What is written there is removed again
    #[arg(long, default_value = "target/tmp")]
    pub(super) dir: PathBuf,
    /// The FIFO of `perf record --control`, which is told when each measured load starts and ends
    #[arg(long, value_name = "FIFO")]
    pub(super) perf_control: Option<PathBuf>,

    /// Where performance.md and performance/ go [default: docs/reference for a full run of both
    /// brokers, and otherwise target/compare]
    #[arg(long, value_name = "DIR", help_heading = REPORT)]
    out: Option<PathBuf>,
    /// Keeps the results that are there, but for those that this run measures again
    #[arg(long, help_heading = REPORT)]
    pub(super) keep: bool,
    /// Writes the report again from the results that are there, and measures nothing
    #[arg(long, help_heading = REPORT)]
    pub(super) report_only: bool,
    // The two defaults of --out. The script knows where they are.
    #[arg(long, hide = true, default_value = "docs/reference")]
    docs: PathBuf,
    #[arg(long, hide = true, default_value = "target/compare")]
    scratch: PathBuf,

    /// What a long-running Ringmill is given before it is measured, for 4 s at most [default: 2048]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(1..), help_heading = SIZES)]
    prior_load: Option<u32>,
    /// How far the consumer of the lagging row stays behind [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u16).range(1..), help_heading = SIZES)]
    lag: Option<u16>,
    /// What the drain row reads, and the backlog of a workload file that has one [default: 2048,
    /// and the file's]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(1..), help_heading = SIZES)]
    pub(super) backlog: Option<u32>,
    /// The records a second that are produced beside the drain [default: half of Kafka's
    /// tutorial row, or 40000 without one]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..), help_heading = SIZES)]
    pub(super) drain_rate: Option<u32>,
    /// What a broker holds in the restart row [default: 10000]
    #[arg(long, value_name = "MB", value_parser = value_parser!(u32).range(1..), help_heading = SIZES)]
    stored: Option<u32>,
    /// The length of paced-retention
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u32).range(2..), help_heading = SIZES)]
    minutes: u32,
    /// The distinct keys to compact [default: 10000000]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..), help_heading = SIZES)]
    keys: Option<u32>,
    /// What expires in the retention row [default: 3072]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(1..), help_heading = SIZES)]
    expiring: Option<u32>,
    /// The groups that commit at once [default: 1000]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..), help_heading = SIZES)]
    groups: Option<u16>,
    /// The time between a group's commits in commits-paced
    #[arg(long, value_name = "MS", default_value_t = 250, value_parser = value_parser!(u16).range(1..=1000), help_heading = SIZES)]
    commit_interval: u16,
    /// The producers of transactions-many [default: 64]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..), help_heading = SIZES)]
    transactors: Option<u16>,
    /// The consumers of the queue row [default: 32]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..=200), help_heading = SIZES)]
    share_consumers: Option<u16>,
    /// The records of queue-delayed [default: 1000000]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..), help_heading = SIZES)]
    delayed: Option<u32>,

    /// A workload file of the OpenMessaging Benchmark to run. Repeat it for more
    #[arg(long = "workload", value_name = "FILE", help_heading = WORKLOADS)]
    pub(super) workloads: Vec<PathBuf>,
    /// For their producers [default: linger.ms=1 and batch.size=131072]
    #[arg(long = "producer-property", value_name = "KEY=VALUE", value_parser = properties::parse, requires = "workloads", help_heading = WORKLOADS)]
    pub(super) producer_properties: Vec<Property>,
    /// For their consumers
    #[arg(long = "consumer-property", value_name = "KEY=VALUE", value_parser = properties::parse, requires = "workloads", help_heading = WORKLOADS)]
    pub(super) consumer_properties: Vec<Property>,

    /// A running cluster to measure in Ringmill's place. No broker is started then
    #[arg(long, value_name = "HOST:PORT", requires = "baseline", help_heading = EXTERNAL)]
    #[arg(conflicts_with_all = ["brokers", "ringmill_overrides", "kafka_overrides"])]
    candidate: Option<String>,
    /// A running cluster to measure in Kafka's place
    #[arg(long, value_name = "HOST:PORT", requires = "candidate", help_heading = EXTERNAL)]
    baseline: Option<String>,
    /// Properties for the candidate's clients, such as those of TLS and SASL
    #[arg(long, value_name = "FILE", requires = "candidate", help_heading = EXTERNAL)]
    candidate_config: Option<PathBuf>,
    /// The same for the baseline's
    #[arg(long, value_name = "FILE", requires = "baseline", help_heading = EXTERNAL)]
    baseline_config: Option<PathBuf>,
    /// Of the topics on both [default: each cluster's own]
    #[arg(long, value_name = "COUNT", requires = "candidate", value_parser = value_parser!(i16).range(1..), help_heading = EXTERNAL)]
    pub(super) replication_factor: Option<i16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum State {
    /// A new process on an empty directory
    New,
    /// The same after some gigabytes of the row's load
    LongRunning,
}

const WORKLOADS: &str = "Workload files";
const REPORT: &str = "The report";
const SIZES: &str = "The sizes of single rows";
const EXTERNAL: &str = "Your own clusters";
/// The most partitions, and the most producers, in a quick run.
const QUICK_COUNT: u8 = 64;

impl Options {
    pub(super) fn is_external(&self) -> bool {
        self.candidate.is_some()
    }

    /// Of the external clusters.
    pub(super) fn addresses(&self) -> impl Iterator<Item = (Subject, &str)> {
        let both = [(Subject::Candidate, &self.candidate), (Subject::Baseline, &self.baseline)];
        both.into_iter().filter_map(|(subject, address)| Some((subject, address.as_deref()?)))
    }

    /// The external clusters, each with its clients' properties.
    pub(super) fn external(&self) -> anyhow::Result<Vec<(Subject, Properties)>> {
        let mut found = Vec::new();
        let files = [&self.candidate_config, &self.baseline_config];
        for ((subject, address), file) in self.addresses().zip(files) {
            let properties = Properties::gather(&[], file.as_deref(), &[])?;
            found.push((subject, properties.with("bootstrap.servers", address)));
        }
        Ok(found)
    }

    /// Only a full run replaces the published report unasked.
    pub(super) fn out(&self) -> PathBuf {
        let has_all = self.rows.is_empty() && self.part.is_empty() && self.skip.is_empty();
        let has_all = has_all && self.states.is_empty() && !self.has_own_rows();
        let is_full = has_all && self.brokers.is_empty() && !self.quick && !self.is_external();
        self.out.as_ref().unwrap_or(if is_full { &self.docs } else { &self.scratch }).clone()
    }

    /// Whether a flag brings rows that no other run has.
    pub(super) fn has_own_rows(&self) -> bool {
        self.cores.is_some() || !self.workloads.is_empty()
    }

    pub(super) fn prior_load(&self) -> Bound {
        let max_bytes = u64::from(self.prior_load.unwrap_or(self.unless_quick(2048, 16))) << 20;
        Bound { time: Duration::from_secs(self.unless_quick(4, 1)), max_bytes }
    }

    pub(super) fn lag(&self) -> Duration {
        Duration::from_secs(self.lag.unwrap_or(self.unless_quick(60, 1)).into())
    }

    pub(super) fn runs(&self, row: Row) -> u16 {
        self.runs.unwrap_or(self.unless_quick(row.usual_runs(), 1))
    }

    /// The partitions or producers that a row really gets.
    pub(super) fn scale<T: Copy + Ord + From<u8>>(&self, count: T) -> T {
        self.unless_quick(count, count.min(QUICK_COUNT.into()))
    }

    pub(super) fn backlog_bytes(&self) -> u64 {
        u64::from(self.backlog.unwrap_or(self.unless_quick(2048, 32))) << 20
    }

    pub(super) fn restart_bytes(&self) -> u64 {
        u64::from(self.stored.unwrap_or(self.unless_quick(10_000, 32))) * 1_000_000
    }

    /// How many periods `paced-retention` has, and their length.
    pub(super) fn minutes(&self) -> (u32, Duration) {
        self.unless_quick((self.minutes, Duration::from_secs(60)), (4, Duration::from_secs(1)))
    }

    pub(super) fn expiring_bytes(&self) -> u64 {
        u64::from(self.expiring.unwrap_or(self.unless_quick(3072, 32))) << 20
    }

    pub(super) fn keys(&self) -> u64 {
        self.keys.unwrap_or(self.unless_quick(10_000_000, 50_000)).into()
    }

    pub(super) fn delayed_records(&self) -> u64 {
        self.delayed.unwrap_or(self.unless_quick(1_000_000, 20_000)).into()
    }

    /// The groups, the transactional producers or the share consumers of a row.
    pub(super) fn requesters(&self, row: Row) -> u16 {
        match row {
            Row::TransactionsOne => 1,
            Row::TransactionsMany => self.transactors.unwrap_or(self.unless_quick(64, 4)),
            Row::Queue => self.share_consumers.unwrap_or(self.unless_quick(32, 4)),
            _ => self.groups.unwrap_or(self.unless_quick(1000, 20)),
        }
    }

    /// The commits of all groups together, in a row that paces them.
    pub(super) fn commit_pace(&self, row: Row) -> Option<Pace> {
        let groups = f64::from(self.requesters(row));
        let records_per_second = groups * 1e3 / f64::from(self.commit_interval);
        (row == Row::CommitsPaced).then_some(Pace { records_per_second })
    }

    fn unless_quick<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}

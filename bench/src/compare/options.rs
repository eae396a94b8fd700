//! The flags of `bench/compare`.

use std::{path::PathBuf, time::Duration};

use clap::{Parser, value_parser};

use super::{
    broker::Kind,
    row::{MAP_BYTES, MAP_KEY, Part, Row},
    stage::Bound,
};
use crate::load::Pace;

/// Runs Ringmill and Apache Kafka in turn, each on one core with the load on another, and prints
/// a table of ratios. Progress goes to standard error.
#[derive(Debug, Parser)]
#[command(name = "bench/compare", args_override_self = true)]
pub struct Options {
    /// The rows to measure [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    rows: Vec<Row>,
    /// Only the rows of this part [default: all]
    #[arg(long, value_enum)]
    part: Option<Part>,
    /// The brokers to measure [default: both]
    #[arg(long, value_enum, value_delimiter = ',')]
    brokers: Vec<Kind>,
    /// Runs of each row on each broker, of which the median counts [default: 3, and 1 in
    /// the compaction part]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..))]
    runs: Option<u16>,
    /// The length of a run, unless bytes bound it [default: 6, and 12 for paced and cluster-paced]
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    seconds: Option<u16>,
    /// The distinct keys to compact [default: 10000000]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    keys: Option<u32>,
    /// What expires in the retention row [default: 3072]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    expiring: Option<u32>,
    /// The groups that commit at once [default: 1000]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..))]
    groups: Option<u16>,
    /// The time between a group's commits in commits-paced
    #[arg(long, value_name = "MS", default_value_t = 250, value_parser = value_parser!(u16).range(1..=1000))]
    commit_interval: u16,
    /// The producers of transactions-many [default: 64]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..))]
    transactors: Option<u16>,
    /// Only checks that everything works: one short run, no warm-up, and no verdicts
    #[arg(long)]
    pub(super) quick: bool,
    /// A setting for Ringmill
    #[arg(long = "override", value_name = "KEY=VALUE")]
    pub(super) ringmill_overrides: Vec<String>,
    /// A setting for Kafka
    #[arg(long = "kafka-override", value_name = "KEY=VALUE")]
    pub(super) kafka_overrides: Vec<String>,
    /// The ringmill binary
    #[arg(long, value_name = "FILE", default_value = "target/release/ringmill")]
    pub(super) ringmill: PathBuf,
    /// The launcher of Apache Kafka
    #[arg(long, value_name = "FILE", default_value = "interop/kafka/kafka")]
    pub(super) kafka: PathBuf,
    /// A directory on the disk to measure. What is written there is removed again
    #[arg(long, default_value = "target/tmp")]
    pub(super) dir: PathBuf,
}

const JOURNAL_KEY: &str = "ringmill.journal.bytes";
/// The first pass, and three that reuse it.
pub const JOURNAL_PASSES: u64 = 4;
/// Keeps a run within the memory that is touched for it, and off a full disk.
const RUN_BYTES: u64 = 2 << 30;
/// Each of three brokers stores this much.
const CLUSTER_RUN_BYTES: u64 = 1 << 30;
const CLUSTER_TUTORIAL_BYTES: u64 = 1_000_000 * 1024;
const QUICK_RUN_BYTES: u64 = 32 << 20;

impl Options {
    pub(super) fn rows(&self) -> Vec<Row> {
        let is_wanted = |row: &Row| self.part.is_none_or(|part| row.part() == part);
        chosen(&self.rows).into_iter().filter(is_wanted).collect()
    }

    pub(super) fn brokers(&self) -> Vec<Kind> {
        chosen(&self.brokers)
    }

    pub(super) fn runs(&self) -> u16 {
        self.runs.unwrap_or(if self.quick { 1 } else { 3 })
    }

    /// Each takes minutes.
    pub(super) fn upkeep_runs(&self) -> u16 {
        self.runs.unwrap_or(1)
    }

    pub(super) fn expiring_bytes(&self) -> u64 {
        u64::from(self.expiring.unwrap_or(if self.quick { 32 } else { 3072 })) << 20
    }

    pub(super) fn keys(&self) -> u64 {
        self.keys.unwrap_or(if self.quick { 50_000 } else { 10_000_000 }).into()
    }

    pub(super) fn groups(&self) -> u16 {
        self.groups.unwrap_or(if self.quick { 20 } else { 1000 })
    }

    pub(super) fn transactors(&self) -> u16 {
        self.transactors.unwrap_or(if self.quick { 4 } else { 64 })
    }

    /// The commits of all groups together, in a row that paces them.
    pub(super) fn commit_pace(&self, row: Row) -> Option<Pace> {
        let records_per_second = f64::from(self.groups()) * 1e3 / f64::from(self.commit_interval);
        (row == Row::CommitsPaced).then_some(Pace { records_per_second })
    }

    /// The size of Ringmill's journal in `row`.
    pub(super) fn journal_bytes(&self, row: Row) -> u64 {
        self.ringmill_number(JOURNAL_KEY).unwrap_or(row.journal_bytes())
    }

    /// What Ringmill's cleaner may use for its map of keys.
    pub(super) fn map_bytes(&self) -> u64 {
        self.ringmill_number(MAP_KEY).unwrap_or(MAP_BYTES)
    }

    fn ringmill_number(&self, wanted: &str) -> Option<u64> {
        let settings = self.ringmill_overrides.iter().filter_map(|text| text.split_once('='));
        // Ringmill itself explains a value that is not a number.
        settings.rev().find(|&(key, _)| key == wanted)?.1.parse().ok()
    }

    pub(super) fn overrides(&self, kind: Kind, row: Row) -> Vec<String> {
        let settings = row.settings(kind);
        match kind {
            Kind::Kafka => [&settings[..], &self.kafka_overrides].concat(),
            Kind::Ringmill => {
                let journal = format!("{JOURNAL_KEY}={}", row.journal_bytes());
                [&[journal], &settings[..], &self.ringmill_overrides].concat()
            }
        }
    }

    pub(super) fn bound(&self, kind: Kind, row: Row) -> Bound {
        let usual = match (self.quick, row) {
            (true, _) => 1,
            // A percentile needs more samples than a rate does.
            (false, Row::Paced | Row::ClusterPaced) => 12,
            // The most that is spent on the latency without upkeep.
            (false, Row::Compaction | Row::Retention) => 30,
            // Its records end it, unless something is badly wrong.
            (false, Row::ClusterTutorial) => 120,
            (false, _) => 6,
        };
        let time = Duration::from_secs(self.seconds.unwrap_or(usual).into());
        let journal_passes = self.journal_bytes(row).saturating_mul(JOURNAL_PASSES);
        let max_bytes = match (row, row.part()) {
            (Row::ClusterTutorial, _) => CLUSTER_TUTORIAL_BYTES,
            (_, Part::Cluster) => CLUSTER_RUN_BYTES,
            _ => RUN_BYTES,
        };
        match (self.quick, kind) {
            (true, _) => Bound { time, min_bytes: 0, max_bytes: QUICK_RUN_BYTES },
            (false, Kind::Kafka) => Bound { time, min_bytes: 0, max_bytes },
            (false, Kind::Ringmill) => Bound { time, min_bytes: journal_passes, max_bytes },
        }
    }
}

/// In the order of declaration, and all of them if none is named.
fn chosen<T: clap::ValueEnum + PartialEq>(named: &[T]) -> Vec<T> {
    let all = T::value_variants().iter();
    all.filter(|value| named.is_empty() || named.contains(value)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Options {
        Options::try_parse_from(line.split(' ')).unwrap()
    }

    #[test]
    fn a_later_flag_replaces_the_scripts_default_and_overrides_add_up() {
        let options =
            parse("compare --dir a --override x=1 --dir b --override y=2 --rows bulk,keyed");
        assert_eq!(options.dir, PathBuf::from("b"));
        assert_eq!(options.overrides(Kind::Ringmill, Row::Bulk)[1..], ["x=1", "y=2"]);
        assert_eq!(options.rows(), [Row::Bulk, Row::Keyed]);
        assert_eq!(options.brokers(), [Kind::Ringmill, Kind::Kafka]);
    }

    #[test]
    fn a_part_narrows_the_rows() {
        assert_eq!(parse("compare --part single").rows().last(), Some(&Row::PacedRetention));
        assert_eq!(parse("compare --part cluster").rows().len(), 6);
        let rows = parse("compare --part cluster --rows keyed,cluster-keyed").rows();
        assert_eq!(rows, [Row::ClusterKeyed]);
        assert_eq!(parse("compare --part compaction").rows(), [Row::Compaction, Row::Retention]);
        assert_eq!(parse("compare --part commits").rows().len(), 2);
    }

    #[test]
    fn ringmills_runs_follow_the_size_of_its_journal() {
        let options = parse("compare --override ringmill.journal.bytes=5000000");
        assert_eq!(options.bound(Kind::Ringmill, Row::Keyed).min_bytes, 20_000_000);
        assert_eq!(options.bound(Kind::Kafka, Row::Keyed).min_bytes, 0);
    }
}

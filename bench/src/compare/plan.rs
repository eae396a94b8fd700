//! What the flags mean for each row: who runs it, with which settings, and for how long.

use std::time::Duration;

use anyhow::ensure;
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{
    broker::{Kind, SETTINGS},
    options::Options,
    results::{Setup, Subject},
    row::{CACHE_KEY, MAP_BYTES, MAP_KEY, Part, Row},
    scenario::Bound,
    workload::Workload,
};
use crate::load::properties::Property;

const JOURNAL_KEY: &str = "ringmill.journal.bytes";
/// The first pass, and three that reuse it.
pub const JOURNAL_PASSES: u64 = 4;
/// Far more than a CPU's cache, and twice the largest journal, whose records it must hold.
const CACHE_BYTES: u64 = 512 << 20;
const QUICK_RUN_BYTES: u64 = 32 << 20;
/// For all that a broker has open besides a row's partitions and connections.
const SPARE_DESCRIPTORS: u64 = 1024;

impl Options {
    /// The rows to measure, in order. Those of one session share Kafka's JVMs.
    pub(super) fn sessions(&self) -> Vec<Vec<Row>> {
        let mut rows: Vec<_> = self.wanted().filter(|&row| self.obstacle(row).is_none()).collect();
        // A JVM takes longer to start than any quick row does, so there it is never replaced.
        let session = |row: Row| match (self.quick, row.part()) {
            (true, part) => (part.brokers(), None),
            (false, part) => (0, Some((part, row.runs_alone()))),
        };
        rows.sort_by_key(|&row| session(row).0);
        rows.chunk_by(|&left, &right| session(left) == session(right)).map(Vec::from).collect()
    }

    /// The rows that were asked for and cannot be run, and why.
    pub(super) fn left_out(&self) -> impl Iterator<Item = (Row, &'static str)> {
        self.wanted().filter_map(|row| Some((row, self.obstacle(row)?)))
    }

    fn wanted(&self) -> impl Iterator<Item = Row> {
        Row::value_variants().iter().copied().filter(|row| {
            is_chosen(&self.rows, row)
                && is_chosen(&self.part, &row.part())
                && !self.skip.contains(row)
        })
    }

    fn obstacle(&self, row: Row) -> Option<&'static str> {
        match self.is_external() {
            true => row.obstacle_outside(),
            false => self.subjects(row).is_empty().then_some("only Ringmill runs it"),
        }
    }

    /// In the order of their turns.
    pub(super) fn subjects(&self, row: Row) -> Vec<Subject> {
        if self.is_external() {
            return vec![Subject::Candidate, Subject::Baseline];
        }
        let all = [Subject::Ringmill, Subject::RingmillWrite, Subject::Kafka, Subject::KafkaFlush];
        let takes_part = |&subject: &Subject| {
            Kind::of(subject).is_some_and(|kind| is_chosen(&self.brokers, &kind))
                && (subject == subject.broker()
                    || row.swaps_durability() && !self.default_durability)
                && (subject == Subject::Ringmill || row != Row::PacedRetention)
        };
        all.into_iter().filter(takes_part).collect()
    }

    /// How often each broker is started for a row that has no load to take turns with.
    pub(super) fn starts(&self, row: Row) -> Option<u16> {
        match row {
            Row::Idle | Row::Compaction | Row::Retention => Some(self.runs(row)),
            Row::ClusterStop | Row::ClusterKill | Row::ClusterIdle => Some(1),
            // Each takes minutes.
            _ => row.runs_alone().then_some(1),
        }
    }

    /// Makes room for the rows' partitions and connections, here and in the brokers.
    pub(super) fn raise_descriptor_limit(&self) -> anyhow::Result<()> {
        let most = getrlimit(Resource::Nofile).maximum;
        for row in self.sessions().concat() {
            let (files, connections) = match Workload::of(row) {
                Some(load) => {
                    (self.scale(load.partitions as u64), self.scale(load.producers as u64))
                }
                None if row == Row::Idle => (0, 0),
                None => (0, self.requesters(row).into()),
            };
            let needed =
                if self.is_external() { 0 } else { files } + connections + SPARE_DESCRIPTORS;
            ensure!(
                self.quick || most.is_none_or(|most| most >= needed),
                "{row} needs a limit of {needed} open files; see `ulimit -Hn`"
            );
        }
        Ok(setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?)
    }

    /// The size of Ringmill's journal in `row`.
    pub(super) fn journal_bytes(&self, row: Row) -> u64 {
        self.ringmill_number(JOURNAL_KEY).unwrap_or(self.row_journal_bytes(row))
    }

    /// Ringmill writes its whole journal at the start, which would be most of a quick run.
    fn row_journal_bytes(&self, row: Row) -> u64 {
        if self.quick { QUICK_RUN_BYTES / JOURNAL_PASSES } else { row.journal_bytes() }
    }

    /// The size of Ringmill's cache, if it is to be filled before `row`.
    pub(super) fn cache_bytes(&self, row: Row) -> Option<u64> {
        let usual = if self.quick { QUICK_RUN_BYTES } else { CACHE_BYTES };
        (row.has_full_cache() && !self.empty_cache)
            .then(|| self.ringmill_number(CACHE_KEY).unwrap_or(usual))
    }

    /// What Ringmill's cleaner may use for its map of keys.
    pub(super) fn map_bytes(&self) -> u64 {
        self.ringmill_number(MAP_KEY).unwrap_or(MAP_BYTES)
    }

    fn ringmill_number(&self, wanted: &str) -> Option<u64> {
        // Ringmill itself explains a value that is not a number.
        self.ringmill_overrides.iter().rfind(|(key, _)| key == wanted)?.1.parse().ok()
    }

    /// For a broker that serves all of `rows`. The user's come last, and win.
    pub(super) fn overrides(&self, subject: Subject, rows: &[Row]) -> Vec<String> {
        let Some(kind) = Kind::of(subject) else { return Vec::new() };
        let mut all: Vec<_> = rows.iter().flat_map(|&row| self.row_settings(kind, row)).collect();
        all.extend(self.given(kind).iter().map(|(key, value)| format!("{key}={value}")));
        if subject == Subject::RingmillWrite {
            all.push("ringmill.durability=write".to_owned());
        }
        all
    }

    fn row_settings(&self, kind: Kind, row: Row) -> Vec<String> {
        let journal = format!("{JOURNAL_KEY}={}", self.row_journal_bytes(row));
        let cache = self.cache_bytes(row).map(|bytes| format!("{CACHE_KEY}={bytes}"));
        let sizes = [journal].into_iter().chain(cache).filter(|_| kind == Kind::Ringmill);
        row.settings(kind).into_iter().chain(sizes).collect()
    }

    fn given(&self, kind: Kind) -> &[Property] {
        match kind {
            Kind::Ringmill => &self.ringmill_overrides,
            Kind::Kafka => &self.kafka_overrides,
        }
    }

    pub(super) fn topic_configs(&self, subject: Subject, row: Row) -> &[(&str, &str)] {
        match (subject, row) {
            (Subject::KafkaFlush, _) => &[("flush.messages", "1")],
            (_, Row::PacedRetention) if self.quick => {
                &[("retention.ms", "1500"), ("segment.bytes", "4194304")]
            }
            // Nothing expires in the first minute, and then a segment does every 13 seconds.
            (_, Row::PacedRetention) => {
                &[("retention.ms", "60000"), ("segment.bytes", "134217728")]
            }
            _ => &[],
        }
    }

    /// A broker's settings for the report, without any that may hold a path or a secret.
    pub(super) fn setup(
        &self,
        kind: Kind,
        rows: &[Row],
        version: String,
        jvm_flags: Vec<String>,
    ) -> Setup {
        let shown = |(key, value): &Property| match value.contains('/') || key.contains("password")
        {
            true => format!("{key}=..."),
            false => format!("{key}={value}"),
        };
        // The user's belong to these rows, since `--keep` may put them beside rows that had others.
        let given = self.given(kind).iter().map(shown);
        let of_row = |&row: &Row| {
            (row, self.row_settings(kind, row).into_iter().chain(given.clone()).collect())
        };
        Setup {
            version,
            settings: SETTINGS.iter().map(|(key, value)| format!("{key}={value}")).collect(),
            row_settings: rows.iter().map(of_row).collect(),
            jvm_flags: jvm_flags.iter().filter(|flag| !flag.contains('/')).cloned().collect(),
        }
    }

    pub(super) fn bound(&self, subject: Subject, row: Row) -> Bound {
        let usual = match row {
            _ if self.quick => 1,
            // A percentile needs more samples than a rate does.
            Row::Paced | Row::ClusterPaced => 10,
            Row::OfferedLoad => 15,
            // Longer than either broker's drain, so that both take the same writes.
            Row::Drain => 12,
            // The most that is spent on the latency without maintenance.
            Row::Compaction | Row::Retention => 30,
            _ => 4,
        };
        let time = Duration::from_secs(self.seconds.unwrap_or(usual).into());
        // These keep a run within the memory that is touched for it, and off a full disk.
        let max_bytes = match (row, row.part()) {
            _ if self.quick => QUICK_RUN_BYTES,
            (Row::Unbatched | Row::UnbatchedMany, _) => 256 << 20,
            (Row::JavaProduce, _) => 512 << 20,
            (_, Part::Cluster) => 512 << 20,
            _ => 1 << 30,
        };
        let min_bytes = match Kind::of(subject) {
            Some(Kind::Ringmill) if !self.quick => {
                self.journal_bytes(row).saturating_mul(JOURNAL_PASSES)
            }
            _ => 0,
        };
        Bound { time, min_bytes, max_bytes }
    }
}

/// Naming none chooses all.
fn is_chosen<T: PartialEq>(named: &[T], value: &T) -> bool {
    named.is_empty() || named.contains(value)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use clap::Parser;

    use super::*;

    fn parse(flags: &str) -> Options {
        Options::try_parse_from(["compare"].into_iter().chain(flags.split_whitespace())).unwrap()
    }

    #[test]
    fn a_later_flag_replaces_the_scripts_default_and_overrides_add_up() {
        let options = parse("--dir a --override x=1 --dir b --override y=2 --rows keyed,bulk");
        assert_eq!(options.dir, Path::new("b"));
        assert_eq!(options.overrides(Subject::Ringmill, &[Row::Bulk])[2..], ["x=1", "y=2"]);
        assert_eq!(options.sessions(), [[Row::Bulk, Row::Keyed]]);
        assert_eq!(options.subjects(Row::Bulk), [Subject::Ringmill, Subject::Kafka]);
    }

    #[test]
    fn parts_and_skips_narrow_the_rows() {
        let rows = |flags| parse(flags).sessions().concat();
        assert_eq!(rows("--part cluster --rows keyed,cluster-keyed"), [Row::ClusterKeyed]);
        assert_eq!(rows("--part endurance,compaction --skip retention").len(), 2);
        assert_eq!(rows("--part endurance --brokers kafka"), []);
    }

    #[test]
    fn a_quick_run_starts_kafka_once_alone_and_once_as_a_cluster() {
        let sessions = parse("--quick").sessions();
        assert!(sessions.iter().map(|rows| rows[0].part().brokers()).eq([1, 3]));
        assert_eq!(sessions.concat().len(), Row::value_variants().len());
    }

    #[test]
    fn the_widest_row_ends_its_session_since_its_topic_is_left_behind() {
        assert_eq!(parse("").sessions()[0].last(), Some(&Row::KeyedWide));
    }

    #[test]
    fn only_a_full_run_goes_to_the_docs_unasked() {
        assert_eq!(parse("--runs 2").out(), Path::new("docs/reference"));
        for flags in ["--quick", "--skip bulk", "--brokers kafka", "--candidate a:1 --baseline b:1"]
        {
            assert_eq!(parse(flags).out(), Path::new("target/compare"));
        }
    }

    #[test]
    fn no_path_is_among_the_settings_that_are_published() {
        let options = parse("--kafka-override a=/b --kafka-override c=d");
        let setup = options.setup(Kind::Kafka, &[Row::Bulk], String::new(), Vec::new());
        assert_eq!(setup.row_settings[&Row::Bulk], ["a=...", "c=d"]);
    }

    #[test]
    fn only_the_rows_that_write_start_with_a_full_cache() {
        let sizes = |flags| [Row::Keyed, Row::Read].map(|row| parse(flags).cache_bytes(row));
        assert_eq!(sizes(""), [Some(CACHE_BYTES), None]);
        assert_eq!(sizes("--override ringmill.cache.bytes=5000000"), [Some(5_000_000), None]);
        assert_eq!(sizes("--empty-cache"), [None; 2]);
    }

    #[test]
    fn ringmills_runs_follow_the_size_of_its_journal() {
        let options = parse("--override ringmill.journal.bytes=5000000");
        assert_eq!(options.bound(Subject::Ringmill, Row::Keyed).min_bytes, 20_000_000);
        assert_eq!(options.bound(Subject::Kafka, Row::Keyed).min_bytes, 0);
    }
}

//! What the flags mean for each row: who runs it, with which settings, and for how long.

use std::time::Duration;

use anyhow::ensure;
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{
    broker::Kind,
    options::{Options, State},
    placement::Pinning,
    results::{Setup, Subject},
    row::{MAP_BYTES, MAP_KEY, Part, Row},
    workload::Workload,
};
use crate::load::{Bound, properties::Property};

/// Ringmill writes its whole journal at the start, which would be most of a quick run.
const QUICK_JOURNAL: &str = "ringmill.journal.bytes=8388608";
const QUICK_RUN_BYTES: u64 = 32 << 20;
/// For all that a broker has open besides a row's partitions and connections.
const SPARE_DESCRIPTORS: u64 = 1024;

/// Rows that share Kafka's JVMs. A JVM sizes its thread pools for the CPUs that it starts on.
#[derive(Debug)]
pub struct Session {
    pub rows: Vec<Row>,
    pub pinning: Pinning,
}

impl Session {
    /// Of a session of `--cores`.
    pub fn cores(&self) -> Option<usize> {
        if let Pinning::Cores(count) = self.pinning { Some(count) } else { None }
    }
}

impl Options {
    /// The rows to measure, in order.
    pub(super) fn sessions(&self) -> Vec<Session> {
        let rows = self.wanted().filter(|&row| self.obstacle(row).is_none());
        let (scaled, mut rows): (Vec<_>, Vec<_>) = rows.partition(|row| row.part() == Part::Cores);
        let pinning =
            |row: Row| if row.is_unpinned() { Pinning::Unpinned } else { Pinning::OneCore };
        // A JVM takes longer to start than any quick row does, so there it serves all that it can.
        let key = |row: Row| {
            (pinning(row), row.brokers(), (!self.quick).then(|| (row.part(), row.runs_alone())))
        };
        if self.quick {
            rows.sort_by_key(|&row| (pinning(row), row.brokers()));
        }
        let sessions = rows.chunk_by(|&left, &right| key(left) == key(right));
        let sessions =
            sessions.map(|rows| Session { rows: rows.into(), pinning: pinning(rows[0]) });
        let most = self.cores.filter(|_| !scaled.is_empty()).map(usize::from);
        let counts = most.into_iter().flat_map(|most| {
            (0..).map(|power| 1 << power).take_while(move |&count| count < most).chain([most])
        });
        let of_count = |count| Session { rows: scaled.clone(), pinning: Pinning::Cores(count) };
        sessions.chain(counts.map(of_count)).collect()
    }

    /// Those of all sessions, in order.
    pub(super) fn planned_rows(&self) -> Vec<Row> {
        self.sessions().into_iter().flat_map(|session| session.rows).collect()
    }

    /// The rows that were asked for and cannot be run, and why.
    pub(super) fn left_out(&self) -> impl Iterator<Item = (Row, &'static str)> {
        self.wanted().filter_map(|row| Some((row, self.obstacle(row)?)))
    }

    fn wanted(&self) -> impl Iterator<Item = Row> {
        let names_none = self.rows.is_empty() && self.part.is_empty();
        Row::value_variants().iter().copied().filter(move |row| {
            let is_usual = match row.part() {
                Part::Cores => self.cores.is_some(),
                Part::Workloads => !self.workloads.is_empty(),
                _ => !(names_none && self.has_own_rows()),
            };
            (is_usual || self.rows.contains(row) || self.part.contains(&row.part()))
                && is_chosen(&self.rows, row)
                && (self.part.is_empty() || self.part.iter().any(|&part| row.is_in(part)))
                && !self.skip.contains(row)
        })
    }

    fn obstacle(&self, row: Row) -> Option<&'static str> {
        match row.part() {
            Part::Cores if self.cores.is_none() => Some("it needs --cores"),
            Part::Workloads if self.workloads.is_empty() => Some("it needs --workload"),
            _ if self.is_external() => row.obstacle_outside(),
            _ => self.subjects(row).is_empty().then_some("only Ringmill runs it"),
        }
    }

    /// In the order of their turns. A long-running Ringmill has no turn of its own.
    pub(super) fn subjects(&self, row: Row) -> Vec<Subject> {
        use Subject::*;
        let all: &[Subject] = match row.part() {
            _ if self.is_external() => return vec![Candidate, Baseline],
            Part::Shards => &[OneShard, TwoShards],
            _ if !row.is_compared() => &[Ringmill],
            _ if row.swaps_durability() && !self.default_durability => {
                &[Ringmill, RingmillWrite, Kafka, KafkaFlush]
            }
            _ => &[Ringmill, Kafka],
        };
        let takes_part = |&subject: &Subject| {
            Kind::of(subject).is_some_and(|kind| is_chosen(&self.brokers, &kind))
        };
        all.iter().copied().filter(takes_part).collect()
    }

    /// What is measured, in this order, on a broker that was started for one turn of `subject`.
    pub(super) fn states(&self, subject: Subject, row: Row) -> Vec<Subject> {
        if subject != Subject::Ringmill || !row.has_long_running() {
            return vec![subject];
        }
        let both = [(State::New, subject), (State::LongRunning, Subject::RingmillLongRunning)];
        both.into_iter().filter(|it| is_chosen(&self.states, &it.0)).map(|it| it.1).collect()
    }

    /// How often each broker is started for a row that has no load to take turns with.
    pub(super) fn starts(&self, row: Row) -> Option<u16> {
        match row {
            Row::Idle | Row::Compaction | Row::Retention | Row::ClusterCreate => {
                Some(self.runs(row))
            }
            Row::ClusterStop | Row::ClusterKill | Row::ClusterIdle => Some(1),
            // Each takes minutes.
            _ => row.runs_alone().then_some(1),
        }
    }

    /// Makes room for the rows' partitions and connections, here and in the brokers.
    pub(super) fn raise_descriptor_limit(&self) -> anyhow::Result<()> {
        let most = getrlimit(Resource::Nofile).maximum;
        for row in self.planned_rows() {
            let (files, connections) = match Workload::of(row) {
                Some(load) => {
                    (self.scale(load.partitions as u64), self.scale(load.producers as u64))
                }
                None if matches!(row, Row::Idle | Row::Workload | Row::QueueDelayed) => (0, 0),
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
        match subject {
            Subject::RingmillWrite => all.push("ringmill.durability=write".to_owned()),
            Subject::OneShard => all.push("ringmill.shards=1".to_owned()),
            Subject::TwoShards => all.push("ringmill.shards=2".to_owned()),
            _ => {}
        }
        all
    }

    fn row_settings(&self, kind: Kind, row: Row) -> Vec<String> {
        let journal = (self.quick && kind == Kind::Ringmill).then(|| QUICK_JOURNAL.to_owned());
        row.settings().into_iter().chain(journal).collect()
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
            settings: kind.settings().map(|(key, value)| format!("{key}={value}")).collect(),
            row_settings: rows.iter().map(of_row).collect(),
            jvm_flags: jvm_flags.iter().filter(|flag| !flag.contains('/')).cloned().collect(),
        }
    }

    pub(super) fn bound(&self, row: Row) -> Bound {
        let usual = match row {
            _ if self.quick => 1,
            // A percentile needs more samples than a rate does.
            Row::Paced | Row::ClusterPaced => 10,
            Row::OfferedLoad => 15,
            Row::SteadyMemory => 20,
            // Of each of its four kinds of fetch.
            Row::IdleSession => 1,
            // Longer than either broker's drain, so that both take the same writes.
            Row::Drain => 12,
            // The most that is spent on the latency without maintenance.
            Row::Compaction | Row::Retention => 30,
            _ => 4,
        };
        let time = Duration::from_secs(self.seconds.unwrap_or(usual).into());
        // These keep a run within the memory that is touched for it, and off a full disk.
        let max_bytes = match row {
            _ if self.quick => QUICK_RUN_BYTES,
            Row::Unbatched | Row::UnbatchedMany => 256 << 20,
            Row::UnpinnedUnbatched | Row::ShardsUnbatched | Row::CoresUnbatched => 256 << 20,
            Row::JavaProduce | Row::Queue => 512 << 20,
            _ if row.brokers() > 1 => 512 << 20,
            _ => 1 << 30,
        };
        Bound { time, max_bytes }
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
        assert_eq!(options.overrides(Subject::Ringmill, &[Row::Bulk]), ["x=1", "y=2"]);
        assert_eq!(options.planned_rows(), [Row::Bulk, Row::Keyed]);
        assert_eq!(options.subjects(Row::Bulk), [Subject::Ringmill, Subject::Kafka]);
    }

    #[test]
    fn parts_and_skips_narrow_the_rows() {
        let rows = |flags| parse(flags).planned_rows();
        assert_eq!(rows("--part cluster --rows keyed,cluster-keyed"), [Row::ClusterKeyed]);
        assert_eq!(rows("--part endurance,compaction --skip retention").len(), 2);
        assert_eq!(rows("--part endurance --brokers kafka"), []);
        assert_eq!(rows("--part headline").len(), 17);
        assert_eq!(rows("--part headline").len() + rows("--part rest").len(), rows("").len());
    }

    #[test]
    fn a_jvm_serves_only_rows_that_are_pinned_alike() {
        let sessions = parse("--quick").sessions();
        let kinds = sessions.iter().map(|session| (session.pinning, session.rows[0].brokers()));
        let [unpinned, pinned] = [Pinning::Unpinned, Pinning::OneCore];
        assert!(kinds.eq([(unpinned, 1), (unpinned, 3), (pinned, 1), (pinned, 3)]));
    }

    #[test]
    fn cores_double_up_to_the_number_given() {
        let counts = |flags| Vec::from_iter(parse(flags).sessions().iter().map(Session::cores));
        assert_eq!(counts("--cores 6"), [1, 2, 4, 6].map(Some));
        assert_eq!(counts("--cores 2 --rows bulk,cores-keyed"), [None, Some(1), Some(2)]);
        assert_eq!(counts("--rows cores-keyed"), []);
    }

    #[test]
    fn only_a_full_run_goes_to_the_docs_unasked() {
        assert_eq!(parse("--runs 2").out(), Path::new("docs/reference"));
        for flags in [
            "--quick",
            "--cores 2",
            "--skip bulk",
            "--brokers kafka",
            "--candidate a:1 --baseline b:1",
        ] {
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
    fn the_headline_rows_change_no_setting() {
        let options = parse("--part headline");
        for subject in [Subject::Ringmill, Subject::Kafka] {
            assert_eq!(options.overrides(subject, &options.planned_rows()), [""; 0]);
        }
    }
}

//! `bench/compare` without Kafka, from its flags to its results and its report.

use std::{fs, io, path::Path};

use clap::Parser;
use ringmill_bench::compare::{
    self, Options, Row,
    results::{Figure, Results, Subject, Variant},
};
use ringmill_tests::Setup;
use tempfile::TempDir;

/// Makes a quick run with its report in `home`, and checks that it leaves no data behind.
fn compare(home: &Path, flags: &str) -> anyhow::Result<()> {
    let data = home.join("data");
    let paths = ["--dir", data.to_str().unwrap(), "--out", home.to_str().unwrap()];
    let words = ["compare", "--quick", "--ringmill", ringmill_tests::binary().to_str().unwrap()]
        .into_iter();
    let options = Options::try_parse_from(words.chain(paths).chain(flags.split_whitespace()))?;
    let outcome = compare::run(&options, &mut io::sink());
    assert_eq!(data.read_dir().unwrap().count(), 0);
    outcome
}

fn home() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn results(home: &Path) -> Results {
    serde_json::from_slice(&fs::read(home.join("performance/results.json")).unwrap()).unwrap()
}

fn page(home: &Path) -> String {
    fs::read_to_string(home.join("performance.md")).unwrap()
}

fn figure(results: &Results, row: Row, subject: Subject, figure: Figure) -> f64 {
    let run = results.runs.iter().find(|run| (run.row, run.subject) == (row, subject));
    run.unwrap_or_else(|| panic!("{subject:?} has no run of {row}")).figures[&figure]
}

#[test]
fn each_kind_of_row_is_measured_and_the_report_can_be_written_again() {
    let home = home();
    let rows = "idle,unbatched,read,paced,tls-produce,restart";
    compare(home.path(), &format!("--brokers ringmill --rows {rows} --stored 4")).unwrap();
    let results = results(home.path());
    for (row, wanted) in [
        (Row::Idle, Figure::ResidentBytes),
        (Row::Unbatched, Figure::CpuMicrosPerRecord),
        (Row::Read, Figure::LoopbackBytesPerSecond),
        (Row::Paced, Figure::P99Ms),
        (Row::TlsProduce, Figure::RecordsPerSecond),
        (Row::Restart, Figure::Seconds),
    ] {
        assert!(figure(&results, row, Subject::Ringmill, wanted) > 0.0, "{row}");
    }
    assert!(figure(&results, Row::Paced, Subject::RingmillWrite, Figure::P50Ms) > 0.0);

    let first = page(home.path());
    fs::remove_file(home.path().join("performance.md")).unwrap();
    compare(home.path(), "--report-only").unwrap();
    assert_eq!(page(home.path()), first);
}

#[test]
fn unpinned_rows_come_first_with_both_states_and_shards_are_compared() {
    let home = home();
    let rows = "unpinned-tutorial,unpinned-cluster,shards-unbatched";
    compare(home.path(), &format!("--brokers ringmill --rows {rows}")).unwrap();
    let results = results(home.path());
    for (row, subject) in [
        (Row::UnpinnedTutorial, Subject::Ringmill),
        (Row::UnpinnedTutorial, Subject::RingmillLongRunning),
        (Row::UnpinnedCluster, Subject::Ringmill),
        (Row::ShardsUnbatched, Subject::OneShard),
        (Row::ShardsUnbatched, Subject::TwoShards),
    ] {
        assert!(figure(&results, row, subject, Figure::CpuMicrosPerRecord) > 0.0, "{row}");
    }
    let page = page(home.path());
    let mut lines = page.lines().filter(|line| line.starts_with("| `"));
    assert!(lines.next().unwrap().starts_with("| `unpinned-tutorial`"), "{page}");
    assert!(lines.next().unwrap().ends_with("| not run |"), "{page}");
    assert!(page.contains("| Two shards | One shard | Ratio |"), "{page}");
}

#[test]
fn the_rows_of_ringmill_alone_need_no_kafka() {
    let home = home();
    compare(home.path(), "--part resources,endurance --kafka /nonexistent").unwrap();
    let results = results(home.path());
    let of = |row, wanted| figure(&results, row, Subject::Ringmill, wanted);
    for (row, wanted) in [
        (Row::SteadyMemory, Figure::PeakResidentBytes),
        (Row::IdleSession, Figure::WideFetchMicros),
        (Row::IdleSession, Figure::WideTailMicros),
        (Row::ClusterCreate, Figure::Seconds),
        (Row::PacedRetention, Figure::OversleepP99Ms),
        (Row::PacedRetention, Figure::ControlP99Ms),
    ] {
        assert!(of(row, wanted) > 0.0, "{row}");
    }
    assert!(
        of(Row::ClusterCreate, Figure::ServingSeconds) > of(Row::ClusterCreate, Figure::Seconds)
    );
    assert!(page(home.path()).contains("| `lagging`: a consumer stays behind | From the disk"));
    assert_eq!(of(Row::Lagging, Figure::Seconds), 1.0);
}

#[test]
fn share_consumers_accept_a_backlog_and_delayed_records_are_held_back() {
    let home = home();
    let prompt =
        ["min.heartbeat.interval.ms=50", "heartbeat.interval.ms=50", "assignment.interval.ms=0"];
    let prompt = prompt.map(|setting| format!("--override group.share.{setting}")).join(" ");
    compare(home.path(), &format!("--brokers ringmill --part queues {prompt}")).unwrap();
    let results = results(home.path());
    let of = |row, wanted| figure(&results, row, Subject::Ringmill, wanted);
    assert!(of(Row::Queue, Figure::RecordsPerSecond) > 0.0);
    assert!(of(Row::QueueDelayed, Figure::PeakResidentBytes) > 0.0);
    assert!(page(home.path()).contains("| Acknowledged/s |"));
}

#[test]
fn rate_is_drawn_against_cores() {
    let home = home();
    let cores = std::thread::available_parallelism().unwrap().get().min(2) as u32;
    compare(home.path(), &format!("--brokers ringmill --cores {cores} --skip cores-keyed"))
        .unwrap();
    let runs = results(home.path()).runs;
    let rounds = (1..=cores).flat_map(|count| {
        [Row::CoresUnbatched, Row::CoresTutorial].map(|row| (row, Some(Variant::Cores(count))))
    });
    assert!(runs.iter().map(|run| (run.row, run.variant)).eq(rounds), "{runs:?}");
    assert!(home.path().join("performance/cores-tutorial.svg").exists());

    let error = compare(home.path(), "--cores 60000").unwrap_err();
    assert!(error.to_string().contains("may use only"), "{error}");
}

#[test]
fn workload_files_run_at_their_rate_at_the_highest_and_with_a_backlog() {
    let (home, example) = (home(), include_str!("../../bench/workloads/example.yaml"));
    let flag = |name: &str, (old, new): (&str, &str)| {
        let path = home.path().join(name);
        fs::write(&path, example.replace(old, new)).unwrap();
        format!(" --workload {}", path.display())
    };
    let flags = "--brokers ringmill --override group.initial.rebalance.delay.ms=0".to_owned()
        + &flag("paced.yaml", ("\n", "\r\n"))
        + &flag("highest.yaml", ("producerRate: 4000", "producerRate: 0"))
        + &flag("backlog.yaml", ("GB: 0", "GB: 100"));
    compare(home.path(), &flags).unwrap();
    let results = results(home.path());
    let has =
        |figure| Vec::from_iter(results.runs.iter().map(|it| it.figures.contains_key(&figure)));
    assert_eq!(has(Figure::CpuMicrosPerRecord), [true; 3]);
    assert_eq!(has(Figure::OfferedPerSecond), [true, false, true]);
    assert_eq!(has(Figure::Seconds), [false, false, true]);
    assert!(page(home.path()).contains("| `workload`, backlog.yaml: Two keyed topics"));

    let error = compare(home.path(), &flag("typo.yaml", ("topics: 2", "topcs: 2"))).unwrap_err();
    assert!(format!("{error:#}").contains("unknown key `topcs`"), "{error:#}");
}

#[test]
fn results_of_an_earlier_method_are_not_kept() {
    let home = home();
    fs::create_dir(home.path().join("performance")).unwrap();
    fs::write(home.path().join("performance/results.json"), r#"{"runs": []}"#).unwrap();
    let error = compare(home.path(), "--brokers ringmill --rows idle --keep").unwrap_err();
    assert!(format!("{error:#}").contains("another method"), "{error:#}");
}

#[test]
fn a_row_that_fails_is_reported_and_costs_neither_earlier_nor_later_rows() {
    let home = home();
    compare(home.path(), "--brokers ringmill --rows idle").unwrap();
    // Too small for the batches of `bulk`, which comes first.
    let flags = "--brokers ringmill --rows bulk,lz4 --keep --override message.max.bytes=100000";
    let error = compare(home.path(), flags).unwrap_err().to_string();
    assert!(error.starts_with("bulk failed: ") && error.contains("refused a batch"), "{error}");
    let results = results(home.path());
    assert!(results.runs.iter().map(|run| run.row).eq([Row::Idle, Row::Lz4]));
    assert!(page(home.path()).contains("**failed**"));

    compare(home.path(), "--brokers ringmill --rows bulk --keep").unwrap();
    assert!(!page(home.path()).contains("**failed**"));
    // The setting is shown for the one row that was measured with it.
    let page = page(home.path());
    let lines = Vec::from_iter(page.lines().filter(|line| line.contains("message.max.bytes")));
    assert!(matches!(lines[..], [line] if line.starts_with("| `lz4` |")), "{lines:?}");
}

#[test]
fn a_broker_that_will_not_start_is_quoted() {
    let flags = "--brokers ringmill --rows idle --override ringmill.no.such.key=1";
    let error = compare(home().path(), flags).unwrap_err();
    assert!(error.to_string().contains("ringmill.no.such.key"), "{error}");
}

#[test]
fn two_running_clusters_are_compared_by_their_addresses() {
    let (home, setups) = (home(), [Setup::new(), Setup::new()]);
    let _brokers = setups.each_ref().map(|setup| setup.start());
    let [candidate, baseline] = setups.each_ref().map(Setup::address);
    let flags = format!("--candidate {candidate} --baseline {baseline} --rows bulk,restart");
    compare(home.path(), &flags).unwrap();
    let results = results(home.path());
    for subject in [Subject::Candidate, Subject::Baseline] {
        assert!(figure(&results, Row::Bulk, subject, Figure::BytesPerSecond) > 0.0);
    }
    assert!(results.left_out.keys().eq([&Row::Restart]));

    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../bench/workloads/example.yaml");
    let own_rows = format!("--cores 1 --workload {example} --rows cores-keyed,workload");
    let flags = format!("--candidate {candidate} --baseline {baseline} --keep {own_rows}");
    compare(home.path(), &flags).unwrap();
    let results = self::results(home.path());
    for row in [Row::Bulk, Row::CoresKeyed, Row::Workload] {
        assert!(figure(&results, row, Subject::Baseline, Figure::RecordsPerSecond) > 0.0, "{row}");
    }

    let swapped = format!("--candidate {baseline} --baseline {candidate} --rows lz4 --keep");
    let error = compare(home.path(), &swapped).unwrap_err();
    assert!(error.to_string().contains("other clusters"), "{error}");
}

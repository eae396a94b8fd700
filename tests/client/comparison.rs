//! `bench/compare` without Kafka, from its flags to its results and its report.

use std::{fs, io, path::Path};

use clap::Parser;
use ringmill_bench::compare::{
    self, Options, Row,
    results::{Figure, Results, Subject},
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
    let flags = "--brokers ringmill --rows idle --override no.such.key=1";
    let error = compare(home().path(), flags).unwrap_err();
    assert!(error.to_string().contains("no.such.key"), "{error}");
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

    let swapped = format!("--candidate {baseline} --baseline {candidate} --rows lz4 --keep");
    let error = compare(home.path(), &swapped).unwrap_err();
    assert!(error.to_string().contains("other clusters"), "{error}");
}

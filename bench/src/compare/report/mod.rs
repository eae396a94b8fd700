//! Turns [`Results`] into a Markdown page with plots, and judges them against the targets.

mod comparison;
mod markdown;
mod measure;
mod page;
mod plot;
mod scorecard;
mod setup;
mod tables;
mod targets;
mod verdict;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;

use self::{comparison::Comparison, plot::Plots, scorecard::Scorecard, targets::Entry};
use super::results::Results;

const PAGE: &str = "performance.md";

/// Writes `performance.md` to `out_dir`, and its plots to the folder `performance` beside it.
/// Gives the page's path.
pub fn write(results: &Results, out_dir: &Path) -> anyhow::Result<PathBuf> {
    let comparison = Comparison::new(results);
    let plots = Plots::draw(&comparison)?;
    let page = page::render(&comparison, &plots);
    (plots.save(out_dir).and_then(|()| fs::write(out_dir.join(PAGE), page)))
        .with_context(|| format!("cannot write the report to {}", out_dir.display()))?;
    Ok(out_dir.join(PAGE))
}

/// The figures and verdicts of the rows that were measured, for a terminal.
pub fn tables(results: &Results) -> String {
    let comparison = &Comparison::new(results);
    let rows = comparison.rows();
    let scorecard = |comparison, entries: &[Entry]| {
        Scorecard::new(comparison, entries.iter().filter(|entry| rows.contains(&entry.row)))
            .table
            .render()
    };
    let [disturbances, compaction] = tables::disturbances(comparison);
    let [cores, _] = tables::cores(comparison);
    let [workload_rates, workload_latencies] = tables::workloads(comparison);
    let of_shards = &comparison.of_shards();
    let blocks = [
        tables::loads(comparison),
        tables::shards(comparison),
        tables::latencies(comparison),
        disturbances,
        compaction,
        tables::minutes(comparison),
        tables::commits(comparison),
        cores,
        workload_rates,
        workload_latencies,
        scorecard(comparison, targets::UNPINNED),
        scorecard(comparison, targets::ONE_CORE),
        scorecard(of_shards, targets::SHARDS),
        scorecard(comparison, targets::RESOURCES),
        scorecard(comparison, targets::FURTHER),
        tables::caveats(comparison),
    ];
    markdown::join(blocks) + "\n"
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;
    use crate::compare::{
        results::{Figure, Run, Setup, Subject},
        row::Row,
    };

    fn bulk(subject: Subject) -> Run {
        Run {
            row: Row::Bulk,
            subject,
            variant: None,
            figures: [(Figure::RecordsPerSecond, 1e3), (Figure::BytesPerSecond, 1e6)].into(),
            percentiles: Vec::new(),
            is_compiling: false,
            has_lost_replica: false,
        }
    }

    #[test]
    fn rows_without_runs_are_said_to_be_so_and_leave_no_old_plot() {
        let dir = tempfile::tempdir().unwrap();
        let plot = dir.path().join("performance/throughput.svg");
        let mut results = Results { runs: vec![bulk(Subject::Ringmill)], ..Results::default() };
        write(&results, dir.path()).unwrap();
        assert!(plot.exists());

        results.runs.clear();
        results.left_out.insert(Row::Restart, "the disk is too small".to_owned());
        write(&results, dir.path()).unwrap();
        assert!(!plot.exists());
        let page = fs::read_to_string(dir.path().join(PAGE)).unwrap();
        assert!(page.contains("| not run: the disk is too small |"), "{page}");
        let untargeted = [Row::OfferedLoad, Row::JavaProduce, Row::JavaRead];
        let list = page.lines().find(|line| line.starts_with("Not run: ")).unwrap();
        assert!(untargeted.iter().all(|row| list.contains(&format!("`{row}`"))), "{list}");
        let usual = Row::value_variants().iter().filter(|&&row| row < Row::CoresUnbatched);
        for row in usual.filter(|row| !untargeted.contains(row)) {
            let line = page.lines().find(|line| line.starts_with(&format!("| `{row}`")));
            assert!(line.is_some_and(|line| line.contains("not run")), "{row}");
        }
    }

    #[test]
    fn a_label_stays_text() {
        let setup = Setup { version: "<b>a|b\n[c](d)\u{1}&".to_owned(), ..Setup::default() };
        let results = Results {
            brokers: [(Subject::Candidate, setup)].into(),
            runs: [Subject::Candidate, Subject::Baseline].map(bulk).into(),
            ..Results::default()
        };
        let dir = tempfile::tempdir().unwrap();
        write(&results, dir.path()).unwrap();
        let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
        let (page, plot) = (read(PAGE), read("performance/throughput.svg"));
        assert!(page.contains(r"| \<b\>a\|b \[c\](d) \& |") && !page.contains("<b>"), "{page}");
        assert!(!page.contains("CPU per record"), "{page}");
        assert!(plot.contains("&lt;b&gt;a|b [c](d) &amp;") && !plot.contains("<b>"), "{plot}");
    }
}

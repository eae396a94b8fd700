//! Collects the runs, shows each as it comes, and saves them after every row.

use std::{
    cell::{Cell, RefCell},
    fmt, fs,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, ensure};
use serde_json::Value;

use super::{
    options::Options,
    results::{Figure, METHOD, Machine, Results, Run, Setup, Subject, Variant},
    row::Row,
};
use crate::load::Latencies;

const FILE: &str = "performance/results.json";
/// Dense enough in the tail for a curve against the number of nines.
const QUANTILES: [f64; 14] =
    [0.0, 0.25, 0.5, 0.75, 0.9, 0.95, 0.98, 0.99, 0.995, 0.998, 0.999, 0.9995, 0.9998, 0.9999];

pub struct Record {
    path: PathBuf,
    results: RefCell<Results>,
    /// Of the rows under way. They replace nothing until those are complete.
    pending: RefCell<Vec<Run>>,
    is_saved: Cell<bool>,
    start: Instant,
    planned: usize,
    /// A row of `--cores` comes once for each number of cores.
    begun: RefCell<Vec<Row>>,
}

pub fn load(dir: &Path) -> anyhow::Result<Results> {
    let path = dir.join(FILE);
    let read = || {
        let results: Value = serde_json::from_slice(&fs::read(&path)?)?;
        ensure!(
            results["method"] == METHOD,
            "those results are of another method; a run without --keep replaces them"
        );
        Ok(serde_json::from_value(results)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl Record {
    /// With `--keep`, it starts from the results that are there, if they can stand beside new ones.
    pub fn open(options: &Options, machine: Machine) -> anyhow::Result<Record> {
        let (dir, is_quick) = (options.out(), options.quick);
        let mut results = Results { method: METHOD, machine, is_quick, ..Results::default() };
        let path = dir.join(FILE);
        if options.keep && path.exists() {
            let kept = load(&dir)?;
            let was_external = kept.brokers.contains_key(&Subject::Candidate);
            ensure!(
                kept.machine == results.machine,
                "--keep: those results are of another machine"
            );
            ensure!(
                (kept.is_quick, was_external) == (is_quick, options.is_external()),
                "--keep: those results differ from this run in --quick or in --candidate"
            );
            for (subject, address) in options.addresses() {
                ensure!(
                    kept.brokers.get(&subject).is_none_or(|setup| setup.version == address),
                    "--keep: those results are of other clusters"
                );
            }
            results = kept;
        }
        for (row, reason) in options.left_out() {
            eprintln!("{row} is left out: {reason}.");
            results.left_out.insert(row, reason.to_owned());
        }
        Ok(Record {
            path,
            results: results.into(),
            pending: RefCell::default(),
            is_saved: Cell::new(false),
            start: Instant::now(),
            planned: options.planned_rows().len(),
            begun: RefCell::default(),
        })
    }

    pub fn begin(&self, rows: &[Row]) {
        let begun = &mut *self.begun.borrow_mut();
        eprintln!("{} Row {} of {}: {}", self.clock(), begun.len() + 1, self.planned, rows[0]);
        self.results
            .borrow_mut()
            .failed
            .retain(|row, _| !rows.contains(row) || begun.contains(row));
        begun.extend(rows);
    }

    /// What tells the runs of the workload file with this name from those of others.
    pub fn workload(&self, name: &str) -> Variant {
        let names = &mut self.results.borrow_mut().workloads;
        Variant::Workload(names.iter().position(|known| known == name).unwrap_or_else(|| {
            names.push(name.to_owned());
            names.len() - 1
        }))
    }

    /// The minutes and seconds since the start, which begin a line of progress.
    pub fn clock(&self) -> String {
        let seconds = self.start.elapsed().as_secs();
        format!("{:2}:{:02}", seconds / 60, seconds % 60)
    }

    pub fn add(&self, run: Run) {
        eprintln!("{} {run}", self.clock());
        self.pending.borrow_mut().push(run);
    }

    /// What other rows have set stays.
    pub fn describe(&self, broker: Subject, mut setup: Setup) {
        let brokers = &mut self.results.borrow_mut().brokers;
        for (row, settings) in brokers.remove(&broker).unwrap_or_default().row_settings {
            setup.row_settings.entry(row).or_insert(settings);
        }
        brokers.insert(broker, setup);
    }

    /// Over the runs of a row that is complete.
    pub fn mean(&self, row: Row, subject: Subject, figure: Figure) -> Option<f64> {
        let results = self.results.borrow();
        let runs = results.runs.iter().filter(|run| (run.row, run.subject) == (row, subject));
        let values: Vec<f64> = runs.filter_map(|run| run.figures.get(&figure).copied()).collect();
        (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
    }

    /// Ends the rows under way, which may have failed.
    pub fn save(&self, rows: &[Row], failure: Option<&anyhow::Error>) -> anyhow::Result<()> {
        let results = &mut *self.results.borrow_mut();
        replace(results, self.pending.take());
        if let Some(line) = failure.map(|error| format!("{error:#}")) {
            let line = line.lines().next().unwrap_or_default();
            results.failed.extend(rows.iter().map(|&row| (row, line.to_owned())));
        }
        results.date = chrono::Local::now().date_naive().to_string();
        let write = || {
            let dir = self.path.parent().expect("the file is in a folder");
            fs::create_dir_all(dir)?;
            // An interruption must not cost the rows that were saved before.
            let partial = self.path.with_extension("partial");
            fs::write(&partial, serde_json::to_string_pretty(results)? + "\n")?;
            anyhow::Ok(fs::rename(partial, &self.path)?)
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))?;
        self.is_saved.set(true);
        Ok(())
    }

    /// Nothing, if no row was completed.
    pub fn into_saved(self) -> Option<Results> {
        self.is_saved.get().then(|| self.results.into_inner())
    }
}

/// New runs take the place of the same broker's earlier runs of their row, and of their number of
/// cores or their workload file.
fn replace(results: &mut Results, new: Vec<Run>) {
    let is_apart = |variant: &Variant| matches!(variant, Variant::Cores(_) | Variant::Workload(_));
    let key = |run: &Run| (run.row, run.subject.broker(), run.variant.filter(is_apart));
    results.runs.retain(|old| new.iter().all(|run| key(run) != key(old)));
    results.runs.extend(new);
    let Results { left_out, runs, .. } = results;
    left_out.retain(|&row, _| runs.iter().all(|run| run.row != row));
}

impl Run {
    pub(super) fn new(row: Row, subject: Subject) -> Run {
        let (variant, figures, percentiles, is_compiling, has_lost_replica) = Default::default();
        Run { row, subject, variant, figures, percentiles, is_compiling, has_lost_replica }
    }

    /// A quotient of nothing is left out.
    pub(super) fn set(&mut self, figure: Figure, value: f64) {
        if value.is_finite() {
            self.figures.insert(figure, value);
        }
    }

    pub(super) fn set_latencies(&mut self, latencies: &Latencies) {
        if latencies.is_empty() {
            return;
        }
        let at = |quantile: f64| latencies.percentile_ms(quantile * 100.0);
        self.set(Figure::P50Ms, at(0.5));
        self.set(Figure::P99Ms, at(0.99));
        self.set(Figure::P999Ms, at(0.999));
        self.set(Figure::MaxMs, latencies.max_ms());
        if matches!(self.row, Row::Paced | Row::FanOut | Row::Drain | Row::ClusterPaced) {
            self.percentiles = QUANTILES.map(|quantile| (quantile, at(quantile))).into();
        }
    }

    pub(super) fn set_usual(&mut self, latencies: &Latencies) {
        self.set(Figure::UsualP99Ms, latencies.percentile_ms(99.0));
        self.set(Figure::UsualMaxMs, latencies.max_ms());
    }
}

/// A line of progress.
impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Each has a label, a divisor, its decimals and a unit.
        const SHOWN: &[(Figure, &str, f64, usize, &str)] = &[
            (Figure::RecordsPerSecond, "", 1.0, 0, "/s"),
            (Figure::BytesPerSecond, "", 1e6, 1, " MB/s"),
            (Figure::CpuMicrosPerRecord, "", 1.0, 3, " µs each"),
            (Figure::BrokerBusy, "broker ", 0.01, 0, "%"),
            (Figure::LoadBusy, "load ", 0.01, 0, "%"),
            (Figure::CompilersBusy, "compilers ", 0.01, 0, "%"),
            (Figure::Seconds, "", 1.0, 2, " s"),
            (Figure::P50Ms, "p50 ", 1.0, 2, " ms"),
            (Figure::P99Ms, "p99 ", 1.0, 2, " ms"),
            (Figure::P999Ms, "p99.9 ", 1.0, 2, " ms"),
            (Figure::UsualP99Ms, "usual p99 ", 1.0, 2, " ms"),
            (Figure::PublishP99Ms, "publish p99 ", 1.0, 2, " ms"),
            (Figure::ControlP99Ms, "control p99 ", 1.0, 2, " ms"),
            (Figure::OversleepP99Ms, "oversleep p99 ", 1.0, 2, " ms"),
            (Figure::StealMs, "steal ", 1.0, 0, " ms"),
            (Figure::ServingSeconds, "serving after ", 1.0, 2, " s"),
            (Figure::FirstDiskShare, "from disk at first ", 0.01, 1, "%"),
            (Figure::LastDiskShare, "at the end ", 0.01, 1, "%"),
            (Figure::FetchMicros, "fetch ", 1.0, 1, " µs"),
            (Figure::WideFetchMicros, "with idle partitions ", 1.0, 1, " µs"),
            (Figure::TailMicros, "at the tail ", 1.0, 1, " µs"),
            (Figure::WideTailMicros, "with idle partitions ", 1.0, 1, " µs"),
            (Figure::DiskFlushesPerSecond, "", 1.0, 0, " flushes/s"),
            (Figure::SwitchesPerRecord, "", 1.0, 3, " switches each"),
            (Figure::PeakResidentBytes, "peak ", 1_048_576.0, 0, " MiB"),
            (Figure::ResidentBytes, "", 1_048_576.0, 0, " MiB"),
            (Figure::IdleBusy, "", 0.01, 2, "% of a core"),
            (Figure::DiskBytesPerByte, "written ", 1.0, 2, "x"),
            (Figure::DiskBytesPerSecond, "disk ", 1e6, 0, " MB/s"),
            (Figure::DiskSyncMs, "sync ", 1.0, 2, " ms"),
            (Figure::LoopbackBytesPerSecond, "loopback ", 1e6, 0, " MB/s"),
        ];
        let figures = SHOWN.iter().filter_map(|&(figure, label, divisor, decimals, unit)| {
            Some(format!("{label}{:.decimals$}{unit}", self.figures.get(&figure)? / divisor))
        });
        let variant = self.variant.map(|variant| format!("{variant:?}"));
        let mark = self.is_compiling.then(|| "still compiling".to_owned());
        let all: Vec<_> = variant.into_iter().chain(figures).chain(mark).collect();
        write!(f, "{:18} {:19} {}", self.row, format!("{:?}", self.subject), all.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_runs_replace_only_the_same_brokers_runs_of_their_row() {
        let runs = |keys: &[(Row, Subject)]| keys.iter().map(|it| Run::new(it.0, it.1)).collect();
        let old = [
            (Row::Bulk, Subject::Ringmill),
            (Row::Paced, Subject::Kafka),
            (Row::Paced, Subject::Ringmill),
            (Row::Paced, Subject::RingmillWrite),
        ];
        let mut results = Results { runs: runs(&old), ..Results::default() };
        replace(&mut results, runs(&old[2..3]));
        assert!(results.runs.iter().map(|run| (run.row, run.subject)).eq(old[..3].to_vec()));
    }
}

//! Runs a range of seeds in short-lived worker processes, which bounds what the runs leak.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, IsTerminal},
    ops::Range,
    process::{Command, Stdio},
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use ringmill_sim::simulation::{COVERAGE_POINTS, Failure, Report};

use super::{Setup, describe_failure};

const SEEDS_PER_WORKER: u64 = 10;

#[derive(Default)]
struct Summary {
    seeds: u64,
    failed: u64,
    simulated: Duration,
    acknowledged_records: u64,
    /// In how many seeds, and how often.
    counts: BTreeMap<String, (u64, u64)>,
}

/// Says whether all seeds passed.
pub(super) fn run(seeds: Range<u64>, jobs: usize, setup: &Setup) -> anyhow::Result<bool> {
    let total = seeds.end - seeds.start;
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} seeds, {eta} left")?;
    let (progress, mut summary) = (ProgressBar::new(total).with_style(style), Summary::default());
    let left = Mutex::new(seeds);
    let take = || {
        let mut left = left.lock().expect("no holder panics");
        let end = left.end.min(left.start.saturating_add(SEEDS_PER_WORKER));
        Some(std::mem::replace(&mut left.start, end)..end).filter(|share| !share.is_empty())
    };
    thread::scope(|scope| {
        let (sender, reports) = mpsc::channel();
        let job = |sender: mpsc::Sender<_>| {
            scope
                .spawn(move || std::iter::from_fn(take).try_for_each(|it| work(it, setup, &sender)))
        };
        let jobs = Vec::from_iter(std::iter::repeat_n(sender, jobs).map(job));
        for report in reports {
            if let Some(failure) = &report.failure {
                progress.suspend(|| println!("{}", describe_failure(report.seed, failure, setup)));
            }
            summary.add(report);
            progress.inc(1);
            if !io::stderr().is_terminal() && summary.seeds.is_multiple_of(1000) {
                eprintln!("{}/{total} seeds, {} failed", summary.seeds, summary.failed);
            }
        }
        jobs.into_iter().try_for_each(|job| job.join().expect("no job panics"))
    })?;
    progress.finish_and_clear();
    summary.print(progress.elapsed());
    Ok(summary.failed == 0)
}

fn work(
    mut seeds: Range<u64>,
    setup: &Setup,
    reports: &mpsc::Sender<Report>,
) -> anyhow::Result<()> {
    while !seeds.is_empty() {
        let mut worker = Command::new(std::env::current_exe()?)
            .args(["--worker", "--seeds", &format!("{seeds:?}")])
            .args(setup.flags())
            .stdout(Stdio::piped())
            .spawn()?;
        for line in BufReader::new(worker.stdout.take().expect("it is piped")).lines() {
            reports.send(serde_json::from_str(&line?)?)?;
            seeds.start += 1;
        }
        let status = worker.wait()?;
        if let Some(seed) = seeds.next() {
            let failure = Some(Failure(format!("its process ended with {status}")));
            reports.send(Report { seed, failure, ..Report::default() })?;
        }
    }
    Ok(())
}

impl Summary {
    fn add(&mut self, report: Report) {
        self.seeds += 1;
        self.failed += u64::from(report.failure.is_some());
        self.simulated += report.simulated;
        self.acknowledged_records += report.acknowledged_records;
        for (what, times) in report.counts {
            let (seeds, all_times) = self.counts.entry(what).or_default();
            (*seeds, *all_times) = (*seeds + 1, *all_times + times);
        }
    }

    fn print(&mut self, elapsed: Duration) {
        COVERAGE_POINTS
            .iter()
            .for_each(|&(path, _)| _ = self.counts.entry(path.to_owned()).or_default());
        let is_fault = |(what, _): &(&String, _)| what.starts_with("fault");
        let (faults, paths): (Vec<_>, Vec<_>) = self.counts.iter().partition(is_fault);
        println!("{:>8} {:>8}", "seeds", "times");
        for (what, (seeds, times)) in faults.into_iter().chain(paths) {
            println!("{seeds:8} {times:8}  {what}");
        }
        println!(
            "{} seeds, {} failed: {} records acknowledged in {:.0?} of simulated time, in {elapsed:.0?}",
            self.seeds, self.failed, self.acknowledged_records, self.simulated
        );
    }
}

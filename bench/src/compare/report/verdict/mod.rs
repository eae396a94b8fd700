//! Holds a row's figures against its targets.

#[cfg(test)]
mod tests;

use std::fmt;

use super::{
    comparison::{Comparison, Series},
    markdown::{NONE, number, percent, span, times},
    measure::*,
    targets::{DiskLimit, Entry, Rule, Target},
};
use crate::compare::results::Subject;

/// A core that is this busy, in percent, has nothing more to give.
pub const FULL_CORE: f64 = 90.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Met,
    MetByDisk,
    /// The load generator is the limit, so the row's CPU target decides.
    MetByCpu,
    MissedByCpu,
    Missed,
    FellBehind,
    /// The figures cannot decide it, for this reason.
    Open(&'static str),
    /// There is no target, or the run was quick and proves nothing either way.
    Withheld,
}

const NOT_MEASURED: Verdict = Verdict::Open("a figure is missing");
const COMPILING: Verdict = Verdict::Open("the JVM was still compiling");
const LOAD_LIMITED: Verdict = Verdict::Open("the load generator is the limit");
const PEER_BEHIND: Verdict = Verdict::Open("the other broker fell behind");

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BY_CPU: &str = "the load generator is the limit, so CPU decides";
        match self {
            Verdict::Met => write!(f, "met"),
            Verdict::MetByDisk => write!(f, "met by the disk's limit"),
            Verdict::MetByCpu => write!(f, "met: {BY_CPU}"),
            Verdict::MissedByCpu => write!(f, "**missed**: {BY_CPU}"),
            Verdict::Missed => write!(f, "**missed**"),
            Verdict::FellBehind => write!(f, "**missed**: it fell behind"),
            Verdict::Open(reason) => write!(f, "none: {reason}"),
            Verdict::Withheld => write!(f, "{NONE}"),
        }
    }
}

/// One target, and what was measured against it.
pub struct Finding {
    pub name: String,
    pub ours: Option<f64>,
    pub theirs: Option<f64>,
    pub ratio: String,
    /// Of the ratios of single rounds.
    pub spread: String,
    pub target: String,
    pub verdict: Verdict,
}

pub fn judge(comparison: &Comparison<'_>, entry: &Entry, target: &Target) -> Finding {
    let series = |subject| comparison.series(entry.row, subject, target.variant);
    let subject =
        if target.is_long_running { Subject::RingmillLongRunning } else { comparison.ours };
    let (ours, theirs) = (series(subject), series(comparison.theirs));
    let case = Case { comparison, entry, target, subject, ours, theirs };
    let mut finding = match target.rule {
        Rule::Rate(least, disk) => case.rate(least, disk),
        Rule::AtMost(numerator, denominator) => case.at_most(numerator, denominator),
        Rule::Less { least_pace } => case.less(least_pace),
        Rule::Sooner(least) => case.sooner(least),
        Rule::WithinOneSync => case.within_one_sync(),
        Rule::KeepsUp(least) => case.own(format!("keeps up: ≥ {least}%"), |ours| ours >= least),
        Rule::Steady(most) => case.steady(most),
        Rule::Ceiling(most) => case.ceiling(most),
        Rule::Below(limit) => {
            case.own(format!("< {limit}{}", target.measure.unit), |ours| ours < limit)
        }
        Rule::Unjudged => {
            Finding { verdict: Verdict::Withheld, ..case.own(NONE.to_owned(), |_| true) }
        }
        Rule::WithinMap(buffers) => case.within_map(buffers),
    };
    if comparison.results.is_quick {
        finding.verdict = Verdict::Withheld;
    }
    finding
}

struct Case<'a> {
    comparison: &'a Comparison<'a>,
    entry: &'a Entry,
    target: &'a Target,
    /// Whose runs `ours` are.
    subject: Subject,
    ours: Series<'a>,
    theirs: Series<'a>,
}

impl Case<'_> {
    /// Judges our figure alone.
    fn own(&self, target: String, is_met: impl FnOnce(f64) -> bool) -> Finding {
        let measure = self.target.measure;
        let ours = self.ours.median(measure);
        Finding {
            name: match self.target.variant {
                Some(variant) => {
                    format!("{}, if {}", measure.name, self.comparison.describe(variant))
                }
                None if self.target.is_long_running => format!("{}, long-running", measure.name),
                None => measure.name.to_owned(),
            },
            ours,
            theirs: self.theirs.median(measure),
            ratio: NONE.to_owned(),
            spread: NONE.to_owned(),
            target,
            verdict: ours.map_or(NOT_MEASURED, |ours| plain(is_met(ours))),
        }
    }

    /// Judges our figure beside theirs.
    fn relative(&self, target: String, is_met: impl FnOnce(f64, f64) -> bool) -> Finding {
        let finding = self.own(target, |_| false);
        let verdict = match finding.ours.zip(finding.theirs) {
            None => NOT_MEASURED,
            Some(_) if self.theirs.is_compiling() => COMPILING,
            Some((ours, theirs)) => plain(is_met(ours, theirs)),
        };
        let ratio = times(self.ours.ratio(&self.theirs, self.target.measure));
        let Target { variant, measure, .. } = *self.target;
        let spread = span(&self.comparison.ratios(self.entry.row, self.subject, variant, measure));
        Finding { ratio, spread, verdict, ..finding }
    }

    /// The payload of all replicas, as a share of the disk's rate.
    fn disk_share(&self, disk: DiskLimit) -> Option<f64> {
        let mut payload = self.ours.median(PAYLOAD)? * self.entry.row.brokers() as f64;
        if disk.is_compressed {
            // Neither broker stores less than the batches, so the smaller figure is nearer their size.
            payload *= self.ours.median(WRITTEN)?.min(self.theirs.median(WRITTEN)?).min(1.0);
        }
        Some(payload / self.ours.median(DISK_RATE)?)
    }

    fn rate(&self, least: f64, disk: Option<DiskLimit>) -> Finding {
        let mut finding =
            self.relative(format!("≥ {least}x"), |ours, theirs| ours >= theirs * least);
        // A load that holds us back understates the ratio, and one that holds them back inflates it.
        let is_in_doubt = match finding.verdict {
            Verdict::Met => is_load_limited(&self.theirs),
            Verdict::Missed => is_load_limited(&self.ours),
            _ => false,
        };
        if is_in_doubt {
            finding.verdict = self.by_cpu();
        }
        let share = disk.and_then(|disk| self.disk_share(disk));
        if let Some((disk, share)) = disk.zip(share) {
            let lead = if finding.ratio == NONE { String::new() } else { finding.ratio + "; " };
            finding.ratio = format!("{lead}{} of the disk", percent(Some(share)));
            finding.target += &format!(", or {}", percent(Some(disk.share)));
            if share >= disk.share && finding.verdict != Verdict::Met {
                finding.verdict = Verdict::MetByDisk;
            }
        }
        finding
    }

    fn by_cpu(&self) -> Verdict {
        let cpu = self.entry.targets.iter().find(|target| {
            target.measure.name == CPU.name && target.is_long_running == self.target.is_long_running
        });
        match cpu.map(|cpu| judge(self.comparison, self.entry, cpu).verdict) {
            Some(Verdict::Met) => Verdict::MetByCpu,
            Some(Verdict::Missed) => Verdict::MissedByCpu,
            _ => LOAD_LIMITED,
        }
    }

    fn at_most(&self, numerator: u32, denominator: u32) -> Finding {
        let most = f64::from(numerator) / f64::from(denominator);
        let target = format!("≤ {}x", number(most).trim_end_matches('0').trim_end_matches('.'));
        self.relative(target, |ours, theirs| {
            ours * f64::from(denominator) <= theirs * f64::from(numerator)
        })
    }

    fn less(&self, least_pace: f64) -> Finding {
        let finding = self.relative("< 1x".to_owned(), |ours, theirs| ours < theirs);
        // A broker that falls behind has had another load than its peer.
        let is_behind =
            |series: &Series<'_>| series.median(PACE_KEPT).is_some_and(|kept| kept < least_pace);
        match (is_behind(&self.ours), is_behind(&self.theirs)) {
            (true, _) => Finding { verdict: Verdict::FellBehind, ..finding },
            (false, true) => Finding { verdict: PEER_BEHIND, ..finding },
            (false, false) => finding,
        }
    }

    fn sooner(&self, least: f64) -> Finding {
        let target = format!("≥ {least}x sooner");
        let finding = self.relative(target, |ours, theirs| ours * least <= theirs);
        match self.theirs.ratio(&self.ours, self.target.measure) {
            Some(ratio) => Finding {
                ratio: format!("{}x sooner", number(ratio)),
                spread: NONE.to_owned(),
                ..finding
            },
            None => finding,
        }
    }

    fn within_one_sync(&self) -> Finding {
        let Some(sync) = self.ours.median(DISK_SYNC) else {
            let finding =
                self.relative("within one sync".to_owned(), |ours, theirs| ours <= theirs);
            let is_open = finding.verdict == Verdict::Missed;
            return if is_open { Finding { verdict: NOT_MEASURED, ..finding } } else { finding };
        };
        let target = format!("within one sync: {}", DISK_SYNC.show(Some(sync)));
        self.relative(target, |ours, theirs| ours <= theirs + sync)
    }

    fn steady(&self, most: f64) -> Finding {
        let (comparison, row, measure) = (self.comparison, self.entry.row, self.target.measure);
        let minutes = comparison.variants(row).into_iter().filter(Option::is_some);
        let of = |minute| comparison.series(row, comparison.ours, minute).median(measure);
        let values: Vec<_> = minutes.filter_map(of).collect();
        let worst = values.iter().copied().skip(1).reduce(f64::max);
        let ratio = worst.map(|worst| worst / values[0]);
        Finding {
            name: format!("{} of the worst later minute, of {}", measure.name, values.len()),
            ours: worst,
            theirs: None,
            ratio: ratio.map_or(NONE.to_owned(), |ratio| format!("{}x its first", number(ratio))),
            spread: NONE.to_owned(),
            target: format!("≤ {most}x"),
            verdict: ratio.map_or(NOT_MEASURED, |ratio| plain(ratio <= most)),
        }
    }

    fn ceiling(&self, most: f64) -> Finding {
        self.own(format!("≤ {most}{}", self.target.measure.unit), |ours| ours <= most)
    }

    fn within_map(&self, buffers: f64) -> Finding {
        self.ceiling(self.ours.median(MAP_SIZE).unwrap_or(0.0) + buffers)
    }
}

/// The core of an external broker cannot be seen, and is taken to have room.
fn is_load_limited(series: &Series<'_>) -> bool {
    let is_full = |measure| series.median(measure).is_some_and(|busy| busy >= FULL_CORE);
    is_full(LOAD_BUSY) && !is_full(BROKER_BUSY)
}

fn plain(is_met: bool) -> Verdict {
    if is_met { Verdict::Met } else { Verdict::Missed }
}

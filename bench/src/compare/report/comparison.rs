//! Finds the runs that belong together, and says who is compared with whom.

use std::collections::BTreeSet;

use super::{markdown::escape, measure::Measure};
use crate::compare::{
    results::{Results, Role, Run, Subject, Variant},
    row::Row,
};

pub struct Comparison<'a> {
    pub results: &'a Results,
    /// A ratio is of `ours` to `theirs`.
    pub ours: Subject,
    pub theirs: Subject,
}

impl<'a> Comparison<'a> {
    pub fn new(results: &'a Results) -> Comparison<'a> {
        let subjects = results.runs.iter().map(|run| &run.subject);
        let is_external = (results.brokers.keys().chain(subjects))
            .any(|subject| matches!(subject, Subject::Candidate | Subject::Baseline));
        let (ours, theirs) = match is_external {
            true => (Subject::Candidate, Subject::Baseline),
            false => (Subject::Ringmill, Subject::Kafka),
        };
        Comparison { results, ours, theirs }
    }

    /// Of Ringmill on two shards with Ringmill on one.
    pub fn of_shards(&self) -> Comparison<'a> {
        Comparison { results: self.results, ours: Subject::TwoShards, theirs: Subject::OneShard }
    }

    pub fn is_external(&self) -> bool {
        self.ours == Subject::Candidate
    }

    /// As plain text. An external cluster's is whatever its user typed.
    pub fn name(&self, subject: Subject) -> String {
        let given =
            |fallback| self.results.brokers.get(&subject).map_or(fallback, |s| s.version.as_str());
        let name = match subject {
            Subject::Ringmill => "Ringmill",
            Subject::RingmillLongRunning => "Ringmill, long-running",
            Subject::OneShard => "One shard",
            Subject::TwoShards => "Two shards",
            Subject::RingmillWrite => "Ringmill, write mode",
            Subject::Kafka => "Kafka",
            Subject::KafkaFlush => "Kafka, flush.messages=1",
            Subject::Candidate => given("Candidate"),
            Subject::Baseline => given("Baseline"),
        };
        name.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
    }

    /// As Markdown.
    pub fn label(&self, subject: Subject) -> String {
        escape(&self.name(subject))
    }

    /// Those that have a run.
    pub fn rows(&self) -> BTreeSet<Row> {
        self.results.runs.iter().map(|run| run.row).collect()
    }

    pub fn subjects(&self, row: Row) -> BTreeSet<Subject> {
        self.runs(row).map(|run| run.subject).collect()
    }

    pub fn variants(&self, row: Row) -> BTreeSet<Option<Variant>> {
        self.runs(row).map(|run| run.variant).collect()
    }

    fn runs(&self, row: Row) -> impl Iterator<Item = &'a Run> {
        self.results.runs.iter().filter(move |run| run.row == row)
    }

    /// A run of a JVM that was still compiling counts only while there is no other.
    pub fn series(&self, row: Row, subject: Subject, variant: Option<Variant>) -> Series<'a> {
        let alike = self.runs(row).filter(|run| run.subject == subject && run.variant == variant);
        let (cold, warm): (Vec<_>, Vec<_>) = alike.partition(|run| run.is_compiling);
        Series { runs: if warm.is_empty() { cold } else { warm } }
    }

    /// The ratio of each run of `ours` to the other broker's run of the same round, in rising order.
    pub fn ratios(
        &self,
        row: Row,
        ours: Subject,
        variant: Option<Variant>,
        measure: Measure,
    ) -> Vec<f64> {
        let of = |subject| {
            self.runs(row).filter(move |run| (run.subject, run.variant) == (subject, variant))
        };
        let rounds = of(ours).zip(of(self.theirs)).filter(|(_, theirs)| !theirs.is_compiling);
        let ratios =
            rounds.filter_map(|(ours, theirs)| Some(measure.of(ours)? / measure.of(theirs)?));
        let mut ratios: Vec<_> = ratios.filter(|ratio| ratio.is_finite()).collect();
        ratios.sort_by(f64::total_cmp);
        ratios
    }

    /// As Markdown.
    pub fn describe(&self, variant: Variant) -> String {
        match variant {
            Variant::OfferedMegabytes(megabytes) => format!("{megabytes} MB/s"),
            Variant::Victim(Role::Standby) => "the victim is a standby controller".to_owned(),
            Variant::Victim(Role::Controller) => "the victim is the active controller".to_owned(),
            Variant::Minute(minute) => format!("minute {minute}"),
            Variant::Cores(1) => "1 core".to_owned(),
            Variant::Cores(count) => format!("{count} cores"),
            Variant::Workload(place) => {
                escape(self.results.workloads.get(place).map_or("", String::as_str))
            }
        }
    }
}

/// Repeats of one measurement.
pub struct Series<'a> {
    pub runs: Vec<&'a Run>,
}

impl Series<'_> {
    pub fn is_compiling(&self) -> bool {
        self.runs.iter().any(|run| run.is_compiling)
    }

    pub fn median(&self, measure: Measure) -> Option<f64> {
        median(self.values(measure))
    }

    /// The lowest and the highest.
    pub fn range(&self, measure: Measure) -> Option<(f64, f64)> {
        self.values(measure).reduce(f64::min).zip(self.values(measure).reduce(f64::max))
    }

    /// The width of the range as a share of the median. One run has none.
    pub fn spread(&self, measure: Measure) -> Option<f64> {
        let (lowest, highest) = self.range(measure).filter(|_| self.runs.len() > 1)?;
        Some((highest - lowest) / self.median(measure)?).filter(|spread| spread.is_finite())
    }

    /// Of the medians. There is none against a JVM that was compiling.
    pub fn ratio(&self, theirs: &Series<'_>, measure: Measure) -> Option<f64> {
        let ratio = self.median(measure)? / theirs.median(measure)?;
        (ratio.is_finite() && !self.is_compiling() && !theirs.is_compiling()).then_some(ratio)
    }

    fn values(&self, measure: Measure) -> impl Iterator<Item = f64> {
        self.runs.iter().filter_map(move |run| measure.of(run))
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

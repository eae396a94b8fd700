//! Medians, ratios and verdicts, as Markdown tables.

mod requests;
mod upkeep;

use std::collections::BTreeMap;

use super::{
    broker::Kind,
    failover::{Failover, Role},
    options::{JOURNAL_PASSES, Options},
    row::Row,
    trial::{IdleSample, Sample},
    upkeep::UpkeepSample,
};

const READY_TARGET_SECONDS: f64 = 0.5;
const IDLE_TARGET_MEBIBYTES: f64 = 40.0;
const IDLE_TARGET_PERCENT: f64 = 1.0;
/// For each of three brokers.
const CLUSTER_IDLE_TARGET_MEBIBYTES: f64 = 100.0;
const CLUSTER_IDLE_TARGET_PERCENT: f64 = 2.0;
/// The longest outages, as ratios to Kafka's.
const FAILOVER_TARGETS: [(Row, f64); 2] = [(Row::ClusterStop, 1.0), (Row::ClusterKill, 0.25)];
const NONE: &str = "-";
const COMPILING: &str = "none: the JVM was compiling";

#[derive(Default)]
pub struct Results {
    samples: BTreeMap<(Row, Kind), Vec<Sample>>,
    idle: BTreeMap<(Row, Kind), Vec<IdleSample>>,
    outage_seconds: BTreeMap<(Row, Role, Kind), Vec<f64>>,
    disk_rates: BTreeMap<Row, Vec<f64>>,
    upkeep: BTreeMap<(Row, Kind), Vec<UpkeepSample>>,
}

impl Results {
    /// A run of a JVM that was still compiling counts only while there is no other.
    pub fn add(&mut self, row: Row, kind: Kind, sample: Sample) {
        let samples = self.samples.entry((row, kind)).or_default();
        samples.push(sample);
        if samples.iter().any(|sample| !sample.is_compiling) {
            samples.retain(|sample| !sample.is_compiling);
        }
    }

    pub fn add_idle(&mut self, row: Row, kind: Kind, sample: IdleSample) {
        self.idle.entry((row, kind)).or_default().push(sample);
    }

    pub fn add_failover(&mut self, row: Row, kind: Kind, Failover { role, outage }: Failover) {
        self.outage_seconds.entry((row, role, kind)).or_default().push(outage.as_secs_f64());
    }

    pub fn add_upkeep(&mut self, row: Row, kind: Kind, sample: UpkeepSample) {
        self.upkeep.entry((row, kind)).or_default().push(sample);
    }

    pub fn add_disk_rate(&mut self, row: Row, bytes_per_second: f64) {
        self.disk_rates.entry(row).or_default().push(bytes_per_second);
    }

    pub fn report(&self, options: &Options) -> String {
        let rows = options.rows();
        let figures = self.samples.keys().filter(|(row, _)| row.workload().is_some());
        let figures = figures.map(|&(row, kind)| self.figures(row, kind));
        let ratios = rows.iter().filter_map(|&row| self.ratios(row, options));
        let notes = rows.iter().filter_map(|&row| self.journal_note(row, options));
        let mut notes: Vec<_> = notes.collect();
        for ((row, kind), samples) in &self.samples {
            if samples.iter().any(|sample| sample.has_lost_replica) {
                notes.push(format!("- {row}: {kind:?} ended a run with a replica out of sync.\n"));
            }
        }
        for (name, given) in
            [("Ringmill", &options.ringmill_overrides), ("Kafka", &options.kafka_overrides)]
        {
            if !given.is_empty() {
                notes.push(format!("- {name} ran with {}.\n", given.join(", ")));
            }
        }
        let sections = [
            table(
                "Row|Broker|Records/s|Spread|MB/s|Disk MB/s|Until synced|CPU µs/record|Kernel's part|Broker's core|Load's core|p99 ms",
                figures.collect(),
            ),
            table("Row|Rate|Target|Verdict|CPU per record|Target|Verdict", ratios.collect()),
            table(
                "Failover|Victim|Ringmill|Kafka|Ratio|Target|Verdict",
                self.failover_lines(options),
            ),
            table("Idle|Ringmill|Kafka|Target|Verdict", self.idle_lines(options)),
            self.upkeep_table(Row::Compaction, options),
            self.upkeep_table(Row::Retention, options),
            self.commits_table(options),
            self.transactions_table(options),
            notes.concat(),
        ];
        sections
            .iter()
            .filter(|section| !section.is_empty())
            .map(|section| format!("\n{section}"))
            .collect()
    }

    fn median(&self, row: Row, kind: Kind, figure: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        median(self.samples.get(&(row, kind))?.iter().filter_map(figure))
    }

    /// Ringmill's median over Kafka's.
    fn ratio(&self, row: Row, figure: impl Fn(&Sample) -> Option<f64> + Copy) -> Option<f64> {
        Some(self.median(row, Kind::Ringmill, figure)? / self.median(row, Kind::Kafka, figure)?)
    }

    fn was_compiling(&self, row: Row) -> bool {
        self.samples
            .get(&(row, Kind::Kafka))
            .into_iter()
            .flatten()
            .any(|sample| sample.is_compiling)
    }

    fn disk_rate(&self, row: Row) -> Option<f64> {
        median(self.disk_rates.get(&row)?.iter().copied())
    }

    fn figures(&self, row: Row, kind: Kind) -> Vec<String> {
        let of = |figure: fn(&Sample) -> f64| self.median(row, kind, |sample| Some(figure(sample)));
        let rates = self.samples[&(row, kind)].iter().map(Sample::records_per_second);
        let range = rates.clone().fold(0.0, f64::max) - rates.fold(f64::MAX, f64::min);
        let rate = of(Sample::records_per_second);
        vec![
            row.to_string(),
            format!("{kind:?}"),
            cell(rate, 0, ""),
            percent(rate.map(|rate| range / rate)),
            cell(of(|sample| sample.bytes_per_second() / 1e6), 1, ""),
            cell(self.disk_rate(row).map(|rate| rate / 1e6), 0, ""),
            cell(of(|sample| sample.sync_time.as_secs_f64()), 2, " s"),
            cell(of(Sample::cpu_micros_per_record), 3, ""),
            percent(of(Sample::kernel_share)),
            percent(of(|sample| sample.broker_busy)),
            percent(of(|sample| sample.load_busy)),
            cell(self.median(row, kind, |sample| sample.p99_ms), 2, ""),
        ]
    }

    fn ratios(&self, row: Row, options: &Options) -> Option<Vec<String>> {
        let target = row.target()?;
        let cpu = self.ratio(row, |sample| Some(sample.cpu_micros_per_record()))?;
        if !options.quick && self.was_compiling(row) {
            let half = [NONE, NONE, COMPILING].map(str::to_owned);
            return Some([&[row.to_string()], &half[..], &half[..]].concat());
        }
        let first = match target.rate {
            Some(least) => self.rate_cells(row, least, target.disk_share, options)?,
            None => {
                let p99 = self.ratio(row, |sample| sample.p99_ms)?;
                [format!("p99 {p99:.2}x"), "≤ 1x".to_owned(), verdict(p99 <= 1.0, options)]
            }
        };
        let second = [
            format!("{cpu:.2}x"),
            target.cpu.map_or(NONE.to_owned(), |most| format!("≤ {most:.2}x")),
            target.cpu.map_or(NONE.to_owned(), |most| verdict(cpu <= most, options)),
        ];
        Some([&[row.to_string()], &first[..], &second[..]].concat())
    }

    fn rate_cells(
        &self,
        row: Row,
        least: f64,
        disk_share: Option<f64>,
        options: &Options,
    ) -> Option<[String; 3]> {
        let rate = self.ratio(row, |sample| Some(sample.records_per_second()))?;
        let Some((least_share, disk)) = disk_share.zip(self.disk_rate(row)) else {
            return Some([
                format!("{rate:.2}x"),
                format!("≥ {least}x"),
                verdict(rate >= least, options),
            ]);
        };
        let acknowledged = self.ratio(row, |sample| Some(sample.acknowledged_per_second()))?;
        let payload = self.median(row, Kind::Ringmill, |sample| Some(sample.bytes_per_second()))?;
        let share = payload * row.part().brokers() as f64 / disk;
        let mut verdict = verdict(rate >= least || share >= least_share, options);
        if !options.quick && rate < least && share >= least_share {
            verdict += " by the disk";
        }
        Some([
            format!(
                "{rate:.2}x ({acknowledged:.2}x unsynced), {} of the disk",
                percent(Some(share))
            ),
            format!("≥ {least}x or {}", percent(Some(least_share))),
            verdict,
        ])
    }

    /// Each role has a line, since a median over both would compare unlike things.
    fn failover_lines(&self, options: &Options) -> Vec<Vec<String>> {
        let line = |row: Row, most: f64, role: Role| {
            let of = |kind| median(self.outage_seconds.get(&(row, role, kind))?.iter().copied());
            let (ours, theirs) = (of(Kind::Ringmill), of(Kind::Kafka));
            ours.or(theirs)?;
            let ratio = ours.zip(theirs).map(|(ours, theirs)| ours / theirs);
            Some(vec![
                row.to_string(),
                role.describe().to_owned(),
                cell(ours, 2, " s"),
                cell(theirs, 2, " s"),
                cell(ratio, 3, "x"),
                format!("≤ {most}x"),
                ratio.map_or(NONE.to_owned(), |ratio| verdict(ratio <= most, options)),
            ])
        };
        let lines = FAILOVER_TARGETS.map(|(row, most)| Role::ALL.map(|role| line(row, most, role)));
        lines.into_iter().flatten().flatten().collect()
    }

    fn idle_lines(&self, options: &Options) -> Vec<Vec<String>> {
        let line = |row: Row,
                    name: &str,
                    figure: fn(&IdleSample) -> f64,
                    target: f64,
                    unit: &str| {
            let of = |kind| median(self.idle.get(&(row, kind))?.iter().map(figure));
            let (ours, theirs) = (of(Kind::Ringmill), of(Kind::Kafka));
            let verdict = ours.map_or(NONE.to_owned(), |ours| verdict(ours < target, options));
            let target = format!("< {target}{unit}");
            ours.or(theirs)?;
            Some(vec![name.to_owned(), cell(ours, 2, unit), cell(theirs, 2, unit), target, verdict])
        };
        let mebibytes = |sample: &IdleSample| sample.resident_bytes as f64 / f64::from(1 << 20);
        let busy = |sample: &IdleSample| sample.busy * 100.0;
        let lines = [
            line(
                Row::Idle,
                "time to ready",
                |sample| sample.ready_after.as_secs_f64(),
                READY_TARGET_SECONDS,
                " s",
            ),
            line(Row::Idle, "resident memory", mebibytes, IDLE_TARGET_MEBIBYTES, " MiB"),
            line(Row::Idle, "share of a core", busy, IDLE_TARGET_PERCENT, "%"),
            line(
                Row::ClusterIdle,
                "cluster-idle: most memory",
                mebibytes,
                CLUSTER_IDLE_TARGET_MEBIBYTES,
                " MiB",
            ),
            line(
                Row::ClusterIdle,
                "cluster-idle: most of a core",
                busy,
                CLUSTER_IDLE_TARGET_PERCENT,
                "%",
            ),
        ];
        lines.into_iter().flatten().collect()
    }

    fn journal_note(&self, row: Row, options: &Options) -> Option<String> {
        let writes_values = row != Row::Read && row.workload().is_some();
        let samples = self.samples.get(&(row, Kind::Ringmill)).filter(|_| writes_values)?;
        let journal = options.journal_bytes(row);
        let passes = samples.iter().map(|sample| sample.bytes).min()? as f64 / journal as f64;
        let warning =
            if passes < JOURNAL_PASSES as f64 { ", too few to reuse it three times" } else { "" };
        Some(format!(
            "- {row}: Ringmill's journal was {} MiB, and its shortest run wrote {passes:.1} times that{warning}.\n",
            journal >> 20
        ))
    }
}

/// One run, in a line.
pub fn progress(sample: &Sample) -> String {
    format!(
        "{:9.0} records/s, {:6.1} MB/s, {:7.3} µs/record, {:4.1} s; broker's core {}, load's {}{}{}",
        sample.records_per_second(),
        sample.bytes_per_second() / 1e6,
        sample.cpu_micros_per_record(),
        sample.load_time.as_secs_f64(),
        percent(Some(sample.broker_busy)),
        percent(Some(sample.load_busy)),
        sample.p99_ms.map(|p99| format!("; p99 {p99:.2} ms")).unwrap_or_default(),
        if sample.is_compiling { "; still compiling" } else { "" },
    )
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

/// A quick run proves nothing either way.
fn verdict(is_met: bool, options: &Options) -> String {
    match (options.quick, is_met) {
        (true, _) => NONE,
        (false, true) => "met",
        (false, false) => "MISSED",
    }
    .to_owned()
}

fn cell(value: Option<f64>, decimals: usize, unit: &str) -> String {
    let value = value.filter(|value| value.is_finite());
    value.map_or(NONE.to_owned(), |value| format!("{value:.decimals$}{unit}"))
}

fn percent(share: Option<f64>) -> String {
    cell(share.map(|share| share * 100.0), 0, "%")
}

/// Nothing, if there are no lines.
fn table(titles: &str, mut lines: Vec<Vec<String>>) -> String {
    if lines.is_empty() {
        return String::new();
    }
    lines.insert(0, titles.split('|').map(str::to_owned).collect());
    let width =
        |column: usize| lines.iter().map(|line| line[column].chars().count()).fold(3, usize::max);
    let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let format = |line: &Vec<String>| {
        let cells = line.iter().zip(&widths).map(|(cell, width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    lines.iter().map(format).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use clap::Parser;

    use super::*;

    /// One second of 1,000-byte records.
    fn sample(records: u64, cpu_ms: u64) -> Sample {
        let (load_time, broker_cpu) = (Duration::from_secs(1), Duration::from_millis(cpu_ms));
        Sample { records, bytes: records * 1000, load_time, broker_cpu, ..Sample::default() }
    }

    /// The verdicts on the rate and on the CPU.
    fn verdicts(row: Row, ours: &[Sample], theirs: Sample, disk_rate: f64) -> [String; 2] {
        let mut results = Results::default();
        ours.iter().for_each(|sample| results.add(row, Kind::Ringmill, sample.clone()));
        results.add(row, Kind::Kafka, theirs);
        results.add_disk_rate(row, disk_rate);
        let cells = results.ratios(row, &Options::parse_from(["compare"])).unwrap();
        [cells[3].clone(), cells[6].clone()]
    }

    #[test]
    fn the_median_run_is_judged() {
        let ours = [sample(9000, 100), sample(1900, 1000), sample(100, 1000)];
        assert_eq!(verdicts(Row::Tutorial, &ours, sample(1000, 1000), 1e9), ["MISSED", "MISSED"]);
        assert_eq!(verdicts(Row::Tutorial, &ours[..2], sample(1000, 1000), 1e9), ["met", "met"]);
    }

    #[test]
    fn the_disks_limit_meets_a_rate_and_the_keyed_row_needs_half_as_much_of_it() {
        let rate = |row, disk| verdicts(row, &[sample(1000, 1)], sample(1000, 1), disk)[0].clone();
        assert_eq!(rate(Row::Tutorial, 1.2e6), "met by the disk");
        assert_eq!(rate(Row::Tutorial, 2.4e6), "MISSED");
        assert_eq!(rate(Row::Keyed, 2.4e6), "met by the disk");
    }

    #[test]
    fn three_copies_share_the_disk() {
        let rate = |disk| verdicts(Row::ClusterTutorial, &[sample(1000, 1)], sample(1000, 1), disk);
        assert_eq!(rate(3.6e6)[0], "met by the disk");
        assert_eq!(rate(4e6)[0], "MISSED");
    }

    #[test]
    fn a_failover_is_compared_only_with_those_whose_victim_had_the_same_role() {
        let mut results = Results::default();
        for (kind, role, seconds) in [
            (Kind::Ringmill, Role::Standby, 3),
            (Kind::Ringmill, Role::Controller, 3),
            (Kind::Kafka, Role::Standby, 9),
            (Kind::Kafka, Role::Controller, 13),
        ] {
            let outage = Duration::from_secs(seconds);
            results.add_failover(Row::ClusterKill, kind, Failover { role, outage });
        }
        let lines = results.failover_lines(&Options::parse_from(["compare"]));
        assert!(lines.iter().map(|line| &line[6]).eq(["MISSED", "met"]));
    }

    #[test]
    fn writing_back_counts_against_both_rate_and_cpu() {
        let (ours, theirs) = ([sample(900, 300)], sample(1000, 400));
        assert_eq!(verdicts(Row::Bulk, &ours, theirs.clone(), 1e9), ["MISSED", "MISSED"]);
        let half = Duration::from_millis(500);
        let theirs = Sample { sync_time: half, kernel_cpu: half, ..theirs };
        assert_eq!(verdicts(Row::Bulk, &ours, theirs, 1e9), ["met", "met"]);
    }

    #[test]
    fn the_paced_row_is_judged_by_latency() {
        let with = |p99| Sample { p99_ms: Some(p99), ..sample(1000, 100) };
        assert_eq!(verdicts(Row::Paced, &[with(2.0)], with(2.0), 1e9)[0], "met");
        assert_eq!(verdicts(Row::Paced, &[with(2.1)], with(2.0), 1e9)[0], "MISSED");
    }

    #[test]
    fn a_jvm_that_was_compiling_gives_no_ratio() {
        let theirs = Sample { is_compiling: true, ..sample(1, 1000) };
        let [rate, cpu] = verdicts(Row::Bulk, &[sample(1000, 1)], theirs, 1e9);
        assert!(rate.starts_with("none") && cpu.starts_with("none"));

        let mut results = Results::default();
        for is_compiling in [true, false, true] {
            results.add(Row::Bulk, Kind::Kafka, Sample { is_compiling, ..sample(1, 1000) });
        }
        assert!(
            matches!(&results.samples[&(Row::Bulk, Kind::Kafka)][..], [warm] if !warm.is_compiling)
        );
    }
}

//! The tables of the rows whose load is raw requests.

use super::{COMPILING, NONE, Results, cell, percent, table, verdict};
use crate::compare::{
    broker::Kind,
    options::Options,
    row::{Part, Row},
    trial::Sample,
};

/// A broker that makes a smaller share of the paced commits has had another load than its peer.
const LEAST_SHARE_OF_PACE: f64 = 0.95;
/// Transactions a second, as a ratio to Kafka's.
const LEAST_TRANSACTION_RATE: f64 = 2.0;

/// Gives a row's ratio, its target and the verdict.
type Judge = fn(&Results, Row, &Options) -> Option<[String; 3]>;

impl Results {
    pub(super) fn commits_table(&self, options: &Options) -> String {
        let titles = titles(&format!("{} groups", options.groups()), "CPU");
        table(&titles, self.request_lines(Part::Commits, Results::judge_commits, options))
    }

    pub(super) fn transactions_table(&self, options: &Options) -> String {
        let titles = titles(&format!("1 or {} producers", options.transactors()), "Rate");
        table(&titles, self.request_lines(Part::Transactions, Results::judge_transactions, options))
    }

    fn request_lines(&self, part: Part, judge: Judge, options: &Options) -> Vec<Vec<String>> {
        let line = |&(row, kind): &(Row, Kind)| {
            let of =
                |figure: fn(&Sample) -> f64| self.median(row, kind, |sample| Some(figure(sample)));
            let mut line = vec![
                row.to_string(),
                format!("{kind:?}"),
                cell(of(Sample::acknowledged_per_second), 0, ""),
                cell(self.median(row, kind, |sample| sample.p50_ms), 2, ""),
                cell(self.median(row, kind, |sample| sample.p99_ms), 2, ""),
                percent(of(|sample| sample.broker_busy)),
                percent(of(|sample| sample.load_busy)),
                cell(of(Sample::cpu_micros_per_record), 1, ""),
            ];
            let judged = judge(self, row, options).filter(|_| kind == Kind::Ringmill);
            line.extend(judged.unwrap_or([NONE; 3].map(str::to_owned)));
            line
        };
        self.samples.keys().filter(|(row, _)| row.part() == part).map(line).collect()
    }

    fn judge_transactions(&self, row: Row, options: &Options) -> Option<[String; 3]> {
        let rate = self.ratio(row, |sample| Some(sample.acknowledged_per_second()))?;
        if !options.quick && self.was_compiling(row) {
            return Some([NONE, NONE, COMPILING].map(str::to_owned));
        }
        let verdict = verdict(rate >= LEAST_TRANSACTION_RATE, options);
        Some([format!("{rate:.2}x"), format!("≥ {LEAST_TRANSACTION_RATE}x"), verdict])
    }

    fn judge_commits(&self, row: Row, options: &Options) -> Option<[String; 3]> {
        let cpu = self.ratio(row, |sample| Some(sample.cpu_micros_per_record()))?;
        let least =
            options.commit_pace(row).map(|pace| pace.records_per_second * LEAST_SHARE_OF_PACE);
        let is_behind =
            |kind| self.median(row, kind, |sample| Some(sample.acknowledged_per_second())) < least;
        let verdict = match () {
            _ if options.quick => NONE.to_owned(),
            _ if self.was_compiling(row) => {
                return Some([NONE, NONE, COMPILING].map(str::to_owned));
            }
            _ if is_behind(Kind::Ringmill) => "MISSED: it fell behind".to_owned(),
            _ if is_behind(Kind::Kafka) => "none: Kafka fell behind".to_owned(),
            _ => verdict(cpu < 1.0, options),
        };
        Some([format!("{cpu:.2}x"), "< 1x".to_owned(), verdict])
    }
}

fn titles(load: &str, judged: &str) -> String {
    format!(
        "{load}|Broker|Commits/s|p50 ms|p99 ms|Broker's core|Load's core|CPU µs/commit|{judged} ratio|Target|Verdict"
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use clap::Parser;

    use super::*;

    #[test]
    fn paced_commits_are_compared_only_if_both_brokers_keep_the_pace() {
        let verdict = |row, ours, theirs| {
            let mut results = Results::default();
            for (kind, (records, cpu_ms)) in [(Kind::Ringmill, ours), (Kind::Kafka, theirs)] {
                let (load_time, broker_cpu) =
                    (Duration::from_secs(1), Duration::from_millis(cpu_ms));
                results.add(
                    row,
                    kind,
                    Sample { records, load_time, broker_cpu, ..Sample::default() },
                );
            }
            let options =
                Options::parse_from("compare --groups 10 --commit-interval 100".split(' '));
            results.judge_commits(row, &options).unwrap()[2].clone()
        };
        assert_eq!(verdict(Row::CommitsPaced, (100, 9), (100, 10)), "met");
        assert_eq!(verdict(Row::CommitsPaced, (100, 10), (100, 10)), "MISSED");
        assert!(verdict(Row::CommitsPaced, (90, 1), (100, 10)).starts_with("MISSED"));
        assert!(verdict(Row::CommitsPaced, (100, 1), (90, 10)).starts_with("none"));
        assert_eq!(verdict(Row::CommitsFlatOut, (90, 1), (10, 10)), "met");
    }
}

//! The tables of compaction and of retention.

use super::{NONE, Results, cell, median, table, verdict};
use crate::compare::{broker::Kind, options::Options, row::Row, upkeep::UpkeepSample};

/// Produce p99 during upkeep, as a ratio to that without it.
const MOST_SLOWDOWN: f64 = 2.0;
/// What the cleaner may use besides its map, for reading and writing.
const BUFFER_MEBIBYTES: f64 = 16.0;

impl Results {
    pub(super) fn upkeep_table(&self, row: Row, options: &Options) -> String {
        let work = match row {
            Row::Retention => format!("Deleting {} MiB", options.expiring_bytes() >> 20),
            _ => format!("Compacting {} keys", options.keys()),
        };
        table(&format!("{work}|Ringmill|Kafka|Target|Verdict"), self.upkeep_lines(row, options))
    }

    fn upkeep_lines(&self, row: Row, options: &Options) -> Vec<Vec<String>> {
        let line = |name: &str, figure: fn(&UpkeepSample) -> f64, unit, most: Option<f64>| {
            let of = |kind| median(self.upkeep.get(&(row, kind))?.iter().map(figure));
            let (ours, theirs) = (of(Kind::Ringmill), of(Kind::Kafka));
            ours.or(theirs)?;
            Some(vec![
                name.to_owned(),
                cell(ours, 2, unit),
                cell(theirs, 2, unit),
                most.map_or(NONE.to_owned(), |most| format!("≤ {most}{unit}")),
                ours.zip(most)
                    .map_or(NONE.to_owned(), |(ours, most)| verdict(ours <= most, options)),
            ])
        };
        let budget = mebibytes(options.map_bytes()) + BUFFER_MEBIBYTES;
        let growth =
            |sample: &UpkeepSample| mebibytes(sample.peak_bytes) - mebibytes(sample.resident_bytes);
        let slowdown = |sample: &UpkeepSample| sample.during.p99_ms / sample.usual.p99_ms;
        let mut lines = vec![
            line("time", |sample| sample.time.as_secs_f64(), " s", None),
            line("produce p99 without it", |sample| sample.usual.p99_ms, " ms", None),
            line("produce p99 during it", |sample| sample.during.p99_ms, " ms", None),
            line("ratio of the two", slowdown, "x", Some(MOST_SLOWDOWN)),
            line("produce max without it", |sample| sample.usual.max_ms, " ms", None),
            line("produce max during it", |sample| sample.during.max_ms, " ms", None),
        ];
        if row == Row::Compaction {
            lines.extend([
                line("peak resident memory", |sample| mebibytes(sample.peak_bytes), " MiB", None),
                line("growth of resident memory", growth, " MiB", Some(budget)),
            ]);
        }
        lines.into_iter().flatten().collect()
    }
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::compare::upkeep::Tail;

    #[test]
    fn compaction_is_judged_by_its_own_latency_and_by_growth_within_the_budget_given() {
        let verdicts = |p99_ms, peak_mebibytes: u64, flags: &str| {
            let (resident_bytes, peak_bytes) = (50 << 20, peak_mebibytes << 20);
            let [during, usual] = [p99_ms, 2.0].map(|p99_ms| Tail { p99_ms, max_ms: 9.0 });
            let sample =
                UpkeepSample { during, usual, resident_bytes, peak_bytes, ..Default::default() };
            let mut results = Results::default();
            results.add_upkeep(Row::Compaction, Kind::Ringmill, sample);
            let lines =
                results.upkeep_lines(Row::Compaction, &Options::parse_from(flags.split(' ')));
            [lines[3][4].clone(), lines[7][4].clone()]
        };
        assert_eq!(verdicts(4.0, 194, "compare"), ["met", "met"]);
        assert_eq!(verdicts(4.1, 195, "compare"), ["MISSED", "MISSED"]);
        let flags = "compare --override log.cleaner.dedupe.buffer.size=1048576";
        assert_eq!(verdicts(4.0, 68, flags), ["met", "MISSED"]);
    }
}

//! The tables of targets and verdicts.

use super::{
    comparison::Comparison,
    markdown::{NONE, Table, escape},
    targets::Entry,
    verdict::{Verdict, judge},
};

pub struct Scorecard {
    pub table: Table,
    verdicts: Vec<Verdict>,
    unmeasured_rows: usize,
    failed_rows: usize,
}

impl Scorecard {
    pub fn new<'a>(
        comparison: &Comparison<'_>,
        entries: impl IntoIterator<Item = &'a Entry>,
    ) -> Scorecard {
        let (ours, theirs) =
            (comparison.label(comparison.ours), comparison.label(comparison.theirs));
        let table =
            Table::new(["Row", "Figure", &ours, &theirs, "Ratio", "Spread", "Target", "Verdict"]);
        let mut scorecard =
            Scorecard { table, verdicts: Vec::new(), unmeasured_rows: 0, failed_rows: 0 };
        for entry in entries {
            scorecard.add(comparison, entry);
        }
        scorecard
    }

    fn add(&mut self, comparison: &Comparison<'_>, entry: &Entry) {
        let mut title = format!("`{}`: {}", entry.row, entry.workload);
        if let Some(error) = comparison.results.failed.get(&entry.row) {
            let note = format!("**failed**: {}", escape(error));
            self.table.push([title].into_iter().chain([NONE; 6].map(String::from)).chain([note]));
            self.failed_rows += 1;
            return;
        }
        if comparison.subjects(entry.row).is_empty() {
            let note = match comparison.results.left_out.get(&entry.row) {
                Some(reason) => format!("not run: {}", escape(reason)),
                None => "not run".to_owned(),
            };
            self.table.push([title].into_iter().chain([NONE; 6].map(String::from)).chain([note]));
            self.unmeasured_rows += 1;
            return;
        }
        for target in
            entry.targets.iter().filter(|it| !(it.is_long_running && comparison.is_external()))
        {
            let finding = judge(comparison, entry, target);
            // An external broker's CPU and memory cannot be seen.
            if comparison.is_external() && finding.ours.or(finding.theirs).is_none() {
                continue;
            }
            self.verdicts.push(finding.verdict);
            self.table.push([
                std::mem::take(&mut title),
                finding.name,
                target.measure.show(finding.ours),
                target.measure.show(finding.theirs),
                finding.ratio,
                finding.spread,
                finding.target,
                finding.verdict.to_string(),
            ]);
        }
    }

    /// The tally and the table.
    pub fn blocks(&self) -> [Option<String>; 2] {
        [self.tally(), self.table.render()]
    }

    /// One sentence, or none if nothing was judged.
    fn tally(&self) -> Option<String> {
        let count =
            |is_such: fn(&Verdict) -> bool| self.verdicts.iter().filter(|v| is_such(v)).count();
        let met = count(|v| matches!(v, Verdict::Met | Verdict::MetByDisk | Verdict::MetByCpu));
        let missed =
            count(|v| matches!(v, Verdict::Missed | Verdict::MissedByCpu | Verdict::FellBehind));
        let others = [
            ("Met by the disk's limit", count(|v| *v == Verdict::MetByDisk)),
            (
                "Rates that CPU decides",
                count(|v| matches!(v, Verdict::MetByCpu | Verdict::MissedByCpu)),
            ),
            ("Without a verdict", count(|v| matches!(v, Verdict::Open(_)))),
            ("Rows not run", self.unmeasured_rows),
            ("Rows that failed", self.failed_rows),
        ];
        let others = others.iter().filter(|(_, count)| *count > 0);
        let others: String = others.map(|(name, count)| format!(" {name}: {count}.")).collect();
        (met + missed > 0).then(|| format!("**Targets met: {met}. Missed: {missed}.**{others}"))
    }
}

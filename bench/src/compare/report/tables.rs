//! The tables of figures behind the verdicts.

use clap::ValueEnum;

use self::Column::{Median, Runs, Spread};
use super::{
    comparison::{Comparison, Series},
    markdown::{NONE, Table, escape, list, percent, span, times},
    measure::*,
};
use crate::compare::{
    results::Subject,
    row::{Part, Row},
};

#[derive(Clone, Copy)]
enum Column {
    Median(Measure),
    Spread(Measure),
    Runs,
}

impl Column {
    fn title(self) -> &'static str {
        match self {
            Column::Median(measure) => measure.name,
            Column::Spread(_) => "Spread",
            Column::Runs => "Runs",
        }
    }

    fn cell(self, series: &Series<'_>) -> String {
        match self {
            Column::Median(measure) => measure.show(series.median(measure)),
            Column::Spread(measure) => percent(series.spread(measure)),
            Column::Runs => series.runs.len().to_string(),
        }
    }
}

/// A line for each row, variant and broker that has the first of the `columns`.
fn by_broker(
    comparison: &Comparison<'_>,
    rows: impl IntoIterator<Item = Row>,
    columns: &[Column],
) -> Option<String> {
    let titles = columns.iter().map(|column| column.title());
    let mut table = Table::new(["Row", "Broker"].into_iter().chain(titles));
    for row in rows {
        for variant in comparison.variants(row) {
            let name = match variant {
                Some(variant) => format!("`{row}`, {}", comparison.describe(variant)),
                None => format!("`{row}`"),
            };
            for subject in comparison.subjects(row) {
                let series = comparison.series(row, subject, variant);
                let cells: Vec<_> = columns.iter().map(|column| column.cell(&series)).collect();
                let mark = if series.is_compiling() { " (still compiling)" } else { "" };
                if cells[0] != NONE {
                    let broker = comparison.label(subject) + mark;
                    table.push([name.clone(), broker].into_iter().chain(cells));
                }
            }
        }
    }
    table.render()
}

/// The rows that move records at one rate or as fast as they can.
pub fn load_rows(comparison: &Comparison<'_>) -> Vec<Row> {
    let is_load = |row: &Row| {
        matches!(row.part(), Part::Unpinned | Part::Single | Part::Cluster)
            && !matches!(row, Row::OfferedLoad | Row::PacedRetention)
    };
    comparison.rows().into_iter().filter(is_load).collect()
}

pub fn loads(comparison: &Comparison<'_>) -> Option<String> {
    let columns = [
        Median(RATE),
        Spread(RATE),
        Median(PAYLOAD),
        Median(UNTIL_SYNCED),
        Median(CPU),
        Spread(CPU),
        Median(KERNEL_SHARE),
        Median(BROKER_BUSY),
        Median(LOAD_BUSY),
        Median(COMPILERS_BUSY),
        Median(PEAK_MEMORY),
        Runs,
    ];
    by_broker(comparison, load_rows(comparison), &columns)
}

pub fn latencies(comparison: &Comparison<'_>) -> Option<String> {
    let rows = [Row::Paced, Row::FanOut, Row::ClusterPaced, Row::OfferedLoad];
    let columns =
        [Median(P50), Median(P99), Spread(P99), Median(P999), Median(MAX), Median(PACE_KEPT), Runs];
    by_broker(comparison, rows, &columns)
}

/// Compares the brokers at the same durability, in the rows that were run so.
pub fn durability(comparison: &Comparison<'_>) -> Option<String> {
    let pairs =
        [(Subject::Ringmill, Subject::KafkaFlush), (Subject::RingmillWrite, Subject::Kafka)];
    let titles = pairs.map(|(ours, theirs)| {
        [comparison.label(ours), comparison.label(theirs), "Ratio".to_owned()]
    });
    let mut table = Table::new(["Row".into(), "Figure".into()].iter().chain(titles.as_flattened()));
    for row in load_rows(comparison) {
        if comparison.subjects(row).iter().all(|subject| !subject.has_other_durability()) {
            continue;
        }
        let measures: &[_] =
            if row == Row::Paced { &[P50, P99, PACE_KEPT, CPU] } else { &[RATE, CPU] };
        for &measure in measures {
            let cells = pairs.map(|pair| side_by_side(comparison, row, pair, measure));
            let names = [format!("`{row}`"), measure.name.to_owned()];
            table.push(names.into_iter().chain(cells.into_iter().flatten()));
        }
    }
    table.render()
}

pub fn java_tools(comparison: &Comparison<'_>) -> Option<String> {
    let pair = (comparison.ours, comparison.theirs);
    let (ours, theirs) = (comparison.label(pair.0), comparison.label(pair.1));
    let mut table = Table::new(["Row", "Figure", &ours, &theirs, "Ratio"]);
    for row in [Row::JavaProduce, Row::JavaRead] {
        for measure in [RATE, CPU] {
            let cells = side_by_side(comparison, row, pair, measure);
            if cells != [NONE; 3] {
                table.push([format!("`{row}`"), measure.name.to_owned()].into_iter().chain(cells));
            }
        }
    }
    table.render()
}

fn side_by_side(
    comparison: &Comparison<'_>,
    row: Row,
    pair: (Subject, Subject),
    measure: Measure,
) -> [String; 3] {
    let [ours, theirs] = [pair.0, pair.1].map(|subject| comparison.series(row, subject, None));
    let ratio = times(ours.ratio(&theirs, measure));
    [measure.show(ours.median(measure)), measure.show(theirs.median(measure)), ratio]
}

pub fn machine_limits(comparison: &Comparison<'_>) -> Option<String> {
    // The disk's rate has no spread, since one measurement serves several runs.
    let limits = [
        Median(DISK_RATE),
        Median(LOOPBACK_RATE),
        Spread(LOOPBACK_RATE),
        Median(DISK_SYNC),
        Spread(DISK_SYNC),
    ];
    let payload = format!("Payload of {}", comparison.label(comparison.ours));
    let mut table = Table::new(["Row", &payload].into_iter().chain(limits.map(|it| it.title())));
    for row in load_rows(comparison) {
        let ours = comparison.series(row, comparison.ours, None);
        let cells = limits.map(|column| column.cell(&ours));
        if cells != [NONE; 5] {
            table.push([format!("`{row}`"), Median(PAYLOAD).cell(&ours)].into_iter().chain(cells));
        }
    }
    table.render()
}

pub fn bytes_written(comparison: &Comparison<'_>) -> Option<String> {
    let subjects = [Subject::Ringmill, Subject::RingmillWrite, Subject::Kafka, Subject::KafkaFlush];
    let labels = subjects.map(|subject| comparison.label(subject));
    let mut table = Table::new(["Row".to_owned()].into_iter().chain(labels));
    for row in load_rows(comparison) {
        let cells = subjects.map(|it| Median(WRITTEN).cell(&comparison.series(row, it, None)));
        if cells != [NONE; 4] {
            table.push([format!("`{row}`")].into_iter().chain(cells));
        }
    }
    table.render()
}

pub fn starts_and_outages(comparison: &Comparison<'_>) -> Option<String> {
    let rows = [Row::Idle, Row::Restart, Row::ClusterStop, Row::ClusterKill];
    by_broker(comparison, rows, &[Median(TIME), Spread(TIME), Median(DATA_SIZE), Runs])
}

pub fn idle(comparison: &Comparison<'_>) -> Option<String> {
    let columns = [Median(MEMORY), Spread(MEMORY), Median(IDLE_BUSY), Spread(IDLE_BUSY), Runs];
    by_broker(comparison, [Row::Idle, Row::IdlePartitions, Row::ClusterIdle], &columns)
}

/// What a producer feels of the work beside it.
pub fn disturbances(comparison: &Comparison<'_>) -> [Option<String>; 2] {
    let latencies = [P99, USUAL_P99, MAX, USUAL_MAX];
    let of = |rows: &[Row], size| {
        let measures = latencies.into_iter().chain([size, TIME, PEAK_MEMORY, MEMORY_GROWTH]);
        let columns: Vec<_> = measures.map(Median).chain([Runs]).collect();
        by_broker(comparison, rows.iter().copied(), &columns)
    };
    [of(&[Row::Drain, Row::Retention], DATA_SIZE), of(&[Row::Compaction], COUNT.named("Keys"))]
}

pub fn commits(comparison: &Comparison<'_>) -> Option<String> {
    let is_such = |row: &Row| matches!(row.part(), Part::Commits | Part::Transactions);
    let columns = [
        Median(COMMITS),
        Spread(COMMITS),
        Median(COUNT.named("Groups or producers")),
        Median(P50),
        Median(P99),
        Median(COMMIT_CPU),
        Median(BROKER_BUSY),
        Median(LOAD_BUSY),
        Runs,
    ];
    by_broker(comparison, comparison.rows().into_iter().filter(is_such), &columns)
}

pub fn queue(comparison: &Comparison<'_>) -> Option<String> {
    let columns = [
        Median(RATE.named("Acknowledged/s")),
        Spread(RATE),
        Median(COUNT.named("Consumers")),
        Median(CPU),
        Spread(CPU),
        Median(BROKER_BUSY),
        Median(LOAD_BUSY),
        Runs,
    ];
    by_broker(comparison, [Row::Queue], &columns)
}

fn rows_of(comparison: &Comparison<'_>, part: Part) -> impl Iterator<Item = Row> {
    comparison.rows().into_iter().filter(move |row| row.part() == part)
}

pub fn shards(comparison: &Comparison<'_>) -> Option<String> {
    let measures = [RATE, CPU, KERNEL_SHARE, FLUSHES, WRITES, SWITCHES];
    let columns: Vec<_> = measures.map(Median).into_iter().chain([Runs]).collect();
    by_broker(comparison, rows_of(comparison, Part::Shards), &columns)
}

pub fn fetches(comparison: &Comparison<'_>) -> Option<String> {
    let measures = [FETCH_CPU, WIDE_FETCH_CPU, TAIL_CPU, WIDE_TAIL_CPU];
    by_broker(comparison, [Row::IdleSession], &measures.map(Median))
}

/// Each minute of `paced-retention`, beside what the host did to other programs.
pub fn minutes(comparison: &Comparison<'_>) -> Option<String> {
    let measures = [P99, MAX, CONTROL_P99, CONTROL_MAX, OVERSLEEP_P99, OVERSLEEP_MAX, STEAL];
    by_broker(comparison, [Row::PacedRetention], &measures.map(Median))
}

pub fn cores(comparison: &Comparison<'_>) -> [Option<String>; 2] {
    let (ours, theirs) = (comparison.label(comparison.ours), comparison.label(comparison.theirs));
    let mut table = Table::new(["Row", "On", &ours, &theirs, "Ratio", "Spread", SHARED_CPUS.name]);
    for row in rows_of(comparison, Part::Cores) {
        for variant in comparison.variants(row) {
            let [ours, theirs] =
                [comparison.ours, comparison.theirs].map(|it| comparison.series(row, it, variant));
            table.push([
                format!("`{row}`"),
                variant.map(|variant| comparison.describe(variant)).unwrap_or_default(),
                Median(RATE).cell(&ours),
                Median(RATE).cell(&theirs),
                times(ours.ratio(&theirs, RATE)),
                span(&comparison.ratios(row, comparison.ours, variant, RATE)),
                (ours.median(SHARED_CPUS).or(theirs.median(SHARED_CPUS)))
                    .map_or(NONE.to_owned(), |count| count.to_string()),
            ]);
        }
    }
    let columns = [
        Median(PAYLOAD),
        Spread(PAYLOAD),
        Median(CPU),
        Median(BROKER_BUSY),
        Median(LOAD_BUSY),
        Runs,
    ];
    [table.render(), by_broker(comparison, rows_of(comparison, Part::Cores), &columns)]
}

/// The rates, and the latencies.
pub fn workloads(comparison: &Comparison<'_>) -> [Option<String>; 2] {
    let drain = TIME.named("Draining the backlog");
    let rates = [
        RATE.named("Published/s"),
        PAYLOAD,
        PACE_KEPT,
        CONSUMED,
        drain,
        CPU,
        BROKER_BUSY,
        LOAD_BUSY,
    ];
    let end_to_end = P50.named("End to end: median");
    let latencies =
        [PUBLISH_P50, PUBLISH_P99, PUBLISH_P999, PUBLISH_MAX, end_to_end, P99, P999, MAX];
    [rates, latencies].map(|measures| by_broker(comparison, [Row::Workload], &measures.map(Median)))
}

/// The rows of a full run that have no results.
pub fn not_run(comparison: &Comparison<'_>) -> Option<String> {
    let (run, failed) = (comparison.rows(), &comparison.results.failed);
    let rows = Row::value_variants().iter().filter(|row| {
        !matches!(row.part(), Part::Cores | Part::Workloads)
            && !run.contains(row)
            && !failed.contains_key(row)
    });
    let names: Vec<_> = rows.map(|row| format!("`{row}`")).collect();
    (!names.is_empty()).then(|| format!("Not run: {}.", names.join(", ")))
}

/// Where the runs fell short of the method.
pub fn caveats(comparison: &Comparison<'_>) -> Option<String> {
    let results = comparison.results;
    let mut caveats = Vec::new();
    for row in comparison.rows() {
        for subject in comparison.subjects(row) {
            let runs =
                || results.runs.iter().filter(|run| (run.row, run.subject) == (row, subject));
            let mut note =
                |text| caveats.push(format!("`{row}`, {}: {text}.", comparison.label(subject)));
            let (cold, all) = (runs().filter(|run| run.is_compiling).count(), runs().count());
            if cold > 0 {
                note(format!("the JVM was still compiling in {cold} of {all} runs"));
            }
            if runs().any(|run| run.has_lost_replica) {
                note("a run ended with a replica out of sync".to_owned());
            }
        }
    }
    let left_out = results.left_out.iter();
    caveats
        .extend(left_out.map(|(row, reason)| format!("`{row}` was left out: {}", escape(reason))));
    let failed = results.failed.iter();
    caveats.extend(failed.map(|(row, error)| format!("`{row}` failed: {}", escape(error))));
    list(caveats)
}

//! The memory that a steady load takes, and what a consumer that stays behind reads from the disk.

use std::time::Duration;

use crate::{
    compare::{
        cluster::Cluster,
        results::{Figure, Run},
        row::Row,
        scenario::Scenario,
        workload::PACED_RECORD_BYTES,
    },
    load::Pace,
};

const STEADY_BYTES_PER_SECOND: f64 = 100e6;
const QUICK_BYTES_PER_SECOND: f64 = 5e6;
/// How far the lagging consumer is behind, whatever the lag: more than a steady load may keep.
const LAG_BYTES: f64 = 600e6;

pub async fn measure(cluster: &Cluster<'_>, row: Row) -> anyhow::Result<()> {
    let (harness, options) = (cluster.harness, cluster.harness.options);
    let (lag, time, bytes_per_second) = match (row, options.lag()) {
        // The first miss comes after one lag, and what is cached from then on is read after two.
        (Row::Lagging, lag) => (lag, lag * 8 / 3, LAG_BYTES / lag.as_secs_f64()),
        _ => (Duration::ZERO, options.bound(row).time, STEADY_BYTES_PER_SECOND),
    };
    let most = if options.quick { QUICK_BYTES_PER_SECOND } else { STEADY_BYTES_PER_SECOND };
    let pace = Pace { records_per_second: bytes_per_second.min(most) / PACED_RECORD_BYTES as f64 };
    let mut scenario = Scenario::set_up(cluster, row, cluster.subject).await?;

    // The bytes from the disk and those consumed, at the ends of the first and the last stretch.
    let moments = [lag, lag + lag / 3, time - lag / 3];
    let (mut marks, mut consumed) = (Vec::new(), 0);
    let observer = &mut |now, bytes| {
        while moments.get(marks.len()).is_some_and(|&moment| now >= moment) {
            marks.push((cluster.disk_reads()?, bytes));
        }
        consumed = bytes;
        Ok(())
    };
    let (sent, took) = harness.profile(scenario.trail((pace, time), lag, observer)).await?;
    marks.resize(moments.len() + 1, (cluster.disk_reads()?, consumed));

    let mut run = Run::new(row, cluster.subject);
    run.set(Figure::PeakResidentBytes, cluster.brokers[0].peak_bytes()? as f64);
    run.set(Figure::OfferedPerSecond, pace.records_per_second);
    run.set(Figure::AcknowledgedPerSecond, sent.records as f64 / took.as_secs_f64());
    run.set(Figure::BytesPerSecond, sent.bytes as f64 / took.as_secs_f64());
    if row == Row::Lagging {
        let share =
            |from: (u64, u64), to: (u64, u64)| (to.0 - from.0) as f64 / (to.1 - from.1) as f64;
        run.set(Figure::FirstDiskShare, share(marks[0], marks[1]));
        run.set(Figure::LastDiskShare, share(marks[2], marks[3]));
        run.set(Figure::Seconds, lag.as_secs_f64());
    }
    scenario.read_back().await?;
    harness.record.add(run);
    Ok(())
}

//! The paced row for many minutes, while retention deletes the segments behind it.

use anyhow::ensure;
use ringmill_client::Position;

use super::control::Control;
use crate::compare::{
    cluster::Cluster,
    results::{Run, Variant},
    row::Row,
    scenario::Scenario,
};

/// Gives a run for each minute. Its consumer is the only check, since the records do not stay.
pub async fn measure(cluster: &Cluster<'_>) -> anyhow::Result<()> {
    let (harness, row, subject) = (cluster.harness, Row::PacedRetention, cluster.subject);
    let mut scenario = Scenario::set_up(cluster, row, subject).await?;
    harness.await_idle(cluster).await?;
    let (mut control, mut minute) = (Control::start(harness)?, 0);
    let report = &mut |latencies| {
        minute += 1;
        let mut run = Run { variant: Some(Variant::Minute(minute)), ..Run::new(row, subject) };
        run.set_latencies(&latencies);
        control.report(&mut run);
        harness.record.add(run);
    };
    harness.profile(scenario.follow_for(harness.options.minutes(), report)).await?;
    control.stop()?;
    let config = cluster.config();
    let (_, starts) =
        harness.clients.consumer(&config, &scenario.topic, Position::Earliest).await?;
    ensure!(starts[0] > 0, "it has deleted no segment");
    Ok(())
}

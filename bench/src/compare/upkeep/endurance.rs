//! The paced row for many minutes, while retention deletes the segments behind it.

use anyhow::ensure;
use ringmill_client::Position;

use crate::compare::{
    cluster::Cluster,
    results::{Run, Variant},
    row::Row,
    stage::Stage,
};

/// Gives a run for each minute. Its consumer is the only check, since the records do not stay.
pub async fn measure(cluster: &Cluster<'_>) -> anyhow::Result<()> {
    let (rig, row, subject) = (cluster.rig, Row::PacedRetention, cluster.subject);
    let mut stage = Stage::set_up(cluster, row, subject).await?;
    stage.fill_cache().await?;
    rig.await_calm(cluster).await?;
    let mut minute = 0;
    let report = &mut |latencies| {
        minute += 1;
        let mut run = Run { variant: Some(Variant::Minute(minute)), ..Run::new(row, subject) };
        run.set_latencies(&latencies);
        rig.record.add(run);
    };
    rig.profile(stage.follow_for(rig.options.minutes(), report)).await?;
    let config = cluster.config();
    let (_, starts) = rig.clients.consumer(&config, &stage.topic, Position::Earliest).await?;
    ensure!(starts[0] > 0, "it has deleted no segment");
    Ok(())
}

//! The runs of a row with a load, for which the brokers take turns.

use std::collections::BTreeMap;

use super::{
    Rig,
    cluster::Cluster,
    limits,
    results::{Run, Subject},
    row::Row,
    stage::Stage,
    trial, warm_up,
};

/// Of a run in which the JVM was still compiling.
const REPEATS: usize = 2;

/// A cluster that stands keeps one stage throughout, since a new topic and new connections take
/// paths that make a JVM compile again.
pub async fn measure(rig: &Rig<'_>, row: Row, standing: &[Cluster<'_>]) -> anyhow::Result<()> {
    let mut stages = BTreeMap::new();
    for rounds_left in (0..rig.options.runs(row)).rev() {
        for subject in rig.options.subjects(row) {
            // The other durability only shows what syncing costs, and one run does that.
            if rounds_left > 0 && subject != subject.broker() {
                continue;
            }
            let Some(cluster) = standing.iter().find(|it| it.subject == subject.broker()) else {
                Box::pin(measure_fresh(rig, row, subject, standing)).await?;
                continue;
            };
            let turn = async {
                let mut stage = match stages.remove(&subject) {
                    Some((_, stage)) => stage,
                    None => {
                        let mut stage = Box::pin(Stage::set_up(cluster, row, subject)).await?;
                        Box::pin(warm_up::warm_up(cluster, &mut stage, row)).await?;
                        stage
                    }
                };
                until_warm(rig, async || trial::measure(cluster, &mut stage, row, subject).await)
                    .await?;
                stages.insert(subject, (cluster, stage));
                Ok(())
            };
            cluster.watch(Box::pin(turn)).await?;
        }
    }
    for (cluster, stage) in stages.into_values() {
        cluster.watch(Box::pin(check_and_clear(cluster, stage, row))).await?;
    }
    Ok(())
}

async fn check_and_clear(cluster: &Cluster<'_>, stage: Stage<'_>, row: Row) -> anyhow::Result<()> {
    stage.read_back().await?;
    // The last row of its session, whose files go with the process, and much sooner so.
    if row == Row::KeyedWide && !cluster.rig.options.quick && cluster.kind().is_some() {
        return Ok(());
    }
    stage.tear_down().await?;
    cluster.settle().await
}

async fn measure_fresh(
    rig: &Rig<'_>,
    row: Row,
    subject: Subject,
    standing: &[Cluster<'_>],
) -> anyhow::Result<()> {
    let limits = limits::measure(rig, row)?;
    rig.with_fresh(subject, row, standing, async |cluster| {
        let mut stage = Box::pin(Stage::set_up(cluster, row, subject)).await?;
        if Box::pin(stage.fill_cache()).await? {
            Box::pin(warm_up::warm_up(cluster, &mut stage, row)).await?;
        }
        for mut run in trial::measure(cluster, &mut stage, row, subject).await? {
            run.figures.extend(limits);
            rig.record.add(run);
        }
        stage.read_back().await
    })
    .await
}

/// Records what `attempt` measures. It is repeated while the JVM is compiling, and if that never
/// ends, the last attempt is kept with its mark.
pub async fn until_warm(
    rig: &Rig<'_>,
    mut attempt: impl AsyncFnMut() -> anyhow::Result<Vec<Run>>,
) -> anyhow::Result<()> {
    let mut runs = attempt().await?;
    for _ in 0..REPEATS {
        if runs.iter().any(|run| run.is_compiling) {
            runs.iter().for_each(|run| eprintln!("{} {run}", rig.record.clock()));
            runs = attempt().await?;
        }
    }
    runs.into_iter().for_each(|run| rig.record.add(run));
    Ok(())
}

//! The runs of a row with a load, for which the brokers take turns.

use super::{
    Rig,
    cluster::Cluster,
    limits,
    results::{Run, Subject},
    row::Row,
    stage::Stages,
    trial, warm_up,
};

/// Of a run in which the JVM was still compiling.
const REPEATS: usize = 2;

pub async fn measure(rig: &Rig<'_>, row: Row, standing: &[Cluster<'_>]) -> anyhow::Result<()> {
    let stages_of = |subject: Subject| {
        let is_its = |cluster: &&Cluster<'_>| cluster.subject == subject.broker();
        (subject, standing.iter().find(is_its).map(|cluster| Stages::new(cluster, row, subject)))
    };
    let mut subjects: Vec<_> = rig.options.subjects(row).into_iter().map(stages_of).collect();
    for round in 0..rig.options.runs(row) {
        for (subject, stages) in &mut subjects {
            match stages {
                // The other durability only shows what syncing costs, and one run does that.
                _ if round > 0 && *subject != subject.broker() => {}
                Some(stages) => {
                    let cluster = stages.cluster;
                    cluster.watch(Box::pin(measure_standing(stages, round == 0))).await?;
                }
                None => Box::pin(measure_fresh(rig, row, *subject, standing)).await?,
            }
        }
    }
    // The last row of its session, whose files go with the process, and much sooner so.
    let is_left = row == Row::KeyedWide && !rig.options.quick && !rig.options.is_external();
    for stages in subjects.iter_mut().flat_map(|(_, stages)| stages).filter(|_| !is_left) {
        stages.cluster.watch(stages.clear()).await?;
    }
    Ok(())
}

async fn measure_fresh(
    rig: &Rig<'_>,
    row: Row,
    subject: Subject,
    standing: &[Cluster<'_>],
) -> anyhow::Result<()> {
    let limits = limits::measure(rig, row)?;
    rig.with_fresh(subject, row, standing, async |cluster| {
        let mut stages = Stages::new(cluster, row, subject);
        // Its process and files go whole, so the stage is not put back.
        for mut run in trial::measure(cluster, &mut stages.take().await?, row, subject).await? {
            run.figures.extend(limits);
            rig.record.add(run);
        }
        Ok(())
    })
    .await
}

async fn measure_standing(stages: &mut Stages<'_>, is_first: bool) -> anyhow::Result<()> {
    let Stages { cluster, row, subject, .. } = *stages;
    // Each burst would start a JVM, to send requests that the rows before have sent.
    let is_java = matches!(row, Row::JavaProduce | Row::JavaRead);
    if is_first && !is_java && !cluster.rig.options.quick {
        Box::pin(warm_up::warm_up(stages)).await?;
    }
    until_warm(cluster.rig, async || {
        let mut stage = stages.take().await?;
        let runs = trial::measure(cluster, &mut stage, row, subject).await?;
        stages.put_back(stage).await?;
        Ok(runs)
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

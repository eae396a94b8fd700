//! The runs of a row with a load, which alternate between the brokers.

use std::collections::BTreeMap;

use super::{
    Harness,
    cluster::Cluster,
    limits,
    results::{Run, Subject},
    row::Row,
    scenario::Scenario,
    trial, warm_up,
};

/// Of a run in which the JVM was still compiling.
const REPEATS: usize = 2;

/// A cluster that stands keeps one scenario throughout, since a new topic and new connections take
/// paths that make a JVM compile again.
pub async fn measure(
    harness: &Harness<'_>,
    row: Row,
    standing: &[Cluster<'_>],
) -> anyhow::Result<()> {
    let mut scenarios = BTreeMap::new();
    for rounds_left in (0..harness.options.runs(row)).rev() {
        for subject in harness.options.subjects(row) {
            // The other durability only shows what syncing costs, and one run does that.
            if rounds_left > 0 && subject.has_other_durability() {
                continue;
            }
            let Some(cluster) = standing.iter().find(|it| it.subject == subject.broker()) else {
                Box::pin(measure_fresh(harness, row, subject, standing)).await?;
                continue;
            };
            let run = async {
                let mut scenario = match scenarios.remove(&subject) {
                    Some((_, scenario)) => scenario,
                    None => {
                        let mut scenario =
                            Box::pin(Scenario::set_up(cluster, row, subject)).await?;
                        Box::pin(warm_up::warm_up(cluster, &mut scenario, row)).await?;
                        scenario
                    }
                };
                until_warm(harness, async || {
                    trial::measure(cluster, &mut scenario, row, subject).await
                })
                .await?;
                scenarios.insert(subject, (cluster, scenario));
                Ok(())
            };
            cluster.watch(Box::pin(run)).await?;
        }
    }
    for (cluster, scenario) in scenarios.into_values() {
        cluster.watch(Box::pin(check_and_clear(cluster, scenario, row))).await?;
    }
    Ok(())
}

async fn check_and_clear(
    cluster: &Cluster<'_>,
    scenario: Scenario<'_>,
    row: Row,
) -> anyhow::Result<()> {
    scenario.read_back().await?;
    // The last row of its session, whose files go with the process, and much sooner so.
    if cluster.harness.session.rows.last() == Some(&row) && cluster.kind().is_some() {
        return Ok(());
    }
    scenario.tear_down().await?;
    cluster.settle().await
}

async fn measure_fresh(
    harness: &Harness<'_>,
    row: Row,
    subject: Subject,
    standing: &[Cluster<'_>],
) -> anyhow::Result<()> {
    let limits = limits::measure(harness, row)?;
    harness
        .with_fresh(subject, row, standing, async |cluster| {
            let mut scenario = Box::pin(Scenario::set_up(cluster, row, subject)).await?;
            for state in harness.options.states(subject, row) {
                if state == Subject::RingmillLongRunning {
                    Box::pin(scenario.run(harness.options.prior_load())).await?;
                }
                for mut run in trial::measure(cluster, &mut scenario, row, state).await? {
                    run.figures.extend(limits);
                    harness.record.add(run);
                }
            }
            scenario.read_back().await
        })
        .await
}

/// Records what `attempt` measures. It is repeated while the JVM is compiling, and if that never
/// ends, the last attempt is kept with its mark.
pub async fn until_warm(
    harness: &Harness<'_>,
    mut attempt: impl AsyncFnMut() -> anyhow::Result<Vec<Run>>,
) -> anyhow::Result<()> {
    let mut runs = attempt().await?;
    for _ in 0..REPEATS {
        if runs.iter().any(|run| run.is_compiling) {
            runs.iter().for_each(|run| eprintln!("{} {run}", harness.record.clock()));
            runs = attempt().await?;
        }
    }
    runs.into_iter().for_each(|run| harness.record.add(run));
    Ok(())
}

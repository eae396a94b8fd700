//! Gives a JVM a workload before it is measured: in bursts, until its compilers find little to do.

use std::time::Duration;

use super::{
    broker::{Broker, COMPILER_THREADS},
    cluster::Cluster,
    row::Row,
    scenario::Scenario,
    usage::ThreadTimes,
};
use crate::load::Bound;

const BURST: Bound = Bound { time: Duration::from_secs(2), max_bytes: 256 << 20 };
/// For each JVM. The measured runs check the compilers for themselves.
const TIMEOUT: Duration = Duration::from_secs(60);
/// For an external cluster, whose compilers cannot be seen.
const BLIND_RUN: Bound = Bound { time: Duration::from_secs(6), ..BURST };
/// One quiet burst may only be a lull before the next methods reach their thresholds.
const QUIET_BURSTS: usize = 2;
/// The compilers never stop altogether. Each JVM's count as quiet below this share of a core.
pub const QUIET_SHARE: f64 = 0.1;
/// On CPUs that they share with the brokers, compilers may use little only because they get little.
/// So they must also have wanted a CPU for less than this share of the time.
const QUIET_RUNNABLE_SHARE: f64 = 0.5;

/// The share of a core that the compilers of the busiest JVM have used.
pub fn busiest_compilers(compiled: &[Duration], time: Duration) -> f64 {
    compiled.iter().max().map_or(0.0, |cpu| cpu.div_duration_f64(time))
}

pub async fn warm_up(
    cluster: &Cluster<'_>,
    scenario: &mut Scenario<'_>,
    row: Row,
) -> anyhow::Result<()> {
    match row {
        // Each burst would start a JVM, to send requests that the rows before have sent.
        Row::JavaProduce | Row::JavaRead => Ok(()),
        _ if cluster.harness.options.quick => Ok(()),
        _ if cluster.kind().is_none() => scenario.run(BLIND_RUN).await.map(drop),
        _ => in_bursts(cluster, row, async || scenario.run(BURST).await.map(drop)).await,
    }
}

pub async fn in_bursts(
    cluster: &Cluster<'_>,
    row: Row,
    mut burst: impl AsyncFnMut() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (runtime, clock) = (&cluster.harness.clients.runtime, cluster.harness.record.clock());
    eprint!("{clock} {row:18} {:19} warming up; its compilers use", "Kafka");
    let deadline = runtime.now() + TIMEOUT * cluster.brokers.len() as u32;
    let runnable = || -> anyhow::Result<Vec<_>> {
        let of = |broker: &Broker| ThreadTimes::runnable(&broker.process()?, COMPILER_THREADS);
        cluster.brokers.iter().map(of).collect()
    };
    let mut quiet_bursts = 0;
    while quiet_bursts < QUIET_BURSTS && runtime.now() < deadline {
        let (before, start) = (runnable()?, runtime.now());
        let ((), compiled) = cluster.count_compiling(burst()).await?;
        let share = busiest_compilers(&compiled, runtime.now() - start);
        eprint!(" {:.0}%", 100.0 * share);
        let wanted =
            Vec::from_iter(runnable()?.iter().zip(&before).map(|(now, then)| now.since(then)));
        let is_starved = busiest_compilers(&wanted, runtime.now() - start) > QUIET_RUNNABLE_SHARE;
        quiet_bursts = if share > QUIET_SHARE || is_starved { 0 } else { quiet_bursts + 1 };
    }
    eprintln!();
    Ok(())
}

//! Gets Kafka's JVM to compile a workload before it is measured.
//!
//! Under steady load on one core the compiler threads starve, so the load comes in bursts, each
//! followed by a pause that lasts until they have caught up.

use std::time::Duration;

use super::{
    cluster::Cluster,
    row::{Part, Row},
    stage::{Bound, Stages},
};

const BURST: Bound = Bound { time: Duration::from_secs(2), min_bytes: 0, max_bytes: 256 << 20 };
const MAX_BURSTS: usize = 40;
/// Three JVMs each get a third of the core, and store every byte three times.
const CLUSTER_BURST: Bound = Bound { max_bytes: 64 << 20, ..BURST };
const MAX_CLUSTER_BURSTS: usize = 60;
/// One quiet burst may only be a lull before the next methods reach their thresholds.
const QUIET_BURSTS: usize = 3;
/// The compilers never stop altogether. They count as quiet below this share of the broker's CPU.
const QUIET_SHARE: f64 = 0.03;

pub fn is_compiling(compiler_cpu: Duration, broker_cpu: Duration) -> bool {
    compiler_cpu > broker_cpu.mul_f64(QUIET_SHARE)
}

pub async fn warm_up(stages: &mut Stages<'_>) -> anyhow::Result<()> {
    let (cluster, row) = (stages.cluster, stages.row);
    let (burst, max_bursts) = match row.part() {
        Part::Cluster => (CLUSTER_BURST, MAX_CLUSTER_BURSTS),
        _ => (BURST, MAX_BURSTS),
    };
    let mut stage = stages.take(burst).await?;
    in_bursts(cluster, row, max_bursts, async || stage.run(burst).await.map(drop)).await?;
    // Reading back takes new paths, which would undo some of the compiling after the first run.
    stage.read_back().await?;
    stages.put_back(stage).await
}

/// The number of bursts is limited. Each measured run checks the compilers for itself.
pub async fn in_bursts(
    cluster: &Cluster<'_>,
    row: Row,
    max_bursts: usize,
    mut burst: impl AsyncFnMut() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    eprint!("{row:16} Kafka    warming up; the compilers' share of each burst:");
    let mut quiet_bursts = 0;
    for _ in 0..max_bursts {
        let (compilers, before) = (cluster.compilers()?, cluster.cpu()?);
        burst().await?;
        let cpu = cluster.cpu()? - before;
        cluster.settle().await?;
        let compiler_cpu = cluster.compilers()?.since(&compilers);
        eprint!(" {:.0}%", 100.0 * compiler_cpu.div_duration_f64(cpu));
        quiet_bursts = if is_compiling(compiler_cpu, cpu) { 0 } else { quiet_bursts + 1 };
        if quiet_bursts == QUIET_BURSTS {
            break;
        }
    }
    eprintln!();
    Ok(())
}

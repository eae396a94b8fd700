//! The rows whose load is raw requests to a coordinator. A [`Sample`]'s records are commits here.

mod committed;
mod groups;
mod member;
mod transactions;
mod transactor;

use std::time::Duration;

use futures_util::{TryStreamExt, stream::FuturesUnordered};

pub use self::{
    groups::{Groups, raise_descriptor_limit},
    transactions::Transactions,
};
use super::{
    Rig,
    broker::Kind,
    cluster::Cluster,
    report::{self, Results},
    row::Row,
    show_progress,
    stage::Outcome,
    trial::{self, Sample},
    warm_up,
};

/// Of each row, in each burst.
const BURST_TIME: Duration = Duration::from_secs(1);
const MAX_BURSTS: usize = 40;
/// For a coordinator that does not exist yet, or is loading.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Later versions take a list of keys.
const FIND_COORDINATOR_VERSION: i16 = 3;

/// The clients that serve all rows of a part on one broker.
pub trait Load {
    /// The same type, with the lifetime of one broker.
    type On<'a>: Load;

    async fn set_up<'a>(rig: &'a Rig<'a>, cluster: &'a Cluster<'a>)
    -> anyhow::Result<Self::On<'a>>;

    async fn run(&mut self, row: Row, time: Duration) -> anyhow::Result<Outcome>;

    /// Fails unless the broker has exactly what it acknowledged.
    async fn verify(&mut self) -> anyhow::Result<()>;
}

/// The brokers take turns.
pub async fn measure<L: Load>(
    rig: &Rig<'_>,
    rows: &[Row],
    results: &mut Results,
) -> anyhow::Result<()> {
    let kafka = rig.start_if_chosen(Kind::Kafka, rows[0]).await?;
    let mut warm = None;
    if let Some(kafka) = &kafka {
        let mut load = kafka.watch(L::set_up(rig, kafka)).await?;
        if !rig.options.quick {
            kafka.watch(warm_up(kafka, &mut load, rows)).await?;
        }
        warm = Some((kafka, load));
    }
    for _ in 0..rig.options.runs() {
        rig.with_ringmill(rows[0], kafka.as_ref(), async |ringmill| {
            measure_rows(rig, ringmill, &mut L::set_up(rig, ringmill).await?, rows, results).await
        })
        .await?;
        if let Some((kafka, load)) = &mut warm {
            kafka.watch(measure_rows(rig, kafka, load, rows, results)).await?;
        }
    }
    Ok(())
}

/// A burst has every row's load and the check, so that none undoes what was compiled for another.
async fn warm_up(cluster: &Cluster<'_>, load: &mut impl Load, rows: &[Row]) -> anyhow::Result<()> {
    warm_up::in_bursts(cluster, rows[0], MAX_BURSTS, async || {
        for &row in rows {
            load.run(row, BURST_TIME).await?;
        }
        load.verify().await
    })
    .await
}

async fn measure_rows(
    rig: &Rig<'_>,
    cluster: &Cluster<'_>,
    load: &mut impl Load,
    rows: &[Row],
    results: &mut Results,
) -> anyhow::Result<()> {
    for &row in rows {
        let run = async || measure_run(rig, cluster, load, row).await;
        results.add(row, cluster.kind, rig.measure_warm(row, run).await?);
    }
    Ok(())
}

async fn measure_run(
    rig: &Rig<'_>,
    cluster: &Cluster<'_>,
    load: &mut impl Load,
    row: Row,
) -> anyhow::Result<Sample> {
    rig.await_calm(cluster).await?;
    let running = load.run(row, rig.options.bound(cluster.kind, row).time);
    let sample = trial::meter(rig, cluster, &[], true, running).await?;
    load.verify().await?;
    show_progress(row, cluster, &report::progress(&sample));
    Ok(sample)
}

/// Runs `work` for all `clients` at once, given each one's number.
async fn each<C>(
    clients: &mut [C],
    work: impl AsyncFn(&mut C, usize) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let works = clients.iter_mut().zip(0..).map(|(client, number)| work(client, number));
    works.collect::<FuturesUnordered<_>>().try_collect().await
}

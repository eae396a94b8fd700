//! The rows whose load is raw requests to a coordinator. A run's records are commits here.
//!
//! The row of share consumers takes its turns in the same way.

mod committed;
mod groups;
mod member;
mod transactions;
mod transactor;

use std::time::Duration;

use futures_util::{TryStreamExt, stream::FuturesUnordered};

pub use self::{groups::Groups, transactions::Transactions};
use super::{
    Harness,
    cluster::Cluster,
    interleave,
    results::{Figure, Run, Subject},
    row::Row,
    scenario::Outcome,
    trial, warm_up,
};

/// Of each row, in each burst.
const BURST_TIME: Duration = Duration::from_secs(1);
/// For a coordinator that does not exist yet, or is loading.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Later versions take a list of keys.
const FIND_COORDINATOR_VERSION: i16 = 3;

/// The clients that serve all rows of a part on one broker.
pub trait Load {
    /// The same type, with the lifetime of one broker.
    type On<'a>: Load;

    async fn set_up<'a>(
        harness: &'a Harness<'a>,
        cluster: &'a Cluster<'a>,
    ) -> anyhow::Result<Self::On<'a>>;

    async fn run(&mut self, row: Row, time: Duration) -> anyhow::Result<Outcome>;

    /// Fails unless the broker has exactly what it acknowledged.
    async fn verify(&mut self) -> anyhow::Result<()>;
}

/// The brokers take turns.
pub async fn measure<L: Load>(
    harness: &Harness<'_>,
    rows: &[Row],
    standing: &[Cluster<'_>],
) -> anyhow::Result<()> {
    let mut warm = None;
    if let Some(kafka) = standing.first() {
        let mut load = kafka.watch(L::set_up(kafka.harness, kafka)).await?;
        if !harness.options.quick {
            kafka.watch(warm_up(kafka, &mut load, rows)).await?;
        }
        warm = Some((kafka, load));
    }
    for _ in 0..harness.options.runs(rows[0]) {
        if harness.options.subjects(rows[0]).contains(&Subject::Ringmill) {
            harness
                .with_fresh(Subject::Ringmill, rows[0], standing, async |ringmill| {
                    measure_rows(ringmill, &mut L::set_up(ringmill.harness, ringmill).await?, rows)
                        .await
                })
                .await?;
        }
        if let Some((kafka, load)) = &mut warm {
            kafka.watch(measure_rows(kafka, load, rows)).await?;
        }
    }
    Ok(())
}

/// A burst has every row's load and the check, so that none undoes what was compiled for another.
async fn warm_up(cluster: &Cluster<'_>, load: &mut impl Load, rows: &[Row]) -> anyhow::Result<()> {
    warm_up::in_bursts(cluster, rows[0], async || {
        for &row in rows {
            load.run(row, BURST_TIME).await?;
        }
        load.verify().await
    })
    .await
}

async fn measure_rows(
    cluster: &Cluster<'_>,
    load: &mut impl Load,
    rows: &[Row],
) -> anyhow::Result<()> {
    let (harness, subject) = (cluster.harness, cluster.subject);
    for &row in rows {
        interleave::until_warm(harness, async || {
            harness.await_idle(cluster).await?;
            let running = load.run(row, harness.options.bound(row).time);
            let (mut run, _) =
                trial::meter(cluster, Run::new(row, subject), None, 1, running).await?;
            load.verify().await?;
            run.set(Figure::Size, harness.options.requesters(row).into());
            Ok(vec![run])
        })
        .await?;
    }
    Ok(())
}

/// Runs `work` for all `clients` at once, given each one's number.
async fn each<C>(
    clients: &mut [C],
    work: impl AsyncFn(&mut C, usize) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let works = clients.iter_mut().zip(0..).map(|(client, number)| work(client, number));
    works.collect::<FuturesUnordered<_>>().try_collect().await
}

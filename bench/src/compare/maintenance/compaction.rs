//! One compaction of a large partition.

use std::{path::Path, time::Duration};

use anyhow::ensure;
use ringmill_core::runtime::Tick;

use super::{LOOK_INTERVAL, beside_producer, dataset::Dataset, list};
use crate::compare::{
    Harness,
    broker::Kind,
    cluster::Cluster,
    results::{Figure, Run},
    row::Row,
};

/// Any dirt is enough, so that a last pass over a few records is made too.
const COMPACT: [(&str, &str); 2] =
    [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
/// A cleaner that is writing changes a file more often than this.
const QUIET_TIME: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(120);
const TIMEOUT_PER_KEY: Duration = Duration::from_micros(60);

/// Fails unless the compaction leaves exactly the later value of each key.
pub async fn measure(harness: &Harness<'_>, cluster: &Cluster<'_>) -> anyhow::Result<Run> {
    let broker = &cluster.brokers[0];
    let dataset = Dataset::write(harness.clients, cluster, harness.options.keys()).await?;
    let compacting = async {
        cluster.probe(broker).configure(&dataset.topic, &COMPACT).await?;
        await_compacted(harness, &dataset, &broker.partition_dir(&dataset.topic, 0)).await
    };
    let mut run = beside_producer(cluster, Row::Compaction, Duration::ZERO, compacting).await?;
    dataset.verify().await?;
    run.set(Figure::Size, harness.options.keys() as f64);
    if cluster.kind() == Some(Kind::Ringmill) {
        run.set(Figure::MapBytes, harness.options.map_bytes() as f64);
    }
    Ok(run)
}

/// Gives the moment at which the cleaner last changed `dir`. The earlier values can be gone long
/// before its pass ends, so fetches alone would stop the clock too soon.
async fn await_compacted(
    harness: &Harness<'_>,
    dataset: &Dataset<'_>,
    dir: &Path,
) -> anyhow::Result<Tick> {
    let runtime = &harness.clients.runtime;
    let timeout = TIMEOUT + TIMEOUT_PER_KEY.mul_f64(harness.options.keys() as f64);
    let (start, mut files) = (runtime.now(), list(dir)?);
    let (mut changed_at, mut quiet_since, mut is_clean) = (start, start, false);
    loop {
        runtime.sleep(LOOK_INTERVAL).await;
        let (now, latest) = (runtime.now(), list(dir)?);
        ensure!(now - start < timeout, "it has not finished compacting after {timeout:.0?}");
        if latest != files {
            (files, changed_at, quiet_since, is_clean) = (latest, now, now, false);
        } else if is_clean {
            return Ok(changed_at);
        } else if now - quiet_since >= QUIET_TIME {
            (quiet_since, is_clean) = (now, dataset.lacks_earlier_values().await?);
        }
    }
}

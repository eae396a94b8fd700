//! All segments of a large topic expire at once.

use std::{collections::BTreeSet, time::Duration};

use anyhow::ensure;
use ringmill_client::Position;

use super::{LOOK_INTERVAL, beside_producer, list};
use crate::compare::{
    Harness,
    cluster::Cluster,
    results::{Figure, Run},
    row::Row,
    scenario::Scenario,
};

/// A file system may free blocks as late as its journal's next commit, which is 5 s away in ext4.
const AFTERMATH: Duration = Duration::from_secs(6);

/// Fails unless the segments' files go, and every partition then starts at its end.
pub async fn measure(harness: &Harness<'_>, cluster: &Cluster<'_>) -> anyhow::Result<Run> {
    let (clients, broker, config) = (harness.clients, &cluster.brokers[0], cluster.config());
    let mut scenario = Scenario::set_up(cluster, Row::Bulk, cluster.subject).await?;
    scenario.fill(harness.options.expiring_bytes()).await?;
    let topic = &scenario.topic;
    let (_, ends) = clients.consumer(&config, topic, Position::Latest).await?;

    // A segment that awaits its removal has a longer name.
    let segments = || {
        let mut found = BTreeSet::new();
        for partition in 0..ends.len() as i32 {
            for (name, ..) in list(&broker.partition_dir(topic, partition))? {
                found.extend(name.split_once(".log").map(|(base, _)| (partition, base.to_owned())));
            }
        }
        anyhow::Ok(found)
    };
    let deleting = async {
        let expired = segments()?;
        cluster.probe(broker).configure(topic, &[("retention.ms", "1")]).await?;
        let check_gone = async || {
            ensure!(segments()?.is_disjoint(&expired), "it keeps expired segments");
            Ok(clients.runtime.now())
        };
        cluster.retry(LOOK_INTERVAL, check_gone).await
    };
    let aftermath = if harness.options.quick { Duration::ZERO } else { AFTERMATH };
    let mut run = beside_producer(cluster, Row::Retention, aftermath, deleting).await?;
    let (_, starts) = clients.consumer(&config, topic, Position::Earliest).await?;
    ensure!(starts == ends, "the expired partitions start at {starts:?}, and not at {ends:?}");
    run.set(Figure::Size, harness.options.expiring_bytes() as f64);
    Ok(run)
}

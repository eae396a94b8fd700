//! The time to create a large topic in one request.

use std::time::Duration;

use anyhow::{Context, ensure};
use ringmill_client::NewTopic;

use crate::{
    compare::{
        cluster::Cluster,
        results::{Figure, Run},
        row::Row,
        scenario::with_long_timeouts,
        workload::Workload,
    },
    load::{Content, Producers},
};

/// The resolution of the figure. Each attempt costs a broker the metadata of every partition.
const PROBE_PAUSE: Duration = Duration::from_millis(50);
const REQUEST_TIMEOUT_MS: u32 = 300_000;

pub async fn measure(cluster: &Cluster<'_>) -> anyhow::Result<()> {
    let (harness, row) = (cluster.harness, Row::ClusterCreate);
    let (clients, runtime) = (harness.clients, &harness.clients.runtime);
    let Workload { partitions, keys, values, .. } =
        Workload::of(row).context("the row has no load")?;
    let (partitions, content) = (harness.options.scale(partitions), Content::new(keys, values, 0));
    let patient = cluster.properties(false).with("request.timeout.ms", REQUEST_TIMEOUT_MS);
    let admin_config = patient.config().set("default.api.timeout.ms", REQUEST_TIMEOUT_MS);
    let config = with_long_timeouts(&patient).with("retry.backoff.ms", 10).with("batch.size", 0);
    let (admin, name) = (clients.admin(&admin_config).await?, cluster.claim_topic("wide"));
    let replicas = cluster.brokers.len() as i16;
    cluster.settle().await?;

    let mut run = Run::new(row, cluster.subject);
    let creating = async {
        let start = runtime.now();
        let topic = NewTopic::new(&name).partitions(partitions).replication_factor(replicas);
        admin.create_topic(topic).await?;
        for broker in &cluster.brokers {
            let mut probe = cluster.probe(broker);
            let check = async || {
                let led = probe.leaders(&name).await?.iter().filter(|it| it.1 >= 0).count();
                ensure!(led == partitions as usize, "broker {} names {led} leaders", broker.id);
                Ok(())
            };
            cluster.retry(PROBE_PAUSE, check).await?;
        }
        run.set(Figure::Seconds, (runtime.now() - start).as_secs_f64());
        let mut producers =
            Producers::connect(clients, &config.config(), &name, 1, content).await?;
        producers.prime(partitions).await?;
        run.set(Figure::ServingSeconds, (runtime.now() - start).as_secs_f64());
        Ok(())
    };
    harness.profile(creating).await?;
    run.set(Figure::Size, partitions.into());
    run.has_lost_replica = cluster.check_in_sync(&[&name]).await.is_err();
    harness.record.add(run);
    Ok(())
}

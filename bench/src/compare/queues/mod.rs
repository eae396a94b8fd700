//! The rows of share groups.

mod backlog;
mod delayed;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use ringmill_client::{ShareConsumer, admin::ConfigResource};

pub use self::{backlog::Backlog, delayed::measure as measure_delayed};
use super::cluster::Cluster;

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A share group that reads one topic from its start.
struct ShareGroup<'a> {
    cluster: &'a Cluster<'a>,
    id: String,
    topic: String,
}

impl<'a> ShareGroup<'a> {
    async fn create(
        cluster: &'a Cluster<'a>,
        name: &str,
        topic: &str,
        settings: &[(&str, &str)],
    ) -> anyhow::Result<ShareGroup<'a>> {
        let id = format!("{topic}-{name}");
        let settings = [("share.auto.offset.reset", "earliest")].iter().chain(settings);
        let edits = settings.map(|&(name, value)| (name.to_owned(), Some(value.to_owned())));
        let changes = BTreeMap::from([(ConfigResource::Group(id.clone()), edits.collect())]);
        cluster.harness.clients.admin(&cluster.config()).await?.alter_configs(&changes).await?;
        Ok(ShareGroup { cluster, id, topic: topic.to_owned() })
    }

    /// It joins at its first poll. Like the other rows' readers, it skips CRCs.
    async fn consumer(&self) -> anyhow::Result<ShareConsumer> {
        let clients = self.cluster.harness.clients;
        let config = self.cluster.config().set("group.id", &self.id).set("check.crcs", false);
        let mut consumer =
            ShareConsumer::connect(&clients.runtime, &clients.network, &config).await?;
        consumer.subscribe(&[&self.topic])?;
        Ok(consumer)
    }

    /// Fails unless the broker comes to have exactly so many records left for the group.
    async fn check_lag(&self, expected: u64) -> anyhow::Result<()> {
        let admin = self.cluster.harness.clients.admin(&self.cluster.config()).await?;
        let check = async || {
            let offsets = admin.share_group_offsets(&self.id).await?;
            let lag: Option<i64> = offsets.values().map(|offset| offset.lag).sum();
            let lag = lag.context("it does not know the group's lag")?;
            ensure!(
                lag as u64 == expected,
                "{expected} records are left, and it has a lag of {lag}"
            );
            Ok(())
        };
        self.cluster.retry(RETRY_PAUSE, check).await
    }
}

/// Accepts the records of the last poll. Fails if any acknowledgement has since the last commit.
async fn commit(consumer: &mut ShareConsumer) -> anyhow::Result<()> {
    for (partition, outcome) in consumer.commit().await? {
        outcome.with_context(|| format!("an acknowledgement in {partition} failed"))?;
    }
    Ok(())
}

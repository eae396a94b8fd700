//! Reading a backlog from disk while producers write to another topic.

use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::process::Signal;

use super::{Outcome, Scenario};
use crate::compare::{broker::Kind, cluster::Cluster, row::Row};

/// A drain that had less of its bytes from the disk was not cold.
const LEAST_COLD_SHARE: f64 = 0.9;

impl<'a> Scenario<'a> {
    pub(super) async fn write_backlog(cluster: &'a Cluster<'a>) -> anyhow::Result<Scenario<'a>> {
        let mut backlog = Scenario::connect(cluster, Row::Tutorial, cluster.subject).await?;
        backlog.fill(cluster.harness.options.backlog_bytes()).await?;
        if cluster.kind() == Some(Kind::Ringmill) {
            // Its cache goes only with its process.
            cluster.finish_segments().await?;
            cluster.brokers[0].signal(Signal::KILL)?;
            cluster.restart().await?;
        }
        Ok(backlog)
    }

    /// Drops the backlog, which must be synced, from the page cache.
    pub fn evict_backlog(&self) -> anyhow::Result<()> {
        let backlog = self.backlog.as_ref().context("the row has no backlog")?;
        let evict = |partition| self.cluster.brokers[0].evict(&backlog.topic, partition);
        (0..backlog.partitions).try_for_each(evict)
    }

    /// Fails unless the backlog can have come from the disk, of which the broker has read
    /// `disk_bytes` meanwhile, and is sound.
    pub async fn check_backlog(&self, disk_bytes: u64) -> anyhow::Result<()> {
        let backlog = self.backlog.as_ref().context("the row has no backlog")?;
        let share = disk_bytes as f64 / backlog.produced.bytes as f64;
        ensure!(
            self.cluster.harness.options.quick || share >= LEAST_COLD_SHARE,
            "only {:.0}% of the backlog came from the disk",
            share * 100.0
        );
        backlog.read_back().await
    }

    /// The producers go on for `time` even if the drain is shorter, so that both brokers' CPU is
    /// for the same work. Their latency counts only during the drain.
    pub(super) async fn drain(&mut self, time: Duration) -> anyhow::Result<Outcome> {
        let backlog = self.backlog.take().context("the row has no backlog")?;
        let runtime = &self.clients.runtime;
        let start = runtime.now();
        let draining = async {
            backlog.read_all(&backlog.config_without_crcs()).await?;
            let end = runtime.now();
            runtime.sleep_until(start + time).await;
            Ok(end)
        };
        let (end, latencies, beside) = self.time_producers(draining).await?;
        let (tally, time, pace) = (backlog.produced, Some(end - start), self.pace);
        self.backlog = Some(backlog);
        Ok(Outcome { tally, time, beside, pace, latencies, parts: Vec::new() })
    }
}

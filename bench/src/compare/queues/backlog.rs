//! Share consumers that work through a backlog, which is made up again between runs.

use std::{
    cell::{Cell, RefCell},
    mem,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use ringmill_client::{
    ShareConsumer, ShareRecord,
    admin::{OffsetSpec, TopicPartition},
};

use super::{RETRY_PAUSE, ShareGroup, commit};
use crate::{
    compare::{
        Harness,
        cluster::Cluster,
        requests::Load,
        row::Row,
        scenario::{Outcome, Scenario},
        workload::Workload,
    },
    load::Tally,
};

const ROW: Row = Row::Queue;
const RECORD_BYTES: u64 = 1024;
/// A run ends this many records for each consumer before the end of the backlog, which is more than
/// a poll gives. A fetch that found nothing would hold up its acknowledgements for half a second.
const RESERVE_PER_CONSUMER: u64 = 1024;
/// A broker that has records gives them much sooner than this.
const POLL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Backlog<'a> {
    group: ShareGroup<'a>,
    scenario: Scenario<'a>,
    consumers: Vec<ShareConsumer>,
    deliveries: RefCell<Deliveries>,
}

/// For each partition and each of its offsets, whether the record has been delivered.
struct Deliveries {
    seen: Vec<Vec<bool>>,
    count: u64,
}

impl Deliveries {
    /// Gives how many records follow this one in its partition.
    fn note(&mut self, record: (i32, i64)) -> anyhow::Result<u64> {
        let (partition, offset) = record;
        let of_partition = self.seen.get_mut(partition as usize).context("an unknown partition")?;
        let end = of_partition.len() as u64;
        let seen =
            of_partition.get_mut(offset as usize).context("a record that nobody produced")?;
        ensure!(!mem::replace(seen, true), "offset {offset} of partition {partition} came twice");
        self.count += 1;
        Ok(end - offset as u64 - 1)
    }

    fn left(&self) -> u64 {
        self.seen.iter().map(|seen| seen.len() as u64).sum::<u64>() - self.count
    }
}

impl Load for Backlog<'_> {
    type On<'a> = Backlog<'a>;

    /// Returns when every consumer has its partitions.
    async fn set_up<'a>(
        harness: &'a Harness<'a>,
        cluster: &'a Cluster<'a>,
    ) -> anyhow::Result<Backlog<'a>> {
        let scenario = Box::pin(Scenario::set_up(cluster, ROW, cluster.subject)).await?;
        let group = ShareGroup::create(cluster, "workers", &scenario.topic, &[]).await?;
        let mut consumers = Vec::new();
        // One at a time, since Kafka's listen backlog holds 50 connections.
        for _ in 0..harness.options.requesters(ROW) {
            consumers.push(group.consumer().await?);
        }
        let partitions = Workload::of(ROW).context("the row has no load")?.partitions;
        let deliveries =
            Deliveries { seen: vec![Vec::new(); partitions as usize], count: 0 }.into();
        let mut backlog = Backlog { group, scenario, consumers, deliveries };
        backlog.find_ends().await?;
        backlog.join().await?;
        backlog.verify().await?;
        Ok(backlog)
    }

    /// Each poll accepts the records of the one before, and the time includes the last commits.
    async fn run(&mut self, _: Row, time: Duration) -> anyhow::Result<Outcome> {
        let runtime = &self.group.cluster.harness.clients.runtime;
        let reserve = self.reserve() / self.deliveries.borrow().seen.len() as u64;
        let (end, is_over, tally) =
            (runtime.now() + time, Cell::new(false), Cell::new(Tally::default()));
        let deliveries = &self.deliveries;
        let work = async |consumer: &mut ShareConsumer| {
            while !is_over.get() && runtime.now() < end {
                let records = consumer.poll(POLL_TIMEOUT).await?;
                ensure!(!records.is_empty(), "a consumer gets nothing of the backlog");
                let (mut deliveries, mut taken) = (deliveries.borrow_mut(), tally.get());
                for record in &records {
                    let following = deliveries.note(place(record))?;
                    is_over.set(is_over.get() || following < reserve);
                    taken.count(record.value().unwrap_or_default());
                }
                tally.set(taken);
            }
            commit(consumer).await
        };
        try_join_all(self.consumers.iter_mut().map(&work)).await?;
        Ok(Outcome { tally: tally.get(), ..Outcome::default() })
    }

    /// It also makes up the backlog, which is no part of a run.
    async fn verify(&mut self) -> anyhow::Result<()> {
        let confirmed: u64 = self.consumers.iter().map(ShareConsumer::confirmed_records).sum();
        let Deliveries { count, .. } = *self.deliveries.get_mut();
        ensure!(confirmed == count, "it delivered {count} records, and confirmed {confirmed}");
        let left = self.deliveries.get_mut().left();
        self.group.check_lag(left).await?;
        let wanted =
            self.group.cluster.harness.options.bound(ROW).max_bytes / RECORD_BYTES + self.reserve();
        if left < wanted {
            Box::pin(self.scenario.fill((wanted - left) * RECORD_BYTES)).await?;
        }
        self.find_ends().await
    }
}

impl Backlog<'_> {
    fn reserve(&self) -> u64 {
        RESERVE_PER_CONSUMER * self.consumers.len() as u64
    }

    async fn find_ends(&mut self) -> anyhow::Result<()> {
        let ShareGroup { cluster, topic, .. } = &self.group;
        let seen = &mut self.deliveries.get_mut().seen;
        let partitions =
            Vec::from_iter((0..seen.len()).map(|it| TopicPartition::new(topic, it as i32)));
        let admin = cluster.harness.clients.admin(&cluster.config()).await?;
        for (id, end) in admin.list_offsets(&partitions, OffsetSpec::Latest).await? {
            seen[id.partition as usize].resize(end as usize, false);
        }
        Ok(())
    }

    /// The consumers take the record that each partition starts with, and stop with no fetch under way.
    async fn join(&mut self) -> anyhow::Result<()> {
        let (cluster, deliveries) = (self.group.cluster, &self.deliveries);
        let admin = cluster.harness.clients.admin(&cluster.config()).await?;
        let poll = async |consumer: &mut ShareConsumer| {
            for record in &consumer.poll(RETRY_PAUSE).await? {
                deliveries.borrow_mut().note(place(record))?;
            }
            commit(consumer).await
        };
        // The outer error is retried.
        let attempt = async || {
            if let Err(error) = try_join_all(self.consumers.iter_mut().map(&poll)).await {
                return Ok(Err(error));
            }
            let members = admin.describe_group(&self.group.id).await?.context("no group")?.members;
            let mut given = Vec::from_iter(members.into_iter().map(|member| member.partitions));
            let mut known = Vec::from_iter(self.consumers.iter().map(ShareConsumer::assignment));
            for shares in [&mut given, &mut known] {
                shares.iter_mut().for_each(|share| share.sort());
                shares.sort();
            }
            ensure!(given == known && !known[0].is_empty(), "some consumers have no partitions");
            ensure!(deliveries.borrow().left() == 0, "the first records are not delivered");
            Ok(Ok(()))
        };
        cluster.retry(Duration::ZERO, attempt).await??;
        // Twice the default of `fetch.max.wait.ms`.
        cluster.harness.clients.runtime.sleep(Duration::from_secs(1)).await;
        Ok(())
    }
}

fn place(record: &ShareRecord) -> (i32, i64) {
    (record.partition, record.offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_or_foreign_record_fails_the_check() {
        let mut deliveries = Deliveries { seen: vec![vec![false; 3]], count: 0 };
        assert_eq!(deliveries.note((0, 1)).unwrap(), 1);
        for wrong in [(0, 1), (0, 3), (0, -1), (1, 0)] {
            assert!(deliveries.note(wrong).is_err());
        }
        assert_eq!(deliveries.left(), 2);
    }
}

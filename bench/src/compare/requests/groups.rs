//! Many consumer groups on one broker, and the load that their commits make.

use std::{cell::RefCell, time::Duration};

use super::{
    Load, RETRY_PAUSE, each,
    member::{Member, PARTITIONS},
};
use crate::{
    compare::{Harness, cluster::Cluster, row::Row, scenario::Outcome},
    load::{Latencies, Tally},
};

/// The default of Kafka's clients.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);

pub struct Groups<'a> {
    harness: &'a Harness<'a>,
    members: Vec<Member<'a>>,
}

impl Load for Groups<'_> {
    type On<'a> = Groups<'a>;

    /// Returns when every group is stable and has committed once.
    async fn set_up<'a>(
        harness: &'a Harness<'a>,
        cluster: &'a Cluster<'a>,
    ) -> anyhow::Result<Groups<'a>> {
        let topic = cluster.create_topic("commits", PARTITIONS, &[]).await?;
        let mut members = Vec::new();
        // One at a time, since Kafka's listen backlog holds 50 connections.
        for number in 0..harness.options.requesters(Row::CommitsPaced) {
            let mut member = Member::new(cluster.probe(&cluster.brokers[0]), &topic, number);
            cluster.retry(RETRY_PAUSE, async || member.find_coordinator().await).await?;
            members.push(member);
        }
        each(&mut members, async |member, _| {
            cluster.retry(RETRY_PAUSE, async || member.join().await).await?;
            member.commit().await
        })
        .await?;
        Ok(Groups { harness, members })
    }

    /// Each group has one request in flight. With a pace they take turns, and latency counts from
    /// when a commit was due, however late it was sent.
    async fn run(&mut self, row: Row, time: Duration) -> anyhow::Result<Outcome> {
        let pace = self.harness.options.commit_pace(row);
        let (runtime, count) = (&self.harness.clients.runtime, self.members.len());
        let (start, outcome) = (runtime.now(), RefCell::<(Tally, Latencies)>::default());
        each(&mut self.members, async |member, number| {
            let mut heartbeat_due = start + HEARTBEAT_INTERVAL * number as u32 / count as u32;
            for index in (number as u64..).step_by(count) {
                let now = runtime.now();
                let due = pace.map_or(now, |pace| start + pace.due(index));
                if due.max(now) >= start + time {
                    break;
                }
                if due > now {
                    runtime.sleep_until(due).await;
                }
                member.commit().await?;
                let now = runtime.now();
                outcome.borrow_mut().0.records += 1;
                outcome.borrow_mut().1.record(now - due, 1);
                if now >= heartbeat_due {
                    member.heartbeat().await?;
                    heartbeat_due = heartbeat_due + HEARTBEAT_INTERVAL;
                }
            }
            Ok(())
        })
        .await?;
        let (tally, latencies) = outcome.into_inner();
        Ok(Outcome { tally, pace, latencies, ..Outcome::default() })
    }

    /// Fails unless every group has its last acknowledged commit, and its first generation.
    async fn verify(&mut self) -> anyhow::Result<()> {
        each(&mut self.members, async |member, _| {
            member.verify().await?;
            member.heartbeat().await
        })
        .await
    }
}

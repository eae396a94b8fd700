//! The command's side of a link. The brokers keep all state and reach the source, so the steps
//! here can be interrupted anywhere.

mod promote;
mod verify;

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use ringmill_core::runtime::{LocalBoxFuture, Runtime, Tick};
use serde::de::DeserializeOwned;

pub use self::{
    promote::{Promoted, PromotedTopic, Promotion},
    verify::{Difference, Verified},
};
use crate::messages::{
    Action, BrokerStatus, Failure, GroupsReport, LinkView, Note, PartitionName, PartitionStatus,
    Request, SourceRange, TopicView,
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A broker has its status at hand, so one that takes longer counts as down.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

/// Carries a request to a broker, or with `None` to any.
pub type Transport<'a> =
    &'a dyn Fn(Option<i32>, Bytes) -> LocalBoxFuture<'a, Result<Bytes, Failure>>;

pub struct Operator<'a> {
    pub runtime: &'a Runtime,
    pub transport: Transport<'a>,
    pub link: &'a str,
    /// How long a step may fail, or make no progress.
    pub timeout: Duration,
    /// Is told what a long wait is for.
    pub progress: &'a dyn Fn(&str),
}

/// A link as all brokers tell of it.
pub struct Snapshot {
    pub view: LinkView,
    /// Without those whose leader has not answered.
    pub partitions: BTreeMap<PartitionName, PartitionStatus>,
    pub notes: Vec<Note>,
}

type Ranges = BTreeMap<PartitionName, SourceRange>;

impl Snapshot {
    /// One for each partition.
    pub fn statuses<'a>(
        &'a self,
        topic: &'a TopicView,
    ) -> impl Iterator<Item = Option<&'a PartitionStatus>> {
        (0..topic.leaders.len())
            .map(|index| self.partitions.get(&(topic.name.clone(), index as i32)))
    }

    /// The offsets that a topic is behind, and the milliseconds. `None` if that is not known.
    pub fn lag(&self, topic: &TopicView) -> (Option<i64>, Option<i64>) {
        let times = self.statuses(topic).try_fold(0, |most, it| Some(it?.lag_ms.max(most)));
        (self.statuses(topic).map(|it| it?.lag()).sum(), times)
    }
}

impl Operator<'_> {
    /// One attempt.
    pub async fn call<T: DeserializeOwned>(
        &self,
        broker: Option<i32>,
        action: Action,
    ) -> Result<T, Failure> {
        let request = serde_json::to_vec(&Request { link: self.link.to_owned(), action });
        let answer = (self.transport)(broker, request.expect("it is plain data").into()).await?;
        serde_json::from_slice(&answer).map_err(|error| {
            Failure::refused(format!(
                "the broker's answer is of another release than this command: {error}"
            ))
        })?
    }

    /// For an action that is harmless to repeat.
    pub async fn ask<T: DeserializeOwned>(&self, action: Action) -> Result<T, Failure> {
        self.retry(async || self.call(None, action.clone()).await).await
    }

    /// A link that is paused or throttled may not have heard from its source for a while.
    pub async fn describe(&self) -> Result<Snapshot, Failure> {
        let mut snapshot = self.snapshot(false).await?;
        if snapshot.view.is_paused || snapshot.view.bytes_per_second.is_some() {
            self.refresh_lag(&mut snapshot).await;
        }
        Ok(snapshot)
    }

    /// By what the source has now, if it answers.
    async fn refresh_lag(&self, snapshot: &mut Snapshot) {
        let mirrors = snapshot.view.topics.iter().filter(|it| !it.is_promoted);
        let topics = Vec::from_iter(mirrors.map(|it| it.name.clone()));
        if topics.is_empty() {
            return;
        }
        let asking = self.call::<Vec<(_, SourceRange)>>(None, Action::SourceRanges { topics });
        for (name, range) in self.briefly(asking).await.unwrap_or_default() {
            let status = snapshot.partitions.entry(name);
            status.and_modify(|it| it.source_range = Some(range.start..range.end));
        }
    }

    async fn snapshot(&self, with_producers: bool) -> Result<Snapshot, Failure> {
        let view: LinkView = self.ask(Action::View).await?;
        let ask = |&id| {
            self.briefly(self.call::<BrokerStatus>(Some(id), Action::Status { with_producers }))
        };
        let answers = join_all(view.brokers.iter().map(ask)).await;
        let leaders =
            BTreeMap::from_iter(view.topics.iter().map(|it| (it.name.as_str(), &it.leaders)));
        let (mut partitions, mut notes) = (BTreeMap::new(), Vec::new());
        for (&broker, mut status) in
            view.brokers.iter().zip(answers).filter_map(|(id, it)| Some((id, it.ok()?)))
        {
            // A deposed leader may not know it yet.
            let leads = |(name, index): &PartitionName| {
                leaders.get(name.as_str()).and_then(|it| it.get(*index as usize))
                    == Some(&Some(broker))
            };
            partitions.extend(status.partitions.into_iter().filter(|it| leads(&it.0)));
            notes.append(&mut status.notes);
        }
        notes.sort();
        notes.dedup();
        Ok(Snapshot { view, partitions, notes })
    }

    async fn ranges(&self, topics: &[String]) -> Result<Ranges, Failure> {
        match topics {
            [] => Ok(Ranges::new()),
            _ => self
                .ask::<Vec<_>>(Action::SourceRanges { topics: topics.to_vec() })
                .await
                .map(Ranges::from_iter),
        }
    }

    /// One attempt, which fails unless it has covered every group.
    async fn sync_groups(&self, topics: &[String], applies: bool) -> Result<GroupsReport, Failure> {
        let view: LinkView = self.call(None, Action::View).await?;
        let ask = |&id| {
            self.call::<GroupsReport>(
                Some(id),
                Action::SyncGroups { topics: topics.to_vec(), applies },
            )
        };
        let mut all = GroupsReport::default();
        for report in join_all(view.brokers.iter().map(ask)).await {
            let mut report = report?;
            if let Some(problem) = report.problems.first() {
                return Err(Failure::unavailable(problem));
            }
            (all.groups, all.partition_count) =
                (all.groups + report.groups, report.partition_count);
            all.covered.append(&mut report.covered);
            all.active.append(&mut report.active);
            all.differences.append(&mut report.differences);
            all.notes.append(&mut report.notes);
        }
        all.covered.sort();
        match all.partition_count > 0
            && all.covered.iter().copied().eq(0..all.partition_count as i32)
        {
            true => Ok(all),
            false => Err(Failure::unavailable(
                "some of this cluster's group coordinators are down or moving",
            )),
        }
    }

    async fn retry<T>(&self, attempt: impl AsyncFn() -> Result<T, Failure>) -> Result<T, Failure> {
        let deadline = self.deadline();
        loop {
            match attempt().await {
                Err(failure)
                    if failure.is(ResponseError::RequestTimedOut)
                        && self.pause_before(deadline).await => {}
                outcome => return outcome,
            }
        }
    }

    async fn briefly<T>(
        &self,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let outcome =
            self.runtime.until(self.runtime.now() + STATUS_TIMEOUT.min(self.timeout), call).await;
        outcome.unwrap_or_else(|| Err(Failure::unavailable("no answer has come in time")))
    }

    fn deadline(&self) -> Tick {
        self.runtime.now() + self.timeout
    }

    /// False, at once, if there is no time for another attempt.
    async fn pause_before(&self, deadline: Tick) -> bool {
        let has_time = self.runtime.now() < deadline;
        if has_time {
            self.runtime.sleep(POLL_INTERVAL).await;
        }
        has_time
    }
}

/// The mirrors that `names` has, or all.
fn select<'a>(view: &'a LinkView, names: &[String]) -> Result<Vec<&'a TopicView>, Failure> {
    match names.iter().find(|&name| view.topics.iter().all(|it| it.name != *name)) {
        Some(name) => {
            let message = format!("link {} has no topic {name}", view.name);
            Err(Failure::new(ResponseError::UnknownTopicOrPartition, message))
        }
        None => Ok(view
            .topics
            .iter()
            .filter(|it| names.is_empty() || names.contains(&it.name))
            .collect()),
    }
}

//! Membership under the consumer protocol (KIP-848), in which the coordinator assigns and
//! heartbeats carry everything.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    rc::Rc,
    time::Duration,
};

use futures_lite::FutureExt;
use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
        consumer_group_heartbeat_request::TopicPartitions,
    },
};
use ringmill_core::runtime::Tick;
use uuid::Uuid;

use super::{member::Member, protocol::NO_GENERATION};
use crate::{
    Error,
    cluster::{text, topic_name},
    coordinator::{JOIN_EPOCH, LEAVE_EPOCH, new_member_id},
    offsets::Key,
};

/// A static member leaves with this, and keeps its partitions until its session ends.
const STATIC_LEAVE_EPOCH: i32 = -2;

/// What the coordinator is told.
#[derive(Clone, Default, PartialEq)]
struct Report {
    topics: BTreeSet<Rc<str>>,
    /// With what was offered to the consumer, which may start to read it at any moment.
    owned: BTreeSet<Key>,
}

/// One membership, from its join to its loss.
pub struct ConsumerProtocol<'a> {
    member: &'a Member,
    assignor: Option<&'a str>,
    report: RefCell<Report>,
    is_report_due: Cell<bool>,
    /// The last assignment for the consumer. `None` if it is to get the next, changed or not.
    offered: RefCell<Option<BTreeSet<Key>>>,
}

/// Assignments name topics by id.
#[derive(Default)]
struct TopicIds {
    ids: BTreeMap<Rc<str>, Uuid>,
    /// The subscription that was last looked up, and when.
    topics: BTreeSet<Rc<str>>,
    found_at: Option<Tick>,
}

impl<'a> ConsumerProtocol<'a> {
    pub async fn run(member: &'a Member, assignor: Option<&'a str>) {
        loop {
            member.changed.until(|| member.state.borrow().joining.is_some()).await;
            let membership = ConsumerProtocol {
                member,
                assignor,
                report: RefCell::default(),
                is_report_due: Cell::new(false),
                offered: RefCell::default(),
            };
            let Err(error) = membership.take_reports().or(membership.send_heartbeats()).await;
            // Or an application that polls on would repeat a refused join without a pause.
            if member.metadata().generation == NO_GENERATION && !matches!(error, Error::Rebalanced)
            {
                member.cluster.runtime.sleep(member.cluster.settings.retry_backoff).await;
            }
            member.lose_membership(error).await;
        }
    }

    /// Lets the others take over at once, unless the member is static.
    pub async fn leave(member: &Member) -> Result<(), Error> {
        let metadata = member.metadata();
        if metadata.member_id.is_empty() {
            return Ok(());
        }
        let epoch = if metadata.instance_id.is_some() { STATIC_LEAVE_EPOCH } else { LEAVE_EPOCH };
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(metadata.group_id.into())
            .with_member_id(metadata.member_id)
            .with_member_epoch(epoch)
            .with_instance_id(metadata.instance_id);
        member.coordinator.leave(&member.cluster, &request, |it| it.error_code).await
    }

    /// Passes on what each poll has kept, once the offsets of the rest are committed.
    async fn take_reports(&self) -> Result<Infallible, Error> {
        let member = self.member;
        loop {
            member.changed.until(|| member.state.borrow().joining.is_some()).await;
            // The coordinator waits for a revocation for `max.poll.interval.ms`.
            let timeout = member.settings.max_poll_interval / 2;
            member.commit_before_rejoin(timeout.min(member.cluster.settings.request_timeout)).await;
            member.update(|state| {
                let mut owned = state.joining.take().unwrap_or_default();
                owned.extend(state.group_assigned.iter().flatten().cloned());
                let report = Report { topics: state.topics.clone(), owned };
                if self.report.replace(report.clone()) != report {
                    // The end of a revocation is announced like any other assignment.
                    self.offered.take();
                    self.is_report_due.set(true);
                }
            });
        }
    }

    /// Returns when the consumer is no longer a member.
    async fn send_heartbeats(&self) -> Result<Infallible, Error> {
        let Member { cluster, changed, state, .. } = self.member;
        changed.until(|| state.borrow().joining.is_none()).await;
        if self.member.metadata().member_id.is_empty() {
            state.borrow_mut().metadata.member_id = new_member_id(&cluster.runtime);
        }
        let (mut topics, mut target) = (TopicIds::default(), Vec::new());
        let (mut confirmed, mut interval) = (None, None);
        loop {
            if self.member.give_up_if_idle() {
                _ = ConsumerProtocol::leave(self.member).await;
                return Err(Error::Rebalanced);
            }
            self.is_report_due.set(false);
            let report = self.report.borrow().clone();
            let max_age = self.member.settings.metadata_max_age;
            let is_fresh = topics.found_at.is_some_and(|at| cluster.runtime.now() - at < max_age);
            if !is_fresh || topics.topics != report.topics {
                self.look_up(&mut topics, &report, interval).await?;
            }
            // After a failure nothing counts as known, since the answer may be what was lost.
            let request = self.request(&report, confirmed.take(), &topics);
            let mut pause = cluster.settings.retry_backoff;
            match self.call(&request, interval).await {
                Ok(response) => {
                    state.borrow_mut().metadata.generation = response.member_epoch;
                    let given = Duration::from_millis(response.heartbeat_interval_ms.max(1) as u64);
                    interval = Some(given);
                    if let Some(assignment) = response.assignment {
                        let assigned = assignment.topic_partitions.into_iter();
                        target = assigned.map(|it| (it.topic_id, it.partitions)).collect();
                    }
                    if !topics.knows_all(&target) {
                        self.look_up(&mut topics, &report, interval).await?;
                    }
                    self.offer(topics.named(&target, &report.topics));
                    if topics.knows_all(&target) {
                        pause = given;
                    }
                    confirmed = Some(report.topics);
                }
                Err(error) if error.is_retriable() => {}
                Err(error) => return Err(error),
            }
            let due = changed.until(|| self.is_report_due.get());
            cluster.runtime.until(cluster.runtime.now() + pause, due).await;
        }
    }

    /// It leaves out the subscription if that is as `confirmed`.
    fn request(
        &self,
        report: &Report,
        confirmed: Option<BTreeSet<Rc<str>>>,
        topics: &TopicIds,
    ) -> ConsumerGroupHeartbeatRequest {
        let metadata = self.member.metadata();
        let epoch = metadata.generation.max(JOIN_EPOCH);
        let mut request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(metadata.group_id.into())
            .with_member_id(metadata.member_id)
            .with_member_epoch(epoch)
            .with_instance_id(metadata.instance_id);
        if confirmed.is_none() {
            request.rebalance_timeout_ms =
                self.member.settings.max_poll_interval.as_millis() as i32;
            request.server_assignor = self.assignor.map(text);
        }
        if confirmed.as_ref() != Some(&report.topics) {
            let names = report.topics.iter().map(|name| topic_name(name));
            request.subscribed_topic_names = Some(names.collect());
        }
        // Always, since a partition may be taken back before the consumer was ever offered it.
        request.topic_partitions = Some(topics.by_id(&report.owned));
        request
    }

    async fn call(
        &self,
        request: &ConsumerGroupHeartbeatRequest,
        interval: Option<Duration>,
    ) -> Result<ConsumerGroupHeartbeatResponse, Error> {
        let Member { cluster, coordinator, .. } = self.member;
        let answer = coordinator.heartbeat(cluster, interval, request, |response| {
            Error::check(response.error_code, response.error_message.as_deref())?;
            Ok(response)
        });
        // To a join it says that the group is of another type.
        let is_gone = |error: &Error| {
            error.is(ResponseError::GroupIdNotFound) && request.member_epoch != JOIN_EPOCH
        };
        answer.await.map_err(|error| if is_gone(&error) { Error::Rebalanced } else { error })
    }

    /// Fails only for a topic that can never be read. It holds up no more than one heartbeat.
    async fn look_up(
        &self,
        topics: &mut TopicIds,
        report: &Report,
        interval: Option<Duration>,
    ) -> Result<(), Error> {
        let Member { cluster, settings, .. } = self.member;
        let now = cluster.runtime.now();
        let asking = cluster.subscribed(&report.topics, settings.creates_topics);
        let timeout = cluster.settings.heartbeat_timeout(interval);
        match cluster.runtime.until(now + timeout, asking).await {
            Some(Ok(metadata)) => {
                let id = |name: &Rc<str>| {
                    Some((name.clone(), Uuid::from_u128(metadata.topic(name).ok()?.id)))
                };
                topics.ids.extend(report.topics.iter().filter_map(id));
                (topics.topics, topics.found_at) = (report.topics.clone(), Some(now));
                Ok(())
            }
            Some(Err(error)) if !error.is_retriable() => Err(error),
            _ => Ok(()),
        }
    }

    fn offer(&self, assigned: BTreeSet<Key>) {
        // It answers an older report, and must not bring back what was given up since.
        if !self.is_report_due.get() && self.offered.borrow().as_ref() != Some(&assigned) {
            self.report.borrow_mut().owned.extend(assigned.iter().cloned());
            self.offered.replace(Some(assigned.clone()));
            self.member.update(|state| state.group_assigned = Some(assigned));
        }
    }
}

impl TopicIds {
    fn knows_all(&self, target: &[(Uuid, Vec<i32>)]) -> bool {
        let known = BTreeSet::from_iter(self.ids.values());
        target.iter().all(|(id, _)| known.contains(id))
    }

    /// The partitions of `target` whose topics are known, and still subscribed.
    fn named(&self, target: &[(Uuid, Vec<i32>)], subscribed: &BTreeSet<Rc<str>>) -> BTreeSet<Key> {
        let names = subscribed.iter().filter_map(|name| Some((self.ids.get(name)?, name)));
        let names = BTreeMap::from_iter(names);
        let known = target.iter().filter_map(|(id, indexes)| Some((*names.get(id)?, indexes)));
        known.flat_map(|(name, indexes)| indexes.iter().map(|&it| (name.clone(), it))).collect()
    }

    fn by_id(&self, owned: &BTreeSet<Key>) -> Vec<TopicPartitions> {
        let owned = Vec::from_iter(owned);
        let topics = owned.chunk_by(|left, right| left.0 == right.0).filter_map(|of_topic| {
            let topic = TopicPartitions::default().with_topic_id(*self.ids.get(&of_topic[0].0)?);
            Some(topic.with_partitions(of_topic.iter().map(|key| key.1).collect()))
        });
        topics.collect()
    }
}

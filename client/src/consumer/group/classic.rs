//! Membership under the classic protocol: joining, leading, heartbeats and leaving.

use std::{collections::BTreeSet, convert::Infallible, rc::Rc, time::Duration};

use futures_lite::FutureExt;
use kafka_protocol::{
    ResponseError,
    messages::{
        HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse,
        LeaveGroupRequest, SyncGroupRequest, join_group_request::JoinGroupRequestProtocol,
        leave_group_request::MemberIdentity, sync_group_request::SyncGroupRequestAssignment,
    },
    protocol::StrBytes,
};

use super::{
    assignors::{Assignor, PartitionCounts, Subscription},
    member::Member,
    protocol::{self, NO_GENERATION},
};
use crate::{
    Error, GroupMetadata, api::Api, cluster::RequestOptions, consumer::settings::ClassicSettings,
    offsets::Key,
};

const PROTOCOL_TYPE: StrBytes = StrBytes::from_static_str("consumer");
/// How often the leader looks for a subscribed topic that does not exist.
const MISSING_TOPIC_INTERVAL: Duration = Duration::from_secs(1);

/// The topics that a leader assigned, and the partition counts that it found.
type AssignedTopics = (Vec<Rc<str>>, PartitionCounts);

pub struct ClassicProtocol<'a> {
    pub member: &'a Member,
    pub settings: &'a ClassicSettings,
}

impl ClassicProtocol<'_> {
    pub async fn run(&self) {
        let join_starts =
            || self.member.changed.until(|| self.member.state.borrow().joining.is_some());
        let mut last = (BTreeSet::new(), NO_GENERATION);
        loop {
            join_starts().await;
            // There are no heartbeats meanwhile, so half of the session is all that can be spared.
            self.member.commit_before_rejoin(self.settings.session_timeout / 2).await;
            let ended = match self.join(&last).await {
                Ok((group_assigned, assigned_topics)) => {
                    last = (group_assigned.clone(), self.member.metadata().generation);
                    self.member.update(|state| {
                        (state.joining, state.group_assigned) = (None, Some(group_assigned))
                    });
                    let next_join = async {
                        join_starts().await;
                        None
                    };
                    let session_ended = async { self.send_heartbeats().await.err() };
                    let watching = async { match self.watch_topics(assigned_topics).await {} };
                    next_join.or(session_ended).or(watching).await
                }
                Err(error) => Some(error),
            };
            if let Some(error) = ended {
                self.member.lose_membership(error).await;
            }
        }
    }

    async fn join(
        &self,
        last: &(BTreeSet<Key>, i32),
    ) -> Result<(BTreeSet<Key>, AssignedTopics), Error> {
        loop {
            match self.try_to_join(last).await {
                Err(error) if error.is(ResponseError::MemberIdRequired) => {}
                Err(error) if error.is(ResponseError::RebalanceInProgress) => {}
                Err(error) if error.is_retriable() => {
                    self.member
                        .cluster
                        .runtime
                        .sleep(self.member.cluster.settings.retry_backoff)
                        .await;
                }
                result => return result,
            }
        }
    }

    async fn try_to_join(
        &self,
        last: &(BTreeSet<Key>, i32),
    ) -> Result<(BTreeSet<Key>, AssignedTopics), Error> {
        let metadata = self.member.metadata();
        let subscription = Subscription {
            topics: self.member.state.borrow().topics.clone(),
            owned: self.member.state.borrow().joining.clone().unwrap_or_default(),
            generation: metadata.generation,
        };
        // Only so does a member that does not lead learn of a topic that it may not read.
        let Member { cluster, settings, .. } = self.member;
        cluster.subscribed(&subscription.topics, settings.creates_topics).await?;

        let protocols = self.settings.assignors.iter().map(|&assignor| {
            JoinGroupRequestProtocol::default()
                .with_name(StrBytes::from_static_str(assignor.name()))
                .with_metadata(protocol::encode_subscription(assignor, &subscription, last))
        });
        let request = JoinGroupRequest::default()
            .with_group_id(metadata.group_id.into())
            .with_session_timeout_ms(self.settings.session_timeout.as_millis() as i32)
            .with_rebalance_timeout_ms(self.member.settings.max_poll_interval.as_millis() as i32)
            .with_member_id(metadata.member_id)
            .with_group_instance_id(metadata.instance_id)
            .with_protocol_type(PROTOCOL_TYPE)
            .with_protocols(protocols.collect());
        let joined = self.call_with_rebalance_timeout(&request, |joined| {
            let result = Error::check(joined.error_code, None);
            let metadata = &mut self.member.state.borrow_mut().metadata;
            if result.as_ref().err().is_none_or(|it| it.is(ResponseError::MemberIdRequired)) {
                metadata.member_id = joined.member_id.clone();
            }
            result?;
            metadata.generation = joined.generation_id;
            Ok(joined)
        });
        let joined = joined.await?;

        let (assignments, assigned_topics) = match joined.leader == joined.member_id {
            true => self.lead(&joined).await?,
            false => Default::default(),
        };
        let request = SyncGroupRequest::default()
            .with_group_id(request.group_id)
            .with_generation_id(joined.generation_id)
            .with_member_id(joined.member_id)
            .with_group_instance_id(request.group_instance_id)
            .with_protocol_type(Some(PROTOCOL_TYPE))
            .with_protocol_name(joined.protocol_name)
            .with_assignments(assignments);
        let synced = self.call_with_rebalance_timeout(&request, |synced| {
            Error::check(synced.error_code, None)?;
            protocol::decode_assignment(synced.assignment)
        });
        Ok((synced.await?, assigned_topics))
    }

    async fn lead(
        &self,
        joined: &JoinGroupResponse,
    ) -> Result<(Vec<SyncGroupRequestAssignment>, AssignedTopics), Error> {
        let is_chosen = |it: &Assignor| joined.protocol_name.as_deref() == Some(it.name());
        let assignor = Assignor::ALL.into_iter().find(is_chosen).ok_or_else(|| {
            Error::broker(ResponseError::InconsistentGroupProtocol, "the assignor is unknown")
        })?;
        // Java's order, in which a static member keeps its place across restarts.
        let mut members = Vec::from_iter(&joined.members);
        members.sort_by_key(|it| {
            (it.group_instance_id.is_none(), &it.group_instance_id, &it.member_id)
        });
        let subscriptions = members
            .iter()
            .map(|member| protocol::decode_subscription(assignor, member.metadata.clone()));
        let subscriptions = subscriptions.collect::<Result<Vec<_>, _>>()?;
        let topics: BTreeSet<_> = subscriptions.iter().flat_map(|it| it.topics.clone()).collect();
        let topics = Vec::from_iter(topics);
        let partition_counts = self.partition_counts(&topics).await?;
        let shares = match joined.skip_assignment {
            true => Vec::new(),
            false => assignor.assign(&subscriptions, &partition_counts),
        };
        let assignments = members.iter().zip(shares).map(|(member, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(protocol::encode_assignment(&share))
        });
        Ok((assignments.collect(), (topics, partition_counts)))
    }

    async fn partition_counts(&self, topics: &[Rc<str>]) -> Result<PartitionCounts, Error> {
        let metadata = self.member.cluster.metadata(topics, false).await?;
        let size = |name: &Rc<str>| Some((name.clone(), metadata.leaders(name).ok()?.len() as i32));
        Ok(topics.iter().filter_map(size).collect())
    }

    /// Asks for a rebalance when a topic comes, goes or grows.
    async fn watch_topics(&self, (topics, partition_counts): AssignedTopics) -> Infallible {
        let mut interval =
            self.member.settings.metadata_max_age.max(self.member.cluster.settings.retry_backoff);
        if partition_counts.len() < topics.len() {
            interval = interval.min(MISSING_TOPIC_INTERVAL);
        }
        while !topics.is_empty() {
            self.member.cluster.runtime.sleep(interval).await;
            if self.partition_counts(&topics).await.is_ok_and(|found| found != partition_counts) {
                self.member.update(|state| state.must_rejoin = true);
                break;
            }
        }
        std::future::pending().await
    }

    /// Sends heartbeats until the consumer is no longer a member.
    async fn send_heartbeats(&self) -> Result<Infallible, Error> {
        let (cluster, settings) = (&self.member.cluster, self.settings);
        let metadata = self.member.metadata();
        let request = HeartbeatRequest::default()
            .with_group_id(metadata.group_id.into())
            .with_generation_id(metadata.generation)
            .with_member_id(metadata.member_id)
            .with_group_instance_id(metadata.instance_id);
        let mut pause = settings.heartbeat_interval;
        loop {
            cluster.runtime.sleep(pause).await;
            if self.member.give_up_if_idle() {
                _ = self.leave().await;
                return Err(Error::Rebalanced);
            }
            let options = self.heartbeat_options::<HeartbeatRequest>();
            let check = |response: HeartbeatResponse| Error::check(response.error_code, None);
            pause = settings.heartbeat_interval;
            match self.member.coordinator.call_with(cluster, options, &request, check).await {
                Ok(()) => {}
                Err(error) if error.is(ResponseError::RebalanceInProgress) => {
                    self.member.update(|state| state.must_rejoin |= state.joining.is_none());
                }
                Err(error) if error.is_retriable() => pause = cluster.settings.retry_backoff,
                Err(error) => return Err(error),
            }
        }
    }

    /// Lets the others take over at once. A static member keeps its place until its session ends.
    pub async fn leave(&self) -> Result<(), Error> {
        let GroupMetadata { group_id, member_id, instance_id, .. } = self.member.metadata();
        if member_id.is_empty() || instance_id.is_some() {
            return Ok(());
        }
        self.member.state.borrow_mut().metadata.member_id = StrBytes::default();
        let request = LeaveGroupRequest::default()
            .with_group_id(group_id.into())
            .with_members(vec![MemberIdentity::default().with_member_id(member_id)]);
        let attempt = async || {
            self.member
                .coordinator
                .call(&self.member.cluster, &request, |it| Error::check(it.error_code, None))
                .await
        };
        self.member
            .cluster
            .retry(("heartbeat.interval.ms", self.settings.heartbeat_interval), attempt)
            .await
    }

    /// Leaves time to find a new coordinator within the session.
    fn heartbeat_options<R: Api>(&self) -> RequestOptions {
        let options = self.member.cluster.options::<R>();
        RequestOptions {
            timeout: options.timeout.min(self.settings.session_timeout / 2),
            ..options
        }
    }

    /// For the requests that the coordinator holds until all members have come.
    async fn call_with_rebalance_timeout<R: Api, T>(
        &self,
        request: &R,
        check: impl FnOnce(R::Response) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let options = self.member.cluster.options::<R>();
        let options = RequestOptions {
            timeout: options.timeout + self.member.settings.max_poll_interval,
            ..options
        };
        self.member.coordinator.call_with(&self.member.cluster, options, request, check).await
    }
}

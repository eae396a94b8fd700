//! The members of a share group. They speak the protocol themselves, so no client hides a fault.

use std::{collections::BTreeMap, ops::Deref, time::Duration};

use kafka_protocol::{
    messages::{
        DescribeShareGroupOffsetsRequest, FindCoordinatorRequest, GroupId,
        IncrementalAlterConfigsRequest, ShareAcknowledgeRequest, ShareFetchRequest,
        ShareGroupHeartbeatRequest, TopicName,
        describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup,
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
        share_acknowledge_request as acknowledge, share_fetch_request as fetch,
    },
    protocol::{Request, StrBytes},
};
use ringmill_client::{Admin, NewTopic};
use ringmill_net::client::ClientConnection;

use super::{CALL_TIMEOUT, ClientHost, Failure, RETRY_BACKOFF, Topic};
use crate::{
    history::shares::{Place, Span, Verdict},
    simulation::{log_capture::trace, spec::pick},
};

pub const DEAD_LETTER_TOPIC: &str = "dlq.kept";
const GROUP: &str = "queue";
const GROUP_RESOURCE: i8 = 32;
const VERSION: i16 = 2;
/// Longer than a lock lasts.
const STALL: Duration = Duration::from_millis(230);

/// One share session, on one connection.
struct Session<'a> {
    host: &'a ClientHost,
    topic: &'a Topic,
    connection: ClientConnection,
    member: StrBytes,
    epoch: i32,
    partitions: Vec<i32>,
    /// Each with when it came.
    held: BTreeMap<Place, u64>,
}

fn group_id() -> GroupId {
    GroupId(GROUP.into())
}

/// A client of the group, on its machine.
pub struct ShareClient(pub ClientHost);

impl Deref for ShareClient {
    type Target = ClientHost;

    fn deref(&self) -> &ClientHost {
        &self.0
    }
}

impl ShareClient {
    /// On return every running broker knows the group's settings and its dead-letter topic.
    pub(super) async fn prepare_group(&self) {
        let backoff_ms = pick(&mut self.rng(), &["0", "20"]);
        let settings = [
            ("share.auto.offset.reset", "earliest"),
            ("errors.deadletterqueue.topic.name", DEAD_LETTER_TOPIC),
            (
                "errors.deadletterqueue.copy.record.enable",
                pick(&mut self.rng(), &["true", "false"]),
            ),
            ("ringmill.share.redelivery.backoff.ms", backoff_ms),
        ];
        let configs = settings.map(|(key, value)| {
            AlterableConfig::default().with_name(key.into()).with_value(Some(value.into()))
        });
        let group = AlterConfigsResource::default().with_resource_type(GROUP_RESOURCE);
        let group = group.with_resource_name(GROUP.into()).with_configs(configs.into());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![group]);
        let letters = NewTopic::new(DEAD_LETTER_TOPIC).partitions(1);
        let letters = letters.config("errors.deadletterqueue.group.enable", true);
        loop {
            let image = self.state.oldest_image.get();
            if image.topic(DEAD_LETTER_TOPIC).is_some() && !image.group_configs(GROUP).is_empty() {
                return;
            }
            if let Ok(admin) = Admin::connect(&self.runtime, &self.network, &self.config()).await {
                _ = admin.create_topic(letters.clone()).await;
            }
            self.call(self.any_broker(), &request, 1).await;
            self.runtime.sleep(RETRY_BACKOFF).await;
        }
    }

    pub(super) async fn work(self, topic: Topic) -> Result<(), Failure> {
        let member = StrBytes::from(format!("member-{}", self.state.new_number()));
        while !self.state.is_ending.get() {
            let index = self.rng().i32(0..topic.partitions);
            self.run_session(&topic, (&member, index), false).await;
            self.rest(40).await;
        }
        Ok(())
    }

    /// Accepts all that is left, until the group has no lag in any partition.
    pub async fn drain(&self, topic: Topic) {
        let all = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(group_id());
        let describe =
            DescribeShareGroupOffsetsRequest::default().with_groups(vec![all.with_topics(None)]);
        loop {
            for index in 0..topic.partitions {
                self.run_session(&topic, (&"last".into(), index), true).await;
            }
            let reply =
                async { self.call(self.find_coordinator().await?, &describe, 1).await }.await;
            let topics = reply.iter().flat_map(|it| &it.groups).flat_map(|it| &it.topics);
            if topics.flat_map(|it| &it.partitions).filter(|it| it.lag == 0).count()
                == topic.partitions as usize
            {
                return;
            }
            self.runtime.sleep(RETRY_BACKOFF).await;
        }
    }

    async fn find_coordinator(&self) -> Option<usize> {
        let request = FindCoordinatorRequest::default().with_key(GROUP.into());
        usize::try_from(self.call(self.any_broker(), &request, 3).await?.node_id.0).ok()
    }

    /// With the broker that has led partition `index`, until anything fails or it has had enough.
    async fn run_session(
        &self,
        topic: &Topic,
        (member, index): (&StrBytes, i32),
        drains: bool,
    ) -> Option<()> {
        let join = ShareGroupHeartbeatRequest::default()
            .with_group_id(group_id())
            .with_member_id(member.clone())
            .with_subscribed_topic_names(Some(vec![TopicName(topic.name.into())]));
        // Once the group is there, a leader must cope without its coordinator too.
        _ = async { self.call(self.find_coordinator().await?, &join, 1).await }.await;
        let image = self.state.oldest_image.get();
        let all = &image.topic_by_id(topic.id)?.partitions;
        let leader = all[index as usize].leader?;
        let partitions =
            (0..).zip(all).filter(|(_, it)| it.leader == Some(leader)).map(|it| it.0).collect();
        let connecting =
            self.runtime.until(self.runtime.now() + CALL_TIMEOUT, self.connect(leader.0 as usize));
        let (connection, member, held) = (connecting.await?.ok()?, member.clone(), BTreeMap::new());
        let mut session =
            Session { host: self, topic, connection, member, epoch: 0, partitions, held };
        let mut rng = self.rng();
        loop {
            if !drains && !session.held.is_empty() {
                let pause = Duration::from_millis(rng.u64(..20));
                self.runtime.sleep(if rng.u8(..12) == 0 { STALL } else { pause }).await;
            }
            let verdicts = Vec::from_iter(std::mem::take(&mut session.held).into_iter().map(
                |(place, got_at)| {
                    let rare = [Verdict::Release, Verdict::Release, Verdict::Reject];
                    let verdict = rare.get(rng.usize(..12)).filter(|_| !drains).copied();
                    (place, verdict.unwrap_or(Verdict::Accept), got_at)
                },
            ));
            session.exchange(&verdicts, !verdicts.is_empty() && rng.bool()).await?;
            let has_had_enough = match drains {
                true => verdicts.is_empty() && session.held.is_empty(),
                false => self.state.is_ending.get() || rng.u8(..40) == 0,
            };
            if has_had_enough {
                return Some(());
            }
        }
    }
}

impl Session<'_> {
    /// One request, which also fetches unless it `only_acknowledges`.
    async fn exchange(
        &mut self,
        verdicts: &[(Place, Verdict, u64)],
        only_acknowledges: bool,
    ) -> Option<()> {
        let (history, mut rng) = (&self.host.state.shares, self.host.rng());
        verdicts
            .iter()
            .for_each(|&(place, verdict, _)| history.borrow_mut().note_sending(place, verdict));
        let of = |index: i32| {
            verdicts.iter().filter(move |it| it.0.0 == index).map(|it| (it.0.1, vec![it.1 as i8]))
        };
        let (group, member, id) =
            (Some(group_id()), Some(self.member.clone()), self.topic.id.into());
        let (span, outcomes, fetched) = if only_acknowledges {
            let partitions = self.partitions.iter().map(|&index| {
                let batches = of(index).map(|(at, types)| {
                    let batch = acknowledge::AcknowledgementBatch::default().with_first_offset(at);
                    batch.with_last_offset(at).with_acknowledge_types(types)
                });
                let partition =
                    acknowledge::AcknowledgePartition::default().with_partition_index(index);
                partition.with_acknowledgement_batches(batches.collect())
            });
            let topic = acknowledge::AcknowledgeTopic::default()
                .with_topic_id(id)
                .with_partitions(partitions.collect());
            let request =
                ShareAcknowledgeRequest::default().with_group_id(group).with_member_id(member);
            let (span, reply) = self
                .call(&request.with_share_session_epoch(self.epoch).with_topics(vec![topic]))
                .await?;
            let all = reply.responses.iter().flat_map(|it| &it.partitions);
            (span, Vec::from_iter(all.map(|it| (it.partition_index, it.error_code))), Vec::new())
        } else {
            let partitions = self.partitions.iter().map(|&index| {
                let batches = of(index).map(|(at, types)| {
                    let batch = fetch::AcknowledgementBatch::default().with_first_offset(at);
                    batch.with_last_offset(at).with_acknowledge_types(types)
                });
                let partition = fetch::FetchPartition::default().with_partition_index(index);
                partition.with_acknowledgement_batches(batches.collect())
            });
            let topic = fetch::FetchTopic::default()
                .with_topic_id(id)
                .with_partitions(partitions.collect());
            let request =
                (ShareFetchRequest::default().with_group_id(group).with_member_id(member))
                    .with_share_session_epoch(self.epoch)
                    .with_max_wait_ms(pick(&mut rng, &[20, 100]))
                    .with_max_bytes(pick(&mut rng, &[1000, 1 << 20]))
                    .with_max_records(pick(&mut rng, &[2, 50]))
                    .with_share_acquire_mode(rng.bool().into());
            let (span, reply) = self.call(&request.with_topics(vec![topic])).await?;
            let all = Vec::from_iter(reply.responses.into_iter().flat_map(|it| it.partitions));
            (
                span,
                all.iter().map(|it| (it.partition_index, it.acknowledge_error_code)).collect(),
                all,
            )
        };
        for &(place, verdict, got_at) in
            verdicts.iter().filter(|it| outcomes.contains(&(it.0.0, 0)))
        {
            trace(format_args!("{}: {verdict:?} of {place:?} is confirmed", self.member.as_str()));
            history.borrow_mut().note_confirmed(place, verdict, got_at, span);
        }
        for partition in &fetched {
            for offset in
                partition.acquired_records.iter().flat_map(|it| it.first_offset..=it.last_offset)
            {
                let place = (partition.partition_index, offset);
                trace(format_args!("{} has got {place:?}", self.member.as_str()));
                history.borrow_mut().note_delivery(place, span);
                self.held.insert(place, span.answered);
            }
        }
        (!outcomes.is_empty() && fetched.iter().all(|it| it.error_code == 0)).then_some(())
    }

    async fn call<R: Request>(&mut self, request: &R) -> Option<(Span, R::Response)> {
        let (runtime, history) = (&self.host.runtime, &self.host.state.shares);
        let sent = history.borrow_mut().tick();
        self.epoch += 1;
        let calling = self.connection.call(request, VERSION);
        let reply = runtime.until(runtime.now() + CALL_TIMEOUT, calling).await?.ok()?;
        Some((Span { sent, answered: history.borrow_mut().tick() }, reply))
    }
}

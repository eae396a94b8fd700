//! A group under the consumer protocol (KIP-848), in which no partition ever has two owners.

mod assignors;
mod classic_members;
mod heartbeat;

use std::collections::BTreeSet;

use kafka_protocol::messages::consumer_group_describe_response::{
    self as described, DescribedGroup,
};
use ringmill_core::PartitionId;

use self::assignors::Subscriber;
pub use self::heartbeat::check_heartbeat;
use super::{
    Assignor, GroupSettings, Operation,
    reconciler::{self, Kind, Reconciler},
    records::{Change, ConsumerChange, MemberMetadata, Partitions, by_topic},
    settings::GroupType,
    subscriptions::Subscriptions,
};
use crate::{Context, Topics, codec::text};

pub type ConsumerGroup = Reconciler<Consumers>;
type Member = reconciler::Member<PartitionId>;

#[derive(Default)]
pub struct Consumers {
    classic_members: usize,
    subscriptions: Subscriptions,
}

impl Kind for Consumers {
    type Unit = PartitionId;
    const TYPE: GroupType = GroupType::Consumer;

    fn record(change: ConsumerChange) -> Change {
        Change::Consumer(change)
    }

    fn exchange(&mut self, old: &MemberMetadata, new: &MemberMetadata) {
        self.subscriptions.exchange(old, new);
        self.classic_members = self.classic_members + usize::from(new.classic.is_some())
            - usize::from(old.classic.is_some());
    }

    fn resolve(&mut self, op: &Operation) -> i64 {
        self.subscriptions.resolve(op.cx.topics)
    }

    fn assign(group: &ConsumerGroup, op: &Operation) -> Vec<Partitions> {
        let nothing = Partitions::new();
        let subscriber = |(id, member): (&String, &Member)| Subscriber {
            rank: (
                member.metadata.instance_id.is_none(),
                member.metadata.instance_id.clone().unwrap_or(id.clone()),
            ),
            topics: (group.kind.subscriptions.of(&member.metadata))
                .filter_map(|it| op.cx.topics.find(it))
                .collect(),
            current: group.targets.get(id).unwrap_or(&nothing),
        };
        let subscribers = Vec::from_iter(group.members.iter().map(subscriber));
        assignors::assign(group.assignor(op.settings), &subscribers)
    }

    fn is_free(group: &ConsumerGroup, _: &str, partition: &PartitionId) -> bool {
        !group.owners.contains_key(partition)
    }

    fn memory_bytes(&self) -> usize {
        self.subscriptions.memory_bytes()
    }
}

impl ConsumerGroup {
    pub fn has_only_classic_members(&self) -> bool {
        !self.is_empty() && self.kind.classic_members == self.members.len()
    }

    pub fn subscribed_topics(&mut self, known: &dyn Topics) -> BTreeSet<String> {
        self.kind.subscriptions.resolve(known);
        self.kind.subscriptions.all().into_iter().map(str::to_owned).collect()
    }

    pub fn describe(&self, cx: &Context, settings: &GroupSettings) -> DescribedGroup {
        let assignment = |partitions: &mut dyn Iterator<Item = &PartitionId>| {
            let topic = |(id, indexes)| {
                let named = described::TopicPartitions::default()
                    .with_topic_name(text(cx.topics.name(id)?).into());
                Some(named.with_topic_id(id.into()).with_partitions(indexes))
            };
            described::Assignment::default()
                .with_topic_partitions(by_topic(partitions).into_iter().filter_map(topic).collect())
        };
        let member = |(id, Member { metadata, current, .. }): (&String, &Member)| {
            described::Member::default()
                .with_member_id(text(id))
                .with_instance_id(metadata.instance_id.as_deref().map(text))
                .with_rack_id(metadata.rack.as_deref().map(text))
                .with_member_epoch(current.epoch)
                .with_client_id(text(&metadata.client.id))
                .with_client_host(text(&metadata.client.host))
                .with_subscribed_topic_names(
                    metadata.topics.iter().map(|it| text(it).into()).collect(),
                )
                .with_subscribed_topic_regex(Some(text(&metadata.pattern)))
                .with_assignment(assignment(&mut current.assigned.keys()))
                .with_target_assignment(assignment(&mut self.targets.get(id).into_iter().flatten()))
                .with_member_type(metadata.classic.is_none().into())
        };
        DescribedGroup::default()
            .with_group_state(self.state_name().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.target_epoch)
            .with_assignor_name(self.assignor(settings).name().into())
            .with_members(self.members.iter().map(member).collect())
    }

    /// The one that most members ask for.
    fn assignor(&self, settings: &GroupSettings) -> Assignor {
        let votes = |assignor: &Assignor| {
            self.members
                .values()
                .filter(|it| it.metadata.assignor.as_deref() == Some(assignor.name()))
                .count()
        };
        settings.assignors.iter().copied().rev().max_by_key(votes).expect("there is a default")
    }
}

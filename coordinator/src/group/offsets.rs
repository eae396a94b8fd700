//! Committed offsets: storing, reading, deleting and expiring them.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetCommitRequest, OffsetDeleteRequest, TopicName,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
    },
};
use ringmill_core::{PartitionId, ProducerId, TopicId};

use super::{
    Group, Groups, Membership, Operation,
    memory::{GROUP_BYTES, OFFSET_BYTES, TOPIC_BYTES},
    records::{Change, CommittedOffset},
};
use crate::{
    Context, MemoryGrowth,
    codec::{MAX_TEXT_BYTES, text},
};

/// A record's bytes besides its strings, in its batch.
const RECORD_OVERHEAD_BYTES: usize = 72;

#[derive(Default)]
pub struct Offsets(BTreeMap<String, BTreeMap<i32, CommittedOffset>>);

pub struct OffsetQuery {
    /// The id and the epoch, from a member of a consumer group.
    pub member: Option<(String, i32)>,
    /// `None` asks for all.
    pub topics: Option<BTreeMap<TopicName, BTreeSet<i32>>>,
    /// Refuse a partition whose offset a transaction may yet change.
    pub requires_stable: bool,
}

pub type FetchedOffsets =
    Vec<(TopicName, Vec<(i32, Result<Option<CommittedOffset>, ResponseError>)>)>;
/// For each partition of a request, in order.
pub type Outcomes = Vec<Result<(), ResponseError>>;

/// Who says that it commits.
pub struct Committer<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    /// Negative from outside the group.
    pub epoch: i32,
    pub knows_member_epochs: bool,
    pub is_transactional: bool,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set(&mut self, topic: &str, partition: i32, committed: Option<CommittedOffset>) {
        match (self.0.get_mut(topic), committed) {
            (Some(partitions), Some(committed)) => drop(partitions.insert(partition, committed)),
            (None, Some(committed)) => {
                drop(self.0.insert(topic.to_owned(), [(partition, committed)].into()))
            }
            (Some(partitions), None) => {
                partitions.remove(&partition);
                if partitions.is_empty() {
                    self.0.remove(topic);
                }
            }
            (None, None) => {}
        }
    }

    pub fn memory_bytes(&self) -> usize {
        let offsets = self.0.values().flat_map(BTreeMap::values);
        self.0.len() * TOPIC_BYTES
            + offsets.map(|it| OFFSET_BYTES + it.metadata.len()).sum::<usize>()
    }

    /// By topic: each partition's index and offset.
    pub fn positions(&self) -> Vec<(String, Vec<(i32, i64)>)> {
        let of_topic = |(topic, partitions): (&String, &BTreeMap<i32, CommittedOffset>)| {
            (topic.clone(), partitions.iter().map(|(&index, it)| (index, it.offset)).collect())
        };
        self.0.iter().map(of_topic).collect()
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, i32, &CommittedOffset)> {
        let topics = self.0.iter();
        topics.flat_map(|(topic, all)| all.iter().map(move |(&index, it)| (&**topic, index, it)))
    }

    pub fn get(&self, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.0.get(topic)?.get(&partition)
    }
}

impl Groups {
    /// Nothing, for a commit that only replaces offsets.
    pub fn growth_by_commit(&self, request: &OffsetCommitRequest) -> MemoryGrowth {
        let group = self.groups.get(request.group_id.as_str());
        let mut bytes = if group.is_some() { 0 } else { GROUP_BYTES + 2 * request.group_id.len() };
        for topic in &request.topics {
            let mut is_new = true;
            for partition in &topic.partitions {
                let metadata = partition.committed_metadata.as_ref().map_or(0, |it| it.len());
                let known =
                    group.and_then(|it| it.offsets.get(&topic.name, partition.partition_index));
                is_new &= known.is_none();
                bytes += known.map_or(OFFSET_BYTES + metadata, |known| {
                    metadata.saturating_sub(known.metadata.len())
                });
            }
            bytes += usize::from(is_new) * TOPIC_BYTES;
        }
        MemoryGrowth { bytes, is_known: group.is_some() }
    }

    /// An error for the whole request means that nothing is stored.
    pub fn commit_offsets(
        &mut self,
        cx: &Context,
        version: i16,
        request: &OffsetCommitRequest,
    ) -> Result<Outcomes, ResponseError> {
        self.commit(cx, request, version >= 9, None)
    }

    /// The host appends its records as part of the producer's transaction.
    pub fn commit_in_transaction(
        &mut self,
        cx: &Context,
        producer: ProducerId,
        request: &OffsetCommitRequest,
    ) -> Result<Outcomes, ResponseError> {
        self.commit(cx, request, true, Some(producer))
    }

    fn commit(
        &mut self,
        cx: &Context,
        request: &OffsetCommitRequest,
        knows_member_epochs: bool,
        transaction: Option<ProducerId>,
    ) -> Result<Outcomes, ResponseError> {
        if request.group_id.len() > MAX_TEXT_BYTES {
            return Err(ResponseError::InvalidGroupId);
        }
        let committer = Committer {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            epoch: request.generation_id_or_member_epoch,
            knows_member_epochs,
            is_transactional: transaction.is_some(),
        };
        let expiry_ms = (request.retention_time_ms != -1)
            .then(|| cx.wall_clock_ms.saturating_add(request.retention_time_ms));
        let mut pending = Vec::new();
        let outcomes = self.with_group(cx, &request.group_id, |group, op| {
            let (outcomes, accepted) = validate_offsets(op, &request.topics, expiry_ms)?;
            if !accepted.is_empty() {
                group.check_committer(op, &committer, accepted.keys())?;
            }
            for (id, (topic, committed)) in accepted {
                pending.extend(
                    transaction.map(|it| (it, (topic.to_owned(), id.index), committed.clone())),
                );
                let change = Change::Offset(topic.to_owned(), id.index, Some(committed));
                if transaction.is_some() { op.append(&change) } else { group.write(op, change) }
            }
            Ok(outcomes)
        });
        for (producer, key, committed) in pending {
            self.add_pending(&request.group_id, producer, key, committed);
        }
        outcomes
    }

    pub fn fetch_offsets(
        &self,
        cx: &Context,
        group_id: &str,
        query: OffsetQuery,
    ) -> Result<FetchedOffsets, ResponseError> {
        let group = self.groups.get(group_id);
        match (&query.member, group.map(|it| &it.membership)) {
            (Some((id, epoch)), Some(Membership::Consumer(it))) => it.check_reader(id, *epoch)?,
            (Some((id, epoch)), Some(Membership::Streams(it))) => it.check_reader(id, *epoch)?,
            _ => {}
        }
        let is_live = |committed: &&CommittedOffset| !cx.topics.was_deleted(committed.topic);
        let if_stable = |topic: &str, index, found: Option<&CommittedOffset>| match query
            .requires_stable
            && group.is_some_and(|it| it.pending.has(topic, index))
        {
            true => (index, Err(ResponseError::UnstableOffsetCommit)),
            false => (index, Ok(found.cloned())),
        };
        let Some(asked) = query.topics else {
            let all = group.iter().flat_map(|group| &group.offsets.0).map(|(topic, partitions)| {
                let live = partitions.iter().filter(|(_, it)| is_live(it));
                (
                    text(topic).into(),
                    Vec::from_iter(live.map(|(&index, it)| if_stable(topic, index, Some(it)))),
                )
            });
            return Ok(all.filter(|(_, partitions)| !partitions.is_empty()).collect());
        };
        let look_up = |(topic, indexes): (TopicName, BTreeSet<i32>)| {
            let get = |index| group?.offsets.get(&topic, index).filter(is_live);
            let partitions =
                indexes.into_iter().map(|index| if_stable(&topic, index, get(index))).collect();
            (topic, partitions)
        };
        Ok(asked.into_iter().map(look_up).collect())
    }

    pub fn delete_offsets(
        &mut self,
        cx: &Context,
        request: &OffsetDeleteRequest,
    ) -> Result<Outcomes, ResponseError> {
        if request.group_id.is_empty() {
            return Err(ResponseError::InvalidGroupId);
        }
        self.with_group(cx, &request.group_id, |group, op| {
            if !group.exists() || matches!(group.membership, Membership::Share(_)) {
                return Err(ResponseError::GroupIdNotFound);
            }
            let (subscribed, mut outcomes) =
                (group.subscribed_topics(cx).ok_or(ResponseError::NonEmptyGroup)?, Vec::new());
            for topic in &request.topics {
                let (name, count) =
                    (topic.name.as_str(), cx.topics.find(&topic.name).map_or(0, |it| it.1));
                for index in topic.partitions.iter().map(|it| it.partition_index) {
                    outcomes.push(match (0..count).contains(&index) {
                        false => Err(ResponseError::UnknownTopicOrPartition),
                        true if subscribed.contains(name) => {
                            Err(ResponseError::GroupSubscribedToTopic)
                        }
                        true => Ok(()),
                    });
                    let is_there =
                        group.offsets.get(name, index).is_some() || group.pending.has(name, index);
                    if outcomes.last() == Some(&Ok(())) && is_there {
                        group.write(op, Change::Offset(name.to_owned(), index, None));
                    }
                }
            }
            Ok(outcomes)
        })
    }
}

type Accepted<'a> = BTreeMap<PartitionId, (&'a str, CommittedOffset)>;

/// Checks each partition. Of one that is named twice, the last counts.
fn validate_offsets<'a>(
    op: &Operation,
    topics: &'a [OffsetCommitRequestTopic],
    expiry_ms: Option<i64>,
) -> Result<(Outcomes, Accepted<'a>), ResponseError> {
    let (mut outcomes, mut accepted) = (Vec::new(), Accepted::new());
    for topic in topics {
        let (id, count) = op.cx.topics.find(&topic.name).unwrap_or_default();
        let accept = |asked: &OffsetCommitRequestPartition| {
            let metadata = asked.committed_metadata.as_deref().unwrap_or_default();
            // The name may have passed to a new topic since the id was looked up.
            if !topic.topic_id.is_nil() && id != TopicId::from(topic.topic_id) {
                return Err(ResponseError::UnknownTopicId);
            }
            if !(0..count).contains(&asked.partition_index) {
                return Err(ResponseError::UnknownTopicOrPartition);
            }
            if metadata.len() > op.settings.offset_metadata_max_bytes.min(MAX_TEXT_BYTES) {
                return Err(ResponseError::OffsetMetadataTooLarge);
            }
            let committed = CommittedOffset {
                offset: asked.committed_offset,
                leader_epoch: asked.committed_leader_epoch,
                metadata: metadata.to_owned(),
                commit_ms: op.cx.wall_clock_ms,
                expiry_ms,
                topic: if expiry_ms.is_some() { TopicId::NONE } else { id },
            };
            accepted.insert(
                PartitionId { topic: id, index: asked.partition_index },
                (topic.name.as_str(), committed),
            );
            Ok(())
        };
        outcomes.extend(topic.partitions.iter().map(accept));
    }
    // A commit is one batch, so that it is stored whole or not at all.
    let size = |(topic, it): &(&str, CommittedOffset)| {
        op.group_id.len() + topic.len() + it.metadata.len() + RECORD_OVERHEAD_BYTES
    };
    match accepted.values().map(size).sum::<usize>() <= op.cx.max_batch_bytes {
        true => Ok((outcomes, accepted)),
        false => Err(ResponseError::InvalidCommitOffsetSize),
    }
}

impl Group {
    /// Drops the offsets of deleted topics. With `expires` also the old ones, and an unused group.
    pub(super) fn sweep(&mut self, op: &mut Operation, expires: bool) {
        let (cx, retention_ms) = (op.cx, op.settings.offsets_retention_ms);
        let subscribed = if expires { self.subscribed_topics(cx) } else { None };
        let (empty_since_ms, now_ms) = (self.empty_since_ms().unwrap_or(0), (cx.expiry_clock_ms)());
        self.drop_offsets(op, |topic, committed| {
            let usual_expiry_ms =
                committed.commit_ms.max(empty_since_ms).saturating_add(retention_ms);
            cx.topics.was_deleted(committed.topic)
                || committed.topic == TopicId::NONE && cx.topics.find(topic).is_none() && expires
                || subscribed.as_ref().is_some_and(|it| !it.contains(topic))
                    && Some(committed.expiry_ms.unwrap_or(usual_expiry_ms)) <= now_ms
        });
        if let Membership::Share(share) = &mut self.membership {
            share.kind.drop_partitions(op, |id| cx.topics.was_deleted(id.topic));
        }
        if expires && self.offsets.is_empty() && self.pending.is_empty() && self.is_unused() {
            self.delete_membership(op);
        }
    }

    /// A tombstone would undo a pending commit, so it spares the partitions that have one.
    fn drop_offsets(
        &mut self,
        op: &mut Operation,
        is_unwanted: impl Fn(&str, &CommittedOffset) -> bool,
    ) {
        let all = self
            .offsets
            .0
            .iter()
            .flat_map(|(topic, partitions)| partitions.iter().map(move |it| (topic, it)));
        let unwanted = all.filter(|(topic, (index, committed))| {
            is_unwanted(topic, committed) && !self.pending.has(topic, **index)
        });
        for change in Vec::from_iter(
            unwanted.map(|(topic, (&index, _))| Change::Offset(topic.clone(), index, None)),
        ) {
            self.write(op, change);
        }
    }

    pub(super) fn drop_all_offsets(&mut self, op: &mut Operation) {
        for (topic, index) in Vec::from_iter(self.pending.keys().cloned()) {
            self.write(op, Change::Offset(topic, index, None));
        }
        self.drop_offsets(op, |_, _| true);
    }

    fn check_committer<'a>(
        &mut self,
        op: &mut Operation,
        committer: &Committer,
        partitions: impl Iterator<Item = &'a PartitionId>,
    ) -> Result<(), ResponseError> {
        if matches!(self.membership, Membership::Share(_)) {
            return Err(ResponseError::GroupIdNotFound);
        }
        // Before KIP-447 a producer did not say for which member it commits.
        let is_unnamed = committer.is_transactional
            && committer.member_id.is_empty()
            && committer.instance_id.is_none();
        if committer.epoch < 0 && (self.is_empty() || is_unnamed) {
            return Ok(());
        }
        match (self.exists(), &mut self.membership) {
            (false, _) if committer.knows_member_epochs => Err(ResponseError::GroupIdNotFound),
            (false, _) => Err(ResponseError::IllegalGeneration),
            (_, Membership::Classic(classic)) => classic.check_committer(op, committer),
            (_, Membership::Consumer(consumer)) => {
                consumer.check_committer(committer, partitions.copied().map(Some))
            }
            (_, Membership::Streams(streams)) => {
                let tasks = partitions.map(|&id| streams.kind.task_of(op.cx.topics, id));
                streams.check_committer(committer, tasks)
            }
            (_, Membership::Share(_)) => unreachable!("it was refused"),
        }
    }
}

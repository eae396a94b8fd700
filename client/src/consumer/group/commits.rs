//! Stores a group's offsets, and looks them up.

use std::time::Duration;

use kafka_protocol::{
    ResponseError,
    messages::{
        OffsetCommitRequest, OffsetFetchRequest,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        offset_fetch_request::OffsetFetchRequestTopic,
    },
};

use super::{member::Member, protocol::NO_GENERATION};
use crate::{
    Error, GroupMetadata, PartitionOffset,
    offsets::{Key, by_topic},
};

/// The first version of OffsetCommit that takes a member epoch.
const COMMIT_WITH_EPOCH: i16 = 9;

impl Member {
    /// One attempt.
    pub async fn commit(
        &self,
        offsets: &[PartitionOffset],
        metadata: GroupMetadata,
    ) -> Result<(), Error> {
        let partition = |position: &PartitionOffset| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(position.partition)
                .with_committed_offset(position.offset)
                .with_committed_leader_epoch(position.leader_epoch)
        };
        let topics =
            by_topic(offsets, |position| &position.topic, partition).map(|(name, partitions)| {
                OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions)
            });
        let is_member = metadata.generation != NO_GENERATION;
        let request = OffsetCommitRequest::default()
            .with_group_id(metadata.group_id.into())
            .with_generation_id_or_member_epoch(metadata.generation)
            .with_member_id(metadata.member_id)
            .with_group_instance_id(metadata.instance_id.filter(|_| is_member))
            .with_topics(topics.collect());
        let mut options = self.cluster.options::<OffsetCommitRequest>();
        if !self.settings.is_classic() {
            options.newest_version = COMMIT_WITH_EPOCH;
        }
        let committing = self.coordinator.call_with(&self.cluster, options, &request, |response| {
            let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
            answers.try_for_each(|answer| Error::check(answer.error_code, None))
        });
        committing.await.map_err(|error| {
            match is_member && error.is(ResponseError::GroupIdNotFound) {
                true => Error::Rebalanced,
                false => error.of_commit(),
            }
        })
    }

    /// If this fails, the next owners read some records again.
    pub(super) async fn commit_before_rejoin(&self, timeout: Duration) {
        let offsets = self.state.borrow().offsets_to_commit.clone();
        if !offsets.is_empty() {
            let _turn = self.committing.acquire(1).await;
            let limit = ("the time for a rebalance", timeout);
            _ = self
                .cluster
                .retry(limit, async || self.commit(&offsets, self.metadata()).await)
                .await;
            self.update(|state| state.offsets_to_commit.clear());
        }
    }

    /// One attempt. An offset of -1 is none. `keys` must be sorted.
    pub async fn committed(&self, keys: &[Key]) -> Result<Vec<PartitionOffset>, Error> {
        let topics = by_topic(keys, |key| &key.0, |key| key.1).map(|(name, partitions)| {
            OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(partitions)
        });
        // The last owner may have a commit in a transaction that is still open.
        let request = OffsetFetchRequest::default()
            .with_group_id(self.coordinator.key.clone().into())
            .with_topics(Some(topics.collect()))
            .with_require_stable(true);
        let looking_up = self.coordinator.call(&self.cluster, &request, |response| {
            Error::check(response.error_code, None)?;
            let mut offsets = Vec::new();
            for topic in &response.topics {
                for answer in &topic.partitions {
                    Error::check(answer.error_code, None)?;
                    offsets.push(PartitionOffset {
                        topic: topic.name.to_string(),
                        partition: answer.partition_index,
                        offset: answer.committed_offset,
                        leader_epoch: answer.committed_leader_epoch,
                    });
                }
            }
            Ok(offsets)
        });
        looking_up.await
    }
}

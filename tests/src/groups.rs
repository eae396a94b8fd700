//! Finding coordinators, and keeping offsets with them.

use kafka_protocol::{
    ResponseError,
    messages::{
        FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        offset_fetch_request::OffsetFetchRequestTopic,
    },
};

use super::{Client, Cluster, Topic, outcome, wait_for};

impl Topic {
    /// Each topic of a test has a group of its own name.
    pub fn group(&self) -> GroupId {
        self.name.0.clone().into()
    }

    /// For partition 0, from outside the group.
    pub fn commit(&self, group: &GroupId, offset: i64) -> OffsetCommitRequest {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic =
            OffsetCommitRequestTopic::default().with_name(self.name.clone()).with_topic_id(self.id);
        OffsetCommitRequest::default()
            .with_group_id(group.clone())
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    /// For partition 0, up to version 7.
    pub fn fetch_offset(&self, group: &GroupId) -> OffsetFetchRequest {
        let topic = OffsetFetchRequestTopic::default().with_name(self.name.clone());
        OffsetFetchRequest::default()
            .with_group_id(group.clone())
            .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]))
    }
}

impl Client {
    pub fn find_coordinator(&mut self, key_type: i8, key: &str) -> Result<i32, ResponseError> {
        let request = FindCoordinatorRequest::default().with_key(key.to_owned().into());
        let found = self.call(3, &request.with_key_type(key_type));
        outcome(found.error_code, found.node_id.0)
    }

    pub fn commit(&mut self, request: &OffsetCommitRequest) -> Result<(), ResponseError> {
        outcome(self.call(9, request).topics[0].partitions[0].error_code, ())
    }

    pub fn committed(&mut self, request: &OffsetFetchRequest) -> Result<i64, ResponseError> {
        let reply = self.call(7, request);
        outcome(reply.error_code, ())?;
        let partition = &reply.topics[0].partitions[0];
        outcome(partition.error_code, partition.committed_offset)
    }

    /// Waits until this broker, the only one, coordinates the topic's group.
    pub fn await_group(&mut self, topic: &Topic) {
        wait_for("the coordinator", || {
            self.find_coordinator(0, &topic.group()).ok()?;
            self.committed(&topic.fetch_offset(&topic.group())).ok()
        });
    }
}

impl Cluster {
    /// Repeats `ask` at the coordinator until it succeeds, and gives that broker's id too.
    pub fn at_coordinator<T>(
        &self,
        (key_type, key): (i8, &str),
        mut ask: impl FnMut(&mut Client) -> Result<T, ResponseError>,
    ) -> (i32, T) {
        wait_for("a coordinator's answer", || {
            let found = self.any().find_coordinator(key_type, key).ok();
            let id = found.filter(|id| self.brokers().contains(id))?;
            Some((id, ask(&mut self.connect(id)).ok()?))
        })
    }
}

//! Partitions, and offsets in them, as consumers and transactions name them.

use std::{fmt, rc::Rc};

use kafka_protocol::protocol::StrBytes;

pub(crate) const NO_EPOCH: i32 = -1;

/// A topic's name and a partition's number.
pub(crate) type Key = (Rc<str>, i32);

/// One partition of a topic. It prints as `topic-0`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    /// The topic's name.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
}

impl TopicPartition {
    /// Partition number `partition` of `topic`.
    pub fn new(topic: &str, partition: i32) -> TopicPartition {
        TopicPartition { topic: topic.to_owned(), partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

/// A position in a partition: the offset of the next record to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionOffset {
    /// The topic's name.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// One more than the offset of the last record that is done with.
    pub offset: i64,
    /// Of that last record. It lets the next reader notice that the log was truncated.
    pub(crate) leader_epoch: i32,
}

impl PartitionOffset {
    /// The position from which reading `partition` of `topic` goes on.
    pub fn new(topic: impl Into<String>, partition: i32, offset: i64) -> PartitionOffset {
        PartitionOffset { topic: topic.into(), partition, offset, leader_epoch: NO_EPOCH }
    }
}

/// A consumer's member id and generation. With them a transaction's offsets are refused once their
/// partitions may have gone to another member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMetadata {
    pub(crate) group_id: StrBytes,
    pub(crate) instance_id: Option<StrBytes>,
    /// Empty, with generation -1, for a consumer that has not joined.
    pub(crate) member_id: StrBytes,
    pub(crate) generation: i32,
}

/// Groups neighbours of one topic, keeping their order.
pub(crate) fn by_topic<'a, T, P>(
    items: &'a [T],
    topic: fn(&T) -> &str,
    partition: impl Fn(&'a T) -> P,
) -> impl Iterator<Item = (kafka_protocol::messages::TopicName, Vec<P>)> {
    let runs = items.chunk_by(move |left, right| topic(left) == topic(right));
    runs.map(move |run| {
        (crate::cluster::topic_name(topic(&run[0])), run.iter().map(&partition).collect())
    })
}

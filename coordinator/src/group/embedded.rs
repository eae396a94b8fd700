//! The subscriptions and assignments that consumers put inside the classic protocol's messages.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::{
    messages::{
        ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName,
        consumer_protocol_assignment::TopicPartition,
    },
    protocol::{Decodable, Encodable},
};
use ringmill_core::PartitionId;
use ringmill_net::decode;

use super::records::{Partitions, by_topic};
use crate::{
    Topics,
    codec::{MAX_TEXT_BYTES, text},
};

pub const CONSUMER: &str = "consumer";
/// A later version only adds fields at the end.
const NEWEST_VERSION: i16 = 3;

pub struct Subscription {
    pub topics: BTreeSet<String>,
    pub rack: Option<String>,
    pub owned: Partitions,
}

pub fn subscription(bytes: &Bytes, known: &dyn Topics) -> Option<Subscription> {
    let read: ConsumerProtocolSubscription = decode(bytes)?;
    Some(Subscription {
        topics: read.topics.iter().map(|topic| topic.to_string()).collect(),
        rack: read
            .rack_id
            .filter(|rack| (1..=MAX_TEXT_BYTES).contains(&rack.len()))
            .map(|rack| rack.to_string()),
        owned: read
            .owned_partitions
            .iter()
            .flat_map(|it| ids(&it.topic, &it.partitions, known))
            .collect(),
    })
}

/// `None` also if it has user data, which only a custom assignor understands.
pub fn assignment(bytes: &Bytes, known: &dyn Topics) -> Option<Partitions> {
    if bytes.is_empty() {
        return Some(Partitions::new());
    }
    let read = decode::<ConsumerProtocolAssignment>(bytes)
        .filter(|it| it.user_data.as_ref().is_none_or(Bytes::is_empty))?;
    Some(
        read.assigned_partitions
            .iter()
            .flat_map(|it| ids(&it.topic, &it.partitions, known))
            .collect(),
    )
}

/// In the version of the member's `subscription`.
pub fn encode_assignment<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
    subscription: &Bytes,
    known: &dyn Topics,
) -> Bytes {
    let topic = |(id, indexes)| {
        Some(
            TopicPartition::default()
                .with_topic(text(known.name(id)?).into())
                .with_partitions(indexes),
        )
    };
    let topics = by_topic(partitions).into_iter().filter_map(topic).collect();
    let (mut bytes, version) = (BytesMut::new(), version(&mut subscription.clone()).unwrap_or(0));
    bytes.put_i16(version);
    let assignment = ConsumerProtocolAssignment::default().with_assigned_partitions(topics);
    assignment.encode(&mut bytes, version).expect("topic names are short");
    bytes.freeze()
}

fn decode<M: Decodable>(bytes: &Bytes) -> Option<M> {
    let mut bytes = bytes.clone();
    let version = version(&mut bytes)?;
    decode::request(&mut bytes, version).ok()
}

fn version(bytes: &mut Bytes) -> Option<i16> {
    bytes.try_get_i16().ok().filter(|&version| version >= 0).map(|it| it.min(NEWEST_VERSION))
}

fn ids<'a>(
    topic: &TopicName,
    indexes: &'a [i32],
    known: &dyn Topics,
) -> impl Iterator<Item = PartitionId> + use<'a> {
    let id = known.find(topic).map(|(id, _)| id);
    indexes.iter().filter_map(move |&index| Some(PartitionId { topic: id?, index }))
}

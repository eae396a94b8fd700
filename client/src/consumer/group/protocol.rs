//! The subscriptions and assignments that members pass through the coordinator, as Java lays them
//! out.

use std::{collections::BTreeSet, rc::Rc};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerProtocolAssignment, ConsumerProtocolSubscription, consumer_protocol_assignment,
        consumer_protocol_subscription,
    },
    protocol::{Decodable, Encodable},
};
use ringmill_net::decode;

use super::assignors::{Assignor, Subscription};
use crate::{
    Error,
    cluster::text,
    offsets::{Key, by_topic},
};

/// A later version only adds fields at the end.
const VERSION: i16 = 3;
pub const NO_GENERATION: i32 = -1;

/// `last` is the previous assignment and its generation. The eager sticky assignor goes by that,
/// since its members hold nothing while they join.
pub fn encode_subscription(
    assignor: Assignor,
    subscription: &Subscription,
    last: &(BTreeSet<Key>, i32),
) -> Bytes {
    let user_data = match assignor {
        Assignor::Range | Assignor::RoundRobin => None,
        Assignor::Sticky => {
            // A list of topics as in an assignment, whose null user data has the generation's
            // place.
            let mut bytes =
                BytesMut::from(&encode_assignment(&Vec::from_iter(last.0.clone()))[2..]);
            bytes.truncate(bytes.len() - size_of::<i32>());
            bytes.put_i32(last.1);
            Some(bytes.freeze())
        }
        Assignor::CooperativeSticky => Some(subscription.generation.to_be_bytes().to_vec().into()),
    };
    let owned = Vec::from_iter(subscription.owned.clone());
    let owned = by_topic(&owned, |key| &key.0, |key| key.1).map(|(name, partitions)| {
        let topic = consumer_protocol_subscription::TopicPartition::default();
        topic.with_topic(name).with_partitions(partitions)
    });
    encode(
        &ConsumerProtocolSubscription::default()
            .with_topics(subscription.topics.iter().map(|topic| text(topic)).collect())
            .with_user_data(user_data)
            .with_owned_partitions(owned.collect())
            .with_generation_id(subscription.generation),
    )
}

pub fn decode_subscription(assignor: Assignor, bytes: Bytes) -> Result<Subscription, Error> {
    let read: ConsumerProtocolSubscription = decode(bytes)?;
    let owned = read.owned_partitions.iter().flat_map(|it| keys(&it.topic, &it.partitions));
    let (mut owned, mut generation) = (owned.collect(), read.generation_id);
    // As in Java, user data that cannot be read counts as none.
    let mut user_data = read.user_data.unwrap_or_default();
    if assignor == Assignor::Sticky {
        owned = sticky_partitions(&mut user_data).unwrap_or_default();
    }
    if assignor == Assignor::Sticky || generation == NO_GENERATION {
        generation = user_data.try_get_i32().unwrap_or(NO_GENERATION);
    }
    let topics = read.topics.iter().map(|topic| topic.as_str().into()).collect();
    Ok(Subscription { topics, owned, generation })
}

fn sticky_partitions(bytes: &mut Bytes) -> Option<BTreeSet<Key>> {
    let mut owned = BTreeSet::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let topic: consumer_protocol_assignment::TopicPartition = decode::request(bytes, 0).ok()?;
        owned.extend(keys(&topic.topic, &topic.partitions));
    }
    Some(owned)
}

/// `share` must be sorted.
pub fn encode_assignment(share: &[Key]) -> Bytes {
    let topics = by_topic(share, |key| &key.0, |key| key.1).map(|(name, partitions)| {
        let topic = consumer_protocol_assignment::TopicPartition::default();
        topic.with_topic(name).with_partitions(partitions)
    });
    let assignment = ConsumerProtocolAssignment::default().with_user_data(None);
    encode(&assignment.with_assigned_partitions(topics.collect()))
}

pub fn decode_assignment(bytes: Bytes) -> Result<BTreeSet<Key>, Error> {
    if bytes.is_empty() {
        return Ok(BTreeSet::new());
    }
    let read: ConsumerProtocolAssignment = decode(bytes)?;
    Ok(read.assigned_partitions.iter().flat_map(|it| keys(&it.topic, &it.partitions)).collect())
}

fn keys(topic: &str, partitions: &[i32]) -> impl Iterator<Item = Key> {
    let topic = Rc::<str>::from(topic);
    partitions.iter().map(move |&index| (topic.clone(), index))
}

fn encode(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::from(&VERSION.to_be_bytes()[..]);
    message.encode(&mut bytes, VERSION).expect("the names of topics are short");
    bytes.freeze()
}

fn decode<M: Decodable>(mut bytes: Bytes) -> Result<M, Error> {
    let version = bytes.try_get_i16().ok().filter(|&version| version >= 0);
    let read = version.and_then(|version| decode::request(&mut bytes, version.min(VERSION)).ok());
    read.ok_or_else(|| {
        let reason = "a member of the group does not speak the consumer protocol";
        Error::broker(ResponseError::InconsistentGroupProtocol, reason)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_member_held_reaches_the_leader_under_both_sticky_assignors() {
        let owned = BTreeSet::from([("a".into(), 1), ("a".into(), 2), ("b".into(), 0)]);
        let holding =
            Subscription { topics: ["a".into()].into(), owned: owned.clone(), generation: 7 };
        let released = Subscription { owned: BTreeSet::new(), generation: 9, ..holding.clone() };
        for (assignor, sent) in
            [(Assignor::CooperativeSticky, &holding), (Assignor::Sticky, &released)]
        {
            let bytes = encode_subscription(assignor, sent, &(owned.clone(), 7));
            assert_eq!(decode_subscription(assignor, bytes).unwrap(), holding);
        }
    }
}

//! The records of `__consumer_offsets`, as Kafka 4 lays them out, so that its tools read them.
//!
//! A key starts with its type and the group's id, and a value with its version.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{BufMut, Bytes, BytesMut};
use ringmill_core::{PartitionId, TopicId};
use ringmill_net::{
    decode::DecodeError,
    wire::{Reader, Writer},
};

use crate::{
    Record,
    codec::{encode, open},
};

const OFFSET: i16 = 1;
const CLASSIC_GROUP: i16 = 2;
const GROUP_EPOCH: i16 = 3;
const MEMBER_METADATA: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET_ASSIGNMENT: i16 = 7;
const CURRENT_ASSIGNMENT: i16 = 8;

pub type Partitions = BTreeSet<PartitionId>;
/// Each with the member's epoch when it got the partition.
pub type PartitionEpochs = BTreeMap<PartitionId, i32>;
/// Each name with the member's metadata for it, the preferred first.
pub type Protocols = Vec<(String, Bytes)>;

/// One record of one group. `None` is a tombstone.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Offset(String, i32, Option<CommittedOffset>),
    Classic(Option<ClassicGroupMetadata>),
    Consumer(ConsumerChange),
}

/// A string is a member's id.
#[derive(Clone, Debug, PartialEq)]
pub enum ConsumerChange {
    /// With a hash of the subscribed topics.
    Epoch(Option<(i32, i64)>),
    /// With the time of the assignment.
    TargetEpoch(Option<(i32, i64)>),
    MemberMetadata(String, Option<MemberMetadata>),
    Target(String, Option<Partitions>),
    CurrentAssignment(String, Option<CurrentAssignment>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommittedOffset {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
    pub(super) commit_ms: i64,
    /// Set by the old requests that choose their own retention.
    pub(super) expiry_ms: Option<i64>,
    /// [`TopicId::NONE`] beside an `expiry_ms`, as no layout has both.
    pub topic: TopicId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Client {
    pub id: String,
    pub host: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClassicGroupMetadata {
    pub protocol_type: String,
    pub generation: i32,
    pub protocol: Option<String>,
    pub leader: Option<String>,
    pub state_since_ms: i64,
    pub members: Vec<ClassicMemberMetadata>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClassicMemberMetadata {
    pub id: String,
    pub instance_id: Option<String>,
    pub client: Client,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

/// What a member of a consumer group has said of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemberMetadata {
    pub instance_id: Option<String>,
    pub rack: Option<String>,
    pub client: Client,
    pub topics: BTreeSet<String>,
    /// Empty for none.
    pub pattern: String,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<String>,
    /// The session timeout and the protocols of one that uses the classic protocol.
    pub classic: Option<(i32, Protocols)>,
}

/// What a member owns now, on its way to its target assignment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CurrentAssignment {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub state: MemberState,
    pub assigned: PartitionEpochs,
    pub revoking: PartitionEpochs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemberState {
    #[default]
    Stable = 0,
    /// It must give partitions up before it gets the next epoch.
    UnrevokedPartitions = 1,
    /// Others must give partitions up before it has all of its own.
    UnreleasedPartitions = 2,
}

impl ConsumerChange {
    pub fn is_tombstone(&self) -> bool {
        use ConsumerChange::*;
        matches!(
            self,
            Epoch(None)
                | TargetEpoch(None)
                | MemberMetadata(_, None)
                | Target(_, None)
                | CurrentAssignment(_, None)
        )
    }
}

impl Change {
    pub fn encode(&self, group_id: &str) -> Record {
        let key = |kind, second: Option<&String>| {
            encode(kind, false, |out| {
                std::iter::once(group_id)
                    .chain(second.map(String::as_str))
                    .for_each(|it| out.text(it))
            })
        };
        let (key, value) = match self {
            Change::Offset(topic, partition, committed) => {
                let mut key = key(OFFSET, Some(topic));
                key.put_i32(*partition);
                (key, committed.as_ref().map(CommittedOffset::encode))
            }
            Change::Classic(group) => {
                (key(CLASSIC_GROUP, None), group.as_ref().map(ClassicGroupMetadata::encode))
            }
            Change::Consumer(change) => match change {
                ConsumerChange::Epoch(it) => (key(GROUP_EPOCH, None), it.map(encode_epoch)),
                ConsumerChange::TargetEpoch(it) => (key(TARGET_EPOCH, None), it.map(encode_epoch)),
                ConsumerChange::MemberMetadata(id, it) => {
                    (key(MEMBER_METADATA, Some(id)), it.as_ref().map(MemberMetadata::encode))
                }
                ConsumerChange::Target(id, it) => {
                    (key(TARGET_ASSIGNMENT, Some(id)), it.as_ref().map(encode_target))
                }
                ConsumerChange::CurrentAssignment(id, it) => {
                    (key(CURRENT_ASSIGNMENT, Some(id)), it.as_ref().map(CurrentAssignment::encode))
                }
            },
        };
        Record { key, value }
    }

    /// Also gives the group's id.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<(String, Change), DecodeError> {
        let (kind, mut key) = open(key, i16::MAX)?;
        let group_id = key.text()?;
        let first_flexible = if kind <= CLASSIC_GROUP { 4 } else { 0 };
        let mut value = value.map(|value| open(value, first_flexible)).transpose()?;
        let version = value.as_ref().map_or(0, |&(version, _)| version);
        let value = value.as_mut().map(|(_, reader)| reader);
        let change = match kind {
            OFFSET => Change::Offset(
                key.text()?,
                key.i32()?,
                value.map(|it| CommittedOffset::decode(it, version)).transpose()?,
            ),
            CLASSIC_GROUP => Change::Classic(value.map(ClassicGroupMetadata::decode).transpose()?),
            _ => Change::Consumer(match kind {
                GROUP_EPOCH => ConsumerChange::Epoch(value.map(decode_epoch).transpose()?),
                TARGET_EPOCH => ConsumerChange::TargetEpoch(value.map(decode_epoch).transpose()?),
                MEMBER_METADATA => ConsumerChange::MemberMetadata(
                    key.text()?,
                    value.map(MemberMetadata::decode).transpose()?,
                ),
                TARGET_ASSIGNMENT => {
                    ConsumerChange::Target(key.text()?, value.map(decode_target).transpose()?)
                }
                CURRENT_ASSIGNMENT => ConsumerChange::CurrentAssignment(
                    key.text()?,
                    value.map(CurrentAssignment::decode).transpose()?,
                ),
                _ => return Err(DecodeError::new(format!("its type, {kind}, is unknown"))),
            }),
        };
        Ok((group_id, change))
    }
}

impl CommittedOffset {
    fn encode(&self) -> BytesMut {
        let version = if self.expiry_ms.is_some() { 1 } else { 4 };
        encode(version, version == 4, |out| {
            out.bytes.put_i64(self.offset);
            if version == 4 {
                out.bytes.put_i32(self.leader_epoch);
            }
            out.text(&self.metadata);
            out.bytes.put_i64(self.commit_ms);
            match self.expiry_ms {
                Some(expiry_ms) => out.bytes.put_i64(expiry_ms),
                None => out.one_tag(0, |out| out.bytes.put_slice(&self.topic.0)),
            }
        })
    }

    fn decode(fields: &mut Reader, version: i16) -> Result<CommittedOffset, DecodeError> {
        Ok(CommittedOffset {
            offset: fields.i64()?,
            leader_epoch: if version >= 3 { fields.i32()? } else { -1 },
            metadata: fields.text()?,
            commit_ms: fields.i64()?,
            expiry_ms: (version == 1).then(|| fields.i64()).transpose()?,
            topic: first_tag(fields, Reader::id)?.unwrap_or_default(),
        })
    }
}

impl ClassicGroupMetadata {
    fn encode(&self) -> BytesMut {
        encode(3, false, |out| {
            out.text(&self.protocol_type);
            out.bytes.put_i32(self.generation);
            out.nullable_text(&self.protocol);
            out.nullable_text(&self.leader);
            out.bytes.put_i64(self.state_since_ms);
            out.array(&self.members, |out, member| {
                out.text(&member.id);
                out.nullable_text(&member.instance_id);
                member.client.encode(out);
                out.bytes.put_i32(member.rebalance_timeout_ms);
                out.bytes.put_i32(member.session_timeout_ms);
                out.blob(&member.subscription);
                out.blob(&member.assignment);
            });
        })
    }

    fn decode(fields: &mut Reader) -> Result<ClassicGroupMetadata, DecodeError> {
        let member = |fields: &mut Reader| {
            let member = ClassicMemberMetadata {
                id: fields.text()?,
                instance_id: fields.nullable_text()?,
                client: Client::decode(fields)?,
                rebalance_timeout_ms: fields.i32()?,
                session_timeout_ms: fields.i32()?,
                subscription: blob(fields)?,
                assignment: blob(fields)?,
            };
            fields.skip_tags().map(|()| member)
        };
        Ok(ClassicGroupMetadata {
            protocol_type: fields.text()?,
            generation: fields.i32()?,
            protocol: fields.nullable_text()?,
            leader: fields.nullable_text()?,
            state_since_ms: fields.i64()?,
            members: fields.array(member)?,
        })
    }
}

impl Client {
    fn encode(&self, out: &mut Writer<'_>) {
        out.text(&self.id);
        out.text(&self.host);
    }

    fn decode(fields: &mut Reader) -> Result<Client, DecodeError> {
        Ok(Client { id: fields.text()?, host: fields.text()? })
    }
}

impl MemberMetadata {
    fn encode(&self) -> BytesMut {
        encode(0, true, |out| {
            out.nullable_text(&self.instance_id);
            out.nullable_text(&self.rack);
            self.client.encode(out);
            out.array(&self.topics, |out, topic| out.text(topic));
            out.text(&self.pattern);
            out.bytes.put_i32(self.rebalance_timeout_ms);
            out.nullable_text(&self.assignor);
            let Some((session_timeout_ms, protocols)) = &self.classic else { return out.no_tags() };
            out.one_tag(0, |out| {
                let is_present = 1;
                out.bytes.put_i8(is_present);
                out.bytes.put_i32(*session_timeout_ms);
                out.array(protocols, |out, (name, metadata)| {
                    out.text(name);
                    out.blob(metadata);
                    out.no_tags();
                });
                out.no_tags();
            });
        })
    }

    fn decode(fields: &mut Reader) -> Result<MemberMetadata, DecodeError> {
        let protocol = |fields: &mut Reader| {
            let protocol = (fields.text()?, blob(fields)?);
            fields.skip_tags().map(|()| protocol)
        };
        let classic = |fields: &mut Reader| {
            let _is_present = fields.i8()?;
            Ok((fields.i32()?, fields.array(protocol)?))
        };
        Ok(MemberMetadata {
            instance_id: fields.nullable_text()?,
            rack: fields.nullable_text()?,
            client: Client::decode(fields)?,
            topics: fields.array(Reader::text)?.into_iter().collect(),
            pattern: fields.text()?,
            rebalance_timeout_ms: fields.i32()?,
            assignor: fields.nullable_text()?,
            classic: first_tag(fields, classic)?,
        })
    }
}

impl CurrentAssignment {
    fn encode(&self) -> BytesMut {
        encode(0, true, |out| {
            out.bytes.put_i32(self.epoch);
            out.bytes.put_i32(self.previous_epoch);
            out.bytes.put_i8(self.state as i8);
            for held in [&self.assigned, &self.revoking] {
                put_partitions(out, held.keys(), |out, topic, indexes| {
                    let epoch = |&index: &i32| held[&PartitionId { topic, index }];
                    out.one_tag(0, |out| {
                        out.array(indexes, |out, it| out.bytes.put_i32(epoch(it)))
                    });
                });
            }
            out.no_tags();
        })
    }

    fn decode(fields: &mut Reader) -> Result<CurrentAssignment, DecodeError> {
        Ok(CurrentAssignment {
            epoch: fields.i32()?,
            previous_epoch: fields.i32()?,
            state: match fields.i8()? {
                1 => MemberState::UnrevokedPartitions,
                2 => MemberState::UnreleasedPartitions,
                _ => MemberState::Stable,
            },
            assigned: take_partitions(fields)?,
            revoking: take_partitions(fields)?,
        })
    }
}

fn encode_epoch((epoch, detail): (i32, i64)) -> BytesMut {
    encode(0, true, |out| {
        out.bytes.put_i32(epoch);
        out.one_tag(0, |out| out.bytes.put_i64(detail));
    })
}

fn decode_epoch(fields: &mut Reader) -> Result<(i32, i64), DecodeError> {
    Ok((fields.i32()?, first_tag(fields, Reader::i64)?.unwrap_or(0)))
}

fn encode_target(target: &Partitions) -> BytesMut {
    encode(0, true, |out| {
        put_partitions(out, target, |out, _, _| out.no_tags());
        out.no_tags();
    })
}

fn decode_target(fields: &mut Reader) -> Result<Partitions, DecodeError> {
    Ok(take_partitions(fields)?.into_keys().collect())
}

/// The indexes of each topic.
pub fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> BTreeMap<TopicId, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.into_iter().for_each(|id| topics.entry(id.topic).or_default().push(id.index));
    topics
}

fn put_partitions<'a>(
    out: &mut Writer<'_>,
    partitions: impl IntoIterator<Item = &'a PartitionId>,
    put_tags: impl Fn(&mut Writer<'_>, TopicId, &[i32]),
) {
    out.array(by_topic(partitions), |out, (topic, indexes)| {
        out.bytes.put_slice(&topic.0);
        out.array(&indexes, |out, &index| out.bytes.put_i32(index));
        put_tags(out, topic, &indexes);
    });
}

fn take_partitions(fields: &mut Reader) -> Result<PartitionEpochs, DecodeError> {
    let topics = fields.array(|fields| {
        let (topic, indexes) = (fields.id()?, fields.array(Reader::i32)?);
        let epochs = first_tag(fields, |it| it.array(Reader::i32))?.unwrap_or_default();
        let ids = indexes.into_iter().map(move |index| PartitionId { topic, index });
        Ok(ids.zip(epochs.into_iter().chain(std::iter::repeat(0))))
    })?;
    Ok(topics.into_iter().flatten().collect())
}

fn first_tag<T>(
    fields: &mut Reader,
    read: impl FnOnce(&mut Reader) -> Result<T, DecodeError>,
) -> Result<Option<T>, DecodeError> {
    fields.tags()?.get_mut(&0).map(read).transpose()
}

/// A copy, which does not keep the whole record alive.
fn blob(fields: &mut Reader) -> Result<Bytes, DecodeError> {
    Ok(Bytes::copy_from_slice(&fields.blob()?.unwrap_or_default()))
}

//! The records of `__consumer_offsets`, as Kafka 4 lays them out, so that its tools read them.
//!
//! A key starts with its type and the group's id, and a value with its version.

mod consumer;
mod share;
mod streams;

use std::collections::{BTreeMap, BTreeSet};

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::streams_group_heartbeat_request::Topology;
use ringmill_core::{PartitionId, TopicId};
use ringmill_net::{
    decode::DecodeError,
    wire::{Reader, Writer},
};

pub use self::streams::{Process, Role, Task, Tasks, by_subtopology, detach};
use crate::{
    Record,
    codec::{encode, open},
    share::LedgerRecord,
};

const OFFSET: i16 = 1;
const CLASSIC_GROUP: i16 = 2;

type Decoded<T> = Result<T, DecodeError>;
/// How a value is encoded and decoded.
type Codec<T> = (fn(&T) -> BytesMut, fn(&mut Reader) -> Decoded<T>);

/// The records of a type of group in which the broker assigns: each one's key type, and its value.
struct Layout<U> {
    epoch: (i16, Codec<(i32, i64)>),
    target_epoch: i16,
    metadata: (i16, Codec<MemberMetadata>),
    target: (i16, Codec<BTreeSet<U>>),
    current: (i16, Codec<CurrentAssignment<U>>),
}

pub type Partitions = BTreeSet<PartitionId>;
pub type ConsumerChange = MemberChange<PartitionId>;
/// Each name with the member's metadata for it, the preferred first.
pub type Protocols = Vec<(String, Bytes)>;

/// One record of one group. `None` is a tombstone.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Offset(String, i32, Option<CommittedOffset>),
    Classic(Option<ClassicGroupMetadata>),
    Consumer(ConsumerChange),
    Share(MemberChange<PartitionId>),
    Ledger(PartitionId, LedgerRecord),
    Streams(MemberChange<Task>),
    Topology(Option<Topology>),
}

/// A string is a member's id.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "each lives only until it is replayed")]
pub enum MemberChange<U> {
    /// With a hash of the subscribed topics.
    Epoch(Option<(i32, i64)>),
    /// With the time of the assignment.
    TargetEpoch(Option<(i32, i64)>),
    MemberMetadata(String, Option<MemberMetadata>),
    Target(String, Option<BTreeSet<U>>),
    CurrentAssignment(String, Option<CurrentAssignment<U>>),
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

/// What a member has said of itself. Each type of group stores the fields that it uses.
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
    /// Set in a Streams group.
    pub process: Option<Process>,
}

/// What a member owns now, on its way to its target assignment.
#[derive(Clone, Debug, PartialEq)]
pub struct CurrentAssignment<U> {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub state: MemberState,
    /// Each with the member's epoch when it got it.
    pub assigned: BTreeMap<U, i32>,
    pub revoking: BTreeMap<U, i32>,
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

impl<U> Default for CurrentAssignment<U> {
    fn default() -> Self {
        let (epoch, previous_epoch, state, assigned, revoking) = Default::default();
        CurrentAssignment { epoch, previous_epoch, state, assigned, revoking }
    }
}

impl<U> MemberChange<U> {
    fn is_tombstone(&self) -> bool {
        use MemberChange::*;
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

impl<U> Layout<U> {
    fn encode(&self, group_id: &str, change: &MemberChange<U>) -> Record {
        let (kind, member, value) = match change {
            MemberChange::Epoch(it) => (self.epoch.0, None, it.as_ref().map(self.epoch.1.0)),
            MemberChange::TargetEpoch(it) => {
                (self.target_epoch, None, it.as_ref().map(encode_epoch))
            }
            MemberChange::MemberMetadata(id, it) => {
                (self.metadata.0, Some(id), it.as_ref().map(self.metadata.1.0))
            }
            MemberChange::Target(id, it) => {
                (self.target.0, Some(id), it.as_ref().map(self.target.1.0))
            }
            MemberChange::CurrentAssignment(id, it) => {
                (self.current.0, Some(id), it.as_ref().map(self.current.1.0))
            }
        };
        Record { key: encode_key(kind, group_id, member), value }
    }

    fn has(&self, kind: i16) -> bool {
        [self.epoch.0, self.target_epoch, self.metadata.0, self.target.0, self.current.0]
            .contains(&kind)
    }

    fn decode(
        &self,
        (kind, mut key): (i16, Reader),
        value: Option<&mut Reader>,
    ) -> Decoded<MemberChange<U>> {
        Ok(if kind == self.epoch.0 {
            MemberChange::Epoch(value.map(self.epoch.1.1).transpose()?)
        } else if kind == self.target_epoch {
            MemberChange::TargetEpoch(value.map(decode_epoch).transpose()?)
        } else if kind == self.metadata.0 {
            MemberChange::MemberMetadata(key.text()?, value.map(self.metadata.1.1).transpose()?)
        } else if kind == self.target.0 {
            MemberChange::Target(key.text()?, value.map(self.target.1.1).transpose()?)
        } else {
            MemberChange::CurrentAssignment(key.text()?, value.map(self.current.1.1).transpose()?)
        })
    }
}

impl Change {
    pub fn is_tombstone(&self) -> bool {
        match self {
            Change::Offset(.., it) => it.is_none(),
            Change::Classic(it) => it.is_none(),
            Change::Consumer(it) | Change::Share(it) => it.is_tombstone(),
            Change::Ledger(_, it) => it.is_tombstone(),
            Change::Streams(it) => it.is_tombstone(),
            Change::Topology(it) => it.is_none(),
        }
    }

    pub fn encode(&self, group_id: &str) -> Record {
        match self {
            Change::Offset(topic, partition, committed) => {
                let mut key = encode_key(OFFSET, group_id, Some(topic));
                key.put_i32(*partition);
                Record { key, value: committed.as_ref().map(CommittedOffset::encode) }
            }
            Change::Classic(group) => Record {
                key: encode_key(CLASSIC_GROUP, group_id, None),
                value: group.as_ref().map(ClassicGroupMetadata::encode),
            },
            Change::Consumer(change) => consumer::LAYOUT.encode(group_id, change),
            Change::Share(change) => share::LAYOUT.encode(group_id, change),
            Change::Ledger(id, record) => share::encode_ledger(group_id, *id, record),
            Change::Streams(change) => streams::LAYOUT.encode(group_id, change),
            Change::Topology(topology) => Record {
                key: encode_key(streams::TOPOLOGY, group_id, None),
                value: topology.as_ref().map(streams::encode_topology),
            },
        }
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
            share::HEAD | share::PAGE => share::decode_ledger((kind, key), value)?,
            streams::TOPOLOGY => Change::Topology(value.map(streams::decode_topology).transpose()?),
            _ if consumer::LAYOUT.has(kind) => {
                Change::Consumer(consumer::LAYOUT.decode((kind, key), value)?)
            }
            _ if share::LAYOUT.has(kind) => {
                Change::Share(share::LAYOUT.decode((kind, key), value)?)
            }
            _ if streams::LAYOUT.has(kind) => {
                Change::Streams(streams::LAYOUT.decode((kind, key), value)?)
            }
            _ => return Err(DecodeError::new(format!("its type, {kind}, is unknown"))),
        };
        Ok((group_id, change))
    }
}

fn encode_key(kind: i16, group_id: &str, second: Option<&String>) -> BytesMut {
    encode(kind, false, |out| {
        std::iter::once(group_id).chain(second.map(String::as_str)).for_each(|it| out.text(it))
    })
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
    pub fn process_id(&self) -> Option<&str> {
        self.process.as_ref().map(|it| it.id.as_str())
    }
}

impl<U> CurrentAssignment<U> {
    fn encode_epochs(&self, out: &mut Writer<'_>) {
        out.bytes.put_i32(self.epoch);
        out.bytes.put_i32(self.previous_epoch);
        out.bytes.put_i8(self.state as i8);
    }

    fn decode_epochs(fields: &mut Reader) -> Decoded<Self> {
        Ok(CurrentAssignment {
            epoch: fields.i32()?,
            previous_epoch: fields.i32()?,
            state: match fields.i8()? {
                1 => MemberState::UnrevokedPartitions,
                2 => MemberState::UnreleasedPartitions,
                _ => MemberState::Stable,
            },
            ..CurrentAssignment::default()
        })
    }
}

/// As share and Streams groups store their epoch, with no tag.
const PLAIN_EPOCH: Codec<(i32, i64)> = (
    |&(epoch, hash)| {
        encode(0, true, |out| {
            out.bytes.put_i32(epoch);
            out.bytes.put_i64(hash);
            out.no_tags();
        })
    },
    |fields| Ok((fields.i32()?, fields.i64()?)),
);

fn encode_epoch(&(epoch, detail): &(i32, i64)) -> BytesMut {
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

fn take_partitions(fields: &mut Reader) -> Decoded<BTreeMap<PartitionId, i32>> {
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

//! The records of a Streams group.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::{BufMut, BytesMut};
use kafka_protocol::{messages::streams_group_heartbeat_request::Topology, protocol::Encodable};
use ringmill_net::{
    decode,
    wire::{Reader, Writer},
};

use super::{Client, CurrentAssignment, Decoded, Layout, MemberMetadata, PLAIN_EPOCH, first_tag};
use crate::codec::{encode, open};

pub(super) const TOPOLOGY: i16 = 23;

pub(super) const LAYOUT: Layout<Task> = Layout {
    epoch: (17, PLAIN_EPOCH),
    target_epoch: 20,
    metadata: (19, (encode_member, decode_member)),
    target: (21, (encode_target, decode_target)),
    current: (22, (encode_current, decode_current)),
};

pub type Tasks = BTreeSet<Task>;

/// One partition of all of a subtopology's source topics, in one role.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    pub role: Role,
    pub subtopology: Arc<str>,
    pub partition: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Active,
    Standby,
}

/// The instance of the application that a member is a thread of.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub id: String,
    pub topology_epoch: i32,
    /// For interactive queries.
    pub endpoint: Option<(String, u16)>,
    pub tags: Vec<(String, String)>,
}

impl Task {
    pub fn in_role(&self, role: Role) -> Task {
        Task { role, ..self.clone() }
    }
}

impl Process {
    pub fn texts(&self) -> impl Iterator<Item = &String> {
        let tags = self.tags.iter().flat_map(|(key, value)| [key, value]);
        tags.chain([&self.id]).chain(self.endpoint.as_ref().map(|(host, _)| host))
    }
}

/// The partitions of each subtopology, among the tasks in `role`.
pub fn by_subtopology<'a>(
    tasks: impl IntoIterator<Item = &'a Task>,
    role: Role,
) -> BTreeMap<&'a Arc<str>, Vec<i32>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for task in tasks.into_iter().filter(|it| it.role == role) {
        all.entry(&task.subtopology).or_default().push(task.partition);
    }
    all
}

/// Kafka stores a topology as a heartbeat carries it.
pub(super) fn encode_topology(topology: &Topology) -> BytesMut {
    encode(0, true, |out| topology.encode(out.bytes, 0).expect("it was decoded from this form"))
}

pub(super) fn decode_topology(fields: &mut Reader) -> Decoded<Topology> {
    decode::response(&mut fields.bytes.split().freeze(), 0)
}

/// A copy that does not keep its request alive, with the subtopologies in the order of their ids.
pub fn detach(topology: &Topology) -> Topology {
    let copy = open(&encode_topology(topology), 0).and_then(|mut it| decode_topology(&mut it.1));
    let mut copy = copy.expect("it was just encoded");
    copy.subtopologies.sort_by(|a, b| a.subtopology_id.cmp(&b.subtopology_id));
    copy
}

fn encode_member(member: &MemberMetadata) -> BytesMut {
    let process = member.process.clone().unwrap_or_default();
    encode(0, true, |out| {
        out.nullable_text(&member.instance_id);
        out.nullable_text(&member.rack);
        member.client.encode(out);
        out.bytes.put_i32(member.rebalance_timeout_ms);
        out.bytes.put_i32(process.topology_epoch);
        out.text(&process.id);
        out.bytes.put_i8(if process.endpoint.is_some() { 1 } else { -1 });
        if let Some((host, port)) = &process.endpoint {
            out.text(host);
            out.bytes.put_u16(*port);
            out.no_tags();
        }
        out.array(&process.tags, |out, (key, value)| {
            out.text(key);
            out.text(value);
            out.no_tags();
        });
        out.no_tags();
    })
}

fn decode_member(fields: &mut Reader) -> Decoded<MemberMetadata> {
    let endpoint = |fields: &mut Reader| {
        let endpoint = (fields.text()?, fields.i16()? as u16);
        fields.skip_tags().map(|()| endpoint)
    };
    let tag = |fields: &mut Reader| {
        let tag = (fields.text()?, fields.text()?);
        fields.skip_tags().map(|()| tag)
    };
    Ok(MemberMetadata {
        instance_id: fields.nullable_text()?,
        rack: fields.nullable_text()?,
        client: Client::decode(fields)?,
        rebalance_timeout_ms: fields.i32()?,
        process: Some(Process {
            topology_epoch: fields.i32()?,
            id: fields.text()?,
            endpoint: (fields.i8()? >= 0).then(|| endpoint(fields)).transpose()?,
            tags: fields.array(tag)?,
        }),
        ..MemberMetadata::default()
    })
}

fn encode_target(target: &Tasks) -> BytesMut {
    encode(0, true, |out| {
        put_tasks(out, target, |out, _| out.no_tags());
        out.no_tags();
    })
}

fn decode_target(fields: &mut Reader) -> Decoded<Tasks> {
    Ok(take_tasks(fields)?.into_keys().collect())
}

fn encode_current(current: &CurrentAssignment<Task>) -> BytesMut {
    encode(0, true, |out| {
        current.encode_epochs(out);
        for held in [&current.assigned, &current.revoking] {
            put_tasks(out, held.keys(), |out, tasks| {
                out.one_tag(0, |out| out.array(&tasks, |out, it| out.bytes.put_i32(held[it])))
            });
        }
        out.no_tags();
    })
}

fn decode_current(fields: &mut Reader) -> Decoded<CurrentAssignment<Task>> {
    let epochs = CurrentAssignment::decode_epochs(fields)?;
    let (assigned, revoking) = (take_tasks(fields)?, take_tasks(fields)?);
    Ok(CurrentAssignment { assigned, revoking, ..epochs })
}

/// The active ones, the standbys, and the warm-up tasks, of which there are none.
fn put_tasks<'a>(
    out: &mut Writer<'_>,
    tasks: impl IntoIterator<Item = &'a Task> + Clone,
    put_tags: impl Fn(&mut Writer<'_>, Vec<Task>),
) {
    for role in [Role::Active, Role::Standby] {
        out.array(by_subtopology(tasks.clone(), role), |out, (subtopology, partitions)| {
            out.text(subtopology);
            out.array(&partitions, |out, &partition| out.bytes.put_i32(partition));
            let task = |partition| Task { role, subtopology: subtopology.clone(), partition };
            put_tags(out, partitions.into_iter().map(task).collect());
        });
    }
    out.length(Some(0));
}

fn take_tasks(fields: &mut Reader) -> Decoded<BTreeMap<Task, i32>> {
    let mut tasks = BTreeMap::new();
    for role in [Some(Role::Active), Some(Role::Standby), None] {
        fields.array(|fields| {
            let (subtopology, partitions) = (Arc::from(fields.text()?), fields.array(Reader::i32)?);
            let epochs = first_tag(fields, |it| it.array(Reader::i32))?.unwrap_or_default();
            let task = |partition| {
                Some(Task { role: role?, subtopology: Arc::clone(&subtopology), partition })
            };
            let epochs = epochs.into_iter().chain(std::iter::repeat(0));
            tasks.extend(partitions.into_iter().filter_map(task).zip(epochs));
            Ok(())
        })?;
    }
    Ok(tasks)
}

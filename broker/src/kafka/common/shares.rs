//! What ShareFetch and ShareAcknowledge have in common: the session, the acknowledgements, and the
//! reply, whose records go in by reference.
//!
//! Both need Read on the group, and on each topic.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use bytes::{BufMut, BytesMut};
use futures_util::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{ApiKey, GroupId},
    protocol::StrBytes,
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::share::Acknowledgement;
use ringmill_core::{PartitionId, ShardId};
use ringmill_net::{Insert, decode::DecodeError, wire::Writer};
use ringmill_replication::Misdirected;

use crate::{
    kafka::{
        client::Client,
        encoding::put_endpoints,
        message::{Header, Reply},
    },
    services::{
        security::Resource,
        shares::{self, Acknowledgements, Failure, Records, Session},
    },
    shard::{ByShard, Shard, TopicKey},
};

pub const OPEN_EPOCH: i32 = 0;
pub const CLOSE_EPOCH: i32 = -1;
/// A session keeps both ids. Clients send a UUID for the member's.
const MAX_MEMBER_ID_BYTES: usize = 255;
const MAX_GROUP_ID_BYTES: usize = i16::MAX as usize;
const FIRST_VERSION_WITH_RENEWAL: i16 = 2;
const MAX_STATES_PER_REQUEST: usize = 1000;

/// A first offset, a last offset, and one type for all or one for each.
pub type WireBatch<'a> = (i64, i64, &'a [i8]);

/// A reply. ShareAcknowledge has only the outcomes of acknowledgements.
#[derive(Default)]
pub struct Response {
    pub refusal: Option<Failure>,
    pub throttle_time_ms: i32,
    pub lock_timeout_ms: i32,
    pub partitions: BTreeMap<PartitionId, PartitionResponse>,
}

#[derive(Default)]
pub struct PartitionResponse {
    pub fetch_failure: Option<Failure>,
    pub acknowledge_failure: Option<Failure>,
    pub records: Records,
}

pub fn invalid(reason: &'static str) -> Failure {
    Failure::explained((ResponseError::InvalidRequest, reason))
}

/// For a request between brokers, given the number of partitions of each of its topics. All are
/// served at once, each with a copy of the group's id.
pub fn check_state_request(
    group_id: &str,
    topics: impl Iterator<Item = usize>,
) -> Result<(), DecodeError> {
    let partitions: usize = topics.map(|it| it.max(1)).sum();
    match partitions <= MAX_STATES_PER_REQUEST && group_id.len() <= MAX_GROUP_ID_BYTES {
        true => Ok(()),
        false => Err(DecodeError::new(format!(
            "it has over {MAX_STATES_PER_REQUEST} partitions, or a group id of over {MAX_GROUP_ID_BYTES} bytes"
        ))),
    }
}

/// Finds or opens the request's session, and counts the request in it.
pub fn begin(
    shard: &Shard,
    client: &mut Client,
    (group, member): (&Option<GroupId>, &Option<StrBytes>),
    epoch: i32,
) -> Result<Arc<Session>, Failure> {
    let group = group.as_ref().map_or("", |it| it.as_str());
    let member = member.as_deref().unwrap_or_default();
    if !(1..=MAX_GROUP_ID_BYTES).contains(&group.len()) {
        return Err(invalid("The group id is missing, or has over 32,767 bytes."));
    }
    client.identity.check(shard, Operation::Read, Resource::Group(group))?;
    if !(1..=MAX_MEMBER_ID_BYTES).contains(&member.len()) {
        return Err(invalid("The member id is missing, or has over 255 bytes."));
    }
    if epoch == OPEN_EPOCH {
        return Ok(client.share_sessions.open(shard, group, member)?);
    }
    let session = client.share_sessions.find(shard, group, member)?;
    if epoch != CLOSE_EPOCH {
        session.advance(epoch)?;
    }
    Ok(session)
}

/// The shard that has the partition, if the client may read it and this broker leads it.
pub fn route(shard: &Shard, client: &mut Client, id: PartitionId) -> Result<ShardId, Failure> {
    let (routes, topic) = (shard.routes.borrow(), TopicKey::Id(id.topic));
    let found = routes.find(&topic, id.index);
    let target = client.identity.authorize_topic(shard, (Operation::Read, &topic), found)?;
    match target.partition.leader == Some(shard.node.settings.node_id) {
        true => Ok(target.owner),
        false => {
            Err(Misdirected::to_leader_of(target.partition, ResponseError::NotLeaderOrFollower)
                .into())
        }
    }
}

/// Sends the acknowledgements to their owners now, ahead of any later mail. The result gives each
/// one's outcome, once it is replicated.
pub fn acknowledge<'a>(
    shard: &Rc<Shard>,
    client: &mut Client,
    (session, may_renew): (&Arc<Session>, bool),
    asked: impl Iterator<Item = (PartitionId, Vec<WireBatch<'a>>)>,
) -> impl Future<Output = Vec<(PartitionId, Result<(), Failure>)>> + 'static {
    let mut by_partition = BTreeMap::<_, Vec<_>>::new();
    asked.for_each(|(id, batches)| by_partition.entry(id).or_default().extend(batches));
    let (mut outcomes, mut by_shard) = (Vec::new(), ByShard::default());
    for (id, batches) in by_partition {
        match route(shard, client, id).and_then(|owner| Ok((owner, parse(&batches, may_renew)?))) {
            Ok((owner, all)) if !all.is_empty() => by_shard.push(owner, (id, all)),
            other => outcomes.push((id, other.map(drop))),
        }
    }
    let ask = |(owner, partitions): (_, Vec<(PartitionId, Acknowledgements)>)| {
        let session = session.clone();
        client.affinity.note(owner, 0);
        shard.ask(owner, move |owner| {
            join_all(partitions.into_iter().map(|one| {
                let (id, stored) = (one.0, shares::acknowledge(&owner, &session, one));
                async move { (id, stored.await) }
            }))
        })
    };
    let answers = join_all(by_shard.0.into_iter().map(ask));
    async move {
        outcomes.extend(answers.await.into_iter().flatten());
        outcomes
    }
}

fn parse(batches: &[WireBatch<'_>], may_renew: bool) -> Result<Acknowledgements, Failure> {
    let (mut all, mut next) = (Acknowledgements::new(), 0);
    for &(first, last, types) in batches {
        if first < next || last < first || last == i64::MAX {
            return Err(invalid("Acknowledgement batches must be in order, and must not overlap."));
        }
        next = last + 1;
        if types.len() != 1 && types.len() as i64 != next - first {
            return Err(invalid("An acknowledgement batch has one type, or one for each offset."));
        }
        let mut start = first;
        for run in types.chunk_by(i8::eq) {
            let end = if types.len() == 1 { next } else { start + run.len() as i64 };
            let acknowledgement = match run[0] {
                0 => Acknowledgement::Gap,
                1 => Acknowledgement::Accept,
                2 => Acknowledgement::Release,
                3 => Acknowledgement::Reject,
                4 if may_renew => Acknowledgement::Renew,
                4 => return Err(invalid("A request that renews a lock must set IsRenewAck.")),
                _ => return Err(invalid("There is no such type of acknowledgement.")),
            };
            all.push((std::mem::replace(&mut start, end)..end, acknowledgement));
        }
    }
    Ok(all)
}

impl Response {
    pub fn new(shard: &Shard, session: &Session) -> Response {
        let image = shard.image_ref();
        let duration = shard.node.settings.lock_duration(image.group_configs(&session.group));
        Response { lock_timeout_ms: duration.as_millis() as i32, ..Response::default() }
    }

    pub fn refused(refusal: Failure) -> Response {
        Response { refusal: Some(refusal), ..Response::default() }
    }

    pub fn note_acknowledged(&mut self, outcomes: Vec<(PartitionId, Result<(), Failure>)>) {
        for (id, outcome) in outcomes {
            self.partitions.entry(id).or_default().acknowledge_failure = outcome.err();
        }
    }

    pub fn encode(self, shard: &Shard, client: &Client, header: Header) -> Reply {
        let is_fetch = header.key == ApiKey::ShareFetch;
        let mut head = BytesMut::with_capacity(64 * (1 + self.partitions.len()));
        let (out, mut records) = (&mut Writer { bytes: &mut head, is_flexible: true }, Vec::new());
        out.response_header(header.correlation_id);
        out.bytes.put_i32(self.throttle_time_ms);
        put_failure(out, self.refusal);
        if is_fetch || header.version >= FIRST_VERSION_WITH_RENEWAL {
            out.bytes.put_i32(self.lock_timeout_ms);
        }
        let (mut partitions, mut leaders) = (Vec::from_iter(self.partitions), BTreeSet::new());
        out.length(Some(partitions.chunk_by(|a, b| a.0.topic == b.0.topic).count()));
        for of_topic in partitions.chunk_by_mut(|a, b| a.0.topic == b.0.topic) {
            out.bytes.put_slice(&of_topic[0].0.topic.0);
            out.array(of_topic, |out, (id, it)| {
                out.bytes.put_i32(id.index);
                if is_fetch {
                    put_failure(out, it.fetch_failure);
                }
                put_failure(out, it.acknowledge_failure);
                let failures = [it.fetch_failure, it.acknowledge_failure].into_iter().flatten();
                let leader = failures.filter_map(|it| it.cause.leader).next();
                leaders.extend(leader.map(|(id, _)| id));
                out.bytes.put_i32(leader.map_or(-1, |(id, _)| id.0));
                out.bytes.put_i32(leader.map_or(-1, |(_, epoch)| epoch.0));
                out.no_tags();
                if is_fetch {
                    put_records(out, &mut it.records, &mut records);
                }
                out.no_tags();
            });
            out.no_tags();
        }
        put_endpoints(out, &leaders, &shard.image_ref(), &client.listener);
        out.no_tags();
        Reply { head, records }
    }
}

fn put_failure(out: &mut Writer<'_>, failure: Option<Failure>) {
    out.bytes.put_i16(failure.map_or(0, |it| it.cause.error.code()));
    out.string(failure.and_then(|it| it.message).map(str::as_bytes));
}

fn put_records(out: &mut Writer<'_>, records: &mut Records, inserts: &mut Vec<(usize, Insert)>) {
    out.length(Some(records.bytes));
    let at = out.bytes.len();
    inserts.extend(records.slices.drain(..).map(|slice| (at, slice.into())));
    out.array(&records.acquired, |out, it| {
        out.bytes.put_i64(it.offsets.start);
        out.bytes.put_i64(it.offsets.end - 1);
        out.bytes.put_i16(it.count.into());
        out.no_tags();
    });
}

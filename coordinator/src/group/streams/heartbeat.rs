//! StreamsGroupHeartbeat: joining with a topology, staying and leaving.

use std::{hash::Hasher, sync::Arc, time::Duration};

use kafka_protocol::{
    ResponseError,
    messages::{
        StreamsGroupHeartbeatRequest as Request, StreamsGroupHeartbeatResponse as Response,
        streams_group_heartbeat_request::{TopicInfo, Topology},
        streams_group_heartbeat_response::{
            Endpoint, EndpointToPartitions, Status, TaskIds, TopicPartition,
        },
    },
    protocol::{Encodable, StrBytes},
};

use super::{
    StreamsGroup,
    topology::{self, StatusCode},
    topology_bytes,
};
use crate::{
    Context, MemoryGrowth, Topics,
    codec::text,
    group::{
        Group, GroupSettings, Groups, Membership, Operation,
        memory::NAME_BYTES,
        reconciler::{Beat, JOIN, LEAVE, LEAVE_STATIC, Member, Refusal, check_ids, require},
        records::{
            Change, Client, MemberMetadata, Process, Role, Task, Tasks, by_subtopology, detach,
        },
        settings::{GroupType, INITIAL_DELAY_KEY},
    },
};

/// How often a member reports its changelog offsets. They only serve warm-up tasks, and none is
/// assigned.
const TASK_OFFSET_INTERVAL_MS: i32 = 60_000;

/// Also gives the internal topics that are to be created, each with its number of partitions.
pub fn heartbeat(
    groups: &mut Groups,
    cx: &Context,
    client: Client,
    request: &Request,
) -> (Response, Vec<TopicInfo>) {
    let outcome = check(&groups.settings, cx, request).and_then(|()| {
        groups.with_group(cx, &request.group_id, |group, op| {
            let group = as_streams(group, op, request)?;
            let response = beat(group, op, client, request)?;
            let stays = response.member_epoch >= JOIN;
            Ok((response, if stays { missing_topics(group, cx.topics) } else { Vec::new() }))
        })
    });
    outcome.unwrap_or_else(|(error, reason)| {
        let response = Response::default().with_error_code(error.code());
        (response.with_error_message(Some(reason.into())), Vec::new())
    })
}

pub fn growth_by_heartbeat(groups: &Groups, request: &Request) -> MemoryGrowth {
    let own = own_texts(request).map(|it| 2 * (NAME_BYTES + it.len())).sum::<usize>();
    let bytes = own + request.topology.as_ref().map_or(0, topology_bytes);
    let member = (&*request.member_id, request.instance_id.as_deref());
    groups.growth_by_member(&request.group_id, member, bytes)
}

fn own_texts(request: &Request) -> impl Iterator<Item = &StrBytes> {
    let tags = request.client_tags.iter().flatten().flat_map(|it| [&it.key, &it.value]);
    tags.chain(&request.process_id).chain(request.user_endpoint.iter().map(|it| &it.host))
}

/// What can be checked without the group.
fn check(settings: &GroupSettings, cx: &Context, request: &Request) -> Result<(), Refusal> {
    if !settings.has_streams_protocol {
        let reason = "group.coordinator.rebalance.protocols lacks streams.";
        return Err((ResponseError::UnsupportedVersion, reason));
    }
    let ids = [Some(&*request.group_id), request.instance_id.as_ref(), request.rack_id.as_ref()];
    let subtopologies = request.topology.iter().flat_map(|it| &it.subtopologies);
    let texts = subtopologies.map(|it| &it.subtopology_id).chain([&request.member_id]);
    check_ids(ids, texts.chain(own_texts(request)))?;
    require(!request.member_id.trim().is_empty(), "The member id is empty.")?;
    let lists = [&request.active_tasks, &request.standby_tasks, &request.warmup_tasks];
    require(
        lists.iter().all(|it| it.is_some() == lists[0].is_some()),
        "A request names its tasks in all roles, or in none.",
    )?;
    match (request.member_epoch, &request.topology) {
        (JOIN, Some(topology)) => {
            require(
                request.rebalance_timeout_ms != -1,
                "The first request needs a rebalance timeout.",
            )?;
            require(
                lists.iter().all(|it| it.as_ref().is_some_and(Vec::is_empty)),
                "The first request must own no tasks.",
            )?;
            let fits = topology.compute_size(0).is_ok_and(|it| it <= cx.max_batch_bytes);
            require(fits, "The topology is larger than max.message.bytes of __consumer_offsets.")?;
            topology::check(topology)
        }
        (JOIN, None) | (_, Some(_)) => {
            require(false, "The first request, and no other, has a topology.")
        }
        (LEAVE_STATIC, None) => {
            require(request.instance_id.is_some(), "Only a static member can leave for a while.")
        }
        (epoch, None) => require(epoch >= LEAVE, "The member epoch is invalid."),
    }
}

/// A classic group without members becomes a Streams group, and keeps its offsets.
fn as_streams<'a>(
    group: &'a mut Group,
    op: &mut Operation,
    request: &Request,
) -> Result<&'a mut StreamsGroup, Refusal> {
    if let Membership::Classic(classic) = &mut group.membership
        && classic.is_empty()
    {
        if request.member_epoch != JOIN {
            // A member that has been removed rejoins on this error, and gives up on the other.
            return Err((ResponseError::UnknownMemberId, "There is no such Streams group."));
        }
        classic.dismiss_all(op, ResponseError::RebalanceInProgress);
        group.delete_membership(op);
        group.membership = Membership::Streams(Box::default());
    }
    match &mut group.membership {
        Membership::Streams(streams) => Ok(streams),
        _ => Err((ResponseError::GroupIdNotFound, GroupType::Streams.mismatch_message())),
    }
}

fn beat(
    group: &mut StreamsGroup,
    op: &mut Operation,
    client: Client,
    request: &Request,
) -> Result<Response, Refusal> {
    let (id, epoch, owned) =
        (request.member_id.as_str(), request.member_epoch, owned_tasks(request));
    let beat =
        Beat { id, epoch, instance_id: request.instance_id.as_deref(), owned: owned.as_ref() };
    if let Some(topology) = &request.topology {
        take_topology(group, op, detach(topology))?;
    }
    if group.is_empty() && epoch == JOIN {
        let delay_ms = op.own(INITIAL_DELAY_KEY).unwrap_or(op.settings.streams_initial_delay_ms);
        group.kind.delayed_until = Some(op.cx.now + Duration::from_millis(delay_ms as u64));
        group.kind.stopper = None;
    }
    let stays = group.receive(op, &beat)?;
    if request.shutdown_application {
        group.kind.stopper.get_or_insert_with(|| id.to_owned());
    }
    let response = Response::default().with_member_id(text(id)).with_status(Some(Vec::new()));
    if !stays {
        return Ok(response.with_member_epoch(epoch));
    }

    let metadata = updated_metadata(group.members.get(id).map(|it| &it.metadata), client, request);
    let has_news = group.advance(op, &beat, metadata);
    let (endpoints_epoch, member) = (endpoints_epoch(group, op.cx.topics), &group.members[id]);
    let assigned = &member.current.assigned;
    // A client names its tasks again after an error, and may then have missed a reply.
    let sends_tasks = has_news || owned.is_some_and(|it| !it.iter().eq(assigned.keys()));
    let tasks = |role| {
        let ids = by_subtopology(assigned.keys(), role).into_iter().map(|(id, partitions)| {
            TaskIds::default().with_subtopology_id(text(id)).with_partitions(partitions)
        });
        ids.collect()
    };
    let sends_endpoints = request.endpoint_information_epoch != endpoints_epoch;
    Ok(response
        .with_member_epoch(member.current.epoch)
        .with_heartbeat_interval_ms(op.heartbeat_interval_ms(GroupType::Streams))
        .with_task_offset_interval_ms(TASK_OFFSET_INTERVAL_MS)
        .with_status(Some(statuses(group, member)))
        .with_active_tasks(sends_tasks.then(|| tasks(Role::Active)))
        .with_standby_tasks(sends_tasks.then(|| tasks(Role::Standby)))
        .with_warmup_tasks(sends_tasks.then(Vec::new))
        .with_endpoint_information_epoch(endpoints_epoch)
        .with_partitions_by_user_endpoint(sends_endpoints.then(|| endpoints(group, op.cx.topics))))
}

/// The first member's topology is the group's for good.
fn take_topology(
    group: &mut StreamsGroup,
    op: &mut Operation,
    new: Topology,
) -> Result<(), Refusal> {
    match &group.kind.topology {
        Some(own) => require(
            *own == new || own.epoch > new.epoch,
            "The group has another topology; delete the group, or use a new application.id.",
        ),
        None => {
            op.append(&Change::Topology(Some(new.clone())));
            group.kind.set_topology(Some(new));
            Ok(())
        }
    }
}

fn owned_tasks(request: &Request) -> Option<Tasks> {
    let lists = [
        (Role::Active, request.active_tasks.as_ref()?),
        (Role::Standby, request.standby_tasks.as_ref()?),
    ];
    let all = lists.into_iter().flat_map(|(role, list)| list.iter().map(move |ids| (role, ids)));
    let tasks = all.flat_map(|(role, ids)| {
        let id = Arc::<str>::from(&*ids.subtopology_id);
        ids.partitions.iter().map(move |&partition| Task {
            role,
            subtopology: id.clone(),
            partition,
        })
    });
    Some(tasks.collect())
}

/// An absent field is unchanged. `None` if all are, which spares a usual heartbeat the copy.
fn updated_metadata(
    known: Option<&MemberMetadata>,
    client: Client,
    request: &Request,
) -> Option<MemberMetadata> {
    let is_bare = own_texts(request).next().is_none()
        && request.rack_id.is_none()
        && request.rebalance_timeout_ms == -1;
    if is_bare && known.is_some_and(|it| it.client == client) {
        return None;
    }
    let old = known.cloned().unwrap_or_default();
    let (process, owned) = (old.process.unwrap_or_default(), |it: &StrBytes| it.to_string());
    let tags = request
        .client_tags
        .as_ref()
        .map(|all| all.iter().map(|it| (owned(&it.key), owned(&it.value))).collect());
    let endpoint = request.user_endpoint.as_ref().map(|it| (owned(&it.host), it.port));
    Some(MemberMetadata {
        instance_id: request.instance_id.as_ref().map(owned).or(old.instance_id),
        rack: request.rack_id.as_ref().map(owned).or(old.rack),
        client,
        rebalance_timeout_ms: Some(request.rebalance_timeout_ms)
            .filter(|&it| it != -1)
            .unwrap_or(old.rebalance_timeout_ms),
        process: Some(Process {
            id: request.process_id.as_ref().map_or(process.id, owned),
            topology_epoch: request.topology.as_ref().map_or(process.topology_epoch, |it| it.epoch),
            endpoint: endpoint.or(process.endpoint.filter(|_| request.member_epoch != JOIN)),
            tags: tags.unwrap_or(process.tags),
        }),
        ..MemberMetadata::default()
    })
}

fn statuses(group: &StreamsGroup, member: &Member<Task>) -> Vec<Status> {
    let (this, own) = (&group.kind, member.metadata.process.as_ref().map(|it| it.topology_epoch));
    let stale =
        own.zip(this.topology.as_ref()).filter(|(own, it)| *own < it.epoch).map(|(own, it)| {
            let detail =
                format!("The member has topology epoch {own}, and the group {}.", it.epoch);
            (StatusCode::StaleTopology, detail)
        });
    let delayed = this.delayed_until.map(|_| {
        (StatusCode::AssignmentDelayed, format!("The group waits for {INITIAL_DELAY_KEY}."))
    });
    let stopped = this.stopper.as_ref().map(|id| {
        let id = &id[..id.floor_char_boundary(256)];
        (
            StatusCode::ShutdownApplication,
            format!("Member {id} has asked the application to shut down."),
        )
    });
    let all = [stale, this.configured.problem.clone(), delayed, stopped].into_iter().flatten();
    all.map(|(code, detail)| {
        Status::default().with_status_code(code as i8).with_status_detail(text(&detail))
    })
    .collect()
}

fn missing_topics(group: &StreamsGroup, known: &dyn Topics) -> Vec<TopicInfo> {
    let this = &group.kind;
    let lacks_some =
        matches!(this.configured.problem, Some((StatusCode::MissingInternalTopics, _)));
    let all = this.topology.iter().filter(|_| lacks_some).flat_map(topology::internal_topics);
    let sized = |it: &TopicInfo| {
        it.clone().with_partitions(this.configured.internal_sizes[it.name.as_str()])
    };
    all.filter(|it| known.find(&it.name).is_none()).map(sized).collect()
}

/// A hash of the endpoints, so that it needs no record and is the same after a failover. It is
/// zero, as a new member's is, while there are none.
fn endpoints_epoch(group: &mut StreamsGroup, known: &dyn Topics) -> i32 {
    if let Some((_, epoch)) = group.kind.endpoints_epoch.filter(|it| it.0 == group.revision) {
        return epoch;
    }
    let (all, mut bytes) = (endpoints(group, known), Vec::new());
    all.iter().for_each(|it| it.encode(&mut bytes, 0).expect("its strings were checked"));
    let mut hasher = siphasher::sip::SipHasher13::new();
    hasher.write(&bytes);
    let epoch = if all.is_empty() { 0 } else { (hasher.finish() >> 33) as i32 | 1 };
    group.kind.endpoints_epoch = Some((group.revision, epoch));
    epoch
}

/// Which member has the state of which partitions, for interactive queries.
fn endpoints(group: &StreamsGroup, known: &dyn Topics) -> Vec<EndpointToPartitions> {
    let subtopologies = group.kind.topology.as_ref().map_or(&[][..], |it| &it.subtopologies);
    let partitions = |member: &Member<Task>, role| {
        let mut all = Vec::new();
        for (id, tasks) in by_subtopology(member.current.assigned.keys(), role) {
            let found = subtopologies.binary_search_by(|it| it.subtopology_id.as_str().cmp(id));
            for name in found.into_iter().flat_map(|at| topology::sources(&subtopologies[at])) {
                let size = known.find(name).map_or(0, |it| it.1);
                let own = tasks.iter().copied().filter(|&it| it < size).collect();
                all.push(
                    TopicPartition::default().with_topic(text(name).into()).with_partitions(own),
                );
            }
        }
        all.retain(|it| !it.partitions.is_empty());
        all
    };
    let of_member = |member: &Member<Task>| {
        let (host, port) = member.metadata.process.as_ref()?.endpoint.as_ref()?;
        let entry = EndpointToPartitions::default()
            .with_user_endpoint(Endpoint::default().with_host(text(host)).with_port(*port))
            .with_active_partitions(partitions(member, Role::Active));
        Some(entry.with_standby_partitions(partitions(member, Role::Standby)))
    };
    group.members.values().filter_map(of_member).collect()
}

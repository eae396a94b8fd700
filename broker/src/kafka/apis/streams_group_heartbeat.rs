//! StreamsGroupHeartbeat: membership and assignment in a Streams group (KIP-1071). It also creates
//! the topology's internal topics, as far as the member may create topics.

use std::rc::Rc;

use kafka_protocol::{
    ResponseError,
    messages::{
        StreamsGroupHeartbeatRequest, StreamsGroupHeartbeatResponse,
        streams_group_heartbeat_request::TopicInfo,
    },
};
use ringmill_config::Excerpt;
use ringmill_controller::{NewTopic, Refusal, check_topic_name, metadata::acls::Operation};
use ringmill_coordinator::group::{
    Groups,
    streams::{self, StatusCode},
};
use ringmill_core::summary::Listing;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::{
            groups::{bare, check_upgraded},
            mutation_quota::{self, Enforcement},
            per_topic, topic_creation,
        },
        context::{ClusterContext, CoordinatorContext},
    },
    services::{
        coordinator_host::CoordinatorShard,
        coordinators::is_internal,
        security::{Access, Resource},
    },
    wire,
};

declare_api! {
    request: StreamsGroupHeartbeatRequest,
    versions: 0..=1,
    authorize: authorize,
    handle: handle,
}

/// The rest are created with the next heartbeats.
const MAX_TOPICS_AT_ONCE: usize = 100;

fn authorize<'a>(
    request: &mut StreamsGroupHeartbeatRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, StreamsGroupHeartbeatResponse> {
    let mut topics = request.topology.iter().flat_map(streams::all_topics);
    let allowed =
        (access.check(Operation::Read, Resource::Group(&request.group_id))).and_then(|()| {
            topics.try_for_each(|name| access.check(Operation::Describe, Resource::Topic(name)))
        });
    all_or_nothing(allowed, |code| StreamsGroupHeartbeatResponse::default().with_error_code(code))
}

async fn handle(
    (cluster, context): &(ClusterContext<'_>, CoordinatorContext<'_>),
    request: StreamsGroupHeartbeatRequest,
) -> StreamsGroupHeartbeatResponse {
    let (mut response, missing) = match beat(context, request).await {
        Ok(outcome) => outcome,
        Err(refusal) => {
            let (code, message) = wire::error(Some(refusal));
            return StreamsGroupHeartbeatResponse::default()
                .with_error_code(code)
                .with_error_message(message);
        }
    };
    let problems = create(cluster, context, missing).await;
    for status in response.status.iter_mut().flatten().filter(|_| !problems.is_empty()) {
        if status.status_code == StatusCode::MissingInternalTopics as i8 {
            let detail =
                format!("{} They cannot be created: {problems}", status.status_detail.as_str());
            status.status_detail = wire::text(detail);
        }
    }
    response
}

async fn beat(
    context: &CoordinatorContext<'_>,
    request: StreamsGroupHeartbeatRequest,
) -> Result<(StreamsGroupHeartbeatResponse, Vec<TopicInfo>), Refusal> {
    check_upgraded(&context.image())?;
    let is_barred = |name: &&str| check_topic_name(name).is_err() || is_internal(name);
    if let Some(name) = request.topology.iter().flat_map(streams::all_topics).find(is_barred) {
        let message = format!("A topology cannot have a topic named {}.", Excerpt(name));
        return Err(Refusal::new(ResponseError::StreamsInvalidTopology, message));
    }
    let (client, group_id) = (context.member_client(), request.group_id.clone());
    let admission = context.admission_class(Some((&group_id, &request.member_id)));
    let beat = async move |coordinator: Rc<CoordinatorShard<Groups>>| {
        coordinator
            .check_memory(admission, |groups| streams::growth_by_heartbeat(groups, &request))?;
        coordinator.decide(|groups, cx| Ok(streams::heartbeat(groups, cx, client, &request))).await
    };
    context.on_coordinator(&group_id, beat).await.map_err(bare)
}

/// Gives what has gone wrong.
async fn create(
    cluster: &ClusterContext<'_>,
    context: &CoordinatorContext<'_>,
    missing: Vec<TopicInfo>,
) -> Listing {
    let (mut problems, mut wanted) = (Listing::default(), Vec::new());
    for (topic, _) in
        per_topic::distinct(missing, |a, b| a.name.cmp(&b.name)).take(MAX_TOPICS_AT_ONCE)
    {
        match new_topic(cluster, context, &topic) {
            Ok(new) => wanted.push(new),
            Err(problem) => problems.push(format_args!("{}: {problem}", topic.name.as_str())),
        }
    }
    if !wanted.is_empty() {
        let names = Vec::from_iter(wanted.iter().map(|it| it.name.clone()));
        let checked = (wanted.into_iter().map(Ok).collect(), Enforcement::Strict);
        let cost = |new: &NewTopic| topic_creation::added_partitions(cluster, new);
        let ask = |topics| topic_creation::create(cluster, topics, false);
        let outcomes =
            cluster.with_short_timeout(mutation_quota::submit(cluster, checked, cost, ask)).await;
        for (name, outcome) in names.iter().zip(outcomes.unwrap_or_default().0) {
            if let Some(refusal) =
                outcome.err().filter(|it| it.error != ResponseError::TopicAlreadyExists)
            {
                problems.push(format_args!("{name}: {}", refusal.message));
            }
        }
    }
    problems
}

fn new_topic(
    cluster: &ClusterContext<'_>,
    context: &CoordinatorContext<'_>,
    topic: &TopicInfo,
) -> Result<NewTopic, String> {
    let may_create = |resource| context.may(Operation::Create, resource);
    if !may_create(Resource::Cluster) && !may_create(Resource::Topic(&topic.name)) {
        return Err("the member lacks the Create permission".to_owned());
    }
    let configs = topic.topic_configs.iter().map(|it| (it.key.as_str(), Some(it.value.as_str())));
    Ok(NewTopic {
        name: topic.name.to_string(),
        partitions: topic.partitions,
        replication_factor: match topic.replication_factor {
            ..=0 => cluster.settings.topics.default_replication_factor,
            chosen => chosen,
        },
        assignments: Vec::new(),
        configs: topic_creation::check_overrides(&cluster.settings, configs)?.into_iter().collect(),
    })
}

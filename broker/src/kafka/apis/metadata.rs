//! Metadata: the brokers, and where each partition is. It also creates topics on first use.

use std::{collections::BTreeSet, sync::Arc};

use kafka_protocol::{
    ResponseError,
    messages::{
        MetadataRequest, MetadataResponse, TopicName,
        metadata_request::MetadataRequestTopic,
        metadata_response::{
            MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
        },
    },
};
use ringmill_controller::{
    NewTopic, check_topic_name,
    metadata::{Partition, Topic, acls::Operation},
};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{
            Authorized, amend, check_cluster_or_topic, narrow_cluster_operations, remove_denied,
        },
        common::{
            mutation_quota::{self, Enforcement},
            per_topic::{MAX_CHANGED_TOPICS, distinct},
            topic_creation,
        },
        context::ClusterContext,
    },
    services::{
        coordinators::{self, is_internal},
        security::{Access, Resource},
    },
    wire,
};

declare_api! {
    request: MetadataRequest,
    versions: 0..=13,
    authorize: authorize,
    handle: handle,
}

/// Versions 10 and 11 have the field for a topic id, but may not use it.
const FIRST_VERSION_WITH_IDS: i16 = 12;

fn authorize<'a>(
    request: &mut MetadataRequest,
    access: &'a Access<'a>,
    version: i16,
) -> Authorized<'a, MetadataResponse> {
    let wants_all = request.topics.as_ref().is_none_or(|topics| version == 0 && topics.is_empty());
    let creates = request.allow_auto_topic_creation && access.settings.topics.auto_create;
    let check = |wanted: &MetadataRequestTopic| match &wanted.name {
        Some(name) if wanted.topic_id.is_nil() => {
            access.check(Operation::Describe, Resource::Topic(name))?;
            let is_new = creates && access.image.topic(name).is_none();
            if is_new {
                check_cluster_or_topic(access, Operation::Create, Operation::Create, name)
            } else {
                Ok(())
            }
        }
        _ => (access.image.topic_by_id(wanted.topic_id.into())).map_or(Ok(()), |topic| {
            access.check(Operation::Describe, Resource::Topic(&topic.name))
        }),
    };
    let refuse = |wanted: MetadataRequestTopic, code| {
        let name = wanted.name.or((version < 12).then(TopicName::default));
        MetadataResponseTopic::default()
            .with_name(name)
            .with_topic_id(wanted.topic_id)
            .with_error_code(code)
    };
    let refused =
        request.topics.as_mut().map_or(Vec::new(), |topics| remove_denied(topics, check, refuse));
    // In version 0, a list that has become empty asks for everything.
    let has_none_left = !wants_all && request.topics.as_ref().is_some_and(Vec::is_empty);
    amend(move |response: &mut MetadataResponse| {
        response.topics.retain_mut(|topic| {
            let resource = Resource::Topic(topic.name.as_ref().map_or("", |name| name));
            access.narrow(&mut topic.topic_authorized_operations, resource);
            !has_none_left && (!wants_all || access.may(Operation::Describe, resource))
        });
        response.topics.extend(refused);
        narrow_cluster_operations(access, &mut response.cluster_authorized_operations);
    })
}

pub(super) async fn handle(
    context: &ClusterContext<'_>,
    request: MetadataRequest,
) -> MetadataResponse {
    // Version 0 has no null list, and asks for every topic with an empty one.
    let mut topics = match request.topics.filter(|wanted| context.version > 0 || !wanted.is_empty())
    {
        None => Vec::from_iter(context.image.topics().map(|topic| describe(context, topic))),
        Some(wanted) => {
            let mut pending = BTreeSet::new();
            if request.allow_auto_topic_creation
                && context.settings.topics.auto_create
                && wanted.len() <= MAX_CHANGED_TOPICS
            {
                context.with_short_timeout(create_unknown(context, &wanted, &mut pending)).await;
            }
            distinct(wanted, |a, b| identity(a).cmp(&identity(b)))
                .map(|(wanted, _)| look_up(context, wanted, &pending))
                .collect()
        }
    };
    if request.include_topic_authorized_operations {
        for topic in &mut topics {
            topic.topic_authorized_operations = wire::ALL_TOPIC_OPERATIONS;
        }
    }
    let brokers = context.brokers().map(|(broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id.0.into())
            .with_host(wire::text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_ref().map(wire::text))
    });
    let mut response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(wire::text(context.image.reported_cluster_id())))
        .with_controller_id(context.nominal_controller())
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = wire::ALL_CLUSTER_OPERATIONS;
    }
    response
}

/// An id overrules a name, so one id under many names is one topic.
fn identity(wanted: &MetadataRequestTopic) -> (uuid::Uuid, Option<&str>) {
    let name = wanted.name.as_ref().filter(|_| wanted.topic_id.is_nil());
    (wanted.topic_id, name.map(|name| name.as_str()))
}

fn look_up(
    context: &ClusterContext<'_>,
    wanted: MetadataRequestTopic,
    pending: &BTreeSet<String>,
) -> MetadataResponseTopic {
    let failed = |error: ResponseError, name| {
        MetadataResponseTopic::default()
            .with_error_code(error.code())
            .with_name(name)
            .with_topic_id(wanted.topic_id)
    };
    match wanted.name {
        Some(name) if wanted.topic_id.is_nil() => match context.image.topic(&name) {
            Some(topic) => describe(context, topic),
            // This request may have created it.
            None => match (context.latest_image)().topic(&name) {
                Some(topic) => describe(context, topic),
                // Some clients take an unknown topic for final, and would never ask again.
                None if pending.contains(name.as_str()) => {
                    failed(ResponseError::LeaderNotAvailable, Some(name))
                }
                None => failed(wire::missing_topic_error(&name), Some(name)),
            },
        },
        name if context.version < FIRST_VERSION_WITH_IDS => {
            failed(ResponseError::InvalidRequest, Some(name.unwrap_or_default()))
        }
        _ => match context.image.topic_by_id(wanted.topic_id.into()) {
            Some(topic) => describe(context, topic),
            None => failed(ResponseError::UnknownTopicId, None),
        },
    }
}

fn describe(context: &ClusterContext<'_>, topic: &Topic) -> MetadataResponseTopic {
    let describe_partition = |(partition, index): (&Arc<Partition>, i32)| {
        let (leader, error_code) = context.leader_of(partition);
        MetadataResponsePartition::default()
            .with_error_code(error_code)
            .with_partition_index(index)
            .with_leader_id(leader)
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(wire::brokers(&partition.replicas))
            .with_isr_nodes(wire::brokers(&partition.isr))
            .with_offline_replicas(context.offline_replicas(partition))
    };
    MetadataResponseTopic::default()
        .with_name(Some(wire::topic_name(&topic.name)))
        .with_topic_id(topic.id.into())
        .with_is_internal(is_internal(&topic.name))
        .with_partitions(topic.partitions.iter().zip(0..).map(describe_partition).collect())
}

/// Leaves in `pending` the topics that a later request is to find or create, also if it is dropped.
async fn create_unknown(
    context: &ClusterContext<'_>,
    wanted: &[MetadataRequestTopic],
    pending: &mut BTreeSet<String>,
) {
    // The controller refuses a request for too many partitions. The rest come with the retry.
    const PARTITIONS_AT_ONCE: usize = 1000;
    let (settings, now_ms) = (&context.settings, context.runtime.wall_clock_ms());
    let was_refused =
        |name: &str| (context.latest_image)().refused_topics().bars_auto_creation(name, now_ms);
    let unknown = (wanted.iter())
        .filter_map(|topic| identity(topic).1)
        .filter(|name| context.image.topic(name).is_none())
        .filter(|name| check_topic_name(name).is_ok() && !is_internal(name) && !was_refused(name));
    pending.extend(unknown.map(str::to_owned));
    for coordinator in coordinators::ALL {
        let topic = (coordinator.topic_settings)(&settings.coordinators);
        if wanted.iter().any(|it| identity(it).1 == Some(topic.name)) {
            _ = topic_creation::ensure_internal(context, topic).await;
        }
    }
    // Another broker may have refused to create one a moment ago.
    if pending.is_empty() || context.controller.catch_up().await.is_err() {
        return;
    }
    pending.retain(|name| !was_refused(name));
    let at_once = PARTITIONS_AT_ONCE.div_ceil(settings.topics.default_partitions as usize);
    let names = Vec::from_iter(pending.iter().take(at_once).cloned());
    let new_topics = names.iter().map(|name| {
        Ok(NewTopic {
            name: name.clone(),
            partitions: settings.topics.default_partitions,
            replication_factor: settings.topics.default_replication_factor,
            assignments: Vec::new(),
            configs: Default::default(),
        })
    });
    // The pause is left out, since this connection may be the one that a producer writes through.
    let (outcomes, _) = mutation_quota::submit(
        context,
        (new_topics.collect(), Enforcement::Strict),
        |new| topic_creation::added_partitions(context, new),
        |topics| topic_creation::create(context, topics, false),
    )
    .await;
    let mut failure = None;
    for (name, refusal) in
        names.iter().zip(outcomes).filter_map(|(name, it)| Some((name, it.err()?)))
    {
        use ResponseError::{ThrottlingQuotaExceeded, TopicAlreadyExists};
        // Losing a race to another client is no failure.
        if !matches!(refusal.error, TopicAlreadyExists | ThrottlingQuotaExceeded) {
            pending.remove(name);
            failure.get_or_insert((name, refusal));
        }
    }
    // The reply cannot say why, so the log does.
    if let Some((name, refusal)) = failure {
        tracing::warn!("cannot create topic {name:?} on first use: {:?}", refusal.message);
    }
}

//! CreateTopics. Settings and defaults are checked here, and all else by the controller.

use std::sync::Arc;

use kafka_protocol::{
    ResponseError,
    messages::{
        CreateTopicsRequest, CreateTopicsResponse, TopicName,
        create_topics_request::CreatableTopic,
        create_topics_response::{CreatableTopicConfigs, CreatableTopicResult},
    },
};
use ringmill_config::Excerpt;
use ringmill_controller::{
    NewTopic, Refusal, check_topic_name,
    metadata::{MetadataVersions, Topic, acls::Operation, refused_topics},
};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, check_cluster_or_topic, remove_denied},
        common::{
            mutation_quota::{self, Enforcement},
            per_topic, topic_creation,
        },
        context::ClusterContext,
    },
    services::{
        coordinators::is_internal,
        security::{Access, Resource},
    },
    wire,
};

declare_api! {
    request: CreateTopicsRequest,
    versions: 2..=7,
    authorize: authorize,
    handle: handle,
}

const FIRST_VERSION_WITH_CONFIGS: i16 = 5;
/// A topic's settings are a hundred times the size of asking for it, so only so many are listed.
const MAX_TOPICS_WITH_CONFIGS: usize = 1000;

fn authorize<'a>(
    request: &mut CreateTopicsRequest,
    access: &'a Access<'a>,
    version: i16,
) -> Authorized<'a, CreateTopicsResponse> {
    let refused = remove_denied(
        &mut request.topics,
        |it| check_cluster_or_topic(access, Operation::Create, Operation::Create, &it.name),
        |topic, code| {
            CreatableTopicResult::default()
                .with_name(topic.name)
                .with_error_code(code)
                .with_error_message(None)
        },
    );
    amend(move |response: &mut CreateTopicsResponse| {
        for topic in response.topics.iter_mut().filter(|it| version >= 5 && it.error_code == 0) {
            if !access.may(Operation::DescribeConfigs, Resource::Topic(&topic.name)) {
                (topic.configs, topic.num_partitions, topic.replication_factor) =
                    (Some(Vec::new()), -1, -1);
                topic.topic_config_error_code = ResponseError::TopicAuthorizationFailed.code();
            }
        }
        response.topics.extend(refused);
    })
}

pub(super) async fn handle(
    context: &ClusterContext<'_>,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let (listed, validate_only) = (request.topics.len(), request.validate_only);
    let (names, checked): (Vec<_>, Vec<_>) =
        per_topic::distinct(request.topics, |a, b| a.name.cmp(&b.name))
            .map(|(topic, repeated)| {
                let listing = per_topic::check_listing(listed, repeated);
                (topic.name.clone(), listing.and_then(|()| new_topic(context, topic)))
            })
            .unzip();
    let (outcomes, pause_ms) = mutation_quota::submit(
        context,
        (checked, Enforcement::of(validate_only, context.version >= 6)),
        |new| topic_creation::added_partitions(context, new),
        |topics| topic_creation::create(context, topics, validate_only),
    )
    .await;
    if !validate_only {
        report_refusals(context, &names, &outcomes).await;
    }
    let results = names.into_iter().zip(outcomes).enumerate().map(|(index, (name, outcome))| {
        let result = match &outcome {
            Ok(topic) => describe(context, topic, index),
            Err(_) => CreatableTopicResult::default(),
        };
        let (code, message) = wire::error(outcome.err());
        result.with_name(name).with_error_code(code).with_error_message(message)
    });
    CreateTopicsResponse::default().with_topics(results.collect()).with_throttle_time_ms(pause_ms)
}

/// A client may go on to write to the topic, and must not get one without its settings instead.
async fn report_refusals(
    context: &ClusterContext<'_>,
    names: &[TopicName],
    outcomes: &[Result<Arc<Topic>, Refusal>],
) {
    let refusals =
        names.iter().zip(outcomes).filter_map(|(name, it)| Some((name, it.as_ref().err()?)));
    let refusals =
        refusals.filter(|(_, refusal)| refusal.error != ResponseError::TopicAlreadyExists);
    let mut refused = Vec::new();
    for (name, refusal) in refusals.take(refused_topics::MAX_NAMES) {
        // Its client tries again many times, and noting each would defeat the quota.
        let now_ms = context.runtime.wall_clock_ms();
        if refusal.error == ResponseError::ThrottlingQuotaExceeded
            && context.image.refused_topics().bars_auto_creation(name, now_ms)
        {
            continue;
        }
        tracing::warn!("refused to create topic \"{}\": {:?}", Excerpt(name), refusal.message);
        // Without a quorum it could not be noted.
        let is_decided = refusal.error != ResponseError::RequestTimedOut;
        if is_decided && check_topic_name(name).is_ok() && !is_internal(name) {
            refused.push(name.to_string());
        }
    }
    if !refused.is_empty() && context.image.controllers_have(MetadataVersions::RECOVERY) {
        let noting =
            context.controller.note_refused_topics(refused, context.runtime.wall_clock_ms());
        if let Err(refusal) = noting.await {
            tracing::warn!("those topics may still be created on first use: {:?}", refusal.message);
        }
    }
}

fn new_topic(context: &ClusterContext<'_>, topic: CreatableTopic) -> Result<NewTopic, Refusal> {
    let name = topic.name.to_string();
    if is_internal(&name) {
        let message = format!("The name {name} is reserved for an internal topic.");
        return Err(Refusal::invalid(message));
    }
    let configs = topic.configs.iter().map(|it| (it.name.as_str(), it.value.as_deref()));
    let configs =
        topic_creation::check_overrides(&context.settings, configs).map_err(|problem| {
            // Applications create their topics at each start, and expect this error above all.
            match context.image.topic(&name) {
                Some(_) => {
                    let message = format!("Topic '{name}' already exists.");
                    Refusal::new(ResponseError::TopicAlreadyExists, message)
                }
                None => Refusal::new(ResponseError::InvalidConfig, problem),
            }
        })?;
    let assignments = Vec::from_iter(
        topic
            .assignments
            .iter()
            .map(|it| (it.partition_index, wire::parse_brokers(&it.broker_ids))),
    );
    let (mut partitions, mut replication_factor) = (topic.num_partitions, topic.replication_factor);
    if assignments.is_empty() && partitions == -1 {
        partitions = context.settings.topics.default_partitions;
    }
    if assignments.is_empty() && replication_factor == -1 {
        replication_factor = context.settings.topics.default_replication_factor;
    }
    Ok(NewTopic {
        name,
        partitions,
        replication_factor,
        assignments,
        configs: configs.into_iter().collect(),
    })
}

fn describe(context: &ClusterContext<'_>, topic: &Topic, index: usize) -> CreatableTopicResult {
    let result = CreatableTopicResult::default()
        .with_topic_id(topic.id.into())
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(topic.partitions[0].replicas.len() as i16);
    if context.version < FIRST_VERSION_WITH_CONFIGS {
        return result;
    }
    if index >= MAX_TOPICS_WITH_CONFIGS {
        return result.with_topic_config_error_code(ResponseError::PolicyViolation.code());
    }
    let configs = context.settings.describe_topic(&topic.configs).map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(wire::text(setting.name))
            .with_config_source(setting.source() as i8)
            .with_value(setting.value.map(wire::text))
    });
    result.with_configs(Some(configs.collect()))
}

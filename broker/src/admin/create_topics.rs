//! CreateTopics. Settings and defaults are checked here, and all else by the controller.

use std::{collections::BTreeMap, sync::Arc};

use kafka_protocol::{
    ResponseError,
    messages::{
        CreateTopicsRequest, CreateTopicsResponse, TopicName,
        create_topics_request::{CreatableTopic, CreatableTopicConfig},
        create_topics_response::{CreatableTopicConfigs, CreatableTopicResult},
    },
};
use ringmill_config::{Excerpt, Settings};
use ringmill_controller::{
    NewTopic, Refusal, check_topic_name,
    metadata::{MetadataVersions, Topic, refused_topics},
};

use super::{Call, disk_room::DiskRoom, internal_topics::is_internal, per_topic, wire};

const FIRST_VERSION_WITH_CONFIGS: i16 = 5;
/// A topic's settings are a hundred times the size of asking for it, so only so many are listed.
const MAX_TOPICS_WITH_CONFIGS: usize = 1000;

pub async fn handle(call: &Call<'_>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let (listed, validate_only) = (request.topics.len(), request.validate_only);
    let (names, checked): (Vec<_>, Vec<_>) =
        per_topic::distinct(request.topics, |a, b| a.name.cmp(&b.name))
            .map(|(topic, repeated)| {
                let listing = per_topic::check_listing(listed, repeated);
                (topic.name.clone(), listing.and_then(|()| new_topic(call, topic)))
            })
            .unzip();
    let outcomes = per_topic::submit(checked, |topics| create(call, topics, validate_only)).await;
    let outcomes = Vec::from_iter(outcomes);
    if !validate_only {
        report_refusals(call, &names, &outcomes).await;
    }
    let results = names.into_iter().zip(outcomes).enumerate().map(|(index, (name, outcome))| {
        let result = match &outcome {
            Ok(topic) => describe(call, topic, index),
            Err(_) => CreatableTopicResult::default(),
        };
        let (code, message) = wire::error(outcome.err());
        result.with_name(name).with_error_code(code).with_error_message(message)
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

/// A client may go on to write to the topic, and must not get one without its settings instead.
async fn report_refusals(
    call: &Call<'_>,
    names: &[TopicName],
    outcomes: &[Result<Arc<Topic>, Refusal>],
) {
    let refusals =
        names.iter().zip(outcomes).filter_map(|(name, it)| Some((name, it.as_ref().err()?)));
    let refusals =
        refusals.filter(|(_, refusal)| refusal.error != ResponseError::TopicAlreadyExists);
    let mut barred = Vec::new();
    for (name, refusal) in refusals.take(refused_topics::MAX_NAMES) {
        tracing::warn!("refused to create topic \"{}\": {:?}", Excerpt(name), refusal.message);
        // Without a quorum it could not be noted.
        let is_decided = refusal.error != ResponseError::RequestTimedOut;
        if is_decided && check_topic_name(name).is_ok() && !is_internal(name) {
            barred.push(name.to_string());
        }
    }
    if !barred.is_empty() && call.image.controllers_have(MetadataVersions::RECOVERY) {
        let noting = call.controller.note_refused_topics(barred, call.runtime.wall_clock_ms());
        if let Err(refusal) = noting.await {
            tracing::warn!("those topics may still be created on first use: {:?}", refusal.message);
        }
    }
}

pub(super) async fn create(
    call: &Call<'_>,
    topics: Vec<NewTopic>,
    validate_only: bool,
) -> Vec<Result<Arc<Topic>, Refusal>> {
    let mut room = DiskRoom::measure(call);
    let check = |new: NewTopic| {
        if call.image.topic(&new.name).is_none() {
            room.take(i64::from(new.partitions).max(new.assignments.len() as i64))?;
        }
        Ok(new)
    };
    let checked = topics.into_iter().map(check).collect();
    let ask = |topics| call.controller.create_topics(topics, validate_only);
    let outcomes = Vec::from_iter(per_topic::submit(checked, ask).await);
    for topic in outcomes.iter().flatten().filter(|_| !validate_only) {
        let Topic { id, name, configs, partitions } = &**topic;
        tracing::info!(%id, partitions = partitions.len(), ?configs, "created topic {name:?}");
    }
    outcomes
}

fn new_topic(call: &Call<'_>, topic: CreatableTopic) -> Result<NewTopic, Refusal> {
    let name = topic.name.to_string();
    if is_internal(&name) {
        let message = format!("The name {name} is reserved for an internal topic.");
        return Err(Refusal::invalid(message));
    }
    let configs = overrides(call.settings, &topic.configs).map_err(|problem| {
        // Applications create their topics at each start, and expect this error above all.
        match call.image.topic(&name) {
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
        partitions = call.settings.default_partitions;
    }
    if assignments.is_empty() && replication_factor == -1 {
        replication_factor = call.settings.default_replication_factor;
    }
    Ok(NewTopic {
        name,
        partitions,
        replication_factor,
        assignments,
        configs: configs.into_iter().collect(),
    })
}

fn overrides(
    settings: &Settings,
    configs: &[CreatableTopicConfig],
) -> Result<BTreeMap<String, String>, String> {
    let mut overrides = BTreeMap::new();
    for CreatableTopicConfig { name, value, .. } in configs {
        let Some(value) = value else {
            return Err(format!("{}: give it a value, or leave it out", Excerpt(name)));
        };
        let value = settings.admit_override(name, value).map_err(|error| error.to_string())?;
        overrides.insert(name.to_string(), value);
    }
    settings.check_together(&overrides).map_err(|error| error.to_string())?;
    Ok(overrides)
}

fn describe(call: &Call<'_>, topic: &Topic, index: usize) -> CreatableTopicResult {
    let result = CreatableTopicResult::default()
        .with_topic_id(topic.id.into())
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(topic.partitions[0].replicas.len() as i16);
    if call.version < FIRST_VERSION_WITH_CONFIGS {
        return result;
    }
    if index >= MAX_TOPICS_WITH_CONFIGS {
        return result.with_topic_config_error_code(ResponseError::PolicyViolation.code());
    }
    let configs = call.settings.describe_topic(&topic.configs).map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(wire::text(setting.name))
            .with_config_source(setting.source() as i8)
            .with_value(setting.value.map(wire::text))
    });
    result.with_configs(Some(configs.collect()))
}

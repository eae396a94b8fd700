//! Creates topics through the controller.

use std::{
    collections::BTreeMap,
    sync::{Arc, Once},
};

use kafka_protocol::ResponseError;
use ringmill_config::{Excerpt, InternalTopic, Settings};
use ringmill_controller::{NewTopic, Refusal, metadata::Topic};

use super::{disk_space::DiskSpace, per_topic};
use crate::kafka::context::ClusterContext;

/// Nothing, if the topic exists.
pub fn added_partitions(context: &ClusterContext<'_>, new: &NewTopic) -> i64 {
    match context.image.topic(&new.name) {
        Some(_) => 0,
        None => i64::from(new.partitions).max(new.assignments.len() as i64),
    }
}

/// Gives a new topic's settings as they are to be stored.
pub fn check_overrides<'a>(
    settings: &Settings,
    configs: impl Iterator<Item = (&'a str, Option<&'a str>)>,
) -> Result<BTreeMap<String, String>, String> {
    let mut overrides = BTreeMap::new();
    for (name, value) in configs {
        let Some(value) = value else {
            return Err(format!("{}: give it a value, or leave it out", Excerpt(name)));
        };
        let value = settings.validate_override(name, value).map_err(|error| error.to_string())?;
        overrides.insert(name.to_owned(), value);
    }
    settings.check_topic(None, &overrides).map_err(|error| error.to_string())?;
    Ok(overrides)
}

pub async fn create(
    context: &ClusterContext<'_>,
    topics: Vec<NewTopic>,
    validate_only: bool,
) -> Vec<Result<Arc<Topic>, Refusal>> {
    let mut room = DiskSpace::measure(context);
    let check = |new: NewTopic| {
        if context.image.topic(&new.name).is_none() {
            room.take(added_partitions(context, &new))?;
        }
        Ok(new)
    };
    let checked = topics.into_iter().map(check).collect();
    let ask = |topics| context.controller.create_topics(topics, validate_only);
    let outcomes = Vec::from_iter(per_topic::submit(checked, ask).await);
    for topic in outcomes.iter().flatten().filter(|_| !validate_only) {
        let Topic { id, name, configs, partitions } = &**topic;
        tracing::info!(%id, partitions = partitions.len(), ?configs, "created topic {name:?}");
    }
    outcomes
}

/// Creates a coordinator's topic on first use. Gives the topic, or else the reason why it is not
/// there yet.
pub async fn ensure_internal(
    context: &ClusterContext<'_>,
    wanted: &InternalTopic,
) -> Result<Arc<Topic>, String> {
    if let Some(topic) = context.image.topic(wanted.name) {
        return Ok(topic.clone());
    }
    // A node that is the whole quorum cannot know that others will come. If they do, the controller
    // adds replicas.
    let voters = context.image.members().iter().filter(|member| member.is_voter);
    let is_sole_voter = voters.map(|member| member.node_id).eq([context.settings.node_id]);
    let usable = context.image.brokers().filter(|it| !context.image.is_cordoned(it.id));
    let most_replicas = if is_sole_voter { usable.count().max(1) } else { usize::MAX };
    let new = NewTopic {
        name: wanted.name.to_owned(),
        partitions: wanted.partitions,
        replication_factor: wanted.replication_factor.min(most_replicas) as i16,
        assignments: Vec::new(),
        configs: wanted.configs.clone(),
    };
    let outcome = context.with_short_timeout(create(context, vec![new], false)).await;
    match outcome.and_then(|mut outcomes| outcomes.pop()?.err()) {
        Some(refusal) if refusal.error != ResponseError::TopicAlreadyExists => {
            let reason = format!("{} cannot be created: {}", wanted.name, refusal.message);
            // Clients ask many times a second, and most do not show the reason.
            static WARNING: Once = Once::new();
            WARNING.call_once(|| tracing::warn!("{reason}"));
            Err(reason)
        }
        _ => (context.latest_image)()
            .topic(wanted.name)
            .cloned()
            .ok_or_else(|| format!("{} is being created.", wanted.name)),
    }
}

//! The topics that coordinators keep their state in. Each is created when it is first needed.

use std::sync::{Arc, Once};

use kafka_protocol::ResponseError;
use ringmill_config::InternalTopic;
use ringmill_controller::{NewTopic, OFFSETS_TOPIC, Refusal, TRANSACTIONS_TOPIC, metadata::Topic};

use super::{Call, create_topics};

/// Kafka's names. An ordinary topic with one of them would stand in a coordinator's way.
pub fn is_internal(name: &str) -> bool {
    matches!(name, OFFSETS_TOPIC | TRANSACTIONS_TOPIC | "__share_group_state")
}

pub(super) fn check_growth(name: &str) -> Result<(), Refusal> {
    let message =
        "An internal topic cannot grow: its coordinators would no longer find their state.";
    if is_internal(name) {
        Err(Refusal::new(ResponseError::InvalidPartitions, message))
    } else {
        Ok(())
    }
}

/// Gives the topic, or else the reason why it is not there yet.
pub(super) async fn ensure(call: &Call<'_>, wanted: &InternalTopic) -> Result<Arc<Topic>, String> {
    if let Some(topic) = call.image.topic(wanted.name) {
        return Ok(topic.clone());
    }
    // A node that is the whole quorum cannot know that others will come. If they do, the controller
    // adds replicas.
    let voters = call.image.members().iter().filter(|member| member.is_voter);
    let is_sole_voter = voters.map(|member| member.node_id).eq([call.settings.node_id]);
    let most_replicas = if is_sole_voter { call.image.brokers().count() } else { usize::MAX };
    let new = NewTopic {
        name: wanted.name.to_owned(),
        partitions: wanted.partitions,
        replication_factor: wanted.replication_factor.min(most_replicas) as i16,
        assignments: Vec::new(),
        configs: wanted.configs.clone(),
    };
    let outcome = call.briefly(create_topics::create(call, vec![new], false)).await;
    match outcome.and_then(|mut outcomes| outcomes.pop()?.err()) {
        Some(refusal) if refusal.error != ResponseError::TopicAlreadyExists => {
            let reason = format!("{} cannot be created: {}", wanted.name, refusal.message);
            // Clients ask many times a second, and most do not show the reason.
            static WARNING: Once = Once::new();
            WARNING.call_once(|| tracing::warn!("{reason}"));
            Err(reason)
        }
        _ => (call.latest_image)()
            .topic(wanted.name)
            .cloned()
            .ok_or_else(|| format!("{} is being created.", wanted.name)),
    }
}

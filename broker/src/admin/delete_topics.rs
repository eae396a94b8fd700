//! DeleteTopics, by name or by id.

use kafka_protocol::{
    ResponseError,
    messages::{
        DeleteTopicsRequest, DeleteTopicsResponse, delete_topics_request::DeleteTopicState,
        delete_topics_response::DeletableTopicResult,
    },
};
use ringmill_controller::{Refusal, TRANSACTIONS_TOPIC, TopicRef};

use super::{Call, per_topic, wire};

const FIRST_VERSION_WITH_DISABLED_ERROR: i16 = 3;

pub async fn handle(call: &Call<'_>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    // A version has only one of the two lists.
    let mut wanted = request.topics;
    let by_name = |name| DeleteTopicState::default().with_name(Some(name));
    wanted.extend(request.topic_names.into_iter().map(by_name));
    let listed = wanted.len();
    let (mut results, checked): (Vec<_>, Vec<_>) =
        per_topic::distinct(wanted, |a, b| (&a.name, a.topic_id).cmp(&(&b.name, b.topic_id)))
            .map(|(topic, repeated)| {
                let listing = per_topic::check_listing(listed, repeated);
                let checked = listing.and_then(|()| check(call, &topic));
                let result = DeletableTopicResult::default().with_topic_id(topic.topic_id);
                (result.with_name(topic.name), checked)
            })
            .unzip();
    let outcomes = per_topic::submit(checked, |topics| call.controller.delete_topics(topics)).await;
    for (result, outcome) in results.iter_mut().zip(outcomes) {
        if let Ok((id, name)) = &outcome {
            tracing::info!(%id, "deleted topic {name:?}");
            (result.name, result.topic_id) = (Some(wire::topic_name(name)), (*id).into());
        }
        (result.error_code, result.error_message) = wire::error(outcome.err());
    }
    DeleteTopicsResponse::default().with_responses(results)
}

fn check(call: &Call<'_>, topic: &DeleteTopicState) -> Result<TopicRef, Refusal> {
    if !call.settings.delete_topics {
        let error = match call.version {
            ..FIRST_VERSION_WITH_DISABLED_ERROR => ResponseError::InvalidRequest,
            _ => ResponseError::TopicDeletionDisabled,
        };
        return Err(Refusal::new(error, "This broker has delete.topic.enable=false."));
    }
    let name_of_id = call.image.topic_by_id(topic.topic_id.into()).map(|it| it.name.as_str());
    if topic.name.as_ref().map(|it| it.as_str()).or(name_of_id) == Some(TRANSACTIONS_TOPIC) {
        let reason = "Without this topic, no open transaction would ever end.";
        return Err(Refusal::invalid(reason));
    }
    match (&topic.name, topic.topic_id.is_nil()) {
        (Some(name), true) => Ok(TopicRef::Name(name.to_string())),
        (None, false) => Ok(TopicRef::Id(topic.topic_id.into())),
        _ => Err(Refusal::invalid("Give either a name or an id.")),
    }
}

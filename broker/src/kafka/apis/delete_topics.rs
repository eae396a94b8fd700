//! DeleteTopics, by name or by id.

use kafka_protocol::{
    ResponseError,
    messages::{
        DeleteTopicsRequest, DeleteTopicsResponse, delete_topics_request::DeleteTopicState,
        delete_topics_response::DeletableTopicResult,
    },
};
use ringmill_controller::{Refusal, TopicRef, metadata::acls::Operation};
use ringmill_core::summary::{Listing, Quoted};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, check_cluster_or_topic, remove_denied},
        common::{
            mutation_quota::{self, Enforcement},
            per_topic,
        },
        context::ClusterContext,
    },
    services::{coordinators, security::Access},
    wire,
};

declare_api! {
    request: DeleteTopicsRequest,
    versions: 1..=6,
    authorize: authorize,
    handle: handle,
}

const FIRST_VERSION_WITH_DISABLED_ERROR: i16 = 3;

fn authorize<'a>(
    request: &mut DeleteTopicsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DeleteTopicsResponse> {
    let check_name =
        |name: &str| check_cluster_or_topic(access, Operation::Delete, Operation::Delete, name);
    // The controller may know an id that this broker cannot check yet.
    let check = |topic: &DeleteTopicState| match (
        &topic.name,
        access.image.topic_by_id(topic.topic_id.into()),
    ) {
        (Some(name), _) => check_name(name),
        (None, Some(found)) => check_name(&found.name),
        (None, None) => Err(ResponseError::UnknownTopicId),
    };
    let refusal =
        |name, code| DeletableTopicResult::default().with_name(name).with_error_code(code);
    let mut refused = remove_denied(
        &mut request.topic_names,
        |name| check_name(name),
        |name, code| refusal(Some(name), code),
    );
    refused.extend(remove_denied(&mut request.topics, check, |it, code| {
        refusal(it.name, code).with_topic_id(it.topic_id)
    }));
    amend(|response: &mut DeleteTopicsResponse| response.responses.extend(refused))
}

pub(super) async fn handle(
    context: &ClusterContext<'_>,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    // A version has only one of the two lists.
    let mut wanted = request.topics;
    let by_name = |name| DeleteTopicState::default().with_name(Some(name));
    wanted.extend(request.topic_names.into_iter().map(by_name));
    let listed = wanted.len();
    let (mut results, checked): (Vec<_>, Vec<_>) =
        per_topic::distinct(wanted, |a, b| (&a.name, a.topic_id).cmp(&(&b.name, b.topic_id)))
            .map(|(topic, repeated)| {
                let listing = per_topic::check_listing(listed, repeated);
                let checked = listing.and_then(|()| check(context, &topic));
                let result = DeletableTopicResult::default().with_topic_id(topic.topic_id);
                (result.with_name(topic.name), checked)
            })
            .unzip();
    let partitions = |wanted: &TopicRef| {
        let topic = match wanted {
            TopicRef::Name(name) => context.image.topic(name),
            TopicRef::Id(id) => context.image.topic_by_id(*id),
        };
        topic.map_or(0, |it| it.partitions.len() as i64)
    };
    // Beforehand too, since the answer is lost if the controller fails after its commit.
    let asked = results.iter().zip(&checked).filter(|(_, checked)| checked.is_ok());
    let asked = Listing::from_iter(asked.map(|(it, _)| match &it.name {
        Some(name) => Quoted(name).to_string(),
        None => ringmill_core::TopicId::from(it.topic_id).to_string(),
    }));
    if !asked.is_empty() {
        tracing::info!("asking to delete {}: {asked}", asked.counted("topic"));
    }
    let enforcement = Enforcement::of(false, context.version >= 5);
    let ask = |topics| context.controller.delete_topics(topics);
    let (outcomes, pause_ms) =
        mutation_quota::submit(context, (checked, enforcement), partitions, ask).await;
    for (result, outcome) in results.iter_mut().zip(outcomes) {
        if let Ok((id, name)) = &outcome {
            tracing::info!(%id, "deleted topic {name:?}");
            (result.name, result.topic_id) = (Some(wire::topic_name(name)), (*id).into());
        }
        (result.error_code, result.error_message) = wire::error(outcome.err());
    }
    DeleteTopicsResponse::default().with_responses(results).with_throttle_time_ms(pause_ms)
}

fn check(context: &ClusterContext<'_>, topic: &DeleteTopicState) -> Result<TopicRef, Refusal> {
    if !context.settings.topics.allows_deletion {
        let error = match context.version {
            ..FIRST_VERSION_WITH_DISABLED_ERROR => ResponseError::InvalidRequest,
            _ => ResponseError::TopicDeletionDisabled,
        };
        return Err(Refusal::new(error, "This broker has delete.topic.enable=false."));
    }
    let name_of_id = context.image.topic_by_id(topic.topic_id.into()).map(|it| it.name.as_str());
    let name = topic.name.as_ref().map(|it| it.as_str()).or(name_of_id);
    if let Some(reason) = name.and_then(coordinators::by_topic).and_then(|it| it.deletion_refusal) {
        return Err(Refusal::invalid(reason));
    }
    match (&topic.name, topic.topic_id.is_nil()) {
        (Some(name), true) => Ok(TopicRef::Name(name.to_string())),
        (None, false) => Ok(TopicRef::Id(topic.topic_id.into())),
        _ => Err(Refusal::invalid("Give either a name or an id.")),
    }
}

//! What the requests about groups share.

use std::rc::Rc;

use kafka_protocol::{
    ResponseError,
    messages::{GroupId, TopicName},
};
use ringmill_controller::{
    Refusal,
    metadata::{Image, MetadataVersions, acls::Operation},
    require_version,
};
use ringmill_coordinator::{
    Context, MemoryGrowth,
    group::{Groups, Reply, RequestId},
};
use uuid::Uuid;

use super::per_topic::distinct;
use crate::{
    kafka::context::CoordinatorContext,
    memory_budget::AdmissionClass,
    services::{
        coordinator_host::CoordinatorShard,
        security::{Access, Resource},
    },
    wire,
};

/// The name for a topic id in a request. It is empty if no topic has that id.
pub fn name_of(image: &Image, id: Uuid) -> TopicName {
    image.topic_by_id(id.into()).map(|topic| wire::topic_name(&topic.name)).unwrap_or_default()
}

/// For a topic that a request gives by its name or, in later versions, by its id.
pub fn check_topic(
    access: &Access<'_>,
    operation: Operation,
    (name, id): (&str, Uuid),
) -> Result<(), ResponseError> {
    let name = match id.is_nil() {
        true => name,
        false => &access.image.topic_by_id(id.into()).ok_or(ResponseError::UnknownTopicId)?.name,
    };
    access.check(operation, Resource::Topic(name))
}

/// Refuses to make a share or Streams group while any node would not know its records. Clients try
/// again on this error.
pub fn check_upgraded(image: &Image) -> Result<(), Refusal> {
    require_version(image, MetadataVersions::GROUP_TYPES, "share and Streams groups")
        .map_err(|it| Refusal::new(ResponseError::CoordinatorNotAvailable, it.message))
}

/// With the error's own name for its message.
pub fn bare(error: ResponseError) -> Refusal {
    Refusal::new(error, error.to_string())
}

/// Calls the group's machine, and waits until that answers the request.
pub async fn await_response<R: Send + 'static>(
    context: &CoordinatorContext<'_>,
    group_id: &str,
    (admission, request): (AdmissionClass, R),
    growth: fn(&Groups, &R) -> MemoryGrowth,
    act: impl FnOnce(&mut Groups, &Context, RequestId, &R) + Send + 'static,
) -> Result<Reply, ResponseError> {
    let wait = async move |coordinator: Rc<CoordinatorShard<Groups>>| {
        coordinator.check_memory(admission, |groups| growth(groups, &request))?;
        let answer = coordinator.call_with_extra(|groups, delayed, cx| {
            let (request_id, answer) = delayed.issue();
            act(groups, cx, request_id, &request);
            answer
        })?;
        drop(request);
        let reply = answer.await.map_err(|_| ResponseError::NotCoordinator)?;
        coordinator.committed().await.map(|()| reply)
    };
    context.on_coordinator(group_id, wait).await
}

/// What a describing request says of a group that is `None` unless it has the right type.
pub fn found<T>(id: &str, group: Option<T>) -> Result<T, ResponseError> {
    let error =
        if id.is_empty() { ResponseError::InvalidGroupId } else { ResponseError::GroupIdNotFound };
    group.ok_or(error)
}

/// A repeated group is answered once.
pub async fn for_each_group<T: Send + 'static>(
    context: &CoordinatorContext<'_>,
    ids: Vec<GroupId>,
    act: fn(&mut Groups, &Context, &str, ()) -> Result<T, ResponseError>,
) -> impl Iterator<Item = (GroupId, Result<T, ResponseError>)> + use<T> {
    let ids = Vec::from_iter(distinct(ids, Ord::cmp).map(|(id, _)| id));
    let outcomes =
        context.decide_each(ids.iter().map(|id| (id.0.clone(), ())).collect(), false, act).await;
    ids.into_iter().zip(outcomes)
}

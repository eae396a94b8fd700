//! DeleteShareGroupOffsets: has a share group without members forget where it stands in topics.

use std::collections::BTreeSet;

use kafka_protocol::{
    ResponseError,
    messages::{
        DeleteShareGroupOffsetsRequest as Request, DeleteShareGroupOffsetsResponse as Response,
        delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic as TopicResult,
    },
};
use ringmill_controller::{Refusal, metadata::acls::Operation};
use ringmill_coordinator::group::{Groups, share};
use ringmill_core::summary::{Listing, Quoted};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::groups::bare,
        context::CoordinatorContext,
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: Request,
    versions: 0..=0,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut Request,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, Response> {
    let for_group = access.check(Operation::Delete, Resource::Group(&request.group_id));
    for_group.map_err(|error| Response::default().with_error_code(error.code()))?;
    let refused = remove_denied(
        &mut request.topics,
        |it| access.check(Operation::Read, Resource::Topic(&it.topic_name)),
        |it, code| TopicResult::default().with_topic_name(it.topic_name).with_error_code(code),
    );
    amend(|response: &mut Response| response.responses.extend(refused))
}

async fn handle(context: &CoordinatorContext<'_>, request: Request) -> Response {
    let (image, id) = (context.held_image(), request.group_id.clone());
    let id_of = |name: &str| image.topic(name).map(|it| it.id);
    let topics = BTreeSet::from_iter(request.topics.iter().filter_map(|it| id_of(&it.topic_name)));
    let outcome = context.decide(&request.group_id, move |groups: &mut Groups, cx| {
        Ok(share::delete_offsets(groups, cx, &id, &topics))
    });
    let outcome = outcome.await.map_err(bare);
    let deleted =
        match outcome.and_then(|it| it.map_err(|(error, reason)| Refusal::new(error, reason))) {
            Ok(deleted) => deleted,
            Err(refusal) => {
                let (code, message) = wire::error(Some(refusal));
                return Response::default().with_error_code(code).with_error_message(message);
            }
        };
    let named: Listing =
        deleted.iter().filter_map(|&it| Some(&image.topic_by_id(it)?.name)).collect();
    if !named.is_empty() {
        tracing::info!(
            "deleted the offsets of share group {} for {named}",
            Quoted(&request.group_id)
        );
    }
    let results = request.topics.into_iter().map(|asked| {
        let id = id_of(&asked.topic_name).unwrap_or_default();
        let result =
            TopicResult::default().with_topic_name(asked.topic_name).with_topic_id(id.into());
        match deleted.contains(&id) {
            true => result,
            false => result
                .with_error_code(ResponseError::UnknownTopicOrPartition.code())
                .with_error_message(Some("The group has no offsets for this topic.".into())),
        }
    });
    Response::default().with_responses(results.collect())
}

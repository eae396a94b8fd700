//! DeleteGroups: deletes empty groups with their offsets.

use kafka_protocol::{
    ResponseError,
    messages::{
        DeleteGroupsRequest, DeleteGroupsResponse, GroupId,
        delete_groups_response::DeletableGroupResult,
    },
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_core::summary::Quoted;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::groups::for_each_group,
        context::CoordinatorContext,
    },
    services::security::{Access, Resource},
    wire::code,
};

declare_api! {
    request: DeleteGroupsRequest,
    versions: 0..=3,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut DeleteGroupsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DeleteGroupsResponse> {
    let refused = remove_denied(
        &mut request.groups_names,
        |id| access.check(Operation::Delete, Resource::Group(id)),
        |id, code| DeletableGroupResult::default().with_group_id(id).with_error_code(code),
    );
    amend(|response: &mut DeleteGroupsResponse| response.results.extend(refused))
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let outcomes =
        for_each_group(context, request.groups_names, |groups, cx, id, ()| groups.delete(cx, id))
            .await;
    let report = |(id, outcome): (GroupId, Result<(), _>)| {
        if outcome.is_ok() {
            tracing::info!("deleted group {}", Quoted(&id));
        }
        let message = match outcome {
            Err(ResponseError::NonEmptyGroup) => Some("The group has members; stop them first."),
            Err(ResponseError::GroupIdNotFound) => Some("There is no such group."),
            _ => None,
        };
        let result = DeletableGroupResult::default().with_group_id(id);
        result.with_error_code(code(&outcome)).with_error_message(message.map(Into::into))
    };
    DeleteGroupsResponse::default().with_results(outcomes.map(report).collect())
}

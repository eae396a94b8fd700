//! ListGroups: the groups that this broker coordinates.

use kafka_protocol::messages::{ListGroupsRequest, ListGroupsResponse};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::group::{GroupFilter, Groups};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend},
        context::CoordinatorContext,
    },
    services::security::{Access, Resource},
    wire::code,
};

declare_api! {
    request: ListGroupsRequest,
    versions: 0..=5,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    _: &mut ListGroupsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, ListGroupsResponse> {
    amend(move |response: &mut ListGroupsResponse| {
        let sees_all = access.may(Operation::Describe, Resource::Cluster);
        response.groups.retain(|it| {
            sees_all || access.may(Operation::Describe, Resource::Group(&it.group_id))
        });
    })
}

/// The groups of this broker alone. Clients ask each.
async fn handle(
    context: &CoordinatorContext<'_>,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    let filter = GroupFilter::from(&request);
    let listed = context.gather(move |groups: &Groups, _| groups.list(&filter)).await;
    ListGroupsResponse::default()
        .with_error_code(code(&listed))
        .with_groups(listed.unwrap_or_default())
}

//! DeleteAcls: removes the ACLs that match any of its filters.

use kafka_protocol::messages::{
    DeleteAclsRequest, DeleteAclsResponse,
    delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl},
};
use ringmill_controller::metadata::acls::{Acl, Operation};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::{acls, per_topic},
        context::ClusterContext,
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: DeleteAclsRequest,
    versions: 1..=3,
    authorize: authorize,
    handle: handle,
}

/// One that names no resource reads every ACL.
const MAX_FILTERS: usize = 1000;

fn authorize<'a>(
    request: &mut DeleteAclsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DeleteAclsResponse> {
    all_or_nothing(access.check(Operation::Alter, Resource::Cluster), |code| {
        let result = DeleteAclsFilterResult::default().with_error_code(code);
        DeleteAclsResponse::default().with_filter_results(vec![result; request.filters.len()])
    })
}

async fn handle(context: &ClusterContext<'_>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let allowed = acls::check_change(context, request.filters.len(), MAX_FILTERS);
    let checked = request
        .filters
        .iter()
        .map(|it| allowed.clone().and_then(|()| acls::parse_filter(it)))
        .collect();
    let matching = |acl: &Acl| {
        tracing::info!("deleted {acl:?}");
        DeleteAclsMatchingAcl::default()
            .with_error_message(None)
            .with_resource_type(acl.resource as i8)
            .with_resource_name(wire::text(&acl.name))
            .with_pattern_type(acl.pattern as i8)
            .with_principal(wire::text(&acl.principal))
            .with_host(wire::text(&acl.rule.host))
            .with_operation(acl.rule.operation as i8)
            .with_permission_type(acl.rule.permission as i8)
    };
    let results = per_topic::submit(checked, |all| context.controller.delete_acls(all)).await.map(
        |outcome| {
            let result = DeleteAclsFilterResult::default()
                .with_matching_acls(outcome.iter().flatten().map(matching).collect());
            let (code, message) = wire::error(outcome.err());
            result.with_error_code(code).with_error_message(message)
        },
    );
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

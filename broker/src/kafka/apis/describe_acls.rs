//! DescribeAcls: the ACLs that match a filter.

use kafka_protocol::messages::{
    DescribeAclsRequest, DescribeAclsResponse,
    delete_acls_request::DeleteAclsFilter,
    describe_acls_response::{AclDescription, DescribeAclsResource},
};
use ringmill_controller::metadata::acls::{Acl, Operation};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::acls,
        context::ClusterContext,
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: DescribeAclsRequest,
    versions: 1..=3,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    _: &mut DescribeAclsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DescribeAclsResponse> {
    all_or_nothing(access.check(Operation::Describe, Resource::Cluster), |code| {
        DescribeAclsResponse::default().with_error_code(code)
    })
}

async fn handle(
    context: &ClusterContext<'_>,
    request: DescribeAclsRequest,
) -> DescribeAclsResponse {
    let asked = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let (filter, mut response) = (
        acls::check_authorizer(context).and_then(|()| acls::parse_filter(&asked)),
        DescribeAclsResponse::default(),
    );
    let found =
        Vec::from_iter(filter.iter().flat_map(|filter| context.image.acls().matching(filter)));
    (response.error_code, response.error_message) = wire::error(filter.err());
    for same in
        found.chunk_by(|a, b| (a.resource, a.pattern, &a.name) == (b.resource, b.pattern, &b.name))
    {
        let entries = same.iter().map(|Acl { principal, rule, .. }| {
            AclDescription::default()
                .with_principal(wire::text(principal))
                .with_host(wire::text(&rule.host))
                .with_operation(rule.operation as i8)
                .with_permission_type(rule.permission as i8)
        });
        let resource = DescribeAclsResource::default()
            .with_resource_type(same[0].resource as i8)
            .with_resource_name(wire::text(&same[0].name))
            .with_pattern_type(same[0].pattern as i8);
        response.resources.push(resource.with_acls(entries.collect()));
    }
    response
}

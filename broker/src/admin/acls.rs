//! CreateAcls, DescribeAcls and DeleteAcls.

use kafka_protocol::{
    ResponseError,
    messages::{
        CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
        DescribeAclsRequest, DescribeAclsResponse,
        create_acls_request::AclCreation,
        create_acls_response::AclCreationResult,
        delete_acls_request::DeleteAclsFilter,
        delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl},
        describe_acls_response::{AclDescription, DescribeAclsResource},
    },
    protocol::StrBytes,
};
use ringmill_controller::{
    Refusal, check_upgraded, has_only_topic_characters,
    metadata::acls::{Acl, AclFilter, Operation, PatternType, Permission, ResourceType, Rule},
};

use super::{Call, per_topic, wire};
use crate::security::Resource;

const ANY: i8 = 1;
const BY_EFFECT: i8 = 2;
/// For an ACL's name, principal and host together.
const MAX_TEXT_BYTES: usize = 2048;
const MAX_CREATIONS: usize = 10_000;
/// One that names no resource reads every ACL.
const MAX_FILTERS: usize = 1000;

pub async fn create(call: &Call<'_>, request: CreateAclsRequest) -> CreateAclsResponse {
    let allowed = check_change(call, request.creations.len(), MAX_CREATIONS);
    let checked =
        request.creations.iter().map(|it| allowed.clone().and_then(|()| acl(it))).collect();
    let ask = async |acls: Vec<Acl>| {
        let outcomes = call.controller.create_acls(acls.clone()).await;
        let created = acls.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
        created.for_each(|(acl, _)| tracing::info!("created {acl:?}"));
        outcomes
    };
    let results = per_topic::submit(checked, ask).await.map(|outcome| {
        let (code, message) = wire::error(outcome.err());
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub async fn describe(call: &Call<'_>, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let asked = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let (filter, mut response) =
        (check_authorizer(call).and_then(|()| filter(&asked)), DescribeAclsResponse::default());
    let found = Vec::from_iter(filter.iter().flat_map(|filter| call.image.acls().matching(filter)));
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

pub async fn delete(call: &Call<'_>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let allowed = check_change(call, request.filters.len(), MAX_FILTERS);
    let checked =
        request.filters.iter().map(|it| allowed.clone().and_then(|()| filter(it))).collect();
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
    let results =
        per_topic::submit(checked, |all| call.controller.delete_acls(all)).await.map(|outcome| {
            let result = DeleteAclsFilterResult::default()
                .with_matching_acls(outcome.iter().flatten().map(matching).collect());
            let (code, message) = wire::error(outcome.err());
            result.with_error_code(code).with_error_message(message)
        });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn check_authorizer(call: &Call<'_>) -> Result<(), Refusal> {
    match call.settings.security.authorizer {
        Some(_) => Ok(()),
        None => {
            Err(Refusal::new(ResponseError::SecurityDisabled, "authorizer.class.name is not set."))
        }
    }
}

fn check_change(call: &Call<'_>, count: usize, limit: usize) -> Result<(), Refusal> {
    match count <= limit {
        true => check_authorizer(call).and_then(|()| check_upgraded(&call.image)),
        false => Err(Refusal::new(ResponseError::PolicyViolation, format!("Over {limit} items."))),
    }
}

fn known<T>(code: i8, read: fn(i8) -> Option<T>, what: &str) -> Result<T, Refusal> {
    read(code).ok_or_else(|| Refusal::invalid(format!("{code} is no {what}.")))
}

fn acl(asked: &AclCreation) -> Result<Acl, Refusal> {
    let acl = Acl {
        resource: known(asked.resource_type, ResourceType::from_code, "resource type")?,
        pattern: known(asked.resource_pattern_type, PatternType::from_code, "pattern type")?,
        name: asked.resource_name.to_string(),
        principal: asked.principal.to_string(),
        rule: Rule {
            host: asked.host.to_string(),
            operation: known(asked.operation, Operation::from_code, "operation")?,
            permission: known(asked.permission_type, Permission::from_code, "permission")?,
        },
    };
    // A grant that never applies does no harm, and Kafka stores it. Such a denial would deceive.
    let is_denial = acl.rule.permission == Permission::Deny;
    Err(Refusal::invalid(match acl {
        _ if acl.name.len() + acl.principal.len() + acl.rule.host.len() > MAX_TEXT_BYTES => {
            format!("An ACL may have {MAX_TEXT_BYTES} bytes of text.")
        }
        _ if acl.name.is_empty() => "The resource has no name.".to_owned(),
        Acl { resource: ResourceType::Cluster, .. } if acl.name != Resource::CLUSTER_NAME => {
            format!("The cluster's name is {}.", Resource::CLUSTER_NAME)
        }
        _ if !acl.principal.contains(':') || is_denial && !acl.principal.starts_with("User:") => {
            "Write the principal as User:NAME.".to_owned()
        }
        _ if is_denial && !acl.rule.has_usable_host() => {
            "The host must be *, an IP address or a network.".to_owned()
        }
        Acl { resource: ResourceType::Topic, .. } if is_denial && !could_name_topics(&acl) => {
            "No topic has such a name. Only the literal * stands for all.".to_owned()
        }
        _ => return Ok(acl),
    }))
}

fn could_name_topics(acl: &Acl) -> bool {
    has_only_topic_characters(&acl.name) || (&*acl.name, acl.pattern) == ("*", PatternType::Literal)
}

fn filter(asked: &DeleteAclsFilter) -> Result<AclFilter, Refusal> {
    fn unless_any<T>(
        code: i8,
        read: fn(i8) -> Option<T>,
        what: &str,
    ) -> Result<Option<T>, Refusal> {
        (code != ANY).then(|| known(code, read, what)).transpose()
    }
    let is_by_effect = asked.pattern_type_filter == BY_EFFECT;
    let pattern = if is_by_effect { ANY } else { asked.pattern_type_filter };
    let text = |text: &Option<StrBytes>| text.as_deref().map(str::to_owned);
    Ok(AclFilter {
        resource: unless_any(asked.resource_type_filter, ResourceType::from_code, "resource type")?,
        pattern: unless_any(pattern, PatternType::from_code, "pattern type")?,
        name: text(&asked.resource_name_filter),
        is_by_effect,
        principal: text(&asked.principal_filter),
        host: text(&asked.host_filter),
        operation: unless_any(asked.operation, Operation::from_code, "operation")?,
        permission: unless_any(asked.permission_type, Permission::from_code, "permission")?,
    })
}

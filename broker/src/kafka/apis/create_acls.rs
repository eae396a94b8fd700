//! CreateAcls: adds ACLs.

use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, create_acls_request::AclCreation,
    create_acls_response::AclCreationResult,
};
use ringmill_controller::{
    Refusal, has_only_topic_characters,
    metadata::acls::{Acl, Operation, PatternType, Permission, ResourceType, Rule},
};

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
    request: CreateAclsRequest,
    versions: 1..=3,
    authorize: authorize,
    handle: handle,
}

/// For an ACL's name, principal and host together.
const MAX_TEXT_BYTES: usize = 2048;
const MAX_CREATIONS: usize = 10_000;

fn authorize<'a>(
    request: &mut CreateAclsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, CreateAclsResponse> {
    all_or_nothing(access.check(Operation::Alter, Resource::Cluster), |code| {
        let result = AclCreationResult::default().with_error_code(code);
        CreateAclsResponse::default().with_results(vec![result; request.creations.len()])
    })
}

async fn handle(context: &ClusterContext<'_>, request: CreateAclsRequest) -> CreateAclsResponse {
    let allowed = acls::check_change(context, request.creations.len(), MAX_CREATIONS);
    let checked =
        request.creations.iter().map(|it| allowed.clone().and_then(|()| acl(it))).collect();
    let ask = async |acls: Vec<Acl>| {
        let outcomes = context.controller.create_acls(acls.clone()).await;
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

fn acl(asked: &AclCreation) -> Result<Acl, Refusal> {
    let acl = Acl {
        resource: acls::parse_code(asked.resource_type, ResourceType::from_code, "resource type")?,
        pattern: acls::parse_code(
            asked.resource_pattern_type,
            PatternType::from_code,
            "pattern type",
        )?,
        name: asked.resource_name.to_string(),
        principal: asked.principal.to_string(),
        rule: Rule {
            host: asked.host.to_string(),
            operation: acls::parse_code(asked.operation, Operation::from_code, "operation")?,
            permission: acls::parse_code(
                asked.permission_type,
                Permission::from_code,
                "permission",
            )?,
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

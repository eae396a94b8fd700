//! Checks that the requests about ACLs share.

use kafka_protocol::{
    ResponseError, messages::delete_acls_request::DeleteAclsFilter, protocol::StrBytes,
};
use ringmill_controller::{
    Refusal,
    metadata::acls::{AclFilter, Operation, PatternType, Permission, ResourceType},
};

use crate::kafka::context::ClusterContext;

const ANY: i8 = 1;
const BY_EFFECT: i8 = 2;

pub fn check_authorizer(context: &ClusterContext<'_>) -> Result<(), Refusal> {
    match context.settings.security.authorizer {
        Some(_) => Ok(()),
        None => {
            Err(Refusal::new(ResponseError::SecurityDisabled, "authorizer.class.name is not set."))
        }
    }
}

pub fn check_change(
    context: &ClusterContext<'_>,
    count: usize,
    limit: usize,
) -> Result<(), Refusal> {
    match count <= limit {
        true => check_authorizer(context),
        false => Err(Refusal::new(ResponseError::PolicyViolation, format!("Over {limit} items."))),
    }
}

pub fn parse_code<T>(code: i8, read: fn(i8) -> Option<T>, what: &str) -> Result<T, Refusal> {
    read(code).ok_or_else(|| Refusal::invalid(format!("{code} is no {what}.")))
}

pub fn parse_filter(asked: &DeleteAclsFilter) -> Result<AclFilter, Refusal> {
    fn unless_any<T>(
        code: i8,
        read: fn(i8) -> Option<T>,
        what: &str,
    ) -> Result<Option<T>, Refusal> {
        (code != ANY).then(|| parse_code(code, read, what)).transpose()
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

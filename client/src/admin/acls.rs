//! Access control lists.

use std::collections::BTreeSet;

use kafka_protocol::{
    ResponseError,
    messages::{
        CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest, DescribeAclsResponse,
        create_acls_request::AclCreation, delete_acls_request::DeleteAclsFilter,
    },
};

use super::Admin;
use crate::{Error, cluster::text};

const ANY: i8 = 1;
const BY_EFFECT: i8 = 2;

/// Declares an enum that is numbered as in the protocol.
macro_rules! coded {
    ($doc:literal $name:ident { $($variant_doc:literal $variant:ident = $code:literal,)* }) => {
        #[doc = $doc]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum $name { $(#[doc = $variant_doc] $variant = $code,)* }

        impl $name {
            /// Every value.
            pub const VALUES: &[$name] = &[$($name::$variant),*];

            fn from_code(code: i8) -> Result<$name, Error> {
                let unknown = || Error::broker(ResponseError::UnknownServerError, "an ACL is of a later kind");
                Self::VALUES.iter().copied().find(|&it| it as i8 == code).ok_or_else(unknown)
            }
        }
    };
}

coded!("What an ACL protects." ResourceType {
    "A topic." Topic = 2,
    "A consumer group." Group = 3,
    "The cluster, whose name is `kafka-cluster`." Cluster = 4,
    "A producer's `transactional.id`." TransactionalId = 5,
    "A delegation token of Apache Kafka's." DelegationToken = 6,
    "The owner of such tokens." User = 7,
});
coded!("How an ACL's name is compared." PatternType {
    "The whole name, or `*` for any." Literal = 3,
    "The start of a name." Prefixed = 4,
});
coded!("A denial wins over any grant." Permission {
    "A denial." Deny = 2,
    "A grant." Allow = 3,
});
coded!("What an ACL allows or denies." Operation {
    "Every other one." All = 2,
    "Consuming a topic, or being in a group." Read = 3,
    "Producing to a topic, or using a transactional id." Write = 4,
    "Creating topics." Create = 5,
    "Deleting topics, records and groups." Delete = 6,
    "Adding partitions, and changing the cluster with its users and ACLs." Alter = 7,
    "Seeing a resource. A grant to read, write, delete or alter includes it." Describe = 8,
    "Acting as a node of the cluster." ClusterAction = 9,
    "Seeing settings." DescribeConfigs = 10,
    "Changing settings, and seeing them." AlterConfigs = 11,
    "Getting a producer id. A grant to write to any topic includes it." IdempotentWrite = 12,
    "Creating delegation tokens." CreateTokens = 13,
    "Seeing delegation tokens." DescribeTokens = 14,
    "Taking part in two-phase commits." TwoPhaseCommit = 15,
});

/// One grant or denial.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    /// The kind of resource.
    pub resource: ResourceType,
    /// The resource's name, or its start.
    pub name: String,
    /// Which of the two.
    pub pattern: PatternType,
    /// Such as `User:ada`, or `User:*` for anyone.
    pub principal: String,
    /// The client's IP address, or `*` for any.
    pub host: String,
    /// What the principal may or may not do.
    pub operation: Operation,
    /// Whether it may.
    pub permission: Permission,
}

/// Selects ACLs by their fields. `None` is any value, so the default selects all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AclFilter {
    /// See [`Acl::resource`].
    pub resource: Option<ResourceType>,
    /// See [`Acl::name`].
    pub name: Option<String>,
    /// See [`Acl::pattern`].
    pub pattern: Option<PatternType>,
    /// Takes `name` for a resource's, and selects every pattern that applies to it.
    pub is_by_effect: bool,
    /// See [`Acl::principal`].
    pub principal: Option<String>,
    /// See [`Acl::host`].
    pub host: Option<String>,
    /// See [`Acl::operation`].
    pub operation: Option<Operation>,
    /// See [`Acl::permission`].
    pub permission: Option<Permission>,
}

/// A filter in either of the protocol's two types for it.
macro_rules! filter {
    ($type:ident, $filter:expr) => {{
        let filter: &AclFilter = $filter;
        let pattern = filter.pattern.map_or(ANY, |it| it as i8);
        $type::default()
            .with_resource_type_filter(filter.resource.map_or(ANY, |it| it as i8))
            .with_resource_name_filter(filter.name.as_deref().map(text))
            .with_pattern_type_filter(if filter.is_by_effect { BY_EFFECT } else { pattern })
            .with_principal_filter(filter.principal.as_deref().map(text))
            .with_host_filter(filter.host.as_deref().map(text))
            .with_operation(filter.operation.map_or(ANY, |it| it as i8))
            .with_permission_type(filter.permission.map_or(ANY, |it| it as i8))
    }};
}

/// An ACL from the structures of a response that have its resource and its entry.
macro_rules! acl {
    ($resource:expr, $entry:expr) => {
        Acl {
            resource: ResourceType::from_code($resource.resource_type)?,
            name: $resource.resource_name.to_string(),
            pattern: PatternType::from_code($resource.pattern_type)?,
            principal: $entry.principal.to_string(),
            host: $entry.host.to_string(),
            operation: Operation::from_code($entry.operation)?,
            permission: Permission::from_code($entry.permission_type)?,
        }
    };
}

impl From<Acl> for AclFilter {
    /// Selects that ACL alone.
    fn from(acl: Acl) -> AclFilter {
        AclFilter {
            resource: Some(acl.resource),
            name: Some(acl.name),
            pattern: Some(acl.pattern),
            is_by_effect: false,
            principal: Some(acl.principal),
            host: Some(acl.host),
            operation: Some(acl.operation),
            permission: Some(acl.permission),
        }
    }
}

pub async fn describe_acls(admin: &Admin, filter: &AclFilter) -> Result<BTreeSet<Acl>, Error> {
    let request = filter!(DescribeAclsRequest, filter);
    listed(admin.retry(async || admin.cluster.call_any(&request).await).await?)
}

pub async fn create_acls(admin: &Admin, acls: &[Acl]) -> Result<(), Error> {
    let creations = acls.iter().map(|acl| {
        AclCreation::default()
            .with_resource_type(acl.resource as i8)
            .with_resource_name(text(&acl.name))
            .with_resource_pattern_type(acl.pattern as i8)
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    });
    let request = CreateAclsRequest::default().with_creations(creations.collect());
    admin
        .change(&request, |response| {
            let mut results = response.results.iter();
            results.try_for_each(|it| Error::check(it.error_code, it.error_message.as_deref()))
        })
        .await?;
    await_acl(admin, acls.last(), true).await;
    Ok(())
}

pub async fn delete_acls(admin: &Admin, filters: &[AclFilter]) -> Result<BTreeSet<Acl>, Error> {
    let filters = filters.iter().map(|filter| filter!(DeleteAclsFilter, filter));
    let request = DeleteAclsRequest::default().with_filters(filters.collect());
    let deleting = admin.change(&request, |response| {
        let mut deleted = BTreeSet::new();
        for result in response.filter_results {
            Error::check(result.error_code, result.error_message.as_deref())?;
            for matched in result.matching_acls {
                Error::check(matched.error_code, matched.error_message.as_deref())?;
                deleted.insert(acl!(matched, matched));
            }
        }
        Ok(deleted)
    });
    let deleted = deleting.await?;
    await_acl(admin, deleted.last(), false).await;
    Ok(deleted)
}

/// The changes of one request reach a broker together, so one of them tells of all.
async fn await_acl(admin: &Admin, acl: Option<&Acl>, is_present: bool) {
    let Some(acl) = acl else { return };
    let request = filter!(DescribeAclsRequest, &acl.clone().into());
    let shows_it = |response| listed(response).map_or(true, |it| it.is_empty() != is_present);
    admin.await_propagation(None, &request, shows_it).await
}

fn listed(response: DescribeAclsResponse) -> Result<BTreeSet<Acl>, Error> {
    Error::check(response.error_code, response.error_message.as_deref())?;
    let entries =
        response.resources.iter().flat_map(|it| it.acls.iter().map(move |entry| (it, entry)));
    entries.map(|(resource, entry)| Ok(acl!(resource, entry))).collect()
}

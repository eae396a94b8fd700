//! `ringmill acl`, with the flags of `kafka-acls.sh`.

mod transfer;

use std::{collections::BTreeSet, fmt::Debug, path::PathBuf};

use clap::ArgGroup;
use ringmill_client::admin::{Acl, AclFilter, Operation, PatternType, Permission, ResourceType};
use serde_json::{Value, json};

use crate::{
    failure::Exit,
    output::{Output, counted},
    session::Session,
};

const RESOURCES: [&str; 4] = ["topic", "group", "transactional_id", "cluster"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List all ACLs, or those that apply to some resources
    #[command(after_help = "Examples:
  ringmill acl list
  ringmill acl list --topic orders --principal User:ada")]
    List {
        #[command(flatten)]
        resources: Resources,

        /// Only this principal's
        #[arg(long, value_parser = principal)]
        principal: Option<String>,
    },

    /// Allow or deny operations
    #[command(after_help = "Examples:
  ringmill acl add --allow-principal User:ada --producer --topic orders
  ringmill acl add --allow-principal User:bob --consumer --topic orders --group billing
  ringmill acl add --deny-principal User:bob --operation all --topic pay --resource-pattern-type prefixed")]
    Add(Rules),

    /// Remove the ACLs that `add` creates with the same flags
    #[command(after_help = "Example:
  ringmill acl remove --allow-principal User:ada --producer --topic orders")]
    Remove(Rules),

    /// Print all ACLs as CSV, for `import`
    #[command(after_help = "Example:\n  ringmill acl export > acls.csv")]
    Export,

    /// Add the ACLs in a file from `export` or `list --json`. None is removed
    #[command(after_help = "Example:\n  ringmill acl import acls.csv")]
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
}

#[derive(clap::Args)]
pub struct Resources {
    /// A topic, or * for all. This and the next two may be repeated
    #[arg(long)]
    topic: Vec<String>,

    /// A consumer group
    #[arg(long)]
    group: Vec<String>,

    /// A producer's transactional.id
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,

    /// The cluster itself
    #[arg(long)]
    cluster: bool,
}

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("what").args(RESOURCES).multiple(true).required(true),
    group = ArgGroup::new("who").args(["allow_principal", "deny_principal"]).multiple(true).required(true),
    group = ArgGroup::new("how").args(["operation", "producer", "consumer"]).multiple(true).required(true),
)]
pub struct Rules {
    #[command(flatten)]
    resources: Resources,

    /// literal, or prefixed for all names that start with the one given
    #[arg(long, default_value = "literal", value_name = "TYPE")]
    #[arg(value_parser = |it: &str| one_of(it, PatternType::VALUES))]
    resource_pattern_type: PatternType,

    /// Such as User:ada, or User:* for anyone. This and the next four may be repeated
    #[arg(long, value_name = "PRINCIPAL", value_parser = principal)]
    allow_principal: Vec<String>,

    /// A denial wins over any grant
    #[arg(long, value_name = "PRINCIPAL", value_parser = principal)]
    deny_principal: Vec<String>,

    /// The IP address that the grant is for
    #[arg(long, value_name = "HOST", default_value = "*", requires = "allow_principal")]
    allow_host: Vec<String>,

    /// The IP address that the denial is for
    #[arg(long, value_name = "HOST", default_value = "*", requires = "deny_principal")]
    deny_host: Vec<String>,

    /// Such as read, write, create, delete, alter, describe or all
    #[arg(long, value_parser = |it: &str| one_of(it, Operation::VALUES))]
    operation: Vec<Operation>,

    /// Write, describe and create on the topics; write and describe on the transactional ids
    #[arg(long, requires = "topic", conflicts_with = "deny_principal")]
    producer: bool,

    /// Read and describe on the topics; read on the groups
    #[arg(long, requires_all = ["topic", "group"], conflicts_with = "deny_principal")]
    consumer: bool,
}

/// `ClusterAction` as `cluster-action`.
pub fn word(value: impl Debug) -> String {
    let name = format!("{value:?}");
    let letters = name
        .chars()
        .flat_map(|it| it.is_uppercase().then_some('-').into_iter().chain(it.to_lowercase()));
    letters.skip(1).collect()
}

/// Also takes Kafka's spellings: `ClusterAction` and `CLUSTER_ACTION`.
fn one_of<T: Copy + Debug>(text: &str, values: &[T]) -> Result<T, String> {
    let bare = text.trim().replace(['-', '_'], "");
    let found = values.iter().copied().find(|it| format!("{it:?}").eq_ignore_ascii_case(&bare));
    found.ok_or_else(|| {
        format!("write one of {}", Vec::from_iter(values.iter().map(word)).join(", "))
    })
}

fn principal(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    text.strip_prefix("User:")
        .filter(|name| !name.is_empty())
        .map(|_| text.to_owned())
        .ok_or("write it as User:NAME")
}

impl Resources {
    fn each(&self) -> impl Iterator<Item = (ResourceType, &str)> {
        let named = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
        ];
        let named = named
            .into_iter()
            .flat_map(|(kind, names)| names.iter().map(move |name| (kind, name.as_str())));
        named.chain(self.cluster.then_some((ResourceType::Cluster, "kafka-cluster")))
    }
}

impl Rules {
    fn acls(&self) -> anyhow::Result<BTreeSet<Acl>> {
        let sides = [
            (Permission::Allow, &self.allow_principal, &self.allow_host),
            (Permission::Deny, &self.deny_principal, &self.deny_host),
        ];
        let whom = Vec::from_iter(sides.into_iter().flat_map(|(permission, principals, hosts)| {
            principals.iter().flat_map(move |principal| {
                hosts.iter().map(move |host| (permission, principal, host))
            })
        }));
        let mut acls = BTreeSet::new();
        for (resource, name) in self.resources.each() {
            let is_cluster = resource == ResourceType::Cluster;
            let pattern =
                if is_cluster { PatternType::Literal } else { self.resource_pattern_type };
            for operation in self.operations(resource)? {
                acls.extend(whom.iter().map(|&(permission, principal, host)| {
                    let (name, principal, host) =
                        (name.to_owned(), principal.clone(), host.clone());
                    Acl { resource, name, pattern, principal, host, operation, permission }
                }));
            }
        }
        Ok(acls)
    }

    /// An operation that a resource does not have would make an ACL that never applies.
    fn operations(&self, resource: ResourceType) -> anyhow::Result<Vec<Operation>> {
        use Operation::*;
        let [possible, of_producer, of_consumer]: [&[Operation]; 3] = match resource {
            ResourceType::Topic => [
                &[Read, Write, Create, Delete, Alter, DescribeConfigs, AlterConfigs],
                &[Write, Describe, Create],
                &[Read, Describe],
            ],
            ResourceType::Group => [&[Read, Delete, DescribeConfigs, AlterConfigs], &[], &[Read]],
            ResourceType::TransactionalId => [&[Write, TwoPhaseCommit], &[Write, Describe], &[]],
            _ => [
                &[Create, Alter, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
                &[],
                &[],
            ],
        };
        if let Some(odd) =
            self.operation.iter().find(|it| !possible.contains(it) && ![All, Describe].contains(it))
        {
            return Err(Exit::Usage.because(format!(
                "a {} has no operation {}",
                word(resource),
                word(odd)
            )));
        }
        let roles = [(self.producer, of_producer), (self.consumer, of_consumer)]
            .into_iter()
            .filter(|it| it.0);
        match Vec::from_iter(roles.flat_map(|it| it.1).chain(&self.operation).copied()) {
            none if none.is_empty() => {
                Err(Exit::Usage.because(format!("name an --operation for the {}", word(resource))))
            }
            operations => Ok(operations),
        }
    }
}

pub async fn run(command: Command, session: &Session, output: Output) -> anyhow::Result<()> {
    let admin = &session.admin;
    let (verb, acls) = match command {
        Command::List { resources, principal } => {
            let all = AclFilter { principal, is_by_effect: true, ..AclFilter::default() };
            let for_one = |(kind, name): (_, &str)| AclFilter {
                resource: Some(kind),
                name: Some(name.to_owned()),
                ..all.clone()
            };
            let (filters, mut acls) =
                (Vec::from_iter(resources.each().map(for_one)), BTreeSet::new());
            for filter in if filters.is_empty() { vec![all] } else { filters } {
                acls.extend(admin.describe_acls(&filter).await?);
            }
            return output.show(rows(&acls));
        }
        Command::Export => {
            return transfer::export(&admin.describe_acls(&AclFilter::default()).await?, output);
        }
        Command::Import { file } => {
            let acls = transfer::read(&file)?;
            let present = admin.describe_acls(&AclFilter::default()).await?;
            let new = Vec::from_iter(acls.difference(&present).cloned());
            // Denials first, so that an import that is cut short has granted no more than a whole one.
            let (denials, grants): (Vec<_>, Vec<_>) =
                new.iter().cloned().partition(|it| it.permission == Permission::Deny);
            for some in
                [&denials, &grants].into_iter().flat_map(|it| it.chunks(transfer::ACLS_PER_REQUEST))
            {
                admin.create_acls(some).await?;
            }
            ("Added", new.into_iter().collect())
        }
        Command::Add(rules) => {
            let acls = rules.acls()?;
            admin.create_acls(&Vec::from_iter(acls.iter().cloned())).await?;
            ("Added", acls)
        }
        Command::Remove(rules) => {
            let removed = admin
                .delete_acls(&Vec::from_iter(rules.acls()?.into_iter().map(Into::into)))
                .await?;
            if removed.is_empty() {
                return Err(
                    Exit::NotFound.because("there is no such ACL; `ringmill acl list` shows them")
                );
            }
            ("Removed", removed)
        }
    };
    output.done(format!("{verb} {}.", counted(acls.len(), "ACL")), rows(&acls))
}

fn rows(acls: &BTreeSet<Acl>) -> Value {
    let row = |acl: &Acl| {
        json!({
            "resource": word(acl.resource),
            "name": acl.name,
            "pattern": word(acl.pattern),
            "principal": acl.principal,
            "host": acl.host,
            "operation": word(acl.operation),
            "permission": word(acl.permission),
        })
    };
    acls.iter().map(row).collect()
}

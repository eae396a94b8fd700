//! Who a connection is, and what the ACLs let it do.

use std::{cell::OnceCell, net::IpAddr, time::Duration};

use kafka_protocol::ResponseError;
use ringmill_config::{Excerpt, Settings};
use ringmill_controller::metadata::{
    Image,
    acls::{Attempt, Operation, ResourceType},
};
use ringmill_core::{
    TopicId,
    runtime::{Runtime, Tick},
};
use ringmill_net::sasl::Mechanism;
use rustc_hash::FxHashSet;

use super::principal::Principal;
use crate::shard::{PartitionRoute, Shard, TopicKey};

/// A connection's denials get one line in the log this often, at most.
const LOG_PAUSE: Duration = Duration::from_secs(1);

/// It moves with its connection. The principal never changes.
pub struct Identity {
    pub principal: Principal,
    pub address: IpAddr,
    /// Set if it has authenticated by SASL, and so may do that again.
    pub mechanism: Option<Mechanism>,
    pub expires_at: Option<Tick>,
    /// There is an authorizer, and this is no super user.
    pub is_restricted: bool,
    /// What Produce and Fetch have been allowed, by the image with this index.
    granted: (u64, FxHashSet<(i8, TopicId)>),
    next_log: Tick,
}

#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

/// The permissions of one restricted principal.
pub struct Access<'a> {
    pub settings: &'a Settings,
    pub image: &'a Image,
    principal: Principal,
    address: IpAddr,
    first_denial: OnceCell<String>,
}

impl Identity {
    pub fn anonymous(settings: &Settings, address: IpAddr) -> Identity {
        Identity::new(settings, Principal::user("ANONYMOUS"), address)
    }

    pub fn new(settings: &Settings, principal: Principal, address: IpAddr) -> Identity {
        let authorizer = settings.security.authorizer.as_ref();
        let is_restricted =
            authorizer.is_some_and(|it| !it.super_users.contains(principal.as_str()));
        let (mechanism, expires_at, granted, next_log) = Default::default();
        Identity { principal, address, mechanism, expires_at, is_restricted, granted, next_log }
    }

    pub fn has_expired(&self, runtime: &Runtime) -> bool {
        self.expires_at.is_some_and(|end| runtime.now() >= end)
    }

    /// For the data path, which asks the shard's own image.
    pub fn check(
        &mut self,
        shard: &Shard,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), ResponseError> {
        if !self.is_restricted {
            return Ok(());
        }
        let image = shard.image_ref();
        let access = Access::of(&shard.node.settings, self, &image).expect("it is restricted");
        access.check(operation, resource).inspect_err(|_| self.log_denial(&shard.runtime, &access))
    }

    /// Passes on what the routes have `found` for a topic. Without the permission, a client does not
    /// even learn whether there is a topic of that name.
    pub fn authorize_topic<'a>(
        &mut self,
        shard: &Shard,
        (operation, topic): (Operation, &TopicKey),
        found: Result<PartitionRoute<'a>, ResponseError>,
    ) -> Result<PartitionRoute<'a>, ResponseError> {
        if !self.is_restricted {
            return found;
        }
        let (image, grant) =
            (shard.image_ref(), found.as_ref().ok().map(|it| (operation as i8, it.id.topic)));
        if std::mem::replace(&mut self.granted.0, image.index()) != image.index() {
            self.granted.1.clear();
        }
        if grant.is_none_or(|grant| !self.granted.1.contains(&grant)) {
            let name = match topic {
                TopicKey::Name(name) => String::from_utf8_lossy(name),
                TopicKey::Id(id) => image
                    .topic_by_id(*id)
                    .ok_or(ResponseError::UnknownTopicId)?
                    .name
                    .as_str()
                    .into(),
            };
            self.check(shard, operation, Resource::Topic(&name))?;
            self.granted.1.extend(grant);
        }
        found
    }

    pub fn log_denial(&mut self, runtime: &Runtime, access: &Access<'_>) {
        if let Some(denial) = access.first_denial.get().filter(|_| runtime.now() >= self.next_log) {
            self.next_log = runtime.now() + LOG_PAUSE;
            tracing::info!(
                "{} at {} is denied {denial}",
                self.principal,
                self.address.to_canonical()
            );
        }
    }
}

impl<'a> Resource<'a> {
    pub const CLUSTER_NAME: &'static str = "kafka-cluster";

    fn parts(self) -> (ResourceType, &'a str, ResponseError) {
        match self {
            Resource::Cluster => (
                ResourceType::Cluster,
                Self::CLUSTER_NAME,
                ResponseError::ClusterAuthorizationFailed,
            ),
            Resource::Topic(name) => {
                (ResourceType::Topic, name, ResponseError::TopicAuthorizationFailed)
            }
            Resource::Group(name) => {
                (ResourceType::Group, name, ResponseError::GroupAuthorizationFailed)
            }
            Resource::TransactionalId(name) => (
                ResourceType::TransactionalId,
                name,
                ResponseError::TransactionalIdAuthorizationFailed,
            ),
        }
    }
}

impl<'a> Access<'a> {
    /// `None` may do anything.
    pub fn of(settings: &'a Settings, identity: &Identity, image: &'a Image) -> Option<Access<'a>> {
        identity.is_restricted.then(|| Access {
            settings,
            image,
            principal: identity.principal.clone(),
            address: identity.address,
            first_denial: OnceCell::new(),
        })
    }

    /// For what is only left out of a reply, or has another way to be allowed. It is not logged.
    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let (kind, name, _) = resource.parts();
        let decision = self.image.acls().allows(self.attempt(operation), kind, name);
        decision.unwrap_or_else(|| {
            self.settings.security.authorizer.as_ref().is_some_and(|it| it.allows_without_acls)
        })
    }

    pub fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ResponseError> {
        if self.may(operation, resource) {
            return Ok(());
        }
        let (kind, name, error) = resource.parts();
        self.first_denial.get_or_init(|| format!("{operation:?} on {kind:?} {}", Excerpt(name)));
        Err(error)
    }

    pub fn may_write_some_topic(&self) -> bool {
        // No topic has this name, so only the wildcard's ACLs or the lack of any decide on it.
        self.may(Operation::Write, Resource::Topic(""))
            || self.image.acls().allows_any(self.attempt(Operation::Write), ResourceType::Topic)
    }

    /// Takes the denied operations out of a reply's set, unless the request did not ask for one.
    pub fn narrow(&self, operations: &mut i32, resource: Resource<'_>) {
        let listed = Operation::ALL.iter().filter(|&&it| *operations & 1 << it as i8 != 0);
        let denied: i32 =
            listed.filter(|&&it| !self.may(it, resource)).map(|&it| 1 << it as i8).sum();
        *operations &= !denied;
    }

    fn attempt(&self, operation: Operation) -> Attempt<'_> {
        Attempt { principal: self.principal.as_str(), address: self.address, operation }
    }
}

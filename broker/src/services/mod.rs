//! What the broker does between requests and replicas. Nothing here knows a connection.
//!
//! | Module | Holds |
//! |---|---|
//! | `metadata_publisher` | brings all shards to each new metadata image |
//! | `replica_manager` | opens a shard's stores, and gives its replicas their roles |
//! | `balancer` | moves replicas from a hot shard to others, and between log directories |
//! | `placement_reports` | tells the controller of a cordon, and of the partitions' loads |
//! | `log_maintenance` | retention, compaction and scrubbing |
//! | `bucket` | the claim to the bucket of tiered storage, the metadata there, and the restore |
//! | `links` | copies other clusters' topics and groups, and answers `ringmill link` |
//! | `coordinators` | one descriptor for each coordinator, and the transaction protocol between brokers |
//! | `coordinator_host` | runs any coordinator's state machine on the partitions that a shard leads |
//! | `shares` | share sessions, and the delivery of records to share groups |
//! | `inter_broker` | batches small requests to other brokers |
//! | `security` | principals, ACL checks, certificates and token keys |
//! | `quotas` | clients' quotas, and the rate of new connections |
//! | `offset_lookup` | offsets by timestamp, for ListOffsets and the lag metrics |
//! | `producer_ids` | a shard's block of producer ids |

pub mod balancer;
pub mod bucket;
pub mod coordinator_host;
pub mod coordinators;
mod inter_broker;
pub mod links;
mod log_maintenance;
pub mod metadata_publisher;
pub mod offset_lookup;
pub mod placement_reports;
pub mod producer_ids;
pub mod quotas;
pub mod replica_manager;
pub mod security;
pub mod shares;

use std::sync::Arc;

use ringmill_config::Settings;
use ringmill_link::Throttles;

use self::{
    links::Links, log_maintenance::CompactionPermits, producer_ids::ProducerIds, quotas::Accounts,
    security::SharedSecurity,
};
use crate::{limits::Limits, shard::Locals};

/// What the services of all shards share.
#[derive(Clone)]
pub struct Services {
    security: SharedSecurity,
    quota_accounts: Arc<Accounts>,
    compactions: CompactionPermits,
    share_sessions: Arc<shares::SessionRegistry>,
    link_throttles: Throttles,
}

impl Services {
    pub fn new(settings: &Settings) -> Services {
        Services {
            security: SharedSecurity::default(),
            quota_accounts: Arc::default(),
            compactions: CompactionPermits::new(settings.cleaner().concurrent_compactions),
            share_sessions: Arc::default(),
            link_throttles: Throttles::default(),
        }
    }

    /// Creates each service's state for one shard.
    pub fn install(self, locals: &mut Locals, limits: &Limits) {
        coordinators::ALL.iter().for_each(|coordinator| coordinator.install(locals, limits));
        locals.insert(ProducerIds::default());
        locals.insert(self.security);
        locals.insert(self.quota_accounts);
        locals.insert(self.compactions);
        locals.insert(self.share_sessions);
        shares::install(locals, limits);
        locals.insert(Links::new(self.link_throttles));
    }
}

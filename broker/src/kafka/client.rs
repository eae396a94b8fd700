//! The client at the other end of a connection.

use std::{net::SocketAddr, sync::Arc};

use ringmill_config::Settings;

use super::{addresses::AddressPermit, affinity::Affinity};
use crate::{
    count_limit::Reservation,
    memory_budget::IdChurn,
    services::{
        quotas::{Quota, QuotaState},
        security::Identity,
    },
    shard::{FirstBatches, Shard},
};

/// What handlers know of a connection. It moves with it from shard to shard.
pub struct Client {
    pub listener: Arc<str>,
    pub identity: Identity,

    pub first_batches: FirstBatches,
    pub affinity: Affinity,
    /// As the last request gave it.
    pub id: String,
    pub quota_state: QuotaState,
    pub producers: IdChurn,
    /// Of members and transactional ids.
    pub coordinated: IdChurn,
    pub peer: SocketAddr,
    _permits: ConnectionPermits,
}

/// Its part of the limits on connections: in all, from its address, and of those that read far
/// ahead.
type ConnectionPermits = (Reservation, AddressPermit, Option<Reservation>);

impl Client {
    pub fn new(
        settings: &Settings,
        listener: Arc<str>,
        peer: SocketAddr,
        permits: ConnectionPermits,
    ) -> Client {
        Client {
            listener,
            identity: Identity::anonymous(settings, peer.ip()),
            first_batches: FirstBatches::default(),
            affinity: Affinity::default(),
            id: String::new(),
            quota_state: QuotaState::default(),
            producers: IdChurn::default(),
            coordinated: IdChurn::default(),
            peer,
            _permits: permits,
        }
    }

    pub fn quota<'a>(&'a mut self, shard: &'a Shard) -> Quota<'a> {
        Quota {
            shard,
            state: &mut self.quota_state,
            principal: &self.identity.principal,
            client_id: &self.id,
        }
    }
}

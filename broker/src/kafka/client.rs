//! The client at the other end of a connection.

use std::{hash::BuildHasher, net::SocketAddr, sync::Arc, time::Duration};

use ringmill_config::Settings;
use ringmill_core::runtime::Tick;
use rustc_hash::FxBuildHasher;

use super::{addresses::AddressPermit, affinity::Affinity};
use crate::{
    count_limit::Reservation,
    memory_budget::IdChurn,
    services::{
        quotas::{Quota, QuotaState},
        security::Identity,
        shares::OwnSessions,
    },
    shard::{FirstBatches, Shard},
};

const MAX_LOGGED_PRINCIPAL_BYTES: usize = 500;
/// A consumer that assigns its own partitions commits more often than this.
const ROUTINE_COMMIT_INTERVAL: Duration = Duration::from_secs(60);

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
    pub share_sessions: OwnSessions,
    /// Its last commit from outside a group: a hash of the group's id, and the time. Then how often
    /// the group has changed since the last pause.
    outside_commit: Option<(u64, Tick, u8)>,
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
            share_sessions: OwnSessions::default(),
            outside_commit: None,
            _permits: permits,
        }
    }

    /// Each line that is logged within it names this client's principal and address.
    pub fn span(&self) -> tracing::Span {
        let name = self.identity.principal.as_str();
        let principal = &name[..name.floor_char_boundary(MAX_LOGGED_PRINCIPAL_BYTES)];
        let address = SocketAddr::new(self.peer.ip().to_canonical(), self.peer.port());
        // At this level, so that warnings have it too.
        tracing::error_span!("request", principal, %address)
    }

    /// Says whether it may be a reset of offsets, and not one of a consumer's regular commits.
    pub fn note_outside_commit(&mut self, group_id: &str, now: Tick) -> bool {
        let group = FxBuildHasher.hash_one(group_id);
        let recent = self.outside_commit.filter(|(_, at, _)| now <= *at + ROUTINE_COMMIT_INTERVAL);
        let is_new = recent.is_none_or(|(other, ..)| other != group);
        // A program that commits for several groups in turn must not fill the log.
        let count = recent.map_or(0, |it| it.2).saturating_add(is_new.into());
        self.outside_commit = Some((group, now, count));
        is_new && count < u8::MAX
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

//! When the active controller last heard from each broker. None of this is stored.

use std::{collections::BTreeMap, rc::Weak, time::Duration};

use ringmill_core::{BrokerId, runtime::Tick};

use crate::metadata::Image;

pub struct Sessions {
    timeout: Duration,
    /// Only those that have not expired.
    running: BTreeMap<BrokerId, Session>,
}

/// How a broker's request has come.
#[derive(Clone, Default)]
pub struct Origin {
    /// Lives as long as its connection.
    pub connection: Weak<()>,
    /// A broker in the controller's own process cannot die alone, so its session needs no timer.
    pub is_local: bool,
}

pub struct Session {
    pub heard_at: Tick,
    pub published_index: u64,
    origin: Origin,
}

impl Sessions {
    /// A new controller gives every broker a whole session.
    pub fn fresh(image: &Image, now: Tick, timeout: Duration) -> Sessions {
        let mut sessions = Sessions { timeout, running: BTreeMap::new() };
        image.brokers().for_each(|broker| sessions.renew(broker.id, now, Origin::default(), 0));
        sessions
    }

    pub fn renew(&mut self, id: BrokerId, now: Tick, origin: Origin, published_index: u64) {
        self.running.insert(id, Session { heard_at: now, published_index, origin });
    }

    pub fn get(&self, id: BrokerId) -> Option<&Session> {
        self.running.get(&id)
    }

    pub fn is_connected(&self, id: BrokerId) -> bool {
        self.get(id).is_some_and(|session| session.origin.connection.strong_count() > 0)
    }

    pub fn end(&mut self, id: BrokerId) {
        self.running.remove(&id);
    }

    /// The session that runs out first, and when.
    pub fn next_expiry(&self) -> Option<(Tick, BrokerId)> {
        let remote = self.running.iter().filter(|(_, session)| !session.origin.is_local);
        remote.map(|(&id, session)| (session.heard_at + self.timeout, id)).min()
    }
}

//! Where connections and this node's own broker leave their requests for the controller's task.

use std::{cell::RefCell, collections::VecDeque};

use futures_channel::oneshot;
use ringmill_core::{BrokerId, sync::Signal};

use crate::{
    decisions::sessions::Origin,
    messages::{Answer, BrokerIdAndEpoch, RaftBatch, Request},
    metadata::Endpoint,
};

/// Raft's messages wait while logs are compared, and beyond this many the oldest are dropped.
const MAX_HELD_EVENTS: usize = 64;

#[derive(Default)]
pub struct EventQueue {
    events: RefCell<Vec<Event>>,
    /// Each caller has one here at most.
    requests: RefCell<VecDeque<QueuedRequest>>,
    changed: Signal,
}

pub enum Event {
    Raft(RaftBatch),
    Unreachable {
        member: u64,
        is_gone: bool,
    },
    /// The connection of this broker's heartbeats has ended.
    HungUp(BrokerId),
    /// A probe has found this broker's process gone.
    Dead(BrokerIdAndEpoch),
    /// `ringmill metadata recover` has made another quorum.
    Superseded,
}

pub struct QueuedRequest {
    pub request: Request,
    pub origin: Origin,
    pub answer: oneshot::Sender<Answer>,
}

impl EventQueue {
    pub fn push(&self, event: Event) {
        self.events.borrow_mut().push(event);
        self.changed.notify();
    }

    pub fn take_events(&self) -> Vec<Event> {
        self.events.take()
    }

    pub fn push_request(&self, request: QueuedRequest) {
        self.requests.borrow_mut().push_back(request);
        self.changed.notify();
    }

    pub fn pop_request(&self) -> Option<QueuedRequest> {
        self.requests.borrow_mut().pop_front()
    }

    pub fn drop_requests(&self) {
        self.requests.take();
    }

    pub async fn until_work(&self, takes_requests: bool) {
        let has_requests = || takes_requests && !self.requests.borrow().is_empty();
        self.changed.until(|| !self.events.borrow().is_empty() || has_requests()).await
    }

    /// Bounds the messages that wait, and gives the addresses that they came from.
    pub fn hold_messages(&self) -> Vec<Endpoint> {
        let mut events = self.events.borrow_mut();
        let excess = events.len().saturating_sub(MAX_HELD_EVENTS);
        events.drain(..excess);
        let sender = |event: &Event| match event {
            Event::Raft(batch) => Some(batch.from.endpoint.clone()),
            _ => None,
        };
        events.iter().filter_map(sender).collect()
    }
}

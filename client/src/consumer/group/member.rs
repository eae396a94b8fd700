//! What a consumer shares with the task that keeps it in its group, under either protocol.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use kafka_protocol::{ResponseError, protocol::StrBytes};
use ringmill_core::{
    runtime::Tick,
    sync::{Budget, Signal},
};

use super::protocol::NO_GENERATION;
use crate::{
    Error, GroupMetadata, PartitionOffset,
    cluster::{Cluster, text},
    consumer::settings::GroupSettings,
    coordinator::Coordinator,
    offsets::Key,
};

pub struct Member {
    pub cluster: Rc<Cluster>,
    pub coordinator: Coordinator,
    pub settings: GroupSettings,
    pub state: RefCell<State>,
    pub changed: Signal,
    /// Held for each commit, so that an older one cannot land after a newer.
    pub committing: Rc<Budget>,
}

/// The task asks for a rejoin. The consumer, in a poll, revokes what it must and then starts it.
/// Under the consumer protocol a rejoin is only a heartbeat, and the generation is the member epoch.
pub struct State {
    pub metadata: GroupMetadata,
    pub topics: BTreeSet<Rc<str>>,
    pub must_rejoin: bool,
    /// What the consumer goes on reading, for as long as a join is under way.
    pub joining: Option<BTreeSet<Key>>,
    /// To be committed before that join.
    pub offsets_to_commit: Vec<PartitionOffset>,
    /// For the consumer to take: the end of a join, the loss of all partitions, and an error.
    pub group_assigned: Option<BTreeSet<Key>>,
    pub is_lost: bool,
    pub failure: Option<Error>,
    pub is_fenced: bool,
    /// When the last poll ended, unless one is under way.
    pub idle_since: Option<Tick>,
}

impl State {
    pub fn needs_poll(&self) -> bool {
        self.is_lost
            || self.failure.is_some()
            || self.is_fenced
            || (self.must_rejoin || self.group_assigned.is_some()) && self.joining.is_none()
    }
}

impl Member {
    pub fn new(cluster: Rc<Cluster>, settings: GroupSettings) -> Member {
        let metadata = GroupMetadata {
            group_id: text(&settings.id),
            instance_id: settings.instance_id.as_deref().map(text),
            member_id: StrBytes::default(),
            generation: NO_GENERATION,
        };
        let state = State {
            metadata,
            topics: BTreeSet::new(),
            must_rejoin: false,
            joining: None,
            offsets_to_commit: Vec::new(),
            group_assigned: None,
            is_lost: false,
            failure: None,
            is_fenced: false,
            idle_since: None,
        };
        Member {
            cluster,
            coordinator: Coordinator::group(&settings.id),
            settings,
            state: state.into(),
            changed: Signal::default(),
            committing: Budget::new(1),
        }
    }

    pub fn metadata(&self) -> GroupMetadata {
        self.state.borrow().metadata.clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.borrow_mut());
        self.changed.notify();
    }

    /// True if `max.poll.interval.ms` has passed. The partitions are lost from then on, even if the
    /// application polls before the coordinator hears of it.
    pub fn give_up_if_idle(&self) -> bool {
        let idle = self.state.borrow().idle_since.map(|since| self.cluster.runtime.now() - since);
        let is_idle = idle > Some(self.settings.max_poll_interval);
        if is_idle {
            self.update(|state| {
                (state.is_lost, state.group_assigned) = (true, None);
                state.metadata.generation = NO_GENERATION;
            });
        }
        is_idle
    }

    /// With no heartbeats from here on, the partitions are not safe to keep.
    pub async fn lose_membership(&self, error: Error) {
        let is_unknown = error.is(ResponseError::UnknownMemberId);
        let error = error.of_commit();
        if !matches!(error, Error::Rebalanced) && self.state.borrow().joining.is_some() {
            self.cluster.runtime.sleep(self.cluster.settings.retry_backoff).await;
        }
        self.update(|state| {
            if is_unknown {
                state.metadata.member_id = StrBytes::default();
            }
            state.metadata.generation = NO_GENERATION;
            (state.is_lost, state.must_rejoin) = (true, true);
            (state.joining, state.group_assigned) = (None, None);
            state.offsets_to_commit.clear();
            match error {
                Error::Rebalanced => {}
                Error::Fenced => state.is_fenced = true,
                error => state.failure = Some(error),
            }
        });
    }
}

//! What a leader knows of its followers, and what follows from that. No I/O and no clock.

use std::time::Duration;

use ringmill_controller::metadata::Partition;
use ringmill_core::{BrokerEpoch, BrokerId, Offset, runtime::Tick};
use smallvec::SmallVec;

/// Lasts for one leader epoch.
#[derive(Clone)]
pub struct Leader {
    /// The log's end when the epoch began.
    pub epoch_start: Offset,
    since: Tick,
    followers: SmallVec<[Follower; 2]>,
    /// One change is on its way to the controller at a time.
    pending: Option<Proposal>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    pub partition_epoch: i32,
    pub joining: Vec<(BrokerId, BrokerEpoch)>,
    pub leaving: Vec<BrokerId>,
}

#[derive(Clone)]
struct Follower {
    id: BrokerId,
    last_fetch: Option<Fetch>,
    /// When it last had all that the leader had.
    caught_up_at: Option<Tick>,
    state: FollowerState,
}

/// How far a follower has deleted and compacted its log, and whether its disk takes more.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct FollowerState {
    pub start: Offset,
    pub clean_end: Offset,
    pub room: DiskSpace,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum DiskSpace {
    #[default]
    Enough,
    /// Its disk is nearly full, but it has stored all that it was sent.
    Scarce,
    /// It has had to turn records down.
    Exhausted,
}

#[derive(Clone, Copy)]
struct Fetch {
    broker_epoch: BrokerEpoch,
    /// It has stored everything before this.
    offset: Offset,
    at: Tick,
    leader_end: Offset,
}

pub struct FollowerLag {
    pub id: BrokerId,
    /// `None` until it has fetched in this epoch.
    pub offsets: Option<i64>,
    /// Since it last had all that the leader had.
    pub time: Duration,
    pub is_full: bool,
}

/// Everything else that a decision rests on.
pub struct View<'a> {
    pub partition: &'a Partition,
    pub min_isr: usize,
    pub log_end: Offset,
    pub now: Tick,
    pub max_lag: Duration,
    /// The leader's own disk is full.
    pub wants_successor: bool,
    /// The epoch of a broker that is neither fenced nor shutting down.
    pub active_epoch: &'a dyn Fn(BrokerId) -> Option<BrokerEpoch>,
}

impl Follower {
    fn offset(&self) -> Option<Offset> {
        self.last_fetch.map(|fetch| fetch.offset)
    }

    /// Lag is time, and one that is level with the leader has none.
    fn keeps_up(&self, view: &View) -> bool {
        self.offset() == Some(view.log_end)
            || self.state.room != DiskSpace::Exhausted
                && self.caught_up_at.is_some_and(|at| view.now - at <= view.max_lag)
    }

    /// Its last fetch, if that came from the process that is registered now, and it keeps up.
    fn as_candidate(&self, view: &View) -> Option<Fetch> {
        let is_current = |fetch: &Fetch| (view.active_epoch)(self.id) == Some(fetch.broker_epoch);
        // One that could not store the next record is of use only where the ISR is short of better.
        let is_of_use = self.has_room()
            || view.wants_successor
            || view.partition.is_under_min_isr(view.min_isr);
        let is_of_use = is_of_use && !view.partition.offline.contains(&self.id);
        self.last_fetch.filter(|fetch| is_of_use && self.keeps_up(view) && is_current(fetch))
    }

    fn has_room(&self) -> bool {
        self.state.room == DiskSpace::Enough
    }
}

impl Leader {
    /// It knows no follower's position yet.
    pub fn new(view: &View) -> Leader {
        let (epoch_start, since) = (view.log_end, view.now);
        let mut leader = Leader { epoch_start, since, followers: SmallVec::new(), pending: None };
        leader.adopt(view);
        leader
    }

    /// Takes in a newer state of the same epoch.
    pub fn adopt(&mut self, View { partition, now, .. }: &View) {
        self.pending.take_if(|pending| pending.partition_epoch < partition.partition_epoch);
        self.followers.retain(|follower| partition.replicas.contains(&follower.id));
        for &id in partition.replicas.iter().filter(|&&id| Some(id) != partition.leader) {
            if self.followers.iter().all(|follower| follower.id != id) {
                let caught_up_at = partition.isr.contains(&id).then_some(*now);
                self.followers.push(Follower {
                    id,
                    last_fetch: None,
                    caught_up_at,
                    state: FollowerState::default(),
                });
            }
        }
    }

    pub fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    pub fn has_proposal(&self) -> bool {
        self.pending.is_some()
    }

    pub fn offset_of(&self, follower: BrokerId) -> Option<Offset> {
        self.followers.iter().find(|it| it.id == follower)?.offset()
    }

    pub fn start_of(&self, follower: BrokerId) -> Option<Offset> {
        Some(self.followers.iter().find(|it| it.id == follower)?.state.start)
    }

    pub fn lags(&self, view: &View) -> Vec<FollowerLag> {
        let lag = |follower: &Follower| {
            let offsets = follower.offset().map(|offset| (view.log_end.0 - offset.0).max(0));
            let caught_up_at = follower.caught_up_at.unwrap_or(self.since).min(view.now);
            let time = if offsets == Some(0) { Duration::ZERO } else { view.now - caught_up_at };
            let is_full = follower.state.room == DiskSpace::Exhausted;
            FollowerLag { id: follower.id, offsets, time, is_full }
        };
        self.followers.iter().map(lag).collect()
    }

    /// An idle partition is in no fetch, so a follower's lag starts here.
    pub fn note_append(&mut self, old_end: Offset, now: Tick) {
        let level = self.followers.iter_mut().filter(|it| it.offset() == Some(old_end));
        level.for_each(|follower| follower.caught_up_at = Some(now));
    }

    /// False if the fetch is not from a follower, or from one that has since been replaced.
    pub fn note_fetch(
        &mut self,
        view: &View,
        id: BrokerId,
        broker_epoch: BrokerEpoch,
        offset: Offset,
    ) -> bool {
        let Some(follower) = self.followers.iter_mut().find(|it| it.id == id) else { return false };
        let previous = follower.last_fetch;
        if previous.is_some_and(|previous| previous.broker_epoch > broker_epoch) {
            return false;
        }
        let reached_at = match offset >= view.log_end {
            true => Some(view.now),
            false => previous.filter(|it| offset >= it.leader_end).map(|previous| previous.at),
        };
        follower.caught_up_at = follower.caught_up_at.max(reached_at);
        follower.last_fetch =
            Some(Fetch { broker_epoch, offset, at: view.now, leader_end: view.log_end });
        true
    }

    /// Says whether it is news.
    pub fn note_follower_state(&mut self, id: BrokerId, state: FollowerState) -> bool {
        let follower = self.followers.iter_mut().find(|it| it.id == id);
        follower.is_some_and(|it| std::mem::replace(&mut it.state, state) != state)
    }

    /// Among the live replicas.
    pub fn lowest_start(&self, view: &View, own: Offset) -> Offset {
        let is_live =
            |id| (view.active_epoch)(id).is_some() && !view.partition.offline.contains(&id);
        let live = self.followers.iter().filter(|it| is_live(it.id));
        live.map(|it| it.state.start).fold(own, Offset::min)
    }

    /// Among all replicas, however long they have been away.
    pub fn lowest_clean_end(&self, own: Offset) -> Offset {
        self.followers.iter().map(|it| it.state.clean_end).fold(own, Offset::min)
    }

    /// How far the followers let the high watermark go. `None` if there are none.
    ///
    /// A replica counts from when it is proposed for the ISR until its removal is confirmed
    /// (KIP-497). One that is about to be proposed counts too, or it might never get there.
    pub fn watermark_limit(&self, view: &View) -> Option<Offset> {
        const NOWHERE: Offset = Offset(-1);
        if !view.partition.elr.is_empty() || view.partition.is_under_min_isr(view.min_isr) {
            return Some(NOWHERE);
        }
        let is_joining = |id| self.pending.iter().flat_map(|it| &it.joining).any(|it| it.0 == id);
        let counted = self.followers.iter().filter(|follower| {
            view.partition.isr.contains(&follower.id)
                || is_joining(follower.id)
                || follower.as_candidate(view).is_some()
        });
        let lowest = counted.map(|follower| follower.offset().unwrap_or(NOWHERE)).min();
        lowest.or(self.has_followers().then_some(Offset(i64::MAX)))
    }

    /// The change of the ISR that is due, unless one is pending. It is then pending itself.
    pub fn propose(&mut self, view: &View, high_watermark: Offset) -> Option<Proposal> {
        if self.pending.is_some() {
            return None;
        }
        let (mut joining, mut leaving) = (Vec::new(), Vec::new());
        for follower in &self.followers {
            if view.partition.isr.contains(&follower.id) {
                leaving.extend((!follower.keeps_up(view)).then_some(follower.id));
            } else if let Some(fetch) = follower.as_candidate(view)
                // A new leader's own high watermark may be below what was committed before it.
                && fetch.offset >= high_watermark.max(self.epoch_start)
            {
                joining.push((follower.id, fetch.broker_epoch));
            }
        }
        // The ELR stays for as long as nothing needs to be committed without it.
        let is_held_up = !view.partition.elr.is_empty()
            && view.log_end > high_watermark
            && !view.partition.is_under_min_isr(view.min_isr);
        if joining.is_empty() && leaving.is_empty() && !is_held_up {
            leaving.push(
                view.partition
                    .leader
                    .filter(|_| view.wants_successor && self.has_successors(view))?,
            );
        }
        let partition_epoch = view.partition.partition_epoch;
        self.pending = Some(Proposal { partition_epoch, joining, leaving });
        self.pending.clone()
    }

    /// Whether writes could go on without this leader.
    fn has_successors(&self, view: &View) -> bool {
        let in_sync = self.followers.iter().filter(|it| view.partition.isr.contains(&it.id));
        let successors = in_sync.filter(|it| it.has_room() && it.as_candidate(view).is_some());
        successors.count() >= view.min_isr.max(1)
    }

    /// The controller is sure not to have made the change that rested on this state.
    pub fn withdraw(&mut self, partition_epoch: i32) {
        self.pending.take_if(|pending| pending.partition_epoch == partition_epoch);
    }
}

#[cfg(test)]
mod tests;

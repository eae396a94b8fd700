//! What a replica's role means for the bucket. The module `tiering` does the work.

use std::rc::Rc;

use ringmill_core::{LeaderEpoch, Offset, runtime::Priority};
use ringmill_storage::{Log, Tiering, Uploaded};

use super::{LeaderTenure, Replica, Role};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    Upload(LeaderTenure),
    /// Tiering has been turned off.
    Delete(LeaderTenure),
    /// It is to lead, and the bucket may have records that it lacks.
    Fill(LeaderEpoch),
    /// A follower's log ends before the leader's local one begins.
    Restart,
}

#[derive(Clone, Copy)]
pub struct TieredReplica<'a>(pub &'a Rc<Replica>);

impl TieredReplica<'_> {
    pub fn duty(self) -> Option<Duty> {
        let (replica, log) = (self.0, self.0.log());
        let (tiering, tenure) = (log.config().tiering, replica.tenure.get());
        match *replica.role.borrow() {
            Role::Leading(_) if tiering.is_enabled() => Some(Duty::Upload(tenure)),
            Role::Leading(_) => (tiering == Tiering::Deleting || log.tiered().has_been_tiered())
                .then_some(Duty::Delete(tenure)),
            Role::Following(_) => self.restart_offset().map(|_| Duty::Restart),
            Role::Waiting => is_filling(replica).then(|| Duty::Fill(replica.state().leader_epoch)),
            Role::Truncating => None,
        }
    }

    /// Gives the reason why the follower copies nothing for now.
    pub fn restart_at(self, offset: Offset) -> &'static str {
        self.0.following.restart_at.set(Some(offset));
        review_duty(self.0);
        match self.0.context.config.remote {
            Some(_) => "it waits for the bucket, which has the records after its end",
            None => "only the bucket has the records after its end; set ringmill.remote.url here",
        }
    }

    pub fn restart_offset(self) -> Option<Offset> {
        self.0.following.restart_at.get()
    }

    pub fn is_known_to_be_short(self) -> bool {
        is_known_to_be_short(self.0)
    }

    pub fn lead_after_fill(self) {
        self.0.following.is_filled.set(true);
        self.0.take_role();
    }

    #[inline]
    pub fn note_uploaded(self, uploaded: Uploaded) {
        let replica = self.0;
        if replica.following.uploaded.replace(uploaded) == uploaded {
            return;
        }
        review_uploaded(replica);
        let this = replica.clone();
        replica.context.runtime.spawn(Priority::Background, async move {
            this.share_log_state();
            this.apply_retention().await;
        });
    }
}

/// A broker without the cluster's bucket could not read what it deleted, so it keeps all.
pub(super) fn review_uploaded(replica: &Replica) {
    let Some(remote) = &replica.context.config.remote else { return };
    let uploaded = remote.ownership.generation().map(|_| replica.following.uploaded.get());
    replica.log().tiered().note_uploaded(uploaded.unwrap_or_default());
}

pub(super) fn review_duty(replica: &Replica) {
    if let (Some(_), Some(this)) = (&replica.context.config.remote, replica.this.upgrade()) {
        replica.owner.review_duty(&this);
    }
}

/// After a change that has left the leader epoch as it was.
pub(super) fn review_settings(replica: &Replica) {
    if readable_start(&replica.log()) > replica.log().start_offset() {
        replica.share_log_state();
    }
    match is_filling(replica) && !must_fill(replica) {
        true => replica.take_role(),
        false => review_duty(replica),
    }
}

/// Once tiering is off, a follower may lack records that its leader has kept locally.
pub(super) fn readable_start(log: &Log) -> Offset {
    if log.config().tiering.is_enabled() { log.start_offset() } else { log.local_start() }
}

fn is_filling(replica: &Replica) -> bool {
    matches!(*replica.role.borrow(), Role::Waiting)
        && !replica.is_retired()
        && replica.state().leader == Some(replica.context.config.node_id)
}

/// Only a leader that may lack committed records depends on the store. Were it to write first, its
/// records would take the offsets of the bucket's.
pub(super) fn must_fill(replica: &Replica) -> bool {
    let (context, state) = (&replica.context, replica.state());
    // Its disk may have been put back from a snapshot, and no other replica would tell.
    let is_unchecked = state.isr.len() == 1
        && state.leader_epoch > LeaderEpoch(0)
        && !replica.following.has_served.get();
    context.config.remote.is_some()
        && replica.log().config().tiering.is_enabled()
        && context.image.borrow().bucket().is_some()
        && !replica.following.is_filled.get()
        && (is_unchecked || is_known_to_be_short(replica))
}

fn is_known_to_be_short(replica: &Replica) -> bool {
    let (log, state) = (replica.log(), replica.state());
    state.isr.len() == 1 && log.last_epoch() < state.unclean_epoch || lacks_restored(replica)
}

pub(super) fn lacks_restored(replica: &Replica) -> bool {
    let image = replica.context.image.borrow();
    let restored = image.restore().and_then(|it| it.partition(replica.id()));
    restored.is_some_and(|it| replica.log().end_offset() < it.end)
}

/// Of the leader and the bucket. A tombstone must not go before the bucket has lost what it deletes.
pub(super) fn lowest_clean_end(replica: &Replica) -> Offset {
    let log = replica.log();
    match (&replica.context.config.remote, log.config().tiering) {
        (Some(_), Tiering::On(_)) => log.clean_end().min(log.tiered().uploaded().clean_end),
        _ => log.clean_end(),
    }
}

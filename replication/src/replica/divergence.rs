//! What a replica does when its log and the leader's differ.

use std::rc::Rc;

use ringmill_controller::{
    Challenge,
    metadata::{LogEnd, MetadataVersions},
};
use ringmill_core::{Offset, runtime::Priority};
use ringmill_storage::Cut;

use super::{Replica, Role, events::Event, tiered};

impl Replica {
    /// A consumer must not take the end of such a log for the partition's.
    pub fn may_be_short(&self) -> bool {
        let (state, own) = (self.state(), self.context.config.node_id);
        // Whoever is named the leader, and does not lead yet, is reading the bucket.
        state.leader.is_none_or(|it| it == own)
            || state.emptied.contains(&own)
            || tiered::lacks_restored(self)
    }

    /// Says whether this follower has reason not to truncate its log at `offset`, and tells the
    /// controller.
    pub(super) fn challenges_leader(&self, offset: Offset) -> bool {
        let (context, log, state, end) = (&self.context, self.log(), self.state(), self.log_end());
        if log.size() == 0 || offset >= end.offset {
            return false;
        }
        // Only an unclean election since they were written excuses a lack of committed records.
        let lacks_committed = offset < log.high_watermark().offset
            && state.unclean_epoch <= log.epoch_at(offset.max(log.start_offset()));
        // A leader never truncates its log within its own epoch.
        let has_proof = lacks_committed || end.last_epoch == Some(state.leader_epoch);
        let (image, partition) = (context.image.borrow(), self.id());
        if !has_proof && !image.recovery(partition).is_passed_over(context.config.node_id, end) {
            return false;
        }
        if image.controllers_have(MetadataVersions::RECOVERY) {
            let challenge =
                Challenge { partition, leader_epoch: state.leader_epoch, end, has_proof };
            context.to_controller.push_challenge(challenge);
        }
        true
    }

    /// Whether the records from `offset` on may have been committed, though the leader lacks them.
    fn must_quarantine(&self, offset: Offset) -> bool {
        let (log, image) = (self.log(), self.context.image.borrow());
        let doubted = image.recovery(self.id()).unverified_epoch.max(self.state().unclean_epoch);
        doubted > log.epoch_at(offset.max(log.start_offset()))
    }

    /// Truncates a follower's log in the background, as [`Cut::At`] does.
    pub(crate) fn truncate(self: &Rc<Self>, offset: Offset) {
        let log = self.log();
        let (end, watermark) = (log.end_offset(), log.high_watermark().offset);
        if offset < watermark && log.first_offset() < watermark {
            tracing::warn!(
                "{self}: the leader lacks the committed records from {offset} to {watermark}"
            );
        }
        self.context.events.note(Event::Truncation, format_args!("{self} (end {end} -> {offset})"));
        self.cut_log(Cut::At(offset), self.must_quarantine(offset));
    }

    pub(crate) fn cut_log(self: &Rc<Self>, cut: Cut, quarantines: bool) {
        self.set_role(Role::Truncating);
        let (this, log) = (self.clone(), self.log());
        let watermark = log.high_watermark().offset;
        self.context.runtime.spawn(Priority::Request, async move {
            let _turn = this.context.truncations.acquire(1).await;
            match this.store.truncate_log(&log, &this.spec(), cut, quarantines).await {
                Ok(log) => {
                    log.reconfigure(this.log_config.get());
                    this.log.replace(log);
                    this.resume(watermark);
                    this.following.truncated.notify();
                }
                Err(error) => {
                    // Its log is closed, so it takes no role again.
                    let was_retired = this.is_retired.replace(true);
                    this.set_role(Role::Waiting);
                    this.following.truncated.notify();
                    if !was_retired {
                        this.owner.on_log_failure(this.as_offline(), error).await;
                    }
                }
            }
        });
    }

    pub(crate) fn log_end(&self) -> LogEnd {
        let log = self.log();
        LogEnd { last_epoch: log.last_epoch(), offset: log.end_offset() }
    }
}

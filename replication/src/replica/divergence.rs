//! What a replica does when its log and the leader's differ.

use ringmill_controller::{
    Challenge,
    metadata::{LogEnd, MetadataVersions},
};
use ringmill_core::Offset;

use super::Replica;

impl Replica {
    /// A consumer must not take the end of such a log for the partition's.
    pub fn may_be_short(&self) -> bool {
        let state = self.state();
        state.leader.is_none() || state.emptied.contains(&self.context.config.node_id)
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
    pub(super) fn must_quarantine(&self, offset: Offset) -> bool {
        let (log, image) = (self.log(), self.context.image.borrow());
        let doubted = image.recovery(self.id()).unverified_epoch.max(self.state().unclean_epoch);
        doubted > log.epoch_at(offset.max(log.start_offset()))
    }

    pub(crate) fn log_end(&self) -> LogEnd {
        let log = self.log();
        LogEnd { last_epoch: log.last_epoch(), offset: log.end_offset() }
    }
}

//! What replicas tell the controller of their logs, so that none that is short goes on leading.

use std::rc::Rc;

use ringmill_controller::{
    Challenge, LogReport,
    metadata::{LogEnd, MetadataVersions, Partition},
};
use ringmill_core::{Offset, PartitionId};

use super::{Replica, ReplicaManager};

impl ReplicaManager {
    pub(super) fn note_state(&self, id: PartitionId, state: &Partition) {
        match state.leader {
            None => self.leaderless.borrow_mut().insert(id),
            Some(_) => self.leaderless.borrow_mut().remove(&id),
        };
        if !state.elr.contains(&self.config.node_id) {
            self.cut.borrow_mut().remove(&id);
        }
    }

    pub fn has_leaderless(&self) -> bool {
        !self.leaderless.borrow().is_empty()
    }

    /// Of the open replicas that have no leader.
    pub async fn log_reports(&self) -> Vec<LogReport> {
        let mut reports = Vec::new();
        let leaderless = match self.image.borrow().controllers_have(MetadataVersions::RECOVERY) {
            true => self.leaderless.borrow().clone(),
            false => return reports,
        };
        for id in leaderless {
            let Ok(replica) = self.get(id) else { continue };
            replica.until_settled().await;
            let state = replica.state();
            // One that has been given up is about to be replaced by an empty log.
            let is_discarded =
                replica.log().is_damaged() && !state.elr.contains(&self.config.node_id);
            reports.extend((state.leader.is_none() && !is_discarded).then(|| LogReport {
                partition: id,
                leader_epoch: state.leader_epoch,
                end: replica.log_end(),
                high_watermark: replica.log().high_watermark().offset,
                was_truncated: self.cut.borrow().contains(&id),
            }));
        }
        reports
    }

    pub(super) async fn send_challenges(self: Rc<Self>) {
        loop {
            self.changed.until(|| !self.challenges.borrow().is_empty()).await;
            let challenges = self.challenges.take().into_values().collect();
            self.controller.challenge_leaders(self.sender(), challenges).await;
        }
    }
}

impl Replica {
    /// A consumer must not take the end of such a log for the partition's.
    pub fn may_be_short(&self) -> bool {
        let state = self.state();
        state.leader.is_none() || state.emptied.contains(&self.host.config.node_id)
    }

    /// Says whether this follower has reason not to cut its log at `cut`, and tells the controller.
    pub(super) fn challenges_leader(&self, cut: Offset) -> bool {
        let (host, log, state, end) = (&self.host, self.log(), self.state(), self.log_end());
        if log.size() == 0 || cut >= end.offset {
            return false;
        }
        // Only an unclean election since they were written excuses a lack of committed records.
        let lacks_committed = cut < log.high_watermark().offset
            && state.unclean_epoch <= log.epoch_at(cut.max(log.start_offset()));
        // A leader never cuts its log within its own epoch.
        let has_proof = lacks_committed || end.last_epoch == Some(state.leader_epoch);
        let (image, partition) = (host.image.borrow(), self.id());
        if !has_proof && !image.recovery(partition).is_passed_over(host.config.node_id, end) {
            return false;
        }
        if image.controllers_have(MetadataVersions::RECOVERY) {
            let challenge =
                Challenge { partition, leader_epoch: state.leader_epoch, end, has_proof };
            host.challenges.borrow_mut().insert(partition, challenge);
            host.changed.notify();
        }
        true
    }

    /// Whether the records from `cut` on may have been committed, though the leader lacks them.
    pub(super) fn must_set_aside(&self, cut: Offset) -> bool {
        let (log, image) = (self.log(), self.host.image.borrow());
        let doubted = image.recovery(self.id()).unverified_epoch.max(self.state().unclean_epoch);
        doubted > log.epoch_at(cut.max(log.start_offset()))
    }

    fn log_end(&self) -> LogEnd {
        let log = self.log();
        LogEnd { last_epoch: log.last_epoch(), offset: log.end_offset() }
    }
}

//! What replicas tell the controller: changes of the ISR, and how their logs stand, so that none
//! that is short goes on leading.

use std::{rc::Rc, time::Duration};

use kafka_protocol::ResponseError;
use ringmill_controller::{
    LogReport,
    metadata::{MetadataVersions, Partition},
};
use ringmill_core::PartitionId;

use super::ReplicaManager;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

impl ReplicaManager {
    pub(super) fn note_state(&self, id: PartitionId, state: &Partition) {
        match state.leader {
            None => self.leaderless.borrow_mut().insert(id),
            Some(_) => self.leaderless.borrow_mut().remove(&id),
        };
        if !state.elr.contains(&self.context.config.node_id) {
            self.truncated.borrow_mut().remove(&id);
        }
    }

    pub fn has_leaderless(&self) -> bool {
        !self.leaderless.borrow().is_empty()
    }

    /// Of the open replicas that have no leader.
    pub async fn log_reports(&self) -> Vec<LogReport> {
        let mut reports = Vec::new();
        let leaderless =
            match self.context.image.borrow().controllers_have(MetadataVersions::RECOVERY) {
                true => self.leaderless.borrow().clone(),
                false => return reports,
            };
        for id in leaderless {
            let Ok(replica) = self.get(id) else { continue };
            replica.until_settled().await;
            let state = replica.state();
            // One that has been discarded is about to be replaced by an empty log.
            let is_discarded =
                replica.log().is_damaged() && !state.elr.contains(&self.context.config.node_id);
            reports.extend((state.leader.is_none() && !is_discarded).then(|| LogReport {
                partition: id,
                leader_epoch: state.leader_epoch,
                end: replica.log_end(),
                high_watermark: replica.log().high_watermark().offset,
                was_truncated: self.truncated.borrow().contains(&id),
            }));
        }
        reports
    }

    pub(super) async fn send_challenges(self: Rc<Self>) {
        loop {
            let challenges = self.context.to_controller.next_challenges().await;
            self.controller.challenge_leaders(self.sender(), challenges).await;
        }
    }

    /// A change that took effect, or met a newer state, stays pending until the metadata says so.
    pub(super) async fn send_isr_changes(self: Rc<Self>) {
        loop {
            let changes = self.context.to_controller.next_isr_changes().await;
            let outcomes = match self.controller.change_isrs(self.sender(), changes.clone()).await {
                Ok(outcomes) => {
                    outcomes.into_iter().map(|it| it.err().map(|it| it.error)).collect()
                }
                Err(refusal) => vec![Some(refusal.error); changes.len()],
            };
            if outcomes.iter().any(Option::is_some) {
                self.context.runtime.sleep(RETRY_PAUSE).await;
            }
            for (change, error) in changes.into_iter().zip(outcomes) {
                match (error, self.get(change.partition)) {
                    (
                        Some(ResponseError::RequestTimedOut | ResponseError::NotController),
                        Ok(_),
                    ) => self.context.to_controller.push_isr_change(change),
                    (Some(ResponseError::IneligibleReplica), Ok(replica)) => {
                        replica.withdraw(&change)
                    }
                    _ => {}
                }
            }
        }
    }
}

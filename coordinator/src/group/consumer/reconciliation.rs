//! Moves one member towards its target assignment. No partition ever has two owners.

use ringmill_core::PartitionId;

use crate::group::records::{CurrentAssignment, MemberState, PartitionEpochs, Partitions};

impl CurrentAssignment {
    pub(super) fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    /// `None` if it stays as it is. `owned` is what the member says that it has, if it says so.
    pub(super) fn next(
        &self,
        (target_epoch, target): (i32, &Partitions),
        owned: Option<&Partitions>,
        is_free: impl Fn(&PartitionId) -> bool,
    ) -> Option<CurrentAssignment> {
        let owns_any = |held: &PartitionEpochs| {
            held.keys().any(|id| owned.is_none_or(|owned| owned.contains(id)))
        };
        match self.state {
            MemberState::Stable if self.epoch == target_epoch => return None,
            MemberState::UnrevokedPartitions if owns_any(&self.revoking) => return None,
            _ => {}
        }
        let (mut assigned, revoking): (PartitionEpochs, PartitionEpochs) =
            self.assigned.iter().partition(|(id, _)| target.contains(id));
        if owns_any(&revoking) {
            return Some(CurrentAssignment {
                previous_epoch: self.epoch,
                state: MemberState::UnrevokedPartitions,
                assigned,
                revoking,
                ..*self
            });
        }
        for id in target.iter().filter(|id| is_free(id) || self.revoking.contains_key(id)) {
            assigned.insert(*id, target_epoch);
        }
        let state = if assigned.len() < target.len() {
            MemberState::UnreleasedPartitions
        } else {
            MemberState::Stable
        };
        let has_moved =
            (target_epoch, state, &assigned) != (self.epoch, self.state, &self.assigned);
        has_moved.then(|| CurrentAssignment {
            epoch: target_epoch,
            previous_epoch: self.epoch,
            state,
            assigned,
            revoking: PartitionEpochs::new(),
        })
    }
}

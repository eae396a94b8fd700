//! Moves one member towards its target. It takes nothing that another has yet to give up.

use std::collections::{BTreeMap, BTreeSet};

use crate::group::records::{CurrentAssignment, MemberState};

impl<U: Clone + Ord> CurrentAssignment<U> {
    pub fn held(&self) -> impl Iterator<Item = &U> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    /// `None` if it stays as it is. `owned` is what the member says that it has, if it says so.
    pub(super) fn next(
        &self,
        (target_epoch, target): (i32, &BTreeSet<U>),
        owned: Option<&BTreeSet<U>>,
        is_free: impl Fn(&U) -> bool,
    ) -> Option<CurrentAssignment<U>> {
        let owns_any = |held: &BTreeMap<U, i32>| {
            held.keys().any(|unit| owned.is_none_or(|owned| owned.contains(unit)))
        };
        match self.state {
            MemberState::Stable if self.epoch == target_epoch => return None,
            MemberState::UnrevokedPartitions if owns_any(&self.revoking) => return None,
            _ => {}
        }
        let (mut assigned, revoking): (BTreeMap<_, _>, BTreeMap<_, _>) =
            self.assigned.clone().into_iter().partition(|(unit, _)| target.contains(unit));
        if owns_any(&revoking) {
            return Some(CurrentAssignment {
                epoch: self.epoch,
                previous_epoch: self.epoch,
                state: MemberState::UnrevokedPartitions,
                assigned,
                revoking,
            });
        }
        for unit in target {
            if !assigned.contains_key(unit) && (self.revoking.contains_key(unit) || is_free(unit)) {
                assigned.insert(unit.clone(), target_epoch);
            }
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
            revoking: BTreeMap::new(),
        })
    }
}

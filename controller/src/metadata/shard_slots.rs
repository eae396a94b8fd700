//! Which placement slots each preferred leader has free.

use imbl::OrdMap;
use ringmill_core::BrokerId;

use super::ShardSlot;

/// The taken slots, as maximal runs: `(leader, first slot)` to the slot after the run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardSlots(OrdMap<(BrokerId, u32), u32>);

impl ShardSlots {
    pub fn take_smallest(&mut self, leader: BrokerId) -> ShardSlot {
        let slot = self.0.get(&(leader, 0)).copied().unwrap_or(0);
        self.end_run(leader, 0, slot + 1);
        ShardSlot { first_leader: leader, number: slot }
    }

    /// Whether the slot was free.
    pub fn take(&mut self, ShardSlot { first_leader: leader, number: slot }: ShardSlot) -> bool {
        let Some(next) = slot.checked_add(1) else { return false };
        let start = match self.run_from_or_before(leader, slot) {
            Some((_, end)) if end > slot => return false,
            Some((start, end)) if end == slot => start,
            _ => slot,
        };
        self.end_run(leader, start, next);
        true
    }

    pub fn release(&mut self, ShardSlot { first_leader: leader, number: slot }: ShardSlot) {
        let run = self.run_from_or_before(leader, slot).filter(|&(_, end)| slot < end);
        let (start, end) = run.expect("a partition holds its slot");
        self.0.remove(&(leader, start));
        for (start, end) in [(start, slot), (slot + 1, end)] {
            if start < end {
                self.0.insert((leader, start), end);
            }
        }
    }

    fn run_from_or_before(&self, leader: BrokerId, slot: u32) -> Option<(u32, u32)> {
        let (&(owner, start), &end) = self.0.get_prev(&(leader, slot))?;
        (owner == leader).then_some((start, end))
    }

    /// Sets where a run ends, and joins it to a run that starts there.
    fn end_run(&mut self, leader: BrokerId, start: u32, end: u32) {
        let end = self.0.remove(&(leader, end)).unwrap_or(end);
        self.0.insert((leader, start), end);
    }
}

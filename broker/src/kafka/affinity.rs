//! Decides when a connection should move to the shard that owns its traffic.

use ringmill_core::ShardId;
use smallvec::SmallVec;

/// A hop costs about as much as handling this many bytes.
const HOP_WEIGHT: u64 = 4096;
const FIRST_WINDOW_REQUESTS: u32 = 16;
/// Each move doubles the window, so that a client that wanders is not chased.
const MAX_DOUBLINGS: u32 = 6;

#[derive(Default)]
pub struct Affinity {
    weights: SmallVec<[(ShardId, u64); 2]>,
    requests: u32,
    moves: u32,
}

impl Affinity {
    /// Counts the part of one request that `owner` handled.
    pub fn note(&mut self, owner: ShardId, bytes: usize) {
        let weight = HOP_WEIGHT + bytes as u64;
        match self.weights.iter_mut().find(|(shard, _)| *shard == owner) {
            Some((_, total)) => *total += weight,
            None => self.weights.push((owner, weight)),
        }
    }

    /// Called after each request. Names a shard that had two thirds of the last window's traffic.
    pub fn better_shard(&mut self, here: ShardId) -> Option<ShardId> {
        self.requests += 1;
        if self.requests < FIRST_WINDOW_REQUESTS << self.moves.min(MAX_DOUBLINGS) {
            return None;
        }
        self.requests = 0;
        let total: u64 = self.weights.iter().map(|(_, weight)| weight).sum();
        let (heaviest, weight) = self.weights.drain(..).max_by_key(|&(_, weight)| weight)?;
        let is_better = heaviest != here && 3 * weight >= 2 * total;
        self.moves += u32::from(is_better);
        is_better.then_some(heaviest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requests_until_move(affinity: &mut Affinity, owners: &[usize]) -> Option<usize> {
        owners.iter().cycle().take(10_000).position(|&owner| {
            affinity.note(ShardId(owner), 100);
            affinity.better_shard(ShardId(0)).is_some()
        })
    }

    #[test]
    fn only_a_clear_majority_elsewhere_moves_a_connection() {
        assert_eq!(requests_until_move(&mut Affinity::default(), &[0]), None);
        assert_eq!(requests_until_move(&mut Affinity::default(), &[0, 1]), None);
        assert_eq!(requests_until_move(&mut Affinity::default(), &[1, 2]), None);
        assert_eq!(requests_until_move(&mut Affinity::default(), &[0, 1, 1, 1]), Some(15));
    }

    #[test]
    fn each_move_makes_the_next_wait_longer() {
        let mut affinity = Affinity::default();
        let waits = [(); 3].map(|()| requests_until_move(&mut affinity, &[1]));
        assert_eq!(waits, [Some(15), Some(31), Some(63)]);
    }
}

//! Chooses the moves that even out the shards' loads. No I/O and no clock.

use ringmill_core::ShardId;

use crate::shard::{Move, ShardLoad};

/// Each move holds its partition's requests up for a moment, so only so many are made at a time.
const MOVES_PER_SHARD: usize = 4;

/// No replica leaves a shard whose load is at most `hot`.
pub fn plan(mut loads: Vec<ShardLoad>, hot: u64) -> Vec<Move> {
    let mean = loads.iter().map(|load| load.total).sum::<u64>() / loads.len() as u64;
    // For its other duties.
    loads[0].total += mean / 8;
    // Loads vary by as much from one interval to the next.
    let tolerated = hot.max(mean + mean / 8);
    let mut moves = Vec::new();
    while moves.len() < MOVES_PER_SHARD * loads.len() {
        let by_load = |&shard: &usize| loads[shard].total;
        let sources = (0..loads.len())
            .filter(|&it| loads[it].total > tolerated && !loads[it].replicas.is_empty());
        let Some(from) = sources.max_by_key(by_load) else { break };
        let to = (0..loads.len()).min_by_key(by_load).expect("there is a shard");
        let (high, low) = (loads[from].total, loads[to].total);
        let higher_after = |load: u64| high.saturating_sub(load).max(low + load);
        let replicas = &mut loads[from].replicas;
        let best = (0..replicas.len())
            .min_by_key(|&it| higher_after(replicas[it].1))
            .expect("it has some");
        let (partition, load) = replicas.swap_remove(best);
        // Where it only swaps the roles of two shards, noise would soon send it back.
        if high.saturating_sub(higher_after(load)) < (load / 4).max(high / 256).max(1) {
            replicas.clear();
            continue;
        }
        (loads[from].total, loads[to].total) = (high - load, low + load);
        moves.push(Move { partition, to: ShardId(to) });
    }
    moves
}

#[cfg(test)]
mod tests {
    use ringmill_core::{PartitionId, UniqueId};

    use super::*;

    /// Each load is also its partition's number.
    fn planned(shards: &[&[u64]], hot: u64) -> Vec<(i32, usize)> {
        let replica =
            |&load: &u64| (PartitionId { topic: UniqueId::NONE, index: load as i32 }, load);
        let load = |loads: &&[u64]| ShardLoad {
            total: loads.iter().sum(),
            replicas: loads.iter().map(replica).collect(),
        };
        let moves = plan(shards.iter().map(load).collect(), hot);
        moves.iter().map(|it| (it.partition.index, it.to.0)).collect()
    }

    #[test]
    fn a_hot_shard_gives_away_what_evens_the_loads() {
        assert_eq!(planned(&[&[100], &[5000, 4000, 900], &[]], 1000), [(5000, 2), (900, 0)]);
    }

    #[test]
    fn nothing_moves_from_a_shard_that_is_not_hot_or_for_no_gain() {
        assert_eq!(planned(&[&[], &[500, 400]], 1000), []);
        assert_eq!(planned(&[&[], &[9000]], 1000), []);
        assert_eq!(planned(&[&[3000], &[3100, 3200]], 1000), []);
        assert_eq!(planned(&[&[2000, 2001], &[2200, 2201]], 1000), []);
    }
}

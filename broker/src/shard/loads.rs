//! What each shard has lately spent on each of its replicas, for the balancer on shard 0.

use std::sync::Mutex;

use ringmill_core::{PartitionId, ShardId};

/// In nanoseconds of CPU over one interval, as [`ringmill_storage::Log::take_load`] estimates them.
#[derive(Clone, Default)]
pub struct ShardLoad {
    pub total: u64,
    /// Those that may move, and have had any.
    pub replicas: Vec<(PartitionId, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub partition: PartitionId,
    pub to: ShardId,
}

pub struct Loads {
    by_shard: Mutex<Vec<ShardLoad>>,
    /// `None` asks for a plan.
    requests: (flume::Sender<Option<Move>>, flume::Receiver<Option<Move>>),
}

impl Loads {
    pub fn new(shards: usize) -> Loads {
        Loads {
            by_shard: Mutex::new(vec![ShardLoad::default(); shards]),
            requests: flume::bounded(1),
        }
    }

    pub fn report(&self, shard: ShardId, load: ShardLoad, is_hot: bool) {
        self.by_shard.lock().expect("no holder panics")[shard.0] = load;
        if is_hot {
            _ = self.requests.0.try_send(None);
        }
    }

    #[cfg(debug_assertions)]
    pub(super) fn request_move(&self, partition: PartitionId, to: ShardId) {
        _ = self.requests.0.try_send(Some(Move { partition, to }));
    }

    /// Waits until a shard is hot, or the simulator asks for a move.
    pub async fn next_request(&self) -> Option<Move> {
        self.requests.1.recv_async().await.expect("both ends are here")
    }

    pub fn all(&self) -> Vec<ShardLoad> {
        self.by_shard.lock().expect("no holder panics").clone()
    }
}

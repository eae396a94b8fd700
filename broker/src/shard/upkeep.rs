//! A shard's two background loops: retention and compaction.

use std::rc::Rc;

use futures_util::{StreamExt, stream};
use ringmill_core::{PartitionId, ShardId, runtime::Priority};
use ringmill_replication::Replica;
use ringmill_storage::CONCURRENT_LOGS;

use super::Shard;

/// Lets a few shards at a time compact, in the order of their asking. Each then gets a large map.
pub struct Turns {
    /// Holds one message for each turn that is taken.
    taken: (flume::Sender<()>, flume::Receiver<()>),
}

impl Turns {
    pub fn new(count: usize) -> Turns {
        Turns { taken: flume::bounded(count) }
    }

    async fn take<T>(&self, work: impl Future<Output = T>) -> T {
        self.taken.0.send_async(()).await.expect("both ends are here");
        let outcome = work.await;
        _ = self.taken.1.try_recv();
        outcome
    }
}

impl Shard {
    pub(super) fn start_upkeep(self: &Rc<Self>) {
        self.runtime.spawn(Priority::Background, self.clone().apply_retention());
        if self.node.settings.concurrent_compactions() > 0 {
            self.runtime.spawn(Priority::Background, self.clone().compact());
        }
    }

    async fn apply_retention(self: Rc<Self>) {
        loop {
            self.runtime.sleep(self.node.settings.retention_interval()).await;
            let trim = async |replica: &Rc<Replica>| replica.apply_retention().await;
            self.for_each(&self.replicas().all(), trim).await;
            // A follower admits nobody, and so would never forget what its leader has.
            self.trim_producers();
            if self.id == ShardId(0) {
                self.remove_damaged().await;
                self.remove_set_aside().await;
            }
        }
    }

    async fn for_each(&self, replicas: &[Rc<Replica>], work: impl AsyncFn(&Rc<Replica>)) {
        let paced = stream::iter(replicas).then(async |replica| {
            self.runtime.yield_if_needed().await;
            replica
        });
        paced.for_each_concurrent(CONCURRENT_LOGS, |replica| work(replica)).await
    }

    /// A damaged log may hold the last copy of a record, until its replacement is in sync.
    async fn remove_damaged(&self) {
        let settings = &self.node.settings;
        let is_replaced = |id: PartitionId| {
            let (image, own) = (self.image_ref(), &settings.node_id);
            image.partition(id).map_or(image.was_deleted(id.topic), |(_, it)| {
                !it.replicas.contains(own) || it.isr.contains(own) && it.isr.len() > 1
            })
        };
        for (_, dir) in self.node.dirs.online() {
            let removal =
                ringmill_storage::remove_damaged(self.runtime.disk(), &dir.path, is_replaced);
            if let Err(error) = removal.await {
                tracing::warn!("{error}");
            }
        }
    }

    async fn compact(self: Rc<Self>) {
        let mut last_rolls = self.runtime.now();
        loop {
            let (mut due, backoff) = (Vec::new(), self.live_settings().compaction_backoff());
            let compacted = self.replicas().compacted();
            if self.runtime.now() - last_rolls >= backoff {
                last_rolls = self.runtime.now();
                let roll = async |replica: &Rc<Replica>| replica.log().roll_if_overdue().await;
                self.for_each(&compacted, roll).await;
            }
            for replica in compacted {
                due.extend(replica.log().compaction_need().map(|ratio| (ratio, replica)));
                self.runtime.yield_if_needed().await;
            }
            due.sort_by(|a, b| b.0.total_cmp(&a.0));
            let mut has_progressed = false;
            for (_, replica) in due {
                let before = replica.log().clean_end();
                let budget = || self.live_settings().compaction_budget();
                self.node.compactions.take(replica.compact(&budget)).await;
                has_progressed |= replica.log().clean_end() > before;
            }
            if !has_progressed {
                let changed = self.settings.until(|it| it.compaction_backoff() != backoff);
                self.runtime.until(self.runtime.now() + backoff, changed).await;
            }
        }
    }
}

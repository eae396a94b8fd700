//! A shard's two background loops: retention and compaction.

use std::rc::Rc;

use ringmill_core::runtime::Priority;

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
            for replica in self.replicas().all() {
                replica.apply_retention().await;
                self.runtime.yield_if_needed().await;
            }
        }
    }

    async fn compact(self: Rc<Self>) {
        loop {
            let mut due = Vec::new();
            for replica in self.replicas().all() {
                replica.log().roll_if_overdue().await;
                due.extend(replica.log().compaction_need().map(|ratio| (ratio, replica)));
                self.runtime.yield_if_needed().await;
            }
            due.sort_by(|a, b| b.0.total_cmp(&a.0));
            let mut has_progressed = false;
            for (_, replica) in due {
                let before = replica.log().clean_end();
                let compaction =
                    async { replica.compact(&self.live_settings().compaction_budget()).await };
                self.node.compactions.take(compaction).await;
                has_progressed |= replica.log().clean_end() > before;
            }
            if !has_progressed {
                self.runtime.sleep(self.live_settings().compaction_backoff()).await;
            }
        }
    }
}

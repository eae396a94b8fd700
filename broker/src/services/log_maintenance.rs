//! A shard's background loops: retention, compaction, and a scrubber for each log directory.

use std::rc::Rc;

use futures_util::{StreamExt, stream};
use ringmill_core::{PartitionId, ShardId, runtime::Priority};
use ringmill_replication::Replica;
use ringmill_storage::CONCURRENT_LOGS;

use crate::shard::Shard;

/// Lets a few shards at a time compact, in the order of their asking. Each then gets a large map.
#[derive(Clone)]
pub struct CompactionPermits {
    /// Holds one message for each permit that is taken.
    taken: (flume::Sender<()>, flume::Receiver<()>),
}

impl CompactionPermits {
    pub fn new(count: usize) -> CompactionPermits {
        CompactionPermits { taken: flume::bounded(count) }
    }

    async fn take<T>(&self, work: impl Future<Output = T>) -> T {
        self.taken.0.send_async(()).await.expect("both ends are here");
        let outcome = work.await;
        _ = self.taken.1.try_recv();
        outcome
    }
}

pub fn start(shard: &Rc<Shard>) {
    shard.runtime.spawn(Priority::Background, apply_retention(shard.clone()));
    if shard.node.settings.cleaner().concurrent_compactions > 0 {
        shard.runtime.spawn(Priority::Background, compact(shard.clone()));
    }
    start_scrubbers(shard);
}

fn start_scrubbers(shard: &Rc<Shard>) {
    let Some(config) = shard.node.settings.storage.scrub_config(shard.node.limits.shards) else {
        return;
    };
    for store in shard.replicas().stores.all() {
        let (runtime, shard) = (&shard.runtime, shard.clone());
        runtime.spawn(Priority::Background, async move {
            // All logs are open by then. The settings are set again with each image.
            let node_id = shard.node.settings.node_id;
            shard.until_settings(|_| shard.image_ref().active_epoch(node_id).is_some()).await;
            store.scrub(config).await
        });
    }
}

async fn apply_retention(shard: Rc<Shard>) {
    loop {
        shard.runtime.sleep(shard.node.settings.storage.retention_check_interval).await;
        let trim = async |replica: &Rc<Replica>| replica.apply_retention().await;
        for_each(&shard, &shard.replicas().all(), trim).await;
        // A follower admits nobody, and so would never forget what its leader has.
        shard.trim_producers();
        if shard.id == ShardId(0) {
            remove_damaged(&shard).await;
            remove_quarantined(&shard).await;
        }
    }
}

async fn for_each(shard: &Shard, replicas: &[Rc<Replica>], work: impl AsyncFn(&Rc<Replica>)) {
    let paced = stream::iter(replicas).then(async |replica| {
        shard.runtime.yield_if_needed().await;
        replica
    });
    paced.for_each_concurrent(CONCURRENT_LOGS, |replica| work(replica)).await
}

/// A damaged log may hold the last copy of a record, until its replacement is in sync.
async fn remove_damaged(shard: &Shard) {
    let settings = &shard.node.settings;
    let is_replaced = |id: PartitionId| {
        let (image, own) = (shard.image_ref(), &settings.node_id);
        image.partition(id).map_or(image.was_deleted(id.topic), |(_, it)| {
            !it.replicas.contains(own) || it.isr.contains(own) && it.isr.len() > 1
        })
    };
    for (_, dir) in shard.node.dirs.online() {
        let removal =
            ringmill_storage::remove_damaged(shard.runtime.disk(), &dir.path, is_replaced);
        if let Err(error) = removal.await {
            tracing::warn!("{error}");
        }
    }
}

/// Removes records that followers have quarantined, once their topic's retention has passed.
async fn remove_quarantined(shard: &Shard) {
    let (image, settings) = (shard.image(), shard.live_settings());
    let Some(now_ms) = shard.runtime.expiry_clock_ms() else { return };
    let is_expired = |id: PartitionId, at_ms: i64| match image.topic_by_id(id.topic) {
        Some(topic) => (settings.topic(&topic.configs).log.retention_ms)
            .is_some_and(|retention_ms| now_ms.saturating_sub(at_ms) > retention_ms),
        None => image.was_deleted(id.topic),
    };
    for (_, dir) in shard.node.dirs.online() {
        let removal =
            ringmill_storage::remove_quarantined(shard.runtime.disk(), &dir.path, is_expired);
        if let Err(error) = removal.await {
            tracing::warn!("{error}");
        }
    }
}

async fn compact(shard: Rc<Shard>) {
    let mut last_rolls = shard.runtime.now();
    loop {
        let (mut due, backoff) = (Vec::new(), shard.live_settings().cleaner().backoff);
        let compacted = shard.replicas().compacted();
        if shard.runtime.now() - last_rolls >= backoff {
            last_rolls = shard.runtime.now();
            let roll = async |replica: &Rc<Replica>| replica.log().roll_if_overdue().await;
            for_each(&shard, &compacted, roll).await;
        }
        for replica in compacted {
            due.extend(replica.log().compaction_need().map(|ratio| (ratio, replica)));
            shard.runtime.yield_if_needed().await;
        }
        due.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut has_progressed = false;
        for (_, replica) in due {
            let before = replica.log().clean_end();
            let budget = || shard.live_settings().cleaner().budget;
            shard.local::<CompactionPermits>().take(replica.compact(&budget)).await;
            shard.counters.note_compaction();
            has_progressed |= replica.log().clean_end() > before;
        }
        if !has_progressed {
            let changed = shard.until_settings(|it| it.cleaner().backoff != backoff);
            shard.runtime.until(shard.runtime.now() + backoff, changed).await;
        }
    }
}

//! The runs with tiered storage. At their end a second cluster may be restored from the bucket, while
//! the first still runs and tries to delete.
//!
//! | File | Holds |
//! |---|---|
//! | `store` | the object store and its faults |
//! | `checks` | what must hold of the bucket |

mod checks;
mod store;

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use ringmill_client::Admin;
use ringmill_controller::OFFSETS_TOPIC;
use ringmill_core::{
    PartitionId,
    batch::{Batch, Inflater},
    runtime::sim::Crash,
};
use ringmill_remote::Sizes;

pub use self::{
    checks::{Ends, newest_manifest},
    store::{Access, Health, Store},
};
use super::{
    ClusterSpec, Failure, World, audit, ensure, link::group_offsets, spec::pick,
    workload::KEPT_TOPIC,
};

const RESTORED_ADDRESS: usize = 20;

/// So small that a short run has many blocks, segments, pages and merges.
pub fn draw_sizes(rng: &mut Rng) -> Sizes {
    Sizes {
        block_bytes: pick(rng, &[1, 1000, 1 << 20]),
        segment_bytes: pick(rng, &[1500, 20_000, 1 << 20]),
        page_segments: pick(rng, &[2, 5, 1024]),
        merged_segments: pick(rng, &[2, 2, 4]),
    }
}

/// Comes after the audit.
pub fn finish(world: &mut World) -> Result<(), Failure> {
    until_uploaded(world)?;
    if world.rng.u8(..4) == 0 {
        world.wait_until("the bucket has no orphan", |world| {
            let (store, image) = (world.store(), world.newest_image().expect("it has settled"));
            store.pending.get() == 0 && checks::first_orphan(&store, &image).is_none()
        })?;
    }
    if world.rng.bool() { restore(world) } else { Ok(()) }
}

pub fn until_uploaded(world: &mut World) -> Result<(), Failure> {
    world.settle()?;
    world.wait_until("the bucket has all records", |world| {
        let mut tiered = world.replicas().filter(|it| it.1.log().config().tiering.is_enabled());
        tiered.all(|(_, replica)| {
            let (log, manifest) = (replica.log(), newest_manifest(&world.store(), replica.id()));
            // A follower may have had a DeleteRecords that the leader has missed.
            let follows = replica.check_leader(None).is_err();
            manifest.is_ok_and(|it| {
                let start = log.start_offset();
                it.end == log.end_offset() && (it.start == start || follows && it.start < start)
            })
        })
    })
}

fn restore(old: &mut World) -> Result<(), Failure> {
    let (before, offsets) = (contents(old)?, group_offsets(old)?);
    let mut spec = ClusterSpec { first_address: RESTORED_ADDRESS, ..old.spec.clone() };
    spec.settings.push("ringmill.remote.restore=true".to_owned());
    old.is_replaced = true;
    old.add_peer(spec, Some(old.store()));
    old.in_peer(|new| {
        let health = Health::Flaky(new.rng.u64(8..40));
        new.nodes.iter().for_each(|node| node.set_store_health(health));
        for _ in 0..new.rng.u8(..4) {
            let (span, id) = (new.rng.u64(..700), new.rng.usize(..new.nodes.len()));
            new.run_for(Duration::from_millis(span), |_| false)?;
            new.crash(id, Crash::Kill)?;
            new.start(id);
        }
        new.wait_until("it is restored", |it| {
            it.newest_image().is_some_and(|it| it.restore().is_some())
        })?;
        new.nodes.iter().for_each(|node| node.set_store_health(Health::Sound));
        Ok::<_, Failure>(())
    })?;
    old.perform("the old cluster deletes a topic", async |it| {
        let connect = async || Admin::connect(&it.runtime, &it.network, &it.config()).await;
        _ = it.retry(connect).await.delete_topic(KEPT_TOPIC).await;
    })?;
    old.run_for(Duration::from_millis(600), |_| false)?;
    old.in_peer(|new| {
        let after = contents(new)?;
        let differing =
            before.keys().chain(after.keys()).find(|id| before.get(id) != after.get(id));
        ensure!(differing.is_none(), "the restore has changed {differing:?}");
        let restored = group_offsets(new)?;
        for (key @ (_, (topic, index)), &offset) in &offsets {
            let image = new.newest_image().expect("it has settled");
            let id = image.topic(topic).map(|it| PartitionId { topic: it.id, index: *index });
            let end = id.and_then(|id| Some(image.restore()?.partition(id)?.end.0));
            let (expected, found) = (end.map(|end| offset.min(end)), restored.get(key).copied());
            ensure!(found == expected, "{key:?} is restored at {found:?}, not at {expected:?}");
        }
        until_uploaded(new)
    })
}

/// By key, or by offset unless it is compacted: a record's offset and value.
type Contents = BTreeMap<Vec<u8>, (i64, Option<Vec<u8>>)>;

/// Of each tiered partition, without what an aborted transaction has left in a compacted one, and
/// without expired batches: the bucket's segments are smaller than the local ones, so they go sooner.
fn contents(world: &mut World) -> Result<BTreeMap<PartitionId, Contents>, Failure> {
    world.settle()?;
    let image = world.newest_image().expect("it has settled");
    let topics = image.topics().filter(|it| it.name != OFFSETS_TOPIC);
    let tiered = topics.filter(|it| it.configs.contains_key("remote.storage.enable"));
    let (mut all, mut inflater) = (BTreeMap::new(), Inflater::new(usize::MAX));
    for (id, _) in tiered.flat_map(|it| it.partitions_with_ids()) {
        let (replica, bytes) = audit::read(world, id)?;
        let (log, mut contents, mut open) = (replica.log(), Contents::new(), BTreeMap::new());
        let is_compacted = log.config().compaction.is_some();
        let now_ms = world.store().runtime.wall_clock_ms();
        let is_expired = |batch: &Batch| {
            !is_compacted
                && log.config().retention_ms.is_some_and(|it| now_ms - batch.max_timestamp() > it)
        };
        for batch in Batch::all(&bytes).filter(|it| !is_expired(it)) {
            let producer = batch.producer().map(|it| it.id).filter(|_| batch.is_transactional());
            let records = open.entry(producer.filter(|_| is_compacted)).or_insert(Vec::new());
            for record in batch.records(&mut inflater).into_iter().flatten().flatten() {
                let offset = batch.base_offset().0 + i64::from(record.offset_delta);
                let key = record.key.filter(|_| is_compacted).map(<[u8]>::to_vec);
                let entry = (offset, record.value.map(<[u8]>::to_vec));
                if offset >= log.start_offset().0 && !(is_compacted && batch.is_control()) {
                    records.push((key.unwrap_or(offset.to_be_bytes().to_vec()), entry));
                }
            }
            match batch.marker().filter(|_| is_compacted) {
                Some(marker) if !marker.commits => records.clear(),
                None if is_compacted && producer.is_some() => {}
                _ => records.drain(..).for_each(|(key, entry)| {
                    let newest = contents.entry(key).or_default();
                    *newest = entry.max(std::mem::take(newest));
                }),
            }
        }
        all.insert(id, contents);
    }
    Ok(all)
}

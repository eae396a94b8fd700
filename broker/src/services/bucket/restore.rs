//! Fills an empty cluster from the bucket: claims it, fences the old cluster in every partition, and
//! has the controller create all in one step. The leaders then catch up by themselves.
//!
//! Until that step it can be repeated, by this cluster or another.

use std::{rc::Rc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use kafka_protocol::ResponseError;
use ringmill_config::Settings;
use ringmill_controller::{
    OFFSETS_TOPIC,
    metadata::bucket::{Backup, BucketClaim, Restore, RestoredPartition, TopicBackup},
};
use ringmill_core::{LeaderEpoch, Offset, PartitionId, batch::NO_TIMESTAMP, summary::Listing};
use ringmill_remote::{
    Bucket, RemoteError, Writer, cluster,
    format::keys::{self, Generation, OwnerName},
};
use ringmill_storage::Tiering;

use super::{BucketError, is_in_charge, remote};
use crate::shard::Shard;

const CONCURRENT_PARTITIONS: usize = 32;
/// The old cluster may have had elections since its backup, and clients ignore a lower epoch than
/// one that they have seen.
const EPOCH_MARGIN: i32 = 1000;
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);

/// Returns once the cluster has its bucket.
pub async fn run(shard: &Rc<Shard>) -> Result<(), BucketError> {
    let (runtime, bucket) = (&shard.runtime, &remote(shard).expect("a store is set").tier.bucket);
    let mut failures = 0;
    while shard.image_ref().bucket().is_none() {
        match attempt(shard, bucket).await {
            Ok(()) => runtime.sleep(bucket.config.tick()).await,
            Err(_) if shard.image_ref().bucket().is_some() => {}
            Err(error) if error.is_transient() => {
                failures += 1;
                tracing::warn!("the restore must try again: {error}");
                runtime.sleep(bucket.config.backoff(failures)).await;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Every broker finds out whether a restore is possible, and one goes on.
async fn attempt(shard: &Rc<Shard>, bucket: &Rc<Bucket>) -> Result<(), BucketError> {
    let (image, settings) = (shard.image(), &shard.node.settings);
    if let Some(topic) = image.topics().next() {
        let reason = format!("the cluster is not empty: it has topic {}", topic.name);
        return Err(BucketError::Unrestorable(reason));
    }
    let listing = cluster::Listing::of(bucket).await?;
    let old_brokers = load_backup(bucket, &listing).await?.brokers as usize;
    let wanted = settings.tiering.as_ref().and_then(|it| it.restore_brokers).unwrap_or(old_brokers);
    if !is_own_turn(shard, wanted).await {
        return Ok(());
    }
    let own = match listing.owner(image.cluster_id()) {
        Some(owner) if owner.cluster == image.cluster_id() => owner,
        other => {
            let generation = other.map_or(cluster::FIRST_GENERATION, |it| it.generation) + 1;
            OwnerName {
                generation,
                cluster: image.cluster_id(),
                nonce: shard.runtime.random() as u32,
            }
        }
    };
    let listing = cluster::claim(bucket, own).await?;
    if let Some(other) = listing.owner(own.cluster).filter(|_| !listing.confirms(own)) {
        let reason = format!("cluster {} is being restored from it too", other.cluster);
        return Err(BucketError::Unrestorable(reason));
    }
    // Again, since the old cluster may have saved another until the claim.
    let backup = load_backup(bucket, &listing).await?;
    let restore = take_over_all(bucket, settings, own.generation, &backup).await?;
    let claim =
        BucketClaim { generation: own.generation, nonce: own.nonce, restore: Some(restore) };
    shard.node.controller.claim_bucket(claim, None, Some(backup)).await.map_err(|refusal| {
        match refusal.error {
            ResponseError::RequestTimedOut | ResponseError::InvalidReplicationFactor => {
                refusal.into()
            }
            _ => BucketError::Unrestorable(refusal.message),
        }
    })?;
    report(shard);
    Ok(())
}

async fn load_backup(bucket: &Bucket, listing: &cluster::Listing) -> Result<Backup, BucketError> {
    let unusable = |reason: &dyn ToString| BucketError::Unrestorable(reason.to_string());
    let none = "it has no cluster's metadata; check ringmill.remote.url, or unset \
                ringmill.remote.restore to begin a new cluster";
    let name = listing.newest_metadata().ok_or_else(|| unusable(&none))?;
    match cluster::load_metadata(bucket, name).await {
        Err(error @ RemoteError::Damaged { .. }) => Err(unusable(&error)),
        bytes => Backup::decode(&bytes?).map_err(|error| unusable(&error)),
    }
}

/// Waits until `wanted` brokers are active and this one is in charge, or for a while.
async fn is_own_turn(shard: &Shard, wanted: usize) -> bool {
    let active = || {
        let image = shard.image_ref();
        image.brokers().filter(|it| image.active_epoch(it.id).is_some()).count()
    };
    let is_done = || shard.image_ref().bucket().is_some();
    let is_ready = || active() >= wanted && is_in_charge(shard);
    let (runtime, changed) = (&shard.runtime, shard.until_settings(|_| is_done() || is_ready()));
    if runtime.until(runtime.now() + REMINDER_INTERVAL, changed).await.is_none() {
        match active() {
            count if count < wanted => tracing::warn!(
                "the restore waits for {wanted} brokers, and {count} are running; start the \
                 others, or set ringmill.remote.restore.brokers={count}"
            ),
            _ => tracing::info!("waiting for the broker with the lowest id to restore the cluster"),
        }
    }
    !is_done() && is_ready()
}

async fn take_over_all(
    bucket: &Rc<Bucket>,
    settings: &Settings,
    generation: Generation,
    backup: &Backup,
) -> Result<Restore, BucketError> {
    let partitions = backup.topics.iter().flat_map(|topic| {
        let is_tiered = is_tiered(settings, topic);
        let id = move |index| PartitionId { topic: topic.id, index };
        (0..topic.partitions as i32).map(move |index| (id(index), is_tiered))
    });
    let take_over = async |(id, is_tiered): (PartitionId, bool)| {
        if !is_tiered {
            let empty = RestoredPartition { id, end: Offset(0), newest_timestamp: NO_TIMESTAMP };
            return Ok((empty, None));
        }
        let (mut failures, mut has_missed) = (0u32, false);
        loop {
            let error = match take_over(bucket, id, generation).await {
                Err(error @ RemoteError::Store { .. }) => error,
                // The old cluster's last deletion may have been under way.
                Err(error @ RemoteError::Missing(_))
                    if !std::mem::replace(&mut has_missed, true) =>
                {
                    error
                }
                Err(error @ (RemoteError::Damaged { .. } | RemoteError::Missing(_))) => {
                    let remedy =
                        format!("delete {} to give that partition up", keys::manifests(id));
                    return Err(BucketError::Unrestorable(format!("{error}; {remedy}")));
                }
                outcome => return Ok(outcome?),
            };
            failures += 1;
            if failures.is_power_of_two() {
                tracing::warn!("the restore must try again: {error}");
            }
            bucket.runtime.sleep(bucket.config.backoff(failures)).await;
        }
    };
    let all = stream::iter(partitions).map(take_over).buffer_unordered(CONCURRENT_PARTITIONS);
    let (mut partitions, epochs): (Vec<_>, Vec<_>) = all.try_collect().await?;
    partitions.sort_by_key(|it| it.id);
    let highest = epochs.into_iter().flatten().fold(backup.leader_epoch, Ord::max);
    Ok(Restore { epoch: LeaderEpoch(highest.0.saturating_add(EPOCH_MARGIN)), partitions })
}

fn is_tiered(settings: &Settings, topic: &TopicBackup) -> bool {
    let configs = topic.configs.iter().cloned().collect();
    topic.name == OFFSETS_TOPIC || settings.topic(&configs).log.tiering.is_enabled()
}

/// Also gives the epoch of its last batch.
async fn take_over(
    bucket: &Rc<Bucket>,
    id: PartitionId,
    generation: Generation,
) -> Result<(RestoredPartition, Option<LeaderEpoch>), RemoteError> {
    let mut writer = Writer::take_over(bucket, id, (generation, LeaderEpoch(0)), 0).await?;
    writer.commit().await?;
    let manifest = writer.manifest();
    let newest_timestamp = manifest.segments().map(|it| it.max_timestamp).max();
    let newest_timestamp = newest_timestamp.unwrap_or(NO_TIMESTAMP);
    Ok((RestoredPartition { id, end: manifest.end, newest_timestamp }, manifest.last_epoch()))
}

fn report(shard: &Shard) {
    let (image, settings) = (shard.image(), shard.live_settings());
    let Some(restore) = image.restore() else { return };
    let (mut untiered, mut stopped) = (Listing::default(), Listing::default());
    for topic in image.topics() {
        match settings.of_topic(topic).log.tiering {
            Tiering::On(_) => {}
            Tiering::ReadOnly => stopped.push(&topic.name),
            Tiering::Off | Tiering::Deleting => {
                untiered.push(&topic.name);
                continue;
            }
        }
        let restored = topic.partitions_with_ids().filter_map(|(id, _)| restore.partition(id));
        for it in restored.filter(|it| it.end > Offset(0)) {
            let newest = chrono::DateTime::from_timestamp_millis(it.newest_timestamp)
                .filter(|_| it.newest_timestamp >= 0)
                .map_or("none".to_owned(), |at| format!("{at:?}"));
            let (name, index, end) = (&topic.name, it.id.index, it.end);
            tracing::info!(
                "restored {name}-{index} up to offset {end}; newest timestamp: {newest}"
            );
        }
    }
    if !untiered.is_empty() {
        let count = untiered.counted("topic");
        tracing::warn!("restored {count} without records, for lack of tiering: {untiered}");
    }
    if !stopped.is_empty() {
        let count = stopped.counted("topic");
        tracing::warn!("restored {count} only up to remote.log.copy.disable=true: {stopped}");
    }
    if let (count @ 1.., None) = (image.acls().count(), &settings.security.authorizer) {
        tracing::warn!("restored {count} ACLs, which count only with authorizer.class.name");
    }
    tracing::info!("restored the cluster from the bucket: topics {}", image.topics().count());
}

//! Every broker checks that the bucket is its cluster's, since each has its own settings. One also
//! keeps the copy of the metadata current, and removes the objects of deleted topics.

use std::{rc::Rc, sync::Arc, time::Duration};

use futures_lite::future::or;
use ringmill_controller::{
    backup_of,
    metadata::{
        Image, MetadataVersions,
        bucket::{Backup, BucketClaim},
    },
    require_version,
};
use ringmill_core::{runtime::Tick, sync::Latest};
use ringmill_remote::{
    Bucket,
    cluster::{self, FIRST_GENERATION, Listing, Standing},
    format::keys::{MetadataName, OwnerName},
};

use super::{BucketError, first_tiered_topic, is_in_charge, remote};
use crate::shard::Shard;

const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// A leader that has yet to hear of a deletion may upload for this many request timeouts.
const TIMEOUTS_UNTIL_SECOND_SWEEP: u32 = 2;

pub struct Keeper {
    shard: Rc<Shard>,
    bucket: Rc<Bucket>,
    saved: Option<(MetadataName, Backup)>,
    /// Of the last image that had nothing new for the bucket.
    compared_index: u64,
}

impl Keeper {
    pub fn new(shard: Rc<Shard>) -> Keeper {
        let bucket = remote(&shard).expect("a store is set").tier.bucket.clone();
        Keeper { shard, bucket, saved: None, compared_index: 0 }
    }

    pub async fn run(mut self) {
        let (bucket, saved_image) = (self.bucket.clone(), Latest::default());
        or(self.keep(&saved_image), remove_deleted_topics(&bucket, &saved_image)).await
    }

    /// `saved_image` is set only while this broker is in charge.
    async fn keep(&mut self, saved_image: &Latest<Option<Arc<Image>>>) {
        let (runtime, config) = (self.shard.runtime.clone(), self.bucket.config);
        let (mut check_at, mut failures, mut checked) = (Tick::default(), 0u32, None);
        loop {
            if !is_in_charge(&self.shard) {
                self.saved = None;
                saved_image.set(None);
            }
            let claim = recorded_claim(&self.shard.image_ref());
            if std::mem::replace(&mut checked, claim) != claim {
                self.shard.node.bucket_ownership.set(Standing::Unknown);
            } else if runtime.now() < check_at && !self.has_news() {
                runtime.sleep(config.tick()).await;
                continue;
            }
            let outcome = self.check_and_save(saved_image).await;
            remote(&self.shard).expect("a store is set").is_usable.set(outcome.is_ok());
            let Err(error) = outcome else {
                if std::mem::take(&mut failures) > 0 {
                    tracing::info!("the bucket is usable again");
                }
                check_at = runtime.now() + config.upload_interval.min(MAX_CHECK_INTERVAL);
                runtime.sleep(config.tick()).await;
                continue;
            };
            (check_at, failures) = (Tick::default(), failures + 1);
            match error.is_transient() {
                _ if !failures.is_power_of_two() => {}
                true => tracing::warn!("the bucket cannot be used for now: {error}"),
                false => tracing::error!("{error}"),
            }
            runtime.sleep(config.backoff(failures)).await;
        }
    }

    fn has_news(&mut self) -> bool {
        let image = self.shard.image();
        if !is_in_charge(&self.shard) || image.index() == self.compared_index {
            return false;
        }
        let is_saved = self.saved.as_ref().is_some_and(|it| it.1 == backup_of(&image));
        self.compared_index = if is_saved { image.index() } else { 0 };
        !is_saved
    }

    async fn check_and_save(
        &mut self,
        saved_image: &Latest<Option<Arc<Image>>>,
    ) -> Result<(), BucketError> {
        let (owner, listing) = self.check_claim().await?;
        let is_newest = self.saved.as_ref().map(|it| it.0) == listing.newest_metadata();
        if is_in_charge(&self.shard) && (!is_newest || self.saved.is_none() || self.has_news()) {
            // So that what it saves is no older than anything that it has listed.
            self.shard.node.controller.catch_up().await?;
            let image = self.shard.image();
            let (backup, index) = (backup_of(&image), image.index());
            let encoded = backup.encode();
            let name = cluster::save_metadata(&self.bucket, (owner, &listing), (index, &encoded));
            self.saved = Some((name.await?, backup));
            saved_image.set(Some(image));
        }
        Ok(())
    }

    /// Makes the claim if nobody has, and tells the replicas what it finds.
    pub async fn check_claim(&self) -> Result<(OwnerName, Listing), BucketError> {
        let outcome = self.find_or_claim().await;
        match &outcome {
            Ok((own, _)) => self.shard.node.bucket_ownership.set(Standing::Owned(own.generation)),
            Err(error) if error.is_transient() => {}
            Err(BucketError::Replaced(_)) => {
                self.shard.node.bucket_ownership.set(Standing::Replaced)
            }
            Err(_) => self.shard.node.bucket_ownership.set(Standing::Refused),
        }
        outcome
    }

    async fn find_or_claim(&self) -> Result<(OwnerName, Listing), BucketError> {
        // In this order, so that the listing has any claim that the image has.
        let (image, listing) = (self.shard.image(), Listing::of(&self.bucket).await?);
        let (recorded, owner) = (recorded_claim(&image), listing.owner(image.cluster_id()));
        match (recorded, owner) {
            (Some(own), _) if listing.confirms(own) => return Ok((own, listing)),
            (Some(own), Some(other)) if listing.has(own) => {
                return Err(BucketError::Replaced(other.cluster));
            }
            (_, Some(other)) if other.cluster != image.cluster_id() => {
                return Err(BucketError::Foreign(other.cluster));
            }
            (None, Some(own)) if own.generation > FIRST_GENERATION => {
                return Err(BucketError::UnfinishedRestore);
            }
            // A cluster may move to another bucket while none of its records depends on the old one.
            (Some(_), _)
                if !is_in_charge(&self.shard)
                    || first_tiered_topic(&self.shard.live_settings(), &image).is_some() =>
            {
                return Err(BucketError::NotTheOne);
            }
            _ => {}
        }
        require_version(&image, MetadataVersions::TIERING, "tiered storage")?;
        let generation = recorded.map_or(FIRST_GENERATION, |it| it.generation);
        let nonce = self.shard.runtime.random() as u32;
        let new = OwnerName { generation, cluster: image.cluster_id(), nonce };
        let own = owner.filter(|_| recorded.is_none()).unwrap_or(new);
        if cluster::claim(&self.bucket, own).await?.confirms(own) {
            let claim =
                BucketClaim { generation, nonce: own.nonce, restore: image.restore().cloned() };
            self.shard
                .node
                .controller
                .claim_bucket(claim, recorded.map(|it| it.nonce), None)
                .await?;
        }
        // Another broker's claim may have been recorded first.
        let (recorded, listing) =
            (recorded_claim(&self.shard.image()), Listing::of(&self.bucket).await?);
        match (recorded.filter(|&own| listing.confirms(own)), listing.owner(own.cluster)) {
            (Some(own), _) => Ok((own, listing)),
            (None, Some(other)) if other.cluster != own.cluster => {
                Err(BucketError::Foreign(other.cluster))
            }
            _ => Err(BucketError::NotTheOne),
        }
    }
}

fn recorded_claim(image: &Image) -> Option<OwnerName> {
    let BucketClaim { generation, nonce, .. } = *image.bucket()?;
    Some(OwnerName { generation, cluster: image.cluster_id(), nonce })
}

/// An id that the cluster has never had is left alone: it may be of a topic that is just being
/// created, or that the old cluster created too late for a restore.
async fn remove_deleted_topics(bucket: &Bucket, saved_image: &Latest<Option<Arc<Image>>>) {
    let (runtime, config) = (&bucket.runtime, bucket.config);
    let count =
        |image: &Option<Arc<Image>>| image.as_ref().map_or(0, |it| it.deleted_topics().len());
    let (mut swept_count, mut sweep_at, mut failures) = (0, Tick::default(), 0);
    loop {
        runtime.until(sweep_at, saved_image.until(|it| count(it) > swept_count)).await;
        let saved = saved_image.until(|it| count(it) > 0).await;
        let sweep = async {
            for topic in cluster::topics(bucket).await? {
                if saved.as_ref().is_some_and(|it| it.was_deleted(topic)) {
                    cluster::delete_topic(bucket, topic).await?;
                }
            }
            Ok::<_, BucketError>(())
        };
        if let Err(error) = sweep.await {
            failures += 1;
            if u32::is_power_of_two(failures) {
                tracing::warn!("cannot remove a deleted topic from the bucket for now: {error}");
            }
            runtime.sleep(config.backoff(failures)).await;
            continue;
        }
        let pause = match count(&saved) > swept_count {
            true => config.request_timeout * TIMEOUTS_UNTIL_SECOND_SWEEP,
            false => config.sweep_interval(),
        };
        (swept_count, sweep_at, failures) = (count(&saved), runtime.now() + pause, 0);
    }
}

//! What the bucket has of the whole cluster: its owner, and a copy of its metadata.
//!
//! As for a partition, each side writes and then lists. A restore claims the bucket and then reads
//! the metadata; the owner puts the metadata, looks for a higher claim, and only then deletes.

use std::sync::Mutex;

use ringmill_core::{PartitionId, TopicId, UniqueId, envelope::Format};

use crate::{
    Bucket, RemoteError,
    format::keys::{self, Generation, ManifestName, MetadataName, ObjectName, OwnerName},
};

/// Of a cluster that was not restored.
pub const FIRST_GENERATION: Generation = 1;
const METADATA: Format = Format { magic: *b"RMRC", version: 1 };
const TRIAL_BYTES: &[u8] = b"written by ringmill doctor";

/// What a broker has last found of its cluster's claim. All its shards share it.
#[derive(Default)]
pub struct Ownership(Mutex<Standing>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    Unknown,
    Owned(Generation),
    /// The bucket is not the one that has this cluster's records. A setting or a mount can mend that.
    Refused,
    /// Another cluster has been restored from the bucket, and has it for good.
    Replaced,
}

impl Ownership {
    pub fn get(&self) -> Standing {
        *self.0.lock().expect("a panic ends the process")
    }

    pub fn set(&self, standing: Standing) {
        *self.0.lock().expect("a panic ends the process") = standing;
    }

    /// Nothing is written without it.
    pub fn generation(&self) -> Result<Generation, RemoteError> {
        match self.get() {
            Standing::Owned(generation) => Ok(generation),
            _ => Err(RemoteError::Unclaimed),
        }
    }
}

/// Each kind in rising order.
pub struct Listing {
    owners: Vec<OwnerName>,
    metadata: Vec<MetadataName>,
}

impl Listing {
    pub async fn of(bucket: &Bucket) -> Result<Listing, RemoteError> {
        let mut names = bucket.list(keys::CLUSTER, |name| Some(name.to_owned())).await?;
        names.sort();
        Ok(Listing {
            owners: names.iter().filter_map(|name| OwnerName::parse(name)).collect(),
            metadata: names.iter().filter_map(|name| MetadataName::parse(name)).collect(),
        })
    }

    /// Of the highest generation. Where two have claimed it at once, one that is not `own`.
    pub fn owner(&self, own: UniqueId) -> Option<OwnerName> {
        self.owners.iter().max_by_key(|it| (it.generation, it.cluster != own)).copied()
    }

    pub fn has(&self, owner: OwnerName) -> bool {
        self.owners.contains(&owner)
    }

    /// Whether it has that claim, and no other cluster has taken over.
    pub fn confirms(&self, own: OwnerName) -> bool {
        let is_own = |it: OwnerName| (it.generation, it.cluster) == (own.generation, own.cluster);
        self.has(own) && self.owner(own.cluster).is_some_and(is_own)
    }

    pub fn newest_metadata(&self) -> Option<MetadataName> {
        self.metadata.last().copied()
    }
}

/// Gives the listing after it, which tells whether the claim stands. One that does not is withdrawn.
pub async fn claim(bucket: &Bucket, owner: OwnerName) -> Result<Listing, RemoteError> {
    bucket.put(&owner.key(), Vec::new()).await?;
    let listing = Listing::of(bucket).await?;
    if !listing.confirms(owner) {
        bucket.delete([owner.key()]).await?;
    }
    Ok(listing)
}

pub async fn load_metadata(bucket: &Bucket, name: MetadataName) -> Result<Vec<u8>, RemoteError> {
    let sealed = bucket.get(&name.key(), None).await?;
    let opened = METADATA.open(&sealed).map_err(|it| RemoteError::damaged(&name.key(), it));
    Ok(opened?.0.to_vec())
}

/// `metadata`, as of `index`, must have been read after `before` was listed.
pub async fn save_metadata(
    bucket: &Bucket,
    (owner, before): (OwnerName, &Listing),
    (index, metadata): (u64, &[u8]),
) -> Result<MetadataName, RemoteError> {
    let number = before.newest_metadata().map_or(1, |it| it.number + 1);
    let name = MetadataName { generation: owner.generation, number, index };
    bucket.put(&name.key(), METADATA.seal(metadata)).await?;
    let after = Listing::of(bucket).await?;
    if !after.confirms(owner) {
        return Err(RemoteError::Fenced);
    }
    bucket.delete(after.metadata.iter().filter(|it| **it < name).map(MetadataName::key)).await?;
    Ok(name)
}

pub async fn topics(bucket: &Bucket) -> Result<Vec<TopicId>, RemoteError> {
    bucket.list_dirs(keys::TOPICS).await
}

pub async fn partitions(bucket: &Bucket, topic: TopicId) -> Result<Vec<PartitionId>, RemoteError> {
    let indexes = bucket.list_dirs(&keys::topic(topic)).await?;
    Ok(indexes.into_iter().map(|index| PartitionId { topic, index }).collect())
}

/// The saved metadata must be without the topic.
pub async fn delete_topic(bucket: &Bucket, topic: TopicId) -> Result<(), RemoteError> {
    for id in partitions(bucket, topic).await? {
        // First, so that a leader that has not heard of it stops, and no manifest lacks objects.
        let mut manifests = bucket.list(&keys::manifests(id), ManifestName::parse).await?;
        manifests.sort();
        bucket.delete(manifests.iter().map(|it| it.key(id))).await?;
        for dir in [keys::quarantine(id), keys::objects(id)] {
            let objects = bucket.list(&dir, ObjectName::parse).await?;
            bucket.delete(objects.iter().map(|it| it.key_in(&dir))).await?;
        }
    }
    Ok(())
}

/// Tries each kind of request, with an object of its own.
pub async fn try_out(bucket: &Bucket) -> Result<Listing, RemoteError> {
    let name = format!("trial-{:016x}", bucket.runtime.random());
    let key = format!("{}/{name}", keys::CLUSTER);
    bucket.put(&key, TRIAL_BYTES.to_vec()).await?;
    let read = bucket.get(&key, Some(1..TRIAL_BYTES.len() as u64)).await;
    let listed = bucket.list(keys::CLUSTER, |it| (it == name).then_some(())).await;
    bucket.delete([key.clone()]).await?;
    if read? != TRIAL_BYTES[1..] {
        return Err(RemoteError::damaged(&key, "the store gives other bytes than it was given"));
    }
    if listed?.is_empty() {
        return Err(RemoteError::damaged(&key, "the store does not list a new object at once"));
    }
    Listing::of(bucket).await
}

//! The names of objects. Numbers are padded, so that a listing shows them in order.

use std::{fmt, ops::Range};

use ringmill_core::{LeaderEpoch, Offset, PartitionId, TopicId, UniqueId};

pub const CLUSTER: &str = "cluster";
pub const TOPICS: &str = "topics";

/// Counts the clusters that have owned a bucket, from 1. Each restore adds one.
pub type Generation = u32;

/// One spell of writing to a partition. A higher one fences all lower ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriterId {
    pub generation: Generation,
    pub epoch: LeaderEpoch,
    /// Counts the writers within the epoch.
    pub run: u32,
    /// Tells apart two that have chosen the same run.
    pub nonce: u32,
}

/// The highest is the partition's manifest, unless it is a fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ManifestName {
    pub writer: WriterId,
    /// Zero for the writer's fence, which is empty.
    pub number: u64,
}

/// Of a segment, or of a page of the manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectName {
    pub offsets: Range<Offset>,
    /// Random, so that no upload of the same offsets overwrites it.
    pub version: u64,
    pub is_page: bool,
}

/// The highest names the cluster that owns the bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnerName {
    pub generation: Generation,
    pub cluster: UniqueId,
    /// Tells the bucket from another that a broker of the same cluster has claimed.
    pub nonce: u32,
}

/// The highest has the cluster's metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MetadataName {
    pub generation: Generation,
    /// Not the index alone, which falls when a quorum is recovered from an older log.
    pub number: u64,
    pub index: u64,
}

pub fn topic(id: TopicId) -> String {
    format!("{TOPICS}/{id}")
}

pub fn manifests(id: PartitionId) -> String {
    format!("{}/{}/manifests", topic(id.topic), id.index)
}

pub fn objects(id: PartitionId) -> String {
    format!("{}/{}/objects", topic(id.topic), id.index)
}

/// Copies of segments that a leader has had to drop. Nothing reads them.
pub fn quarantine(id: PartitionId) -> String {
    format!("{}/{}/quarantine", topic(id.topic), id.index)
}

fn fields<const COUNT: usize>(name: &str) -> Option<[&str; COUNT]> {
    Vec::from_iter(name.splitn(COUNT, '-')).try_into().ok()
}

impl ManifestName {
    pub fn key(&self, id: PartitionId) -> String {
        format!("{}/{self}", manifests(id))
    }

    pub fn parse(name: &str) -> Option<ManifestName> {
        let [generation, epoch, run, nonce, number] = fields(name)?;
        let writer = WriterId {
            generation: generation.parse().ok()?,
            epoch: LeaderEpoch(epoch.parse().ok()?),
            run: run.parse().ok()?,
            nonce: u32::from_str_radix(nonce, 16).ok()?,
        };
        Some(ManifestName { writer, number: number.parse().ok()? })
    }
}

impl fmt::Display for ManifestName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let WriterId { generation, epoch, run, nonce } = self.writer;
        write!(f, "{generation:06}-{epoch:010}-{run:06}-{nonce:08x}-{:012}", self.number)
    }
}

impl ObjectName {
    pub fn key(&self, id: PartitionId) -> String {
        self.key_in(&objects(id))
    }

    pub fn key_in(&self, dir: &str) -> String {
        let ObjectName { offsets: Range { start, end }, version, is_page } = self;
        let kind = if *is_page { "page" } else { "segment" };
        format!("{dir}/{start:020}-{end:020}-{version:016x}.{kind}")
    }

    pub fn parse(name: &str) -> Option<ObjectName> {
        let (stem, kind @ ("page" | "segment")) = name.split_once('.')? else { return None };
        let [start, end, version] = fields(stem)?;
        Some(ObjectName {
            offsets: Offset(start.parse().ok()?)..Offset(end.parse().ok()?),
            version: u64::from_str_radix(version, 16).ok()?,
            is_page: kind == "page",
        })
    }
}

impl OwnerName {
    pub fn key(&self) -> String {
        format!("{CLUSTER}/owner-{:06}-{:08x}-{}", self.generation, self.nonce, self.cluster)
    }

    pub fn parse(name: &str) -> Option<OwnerName> {
        let ["owner", generation, nonce, cluster] = fields(name)? else { return None };
        Some(OwnerName {
            generation: generation.parse().ok()?,
            cluster: cluster.parse().ok()?,
            nonce: u32::from_str_radix(nonce, 16).ok()?,
        })
    }
}

impl MetadataName {
    pub fn key(&self) -> String {
        let MetadataName { generation, number, index } = self;
        format!("{CLUSTER}/metadata-{generation:06}-{number:012}-{index:012}")
    }

    pub fn parse(name: &str) -> Option<MetadataName> {
        let ["metadata", generation, number, index] = fields(name)? else { return None };
        Some(MetadataName {
            generation: generation.parse().ok()?,
            number: number.parse().ok()?,
            index: index.parse().ok()?,
        })
    }
}

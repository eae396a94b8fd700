//! Reads all that a partition's manifest names. It writes nothing, so the cluster may be running.

use std::pin::pin;

use futures_util::{StreamExt, stream};
use ringmill_core::PartitionId;

use crate::{
    Bucket, RemoteError,
    download::Objects,
    format::{Manifest, Segment},
};

const CONCURRENT_SEGMENTS: usize = 4;

pub struct Report {
    pub manifest: Manifest,
    /// Of objects that are missing or damaged.
    pub faults: Vec<RemoteError>,
}

/// An error says nothing about the objects: the store has failed.
pub async fn partition(bucket: &Bucket, id: PartitionId) -> Result<Report, RemoteError> {
    let objects = Objects { bucket, id };
    let manifest = match objects.newest_manifest(&Manifest::default()).await {
        Err(error @ RemoteError::Store { .. }) => return Err(error),
        Err(fault) => return Ok(Report { manifest: Manifest::default(), faults: vec![fault] }),
        Ok(manifest) => manifest,
    };
    let mut faults = Vec::new();
    {
        let check = async |it: &Segment| (it.name(), objects.segment(it).await.map(drop));
        let checks = stream::iter(manifest.segments()).map(check);
        let mut checks = pin!(checks.buffered(CONCURRENT_SEGMENTS));
        while let Some((name, outcome)) = checks.next().await {
            match outcome {
                Err(error @ RemoteError::Store { .. }) => return Err(error),
                outcome => faults.extend(outcome.err().map(|fault| (name, fault))),
            }
        }
    }
    if !faults.is_empty() {
        // Its leader may have deleted them meanwhile.
        let newer = objects.newest_manifest(&manifest).await?;
        faults.retain(|(name, _)| newer.names(name));
    }
    Ok(Report { manifest, faults: faults.into_iter().map(|it| it.1).collect() })
}

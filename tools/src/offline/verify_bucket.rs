//! `ringmill log verify` of a bucket.

use std::{collections::BTreeMap, time::Duration};

use ringmill_controller::metadata::bucket::Backup;
use ringmill_core::UniqueId;
use ringmill_remote::{
    Bucket, RemoteError, StoreUrl,
    cluster::{self, Listing},
    verify,
};
use serde_json::json;

use super::verify::conclude;
use crate::{
    bucket,
    failure::Exit,
    output::{Output, note},
    values,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

pub fn run(url: &str, output: Output) -> anyhow::Result<()> {
    let url: StoreUrl = url.parse().map_err(|problem| Exit::Usage.because(problem))?;
    if url.directory().is_some_and(|dir| !dir.is_dir()) {
        return Err(Exit::NotFound.because(format!("{url} is not a directory")));
    }
    bucket::with(&url, REQUEST_TIMEOUT, async |bucket| check(bucket, &url, output).await)?
}

async fn check(bucket: &Bucket, url: &StoreUrl, output: Output) -> anyhow::Result<()> {
    let (listing, mut faults) = (Listing::of(bucket).await?, Vec::new());
    let topics = cluster::topics(bucket).await?;
    let owner = listing.owner(UniqueId::NONE);
    match owner {
        None if topics.is_empty() => {
            return Err(Exit::NotFound.because(format!("no cluster has used {url}")));
        }
        None => faults.push("the cluster's claim is missing".to_owned()),
        Some(_) => {}
    }
    let backup = load_backup(bucket, listing).await?.map_err(|fault| faults.push(fault)).ok();
    let names = backup.iter().flat_map(|it| &it.topics).map(|it| (it.id, &it.name));
    let (names, mut rows) = (BTreeMap::from_iter(names), BTreeMap::new());
    for topic in topics {
        let name = names.get(&topic).map_or(topic.to_string(), |name| name.to_string());
        if backup.is_some() && !names.contains_key(&topic) {
            note(format_args!("topics/{topic} is of no topic in the metadata, and is not checked"));
            continue;
        }
        for id in cluster::partitions(bucket, topic).await? {
            let verify::Report { manifest, faults: own } = verify::partition(bucket, id).await?;
            let newest = manifest.segments().map(|it| it.max_timestamp).max();
            let row = json!({
                "partition": format!("{name}-{}", id.index),
                "state": if own.is_empty() { "ok" } else { "damaged" },
                "start_offset": manifest.start.0,
                "end_offset": manifest.end.0,
                "newest_timestamp": newest.filter(|&it| it >= 0).and_then(values::show_datetime),
                "segments": manifest.segment_count(),
                "bytes": manifest.bytes(),
            });
            rows.insert((name.clone(), id.index), row);
            faults.extend(own.iter().map(ToString::to_string));
        }
    }
    conclude(rows.into_values().collect(), &faults, output)
}

/// The inner error is a fault of the bucket.
async fn load_backup(
    bucket: &Bucket,
    mut listing: Listing,
) -> Result<Result<Backup, String>, RemoteError> {
    loop {
        let Some(name) = listing.newest_metadata() else {
            return Ok(Err("the cluster's metadata is missing".to_owned()));
        };
        return match cluster::load_metadata(bucket, name).await {
            Ok(bytes) => Ok(Backup::decode(&bytes).map_err(|it| format!("{}: {it}", name.key()))),
            Err(error @ RemoteError::Store { .. }) => Err(error),
            Err(fault) => {
                // A running cluster may have saved a newer one.
                listing = Listing::of(bucket).await?;
                if listing.newest_metadata() != Some(name) {
                    continue;
                }
                Ok(Err(fault.to_string()))
            }
        };
    }
}

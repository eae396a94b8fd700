//! What a starting broker finds in its log directories, and what it misses.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
};

use futures_util::future::join_all;
use ringmill_controller::{
    ACCEPT_LOSS_COMMAND,
    metadata::{Image, Partition},
};
use ringmill_core::{BrokerId, PartitionId};
use ringmill_replication::HighWatermarkCheckpoint;
use ringmill_storage::{LogDirContents, StorageError, missing_journals};

use super::error::NodeError;
use crate::{
    log_dirs::{LogDir, Roster},
    shard::Shard,
};

#[derive(Default)]
pub struct LogDirScan {
    /// The directory of each partition that has one.
    pub places: BTreeMap<PartitionId, usize>,
    /// These two are as in [`ringmill_replication::LastRun`].
    pub lost: BTreeSet<PartitionId>,
    pub missing: BTreeSet<PartitionId>,
}

/// Also removes what has left this broker.
pub async fn run(
    shard: &Shard,
    image: &Image,
    ledger: &HighWatermarkCheckpoint,
) -> Result<LogDirScan, NodeError> {
    let (dirs, own) = (&shard.node.dirs, shard.node.settings.node_id);
    let partitions = image.topics().flat_map(|topic| topic.partitions_with_ids());
    let assigned = partitions.filter(|(_, it)| it.replicas.contains(&own)).map(|(id, _)| id);
    let assigned = BTreeSet::from_iter(assigned);
    let expected =
        BTreeSet::from_iter(ledger.replicas.keys().copied().filter(|id| assigned.contains(id)));
    let name = |id: &PartitionId| {
        format!("{}-{}", image.topic_by_id(id.topic).expect("it is assigned").name, id.index)
    };
    let report = |path: &PathBuf| {
        tracing::error!("{path:?} is missing, and may have held records of any partition there")
    };

    let disk = shard.runtime.disk();
    let roster = Roster::read(disk, &dirs.all()[0].path).await.map_err(StorageError::Io)?;
    let (mut survey, mut unnamed) = (LogDirScan::default(), BTreeMap::new());
    let mut old_copies = Vec::new();
    let look = async |(place, dir): (usize, &LogDir)| {
        (place, look_into(shard, image, &assigned, &dir.path).await)
    };
    for (place, found) in join_all(dirs.online().map(look)).await {
        let (swept, journals) = match found {
            Ok(found) => found,
            Err(error) => {
                dirs.give_up(place, StorageError::Io(error))?;
                continue;
            }
        };
        if !journals.is_empty() && !swept.present.is_empty() {
            journals.iter().for_each(report);
            survey.lost.extend(&swept.present);
        }
        unnamed.extend(swept.unnamed.into_iter().map(|id| (id, place)));
        for id in swept.present {
            if let Some(other) = survey.places.insert(id, place) {
                let [one, two] = [other, place].map(|place| dirs.all()[place].path.join(name(&id)));
                match [other, place].map(|it| it == 0 || dirs.all()[it].was_used(&roster)) {
                    [true, false] => old_copies.push(two),
                    [false, true] => old_copies.push(one),
                    _ => return Err(NodeError::TwoCopies([one, two])),
                }
            }
        }
    }
    if !old_copies.is_empty() {
        return Err(NodeError::OldCopies(old_copies));
    }
    dirs.note(disk, &roster).await.map_err(StorageError::Io)?;

    let absent = assigned.into_iter().filter(|id| !survey.places.contains_key(id));
    for id in Vec::from_iter(absent) {
        // What is nowhere else may be in a directory that cannot be read, so it is not made anew.
        let failed = dirs.first_failed().filter(|_| !unnamed.contains_key(&id));
        survey.places.extend(unnamed.get(&id).copied().or(failed).map(|place| (id, place)));
        if failed.is_some() || !expected.contains(&id) {
            continue;
        }
        let (_, partition) = image.partition(id).expect("it is assigned");
        if !partition.has_holder_beside(own) {
            survey.missing.insert(id);
            continue;
        }
        survey.lost.insert(id);
        let mut online = dirs.online();
        let path = match (online.next(), online.next()) {
            (Some((_, only)), None) => only.path.join(name(&id)),
            _ => name(&id).into(),
        };
        // A crash can do that to a replica that was moving away, or starting its log anew.
        tracing::warn!("{path:?} is missing, and is copied from another broker");
    }
    Ok(survey)
}

/// Says why partitions have no leader, if this broker's loss has left them without any candidate.
pub fn explain_losses(image: &Image, own: BrokerId) {
    let mut stranded = image.topics().flat_map(|topic| {
        let is_stranded =
            |it: &Partition| it.isr.is_empty() && it.elr.is_empty() && it.emptied.contains(&own);
        let partitions = topic.partitions_with_ids().filter(move |(_, it)| is_stranded(it));
        partitions.map(|(id, _)| (&topic.name, id.index))
    });
    if let Some((name, index)) = stranded.next() {
        tracing::error!(
            "{} partitions are offline, such as {name}-{index}: this broker's files are not as it \
             left them, and no other has their records; bring its disk back and restart, or accept \
             the loss with `{ACCEPT_LOSS_COMMAND}`",
            1 + stranded.count()
        );
    }
}

/// Also gives the journals that it lacks, if it has ever been used.
async fn look_into(
    shard: &Shard,
    image: &Image,
    assigned: &BTreeSet<PartitionId>,
    root: &std::path::Path,
) -> io::Result<(LogDirContents, Vec<PathBuf>)> {
    let disk = shard.runtime.disk();
    let belongs = |name: &str, index| {
        Some(PartitionId { topic: image.topic(name)?.id, index }).filter(|id| assigned.contains(id))
    };
    let is_known = |id| image.may_delete_replica(id);
    let swept = ringmill_storage::clean_up_log_dir(disk, root, belongs, is_known).await?;
    for stray in &swept.strays {
        tracing::warn!("{stray:?} belongs to no topic of this cluster; it is left as it is");
    }
    Ok((swept, missing_journals(disk, root).await?))
}

//! What a starting broker finds in its log directories, and what it misses.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
};

use futures_util::future::join_all;
use ringmill_controller::{
    accept_loss_command,
    metadata::{Image, Partition},
};
use ringmill_core::{BrokerId, PartitionId};
use ringmill_replication::HighWatermarkCheckpoint;
use ringmill_storage::{LogDirContents, StorageError, missing_journals};

use super::error::NodeError;
use crate::{
    log_dirs::{KnownDirs, LogDir},
    shard::Shard,
};

#[derive(Default)]
pub struct LogDirScan {
    /// The directory of each partition that has one.
    pub dir_indexes: BTreeMap<PartitionId, usize>,
    /// These two are as in [`ringmill_replication::LastRun`].
    pub lost: BTreeSet<PartitionId>,
    pub missing: BTreeSet<PartitionId>,
}

/// Also removes what has left this broker.
pub async fn run(
    shard: &Shard,
    image: &Image,
    checkpoint: &HighWatermarkCheckpoint,
) -> Result<LogDirScan, NodeError> {
    let (dirs, own) = (&shard.node.dirs, shard.node.settings.node_id);
    let partitions = image.topics().flat_map(|topic| topic.partitions_with_ids());
    let assigned = partitions.filter(|(_, it)| it.replicas.contains(&own)).map(|(id, _)| id);
    let assigned = BTreeSet::from_iter(assigned);
    let expected =
        BTreeSet::from_iter(checkpoint.replicas.keys().copied().filter(|id| assigned.contains(id)));
    let name = |id: &PartitionId| {
        let topic = image.topic_by_id(id.topic).expect("it is assigned");
        ringmill_storage::partition_name(&topic.name, id.index)
    };
    let report = |path: &PathBuf| {
        tracing::error!("{path:?} is missing, and may have held records of any partition there")
    };

    let disk = shard.runtime.disk();
    let known_dirs = KnownDirs::read(disk, &dirs.all()[0].path).await.map_err(StorageError::Io)?;
    resolve_moves(shard, image, &assigned).await?;
    let (mut scan, mut unnamed) = (LogDirScan::default(), BTreeMap::new());
    let mut old_copies = Vec::new();
    let look = async |(dir_index, dir): (usize, &LogDir)| {
        (dir_index, scan_dir(shard, image, &assigned, &dir.path).await)
    };
    for (dir_index, found) in join_all(dirs.online().map(look)).await {
        let (contents, journals) = match found {
            Ok(found) => found,
            Err(error) => {
                dirs.mark_offline(dir_index, StorageError::Io(error))?;
                continue;
            }
        };
        if !journals.is_empty() && !contents.present.is_empty() {
            journals.iter().for_each(report);
            dirs.all()[dir_index].note_missing_journal();
            scan.lost.extend(&contents.present);
        }
        unnamed.extend(contents.unnamed.into_iter().map(|id| (id, dir_index)));
        for id in contents.present {
            if let Some(other) = scan.dir_indexes.insert(id, dir_index) {
                let [one, two] =
                    [other, dir_index].map(|dir_index| dirs.all()[dir_index].path.join(name(&id)));
                match [other, dir_index].map(|it| it == 0 || dirs.all()[it].was_used(&known_dirs)) {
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
    dirs.note(disk, &known_dirs).await.map_err(StorageError::Io)?;

    // A partition that started anew now would lose its records when the old journal is restored.
    let lacks_journal = dirs.all().iter().any(LogDir::lacked_journal);
    let absent = assigned.into_iter().filter(|id| !scan.dir_indexes.contains_key(id));
    for id in Vec::from_iter(absent) {
        // What is nowhere else may be in a directory that cannot be read, so it is not recreated.
        let failed = dirs.first_failed().filter(|_| !unnamed.contains_key(&id));
        scan.dir_indexes
            .extend(unnamed.get(&id).copied().or(failed).map(|dir_index| (id, dir_index)));
        if failed.is_some() || !(expected.contains(&id) || lacks_journal) {
            continue;
        }
        let (_, partition) = image.partition(id).expect("it is assigned");
        if !partition.has_holder_beside(own) {
            scan.missing.insert(id);
            continue;
        }
        scan.lost.insert(id);
        let mut online = dirs.online();
        let path = match (online.next(), online.next()) {
            (Some((_, only)), None) => only.path.join(name(&id)),
            _ => name(&id).into(),
        };
        // A crash can do that to a replica that was moving away, or restarting its log.
        tracing::warn!("{path:?} is missing, and is copied from another broker");
    }
    Ok(scan)
}

/// Leaves each partition that was moving in one directory, and has its move start again.
async fn resolve_moves(
    shard: &Shard,
    image: &Image,
    assigned: &BTreeSet<PartitionId>,
) -> Result<(), StorageError> {
    let (disk, dirs) = (shard.runtime.disk(), &shard.node.dirs);
    let topic_of = |id: PartitionId| {
        image.topic_by_id(id.topic).filter(|_| assigned.contains(&id)).map(|it| it.name.clone())
    };
    let may_delete = |id| image.may_delete_replica(id);
    loop {
        let roots = Vec::from_iter(dirs.online().map(|(index, dir)| (index, dir.path.as_path())));
        match ringmill_storage::resolve_moves(disk, &roots, topic_of, may_delete).await {
            Ok(resumed) => {
                let resumed = resumed.into_iter().filter(|(id, _)| assigned.contains(id));
                resumed.for_each(|(id, to)| dirs.requested.request_move(id, to));
                return Ok(());
            }
            Err((dir_index, error)) => dirs.mark_offline(dir_index, StorageError::Io(error))?,
        }
    }
}

/// Says why partitions have no leader, if this broker's loss has left them without any candidate.
pub fn explain_losses(image: &Image, own: BrokerId) {
    let mut offline = image.topics().flat_map(|topic| {
        let is_offline =
            |it: &Partition| it.isr.is_empty() && it.elr.is_empty() && it.emptied.contains(&own);
        let partitions = topic.partitions_with_ids().filter(move |(_, it)| is_offline(it));
        partitions.map(|(id, _)| (&topic.name, id.index))
    });
    if let Some((name, index)) = offline.next() {
        tracing::error!(
            "{name}-{index} has no leader (partitions affected: {}): this broker's log directory is \
             empty, replaced or incomplete, and no other broker has the records; put its old disk \
             back and restart, or accept the loss with `{}`",
            1 + offline.count(),
            accept_loss_command(name, index)
        );
    }
}

/// Also gives the journals that it lacks, if it has ever been used.
async fn scan_dir(
    shard: &Shard,
    image: &Image,
    assigned: &BTreeSet<PartitionId>,
    root: &std::path::Path,
) -> io::Result<(LogDirContents, Vec<PathBuf>)> {
    let disk = shard.runtime.disk();
    let belongs = |name: &str, index| {
        Some(PartitionId { topic: image.topic(name)?.id, index }).filter(|id| assigned.contains(id))
    };
    let name_of = |id: PartitionId| {
        let topic = image.topic_by_id(id.topic).filter(|_| assigned.contains(&id))?;
        Some(ringmill_storage::partition_name(&topic.name, id.index))
    };
    ringmill_storage::finish_restarts(disk, root, name_of).await?;
    let is_known = |id| image.may_delete_replica(id);
    let contents = ringmill_storage::clean_up_log_dir(disk, root, belongs, is_known).await?;
    for stray in &contents.strays {
        tracing::warn!("{stray:?} belongs to no topic of this cluster; it is left as it is");
    }
    Ok((contents, missing_journals(disk, root).await?))
}

//! `ringmill log verify`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use ringmill_broker::{check_identity, node::KnownDirs};
use ringmill_replication::HighWatermarkCheckpoint;
use ringmill_storage::{
    PartitionFiles, ShardCheckpoint, VerifyReport, missing_journals, pending_logs, read_journals,
};
use serde_json::{Value, json};

use super::{DISK, Scope};
use crate::{
    failure::Exit,
    output::{Output, counted},
};

pub async fn run(dir: &Path, output: Output) -> anyhow::Result<()> {
    let scope = Scope::of(dir).await?;
    let (mut partitions, mut indexes) = (Vec::new(), BTreeMap::new());
    let (mut damage, mut gaps) = (Vec::new(), BTreeMap::new());
    let shards = ShardCheckpoint::read_all(DISK, &scope.root).await;
    let shards = shards.map_err(|error| damage.push(error.to_string())).unwrap_or_default();
    for partition in &scope.partitions {
        let report = match PartitionFiles::open(DISK, &partition.path).await {
            Ok(mut files) => {
                if let Some(id) = files.topic.map(|topic| partition.id(topic)) {
                    indexes.insert(id, partitions.len());
                    files.advance_recovery_point(id, &shards);
                }
                files.verify(DISK).await
            }
            Err(error) => VerifyReport { damage: vec![error], ..VerifyReport::default() },
        };
        partitions.push((partition.name.clone(), report, 0));
    }
    let pending = scope.pending().await.map_err(|error| damage.push(error.to_string()));
    for (id, name) in pending.unwrap_or_default() {
        indexes.entry(id).or_insert_with(|| {
            partitions.push((name, VerifyReport::default(), 0));
            partitions.len() - 1
        });
    }

    let journals = read_journals(DISK, &scope.root, |id, batch| {
        let Some(&index) = indexes.get(&id) else { return };
        let (_, report, in_journal) = &mut partitions[index];
        if batch.base_offset() == report.offsets.end {
            report.offsets.end = batch.end_offset();
            *in_journal += if batch.is_control() { 0 } else { batch.record_count() as u64 };
        } else if batch.base_offset() > report.offsets.end && report.damage.is_empty() {
            gaps.entry(index).or_insert(batch.base_offset());
        }
    });
    damage.extend(journals.await.err().map(|error| error.to_string()));
    if scope.is_whole {
        damage.extend(check_identity(DISK, &scope.root).await.err().map(|it| it.to_string()));
        match missing_files(&scope).await {
            Ok(paths) => damage.extend(paths.iter().map(|path| format!("{path:?} is missing"))),
            Err(error) => damage.push(error.to_string()),
        }
    }
    for (index, (name, report, _)) in partitions.iter().enumerate() {
        damage.extend(report.damage.iter().map(ToString::to_string));
        damage.extend(gaps.get(&index).map(|next| {
            format!(
                "{name} ends at offset {}, and a journal goes on from {next}",
                report.offsets.end
            )
        }));
    }

    let rows = partitions.iter().enumerate().map(|(index, (name, report, in_journal))| {
        let state = match report {
            _ if !report.damage.is_empty() || gaps.contains_key(&index) => "damaged",
            VerifyReport { is_torn: true, .. } => "torn",
            _ => "ok",
        };
        json!({
            "partition": name,
            "state": state,
            "start_offset": report.offsets.start.0,
            "end_offset": report.offsets.end.0,
            "records": report.records + in_journal,
            "only_in_journal": in_journal,
            "bytes": report.bytes,
        })
    });
    conclude(rows.collect(), &damage, output)
}

pub fn conclude(partitions: Vec<Value>, damage: &[String], output: Output) -> anyhow::Result<()> {
    output.show(json!({
        "sound": damage.is_empty(),
        "partitions": partitions,
        "faults": Vec::from_iter(damage.iter().map(|fault| json!({"fault": fault}))),
    }))?;
    match damage.len() {
        0 => Ok(()),
        faults => Err(Exit::Unhealthy.because(format!("found {}", counted(faults, "fault")))),
    }
}

/// The journals and partitions that a start would miss. It fails on what would stop a start.
async fn missing_files(Scope { root, partitions, .. }: &Scope) -> anyhow::Result<Vec<PathBuf>> {
    let others = Vec::from_iter(
        KnownDirs::read(DISK, root).await?.0.into_iter().map(|it| PathBuf::from(it.path)),
    );
    let metadata = super::metadata::read(root).await?;
    let mut noted = HighWatermarkCheckpoint::read(DISK, root).await?.replicas;
    let has_had_logs = !partitions.is_empty() || !noted.is_empty() && others.is_empty();
    let mut missing = if has_had_logs { missing_journals(DISK, root).await? } else { vec![] };
    for dir in others.iter().chain([root]) {
        // A directory that cannot be read is missing its partitions.
        let pending = pending_logs(DISK, dir).await.unwrap_or_default();
        noted.retain(|id, _| !pending.contains_key(id));
    }
    // Only the metadata tells a lost partition from one that was deleted or has moved.
    missing.extend(noted.keys().filter_map(|&id| {
        let metadata = metadata.as_ref()?;
        let (topic, partition) = metadata.image.partition(id)?;
        let name = format!("{}-{}", topic.name, id.index);
        let exists = others.iter().chain([root]).any(|dir| dir.join(&name).exists());
        (partition.replicas.contains(&metadata.node_id) && !exists)
            .then(|| if others.is_empty() { root.join(name) } else { name.into() })
    }));
    Ok(missing)
}

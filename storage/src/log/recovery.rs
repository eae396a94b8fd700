//! Opens a log: new, cleanly closed or left by a crash, all by one path.
//!
//! | Found | Meaning | Action |
//! |---|---|---|
//! | [its directory is pending](super::pending_dirs) | a new log | read and write nothing |
//! | the files are as the checkpoint says | closed cleanly, or idle | read no batch |
//! | good batches after the recovery point | a crash | keep and fsync them; a later checkpoint covers them |
//! | zeros after them | padding or preallocation | leave them for the writer to truncate |
//! | [an incomplete batch](super::torn) in the newest segment, after the point | a torn write | truncate there |
//! | any other bad batch | damage | change nothing, report |
//! | files that the head says are deleted or replaced | a crash in the cleaner | finish that first |
//! | no checkpoint, or an index shorter than it says | derived data was lost | scan it all |

use std::{ops::Range, path::Path};

use ringmill_core::{
    Offset,
    batch::{self, Batch, HEADER_BYTES},
    runtime::{Access, BLOCK_BYTES, DirEntry},
};

use super::{
    Shared,
    checkpoint::{
        Checkpoint, CheckpointId, CheckpointOptions, FALLBACK_FILE, FILE as CHECKPOINT_FILE,
    },
    flusher::{FileEnd, OwnCheckpoint, Writer},
    head::{Bounds, Head},
    state::LogState,
    torn::{self, BadBatch},
};
use crate::{
    LogSpec, StorageError,
    directory::{self, ABORT_INDEX, DAMAGE_FILE, LOG, OFFSET_INDEX, TIME_INDEX, segment_file_name},
    window::Window,
};

/// A read takes half of what has been scanned, within these bounds. Preallocation follows the last
/// batch, and with many logs a large read of each would be mostly that.
const SCAN_BYTES: Range<u64> = (128 << 10)..(2 << 20);

pub struct Recovered {
    pub state: LogState,
    pub writer: Writer,
    /// The position of the recovery point.
    pub checkpointed: u64,
}

impl Recovered {
    fn at(point: Checkpoint, own: OwnCheckpoint, bounds: Bounds, file: FileEnd) -> Recovered {
        let (writer, state) = (Writer::resuming(&point, own, file), point.into_state(bounds));
        Recovered { checkpointed: state.end().position, state, writer }
    }

    /// For a state that goes on past the recovery point, in the same segment.
    fn past(point: &Checkpoint, own: OwnCheckpoint, state: LogState, file: FileEnd) -> Recovered {
        let checkpointed = point.newest_segment().end_position();
        Recovered { state, writer: Writer::resuming(point, own, file), checkpointed }
    }
}

/// Leaves the segments' good batches fsynced, and a checkpoint that is true of them.
pub async fn recover(
    shared: &Shared,
    dir: &Path,
    spec: &LogSpec,
    fsynced_end: Option<Offset>,
) -> Result<Recovered, StorageError> {
    if let Some(point) = shared.pending_dirs.first_checkpoint(spec.id) {
        let (own, file) = (OwnCheckpoint::of(&point), FileEnd { bytes: 0, is_truncated: true });
        return Ok(Recovered::at(point, own, Bounds::default(), file));
    }
    // Boxed, since it is large and a new log has no use for it.
    Box::pin(recover_files(shared, dir, spec, fsynced_end)).await
}

async fn recover_files(
    shared: &Shared,
    dir: &Path,
    spec: &LogSpec,
    fsynced_end: Option<Offset>,
) -> Result<Recovered, StorageError> {
    let disk = shared.runtime.disk();
    if fsynced_end.is_some() && directory::read_identity(disk, dir).await? != Some(spec.id.topic) {
        return Err(StorageError::damaged(dir, "it no longer names its topic"));
    }
    let (mut checkpoint, mut head, mut entries) = (None, Head::default(), Vec::new());
    if directory::ensure_partition_dir(disk, dir, spec.id).await? {
        checkpoint = Checkpoint::read(disk, &dir.join(CHECKPOINT_FILE)).await?;
        let found = disk.list(dir).await.map_err(StorageError::unreadable(dir))?;
        if file_bytes(&found, DAMAGE_FILE).is_some() {
            let reason = disk.read(&dir.join(DAMAGE_FILE), 0..4096).await.unwrap_or_default();
            let reason = String::from_utf8_lossy(&reason);
            return Err(StorageError::damaged(dir, format!("{reason}, as {DAMAGE_FILE} says")));
        }
        if let Some(&(newest, _)) = directory::segments(&found).last() {
            disk.wait_for_writers(&dir.join(segment_file_name(newest, LOG))).await?;
            head = Head::recover(disk, dir, &found).await?;
            entries = disk.list(dir).await?;
        }
        // A crash may have come between its two renames, and a scan cannot replace a tiered log's.
        if checkpoint.is_none()
            && head.bounds.remote_start.is_some()
            && let Some(fallback) = Checkpoint::read(disk, &dir.join(FALLBACK_FILE)).await?
        {
            disk.rename(&dir.join(FALLBACK_FILE), &dir.join(CHECKPOINT_FILE)).await?;
            (checkpoint, entries) = (Some(fallback), disk.list(dir).await?);
        }
    }
    let own = checkpoint.as_ref().map(OwnCheckpoint::of).unwrap_or_default();
    match checkpoint.as_ref().and_then(|it| shared.checkpoint.extended(spec.id, it)) {
        Some(extended) => {
            tracing::debug!(
                "{dir:?} is fsynced to {} by its shard's checkpoint",
                extended.end_offset
            );
            checkpoint = Some(extended)
        }
        None => shared.checkpoint.forget(spec.id),
    }
    let mut files = directory::segments(&entries);
    let recovery_point = checkpoint.as_ref().map_or(Offset(0), |point| point.end_offset);
    let recovery_point = recovery_point.max(fsynced_end.unwrap_or_default());
    let checkpoint = checkpoint.and_then(|it| it.under(&head, files.first().map(|it| it.0)));
    match &checkpoint {
        Some(checkpoint) => check_segments_exist(checkpoint, &files, dir)?,
        None => directory::check_oldest_segment(dir, entries.iter().map(|it| &it.name))?,
    }
    let indexes_hold = |point: &Checkpoint| {
        index_sizes(point)
            .all(|(name, written, _)| file_bytes(&entries, &name).unwrap_or(0) >= written)
    };
    let (earlier, rewound) = match checkpoint {
        Some(point) if indexes_hold(&point) => (Some(point), None),
        point => (None, point.map(|it| it.rewound_to_segment_of(head.bounds.start))),
    };
    let mut state = match earlier {
        Some(point) if is_exact(&point, &files) && head.bounds.start <= point.end_offset => {
            let bounds = head.bounds.fitted_to(&point);
            let file = FileEnd { bytes: point.newest_segment().size.into(), is_truncated: false };
            return Ok(Recovered::at(point, own, bounds, file));
        }
        Some(ref point) => point.clone().into_state(head.bounds),
        None => {
            if file_bytes(&entries, FALLBACK_FILE).is_some() {
                disk.remove_file(&dir.join(FALLBACK_FILE)).await?;
                disk.sync_dir(dir).await?;
            }
            match rewound.filter(|_| head.bounds.remote_start.is_some()) {
                Some(point) => point.into_state(head.bounds),
                None => LogState::starting_at(files.first().map_or(Offset(0), |&(base, _)| base)),
            }
        }
    };
    let is_new = files.is_empty();
    let mut file = FileEnd::default();
    if is_new {
        directory::create_segment(disk, dir, Offset(0)).await?;
        files.push((Offset(0), 0));
    }

    for (index, &(base_offset, file_bytes)) in
        files.iter().enumerate().skip(state.segments.len() - 1)
    {
        let path = dir.join(segment_file_name(base_offset, LOG));
        if base_offset != state.active().base_offset {
            if base_offset != state.end_offset {
                let reason = format!("the segment before it ends at offset {}", state.end_offset);
                return Err(StorageError::damaged(path, reason));
            }
            state.roll();
        }
        let may_be_torn_from = (index + 1 == files.len()).then_some(recovery_point);
        file = match file_bytes {
            0 => FileEnd { bytes: 0, is_truncated: is_new },
            _ => scan(shared, &path, file_bytes, may_be_torn_from, spec, &mut state).await?,
        };
    }

    let compacted_end = head.bounds.fitted_to(&Checkpoint::of(&state)).compacted_end;
    state.segments.iter_mut().for_each(|it| it.is_compacted = it.base_offset < compacted_end);
    let id = Some(CheckpointId(shared.runtime.random()));
    let checkpoint = Checkpoint { id, ..Checkpoint::of(&state) };
    state.bounds = head.bounds.fitted_to(&checkpoint);
    // Only an index with new entries is written below, which also truncates what is stale in it.
    let mut has_truncated_index = false;
    for (name, _, bytes) in index_sizes(&checkpoint) {
        let must_exist = !entries.is_empty() && !name.ends_with(ABORT_INDEX);
        let is_stale = file_bytes(&entries, &name).map_or(must_exist, |found| found > bytes);
        if is_stale {
            disk.write_end(&dir.join(name), bytes, Vec::new()).await?;
            has_truncated_index = true;
        }
    }
    // A checkpoint relies on the directories too, whichever process made their entries.
    disk.sync_dir(dir).await?;

    // After most crashes a log has only grown. Its checkpoint is still true, and a new one would
    // cost the start four more fsyncs for each partition.
    let has_only_grown = |point: &Checkpoint| {
        point.segments.len() == state.segments.len()
            && state.bounds == head.bounds
            && !has_truncated_index
            && fsynced_end.is_none()
    };
    if let Some(point) = earlier.filter(has_only_grown) {
        return Ok(Recovered::past(&point, own, state, file));
    }
    disk.sync_dir(&shared.config.dir).await?;
    // A new log has no epochs to write, and no old ones to replace.
    checkpoint
        .write(disk, dir, CheckpointOptions { epochs: !entries.is_empty(), fallback: false })
        .await?;
    checkpoint.mark_written(&mut state);
    shared.checkpoint.forget(spec.id);
    if head.bounds != Bounds::default() || compacted_end > Offset(0) {
        Head::of(&state).write(disk, dir).await?;
    }
    Ok(Recovered::at(Checkpoint::of(&state), OwnCheckpoint::of(&checkpoint), state.bounds, file))
}

/// Replays a segment's good batches from where `state` ends, and fsyncs them.
async fn scan(
    shared: &Shared,
    path: &Path,
    file_bytes: u64,
    may_be_torn_from: Option<Offset>,
    spec: &LogSpec,
    state: &mut LogState,
) -> Result<FileEnd, StorageError> {
    let file = shared.runtime.disk().open_direct(path, Access::Write).await?;
    let mut window = Window::new(&*file, file_bytes.min(i32::MAX as u64), SCAN_BYTES.start);
    let (start, now_ms) = (u64::from(state.active().size), shared.runtime.wall_clock_ms());
    // Only a closed segment can have been compacted. A damaged offset in it still shows, as it
    // overlaps the next batch or the next segment.
    let is_next = |base_offset, end_offset| match may_be_torn_from {
        Some(_) => base_offset == end_offset,
        None => base_offset >= end_offset,
    };
    let unreadable = StorageError::unreadable(path);
    let found_garbage = loop {
        let position = u64::from(state.active().size);
        let read_bytes = ((position - start) / 2).clamp(SCAN_BYTES.start, SCAN_BYTES.end);
        let header = window.get(position, HEADER_BYTES).await.map_err(&unreadable)?;
        let Some(header) = header else { break false };
        let size = match batch::peek(header) {
            Some((size, offsets)) if is_next(offsets.start, state.end_offset) => size,
            _ => break header.iter().any(|&byte| byte != 0),
        };
        // With the next header, or the start of each large batch would be read twice.
        window.set_read_bytes(read_bytes.max((size + 2 * BLOCK_BYTES) as u64));
        let bytes = window.get(position, size).await.map_err(&unreadable)?;
        let batch = bytes.and_then(|bytes| Batch::first(bytes).ok());
        match batch.filter(|batch| batch.leader_epoch() <= spec.leader_epoch) {
            Some(batch) if batch.crc_matches() && state.may_be_followed_by(&batch) => {
                state.replay(&batch, &spec.config, seen_at(&batch, now_ms))
            }
            _ => break true,
        }
        shared.runtime.yield_if_needed().await;
    };
    let (size, end_offset) = (u64::from(state.active().size), state.end_offset);
    let bad_batch = if size < file_bytes && may_be_torn_from.is_none_or(|point| end_offset < point)
    {
        Some(BadBatch::Damaged)
    } else if found_garbage {
        Some(
            torn::classify(&mut window, file_bytes, (size, end_offset))
                .await
                .map_err(&unreadable)?,
        )
    } else {
        None
    };
    if bad_batch == Some(BadBatch::Damaged) {
        let reason = format!("the batch at byte {size}, offset {end_offset}, is bad");
        return Err(StorageError::damaged(path, reason));
    }
    if bad_batch == Some(BadBatch::Hole) {
        let quarantine = shared.quarantine(spec.id);
        quarantine.copy(shared.runtime.disk(), path, size..file_bytes, end_offset).await?;
        tracing::warn!("the end of {path:?} is kept in {:?}", quarantine.path());
    }
    // Zeros end every later scan here too, so the start need not wait for their blocks to be freed.
    if found_garbage {
        tracing::warn!("truncating {path:?} at byte {size}, offset {end_offset}: a torn write");
        shared.config.peers.note_torn_write(spec.id);
        file.truncate(size).await?;
    }
    file.sync().await?;
    let bytes = if found_garbage { size } else { file_bytes };
    Ok(FileEnd { bytes, is_truncated: bytes == size })
}

/// Nobody has confirmed the clock of a node that starts. By one that is behind, producers would
/// expire as soon as it is corrected.
pub fn seen_at(batch: &Batch<'_>, now_ms: i64) -> i64 {
    now_ms.max(batch.max_timestamp())
}

fn check_segments_exist(
    checkpoint: &Checkpoint,
    files: &[(Offset, u64)],
    dir: &Path,
) -> Result<(), StorageError> {
    for (index, segment) in checkpoint.segments.iter().enumerate() {
        let is_whole = |&(base_offset, bytes): &(Offset, u64)| {
            base_offset == segment.base_offset && bytes >= u64::from(segment.size)
        };
        if !files.get(index).is_some_and(is_whole) {
            let path = dir.join(segment_file_name(segment.base_offset, LOG));
            let reason = format!("it is missing, out of place or under {} bytes", segment.size);
            return Err(StorageError::damaged(path, reason));
        }
    }
    Ok(())
}

fn is_exact(checkpoint: &Checkpoint, files: &[(Offset, u64)]) -> bool {
    let expected = checkpoint.segments.last().map(|last| (last.base_offset, u64::from(last.size)));
    files.last().copied() == expected
}

/// Each index file's name, the length of what has been written of it, and that of all entries.
fn index_sizes(checkpoint: &Checkpoint) -> impl Iterator<Item = (String, u64, u64)> {
    checkpoint.segments.iter().flat_map(|segment| {
        [
            (OFFSET_INDEX, segment.offset_index.unwritten()),
            (TIME_INDEX, segment.time_index.unwritten()),
            (ABORT_INDEX, segment.aborts.entries.unwritten()),
        ]
        .map(|(extension, (written, rest))| {
            (
                segment_file_name(segment.base_offset, extension),
                written,
                written + rest.len() as u64,
            )
        })
    })
}

fn file_bytes(sorted: &[DirEntry], name: &str) -> Option<u64> {
    sorted[sorted.binary_search_by(|entry| entry.name.as_str().cmp(name)).ok()?].file_bytes
}

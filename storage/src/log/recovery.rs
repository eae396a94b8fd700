//! Opens a log: new, cleanly closed or left by a crash, all by one path.
//!
//! | Found | Meaning | Action |
//! |---|---|---|
//! | the files are as the checkpoint says | closed cleanly, or idle | read no batch |
//! | good batches after the recovery point | a crash | keep, index and sync them |
//! | a bad batch in the newest segment, after the point | a torn write | cut there |
//! | a bad batch in an older segment, or before the point | damage | change nothing, report |
//! | files that the head says are deleted or replaced | a crash in upkeep | finish that first |
//! | no checkpoint, or an index shorter than it says | derived data was lost | scan it all |

use std::{
    cell::{Cell, RefCell},
    path::Path,
    rc::Rc,
};

use bytes::Bytes;
use futures_util::lock::Mutex;
use ringmill_core::{
    Offset,
    batch::{self, Batch, HEADER_BYTES},
    runtime::{Access, DirEntry},
    sync::Budget,
};

use super::{
    Log, Retain,
    checkpoint::{Checkpoint, Extras, FALLBACK_FILE, FILE as CHECKPOINT_FILE},
    head::{Bounds, Head},
    state::LogState,
    watermark::Watermark,
    writer::Writer,
};
use crate::{
    LogSpec, StorageError,
    directory::{self, ABORT_INDEX, DAMAGE_FILE, LOG, OFFSET_INDEX, TIME_INDEX, segment_file_name},
    store::Shared,
    window::Window,
};

const SCAN_BYTES: u64 = 2 << 20;

impl Log {
    /// `synced_end` is where a log that was open a moment ago is known to end. Then nothing is torn.
    pub(crate) async fn open(
        shared: Rc<Shared>,
        spec: &LogSpec,
        synced_end: Option<Offset>,
    ) -> Result<Rc<Log>, StorageError> {
        let dir = directory::partition_dir(&shared.config.dir, spec);
        let (checkpoint, bounds) = recover(&shared, &dir, spec, synced_end).await?;
        let writer = Writer::resuming(&checkpoint);
        let state = checkpoint.into_state(bounds);
        let (end, settled_end) = (state.end(), state.active().base_offset);
        let log = Rc::new_cyclic(|this| Log {
            shared,
            this: this.clone(),
            id: spec.id,
            dir,
            config: Cell::new(spec.config),
            state: RefCell::new(state),
            tail: RefCell::default(),
            stored: Cell::new(end),
            watermark: Watermark::unreplicated(end),
            written: Cell::new(end.position),
            synced: Cell::new(end.position),
            checkpointed: Cell::new(end.position),
            is_committing: Cell::new(false),
            awaits_write_behind: Cell::new(false),
            writer: Mutex::new(writer),
            settled_end: Cell::new(settled_end),
            upkeep: Mutex::new(()),
            head_writer: Mutex::new(()),
            upkeep_is_over: Cell::new(false),
            compaction_failed_at: Cell::new(None),
            rolled_for_lag_at: Cell::new(None),
            clean_everywhere: Cell::default(),
            files: Budget::new(usize::MAX),
            cold_cursor: Cell::new(None),
            reported_read_error: Cell::new(false),
            damaged_at: Cell::new(None),
            may_use_reserve: Cell::new(false),
            closed: Cell::new(false),
            progress: Default::default(),
            watchers: RefCell::default(),
        });
        log.reconfigure(spec.config);
        Ok(log)
    }

    /// Appends a journalled batch unless the log has it. False if it leaves a gap.
    pub(crate) fn restore(&self, batch: &Batch<'_>) -> bool {
        let continues = self.state.borrow().is_continued_by(batch);
        if continues {
            let now_ms = self.shared.runtime.wall_clock_ms();
            self.extend(Bytes::copy_from_slice(batch.bytes()), Retain::Copy, now_ms);
        }
        continues || batch.end_offset() <= self.end_offset()
    }
}

/// Brings the files in line with a checkpoint, all synced, and gives that checkpoint.
async fn recover(
    shared: &Shared,
    dir: &Path,
    spec: &LogSpec,
    synced_end: Option<Offset>,
) -> Result<(Checkpoint, Bounds), StorageError> {
    let disk = shared.runtime.disk();
    if synced_end.is_some() && directory::read_identity(disk, dir).await? != Some(spec.id.topic) {
        return Err(StorageError::damaged(dir, "it no longer names its topic"));
    }
    let (mut checkpoint, mut head, mut entries) = (None, Head::default(), Vec::new());
    if directory::claim(disk, dir, spec.id).await? {
        checkpoint = Checkpoint::read(disk, &dir.join(CHECKPOINT_FILE)).await?;
        let found = disk.list(dir).await.map_err(StorageError::unreadable(dir))?;
        if file_bytes(&found, DAMAGE_FILE).is_some() {
            let reason = disk.read(&dir.join(DAMAGE_FILE), 0..4096).await.unwrap_or_default();
            let reason = String::from_utf8_lossy(&reason);
            let remedy = format!("remove {DAMAGE_FILE} to go on without the newest records");
            return Err(StorageError::damaged(dir, format!("{reason}; {remedy}")));
        }
        if let Some(&(newest, _)) = directory::segments(&found).last() {
            disk.wait_for_writers(&dir.join(segment_file_name(newest, LOG))).await?;
            head = Head::recover(disk, dir, &found).await?;
            entries = disk.list(dir).await?;
        }
    }
    let mut files = directory::segments(&entries);
    let recovery_point = checkpoint.as_ref().map_or(Offset(0), |point| point.end_offset);
    let recovery_point = recovery_point.max(synced_end.unwrap_or_default());
    let checkpoint = checkpoint.and_then(|it| it.under(&head, files.first().map(|it| it.0)));
    if let Some(checkpoint) = &checkpoint {
        check_segments_exist(checkpoint, &files, dir)?;
    }
    let indexes_hold = |point: &Checkpoint| {
        index_sizes(point).all(|(name, bytes)| file_bytes(&entries, &name).unwrap_or(0) >= bytes)
    };
    let mut state = match checkpoint.filter(indexes_hold) {
        Some(point) if is_exact(&point, &files) && head.bounds.start <= point.end_offset => {
            let bounds = head.bounds.fitted_to(&point);
            return Ok((point, bounds));
        }
        Some(point) => point.into_state(head.bounds),
        None => {
            if file_bytes(&entries, FALLBACK_FILE).is_some() {
                disk.remove_file(&dir.join(FALLBACK_FILE)).await?;
                disk.sync_dir(dir).await?;
            }
            LogState::starting_at(files.first().map_or(Offset(0), |&(base, _)| base))
        }
    };
    if files.is_empty() {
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
        if file_bytes > 0 {
            let may_be_torn_from = (index + 1 == files.len()).then_some(recovery_point);
            scan(shared, &path, file_bytes, may_be_torn_from, spec, &mut state).await?;
        }
    }

    let compacted_end = head.bounds.fitted_to(&Checkpoint::of(&state)).compacted_end;
    state.segments.iter_mut().for_each(|it| it.is_compacted = it.base_offset < compacted_end);
    let checkpoint = Checkpoint::of(&state);
    state.bounds = head.bounds.fitted_to(&checkpoint);
    // Only an index with new entries is written below, which also cuts what is stale in it.
    for (name, bytes) in index_sizes(&checkpoint) {
        let must_exist = !entries.is_empty() && !name.ends_with(ABORT_INDEX);
        let is_stale = file_bytes(&entries, &name).map_or(must_exist, |found| found > bytes);
        if is_stale {
            disk.write_end(&dir.join(name), bytes, Vec::new()).await?;
        }
    }
    // A checkpoint vouches for the directories too, whichever process made their entries.
    disk.sync_dir(dir).await?;
    disk.sync_dir(&shared.config.dir).await?;
    checkpoint.write(disk, dir, Extras { epochs: true, fallback: false }).await?;
    checkpoint.mark_written(&mut state);
    if head.bounds != Bounds::default() || compacted_end > Offset(0) {
        Head::of(&state).write(disk, dir).await?;
    }
    Ok((Checkpoint::of(&state), state.bounds))
}

/// Replays a segment's good batches from where `state` ends, then cuts and syncs it there.
async fn scan(
    shared: &Shared,
    path: &Path,
    file_bytes: u64,
    may_be_torn_from: Option<Offset>,
    spec: &LogSpec,
    state: &mut LogState,
) -> Result<(), StorageError> {
    let file = shared.runtime.disk().open_direct(path, Access::Write).await?;
    let mut window = Window::new(&*file, file_bytes.min(i32::MAX as u64), SCAN_BYTES);
    let now_ms = shared.runtime.wall_clock_ms();
    // Only a closed segment can have been compacted. A damaged offset in it still shows, as it
    // overlaps the next batch or the next segment.
    let is_next = |base_offset, end_offset| match may_be_torn_from {
        Some(_) => base_offset == end_offset,
        None => base_offset >= end_offset,
    };
    let unreadable = StorageError::unreadable(path);
    let found_debris = loop {
        let position = u64::from(state.active().size);
        let header = window.get(position, HEADER_BYTES).await.map_err(&unreadable)?;
        let Some(header) = header else { break false };
        let size = match batch::peek(header) {
            Some((size, offsets)) if is_next(offsets.start, state.end_offset) => size,
            _ => break header.iter().any(|&byte| byte != 0),
        };
        let bytes = window.get(position, size).await.map_err(&unreadable)?;
        let batch = bytes.and_then(|bytes| Batch::first(bytes).ok());
        match batch.filter(|batch| batch.leader_epoch() <= spec.leader_epoch) {
            Some(batch) if batch.crc_matches() && state.may_be_followed_by(&batch) => {
                state.replay(&batch, &spec.config, now_ms)
            }
            _ => break true,
        }
        shared.runtime.yield_if_needed().await;
    };
    let (size, end_offset) = (u64::from(state.active().size), state.end_offset);
    if size < file_bytes {
        if may_be_torn_from.is_none_or(|point| end_offset < point) {
            let reason = format!("the batch at byte {size}, offset {end_offset}, is bad");
            return Err(StorageError::damaged(path, reason));
        }
        if found_debris {
            tracing::warn!("cutting {path:?} at byte {size}, offset {end_offset}: a torn write");
        }
        file.truncate(size).await?;
    }
    Ok(file.sync().await?)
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
            let reason = format!(
                "it is missing, out of place or under {} bytes \
                 (if the oldest segments were removed on purpose, remove {CHECKPOINT_FILE} too)",
                segment.size
            );
            return Err(StorageError::damaged(path, reason));
        }
    }
    Ok(())
}

fn is_exact(checkpoint: &Checkpoint, files: &[(Offset, u64)]) -> bool {
    let expected = checkpoint.segments.last().map(|last| (last.base_offset, u64::from(last.size)));
    files.last().copied() == expected
}

/// Each index file's name and proper length.
fn index_sizes(checkpoint: &Checkpoint) -> impl Iterator<Item = (String, u64)> {
    checkpoint.segments.iter().flat_map(|segment| {
        [
            (OFFSET_INDEX, segment.offset_index.size()),
            (TIME_INDEX, segment.time_index.size()),
            (ABORT_INDEX, segment.aborts.entries.size()),
        ]
        .map(|(extension, bytes)| (segment_file_name(segment.base_offset, extension), bytes))
    })
}

fn file_bytes(sorted: &[DirEntry], name: &str) -> Option<u64> {
    sorted[sorted.binary_search_by(|entry| entry.name.as_str().cmp(name)).ok()?].file_bytes
}

//! The flusher: moves a log's batches from the tail cache into its segment files, and checkpoints.

use std::{cell::Cell, io, ops::Range, rc::Rc};

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    lock::{Mutex, MutexGuard},
    stream,
};
use ringmill_core::{LeaderEpoch, Offset, runtime::DirectFile};

use super::{
    Log, OffsetPosition,
    checkpoint::{Checkpoint, CheckpointId, CheckpointOptions},
    state::LogState,
};
use crate::{
    Durability, directory,
    reserve::is_lack_of_space,
    window::{align_down, align_up, read_range},
};

/// How many logs one kind of work, such as opening, flushing or deleting, handles at a time.
pub const CONCURRENT_LOGS: usize = 8;
const BYTES_PER_WRITE: u64 = 1 << 20;
const WRITES_IN_FLIGHT: usize = 4;
/// A segment is preallocated by as much again as it holds, within these bounds. Writes inside the
/// file's length overlap, while those that extend it take the inode's lock one by one.
const PREALLOCATION_BYTES: Range<u64> = (1 << 20)..(64 << 20);
/// A log takes a checkpoint of its own when it is this far past the last. That bounds the index
/// entries in memory, and the scan after a loss of the shard's checkpoint.
const OWN_CHECKPOINT_BYTES: u64 = 8 << 20;

/// What to do besides storing everything appended so far in its segment.
#[derive(Clone, Copy, Default)]
pub struct FlushOptions {
    /// Fsync, whatever the durability.
    pub fsync: bool,
    /// Truncate the newest segment to its last batch, without padding and preallocation.
    pub trim: bool,
    /// Advance the recovery point, in the log's own checkpoint file.
    pub checkpoint: bool,
}

/// The newest segment that exists on the disk.
pub struct Writer {
    base_offset: Offset,
    file: FileEnd,
    own: OwnCheckpoint,
}

/// What the log's checkpoint file has. The shard's checkpoint may have a later recovery point.
#[derive(Clone, Copy, Default)]
pub struct OwnCheckpoint {
    id: Option<CheckpointId>,
    end: OffsetPosition,
    epochs: [Option<LeaderEpoch>; 2],
}

impl OwnCheckpoint {
    pub fn of(point: &Checkpoint) -> OwnCheckpoint {
        let (offset, position) = (point.end_offset, point.newest_segment().end_position());
        let end = OffsetPosition { offset, position };
        OwnCheckpoint { id: point.id, end, epochs: point.epoch_span() }
    }
}

#[derive(Clone, Copy, Default)]
pub struct FileEnd {
    /// With padding and preallocation.
    pub bytes: u64,
    /// Whether all that an earlier process left after the last good batch is truncated, and that
    /// fsynced. Until then, old batches there could pass for the continuation of new writes.
    pub is_truncated: bool,
}

impl FileEnd {
    async fn truncate_once(&mut self, file: &dyn DirectFile, good_bytes: u64) -> io::Result<()> {
        if !self.is_truncated {
            if self.bytes > good_bytes {
                file.truncate(good_bytes).await?;
            }
            file.sync().await?;
            *self = FileEnd { bytes: good_bytes, is_truncated: true };
        }
        Ok(())
    }
}

impl Writer {
    pub fn file_bytes(&self) -> u64 {
        self.file.bytes
    }

    pub fn resuming(point: &Checkpoint, own: OwnCheckpoint, file: FileEnd) -> Writer {
        Writer { base_offset: point.newest_segment().base_offset, file, own }
    }
}

/// Flushes each log with its options, a few at a time, taking them from `work` only as it goes.
pub async fn flush_all(work: impl Iterator<Item = (Rc<Log>, FlushOptions)>) {
    let flush = async |(log, options): (Rc<Log>, FlushOptions)| log.flush(options).await;
    stream::iter(work).for_each_concurrent(CONCURRENT_LOGS, flush).await
}

/// A failure takes the store offline.
fn has_succeeded(log: &Log, flushed: io::Result<()>) -> bool {
    if let Err(error) = &flushed
        && !(log.closed.get() && is_lack_of_space(error))
    {
        log.shared.health.fail(error);
    }
    flushed.is_ok()
}

fn expire_producers(log: &Log) {
    if let Some(now_ms) = log.shared.runtime.expiry_clock_ms() {
        let cutoff_ms = now_ms.saturating_sub(log.shared.config.producer_expiration_ms);
        log.segments.expire_producers(cutoff_ms);
    }
}

pub struct Flusher {
    /// The positions up to which the log is in its segments, fsynced there, and checkpointed.
    written: Cell<u64>,
    fsynced: Cell<u64>,
    checkpointed: Cell<u64>,
    /// The segments before this are closed, indexed and checkpointed. Only the cleaner changes
    /// them.
    sealed_end: Cell<Offset>,
    awaits_write_behind: Cell<bool>,
    /// Held across each change to the files from `sealed_end` on.
    writer: Mutex<Writer>,
}

impl Flusher {
    /// For a recovered log, all of which is fsynced. `checkpointed` is its recovery point's
    /// position.
    pub fn new(state: &LogState, writer: Writer, checkpointed: u64) -> Flusher {
        Flusher {
            written: Cell::new(state.end().position),
            fsynced: Cell::new(state.end().position),
            checkpointed: Cell::new(checkpointed),
            sealed_end: Cell::new(state.active().base_offset),
            awaits_write_behind: Cell::new(false),
            writer: Mutex::new(writer),
        }
    }

    pub fn written(&self) -> u64 {
        self.written.get()
    }

    pub fn fsynced(&self) -> u64 {
        self.fsynced.get()
    }

    pub fn checkpointed(&self) -> u64 {
        self.checkpointed.get()
    }

    pub fn sealed_end(&self) -> Offset {
        self.sealed_end.get()
    }

    /// Waits for the flush under way, and holds back others.
    pub async fn lock(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().await
    }

    /// Takes what a closed log will never write or checkpoint out of the store's counts.
    pub fn discard_pending(&self, log: &Log) {
        let end = log.end().position;
        log.shared.space.note_written(end - self.written.replace(end));
        log.shared.backlog.remove(end - self.checkpointed.replace(end));
    }

    /// Writes all appended batches to their segments, which also stores them.
    /// A failure takes the store offline.
    pub async fn flush(&self, log: &Log, options: FlushOptions) {
        if !options.checkpoint
            && log.end().position == 0
            && log.shared.pending_dirs.contains(log.id)
        {
            return;
        }
        if let Some(mut writer) = self.lock_for_flush(log).await {
            has_succeeded(log, self.flush_locked(log, &mut writer, options).await);
        }
    }

    /// Fsyncs all appended batches, and gives the position that is the recovery point once the
    /// shard's checkpoint has been saved. It takes a checkpoint of its own instead if one is due.
    pub async fn enter_in_shard_checkpoint(&self, log: &Log) -> Option<u64> {
        let mut writer = self.lock_for_flush(log).await?;
        let end = log.end();
        let is_near = end.position - writer.own.end.position < OWN_CHECKPOINT_BYTES;
        let Some(base) = writer.own.id.filter(|_| is_near && !self.has_rolled(log)) else {
            let options = FlushOptions { checkpoint: true, ..FlushOptions::default() };
            has_succeeded(log, self.flush_locked(log, &mut writer, options).await);
            return None;
        };
        expire_producers(log);
        let enter = log.shared.checkpoint.prepare(log.id, base, &log.segments.state());
        let written = self.write_up_to(log, &mut writer, end, true, false).await;
        has_succeeded(log, written).then(enter).map(|()| end.position)
    }

    pub fn advance_recovery_point(&self, log: &Log, position: u64) {
        let position = position.max(self.checkpointed.get());
        log.shared.backlog.remove(position - self.checkpointed.replace(position));
    }

    /// `None` if the log has been closed, or the store has failed.
    async fn lock_for_flush(&self, log: &Log) -> Option<MutexGuard<'_, Writer>> {
        log.availability().ok()?;
        log.shared.pending_dirs.until_created(log.id).await;
        Some(self.writer.lock().await).filter(|_| log.availability().is_ok())
    }

    /// The work that was asked for in the background.
    pub async fn write_behind(&self, log: &Log) {
        self.awaits_write_behind.set(false);
        drop(self.writer.lock().await);
        self.flush(
            log,
            FlushOptions { checkpoint: self.has_rolled(log), ..FlushOptions::default() },
        )
        .await;
    }

    /// Whether a segment has been closed since the last checkpoint.
    pub fn has_rolled(&self, log: &Log) -> bool {
        log.segments.state().active().base_offset > self.sealed_end.get()
    }

    async fn flush_locked(
        &self,
        log: &Log,
        writer: &mut Writer,
        options: FlushOptions,
    ) -> io::Result<()> {
        let end = log.end();
        let has_changed = end.position > writer.own.end.position || self.has_rolled(log);
        let checkpoint = (options.checkpoint && has_changed).then(|| {
            expire_producers(log);
            let id = Some(CheckpointId(log.shared.runtime.random()));
            Checkpoint { id, ..Checkpoint::of(&log.segments.state()) }
        });
        let fsync =
            options.fsync || options.checkpoint || log.shared.config.durability == Durability::Sync;
        self.write_up_to(log, writer, end, fsync, options.trim).await?;
        if let Some(checkpoint) = checkpoint {
            let options = CheckpointOptions {
                epochs: checkpoint.epoch_span() != writer.own.epochs,
                fallback: log.watermarks.is_replicated()
                    && writer.own.end.offset <= log.high_watermark().offset,
            };
            checkpoint.write(log.shared.runtime.disk(), log.dir(), options).await?;
            writer.own = OwnCheckpoint::of(&checkpoint);
            log.segments.mark_checkpointed(&checkpoint);
            log.shared.checkpoint.forget(log.id);
            self.sealed_end.set(checkpoint.newest_segment().base_offset);
            self.advance_recovery_point(log, end.position);
        }
        Ok(())
    }

    async fn write_up_to(
        &self,
        log: &Log,
        writer: &mut Writer,
        target: OffsetPosition,
        fsync: bool,
        trim: bool,
    ) -> io::Result<()> {
        let writes_fsync = log.shared.config.durability == Durability::Sync;
        let mut position = self.written.get();
        let last_base = log.segments.state().active().base_offset;
        loop {
            let base_offset = writer.base_offset;
            let (start, end, next_base) = self.segment_span(log, base_offset, target);
            let is_last = base_offset == last_base;
            let trim = trim || !is_last;
            if position < end {
                let file = log.open_segment(base_offset).await?;
                writer.file.truncate_once(&**file, position - start).await?;
                self.prepare_length(log, writer, &**file, align_up(end - start), !trim).await?;
                self.write_range(log, &**file, start, position..end).await?;
                position = end;
            }
            let must_trim = trim && writer.file.bytes > end - start;
            if must_trim {
                log.open_segment(base_offset).await?.truncate(end - start).await?;
                writer.file = FileEnd { bytes: end - start, is_truncated: true };
            }
            if must_trim || !is_last || fsync && !writes_fsync && self.fsynced.get() < end {
                log.open_segment(base_offset).await?.sync().await?;
            }
            if is_last {
                break;
            }
            // Only now, so that any segment with a successor is whole, and recovery can rely on it.
            let disk = log.shared.runtime.disk();
            directory::create_segment(disk, log.dir(), next_base).await?;
            disk.sync_dir(log.dir()).await?;
            (writer.base_offset, writer.file) =
                (next_base, FileEnd { bytes: 0, is_truncated: true });
        }
        if fsync {
            self.fsynced.set(target.position);
        }
        log.shared.space.note_written(target.position - self.written.replace(target.position));
        log.advance_stored(target);
        log.evict_marked();
        Ok(())
    }

    /// A segment's positions, leaving out what was appended after `target`, and its end offset.
    fn segment_span(
        &self,
        log: &Log,
        base_offset: Offset,
        target: OffsetPosition,
    ) -> (u64, u64, Offset) {
        let state = log.segments.state();
        let index = state.index_of(base_offset);
        let segment = &state.segments[index];
        (segment.start_position, segment.end_position().min(target.position), state.end_of(index))
    }

    /// Writes whole blocks: the first begins with bytes that it already has, the last is padded.
    async fn write_range(
        &self,
        log: &Log,
        file: &dyn DirectFile,
        segment_start: u64,
        range: Range<u64>,
    ) -> io::Result<()> {
        let (from, to) = (range.start - segment_start, range.end - segment_start);
        let (first_block, padded_end) = (align_down(from), align_up(to));

        // The cache keeps what is not written, but may drop the rest while we wait.
        let cached_from = log.tail.borrow().start().expect("unwritten bytes are cached").position;
        let old_bytes = if cached_from <= segment_start + first_block {
            let mut copy = vec![0; (from - first_block) as usize];
            log.copy_cached(segment_start + first_block, &mut copy);
            Bytes::from(copy)
        } else {
            read_range(file, first_block, from).await?
        };
        let write = |start: u64| {
            let length = (padded_end - start).min(BYTES_PER_WRITE) as usize;
            file.write_at(start, length, &mut |buffer| {
                let old_bytes = if start == first_block { &old_bytes[..] } else { &[] };
                let (data, padding) = buffer.split_at_mut(length.min((to - start) as usize));
                let (old, new) = data.split_at_mut(old_bytes.len());
                old.copy_from_slice(old_bytes);
                log.copy_cached(segment_start + start + old.len() as u64, new);
                padding.fill(0);
            })
        };
        let write_with_retries = async |start: u64| {
            while let Err(error) = write(start).await {
                // Its deletion waits for this, and may be what makes room.
                if log.closed.get() {
                    return Err(error);
                }
                log.shared.space.make_room(error).await?;
            }
            Ok(())
        };
        let starts = (first_block..padded_end).step_by(BYTES_PER_WRITE as usize);
        stream::iter(starts)
            .map(write_with_retries)
            .buffer_unordered(WRITES_IN_FLIGHT)
            .try_collect()
            .await
    }

    /// Readies the file for writes that end at `needed`.
    async fn prepare_length(
        &self,
        log: &Log,
        writer: &mut Writer,
        file: &dyn DirectFile,
        needed: u64,
        preallocate: bool,
    ) -> io::Result<()> {
        if preallocate && needed > writer.file.bytes && needed >= PREALLOCATION_BYTES.start {
            let full = align_up(log.config().segment_bytes.into());
            let extra = needed.min(PREALLOCATION_BYTES.end).min(full.saturating_sub(needed));
            if log.shared.space.preallocate(file, needed, extra).await? {
                writer.file.bytes = needed + extra;
            }
        }
        writer.file.bytes = writer.file.bytes.max(needed);
        Ok(())
    }
    pub fn request_write_behind(&self, log: &Log) {
        if !self.awaits_write_behind.replace(true) {
            log.shared.write_behind.push(log.this.clone());
        }
    }
}

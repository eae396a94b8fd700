//! Moves a log's batches from the tail cache into its segment files.

use std::{io, ops::Range};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use ringmill_core::{LeaderEpoch, Offset, runtime::DirectFile};

use super::{
    Log, OffsetPosition,
    checkpoint::{Checkpoint, Extras},
};
use crate::{
    Durability, directory,
    reserve::is_lack_of_space,
    window::{align_down, align_up, read_range},
};

const BYTES_PER_WRITE: u64 = 1 << 20;
const WRITES_IN_FLIGHT: usize = 4;
/// A segment is preallocated by as much again as it holds, within these bounds. Writes inside the
/// file's length overlap, while those that extend it take the inode's lock one by one.
const PREALLOCATION_BYTES: Range<u64> = (1 << 20)..(64 << 20);

/// What to do besides storing everything appended so far in its segment.
#[derive(Clone, Copy, Default)]
pub struct Chores {
    /// Sync, whatever the durability.
    pub sync: bool,
    /// Cut the padding and the preallocation off the newest segment.
    pub trim: bool,
    /// Advance the recovery point.
    pub checkpoint: bool,
}

/// The newest segment that exists on the disk.
pub struct Writer {
    base_offset: Offset,
    file: FileEnd,
    checkpointed_epochs: [Option<LeaderEpoch>; 2],
    checkpointed_offset: Offset,
}

#[derive(Clone, Copy, Default)]
pub struct FileEnd {
    /// With padding and preallocation.
    pub bytes: u64,
    /// Whether all that an earlier process left after the last good batch is cut off, and the cut
    /// synced. Until then, old batches there could pass for the continuation of new writes.
    pub is_cut: bool,
}

impl FileEnd {
    async fn cut(&mut self, file: &dyn DirectFile, good_bytes: u64) -> io::Result<()> {
        if !self.is_cut {
            if self.bytes > good_bytes {
                file.truncate(good_bytes).await?;
            }
            file.sync().await?;
            *self = FileEnd { bytes: good_bytes, is_cut: true };
        }
        Ok(())
    }
}

impl Writer {
    pub fn file_bytes(&self) -> u64 {
        self.file.bytes
    }

    pub fn resuming(checkpoint: &Checkpoint, file: FileEnd) -> Writer {
        Writer {
            base_offset: checkpoint.newest_segment().base_offset,
            file,
            checkpointed_epochs: checkpoint.epoch_span(),
            checkpointed_offset: checkpoint.end_offset,
        }
    }
}

impl Log {
    /// Writes all appended batches to their segments, which also stores them.
    /// A failure takes the store offline.
    pub(crate) async fn flush(&self, chores: Chores) {
        let mut writer = self.writer.lock().await;
        if self.availability().is_ok()
            && let Err(error) = self.flush_locked(&mut writer, chores).await
            && !(self.closed.get() && is_lack_of_space(&error))
        {
            self.shared.fail(&error);
        }
    }

    /// The work that was asked for in the background.
    pub(crate) async fn write_behind(&self) {
        self.awaits_write_behind.set(false);
        drop(self.writer.lock().await);
        self.flush(Chores { checkpoint: self.has_rolled(), ..Chores::default() }).await;
    }

    /// Whether a segment has been closed since the last checkpoint.
    pub(super) fn has_rolled(&self) -> bool {
        self.state.borrow().active().base_offset > self.settled_end.get()
    }

    async fn flush_locked(&self, writer: &mut Writer, chores: Chores) -> io::Result<()> {
        let end = self.end();
        let has_news = end.position > self.checkpointed.get() || self.has_rolled();
        let checkpoint = (chores.checkpoint && has_news).then(|| {
            let mut state = self.state.borrow_mut();
            if let Some(now_ms) = self.shared.runtime.expiry_clock_ms() {
                let cutoff_ms = now_ms.saturating_sub(self.shared.config.producer_expiration_ms);
                state.producers.forget_silent_since(cutoff_ms);
            }
            Checkpoint::of(&state)
        });
        let sync =
            chores.sync || chores.checkpoint || self.shared.config.durability == Durability::Sync;
        self.write_up_to(writer, end, sync, chores.trim).await?;
        if let Some(checkpoint) = checkpoint {
            let extras = Extras {
                epochs: checkpoint.epoch_span() != writer.checkpointed_epochs,
                fallback: self.is_replicated()
                    && writer.checkpointed_offset <= self.high_watermark().offset,
            };
            checkpoint.write(self.shared.runtime.disk(), &self.dir, extras).await?;
            writer.checkpointed_offset = checkpoint.end_offset;
            checkpoint.mark_written(&mut self.state.borrow_mut());
            writer.checkpointed_epochs = checkpoint.epoch_span();
            self.settled_end.set(checkpoint.newest_segment().base_offset);
            self.shared.note_checkpointed(end.position - self.checkpointed.replace(end.position));
        }
        Ok(())
    }

    async fn write_up_to(
        &self,
        writer: &mut Writer,
        target: OffsetPosition,
        sync: bool,
        trim: bool,
    ) -> io::Result<()> {
        let writes_sync = self.shared.config.durability == Durability::Sync;
        let mut position = self.written.get();
        let last_base = self.state.borrow().active().base_offset;
        loop {
            let base_offset = writer.base_offset;
            let (start, end, next_base) = self.segment_span(base_offset, target);
            let is_last = base_offset == last_base;
            let trim = trim || !is_last;
            if position < end {
                let file = self.open_segment(base_offset).await?;
                writer.file.cut(&**file, position - start).await?;
                self.prepare_length(writer, &**file, align_up(end - start), !trim).await?;
                self.write_range(&**file, start, position..end).await?;
                position = end;
            }
            let must_trim = trim && writer.file.bytes > end - start;
            if must_trim {
                self.open_segment(base_offset).await?.truncate(end - start).await?;
                writer.file = FileEnd { bytes: end - start, is_cut: true };
            }
            if must_trim || !is_last || sync && !writes_sync && self.synced.get() < end {
                self.open_segment(base_offset).await?.sync().await?;
            }
            if is_last {
                break;
            }
            // Only now, so that any segment with a successor is whole, and recovery can rely on it.
            let disk = self.shared.runtime.disk();
            directory::create_segment(disk, &self.dir, next_base).await?;
            disk.sync_dir(&self.dir).await?;
            (writer.base_offset, writer.file) = (next_base, FileEnd { bytes: 0, is_cut: true });
        }
        if sync {
            self.synced.set(target.position);
        }
        self.shared.note_written(target.position - self.written.replace(target.position));
        self.advance_stored(target);
        self.drop_condemned();
        Ok(())
    }

    /// A segment's positions, leaving out what was appended after `target`, and its end offset.
    fn segment_span(&self, base_offset: Offset, target: OffsetPosition) -> (u64, u64, Offset) {
        let state = self.state.borrow();
        let index = state.index_of(base_offset);
        let segment = &state.segments[index];
        (segment.start_position, segment.end_position().min(target.position), state.end_of(index))
    }

    /// Writes whole blocks: the first begins with bytes that it already has, the last is padded.
    async fn write_range(
        &self,
        file: &dyn DirectFile,
        segment_start: u64,
        range: Range<u64>,
    ) -> io::Result<()> {
        let (from, to) = (range.start - segment_start, range.end - segment_start);
        let (first_block, padded_end) = (align_down(from), align_up(to));

        // The cache keeps what is not written, but may drop the rest while we wait.
        let cached_from = self.tail.borrow().start().expect("unwritten bytes are cached").position;
        let old_bytes = if cached_from <= segment_start + first_block {
            let mut copy = vec![0; (from - first_block) as usize];
            self.copy_cached(segment_start + first_block, &mut copy);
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
                self.copy_cached(segment_start + start + old.len() as u64, new);
                padding.fill(0);
            })
        };
        let persist = async |start: u64| {
            while let Err(error) = write(start).await {
                // Its deletion waits for this, and may be what makes room.
                if self.closed.get() {
                    return Err(error);
                }
                self.shared.make_room(error).await?;
            }
            Ok(())
        };
        let starts = (first_block..padded_end).step_by(BYTES_PER_WRITE as usize);
        stream::iter(starts).map(persist).buffer_unordered(WRITES_IN_FLIGHT).try_collect().await
    }

    /// Readies the file for writes that end at `needed`.
    async fn prepare_length(
        &self,
        writer: &mut Writer,
        file: &dyn DirectFile,
        needed: u64,
        preallocate: bool,
    ) -> io::Result<()> {
        if preallocate && needed > writer.file.bytes && needed >= PREALLOCATION_BYTES.start {
            let full = align_up(self.config.get().segment_bytes.into());
            let extra = needed.min(PREALLOCATION_BYTES.end).min(full.saturating_sub(needed));
            if self.shared.preallocate(file, needed, extra).await? {
                writer.file.bytes = needed + extra;
            }
        }
        writer.file.bytes = writer.file.bytes.max(needed);
        Ok(())
    }
}

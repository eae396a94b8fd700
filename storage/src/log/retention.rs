//! Raises a log's start, by its retention settings or on request, and removes the files before it.

use std::{io, time::Duration};

use ringmill_core::{Offset, sync::Permit};

use super::{
    Chores, Log, Unavailable,
    head::{self, Head},
    state::Segment,
};
use crate::{
    directory::{LOG, POSSIBLE_SEGMENT_FILES, unless_absent},
    store::FREEING_BYTES,
};

/// A step stalls the disk in proportion to its size, so steps grow only when much is to be freed.
const SHRINK_STEPS: u64 = 512;
const MIN_SHRINK_STEP_BYTES: u64 = 1 << 20;
const SHRINK_PAUSE: Duration = Duration::from_millis(5);

impl Log {
    /// Makes `offset` the start, for good, if it is later. It must not be beyond the high watermark.
    /// The files before it go with the next [`Log::apply_retention`].
    pub async fn advance_start_offset(&self, offset: Offset) -> Result<(), Unavailable> {
        assert!(offset <= self.high_watermark().offset.max(self.start_offset()));
        let _head = self.head_writer.lock().await;
        if offset <= self.start_offset() {
            return Ok(());
        }
        // The segments must reach the start by themselves, whatever a crash does to the journal.
        // Settled ones do, and on a full disk a flush may be waiting for this very deletion.
        if offset > self.settled_end.get() {
            let checkpoint = self.has_rolled();
            self.flush(Chores { sync: true, checkpoint, ..Chores::default() }).await;
        }
        self.check_upkeep()?;
        let mut head = Head::of(&self.state.borrow());
        head.bounds.start = offset;
        self.or_fail(head.write(self.shared.runtime.disk(), &self.dir).await)?;
        self.state.borrow_mut().bounds.start = offset;
        self.wake_waiters();
        Ok(())
    }

    /// While it is not allowed, as on a follower, only the segments before the start are deleted.
    pub fn allow_retention(&self, is_allowed: bool) {
        self.applies_retention.set(is_allowed);
    }

    /// Deletes the oldest segments that have expired, are over the size limit or are before the
    /// start. It does nothing while the log is being compacted.
    pub async fn apply_retention(&self) -> Result<(), Unavailable> {
        let Some(_upkeep) = self.upkeep.try_lock() else { return Ok(()) };
        self.check_upkeep()?;
        let Some(end) = self.end_of_unwanted_segments() else { return Ok(()) };
        if end == self.end_offset() && end > self.state.borrow().active().base_offset {
            self.state.borrow_mut().roll();
        }
        if self.has_rolled() && end > self.settled_end.get() {
            self.flush(Chores { checkpoint: true, ..Chores::default() }).await;
        }
        self.advance_start_offset(end).await?;

        let files = self.exclude_readers().await;
        let dropped = self.state.borrow_mut().drop_before_start(self.settled_end.get());
        self.or_fail(self.set_aside(&dropped).await)?;
        drop(files);
        self.remove_set_aside(&dropped).await;
        Ok(())
    }

    /// Stops retention and compaction for good, and waits for their I/O.
    pub(crate) async fn end_upkeep(&self) {
        self.upkeep_is_over.set(true);
        drop(self.upkeep.lock().await);
        drop(self.head_writer.lock().await);
    }

    pub(super) fn check_upkeep(&self) -> Result<(), Unavailable> {
        self.check_writable()?;
        if self.upkeep_is_over.get() { Err(Unavailable::Closed) } else { Ok(()) }
    }

    /// For the steps after which the disk and memory might otherwise disagree.
    pub(super) fn or_fail(&self, outcome: io::Result<()>) -> Result<(), Unavailable> {
        outcome.inspect_err(|error| self.shared.fail(error)).map_err(|_| Unavailable::Offline)
    }

    /// Waits for the reads of the disk that are under way, and holds back new ones.
    pub(super) async fn exclude_readers(&self) -> Permit {
        let files = self.files.acquire(usize::MAX).await;
        self.cold_cursor.set(None);
        self.shared.read_ahead.forget(self.id);
        files
    }

    /// Closes the segments' files, and frees their names.
    pub(super) async fn set_aside(&self, segments: &[Segment]) -> io::Result<()> {
        let bases = Vec::from_iter(segments.iter().map(|segment| segment.base_offset));
        self.shared.files.close(self.id, &bases).await;
        for (base, extension) in
            bases.into_iter().flat_map(|base| POSSIBLE_SEGMENT_FILES.map(|it| (base, it)))
        {
            let [from, to] =
                [extension, &head::deleted(extension)].map(|it| self.segment_path(base, it));
            unless_absent(self.shared.runtime.disk().rename(&from, &to).await)?;
        }
        Ok(())
    }

    /// The next start removes whatever this leaves.
    pub(super) async fn remove_set_aside(&self, segments: &[Segment]) {
        let (runtime, disk) = (&self.shared.runtime, self.shared.runtime.disk());
        let all_bytes: u64 = segments.iter().map(|segment| u64::from(segment.size)).sum();
        let step = (all_bytes / SHRINK_STEPS).clamp(MIN_SHRINK_STEP_BYTES, FREEING_BYTES as u64);
        let remove = async |segment: &Segment| {
            let path =
                |extension| self.segment_path(segment.base_offset, &head::deleted(extension));
            let mut bytes = u64::from(segment.size);
            while bytes > step && self.check_upkeep().is_ok() {
                let _turn = self.shared.freeing.acquire(step as usize).await;
                bytes -= step;
                disk.write_end(&path(LOG), bytes, Vec::new()).await?;
                runtime.sleep(SHRINK_PAUSE).await;
            }
            let _share = self.shared.freeing.acquire(bytes as usize).await;
            for extension in POSSIBLE_SEGMENT_FILES {
                unless_absent(disk.remove_file(&path(extension)).await)?;
            }
            io::Result::Ok(())
        };
        for segment in segments.iter().take_while(|_| self.check_upkeep().is_ok()) {
            if let Err(error) = remove(segment).await {
                tracing::warn!("{error}; the next start tries again");
            }
        }
    }

    fn end_of_unwanted_segments(&self) -> Option<Offset> {
        let (state, config) = (self.state.borrow(), self.config.get());
        let expiry = config.retention_ms.zip(self.shared.runtime.expiry_clock_ms());
        let mut remaining_bytes = self.size();
        let is_unwanted = |&(segment, end): &(&Segment, Offset)| {
            remaining_bytes -= u64::from(segment.size);
            let has_expired = expiry.is_some_and(|(limit, now_ms)| {
                now_ms.saturating_sub(segment.newest_timestamp()) > limit
            });
            let is_surplus = config.retention_bytes.is_some_and(|limit| remaining_bytes >= limit);
            segment.size > 0
                && end <= self.last_stable().offset
                && (end <= state.bounds.start
                    || self.applies_retention.get() && (has_expired || is_surplus))
        };
        state.segments_with_ends().take_while(is_unwanted).last().map(|(_, end)| end)
    }
}

//! Reads all of a store's logs again and again, slowly, so that damage shows before they are
//! needed.
//!
//! A pass takes the partitions in the order of their ids, and one segment at a time. Between two
//! passes the scrubber has one timer.

use std::{
    cell::Cell,
    ops::Bound::{self, Excluded, Unbounded},
    path::PathBuf,
    rc::Rc,
    time::Duration,
};

use ringmill_core::{
    Offset, PartitionId,
    envelope::{self, Format},
    runtime::is_shortage,
};

use crate::{
    ReadError,
    log::{Shared, Throttler},
};

const DIR: &str = "ringmill-scrub";
const FORMAT: Format = Format { magic: *b"RMSC", version: 1 };
/// After a restart, a pass repeats this much and the segment that it was in.
const SAVE_AFTER: Duration = Duration::from_secs(10);
const SHORTAGE_BACKOFF: Duration = Duration::from_secs(1);

/// One shard's part of one log directory.
#[derive(Clone, Copy, Debug)]
pub struct ScrubConfig {
    pub bytes_per_second: f64,
    /// From the start of one pass to the start of the next, at least.
    pub interval: Duration,
}

/// The stored layout of [`FORMAT`]. Any change needs a new version.
#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct ScrubCheckpoint {
    /// Another count gives the shard other partitions.
    shard_count: u32,
    /// When the latest pass began.
    began_ms: i64,
    /// When the latest complete pass began, or else the first.
    checked_ms: i64,
    /// `None` between two passes.
    next: Option<ScrubPosition>,
    /// These are examined again at the start, so that neither a repair nor an alert waits for a
    /// pass.
    damaged: Vec<(PartitionId, Offset)>,
}

#[derive(Clone, Copy, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct ScrubPosition {
    id: PartitionId,
    offset: Offset,
    /// The log's end when the pass came to it. Producers may well be faster than the scrubber.
    end: Offset,
}

pub struct Scrubber {
    shared: Rc<Shared>,
    /// See [`ScrubCheckpoint::checked_ms`]. `None` until it runs.
    checked_ms: Cell<Option<i64>>,
}

impl Scrubber {
    pub fn new(shared: Rc<Shared>) -> Scrubber {
        Scrubber { shared, checked_ms: Cell::new(None) }
    }

    pub async fn run(&self, config: ScrubConfig) {
        let (shared, runtime) = (&*self.shared, &self.shared.runtime);
        let throttler = Throttler::new(config.bytes_per_second, Duration::MAX);
        let saved = self.read_checkpoint().await;
        // A clock that has since been put back says nothing of how long ago that was.
        let mut is_due = saved.as_ref().is_none_or(|it| it.began_ms > runtime.wall_clock_ms());
        let mut checkpoint = saved.unwrap_or_else(|| {
            let (shard_count, now_ms) = (shared.config.shard_count as u32, runtime.wall_clock_ms());
            ScrubCheckpoint {
                shard_count,
                began_ms: now_ms,
                checked_ms: now_ms,
                next: None,
                damaged: vec![],
            }
        });
        for &(id, offset) in &checkpoint.damaged {
            shared.logs.get(id).inspect(|log| log.suspect(offset));
        }
        let mut saved_at = runtime.now();
        let mut next_pass =
            saved_at + config.interval.saturating_sub(self.age(checkpoint.began_ms));
        while shared.health.is_running() {
            self.checked_ms.set(Some(checkpoint.checked_ms));
            if let Some(position) = checkpoint.next {
                checkpoint.next = self.scrub_segment(position, &throttler).await;
            } else if std::mem::take(&mut is_due) {
                (checkpoint.began_ms, checkpoint.next) =
                    (runtime.wall_clock_ms(), self.first_position(Unbounded));
                next_pass = runtime.now() + config.interval;
            } else {
                let new_damage = shared.damage.until_unsaved();
                is_due = runtime.until(next_pass, new_damage).await.is_none();
                if is_due {
                    continue;
                }
            }
            if checkpoint.next.is_none() {
                checkpoint.checked_ms = checkpoint.began_ms;
            }
            if checkpoint.next.is_none()
                || shared.damage.has_unsaved()
                || runtime.now() - saved_at >= SAVE_AFTER
            {
                self.save_checkpoint(&mut checkpoint).await;
                saved_at = runtime.now();
            }
            runtime.yield_if_needed().await;
        }
    }

    pub fn age_of_last_check(&self) -> Option<Duration> {
        self.checked_ms.get().map(|at_ms| self.age(at_ms))
    }

    fn age(&self, at_ms: i64) -> Duration {
        Duration::from_millis(
            self.shared.runtime.wall_clock_ms().saturating_sub(at_ms).max(0) as u64
        )
    }

    fn first_position(&self, from: Bound<PartitionId>) -> Option<ScrubPosition> {
        let log = self.shared.logs.first_from(from)?;
        Some(ScrubPosition { id: log.id(), offset: log.first_offset(), end: log.end_offset() })
    }

    /// Gives the position after it.
    async fn scrub_segment(
        &self,
        position: ScrubPosition,
        throttler: &Throttler,
    ) -> Option<ScrubPosition> {
        if let Some(log) = self.shared.logs.get(position.id) {
            let offset = position.offset.max(log.first_offset());
            let end = log.segment_end(offset);
            // Otherwise it fails only for a segment that was deleted, or has just been rewritten.
            if let Err(ReadError::Io(_)) = log.scrub(offset, throttler).await {
                self.shared.runtime.sleep(SHORTAGE_BACKOFF).await;
                return Some(position);
            }
            if offset < end && end < position.end {
                return Some(ScrubPosition { offset: end, ..position });
            }
        }
        self.first_position(Excluded(position.id))
    }

    fn checkpoint_path(&self) -> PathBuf {
        self.shared.config.dir.join(DIR).join(self.shared.config.shard.0.to_string())
    }

    /// Without one that suits, a pass begins.
    async fn read_checkpoint(&self) -> Option<ScrubCheckpoint> {
        let bytes = self.shared.runtime.disk().read_file(&self.checkpoint_path()).await.ok()??;
        let checkpoint: ScrubCheckpoint = envelope::unarchive(FORMAT.open(&bytes).ok()?.0).ok()?;
        (checkpoint.shard_count as usize == self.shared.config.shard_count).then_some(checkpoint)
    }

    async fn save_checkpoint(&self, checkpoint: &mut ScrubCheckpoint) {
        self.shared.damage.mark_saved();
        // The reserve is for what matters more.
        if !self.shared.health.is_running() || self.shared.space.is_full() {
            return;
        }
        checkpoint.damaged.clear();
        for log in self.shared.logs.all() {
            checkpoint.damaged.extend(log.damaged_segments().into_iter().map(|it| (log.id(), it)));
        }
        let (disk, sealed) =
            (self.shared.runtime.disk(), FORMAT.seal(&envelope::archive(&*checkpoint)));
        let saving = async {
            disk.ensure_dir(&self.shared.config.dir.join(DIR)).await?;
            disk.replace_file(&self.checkpoint_path(), sealed).await
        };
        if let Err(error) = saving.await {
            tracing::warn!("cannot save the scrubber's progress: {error}");
            if !is_shortage(&error) {
                self.shared.health.note_failed_change(&error);
            }
        }
    }
}

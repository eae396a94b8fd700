//! Reads all of a store's logs again and again, slowly, so that damage shows before they are
//! needed.
//!
//! A pass takes the partitions in the order of their ids, and one segment at a time. Between two
//! passes the scrubber has one timer.

use std::{
    cell::Cell,
    ops::Bound::{self, Excluded, Included, Unbounded},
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
    /// Says which files go together.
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
    /// From the last run, until this one begins.
    saved: Cell<Option<ScrubCheckpoint>>,
    /// The log that a pass under way has come to.
    reached: Cell<Option<PartitionId>>,
    /// The first of the logs that have come from another shard before its pass had reached them.
    missed: Cell<Option<PartitionId>>,
}

impl ScrubCheckpoint {
    /// Any log may be another shard's now, so all go on from where the slowest had come to.
    fn merge(mut self, other: ScrubCheckpoint) -> ScrubCheckpoint {
        self.damaged.extend(other.damaged);
        ScrubCheckpoint {
            began_ms: self.began_ms.min(other.began_ms),
            checked_ms: self.checked_ms.min(other.checked_ms),
            next: self.next.into_iter().chain(other.next).min_by_key(|it| (it.id, it.offset)),
            ..self
        }
    }
}

impl Scrubber {
    /// No shard's scrubber may run before all are open.
    pub async fn open(shared: Rc<Shared>) -> Scrubber {
        let (saved, (checked_ms, reached, missed)) =
            (Cell::new(read_checkpoints(&shared).await), Default::default());
        Scrubber { shared, checked_ms, saved, reached, missed }
    }

    pub fn has_yet_to_reach(&self, id: PartitionId) -> bool {
        [self.reached.get(), self.missed.get()].into_iter().flatten().any(|reached| reached <= id)
    }

    /// Makes the pass go back to an open log, if it is past it.
    pub fn include(&self, id: PartitionId) {
        self.missed.update(|missed| Some(missed.map_or(id, |it| it.min(id))));
        self.shared.damage.wake_scrubber();
    }

    pub async fn run(&self, config: ScrubConfig) {
        let (shared, runtime) = (&*self.shared, &self.shared.runtime);
        let throttler = Throttler::new(config.bytes_per_second, Duration::MAX);
        let saved = self.saved.take();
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
        // What it last saved was of other logs.
        if !is_due {
            self.save_checkpoint(&mut checkpoint).await;
        }
        let mut saved_at = runtime.now();
        let mut next_pass =
            saved_at + config.interval.saturating_sub(self.age(checkpoint.began_ms));
        while shared.health.is_running() {
            self.checked_ms.set(Some(checkpoint.checked_ms));
            let is_passed = |id: &PartitionId| checkpoint.next.is_none_or(|next| next.id > *id);
            if let Some(id) = self.missed.take().filter(is_passed) {
                checkpoint.next = self.first_position(Included(id));
            }
            self.reached.set(checkpoint.next.map(|next| next.id));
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

    async fn save_checkpoint(&self, checkpoint: &mut ScrubCheckpoint) {
        self.shared.damage.mark_saved();
        // The reserve is for what matters more.
        if !self.shared.health.is_running() || self.shared.space.is_full() {
            return;
        }
        checkpoint.shard_count = self.shared.config.shard_count as u32;
        checkpoint.damaged.clear();
        for log in self.shared.logs.all() {
            checkpoint.damaged.extend(log.damaged_segments().into_iter().map(|it| (log.id(), it)));
        }
        let (disk, sealed) =
            (self.shared.runtime.disk(), FORMAT.seal(&envelope::archive(&*checkpoint)));
        let saving = async {
            disk.ensure_dir(&self.shared.config.dir.join(DIR)).await?;
            disk.replace_file(&checkpoint_path(&self.shared, self.shared.config.shard.0), sealed)
                .await
        };
        if let Err(error) = saving.await {
            tracing::warn!("cannot save the scrubber's progress: {error}");
            if !is_shortage(&error) {
                self.shared.health.note_failed_change(&error);
            }
        }
    }
}

fn checkpoint_path(shared: &Shared, shard: usize) -> PathBuf {
    shared.config.dir.join(DIR).join(shard.to_string())
}

/// Those of all shards of the last run, merged. Unless all are there, a pass begins.
async fn read_checkpoints(shared: &Shared) -> Option<ScrubCheckpoint> {
    let read = async |shard| -> Option<ScrubCheckpoint> {
        let bytes =
            shared.runtime.disk().read_file(&checkpoint_path(shared, shard)).await.ok()??;
        envelope::unarchive(FORMAT.open(&bytes).ok()?.0).ok()
    };
    let mut merged = read(0).await?;
    for shard in 1..merged.shard_count as usize {
        merged = merged.merge(read(shard).await?);
    }
    Some(merged)
}

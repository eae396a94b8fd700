//! The high watermark: how far a log is both stored here and held by the other replicas.

use std::cell::{Cell, OnceCell};

use ringmill_core::Offset;

use super::{Log, OffsetPosition, Unavailable};

pub struct Watermark {
    /// Its position is exact while the batch before it is cached.
    mark: Cell<OffsetPosition>,
    /// How far the other replicas let it go. `None` if there are none to wait for.
    limit: Cell<Option<Offset>>,
    on_rise: OnceCell<Box<dyn Fn()>>,
}

impl Watermark {
    pub fn unreplicated(stored: OffsetPosition) -> Watermark {
        Watermark { mark: Cell::new(stored), limit: Cell::new(None), on_rise: OnceCell::new() }
    }

    /// For a replay. A rise would settle transactions whose markers may not be replicated yet.
    pub fn skip_to(&self, end: OffsetPosition) {
        self.mark.set(end);
    }
}

impl Log {
    /// Consumers read up to here. It never falls.
    pub fn high_watermark(&self) -> OffsetPosition {
        self.watermark.mark.get()
    }

    /// For a log that was just opened, which otherwise counts all it has as replicated.
    /// `on_rise` is called whenever the high watermark has risen.
    pub fn resume_replication(&self, known: Offset, on_rise: impl Fn() + 'static) {
        // Only what was committed is ever deleted or compacted.
        let known =
            known.max(self.start_offset()).max(self.compacted_end()).min(self.stored_offset());
        self.watermark.mark.set(self.mark_at(known));
        self.watermark.limit.set(Some(known));
        assert!(self.watermark.on_rise.set(Box::new(on_rise)).is_ok(), "it resumes once");
    }

    /// Lets the high watermark follow the stored end up to `limit`, a boundary between batches.
    pub fn limit_high_watermark(&self, limit: Option<Offset>) {
        self.watermark.limit.set(limit);
        self.raise_high_watermark();
    }

    /// Waits for `check` to give a value. It is asked again whenever the stored end or the high
    /// watermark has moved, and after [`Log::wake_waiters`].
    pub async fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> Result<T, Unavailable> {
        let outcome = || check().map(Ok).or_else(|| self.availability().err().map(Err));
        self.progress.until_some(outcome).await
    }

    pub(super) fn is_replicated(&self) -> bool {
        self.watermark.limit.get().is_some()
    }

    /// An amount that is not known counts as enough for anyone.
    pub(super) fn bytes_revealed_since(&self, earlier: OffsetPosition) -> u64 {
        let now = self.high_watermark();
        match now.position.saturating_sub(earlier.position) {
            0 if now.offset != earlier.offset => u64::MAX,
            bytes => bytes,
        }
    }

    pub(super) fn raise_high_watermark(&self) {
        let (before, stored) = (self.high_watermark(), self.stored_offset());
        let offset = self.watermark.limit.get().map_or(stored, |limit| limit.min(stored));
        if offset <= before.offset || self.availability().is_err() {
            return;
        }
        self.watermark.mark.set(self.mark_at(offset));
        // A small marker can reveal much to a `read_committed` consumer.
        let has_settled = self.state.borrow_mut().unstable.forget_ended_before(offset);
        let gained = if has_settled { u64::MAX } else { self.bytes_revealed_since(before) };
        self.watchers.borrow().iter().for_each(|(_, counter)| counter.add(gained));
        self.progress.notify();
        if let Some(on_rise) = self.watermark.on_rise.get() {
            on_rise();
        }
    }

    /// Before the cache, the position is that of the cache's start.
    pub(super) fn mark_at(&self, offset: Offset) -> OffsetPosition {
        let (stored, tail) = (self.stored.get(), self.tail.borrow());
        match tail.start().filter(|_| offset < stored.offset) {
            Some(start) if start.offset <= offset => tail.batch_start(offset),
            start => OffsetPosition { offset, ..start.unwrap_or(stored) },
        }
    }
}

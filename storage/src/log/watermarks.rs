//! How far a log is stored here, how far the other replicas hold it too, and who waits for either.

use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
    sync::Arc,
};

use ringmill_core::{Offset, sync::Signal};
use slab::Slab;

use super::{
    OffsetPosition,
    segments::Segments,
    tail::Tail,
    watch::{Counter, IdleWatcher, IdleWatchers},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogChange {
    HighWatermarkRose,
    /// Only the stored end has moved, or [`crate::Log::wake_waiters`] was called.
    Other,
}

pub struct Watermarks {
    stored: Cell<OffsetPosition>,
    /// Its position is exact while the batch before it is cached.
    high: Cell<OffsetPosition>,
    /// How far the other replicas let the high watermark go. `None` if there are none to wait for.
    limit: Cell<Option<Offset>>,
    on_change: OnceCell<Box<dyn Fn(LogChange)>>,
    /// The stored end or the high watermark moved, or the log became unavailable.
    changed: Signal,
    watchers: RefCell<Slab<Rc<Counter>>>,
    idle_watchers: RefCell<IdleWatchers>,
}

impl Watermarks {
    pub fn unreplicated(stored: OffsetPosition) -> Watermarks {
        Watermarks {
            stored: Cell::new(stored),
            high: Cell::new(stored),
            limit: Cell::new(None),
            on_change: OnceCell::new(),
            idle_watchers: RefCell::default(),
            changed: Signal::default(),
            watchers: RefCell::default(),
        }
    }

    pub fn stored(&self) -> OffsetPosition {
        self.stored.get()
    }

    pub fn high(&self) -> OffsetPosition {
        self.high.get()
    }

    pub fn is_replicated(&self) -> bool {
        self.limit.get().is_some()
    }

    pub fn resume_replication(
        &self,
        tail: &RefCell<Tail>,
        high: Offset,
        on_change: Box<dyn Fn(LogChange)>,
    ) {
        self.high.set(self.position_of(tail, high));
        self.limit.set(Some(high));
        assert!(self.on_change.set(on_change).is_ok(), "it resumes once");
    }

    pub fn set_limit(&self, limit: Option<Offset>) {
        self.limit.set(limit);
    }

    /// For a replay. Advancing would complete transactions whose markers may not be replicated yet.
    pub fn skip_to(&self, end: OffsetPosition) {
        self.high.set(end);
    }

    /// Says whether the stored end moved.
    pub fn advance_stored(&self, end: OffsetPosition) -> bool {
        let is_later = end.position > self.stored().position;
        if is_later {
            self.stored.set(end);
            self.changed.notify();
        }
        is_later
    }

    /// Moves the high watermark up to the stored end or the limit, whichever is lower. Says
    /// whether it rose.
    pub fn advance_high(&self, segments: &Segments, tail: &RefCell<Tail>) -> bool {
        let (before, stored) = (self.high(), self.stored().offset);
        let offset = self.limit.get().map_or(stored, |limit| limit.min(stored));
        if offset <= before.offset {
            return false;
        }
        self.high.set(self.position_of(tail, offset));
        // A small marker can make much readable to a `read_committed` consumer.
        let has_completed = segments.complete_transactions(offset);
        let gained = if has_completed { u64::MAX } else { self.bytes_readable_since(before) };
        self.watchers.borrow().iter().for_each(|(_, counter)| counter.add(gained));
        self.changed.notify();
        self.idle_watchers.borrow_mut().tell_all();
        self.report(LogChange::HighWatermarkRose);
        true
    }

    pub fn report(&self, change: LogChange) {
        if let Some(on_change) = self.on_change.get() {
            on_change(change);
        }
    }

    pub fn watch_idle(&self, watcher: &Arc<IdleWatcher>, key: usize) {
        self.idle_watchers.borrow_mut().add(watcher, key);
    }

    /// An amount that is not known counts as enough for anyone.
    pub fn bytes_readable_since(&self, earlier: OffsetPosition) -> u64 {
        let now = self.high();
        match now.position.saturating_sub(earlier.position) {
            0 if now.offset != earlier.offset => u64::MAX,
            bytes => bytes,
        }
    }

    /// Before the cache, the position is that of the cache's start.
    pub fn position_of(&self, tail: &RefCell<Tail>, offset: Offset) -> OffsetPosition {
        let (stored, tail) = (self.stored(), tail.borrow());
        match tail.start().filter(|_| offset < stored.offset) {
            Some(start) if start.offset <= offset => tail.batch_start(offset),
            start => OffsetPosition { offset, ..start.unwrap_or(stored) },
        }
    }

    pub fn until<T>(&self, check: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
        self.changed.until_some(check)
    }

    pub fn wake_waiters(&self) {
        self.changed.notify();
        self.watchers.borrow().iter().for_each(|(_, counter)| counter.add(u64::MAX));
        self.idle_watchers.borrow_mut().tell_all();
        self.report(LogChange::Other);
    }

    /// Gives the key for [`Watermarks::unwatch`].
    pub(super) fn watch(&self, counter: Rc<Counter>) -> usize {
        self.watchers.borrow_mut().insert(counter)
    }

    pub fn unwatch(&self, key: usize) {
        self.watchers.borrow_mut().remove(key);
    }
}

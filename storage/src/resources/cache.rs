//! The tail cache's size. The oldest entry goes first, whichever log holds it.
//!
//! Memory that is touched for the first time costs ten times as much as memory that was just freed.
//! So the cache stays small, grows only by what readers miss, and shrinks to what they reach back for.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    ops::Range,
    rc::Weak,
    time::Duration,
};

use ringmill_core::runtime::Tick;

use super::TaskSignal;
use crate::config::CacheLimits;

/// However fast records come, they may gather for this long before they are written to make room.
const GATHERING: Duration = Duration::from_millis(1500);
/// Freeing this much does not hold up a request for long.
const SHRINK_STEP_BYTES: u64 = 4 << 20;

/// What the cache needs of a log.
pub trait CacheOwner {
    /// Evicts its oldest entry that is not marked, or else marks it, to go when it is written.
    /// Gives the position where it ends, if it is left.
    fn evict_oldest(&self) -> Option<u64>;
    /// Has all before `position` written soon.
    fn write_up_to(&self, position: u64);
}

pub struct Cache<L> {
    limits: CacheLimits,
    /// What the entries that are not marked may take.
    target: Cell<u64>,
    /// All entries, marked for eviction or not.
    used: Cell<u64>,
    /// Entries that will go as soon as they are written.
    marked: Cell<u64>,
    /// All that was ever added. An entry's age counts in these bytes.
    added: Cell<u64>,
    /// The age of the oldest entry that was read since the last review. After a miss, the target.
    needed: Cell<u64>,
    /// The owner of each entry that is not marked, oldest first.
    owners: RefCell<VecDeque<Weak<L>>>,
    unwritten: RefCell<VecDeque<Unwritten<L>>>,
    /// Notified when it is no longer overfull.
    has_room: TaskSignal,
    has_grown: TaskSignal,
}

/// A marked entry whose write has not been asked for.
struct Unwritten<L> {
    owner: Weak<L>,
    end_position: u64,
    /// The bytes that had been marked before it, ever.
    marked_before: u64,
    marked_at: Tick,
}

impl<L: CacheOwner> Cache<L> {
    pub fn new(limits: CacheLimits, has_room: TaskSignal, has_grown: TaskSignal) -> Cache<L> {
        let (used, marked, added, needed, owners, unwritten) = Default::default();
        let target = Cell::new(limits.least_target());
        Cache {
            limits,
            target,
            used,
            marked,
            added,
            needed,
            owners,
            unwritten,
            has_room,
            has_grown,
        }
    }

    pub fn add(&self, bytes: u64, owner_of_new_entry: Option<Weak<L>>, now: impl Fn() -> Tick) {
        self.used.update(|used| used + bytes);
        self.added.update(|added| added + bytes);
        if let Some(owner) = owner_of_new_entry {
            self.owners.borrow_mut().push_back(owner);
        }
        if self.unmarked() > self.target.get() || self.used.get() > self.limits.most_target() {
            self.evict(now());
        }
    }

    fn evict(&self, now: Tick) {
        let ever_marked = || self.added.get() - self.unmarked();
        let mut unwritten = self.unwritten.borrow_mut();
        while self.unmarked() > self.target.get() {
            let owner = self.owners.borrow_mut().pop_front().expect("used bytes have owners");
            let marked_before = ever_marked();
            if let Some(end_position) = owner.upgrade().and_then(|log| log.evict_oldest()) {
                unwritten.push_back(Unwritten {
                    owner,
                    end_position,
                    marked_before,
                    marked_at: now,
                });
            }
        }
        // Each write costs the same however little it holds, so it is put off while memory allows.
        let room = self.limits.most_target() - self.unmarked();
        let is_due = |entry: &mut Unwritten<L>| {
            let since = ever_marked() - entry.marked_before;
            since > room || since > self.limits.unwritten_bytes && now - entry.marked_at > GATHERING
        };
        while let Some(entry) = unwritten.pop_front_if(is_due) {
            entry.owner.upgrade().inspect(|log| log.write_up_to(entry.end_position));
        }
    }

    fn unmarked(&self) -> u64 {
        self.used.get() - self.marked.get()
    }

    pub fn used_bytes(&self) -> u64 {
        self.used.get()
    }

    /// For [`Cache::note_hit`].
    pub fn added_bytes(&self) -> u64 {
        self.added.get()
    }

    /// A reader has found an entry that was filled while [`Cache::added_bytes`] passed through `filled`.
    pub fn note_hit(&self, filled: Range<u64>) {
        let [since_first, since_last] =
            [filled.start, filled.end].map(|it| self.added.get().saturating_sub(it));
        // A reader at the tail does not need an old entry that its batch has happened to join.
        self.needed.update(|needed| needed.max(since_first.min(2 * since_last)));
    }

    /// A reader that is `lag_bytes` behind its log's end has had `bytes` from the disk.
    pub fn note_miss(&self, bytes: u64, lag_bytes: u64) {
        if lag_bytes <= self.limits.most_target() {
            // A backlog that is read once must not leave room for as much again.
            let most = (2 * self.unmarked()).min(self.limits.most_target());
            self.target.update(|target| (target + bytes + bytes / 2).min(most).max(target));
            self.needed.set(self.target.get());
            self.has_grown.notify();
        }
    }

    /// Uploads lag by a segment of every partition, and by far more while their store is down.
    pub fn may_grow_for_uploads(&self) -> bool {
        self.target.get() < self.limits.most_target() / 8
    }

    /// False once the store has stopped.
    pub async fn until_grown(&self) -> bool {
        self.has_grown.wait(|| self.target.get() > self.limits.least_target()).await
    }

    pub async fn until_stopped(&self) {
        self.has_grown.wait(|| false).await;
    }

    /// Gives up a step of what no reader has needed since [`Cache::forget_reads`]. False if none is left.
    pub fn shrink(&self, now: Tick) -> bool {
        let wanted = (self.needed.get() + self.needed.get() / 4).max(self.limits.least_target());
        let step = self.unmarked().saturating_sub(SHRINK_STEP_BYTES);
        self.target.update(|target| target.min(wanted.max(step)));
        self.evict(now);
        self.target.get() > wanted
    }

    pub fn forget_reads(&self) {
        self.needed.set(0);
    }

    pub fn mark_for_eviction(&self, bytes: u64) {
        self.marked.update(|marked| marked + bytes);
    }

    /// The bytes must have been marked for eviction.
    pub fn free(&self, bytes: u64) {
        let was_overfull = self.is_overfull();
        self.used.update(|used| used - bytes);
        self.marked.update(|marked| marked - bytes);
        if was_overfull && !self.is_overfull() {
            self.has_room.notify();
        }
    }

    /// While it is, the journal takes nothing, so acknowledgements wait for the segments.
    pub fn is_overfull(&self) -> bool {
        self.used.get() > self.limits.most_bytes
    }

    /// Drops the entries of deleted logs, which would otherwise stay until the cache fills.
    pub fn forget_dropped_logs(&self) {
        self.owners.borrow_mut().retain(|owner| owner.strong_count() > 0);
        self.unwritten.borrow_mut().retain(|entry| entry.owner.strong_count() > 0);
    }
}

//! The tail cache's budget. The oldest entry goes first, whichever log holds it.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Weak,
};

use super::TaskSignal;

pub struct Cache<L> {
    capacity: u64,
    /// All entries, marked for eviction or not.
    used: Cell<u64>,
    /// Entries that will go as soon as they are written.
    marked: Cell<u64>,
    /// The owner of each entry that is not marked, oldest first.
    owners: RefCell<VecDeque<Weak<L>>>,
    /// Notified when it is no longer overfull.
    has_room: TaskSignal,
}

impl<L> Cache<L> {
    pub fn new(capacity: u64, has_room: TaskSignal) -> Cache<L> {
        Cache {
            capacity,
            used: Cell::new(0),
            marked: Cell::new(0),
            owners: RefCell::default(),
            has_room,
        }
    }

    /// While the cache is too full, it calls `evict_oldest` on the owner of the oldest entry.
    pub fn add(&self, bytes: u64, owner_of_new_entry: Option<Weak<L>>, evict_oldest: impl Fn(&L)) {
        self.used.set(self.used.get() + bytes);
        self.owners.borrow_mut().extend(owner_of_new_entry);
        // The rest of the capacity is for entries on their way out, so that commits need not wait.
        while self.used.get() - self.marked.get() > self.capacity - self.capacity / 8 {
            let oldest = self.owners.borrow_mut().pop_front().expect("used bytes have owners");
            if let Some(log) = oldest.upgrade() {
                evict_oldest(&log);
            }
        }
    }

    pub fn used_bytes(&self) -> u64 {
        self.used.get()
    }

    pub fn mark_for_eviction(&self, bytes: u64) {
        self.marked.set(self.marked.get() + bytes);
    }

    /// The bytes must have been marked for eviction.
    pub fn free(&self, bytes: u64) {
        let was_overfull = self.is_overfull();
        self.used.set(self.used.get() - bytes);
        self.marked.set(self.marked.get() - bytes);
        if was_overfull && !self.is_overfull() {
            self.has_room.notify();
        }
    }

    /// While it is, the journal takes nothing, so acknowledgements wait for the segments.
    pub fn is_overfull(&self) -> bool {
        self.used.get() > self.capacity
    }

    /// Drops the entries of deleted logs, which would otherwise stay until the cache fills.
    pub fn forget_dropped_logs(&self) {
        self.owners.borrow_mut().retain(|owner| owner.strong_count() > 0);
    }
}

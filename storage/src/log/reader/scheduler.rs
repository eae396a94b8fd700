//! Shares the disk between a store's commits and its consumers' reads, and reads ahead for them.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::Shared as SharedFuture};
use ringmill_core::{
    Offset, PartitionId,
    runtime::{LocalBoxFuture, Priority, Runtime, Tick},
    sync::{Budget, Permit},
};

use super::PageCache;
use crate::log::segments::Cursor;

/// For this long after a commit has begun, more are expected.
const PRODUCERS_LINGER: Duration = Duration::from_millis(100);
const MAX_READ_AHEADS: usize = 4;
/// A read-ahead that no consumer has asked for in this time may be dropped for another.
const READ_AHEAD_TIMEOUT: Duration = Duration::from_secs(1);

type PendingRead = SharedFuture<LocalBoxFuture<'static, Option<Bytes>>>;

/// A read on behalf of a sequential consumer that has not asked yet.
struct ReadAhead {
    partition: PartitionId,
    start: Cursor,
    started_at: Tick,
    read: PendingRead,
}

pub struct ReadScheduler {
    runtime: Runtime,
    last_commit: Cell<Option<Tick>>,
    turn: Rc<Budget>,
    read_aheads: RefCell<Vec<ReadAhead>>,
    pub(super) page_cache: PageCache,
}

impl ReadScheduler {
    pub fn new(runtime: Runtime, page_cache: PageCache) -> ReadScheduler {
        ReadScheduler {
            runtime,
            page_cache,
            last_commit: Cell::new(None),
            turn: Budget::new(1),
            read_aheads: RefCell::default(),
        }
    }

    pub fn note_commit(&self, started_at: Tick) {
        self.last_commit.set(Some(started_at));
    }

    pub fn has_producers(&self) -> bool {
        self.last_commit.get().is_some_and(|at| self.runtime.now() - at < PRODUCERS_LINGER)
    }

    /// Beside commits, consumers' reads go to the disk one at a time. More would fill its queue.
    pub async fn turn_to_read(&self) -> Option<Permit> {
        if self.has_producers() { Some(self.turn.acquire(1).await) } else { None }
    }

    /// What was read ahead may not be in the files that take the place of the present ones.
    pub fn forget(&self, partition: PartitionId) {
        self.read_aheads.borrow_mut().retain(|it| it.partition != partition);
        self.page_cache.forget(partition);
    }

    pub(super) fn can_read_ahead(&self) -> bool {
        let (mut all, now) = (self.read_aheads.borrow_mut(), self.runtime.now());
        all.retain(|it| now - it.started_at < READ_AHEAD_TIMEOUT);
        all.len() < MAX_READ_AHEADS
    }

    pub(super) fn start_read_ahead(
        &self,
        partition: PartitionId,
        start: Cursor,
        read: impl Future<Output = Option<Bytes>> + 'static,
    ) {
        let read = read.boxed_local().shared();
        self.runtime.spawn(Priority::Request, read.clone().map(drop));
        let started_at = self.runtime.now();
        self.read_aheads.borrow_mut().push(ReadAhead { partition, start, started_at, read });
    }

    pub(super) fn take_read_ahead(
        &self,
        partition: PartitionId,
        offset: Offset,
    ) -> Option<(Cursor, PendingRead)> {
        let mut all = self.read_aheads.borrow_mut();
        let index =
            all.iter().position(|it| (it.partition, it.start.offset) == (partition, offset))?;
        let ReadAhead { start, read, .. } = all.swap_remove(index);
        Some((start, read))
    }
}

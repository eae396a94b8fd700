//! Notices a disk that has stopped answering.
//!
//! Each shard counts its unfinished writes by period, and reads no clock for that. Shard 0 begins a
//! new period only once the last one's writes are done, so it knows the age of the oldest even if
//! its shard is stuck in the kernel.

mod disk;

use std::{
    future::poll_fn,
    sync::atomic::{
        AtomicBool, AtomicUsize,
        Ordering::{Relaxed, SeqCst},
    },
    task::Poll,
};

use futures_util::task::AtomicWaker;
use ringmill_core::ShardId;

pub use self::disk::watched;

/// Checks are counted, since time that this process was paused for says nothing of the disk.
pub const CHECKS_PER_TIMEOUT: u32 = 8;

/// The unfinished writes in each of the node's directories.
pub struct Stalls {
    dirs: Vec<Writes>,
    /// Set while there are none, so that an idle node needs no timer.
    is_monitor_asleep: AtomicBool,
    monitor: AtomicWaker,
}

struct Writes {
    /// 0 or 1.
    period: AtomicUsize,
    by_shard: Vec<PeriodCounts>,
    is_stalled: AtomicBool,
}

/// By period, in a cache line of their own.
#[derive(Default)]
#[repr(align(128))]
struct PeriodCounts([AtomicUsize; 2]);

/// What the monitor remembers of one directory.
#[derive(Clone, Default)]
pub struct WriteAge {
    checks: u32,
    /// How many periods must still end in time for a stall to be over.
    periods_to_recover: u32,
}

impl Stalls {
    pub fn new(dirs: usize, shards: usize) -> Stalls {
        let writes = |_| Writes {
            period: AtomicUsize::new(0),
            by_shard: (0..shards).map(|_| PeriodCounts::default()).collect(),
            is_stalled: AtomicBool::new(false),
        };
        let (is_monitor_asleep, monitor) = Default::default();
        Stalls { dirs: (0..dirs).map(writes).collect(), is_monitor_asleep, monitor }
    }

    pub fn is_stalled(&self, dir_index: usize) -> bool {
        self.dirs[dir_index].is_stalled.load(Relaxed)
    }

    pub fn first_stalled(&self) -> Option<usize> {
        (0..self.dirs.len()).find(|&dir_index| self.is_stalled(dir_index))
    }

    /// Gives the period to end it in.
    fn begin_write(&self, dir_index: usize, shard: ShardId) -> usize {
        let period = self.dirs[dir_index].period.load(Relaxed);
        self.dirs[dir_index].by_shard[shard.0].0[period].fetch_add(1, SeqCst);
        if self.is_monitor_asleep.load(SeqCst) {
            self.monitor.wake();
        }
        period
    }

    fn end_write(&self, dir_index: usize, shard: ShardId, period: usize) {
        self.dirs[dir_index].by_shard[shard.0].0[period].fetch_sub(1, Relaxed);
    }

    /// Advances the directory's period if it can, and says whether a write is overdue.
    pub fn check(&self, dir_index: usize, age: &mut WriteAge) -> bool {
        self.dirs[dir_index].check(age)
    }

    /// Gives the previous value.
    pub fn set_stalled(&self, dir_index: usize, is_stalled: bool) -> bool {
        self.dirs[dir_index].is_stalled.swap(is_stalled, Relaxed)
    }

    pub async fn until_written_to(&self) {
        self.is_monitor_asleep.store(true, SeqCst);
        poll_fn(|cx| {
            self.monitor.register(cx.waker());
            let is_busy = self.dirs.iter().any(|dir| dir.has_any_in(0) || dir.has_any_in(1));
            if is_busy { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        self.is_monitor_asleep.store(false, Relaxed);
    }
}

impl Writes {
    fn has_any_in(&self, period: usize) -> bool {
        self.by_shard.iter().any(|counts| counts.0[period].load(SeqCst) > 0)
    }

    /// Says whether the directory is stalled.
    fn check(&self, age: &mut WriteAge) -> bool {
        let earlier = 1 - self.period.load(Relaxed);
        if self.has_any_in(earlier) {
            age.checks = age.checks.saturating_add(1);
        } else {
            self.period.store(earlier, Relaxed);
            *age = WriteAge {
                checks: 0,
                periods_to_recover: age.periods_to_recover.saturating_sub(1),
            };
        }
        if age.checks >= CHECKS_PER_TIMEOUT {
            // Its own, and that of the writes which queued behind it.
            age.periods_to_recover = 2;
        }
        age.periods_to_recover > 0
    }
}

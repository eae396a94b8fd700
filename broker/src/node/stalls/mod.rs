//! Notices a disk that has stopped answering, and takes the node out of service meanwhile.
//!
//! Each shard counts its unfinished writes by period, and reads no clock for that. Shard 0 begins a
//! new period only once the last one's writes are done, so it knows the age of the oldest even if
//! its shard is stuck in the kernel.

mod disk;

use std::{
    convert::Infallible,
    future::poll_fn,
    rc::Rc,
    sync::atomic::{
        AtomicBool, AtomicUsize,
        Ordering::{Relaxed, SeqCst},
    },
    task::Poll,
    time::Duration,
};

use futures_util::task::AtomicWaker;
use ringmill_controller::Cluster;
use ringmill_core::{ShardId, runtime::Tick};

pub(super) use self::disk::watched;
use crate::shard::Shard;

/// Checks are counted, since time that this process was paused for says nothing of the disk.
const CHECKS_PER_TIMEOUT: u32 = 8;
/// These three are in timeouts. A broker whose disk stalls again soon stays away for longer.
const RELAPSE_WITHIN: u32 = 60;
const FIRST_ABSENCE: u32 = 3;
const LONGEST_ABSENCE: u32 = 30;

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
    by_shard: Vec<Counts>,
    is_stalled: AtomicBool,
}

/// By period, in a cache line of their own.
#[derive(Default)]
#[repr(align(128))]
struct Counts([AtomicUsize; 2]);

/// What the monitor remembers of one directory.
#[derive(Clone, Default)]
struct Age {
    checks: u32,
    /// How many periods must still end in time for a stall to be over.
    probation: u32,
}

/// When a broker that has left may serve again.
#[derive(Default)]
struct Absence {
    /// In timeouts, after the stall.
    length: u32,
    last_end: Option<Tick>,
}

impl Stalls {
    pub fn new(dirs: usize, shards: usize) -> Stalls {
        let writes = |_| Writes {
            period: AtomicUsize::new(0),
            by_shard: (0..shards).map(|_| Counts::default()).collect(),
            is_stalled: AtomicBool::new(false),
        };
        let (is_monitor_asleep, monitor) = Default::default();
        Stalls { dirs: (0..dirs).map(writes).collect(), is_monitor_asleep, monitor }
    }

    pub fn is_stalled(&self, place: usize) -> bool {
        self.dirs[place].is_stalled.load(Relaxed)
    }

    pub fn first_stalled(&self) -> Option<usize> {
        (0..self.dirs.len()).find(|&place| self.is_stalled(place))
    }

    /// Gives the period to end it in.
    fn begin_write(&self, place: usize, shard: ShardId) -> usize {
        let period = self.dirs[place].period.load(Relaxed);
        self.dirs[place].by_shard[shard.0].0[period].fetch_add(1, SeqCst);
        if self.is_monitor_asleep.load(SeqCst) {
            self.monitor.wake();
        }
        period
    }

    fn end_write(&self, place: usize, shard: ShardId, period: usize) {
        self.dirs[place].by_shard[shard.0].0[period].fetch_sub(1, Relaxed);
    }

    async fn until_written_to(&self) {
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
    fn check(&self, age: &mut Age) -> bool {
        let earlier = 1 - self.period.load(Relaxed);
        if self.has_any_in(earlier) {
            age.checks = age.checks.saturating_add(1);
        } else {
            self.period.store(earlier, Relaxed);
            *age = Age { checks: 0, probation: age.probation.saturating_sub(1) };
        }
        if age.checks >= CHECKS_PER_TIMEOUT {
            // Its own, and that of the writes which queued behind it.
            age.probation = 2;
        }
        age.probation > 0
    }
}

impl Absence {
    fn begin(&mut self, now: Tick, timeout: Duration) {
        self.length = match self.last_end.is_some_and(|at| now - at < RELAPSE_WITHIN * timeout) {
            true => (2 * self.length).clamp(FIRST_ABSENCE, LONGEST_ABSENCE),
            false => 0,
        };
    }
}

/// Runs on shard 0.
pub(super) async fn monitor(shard: Rc<Shard>, cluster: Rc<Cluster>) -> Infallible {
    let (runtime, node) = (&shard.runtime, &shard.node);
    let (stalls, timeout) = (&node.stalls, node.settings.disk_timeout);
    let (mut ages, mut absence) = (vec![Age::default(); stalls.dirs.len()], Absence::default());
    let (mut is_away, mut last_stalled) = (false, runtime.now());
    let set_away = |is_away: bool| {
        cluster.set_unfit_to_serve(is_away);
        for id in 0..node.limits.shards {
            shard.tell(ShardId(id), move |shard| shard.turns_clients_away.set(is_away));
        }
    };
    loop {
        if !is_away && stalls.first_stalled().is_none() {
            stalls.until_written_to().await;
        }
        runtime.sleep(timeout / CHECKS_PER_TIMEOUT).await;
        for ((writes, age), dir) in stalls.dirs.iter().zip(&mut ages).zip(node.dirs.all()) {
            let (is_stalled, path) = (writes.check(age) && !dir.has_failed(), &dir.path);
            match (writes.is_stalled.swap(is_stalled, Relaxed), is_stalled) {
                (false, true) => {
                    tracing::warn!("a write in {path:?} has not finished in {timeout:?}")
                }
                (true, false) if !dir.has_failed() => tracing::info!("{path:?} takes writes again"),
                _ => {}
            }
        }
        if stalls.is_stalled(0) {
            cluster.refer_to_other_voters();
        }
        let now = runtime.now();
        if stalls.first_stalled().is_some() {
            last_stalled = now;
            if !is_away && node.settings.is_broker() && cluster.has_other_active_broker() {
                tracing::warn!("handing all partitions over, and closing clients' connections");
                absence.begin(now, timeout);
                is_away = true;
                set_away(true);
            }
        } else if is_away && now - last_stalled >= absence.length * timeout {
            tracing::info!("serving again after a stalled disk");
            (is_away, absence.last_end) = (false, Some(now));
            set_away(false);
        }
    }
}

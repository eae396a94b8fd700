//! What a node goes by when its wall clock may be wrong.
//!
//! What is stamped too early is deleted too soon, and so is what is judged by too late a time. So
//! while two times are possible, stamps take the later and deletion the earlier, or waits.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use super::Tick;

/// Clocks that differ by no more than this agree.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(300);
const UNSET: i64 = i64::MIN;

/// A wall clock, as the time that it would have shown at the monotonic clock's zero. That stays the
/// same for as long as the clock runs evenly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClockOffset(i64);

/// What a node has found out about its wall clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockTrust {
    /// Its peers agree with this.
    Confirmed(ClockOffset),
    /// It has no peer to ask, and has been going by this.
    Alone(ClockOffset),
    /// Its peers have not confirmed its clock, and it may be as late as this.
    Unconfirmed(ClockOffset),
    /// Most nodes agree on this, and its own clock does not.
    Outvoted(ClockOffset),
}

/// A [`ClockTrust`] that one task sets and all shards read. It starts with nothing trusted.
#[derive(Clone, Debug)]
pub struct NodeClock(Arc<AtomicI64>);

impl ClockOffset {
    /// Of a clock that shows `time_ms` at `now`.
    pub fn of(time_ms: i64, now: Tick) -> ClockOffset {
        // Far beyond any real clock, and it leaves room for the arithmetic and for the packing.
        const LIMIT_MS: i64 = 1 << 56;
        ClockOffset(time_ms.clamp(-LIMIT_MS, LIMIT_MS) - now.0.as_millis() as i64)
    }

    pub fn time_ms(self, now: Tick) -> i64 {
        self.0 + now.0.as_millis() as i64
    }

    /// Negative if it is behind.
    pub fn ms_ahead_of(self, other: ClockOffset) -> i64 {
        self.0 - other.0
    }

    pub fn agrees_with(self, other: ClockOffset) -> bool {
        self.0.abs_diff(other.0) <= CLOCK_TOLERANCE.as_millis() as u64
    }
}

impl ClockTrust {
    /// The clock to stamp by, when the system's is `system`.
    pub fn for_stamps(self, system: ClockOffset) -> ClockOffset {
        use ClockTrust::*;
        match self {
            Confirmed(it) | Alone(it) | Unconfirmed(it) | Outvoted(it)
                if it.agrees_with(system) =>
            {
                system
            }
            Confirmed(earlier) | Alone(earlier) | Unconfirmed(earlier) => earlier.max(system),
            Outvoted(majority) => majority,
        }
    }

    /// The clock to delete by, if any. A jump counts at once, before anyone has noticed it.
    pub fn for_deletion(self, system: ClockOffset) -> Option<ClockOffset> {
        use ClockTrust::*;
        match self {
            Confirmed(it) | Alone(it) if it.agrees_with(system) => Some(system),
            Alone(earlier) => Some(earlier.min(system)),
            _ => None,
        }
    }

    pub fn doubts(self, system: ClockOffset) -> bool {
        !matches!(self, ClockTrust::Confirmed(it) | ClockTrust::Alone(it) if it.agrees_with(system))
    }
}

impl Default for NodeClock {
    fn default() -> NodeClock {
        NodeClock(Arc::new(AtomicI64::new(UNSET)))
    }
}

impl NodeClock {
    pub fn set(&self, trust: ClockTrust) {
        let (ClockOffset(ms), kind) = match trust {
            ClockTrust::Confirmed(it) => (it, 0),
            ClockTrust::Alone(it) => (it, 1),
            ClockTrust::Unconfirmed(it) => (it, 2),
            ClockTrust::Outvoted(it) => (it, 3),
        };
        self.0.store(ms << 2 | kind, Relaxed);
    }

    pub fn get(&self) -> Option<ClockTrust> {
        use ClockTrust::*;
        let packed = Some(self.0.load(Relaxed)).filter(|&it| it != UNSET)?;
        let kind = [Confirmed, Alone, Unconfirmed, Outvoted][(packed & 3) as usize];
        Some(kind(ClockOffset(packed >> 2)))
    }
}

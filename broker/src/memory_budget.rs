//! Bounds the state that clients leave behind: producer ids, groups and transactional ids.
//!
//! Nothing counts that state as it changes. A [`MemoryBudget`] adds up what may have been added,
//! and has the state measured when that sum nears the limit.

use std::{
    cell::Cell,
    hash::{BuildHasher, Hash},
    time::Duration,
};

use ringmill_core::runtime::Tick;
use rustc_hash::FxBuildHasher;

/// State also goes unannounced, as when it expires, and comes with a change of leader.
const REMEASURE_WHEN_FULL: Duration = Duration::from_secs(1);
const REMEASURE: Duration = Duration::from_secs(30);
/// A connection that has brought this many ids counts as a flood.
const FLOOD_IDS: u32 = 32;

/// One shard's memory for one kind of state.
pub struct MemoryBudget {
    /// For the log.
    subject: &'static str,
    limit_bytes: usize,
    measured: Cell<Option<(Tick, usize)>>,
    added_bytes: Cell<usize>,
    warned_at: Cell<Option<Tick>>,
}

/// Who asks. Each is refused before the next, so a flood leaves room for ordinary clients, and
/// new ids leave room for existing ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdmissionClass {
    Flood,
    New,
    Existing,
}

/// Tells a connection that keeps bringing new ids from one that serves a client or a few.
#[derive(Default)]
pub struct IdChurn {
    last: u64,
    changes: u32,
}

impl IdChurn {
    /// The class of `id`, if it turns out to be new. `None` asks for a new one.
    pub fn note(&mut self, id: Option<impl Hash>) -> AdmissionClass {
        let hash = id.map_or(self.last.wrapping_add(1), |id| FxBuildHasher.hash_one(id));
        if std::mem::replace(&mut self.last, hash) != hash {
            self.changes = self.changes.saturating_add(1);
        }
        if self.changes > FLOOD_IDS { AdmissionClass::Flood } else { AdmissionClass::New }
    }
}

impl MemoryBudget {
    pub fn new(subject: &'static str, limit_bytes: usize) -> MemoryBudget {
        let (measured, added_bytes, warned_at) = Default::default();
        MemoryBudget { subject, limit_bytes, measured, added_bytes, warned_at }
    }

    pub fn limit_for(&self, admission: AdmissionClass) -> usize {
        match admission {
            AdmissionClass::Flood => self.limit_bytes / 2,
            AdmissionClass::New => self.limit_bytes / 4 * 3,
            AdmissionClass::Existing => self.limit_bytes,
        }
    }

    /// Counts what was added without asking.
    pub fn add(&self, bytes: usize) {
        self.added_bytes.update(|added| added.saturating_add(bytes));
    }

    /// Counts `bytes`, unless there is no room for them.
    pub fn admit(
        &self,
        now: Tick,
        admission: AdmissionClass,
        bytes: usize,
        measure: impl FnOnce() -> usize,
    ) -> bool {
        let fits = |measured: usize| {
            (measured + bytes).saturating_add(self.added_bytes.get()) <= self.limit_for(admission)
        };
        let is_current = |&(at, measured): &(Tick, usize)| match fits(measured) {
            true => now - at < REMEASURE,
            // So the cost of measuring stays in proportion to that of adding.
            false => {
                now - at < REMEASURE_WHEN_FULL && self.added_bytes.get() < self.limit_bytes / 16
            }
        };
        let (at, measured) = self.measured.get().filter(is_current).unwrap_or_else(|| {
            self.added_bytes.set(0);
            (now, measure())
        });
        self.measured.set(Some((at, measured)));
        let is_admitted = fits(measured);
        if is_admitted {
            self.add(bytes);
        } else if self.warned_at.get().is_none_or(|at| now - at >= REMEASURE) {
            self.warned_at.set(Some(now));
            tracing::warn!(
                "refusing new {}: they take {} of a shard's {} KiB; raise ringmill.memory.bytes",
                self.subject,
                measured >> 10,
                self.limit_bytes >> 10
            );
        }
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_fills_its_part_with_few_measurements() {
        let (budget, now) = (MemoryBudget::new("things", 16_000), Tick::default());
        let (held, measurements) = (Cell::new(0), Cell::new(0));
        let measure = || {
            measurements.update(|count| count + 1);
            held.get()
        };
        let mut filled = Vec::new();
        for admission in [AdmissionClass::Flood, AdmissionClass::New, AdmissionClass::Existing] {
            for _ in 0..10_000 {
                if budget.admit(now, admission, 10, measure) {
                    held.update(|bytes| bytes + 10);
                }
            }
            filled.push(held.get());
        }
        assert_eq!((filled, measurements.get()), (vec![8000, 12_000, 16_000], 4));

        held.set(0);
        assert!(!budget.admit(now, AdmissionClass::Flood, 10, measure));
        assert!(budget.admit(now + REMEASURE_WHEN_FULL, AdmissionClass::Flood, 10, measure));
    }

    #[test]
    fn what_only_replaces_other_state_never_fills_it() {
        let (budget, now) = (MemoryBudget::new("things", 16_000), Tick::default());
        assert!((0..100_000).all(|_| budget.admit(now, AdmissionClass::Flood, 100, || 5000)));
    }

    #[test]
    fn only_many_ids_make_a_flood() {
        let last = |ids: &[Option<u8>]| {
            let mut churn = IdChurn::default();
            ids.iter().cycle().take(1000).map(|id| churn.note(*id)).last().unwrap()
        };
        assert_eq!(last(&[Some(1)]), AdmissionClass::New);
        assert_eq!(last(&[Some(1), Some(2)]), AdmissionClass::Flood);
        assert_eq!(last(&[None]), AdmissionClass::Flood);
    }
}

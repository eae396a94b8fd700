//! The cleaner: retention and compaction, which change the old end of a log.

mod compaction;
mod deletion;
mod key_map;
mod pass;
mod retention;
mod rewritten;
mod transactions;

use std::cell::Cell;

use futures_util::lock::Mutex;
use ringmill_core::{Offset, runtime::Tick};

use super::Log;
use crate::Unavailable;

pub struct Cleaner {
    /// Held by retention or by a compaction.
    running: Mutex<()>,
    /// Held while the head file is replaced.
    head_writer: Mutex<()>,
    is_stopped: Cell<bool>,
    /// While the log is copied to another directory.
    is_compaction_paused: Cell<bool>,
    repairs: Cell<u64>,
    /// See [`Log::allow_retention`].
    applies_retention: Cell<bool>,
    compaction_failed_at: Cell<Option<Tick>>,
    rolled_for_lag_at: Cell<Option<Tick>>,
    /// See [`Log::note_clean_everywhere`].
    clean_everywhere: Cell<Offset>,
}

impl Default for Cleaner {
    fn default() -> Cleaner {
        Cleaner {
            running: Mutex::new(()),
            head_writer: Mutex::new(()),
            is_stopped: Cell::new(false),
            is_compaction_paused: Cell::new(false),
            repairs: Cell::new(0),
            applies_retention: Cell::new(true),
            compaction_failed_at: Cell::new(None),
            rolled_for_lag_at: Cell::new(None),
            clean_everywhere: Cell::default(),
        }
    }
}

impl Cleaner {
    /// Stops retention and compaction for good, and waits for their I/O.
    pub async fn stop(&self) {
        self.is_stopped.set(true);
        drop(self.running.lock().await);
        drop(self.head_writer.lock().await);
    }

    /// Scrubbing and repair end with the cleaner too.
    pub fn check_running(&self, log: &Log) -> Result<(), Unavailable> {
        log.check_writable()?;
        if self.is_stopped.get() { Err(Unavailable::Closed) } else { Ok(()) }
    }

    /// A compaction that has failed may be tried again at once.
    pub fn note_repair(&self) {
        self.compaction_failed_at.set(None);
        self.repairs.update(|count| count + 1);
    }

    pub fn repair_count(&self) -> u64 {
        self.repairs.get()
    }

    /// One that is under way goes on.
    pub fn pause_compaction(&self, is_paused: bool) {
        self.is_compaction_paused.set(is_paused);
    }

    pub fn is_compaction_paused(&self) -> bool {
        self.is_compaction_paused.get()
    }

    pub fn has_failed(&self) -> bool {
        self.compaction_failed_at.get().is_some()
    }
}

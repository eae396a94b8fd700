//! Loads what appends to many logs will touch into the CPU's cache, all at once.
//!
//! A keyed request goes to partitions whose state has long left that cache. An append follows a
//! dozen pointers through it, and would wait for memory at each.

use std::rc::Rc;

use ringmill_core::{ProducerId, runtime::prefetch};

use super::Log;

impl Log {
    /// Each pass follows one more pointer in every log, so that their waits overlap.
    pub fn prefetch_for_appends(logs: &[(Rc<Log>, Option<ProducerId>)]) {
        for (log, _) in logs {
            prefetch::<Log>(log);
        }
        for (log, _) in logs {
            let state = log.segments.state();
            prefetch(state.active());
            state.epochs.last().inspect(|it| prefetch(*it));
            log.tail.borrow().prefetch_newest_entry();
        }
        for (log, producer) in logs {
            producer.inspect(|&id| log.segments.state().producers.prefetch(id));
        }
        for (log, _) in logs {
            log.tail.borrow().prefetch_end();
        }
    }
}

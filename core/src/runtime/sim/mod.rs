//! A seeded backend for tests: one thread, virtual time, and a disk that can lose power.
//!
//! ```
//! # use ringmill_core::runtime::sim::{Crash, Simulation};
//! let simulation = Simulation::new(7);
//! let disk = simulation.runtime();
//! simulation.crash_after(1);
//! let finished = simulation.run(async move {
//!     disk.disk().create_dir("/data".as_ref()).await.unwrap();
//!     disk.disk().sync_dir("/".as_ref()).await.unwrap();
//! });
//! assert_eq!(finished, None);
//! simulation.restart(Crash::PowerLoss);
//! ```

mod disk;
mod executor;
mod media;

use std::{cell::RefCell, rc::Rc};

use super::{Priority, Runtime, Scheduler};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The process dies. Completed writes stay, and those in flight land in part.
    Kill,
    /// As `Kill`, and each unsynced sector and directory entry is kept or lost.
    PowerLoss,
}

/// One simulated host.
pub struct Simulation {
    executor: Rc<executor::Executor>,
    disk: disk::SimDisk,
}

impl Simulation {
    pub fn new(seed: u64) -> Simulation {
        let executor = Rc::new(executor::Executor::new(seed));
        Simulation { disk: disk::SimDisk::new(executor.clone()), executor }
    }

    pub fn runtime(&self) -> Runtime {
        Runtime { scheduler: self.executor.clone(), disk: Rc::new(self.disk.clone()) }
    }

    /// Runs every task until `main` completes, or gives `None` if the planned crash comes first.
    ///
    /// # Panics
    /// If `main` can never complete.
    pub fn run<T: 'static>(&self, main: impl Future<Output = T> + 'static) -> Option<T> {
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        let task = async move { drop(slot.replace(Some(main.await))) };
        self.executor.spawn(Priority::Request, Box::pin(task));
        while result.borrow().is_none() && !self.disk.has_crashed() {
            self.executor.step();
        }
        result.take()
    }

    /// Plans a crash: `changes` more changes to the disk complete, and the next does not.
    pub fn crash_after(&self, changes: u64) {
        self.disk.plan(changes, disk::Fault::Crash);
    }

    /// Plans one `EIO`: `changes` more changes to the disk complete, and the next fails.
    pub fn fail_after(&self, changes: u64) {
        self.disk.plan(changes, disk::Fault::Error);
    }

    /// How many writes, syncs and other changes the disk has completed.
    pub fn disk_changes(&self) -> u64 {
        self.disk.changes()
    }

    /// Sets what the disk reports as free.
    pub fn set_free_bytes(&self, bytes: u64) {
        self.disk.set_free_bytes(bytes);
    }

    /// Ends the process without running any more of it, and leaves the disk as `crash` would.
    pub fn restart(&self, crash: Crash) {
        self.executor.drop_tasks();
        self.disk.restart(crash);
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        // Tasks hold runtimes, which hold the executor.
        self.executor.drop_tasks();
    }
}

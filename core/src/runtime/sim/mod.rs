//! A seeded backend for tests: one thread, virtual time, disks that can lose power, and a network.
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
mod network;

use std::{cell::RefCell, rc::Rc};

use super::{Network, Priority, Runtime};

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
    wires: Rc<network::Wires>,
    host: usize,
}

impl Simulation {
    pub fn new(seed: u64) -> Simulation {
        let executor = Rc::new(executor::Executor::new(seed));
        Simulation::host(Rc::new(network::Wires::new(executor.clone())), executor)
    }

    /// Another host with an empty disk, on the same clock and network.
    pub fn add_host(&self) -> Simulation {
        Simulation::host(self.wires.clone(), self.executor.clone())
    }

    fn host(wires: Rc<network::Wires>, executor: Rc<executor::Executor>) -> Simulation {
        let (disk, host) = (disk::SimDisk::new(executor.clone()), wires.add_host());
        Simulation { executor, disk, wires, host }
    }

    pub fn runtime(&self) -> Runtime {
        let scheduler =
            executor::HostScheduler { executor: self.executor.clone(), host: self.host };
        Runtime { scheduler: Rc::new(scheduler), disk: Rc::new(self.disk.clone()) }
    }

    /// All hosts share one IP address, so a port names a listener.
    pub fn network(&self) -> Rc<dyn Network> {
        Rc::new(network::SimNetwork { wires: self.wires.clone(), host: self.host })
    }

    /// While a host is cut off, what it sends and is sent waits on the wire.
    pub fn set_cut_off(&self, is_cut_off: bool) {
        self.wires.set_cut_off(self.host, is_cut_off);
    }

    /// Polls one task of any host, or else fires the next timer.
    pub fn step(&self) {
        self.executor.step();
    }

    /// Runs every task until `main` completes, or gives `None` if the planned crash comes first.
    ///
    /// # Panics
    /// If `main` can never complete.
    pub fn run<T: 'static>(&self, main: impl Future<Output = T> + 'static) -> Option<T> {
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        let task = async move { drop(slot.replace(Some(main.await))) };
        self.runtime().spawn(Priority::Request, task);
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
        self.executor.drop_tasks(self.host);
        self.disk.restart(crash);
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        // Tasks hold runtimes, which hold the executor.
        self.executor.drop_tasks(self.host);
    }
}

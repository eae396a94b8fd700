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
mod pipe;
mod snapshot;
#[cfg(test)]
mod tests;

use std::{cell::RefCell, path::Path, rc::Rc, time::Duration};

pub use self::snapshot::Snapshot;
use super::{Network, Priority, Runtime, Tick};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The process dies. Completed writes stay, and those in flight land in part.
    Kill,
    /// As `Kill`, and each unsynced sector and directory entry is kept or lost. Peers hear nothing
    /// of it until they send.
    PowerLoss,
}

/// The two are equal if the disk has done one thing after another.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskTime {
    /// With any operation under way.
    pub busy: Duration,
    /// Of all operations together.
    pub summed: Duration,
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
        let (disk, host) = (disk::SimDisk::new(executor.clone()), executor.add_host());
        Simulation { executor, disk, wires, host }
    }

    pub fn runtime(&self) -> Runtime {
        let scheduler =
            executor::HostScheduler { executor: self.executor.clone(), host: self.host };
        Runtime { scheduler: Rc::new(scheduler), disk: Rc::new(self.disk.clone()), clock: None }
    }

    /// All hosts share one IP address, so a port names a listener.
    pub fn network(&self) -> Rc<dyn Network> {
        Rc::new(network::SimNetwork { wires: self.wires.clone(), host: self.host })
    }

    /// While a host is cut off, what it sends and is sent waits on the wire.
    pub fn set_cut_off(&self, is_cut_off: bool) {
        self.wires.set_cut_off(self.host, is_cut_off);
    }

    /// As [`Simulation::set_cut_off`], for what this host sends to one other.
    pub fn set_blocked(&self, to: &Simulation, is_blocked: bool) {
        self.wires.set_blocked((self.host, to.host), is_blocked);
    }

    /// Resets each of this host's connections, with a chance of one in `rarity`.
    pub fn reset_connections(&self, rarity: u8) {
        self.wires.reset_connections(self.host, rarity);
    }

    /// Makes this host's lookups take `delay`. An IP address needs none.
    pub fn set_lookup_delay(&self, delay: Duration) {
        self.wires.set_lookup_delay(self.host, delay);
    }

    /// Makes every host's lookups of `name` fail, after `delay`. `None` brings the name back.
    pub fn set_failing_name(&self, name: &str, delay: Option<Duration>) {
        self.wires.set_failing_name(name, delay);
    }

    /// While a host is paused none of its tasks run, though its kernel takes connections and bytes.
    pub fn set_paused(&self, is_paused: bool) {
        self.executor.set_paused(self.host, is_paused);
    }

    /// Puts this host's wall clock ahead of the true time, or behind it, also across restarts.
    /// The monotonic clock does not move.
    pub fn set_wall_clock_skew(&self, skew_ms: i64) {
        self.executor.set_wall_clock_skew(self.host, skew_ms);
    }

    /// From now on time may pass, and I/O complete, while tasks of any host are waiting to run.
    pub fn let_work_take_time(&self) {
        self.executor.work_takes_time.set(true);
    }

    /// Polls one task of any host, or else fires the next timer.
    pub fn step(&self) {
        self.executor.step();
    }

    /// As [`Simulation::step`]. False if nothing happens before `deadline`, which is then the time.
    pub fn step_by(&self, deadline: Tick) -> bool {
        self.executor.step_by(deadline)
    }

    /// The host whose task is being polled. Hosts count from zero, in the order of their making.
    pub fn running_host(&self) -> Option<usize> {
        self.executor.running.get()
    }

    /// As [`Simulation::running_host`] gives it.
    pub fn id(&self) -> usize {
        self.host
    }

    /// Covers when each task of any host was polled, and every byte that was sent.
    pub fn trace_hash(&self) -> u64 {
        self.executor.hash.get()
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

    /// Since the last call.
    pub fn take_disk_time(&self) -> DiskTime {
        self.disk.take_time()
    }

    /// Sets what the disk reports as free.
    pub fn set_free_bytes(&self, bytes: u64) {
        self.disk.set_free_bytes(bytes);
    }

    /// Another program takes all but `bytes` of the disk, and writes beyond that meet `ENOSPC`.
    /// `None` gives it all back.
    pub fn set_room(&self, bytes: Option<usize>) {
        self.disk.set_room(bytes);
    }

    /// Makes each read of a file fail, with a chance of one in `rarity`.
    pub fn set_read_failures(&self, rarity: Option<u8>) {
        self.disk.set_read_failures(rarity);
    }

    /// Shows each file's path and contents, in the order of their names.
    pub fn walk_disk(&self, mut visit: impl FnMut(&Path, &[u8])) {
        self.disk.walk(&mut visit);
    }

    /// Makes each operation of the disk take `factor` times as long.
    pub fn set_disk_slowness(&self, factor: u32) {
        self.disk.set_slowness(factor);
    }

    /// Flips one bit of a file, behind the back of whoever has it open. False if it has no such byte.
    pub fn flip_bit(&self, path: &Path, position: usize) -> bool {
        self.disk.flip_bit(path, position)
    }

    /// While `path` is hung, operations on it and below it neither complete nor fail, also across
    /// restarts. `/` is the whole disk.
    pub fn set_disk_hung(&self, path: &Path, is_hung: bool) {
        self.disk.set_hung(path, is_hung);
    }

    /// Removes a file, or a directory with all that it holds. Whoever has a file open keeps it.
    /// The result can bring it back, and is `None` if there was nothing.
    pub fn remove(&self, path: &Path) -> Option<Snapshot> {
        let removed = self.snapshot(path)?;
        snapshot::remove(self.disk.root(), path);
        Some(removed)
    }

    /// Copies a file or a directory in one instant, with every write that has completed.
    /// `/` is the whole disk. `None` if there is no such path.
    pub fn snapshot(&self, path: &Path) -> Option<Snapshot> {
        Snapshot::take(self.disk.root(), path)
    }

    /// Puts a snapshot of any host in place of what is now at its path, and syncs it. No process
    /// may be using that. False if the directory that held it is gone.
    pub fn restore(&self, snapshot: &Snapshot) -> bool {
        snapshot.restore(self.disk.root())
    }

    /// Leaves `dir` an empty mount point. Restoring the result mounts the disk again, over whatever
    /// has been written there meanwhile. No process may be using it.
    pub fn unmount(&self, dir: &Path) -> Option<Snapshot> {
        let mounted = self.snapshot(dir)?;
        Snapshot::empty_dir(dir).restore(self.disk.root());
        Some(mounted)
    }

    /// Replaces the disk with an empty one. No process may be running.
    pub fn wipe_disk(&self) {
        self.disk.wipe();
    }

    /// Ends the process without running any more of it, and leaves the disk as `crash` would.
    pub fn restart(&self, crash: Crash) {
        self.wires.close_all(self.host, crash);
        self.executor.drop_tasks(self.host);
        self.executor.set_paused(self.host, false);
        self.disk.restart(crash);
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        // Tasks hold runtimes, which hold the executor.
        self.executor.drop_tasks(self.host);
    }
}

//! Which CPUs the brokers and the load may use.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pinning {
    Unpinned,
    /// The brokers share one CPU, and the load has another.
    OneCore,
    /// The brokers have this many CPUs, and the load as many threads.
    Cores(usize),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Placement {
    pub brokers: Vec<usize>,
    /// A JVM's compilers run here too, since they would starve on the brokers' busy CPUs.
    pub load: Vec<usize>,
    pub load_threads: usize,
}

impl Placement {
    /// `cpus` are all that may be used, and at least as many as `pinning` gives the brokers.
    pub fn new(pinning: Pinning, cpus: &[usize]) -> Placement {
        let all = cpus.len();
        // Neighbouring numbers are often two threads of one core, so the load keeps its distance.
        let (brokers, load, load_threads) = match pinning {
            Pinning::Unpinned => (cpus, cpus, (all / 2).max(1)),
            Pinning::OneCore => (&cpus[..1], &cpus[2.min(all - 1)..][..1], 1),
            Pinning::Cores(count) => (&cpus[..count], &cpus[all - count..], count),
        };
        Placement { brokers: brokers.into(), load: load.into(), load_threads }
    }

    /// How many CPUs the brokers and the load have in common.
    pub fn shared(&self) -> usize {
        self.brokers.iter().filter(|cpu| self.load.contains(cpu)).count()
    }
}

pub fn cpu_set(cpus: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    set
}

/// A thread or process that `start` starts has `cpus` from its first instruction, and so sizes its
/// thread pools for them.
pub fn start_on<T>(cpus: &[usize], start: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let own = sched_getaffinity(None)?;
    sched_setaffinity(None, &cpu_set(cpus))?;
    let started = start();
    sched_setaffinity(None, &own)?;
    started
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_load_shares_the_brokers_cpus_only_where_there_are_too_few() {
        let place = |pinning| {
            let placement = Placement::new(pinning, &[2, 3, 4, 5, 8, 9]);
            (placement.shared(), placement.brokers, placement.load, placement.load_threads)
        };
        assert_eq!(place(Pinning::OneCore), (0, vec![2], vec![4], 1));
        assert_eq!(place(Pinning::Cores(2)), (0, vec![2, 3], vec![8, 9], 2));
        assert_eq!(place(Pinning::Cores(4)), (2, vec![2, 3, 4, 5], vec![4, 5, 8, 9], 4));
        let (shared, .., threads) = place(Pinning::Unpinned);
        assert_eq!((shared, threads), (6, 3));
    }
}

//! What a broker, the kernel and the load have used, from `/proc`.

use std::{collections::BTreeMap, time::Duration};

use procfs::{
    CurrentSI, KernelStats,
    process::{Process, Schedstat, StatFlags, all_processes},
};
use rustix::thread::gettid;

/// The kernel threads that write pages back, complete direct writes, commit the file system's
/// journal and reclaim the page cache.
const STORAGE_THREADS: [&str; 4] = ["kworker/", "jbd2/", "xfsaild/", "kswapd"];

/// The CPU time of some threads, by their ids.
#[derive(Default)]
pub struct ThreadTimes(BTreeMap<i32, Duration>);

impl ThreadTimes {
    /// The threads of `process` whose names contain `part`.
    pub fn named(process: &Process, part: &str) -> anyhow::Result<ThreadTimes> {
        ThreadTimes::of(process, part, |stat| stat.sum_exec_runtime)
    }

    /// The same, with the time for which they waited for a CPU.
    pub fn runnable(process: &Process, part: &str) -> anyhow::Result<ThreadTimes> {
        ThreadTimes::of(process, part, |stat| stat.sum_exec_runtime + stat.run_delay)
    }

    fn of(
        process: &Process,
        part: &str,
        nanos: fn(Schedstat) -> u64,
    ) -> anyhow::Result<ThreadTimes> {
        // A thread may end at any moment, and is then left out.
        let times = process.tasks()?.flatten().filter_map(|task| {
            task.stat().ok().filter(|stat| stat.comm.contains(part))?;
            Some((task.tid, Duration::from_nanos(nanos(task.schedstat().ok()?))))
        });
        Ok(ThreadTimes(times.collect()))
    }

    /// Empty in a container, which cannot see the kernel's threads.
    pub fn kernel_storage() -> anyhow::Result<ThreadTimes> {
        let times = all_processes()?.flatten().filter_map(|process| {
            let stat = process.stat().ok()?;
            let is_kernel = stat.flags & StatFlags::PF_KTHREAD.bits() != 0;
            STORAGE_THREADS.iter().find(|&name| is_kernel && stat.comm.starts_with(name))?;
            Some((process.pid, Duration::from_nanos(process.schedstat().ok()?.sum_exec_runtime)))
        });
        Ok(ThreadTimes(times.collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A thread that has ended keeps the time that it was last seen with.
    pub fn update(&mut self, newer: ThreadTimes) {
        self.0.extend(newer.0);
    }

    /// A thread that is new since `earlier` counts in full.
    pub fn since(&self, earlier: &ThreadTimes) -> Duration {
        let before = |id| earlier.0.get(id).copied().unwrap_or_default();
        self.0.iter().map(|(id, time)| time.saturating_sub(before(id))).sum()
    }
}

/// All threads' CPU time, to a clock tick. It includes those that have ended, as io_uring's
/// workers soon do.
pub fn process_cpu(process: &Process) -> anyhow::Result<Duration> {
    let stat = process.stat()?;
    Ok(from_ticks(stat.utime + stat.stime))
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_secs(ticks) / procfs::ticks_per_second() as u32
}

/// The CPU time of this process, and of the child processes that have been waited for.
pub fn load_cpu() -> anyhow::Result<Duration> {
    let stat = Process::myself()?.stat()?;
    Ok(from_ticks(stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64))
}

/// The CPU time of the calling thread.
pub fn thread_cpu() -> anyhow::Result<Duration> {
    let task = Process::myself()?.task_from_tid(gettid().as_raw_pid())?;
    Ok(Duration::from_nanos(task.schedstat()?.sum_exec_runtime))
}

/// Of all CPUs since boot.
pub fn context_switches() -> anyhow::Result<u64> {
    Ok(KernelStats::current()?.ctxt)
}

/// For how long the hypervisor has withheld a CPU that had work, summed over the CPUs since boot.
pub fn steal_time() -> anyhow::Result<Duration> {
    Ok(from_ticks(KernelStats::current()?.total.steal.unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_ended_does_not_cancel_the_time_of_the_others() {
        let times = |pairs: [(i32, u64); 2]| {
            ThreadTimes(pairs.map(|(id, seconds)| (id, Duration::from_secs(seconds))).into())
        };
        assert_eq!(times([(2, 7), (3, 1)]).since(&times([(1, 100), (2, 5)])).as_secs(), 3);
        let mut seen = times([(1, 104), (2, 6)]);
        seen.update(times([(2, 7), (3, 1)]));
        assert_eq!(seen.since(&times([(1, 100), (2, 5)])).as_secs(), 7);
    }
}

//! The machine: its cores, its free memory and its disk.

use std::{
    fs::File,
    io::Write,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use memmap2::{Advice, MmapMut};
use procfs::{Current, Meminfo};
use ringmill_core::runtime::{BLOCK_BYTES, native};
use rustix::fs::{FallocateFlags, OFlags};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::TempDir;

const DISK_WRITE_BYTES: usize = 8 << 20;
const DISK_TEST_TIME: Duration = Duration::from_secs(1);
const STALL: Duration = Duration::from_millis(30);
/// Linux reports free pages to the hypervisor every two seconds.
const CALM_TIME: Duration = Duration::from_secs(3);
const CALM_PATIENCE: Duration = Duration::from_secs(40);

pub struct Host {
    pub broker_cpu: usize,
    pub load_cpu: usize,
    dir: TempDir,
    is_interrupted: Arc<AtomicBool>,
}

impl Host {
    /// Works in a new directory within `parent`, which goes when the host is dropped.
    pub fn claim(parent: &Path) -> anyhow::Result<Host> {
        let cpus = native::allowed_cpus()?;
        let make = || {
            std::fs::create_dir_all(parent)?;
            TempDir::with_prefix_in("compare-", parent.canonicalize()?)
        };
        let dir = make().with_context(|| format!("cannot write to {}", parent.display()))?;
        let is_interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
        }
        // Neighbouring numbers are often two threads of one core.
        let (broker_cpu, load_cpu) = (cpus[0], cpus[2.min(cpus.len() - 1)]);
        Ok(Host { broker_cpu, load_cpu, dir, is_interrupted })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// A signal becomes an error, so that brokers and their data are cleaned up on the way out.
    pub fn check_interrupt(&self) -> anyhow::Result<()> {
        ensure!(!self.is_interrupted.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }

    /// Returns when everything written to the file system is on its disk.
    pub fn sync(&self) -> anyhow::Result<()> {
        Ok(rustix::fs::syncfs(File::open(self.dir())?)?)
    }

    /// A hypervisor takes free pages back, and whoever touches them next pays to get them again.
    /// Small and huge pages come from different lists, and `pages` says which.
    pub fn touch_and_free(&self, bytes: u64, pages: Advice) -> anyhow::Result<()> {
        let bytes = bytes.min(Meminfo::current()?.mem_available.unwrap_or(0) / 2);
        let mut memory = MmapMut::map_anon(bytes as usize)?;
        // A kernel without huge pages refuses, and then has only the one kind.
        let _ = memory.advise(pages);
        memory.iter_mut().step_by(BLOCK_BYTES).for_each(|byte| *byte = 1);
        Ok(())
    }

    /// Waits until the disk has stopped stalling. Some hypervisors serve it from the thread that
    /// takes free pages back, so it stalls for a while after each large process or file has gone.
    pub fn await_calm_disk(&self) -> anyhow::Result<()> {
        let file = tempfile::tempfile_in(self.dir())?;
        let (start, mut calm_since) = (Instant::now(), Instant::now());
        while calm_since.elapsed() < CALM_TIME && start.elapsed() < CALM_PATIENCE {
            self.check_interrupt()?;
            let before = Instant::now();
            file.write_all_at(&[1], 0)?;
            file.sync_data()?;
            if before.elapsed() > STALL {
                calm_since = Instant::now();
            }
        }
        Ok(())
    }

    /// Bytes a second, for 8 MiB direct writes with a sync after each.
    pub fn disk_rate(&self, max_bytes: u64) -> anyhow::Result<f64> {
        let path = self.dir().join("disk-rate");
        let direct = OFlags::DIRECT.bits() as i32;
        let file = File::options().write(true).create_new(true).custom_flags(direct).open(&path);
        let mut file = file.context("the directory does not take direct writes")?;
        std::fs::remove_file(&path)?;
        rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, max_bytes)?;
        let mut buffer = vec![0; DISK_WRITE_BYTES + BLOCK_BYTES];
        fastrand::fill(&mut buffer);
        let aligned = &buffer[buffer.as_ptr().align_offset(BLOCK_BYTES)..][..DISK_WRITE_BYTES];
        let (start, mut written) = (Instant::now(), 0);
        while written < max_bytes && start.elapsed() < DISK_TEST_TIME {
            file.write_all(aligned)?;
            file.sync_data()?;
            written += aligned.len() as u64;
        }
        Ok(written as f64 / start.elapsed().as_secs_f64())
    }
}

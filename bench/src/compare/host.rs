//! The machine: its cores, its free memory and its disk.

use std::{
    fs::File,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use memmap2::{Advice, MmapMut};
use procfs::{CpuInfo, Current, DiskStat, KernelVersion, Meminfo, process::Process};
use ringmill_core::runtime::{BLOCK_BYTES, native};
use rustix::fs::makedev;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::TempDir;

use super::results::Machine;

/// The unit of `/proc/diskstats`, whatever the device's own.
pub const SECTOR_BYTES: u64 = 512;
/// Prints a key and its certificate. rustls takes no authority's certificate for a server's.
const SELF_SIGNED: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 \
    -subj /CN=compare -addext subjectAltName=IP:127.0.0.1 \
    -addext basicConstraints=critical,CA:FALSE -keyout -";
const STALL: Duration = Duration::from_millis(30);
/// Linux reports free pages to the hypervisor every two seconds.
const IDLE_TIME: Duration = Duration::from_millis(2250);
const IDLE_TIMEOUT: Duration = Duration::from_secs(40);

pub struct Host {
    /// Those of the affinity mask.
    pub cpus: Vec<usize>,
    dir: TempDir,
    is_interrupted: Arc<AtomicBool>,
}

impl Host {
    /// Works in a new directory within `parent`, which goes when the host is dropped.
    pub fn claim(parent: &Path) -> anyhow::Result<Host> {
        let cpus = native::allowed_cpus()?;
        // The allocator forbids them, which would slow the disk's probe and pass on to the brokers.
        rustix::thread::disable_transparent_huge_pages(false)?;
        let make = || {
            std::fs::create_dir_all(parent)?;
            TempDir::with_prefix_in("compare-", parent.canonicalize()?)
        };
        let dir = make().with_context(|| format!("cannot write to {}", parent.display()))?;
        let is_interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
        }
        Ok(Host { cpus, dir, is_interrupted })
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
    /// Small and huge pages come from different lists, and these are small.
    pub fn touch_and_free(&self, bytes: u64) -> anyhow::Result<()> {
        let bytes = bytes.min(Meminfo::current()?.mem_available.unwrap_or(0) / 2);
        let mut memory = MmapMut::map_anon(bytes as usize)?;
        // A kernel without huge pages refuses, and then has only the one kind.
        let _ = memory.advise(Advice::NoHugePage);
        memory.iter_mut().step_by(BLOCK_BYTES).for_each(|byte| *byte = 1);
        Ok(())
    }

    /// Waits until the disk has stopped stalling. Some hypervisors serve it from the thread that
    /// takes free pages back, so it stalls for a while after each large process or file has gone.
    pub fn await_idle_disk(&self) -> anyhow::Result<()> {
        let file = tempfile::tempfile_in(self.dir())?;
        let (start, mut calm_since) = (Instant::now(), Instant::now());
        while calm_since.elapsed() < IDLE_TIME && start.elapsed() < IDLE_TIMEOUT {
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

    /// What the directory's device has done since boot, if the kernel counts that for it.
    pub fn disk_stat(&self) -> anyhow::Result<Option<DiskStat>> {
        let disks = procfs::diskstats().unwrap_or_default();
        let device = self.dir().metadata()?.dev();
        Ok(disks.into_iter().find(|it| makedev(it.major as u32, it.minor as u32) == device))
    }

    pub fn describe(&self) -> anyhow::Result<Machine> {
        let (cpus, mounts) = (CpuInfo::current()?, Process::myself()?.mountinfo()?);
        let holding = mounts.into_iter().filter(|mount| self.dir().starts_with(&mount.mount_point));
        let mount = holding.max_by_key(|mount| mount.mount_point.components().count());
        let kernel = KernelVersion::current()?;
        Ok(Machine {
            cpu: cpus.model_name(0).unwrap_or(std::env::consts::ARCH).to_owned(),
            cores: self.cpus.len(),
            memory_gib: Meminfo::current()?.mem_total >> 30,
            kernel: format!("Linux {}.{}", kernel.major, kernel.minor),
            file_system: mount.map(|mount| mount.fs_type).unwrap_or_default(),
        })
    }

    /// A file with a certificate for loopback, and its key. The first call makes them.
    pub fn keystore(&self) -> anyhow::Result<PathBuf> {
        let path = self.dir().join("keystore.pem");
        if !path.exists() {
            let made = Command::new("openssl").args(SELF_SIGNED.split(' ')).output();
            let made = made.context("the rows with TLS need openssl")?;
            ensure!(made.status.success(), "openssl: {}", String::from_utf8_lossy(&made.stderr));
            std::fs::write(&path, made.stdout)?;
        }
        Ok(path)
    }
}

//! The file system. Small files and directories go through blocking threads on every executor.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read, Seek},
    ops::Range,
    os::unix::fs::{FileExt, PermissionsExt},
    path::{Path, PathBuf},
    rc::Rc,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use super::{
    ring::{Ring, RingFile},
    threaded_file::{ThreadedFiles, has_direct_io},
    threads::Threads,
};
use crate::runtime::{Access, Capacity, DirEntry, DirLock, DirectFile, Disk, Io, LOCK_FILE};

/// For small files and directories. They mostly wait for syncs, which then overlap.
const BLOCKING_THREADS: usize = 4;

static PROBES: AtomicUsize = AtomicUsize::new(1);
/// The directories without direct I/O that the operator has been told of, by any shard.
static REPORTED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Where an executor makes the calls that block.
#[derive(Clone)]
pub struct Blocking(Rc<Threads>);

/// Each attached directory has threads of its own, so that a hung disk holds up no other.
struct Pools {
    by_dir: RefCell<BTreeMap<PathBuf, Blocking>>,
    other: Blocking,
}

pub struct NativeDisk {
    blocking: Pools,
    /// `None` without io_uring.
    ring: Option<Rc<Ring>>,
    threaded: Rc<ThreadedFiles>,
    /// The attached directories that refuse direct I/O.
    pub(super) buffered_dirs: Rc<RefCell<BTreeSet<PathBuf>>>,
}

pub fn described(verb: &str, path: &Path, error: io::Error) -> io::Error {
    let kind = match error.raw_os_error() {
        // These have no kind of their own, and their numbers end here.
        Some(libc::EMFILE | libc::ENFILE) => io::ErrorKind::ResourceBusy,
        _ => error.kind(),
    };
    io::Error::new(kind, format!("cannot {verb} {path:?}: {error}"))
}

impl Blocking {
    pub fn new() -> Blocking {
        Blocking(Rc::new(Threads::new("blocking", BLOCKING_THREADS)))
    }

    /// Starts `call` when the result is first polled.
    pub fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Io<'static, T> {
        let threads = self.0.clone();
        Box::pin(async move { threads.run(call).await })
    }
}

impl Pools {
    fn on<T: Send + 'static>(
        &self,
        verb: &'static str,
        path: &Path,
        call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Io<'static, T> {
        let (by_dir, path) = (self.by_dir.borrow(), path.to_owned());
        let own = by_dir.iter().find(|(dir, _)| path.starts_with(dir));
        own.map_or(&self.other, |(_, pool)| pool)
            .run(move || call(&path).map_err(|error| described(verb, &path, error)))
    }
}

impl NativeDisk {
    pub fn new(blocking: Blocking, ring: Option<Rc<Ring>>) -> NativeDisk {
        let blocking = Pools { by_dir: RefCell::default(), other: blocking };
        NativeDisk { blocking, ring, threaded: ThreadedFiles::new(), buffered_dirs: Rc::default() }
    }
}

impl Disk for NativeDisk {
    fn attach(&self, dir: &Path) -> Io<'static, ()> {
        self.blocking.by_dir.borrow_mut().entry(dir.to_owned()).or_insert_with(Blocking::new);
        let probe = dir.join(format!(".ringmill-probe-{}", PROBES.fetch_add(1, Relaxed)));
        let is_direct = self.blocking.on("use direct I/O on", &probe, has_direct_io);
        let (dir, buffered_dirs) = (dir.to_owned(), self.buffered_dirs.clone());
        Box::pin(async move {
            if !is_direct.await? {
                if REPORTED.lock().expect("no holder panics").insert(dir.clone()) {
                    tracing::warn!(
                        "using the page cache, which is as safe but slower, because the file \
                         system of {dir:?} refuses direct I/O; ext4 and XFS take it"
                    );
                }
                buffered_dirs.borrow_mut().insert(dir);
            }
            Ok(())
        })
    }

    fn open_direct(&self, path: &Path, access: Access) -> Io<'static, Rc<dyn DirectFile>> {
        let is_direct = access != Access::ReadCached
            && !self.buffered_dirs.borrow().iter().any(|dir| path.starts_with(dir));
        let opening = self.threaded.clone().open(path.to_owned(), access, is_direct);
        let ring = self.ring.clone().filter(|_| is_direct);
        Box::pin(async {
            let file = opening.await?;
            Ok(match ring {
                Some(ring) => Rc::new(RingFile { file, ring }) as Rc<dyn DirectFile>,
                None => Rc::new(file),
            })
        })
    }

    fn wait_for_writers(&self, path: &Path) -> Io<'static, ()> {
        self.blocking.on("lock", path, |path| {
            // NFS grants an exclusive lock only to a descriptor that can write. Others need none.
            let writable = File::options().read(true).write(true).open(path);
            writable.or_else(|_| File::open(path))?.lock()
        })
    }

    fn read(&self, path: &Path, range: Range<u64>) -> Io<'static, Vec<u8>> {
        self.blocking.on("read", path, move |path| {
            let mut file = File::open(path)?;
            let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
            let mut bytes = Vec::with_capacity(length as usize);
            file.seek(io::SeekFrom::Start(range.start))?;
            file.take(length).read_to_end(&mut bytes)?;
            Ok(bytes)
        })
    }

    fn write_end(&self, path: &Path, position: u64, bytes: Vec<u8>) -> Io<'static, ()> {
        self.blocking.on("write", path, move |path| {
            let file = File::options().write(true).create(true).truncate(false).open(path)?;
            file.write_all_at(&bytes, position)?;
            let end = position + bytes.len() as u64;
            if file.metadata()?.len() != end {
                file.set_len(end)?;
            }
            file.sync_data()
        })
    }

    fn create_dir(&self, path: &Path) -> Io<'static, ()> {
        self.blocking.on("create", path, |path| fs::create_dir(path))
    }

    fn fill_dir(&self, path: &Path, files: Vec<(String, Vec<u8>)>) -> Io<'static, ()> {
        self.blocking.on("create", path, move |path| {
            match fs::create_dir(path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => created?,
            }
            // The syncs come last, so that the first commits all changes to the directory.
            let mut written = Vec::new();
            for (name, bytes) in files {
                let file = File::create(path.join(name))?;
                file.write_all_at(&bytes, 0)?;
                written.push(file);
            }
            written.iter().try_for_each(File::sync_data)?;
            File::open(path)?.sync_all()
        })
    }

    fn make_private(&self, dir: &Path) -> Io<'static, ()> {
        self.blocking.on("restrict access to", dir, |dir| {
            fs::set_permissions(dir, fs::Permissions::from_mode(0o700))
        })
    }

    fn list(&self, dir: &Path) -> Io<'static, Vec<DirEntry>> {
        self.blocking.on("list", dir, |dir| {
            let mut entries = Vec::new();
            for entry in fs::read_dir(dir)? {
                let entry = entry?;
                let metadata = match fs::metadata(entry.path()) {
                    // Another shard removed it meanwhile.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    metadata => metadata?,
                };
                entries.push(DirEntry {
                    name: entry.file_name().to_string_lossy().into_owned(),
                    file_bytes: (!metadata.is_dir()).then_some(metadata.len()),
                });
            }
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(entries)
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> Io<'static, ()> {
        let to = to.to_owned();
        self.blocking.on("rename", from, |from| fs::rename(from, to))
    }

    fn remove_file(&self, path: &Path) -> Io<'static, ()> {
        self.blocking.on("remove", path, |path| fs::remove_file(path))
    }

    fn remove_dir(&self, path: &Path) -> Io<'static, ()> {
        self.blocking.on("remove", path, |path| fs::remove_dir_all(path))
    }

    fn sync_dir(&self, path: &Path) -> Io<'static, ()> {
        self.blocking.on("sync", path, |path| File::open(path)?.sync_all())
    }

    fn lock_dir(&self, path: &Path) -> Io<'static, DirLock> {
        let locked = self.blocking.on("lock", path, |path| {
            let dir = File::open(path)?;
            dir.try_lock()?;
            let file = match File::options().write(true).open(path.join(LOCK_FILE)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                opened => Some(opened?),
            };
            file.iter().try_for_each(File::try_lock)?;
            Ok((file, dir))
        });
        Box::pin(async { Ok(Box::new(locked.await?) as DirLock) })
    }

    fn capacity(&self, dir: &Path) -> io::Result<Capacity> {
        let stats =
            rustix::fs::statvfs(dir).map_err(|error| described("measure", dir, error.into()))?;
        let [total_bytes, free_bytes] =
            [stats.f_blocks, stats.f_bavail].map(|blocks| blocks.saturating_mul(stats.f_frsize));
        Ok(Capacity { total_bytes, free_bytes })
    }

    fn read_buffer_bytes(&self) -> usize {
        self.threaded.buffers.bytes_in_use()
    }
}

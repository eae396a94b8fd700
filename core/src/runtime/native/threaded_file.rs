//! Segments and journals through ordinary calls on a pool of threads: all of them under epoll, and
//! under io_uring those on a file system that refuses direct I/O.

use std::{
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use rustix::{
    fs::{FallocateFlags, fallocate},
    io::{Errno, retry_on_intr},
};

use super::{disk::described, threads::Threads};
use crate::runtime::{Access, BLOCK_BYTES, DirectFile, Io};

/// As many requests as one shard can have at the disk.
const THREADS: usize = 16;

/// Whether the file system of `probe`, a file that this creates and removes, takes `O_DIRECT`.
pub fn has_direct_io(probe: &Path) -> io::Result<bool> {
    File::create(probe)?;
    let opened = File::options().write(true).custom_flags(libc::O_DIRECT).open(probe);
    fs::remove_file(probe)?;
    match opened {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(false),
        opened => opened.and(Ok(true)),
    }
}

/// What one shard's threaded files share.
pub struct ThreadedFiles {
    /// Apart from the threads for small files, which may all be waiting for these writes to land.
    threads: Threads,
    lent_bytes: Arc<AtomicUsize>,
}

struct ThreadedFile {
    /// A call holds it too, and with it the lock, even if its caller has stopped waiting.
    open: Arc<(File, PathBuf)>,
    files: Rc<ThreadedFiles>,
}

/// Memory that starts on a block boundary.
struct Aligned {
    memory: Vec<u8>,
    used: Range<usize>,
}

struct Loan(Aligned, Arc<AtomicUsize>);

impl ThreadedFiles {
    pub fn new() -> Rc<ThreadedFiles> {
        let threads = Threads::new("file-io", THREADS);
        Rc::new(ThreadedFiles { threads, lent_bytes: Arc::default() })
    }

    pub async fn open(
        self: Rc<Self>,
        path: PathBuf,
        access: Access,
        is_direct: bool,
    ) -> io::Result<Rc<dyn DirectFile>> {
        let open = self.threads.run(move || {
            let synced = if access == Access::WriteSynced { libc::O_DSYNC } else { 0 };
            let direct = if is_direct { libc::O_DIRECT } else { 0 };
            let mut options = File::options();
            options.read(true).write(access != Access::Read).custom_flags(synced | direct);
            let file = options.open(&path).map_err(|error| described("open", &path, error))?;
            if access != Access::Read {
                file.try_lock_shared().map_err(|error| described("lock", &path, error.into()))?;
            }
            Ok(Arc::new((file, path)))
        });
        Ok(Rc::new(ThreadedFile { open: open.await?, files: self }))
    }

    pub fn lent_bytes(&self) -> usize {
        self.lent_bytes.load(Relaxed)
    }
}

impl ThreadedFile {
    /// Starts when it is first polled, as a request to io_uring does.
    fn attempt<T: Send + 'static>(
        &self,
        verb: &'static str,
        call: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> Io<'_, T> {
        let open = self.open.clone();
        let job = move || call(&open.0).map_err(|error| described(verb, &open.1, error));
        Box::pin(async { self.files.threads.run(job).await })
    }
}

impl DirectFile for ThreadedFile {
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Bytes> {
        let lent_bytes = self.files.lent_bytes.clone();
        self.attempt("read", move |file| {
            let (mut buffer, mut filled) = (Aligned::new(length), 0);
            // Only the file's end gives a part of a block, and a direct read cannot go on from it.
            while filled < length && filled.is_multiple_of(BLOCK_BYTES) {
                let (rest, at) = (&mut buffer.bytes_mut()[filled..], position + filled as u64);
                match retry_on_intr(|| rustix::io::pread(file, &mut *rest, at))? {
                    0 => break,
                    count => filled += count,
                }
            }
            buffer.used.end = buffer.used.start + filled;
            lent_bytes.fetch_add(filled, Relaxed);
            Ok(Bytes::from_owner(Loan(buffer, lent_bytes)))
        })
    }

    fn write_at(
        &self,
        position: u64,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Io<'_, ()> {
        let mut buffer = Aligned::new(length);
        fill(buffer.bytes_mut());
        self.attempt("write", move |file| file.write_all_at(buffer.bytes_mut(), position))
    }

    fn length(&self) -> Io<'_, u64> {
        self.attempt("measure", |file| Ok(file.metadata()?.len()))
    }

    fn sync(&self) -> Io<'_, ()> {
        self.attempt("sync", File::sync_data)
    }

    fn allocate(&self, length: u64) -> Io<'_, ()> {
        self.attempt("allocate", move |file| {
            match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), 0, length)) {
                // File systems that lack direct I/O often lack this too. The file is then sparse.
                Err(Errno::OPNOTSUPP) if file.metadata()?.len() < length => file.set_len(length),
                Err(Errno::OPNOTSUPP) => Ok(()),
                allocated => Ok(allocated?),
            }
        })
    }

    fn truncate(&self, length: u64) -> Io<'_, ()> {
        self.attempt("truncate", move |file| file.set_len(length))
    }
}

impl Aligned {
    fn new(length: usize) -> Aligned {
        let memory = vec![0; length + BLOCK_BYTES];
        let start = memory.as_ptr().align_offset(BLOCK_BYTES);
        Aligned { memory, used: start..start + length }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.used.clone()]
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.0.memory[self.0.used.clone()]
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.used.len(), Relaxed);
    }
}

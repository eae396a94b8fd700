//! Segments and journals through ordinary calls on a pool of threads. io_uring takes over their
//! reads, writes and syncs, where the host allows it and the file system has direct I/O.

use std::{
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use bytes::Bytes;
use rustix::{
    fs::{FallocateFlags, fallocate},
    io::{Errno, retry_on_intr},
};

use super::{buffer::Buffers, disk::described, page_cache, threads::Threads};
use crate::runtime::{Access, BLOCK_BYTES, DirectFile, FileRange, Io};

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
    pub buffers: Buffers,
}

pub struct ThreadedFile {
    /// A call holds it too, and with it the lock, even if its caller has stopped waiting.
    pub open: Arc<(File, PathBuf)>,
    files: Rc<ThreadedFiles>,
}

impl ThreadedFiles {
    pub fn new() -> Rc<ThreadedFiles> {
        let threads = Threads::new("file-io", THREADS);
        Rc::new(ThreadedFiles { threads, buffers: Buffers::default() })
    }

    pub async fn open(
        self: Rc<Self>,
        path: PathBuf,
        access: Access,
        is_direct: bool,
    ) -> io::Result<ThreadedFile> {
        let open = self.threads.run(move || {
            let synced = if access == Access::WriteSynced { libc::O_DSYNC } else { 0 };
            let direct = if is_direct { libc::O_DIRECT } else { 0 };
            let mut options = File::options();
            options.read(true).write(access.writes()).custom_flags(synced | direct);
            let file = options.open(&path).map_err(|error| described("open", &path, error))?;
            if access.writes() {
                // The kernel holds this lock until the descriptor's last write has landed.
                file.try_lock_shared().map_err(|error| described("lock", &path, error.into()))?;
            }
            Ok(Arc::new((file, path)))
        });
        Ok(ThreadedFile { open: open.await?, files: self })
    }
}

impl ThreadedFile {
    pub fn buffers(&self) -> &Buffers {
        &self.files.buffers
    }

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
        let (mut buffer, mut filled) = (self.buffers().take(length), 0);
        let reading = self.attempt("read", move |file| {
            // Only the file's end gives a part of a block, and a direct read cannot go on from it.
            while filled < length && filled.is_multiple_of(BLOCK_BYTES) {
                let (rest, at) =
                    (&mut buffer.prefix_mut(length)[filled..], position + filled as u64);
                match retry_on_intr(|| rustix::io::pread(file, &mut *rest, at))? {
                    0 => break,
                    count => filled += count,
                }
            }
            buffer.truncate(filled);
            Ok(buffer)
        });
        Box::pin(async { Ok(self.buffers().share(reading.await?)) })
    }

    fn write_at(
        &self,
        position: u64,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Io<'_, ()> {
        let mut buffer = self.buffers().take(length);
        fill(buffer.prefix_mut(length));
        let writing = self.attempt("write", move |file| {
            file.write_all_at(buffer.prefix_mut(length), position).map(|()| buffer)
        });
        Box::pin(async { writing.await.map(|buffer| self.buffers().recycle(buffer)) })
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

    fn cached_range(&self, bytes: Range<u64>) -> Option<FileRange> {
        page_cache::range_of(&self.open, bytes)
    }
}

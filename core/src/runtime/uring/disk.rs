//! Direct I/O through io_uring; small files and directories through the blocking threads.

use std::{
    fs::{self, File},
    io::{self, Read, Seek},
    ops::Range,
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::fs::FileExt,
    },
    path::{Path, PathBuf},
    rc::Rc,
};

use bytes::Bytes;
use glommio::io::{DmaFile, OpenOptions};
use rustix::fs::{FlockOperation, flock};

use super::{lending::Lender, os_error};
use crate::runtime::{Access, Capacity, DirEntry, DirLock, DirectFile, Disk, Io};

#[derive(Default)]
pub struct UringDisk {
    lender: Rc<Lender>,
}

fn described(verb: &str, path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} {path:?}: {error}"))
}

fn blocking<T: Send + 'static>(
    verb: &'static str,
    path: &Path,
    call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Io<'static, T> {
    let path = path.to_owned();
    let job = move || call(&path).map_err(|error| described(verb, &path, error));
    Box::pin(async { glommio::executor().spawn_blocking(job).await })
}

impl Disk for UringDisk {
    fn attach(&self, dir: &Path) -> Io<'static, ()> {
        // glommio decides per thread and device whether to poll for completions, by reading the
        // first direct file. An empty file misleads it. A write-only one fails that read, which
        // selects interrupts: what we want, as polling would burn the core during each write.
        let probe = dir.join(format!(".ringmill-probe-{}", glommio::executor().id()));
        Box::pin(async move {
            let opened = OpenOptions::new().write(true).create(true).dma_open(&probe).await;
            let removed = blocking("remove", &probe, |path| fs::remove_file(path)).await;
            opened.map_err(|error| described("use direct I/O on", &probe, os_error(error)))?;
            removed
        })
    }

    fn open_direct(&self, path: &Path, access: Access) -> Io<'static, Rc<dyn DirectFile>> {
        let (path, lender) = (path.to_owned(), self.lender.clone());
        Box::pin(async move {
            let flags = if access == Access::WriteSynced { libc::O_DSYNC } else { 0 };
            let mut options = OpenOptions::new();
            options.read(true).write(access != Access::Read).custom_flags(flags);
            let opened = options.dma_open(&path).await;
            let file = opened.map_err(|error| described("open", &path, os_error(error)))?;
            if access != Access::Read {
                // SAFETY: `file` keeps the descriptor open beyond this call.
                let descriptor = unsafe { BorrowedFd::borrow_raw(file.as_raw_fd()) };
                // The kernel holds this lock until the descriptor's last write has landed.
                flock(descriptor, FlockOperation::NonBlockingLockShared)
                    .map_err(|error| described("lock", &path, error.into()))?;
            }
            Ok(Rc::new(UringFile { file, path, lender }) as Rc<dyn DirectFile>)
        })
    }

    fn wait_for_writers(&self, path: &Path) -> Io<'static, ()> {
        blocking("lock", path, |path| File::open(path)?.lock())
    }

    fn read(&self, path: &Path, range: Range<u64>) -> Io<'static, Vec<u8>> {
        blocking("read", path, move |path| {
            let mut file = File::open(path)?;
            let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
            let mut bytes = Vec::with_capacity(length as usize);
            file.seek(io::SeekFrom::Start(range.start))?;
            file.take(length).read_to_end(&mut bytes)?;
            Ok(bytes)
        })
    }

    fn write_end(&self, path: &Path, position: u64, bytes: Vec<u8>) -> Io<'static, ()> {
        blocking("write", path, move |path| {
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
        blocking("create", path, |path| fs::create_dir(path))
    }

    fn list(&self, dir: &Path) -> Io<'static, Vec<DirEntry>> {
        blocking("list", dir, |dir| {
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
        blocking("rename", from, |from| fs::rename(from, to))
    }

    fn remove_file(&self, path: &Path) -> Io<'static, ()> {
        blocking("remove", path, |path| fs::remove_file(path))
    }

    fn remove_dir(&self, path: &Path) -> Io<'static, ()> {
        blocking("remove", path, |path| fs::remove_dir_all(path))
    }

    fn sync_dir(&self, path: &Path) -> Io<'static, ()> {
        blocking("sync", path, |path| File::open(path)?.sync_all())
    }

    fn lock_dir(&self, path: &Path) -> Io<'static, DirLock> {
        let locked = blocking("lock", path, |path| {
            let dir = File::open(path)?;
            dir.try_lock()?;
            Ok(dir)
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
        self.lender.collect()
    }
}

struct UringFile {
    file: DmaFile,
    path: PathBuf,
    lender: Rc<Lender>,
}

impl UringFile {
    async fn attempt<T>(
        &self,
        verb: &str,
        call: impl Future<Output = glommio::Result<T, ()>>,
    ) -> io::Result<T> {
        call.await.map_err(|error| described(verb, &self.path, os_error(error)))
    }
}

impl DirectFile for UringFile {
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Bytes> {
        Box::pin(async move {
            self.lender.collect();
            let buffer = self.attempt("read", self.file.read_at_aligned(position, length)).await?;
            Ok(self.lender.lend(buffer))
        })
    }

    fn write_at(
        &self,
        position: u64,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Io<'_, ()> {
        self.lender.collect();
        let mut buffer = self.file.alloc_dma_buffer(length);
        fill(buffer.as_bytes_mut());
        Box::pin(async move {
            if self.attempt("write", self.file.write_at(buffer, position)).await? < length {
                return Err(described("write", &self.path, io::ErrorKind::StorageFull.into()));
            }
            Ok(())
        })
    }

    fn length(&self) -> Io<'_, u64> {
        Box::pin(self.attempt("measure", self.file.file_size()))
    }

    fn sync(&self) -> Io<'_, ()> {
        Box::pin(self.attempt("sync", self.file.fdatasync()))
    }

    fn allocate(&self, length: u64) -> Io<'_, ()> {
        Box::pin(self.attempt("allocate", self.file.pre_allocate(length, false)))
    }

    fn truncate(&self, length: u64) -> Io<'_, ()> {
        Box::pin(self.attempt("truncate", self.file.truncate(length)))
    }
}

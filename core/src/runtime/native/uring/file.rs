//! Direct I/O through io_uring.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
    path::{Path, PathBuf},
    rc::Rc,
};

use bytes::Bytes;
use glommio::io::{DmaFile, OpenOptions};
use rustix::fs::{FlockOperation, flock};

use super::{lending::Lender, os_error};
use crate::runtime::{Access, DirectFile, Io, native::disk::described};

/// glommio decides per thread and device whether to poll for completions, by reading the first
/// direct file. An empty file misleads it. A write-only one fails that read, which selects
/// interrupts: what we want, as polling would burn the core during each write.
///
/// This leaves `probe` for the caller to remove.
pub async fn select_interrupts(probe: &Path) -> io::Result<()> {
    let opened = OpenOptions::new().write(true).create(true).dma_open(probe).await;
    opened.map(drop).map_err(|error| described("use direct I/O on", probe, os_error(error)))
}

pub async fn open(
    lender: Rc<Lender>,
    path: PathBuf,
    access: Access,
) -> io::Result<Rc<dyn DirectFile>> {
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
    Ok(Rc::new(UringFile { file, path, lender }))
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

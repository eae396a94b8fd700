//! Files and directories.

use std::{any::Any, io, ops::Range, path::Path, rc::Rc, sync::Arc};

use bytes::Bytes;

use super::Io;

/// The alignment of every direct read and write, in position and in length.
pub const BLOCK_BYTES: usize = 4096;
/// The page cache holds a file in aligned units of up to this size. A write or a truncation inside
/// one affects all of it.
pub const MAX_FOLIO_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Through the page cache, for [`DirectFile::cached_range`].
    ReadCached,
    /// A completed write survives the process, but not a power cut before [`DirectFile::sync`].
    Write,
    /// A completed write is also synced (`O_DSYNC`).
    WriteSynced,
}

impl Access {
    pub fn writes(self) -> bool {
        matches!(self, Access::Write | Access::WriteSynced)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirEntry {
    pub name: String,
    /// `None` for a directory.
    pub file_bytes: Option<u64>,
}

/// Of a file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// Bytes of a file that a stream can send straight from the page cache. Any thread may hold it.
#[derive(Clone, Debug)]
pub struct FileRange {
    pub(super) file: Arc<dyn Any + Send + Sync>,
    pub bytes: Range<u64>,
    /// Counts the ranges that are held, since each keeps its file open.
    pub holder: Option<Arc<()>>,
}

impl FileRange {
    pub fn size(&self) -> usize {
        (self.bytes.end - self.bytes.start) as usize
    }
}

/// Keeps other processes out of a directory until it is dropped.
pub type DirLock = Box<dyn Any>;
/// NFS keeps a directory's lock to one host, and shares only those of files.
pub const LOCK_FILE: &str = "ringmill.lock";

/// A file system. Errors name their path.
///
/// A new, renamed or removed entry survives a power cut only after [`Disk::sync_dir`].
pub trait Disk {
    /// Readies this shard for direct I/O below `dir`. If the file system refuses it, files there
    /// use the page cache. Comes before the shard's first [`Disk::open_direct`] there.
    fn attach(&self, dir: &Path) -> Io<'static, ()>;

    /// Opens an existing file with `O_DIRECT`. Every access can read.
    fn open_direct(&self, path: &Path, access: Access) -> Io<'static, Rc<dyn DirectFile>>;

    /// Waits until no descriptor that was opened for direct writes to the file is left.
    /// The writes of a killed process can land after it is gone, so recovery starts with this.
    fn wait_for_writers(&self, path: &Path) -> Io<'static, ()>;

    /// Reads through the page cache. The result is shorter where the file ends.
    fn read(&self, path: &Path, range: Range<u64>) -> Io<'static, Vec<u8>>;

    /// Makes `bytes`, at `position`, the end of the file, and syncs it. Creates the file if needed.
    /// Until this completes, a crash may leave any sector from `position` on old, new or zero.
    fn write_end(&self, path: &Path, position: u64, bytes: Vec<u8>) -> Io<'static, ()>;

    /// Fails with [`io::ErrorKind::AlreadyExists`] if it does.
    fn create_dir(&self, path: &Path) -> Io<'static, ()>;

    /// Creates a directory unless it exists, and writes these files in it, by their names. All is
    /// synced but the directory's own entry. It costs far less than a call for each step.
    fn fill_dir(&self, path: &Path, files: Vec<(String, Vec<u8>)>) -> Io<'static, ()>;

    /// Lets only its owner into a directory (mode 0700).
    fn make_private(&self, dir: &Path) -> Io<'static, ()>;

    /// The entries, sorted by name.
    fn list(&self, dir: &Path) -> Io<'static, Vec<DirEntry>>;

    /// Renames within one directory, replacing a file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> Io<'static, ()>;

    fn remove_file(&self, path: &Path) -> Io<'static, ()>;

    /// Removes a directory with all that it holds.
    fn remove_dir(&self, path: &Path) -> Io<'static, ()>;

    fn sync_dir(&self, path: &Path) -> Io<'static, ()>;

    /// Fails with [`io::ErrorKind::WouldBlock`] if another process holds the lock.
    /// Writes nothing to the directory. Other hosts are kept out only if it has a [`LOCK_FILE`].
    fn lock_dir(&self, path: &Path) -> Io<'static, DirLock>;

    /// Does not wait: a local file system keeps the figure in memory.
    fn capacity(&self, dir: &Path) -> io::Result<Capacity>;

    /// How many bytes of [`DirectFile::read_at`] results are still referenced.
    fn read_buffer_bytes(&self) -> usize;
}

/// A file that bypasses the page cache. Never have two writes of one block in flight.
pub trait DirectFile {
    /// Reads into a new buffer, which any thread may hold. Shorter where the file ends.
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Bytes>;

    /// Writes `length` bytes. `fill` must set every one of them; it is called before this returns.
    fn write_at(&self, position: u64, length: usize, fill: &mut dyn FnMut(&mut [u8]))
    -> Io<'_, ()>;

    fn length(&self) -> Io<'_, u64>;

    /// `fdatasync`: covers every write to the file that has completed, through any descriptor.
    fn sync(&self) -> Io<'_, ()>;

    /// Reserves space, so that the file is at least `length` long. New bytes read as zero.
    fn allocate(&self, length: u64) -> Io<'_, ()>;

    fn truncate(&self, length: u64) -> Io<'_, ()>;

    /// For a file that was opened with [`Access::ReadCached`]. `None` unless the page cache has all
    /// of `bytes`. It never waits for the disk.
    fn cached_range(&self, _bytes: Range<u64>) -> Option<FileRange> {
        None
    }
}

impl dyn Disk + '_ {
    /// Reads a whole file, or `None` if there is no such file.
    pub async fn read_file(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        match self.read(path, 0..u64::MAX).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => result.map(Some),
        }
    }

    /// Replaces a file so that a crash leaves the old contents or the new, through `<path>.tmp`.
    /// It is certain to be the new only after [`Disk::sync_dir`].
    pub async fn replace_file(&self, path: &Path, bytes: Vec<u8>) -> io::Result<()> {
        let staging = path.with_added_extension("tmp");
        self.write_end(&staging, 0, bytes).await?;
        self.rename(&staging, path).await
    }

    /// Creates a directory and its missing parents, so that they survive a power cut.
    pub async fn ensure_dir(&self, path: &Path) -> io::Result<()> {
        let Some(parent) = path.parent() else { return Ok(()) };
        let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
        let mut created = self.create_dir(path).await;
        if created.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            Box::pin(self.ensure_dir(parent)).await?;
            created = self.create_dir(path).await;
        }
        match created {
            // A process that died before the sync may have created it, so sync if we are allowed.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                match self.sync_dir(parent).await {
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
                    synced => synced,
                }
            }
            Err(error) => Err(error),
            Ok(()) => self.sync_dir(parent).await,
        }
    }
}

/// Whether the host was out of descriptors or memory, which says nothing of the file.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::ResourceBusy | io::ErrorKind::OutOfMemory)
}

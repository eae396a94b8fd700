//! A disk with blocks that cannot be read until a direct write has replaced them.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    io,
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
};

use bytes::Bytes;
use ringmill_core::runtime::{
    Access, BLOCK_BYTES, Capacity, DirEntry, DirLock, DirectFile, Disk, Io, Runtime,
};

/// Each by its file and its number.
#[derive(Clone, Default)]
pub struct BadBlocks(pub Rc<RefCell<BTreeSet<(PathBuf, usize)>>>);

struct BadDisk(Runtime, BadBlocks);

struct BadFile(Rc<dyn DirectFile>, PathBuf, BadBlocks);

impl BadBlocks {
    pub fn on(&self, runtime: Runtime) -> Runtime {
        runtime.with_disk(Rc::new(BadDisk(runtime.clone(), self.clone())))
    }

    fn within(path: &Path, position: u64, length: usize) -> Range<(PathBuf, usize)> {
        let end = (position as usize + length).div_ceil(BLOCK_BYTES);
        (path.into(), position as usize / BLOCK_BYTES)..(path.into(), end)
    }

    fn guard<'a, T: 'a>(&self, blocks: Range<(PathBuf, usize)>, io: Io<'a, T>) -> Io<'a, T> {
        match self.0.borrow().range(blocks).next() {
            Some(_) => Box::pin(async { Err(io::Error::other("unreadable sector")) }),
            None => io,
        }
    }
}

impl Disk for BadDisk {
    fn open_direct(&self, path: &Path, access: Access) -> Io<'static, Rc<dyn DirectFile>> {
        let (opening, path, bad) =
            (self.0.disk().open_direct(path, access), path.to_owned(), self.1.clone());
        Box::pin(async { Ok(Rc::new(BadFile(opening.await?, path, bad)) as Rc<dyn DirectFile>) })
    }

    /// The page cache reads a block before it writes a part of it.
    fn write_end(&self, path: &Path, position: u64, bytes: Vec<u8>) -> Io<'static, ()> {
        let blocks = BadBlocks::within(path, position, bytes.len());
        self.1.guard(blocks, self.0.disk().write_end(path, position, bytes))
    }

    fn attach(&self, dir: &Path) -> Io<'static, ()> {
        self.0.disk().attach(dir)
    }

    fn wait_for_writers(&self, path: &Path) -> Io<'static, ()> {
        self.0.disk().wait_for_writers(path)
    }

    fn read(&self, path: &Path, range: Range<u64>) -> Io<'static, Vec<u8>> {
        self.0.disk().read(path, range)
    }

    fn create_dir(&self, path: &Path) -> Io<'static, ()> {
        self.0.disk().create_dir(path)
    }

    fn fill_dir(&self, path: &Path, files: Vec<(String, Vec<u8>)>) -> Io<'static, ()> {
        self.0.disk().fill_dir(path, files)
    }

    fn make_private(&self, dir: &Path) -> Io<'static, ()> {
        self.0.disk().make_private(dir)
    }

    fn list(&self, dir: &Path) -> Io<'static, Vec<DirEntry>> {
        self.0.disk().list(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> Io<'static, ()> {
        self.0.disk().rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> Io<'static, ()> {
        self.0.disk().remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> Io<'static, ()> {
        self.0.disk().remove_dir(path)
    }

    fn sync_dir(&self, path: &Path) -> Io<'static, ()> {
        self.0.disk().sync_dir(path)
    }

    fn lock_dir(&self, path: &Path) -> Io<'static, DirLock> {
        self.0.disk().lock_dir(path)
    }

    fn capacity(&self, dir: &Path) -> io::Result<Capacity> {
        self.0.disk().capacity(dir)
    }

    fn read_buffer_bytes(&self) -> usize {
        self.0.disk().read_buffer_bytes()
    }
}

impl DirectFile for BadFile {
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Bytes> {
        self.2.guard(BadBlocks::within(&self.1, position, length), self.0.read_at(position, length))
    }

    fn write_at(
        &self,
        position: u64,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Io<'_, ()> {
        let replaced = BadBlocks::within(&self.1, position, length);
        self.2.0.borrow_mut().retain(|block| !replaced.contains(block));
        self.0.write_at(position, length, fill)
    }

    fn length(&self) -> Io<'_, u64> {
        self.0.length()
    }

    fn sync(&self) -> Io<'_, ()> {
        self.0.sync()
    }

    fn allocate(&self, length: u64) -> Io<'_, ()> {
        self.0.allocate(length)
    }

    fn truncate(&self, length: u64) -> Io<'_, ()> {
        self.0.truncate(length)
    }
}

//! A disk that counts its unfinished writes.

use std::{
    io,
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use bytes::Bytes;
use ringmill_core::{
    ShardId,
    runtime::{Access, Capacity, DirEntry, DirLock, DirectFile, Disk, Io, Runtime},
};

use super::Stalls;
use crate::log_dirs::{LogDir, LogDirs};

/// Reads are left out, and so is what may take long on a sound disk: removals, and waits for locks.
struct WatchedDisk {
    runtime: Runtime,
    counters: Vec<Rc<Counter>>,
}

struct WatchedFile {
    file: Rc<dyn DirectFile>,
    counter: Rc<Counter>,
}

/// Of one shard's writes in one directory.
struct Counter {
    stalls: Arc<Stalls>,
    path: PathBuf,
    dir_index: usize,
    shard: ShardId,
}

/// With its period.
struct Unfinished<'a>(&'a Counter, usize);

pub fn watched(runtime: &Runtime, stalls: &Arc<Stalls>, dirs: &LogDirs, shard: ShardId) -> Runtime {
    let counter = |(dir_index, dir): (usize, &LogDir)| {
        Rc::new(Counter { stalls: stalls.clone(), path: dir.path.clone(), dir_index, shard })
    };
    let counters = dirs.all().iter().enumerate().map(counter).collect();
    runtime.with_disk(Rc::new(WatchedDisk { runtime: runtime.clone(), counters }))
}

impl Counter {
    fn begin(&self) -> Unfinished<'_> {
        Unfinished(self, self.stalls.begin_write(self.dir_index, self.shard))
    }

    async fn count<T>(&self, write: Io<'_, T>) -> io::Result<T> {
        let _unfinished = self.begin();
        write.await
    }
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.stalls.end_write(self.0.dir_index, self.0.shard, self.1)
    }
}

impl WatchedDisk {
    fn counter(&self, path: &Path) -> Option<Rc<Counter>> {
        let holds = |it: &&Rc<Counter>| path.starts_with(&it.path);
        self.counters.iter().find(holds).cloned()
    }

    fn count(&self, path: &Path, write: Io<'static, ()>) -> Io<'static, ()> {
        match self.counter(path) {
            Some(counter) => Box::pin(async move { counter.count(write).await }),
            None => write,
        }
    }
}

impl Disk for WatchedDisk {
    fn attach(&self, dir: &Path) -> Io<'static, ()> {
        self.count(dir, self.runtime.disk().attach(dir))
    }

    fn open_direct(&self, path: &Path, access: Access) -> Io<'static, Rc<dyn DirectFile>> {
        let opening = self.runtime.disk().open_direct(path, access);
        let Some(counter) = self.counter(path).filter(|_| access.writes()) else {
            return opening;
        };
        Box::pin(async move {
            let file = counter.count(opening).await?;
            Ok(Rc::new(WatchedFile { file, counter }) as Rc<dyn DirectFile>)
        })
    }

    fn write_end(&self, path: &Path, position: u64, bytes: Vec<u8>) -> Io<'static, ()> {
        self.count(path, self.runtime.disk().write_end(path, position, bytes))
    }

    fn create_dir(&self, path: &Path) -> Io<'static, ()> {
        self.count(path, self.runtime.disk().create_dir(path))
    }

    fn fill_dir(&self, path: &Path, files: Vec<(String, Vec<u8>)>) -> Io<'static, ()> {
        self.count(path, self.runtime.disk().fill_dir(path, files))
    }

    fn make_private(&self, dir: &Path) -> Io<'static, ()> {
        self.count(dir, self.runtime.disk().make_private(dir))
    }

    fn rename(&self, from: &Path, to: &Path) -> Io<'static, ()> {
        self.count(from, self.runtime.disk().rename(from, to))
    }

    fn sync_dir(&self, path: &Path) -> Io<'static, ()> {
        self.count(path, self.runtime.disk().sync_dir(path))
    }

    /// Appends wait for it, and on a network file system it can hang.
    fn capacity(&self, dir: &Path) -> io::Result<Capacity> {
        let counter = self.counter(dir);
        let _unfinished = counter.as_deref().map(Counter::begin);
        self.runtime.disk().capacity(dir)
    }

    fn wait_for_writers(&self, path: &Path) -> Io<'static, ()> {
        self.runtime.disk().wait_for_writers(path)
    }

    fn read(&self, path: &Path, range: Range<u64>) -> Io<'static, Vec<u8>> {
        self.runtime.disk().read(path, range)
    }

    fn list(&self, dir: &Path) -> Io<'static, Vec<DirEntry>> {
        self.runtime.disk().list(dir)
    }

    fn remove_file(&self, path: &Path) -> Io<'static, ()> {
        self.runtime.disk().remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> Io<'static, ()> {
        self.runtime.disk().remove_dir(path)
    }

    fn lock_dir(&self, path: &Path) -> Io<'static, DirLock> {
        self.runtime.disk().lock_dir(path)
    }

    fn read_buffer_bytes(&self) -> usize {
        self.runtime.disk().read_buffer_bytes()
    }
}

impl DirectFile for WatchedFile {
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Bytes> {
        self.file.read_at(position, length)
    }

    fn write_at(
        &self,
        position: u64,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Io<'_, ()> {
        Box::pin(self.counter.count(self.file.write_at(position, length, fill)))
    }

    fn length(&self) -> Io<'_, u64> {
        Box::pin(self.counter.count(self.file.length()))
    }

    fn sync(&self) -> Io<'_, ()> {
        Box::pin(self.counter.count(self.file.sync()))
    }

    fn allocate(&self, length: u64) -> Io<'_, ()> {
        Box::pin(self.counter.count(self.file.allocate(length)))
    }

    fn truncate(&self, length: u64) -> Io<'_, ()> {
        Box::pin(self.counter.count(self.file.truncate(length)))
    }
}

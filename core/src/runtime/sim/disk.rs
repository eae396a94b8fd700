//! The simulated disk's operations: each takes a seeded time, and any can be the last.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    io,
    ops::Range,
    path::{Path, PathBuf},
    rc::{Rc, Weak},
    sync::Arc,
};

use bytes::Bytes;

use super::{
    Crash, DiskTime,
    executor::Executor,
    media::{self, FileChange, Node, SharedDir, SharedFile},
};
use crate::{
    runtime::{
        Access, BLOCK_BYTES, Capacity, DirEntry, DirLock, DirectFile, Disk, FileRange, Io, Tick,
    },
    sync::Signal,
};

const TOTAL_BYTES: u64 = 1 << 40;

#[derive(Clone, Copy)]
pub enum Fault {
    Crash,
    Error,
}

#[derive(Clone)]
pub struct SimDisk(Rc<State>);

struct State {
    executor: Rc<Executor>,
    root: SharedDir,
    in_flight: RefCell<BTreeMap<u64, (SharedFile, FileChange)>>,
    locks: RefCell<BTreeMap<PathBuf, Weak<()>>>,
    changes: Cell<u64>,
    planned: Cell<Option<(u64, Fault)>>,
    crashed: Cell<bool>,
    free_bytes: Cell<u64>,
    /// The blocks that other programs leave to ours. Only with a limit is the use counted.
    block_limit: Cell<Option<usize>>,
    read_failure_rarity: Cell<Option<u8>>,
    slowness: Cell<u32>,
    /// Operations at or below these paths wait.
    hung: RefCell<BTreeSet<PathBuf>>,
    thawed: Signal,
    time: Cell<DiskTime>,
    busy_until: Cell<Tick>,
}

impl SimDisk {
    pub fn new(executor: Rc<Executor>) -> SimDisk {
        SimDisk(Rc::new(State {
            executor,
            root: SharedDir::default(),
            in_flight: RefCell::default(),
            locks: RefCell::default(),
            changes: Cell::new(0),
            planned: Cell::new(None),
            crashed: Cell::new(false),
            free_bytes: Cell::new(TOTAL_BYTES),
            block_limit: Cell::new(None),
            read_failure_rarity: Cell::new(None),
            slowness: Cell::new(1),
            hung: RefCell::default(),
            thawed: Signal::default(),
            time: Cell::default(),
            busy_until: Cell::default(),
        }))
    }

    pub fn plan(&self, changes: u64, fault: Fault) {
        self.0.planned.set(Some((self.changes().saturating_add(changes), fault)));
    }

    pub fn changes(&self) -> u64 {
        self.0.changes.get()
    }

    pub fn take_time(&self) -> DiskTime {
        self.0.time.take()
    }

    pub fn has_crashed(&self) -> bool {
        self.0.crashed.get()
    }

    pub fn set_free_bytes(&self, bytes: u64) {
        self.0.free_bytes.set(bytes);
    }

    pub fn set_room(&self, bytes: Option<usize>) {
        self.0.block_limit.set(bytes.map(|it| self.0.root.borrow().blocks() + it / BLOCK_BYTES));
    }

    pub fn set_read_failures(&self, rarity: Option<u8>) {
        self.0.read_failure_rarity.set(rarity);
    }

    pub fn walk(&self, visit: &mut dyn FnMut(&Path, &[u8])) {
        self.0.root.borrow().walk("/".as_ref(), &mut |path, file| visit(path, &file.contents));
    }

    pub fn set_slowness(&self, factor: u32) {
        self.0.slowness.set(factor);
    }

    pub fn set_hung(&self, path: &Path, is_hung: bool) {
        if is_hung {
            self.0.hung.borrow_mut().insert(path.to_owned());
        } else if self.0.hung.borrow_mut().remove(path) {
            self.0.thawed.notify();
        }
    }

    pub fn root(&self) -> &SharedDir {
        &self.0.root
    }

    pub fn flip_bit(&self, path: &Path, position: usize) -> bool {
        let mask = 1 << self.0.executor.rng.borrow_mut().u8(..8);
        media::find_file(&self.0.root, path).is_ok_and(|it| it.borrow_mut().flip(position, mask))
    }

    pub fn wipe(&self) {
        self.0.root.take();
    }

    pub fn restart(&self, crash: Crash) {
        let rng = &mut *self.0.executor.rng.borrow_mut();
        for (file, change) in self.0.in_flight.take().into_values() {
            change.tear(rng).into_iter().for_each(|piece| file.borrow_mut().change(piece));
        }
        if crash == Crash::PowerLoss {
            self.0.root.borrow_mut().lose_power(rng);
        }
        self.0.locks.take();
        self.0.planned.set(None);
        self.0.crashed.set(false);
    }

    /// Runs `effect` after a delay, as an operation that changes nothing.
    fn inspect<T: 'static>(
        &self,
        path: &Path,
        effect: impl FnOnce(&SimDisk, &Path) -> io::Result<T> + 'static,
    ) -> Io<'static, T> {
        let (disk, path) = (self.clone(), path.to_owned());
        Box::pin(async move {
            disk.0.delay(&path).await;
            effect(&disk, &path)
        })
    }

    /// Runs `effect` on the tree after a delay, unless a planned fault strikes first.
    fn alter(
        &self,
        path: &Path,
        effect: impl FnOnce(&SharedDir, &Path) -> io::Result<()> + 'static,
    ) -> Io<'static, ()> {
        let (state, path) = (self.0.clone(), path.to_owned());
        Box::pin(async move {
            state.await_change(&path).await?;
            effect(&state.root, &path)
        })
    }

    fn unlink(&self, path: &Path) -> Io<'static, ()> {
        self.alter(path, |root, path| {
            media::find(root, path)?;
            let (dir, name) = media::find_parent(root, path)?;
            dir.borrow_mut().change(vec![(name, None)]);
            Ok(())
        })
    }
}

impl State {
    async fn delay(&self, path: &Path) {
        let delay = self.executor.draw_delay() * self.slowness.get();
        let (now, DiskTime { busy, summed }) = (self.executor.now(), self.time.get());
        let idle_from = self.busy_until.replace(self.busy_until.get().max(now + delay)).max(now);
        self.time.set(DiskTime { busy: busy + (now + delay - idle_from), summed: summed + delay });
        self.executor.sleep_until(now + delay).await;
        self.thawed.until(|| !self.hung.borrow().iter().any(|hung| path.starts_with(hung))).await;
    }

    fn free_blocks(&self) -> Option<usize> {
        Some(self.block_limit.get()?.saturating_sub(self.root.borrow().blocks()))
    }

    fn read(&self, file: &SharedFile, range: Range<u64>) -> io::Result<Vec<u8>> {
        let fails = |rarity| self.executor.rng.borrow_mut().u8(..rarity) == 0;
        if self.read_failure_rarity.get().is_some_and(fails) {
            return Err(io::Error::other("simulated unreadable sector"));
        }
        let contents = &file.borrow().contents;
        let clamp = |position: u64| position.min(contents.len() as u64) as usize;
        Ok(contents[clamp(range.start)..clamp(range.end)].to_vec())
    }

    /// Fails if `change` finds no room. What fits of it is then done.
    fn fit(&self, file: &SharedFile, change: &FileChange) -> io::Result<()> {
        let Some(free) = self.free_blocks() else { return Ok(()) };
        let limit = (file.borrow().contents.len().div_ceil(BLOCK_BYTES) + free) * BLOCK_BYTES;
        if change.end() <= limit {
            return Ok(());
        }
        if let FileChange::Write(position, bytes) = change
            && *position < limit
        {
            file.borrow_mut()
                .change(FileChange::Write(*position, bytes[..limit - position].into()));
        }
        Err(io::ErrorKind::StorageFull.into())
    }

    async fn await_change(&self, path: &Path) -> io::Result<()> {
        self.delay(path).await;
        match self.planned.get() {
            Some((at, Fault::Crash)) if at <= self.changes.get() => {
                self.crashed.set(true);
                std::future::pending().await
            }
            Some((at, Fault::Error)) if at <= self.changes.get() => {
                self.planned.set(None);
                Err(io::Error::other("simulated input/output error"))
            }
            _ => {
                self.changes.set(self.changes.get() + 1);
                Ok(())
            }
        }
    }

    async fn change(
        &self,
        path: &Path,
        file: &SharedFile,
        change: FileChange,
        synced: bool,
    ) -> io::Result<()> {
        let id = self.executor.new_id();
        for (other_file, other) in self.in_flight.borrow().values() {
            let clash = Rc::ptr_eq(file, other_file) && overlap(&change, other);
            assert!(!clash, "two changes to one block are in flight");
        }
        self.in_flight.borrow_mut().insert(id, (file.clone(), change.clone()));
        let outcome = self.await_change(path).await;
        self.in_flight.borrow_mut().remove(&id);
        if outcome.is_ok() {
            self.fit(file, &change)?;
        }
        let mut file = file.borrow_mut();
        match outcome {
            Ok(()) if synced => file.change_synced(change),
            Ok(()) => file.change(change),
            Err(_) => {
                let pieces = change.tear(&mut self.executor.rng.borrow_mut());
                pieces.into_iter().for_each(|piece| file.change(piece));
            }
        }
        outcome
    }

    async fn sync(&self, path: &Path, file: &SharedFile) -> io::Result<()> {
        let completed = file.borrow().changes();
        self.await_change(path).await?;
        file.borrow_mut().sync(completed);
        Ok(())
    }
}

fn overlap(first: &FileChange, second: &FileChange) -> bool {
    let span = |change: &FileChange| match change {
        FileChange::Write(position, bytes) => *position..position + bytes.len(),
        FileChange::SetLength(length) => *length..usize::MAX,
    };
    let (first, second) = (span(first), span(second));
    first.start < second.end && second.start < first.end
}

impl Disk for SimDisk {
    fn attach(&self, dir: &Path) -> Io<'static, ()> {
        self.inspect(dir, |disk, dir| media::find_dir(&disk.0.root, dir).map(drop))
    }

    fn open_direct(&self, path: &Path, access: Access) -> Io<'static, Rc<dyn DirectFile>> {
        self.inspect(path, move |disk, path| {
            let file = media::find_file(&disk.0.root, path)?;
            let (state, path) = (disk.0.clone(), path.to_owned());
            Ok(Rc::new(SimFile { state, path, file, access, cached: RefCell::default() })
                as Rc<dyn DirectFile>)
        })
    }

    fn wait_for_writers(&self, path: &Path) -> Io<'static, ()> {
        // A restart has already landed the dead process's writes.
        self.inspect(path, |disk, path| media::find_file(&disk.0.root, path).map(drop))
    }

    fn read(&self, path: &Path, range: Range<u64>) -> Io<'static, Vec<u8>> {
        self.inspect(path, |disk, path| disk.0.read(&media::find_file(&disk.0.root, path)?, range))
    }

    fn write_end(&self, path: &Path, position: u64, bytes: Vec<u8>) -> Io<'static, ()> {
        let (state, path) = (self.0.clone(), path.to_owned());
        Box::pin(async move {
            if media::find(&state.root, &path).is_err() {
                state.await_change(&path).await?;
                let (dir, name) = media::find_parent(&state.root, &path)?;
                dir.borrow_mut().change(vec![(name, Some(Node::File(SharedFile::default())))]);
            }
            let file = media::find_file(&state.root, &path)?;
            let end = position as usize + bytes.len();
            if !bytes.is_empty() {
                let write = FileChange::Write(position as usize, bytes.into());
                state.change(&path, &file, write, false).await?;
            }
            if file.borrow().contents.len() != end {
                state.change(&path, &file, FileChange::SetLength(end), false).await?;
            }
            state.sync(&path, &file).await.inspect_err(|_| file.borrow_mut().abandon_writes())
        })
    }

    fn create_dir(&self, path: &Path) -> Io<'static, ()> {
        let state = self.0.clone();
        self.alter(path, move |root, path| {
            let (parent, name) = media::find_parent(root, path)?;
            if parent.borrow().entries.contains_key(&name) {
                return Err(media::error(io::ErrorKind::AlreadyExists, path));
            }
            if state.free_blocks() == Some(0) {
                return Err(media::error(io::ErrorKind::StorageFull, path));
            }
            parent.borrow_mut().change(vec![(name, Some(Node::Dir(SharedDir::default())))]);
            Ok(())
        })
    }

    fn fill_dir(&self, path: &Path, files: Vec<(String, Vec<u8>)>) -> Io<'static, ()> {
        let (disk, path) = (self.clone(), path.to_owned());
        Box::pin(async move {
            match disk.create_dir(&path).await {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                created => created?,
            }
            for (name, bytes) in files {
                disk.write_end(&path.join(name), 0, bytes).await?;
            }
            disk.sync_dir(&path).await
        })
    }

    fn make_private(&self, _: &Path) -> Io<'static, ()> {
        // A simulated host has one user.
        Box::pin(std::future::ready(Ok(())))
    }

    fn list(&self, dir: &Path) -> Io<'static, Vec<DirEntry>> {
        self.inspect(dir, |disk, dir| {
            let describe = |(name, node): (&String, &Node)| DirEntry {
                name: name.clone(),
                file_bytes: match node {
                    Node::File(file) => Some(file.borrow().contents.len() as u64),
                    Node::Dir(_) => None,
                },
            };
            Ok(media::find_dir(&disk.0.root, dir)?.borrow().entries.iter().map(describe).collect())
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> Io<'static, ()> {
        assert_eq!(from.parent(), to.parent());
        let to = to.to_owned();
        self.alter(from, move |root, from| {
            let node = media::find(root, from)?;
            if media::find_dir(root, &to).is_ok_and(|dir| !dir.borrow().entries.is_empty()) {
                return Err(media::error(io::ErrorKind::DirectoryNotEmpty, &to));
            }
            let (dir, old_name) = media::find_parent(root, from)?;
            let (_, new_name) = media::find_parent(root, &to)?;
            dir.borrow_mut().change(vec![(old_name, None), (new_name, Some(node))]);
            Ok(())
        })
    }

    fn remove_file(&self, path: &Path) -> Io<'static, ()> {
        self.unlink(path)
    }

    fn remove_dir(&self, path: &Path) -> Io<'static, ()> {
        let (disk, path) = (self.clone(), path.to_owned());
        Box::pin(async move {
            for entry in disk.list(&path).await? {
                disk.unlink(&path.join(entry.name)).await?;
            }
            disk.unlink(&path).await
        })
    }

    fn sync_dir(&self, path: &Path) -> Io<'static, ()> {
        self.alter(path, |root, path| {
            media::find_dir(root, path).map(|dir| dir.borrow_mut().sync())
        })
    }

    fn lock_dir(&self, path: &Path) -> Io<'static, DirLock> {
        self.inspect(path, |disk, path| {
            media::find_dir(&disk.0.root, path)?;
            let mut locks = disk.0.locks.borrow_mut();
            if locks.get(path).is_some_and(|holder| holder.strong_count() > 0) {
                return Err(media::error(io::ErrorKind::WouldBlock, path));
            }
            let lock = Rc::new(());
            locks.insert(path.to_owned(), Rc::downgrade(&lock));
            Ok(Box::new(lock) as DirLock)
        })
    }

    fn capacity(&self, _dir: &Path) -> io::Result<Capacity> {
        let counted = self.0.free_blocks().map(|blocks| (blocks * BLOCK_BYTES) as u64);
        let free_bytes = counted.unwrap_or(self.0.free_bytes.get());
        Ok(Capacity { total_bytes: TOTAL_BYTES, free_bytes })
    }

    fn read_buffer_bytes(&self) -> usize {
        // Simulated reads use no pool.
        0
    }
}

struct SimFile {
    state: Rc<State>,
    /// As it was opened.
    path: PathBuf,
    file: SharedFile,
    access: Access,
    /// The page cache: what reads through it have seen, and zeros elsewhere.
    cached: RefCell<Arc<Vec<u8>>>,
}

fn assert_aligned(position: u64, length: usize) {
    let aligned = (position as usize | length).is_multiple_of(BLOCK_BYTES);
    assert!(aligned && length > 0, "direct I/O of {length} bytes at {position}");
}

impl SimFile {
    fn change(&self, change: FileChange, synced: bool) -> Io<'_, ()> {
        assert!(self.access.writes());
        Box::pin(self.state.change(&self.path, &self.file, change, synced))
    }
}

impl DirectFile for SimFile {
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Bytes> {
        assert_aligned(position, length);
        Box::pin(async move {
            self.state.delay(&self.path).await;
            let bytes = self.state.read(&self.file, position..position + length as u64)?;
            if self.access == Access::ReadCached && !bytes.is_empty() {
                let (mut cached, range) =
                    (self.cached.borrow_mut(), position as usize..position as usize + bytes.len());
                let cached = Arc::make_mut(&mut cached);
                cached.resize(cached.len().max(range.end), 0);
                cached[range].copy_from_slice(&bytes);
            }
            Ok(bytes.into())
        })
    }

    fn write_at(
        &self,
        position: u64,
        length: usize,
        fill: &mut dyn FnMut(&mut [u8]),
    ) -> Io<'_, ()> {
        assert_aligned(position, length);
        // Not zero, because a pooled buffer holds whatever it held before.
        let mut bytes = vec![0xA5; length];
        fill(&mut bytes);
        let write = FileChange::Write(position as usize, bytes.into());
        self.change(write, self.access == Access::WriteSynced)
    }

    fn length(&self) -> Io<'_, u64> {
        Box::pin(async { Ok(self.file.borrow().contents.len() as u64) })
    }

    fn sync(&self) -> Io<'_, ()> {
        Box::pin(self.state.sync(&self.path, &self.file))
    }

    fn allocate(&self, length: u64) -> Io<'_, ()> {
        let length = self.file.borrow().contents.len().max(length as usize);
        self.change(FileChange::SetLength(length), false)
    }

    fn truncate(&self, length: u64) -> Io<'_, ()> {
        self.change(FileChange::SetLength(length as usize), false)
    }

    fn cached_range(&self, bytes: Range<u64>) -> Option<FileRange> {
        let file = self.cached.borrow().clone();
        let is_evicted = self.state.executor.rng.borrow_mut().u8(..8) == 0;
        (!is_evicted && bytes.end <= file.len() as u64).then_some(FileRange {
            file,
            bytes,
            holder: None,
        })
    }
}

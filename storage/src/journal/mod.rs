//! A shard's journal: one write stores the small batches of many partitions.
//!
//! It is a ring of files that are overwritten in turn, because an overwrite fsyncs in about half
//! the time of a first write. A file is reused only when all that it holds is fsynced in segments.

mod format;
mod manifest;
mod reader;

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io,
    path::{Path, PathBuf},
    rc::{Rc, Weak},
};

use futures_util::lock::Mutex;
pub use manifest::missing_journals;
pub use reader::{find, read, read_journals};
use ringmill_core::{
    PartitionId,
    planted::Bug,
    runtime::{Access, BLOCK_BYTES, DirectFile},
};
use rustc_hash::FxHashMap;

use self::format::{
    ENTRY_HEADER_BYTES, FIRST_ROUND, FileHeader, MAX_ROUND_BYTES, ROUND_HEADER_BYTES, RoundHeader,
};
use crate::{
    Durability, Log,
    directory::JOURNAL_DIR,
    log::{FlushOptions, OffsetPosition, Shared, flush_all},
    resources::TaskSignal,
    window::{align_down, align_up},
};

const EXTENSION: &str = ".journal";
/// Files are created as they are needed, up to this many.
const MAX_FILES: usize = 16;
/// One to fill and one to recycle meanwhile.
const MIN_FILES: usize = 2;

pub struct Journal {
    file_bytes: u64,
    current: RefCell<Option<Current>>,
    /// Oldest first, like `spare`.
    full: RefCell<VecDeque<File>>,
    spare: RefCell<VecDeque<File>>,
    /// The numbers in the names of all files.
    numbers: RefCell<Vec<usize>>,
    /// Held while a file is made spare, so that `spare` stays in this order.
    next_generation: Mutex<u64>,
    /// A round waits for a file, and none can be added.
    is_starved: Cell<bool>,
    is_growing: Cell<bool>,
    /// The logs whose entries must go.
    to_forget: RefCell<Vec<PartitionId>>,
    /// A file became half full, full or spare, or a log is to be forgotten.
    changed: TaskSignal,
}

struct File {
    path: PathBuf,
    salt: u64,
    /// Each log that has entries here, and the position where they end.
    logs: FxHashMap<PartitionId, (Weak<Log>, u64)>,
}

struct Current {
    file: File,
    handle: Rc<dyn DirectFile>,
    end: u64,
    previous_file_end: u64,
}

/// The logs of one write. Nothing may be awaited between filling it and [`Journal::write`].
pub struct Round {
    pub entries: Vec<Entry>,
    length: usize,
    max_length: usize,
}

pub struct Entry {
    pub log: Rc<Log>,
    start: u64,
    pub end: OffsetPosition,
}

impl Entry {
    fn length(&self) -> usize {
        (self.end.position - self.start) as usize
    }
}

impl Round {
    pub fn bytes(&self) -> u64 {
        self.length as u64
    }

    /// Adds all that `log` has not yet stored, if that fits.
    pub fn try_add(&mut self, log: Rc<Log>) -> bool {
        let entry = Entry { start: log.stored_position(), end: log.end(), log };
        let length = self.length + ENTRY_HEADER_BYTES + entry.length();
        if length <= self.max_length {
            self.length = length;
            self.entries.push(entry);
        }
        length <= self.max_length
    }
}

impl File {
    fn at(path: PathBuf) -> File {
        File { path, salt: 0, logs: FxHashMap::default() }
    }

    fn logs_awaiting_fsync(&self) -> impl Iterator<Item = Rc<Log>> {
        let awaits_fsync =
            |(log, end): &(Weak<Log>, u64)| log.upgrade().filter(|log| !log.is_fsynced_to(*end));
        self.logs.values().filter_map(awaits_fsync)
    }
}

impl Journal {
    /// Retires the files that were found, which must have been replayed, and keeps this shard's.
    pub async fn open(shared: &Shared, found: reader::Found) -> io::Result<Journal> {
        let (disk, config) = (shared.runtime.disk(), &shared.config);
        let newest = found.values().flatten().map(|file| file.header.generation).max();
        let journal = Journal {
            file_bytes: align_down(config.journal_bytes / MAX_FILES as u64)
                .clamp(16 << 10, 1 << 30),
            current: RefCell::default(),
            full: RefCell::default(),
            spare: RefCell::default(),
            numbers: RefCell::default(),
            // The gap keeps a new file from passing for an old one's successor.
            next_generation: Mutex::new(newest.map_or(0, |newest| newest + 2)),
            is_starved: Cell::new(false),
            is_growing: Cell::new(false),
            to_forget: RefCell::default(),
            changed: shared.health.task_signal(),
        };
        let (dir, own) = (config.dir.join(JOURNAL_DIR), config.shard.0);
        for shard in manifest::shards(disk, &dir).await? {
            if shard != own && shard % config.shard_count == own {
                disk.remove_file(&manifest::path(&dir, shard)).await?;
                disk.sync_dir(&dir).await?;
            }
        }
        for (shard, mut files) in found {
            if shard == config.shard.0 {
                for file in files {
                    journal.numbers.borrow_mut().push(file.number);
                    journal.make_spare(shared, file.path).await?;
                }
                continue;
            }
            // A crash must leave a gap neither in the rounds, nor then in the numbers.
            for file in &files {
                journal.invalidate(shared, &file.path).await?;
            }
            files.sort_by_key(|file| file.number);
            for file in files.iter().rev() {
                disk.remove_file(&file.path).await?;
                disk.sync_dir(&dir).await?;
            }
        }
        // A gap in the numbers is reported as a lost file, which should happen only once.
        let wanted = journal.numbers.borrow().iter().max().map_or(0, |highest| highest + 1);
        while journal.lowest_free_number() < wanted.clamp(MIN_FILES, MAX_FILES) {
            journal.create_spare(shared, false).await?;
        }
        // A process that died may have left its own changes to the directory without an fsync.
        disk.sync_dir(&dir).await?;
        if manifest::read(disk, &dir, own).await? != journal.lowest_free_number() {
            journal.write_manifest(shared).await?;
        }
        Ok(journal)
    }

    /// An entry under this size fits any round that has no other.
    pub fn max_entry_bytes(&self) -> u64 {
        (self.file_bytes / 4).min(MAX_ROUND_BYTES / 2)
    }

    /// Waits until no file has entries of a log that gains no more. A replay would otherwise bring
    /// back what is about to be truncated from it.
    pub async fn forget(&self, shared: &Shared, id: PartitionId) {
        let is_forgotten = || {
            let (current, full) = (self.current.borrow(), self.full.borrow());
            let mut files = current.iter().map(|current| &current.file).chain(&*full);
            files.all(|file| !file.logs.contains_key(&id))
        };
        if is_forgotten() {
            return;
        }
        self.to_forget.borrow_mut().push(id);
        shared.commits.wake();
        self.changed.notify();
        self.changed.wait(is_forgotten).await;
        self.to_forget.borrow_mut().retain(|other| *other != id);
    }

    /// Whether the next round must begin another file, even if it has no entries.
    pub fn must_leave_file(&self) -> bool {
        self.current.borrow().as_ref().is_some_and(|current| self.must_be_dropped(&current.file))
    }

    fn must_be_dropped(&self, file: &File) -> bool {
        self.to_forget.borrow().iter().any(|id| file.logs.contains_key(id))
    }

    /// Waits for room. `None` if the store stops meanwhile.
    pub async fn begin_round(&self, shared: &Shared) -> io::Result<Option<Round>> {
        let room = || self.current.borrow().as_ref().map_or(0, |file| self.file_bytes - file.end);
        let is_full = room() < self.max_entry_bytes() + BLOCK_BYTES as u64;
        if (is_full || self.must_leave_file()) && !self.switch_file(shared).await? {
            return Ok(None);
        }
        let max_length = room().min(MAX_ROUND_BYTES) as usize;
        Ok(Some(Round { entries: Vec::new(), length: ROUND_HEADER_BYTES, max_length }))
    }

    /// Writes a round, which stores its entries. The next one takes the place of one that failed.
    pub async fn write(&self, shared: &Shared, round: &Round) -> io::Result<()> {
        if round.entries.iter().all(|entry| entry.length() == 0) {
            return Ok(());
        }
        let padded = align_up(round.length as u64);
        let (handle, header) = {
            let mut current = self.current.borrow_mut();
            let current = current.as_mut().expect("a round was begun");
            for Entry { log, end, .. } in &round.entries {
                let known = current.file.logs.entry(log.id());
                known.or_insert_with(|| (Rc::downgrade(log), 0)).1 = end.position;
            }
            let is_fsynced = shared.config.durability == Durability::Sync;
            let header = RoundHeader {
                salt: current.file.salt,
                position: current.end,
                length: round.length,
                fsynced_end: if is_fsynced { current.end } else { FIRST_ROUND },
                previous_file_end: current.previous_file_end,
            };
            (current.handle.clone(), header)
        };
        let mut fill = |buffer: &mut [u8]| {
            let mut space = &mut buffer[ROUND_HEADER_BYTES..];
            for entry in &round.entries {
                let batches = format::put_entry(&mut space, entry.log.id(), entry.length());
                entry.log.copy_cached(entry.start, batches);
            }
            header.seal(buffer);
        };
        handle.write_at(header.position, padded as usize, &mut fill).await?;
        self.current.borrow_mut().as_mut().expect("a round was begun").end += padded;
        if (header.position..header.position + padded).contains(&(self.file_bytes / 2)) {
            // Before a round has to wait for it, unless the oldest file is about to be free.
            if self.full.borrow().front().is_none_or(|it| it.logs_awaiting_fsync().next().is_some())
            {
                self.grow_unless_spare(shared);
            }
            self.changed.notify();
        }
        Ok(())
    }

    /// Makes full files spare again. Segments are forced out only when half the ring is full, so
    /// that each partition has gathered a large write by then.
    pub async fn recycle(&self, shared: &Shared) -> io::Result<()> {
        let is_due = || {
            let full = self.full.borrow();
            let is_needed = full.len() >= MAX_FILES / 2
                || self.is_starved.get()
                || full.iter().any(|file| self.must_be_dropped(file));
            full.front()
                .is_some_and(|oldest| is_needed || oldest.logs_awaiting_fsync().next().is_none())
        };
        while self.changed.wait(is_due).await {
            // It stays in the list until it is empty, for `forget` to see.
            let (path, logs) = {
                let oldest = &self.full.borrow()[0];
                (oldest.path.clone(), Vec::from_iter(oldest.logs_awaiting_fsync()))
            };
            let options = FlushOptions { fsync: true, ..FlushOptions::default() };
            if !Bug::EarlyJournalReuse.is_planted() {
                flush_all(logs.into_iter().map(|log| (log, options))).await;
            }
            if shared.health.has_failed() {
                break;
            }
            tracing::debug!("{path:?} is free for reuse");
            self.make_spare(shared, path).await?;
            self.full.borrow_mut().pop_front();
        }
        Ok(())
    }

    /// Adds the files that the rounds ask for.
    pub async fn grow(&self, shared: &Shared) -> io::Result<()> {
        while self.changed.wait(|| self.is_growing.get()).await {
            self.create_spare(shared, true).await?;
            self.is_growing.set(false);
        }
        Ok(())
    }

    fn grow_unless_spare(&self, shared: &Shared) {
        let may_grow = self.spare.borrow().is_empty() && self.numbers.borrow().len() < MAX_FILES;
        self.is_growing
            .update(|is_growing| is_growing || may_grow && shared.space.can_spare(self.file_bytes));
    }

    /// Empties every file, once the rounds have stopped and all logs are fsynced.
    pub async fn retire(&self, shared: &Shared) -> io::Result<()> {
        let current = self.current.take().map(|current| current.file);
        for file in self.full.take().into_iter().chain(current) {
            self.make_spare(shared, file.path).await?;
        }
        Ok(())
    }

    async fn switch_file(&self, shared: &Shared) -> io::Result<bool> {
        let mut previous_file_end = 0;
        let handle = self.current.borrow().as_ref().map(|current| current.handle.clone());
        if let Some(handle) = handle.filter(|_| shared.config.durability == Durability::Write) {
            handle.sync().await?;
        }
        if let Some(Current { file, end, .. }) = self.current.take() {
            previous_file_end = end;
            self.full.borrow_mut().push_back(file);
        }
        let has_spare = || !self.spare.borrow().is_empty();
        self.grow_unless_spare(shared);
        self.is_starved.set(!has_spare() && !self.is_growing.get());
        self.changed.notify();
        if !self.changed.wait(has_spare).await {
            return Ok(false);
        }
        let file = self.spare.borrow_mut().pop_front().expect("waited for it");
        let access = shared.config.durability.access();
        let handle = shared.runtime.disk().open_direct(&file.path, access).await?;
        *self.current.borrow_mut() =
            Some(Current { file, handle, end: FIRST_ROUND, previous_file_end });
        Ok(true)
    }

    async fn create_spare(&self, shared: &Shared, writes_manifest: bool) -> io::Result<()> {
        let (disk, config) = (shared.runtime.disk(), &shared.config);
        let number = self.lowest_free_number();
        self.numbers.borrow_mut().push(number);
        let dir = config.dir.join(JOURNAL_DIR);
        let path = dir.join(file_name(config.shard.0, number));
        let mut generation = self.next_generation.lock().await;
        let header = next_header(shared, &mut generation);
        disk.replace_file(&path, header.encode()).await?;
        disk.sync_dir(&dir).await?;
        // On a nearly full disk the file grows as it is written, so that the broker still starts.
        let file = disk.open_direct(&path, Access::Write).await?;
        shared.space.preallocate(&*file, 0, self.file_bytes).await?;
        if writes_manifest {
            self.write_manifest(shared).await?;
        }
        self.add_spare(File { salt: header.salt, ..File::at(path) });
        Ok(())
    }

    async fn write_manifest(&self, shared: &Shared) -> io::Result<()> {
        let (dir, count) = (shared.config.dir.join(JOURNAL_DIR), self.lowest_free_number());
        manifest::write(shared.runtime.disk(), &dir, shared.config.shard.0, count).await
    }

    fn lowest_free_number(&self) -> usize {
        (0..).find(|number| !self.numbers.borrow().contains(number)).expect("there are few")
    }

    async fn make_spare(&self, shared: &Shared, path: PathBuf) -> io::Result<()> {
        let salt = self.invalidate(shared, &path).await?;
        self.add_spare(File { salt, ..File::at(path) });
        Ok(())
    }

    /// Gives the file's new salt, which none of its rounds has.
    async fn invalidate(&self, shared: &Shared, path: &Path) -> io::Result<u64> {
        let mut generation = self.next_generation.lock().await;
        let header = next_header(shared, &mut generation);
        let handle = shared.runtime.disk().open_direct(path, Access::WriteSynced).await?;
        let mut fill = |block: &mut [u8]| block.copy_from_slice(&header.encode());
        while let Err(error) = handle.write_at(0, BLOCK_BYTES, &mut fill).await {
            shared.space.make_room(error).await?;
        }
        Ok(header.salt)
    }

    fn add_spare(&self, file: File) {
        self.spare.borrow_mut().push_back(file);
        self.is_starved.set(false);
        self.changed.notify();
    }
}

fn file_name(shard: usize, number: usize) -> String {
    format!("{shard}-{number}{EXTENSION}")
}

/// The shard and the number in a journal file's name.
fn parse_file_name(name: &str) -> Option<(usize, usize)> {
    let (shard, number) = name.strip_suffix(EXTENSION)?.split_once('-')?;
    Some((shard.parse().ok()?, number.parse().ok()?))
}

fn next_header(shared: &Shared, generation: &mut u64) -> FileHeader {
    *generation += 1;
    let (salt, durability) = (shared.runtime.random(), shared.config.durability);
    FileHeader { generation: *generation - 1, salt, durability }
}

//! A future log: the copy of a log that is made in another log directory, file by file.
//!
//! Nothing relies on it until the log is closed. Then two renames make it the log, each fsynced:
//! the original's, and its own. [`crate::resolve_moves`] deals with what a crash leaves.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    ops::Range,
    path::{Path, PathBuf},
    rc::{Rc, Weak},
};

use ringmill_core::{
    Offset, PartitionId,
    runtime::{Access, BLOCK_BYTES, DirectFile},
};

use super::{FlushOptions, Log, Shared, head};
use crate::{
    SpacePriority, StorageError,
    directory::{self, FUTURE_SUFFIX, LOG, MOVED_SUFFIX, MoveId, POSSIBLE_SEGMENT_FILES},
    window::{align_down, align_up, read_range},
};

pub struct FutureLog {
    target: Rc<Shared>,
    id: MoveId,
    /// A truncation replaces the log, and the copy then starts anew.
    original: RefCell<Weak<Log>>,
    /// By base offset.
    segments: RefCell<BTreeMap<Offset, Copied>>,
    /// The original's counts of compacted segments and of repairs, when those were copied.
    changes: Cell<Rewrites>,
    stage: RefCell<Stage>,
}

#[derive(Clone, Copy, Default)]
struct Copied {
    bytes: u64,
    /// With its indexes.
    is_whole: bool,
}

enum Stage {
    Copying,
    /// Only the next start can tell which of the renames have taken effect.
    Renaming,
    /// With the original's new name.
    Promoted(PathBuf),
}

/// What one call of [`FutureLog::copy`] has done.
pub struct CopyProgress {
    pub bytes: u64,
    pub has_caught_up: bool,
}

impl FutureLog {
    pub(crate) async fn create(
        target: Rc<Shared>,
        partition: PartitionId,
    ) -> Result<FutureLog, StorageError> {
        target.health.check_running()?;
        let future = FutureLog {
            id: MoveId { partition, number: target.runtime.random() },
            target,
            original: RefCell::default(),
            segments: RefCell::default(),
            changes: Cell::default(),
            stage: RefCell::new(Stage::Copying),
        };
        future.on_target(future.target.runtime.disk().ensure_dir(&future.dir()).await)?;
        Ok(future)
    }

    fn size(&self) -> u64 {
        self.segments.borrow().values().map(|it| it.bytes).sum()
    }

    /// How much of `log` is left to copy.
    pub fn bytes_behind(&self, log: &Rc<Log>) -> u64 {
        log.size().saturating_sub(if self.is_copy_of(log) { self.size() } else { 0 })
    }

    pub fn is_copy_of(&self, log: &Rc<Log>) -> bool {
        self.original.borrow().ptr_eq(&Rc::downgrade(log))
    }

    /// Copies about `limit` bytes of a log that is in use. Its compaction pauses from now on.
    pub async fn copy(&self, log: &Rc<Log>, limit: u64) -> Result<CopyProgress, StorageError> {
        self.target.health.check_running()?;
        log.cleaner.pause_compaction(true);
        if !self.is_copy_of(log) {
            self.original.replace(Rc::downgrade(log));
            self.segments.take();
            log.flush(FlushOptions::default()).await;
        }
        self.forget_changed(log);
        let Some((base, from, goal)) = self.next_work(log) else {
            return Ok(CopyProgress { bytes: 0, has_caught_up: true });
        };
        let to = goal.bytes.min(from + align_down(limit).max(BLOCK_BYTES as u64));
        let reached = Copied { bytes: to, is_whole: goal.is_whole && to == goal.bytes };
        let changes = self.changes.get();
        let outcome = self.copy_segment(log, base, from..to, reached.is_whole).await;
        // The cleaner holds this while the files and the state disagree.
        drop(log.segments.lock_shared().await);
        let is_unchanged =
            changes_of(log) == changes && log.first_offset() <= base && log.availability().is_ok();
        if is_unchanged {
            outcome?;
            self.segments.borrow_mut().insert(base, reached);
        }
        let is_newest = base == log.segments.state().active().base_offset;
        let has_caught_up = is_unchanged && is_newest && to == goal.bytes;
        Ok(CopyProgress { bytes: to - from, has_caught_up })
    }

    /// Makes it equal to `log`, which is closed, and fsyncs it.
    pub async fn complete(&self, log: &Log) -> Result<(), StorageError> {
        let (disk, dir) = (self.target.runtime.disk(), self.dir());
        if !disk
            .list(&self.final_dir(log))
            .await
            .is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
        {
            let reason = format!("{:?} is in the way", self.final_dir(log));
            return Err(io::Error::other(reason).into());
        }
        self.forget_changed(log);
        let files = async |dir: &Path| {
            let entries = disk.list(dir).await?.into_iter();
            io::Result::Ok(BTreeMap::from_iter(
                entries.filter_map(|it| Some((it.name, it.file_bytes?))),
            ))
        };
        let (mut stale, mut small_files) = (files(&dir).await?, Vec::new());
        for (name, bytes) in files(log.dir()).await? {
            let segment_file = directory::parse_segment_file_name(&name);
            let copied = segment_file.and_then(|it| self.segments.borrow().get(&it.0).copied());
            let (copied, found) = (copied.unwrap_or_default(), stale.get(&name).copied());
            match segment_file {
                Some((_, extension)) if head::is_temporary(extension) => continue,
                _ if copied.is_whole && found == Some(bytes) => {}
                Some((_, LOG)) => {
                    let from = align_down(copied.bytes.min(bytes).min(found.unwrap_or(0)));
                    let source = disk.open_direct(&log.dir().join(&name), Access::Read).await?;
                    self.copy_bytes(&*source, &dir.join(&name), from..bytes).await?;
                }
                _ => {
                    let contents = disk.read(&log.dir().join(&name), 0..u64::MAX).await?;
                    small_files.push((name, contents));
                    continue;
                }
            }
            stale.remove(&name);
        }
        for name in stale.keys() {
            self.on_target(disk.remove_file(&dir.join(name)).await)?;
        }
        self.on_target(disk.fill_dir(&dir, small_files).await)?;
        self.target.health.check_running()
    }

    /// The first rename. After a failure the original's log directory is offline.
    pub async fn retire(&self, log: &Log) -> Result<(), StorageError> {
        self.stage.replace(Stage::Renaming);
        rename(&log.shared, log.dir(), &self.id.dir(&log.shared.config.dir, MOVED_SUFFIX)).await
    }

    /// The second rename. After a failure its own log directory is offline.
    pub async fn promote(&self, log: &Log) -> Result<(), StorageError> {
        rename(&self.target, &self.dir(), &self.final_dir(log)).await?;
        log.shared.checkpoint.forget(log.id);
        self.stage.replace(Stage::Promoted(self.id.dir(&log.shared.config.dir, MOVED_SUFFIX)));
        Ok(())
    }

    /// Ends the move, and removes whichever of the two directories is not the log.
    pub async fn clean_up(&self) {
        self.original.take().upgrade().inspect(|log| log.cleaner.pause_compaction(false));
        let unused = match &*self.stage.borrow() {
            Stage::Copying if self.target.health.is_running() => self.dir(),
            Stage::Promoted(original) => original.clone(),
            _ => return,
        };
        if let Err(error) = self.target.runtime.disk().remove_dir(&unused).await {
            tracing::warn!("{error}; the next start tries again");
        }
    }

    fn dir(&self) -> PathBuf {
        self.id.dir(&self.target.config.dir, FUTURE_SUFFIX)
    }

    fn final_dir(&self, log: &Log) -> PathBuf {
        self.target.config.dir.join(log.dir().file_name().expect("it is a partition's"))
    }

    fn on_target<T>(&self, outcome: io::Result<T>) -> Result<T, StorageError> {
        self.target.health.observe(outcome.map_err(Into::into))
    }

    /// Forgets the segments that retention has deleted, or compaction or a repair has rewritten.
    fn forget_changed(&self, log: &Log) {
        let now = changes_of(log);
        let before = self.changes.replace(now);
        let mut segments = self.segments.borrow_mut();
        let first_valid =
            if now.compactions == before.compactions { Offset(0) } else { log.compacted_end() };
        let first_valid = first_valid.max(log.first_offset());
        segments.retain(|&base, _| now.repairs == before.repairs && base >= first_valid);
    }

    /// The oldest segment with something to copy, from which byte on, and how far.
    fn next_work(&self, log: &Log) -> Option<(Offset, u64, Copied)> {
        let (state, segments) = (log.segments.state(), self.segments.borrow());
        state.segments.iter().find_map(|segment| {
            let base = segment.base_offset;
            let copied = segments.get(&base).copied().unwrap_or_default();
            let is_whole = base < log.flusher.sealed_end();
            let bytes = match is_whole {
                true => segment.size.into(),
                // Its last block is written again with each batch.
                false => align_down(log.span_of(base).bytes),
            };
            let has_work = !copied.is_whole && (is_whole || copied.bytes < bytes);
            has_work.then_some((
                base,
                copied.bytes.min(align_down(bytes)),
                Copied { bytes, is_whole },
            ))
        })
    }

    async fn copy_segment(
        &self,
        log: &Log,
        base: Offset,
        bytes: Range<u64>,
        with_indexes: bool,
    ) -> Result<(), StorageError> {
        let disk = self.target.runtime.disk();
        let copy_of = |extension| self.dir().join(directory::segment_file_name(base, extension));
        let source = disk.open_direct(&log.segments.path(base, LOG), Access::Read).await?;
        self.copy_bytes(&*source, &copy_of(LOG), bytes).await?;
        for extension in POSSIBLE_SEGMENT_FILES.into_iter().filter(|&it| with_indexes && it != LOG)
        {
            if let Some(index) = disk.read_file(&log.segments.path(base, extension)).await? {
                self.on_target(disk.write_end(&copy_of(extension), 0, index).await)?;
            }
        }
        Ok(())
    }

    /// Makes `bytes`, which start a block, the end of the file at `path`, and fsyncs it.
    async fn copy_bytes(
        &self,
        source: &dyn DirectFile,
        path: &Path,
        bytes: Range<u64>,
    ) -> Result<(), StorageError> {
        let disk = self.target.runtime.disk();
        self.target
            .space
            .reserve(SpacePriority::Records, bytes.end - bytes.start)
            .map_err(io::Error::other)?;
        if bytes.start == 0 {
            self.on_target(disk.write_end(path, 0, Vec::new()).await)?;
        }
        let file = self.on_target(disk.open_direct(path, Access::Write).await)?;
        for start in bytes.clone().step_by(Log::DISK_READ_BYTES) {
            let end = bytes.end.min(start + Log::DISK_READ_BYTES as u64);
            let data = read_range(source, start, end).await?;
            let mut fill = |buffer: &mut [u8]| {
                let (used, padding) = buffer.split_at_mut(data.len());
                used.copy_from_slice(&data);
                padding.fill(0);
            };
            self.on_target(file.write_at(start, align_up(end - start) as usize, &mut fill).await)?;
        }
        self.on_target(file.truncate(bytes.end).await)?;
        self.on_target(file.sync().await)
    }
}

/// How often a log's segments have been rewritten.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Rewrites {
    compactions: u64,
    repairs: u64,
}

fn changes_of(log: &Log) -> Rewrites {
    let compactions = log.segments.state().bounds.generation;
    Rewrites { compactions, repairs: log.cleaner.repair_count() }
}

async fn rename(store: &Shared, from: &Path, to: &Path) -> Result<(), StorageError> {
    let disk = store.runtime.disk();
    let renaming = async {
        disk.rename(from, to).await?;
        disk.sync_dir(&store.config.dir).await
    };
    Ok(renaming.await.inspect_err(|error| store.health.fail(error))?)
}

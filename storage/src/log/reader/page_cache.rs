//! The kernel's page cache as a second level, for consumers that read what has left the tail cache.
//!
//! Batches are checked as they are read through it. For as long as their pages stay, they are then
//! sent from there, without being read again. Only pages that will never change are sent.

use std::{
    cell::RefCell, collections::BTreeMap, io, num::NonZeroUsize, rc::Rc, sync::Arc, time::Duration,
};

use lru::LruCache;
use ringmill_core::{
    Offset, PartitionId,
    batch::Batch,
    runtime::{Access, DirectFile, FileRange, MAX_FOLIO_BYTES, Runtime, Tick},
};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::{
    Log, StoreConfig,
    directory::LOG,
    log::segments::{Cursor, Span},
};

/// Another process may read an evicted page from the disk again, so a check expires.
const CHECK_LIFE: Duration = Duration::from_secs(60);
/// The extents cover this many times the tail cache's limit, and are all forgotten beyond that.
const COVERED_CACHES: u64 = 4;
const MIN_EXTENTS: usize = 1024;

type Key = (PartitionId, Offset);

/// How a read may go once it has missed the tail cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadPath {
    Direct,
    PageCache,
    /// As `PageCache`, and the batches may come as [`FileRecords`].
    File,
}

/// Whole batches in the page cache.
#[derive(Debug)]
pub struct FileRecords {
    pub range: FileRange,
    /// Where it may be cut, in order. The last is its end.
    ends: SmallVec<[Cursor; 1]>,
}

impl FileRecords {
    pub(super) fn end(&self) -> Cursor {
        *self.ends.last().expect("it holds a batch")
    }

    pub(super) fn end_offset(&self) -> Offset {
        self.end().offset
    }

    /// `None` if nothing fits.
    pub(super) fn truncated(mut self, max_bytes: usize, at_least_one: bool) -> Option<FileRecords> {
        let fitting =
            self.ends.partition_point(|end| end.byte - self.range.bytes.start <= max_bytes as u64);
        self.ends.truncate(fitting.max(at_least_one.into()));
        self.range.bytes.end = self.ends.last()?.byte;
        Some(self)
    }
}

/// Batches of one segment that a consumer has read.
#[derive(Clone, Copy)]
struct Extent {
    start_byte: u64,
    end: Cursor,
    /// `None` if they were read past the page cache.
    checked_at: Option<Tick>,
}

pub struct PageCache {
    runtime: Runtime,
    /// Extents end where a batch reaches a multiple of this, so that all consumers find the same.
    pub(super) extent_bytes: u64,
    max_extents: usize,
    /// By their first offsets.
    extents: RefCell<BTreeMap<Key, Extent>>,
    files: RefCell<LruCache<Key, Rc<dyn DirectFile>, FxBuildHasher>>,
    /// Each read under way holds a clone, and so does each range that has yet to be sent.
    holders: Arc<()>,
    max_holders: usize,
}

impl PageCache {
    pub fn new(runtime: Runtime, config: &StoreConfig) -> PageCache {
        let (extent_bytes, max_holders) =
            (config.direct_commit_bytes, config.max_open_segments / 16);
        let mut files = LruCache::unbounded_with_hasher(FxBuildHasher);
        files.resize(NonZeroUsize::new(max_holders).unwrap_or(NonZeroUsize::MIN));
        PageCache {
            runtime,
            extent_bytes,
            max_extents: ((COVERED_CACHES * config.cache.most_bytes / extent_bytes) as usize)
                .max(MIN_EXTENTS),
            extents: RefCell::default(),
            files: RefCell::new(files),
            holders: Arc::default(),
            max_holders,
        }
    }

    pub fn max_open_files(&self) -> usize {
        2 * self.max_holders
    }

    pub fn forget(&self, id: PartitionId) {
        let all = (id, Offset(i64::MIN))..=(id, Offset(i64::MAX));
        self.extents.borrow_mut().extract_if(all, |_, _| true).for_each(drop);
        let mut files = self.files.borrow_mut();
        for key in Vec::from_iter(files.iter().map(|(&key, _)| key).filter(|key| key.0 == id)) {
            files.pop(&key);
        }
    }

    pub(super) fn was_read(&self, id: PartitionId, offset: Offset) -> bool {
        let extents = self.extents.borrow();
        extents
            .range((id, Offset(i64::MIN))..=(id, offset))
            .next_back()
            .is_some_and(|(_, it)| it.end.offset > offset)
    }

    /// Where the batch at `offset` is, if an extent of its segment begins or ends there.
    pub(super) fn locate(&self, id: PartitionId, span: Span, offset: Offset) -> Option<Cursor> {
        let extents = self.extents.borrow();
        let mut nearest = extents.range((id, span.base_offset)..=(id, offset)).rev().take(2);
        nearest.find_map(|(&(_, start), it)| match start == offset {
            true => Some(Cursor { offset, byte: it.start_byte }),
            false => Some(it.end).filter(|end| end.offset == offset),
        })
    }

    /// A share of the descriptors, unless all are taken.
    pub(super) fn hold(&self) -> Option<Arc<()>> {
        (Arc::strong_count(&self.holders) <= self.max_holders).then(|| self.holders.clone())
    }

    pub(super) async fn open(
        &self,
        log: &Log,
        base_offset: Offset,
    ) -> io::Result<Rc<dyn DirectFile>> {
        if let Some(file) = self.files.borrow_mut().get(&(log.id, base_offset)) {
            return Ok(file.clone());
        }
        let path = log.segments.path(base_offset, LOG);
        let file = self.runtime.disk().open_direct(&path, Access::ReadCached).await?;
        tracing::debug!("reading {path:?} through the page cache");
        // Another read may have opened it meanwhile.
        Ok(match log.availability() {
            Ok(_) => self.files.borrow_mut().get_or_insert((log.id, base_offset), || file).clone(),
            Err(_) => file,
        })
    }

    /// Comes before a read through the page cache. That, and the kernel's read-ahead, may bring
    /// evicted pages back from the disk, and an earlier check says nothing of those.
    pub(super) fn forget_checks(&self, id: PartitionId, span: Span, start: Cursor) {
        let mut extents = self.extents.borrow_mut();
        for (_, extent) in extents.range_mut((id, span.base_offset)..(id, span.end_offset)).rev() {
            // Extents overlap, so one that begins a little earlier may still end later.
            if extent.start_byte + MAX_FOLIO_BYTES < start.byte && extent.end.byte <= start.byte {
                break;
            }
            if extent.end.byte > start.byte {
                extent.checked_at = None;
            }
        }
    }

    /// Notes a read that went past the page cache.
    pub(super) fn note_read(&self, id: PartitionId, start: Cursor, end: Cursor) {
        if !self.was_read(id, start.offset) {
            self.insert(
                (id, start.offset),
                Extent { start_byte: start.byte, end, checked_at: None },
            );
        }
    }

    /// Notes sound `batches` that were read through the page cache. Unless they are the last that can
    /// be read, what follows their last whole extent is left out.
    pub(super) fn note_checked(
        &self,
        id: PartitionId,
        mut start: Cursor,
        batches: &[u8],
        are_last: bool,
    ) {
        let (checked_at, last_byte) =
            (Some(self.runtime.recent()), start.byte + batches.len() as u64);
        let mut end = start;
        for batch in Batch::all(batches) {
            end = Cursor { offset: batch.end_offset(), byte: end.byte + batch.size() as u64 };
            if end.byte / self.extent_bytes > start.byte / self.extent_bytes
                || are_last && end.byte == last_byte
            {
                self.insert((id, start.offset), Extent { start_byte: start.byte, end, checked_at });
                start = end;
            }
        }
    }

    fn insert(&self, key: Key, extent: Extent) {
        let mut extents = self.extents.borrow_mut();
        if extents.len() >= self.max_extents {
            extents.clear();
        }
        extents.insert(key, extent);
    }

    /// The checked batches from `offset` on that end by `before`, if an extent begins there.
    pub(super) fn find(
        &self,
        log: &Log,
        span: Span,
        (offset, before): (Offset, Offset),
        max_bytes: usize,
    ) -> Option<FileRecords> {
        let (extents, now) = (self.extents.borrow(), self.runtime.recent());
        let start_byte = extents.get(&(log.id, offset))?.start_byte;
        let last_byte =
            immutable_bytes(log, span).min(start_byte + max_bytes.min(Log::DISK_READ_BYTES) as u64);
        let is_usable = |it: &&Extent| {
            it.checked_at.is_some_and(|at| now - at < CHECK_LIFE)
                && it.end.offset <= before.min(span.end_offset)
                && it.end.byte <= last_byte
        };
        let end_of = |offset| extents.get(&(log.id, offset)).filter(is_usable).map(|it| it.end);
        let ends: SmallVec<[Cursor; 1]> =
            std::iter::successors(end_of(offset), |end| end_of(end.offset)).collect();
        let (end, holder) = (*ends.last()?, self.hold()?);
        let mut range = self
            .files
            .borrow_mut()
            .get(&(log.id, span.base_offset))?
            .cached_range(start_byte..end.byte)?;
        range.holder = Some(holder);

        Some(FileRecords { range, ends })
    }
}

/// The length of the part of a segment that no write will touch, nor evict from the page cache.
pub(super) fn immutable_bytes(log: &Log, span: Span) -> u64 {
    match span.base_offset < log.flusher.sealed_end() {
        true => span.bytes,
        false => span.bytes - span.bytes % MAX_FOLIO_BYTES,
    }
}

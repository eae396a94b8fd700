//! Loads manifests, indexes and blocks in the background, and wakes the logs that wait for them.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    rc::{Rc, Weak},
    task::{Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use ringmill_core::{
    Offset, PartitionId,
    runtime::Priority,
    summary::{Listing, SummaryLog},
};
use ringmill_storage::{Log, ReadError};
use rustc_hash::FxHashMap;

use super::cache::{Cache, Key, Part, State};
use crate::{
    Bucket, Operation, RemoteError,
    download::Objects,
    format::{Block, Index, Manifest, Segment},
};

/// Uploads have the other connections.
const MAX_LOADS: usize = Bucket::CONNECTIONS / 2;
const MIN_WINDOW_FOR_RUNS: usize = 8;
/// When a load cannot start, for the throttle or for lack of room.
const PAUSE: Duration = Duration::from_millis(20);

pub type Answer<T> = Poll<Result<T, ReadError>>;

pub struct Loads {
    bucket: Rc<Bucket>,
    cache: RefCell<Cache>,
    partitions: RefCell<FxHashMap<PartitionId, Partition>>,
    running: Cell<usize>,
    failures: SummaryLog<()>,
}

#[derive(Default)]
struct Partition {
    manifest: Rc<Manifest>,
    is_loading_manifest: bool,
    /// Of the last load of the manifest. One reader is told, and the next tries again.
    failure: Option<String>,
    is_pausing: bool,
    /// Set while a reader waits.
    waiting: Option<Weak<Log>>,
}

pub struct LoadedBlock {
    pub bytes: Bytes,
    pub end: Offset,
    /// Until a reader has been through it: how many blocks were being read ahead.
    pub window: Option<usize>,
}

/// The index of a segment, or else some of its blocks.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    segment: &'a Segment,
    /// With the number of the first.
    blocks: Option<(usize, &'a [Block])>,
}

impl<'a> Wanted<'a> {
    fn index(segment: &'a Segment) -> Wanted<'a> {
        Wanted { segment, blocks: None }
    }

    fn blocks(segment: &'a Segment, index: &'a Index, numbers: Range<usize>) -> Wanted<'a> {
        Wanted { segment, blocks: Some((numbers.start, &index.blocks[numbers])) }
    }

    fn key(self) -> Key {
        let blocks = self.blocks.map(|(first, all)| (first, first + all.len() - 1));
        Key { version: self.segment.version, blocks }
    }
}

fn write_failures((): &(), failures: &Listing) {
    tracing::warn!(
        "consumers must try again after {}: {failures}",
        failures.counted("remote read")
    );
}

impl Loads {
    pub fn new(bucket: Rc<Bucket>, cache_bytes: usize) -> Rc<Loads> {
        Rc::new(Loads {
            failures: SummaryLog::new(bucket.runtime.clone(), write_failures),
            cache: RefCell::new(Cache::new(cache_bytes, bucket.config.request_timeout / 10)),
            bucket,
            partitions: RefCell::default(),
            running: Cell::new(0),
        })
    }

    pub fn cached_bytes(&self) -> usize {
        self.cache.borrow().bytes()
    }

    pub fn set_manifest(&self, id: PartitionId, manifest: Manifest) {
        self.with(id, |it| it.manifest = Rc::new(manifest));
    }

    pub fn forget(&self, id: PartitionId) {
        self.wake(id);
        self.partitions.borrow_mut().remove(&id);
    }

    pub fn is_awaited(&self, id: PartitionId) -> bool {
        self.partitions.borrow().get(&id).is_some_and(|it| it.waiting.is_some())
    }

    /// An estimate.
    pub fn blocks_in(&self, segment: &Segment) -> usize {
        (segment.bytes as usize).div_ceil(self.bucket.config.sizes.block_bytes)
    }

    /// One that reaches beyond `offset`.
    pub fn manifest(self: &Rc<Self>, log: &Rc<Log>, offset: Offset) -> Answer<Rc<Manifest>> {
        self.with(log.id(), |partition| {
            if offset < partition.manifest.settled_end() {
                return Poll::Ready(Ok(partition.manifest.clone()));
            }
            if let Some(failure) = partition.failure.take() {
                return Poll::Ready(Err(ReadError::Remote(failure)));
            }
            partition.waiting = Some(Rc::downgrade(log));
            if !std::mem::replace(&mut partition.is_loading_manifest, true) {
                let known = partition.manifest.clone();
                let load = self.clone().load_manifest(log.id(), known, offset);
                self.bucket.runtime.spawn(Priority::Request, load);
            }
            Poll::Pending
        })
    }

    pub fn index(self: &Rc<Self>, log: &Rc<Log>, segment: &Segment) -> Answer<Rc<Index>> {
        self.part(log, Wanted::index(segment), true).map_ok(Part::into_index)
    }

    /// The one that holds `offset`. Unless it `is_needed`, it is only looked for in the cache.
    pub fn block(
        self: &Rc<Self>,
        log: &Rc<Log>,
        segment: &Segment,
        offset: Offset,
        is_needed: bool,
    ) -> Answer<LoadedBlock> {
        let index = ready!(self.part(log, Wanted::index(segment), is_needed))?.into_index();
        let number = index.block_of(offset);
        let is_cached = |it: &Range<usize>| self.has(Wanted::blocks(segment, &index, it.clone()));
        let numbers = Some(index.run_of(number)).filter(is_cached).unwrap_or(number..number + 1);
        let wanted = Wanted::blocks(segment, &index, numbers.clone());
        let all = ready!(self.part(log, wanted, is_needed))?.into_blocks();
        let mut cache = self.cache.borrow_mut();
        let entry = cache.get(wanted.key(), self.bucket.runtime.recent()).expect("it is loaded");
        let (block, window) = (index.blocks[number], entry.window);
        entry.window.take_if(|_| number + 1 == numbers.end);
        let bytes = block.within(&index.blocks[numbers.start], &all);
        Poll::Ready(Ok(LoadedBlock { bytes, end: block.end, window }))
    }

    /// Gives it if it is there already.
    pub fn prefetch_index(
        self: &Rc<Self>,
        log: &Log,
        segment: &Segment,
        window: usize,
    ) -> Option<Rc<Index>> {
        let (wanted, now) = (Wanted::index(segment), self.bucket.runtime.recent());
        match self.cache.borrow_mut().get(wanted.key(), now).map(|entry| &entry.state) {
            Some(State::Loaded(part)) => return Some(part.clone().into_index()),
            Some(_) => return None,
            None => {}
        }
        self.start(log.id(), wanted, window);
        None
    }

    /// A reader that has come far gets the block's whole run, unless it has a part of that already.
    /// False if the load cannot start now.
    pub fn prefetch_block(
        self: &Rc<Self>,
        log: &Log,
        segment: &Segment,
        (index, number): (&Index, usize),
        window: usize,
    ) -> bool {
        let wanted = |numbers| Wanted::blocks(segment, index, numbers);
        let run = index.run_of(number);
        let (one, all) = (wanted(number..number + 1), wanted(run.clone()));
        let is_far = window >= MIN_WINDOW_FOR_RUNS && number == run.start;
        let is_whole = is_far && !run.clone().any(|it| self.has(wanted(it..it + 1)));
        self.has(one)
            || self.has(all)
            || self.start(log.id(), if is_whole { all } else { one }, window)
    }

    fn has(&self, wanted: Wanted) -> bool {
        self.cache.borrow().contains(wanted.key())
    }

    fn part(self: &Rc<Self>, log: &Rc<Log>, wanted: Wanted, is_needed: bool) -> Answer<Part> {
        let (id, key, mut cache) = (log.id(), wanted.key(), self.cache.borrow_mut());
        let is_loading = match cache.get(key, self.bucket.runtime.recent()).map(|it| &it.state) {
            Some(State::Loaded(part)) => return Poll::Ready(Ok(part.clone())),
            _ if !is_needed => return Poll::Pending,
            Some(State::Failed(failure)) => {
                let error = ReadError::Remote(failure.clone());
                cache.remove(key);
                return Poll::Ready(Err(error));
            }
            found => found.is_some(),
        };
        drop(cache);
        self.with(id, |partition| partition.waiting = Some(Rc::downgrade(log)));
        if !is_loading && !self.start(id, wanted, 0) {
            self.pause(id);
        }
        Poll::Pending
    }

    /// `window` is zero unless it reads ahead. False if the load cannot start now.
    fn start(self: &Rc<Self>, id: PartitionId, wanted: Wanted, window: usize) -> bool {
        let (key, segment, blocks) = (wanted.key(), *wanted.segment, wanted.blocks.map(|it| it.1));
        let (now, throttle) = (self.bucket.runtime.now(), &self.bucket.throttles.fetch);
        let range = blocks.map_or(segment.index_range(), Block::range_of_all);
        let bytes = (range.end - range.start) as usize;
        let most_loads = if window == 0 { MAX_LOADS } else { MAX_LOADS * 3 / 4 };
        if self.running.get() >= most_loads
            || throttle.holds_until(now).is_some()
            || !self.cache.borrow_mut().reserve(key, bytes, window, now)
        {
            return false;
        }
        throttle.spend(bytes, now);
        self.running.update(|it| it + 1);
        let (this, blocks) = (self.clone(), blocks.map(<[Block]>::to_vec));
        self.bucket.runtime.spawn(Priority::Request, async move {
            let objects = Objects { bucket: &this.bucket, id };
            let outcome = match blocks {
                None => objects.index(&segment).await.map(|it| Part::Index(Rc::new(it))),
                Some(blocks) => objects.blocks(&segment, &blocks).await.map(Part::Blocks),
            };
            this.running.update(|it| it - 1);
            this.finish(id, key, &segment, outcome).await;
            this.wake(id);
        });
        true
    }

    async fn finish(
        &self,
        id: PartitionId,
        key: Key,
        segment: &Segment,
        outcome: Result<Part, RemoteError>,
    ) {
        let state = match outcome {
            Ok(part) => State::Loaded(part),
            // The leader has replaced it, or retention has deleted it.
            Err(RemoteError::Missing(_)) if self.has_dropped(id, segment).await => {
                return self.cache.borrow_mut().remove(key);
            }
            Err(error) => State::Failed(self.note_failure(&error)),
        };
        self.cache.borrow_mut().complete(key, state, self.bucket.runtime.now());
    }

    /// Whether the newest manifest is without `segment`.
    async fn has_dropped(&self, id: PartitionId, segment: &Segment) -> bool {
        let known = || self.partitions.borrow().get(&id).map(|it| it.manifest.clone());
        let is_without = || known().is_none_or(|it| !it.names(&segment.name()));
        if let Some(known) = known().filter(|_| !is_without()) {
            _ = self.reload(id, &known).await;
        }
        is_without()
    }

    async fn load_manifest(self: Rc<Self>, id: PartitionId, known: Rc<Manifest>, offset: Offset) {
        let outcome = self.reload(id, &known).await.and_then(|end| match offset < end {
            true => Ok(()),
            false => Err(RemoteError::Gap(end..offset + 1)),
        });
        if let Some(partition) = self.partitions.borrow_mut().get_mut(&id) {
            partition.is_loading_manifest = false;
            partition.failure = outcome.err().map(|error| self.note_failure(&error));
        }
        self.wake(id);
    }

    /// Gives its settled end.
    async fn reload(&self, id: PartitionId, known: &Manifest) -> Result<Offset, RemoteError> {
        let manifest = Objects { bucket: &self.bucket, id }.newest_manifest(known).await?;
        let end = manifest.settled_end();
        if let Some(partition) = self.partitions.borrow_mut().get_mut(&id) {
            partition.manifest = Rc::new(manifest);
        }
        Ok(end)
    }

    fn note_failure(&self, error: &RemoteError) -> String {
        if let RemoteError::Damaged { .. } | RemoteError::Missing(_) = error {
            self.bucket.count(Operation::Get, |it| it.errors += 1);
        }
        self.failures.note((), error);
        error.to_string()
    }

    fn pause(self: &Rc<Self>, id: PartitionId) {
        if !self.with(id, |partition| std::mem::replace(&mut partition.is_pausing, true)) {
            let this = self.clone();
            self.bucket.runtime.spawn(Priority::Request, async move {
                this.bucket.runtime.sleep(PAUSE).await;
                if let Some(partition) = this.partitions.borrow_mut().get_mut(&id) {
                    partition.is_pausing = false;
                }
                this.wake(id);
            });
        }
    }

    fn wake(&self, id: PartitionId) {
        let waiting = self.partitions.borrow_mut().get_mut(&id).and_then(|it| it.waiting.take());
        waiting.and_then(|log| log.upgrade()).inspect(|log| log.wake_waiters());
    }

    fn with<T>(&self, id: PartitionId, act: impl FnOnce(&mut Partition) -> T) -> T {
        act(self.partitions.borrow_mut().entry(id).or_default())
    }
}

//! A bounded cache of open segments.

use std::{cell::RefCell, io, num::NonZeroUsize, ops::Deref, path::PathBuf, rc::Rc};

use futures_channel::oneshot;
use lru::LruCache;
use ringmill_core::{
    Offset, PartitionId,
    runtime::{DirectFile, Priority, Runtime},
    sync::{Budget, Permit, Signal},
};
use rustc_hash::FxBuildHasher;

use crate::Durability;

type Key = (PartitionId, Offset);

/// Holds one of the shard's descriptors. Never wait for a second while holding one.
pub struct OpenSegment {
    file: Rc<dyn DirectFile>,
    _descriptor: Permit,
}

impl Deref for OpenSegment {
    type Target = dyn DirectFile;

    fn deref(&self) -> &Self::Target {
        &*self.file
    }
}

pub struct OpenSegments {
    runtime: Runtime,
    durability: Durability,
    cached: RefCell<LruCache<Key, Rc<OpenSegment>, FxBuildHasher>>,
    /// More than the cache holds, so that an open only ever waits for I/O to finish.
    descriptors: Rc<Budget>,
    opening: RefCell<Vec<PartitionId>>,
    opened: Signal,
}

struct Opening(Rc<OpenSegments>, PartitionId);

impl Opening {
    fn new(files: &Rc<OpenSegments>, partition: PartitionId) -> Opening {
        files.opening.borrow_mut().push(partition);
        Opening(files.clone(), partition)
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        let mut opening = self.0.opening.borrow_mut();
        let index = opening.iter().position(|id| *id == self.1).expect("added with this guard");
        opening.swap_remove(index);
        self.0.opened.notify();
    }
}

impl OpenSegments {
    pub fn new(runtime: Runtime, durability: Durability, max_open: usize) -> OpenSegments {
        let cached = NonZeroUsize::new(max_open * 3 / 4).unwrap_or(NonZeroUsize::MIN);
        let mut cache = LruCache::unbounded_with_hasher(FxBuildHasher);
        cache.resize(cached);
        OpenSegments {
            runtime,
            durability,
            cached: RefCell::new(cache),
            descriptors: Budget::new(max_open.max(cached.get() + 1)),
            opening: RefCell::default(),
            opened: Signal::default(),
        }
    }

    pub async fn open(
        self: &Rc<Self>,
        key: Key,
        path: impl FnOnce() -> PathBuf,
    ) -> io::Result<Rc<OpenSegment>> {
        if let Some(open) = self.cached.borrow_mut().get(&key) {
            return Ok(open.clone());
        }
        let (files, path, (reply, opened)) = (self.clone(), path(), oneshot::channel());
        let opening = Opening::new(self, key.0);
        let descriptor = self.descriptors.acquire(1).await;
        // A fetch may be dropped at any moment, and its descriptor counts until the open has ended.
        self.runtime.spawn(Priority::Request, async move {
            let access = files.durability.access();
            let file = files.runtime.disk().open_direct(&path, access).await;
            let open = file.map(|file| Rc::new(OpenSegment { file, _descriptor: descriptor }));
            if let Ok(open) = &open {
                files.cached.borrow_mut().put(key, open.clone());
            }
            drop((reply.send(open), opening));
        });
        opened.await.expect("the task always replies")
    }

    /// Closes a log's segments. It waits for opens under way, which would put theirs back.
    pub async fn close(&self, partition: PartitionId, base_offsets: &[Offset]) {
        self.opened.until(|| !self.opening.borrow().contains(&partition)).await;
        for &base_offset in base_offsets {
            self.cached.borrow_mut().pop(&(partition, base_offset));
        }
    }
}

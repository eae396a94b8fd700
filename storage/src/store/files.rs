//! A bounded cache of open segments.

use std::{cell::RefCell, io, num::NonZeroUsize, ops::Deref, path::PathBuf, rc::Rc};

use lru::LruCache;
use ringmill_core::{
    Offset, PartitionId,
    runtime::{Access, DirectFile, Disk},
    sync::{Budget, Permit, Signal},
};
use rustc_hash::FxBuildHasher;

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

pub struct Files {
    cached: RefCell<LruCache<Key, Rc<OpenSegment>, FxBuildHasher>>,
    /// More than the cache holds, so that an open only ever waits for I/O to finish.
    descriptors: Rc<Budget>,
    opening: RefCell<Vec<PartitionId>>,
    opened: Signal,
}

struct Opening<'a>(&'a Files, PartitionId);

impl Drop for Opening<'_> {
    fn drop(&mut self) {
        let mut opening = self.0.opening.borrow_mut();
        let index = opening.iter().position(|id| *id == self.1).expect("added with this guard");
        opening.swap_remove(index);
        self.0.opened.notify();
    }
}

impl Files {
    pub fn new(max_open: usize) -> Files {
        let cached = NonZeroUsize::new(max_open * 3 / 4).unwrap_or(NonZeroUsize::MIN);
        let mut cache = LruCache::unbounded_with_hasher(FxBuildHasher);
        cache.resize(cached);
        Files {
            cached: RefCell::new(cache),
            descriptors: Budget::new(max_open.max(cached.get() + 1)),
            opening: RefCell::default(),
            opened: Signal::default(),
        }
    }

    pub async fn open(
        &self,
        disk: &dyn Disk,
        key: Key,
        path: impl FnOnce() -> PathBuf,
    ) -> io::Result<Rc<OpenSegment>> {
        if let Some(open) = self.cached.borrow_mut().get(&key) {
            return Ok(open.clone());
        }
        self.opening.borrow_mut().push(key.0);
        let _opening = Opening(self, key.0);
        let descriptor = self.descriptors.acquire(1).await;
        let file = disk.open_direct(&path(), Access::Write).await?;
        let open = Rc::new(OpenSegment { file, _descriptor: descriptor });
        self.cached.borrow_mut().put(key, open.clone());
        Ok(open)
    }

    /// Closes a log's segments. It waits for opens under way, as glommio panics if the path of
    /// one goes away.
    pub async fn close(&self, partition: PartitionId, base_offsets: &[Offset]) {
        self.opened.until(|| !self.opening.borrow().contains(&partition)).await;
        for &base_offset in base_offsets {
            self.cached.borrow_mut().pop(&(partition, base_offset));
        }
    }
}

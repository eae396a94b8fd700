//! Reads and checks one partition's objects, without a cache.

use std::{ops::Range, pin::pin, rc::Rc};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use ringmill_core::{Offset, PartitionId, batch::Batch, sync::Permit};
use ringmill_storage::{Log, LogSnapshot, Retain};

use crate::{
    Bucket, RemoteError,
    format::{
        Block, Index, Manifest, Page, Root, Segment,
        keys::{self, Generation, ManifestName, ObjectName},
    },
};

const CONCURRENT_PAGES: usize = 8;
const CONCURRENT_SEGMENTS: usize = 3;

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub bucket: &'a Bucket,
    pub id: PartitionId,
}

/// A whole segment.
pub struct Downloaded {
    pub batches: Bytes,
    _memory: Permit,
}

/// The newest of `listed` that is no fence, unless it is from before `generation`.
pub fn newest_of(listed: &[ManifestName], generation: Generation) -> Option<ManifestName> {
    listed.iter().filter(|it| it.number > 0 && it.writer.generation >= generation).max().copied()
}

impl Objects<'_> {
    pub async fn list_manifests(self) -> Result<Vec<ManifestName>, RemoteError> {
        self.bucket.list(&keys::manifests(self.id), ManifestName::parse).await
    }

    /// An empty one if there is none. The pages that `known` has are not read again.
    pub async fn newest_manifest(self, known: &Manifest) -> Result<Manifest, RemoteError> {
        self.read_newest(async |name| self.manifest(name, known).await).await
    }

    /// Of the newest manifest, without reading its pages.
    pub async fn end(self) -> Result<Offset, RemoteError> {
        self.read_newest(async |name| Ok(self.root(name).await?.end)).await
    }

    async fn read_newest<T: Default>(
        self,
        read: impl AsyncFn(ManifestName) -> Result<T, RemoteError>,
    ) -> Result<T, RemoteError> {
        let mut missing = None;
        loop {
            let Some(name) = newest_of(&self.list_manifests().await?, 0) else {
                return Ok(T::default());
            };
            match read(name).await {
                // The leader has committed a newer one since the listing.
                Err(RemoteError::Missing(_)) if missing.replace(name) != Some(name) => {}
                outcome => return outcome,
            }
        }
    }

    pub async fn manifest(
        self,
        name: ManifestName,
        known: &Manifest,
    ) -> Result<Manifest, RemoteError> {
        let root = self.root(name).await?;
        let pages = stream::iter(root.pages()).map(|name| self.page(name, known));
        let pages = pages.buffered(CONCURRENT_PAGES).try_collect().await?;
        root.with_pages(pages).map_err(|error| RemoteError::damaged(&name.key(self.id), error))
    }

    async fn root(self, name: ManifestName) -> Result<Root, RemoteError> {
        let key = name.key(self.id);
        let sealed = self.bucket.get(&key, None).await?;
        Root::decode(&sealed).map_err(|error| RemoteError::damaged(&key, error))
    }

    async fn page(self, name: ObjectName, known: &Manifest) -> Result<Rc<Page>, RemoteError> {
        if let Some(page) = known.page_named(&name) {
            return Ok(page.clone());
        }
        let key = name.key(self.id);
        let sealed = self.bucket.get(&key, None).await?;
        Page::decode(&name, &sealed).map_err(|error| RemoteError::damaged(&key, error))
    }

    pub async fn index(self, segment: &Segment) -> Result<Index, RemoteError> {
        let key = segment.name().key(self.id);
        let sealed = self.bucket.get(&key, Some(segment.index_range())).await?;
        segment.decode_index(&sealed).map_err(|error| RemoteError::damaged(&key, error))
    }

    /// They follow each other.
    pub async fn blocks(self, segment: &Segment, blocks: &[Block]) -> Result<Bytes, RemoteError> {
        let key = segment.name().key(self.id);
        let bytes = self.get_exactly(&key, Block::range_of_all(blocks)).await?;
        self.check(&key, blocks, &bytes).await.map(|()| bytes)
    }

    async fn get_exactly(self, key: &str, range: Range<u64>) -> Result<Bytes, RemoteError> {
        let bytes = self.bucket.get(key, Some(range.clone())).await?;
        let (got, end) = (range.start + bytes.len() as u64, range.end);
        let short = || RemoteError::damaged(key, format!("it ends at byte {got}, before {end}"));
        (got == end).then_some(bytes).ok_or_else(short)
    }

    async fn check(self, key: &str, blocks: &[Block], bytes: &Bytes) -> Result<(), RemoteError> {
        for block in blocks {
            let outcome = block.check(&block.within(&blocks[0], bytes));
            outcome.map_err(|reason| RemoteError::damaged(key, reason))?;
            self.bucket.runtime.yield_if_needed().await;
        }
        Ok(())
    }

    pub async fn segment(self, segment: &Segment) -> Result<Downloaded, RemoteError> {
        let (key, size) = (segment.name().key(self.id), segment.snapshot_range().end as usize);
        let damaged = |reason: String| RemoteError::damaged(&key, reason);
        let memory = self.bucket.download_memory.acquire(size).await;
        let bytes = self.bucket.get(&key, None).await?;
        if bytes.len() != size {
            return Err(damaged(format!("it has {} bytes, not {size}", bytes.len())));
        }
        let part = |range: Range<u64>| &bytes[range.start as usize..range.end as usize];
        let index = segment.decode_index(part(segment.index_range()));
        self.check(&key, &index.map_err(|error| damaged(error.to_string()))?.blocks, &bytes)
            .await?;
        let snapshot = segment.decode_snapshot(part(segment.snapshot_range()));
        snapshot.map_err(|error| damaged(error.to_string()))?;
        Ok(Downloaded { batches: bytes.slice(..segment.bytes as usize), _memory: memory })
    }

    /// Of the log at `boundary`, where a segment begins or ends. Before the first, it is empty.
    pub async fn snapshot_at_boundary(
        self,
        manifest: &Manifest,
        boundary: Offset,
    ) -> Result<LogSnapshot, RemoteError> {
        let Some(segment) = manifest.segment_of(boundary + -1) else {
            return Ok(LogSnapshot::empty(boundary));
        };
        let key = segment.name().key(self.id);
        let sealed = self.bucket.get(&key, Some(segment.snapshot_range())).await?;
        segment.decode_snapshot(&sealed).map_err(|error| RemoteError::damaged(&key, error))
    }

    /// Of `log` at `offset`, where a batch begins.
    pub async fn snapshot_at(
        self,
        manifest: &Manifest,
        log: &Log,
        offset: Offset,
    ) -> Result<LogSnapshot, RemoteError> {
        if offset > manifest.end {
            return Err(RemoteError::Gap(manifest.end..offset));
        }
        let Some(segment) = manifest.segment_of(offset).filter(|it| it.base < offset) else {
            return self.snapshot_at_boundary(manifest, offset).await;
        };
        let mut snapshot = self.snapshot_at_boundary(manifest, segment.base).await?;
        let (downloaded, runtime) = (self.segment(segment).await?, &self.bucket.runtime);
        let now_ms = runtime.wall_clock_ms();
        for batch in Batch::all(&downloaded.batches).take_while(|it| it.end_offset() <= offset) {
            // Only a batch that stands for a gap can be out of order, after a compaction.
            if snapshot.may_be_followed_by(&batch) {
                snapshot.replay(log, &batch, now_ms);
            }
            runtime.yield_if_needed().await;
        }
        snapshot.skip_to(offset);
        Ok(snapshot)
    }

    /// Appends what the bucket has beyond the end of `log`.
    pub async fn append_to(self, manifest: &Manifest, log: &Log) -> Result<(), RemoteError> {
        let segments = stream::iter(manifest.segments_from(log.end_offset()));
        let mut segments = pin!(segments.map(|it| self.segment(it)).buffered(CONCURRENT_SEGMENTS));
        let runtime = &self.bucket.runtime;
        while let Some(Downloaded { batches, _memory }) = segments.try_next().await? {
            let now_ms = runtime.wall_clock_ms();
            for batch in Batch::all(&batches).filter(|it| it.end_offset() > log.end_offset()) {
                log.append_copy(batches.slice_ref(batch.bytes()), Retain::Copy, now_ms)?;
                runtime.yield_if_needed().await;
            }
            log.until_stored(log.end_offset()).await?;
        }
        Ok(())
    }
}

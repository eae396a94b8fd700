//! Reads and checks one partition's objects, without a cache.

use std::{pin::pin, rc::Rc};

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
        let mut missing = None;
        loop {
            let Some(name) = newest_of(&self.list_manifests().await?, 0) else {
                return Ok(Manifest::default());
            };
            match self.manifest(name, known).await {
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
        let key = name.key(self.id);
        let damaged = |error| RemoteError::damaged(&key, error);
        let root = Root::decode(&self.bucket.get(&key, None).await?).map_err(damaged)?;
        let pages = stream::iter(root.pages()).map(|name| self.page(name, known));
        let pages = pages.buffered(CONCURRENT_PAGES).try_collect().await?;
        root.with_pages(pages).map_err(damaged)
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

    pub async fn block(self, segment: &Segment, block: &Block) -> Result<Bytes, RemoteError> {
        let key = segment.name().key(self.id);
        let bytes = self.bucket.get(&key, Some(block.range())).await?;
        block.check(&bytes).map_err(|reason| RemoteError::damaged(&key, reason))?;
        Ok(bytes)
    }

    pub async fn segment(self, segment: &Segment) -> Result<Downloaded, RemoteError> {
        let (key, size) = (segment.name().key(self.id), segment.snapshot_range().end as usize);
        let damaged = |reason: String| RemoteError::damaged(&key, reason);
        let memory = self.bucket.download_memory.acquire(size).await;
        let bytes = self.bucket.get(&key, None).await?;
        if bytes.len() != size {
            return Err(damaged(format!("it has {} bytes, not {size}", bytes.len())));
        }
        let part = |range: std::ops::Range<u64>| &bytes[range.start as usize..range.end as usize];
        let index = segment.decode_index(part(segment.index_range()));
        for block in index.map_err(|error| damaged(error.to_string()))?.blocks {
            block.check(part(block.range())).map_err(damaged)?;
            self.bucket.runtime.yield_if_needed().await;
        }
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

//! One leader's writes to its partition of the bucket.
//!
//! Stores differ in their conditional writes, so none is used. Instead each side writes, and then
//! lists: a new writer puts its fence and then looks for the newest manifest, and a writer puts a
//! manifest and then looks for a higher fence. At least one of two sees the other. So a manifest
//! whose writer saw no higher fence is *confirmed*: every later writer goes on from it.
//!
//! Only a confirmed manifest lets a local file or an object go.

mod upload;

use std::{ops::Range, rc::Rc};

use ringmill_core::{LeaderEpoch, Offset, PartitionId, planted::Bug, runtime::Tick};
use ringmill_storage::{Log, RetentionLimits, Uploaded};

use self::upload::Rewrites;
use crate::{
    Bucket, RemoteError,
    download::{Objects, newest_of},
    format::{
        Manifest, Segment,
        keys::{self, Generation, ManifestName, ObjectName, WriterId},
    },
};

const MOST_OLD_FENCES: usize = 8;

pub struct Writer {
    bucket: Rc<Bucket>,
    partition: PartitionId,
    /// Of the last manifest that it has tried to put.
    name: ManifestName,
    /// All its segments are in the bucket. It outlasts a failure, so that no upload is repeated.
    draft: Manifest,
    /// Whether the draft has yet to be confirmed.
    is_dirty: bool,
    /// What the draft no longer names.
    garbage: Vec<ObjectName>,
    old_manifests: Vec<ManifestName>,
    sweep_at: Tick,
    rewrites: Rewrites,
}

impl Writer {
    /// Fences all earlier writers, and goes on from their newest manifest that is not from before
    /// the generation `since`.
    pub async fn take_over(
        bucket: &Rc<Bucket>,
        partition: PartitionId,
        (generation, epoch): (Generation, LeaderEpoch),
        since: Generation,
    ) -> Result<Writer, RemoteError> {
        let objects = Objects { bucket, id: partition };
        let highest = objects.list_manifests().await?.into_iter().max().map(|it| it.writer);
        let rank = |it: &WriterId| (it.generation, it.epoch).cmp(&(generation, epoch));
        if highest.is_some_and(|it| rank(&it).is_gt()) {
            return Err(RemoteError::Fenced);
        }
        let run = highest.filter(|it| rank(it).is_eq()).map_or(0, |it| it.run + 1);
        let nonce = bucket.runtime.random() as u32;
        let name = ManifestName { writer: WriterId { generation, epoch, run, nonce }, number: 0 };
        let mut writer = Writer {
            bucket: bucket.clone(),
            partition,
            name,
            draft: Manifest::default(),
            is_dirty: false,
            garbage: Vec::new(),
            old_manifests: Vec::new(),
            sweep_at: Tick::default(),
            rewrites: Rewrites::default(),
        };
        bucket.put(&name.key(partition), Vec::new()).await?;
        let listed = writer.confirm().await?;
        // A commit deletes them too, but a leader that keeps failing never gets that far.
        let fences = Vec::from_iter(listed.iter().filter(|it| it.number == 0 && **it < name));
        if fences.len() >= MOST_OLD_FENCES {
            bucket.delete(fences.iter().map(|it| it.key(partition))).await?;
        }
        let found = newest_of(&listed, since);
        if let Some(found) = found {
            writer.draft = objects.manifest(found, &writer.draft).await?;
        }
        // What it has found may be unconfirmed, and a late request may yet put a higher one. So it
        // commits a copy. A restore does so even of nothing.
        writer.is_dirty = found.is_some() || since < generation;
        Ok(writer)
    }

    /// It counts only after [`Writer::commit`].
    pub fn manifest(&self) -> &Manifest {
        &self.draft
    }

    pub fn uploaded(&self) -> Uploaded {
        Uploaded { end: self.draft.settled_end(), clean_end: self.draft.clean_end }
    }

    /// Whether a commit or a deletion is due.
    pub fn is_unfinished(&self) -> bool {
        self.is_dirty || !self.garbage.is_empty() || self.is_sweep_due()
    }

    /// Takes out the segments that differ from `log`, whose leader has lacked committed records.
    /// Gives their offsets.
    pub async fn quarantine_diverged(
        &mut self,
        log: &Log,
    ) -> Result<Option<Range<Offset>>, RemoteError> {
        let (agreed, end) = (self.draft.agreed_end(log), self.draft.end);
        if agreed >= end || end <= log.start_offset() {
            return Ok(None);
        }
        let kept = self.draft.segment_of(agreed).map_or(Offset(0), |it| it.base);
        upload::check_gap(log, kept)?;
        let (bucket, id) = (&self.bucket, self.partition);
        let first = self.draft.segments_from(kept).next().map(|it| it.base);
        for segment in self.draft.segments_from(kept) {
            let _memory = bucket.download_memory.acquire(segment.bytes as usize).await;
            let (name, dir) = (segment.name(), keys::quarantine(id));
            match bucket.get(&name.key(id), None).await {
                Err(RemoteError::Missing(_)) => {}
                bytes => bucket.put(&name.key_in(&dir), bytes?.into()).await?,
            }
        }
        if kept <= self.draft.start {
            self.clear();
        } else {
            self.replace(kept..end, &[]);
            self.draft.epochs.retain(|it| it.1 < kept);
            (self.draft.end, self.draft.clean_end) = (kept, self.draft.clean_end.min(kept));
        }
        Ok(first.map(|first| first..end))
    }

    /// Where `log` is to start, by its retention limits and by what an earlier leader has deleted.
    /// The log itself applies the limits to what it has locally.
    pub fn due_start(&self, log: &Log) -> Offset {
        let (config, now_ms) = (log.config(), self.bucket.runtime.expiry_clock_ms());
        let limits = RetentionLimits { ms: config.retention_ms, bytes: config.retention_bytes };
        let mut remaining_bytes = self.draft.bytes() + self.pending_bytes(log);
        let is_expired = |segment: &&Segment| {
            remaining_bytes -= u64::from(segment.bytes);
            segment.base.max(log.start_offset()) < log.local_start()
                && segment.end <= log.last_stable().offset
                && limits.allow_deletion(now_ms, segment.newest_ms, remaining_bytes)
        };
        let expired = self.draft.segments().take_while(is_expired).last();
        expired.map_or(self.draft.start, |it| it.end).min(log.high_watermark().offset)
    }

    pub fn raise_start(&mut self, start: Offset) {
        if start > self.draft.start {
            self.replace(Offset(0)..start, &[]);
            if start > self.draft.end {
                self.draft.epochs.clear();
            }
            (self.draft.start, self.draft.end) = (start, self.draft.end.max(start));
        }
    }

    /// An empty manifest stays, as a late request could otherwise bring an older one back.
    pub fn clear(&mut self) {
        self.replace(Offset(0)..self.draft.end, &[]);
        self.draft = Manifest::default();
    }

    pub async fn commit(&mut self) -> Result<(), RemoteError> {
        if !self.is_dirty {
            return Ok(());
        }
        let named = self.draft.pages.len().saturating_sub(1);
        for page in self.draft.pages[..named].iter_mut().filter(|it| it.version.is_none()) {
            let version = self.bucket.runtime.random();
            let key = page.name_as(version).key(self.partition);
            let outcome = self.bucket.put(&key, page.encode()).await;
            outcome.inspect_err(|_| self.sweep_at = Tick::default())?;
            Rc::make_mut(page).version = Some(version);
        }
        self.name.number += 1;
        self.bucket.put(&self.name.key(self.partition), self.draft.encode()).await?;
        let mut older = self.confirm().await?;
        older.retain(|it| *it < self.name && *it != self.fence());
        (self.old_manifests, self.is_dirty) = (older, false);
        Ok(())
    }

    /// Deletes what the last commit has left over, and now and then what a crash has.
    pub async fn collect_garbage(&mut self) -> Result<(), RemoteError> {
        assert!(!self.is_dirty, "it comes after a commit");
        let (bucket, id) = (&self.bucket, self.partition);
        if self.is_sweep_due() {
            let unnamed = |name: &str| ObjectName::parse(name).filter(|it| !self.draft.names(it));
            let orphans = bucket.list(&keys::objects(id), unnamed).await?;
            // Then none of them is a successor's, who puts its fence before any object.
            self.confirm().await?;
            (self.garbage, self.sweep_at) =
                (orphans, bucket.runtime.now() + bucket.config.sweep_interval());
        }
        let manifests = self.old_manifests.iter().map(|it| it.key(id));
        bucket.delete(manifests.chain(self.garbage.iter().map(|it| it.key(id)))).await?;
        (self.old_manifests, self.garbage) = Default::default();
        Ok(())
    }

    /// Without a manifest of its own, it cannot tell which objects a successor will name.
    fn is_sweep_due(&self) -> bool {
        self.name.number > 0 && self.sweep_at <= self.bucket.runtime.now()
    }

    fn fence(&self) -> ManifestName {
        ManifestName { number: 0, ..self.name }
    }

    /// Lists the manifests. Its own fence is gone if a successor or the topic's deletion has come.
    async fn confirm(&self) -> Result<Vec<ManifestName>, RemoteError> {
        let listed = self.objects().list_manifests().await?;
        let is_highest =
            listed.contains(&self.fence()) && listed.iter().all(|it| it.writer <= self.name.writer);
        let is_confirmed = is_highest || Bug::UnfencedManifest.is_planted();
        is_confirmed.then_some(listed).ok_or(RemoteError::Fenced)
    }

    fn replace(&mut self, offsets: Range<Offset>, new: &[Segment]) {
        let dropped = self.draft.replace(offsets, new, self.bucket.config.sizes.page_segments);
        self.garbage.extend(dropped);
        self.is_dirty = true;
    }

    fn objects(&self) -> Objects<'_> {
        Objects { bucket: &self.bucket, id: self.partition }
    }
}

//! Reads a partition's files as recovery would find them, and changes nothing.

use std::{
    collections::BTreeMap,
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use ringmill_core::{
    LeaderEpoch, Offset, PartitionId, TopicId,
    batch::{self, Batch, HEADER_BYTES, Inflater},
    runtime::{Access, DirEntry, Disk},
};

use super::{
    ShardCheckpoint,
    checkpoint::{self, Checkpoint},
    head::Head,
    state::Segment,
    torn,
};
use crate::{
    StorageError,
    directory::{self, DAMAGE_FILE, LOG, OFFSET_INDEX, TIME_INDEX, segment_file_name},
    window::Window,
};

const READ_BYTES: u64 = 2 << 20;
const MAX_INFLATED_BYTES: usize = 1 << 30;

/// A partition's directory, as it will be once an interrupted deletion or compaction is finished.
pub struct PartitionFiles {
    pub topic: Option<TopicId>,
    dir: PathBuf,
    /// By its final name, each file as it is now.
    files: BTreeMap<String, DirEntry>,
    head: Head,
    checkpoint: Option<Checkpoint>,
}

#[derive(Debug, Default)]
pub struct VerifyReport {
    pub offsets: Range<Offset>,
    pub records: u64,
    pub bytes: u64,
    /// The first fault of each file that has one.
    pub damage: Vec<StorageError>,
    /// The newest segment ends in a write that a crash interrupted. Recovery drops it.
    pub is_torn: bool,
}

/// What follows the last whole batch of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentEnd {
    Nothing,
    /// From this byte on.
    Padding(u64),
    Garbage(u64),
}

/// Passes each whole batch to `visit`, with its position. Nothing but its framing is checked.
pub async fn read_segment<E: From<io::Error>>(
    disk: &dyn Disk,
    path: &Path,
    mut visit: impl FnMut(u64, &Batch<'_>) -> Result<(), E>,
) -> Result<SegmentEnd, E> {
    let file = disk.open_direct(path, Access::Read).await?;
    let length = file.length().await?;
    let (mut window, mut position) = (Window::new(&*file, length, READ_BYTES), 0);
    while position < length {
        let header_bytes = HEADER_BYTES.min((length - position) as usize);
        let header = window.get(position, header_bytes).await?.unwrap_or_default();
        if header.iter().all(|&byte| byte == 0) {
            return Ok(SegmentEnd::Padding(position));
        }
        let size = batch::peek(header).map_or(0, |(size, _)| size);
        match Batch::first(window.get(position, size).await?.unwrap_or_default()) {
            Ok(batch) => visit(position, &batch)?,
            Err(_) => return Ok(SegmentEnd::Garbage(position)),
        }
        position += size as u64;
    }
    Ok(SegmentEnd::Nothing)
}

impl PartitionFiles {
    pub async fn open(disk: &dyn Disk, dir: &Path) -> Result<PartitionFiles, StorageError> {
        let entries = disk.list(dir).await?;
        let head = Head::find(disk, dir, &entries).await?;
        let mut files = BTreeMap::from_iter(entries.iter().map(|it| (it.name.clone(), it.clone())));
        let changes = head.unfinished(&entries).into_iter();
        let renamed = changes.filter_map(|(name, new_name)| files.remove(name).zip(new_name));
        let renamed = Vec::from_iter(renamed.map(|(entry, new_name)| (new_name, entry)));
        files.extend(renamed);
        let checkpoint = Checkpoint::read(disk, &dir.join(checkpoint::FILE)).await?;
        let topic = directory::read_identity(disk, dir).await?;
        Ok(PartitionFiles { topic, dir: dir.to_owned(), files, head, checkpoint })
    }

    /// Takes the later recovery point that a shard's checkpoint may have of this partition.
    pub fn advance_recovery_point(&mut self, id: PartitionId, shards: &ShardCheckpoint) {
        if let Some(own) = self.checkpoint.take() {
            self.checkpoint = shards.extended(id, &own).or(Some(own));
        }
    }

    /// Oldest first, each with its base offset.
    pub fn segments(&self) -> Vec<(Offset, PathBuf)> {
        let logs = self.files.iter().filter_map(|(name, entry)| {
            let (base_offset, extension) = directory::parse_segment_file_name(name)?;
            (extension == LOG).then(|| (base_offset, self.dir.join(&entry.name)))
        });
        logs.collect()
    }

    /// Reads every record, and compares the indexes and the checkpoint with them.
    pub async fn verify(mut self, disk: &dyn Disk) -> VerifyReport {
        let segments = self.segments();
        let first = segments.first().map(|segment| segment.0);
        let recovery_point = self.checkpoint.as_ref().map(|it| it.end_offset).unwrap_or_default();
        let checkpoint = self.checkpoint.take().and_then(|it| it.under(&self.head, first));
        let known = checkpoint.map(|it| it.segments).unwrap_or_default();
        let mut known = BTreeMap::from_iter(known.into_iter().map(|it| (it.base_offset, it)));

        let start = first.unwrap_or_default();
        let mut found = VerifyReport { offsets: start..start, ..VerifyReport::default() };
        if known.is_empty() && first.is_some() {
            found
                .damage
                .extend(directory::check_oldest_segment(&self.dir, self.files.keys()).err());
        }
        let mut verifier = Verifier { epoch: None, inflater: Inflater::new(MAX_INFLATED_BYTES) };
        let mut follows = true;
        for (index, (base_offset, path)) in segments.iter().enumerate() {
            if follows && *base_offset != found.offsets.end {
                let reason = format!("the segment before it ends at offset {}", found.offsets.end);
                found.damage.push(StorageError::damaged(path, reason));
            }
            found.offsets.end = *base_offset;
            let is_newest = index + 1 == segments.len();
            let mut indexes = self.indexes(disk, known.remove(base_offset), &mut found).await;
            let fault = verifier.segment(disk, path, is_newest, &mut indexes, &mut found).await;
            follows = fault.is_none();
            let may_be_torn = is_newest && found.offsets.end >= recovery_point;
            match fault {
                Some(Fault::Padding(_)) if may_be_torn => {}
                Some(Fault::Batch(position, _))
                    if may_be_torn
                        && is_incomplete(disk, path, (position, found.offsets.end))
                            .await
                            .unwrap_or(false) =>
                {
                    found.is_torn = true
                }
                Some(fault) => found.damage.push(fault.in_segment(path, found.offsets.end)),
                None if is_newest && !may_be_torn => {
                    let reason =
                        format!("it was fsynced up to offset {recovery_point}, and ends before");
                    found.damage.push(StorageError::damaged(path, reason));
                }
                None => found.damage.extend(indexes.iter().filter_map(IndexCheck::mismatch)),
            }
        }
        let missing = known.keys().map(|&base| self.dir.join(segment_file_name(base, LOG)));
        found.damage.extend(missing.map(|path| StorageError::damaged(path, "it is missing")));
        if self.topic.is_none() && found.bytes > 0 {
            found.damage.push(StorageError::damaged(&self.dir, "it does not name its topic"));
        }
        if self.files.contains_key(DAMAGE_FILE) {
            let reason = format!("a broker has found it so, and says why in {DAMAGE_FILE}");
            found.damage.push(StorageError::damaged(&self.dir, reason));
        }
        found.offsets.start = start.max(self.head.bounds.start).min(found.offsets.end);
        found
    }

    /// The entries that the checkpoint covers. Recovery rebuilds any others.
    async fn indexes(
        &self,
        disk: &dyn Disk,
        segment: Option<Segment>,
        found: &mut VerifyReport,
    ) -> Vec<IndexCheck> {
        let Some(Segment { base_offset, offset_index, time_index, .. }) = segment else {
            return Vec::new();
        };
        let mut checks = Vec::new();
        for (extension, bytes) in
            [(OFFSET_INDEX, offset_index.unwritten().0), (TIME_INDEX, time_index.unwritten().0)]
        {
            let Some(file) = self.files.get(&segment_file_name(base_offset, extension)) else {
                continue;
            };
            let path = self.dir.join(&file.name);
            match disk.read(&path, 0..bytes).await {
                Ok(entries) if entries.len() as u64 == bytes => {
                    checks.push(IndexCheck { path, extension, base_offset, entries, matched: 0 })
                }
                Ok(_) => {}
                Err(error) => found.damage.push(error.into()),
            }
        }
        checks
    }
}

async fn is_incomplete(disk: &dyn Disk, path: &Path, at: (u64, Offset)) -> io::Result<bool> {
    let file = disk.open_direct(path, Access::Read).await?;
    let length = file.length().await?;
    let bad_batch =
        torn::classify(&mut Window::new(&*file, length, READ_BYTES), length, at).await?;
    Ok(bad_batch != torn::BadBatch::Damaged)
}

enum Fault {
    Batch(u64, &'static str),
    Padding(u64),
    Io(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Fault {
        Fault::Io(error)
    }
}

impl Fault {
    fn in_segment(self, path: &Path, offset: Offset) -> StorageError {
        let (position, problem) = match self {
            Fault::Batch(position, problem) => (position, problem),
            Fault::Padding(position) => (position, "is blank"),
            Fault::Io(error) => return error.into(),
        };
        StorageError::damaged(
            path,
            format!("the batch at byte {position}, offset {offset}, {problem}"),
        )
    }
}

struct Verifier {
    epoch: Option<LeaderEpoch>,
    inflater: Inflater,
}

impl Verifier {
    /// Counts the batches up to the first that is bad.
    async fn segment(
        &mut self,
        disk: &dyn Disk,
        path: &Path,
        is_newest: bool,
        indexes: &mut [IndexCheck],
        found: &mut VerifyReport,
    ) -> Option<Fault> {
        let visit = |position, batch: &Batch<'_>| {
            self.check(batch, found.offsets.end, is_newest)
                .map_err(|it| Fault::Batch(position, it))?;
            indexes.iter_mut().for_each(|index| index.pass(position, batch));
            found.offsets.end = batch.end_offset();
            found.records += if batch.is_control() { 0 } else { batch.record_count() as u64 };
            found.bytes += batch.size() as u64;
            Ok(())
        };
        match read_segment(disk, path, visit).await {
            Ok(SegmentEnd::Nothing) => None,
            Ok(SegmentEnd::Padding(position)) => Some(Fault::Padding(position)),
            Ok(SegmentEnd::Garbage(position)) => Some(Fault::Batch(position, "is not whole")),
            Err(fault) => Some(fault),
        }
    }

    fn check(
        &mut self,
        batch: &Batch<'_>,
        next: Offset,
        is_newest: bool,
    ) -> Result<(), &'static str> {
        // Compaction leaves gaps, but never in the newest segment.
        let is_in_order = batch.base_offset() == next || batch.base_offset() > next && !is_newest;
        if !batch.crc_matches() {
            return Err("does not match its CRC");
        } else if !is_in_order || batch.end_offset() <= batch.base_offset() {
            return Err("has offsets that are out of order");
        } else if Some(batch.leader_epoch()) < self.epoch {
            return Err("has an earlier leader epoch than the one before");
        }
        let mut records = batch.records(&mut self.inflater).or(Err("cannot be decompressed"))?;
        records.try_for_each(|record| record.map(drop)).or(Err("has malformed records"))?;
        self.epoch = Some(batch.leader_epoch());
        Ok(())
    }
}

/// Each entry of an index stands for one batch, in the batches' order.
struct IndexCheck {
    path: PathBuf,
    extension: &'static str,
    base_offset: Offset,
    entries: Vec<u8>,
    /// In bytes.
    matched: usize,
}

impl IndexCheck {
    fn pass(&mut self, position: u64, batch: &Batch<'_>) {
        let last_offset = ((batch.end_offset().0 - 1 - self.base_offset.0) as u32).to_be_bytes();
        let (key, value): (&[u8], _) = match self.extension {
            OFFSET_INDEX => (&last_offset, (position as u32).to_be_bytes()),
            _ => (&batch.max_timestamp().to_be_bytes(), last_offset),
        };
        let rest = self.entries[self.matched..].strip_prefix(key);
        if rest.is_some_and(|rest| rest.starts_with(&value)) {
            self.matched += key.len() + value.len();
        }
    }

    fn mismatch(&self) -> Option<StorageError> {
        let at = self.matched;
        let reason = format!("its entry at byte {at} fits no batch; remove it to have it rebuilt");
        (at < self.entries.len()).then(|| StorageError::damaged(&self.path, reason))
    }
}

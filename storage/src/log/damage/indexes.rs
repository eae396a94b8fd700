//! Indexes have no checksum, so they are compared with the batches that they were derived from.
//! The checkpoint, which has one, says how many entries each must have.

use std::collections::{BTreeMap, BTreeSet};

use ringmill_core::{Offset, ProducerId, batch::Batch, runtime::is_shortage};

use super::{
    check_change,
    scan::{Scan, Step},
};
use crate::{
    AbortedTxn, Log, LogConfig, OffsetPosition, ReadError,
    directory::{ABORT_INDEX, OFFSET_INDEX, TIME_INDEX},
    log::{
        abort_checksums::reset_abort_checksums, aborts, head, index::ENTRIES_PER_READ,
        reader::batch_start, segments::Cursor, state::Segment,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IndexKind {
    Offsets,
    Times,
    Aborts,
}

impl IndexKind {
    pub const ALL: [IndexKind; 3] = [IndexKind::Offsets, IndexKind::Times, IndexKind::Aborts];

    pub fn extension(self) -> &'static str {
        match self {
            IndexKind::Offsets => OFFSET_INDEX,
            IndexKind::Times => TIME_INDEX,
            IndexKind::Aborts => ABORT_INDEX,
        }
    }

    fn entry_bytes(self) -> usize {
        match self {
            IndexKind::Offsets => 8,
            IndexKind::Times => 12,
            IndexKind::Aborts => aborts::ENTRY_BYTES,
        }
    }

    /// Of the entries that are in the file.
    pub fn written_bytes(self, segment: &Segment) -> u64 {
        match self {
            IndexKind::Offsets => segment.offset_index.unwritten().0,
            IndexKind::Times => segment.time_index.unwritten().0,
            IndexKind::Aborts => segment.aborts.entries.unwritten().0,
        }
    }
}

/// Each entry of an index stands for one batch, in the batches' order.
struct Entries {
    kind: IndexKind,
    bytes: u64,
    matched: u64,
    /// What has been read from `matched` on.
    page: bytes::Bytes,
    is_incomplete: bool,
}

impl Entries {
    fn new(kind: IndexKind, scan: &Scan<'_>) -> Entries {
        let bytes = scan.index_bytes[kind as usize];
        Entries { kind, bytes, matched: 0, page: Default::default(), is_incomplete: false }
    }

    /// Goes on to the next entry if this one `fits`.
    async fn pass(
        &mut self,
        scan: &Scan<'_>,
        fits: impl Fn(&[u8]) -> bool,
    ) -> Result<(), ReadError> {
        let size = self.kind.entry_bytes();
        if self.page.is_empty() && self.matched < self.bytes && !self.is_incomplete {
            let length = (self.bytes - self.matched).min(u64::from(ENTRIES_PER_READ) * size as u64);
            let _files = scan.begin_read(length).await?;
            let (disk, path) = (scan.log.shared.runtime.disk(), scan.path(self.kind.extension()));
            match disk.read(&path, self.matched..self.matched + length).await {
                Ok(page) if page.len() as u64 == length => self.page = page.into(),
                Err(error) if is_shortage(&error) => return Err(error.into()),
                _ => self.is_incomplete = true,
            }
            scan.check_current()?;
        }
        if self.page.get(..size).is_some_and(fits) {
            self.page = self.page.slice(size..);
            self.matched += size as u64;
        }
        Ok(())
    }
}

pub struct IndexChecks {
    offsets: Entries,
    times: Entries,
    aborts: Option<(Entries, Transactions)>,
}

impl IndexChecks {
    pub async fn new(scan: &Scan<'_>) -> Result<IndexChecks, ReadError> {
        let [offsets, times, aborts] = IndexKind::ALL.map(|kind| Entries::new(kind, scan));
        let transactions = if aborts.bytes > 0 { Transactions::before(scan).await? } else { None };
        Ok(IndexChecks { offsets, times, aborts: transactions.map(|it| (aborts, it)) })
    }

    pub async fn pass(
        &mut self,
        scan: &Scan<'_>,
        byte: u64,
        batch: &Batch<'_>,
    ) -> Result<(), ReadError> {
        let last = ((batch.end_offset().0 - 1 - scan.span.base_offset.0) as u32).to_be_bytes();
        let (byte, time) = ((byte as u32).to_be_bytes(), batch.max_timestamp().to_be_bytes());
        self.offsets.pass(scan, |entry| entry.split_at(4) == (&last, &byte)).await?;
        self.times.pass(scan, |entry| entry.split_at(8) == (&time, &last)).await?;
        if let Some((entries, transactions)) = &mut self.aborts
            && let Some(abort) = transactions.pass(batch)
        {
            entries.pass(scan, |entry| abort.fits(entry)).await?;
        }
        Ok(())
    }

    pub fn mismatches(self) -> Vec<IndexKind> {
        let all = [self.offsets, self.times].into_iter().chain(self.aborts.map(|it| it.0));
        all.filter(|it| it.matched < it.bytes).map(|it| it.kind).collect()
    }
}

/// Follows the transactions that a segment's index of aborted ones can name.
struct Transactions {
    open: BTreeMap<ProducerId, Offset>,
    /// Set if one began before this, where its records have since been deleted or compacted.
    known_from: Option<Offset>,
    /// With `known_from`, the producers that have had a marker since.
    ended: BTreeSet<ProducerId>,
}

/// The entry that a marker calls for.
struct Abort {
    entry: AbortedTxn,
    /// It may have begun before this.
    known_from: Option<Offset>,
}

impl Transactions {
    /// Reads the earlier segments from where the oldest of them began. `None` if that meets damage.
    async fn before(scan: &Scan<'_>) -> Result<Option<Transactions>, ReadError> {
        let (log, base) = (scan.log, scan.span.base_offset);
        let files = scan.begin_read(0).await?;
        let oldest = log.segments.state().segment_of(base).aborts.span_start;
        let known_from = log.first_offset().max(log.compacted_end());
        let mut transactions = Transactions {
            open: BTreeMap::new(),
            known_from: (oldest < known_from).then_some(known_from),
            ended: BTreeSet::new(),
        };
        let mut at = Cursor { offset: oldest.max(known_from), byte: 0 };
        if at.offset < base {
            let Ok(start) = batch_start(log, at.offset).await else { return Ok(None) };
            at = start;
        }
        drop(files);
        while at.offset < base {
            let mut earlier = Scan::new(log, at.offset, scan.throttler)?;
            if earlier.span.has_gaps {
                return Err(ReadError::OutOfRange);
            }
            earlier.seek(at);
            while let Some(step) = earlier.next().await? {
                let Step::Batch(_, bytes) = step else { return Ok(None) };
                transactions.pass(&Batch::first(&bytes).expect("it is intact"));
            }
            at = Cursor { offset: earlier.span.end_offset, byte: 0 };
        }
        Ok(Some(transactions))
    }

    fn pass(&mut self, batch: &Batch<'_>) -> Option<Abort> {
        let (producer, offset) = (batch.producer()?.id, batch.base_offset());
        if !batch.is_control() {
            if batch.is_transactional() && batch.record_count() > 0 {
                self.open.entry(producer).or_insert(offset);
            }
            return None;
        }
        let first = self.open.remove(&producer);
        let known_from = self.known_from.filter(|_| self.ended.insert(producer));
        if batch.marker()?.commits || first.is_none() && known_from.is_none() {
            return None;
        }
        let entry = AbortedTxn {
            producer,
            first_offset: first.unwrap_or(offset),
            marker_offset: offset,
            stable_offset: self.open.values().copied().min().unwrap_or(offset + 1),
        };
        Some(Abort { entry, known_from })
    }
}

impl Abort {
    fn fits(&self, entry: &[u8]) -> bool {
        let bytes = entry.try_into().expect("it is one entry");
        let (found, due) = (AbortedTxn::decode(bytes), self.entry);
        let is_older = |known_from| (Offset(0)..known_from).contains(&found.first_offset);
        found.encode() == *bytes
            && (found.producer, found.marker_offset) == (due.producer, due.marker_offset)
            && (found.first_offset == due.first_offset || self.known_from.is_some_and(is_older))
            // A transaction that was not followed may have lowered it, which only makes a search
            // longer.
            && found.stable_offset <= due.stable_offset
    }
}

/// Replaces the index of the segment that holds `offset`, and says whether it could.
pub async fn rebuild(log: &Log, offset: Offset, kind: IndexKind) -> Result<bool, ReadError> {
    let mut scan = Scan::flushed(log, offset).await?;
    scan.check_current()?;
    let bytes = scan.index_bytes[kind as usize];
    let entries = match kind {
        IndexKind::Aborts => derive_aborts(&mut scan, bytes as usize).await?,
        _ => derive_sparse(&mut scan, kind, bytes as usize).await?,
    };
    let Some(entries) = entries else {
        // The index was checked with all batches intact, so this damage is new.
        return Err(ReadError::OutOfRange);
    };
    let _writer = log.flusher.lock().await;
    let _files = log.exclude_readers().await;
    scan.check_current()?;
    if kind.written_bytes(log.segments.state().segment_of(offset)) != bytes {
        return Err(ReadError::OutOfRange);
    } else if entries.len() as u64 != bytes {
        return Ok(false);
    }
    // A start removes what a crash leaves of it, as no compaction has committed this name.
    let staging = scan.path(&head::rewritten(&format!("{}.rebuilt", kind.extension()), 0));
    let disk = log.shared.runtime.disk();
    let replacing = async {
        disk.write_end(&staging, 0, entries.clone()).await?;
        disk.rename(&staging, &scan.path(kind.extension())).await?;
        if kind == IndexKind::Aborts {
            reset_abort_checksums(log, scan.span.base_offset, &entries).await?;
        }
        disk.sync_dir(log.dir()).await
    };
    check_change(log, replacing.await)
}

async fn derive_sparse(
    scan: &mut Scan<'_>,
    kind: IndexKind,
    bytes: usize,
) -> Result<Option<Vec<u8>>, ReadError> {
    fn entries(segment: &Segment, kind: IndexKind) -> &[u8] {
        match kind {
            IndexKind::Offsets => segment.offset_index.unwritten().1,
            _ => segment.time_index.unwritten().1,
        }
    }
    let (start, config) = (scan.at, scan.log.config());
    // If `index.interval.bytes` has been raised since, it gives too few entries.
    for config in [config, LogConfig { index_interval_bytes: 0, ..config }] {
        let mut segment =
            Segment::starting_at(OffsetPosition { offset: start.offset, position: 0 });
        scan.seek(start);
        while entries(&segment, kind).len() < bytes
            && let Some(step) = scan.next().await?
        {
            let Step::Batch(_, batch) = step else { return Ok(None) };
            segment.replay(&Batch::first(&batch).expect("it is intact"), &config, 0);
        }
        segment.index_max_timestamp();
        if let Some(entries) = entries(&segment, kind).get(..bytes) {
            return Ok(Some(entries.to_vec()));
        }
    }
    Ok(Some(Vec::new()))
}

async fn derive_aborts(scan: &mut Scan<'_>, bytes: usize) -> Result<Option<Vec<u8>>, ReadError> {
    let end = {
        let state = scan.log.segments.state();
        let aborts = &state.segment_of(scan.span.base_offset).aborts;
        aborts
            .entries
            .parts()
            .1
            .first()
            .map_or(aborts.span_end, |it| AbortedTxn::decode(it).marker_offset)
    };
    let Some(mut transactions) = Transactions::before(scan).await? else {
        return Ok(Some(Vec::new()));
    };
    let mut entries = Vec::new();
    while scan.at.offset < end
        && let Some(step) = scan.next().await?
    {
        let Step::Batch(_, batch) = step else { return Ok(None) };
        let abort = transactions.pass(&Batch::first(&batch).expect("it is intact"));
        entries.extend(abort.map(|it| it.entry));
    }
    // An entry of a transaction that has no records left hides nothing, and only makes up the
    // count.
    let mut surplus = entries.len().saturating_sub(bytes / aborts::ENTRY_BYTES);
    entries.retain(|entry| {
        let is_dropped = surplus > 0 && entry.first_offset == entry.marker_offset;
        surplus -= usize::from(is_dropped);
        !is_dropped
    });
    Ok(Some(entries.into_iter().flat_map(AbortedTxn::encode).collect()))
}

//! Finds the damage in an open log, and repairs it in place.
//!
//! | File | Holds |
//! |---|---|
//! | `scan` | the walk over a segment's file, which tells intact batches from damaged ranges |
//! | `indexes` | checking the indexes against the batches, and rebuilding them |
//! | `patch` | which batches of another replica belong in a damaged range, and writing them |
//! | `closed` | reading the files of a log that is not open, for another replica's repair |

mod closed;
mod indexes;
mod patch;
mod scan;

use std::{cell::RefCell, collections::BTreeMap, io, ops::Range};

use bytes::Bytes;
use ringmill_core::{Offset, batch::Batch, runtime::is_shortage};

pub(super) use self::indexes::{IndexKind, rebuild as rebuild_index};
pub(crate) use self::{closed::read_closed, scan::Throttler};
use self::{
    indexes::IndexChecks,
    patch::Patch,
    scan::{Scan, Step},
};
use super::{Log, abort_checksums::abort_checksums_differ, segments::Cursor};
use crate::{ReadError, directory::LOG};

/// By the base offsets of segments. `None` is one in which a read has failed, for a cause that has
/// yet to be found.
#[derive(Default)]
pub struct KnownDamage(RefCell<BTreeMap<Offset, Option<SegmentDamage>>>);

/// What is wrong with one segment.
#[derive(Clone, Default)]
struct SegmentDamage {
    /// The bytes mean nothing once the segment has been compacted again.
    generation: u64,
    ranges: Vec<Range<Cursor>>,
    indexes: Vec<IndexKind>,
}

impl SegmentDamage {
    fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.indexes.is_empty()
    }
}

impl KnownDamage {
    pub fn is_damaged(&self, log: &Log) -> bool {
        self.0.borrow().range(log.first_offset()..).next().is_some()
    }

    pub fn is_damaged_past_watermark(&self, log: &Log) -> bool {
        let (damage, watermark) = (self.0.borrow(), log.high_watermark().offset);
        damage.values().flatten().flat_map(|it| &it.ranges).any(|it| it.end.offset > watermark)
    }

    pub async fn repair(
        &self,
        log: &Log,
        copies: usize,
        mut read: impl AsyncFnMut(usize, Offset) -> Bytes,
    ) -> bool {
        let (bases, mut is_left) = (Vec::from_iter(self.0.borrow().keys().copied()), false);
        for base in bases {
            let outcome = self.repair_segment(log, base, copies, &mut read).await;
            self.0.borrow_mut().remove(&base);
            match outcome {
                Ok((_, left)) if left.is_empty() => {}
                Ok((base, left)) => {
                    self.0.borrow_mut().insert(base, Some(left));
                    is_left = true;
                }
                // It has changed meanwhile, or the host lacks a descriptor.
                Err(_) => self.suspect(log, base),
            }
        }
        is_left && log.availability().is_ok()
    }

    /// Checks the segment that holds `offset`, and its indexes. Damage is noted, and is an error.
    pub async fn scrub(
        &self,
        log: &Log,
        offset: Offset,
        throttler: &Throttler,
    ) -> Result<(), ReadError> {
        let mut scan = Scan::new(log, offset, Some(throttler))?;
        let found = examine(&mut scan).await?;
        if found.is_empty() {
            return Ok(());
        }
        let base = scan.span.base_offset;
        let first = found.ranges.first().map_or(base, |range| range.start.offset);
        self.suspect(log, base);
        self.0.borrow_mut().insert(base, Some(found));
        Err(ReadError::Damaged(first))
    }

    /// Checks the segments before `end` that have aborted transactions. A compaction that went by a
    /// damaged index of those would remove committed records, or keep aborted ones, for good.
    pub async fn scrub_aborts(
        &self,
        log: &Log,
        end: Offset,
        throttler: &Throttler,
    ) -> Result<(), ReadError> {
        let bases = {
            let state = log.segments.state();
            let with_aborts = state.segments.iter().filter(|it| it.aborts.entries.size() > 0);
            Vec::from_iter(
                with_aborts.filter(|it| it.aborts.span_start < end).map(|it| it.base_offset),
            )
        };
        for base in bases {
            self.scrub(log, base, throttler).await?;
        }
        Ok(())
    }

    pub fn damaged_segments(&self, log: &Log) -> Vec<Offset> {
        self.0.borrow().range(log.first_offset()..).map(|(&base, _)| base).collect()
    }

    /// Has the next repair examine the segment that holds `offset`, unless that is known to be bad.
    pub fn suspect(&self, log: &Log, offset: Offset) {
        if offset < log.first_offset() {
            return;
        }
        let (base, mut damage) = (log.span_of(offset).base_offset, self.0.borrow_mut());
        let is_new = !damage.contains_key(&base);
        let holds =
            |range: &Range<Cursor>| (range.start.offset..range.end.offset).contains(&offset);
        damage.entry(base).or_default().take_if(|known| !known.ranges.iter().any(holds));
        log.shared.damage.report(log.id, is_new);
    }

    /// For a read that gets by without what it could not read, or fails in another segment.
    pub fn note_unreadable(&self, log: &Log, offset: Offset, error: &io::Error) {
        if !is_shortage(error) && !self.is_damaged(log) {
            self.suspect(log, offset);
        }
    }

    /// Gives the segment's present base offset, and what is still wrong with it.
    async fn repair_segment(
        &self,
        log: &Log,
        base: Offset,
        copies: usize,
        read: &mut impl AsyncFnMut(usize, Offset) -> Bytes,
    ) -> Result<(Offset, SegmentDamage), ReadError> {
        let mut scan = Scan::flushed(log, base).await?;
        let known = self.0.borrow().get(&base).cloned().flatten();
        let known = known.filter(|it| it.generation == scan.generation || !scan.span.has_gaps);
        let found = match known {
            // A read may have failed only once, or an operator have restored the file.
            Some(known) => {
                SegmentDamage { ranges: confirm(&mut scan, &known.ranges).await?, ..known }
            }
            None => examine(&mut scan).await?,
        };
        let mut left = SegmentDamage { generation: scan.generation, ..SegmentDamage::default() };
        for range in &found.ranges {
            Patch::new(&mut scan, range.clone()).fill(copies, read).await?;
            let rest = confirm(&mut scan, std::slice::from_ref(range)).await?;
            if rest.is_empty() {
                let (first, last) = (range.start.offset, range.end.offset.0 - 1);
                note_repair(log, format_args!("offsets {first} to {last} of {:?}", scan.path(LOG)));
            }
            left.ranges.extend(rest);
        }
        for &kind in &found.indexes {
            match indexes::rebuild(log, base, kind).await? {
                true => note_repair(log, format_args!("{:?}", scan.path(kind.extension()))),
                false => left.indexes.push(kind),
            }
        }
        // A descriptor in the cache may be that of a file which has since been replaced.
        log.shared.files.close(log.id, &[scan.span.base_offset]).await;
        Ok((scan.span.base_offset, left))
    }
}

fn note_repair(log: &Log, what: std::fmt::Arguments<'_>) {
    tracing::warn!("repaired {what}");
    log.shared.activity.borrow_mut().repairs += 1;
    log.reader.note_repair();
    log.cleaner.note_repair();
}

/// Says whether a repair's change to a file was made. It fails if a later attempt may do better.
fn check_change(log: &Log, outcome: io::Result<()>) -> Result<bool, ReadError> {
    match outcome {
        Ok(()) => Ok(true),
        Err(error) if is_shortage(&error) => Err(error.into()),
        Err(error) => {
            tracing::warn!("cannot repair {:?}: {error}", log.dir());
            log.shared.health.note_failed_change(&error);
            Ok(log.availability().map(|()| false)?)
        }
    }
}

/// Reads the whole segment. Its indexes can be checked only if all its batches are intact.
async fn examine(scan: &mut Scan<'_>) -> Result<SegmentDamage, ReadError> {
    let mut found = SegmentDamage { generation: scan.generation, ..SegmentDamage::default() };
    let mut indexes = IndexChecks::new(scan).await?;
    while let Some(step) = scan.next().await? {
        match step {
            Step::Batch(..) if !found.ranges.is_empty() => {}
            Step::Batch(byte, bytes) => {
                indexes.pass(scan, byte, &Batch::first(&bytes).expect("it is intact")).await?
            }
            Step::Damage(range) => {
                let Range { start, end } = range;
                tracing::error!(
                    "{:?} is damaged from byte {} to {}, at offsets {} to {}",
                    scan.path(LOG),
                    start.byte,
                    end.byte,
                    start.offset,
                    end.offset.0 - 1
                );
                found.ranges.push(range);
            }
        }
    }
    if found.ranges.is_empty() {
        found.indexes = indexes.mismatches();
    }
    if found.ranges.is_empty()
        && scan.index_bytes[IndexKind::Aborts as usize] > 0
        && !found.indexes.contains(&IndexKind::Aborts)
    {
        let _files = scan.begin_read(scan.index_bytes[IndexKind::Aborts as usize]).await?;
        if abort_checksums_differ(scan.log, scan.span.base_offset).await? {
            found.indexes.push(IndexKind::Aborts);
        }
        scan.check_current()?;
    }
    for kind in &found.indexes {
        tracing::error!("{:?} is damaged", scan.path(kind.extension()));
    }
    Ok(found)
}

/// What the disk now gives as damaged, within `ranges`.
async fn confirm(
    scan: &mut Scan<'_>,
    ranges: &[Range<Cursor>],
) -> Result<Vec<Range<Cursor>>, ReadError> {
    let mut confirmed = Vec::new();
    scan.forget_reads();
    for range in ranges {
        scan.seek(range.start);
        while scan.at.byte < range.end.byte
            && let Some(step) = scan.next().await?
        {
            if let Step::Damage(range) = step {
                confirmed.push(range);
            }
        }
    }
    Ok(confirmed)
}

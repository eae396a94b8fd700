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
pub(crate) use self::{closed::read_closed, scan::Pace};
use self::{
    indexes::IndexChecks,
    patch::Patch,
    scan::{Scan, Step},
};
use super::{Log, ReadError, cold::Cursor};
use crate::directory::LOG;

/// By the base offsets of segments. `None` is one in which a read has failed, for a cause that has
/// yet to be found.
#[derive(Default)]
pub struct KnownDamage(RefCell<BTreeMap<Offset, Option<Findings>>>);

/// What is wrong with one segment.
#[derive(Clone, Default)]
struct Findings {
    /// The bytes mean nothing once the segment has been compacted again.
    generation: u64,
    ranges: Vec<Range<Cursor>>,
    indexes: Vec<IndexKind>,
}

impl Findings {
    fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.indexes.is_empty()
    }
}

impl Log {
    /// Whether a read or the scrubber has met damage in a part that the log still has.
    pub fn is_damaged(&self) -> bool {
        self.damage.0.borrow().range(self.first_offset()..).next().is_some()
    }

    pub fn is_damaged_past_watermark(&self) -> bool {
        let (damage, watermark) = (self.damage.0.borrow(), self.high_watermark().offset);
        damage.values().flatten().flat_map(|it| &it.ranges).any(|it| it.end.offset > watermark)
    }

    /// Rebuilds damaged indexes, and overwrites damaged batches with the same ones from elsewhere.
    /// Says whether damage is left that this could not repair. Do not drop the future.
    ///
    /// `read` gives whole batches from an offset on, or none, out of one of a number of `copies`.
    pub async fn repair(
        &self,
        copies: usize,
        mut read: impl AsyncFnMut(usize, Offset) -> Bytes,
    ) -> bool {
        let (bases, mut is_left) = (Vec::from_iter(self.damage.0.borrow().keys().copied()), false);
        for base in bases {
            let outcome = self.repair_segment(base, copies, &mut read).await;
            self.damage.0.borrow_mut().remove(&base);
            match outcome {
                Ok((_, left)) if left.is_empty() => {}
                Ok((base, left)) => {
                    self.damage.0.borrow_mut().insert(base, Some(left));
                    is_left = true;
                }
                // It has changed meanwhile, or the host lacks a descriptor.
                Err(_) => self.suspect(base),
            }
        }
        is_left && self.availability().is_ok()
    }

    /// Checks the segment that holds `offset`, and its indexes. Damage is noted, and is an error.
    pub(crate) async fn scrub(&self, offset: Offset, pace: &Pace) -> Result<(), ReadError> {
        let mut scan = Scan::new(self, offset, Some(pace))?;
        let found = examine(&mut scan).await?;
        if found.is_empty() {
            return Ok(());
        }
        let base = scan.span.base_offset;
        let first = found.ranges.first().map_or(base, |range| range.start.offset);
        self.suspect(base);
        self.damage.0.borrow_mut().insert(base, Some(found));
        Err(ReadError::Damaged(first))
    }

    /// Checks the segments before `end` that have aborted transactions. A compaction that went by a
    /// damaged index of those would remove committed records, or keep aborted ones, for good.
    pub(super) async fn scrub_aborts(&self, end: Offset, pace: &Pace) -> Result<(), ReadError> {
        let bases = {
            let state = self.state.borrow();
            let with_aborts = state.segments.iter().filter(|it| it.aborts.entries.size() > 0);
            Vec::from_iter(
                with_aborts.filter(|it| it.aborts.span_start < end).map(|it| it.base_offset),
            )
        };
        for base in bases {
            self.scrub(base, pace).await?;
        }
        Ok(())
    }

    pub(crate) fn segment_end(&self, offset: Offset) -> Offset {
        self.span_of(offset).end_offset
    }

    pub(crate) fn damaged_segments(&self) -> Vec<Offset> {
        self.damage.0.borrow().range(self.first_offset()..).map(|(&base, _)| base).collect()
    }

    /// Has the next repair examine the segment that holds `offset`, unless that is known to be bad.
    pub(crate) fn suspect(&self, offset: Offset) {
        if offset < self.first_offset() {
            return;
        }
        let (base, mut damage) = (self.span_of(offset).base_offset, self.damage.0.borrow_mut());
        let is_new = !damage.contains_key(&base);
        let holds =
            |range: &Range<Cursor>| (range.start.offset..range.end.offset).contains(&offset);
        damage.entry(base).or_default().take_if(|known| !known.ranges.iter().any(holds));
        self.shared.note_damage(self.id, is_new);
    }

    /// For a read that gets by without what it could not read, or fails in another segment.
    pub(super) fn note_unreadable(&self, offset: Offset, error: &io::Error) {
        if !is_shortage(error) && !self.is_damaged() {
            self.suspect(offset);
        }
    }

    /// Gives the segment's present base offset, and what is still wrong with it.
    async fn repair_segment(
        &self,
        base: Offset,
        copies: usize,
        read: &mut impl AsyncFnMut(usize, Offset) -> Bytes,
    ) -> Result<(Offset, Findings), ReadError> {
        let mut scan = Scan::flushed(self, base).await?;
        let known = self.damage.0.borrow().get(&base).cloned().flatten();
        let known = known.filter(|it| it.generation == scan.generation || !scan.span.has_gaps);
        let found = match known {
            // A read may have failed only once, or an operator have restored the file.
            Some(known) => Findings { ranges: confirm(&mut scan, &known.ranges).await?, ..known },
            None => examine(&mut scan).await?,
        };
        let mut left = Findings { generation: scan.generation, ..Findings::default() };
        for range in &found.ranges {
            Patch::new(&mut scan, range.clone()).fill(copies, read).await?;
            let rest = confirm(&mut scan, std::slice::from_ref(range)).await?;
            if rest.is_empty() {
                let (first, last) = (range.start.offset, range.end.offset.0 - 1);
                self.note_repair(format_args!("offsets {first} to {last} of {:?}", scan.path(LOG)));
            }
            left.ranges.extend(rest);
        }
        for &kind in &found.indexes {
            match indexes::rebuild(self, base, kind).await? {
                true => self.note_repair(format_args!("{:?}", scan.path(kind.extension()))),
                false => left.indexes.push(kind),
            }
        }
        // A descriptor in the cache may be that of a file which has since been replaced.
        self.shared.files.close(self.id, &[scan.span.base_offset]).await;
        Ok((scan.span.base_offset, left))
    }

    fn note_repair(&self, what: std::fmt::Arguments<'_>) {
        tracing::warn!("repaired {what}");
        self.shared.activity.borrow_mut().repairs += 1;
        self.reported_read_error.set(false);
        self.compaction_failed_at.set(None);
    }

    /// Says whether a repair's change to a file was made. It fails if a later attempt may do better.
    fn judge_change(&self, outcome: io::Result<()>) -> Result<bool, ReadError> {
        match outcome {
            Ok(()) => Ok(true),
            Err(error) if is_shortage(&error) => Err(error.into()),
            Err(error) => {
                tracing::warn!("cannot repair {:?}: {error}", self.dir);
                self.shared.note_failed_change(&error);
                Ok(self.availability().map(|()| false)?)
            }
        }
    }
}

/// Reads the whole segment. Its indexes can be judged only if all its batches are intact.
async fn examine(scan: &mut Scan<'_>) -> Result<Findings, ReadError> {
    let mut found = Findings { generation: scan.generation, ..Findings::default() };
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
        if scan.log.abort_checksums_differ(scan.span.base_offset).await? {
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

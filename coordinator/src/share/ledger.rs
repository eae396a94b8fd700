//! The stored state of one share partition: the records before some offset that are not finished.
//!
//! They are kept by page. The *head* record has the newest pages, so a group that keeps up writes
//! one small record under one key. An older page has a record of its own while any of it is
//! unfinished. So a write costs what it changes, and compaction leaves only the present state.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use bytes::BufMut;
use ringmill_net::{
    decode::DecodeError,
    wire::{Reader, Writer},
};

use super::{Change, Divergence, Mark, Snapshot};

const PAGE_OFFSETS: i64 = 512;
/// Enough for all that is locked at once.
const PAGES_IN_HEAD: i64 = 32;
/// With its part of the maps' nodes.
const PAGE_BYTES: usize = 112;
const ARCHIVING_BIT: u8 = 0x80;
/// Far more than any setting lets a leader hold unfinished.
const MAX_GROWTH: i64 = 1 << 27;
const NO_END: i64 = -1;

/// The unfinished runs of one page, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page(Vec<Run>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Run {
    start: u16,
    end: u16,
    mark: Mark,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    pub state_epoch: i32,
    pub leader_epoch: i32,
    pub end: i64,
    /// Each with its number.
    pub recent: Vec<(i64, Page)>,
}

/// `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LedgerRecord {
    Head(Option<Head>),
    Page(i64, Option<Page>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Ledger {
    /// Drawn anew whenever a leader loads the state, or an administrator sets it. So it keeps out
    /// the writes of any earlier leader.
    pub state_epoch: i32,
    /// Of the last leader that has loaded it.
    pub leader_epoch: i32,
    end: i64,
    /// None is empty.
    pages: BTreeMap<i64, Page>,
    /// The pages that have a record of their own.
    stored: BTreeSet<i64>,
}

impl LedgerRecord {
    pub fn is_tombstone(&self) -> bool {
        matches!(self, LedgerRecord::Head(None) | LedgerRecord::Page(_, None))
    }
}

impl Page {
    pub fn encode(&self, out: &mut Writer<'_>) {
        out.array(&self.0, |out, run| {
            out.bytes.put_u16(run.start);
            out.bytes.put_u16(run.end);
            out.bytes.put_u8(match run.mark {
                Mark::Available(count) => count,
                Mark::Archiving(count) => count | ARCHIVING_BIT,
                Mark::Done => unreachable!("a page has only unfinished runs"),
            });
        })
    }

    pub fn decode(fields: &mut Reader) -> Result<Page, DecodeError> {
        let run = |fields: &mut Reader| {
            let (start, end, bits) =
                (fields.i16()? as u16, fields.i16()? as u16, fields.i8()? as u8);
            let mark = match bits & ARCHIVING_BIT {
                0 => Mark::Available(bits),
                _ => Mark::Archiving(bits & !ARCHIVING_BIT),
            };
            Ok(Run { start, end, mark })
        };
        fields.array(run).map(Page)
    }

    /// Behind all others.
    fn push(&mut self, run: Run) {
        match self.0.last_mut() {
            _ if run.start >= run.end || run.mark == Mark::Done => {}
            Some(last) if (last.end, last.mark) == (run.start, run.mark) => last.end = run.end,
            _ => self.0.push(run),
        }
    }

    fn raise(&mut self, to: Run) {
        let mut raised = Page(Vec::with_capacity(self.0.len() + 2));
        for &run in &self.0 {
            let (start, end) =
                (to.start.clamp(run.start, run.end), to.end.clamp(run.start, run.end));
            raised.push(Run { end: start, ..run });
            raised.push(Run { start, end, mark: run.mark.max(to.mark) });
            raised.push(Run { start: end, ..run });
        }
        *self = raised;
    }
}

/// The part of `offsets` that is in a page.
fn within(page: i64, offsets: &Range<i64>, mark: Mark) -> Run {
    let place = |offset: i64| (offset - page * PAGE_OFFSETS).clamp(0, PAGE_OFFSETS) as u16;
    Run { start: place(offsets.start), end: place(offsets.end), mark }
}

fn pages_of(offsets: &Range<i64>) -> Range<i64> {
    match offsets.is_empty() {
        true => 0..0,
        false => offsets.start / PAGE_OFFSETS..(offsets.end - 1) / PAGE_OFFSETS + 1,
    }
}

fn first_in_head(end: i64) -> i64 {
    end / PAGE_OFFSETS + 1 - PAGES_IN_HEAD
}

impl Default for Ledger {
    fn default() -> Ledger {
        let (pages, stored) = Default::default();
        Ledger { state_epoch: 0, leader_epoch: -1, end: NO_END, pages, stored }
    }
}

impl Ledger {
    /// Whether no record of it is left.
    pub fn is_void(&self) -> bool {
        self.state_epoch == 0 && self.stored.is_empty()
    }

    /// The first unfinished offset, once the group has begun.
    pub fn start_offset(&self) -> Option<i64> {
        self.end().map(|end| self.runs().next().map_or(end, |it| it.offsets.start))
    }

    /// The log's end less this is the group's lag.
    pub fn progress(&self) -> Option<i64> {
        let unfinished: i64 = self.runs().map(|it| it.offsets.end - it.offsets.start).sum();
        self.end().map(|end| end - unfinished)
    }

    pub fn memory_bytes(&self) -> usize {
        self.pages.values().map(|it| PAGE_BYTES + it.0.capacity() * size_of::<Run>()).sum()
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            state_epoch: self.state_epoch,
            end: self.end(),
            unfinished: self.runs().collect(),
        }
    }

    /// Whether `changes` could be a leader's. The first that a ledger gets names the start offset.
    pub fn admits(&self, changes: &[Change]) -> bool {
        let (mut end, mut growth) = (self.end.max(0), 0i64);
        changes.iter().all(|Change { offsets, mark }| {
            let unfinished_end = if *mark == Mark::Done { offsets.start } else { offsets.end };
            growth = growth.saturating_add(unfinished_end.saturating_sub(end).max(0));
            end = end.max(offsets.end);
            (0..=offsets.end).contains(&offsets.start) && growth <= MAX_GROWTH
        })
    }

    /// Gives the records to store. The head is last, so each start of them leaves a sound state.
    pub fn apply(&mut self, changes: &[Change]) -> Vec<LedgerRecord> {
        let (was_in_head, mut touched) = (first_in_head(self.end), BTreeSet::new());
        // A write that was cut short may have left pages that reach beyond the head's end.
        self.raise(self.end.max(0)..i64::MAX, Mark::Done, &mut touched);
        for Change { offsets, mark } in changes {
            let end = self.end.max(0);
            self.raise(offsets.start..offsets.end.min(end), *mark, &mut touched);
            self.extend(end..offsets.start, Mark::Available(0));
            self.extend(end.max(offsets.start)..offsets.end, *mark);
            self.end = end.max(offsets.end);
        }
        let leaving = was_in_head..first_in_head(self.end);
        touched.extend(self.pages.range(leaving.clone()).map(|(number, _)| number));
        touched.extend(self.stored.range(leaving.clone()));
        let mut records = Vec::new();
        for &number in touched.range(..leaving.end) {
            let page = self.pages.get(&number).cloned();
            let was_stored = match page {
                Some(_) => !self.stored.insert(number),
                None => self.stored.remove(&number),
            };
            if page.is_some() || was_stored {
                records.push(LedgerRecord::Page(number, page));
            }
        }
        records.push(self.head());
        records
    }

    /// Forgets the records that a new leader's log has lost, since others take their offsets. Gives
    /// their range. The head must be stored next.
    pub fn truncate(&mut self, divergences: &[Divergence]) -> Option<Range<i64>> {
        let applying = divergences.iter().filter(|it| (0..it.epoch).contains(&self.leader_epoch));
        let offset = applying.map(|it| it.offset).min().filter(|it| (0..self.end).contains(it))?;
        self.raise(offset..i64::MAX, Mark::Done, &mut BTreeSet::new());
        Some(offset..std::mem::replace(&mut self.end, offset))
    }

    pub fn head(&self) -> LedgerRecord {
        let recent = self.pages.range(first_in_head(self.end)..);
        LedgerRecord::Head(Some(Head {
            state_epoch: self.state_epoch,
            leader_epoch: self.leader_epoch,
            end: self.end,
            recent: recent.map(|(&number, page)| (number, page.clone())).collect(),
        }))
    }

    /// The records that replace it by one with this state epoch and start offset, or remove it.
    /// The head is first, or a start of them would finish records.
    pub fn replacement(&self, new: Option<(i32, i64)>) -> Vec<LedgerRecord> {
        let head = |(state_epoch, end)| Head { state_epoch, leader_epoch: -1, end, recent: vec![] };
        let pages = self.stored.iter().map(|&number| LedgerRecord::Page(number, None));
        std::iter::once(LedgerRecord::Head(new.map(head))).chain(pages).collect()
    }

    pub fn replay(&mut self, record: LedgerRecord) {
        match record {
            LedgerRecord::Page(number, Some(page)) => {
                self.stored.insert(number);
                self.pages.insert(number, page);
            }
            LedgerRecord::Page(number, None) => {
                self.stored.remove(&number);
                if number < first_in_head(self.end) {
                    self.pages.remove(&number);
                }
            }
            LedgerRecord::Head(Some(Head { state_epoch, leader_epoch, end, recent })) => {
                let (old, new) = (first_in_head(self.end), first_in_head(end));
                let is_replaced =
                    |number: &i64, _: &mut Page| *number >= new || !self.stored.contains(number);
                self.pages.extract_if(old.min(new).., is_replaced).for_each(drop);
                self.pages.extend(recent);
                (self.state_epoch, self.leader_epoch, self.end) = (state_epoch, leader_epoch, end);
            }
            LedgerRecord::Head(None) => {
                *self = Ledger { stored: std::mem::take(&mut self.stored), ..Ledger::default() }
            }
        }
    }

    fn end(&self) -> Option<i64> {
        (self.end != NO_END).then_some(self.end)
    }

    fn runs(&self) -> impl Iterator<Item = Change> {
        let all = self.pages.iter().flat_map(|(number, page)| {
            let offset = move |place: u16| number * PAGE_OFFSETS + i64::from(place);
            page.0.iter().map(move |run| (offset(run.start), offset(run.end), run.mark))
        });
        all.take_while(|&(start, ..)| start < self.end)
            .map(|(start, end, mark)| Change { offsets: start..end.min(self.end), mark })
    }

    fn raise(&mut self, offsets: Range<i64>, mark: Mark, touched: &mut BTreeSet<i64>) {
        let is_finished = |&number: &i64, page: &mut Page| {
            touched.insert(number);
            page.raise(within(number, &offsets, mark));
            page.0.is_empty()
        };
        self.pages.extract_if(pages_of(&offsets), is_finished).for_each(drop);
    }

    fn extend(&mut self, offsets: Range<i64>, mark: Mark) {
        if mark != Mark::Done {
            for number in pages_of(&offsets) {
                self.pages.entry(number).or_default().push(within(number, &offsets, mark));
            }
        }
    }
}

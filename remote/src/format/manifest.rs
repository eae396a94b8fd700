//! A partition's manifest: the segments that count, without a gap between them.
//!
//! Its root has the newest segments, and names pages with the others. So a commit writes little,
//! however long the history is.

use std::{ops::Range, rc::Rc};

use ringmill_core::{
    LeaderEpoch, Offset,
    envelope::{self, EnvelopeError, Format},
};
use ringmill_storage::Log;
use rkyv::{Archive, Deserialize, Serialize};

use super::{Segment, keys::ObjectName};

const ROOT: Format = Format { magic: *b"RMRM", version: 1 };
const PAGE: Format = Format { magic: *b"RMRG", version: 1 };

/// A clone shares its pages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    /// The log's. It may be inside the first segment.
    pub start: Offset,
    /// It equals `start` if there are no segments.
    pub end: Offset,
    /// No record before this has an earlier one of its key.
    pub clean_end: Offset,
    /// Each with its first offset.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub pages: Vec<Rc<Page>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// `None` unless it is an object. The last page may stay in the root.
    pub version: Option<u64>,
    /// Never empty.
    segments: Vec<Segment>,
    bytes: u64,
}

#[derive(Archive, Serialize, Deserialize)]
pub struct Root {
    start: Offset,
    pub end: Offset,
    clean_end: Offset,
    epochs: Vec<(LeaderEpoch, Offset)>,
    /// The offsets and the version of each.
    pages: Vec<(Offset, Offset, u64)>,
    segments: Vec<Segment>,
}

impl Page {
    fn new(version: Option<u64>, segments: Vec<Segment>) -> Rc<Page> {
        let bytes = segments.iter().map(|it| u64::from(it.bytes)).sum();
        Rc::new(Page { version, segments, bytes })
    }

    fn offsets(&self) -> Range<Offset> {
        self.segments[0].base..self.segments[self.segments.len() - 1].end
    }

    pub fn name_as(&self, version: u64) -> ObjectName {
        ObjectName { offsets: self.offsets(), version, is_page: true }
    }

    pub fn name(&self) -> Option<ObjectName> {
        Some(self.name_as(self.version?))
    }

    pub fn encode(&self) -> Vec<u8> {
        PAGE.seal(&envelope::archive(&self.segments))
    }

    pub fn decode(name: &ObjectName, sealed: &[u8]) -> Result<Rc<Page>, EnvelopeError> {
        let page = Page::new(Some(name.version), envelope::unarchive(PAGE.open(sealed)?.0)?);
        let fits = !page.segments.is_empty() && page.offsets() == name.offsets;
        fits.then_some(page).ok_or_else(|| EnvelopeError::Malformed("it is another page".into()))
    }
}

impl Root {
    pub fn decode(sealed: &[u8]) -> Result<Root, EnvelopeError> {
        envelope::unarchive(ROOT.open(sealed)?.0)
    }

    pub fn pages(&self) -> impl Iterator<Item = ObjectName> {
        let name =
            |&(base, end, version)| ObjectName { offsets: base..end, version, is_page: true };
        self.pages.iter().map(name)
    }

    /// `pages` are those that it names.
    pub fn with_pages(self, mut pages: Vec<Rc<Page>>) -> Result<Manifest, EnvelopeError> {
        let Root { start, end, clean_end, epochs, segments, .. } = self;
        pages.extend((!segments.is_empty()).then(|| Page::new(None, segments)));
        let manifest = Manifest { start, end, clean_end, epochs, pages };
        let reached =
            manifest.segments().try_fold(manifest.first_offset().min(start), |next, it| {
                (it.base == next && it.base < it.end).then_some(it.end)
            });
        let gap = || EnvelopeError::Malformed("its segments leave a gap".into());
        (reached == Some(end)).then_some(manifest).ok_or_else(gap)
    }
}

impl Manifest {
    /// Every page but the last must be an object.
    pub fn encode(&self) -> Vec<u8> {
        let inline = self.pages.last().filter(|page| page.version.is_none());
        let named = self.pages[..self.pages.len() - usize::from(inline.is_some())].iter();
        let named = named.map(|page| page.name().expect("it has been uploaded"));
        ROOT.seal(&envelope::archive(&Root {
            start: self.start,
            end: self.end,
            clean_end: self.clean_end,
            epochs: self.epochs.clone(),
            pages: named.map(|it| (it.offsets.start, it.offsets.end, it.version)).collect(),
            segments: inline.map(|page| page.segments.clone()).unwrap_or_default(),
        }))
    }

    pub fn segments(&self) -> impl DoubleEndedIterator<Item = &Segment> {
        self.pages.iter().flat_map(|page| &page.segments)
    }

    /// From the first that ends after `offset` on.
    pub fn segments_from(&self, offset: Offset) -> impl Iterator<Item = &Segment> {
        self.pages[self.page_of(offset)..].iter().flat_map(move |page| {
            &page.segments[page.segments.partition_point(|it| it.end <= offset)..]
        })
    }

    /// The one that holds `offset`.
    pub fn segment_of(&self, offset: Offset) -> Option<&Segment> {
        self.segments_from(offset).next().filter(|it| it.base <= offset)
    }

    pub fn segment_count(&self) -> usize {
        self.pages.iter().map(|page| page.segments.len()).sum()
    }

    /// Of all batches.
    pub fn bytes(&self) -> u64 {
        self.pages.iter().map(|page| page.bytes).sum()
    }

    pub fn first_offset(&self) -> Offset {
        self.segments().next().map_or(self.end, |it| it.base)
    }

    /// See [`Segment::settled_end`].
    pub fn settled_end(&self) -> Offset {
        self.segments().next_back().map_or(self.end, |it| it.settled_end).max(self.first_offset())
    }

    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.last().map(|it| it.0)
    }

    pub fn page_named(&self, name: &ObjectName) -> Option<&Rc<Page>> {
        let page = self.pages.get(self.page_of(name.offsets.start));
        page.filter(|page| page.name().as_ref() == Some(name))
    }

    pub fn names(&self, name: &ObjectName) -> bool {
        self.page_named(name).is_some()
            || self.segment_of(name.offsets.start).is_some_and(|it| it.name() == *name)
    }

    /// Up to where `log` has the same history. Two logs agree as far as they share an epoch.
    pub fn agreed_end(&self, log: &Log) -> Offset {
        // One that has lost its checkpoints knows no epoch from before its own segments.
        if self.end <= log.first_offset() && log.epoch_at(self.end + -1).is_none() {
            return self.end;
        }
        let mut end = self.end;
        for &(epoch, first) in self.epochs.iter().rev() {
            if let (Some(known), own_end) = log.end_of_epoch(epoch)
                && known == epoch
            {
                return own_end.min(end);
            }
            end = first;
        }
        Offset(0)
    }

    /// Puts `new` in place of the segments that lie within `offsets`, and gives the objects that it
    /// no longer names.
    pub fn replace(
        &mut self,
        offsets: Range<Offset>,
        new: &[Segment],
        page_segments: usize,
    ) -> Vec<ObjectName> {
        let first = self.page_of(offsets.start).min(self.pages.len().saturating_sub(1));
        let after = self.pages.partition_point(|page| page.offsets().start < offsets.end);
        let touched = first..after.max(first);
        let pages = &self.pages[touched.clone()];
        let mut all = Vec::from_iter(pages.iter().flat_map(|page| &page.segments).copied());
        let from = all.partition_point(|it| it.base < offsets.start);
        let until = all.partition_point(|it| it.end <= offsets.end).max(from);
        if from == until && new.is_empty() {
            return Vec::new();
        }
        let mut dropped = Vec::from_iter(pages.iter().filter_map(|page| page.name()));
        dropped.extend(all.splice(from..until, new.iter().copied()).map(|it| it.name()));
        let pages = all.chunks(page_segments).map(|it| Page::new(None, it.to_vec()));
        self.pages.splice(touched, pages);
        dropped
    }

    fn page_of(&self, offset: Offset) -> usize {
        self.pages.partition_point(|page| page.offsets().end <= offset)
    }
}

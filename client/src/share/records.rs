//! Acquired records, and how they are picked from the batches of a response.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use kafka_protocol::messages::share_fetch_response::{AcquiredRecords, PartitionData};
use ringmill_core::batch::{Batch, Codec, Inflater};

use crate::Error;

/// What a [`ShareConsumer`](crate::ShareConsumer) says of a record that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acknowledgement {
    /// It is done with, and is not delivered again.
    Accept = 1,
    /// It is to be delivered again, unless it has reached `share.delivery.count.limit`.
    Release = 2,
    /// It cannot be processed. It goes to the group's dead-letter topic, if there is one.
    Reject = 3,
    /// The work goes on. Its lock starts again, and it is to be acknowledged once more later.
    Renew = 4,
}

/// The acknowledgement of offsets that hold no record.
const GAP: i8 = 0;

/// Neighbouring offsets with one type of acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub first: i64,
    pub last: i64,
    pub kind: i8,
}

/// A record that a [`ShareConsumer`](crate::ShareConsumer) has acquired.
///
/// It may be sent to another thread. It keeps the response that carried it in memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShareRecord {
    /// The partition's number.
    pub partition: i32,
    /// Its offset in the partition.
    pub offset: i64,
    /// Milliseconds since 1970, from the producer or the broker as the topic decides.
    pub timestamp: i64,
    /// How often the group has acquired it, with this time.
    pub delivery_count: i16,
    topic: Arc<str>,
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Vec<(Bytes, Option<Bytes>)>,
    /// Tells this delivery from another of the same offset.
    pub(super) acquisition: u64,
}

impl ShareRecord {
    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The key, unless it is null.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The value, unless it is null.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// Each header's name and value, in order. Brokers do not check that a name is UTF-8.
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.headers.iter().map(|(name, value)| (&**name, value.as_deref()))
    }
}

/// What one response has acquired in one partition.
#[derive(Default)]
pub struct Acquired {
    /// In the order of their offsets.
    pub records: Vec<ShareRecord>,
    /// The offsets that the application never sees, which the client acknowledges by itself.
    pub unseen: Vec<Run>,
    pub corruption: Option<Error>,
}

pub struct Decoder {
    pub check_crcs: bool,
    pub inflater: Inflater,
}

impl Decoder {
    pub fn decode(
        &mut self,
        topic: &Arc<str>,
        acquisition: u64,
        answer: PartitionData,
    ) -> Acquired {
        let (bytes, partition) = (answer.records.unwrap_or_default(), answer.partition_index);
        let mut ranges = answer.acquired_records;
        ranges.sort_by_key(|range| range.first_offset);
        let blank = ShareRecord {
            partition,
            offset: 0,
            timestamp: 0,
            delivery_count: 0,
            topic: topic.clone(),
            key: None,
            value: None,
            headers: Vec::new(),
            acquisition,
        };
        let (mut acquired, mut unread, mut end) = (Acquired::default(), Vec::new(), i64::MIN);
        for batch in Batch::all(&bytes) {
            let offsets = batch.base_offset().0..batch.end_offset().0;
            end = offsets.end;
            if batch.is_control() || first_within(&ranges, &offsets).is_none() {
                continue;
            }
            let before = acquired.records.len();
            if let Err(reason) = self.read(&bytes, batch, &ranges, &blank, &mut acquired.records) {
                let (topic, offset) = (topic.to_string(), offsets.start);
                acquired.corruption.get_or_insert(Error::Corrupt {
                    topic,
                    partition,
                    offset,
                    reason,
                });
                acquired.records.truncate(before);
                unread.push(offsets);
            }
        }
        self.inflater.trim();
        // An offset is a gap only if sound batches show it to be one. Otherwise a record would be lost.
        unread.push(end..i64::MAX);
        for hole in holes(&ranges, &acquired.records) {
            let is_known = unread.iter().all(|it| it.end <= hole.start || hole.end <= it.start);
            let kind = if is_known { GAP } else { Acknowledgement::Release as i8 };
            acquired.unseen.push(Run { first: hole.start, last: hole.end - 1, kind });
        }
        acquired
    }

    fn read(
        &mut self,
        response: &Bytes,
        batch: Batch<'_>,
        ranges: &[AcquiredRecords],
        blank: &ShareRecord,
        records: &mut Vec<ShareRecord>,
    ) -> Result<(), String> {
        if self.check_crcs && !batch.crc_matches() {
            return Err("the batch's CRC does not match".to_owned());
        }
        let is_plain = batch.codec() == Some(Codec::None);
        let own =
            |part| if is_plain { response.slice_ref(part) } else { Bytes::copy_from_slice(part) };
        for record in batch.records(&mut self.inflater).map_err(|error| error.to_string())? {
            let record = record.map_err(|error| error.to_string())?;
            let offset = batch.base_offset().0.saturating_add(record.offset_delta.into());
            let range = first_within(ranges, &(offset..offset.saturating_add(1)));
            let Some(range) = range.filter(|_| records.last().is_none_or(|it| it.offset < offset))
            else {
                continue;
            };
            records.push(ShareRecord {
                offset,
                timestamp: record.timestamp,
                delivery_count: range.delivery_count,
                key: record.key.map(own),
                value: record.value.map(own),
                headers: record
                    .headers()
                    .map(|(name, value)| (own(name), value.map(own)))
                    .collect(),
                ..blank.clone()
            });
        }
        Ok(())
    }
}

fn first_within<'a>(
    ranges: &'a [AcquiredRecords],
    offsets: &Range<i64>,
) -> Option<&'a AcquiredRecords> {
    let next = ranges.get(ranges.partition_point(|range| range.last_offset < offsets.start));
    next.filter(|range| range.first_offset < offsets.end)
}

/// The parts of `ranges` that none of `records` has.
fn holes(ranges: &[AcquiredRecords], records: &[ShareRecord]) -> Vec<Range<i64>> {
    let (mut holes, mut offsets) = (Vec::new(), records.iter().map(|it| it.offset).peekable());
    for range in ranges {
        let (mut start, end) = (range.first_offset, range.last_offset.saturating_add(1));
        while start < end {
            let next = offsets.next_if(|&offset| offset < end).unwrap_or(end);
            holes.extend((start < next).then_some(start..next));
            start = next.saturating_add(1);
        }
    }
    holes
}

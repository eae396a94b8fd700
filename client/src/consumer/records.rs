//! Fetched records, borrowed from the response that carried them.

use ringmill_core::batch::{self, Batch, Inflater};

use super::{
    fetch_buffer::{FetchPosition, Fetched},
    settings::Settings,
};
use crate::Error;

/// A fetched record.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ConsumerRecord<'a> {
    /// Its offset in the partition.
    pub offset: i64,
    /// Milliseconds since 1970, from the producer or the broker as the topic decides.
    pub timestamp: i64,
    /// The key, unless it is null.
    pub key: Option<&'a [u8]>,
    /// The value, unless it is null.
    pub value: Option<&'a [u8]>,
    record: batch::Record<'a>,
}

impl<'a> ConsumerRecord<'a> {
    /// Each header's name and value, in order. Brokers do not check that a name is UTF-8.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        self.record.headers()
    }
}

/// Consecutive records of one partition.
pub struct Records<'a> {
    topic: &'a str,
    partition: i32,
    base_offset: i64,
    /// A batch is fetched whole, even if the position is in its middle.
    first_wanted: i64,
    /// The rest is for a later poll.
    last_wanted: i64,
    records: batch::Records<'a>,
}

impl<'a> Records<'a> {
    /// The records of one batch, and what is left of it beyond `max.poll.records`.
    pub(super) fn open(
        fetched: &'a Fetched,
        settings: &Settings,
        inflater: &'a mut Inflater,
    ) -> Result<(Records<'a>, Option<Fetched>), Error> {
        let (topic, partition) = (&*fetched.key.0, fetched.key.1);
        let batch = Batch::first(&fetched.batches).expect("it is one whole batch");
        let base_offset = batch.base_offset().0;
        let records = match fetched.bookmark {
            Some(bookmark) => batch.records_from(bookmark, inflater),
            None if settings.check_crcs && !batch.crc_matches() => {
                return Err(corrupt(
                    topic,
                    partition,
                    base_offset,
                    "the batch's CRC does not match",
                ));
            }
            None => {
                batch.records(inflater).map_err(|it| corrupt(topic, partition, base_offset, it))?
            }
        };
        let (first_wanted, last_wanted) = (fetched.start.offset, i64::MAX);
        let mut all = Records { topic, partition, base_offset, first_wanted, last_wanted, records };
        if batch.record_count() as usize <= settings.max_poll_records {
            return Ok((all, None));
        }
        let mut ahead = Records { records: all.records.clone(), ..all };
        let Some(Ok(last)) = ahead.nth(settings.max_poll_records - 1) else {
            return Ok((all, None));
        };
        let bookmark = Some(ahead.records.bookmark());
        let rest = ahead.next().map(|_| {
            all.last_wanted = last.offset;
            let start = FetchPosition { offset: last.offset + 1, epoch: batch.leader_epoch().0 };
            Fetched { key: fetched.key.clone(), batches: fetched.batches.clone(), start, bookmark }
        });
        Ok((all, rest))
    }

    /// The topic's name.
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// The partition's number.
    pub fn partition_index(&self) -> i32 {
        self.partition
    }
}

impl std::fmt::Debug for Records<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{} from offset {}", self.topic, self.partition, self.first_wanted)
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<ConsumerRecord<'a>, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let record = match self.records.next()? {
                Ok(record) => record,
                Err(error) => {
                    return Some(Err(corrupt(self.topic, self.partition, self.base_offset, error)));
                }
            };
            let offset = self.base_offset.saturating_add(record.offset_delta.into());
            if offset > self.last_wanted {
                return None;
            }
            if offset >= self.first_wanted {
                let batch::Record { timestamp, key, value, .. } = record;
                return Some(Ok(ConsumerRecord { offset, timestamp, key, value, record }));
            }
        }
    }
}

pub(super) fn corrupt(topic: &str, partition: i32, offset: i64, reason: impl ToString) -> Error {
    Error::Corrupt { topic: topic.to_owned(), partition, offset, reason: reason.to_string() }
}

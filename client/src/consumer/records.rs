//! Fetched records, borrowed from the response that carried them.

use ringmill_core::batch::{self, Batch, Inflater};

use crate::Error;

/// A fetched record.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ConsumerRecord<'a> {
    /// Its place in the partition.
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
    records: batch::Records<'a>,
}

impl<'a> Records<'a> {
    pub(super) fn open(
        (topic, partition): (&'a str, i32),
        batch: Batch<'a>,
        first_wanted: i64,
        check_crc: bool,
        inflater: &'a mut Inflater,
    ) -> Result<Records<'a>, Error> {
        let base_offset = batch.base_offset().0;
        if check_crc && !batch.crc_matches() {
            return Err(corrupt(topic, partition, base_offset, "the batch's CRC does not match"));
        }
        let records = batch.records(inflater);
        let records = records.map_err(|error| corrupt(topic, partition, base_offset, error))?;
        Ok(Records { topic, partition, base_offset, first_wanted, records })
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

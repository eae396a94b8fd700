//! A record on its way in.

use ringmill_core::batch::BatchBuilder;

/// The most that lengths, deltas and attributes add to a record, and to each of its headers.
const RECORD_FRAMING_BYTES: usize = 36;
const HEADER_FRAMING_BYTES: usize = 10;

/// A record to send. Its bytes are borrowed, and copied once, into a batch.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ProducerRecord<'a> {
    pub(crate) topic: &'a str,
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp: Option<i64>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a [(&'a str, Option<&'a [u8]>)],
}

impl<'a> ProducerRecord<'a> {
    /// A record for `topic`, with a null key and a null value.
    pub fn new(topic: &'a str) -> Self {
        Self { topic, partition: None, timestamp: None, key: None, value: None, headers: &[] }
    }

    /// Sets the partition. Without one the partitioner chooses: by default a keyed record goes
    /// where Java's producer would put it, and the others fill one partition's batch after another.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Sets the time, in milliseconds since 1970. The default is the time of sending.
    pub fn timestamp(self, timestamp: i64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    /// Sets the key.
    pub fn key(self, key: &'a [u8]) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Sets the value.
    pub fn value(self, value: &'a [u8]) -> Self {
        Self { value: Some(value), ..self }
    }

    /// Sets the headers, each a name and a value that may be null.
    pub fn headers(self, headers: &'a [(&'a str, Option<&'a [u8]>)]) -> Self {
        Self { headers, ..self }
    }

    /// The most that the record can take in a batch.
    pub(super) fn max_size(&self) -> usize {
        let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        let headers = self.headers.iter();
        let headers =
            headers.map(|&(name, value)| HEADER_FRAMING_BYTES + name.len() + length(value));
        RECORD_FRAMING_BYTES + length(self.key) + length(self.value) + headers.sum::<usize>()
    }

    pub(super) fn push_to(&self, builder: &mut BatchBuilder, timestamp: i64) {
        let headers = self.headers.iter().map(|&(name, value)| (name.as_bytes(), value));
        builder.push(
            timestamp,
            self.key,
            self.value,
            &headers.collect::<smallvec::SmallVec<[_; 4]>>(),
        );
    }
}

/// The partition that Java's producer chooses for `key`.
pub(super) fn partition_for_key(key: &[u8], partitions: usize) -> usize {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7FFF_FFFF) as usize % partitions
}

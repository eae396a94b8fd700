//! Walks the records of a batch without copying them.

use super::{Batch, TimestampType, at};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the records do not match the lengths and the count that they declare")]
pub struct MalformedRecord;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset_delta: i32,
    /// As a reader sees it: the batch's under `LogAppendTime`.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    headers: &'a [u8],
    /// As it is encoded, from the offset delta on.
    pub(super) after_timestamp: &'a [u8],
}

impl<'a> Record<'a> {
    /// Each header's key and value, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut fields = Fields(self.headers);
        std::iter::from_fn(move || fields.header())
    }
}

/// Yields the declared number of records, and an error if they do not exactly fill the batch.
#[derive(Clone)]
pub struct Records<'a> {
    fields: Fields<'a>,
    remaining: i32,
    base_timestamp: i64,
    append_time: Option<i64>,
}

/// How far [`Records`] have been read, in a form that borrows nothing.
#[derive(Clone, Copy, Debug)]
pub struct Bookmark {
    bytes_left: usize,
    remaining: i32,
}

impl<'a> Records<'a> {
    pub fn bookmark(&self) -> Bookmark {
        Bookmark { bytes_left: self.fields.0.len(), remaining: self.remaining }
    }

    pub(super) fn resumed(batch: &Batch<'_>, records: &'a [u8], at: Bookmark) -> Records<'a> {
        let rest = &records[records.len() - at.bytes_left..];
        Records { remaining: at.remaining, ..Records::new(batch, rest) }
    }

    pub(super) fn new(batch: &Batch<'_>, records: &'a [u8]) -> Records<'a> {
        let stamped_by_broker = batch.timestamp_type() == TimestampType::LogAppendTime;
        Records {
            fields: Fields(records),
            remaining: batch.record_count(),
            base_timestamp: i64::from_be_bytes(batch.field(at::BASE_TIMESTAMP)),
            append_time: stamped_by_broker.then(|| batch.max_timestamp()),
        }
    }

    /// Inlined, so that a caller pays only for the fields that it uses.
    #[inline(always)]
    fn read(&mut self) -> Option<Record<'a>> {
        let mut fields = Fields(self.fields.nullable_bytes()??);
        let _attributes = fields.0.split_off_first()?;
        let created = self.base_timestamp.wrapping_add(fields.varlong()?);
        let after_timestamp = fields.0;
        let offset_delta = fields.varint()?;
        let (key, value) = (fields.nullable_bytes()?, fields.nullable_bytes()?);
        let header_count = u32::try_from(fields.varint()?).ok()?;
        let headers = fields.0;
        for _ in 0..header_count {
            fields.header()?;
        }
        let timestamp = self.append_time.unwrap_or(created);
        fields.0.is_empty().then_some(Record {
            offset_delta,
            timestamp,
            key,
            value,
            headers,
            after_timestamp,
        })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, MalformedRecord>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining == 0 && self.fields.0.is_empty() {
            return None;
        }
        if self.remaining > 0
            && let Some(record) = self.read()
        {
            self.remaining -= 1;
            return Some(Ok(record));
        }
        (self.remaining, self.fields) = (0, Fields(&[]));
        Some(Err(MalformedRecord))
    }
}

/// Each method gives `None` for malformed bytes.
#[derive(Clone)]
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// Java reads no more than `max_bytes`, so a longer encoding would stop its consumers.
    #[inline]
    fn zigzag(&mut self, max_bytes: u32) -> Option<i64> {
        let mut bits = 0u64;
        for index in 0..max_bytes {
            let byte = *self.0.split_off_first()?;
            bits |= u64::from(byte & 0x7F) << (7 * index);
            if byte < 0x80 {
                return Some((bits >> 1) as i64 ^ -((bits & 1) as i64));
            }
        }
        None
    }

    #[inline]
    fn varlong(&mut self) -> Option<i64> {
        self.zigzag(10)
    }

    #[inline]
    fn varint(&mut self) -> Option<i32> {
        self.zigzag(5)?.try_into().ok()
    }

    #[inline]
    fn nullable_bytes(&mut self) -> Option<Option<&'a [u8]>> {
        match usize::try_from(self.varint()?) {
            Ok(length) => self.0.split_off(..length).map(Some),
            Err(_) => Some(None),
        }
    }

    fn header(&mut self) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        Some((self.nullable_bytes()??, self.nullable_bytes()?))
    }
}

//! Decodes `kafka-protocol` messages from bytes that may be hostile.
//!
//! That crate bounds an array's count by the bytes left, but an entry of one byte can decode to a
//! hundred. It reads every number through `Buf`, which lets a wrapper set a lower limit.

use std::{fmt::Display, ops::Range};

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::{
    Decodable,
    buf::{ByteBuf, NotEnoughBytesError},
};

/// The most fields in a request, and the most bytes in one of its fields. Produce has its own
/// decoder. Tiny entries decode to many times their size, so this is what bounds memory.
pub const REQUEST_LIMIT: usize = 1_000_000;

/// Tags are varints too, and may exceed the bytes that follow them.
const ALWAYS_ALLOWED: usize = 1 << 14;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    pub fn new(reason: impl Into<String>) -> DecodeError {
        DecodeError(reason.into())
    }

    fn of(error: &dyn Display) -> DecodeError {
        DecodeError::new(error.to_string().trim_end())
    }
}

/// Decodes from the start of `bytes` and advances them, within [`REQUEST_LIMIT`].
pub fn request<M: Decodable>(bytes: &mut Bytes, version: i16) -> Result<M, DecodeError> {
    // Every field takes a byte, so only a long request can exceed the limit.
    if bytes.len() > REQUEST_LIMIT {
        let mut guard = Guard::new(bytes);
        M::decode(&mut guard, version).map_err(|error| guard.explain(&error))?;
        // A clamped count or length would have failed, so every clamped number was a plain value.
        // The second pass takes the same path, with the true values.
    }
    response(bytes, version)
}

/// Decodes from the start of `bytes` and advances them. No count may exceed the bytes left.
pub fn response<M: Decodable>(bytes: &mut Bytes, version: i16) -> Result<M, DecodeError> {
    M::decode(bytes, version).map_err(|error| DecodeError::of(&error))
}

struct Guard {
    bytes: Bytes,
    fields_left: usize,
    /// The value so far and the next shift of the varint being read.
    varint: (u64, u32),
    over_limit: bool,
}

const REFUSED: TryGetError = TryGetError { requested: usize::MAX, available: 0 };

impl Guard {
    fn new(bytes: &Bytes) -> Guard {
        Guard {
            bytes: bytes.clone(),
            fields_left: REQUEST_LIMIT,
            varint: (0, 0),
            over_limit: false,
        }
    }

    fn explain(&self, error: &dyn Display) -> DecodeError {
        match self.over_limit {
            true => DecodeError(format!(
                "it has over {REQUEST_LIMIT} fields, or a field of over {REQUEST_LIMIT} bytes"
            )),
            false => DecodeError::of(error),
        }
    }

    /// The least count or length that is sure to fail.
    fn impossible(&self) -> usize {
        self.bytes.len().min(REQUEST_LIMIT) + 1
    }

    fn spend_field(&mut self) -> Result<(), TryGetError> {
        self.over_limit = self.fields_left == 0;
        self.fields_left = self.fields_left.checked_sub(1).ok_or(REFUSED)?;
        Ok(())
    }
}

macro_rules! counted {
    ($($name:ident -> $type:ty),*) => {$(
        fn $name(&mut self) -> Result<$type, TryGetError> {
            self.spend_field()?;
            self.bytes.$name()
        }
    )*};
}

impl Buf for Guard {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    counted!(try_get_i8 -> i8, try_get_i16 -> i16, try_get_u16 -> u16, try_get_i64 -> i64);

    fn try_copy_to_slice(&mut self, target: &mut [u8]) -> Result<(), TryGetError> {
        self.spend_field()?;
        if target.len() >= self.impossible() {
            return Err(REFUSED);
        }
        self.bytes.try_copy_to_slice(target)
    }

    /// A count, a length or a plain value: there is no telling which.
    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        self.spend_field()?;
        Ok(self.bytes.try_get_i32()?.min(self.impossible() as i32))
    }

    /// A boolean, or a byte of a varint, which is always a count, a length or a tag.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        self.spend_field()?;
        let byte = self.bytes.try_get_u8()?;
        let (value, shift) = self.varint;
        let value = value | u64::from(byte & 0x7F) << shift;
        if shift > 28 || value > self.impossible().max(ALWAYS_ALLOWED) as u64 {
            self.over_limit = value <= self.bytes.len() as u64;
            return Err(REFUSED);
        }
        self.varint = if byte < 0x80 { (0, 0) } else { (value, shift + 7) };
        Ok(byte)
    }
}

impl ByteBuf for Guard {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        if size >= self.impossible() {
            self.over_limit = size <= self.bytes.len();
            return Err(NotEnoughBytesError);
        }
        Ok(self.bytes.split_to(size))
    }
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use kafka_protocol::{
        messages::{FetchRequest, MetadataRequest, fetch_request},
        protocol::Encodable,
    };

    use super::*;

    fn fetch(partitions: i32, version: i16) -> (FetchRequest, Bytes) {
        let partition = |index| {
            let partition = fetch_request::FetchPartition::default();
            partition.with_partition(index).with_partition_max_bytes(i32::MAX)
        };
        let topic = fetch_request::FetchTopic::default()
            .with_partitions((0..partitions).map(partition).collect());
        let message = FetchRequest::default().with_max_wait_ms(500).with_topics(vec![topic]);
        let mut encoded = BytesMut::new();
        message.encode(&mut encoded, version).unwrap();
        (message, encoded.freeze())
    }

    #[test]
    fn large_plain_values_come_through_in_every_version() {
        for version in 4..=18 {
            let (message, mut encoded) = fetch(if version % 7 == 0 { 70_000 } else { 3 }, version);
            assert_eq!(request::<FetchRequest>(&mut encoded, version).unwrap(), message);
            assert!(encoded.is_empty());
        }
    }

    #[test]
    fn absurd_counts_fail_without_allocating_for_them() {
        for (version, body) in [(1, &b"\x7F\xFF\xFF\xFF"[..]), (12, b"\xFF\xFF\xFF\xFF\x0F")] {
            assert!(request::<MetadataRequest>(&mut Bytes::from(body), version).is_err());
            assert!(response::<MetadataRequest>(&mut Bytes::from(body), version).is_err());
        }
    }

    #[test]
    fn too_many_real_entries_are_refused_by_name() {
        for version in [4, 16] {
            assert!(request::<FetchRequest>(&mut fetch(100_000, version).1, version).is_ok());
            let refusal = request::<FetchRequest>(&mut fetch(400_000, version).1, version);
            assert!(refusal.unwrap_err().to_string().contains("over 1000000 fields"));
        }
    }

    #[test]
    fn a_damaged_request_that_passes_the_guard_decodes_without_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let version = rng.i16(4..=18);
            let mut bytes = fetch(2, version).1.to_vec();
            for _ in 0..rng.usize(1..5) {
                let index = rng.usize(..bytes.len());
                bytes[index] = [0x7F, 0x80, 0xFF, rng.u8(..)][rng.usize(..4)];
            }
            let mut bytes = Bytes::from(bytes);
            if FetchRequest::decode(&mut Guard::new(&bytes), version).is_ok() {
                assert!(FetchRequest::decode(&mut bytes, version).is_ok());
            }
        }
    }
}

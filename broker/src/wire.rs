//! The protocol's primitives, for the messages that carry records.
//!
//! `kafka-protocol` handles all others. It would copy the records of a reply, and give those of a
//! request as shared bytes that cannot be stamped in place.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, BytesMut};
use ringmill_core::{BrokerId, LeaderEpoch, UniqueId};
use ringmill_net::decode::DecodeError;
use ringmill_replication::{controller::MAX_TOPIC_NAME_BYTES, metadata::Image};

use crate::shard::TopicKey;

pub struct Reader {
    pub bytes: BytesMut,
    /// Whether lengths are varints and structures end in tagged fields.
    pub is_flexible: bool,
}

fn truncated<E>(_: E) -> DecodeError {
    DecodeError::new("it ends too early")
}

impl Reader {
    pub fn i16(&mut self) -> Result<i16, DecodeError> {
        self.bytes.try_get_i16().map_err(truncated)
    }

    pub fn i32(&mut self) -> Result<i32, DecodeError> {
        self.bytes.try_get_i32().map_err(truncated)
    }

    pub fn id(&mut self) -> Result<UniqueId, DecodeError> {
        Ok(UniqueId(self.bytes.try_get_u128().map_err(truncated)?.to_be_bytes()))
    }

    pub fn count(&mut self) -> Result<usize, DecodeError> {
        let count = self.length(Self::i32)?;
        count.ok_or_else(|| DecodeError::new("an array that must not be null is"))
    }

    pub fn string(&mut self) -> Result<Option<BytesMut>, DecodeError> {
        Ok(self.string_length()?.map(|length| self.bytes.split_to(length)))
    }

    pub fn skip_string(&mut self) -> Result<(), DecodeError> {
        let length = self.string_length()?;
        self.bytes.advance(length.unwrap_or(0));
        Ok(())
    }

    pub fn records(&mut self) -> Result<Option<BytesMut>, DecodeError> {
        Ok(self.length(Self::i32)?.map(|length| self.bytes.split_to(length)))
    }

    pub fn skip_tags(&mut self) -> Result<(), DecodeError> {
        let count = if self.is_flexible { self.varint()? } else { 0 };
        for _ in 0..count {
            let (_tag, length) = (self.varint()?, self.varint()?);
            let length = self.within_frame(length)?;
            self.bytes.advance(length);
        }
        Ok(())
    }

    fn string_length(&mut self) -> Result<Option<usize>, DecodeError> {
        match self.length(|reader| reader.i16().map(i32::from))? {
            Some(length) if length > i16::MAX as usize => {
                Err(DecodeError::new("a string is longer than 32,767 bytes"))
            }
            length => Ok(length),
        }
    }

    /// `None` for null. Never more than the bytes that are left.
    fn length(
        &mut self,
        fixed: impl FnOnce(&mut Self) -> Result<i32, DecodeError>,
    ) -> Result<Option<usize>, DecodeError> {
        let length = match self.is_flexible {
            true => self.varint()?.checked_sub(1),
            false => u64::try_from(fixed(self)?).ok(),
        };
        length.map(|length| self.within_frame(length)).transpose()
    }

    fn within_frame(&self, length: u64) -> Result<usize, DecodeError> {
        if length <= self.bytes.len() as u64 { Ok(length as usize) } else { Err(truncated(())) }
    }

    fn varint(&mut self) -> Result<u64, DecodeError> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.bytes.try_get_u8().map_err(truncated)?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(DecodeError::new("a varint is longer than five bytes"))
    }
}

pub struct Writer<'a> {
    pub bytes: &'a mut BytesMut,
    pub is_flexible: bool,
}

impl Writer<'_> {
    pub fn response_header(&mut self, correlation_id: i32) {
        self.bytes.put_i32(correlation_id);
        self.no_tags();
    }

    /// The length of an array, or of records.
    pub fn length(&mut self, length: Option<usize>) {
        match self.is_flexible {
            true => self.varint(length.map_or(0, |length| length + 1)),
            false => self.bytes.put_i32(length.map_or(-1, |length| length as i32)),
        }
    }

    pub fn string(&mut self, text: Option<&[u8]>) {
        match self.is_flexible {
            true => self.length(text.map(<[u8]>::len)),
            false => self.bytes.put_i16(text.map_or(-1, |text| text.len() as i16)),
        }
        self.bytes.put_slice(text.unwrap_or_default());
    }

    pub fn topic(&mut self, topic: &TopicKey) {
        match topic {
            TopicKey::Name(name) => self.string(Some(name)),
            TopicKey::Id(id) => self.bytes.put_slice(&id.0),
        }
    }

    pub fn no_tags(&mut self) {
        if self.is_flexible {
            self.bytes.put_u8(0);
        }
    }

    /// Ends a structure with one tagged field, which `write` fills.
    pub fn one_tag(&mut self, tag: usize, write: impl FnOnce(&mut Writer<'_>)) {
        let mut field = BytesMut::new();
        write(&mut Writer { bytes: &mut field, is_flexible: true });
        [1, tag, field.len()].into_iter().for_each(|number| self.varint(number));
        self.bytes.put_slice(&field);
    }

    /// Ends a partition with its leader, if there is one to name (KIP-951).
    pub fn leader_tag(&mut self, tag: usize, leader: Option<(BrokerId, LeaderEpoch)>) {
        let Some((id, epoch)) = leader else { return self.no_tags() };
        self.one_tag(tag, |out| {
            out.bytes.put_i32(id.0);
            out.bytes.put_i32(epoch.0);
            out.no_tags();
        })
    }

    /// Ends a reply with the addresses, on `listener`, of the leaders that it has named.
    pub fn endpoints_tag(&mut self, leaders: BTreeSet<BrokerId>, image: &Image, listener: &str) {
        let brokers = leaders.into_iter().filter_map(|id| image.broker(id));
        let reachable = Vec::from_iter(brokers.filter_map(|it| Some((it, it.endpoint(listener)?))));
        if reachable.is_empty() {
            return self.no_tags();
        }
        self.one_tag(0, |out| {
            out.length(Some(reachable.len()));
            for (broker, endpoint) in reachable {
                out.bytes.put_i32(broker.id.0);
                out.string(Some(endpoint.host.as_bytes()));
                out.bytes.put_i32(endpoint.port.into());
                out.string(broker.rack.as_deref().map(str::as_bytes));
                out.no_tags();
            }
        })
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.bytes.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.put_u8(value as u8);
    }
}

/// A name is looked up, and may be sent back, once for each of its partitions. One that no topic
/// can have would only multiply that work.
pub fn check_name_length(bytes: usize) -> Result<(), DecodeError> {
    let excess =
        || format!("a topic's name has {bytes} bytes, and the limit is {MAX_TOPIC_NAME_BYTES}");
    if bytes <= MAX_TOPIC_NAME_BYTES { Ok(()) } else { Err(DecodeError::new(excess())) }
}

//! What the keys and values of both internal topics have in common.

use bytes::BytesMut;
use kafka_protocol::protocol::StrBytes;
use ringmill_net::{
    decode::DecodeError,
    wire::{Reader, Writer},
};

/// The longest string that a record can hold.
pub const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// A key or a value: a number that names its layout, then its fields.
pub fn encode(number: i16, is_flexible: bool, fields: impl FnOnce(&mut Writer<'_>)) -> BytesMut {
    let mut bytes = BytesMut::with_capacity(64);
    bytes.extend_from_slice(&number.to_be_bytes());
    fields(&mut Writer { bytes: &mut bytes, is_flexible });
    bytes
}

/// Gives the number, and a reader of the fields. Numbers from `first_flexible` on are flexible.
pub fn open(bytes: &[u8], first_flexible: i16) -> Result<(i16, Reader), DecodeError> {
    let mut reader = Reader { bytes: bytes.into(), is_flexible: false };
    let number = reader.i16()?;
    reader.is_flexible = number >= first_flexible;
    Ok((number, reader))
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

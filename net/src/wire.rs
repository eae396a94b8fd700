//! The protocol's primitives, for what `kafka-protocol` does not encode or would copy: messages
//! that carry records, and the records of internal topics.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, BytesMut};
use ringmill_core::UniqueId;

use crate::decode::DecodeError;

pub struct Reader {
    pub bytes: BytesMut,
    /// Whether lengths are varints and structures end in tagged fields.
    pub is_flexible: bool,
}

fn truncated<E>(_: E) -> DecodeError {
    DecodeError::new("it ends too early")
}

impl Reader {
    pub fn i8(&mut self) -> Result<i8, DecodeError> {
        self.bytes.try_get_i8().map_err(truncated)
    }

    #[inline]
    pub fn i16(&mut self) -> Result<i16, DecodeError> {
        self.bytes.try_get_i16().map_err(truncated)
    }

    #[inline]
    pub fn i32(&mut self) -> Result<i32, DecodeError> {
        self.bytes.try_get_i32().map_err(truncated)
    }

    pub fn i64(&mut self) -> Result<i64, DecodeError> {
        self.bytes.try_get_i64().map_err(truncated)
    }

    pub fn id(&mut self) -> Result<UniqueId, DecodeError> {
        Ok(UniqueId(self.bytes.try_get_u128().map_err(truncated)?.to_be_bytes()))
    }

    #[inline]
    pub fn count(&mut self) -> Result<usize, DecodeError> {
        let count = self.length(Self::i32)?;
        count.ok_or_else(|| DecodeError::new("an array that must not be null is"))
    }

    /// A null one reads as empty.
    pub fn array<T>(
        &mut self,
        mut item: impl FnMut(&mut Reader) -> Result<T, DecodeError>,
    ) -> Result<Vec<T>, DecodeError> {
        (0..self.length(Self::i32)?.unwrap_or(0)).map(|_| item(self)).collect()
    }

    pub fn nullable_text(&mut self) -> Result<Option<String>, DecodeError> {
        Ok(self.string()?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn text(&mut self) -> Result<String, DecodeError> {
        Ok(self.nullable_text()?.unwrap_or_default())
    }

    /// Allocates only if the text differs from the last.
    pub fn text_over(&mut self, last: &mut String) -> Result<(), DecodeError> {
        let length = self.string_length()?.unwrap_or(0);
        if self.bytes[..length] != *last.as_bytes() {
            *last = String::from_utf8_lossy(&self.bytes[..length]).into_owned();
        }
        self.bytes.advance(length);
        Ok(())
    }

    #[inline]
    pub fn string(&mut self) -> Result<Option<BytesMut>, DecodeError> {
        Ok(self.string_length()?.map(|length| self.bytes.split_to(length)))
    }

    #[inline]
    pub fn blob(&mut self) -> Result<Option<BytesMut>, DecodeError> {
        Ok(self.length(Self::i32)?.map(|length| self.bytes.split_to(length)))
    }

    #[inline]
    pub fn skip_tags(&mut self) -> Result<(), DecodeError> {
        let count = if self.is_flexible { self.varint()? } else { 0 };
        for _ in 0..count {
            let (_tag, length) = (self.varint()?, self.varint()?);
            let length = self.within_frame(length)?;
            self.bytes.advance(length);
        }
        Ok(())
    }

    /// Ends a structure, and gives the reader of each of its tagged fields.
    pub fn tags(&mut self) -> Result<BTreeMap<u64, Reader>, DecodeError> {
        let count = if self.is_flexible { self.varint()? } else { 0 };
        let field = |_| {
            let (tag, length) = (self.varint()?, self.varint()?);
            let length = self.within_frame(length)?;
            Ok((tag, Reader { bytes: self.bytes.split_to(length), is_flexible: true }))
        };
        (0..count).map(field).collect()
    }

    #[inline]
    fn string_length(&mut self) -> Result<Option<usize>, DecodeError> {
        match self.length(|reader| reader.i16().map(i32::from))? {
            Some(length) if length > i16::MAX as usize => {
                Err(DecodeError::new("a string is longer than 32,767 bytes"))
            }
            length => Ok(length),
        }
    }

    /// `None` for null. Never more than the bytes that are left.
    #[inline]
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

    #[inline]
    fn within_frame(&self, length: u64) -> Result<usize, DecodeError> {
        if length <= self.bytes.len() as u64 { Ok(length as usize) } else { Err(truncated(())) }
    }

    #[inline]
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
    #[inline]
    pub fn response_header(&mut self, correlation_id: i32) {
        self.bytes.put_i32(correlation_id);
        self.no_tags();
    }

    /// The length of an array, or of records.
    #[inline]
    pub fn length(&mut self, length: Option<usize>) {
        match self.is_flexible {
            true => self.varint(length.map_or(0, |length| length + 1)),
            false => self.bytes.put_i32(length.map_or(-1, |length| length as i32)),
        }
    }

    #[inline]
    pub fn string(&mut self, text: Option<&[u8]>) {
        match self.is_flexible {
            true => self.length(text.map(<[u8]>::len)),
            false => self.bytes.put_i16(text.map_or(-1, |text| text.len() as i16)),
        }
        self.bytes.put_slice(text.unwrap_or_default());
    }

    pub fn text(&mut self, text: &str) {
        self.string(Some(text.as_bytes()));
    }

    pub fn nullable_text(&mut self, text: &Option<String>) {
        self.string(text.as_ref().map(String::as_bytes));
    }

    #[inline]
    pub fn blob(&mut self, bytes: &[u8]) {
        self.length(Some(bytes.len()));
        self.bytes.put_slice(bytes);
    }

    pub fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut item: impl FnMut(&mut Self, T),
    ) {
        let items = items.into_iter();
        self.length(Some(items.len()));
        items.for_each(|it| item(self, it));
    }

    #[inline]
    pub fn no_tags(&mut self) {
        if self.is_flexible {
            self.bytes.put_u8(0);
        }
    }

    /// Ends a structure with one tagged field, which `write` fills.
    pub fn one_tag(&mut self, tag: usize, write: impl FnOnce(&mut Writer<'_>)) {
        let mut field = BytesMut::new();
        write(&mut Writer { bytes: &mut field, is_flexible: true });
        self.tags(&[(tag, field)]);
    }

    /// Ends a structure with these tagged fields, which must be in order.
    pub fn tags(&mut self, fields: &[(usize, impl AsRef<[u8]>)]) {
        self.varint(fields.len());
        for (tag, field) in fields {
            self.varint(*tag);
            self.varint(field.as_ref().len());
            self.bytes.put_slice(field.as_ref());
        }
    }

    #[inline]
    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.bytes.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.put_u8(value as u8);
    }
}

//! The wrapping of Ringmill's own on-disk records, and the validated rkyv payloads inside it.
//!
//! | Bytes | Field (little-endian) |
//! |---|---|
//! | 4 | magic |
//! | 4 | format version |
//! | 4 | payload length |
//! | 4 | CRC-32C of the three fields above and the payload |

use rkyv::{
    api::high::{HighDeserializer, HighSerializer, HighValidator},
    bytecheck::CheckBytes,
    rancor,
    ser::allocator::ArenaHandle,
    util::AlignedVec,
};

use crate::crc;

pub const HEADER_BYTES: usize = 16;

/// One kind of record, at the version that this release writes.
#[derive(Clone, Copy)]
pub struct Format {
    pub magic: [u8; 4],
    pub version: u32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EnvelopeError {
    #[error("it is cut short")]
    Truncated,
    #[error("its magic number or checksum is wrong")]
    Corrupt,
    #[error("it has format version {0}, which a later release of Ringmill wrote")]
    Newer(u32),
    #[error("its contents are malformed: {0}")]
    Malformed(String),
}

impl Format {
    pub fn seal(&self, payload: &[u8]) -> Vec<u8> {
        let length = u32::try_from(payload.len()).expect("a payload is under 4 GiB");
        let mut sealed = Vec::with_capacity(HEADER_BYTES + payload.len());
        sealed.extend(self.magic);
        sealed.extend(self.version.to_le_bytes());
        sealed.extend(length.to_le_bytes());
        sealed.extend(crc::append(crc::of(&sealed), payload).to_le_bytes());
        sealed.extend(payload);
        sealed
    }

    /// The payload of the record at the start of `bytes`, and the bytes after that record.
    pub fn open<'a>(&self, bytes: &'a [u8]) -> Result<(&'a [u8], &'a [u8]), EnvelopeError> {
        let (header, rest) =
            bytes.split_first_chunk::<HEADER_BYTES>().ok_or(EnvelopeError::Truncated)?;
        let field = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
        if header[..4] != self.magic {
            return Err(EnvelopeError::Corrupt);
        }
        let (payload, rest) =
            rest.split_at_checked(field(2) as usize).ok_or(EnvelopeError::Truncated)?;
        if crc::append(crc::of(&header[..12]), payload) != field(3) {
            return Err(EnvelopeError::Corrupt);
        }
        if field(1) > self.version {
            return Err(EnvelopeError::Newer(field(1)));
        }
        Ok((payload, rest))
    }
}

/// The format version of a record that [`Format::open`] has accepted.
pub fn version(sealed: &[u8]) -> u32 {
    u32::from_le_bytes(sealed.as_chunks().0[1])
}

pub fn archive<T>(value: &T) -> AlignedVec
where
    T: for<'a> rkyv::Serialize<HighSerializer<AlignedVec, ArenaHandle<'a>, rancor::Error>>,
{
    rkyv::to_bytes(value).expect("plain data serializes")
}

/// Validates and reads what [`archive`] wrote, at any alignment.
pub fn unarchive<T>(payload: &[u8]) -> Result<T, EnvelopeError>
where
    T: rkyv::Archive,
    T::Archived: for<'a> CheckBytes<HighValidator<'a, rancor::Error>>
        + rkyv::Deserialize<T, HighDeserializer<rancor::Error>>,
{
    let mut aligned = AlignedVec::<16>::with_capacity(payload.len());
    aligned.extend_from_slice(payload);
    rkyv::from_bytes(&aligned)
        .map_err(|error: rancor::Error| EnvelopeError::Malformed(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format { magic: *b"TEST", version: 1 };

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let sealed = FORMAT.seal(b"payload");
        assert_eq!(FORMAT.open(&sealed), Ok((&b"payload"[..], &[][..])));
        for bit in 0..sealed.len() * 8 {
            let mut damaged = sealed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(FORMAT.open(&damaged).is_err(), "bit {bit}");
            assert_eq!(FORMAT.open(&sealed[..bit / 8]), Err(EnvelopeError::Truncated));
        }
    }

    #[test]
    fn a_later_version_is_named_as_such() {
        let later = Format { version: 2, ..FORMAT }.seal(b"payload");
        assert_eq!(FORMAT.open(&later), Err(EnvelopeError::Newer(2)));
    }
}

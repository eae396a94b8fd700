//! Lists of typed, versioned items. rkyv layouts cannot evolve, so each one gets a name,
//! on the disk and between peers.
//!
//! | Bytes | Field (little-endian) |
//! |---|---|
//! | 2 | type tag |
//! | 2 | version of that type |
//! | 4 | payload length |
//! | | rkyv payload |
//!
//! An item of type 0 holds the [optional fields](layout) of the item after it.

pub mod layout;

use ringmill_core::envelope::EnvelopeError;

const HEADER_BYTES: usize = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ItemError {
    #[error("it has a record of type {tag}, version {version}, from a later release of Ringmill")]
    Unknown { tag: u16, version: u16 },
    #[error(
        "it has a record of type {tag}, version {version}, from a build before Ringmill's first \
         release, which no release reads"
    )]
    Obsolete { tag: u16, version: u16 },
    #[error("it has an optional field with tag {0}, from a later release of Ringmill")]
    UnknownField(u16),
    #[error(transparent)]
    Malformed(#[from] EnvelopeError),
}

/// Declares an enum with one variant for each `(tag, version)`, and its `encode` and `decode_all`.
///
/// A payload is written as it is, or with `as` in a [`layout::Layout`]. A line that a release has
/// written keeps its tag, its version and the type that is written.
macro_rules! tagged_enum {
    ($(#[$doc:meta])* $visibility:vis enum $name:ident {
        $($(#[$variant_doc:meta])* ($tag:literal, $version:literal) => $variant:ident($payload:ty $(as $layout:ty)?),)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        $visibility enum $name {
            $($(#[$variant_doc])* $variant($payload),)*
        }

        impl $name {
            $visibility fn encode(&self, out: &mut Vec<u8>) {
                use $crate::tagged::{layout::OptionalFields, pack, put};
                let fields = &mut OptionalFields::default();
                let (tag, version, payload) = match self {
                    $(Self::$variant(it) => ($tag, $version, pack!(it, fields $(, $layout)?)),)*
                };
                fields.write(out);
                put(tag, version, &payload, out)
            }

            $visibility fn decode_all(
                mut bytes: &[u8],
            ) -> Result<Vec<Self>, $crate::tagged::ItemError> {
                use $crate::tagged::{layout::OptionalFields, take, unknown, unpack};
                let mut items = Vec::new();
                while !bytes.is_empty() {
                    let fields = &mut OptionalFields::read(&mut bytes)?;
                    items.push(match take(&mut bytes)? {
                        $(($tag, $version, it) => Self::$variant(unpack!(it, fields $(, $layout)?)),)*
                        (tag, version, _) => return Err(unknown(tag, version, &[$(($tag, $version)),*])),
                    });
                    fields.check_all_taken()?;
                }
                Ok(items)
            }
        }
    };
}
pub(crate) use tagged_enum;

macro_rules! pack {
    ($value:ident, $fields:ident) => {
        ringmill_core::envelope::archive($value)
    };
    ($value:ident, $fields:ident, $layout:ty) => {{
        let packed: $layout = $crate::tagged::layout::Layout::pack($value, $fields);
        ringmill_core::envelope::archive(&packed)
    }};
}
pub(crate) use pack;

macro_rules! unpack {
    ($payload:ident, $fields:ident) => {
        ringmill_core::envelope::unarchive($payload)?
    };
    ($payload:ident, $fields:ident, $layout:ty) => {{
        let packed: $layout = ringmill_core::envelope::unarchive($payload)?;
        $crate::tagged::layout::Layout::unpack(packed, $fields)?
    }};
}
pub(crate) use unpack;

/// Declares types that are written as they are. A released one never changes.
macro_rules! payloads {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
        $item
    )*};
}
pub(crate) use payloads;

pub fn unknown(tag: u16, version: u16, known: &[(u16, u16)]) -> ItemError {
    match known.iter().any(|&(own, newer)| own == tag && newer > version) {
        true => ItemError::Obsolete { tag, version },
        false => ItemError::Unknown { tag, version },
    }
}

pub fn put(tag: u16, version: u16, payload: &[u8], out: &mut Vec<u8>) {
    let length = u32::try_from(payload.len()).expect("a payload is under 4 GiB");
    out.extend(tag.to_le_bytes());
    out.extend(version.to_le_bytes());
    out.extend(length.to_le_bytes());
    out.extend_from_slice(payload);
}

/// Takes the tag, version and payload of the first item off `bytes`.
pub fn take<'a>(bytes: &mut &'a [u8]) -> Result<(u16, u16, &'a [u8]), EnvelopeError> {
    let (&[t0, t1, v0, v1, length @ ..], rest) =
        bytes.split_first_chunk::<HEADER_BYTES>().ok_or(EnvelopeError::Truncated)?;
    let length = u32::from_le_bytes(length) as usize;
    let (payload, rest) = rest.split_at_checked(length).ok_or(EnvelopeError::Truncated)?;
    *bytes = rest;
    Ok((u16::from_le_bytes([t0, t1]), u16::from_le_bytes([v0, v1]), payload))
}

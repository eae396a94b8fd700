//! Converts between types in memory and the frozen layouts in which they are stored and sent.
//!
//! A field that a layout lacks is optional, like Kafka's tagged fields. Those that are set go in an
//! item of their own, so the layout and all that hold it keep their bytes and their versions.

use std::collections::BTreeMap;

use ringmill_core::{
    BrokerEpoch, BrokerId, LeaderEpoch, PartitionId, UniqueId,
    envelope::{archive, unarchive},
};

use super::{ItemError, put, take};

const FIELDS_TAG: u16 = 0;
const FIELDS_VERSION: u16 = 1;

/// A type in which a `T` is written.
pub trait Layout<T>: Sized {
    fn pack(value: &T, fields: &mut OptionalFields) -> Self;
    fn unpack(self, fields: &mut OptionalFields) -> Result<T, ItemError>;
}

/// The number of a struct within its item, in the order of writing, and a field's tag.
type FieldKey = (u32, u16);

/// Those of one item.
#[derive(Default)]
pub struct OptionalFields {
    values: BTreeMap<FieldKey, Vec<u8>>,
    structs: u32,
}

impl OptionalFields {
    /// Takes them off `bytes`, if the next item has any.
    pub fn read(bytes: &mut &[u8]) -> Result<OptionalFields, ItemError> {
        let mut rest = *bytes;
        let (FIELDS_TAG, FIELDS_VERSION, payload) = take(&mut rest)? else {
            return Ok(OptionalFields::default());
        };
        *bytes = rest;
        let values: Vec<(FieldKey, Vec<u8>)> = unarchive(payload)?;
        Ok(OptionalFields { values: values.into_iter().collect(), structs: 0 })
    }

    pub fn write(&mut self, out: &mut Vec<u8>) {
        let values = Vec::from_iter(std::mem::take(&mut self.values));
        if !values.is_empty() {
            put(FIELDS_TAG, FIELDS_VERSION, &archive(&values), out);
        }
    }

    /// Gives the number of the next struct, and the fields of all.
    pub fn next_struct(&mut self) -> (u32, &mut BTreeMap<FieldKey, Vec<u8>>) {
        self.structs += 1;
        (self.structs - 1, &mut self.values)
    }

    /// A field that was skipped would be missing from this node's next snapshot.
    pub fn check_all_taken(&self) -> Result<(), ItemError> {
        self.values.keys().next().map_or(Ok(()), |&(_, tag)| Err(ItemError::UnknownField(tag)))
    }
}

/// Declares the layout of a struct. Each field of that struct is either in the layout, whose fields
/// and their order never change once released, or an `Option` that is listed as `optional`.
macro_rules! layout {
    ($(struct $name:ident for $value:ident { $($field:ident: $layout:ty,)* }
       $(optional { $($(#[$attribute:meta])* $tag:literal => $optional:ident,)* })?
    )*) => {$(
        #[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
        pub struct $name {
            $($field: $layout,)*
        }

        impl $crate::tagged::layout::Layout<$value> for $name {
            fn pack(value: &$value, fields: &mut $crate::tagged::layout::OptionalFields) -> Self {
                let (_number, _values) = fields.next_struct();
                $($(
                    $(#[$attribute])*
                    if let Some(set) = &value.$optional {
                        let bytes = ringmill_core::envelope::archive(set).into_vec();
                        _values.insert((_number, $tag), bytes);
                    }
                )*)?
                $name { $($field: $crate::tagged::layout::Layout::pack(&value.$field, fields),)* }
            }

            fn unpack(
                self,
                fields: &mut $crate::tagged::layout::OptionalFields,
            ) -> Result<$value, $crate::tagged::ItemError> {
                let (_number, _values) = fields.next_struct();
                Ok($value {
                    $($(
                        $(#[$attribute])*
                        $optional: (_values.remove(&(_number, $tag)))
                            .map(|bytes| ringmill_core::envelope::unarchive(&bytes))
                            .transpose()?,
                    )*)?
                    $($field: $crate::tagged::layout::Layout::unpack(self.$field, fields)?,)*
                })
            }
        }
    )*};
}
pub(crate) use layout;

/// Makes each of these frozen types its own layout.
macro_rules! own_layout {
    ($($frozen:ty),*) => {$(
        impl $crate::tagged::layout::Layout<$frozen> for $frozen {
            fn pack(value: &Self, _: &mut $crate::tagged::layout::OptionalFields) -> Self {
                value.clone()
            }

            fn unpack(
                self,
                _: &mut $crate::tagged::layout::OptionalFields,
            ) -> Result<Self, $crate::tagged::ItemError> {
                Ok(self)
            }
        }
    )*};
}
pub(crate) use own_layout;

own_layout!(bool, i32, u32, u64, String, BrokerEpoch, BrokerId, LeaderEpoch, PartitionId, UniqueId);

impl<T, L: Layout<T>> Layout<Vec<T>> for Vec<L> {
    fn pack(value: &Vec<T>, fields: &mut OptionalFields) -> Self {
        value.iter().map(|it| L::pack(it, fields)).collect()
    }

    fn unpack(self, fields: &mut OptionalFields) -> Result<Vec<T>, ItemError> {
        self.into_iter().map(|it| it.unpack(fields)).collect()
    }
}

impl<T, L: Layout<T>> Layout<Option<T>> for Option<L> {
    fn pack(value: &Option<T>, fields: &mut OptionalFields) -> Self {
        value.as_ref().map(|it| L::pack(it, fields))
    }

    fn unpack(self, fields: &mut OptionalFields) -> Result<Option<T>, ItemError> {
        self.map(|it| it.unpack(fields)).transpose()
    }
}

impl<T, L: Layout<T>, E: Clone> Layout<Result<T, E>> for Result<L, E> {
    fn pack(value: &Result<T, E>, fields: &mut OptionalFields) -> Self {
        value.as_ref().map(|it| L::pack(it, fields)).map_err(E::clone)
    }

    fn unpack(self, fields: &mut OptionalFields) -> Result<Result<T, E>, ItemError> {
        self.map_or_else(|error| Ok(Err(error)), |it| it.unpack(fields).map(Ok))
    }
}

impl<T, U, L: Layout<T>, M: Layout<U>> Layout<(T, U)> for (L, M) {
    fn pack(value: &(T, U), fields: &mut OptionalFields) -> Self {
        (L::pack(&value.0, fields), M::pack(&value.1, fields))
    }

    fn unpack(self, fields: &mut OptionalFields) -> Result<(T, U), ItemError> {
        Ok((self.0.unpack(fields)?, self.1.unpack(fields)?))
    }
}

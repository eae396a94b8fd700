//! One type for each kind of number, so that two cannot be swapped.

use std::{fmt, ops, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number!(
    /// A node's `node.id`.
    BrokerId(i32)
);
number!(
    /// Names one registration of a broker, and so one run of its process. Later ones are larger.
    BrokerEpoch(i64)
);
number!(
    /// Counts the leaders that a partition has had.
    LeaderEpoch(i32)
);
number!(
    /// A record's place in its partition.
    Offset(i64)
);
number!(
    /// Names an idempotent producer.
    ProducerId(i64)
);

impl ops::Add<i64> for Offset {
    type Output = Offset;

    fn add(self, records: i64) -> Offset {
        Offset(self.0 + records)
    }
}

/// One pinned thread of this process, counted from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(pub usize);

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A random 128-bit id of a topic, a directory or a cluster, written as Kafka writes it.
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct UniqueId(pub [u8; 16]);

/// Tells a topic from an earlier one of the same name.
pub type TopicId = UniqueId;

impl UniqueId {
    /// What the protocol sends for "no id".
    pub const NONE: UniqueId = UniqueId([0; 16]);

    pub fn random(runtime: &crate::runtime::Runtime) -> UniqueId {
        loop {
            let bits = u128::from(runtime.random()) << 64 | u128::from(runtime.random());
            let id =
                UniqueId::from(uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid());
            // Kafka's tools would take a leading dash for a flag.
            if !id.to_string().starts_with('-') {
                return id;
            }
        }
    }
}

impl From<uuid::Uuid> for UniqueId {
    fn from(uuid: uuid::Uuid) -> UniqueId {
        UniqueId(uuid.into_bytes())
    }
}

impl From<UniqueId> for uuid::Uuid {
    fn from(id: UniqueId) -> uuid::Uuid {
        uuid::Uuid::from_bytes(id.0)
    }
}

impl fmt::Display for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for UniqueId {
    type Err = String;

    fn from_str(text: &str) -> Result<UniqueId, String> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(UniqueId).ok_or_else(|| format!("{text:?} is not 16 bytes in URL-safe base64"))
    }
}

/// A partition of one incarnation of a topic.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_written_as_kafka_writes_it() {
        let id = UniqueId(1u128.to_be_bytes());
        assert_eq!(id.to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
        assert_eq!("AAAAAAAAAAAAAAAAAAAAAQ".parse(), Ok(id));
        assert!("AAAA".parse::<UniqueId>().is_err());
    }
}

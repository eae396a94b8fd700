//! The Rust types that settings are read as.

use std::{marker::PhantomData, time::Duration};

use ringmill_core::batch::{Codec, TimestampType};
use ringmill_net::{properties::Protocol, tls::ClientAuth};
use ringmill_storage::Durability;

use super::kind::{Kind, int_from, items};

const CHECKED: &str = "the table gives the key a default, and a kind that fits its type";

pub trait Type {
    type Value<'a>;
    /// All that it can read. A key's own kind may be narrower.
    const KIND: Kind;
    const NEEDS_DEFAULT: bool = true;

    /// `text` is normalized, and `None` if the key has no value.
    fn read(text: Option<&str>) -> Self::Value<'_>;
}

macro_rules! parsed {
    ($($type:ty: $kind:expr,)+) => {$(
        impl Type for $type {
            type Value<'a> = $type;
            const KIND: Kind = $kind;

            fn read(text: Option<&str>) -> $type {
                text.and_then(|text| text.parse().ok()).expect(CHECKED)
            }
        }
    )+};
}

parsed! {
    bool: Kind::Boolean,
    i16: Kind::Int(i16::MIN as i32, i16::MAX as i32),
    i32: int_from(i32::MIN),
    u32: int_from(0),
    i64: Kind::Long(i64::MIN),
    u64: Kind::Long(0),
    usize: Kind::Long(0),
    f64: Kind::Double(f64::MIN, f64::MAX),
}

macro_rules! durations {
    ($($unit:ident: $convert:path,)+) => {$(
        /// Read as a [`Duration`].
        pub enum $unit {}

        impl Type for $unit {
            type Value<'a> = Duration;
            const KIND: Kind = u64::KIND;

            fn read(text: Option<&str>) -> Duration {
                $convert(u64::read(text))
            }
        }
    )+};
}

durations! {
    Seconds: Duration::from_secs,
    Millis: Duration::from_millis,
    Micros: Duration::from_micros,
}

macro_rules! choices {
    ($($type:ty { $($word:literal => $value:expr,)+ })+) => {$(
        impl Type for $type {
            type Value<'a> = $type;
            const KIND: Kind = Kind::Choice(&[$($word),+]);

            fn read(text: Option<&str>) -> $type {
                match text {
                    $(Some($word) => $value,)+
                    _ => unreachable!("{CHECKED}"),
                }
            }
        }
    )+};
}

/// `None` keeps the producer's codec.
pub struct Compression(pub Option<Codec>);

pub struct MigrationPolicy {
    pub may_upgrade: bool,
    pub may_downgrade: bool,
}

choices! {
    Durability {
        "sync" => Durability::Sync,
        "write" => Durability::Write,
    }
    TimestampType {
        "CreateTime" => TimestampType::CreateTime,
        "LogAppendTime" => TimestampType::LogAppendTime,
    }
    Compression {
        "producer" => Compression(None),
        "uncompressed" => Compression(Some(Codec::None)),
        "gzip" => Compression(Some(Codec::Gzip)),
        "snappy" => Compression(Some(Codec::Snappy)),
        "lz4" => Compression(Some(Codec::Lz4)),
        "zstd" => Compression(Some(Codec::Zstd)),
    }
    Protocol {
        "PLAINTEXT" => Protocol::Plaintext,
        "SSL" => Protocol::Ssl,
        "SASL_PLAINTEXT" => Protocol::SaslPlaintext,
        "SASL_SSL" => Protocol::SaslSsl,
    }
    ClientAuth {
        "none" => ClientAuth::None,
        "requested" => ClientAuth::Requested,
        "required" => ClientAuth::Required,
    }
    MigrationPolicy {
        "bidirectional" => MigrationPolicy { may_upgrade: true, may_downgrade: true },
        "upgrade" => MigrationPolicy { may_upgrade: true, may_downgrade: false },
        "downgrade" => MigrationPolicy { may_upgrade: false, may_downgrade: true },
        "disabled" => MigrationPolicy { may_upgrade: false, may_downgrade: false },
    }
}

pub struct CleanupPolicy {
    pub compact: bool,
    pub delete: bool,
}

impl Type for CleanupPolicy {
    type Value<'a> = CleanupPolicy;
    const KIND: Kind = Kind::Words(&["compact", "delete"]);

    fn read(text: Option<&str>) -> CleanupPolicy {
        let words = Items::read(text);
        CleanupPolicy { compact: words.contains(&"compact"), delete: words.contains(&"delete") }
    }
}

/// Read as a `&str`.
pub enum Str {}

impl Type for Str {
    type Value<'a> = &'a str;
    const KIND: Kind = Kind::Text;

    fn read(text: Option<&str>) -> &str {
        text.expect(CHECKED)
    }
}

/// Read as a `Vec<&str>`, which is empty if the key has no value.
pub enum Items {}

impl Type for Items {
    type Value<'a> = Vec<&'a str>;
    const KIND: Kind = Kind::List;
    const NEEDS_DEFAULT: bool = false;

    fn read(text: Option<&str>) -> Vec<&str> {
        items(text.unwrap_or_default()).collect()
    }
}

impl<T: Type> Type for Option<T> {
    type Value<'a> = Option<T::Value<'a>>;
    const KIND: Kind = T::KIND;
    const NEEDS_DEFAULT: bool = false;

    fn read(text: Option<&str>) -> Self::Value<'_> {
        text.map(|text| T::read(Some(text)))
    }
}

/// Read as an `Option`, which is `None` for zero and for a negative number such as Kafka's -1.
pub struct Positive<T>(PhantomData<T>);

impl<T: Type> Type for Positive<T> {
    type Value<'a> = Option<T::Value<'a>>;
    const KIND: Kind = {
        assert!(u64::KIND.fits(T::KIND), "the type must hold every positive number");
        i64::KIND
    };

    fn read(text: Option<&str>) -> Self::Value<'_> {
        (i64::read(text) > 0).then(|| T::read(text))
    }
}

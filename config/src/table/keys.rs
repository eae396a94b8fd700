//! What an entry of the table says.

use std::{fmt, marker::PhantomData, ops::Deref};

use super::{kind::Kind, types::Type};

pub const UNLIMITED: &str = "9223372036854775807";

/// A broker key whose value is read as a `T`. It displays as its name.
pub struct Setting<T> {
    pub key: BrokerKey,
    read_as: PhantomData<T>,
}

/// A topic key whose value is read as a `T`.
pub struct TopicSetting<T> {
    pub key: TopicKey,
    read_as: PhantomData<T>,
}

#[derive(Clone, Copy)]
pub struct BrokerKey {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub update_mode: UpdateMode,
    /// Otherwise an empty value unsets a key without a default, and is refused for the others.
    pub may_be_empty: bool,
    pub description: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UpdateMode {
    ReadOnly,
    /// At run time, for one broker or as the default of all.
    PerBroker,
    /// Only as the default of all, since the controller decides by it for whichever replica leads.
    ClusterWide,
}

#[derive(Clone, Copy)]
pub struct TopicKey {
    pub name: &'static str,
    pub kind: Kind,
    pub support: Support,
    pub description: &'static str,
}

#[derive(Clone, Copy)]
pub enum Support {
    /// Takes effect. Without an override it follows the first of these broker keys that has a
    /// value, times the factor that converts that key's unit.
    Follows(&'static [(BrokerKey, i64)]),
    /// Takes effect, and follows no broker key.
    TopicOnly { default: &'static str },
    /// Any valid value is stored, and changes nothing that a client can see.
    Ignored { default: &'static str },
    /// The feature is missing, so only the value that describes what happens is accepted.
    Fixed { value: &'static str, missing: &'static str },
    /// A bound on data without fsync. An fsync of each write meets any bound, and equals this one.
    FlushBound { with_fsync: &'static str },
}

pub const fn key(name: &'static str, kind: Kind, default: &'static str) -> BrokerKey {
    BrokerKey { default: Some(default), ..optional(name, kind) }
}

pub const fn optional(name: &'static str, kind: Kind) -> BrokerKey {
    let update_mode = UpdateMode::ReadOnly;
    BrokerKey { name, kind, default: None, update_mode, may_be_empty: false, description: "" }
}

impl BrokerKey {
    pub const fn dynamic(self) -> BrokerKey {
        BrokerKey { update_mode: UpdateMode::PerBroker, ..self }
    }

    pub const fn cluster_wide(self) -> BrokerKey {
        BrokerKey { update_mode: UpdateMode::ClusterWide, ..self }
    }

    pub const fn may_be_empty(self) -> BrokerKey {
        BrokerKey { may_be_empty: true, ..self }
    }

    pub fn is_dynamic(&self) -> bool {
        self.update_mode != UpdateMode::ReadOnly
    }
}

/// It takes the values that the first of `keys` does.
pub const fn follows(name: &'static str, keys: &'static [(BrokerKey, i64)]) -> TopicKey {
    assert!(keys[keys.len() - 1].0.default.is_some(), "the last broker key needs a default");
    supported(name, keys[0].0.kind, Support::Follows(keys))
}

pub const fn topic_only(name: &'static str, kind: Kind, default: &'static str) -> TopicKey {
    supported(name, kind, Support::TopicOnly { default })
}

pub const fn flush_bound(name: &'static str, kind: Kind, with_fsync: &'static str) -> TopicKey {
    supported(name, kind, Support::FlushBound { with_fsync })
}

pub const fn ignored(name: &'static str, kind: Kind, default: &'static str) -> TopicKey {
    supported(name, kind, Support::Ignored { default })
}

pub const fn fixed(
    name: &'static str,
    kind: Kind,
    value: &'static str,
    missing: &'static str,
) -> TopicKey {
    supported(name, kind, Support::Fixed { value, missing })
}

const fn supported(name: &'static str, kind: Kind, support: Support) -> TopicKey {
    TopicKey { name, kind, support, description: "" }
}

impl<T: Type> Setting<T> {
    pub const fn new(key: BrokerKey, description: &'static str) -> Setting<T> {
        assert!(key.kind.fits(T::KIND), "the type cannot hold every value of this key");
        assert!(key.default.is_some() || !T::NEEDS_DEFAULT, "give it a default, or use Option");
        Setting { key: BrokerKey { description, ..key }, read_as: PhantomData }
    }
}

impl<T: Type> TopicSetting<T> {
    pub const fn new(key: TopicKey, description: &'static str) -> TopicSetting<T> {
        assert!(key.kind.fits(T::KIND), "the type cannot hold every value of this key");
        TopicSetting { key: TopicKey { description, ..key }, read_as: PhantomData }
    }
}

impl<T> Clone for Setting<T> {
    fn clone(&self) -> Setting<T> {
        *self
    }
}

impl<T> Copy for Setting<T> {}

impl<T> Clone for TopicSetting<T> {
    fn clone(&self) -> TopicSetting<T> {
        *self
    }
}

impl<T> Copy for TopicSetting<T> {}

impl<T> Deref for Setting<T> {
    type Target = BrokerKey;

    fn deref(&self) -> &BrokerKey {
        &self.key
    }
}

impl<T> fmt::Display for Setting<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key.name)
    }
}

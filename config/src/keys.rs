//! What an entry of the table of settings says, and how to look one up.

use super::{kind::Kind, table::TABLE};

pub const UNLIMITED: &str = "9223372036854775807";

pub enum Entry {
    Broker(BrokerKey),
    Topic(TopicKey),
    /// A broker key that takes no effect.
    Unused(&'static str, Unused),
}

pub struct BrokerKey {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
}

pub struct TopicKey {
    pub name: &'static str,
    pub kind: Kind,
    pub support: Support,
}

#[derive(Clone, Copy)]
pub enum Support {
    /// Takes effect. Without an override it follows the first of these broker keys that has a
    /// value, times the factor that converts that key's unit.
    Follows(&'static [(&'static str, i64)]),
    /// Takes effect, and is empty without an override.
    Alone,
    /// Any valid value is stored, and changes nothing that a client can see.
    Harmless { default: &'static str },
    /// The feature is missing, so only the value that describes what happens is accepted.
    Only { value: &'static str, missing: &'static str },
    /// A bound on unsynced data. Syncing each write meets any bound, and is the same as this one.
    FlushBound { when_syncing: &'static str },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unused {
    Harmless,
    /// Harmless while every write is synced, and a broken promise otherwise.
    FlushSchedule,
    /// Unless its value is empty, or is `neutral`.
    Refused {
        neutral: &'static str,
        advice: &'static str,
    },
}

pub const fn key(name: &'static str, kind: Kind, default: &'static str) -> Entry {
    Entry::Broker(BrokerKey { name, kind, default: Some(default) })
}

pub const fn optional(name: &'static str, kind: Kind) -> Entry {
    Entry::Broker(BrokerKey { name, kind, default: None })
}

pub const fn harmless(name: &'static str) -> Entry {
    Entry::Unused(name, Unused::Harmless)
}

pub const fn flush_schedule(name: &'static str) -> Entry {
    Entry::Unused(name, Unused::FlushSchedule)
}

pub const fn refused(name: &'static str, neutral: &'static str, advice: &'static str) -> Entry {
    Entry::Unused(name, Unused::Refused { neutral, advice })
}

pub const fn follows(
    name: &'static str,
    kind: Kind,
    keys: &'static [(&'static str, i64)],
) -> Entry {
    Entry::Topic(TopicKey { name, kind, support: Support::Follows(keys) })
}

pub const fn alone(name: &'static str, kind: Kind) -> Entry {
    Entry::Topic(TopicKey { name, kind, support: Support::Alone })
}

pub const fn idle(name: &'static str, kind: Kind, default: &'static str) -> Entry {
    Entry::Topic(TopicKey { name, kind, support: Support::Harmless { default } })
}

pub const fn only(
    name: &'static str,
    kind: Kind,
    value: &'static str,
    missing: &'static str,
) -> Entry {
    Entry::Topic(TopicKey { name, kind, support: Support::Only { value, missing } })
}

pub const fn flush_bound(name: &'static str, kind: Kind, when_syncing: &'static str) -> Entry {
    Entry::Topic(TopicKey { name, kind, support: Support::FlushBound { when_syncing } })
}

pub fn broker_keys() -> impl Iterator<Item = &'static BrokerKey> {
    TABLE.iter().filter_map(|entry| if let Entry::Broker(key) = entry { Some(key) } else { None })
}

pub fn topic_keys() -> impl Iterator<Item = &'static TopicKey> {
    TABLE.iter().filter_map(|entry| if let Entry::Topic(key) = entry { Some(key) } else { None })
}

pub fn unused_keys() -> impl Iterator<Item = (&'static str, Unused)> {
    TABLE.iter().filter_map(|entry| {
        if let Entry::Unused(name, it) = *entry { Some((name, it)) } else { None }
    })
}

pub fn broker_key(name: &str) -> Option<&'static BrokerKey> {
    broker_keys().find(|key| key.name == name)
}

pub fn topic_key(name: &str) -> Option<&'static TopicKey> {
    topic_keys().find(|key| key.name == name)
}

/// The class of a key that is not honoured, with this value. `None` if Kafka has no such key either.
pub fn classify(key: &str, value: &str) -> Option<Unused> {
    // Besides security keys, a listener can have its own connection limits and thread count.
    let per_listener = key.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
    let key = match per_listener {
        Some((_, key)) if key.starts_with("max.connection") || key == "num.network.threads" => key,
        // What is refused or harmless for the broker is the same for one listener.
        Some(_) => ([".ssl.", ".sasl."].iter())
            .find_map(|family| Some(&key[key.rfind(family)? + 1..]))
            .filter(|own| classify(own, value).is_some())
            .unwrap_or(key),
        None => key,
    };
    let covers = |name: &str| if name.ends_with('.') { key.starts_with(name) } else { key == name };
    Some(match unused_keys().find(|(name, _)| covers(name))?.1 {
        Unused::Refused { neutral, .. }
            if value.is_empty() || value.eq_ignore_ascii_case(neutral) =>
        {
            Unused::Harmless
        }
        class => class,
    })
}

/// Whether a broker key can be changed while the broker runs.
pub fn is_dynamic(name: &str) -> bool {
    let is_followed = |key: &TopicKey| matches!(key.support, Support::Follows([(first, _), ..]) if *first == name);
    name.ends_with(".replication.throttled.rate")
        || ["max.connections", "max.connections.per.ip"].contains(&name)
        || name.starts_with("log.cleaner.")
            && !["log.cleaner.enable", "log.cleaner.threads"].contains(&name)
        || topic_keys().any(is_followed)
}

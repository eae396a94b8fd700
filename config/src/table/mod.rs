//! Every broker and topic setting of Kafka 4, and Ringmill's own. Parsing, validation,
//! DescribeConfigs and `docs/reference/settings.md` all follow from this table.
//!
//! To add a setting:
//! 1. Add an entry to a section of [`broker`], [`group_types`], [`tiering`] or [`topic`]: its
//!    description, its Rust type, and its name, range and default. If [`unsupported`] lists
//!    the name, remove it there.
//! 2. Read it with `values.get(THE_CONSTANT)` into a field of the group that it belongs to, such as
//!    `NetworkSettings`. A dynamic one is read after `Settings::with_dynamic`.
//! 3. Run `UPDATE_EXPECT=1 cargo test --workspace --lib reference` to write the reference anew.
//!
//! An entry does not compile if its range does not fit its type, or if the type needs a default
//! and there is none.

/// Declares a constant for each entry, and `SECTIONS` with all of them in order.
macro_rules! sections {
    ($setting:ident, $key:ident: $(
        $title:literal, $introduction:literal {
            $( $(#[doc = $description:literal])+ $constant:ident: $type:ty = $entry:expr; )+
        }
    )+) => {
        $($(
            $(#[doc = $description])+
            pub const $constant: $setting<$type> = $setting::new($entry, concat!($($description),+));
        )+)+

        pub static SECTIONS: &[super::Section<$key>] = &[$(super::Section {
            title: $title,
            introduction: $introduction,
            keys: &[$($constant.key),+],
        }),+];
    };
}

pub mod broker;
pub mod group_types;
mod keys;
pub mod kind;
pub mod tiering;
pub mod topic;
pub mod types;
pub mod unsupported;

pub use keys::{BrokerKey, Setting, Support, TopicKey, TopicSetting, UNLIMITED, UpdateMode};
pub use unsupported::Unsupported;

pub struct Section<Key: 'static> {
    pub title: &'static str,
    /// Markdown, for the reference.
    pub introduction: &'static str,
    pub keys: &'static [Key],
}

pub fn broker_sections() -> impl Iterator<Item = &'static Section<BrokerKey>> {
    [broker::SECTIONS, group_types::SECTIONS, tiering::SECTIONS].into_iter().flatten()
}

/// In the order of DescribeConfigs.
pub fn broker_keys() -> impl Iterator<Item = &'static BrokerKey> {
    broker_sections().flat_map(|section| section.keys)
}

pub fn topic_keys() -> impl Iterator<Item = &'static TopicKey> {
    topic::SECTIONS.iter().flat_map(|section| section.keys)
}

pub fn unsupported_keys() -> impl Iterator<Item = (&'static str, Unsupported)> {
    unsupported::SECTIONS.iter().flat_map(|section| section.keys).copied()
}

pub fn broker_key(name: &str) -> Option<&'static BrokerKey> {
    broker_keys().find(|key| key.name == name)
}

pub fn topic_key(name: &str) -> Option<&'static TopicKey> {
    topic_keys().find(|key| key.name == name)
}

/// Splits `listener.name.SCOPE.KEY`, for the keys that a listener can have its own value of.
pub fn split_listener_override(name: &str) -> Option<(String, &'static BrokerKey)> {
    let rest = name.strip_prefix("listener.name.")?;
    let mut keys = broker_keys().filter(|key| {
        (is_tls(key.name) || is_sasl(key.name)) && !key.name.starts_with("sasl.mechanism.")
    });
    keys.find_map(|key| {
        Some((rest.strip_suffix(key.name)?.strip_suffix('.')?.to_ascii_lowercase(), key))
    })
}

/// The key that a name stands for, by itself or for one listener.
pub fn key_behind(name: &str) -> Option<&'static BrokerKey> {
    split_listener_override(name).map(|it| it.1).or_else(|| broker_key(name))
}

pub fn is_tls(name: &str) -> bool {
    name.starts_with("ssl.")
}

pub fn is_sasl(name: &str) -> bool {
    name.starts_with("sasl.") || name == broker::CONNECTIONS_MAX_REAUTH_MS.name
}

/// The class of a key that is not supported, with this value. `None` if Kafka has no such key.
pub fn classify(key: &str, value: &str) -> Option<Unsupported> {
    // Besides security keys, a listener can have its own connection limits and thread count.
    let per_listener = key.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
    let key = match per_listener {
        Some((_, key)) if key.starts_with("max.connection") && broker_key(key).is_some() => {
            let advice = "Ringmill limits a whole broker's connections; drop the key's prefix";
            return Some(match value {
                "" | "2147483647" => Unsupported::Ignored,
                _ => Unsupported::Refused { neutral: "", advice },
            });
        }
        Some((_, key @ "num.network.threads")) => key,
        // What is refused or ignored for the broker is the same for one listener.
        Some(_) => ([".ssl.", ".sasl."].iter())
            .find_map(|family| Some(&key[key.rfind(family)? + 1..]))
            .filter(|own| classify(own, value).is_some())
            .unwrap_or(key),
        None => key,
    };
    let covers = |name: &str| if name.ends_with('.') { key.starts_with(name) } else { key == name };
    Some(match unsupported_keys().find(|(name, _)| covers(name))?.1 {
        Unsupported::Refused { neutral, .. }
            if value.is_empty() || value.eq_ignore_ascii_case(neutral) =>
        {
            Unsupported::Ignored
        }
        class => class,
    })
}

//! Internal to Ringmill: the settings of a node and of its topics, under Kafka's names.
//!
//! | Module | Holds |
//! |---|---|
//! | `table` | every key with its type, default and description, and how to add one |
//! | `sources`, `environment` | gathering a file, the variables of Kafka's images, and overrides |
//! | `values`, `unknown` | checking each of those by itself |
//! | `client` | the files of other clients, for the commands |
//! | `rules` | what values must meet besides their types, at the start and at run time |
//! | `listeners`, `network`, `storage`, `tiering`, `cluster`, `coordinators`, `security` | one group of [`Settings`] each |
//! | `topic`, `group` | a topic's or a group's overrides, and the broker keys behind them |
//! | `settings` | all the groups, changes at run time, and DescribeConfigs |
//! | `reference` | the manual's page |

mod client;
mod cluster;
mod coordinators;
mod environment;
mod error;
mod group;
mod listeners;
mod network;
mod reference;
mod rules;
mod security;
mod settings;
mod sources;
mod storage;
mod table;
#[cfg(test)]
mod tests;
mod tiering;
mod topic;
mod unknown;
mod values;

pub use client::{keep_security_properties, translate_client_properties};
pub use cluster::{ClusterSettings, METADATA_DIR, ReplicationSettings};
pub use coordinators::{CoordinatorSettings, InternalTopic};
pub use error::{Excerpt, Faults, SettingsError};
pub use listeners::{Address, HttpListener, Listener};
pub use network::{NetworkSettings, QuotaWindows};
pub use reference::reference;
pub use security::{
    CredentialCheck, EnabledMechanism, HttpSecurity, JWKS_URL, ListenerSecurity, MAX_NAME_BYTES,
    MAX_SALT_BYTES, MappingRules, SecuritySettings, TokenValidation,
};
pub use settings::{
    Description, MEMORY_FOR_SHARD, Settings, ShardBalancing, Synonym, TopicCreationSettings,
    may_be_secret,
};
pub use sources::Sources;
pub use storage::{CleanerSettings, StorageSettings};
pub use tiering::TieringSettings;
pub use topic::{Throttled, TopicSettings};
pub use values::Source;

//! Kafka's protocol, rule by rule. Every test here also passes against Apache Kafka.

pub mod config_resources;
mod connections;
mod deletion;
mod features;
mod fetch;
mod group_settings;
mod idempotence;
mod list_offsets;
mod long_poll;
mod offsets_by_id;
mod policies;
mod produce;
mod sessions;
pub mod shares;
mod streams;
mod transactions;
mod validation;

//! Internal to Ringmill: settings, shards, routing and the Kafka API handlers.

pub mod admin;
pub mod data_dir;
pub mod settings;

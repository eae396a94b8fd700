//! Internal to Ringmill: shards, routing and the Kafka API handlers.
//!
//! A request goes from its `connection` through `api` to its handler, which finds each partition's
//! owner in its `shard`'s routes. [`node`] starts and stops it all.

mod admin;
mod api;
mod connection;
mod coordination;
mod courier;
mod data_dir;
mod delete_records;
mod describe_log_dirs;
mod fetch;
mod groups;
mod http;
mod list_offsets;
mod metrics;
pub mod node;
mod offset_for_leader_epoch;
mod produce;
mod quotas;
mod ration;
mod security;
mod shard;
mod transactions;
mod wire;

/// For the benches in `bench/micro`.
pub mod codec {
    pub use crate::{
        api::{Header, Reply},
        produce::Request as ProduceRequest,
    };
}

pub use data_dir::check_identity;
pub use shard::{Inspector, MailCounts};

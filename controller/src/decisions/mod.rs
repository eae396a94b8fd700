//! What the active controller makes of each request. Decisions are plain functions that add
//! records to a [`delta::MetadataDelta`]: they neither wait nor read a clock.

pub mod auto_rebalance;
pub mod brokers;
pub mod bucket;
pub mod change_log;
pub mod configs;
pub mod delta;
pub mod election;
pub mod internal_topics;
pub mod links;
pub mod log_reports;
pub mod members;
pub mod partitions;
mod placement;
pub mod quotas;
pub mod recovery;
pub mod security;
pub mod sessions;
#[cfg(test)]
mod tests;
pub mod topics;

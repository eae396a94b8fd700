//! Internal to Ringmill: the controller quorum, and the replicas of partitions.
//!
//! | Module | Holds |
//! |---|---|
//! | [`metadata`] | what the cluster knows, as immutable images, and the records that change it |
//! | `quorum` | the Raft log that commits those records |
//! | [`controller`] | the decisions that turn requests into records, and the task that makes them |
//! | `peer` | the messages and connections of the controller listener |
//! | [`cluster`] | one node's part: finding the others, following the metadata, being a broker |
//! | [`replica`] | one shard's replicas: leading, following, the ISR and the high watermark |

pub mod cluster;
pub mod controller;
mod error;
pub mod metadata;
mod peer;
mod quorum;
pub mod replica;
mod tagged;
#[cfg(test)]
mod tests;

pub use quorum::{inspection::StoredMetadata, recovery::recover_quorum};

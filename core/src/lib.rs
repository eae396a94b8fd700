//! Internal to Ringmill: ids, record batches, the runtime seam and mailboxes.
//!
//! Nothing here knows Kafka's request types, and nothing here is a stable interface.

pub mod batch;
pub mod chunk;
pub mod crc;
pub mod envelope;
pub mod histogram;
mod ids;
pub mod mailbox;
pub mod planted;
pub mod properties;
pub mod runtime;
pub mod summary;
pub mod sync;
pub mod throttle;

pub use ids::{
    BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId, ProducerId, ShardId, TopicId, UniqueId,
};

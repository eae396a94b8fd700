//! Internal to Ringmill: the replicas of partitions, and their fetchers.

mod checkpoint;
mod leader;
mod replica;
mod throttle;

pub use checkpoint::{HIGH_WATERMARK_FILE, HighWatermark, HighWatermarkCheckpoint};
pub use leader::FollowerState;
pub use replica::*;
pub use throttle::Throttle;

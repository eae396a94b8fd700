//! What the log says of events that may befall all of a shard's replicas at once.

use ringmill_core::{BrokerId, summary::Listing};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    FollowerLags(BrokerId),
    FollowerIsFull(BrokerId),
    LeaderIsFull,
    Truncation,
}

pub fn write(event: &Event, partitions: &Listing) {
    let count = partitions.counted("partition");
    match event {
        Event::FollowerLags(id) => tracing::info!(
            "follower {id} has lagged for longer than replica.lag.time.max.ms, and is to leave \
             the ISR of {count}: {partitions}"
        ),
        Event::FollowerIsFull(id) => tracing::info!(
            "follower {id} has a full disk, and is to leave the ISR of {count}: {partitions}"
        ),
        Event::LeaderIsFull => {
            tracing::warn!("the disk is full, so another replica is to lead {count}: {partitions}")
        }
        Event::Truncation => {
            tracing::info!("truncating {count} to follow the leader: {partitions}")
        }
    }
}

//! The reads with which a replica gets a damaged range from the others.
//!
//! The request is a consumer's Fetch of one partition with [`REPAIR_TAG`]. Any replica answers it up
//! to its log's end, whatever its role, and with an error beside the records if it is damaged too.
//! A release that does not know the tag answers as it would a consumer, which mostly does as well.

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        FetchRequest,
        fetch_request::{FetchPartition, FetchTopic},
        fetch_response::PartitionData,
    },
};
use ringmill_core::{BrokerId, Offset, PartitionId};
use ringmill_net::client::ClientConnection;
use ringmill_storage::{Log, ReadLimit};

use crate::replica::{Replica, ShardContext};

/// A tagged field of ours on a Fetch request. It is empty.
pub const REPAIR_TAG: i32 = 10_008;
const FETCH_VERSION: i16 = 17;
pub const READ_LIMIT: ReadLimit = ReadLimit { max_bytes: Log::DISK_READ_BYTES, at_least_one: true };

/// Another broker's replica, for the length of one attempt at a repair.
pub struct RepairSource<'a> {
    context: &'a ShardContext,
    partition: PartitionId,
    pub broker: BrokerId,
    connection: Option<ClientConnection>,
    /// `None` until it has been asked.
    health: Option<Health>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// As far as it knows.
    Intact,
    Damaged,
    Unreachable,
}

impl<'a> RepairSource<'a> {
    /// The other replicas whose brokers are active, in the ISR or not.
    pub fn all_of(replica: &'a Replica) -> Vec<RepairSource<'a>> {
        let (context, partition, state) = (&*replica.context, replica.id(), replica.state());
        let is_up = |id: &BrokerId| context.image.borrow().active_epoch(*id).is_some();
        let others = state.replicas.iter().copied().filter(|&id| id != context.config.node_id);
        let peer =
            |broker| RepairSource { context, partition, broker, connection: None, health: None };
        let mut peers = Vec::from_iter(others.filter(is_up).map(peer));
        // One that is out of sync may be slow to answer.
        peers.sort_by_key(|peer| !state.isr.contains(&peer.broker));
        peers
    }

    pub async fn read(&mut self, offset: Offset) -> Bytes {
        if self.health == Some(Health::Unreachable) {
            return Bytes::new();
        }
        let (runtime, timeout) = (&self.context.runtime, self.context.config.limits.socket_timeout);
        let data = runtime.until(runtime.now() + timeout, self.fetch(offset)).await.flatten();
        let health = match data.as_ref().map(|it| ResponseError::try_from_code(it.error_code)) {
            None => Health::Unreachable,
            // Only an earlier release answers with these, and its log may still be copied whole.
            Some(
                None
                | Some(ResponseError::OffsetOutOfRange | ResponseError::TopicAuthorizationFailed),
            ) => Health::Intact,
            Some(Some(_)) => Health::Damaged,
        };
        self.health = self.health.max(Some(health));
        data.and_then(|data| data.records).unwrap_or_default()
    }

    pub async fn health(&mut self) -> Health {
        if self.health.is_none() {
            self.read(Offset(i64::MAX)).await;
        }
        self.health.expect("a read sets it")
    }

    async fn fetch(&mut self, offset: Offset) -> Option<PartitionData> {
        let partition = FetchPartition::default()
            .with_partition(self.partition.index)
            .with_fetch_offset(offset.0)
            .with_partition_max_bytes(READ_LIMIT.max_bytes as i32);
        let topic = FetchTopic::default().with_topic_id(self.partition.topic.into());
        let request = FetchRequest::default()
            .with_unknown_tagged_field(REPAIR_TAG, Bytes::new())
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.context.connect_to(self.broker, "repair").await.ok()?,
        };
        let mut response = connection.call(&request, FETCH_VERSION).await.ok()?;
        self.connection = Some(connection);
        response.responses.pop()?.partitions.pop()
    }
}

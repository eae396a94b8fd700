//! The changes that the metadata log holds. A snapshot is the shortest list of them.
//!
//! Every later release must read these layouts, so they are kept apart from the types in memory,
//! which are free to change. To add a field, add a version with a payload type of its own.

use ringmill_core::{BrokerId, LeaderEpoch, TopicId, UniqueId};
use rkyv::{Archive, Deserialize, Serialize};

use super::{Broker, Endpoint, Partition, Topic};
use crate::tagged::tagged_enum;

tagged_enum! {
    pub enum Record {
        (1, 1) => ClusterId(UniqueId),
        /// Replaces any earlier registration of that broker.
        (2, 1) => RegisterBroker(BrokerV1),
        (3, 1) => CreateTopic(TopicV1),
        (4, 1) => AddPartitions(AddedPartitionsV1),
        /// In a snapshot, it stands alone for a topic that is long gone.
        (5, 1) => DeleteTopic(TopicId),
        /// Every producer id below this one may have been handed out.
        (6, 1) => NextProducerId(i64),
    }
}

#[derive(Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct BrokerV1 {
    id: BrokerId,
    directory_id: UniqueId,
    rack: Option<String>,
    endpoints: Vec<EndpointV1>,
}

#[derive(Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
struct EndpointV1 {
    listener: String,
    host: String,
    port: u16,
}

#[derive(Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct TopicV1 {
    id: TopicId,
    name: String,
    configs: Vec<(String, String)>,
    partitions: Vec<PartitionV1>,
}

#[derive(Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct AddedPartitionsV1 {
    pub topic: TopicId,
    pub partitions: Vec<PartitionV1>,
}

#[derive(Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct PartitionV1 {
    replicas: Vec<BrokerId>,
    isr: Vec<BrokerId>,
    leader: Option<BrokerId>,
    leader_epoch: LeaderEpoch,
    partition_epoch: i32,
    slot: u32,
}

impl Record {
    pub fn register_broker(broker: &Broker) -> Record {
        let Broker { id, directory_id, rack, endpoints } = broker.clone();
        let endpoints = (endpoints.into_iter())
            .map(|Endpoint { listener, host, port }| EndpointV1 { listener, host, port })
            .collect();
        Record::RegisterBroker(BrokerV1 { id, directory_id, rack, endpoints })
    }

    pub fn create_topic(topic: &Topic) -> Record {
        let Topic { id, name, configs, partitions } = topic;
        Record::CreateTopic(TopicV1 {
            id: *id,
            name: name.clone(),
            configs: configs.clone().into_iter().collect(),
            partitions: partitions.iter().map(PartitionV1::from).collect(),
        })
    }

    pub fn add_partitions(topic: TopicId, partitions: &[Partition]) -> Record {
        let partitions = partitions.iter().map(PartitionV1::from).collect();
        Record::AddPartitions(AddedPartitionsV1 { topic, partitions })
    }
}

impl From<&BrokerV1> for Broker {
    fn from(broker: &BrokerV1) -> Broker {
        let endpoint = |endpoint: &EndpointV1| Endpoint {
            listener: endpoint.listener.clone(),
            host: endpoint.host.clone(),
            port: endpoint.port,
        };
        Broker {
            id: broker.id,
            directory_id: broker.directory_id,
            rack: broker.rack.clone(),
            endpoints: broker.endpoints.iter().map(endpoint).collect(),
        }
    }
}

impl From<&TopicV1> for Topic {
    fn from(topic: &TopicV1) -> Topic {
        Topic {
            id: topic.id,
            name: topic.name.clone(),
            configs: topic.configs.iter().cloned().collect(),
            partitions: topic.partitions.iter().map(Partition::from).collect(),
        }
    }
}

impl From<&Partition> for PartitionV1 {
    fn from(partition: &Partition) -> PartitionV1 {
        let Partition { replicas, isr, leader, leader_epoch, partition_epoch, slot } =
            partition.clone();
        PartitionV1 { replicas, isr, leader, leader_epoch, partition_epoch, slot }
    }
}

impl From<&PartitionV1> for Partition {
    fn from(partition: &PartitionV1) -> Partition {
        Partition {
            replicas: partition.replicas.clone(),
            isr: partition.isr.clone(),
            leader: partition.leader,
            leader_epoch: partition.leader_epoch,
            partition_epoch: partition.partition_epoch,
            slot: partition.slot,
        }
    }
}

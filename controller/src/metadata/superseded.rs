//! Layouts that are still read and no longer written, each with the record that it now means.

use ringmill_core::{BrokerEpoch, BrokerId, LeaderEpoch, TopicId, UniqueId};

use super::{
    Broker, BrokerState, Endpoint, MetadataVersions, Partition, ShardSlot,
    records::{Record, StoredTopic},
};
use crate::tagged::payloads;

payloads! {
    pub struct BrokerV1 {
        id: BrokerId,
        directory_id: UniqueId,
        rack: Option<String>,
        endpoints: Vec<Endpoint>,
    }

    pub struct TopicV1 {
        id: TopicId,
        name: String,
        configs: Vec<(String, String)>,
        partitions: Vec<PartitionV1>,
    }

    pub struct AddedPartitionsV1 {
        topic: TopicId,
        partitions: Vec<PartitionV1>,
    }

    struct PartitionV1 {
        replicas: Vec<BrokerId>,
        isr: Vec<BrokerId>,
        leader: Option<BrokerId>,
        leader_epoch: LeaderEpoch,
        partition_epoch: i32,
        slot: u32,
    }
}

impl BrokerV1 {
    pub fn upgrade(self) -> Record {
        let BrokerV1 { id, directory_id, rack, endpoints } = self;
        Record::SetBroker(Broker {
            id,
            directory_id,
            incarnation: UniqueId::NONE,
            epoch: BrokerEpoch(0),
            served_epoch: None,
            state: BrokerState::Active,
            rack,
            endpoints,
            min_insync_replicas: 1,
            versions: MetadataVersions { oldest: 1, newest: 1 },
        })
    }
}

impl TopicV1 {
    pub fn upgrade(self) -> Record {
        let TopicV1 { id, name, configs, partitions } = self;
        Record::CreateTopic(StoredTopic { id, name, configs, partitions: upgrade(partitions) })
    }
}

impl AddedPartitionsV1 {
    pub fn upgrade(self) -> Record {
        Record::AddPartitions((self.topic, upgrade(self.partitions)))
    }
}

fn upgrade(partitions: Vec<PartitionV1>) -> Vec<Partition> {
    let upgrade = |PartitionV1 { replicas, isr, leader, leader_epoch, partition_epoch, slot }| {
        let slot =
            ShardSlot { first_leader: replicas.first().copied().unwrap_or_default(), number: slot };
        let rest = Partition::default();
        Partition { replicas, isr, leader, leader_epoch, partition_epoch, slot, ..rest }
    };
    partitions.into_iter().map(upgrade).collect()
}

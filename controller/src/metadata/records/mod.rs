//! The changes that the metadata log holds. A snapshot is the shortest list of them.
//!
//! Every later release must read these layouts. To add a field, add a version with a payload type
//! of its own, and a new level for it.

use std::sync::Arc;

use ringmill_core::{BrokerId, PartitionId, TopicId, UniqueId};

use super::{
    Broker, ConfigScope, Configs, Member, Partition, Recovery, Topic,
    acls::Acl,
    quotas::{Entity, Rates},
    users::Credential,
};
use crate::tagged::{payloads, tagged_enum};

tagged_enum! {
    pub enum Record {
        (1, 1) => ClusterId(UniqueId),
        /// Replaces any earlier registration of that broker.
        (2, 2) => SetBroker(Broker),
        (3, 2) => CreateTopic(StoredTopic),
        (4, 2) => AddPartitions((TopicId, Vec<Partition>)),
        /// In a snapshot, it stands alone for a topic that is long gone.
        (5, 1) => DeleteTopic(TopicId),
        /// Every producer id below this one may have been handed out.
        (6, 1) => NextProducerId(i64),
        /// Each with its index.
        (7, 1) => ChangePartitions((TopicId, Vec<(i32, Partition)>)),
        (8, 1) => UnregisterBroker(BrokerId),
        /// Replaces all settings of its scope.
        (9, 1) => SetConfigs((ConfigScope, Vec<(String, String)>)),
        /// All controllers. One record adds or removes at most one voter.
        (10, 1) => Members(Vec<Member>),
        /// From metadata version 4 on.
        (11, 1) => SetRecovery((PartitionId, Recovery)),

        /// A user without credentials is deleted.
        (20, 1) => SetUser((String, Vec<Credential>)),
        /// In a snapshot, it stands for users that may all be gone.
        (21, 1) => UsersHaveBegun(()),
        (22, 1) => AddAcl(Acl),
        (23, 1) => RemoveAcl(Acl),
        (24, 1) => SetQuota((Entity, Rates)),
        /// From metadata version 4 on. Each name with the time at which its creation was refused.
        (25, 1) => RefusedTopics(Vec<(String, i64)>),
    }
}

payloads! {
    pub struct StoredTopic {
        pub id: TopicId,
        pub name: String,
        pub configs: Vec<(String, String)>,
        pub partitions: Vec<Partition>,
    }
}

impl Record {
    pub fn set_configs(scope: ConfigScope, configs: &Configs) -> Record {
        Record::SetConfigs((scope, configs.clone().into_iter().collect()))
    }
}

pub fn encode(records: impl IntoIterator<Item = Record>) -> Vec<u8> {
    let mut data = Vec::new();
    records.into_iter().for_each(|record| record.encode(&mut data));
    data
}

impl From<Topic> for StoredTopic {
    fn from(Topic { id, name, configs, partitions }: Topic) -> StoredTopic {
        let partitions = partitions.into_iter().map(Arc::unwrap_or_clone).collect();
        StoredTopic { id, name, configs: configs.into_iter().collect(), partitions }
    }
}

impl From<StoredTopic> for Topic {
    fn from(StoredTopic { id, name, configs, partitions }: StoredTopic) -> Topic {
        let partitions = partitions.into_iter().map(Arc::new).collect();
        Topic { id, name, configs: configs.into_iter().collect(), partitions }
    }
}

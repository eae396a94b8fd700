//! The changes that the metadata log holds. A snapshot is the shortest list of them.
//!
//! Every later release must read what a release has written, so nothing in [`layouts`] changes.
//!
//! **To add a record,** add a line with a new tag to [`Record`], replay it in `Image::replay`, and
//! write it in `Image::snapshot`.
//!
//! **To add a field,** give the type in memory an `Option`, and list it with a new tag under
//! `optional` in that type's layout. No record needs a new version.
//!
//! **For either,** raise `MetadataVersions::SUPPORTED` and name the new version there. Write the
//! record, or set the field, only when `Image::node_below` finds no older node, and have
//! `check_versions` keep older nodes out from then on. Pin the bytes in `tests/layouts.rs`.

pub mod layouts;

use ringmill_core::{BrokerId, PartitionId, TopicId, UniqueId};

use self::layouts::{BrokerV2, MemberV1, PartitionV2, RecoveryV1, TopicV2};
use super::{
    Broker, ConfigScope, Configs, Member, Partition, Recovery, Topic,
    acls::Acl,
    bucket::BucketClaim,
    links::{Link, LinkId, Mirror},
    quotas::{ByteRates, Entity, QuotaEntity, Rates},
    users::Credential,
};
use crate::tagged::tagged_enum;

tagged_enum! {
    pub enum Record {
        (1, 1) => ClusterId(UniqueId),
        /// Replaces any earlier registration of that broker.
        (2, 2) => SetBroker(Broker as BrokerV2),
        (3, 2) => CreateTopic(Topic as TopicV2),
        (4, 2) => AddPartitions((TopicId, Vec<Partition>) as (TopicId, Vec<PartitionV2>)),
        /// In a snapshot, it stands alone for a topic that is long gone.
        (5, 1) => DeleteTopic(TopicId),
        /// Every producer id below this one may have been handed out.
        (6, 1) => NextProducerId(i64),
        /// Each with its index.
        (7, 1) => ChangePartitions(
            (TopicId, Vec<(i32, Partition)>) as (TopicId, Vec<(i32, PartitionV2)>)
        ),
        (8, 1) => UnregisterBroker(BrokerId),
        /// Replaces all settings of its scope.
        (9, 1) => SetConfigs((ConfigScope, Vec<(String, String)>)),
        /// All controllers. One record adds or removes at most one voter.
        (10, 1) => Members(Vec<Member> as Vec<MemberV1>),
        /// From metadata version 4 on.
        (11, 1) => SetRecovery((PartitionId, Recovery) as (PartitionId, RecoveryV1)),
        /// From metadata version 4 on. Nodes still know each other by the random id: a cluster that is
        /// bootstrapped again with the same settings must not pass for the old one.
        (19, 1) => ChosenClusterId(String),

        /// A user without credentials is deleted.
        (20, 1) => SetUser((String, Vec<Credential>)),
        /// In a snapshot, it stands for users that may all be gone.
        (21, 1) => UsersHaveBegun(()),
        (22, 1) => AddAcl(Acl),
        (23, 1) => RemoveAcl(Acl),
        /// For an entity that has no other quota.
        (24, 1) => SetByteRates((Entity, ByteRates)),
        /// From metadata version 4 on. Each name with the time at which its creation was refused.
        (25, 1) => RefusedTopics(Vec<(String, i64)>),

        /// This and the next from metadata version 4 on. Replaces all quotas of its entity.
        (30, 1) => SetQuotas((QuotaEntity, Rates)),
        /// Replaces all settings of its group.
        (31, 1) => SetGroupConfigs((String, Vec<(String, String)>)),

        /// These three from metadata version 4 on.
        (40, 1) => SetLink(Link),
        /// Its topics stay, as ordinary ones.
        (41, 1) => DeleteLink(LinkId),
        (42, 1) => SetMirror((TopicId, Mirror)),

        /// From metadata version 4 on.
        (50, 1) => SetBucket(BucketClaim),
    }
}

impl Record {
    pub fn set_configs(scope: ConfigScope, configs: &Configs) -> Record {
        Record::SetConfigs((scope, configs.clone().into_iter().collect()))
    }

    pub fn set_group_configs(group: &str, configs: &Configs) -> Record {
        Record::SetGroupConfigs((group.to_owned(), configs.clone().into_iter().collect()))
    }

    /// In the form of metadata version 3 where that will do.
    pub fn set_quotas(entity: &QuotaEntity, rates: &Rates) -> Record {
        match (entity, *rates) {
            (QuotaEntity::Client(entity), [produce, fetch, None, None, None]) => {
                let bytes = [produce, fetch].map(|rate| rate.map(|it| it.get() as u64));
                Record::SetByteRates((entity.clone(), bytes))
            }
            _ => Record::SetQuotas((entity.clone(), *rates)),
        }
    }
}

pub fn encode(records: impl IntoIterator<Item = Record>) -> Vec<u8> {
    let mut data = Vec::new();
    records.into_iter().for_each(|record| record.encode(&mut data));
    data
}

/// A record that does not fit the image before it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record {0}")]
pub struct ReplayError(pub(super) &'static str);

pub(super) fn require(condition: bool, otherwise: &'static str) -> Result<(), ReplayError> {
    if condition { Ok(()) } else { Err(ReplayError(otherwise)) }
}

//! What callers ask of the controller, and how it says no. Peers send these as they are.

use kafka_protocol::ResponseError;
use ringmill_core::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId, TopicId, UniqueId};
use rkyv::{
    Archive, Archived, Place,
    rancor::Fallible,
    with::{ArchiveWith, DeserializeWith, SerializeWith},
};

use crate::{
    metadata::{
        Endpoint, Image, LogEnd, MetadataVersions,
        acls::Acl,
        links::{Link, LinkId, LinkSettings, Stop},
        quotas::{QuotaEntity, Rates},
        users::Credential,
    },
    tagged::payloads,
};

/// A topic's name and a partition's index.
pub type PartitionName = (String, i32);

payloads! {
    /// One topic of a CreateTopics request.
    ///
    /// With `assignments`, both counts must be -1. Without, the caller has replaced -1 by the
    /// default.
    pub struct NewTopic {
        pub name: String,
        pub partitions: i32,
        pub replication_factor: i16,
        /// Partition indexes with their replicas, in any order. Empty lets the controller choose.
        pub assignments: Vec<(i32, Vec<BrokerId>)>,
        /// The caller has validated these.
        pub configs: Vec<(String, String)>,
    }

    /// One topic of a CreatePartitions request.
    pub struct NewPartitions {
        pub topic: String,
        /// How many partitions the topic is to have in all.
        pub count: i32,
        /// The replicas of each added partition. `None` lets the controller choose.
        pub assignments: Option<Vec<Vec<BrokerId>>>,
    }

    pub enum TopicRef {
        Name(String),
        Id(TopicId),
    }

    pub struct NewBroker {
        pub id: BrokerId,
        pub directory_id: UniqueId,
        pub incarnation: UniqueId,
        /// The last epoch of which its disk is sure to hold all that it reported as stored.
        pub intact_epoch: Option<BrokerEpoch>,
        pub rack: Option<String>,
        pub endpoints: Vec<Endpoint>,
        pub min_insync_replicas: u32,
        pub versions: MetadataVersions,
    }

    /// A leader's proposal, with the state of the partition that it rests on. One that changes nothing
    /// says that it is about to commit records without the replicas outside the ISR.
    pub struct IsrChange {
        pub partition: PartitionId,
        pub leader_epoch: LeaderEpoch,
        pub partition_epoch: i32,
        /// Each with the epoch in which it has caught up.
        pub joining: Vec<(BrokerId, BrokerEpoch)>,
        pub leaving: Vec<BrokerId>,
    }

    /// What a replica has lost of the records that it had reported as stored.
    #[derive(Copy)]
    pub enum Loss {
        /// None of them, as far as is known. But it cannot use its log until its next start.
        Access,
        /// Its newest ones, perhaps.
        PossiblyTail,
        /// Or so many that it must be taken for that.
        All,
    }

    /// How a replica's log stands while its partition has no leader.
    #[derive(Copy)]
    pub struct LogReport {
        pub partition: PartitionId,
        pub leader_epoch: LeaderEpoch,
        pub end: LogEnd,
        pub high_watermark: Offset,
        /// Recovery has dropped what looked like a torn write.
        pub was_truncated: bool,
    }

    /// A follower's refusal to drop records that its leader lacks.
    #[derive(Copy)]
    pub struct Challenge {
        pub partition: PartitionId,
        pub leader_epoch: LeaderEpoch,
        pub end: LogEnd,
        /// It knows that the leader should have them. Otherwise it has only come back late.
        pub has_proof: bool,
    }

    pub struct Reassignment {
        pub partition: PartitionName,
        /// `None` cancels the one under way.
        pub target: Option<Vec<BrokerId>>,
        pub may_change_factor: bool,
    }

    /// The caller has validated the keys and values.
    pub struct ConfigChange {
        pub resource: ConfigResource,
        /// Whether every key that has no edit is deleted.
        pub replaces_all: bool,
        pub edits: Vec<(String, ConfigEdit)>,
    }

    pub enum ConfigResource {
        Topic(String),
        /// `None` is the default for all brokers.
        Broker(Option<BrokerId>),
        /// From [`MetadataVersions::ADMINISTRATION`] on.
        Group(String),
    }

    pub enum ConfigEdit {
        Set(String),
        Delete,
        /// Items of a list, between commas.
        Append(String),
        Subtract(String),
    }

    pub struct UserChange {
        pub name: String,
        /// By the protocol's numbers for their mechanisms.
        pub removed: Vec<i8>,
        pub added: Vec<Credential>,
    }

    pub enum LinkChange {
        Create(Link),
        /// The flag has the link forget the promoted topics that were deleted.
        Alter(LinkId, LinkSettings, bool),
        Pause(LinkId),
        /// Its topics that have stopped are tried again too.
        Resume(LinkId),
        /// The flag deletes the mirrors that have not been promoted. Without it there must be none.
        Delete(LinkId, bool),
        /// Creates a mirror, or brings one in line with its source.
        Follow(LinkId, SourceTopic),
        /// `None` lets it go on.
        Stop(TopicId, Option<Stop>),
        NoteMissedTombstones(TopicId),
        /// Gives each mirror a leader epoch above this one of its source.
        RaiseEpochs(Vec<(PartitionId, LeaderEpoch)>),
        /// Each with the ends that its partitions are known to have reached.
        Promote(LinkId, Vec<(TopicId, Vec<i64>)>),
        /// All that the source has, as for the next.
        CopyAcls(LinkId, Vec<Acl>),
        CopyQuotas(LinkId, Vec<(QuotaEntity, Rates)>),
    }

    pub struct SourceTopic {
        pub name: String,
        pub id: TopicId,
        pub partitions: i32,
        pub replication_factor: i16,
        /// The caller has validated these.
        pub configs: Vec<(String, String)>,
        pub seen_ms: i64,
    }

    pub struct QuorumState {
        pub leader: BrokerId,
        pub term: u64,
        pub committed_index: u64,
        pub followers: Vec<QuorumFollower>,
    }

    /// Any node that has the metadata log, the leader included.
    pub struct QuorumFollower {
        pub node_id: BrokerId,
        pub directory_id: UniqueId,
        pub is_voter: bool,
        /// Only controllers have one.
        pub endpoint: Option<Endpoint>,
        pub index: u64,
        /// By the leader's clock.
        pub last_heard_ms: Option<i64>,
    }

    /// The error code and message for a Kafka client.
    #[derive(thiserror::Error)]
    #[error("{message}")]
    pub struct Refusal {
        #[rkyv(with = AsCode)]
        pub error: ResponseError,
        pub message: String,
    }
}

impl Refusal {
    pub fn new(error: ResponseError, message: impl Into<String>) -> Refusal {
        Refusal { error, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Refusal {
        Refusal::new(ResponseError::InvalidRequest, message)
    }
}

/// Refuses `feature` while a node is registered that lacks the metadata `version` which has it.
pub fn require_version(image: &Image, version: u16, feature: &str) -> Result<(), Refusal> {
    image.node_below(version).map_or(Ok(()), |old| {
        Err(Refusal::invalid(format!(
            "Node {old} runs a release without {feature}; upgrade it, or unregister it."
        )))
    })
}

pub struct AsCode;

impl ArchiveWith<ResponseError> for AsCode {
    type Archived = Archived<i16>;
    type Resolver = ();

    fn resolve_with(error: &ResponseError, (): (), out: Place<Archived<i16>>) {
        error.code().resolve((), out)
    }
}

impl<S: Fallible + ?Sized> SerializeWith<ResponseError, S> for AsCode {
    fn serialize_with(_: &ResponseError, _: &mut S) -> Result<(), S::Error> {
        Ok(())
    }
}

impl<D: Fallible + ?Sized> DeserializeWith<Archived<i16>, ResponseError, D> for AsCode {
    fn deserialize_with(code: &Archived<i16>, _: &mut D) -> Result<ResponseError, D::Error> {
        Ok(ResponseError::try_from_code(code.to_native())
            .unwrap_or(ResponseError::UnknownServerError))
    }
}

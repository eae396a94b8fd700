//! What nodes ask of controllers. A request's frame is one [tagged](crate::tagged) item. An
//! answer's frame is a little-endian `u64`, the index of the metadata behind it, and one item.
//!
//! A connection starts with `Hello`, whose layout never changes, and then has one request at a time.

mod layouts;

use ringmill_core::{BrokerEpoch, BrokerId, PartitionId, TopicId, UniqueId};

use self::layouts::{JoinV1, LogStateV1, StatusV1};
use crate::{
    metadata::{
        Endpoint, Member, MetadataVersions, Topic,
        acls::{Acl, AclFilter},
        bucket::{Backup, BucketClaim},
        quotas::{ByteRateChange, QuotaChange},
        records::layouts::TopicV2,
    },
    quorum::{items::Message, rollback::LogState},
    requests::{
        Challenge, ConfigChange, IsrChange, LinkChange, LogReport, Loss, NewBroker, NewPartitions,
        NewTopic, PartitionName, QuorumState, Reassignment, Refusal, TopicRef, UserChange,
    },
    tagged::{payloads, tagged_enum},
};

tagged_enum! {
    pub enum Request {
        (1, 1) => Hello(Hello),
        (2, 1) => Status(()),
        (3, 1) => Raft(RaftBatch),
        /// From [`MetadataVersions::RECOVERY`] on.
        (4, 1) => DescribeLog(()),

        // Only the active controller answers the rest.
        /// What has committed after this index. It waits a while for that.
        (10, 1) => FetchMetadata(u64),
        /// Does nothing, so that the asker learns the newest index.
        (11, 1) => ReadIndex(()),
        (12, 1) => Join(Join as JoinV1),
        (13, 1) => AddVoter((BrokerId, UniqueId)),
        (14, 1) => RemoveVoter((BrokerId, UniqueId)),
        (15, 1) => DescribeQuorum(()),
        /// From [`MetadataVersions::ADMINISTRATION`] on.
        (16, 1) => UnregisterController(BrokerId),

        (20, 1) => Register(NewBroker),
        (21, 1) => Heartbeat(Heartbeat),
        (22, 1) => ReplicasLost((BrokerIdAndEpoch, Loss, Vec<PartitionId>)),
        (23, 1) => ChangeIsrs((BrokerIdAndEpoch, Vec<IsrChange>)),
        (24, 1) => Unregister(BrokerId),
        (25, 1) => AllocateProducerIds(()),
        (26, 1) => DiscardReplica((BrokerIdAndEpoch, PartitionId)),
        /// This and the next from [`MetadataVersions::RECOVERY`] on.
        (27, 1) => ReportLogs((BrokerIdAndEpoch, Vec<LogReport>)),
        (28, 1) => ChallengeLeaders((BrokerIdAndEpoch, Vec<Challenge>)),
        /// This and the next likewise. Whether all its log directories are cordoned.
        (60, 1) => ReportCordon((BrokerIdAndEpoch, bool)),
        /// Of each partition that it leads: the bytes, and the bytes a second.
        (61, 1) => ReportLoads((BrokerIdAndEpoch, Vec<(PartitionId, u64, u64)>)),

        /// Here and below, the flag asks only to validate.
        (30, 1) => CreateTopics((Vec<NewTopic>, bool)),
        (31, 1) => CreatePartitions((Vec<NewPartitions>, bool)),
        (32, 1) => ChangeConfigs((Vec<ConfigChange>, bool)),
        (33, 1) => DeleteTopics(Vec<TopicRef>),
        (34, 1) => Reassign(Vec<Reassignment>),
        /// `None` is every partition that needs it.
        (35, 1) => ElectPreferred(Option<Vec<PartitionName>>),
        (36, 1) => ElectUnclean(Option<Vec<PartitionName>>),
        /// From [`MetadataVersions::RECOVERY`] on. The names, and the time of the refusal.
        (39, 1) => NoteRefusedTopics((Vec<String>, i64)),

        /// From [`MetadataVersions::RECOVERY`] on.
        (40, 1) => CompareClocks(ClockReading),

        (50, 1) => ChangeUsers(Vec<UserChange>),
        (51, 1) => AddInitialUsers(Vec<UserChange>),
        (52, 1) => CreateAcls(Vec<Acl>),
        (53, 1) => DeleteAcls(Vec<AclFilter>),
        (54, 1) => ChangeByteRates((Vec<ByteRateChange>, bool)),
        /// From [`MetadataVersions::ADMINISTRATION`] on.
        (55, 1) => ChangeQuotas((Vec<QuotaChange>, bool)),

        /// From [`MetadataVersions::LINKS`] on.
        (70, 1) => ChangeLinks(Vec<LinkChange>),

        /// From [`MetadataVersions::TIERING`] on. With the nonce of the claim that it replaces, and
        /// with what to restore.
        (80, 1) => ClaimBucket((BucketClaim, Option<u32>, Option<Backup>)),
    }
}

tagged_enum! {
    pub enum Reply {
        (1, 1) => Hello(MetadataVersions),
        (2, 1) => Status(Status as StatusV1),
        (3, 1) => Done(()),
        (4, 1) => Refused(Refusal),
        /// With the active controller, if it is known.
        (5, 1) => NotController(Option<Endpoint>),
        /// `None` from a node that has no log.
        (6, 1) => Log((BrokerId, Option<LogState>) as (BrokerId, Option<LogStateV1>)),
        /// The records of each entry, with its index.
        (10, 1) => Entries(Vec<(u64, Vec<u8>)>),
        (11, 1) => Snapshot((u64, Vec<u8>)),
        (12, 1) => Quorum(QuorumState),
        (20, 1) => Registered(BrokerEpoch),
        (21, 1) => MayStop(bool),
        /// The first id of the block, and the first after it.
        (22, 1) => ProducerIds((i64, i64)),
        (30, 1) => Each(Vec<Result<(), Refusal>>),
        (31, 1) => Created(Vec<Result<Topic, Refusal>> as Vec<Result<TopicV2, Refusal>>),
        (32, 1) => Deleted(Vec<Result<(TopicId, String), Refusal>>),
        (33, 1) => Elected(Vec<(PartitionName, Result<(), Refusal>)>),
        /// Of the other nodes.
        (40, 1) => Clocks(Vec<ClockReading>),
        /// For each filter.
        (50, 1) => DeletedAcls(Vec<Vec<Acl>>),
    }
}

pub struct Answer {
    pub index: u64,
    pub reply: Reply,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub member: Member,
    pub bootstrap: BootstrapState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BootstrapState {
    /// It is still reading its disk.
    Unknown,
    /// It has no log. These are the directories that it last found, all empty, on its list.
    Empty { seen: Vec<UniqueId> },
    /// It has a log. It names the initial voters until the cluster has its id.
    Bootstrapped { cluster_id: UniqueId, initial_voters: Vec<Member> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Join {
    pub member: Member,
    pub wants_vote: bool,
}

payloads! {
    pub struct Hello {
        pub versions: MetadataVersions,
        /// [`UniqueId::NONE`] until the node knows it.
        pub cluster_id: UniqueId,
    }

    pub struct RaftBatch {
        pub cluster_id: UniqueId,
        pub from: RaftPeer,
        pub to_directory: UniqueId,
        pub messages: Vec<Message>,
    }

    /// Enough to answer a member that the image does not have yet.
    pub struct RaftPeer {
        pub raft_id: u64,
        pub directory_id: UniqueId,
        pub endpoint: Endpoint,
    }

    #[derive(Copy)]
    pub struct BrokerIdAndEpoch {
        pub id: BrokerId,
        pub epoch: BrokerEpoch,
    }

    /// In milliseconds since 1970.
    pub struct ClockReading {
        pub node: BrokerId,
        pub system_ms: i64,
        /// Without a jump that the node has yet to accept.
        pub steady_ms: i64,
    }

    pub struct Heartbeat {
        pub sender: BrokerIdAndEpoch,
        /// Of the image that all its shards work by.
        pub published_index: u64,
        pub wants_to_stop: bool,
    }
}

impl From<&Member> for RaftPeer {
    fn from(member: &Member) -> RaftPeer {
        let Member { raft_id, directory_id, endpoint, .. } = member.clone();
        RaftPeer { raft_id, directory_id, endpoint }
    }
}

impl From<Result<(), Refusal>> for Reply {
    fn from(outcome: Result<(), Refusal>) -> Reply {
        outcome.map_or_else(Reply::Refused, Reply::Done)
    }
}

/// Two ids agree unless both are known and they differ.
pub fn may_be_same_cluster(one: UniqueId, other: UniqueId) -> bool {
    one == other || one == UniqueId::NONE || other == UniqueId::NONE
}

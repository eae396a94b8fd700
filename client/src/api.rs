//! The requests that this client makes.

use kafka_protocol::{messages, protocol::Request};

pub trait Api: Request {
    /// The newest version that the client fills in correctly.
    const NEWEST: i16;
    /// The oldest that has every field which the client relies on.
    const OLDEST: i16 = 0;
}

macro_rules! newest {
    ($($request:ident = $version:literal $(from $oldest:literal)?,)*) => {$(
        impl Api for messages::$request {
            const NEWEST: i16 = $version;
            $(const OLDEST: i16 = $oldest;)?
        }
    )*};
}

// Later versions name topics by id, take several groups at once, or are for brokers.
newest!(
    AddOffsetsToTxnRequest = 3,
    AddPartitionsToTxnRequest = 3,
    AlterClientQuotasRequest = 1,
    AlterPartitionReassignmentsRequest = 0,
    AlterShareGroupOffsetsRequest = 0,
    AlterUserScramCredentialsRequest = 0,
    ApiVersionsRequest = 3,
    ConsumerGroupDescribeRequest = 0,
    ConsumerGroupHeartbeatRequest = 1,
    CreateAclsRequest = 3,
    CreatePartitionsRequest = 3,
    CreateTopicsRequest = 7,
    DeleteAclsRequest = 3,
    DeleteGroupsRequest = 2,
    DeleteShareGroupOffsetsRequest = 0,
    DeleteTopicsRequest = 5,
    DescribeAclsRequest = 3,
    DescribeClientQuotasRequest = 1,
    DescribeClusterRequest = 2,
    DescribeConfigsRequest = 4,
    DescribeGroupsRequest = 5,
    DescribeLogDirsRequest = 4,
    DescribeQuorumRequest = 2,
    DescribeShareGroupOffsetsRequest = 1,
    DescribeUserScramCredentialsRequest = 0,
    ElectLeadersRequest = 2,
    EndTxnRequest = 5,
    FetchRequest = 12,
    FindCoordinatorRequest = 3,
    HeartbeatRequest = 4,
    IncrementalAlterConfigsRequest = 1,
    InitProducerIdRequest = 4,
    JoinGroupRequest = 9,
    LeaveGroupRequest = 5,
    ListGroupsRequest = 5,
    ListOffsetsRequest = 7,
    ListPartitionReassignmentsRequest = 0,
    MetadataRequest = 12,
    OffsetCommitRequest = 8,
    OffsetFetchRequest = 7,
    ProduceRequest = 12,
    ShareAcknowledgeRequest = 2 from 2,
    ShareFetchRequest = 2 from 2,
    ShareGroupDescribeRequest = 1,
    ShareGroupHeartbeatRequest = 1,
    StreamsGroupDescribeRequest = 1,
    SyncGroupRequest = 5,
    TxnOffsetCommitRequest = 5,
    UnregisterBrokerRequest = 0,
);

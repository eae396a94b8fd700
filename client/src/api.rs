//! The requests that this client makes.

use kafka_protocol::{messages, protocol::Request};

pub trait Api: Request {
    /// The newest version that the client fills in correctly.
    const NEWEST: i16;
}

macro_rules! newest {
    ($($request:ident = $version:literal,)*) => {$(
        impl Api for messages::$request {
            const NEWEST: i16 = $version;
        }
    )*};
}

// Later versions name topics by id, take several groups at once, or are for brokers.
newest!(
    AddOffsetsToTxnRequest = 3,
    AddPartitionsToTxnRequest = 3,
    ApiVersionsRequest = 3,
    CreateTopicsRequest = 7,
    DeleteTopicsRequest = 5,
    EndTxnRequest = 5,
    FetchRequest = 12,
    FindCoordinatorRequest = 3,
    HeartbeatRequest = 4,
    InitProducerIdRequest = 4,
    JoinGroupRequest = 9,
    LeaveGroupRequest = 5,
    ListOffsetsRequest = 7,
    MetadataRequest = 12,
    OffsetCommitRequest = 8,
    OffsetFetchRequest = 7,
    ProduceRequest = 12,
    SyncGroupRequest = 5,
    TxnOffsetCommitRequest = 5,
);

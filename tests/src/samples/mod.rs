//! One good request for every version of every API, with a check of its reply.

mod cluster;
mod group_types;
mod groups;
mod security;
mod transactions;

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        ApiKey, ApiVersionsRequest, CreatePartitionsRequest, DeleteTopicsRequest,
        DescribeClusterRequest, DescribeConfigsRequest, DescribeTopicPartitionsRequest,
        FindCoordinatorRequest, InitProducerIdRequest, ListConfigResourcesRequest, MetadataRequest,
        create_partitions_request::CreatePartitionsTopic, delete_topics_request::DeleteTopicState,
        describe_configs_request::DescribeConfigsResource,
        describe_topic_partitions_request::TopicRequest, metadata_request::MetadataRequestTopic,
    },
    protocol::Request,
};

pub(crate) use self::cluster::describe_quorum;
pub use self::group_types::join_streams;
use crate::{
    Client, Topic, batches, decode_response, frame,
    requests::{LATEST, TIMEOUT_MS, appended, fetched},
    transactions::with_retries,
};

pub const SERVED: [(ApiKey, RangeInclusive<i16>); 69] = [
    (ApiKey::Produce, 3..=13),
    (ApiKey::Fetch, 4..=18),
    (ApiKey::ListOffsets, 1..=11),
    (ApiKey::Metadata, 0..=13),
    (ApiKey::FindCoordinator, 0..=6),
    (ApiKey::ApiVersions, 0..=5),
    (ApiKey::CreateTopics, 2..=7),
    (ApiKey::DeleteTopics, 1..=6),
    (ApiKey::InitProducerId, 0..=5),
    (ApiKey::DescribeConfigs, 1..=4),
    (ApiKey::ListConfigResources, 0..=1),
    (ApiKey::CreatePartitions, 0..=3),
    (ApiKey::DescribeCluster, 0..=2),
    (ApiKey::DescribeTopicPartitions, 0..=0),
    (ApiKey::OffsetForLeaderEpoch, 2..=4),
    (ApiKey::AlterConfigs, 0..=2),
    (ApiKey::IncrementalAlterConfigs, 0..=1),
    (ApiKey::DescribeLogDirs, 1..=5),
    (ApiKey::AlterReplicaLogDirs, 1..=2),
    (ApiKey::ElectLeaders, 0..=2),
    (ApiKey::AlterPartitionReassignments, 0..=1),
    (ApiKey::ListPartitionReassignments, 0..=0),
    (ApiKey::DescribeQuorum, 0..=2),
    (ApiKey::UnregisterBroker, 0..=0),
    (ApiKey::AddRaftVoter, 0..=1),
    (ApiKey::UnregisterController, 0..=0),
    (ApiKey::UpdateFeatures, 0..=2),
    (ApiKey::RemoveRaftVoter, 0..=0),
    (ApiKey::DeleteRecords, 0..=2),
    (ApiKey::OffsetCommit, 2..=10),
    (ApiKey::OffsetFetch, 1..=10),
    (ApiKey::OffsetDelete, 0..=0),
    (ApiKey::JoinGroup, 0..=9),
    (ApiKey::SyncGroup, 0..=5),
    (ApiKey::Heartbeat, 0..=4),
    (ApiKey::LeaveGroup, 0..=5),
    (ApiKey::DescribeGroups, 0..=6),
    (ApiKey::ListGroups, 0..=5),
    (ApiKey::DeleteGroups, 0..=3),
    (ApiKey::ConsumerGroupHeartbeat, 0..=1),
    (ApiKey::ConsumerGroupDescribe, 0..=1),
    (ApiKey::ShareGroupHeartbeat, 1..=1),
    (ApiKey::ShareGroupDescribe, 1..=1),
    (ApiKey::ShareFetch, 1..=2),
    (ApiKey::ShareAcknowledge, 1..=2),
    (ApiKey::AlterShareGroupOffsets, 0..=0),
    (ApiKey::DescribeShareGroupOffsets, 0..=1),
    (ApiKey::DeleteShareGroupOffsets, 0..=0),
    (ApiKey::ReadShareGroupState, 0..=0),
    (ApiKey::WriteShareGroupState, 0..=0),
    (ApiKey::StreamsGroupHeartbeat, 0..=1),
    (ApiKey::StreamsGroupDescribe, 0..=1),
    (ApiKey::AddPartitionsToTxn, 0..=5),
    (ApiKey::AddOffsetsToTxn, 0..=4),
    (ApiKey::EndTxn, 0..=5),
    (ApiKey::TxnOffsetCommit, 0..=6),
    (ApiKey::WriteTxnMarkers, 1..=2),
    (ApiKey::DescribeProducers, 0..=0),
    (ApiKey::DescribeTransactions, 0..=0),
    (ApiKey::ListTransactions, 0..=2),
    (ApiKey::SaslHandshake, 0..=1),
    (ApiKey::SaslAuthenticate, 0..=2),
    (ApiKey::DescribeAcls, 1..=3),
    (ApiKey::CreateAcls, 1..=3),
    (ApiKey::DeleteAcls, 1..=3),
    (ApiKey::DescribeUserScramCredentials, 0..=0),
    (ApiKey::AlterUserScramCredentials, 0..=0),
    (ApiKey::DescribeClientQuotas, 0..=1),
    (ApiKey::AlterClientQuotas, 0..=1),
];

pub const CORRELATION_ID: i32 = 0x0102_0304;
const TOPIC_RESOURCE: i8 = 2;

pub struct Sample {
    pub key: ApiKey,
    pub version: i16,
    pub frame: Vec<u8>,
    /// Decodes the reply, and tells whether it is the expected one.
    pub accepts: Box<dyn Fn(Bytes) -> bool>,
    /// Decodes the reply, and gives all its fields as text.
    #[allow(dead_code, reason = "the client's tests use it")]
    pub show: Box<dyn Fn(Bytes) -> String>,
}

/// `topic` must have two partitions, and one record in partition 0. No sample changes that.
/// Later samples rest on earlier ones.
pub fn all(client: &mut Client, topic: &Topic) -> Vec<Sample> {
    client.await_group(topic);
    with_retries(|| client.init_transactor(&topic.init_transactor(TIMEOUT_MS))).unwrap();
    let versions = |(key, versions): (ApiKey, RangeInclusive<i16>)| {
        versions.map(move |version| for_version(key, version, topic))
    };
    SERVED.into_iter().flat_map(versions).collect()
}

fn sample<R: Request<Response: std::fmt::Debug> + 'static>(
    version: i16,
    request: R,
    is_expected: fn(R::Response) -> bool,
) -> Sample {
    let accepts = move |reply| is_expected(decode_response::<R>(reply, version, CORRELATION_ID));
    let show = Box::new(move |reply| {
        format!("{:?}", decode_response::<R>(reply, version, CORRELATION_ID))
    });
    let frame = frame(version, CORRELATION_ID, &request);
    Sample { key: R::KEY.try_into().unwrap(), version, frame, accepts: Box::new(accepts), show }
}

fn for_version(key: ApiKey, version: i16, topic: &Topic) -> Sample {
    let name = topic.name.clone();
    match key {
        ApiKey::Produce => sample(version, topic.produce([(1, batches::plain(["v"]))]), |reply| {
            matches!(appended(&reply)[..], [Ok(_)])
        }),
        ApiKey::Fetch => {
            sample(version, topic.fetch([(0, 0)]), |reply| fetched(&reply) == [(0, Ok(vec![0]))])
        }
        ApiKey::ListOffsets => sample(version, topic.list_offsets([(0, LATEST)]), |reply| {
            reply.topics[0].partitions[0].offset == 1
        }),
        ApiKey::Metadata => {
            let topics = vec![MetadataRequestTopic::default().with_name(Some(name))];
            sample(version, MetadataRequest::default().with_topics(Some(topics)), |reply| {
                reply.brokers.len() == 1 && reply.topics[0].partitions.len() == 2
            })
        }
        ApiKey::FindCoordinator => {
            let request = match version {
                ..4 => FindCoordinatorRequest::default().with_key(name.0),
                _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![name.0]),
            };
            sample(version, request, |reply| {
                reply.coordinators.first().map_or(reply.port, |it| it.port) > 0
            })
        }
        ApiKey::ApiVersions => {
            let request = ApiVersionsRequest::default()
                .with_client_software_name("test".into())
                .with_client_software_version("1.0".into());
            sample(version, request, |reply| reply.api_keys.len() >= SERVED.len())
        }
        ApiKey::CreateTopics => {
            let request = Topic::unknown().create(1, &[("segment.ms", "3600000")]);
            sample(version, request, |reply| reply.topics[0].error_code == 0)
        }
        ApiKey::DeleteTopics => {
            let (request, name) = (DeleteTopicsRequest::default(), Topic::unknown().name);
            let request = match version {
                ..6 => request.with_topic_names(vec![name]),
                _ => request.with_topics(vec![DeleteTopicState::default().with_name(Some(name))]),
            };
            sample(version, request.with_timeout_ms(TIMEOUT_MS), |reply| {
                reply.responses[0].error_code == ResponseError::UnknownTopicOrPartition.code()
            })
        }
        ApiKey::InitProducerId => {
            let request = InitProducerIdRequest::default().with_transactional_id(None);
            sample(version, request, |reply| reply.error_code == 0 && reply.producer_id.0 >= 0)
        }
        ApiKey::DescribeConfigs => {
            let resource = DescribeConfigsResource::default()
                .with_resource_type(TOPIC_RESOURCE)
                .with_resource_name(name.0)
                .with_configuration_keys(Some(vec!["segment.bytes".into()]));
            sample(version, DescribeConfigsRequest::default().with_resources(vec![resource]), |r| {
                r.results[0].configs[0].value.as_deref() == Some("1073741824")
            })
        }
        ApiKey::ListConfigResources => {
            sample(version, ListConfigResourcesRequest::default(), |reply| reply.error_code == 0)
        }
        ApiKey::CreatePartitions => {
            let grown = CreatePartitionsTopic::default().with_name(name).with_count(3);
            let request = CreatePartitionsRequest::default()
                .with_topics(vec![grown.with_assignments(None)])
                .with_timeout_ms(TIMEOUT_MS)
                .with_validate_only(true);
            sample(version, request, |reply| reply.results[0].error_code == 0)
        }
        ApiKey::DescribeCluster => sample(version, DescribeClusterRequest::default(), |reply| {
            reply.brokers.len() == 1 && !reply.cluster_id.is_empty()
        }),
        ApiKey::DescribeTopicPartitions => {
            let topics = vec![TopicRequest::default().with_name(name)];
            sample(version, DescribeTopicPartitionsRequest::default().with_topics(topics), |r| {
                r.topics[0].partitions.len() == 2
            })
        }
        ApiKey::DeleteRecords => sample(version, topic.delete_records(0), |reply| {
            reply.topics[0].partitions[0].low_watermark == 0
        }),
        _ => groups::for_version(key, version, topic)
            .or_else(|| group_types::for_version(key, version, topic))
            .or_else(|| transactions::for_version(key, version, topic))
            .or_else(|| security::for_version(key, version))
            .unwrap_or_else(|| cluster::for_version(key, version, topic)),
    }
}

//! The [samples](super) of the APIs that manage a cluster. None changes anything.

use kafka_protocol::{
    ResponseError,
    messages::{
        AddRaftVoterRequest, AlterConfigsRequest, AlterPartitionReassignmentsRequest,
        AlterReplicaLogDirsRequest, ApiKey, DescribeLogDirsRequest, DescribeQuorumRequest,
        ElectLeadersRequest, IncrementalAlterConfigsRequest, ListPartitionReassignmentsRequest,
        OffsetForLeaderEpochRequest, RemoveRaftVoterRequest, TopicName, UnregisterBrokerRequest,
        UnregisterControllerRequest, UpdateFeaturesRequest, alter_configs_request as replace,
        alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic},
        alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic},
        describe_log_dirs_request::DescribableLogDirTopic,
        describe_quorum_request::{PartitionData, TopicData},
        elect_leaders_request::TopicPartitions,
        incremental_alter_configs_request as edit,
        offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic},
        update_features_request::FeatureUpdateKey,
    },
};

use super::{Sample, TOPIC_RESOURCE, sample};
use crate::Topic;

/// No mutation of a few bytes makes it the id of a real node.
const NOBODY: i32 = 0x5a5a_5a5a;

pub fn describe_quorum() -> DescribeQuorumRequest {
    let topic = TopicData::default().with_topic_name(TopicName("__cluster_metadata".into()));
    DescribeQuorumRequest::default()
        .with_topics(vec![topic.with_partitions(vec![PartitionData::default()])])
}

pub fn for_version(key: ApiKey, version: i16, topic: &Topic) -> Sample {
    let name = topic.name.clone();
    match key {
        ApiKey::OffsetForLeaderEpoch => {
            let asked = OffsetForLeaderTopic::default()
                .with_topic(name)
                .with_partitions(vec![OffsetForLeaderPartition::default()]);
            sample(
                version,
                OffsetForLeaderEpochRequest::default().with_topics(vec![asked]),
                |reply| reply.topics[0].partitions[0].end_offset == 1,
            )
        }
        ApiKey::AlterConfigs => {
            let config = replace::AlterableConfig::default()
                .with_name("segment.ms".into())
                .with_value(Some("5000".into()));
            let resource = replace::AlterConfigsResource::default()
                .with_resource_type(TOPIC_RESOURCE)
                .with_resource_name(name.0);
            let request = AlterConfigsRequest::default()
                .with_resources(vec![resource.with_configs(vec![config])]);
            sample(version, request.with_validate_only(true), |reply| {
                reply.responses[0].error_code == 0
            })
        }
        ApiKey::IncrementalAlterConfigs => {
            let append = edit::AlterableConfig::default()
                .with_name("leader.replication.throttled.replicas".into());
            let append = append.with_config_operation(2).with_value(Some("0:1".into()));
            let resource = edit::AlterConfigsResource::default()
                .with_resource_type(TOPIC_RESOURCE)
                .with_resource_name(name.0);
            let request = IncrementalAlterConfigsRequest::default()
                .with_resources(vec![resource.with_configs(vec![append])]);
            sample(version, request.with_validate_only(true), |reply| {
                reply.responses[0].error_code == 0
            })
        }
        ApiKey::DescribeLogDirs => {
            let asked = DescribableLogDirTopic::default().with_topic(name).with_partitions(vec![0]);
            sample(
                version,
                DescribeLogDirsRequest::default().with_topics(Some(vec![asked])),
                |reply| matches!(&reply.results[0].topics[0].partitions[..], [only] if only.partition_size == 69),
            )
        }
        ApiKey::AlterReplicaLogDirs => {
            let asked = AlterReplicaLogDirTopic::default().with_name(name).with_partitions(vec![0]);
            let dir =
                AlterReplicaLogDir::default().with_path("/none".into()).with_topics(vec![asked]);
            sample(version, AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]), |reply| {
                reply.results[0].partitions[0].error_code == ResponseError::LogDirNotFound.code()
            })
        }
        ApiKey::ElectLeaders => {
            let asked = TopicPartitions::default().with_topic(name).with_partitions(vec![0]);
            sample(
                version,
                ElectLeadersRequest::default().with_topic_partitions(Some(vec![asked])),
                |reply| {
                    reply.replica_election_results[0].partition_result[0].error_code
                        == ResponseError::ElectionNotNeeded.code()
                },
            )
        }
        ApiKey::AlterPartitionReassignments => {
            let partition =
                ReassignablePartition::default().with_replicas(Some(vec![NOBODY.into()]));
            let asked =
                ReassignableTopic::default().with_name(name).with_partitions(vec![partition]);
            sample(
                version,
                AlterPartitionReassignmentsRequest::default().with_topics(vec![asked]),
                |reply| {
                    reply.responses[0].partitions[0].error_code
                        == ResponseError::InvalidReplicaAssignment.code()
                },
            )
        }
        ApiKey::ListPartitionReassignments => sample(
            version,
            ListPartitionReassignmentsRequest::default().with_topics(None),
            |reply| reply.error_code == 0 && reply.topics.is_empty(),
        ),
        ApiKey::DescribeQuorum => sample(version, describe_quorum(), |reply| {
            let log = &reply.topics[0].partitions[0];
            matches!(&log.current_voters[..], [only] if only.replica_id == log.leader_id)
        }),
        ApiKey::UnregisterBroker => sample(
            version,
            UnregisterBrokerRequest::default().with_broker_id(NOBODY.into()),
            |reply| reply.error_code == ResponseError::BrokerIdNotRegistered.code(),
        ),
        ApiKey::UnregisterController => sample(
            version,
            UnregisterControllerRequest::default().with_controller_id(NOBODY),
            |reply| reply.error_code == ResponseError::ControllerIdNotRegistered.code(),
        ),
        ApiKey::UpdateFeatures => {
            let update = FeatureUpdateKey::default().with_feature("transaction.version".into());
            let request = UpdateFeaturesRequest::default()
                .with_feature_updates(vec![update.with_max_version_level(2)]);
            sample(version, request, |reply| reply.error_code == 0)
        }
        ApiKey::AddRaftVoter => {
            let request = AddRaftVoterRequest::default().with_cluster_id(Some("other".into()));
            sample(version, request, |reply| {
                reply.error_code == ResponseError::InconsistentClusterId.code()
            })
        }
        ApiKey::RemoveRaftVoter => {
            let request = RemoveRaftVoterRequest::default().with_cluster_id(Some("other".into()));
            sample(version, request, |reply| {
                reply.error_code == ResponseError::InconsistentClusterId.code()
            })
        }
        _ => panic!("{key:?} has no sample"),
    }
}

//! Requests about topics, and about settings.

use kafka_protocol::{
    ResponseError,
    messages::{
        AlterConfigsRequest, CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest,
        DeleteTopicsRequest, DescribeConfigsRequest, DescribeProducersRequest,
        DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse,
        IncrementalAlterConfigsRequest, ListOffsetsRequest, MetadataRequest,
        OffsetForLeaderEpochRequest, TopicName, alter_configs_response,
        create_partitions_response::CreatePartitionsTopicResult,
        create_topics_response::CreatableTopicResult,
        delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult},
        delete_topics_request::DeleteTopicState,
        delete_topics_response::DeletableTopicResult,
        describe_configs_response::DescribeConfigsResult,
        describe_producers_response,
        describe_topic_partitions_request::TopicRequest,
        describe_topic_partitions_response::DescribeTopicPartitionsResponseTopic,
        incremental_alter_configs_response,
        list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
        metadata_request::MetadataRequestTopic,
        metadata_response::MetadataResponseTopic,
        offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult},
    },
};
use ringmill_controller::metadata::acls::Operation::{
    self, Alter, AlterConfigs, ClusterAction, Create, Delete, Describe, DescribeConfigs, Read,
};

use super::{amend, sift};
use crate::{
    admin::wire,
    security::{
        Access,
        Resource::{Cluster, Topic},
    },
};

/// A right to the cluster may stand in for one to each topic.
fn check_topic(
    access: &Access<'_>,
    for_all: Operation,
    operation: Operation,
    name: &str,
) -> Result<(), ResponseError> {
    if access.may(for_all, Cluster) { Ok(()) } else { access.check(operation, Topic(name)) }
}

rule!(MetadataRequest, |request, access, version| {
    let wants_all = request.topics.as_ref().is_none_or(|topics| version == 0 && topics.is_empty());
    let creates = request.allow_auto_topic_creation && access.settings.auto_create_topics;
    let check = |wanted: &MetadataRequestTopic| match &wanted.name {
        Some(name) if wanted.topic_id.is_nil() => {
            access.check(Describe, Topic(name))?;
            let is_new = creates && access.image.topic(name).is_none();
            if is_new { check_topic(access, Create, Create, name) } else { Ok(()) }
        }
        _ => (access.image.topic_by_id(wanted.topic_id.into()))
            .map_or(Ok(()), |topic| access.check(Describe, Topic(&topic.name))),
    };
    let refuse = |wanted: MetadataRequestTopic, code| {
        let name = wanted.name.or((version < 12).then(TopicName::default));
        MetadataResponseTopic::default()
            .with_name(name)
            .with_topic_id(wanted.topic_id)
            .with_error_code(code)
    };
    let refused = request.topics.as_mut().map_or(Vec::new(), |topics| sift(topics, check, refuse));
    // In version 0, a list that has become empty asks for everything.
    let has_none_left = !wants_all && request.topics.as_ref().is_some_and(Vec::is_empty);
    amend(move |response: &mut Self::Response| {
        response.topics.retain_mut(|topic| {
            let resource = Topic(topic.name.as_ref().map_or("", |name| name));
            access.narrow(&mut topic.topic_authorized_operations, resource);
            !has_none_left && (!wants_all || access.may(Describe, resource))
        });
        response.topics.extend(refused);
        super::cluster::narrow(access, &mut response.cluster_authorized_operations);
    })
});

rule!(DescribeTopicPartitionsRequest, |request, access, _| {
    // All topics become a list of those that may be seen, or a cursor would name a hidden one.
    if request.topics.is_empty() {
        let start = request.cursor.as_ref().map_or("", |cursor| &cursor.topic_name);
        let visible =
            access.image.topics_from(start).filter(|it| access.may(Describe, Topic(&it.name)));
        // Each has a partition, so this is a page and the start of the next.
        let page = visible.take(access.settings.max_described_partitions.saturating_add(2));
        request.topics =
            page.map(|it| TopicRequest::default().with_name(wire::topic_name(&it.name))).collect();
    }
    let start = request.cursor.as_ref().map(|it| it.topic_name.clone()).unwrap_or_default();
    let mut refused = sift(
        &mut request.topics,
        |it| access.check(Describe, Topic(&it.name)),
        |it, code| {
            DescribeTopicPartitionsResponseTopic::default()
                .with_name(Some(it.name))
                .with_error_code(code)
        },
    );
    refused.retain(|it| it.name.as_ref().is_some_and(|name| *name >= start));
    request.topics.retain(|it| it.name >= start);
    request.cursor.take_if(|_| request.topics.iter().all(|it| it.name != start));
    if request.topics.is_empty() {
        return Err(DescribeTopicPartitionsResponse::default().with_topics(refused));
    }
    amend(move |response: &mut Self::Response| {
        for topic in &mut response.topics {
            access.narrow(
                &mut topic.topic_authorized_operations,
                Topic(topic.name.as_ref().map_or("", |name| name)),
            );
        }
        response.topics.extend(refused);
    })
});

rule!(ListOffsetsRequest, |request, access, _| {
    let refused = sift(
        &mut request.topics,
        |it| access.check(Describe, Topic(&it.name)),
        |topic, code| {
            let partition = ListOffsetsPartitionResponse::default().with_error_code(code);
            let partitions = topic
                .partitions
                .iter()
                .map(|it| partition.clone().with_partition_index(it.partition_index));
            ListOffsetsTopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        },
    );
    amend(|response: &mut Self::Response| response.topics.extend(refused))
});

rule!(OffsetForLeaderEpochRequest, |request, access, _| {
    let refused = sift(
        &mut request.topics,
        |it| check_topic(access, ClusterAction, Describe, &it.topic),
        |topic, code| {
            let partition = EpochEndOffset::default().with_error_code(code);
            let partitions =
                topic.partitions.iter().map(|it| partition.clone().with_partition(it.partition));
            OffsetForLeaderTopicResult::default()
                .with_partitions(partitions.collect())
                .with_topic(topic.topic)
        },
    );
    amend(|response: &mut Self::Response| response.topics.extend(refused))
});

rule!(DeleteRecordsRequest, |request, access, _| {
    let refused = sift(
        &mut request.topics,
        |it| access.check(Delete, Topic(&it.name)),
        |topic, code| {
            let partition = DeleteRecordsPartitionResult::default()
                .with_low_watermark(-1)
                .with_error_code(code);
            let partitions = topic
                .partitions
                .iter()
                .map(|it| partition.clone().with_partition_index(it.partition_index));
            DeleteRecordsTopicResult::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        },
    );
    amend(|response: &mut Self::Response| response.topics.extend(refused))
});

rule!(DescribeProducersRequest, |request, access, _| {
    let refused = sift(
        &mut request.topics,
        |it| access.check(Read, Topic(&it.name)),
        |topic, code| {
            let partition =
                describe_producers_response::PartitionResponse::default().with_error_code(code);
            let partitions = topic
                .partition_indexes
                .iter()
                .map(|&index| partition.clone().with_partition_index(index));
            describe_producers_response::TopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        },
    );
    amend(|response: &mut Self::Response| response.topics.extend(refused))
});

rule!(CreateTopicsRequest, |request, access, version| {
    let refused = sift(
        &mut request.topics,
        |it| check_topic(access, Create, Create, &it.name),
        |topic, code| {
            CreatableTopicResult::default()
                .with_name(topic.name)
                .with_error_code(code)
                .with_error_message(None)
        },
    );
    amend(move |response: &mut Self::Response| {
        for topic in response.topics.iter_mut().filter(|it| version >= 5 && it.error_code == 0) {
            if !access.may(DescribeConfigs, Topic(&topic.name)) {
                (topic.configs, topic.num_partitions, topic.replication_factor) =
                    (Some(Vec::new()), -1, -1);
                topic.topic_config_error_code = ResponseError::TopicAuthorizationFailed.code();
            }
        }
        response.topics.extend(refused);
    })
});

rule!(DeleteTopicsRequest, |request, access, _| {
    let check_name = |name: &str| check_topic(access, Delete, Delete, name);
    // The controller may know an id that this broker cannot check yet.
    let check = |topic: &DeleteTopicState| match (
        &topic.name,
        access.image.topic_by_id(topic.topic_id.into()),
    ) {
        (Some(name), _) => check_name(name),
        (None, Some(found)) => check_name(&found.name),
        (None, None) => Err(ResponseError::UnknownTopicId),
    };
    let refusal =
        |name, code| DeletableTopicResult::default().with_name(name).with_error_code(code);
    let mut refused = sift(
        &mut request.topic_names,
        |name| check_name(name),
        |name, code| refusal(Some(name), code),
    );
    refused.extend(sift(&mut request.topics, check, |it, code| {
        refusal(it.name, code).with_topic_id(it.topic_id)
    }));
    amend(|response: &mut Self::Response| response.responses.extend(refused))
});

rule!(CreatePartitionsRequest, |request, access, _| {
    let refused = sift(
        &mut request.topics,
        |it| access.check(Alter, Topic(&it.name)),
        |topic, code| {
            CreatePartitionsTopicResult::default().with_name(topic.name).with_error_code(code)
        },
    );
    amend(|response: &mut Self::Response| response.results.extend(refused))
});

/// The three requests about settings differ only in their types.
macro_rules! settings_need {
    ($request:ty, $operation:expr, $results:ident: $result:ty) => {
        rule!($request, |request, access, _| {
            let refused = sift(
                &mut request.resources,
                |it| {
                    access.check(
                        $operation,
                        if it.resource_type == wire::TOPIC {
                            Topic(&it.resource_name)
                        } else {
                            Cluster
                        },
                    )
                },
                |it, code| {
                    let result =
                        <$result>::default().with_error_code(code).with_error_message(None);
                    result.with_resource_type(it.resource_type).with_resource_name(it.resource_name)
                },
            );
            amend(|response: &mut Self::Response| response.$results.extend(refused))
        });
    };
}

settings_need!(DescribeConfigsRequest, DescribeConfigs, results: DescribeConfigsResult);
settings_need!(AlterConfigsRequest, AlterConfigs, responses: alter_configs_response::AlterConfigsResourceResponse);
settings_need!(IncrementalAlterConfigsRequest, AlterConfigs, responses: incremental_alter_configs_response::AlterConfigsResourceResponse);

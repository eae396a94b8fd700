//! Requests about groups.

use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, DeleteGroupsRequest,
        DescribeGroupsRequest, FindCoordinatorRequest, HeartbeatRequest, JoinGroupRequest,
        LeaveGroupRequest, ListGroupsRequest, OffsetCommitRequest, OffsetDeleteRequest,
        OffsetFetchRequest, SyncGroupRequest, consumer_group_describe_response,
        delete_groups_response::DeletableGroupResult,
        describe_groups_response,
        find_coordinator_response::Coordinator,
        offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
        offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic},
        offset_fetch_response::{
            OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
            OffsetFetchResponseTopic, OffsetFetchResponseTopics,
        },
    },
};
use ringmill_controller::metadata::acls::Operation::{ClusterAction, Delete, Describe, Read};

use super::{amend, sift, whole};
use crate::security::Resource::{Cluster, Group, Topic, TransactionalId};

needs!(JoinGroupRequest, Read, |request| Group(&request.group_id));
needs!(SyncGroupRequest, Read, |request| Group(&request.group_id));
needs!(HeartbeatRequest, Read, |request| Group(&request.group_id));
needs!(LeaveGroupRequest, Read, |request| Group(&request.group_id));

rule!(FindCoordinatorRequest, |request, access, version| {
    let check = |key: &str| match request.key_type {
        0 => access.check(Describe, Group(key)),
        1 => access.check(Describe, TransactionalId(key)),
        _ => access.check(ClusterAction, Cluster),
    };
    let response = Self::Response::default();
    if version < 4 {
        // librdkafka would show an empty message in place of the code's own.
        return whole(check(&request.key), |code| {
            response
                .with_error_message(None)
                .with_error_code(code)
                .with_node_id((-1).into())
                .with_port(-1)
        });
    }
    let refused = sift(
        &mut request.coordinator_keys,
        |key| check(key),
        |key, code| {
            Coordinator::default()
                .with_key(key)
                .with_error_code(code)
                .with_node_id((-1).into())
                .with_port(-1)
        },
    );
    // The handler would create the coordinators' topic.
    if request.coordinator_keys.is_empty() {
        return Err(response.with_coordinators(refused));
    }
    amend(|response: &mut Self::Response| response.coordinators.extend(refused))
});

rule!(ConsumerGroupHeartbeatRequest, |request, access, _| {
    let mut topics = request.subscribed_topic_names.iter().flatten();
    let verdict = (access.check(Read, Group(&request.group_id)))
        .and_then(|()| topics.try_for_each(|name| access.check(Describe, Topic(name))));
    verdict.map_err(|error| Self::Response::default().with_error_code(error.code()))?;
    // A pattern may have matched topics that the member must not see.
    amend(move |response: &mut Self::Response| {
        let is_visible = |id| {
            access.image.topic_by_id(id).is_none_or(|it| access.may(Describe, Topic(&it.name)))
        };
        for assignment in response.assignment.iter_mut() {
            assignment.topic_partitions.retain(|it| is_visible(it.topic_id.into()));
        }
    })
});

rule!(ListGroupsRequest, |_, access, _| {
    amend(move |response: &mut Self::Response| {
        let sees_all = access.may(Describe, Cluster);
        response.groups.retain(|it| sees_all || access.may(Describe, Group(&it.group_id)));
    })
});

rule!(DescribeGroupsRequest, |request, access, _| {
    let refused = sift(
        &mut request.groups,
        |id| access.check(Describe, Group(id)),
        |id, code| {
            describe_groups_response::DescribedGroup::default()
                .with_group_id(id)
                .with_error_code(code)
        },
    );
    amend(move |response: &mut Self::Response| {
        for group in &mut response.groups {
            access.narrow(&mut group.authorized_operations, Group(&group.group_id));
        }
        response.groups.extend(refused);
    })
});

rule!(ConsumerGroupDescribeRequest, |request, access, _| {
    let refusal = |id, code| {
        consumer_group_describe_response::DescribedGroup::default()
            .with_group_id(id)
            .with_error_code(code)
    };
    let refused = sift(&mut request.group_ids, |id| access.check(Describe, Group(id)), refusal);
    amend(move |response: &mut Self::Response| {
        for group in &mut response.groups {
            access.narrow(&mut group.authorized_operations, Group(&group.group_id));
            let assignments =
                group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
            let verdict = assignments
                .flat_map(|it| &it.topic_partitions)
                .try_for_each(|it| access.check(Describe, Topic(&it.topic_name)));
            if let Err(error) = verdict {
                *group = refusal(group.group_id.clone(), error.code());
            }
        }
        response.groups.extend(refused);
    })
});

rule!(DeleteGroupsRequest, |request, access, _| {
    let refused = sift(
        &mut request.groups_names,
        |id| access.check(Delete, Group(id)),
        |id, code| DeletableGroupResult::default().with_group_id(id).with_error_code(code),
    );
    amend(|response: &mut Self::Response| response.results.extend(refused))
});

rule!(OffsetCommitRequest, |request, access, _| {
    let for_group = access.check(Read, Group(&request.group_id));
    let refused = sift(
        &mut request.topics,
        |it| for_group.and_then(|()| access.check(Read, Topic(&it.name))),
        |topic, code| {
            let partition = OffsetCommitResponsePartition::default().with_error_code(code);
            let partitions = topic
                .partitions
                .iter()
                .map(|it| partition.clone().with_partition_index(it.partition_index));
            OffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        },
    );
    if request.topics.is_empty() {
        return Err(Self::Response::default().with_topics(refused));
    }
    amend(|response: &mut Self::Response| response.topics.extend(refused))
});

rule!(OffsetDeleteRequest, |request, access, _| {
    let for_group = access.check(Delete, Group(&request.group_id));
    for_group.map_err(|error| Self::Response::default().with_error_code(error.code()))?;
    let refused = sift(
        &mut request.topics,
        |it| access.check(Read, Topic(&it.name)),
        |topic, code| {
            let partition = OffsetDeleteResponsePartition::default().with_error_code(code);
            let partitions = topic
                .partitions
                .iter()
                .map(|it| partition.clone().with_partition_index(it.partition_index));
            OffsetDeleteResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        },
    );
    amend(|response: &mut Self::Response| response.topics.extend(refused))
});

/// Sifts the topics of an OffsetFetch, in either of its two sets of types.
macro_rules! sift_fetched {
    ($topics:expr, $check:expr, $topic:ident, $partition:ident) => {
        $topics.as_mut().map_or(Vec::new(), |topics| {
            sift(
                topics,
                |it| $check(&it.name),
                |topic, code| {
                    let partition =
                        $partition::default().with_committed_offset(-1).with_error_code(code);
                    let partitions = topic
                        .partition_indexes
                        .iter()
                        .map(|&index| partition.clone().with_partition_index(index));
                    $topic::default().with_partitions(partitions.collect()).with_name(topic.name)
                },
            )
        })
    };
}

// Where all of a group's offsets are asked for, those of hidden topics are left out.
rule!(OffsetFetchRequest, |request, access, version| {
    let check_topic = |name: &str| access.check(Describe, Topic(name));
    if version < 8 {
        let for_group = access.check(Describe, Group(&request.group_id));
        let check = |name: &str| -> Result<(), ResponseError> {
            for_group.and_then(|()| check_topic(name))
        };
        let refused = sift_fetched!(
            request.topics,
            check,
            OffsetFetchResponseTopic,
            OffsetFetchResponsePartition
        );
        return match for_group {
            Err(_) if version < 2 => Err(Self::Response::default().with_topics(refused)),
            Err(error) => Err(Self::Response::default().with_error_code(error.code())),
            Ok(()) => amend(move |response: &mut Self::Response| {
                response.topics.retain(|it| access.may(Describe, Topic(&it.name)));
                response.topics.extend(refused);
            }),
        };
    }
    let refused = sift(
        &mut request.groups,
        |it| access.check(Describe, Group(&it.group_id)),
        |group, code| {
            OffsetFetchResponseGroup::default().with_group_id(group.group_id).with_error_code(code)
        },
    );
    // The handler answers the first of a repeated group.
    let mut refused_topics =
        std::collections::BTreeMap::from_iter(request.groups.iter_mut().rev().map(|group| {
            let topics = sift_fetched!(
                group.topics,
                check_topic,
                OffsetFetchResponseTopics,
                OffsetFetchResponsePartitions
            );
            (group.group_id.clone(), topics)
        }));
    amend(move |response: &mut Self::Response| {
        for group in response.groups.iter_mut().filter(|it| it.error_code == 0) {
            group.topics.retain(|it| access.may(Describe, Topic(&it.name)));
            group.topics.extend(refused_topics.remove(&group.group_id).into_iter().flatten());
        }
        response.groups.extend(refused);
    })
});

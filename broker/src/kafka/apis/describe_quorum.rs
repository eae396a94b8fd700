//! DescribeQuorum: the controllers, and how far each node has the metadata log.

use std::collections::BTreeMap;

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeQuorumRequest, DescribeQuorumResponse,
        describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData},
    },
};
use ringmill_controller::{
    METADATA_TOPIC, QuorumFollower, QuorumState, Refusal, metadata::acls::Operation,
};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        context::ClusterContext,
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: DescribeQuorumRequest,
    versions: 0..=2,
    authorize: authorize,
    handle: handle,
    throttle_time: None,
}

const FIRST_VERSION_WITH_NODES: i16 = 2;

fn authorize<'a>(
    _: &mut DescribeQuorumRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DescribeQuorumResponse> {
    all_or_nothing(access.check(Operation::Describe, Resource::Cluster), |code| {
        DescribeQuorumResponse::default().with_error_code(code)
    })
}

async fn handle(
    context: &ClusterContext<'_>,
    request: DescribeQuorumRequest,
) -> DescribeQuorumResponse {
    let is_for_the_log = matches!(&request.topics[..], [topic] if *topic.topic_name == *METADATA_TOPIC
        && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0));
    let state = match is_for_the_log {
        true => context.controller.describe_quorum().await,
        false => Err(Refusal::new(
            ResponseError::UnknownTopicOrPartition,
            format!("Ask for {METADATA_TOPIC}-0."),
        )),
    };
    let mut response = DescribeQuorumResponse::default();
    (response.error_code, response.error_message) = wire::error(state.as_ref().err().cloned());
    let Ok(state) = state else { return response };
    let topic = TopicData::default().with_topic_name(wire::topic_name(METADATA_TOPIC));
    response.topics = vec![topic.with_partitions(vec![describe(&state, context.version)])];
    if context.version >= FIRST_VERSION_WITH_NODES {
        let endpoints =
            state.followers.iter().filter_map(|it| Some((it.node_id, it.endpoint.as_ref()?)));
        let nodes = BTreeMap::from_iter(endpoints).into_iter().map(|(id, endpoint)| {
            let listener = Listener::default()
                .with_name(wire::text(&endpoint.listener))
                .with_host(wire::text(&endpoint.host))
                .with_port(endpoint.port);
            // A controller that is on its own listens nowhere.
            let listeners = Vec::from_iter((endpoint.port != 0).then_some(listener));
            Node::default().with_node_id(id.0.into()).with_listeners(listeners)
        });
        response.nodes = nodes.collect();
    }
    response
}

/// Kafka's offsets are those after the last entry.
fn describe(state: &QuorumState, version: i16) -> PartitionData {
    let replica = |follower: &QuorumFollower| {
        let heard_ms = follower.last_heard_ms.unwrap_or(-1);
        let mut replica = ReplicaState::default()
            .with_replica_id(follower.node_id.0.into())
            .with_log_end_offset(follower.index as i64 + 1)
            .with_last_fetch_timestamp(heard_ms)
            .with_last_caught_up_timestamp(if follower.index >= state.committed_index {
                heard_ms
            } else {
                -1
            });
        if version >= FIRST_VERSION_WITH_NODES {
            replica.replica_directory_id = follower.directory_id.into();
        }
        replica
    };
    let those = |is_voter| {
        state.followers.iter().filter(|it| it.is_voter == is_voter).map(replica).collect()
    };
    PartitionData::default()
        .with_error_message(None)
        .with_leader_id(state.leader.0.into())
        .with_leader_epoch(state.term as i32)
        .with_high_watermark(state.committed_index as i64 + 1)
        .with_current_voters(those(true))
        .with_observers(those(false))
}

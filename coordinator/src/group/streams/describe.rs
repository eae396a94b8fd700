//! A Streams group, as StreamsGroupDescribe gives it.

use kafka_protocol::messages::{
    streams_group_describe_response::{
        self as described, Assignment, DescribedGroup, Endpoint, KeyValue, TaskIds,
    },
    streams_group_heartbeat_request::{Subtopology, TopicInfo, Topology},
};

use super::topology::{Configured, configure};
use crate::{
    Context,
    codec::text,
    group::{
        Groups, Membership,
        reconciler::Member,
        records::{Role, Task, by_subtopology},
    },
};

/// `None` unless it is a Streams group.
pub fn describe(groups: &Groups, cx: &Context, group_id: &str) -> Option<DescribedGroup> {
    let Membership::Streams(group) = &groups.groups.get(group_id)?.membership else { return None };
    let member = |(id, Member { metadata, current, .. }): (&String, &Member<Task>)| {
        let process = metadata.process.clone().unwrap_or_default();
        let endpoint = |(host, port): (String, u16)| {
            Endpoint::default().with_host(text(&host)).with_port(port)
        };
        described::Member::default()
            .with_member_id(text(id))
            .with_member_epoch(current.epoch)
            .with_instance_id(metadata.instance_id.as_deref().map(text))
            .with_rack_id(metadata.rack.as_deref().map(text))
            .with_client_id(text(&metadata.client.id))
            .with_client_host(text(&metadata.client.host))
            .with_topology_epoch(process.topology_epoch)
            .with_process_id(text(&process.id))
            .with_user_endpoint(process.endpoint.map(endpoint))
            .with_client_tags(process.tags.iter().map(|(key, value)| pair(key, value)).collect())
            .with_assignment(assignment(current.assigned.keys()))
            .with_target_assignment(assignment(group.targets.get(id).into_iter().flatten()))
    };
    let topology = group.kind.topology.as_ref();
    let described = DescribedGroup::default()
        .with_group_state(group.state_name().into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.target_epoch)
        .with_assignor_name(Some("sticky".into()))
        .with_topology(topology.map(|it| describe_topology(it, &configure(it, cx.topics))));
    Some(described.with_members(group.members.iter().map(member).collect()))
}

fn pair(key: &str, value: &str) -> KeyValue {
    KeyValue::default().with_key(text(key)).with_value(text(value))
}

fn assignment<'a>(tasks: impl Iterator<Item = &'a Task> + Clone) -> Assignment {
    let ids = |role| {
        let each = by_subtopology(tasks.clone(), role).into_iter().map(|(id, partitions)| {
            TaskIds::default().with_subtopology_id(text(id)).with_partitions(partitions)
        });
        each.collect()
    };
    Assignment::default()
        .with_active_tasks(ids(Role::Active))
        .with_standby_tasks(ids(Role::Standby))
}

fn describe_topology(topology: &Topology, configured: &Configured) -> described::Topology {
    let topic = |topic: &TopicInfo| {
        let size = configured.internal_sizes.get(topic.name.as_str());
        described::TopicInfo::default()
            .with_name(topic.name.clone())
            .with_partitions(size.copied().unwrap_or(topic.partitions))
            .with_replication_factor(topic.replication_factor)
            .with_topic_configs(
                topic.topic_configs.iter().map(|it| pair(&it.key, &it.value)).collect(),
            )
    };
    let subtopology = |it: &Subtopology| {
        described::Subtopology::default()
            .with_subtopology_id(it.subtopology_id.clone())
            .with_source_topics(it.source_topics.clone())
            .with_repartition_sink_topics(it.repartition_sink_topics.clone())
            .with_state_changelog_topics(it.state_changelog_topics.iter().map(topic).collect())
            .with_repartition_source_topics(
                it.repartition_source_topics.iter().map(topic).collect(),
            )
    };
    let subtopologies = topology.subtopologies.iter().map(subtopology).collect();
    described::Topology::default()
        .with_epoch(topology.epoch)
        .with_subtopologies(Some(subtopologies))
}

//! The admin calls for Streams groups, whose member is played with raw requests.

use kafka_protocol::{
    messages::{
        StreamsGroupHeartbeatRequest,
        streams_group_heartbeat_request::{Endpoint, Subtopology, Topology},
    },
    protocol::StrBytes,
};
use ringmill_client::{TopicPartition, admin::ConfigResource};
use ringmill_tests::{Client, wait_until};

use super::*;

/// The only thread of an application that reads one topic.
pub struct StreamsThread {
    client: Client,
    heartbeat: StreamsGroupHeartbeatRequest,
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

impl StreamsThread {
    /// Returns once it has its tasks. The group's coordinator must exist.
    pub fn join(broker: SocketAddr, group: &str, topic: &str) -> StreamsThread {
        let subtopology = Subtopology::default()
            .with_subtopology_id(text("0"))
            .with_source_topics(vec![text(topic).into()]);
        let heartbeat = StreamsGroupHeartbeatRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text("thread"));
        let mut request = (heartbeat.clone())
            .with_rebalance_timeout_ms(60_000)
            .with_process_id(Some(text("process")))
            .with_user_endpoint(Some(Endpoint::default().with_host(text("here")).with_port(80)))
            .with_topology(Some(Topology::default().with_subtopologies(vec![subtopology])))
            .with_active_tasks(Some(Vec::new()))
            .with_standby_tasks(Some(Vec::new()))
            .with_warmup_tasks(Some(Vec::new()));
        let mut client = Client::connect(broker);
        wait_until("the thread has tasks", || {
            let response = client.call(0, &request);
            assert_eq!(response.error_code, 0, "{:?}", response.error_message);
            request = heartbeat.clone().with_member_epoch(response.member_epoch);
            response.active_tasks.is_some_and(|tasks| !tasks.is_empty())
        });
        StreamsThread { client, heartbeat }
    }

    pub fn leave(mut self) {
        assert_eq!(self.client.call(0, &self.heartbeat.with_member_epoch(-1)).error_code, 0);
    }
}

#[test]
fn a_streams_group_is_listed_described_reset_and_deleted() {
    on_stage(2, async |stage| {
        let (admin, id) = (stage.admin().await, &*stage.name);
        let at_once = [("streams.initial.rebalance.delay.ms".to_owned(), Some("0".to_owned()))];
        let changes = [(ConfigResource::Group(id.to_owned()), at_once.into())].into();
        admin.alter_configs(&changes).await.unwrap();
        assert!(admin.describe_group(id).await.unwrap().is_none());
        let thread = StreamsThread::join(stage.address, id, id);

        let listed = admin.list_groups().await.unwrap();
        assert!(listed.iter().any(|group| (&*group.id, &*group.protocol) == (id, "streams")));
        let mut group = admin.describe_group(id).await.unwrap().unwrap();
        let mut member = group.members.pop().unwrap();
        member.partitions.sort();
        assert_eq!(group.protocol, "streams");
        assert_eq!(member.partitions, [0, 1].map(|index| TopicPartition::new(id, index)));
        let streams = member.streams.unwrap();
        assert_eq!(
            (&*streams.process_id, streams.endpoint.as_deref()),
            ("process", Some("here:80"))
        );
        assert!(streams.active_tasks.iter().map(ToString::to_string).eq(["0_0", "0_1"]));
        let offsets = [(TopicPartition::new(id, 1), 5)].into();
        let refused = admin.set_group_offsets(id, &offsets).await;
        assert!(is_broker_error(refused, ResponseError::UnknownMemberId));

        thread.leave();
        admin.set_group_offsets(id, &offsets).await.unwrap();
        assert_eq!(admin.group_offsets(id).await.unwrap(), offsets);
        admin.delete_group(id).await.unwrap();
        assert!(admin.describe_group(id).await.unwrap().is_none());
    });
}

//! What an operator does to a running cluster. Nobody waits for the outcome.

use std::time::Duration;

use kafka_protocol::{
    messages::{
        AlterPartitionReassignmentsRequest, DeleteRecordsRequest, ElectLeadersRequest, TopicName,
        alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic},
        delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
        elect_leaders_request::TopicPartitions,
    },
    protocol::{Request, StrBytes},
};
use ringmill_core::runtime::Priority;
use ringmill_net::{
    Scratch,
    client::{ClientConnection, ConnectionError},
};

use super::{Actor, Policy};
use crate::{
    history::Event,
    simulation::{
        World,
        shape::{client_port, pick},
    },
};

const CALL_TIMEOUT: Duration = Duration::from_millis(500);
const UNCLEAN: i8 = 1;

fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

impl Actor {
    pub async fn connect(&self, node: usize) -> Result<ClientConnection, ConnectionError> {
        let (port, scratch) = (client_port(node), Scratch::default());
        ClientConnection::open(&*self.network, "127.0.0.1", port, "operator", scratch).await
    }

    /// One attempt, on a connection of its own.
    pub async fn call<R: Request>(
        &self,
        node: usize,
        request: &R,
        version: i16,
    ) -> Option<R::Response> {
        let exchange = async { self.connect(node).await?.call(request, version).await };
        self.runtime.until(self.runtime.now() + CALL_TIMEOUT, exchange).await?.ok()
    }

    pub(super) fn any_broker(&self) -> usize {
        pick(&mut self.rng(), &self.stage.shape.brokers())
    }

    fn tell<R: Request + 'static>(&self, node: usize, request: R, version: i16) {
        let this = self.clone();
        self.runtime
            .spawn(Priority::Request, async move { _ = this.call(node, &request, version).await });
    }
}

impl World {
    /// `None` cancels the move that is under way.
    pub fn reassign(&mut self, topic: &str, index: i32, nodes: Option<&[usize]>) {
        let replicas = nodes.map(|nodes| nodes.iter().map(|&node| (node as i32).into()).collect());
        let partition =
            ReassignablePartition::default().with_partition_index(index).with_replicas(replicas);
        let topic = ReassignableTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![partition]);
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
        self.operator.tell(self.operator.any_broker(), request.with_timeout_ms(300), 0);
    }

    /// Asks for an unclean election where an only replica has its journal back. That must lose nothing.
    pub(in crate::simulation) fn accept_restored_journals(&mut self) {
        for (node, replica) in Vec::from_iter(self.replicas()) {
            let (machine, state) = (&self.nodes[node], replica.state());
            let is_restored = machine.ailments.has_journal_back && machine.missing.is_none();
            if is_restored && state.isr.is_empty() && state.elr.is_empty() {
                let named = TopicPartitions::default()
                    .with_topic(topic_name(replica.topic()))
                    .with_partitions(vec![replica.id().index]);
                let request = ElectLeadersRequest::default().with_election_type(UNCLEAN);
                self.operator.tell(node, request.with_topic_partitions(Some(vec![named])), 2);
            }
        }
    }

    /// Moves a few partitions, those of the internal topics too.
    pub(in crate::simulation) fn reassign_any(&mut self) {
        let Some(image) = self.newest_image() else { return };
        for topic in image.topics() {
            for (id, partition) in topic.partitions_with_ids() {
                let mut nodes = self.shape.brokers();
                self.rng.shuffle(&mut nodes);
                nodes.truncate(self.shape.replication_factor);
                let cancels = partition.is_reassigning() && self.rng.bool();
                if self.rng.u8(..3) == 0 {
                    self.reassign(&topic.name, id.index, (!cancels).then_some(&nodes));
                }
            }
        }
    }

    pub(in crate::simulation) fn delete_any_records(&mut self) {
        let topics = self.stage.topics.borrow().clone();
        let Some(topic) = topics.iter().find(|topic| topic.policy == Policy::Trim) else { return };
        let leaders = self.replicas().filter(|(_, replica)| replica.check_leader(None).is_ok());
        for (node, replica) in Vec::from_iter(leaders.filter(|it| it.1.id().topic == topic.id)) {
            let (index, end) = (replica.id().index, replica.log().high_watermark().offset.0);
            let start = self.rng.i64(end / 2..=end);
            self.stage.note(Event::Trimmed { partition: topic.partition(index), start });
            let partition =
                DeleteRecordsPartition::default().with_partition_index(index).with_offset(start);
            let named = DeleteRecordsTopic::default()
                .with_name(topic_name(topic.name))
                .with_partitions(vec![partition]);
            let request = DeleteRecordsRequest::default().with_topics(vec![named]);
            self.operator.tell(node, request.with_timeout_ms(300), 2);
        }
    }
}

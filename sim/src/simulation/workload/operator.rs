//! What an operator does to a running cluster. Nobody waits for the outcome.

use kafka_protocol::{
    messages::{
        AlterPartitionReassignmentsRequest, AlterReplicaLogDirsRequest, DeleteRecordsRequest,
        ElectLeadersRequest, TopicName,
        alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic},
        alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic},
        delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
        elect_leaders_request::TopicPartitions,
    },
    protocol::StrBytes,
};

use super::Policy;
use crate::{history::Event, simulation::World};

const UNCLEAN: i8 = 1;

fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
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
        self.operator.send_and_forget(self.operator.any_broker(), request.with_timeout_ms(300), 0);
    }

    /// Asks for an unclean election where an only replica has its journal back. That must lose nothing.
    pub(in crate::simulation) fn accept_restored_journals(&mut self) {
        for (node, replica) in Vec::from_iter(self.replicas()) {
            let (machine, state) = (&self.nodes[node], replica.state());
            let is_restored = machine.disk_faults.has_journal_back && machine.missing.is_none();
            if is_restored && state.isr.is_empty() && state.elr.is_empty() {
                let named = TopicPartitions::default()
                    .with_topic(topic_name(replica.topic()))
                    .with_partitions(vec![replica.id().index]);
                let request = ElectLeadersRequest::default().with_election_type(UNCLEAN);
                self.operator.send_and_forget(
                    node,
                    request.with_topic_partitions(Some(vec![named])),
                    2,
                );
            }
        }
    }

    /// Moves a few partitions, those of the internal topics too.
    pub(in crate::simulation) fn reassign_any(&mut self) {
        let Some(image) = self.newest_image() else { return };
        for topic in image.topics() {
            for (id, partition) in topic.partitions_with_ids() {
                let mut nodes = self.spec.brokers();
                self.rng.shuffle(&mut nodes);
                nodes.truncate(self.spec.replication_factor);
                let cancels = partition.is_reassigning() && self.rng.bool();
                if self.rng.u8(..3) == 0 {
                    self.reassign(&topic.name, id.index, (!cancels).then_some(&nodes));
                }
            }
        }
    }

    /// Asks a node to move one of its replicas to another shard. False if it has nothing to move.
    pub fn move_any_replica(&mut self, node: usize) -> bool {
        let shards = self.nodes[node].replicas_by_shard();
        let all = shards
            .iter()
            .enumerate()
            .flat_map(|(shard, own)| own.iter().map(move |it| (shard, it.id())));
        let Some((from, id)) = self.rng.choice(Vec::from_iter(all)).filter(|_| shards.len() > 1)
        else {
            return false;
        };
        self.nodes[node].request_move(id, (from + self.rng.usize(1..shards.len())) % shards.len());
        true
    }

    pub fn move_to_dir(&mut self, node: usize, topic: &str, index: i32, dir: &'static str) {
        let topic = AlterReplicaLogDirTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![index]);
        let dir = AlterReplicaLogDir::default().with_path(dir.into()).with_topics(vec![topic]);
        self.operator.send_and_forget(
            node,
            AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]),
            2,
        );
    }

    /// Asks a node to put a few of its replicas in one directory. False if it cannot.
    pub(in crate::simulation) fn move_any_to_dir(&mut self, node: usize) -> bool {
        // Files that are brought back must find their partitions where they were.
        if !self.spec.has_second_dir || self.nodes[node].missing.is_some() {
            return false;
        }
        let dir = self.spec.dirs()[self.rng.usize(..2)];
        let chosen = self.rng.choose_multiple(self.nodes[node].replicas(), 3);
        chosen.iter().for_each(|it| self.move_to_dir(node, it.topic(), it.id().index, dir));
        !chosen.is_empty()
    }

    pub(in crate::simulation) fn delete_any_records(&mut self) {
        let topics = self.state.topics.borrow().clone();
        let Some(topic) = topics.iter().find(|topic| topic.policy == Policy::Trim) else { return };
        let leaders = self.replicas().filter(|(_, replica)| replica.check_leader(None).is_ok());
        for (node, replica) in Vec::from_iter(leaders.filter(|it| it.1.id().topic == topic.id)) {
            let (index, end) = (replica.id().index, replica.log().high_watermark().offset.0);
            let start = self.rng.i64(end / 2..=end);
            self.state.note(Event::Trimmed { partition: topic.partition(index), start });
            let partition =
                DeleteRecordsPartition::default().with_partition_index(index).with_offset(start);
            let named = DeleteRecordsTopic::default()
                .with_name(topic_name(topic.name))
                .with_partitions(vec![partition]);
            let request = DeleteRecordsRequest::default().with_topics(vec![named]);
            self.operator.send_and_forget(node, request.with_timeout_ms(300), 2);
        }
    }
}

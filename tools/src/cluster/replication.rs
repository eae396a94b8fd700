//! Judges how well a partition is replicated.

use std::collections::BTreeMap;

use ringmill_client::admin::{
    ConfigResource, PartitionDescription, Reassignment, TopicDescription, TopicPartition,
};

use crate::{
    failure::{TOPIC_DENIED, has_code},
    session::Session,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Unavailable,
    UnderMinIsr,
    AtMinIsr,
    UnderReplicated,
}

pub struct Replication {
    min_isr: BTreeMap<String, usize>,
    moves: BTreeMap<TopicPartition, Reassignment>,
}

impl Replication {
    pub async fn describe(
        session: &Session,
        topics: &[TopicDescription],
    ) -> anyhow::Result<Replication> {
        // Kafka lists none without a controller, and that is when these questions matter most.
        let moves = session.admin.list_reassignments().await.unwrap_or_default();
        Replication::with_moves(session, topics, moves).await
    }

    pub async fn with_moves(
        session: &Session,
        topics: &[TopicDescription],
        moves: BTreeMap<TopicPartition, Reassignment>,
    ) -> anyhow::Result<Replication> {
        let resources =
            Vec::from_iter(topics.iter().map(|it| ConfigResource::Topic(it.name.clone())));
        let configs = match session
            .admin
            .describe_configs(&resources, Some(&["min.insync.replicas"]))
            .await
        {
            Err(error) if has_code(&error, TOPIC_DENIED) => {
                anyhow::bail!("min.insync.replicas needs the DescribeConfigs permission: {error}")
            }
            configs => configs?,
        };
        let min_isr = topics.iter().zip(&resources).map(|(topic, resource)| {
            let set = configs[resource].first().and_then(|it| it.value.as_ref()?.parse().ok());
            (topic.name.clone(), set.unwrap_or(1))
        });
        Ok(Replication { min_isr: min_isr.collect(), moves })
    }

    pub fn moving(&self) -> usize {
        self.moves.len()
    }

    pub fn is(&self, partition: &PartitionDescription, condition: Condition) -> bool {
        let (due, minimum) = self.due_and_minimum(partition, &partition.isr);
        let in_sync = if partition.leader.is_some() { partition.isr.len() } else { 0 };
        match condition {
            Condition::Unavailable => partition.leader.is_none(),
            Condition::UnderMinIsr => in_sync < minimum,
            Condition::AtMinIsr => in_sync == minimum,
            Condition::UnderReplicated => in_sync < due,
        }
    }

    /// The condition that keeps a partition from taking writes once `broker` leaves its ISR.
    pub fn without(&self, partition: &PartitionDescription, broker: i32) -> Option<Condition> {
        let left = Vec::from_iter(partition.isr.iter().copied().filter(|&id| id != broker));
        match left.len() {
            count if count == partition.isr.len() => None,
            0 => Some(Condition::Unavailable),
            count => {
                (count < self.due_and_minimum(partition, &left).1).then_some(Condition::UnderMinIsr)
            }
        }
    }

    /// How many replicas should be in sync, and how many must.
    fn due_and_minimum(&self, partition: &PartitionDescription, isr: &[i32]) -> (usize, usize) {
        // A replica that a move is adding is not missed until it has caught up.
        let adding = self.moves.get(&partition.id).map_or(&[][..], |it| &it.adding);
        let is_due = |id: &&i32| isr.contains(id) || !adding.contains(id);
        let due = partition.replicas.iter().filter(is_due).count();
        (due, self.min_isr[&partition.id.topic].min(due))
    }
}

pub fn is_led_as_preferred(partition: &PartitionDescription) -> bool {
    partition.leader.as_ref() == partition.replicas.first()
}

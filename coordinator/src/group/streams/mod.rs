//! A Streams group (KIP-1071). Its members are assigned the tasks of the group's topology.

mod assignor;
mod describe;
mod heartbeat;
mod topology;

use std::{collections::BTreeSet, sync::Arc};

use kafka_protocol::{messages::streams_group_heartbeat_request::Topology, protocol::Encodable};
use ringmill_core::{PartitionId, runtime::Tick};

use self::{assignor::Candidate, topology::Configured};
pub use self::{
    describe::describe,
    heartbeat::{growth_by_heartbeat, heartbeat},
    topology::{StatusCode, all_topics},
};
use super::{
    Operation,
    reconciler::{Kind, Member, Reconciler},
    records::{Change, MemberChange, Role, Task, Tasks},
    settings::{GroupType, STANDBY_REPLICAS_KEY},
};
use crate::Topics;

/// How much more a topology takes in memory than in a request.
const MEMORY_FOR_TOPOLOGY_BYTE: usize = 16;

pub(super) type StreamsGroup = Reconciler<Streams>;

#[derive(Default)]
pub(super) struct Streams {
    topology: Option<Topology>,
    configured: Configured,
    /// The version of the topics that `configured` is for.
    configured_for: Option<u64>,
    /// An empty group waits until then for more members.
    delayed_until: Option<Tick>,
    /// The member that has asked all to shut down. It is forgotten once they have.
    stopper: Option<String>,
    /// The epoch of the endpoints, with the revision of the group that it is for.
    endpoints_epoch: Option<(u64, i32)>,
}

impl Kind for Streams {
    type Unit = Task;
    const TYPE: GroupType = GroupType::Streams;
    const HASH_REASON: &str = "its topics or standbys have changed, or its initial delay is over";

    fn record(change: MemberChange<Task>) -> Change {
        Change::Streams(change)
    }

    fn resolve(&mut self, op: &Operation) -> i64 {
        self.configure(op.cx.topics);
        self.delayed_until.take_if(|end| *end <= op.cx.now);
        let others = 2 * standby_replicas(op) as u64 + u64::from(self.delayed_until.is_some());
        self.configured.hash.wrapping_add(others) as i64
    }

    fn assign(group: &StreamsGroup, op: &Operation) -> Vec<Tasks> {
        let (this, nothing) = (&group.kind, Tasks::new());
        let is_due = this.is_ready() && this.delayed_until.is_none();
        let subtopologies =
            this.topology.iter().filter(|_| is_due).flat_map(|it| &it.subtopologies);
        let tasks = subtopologies.zip(&this.configured.task_counts).flat_map(|(of, &count)| {
            let (id, has_state) =
                (Arc::from(&*of.subtopology_id), !of.state_changelog_topics.is_empty());
            let task = move |partition| Task {
                role: Role::Active,
                subtopology: Arc::clone(&id),
                partition,
            };
            (0..count).map(task).map(move |task| (task, has_state))
        });
        let members = group.members.iter().map(|(id, member)| Candidate {
            process: member.metadata.process_id().unwrap_or_default(),
            current: group.targets.get(id).unwrap_or(&nothing),
        });
        assignor::assign(&Vec::from_iter(members), &Vec::from_iter(tasks), standby_replicas(op))
    }

    /// A task is active in one member at most. The threads of a process share its state directory,
    /// so only one of them may have the task, in whichever role.
    fn is_free(group: &StreamsGroup, id: &str, task: &Task) -> bool {
        let roles = [Role::Active, Role::Standby].map(|role| task.in_role(role));
        let holds = |Member { current, .. }: &Member<Task>| {
            roles
                .iter()
                .any(|it| current.assigned.contains_key(it) || current.revoking.contains_key(it))
        };
        let process = group.members[id].metadata.process_id();
        let mut threads = (group.members.iter())
            .filter(|(other, it)| *other != id && it.metadata.process_id() == process);
        (task.role == Role::Standby || !group.owners.contains_key(task))
            && !threads.any(|(_, it)| holds(it))
    }

    fn memory_bytes(&self) -> usize {
        self.topology.as_ref().map_or(0, topology_bytes)
    }

    fn tombstones(&self) -> Vec<Change> {
        vec![Change::Topology(None)]
    }

    fn is_ready(&self) -> bool {
        self.configured.problem.is_none()
    }
}

fn standby_replicas(op: &Operation) -> usize {
    op.own(STANDBY_REPLICAS_KEY).unwrap_or(op.settings.streams_standby_replicas) as usize
}

fn topology_bytes(topology: &Topology) -> usize {
    MEMORY_FOR_TOPOLOGY_BYTE * topology.compute_size(0).unwrap_or(0)
}

impl Streams {
    pub fn set_topology(&mut self, topology: Option<Topology>) {
        (self.topology, self.configured_for) = (topology, None);
    }

    pub fn configure(&mut self, known: &dyn Topics) {
        if self.configured_for.replace(known.version()) != Some(known.version()) {
            let configured = self.topology.as_ref().map(|it| topology::configure(it, known));
            (self.configured, self.endpoints_epoch) = (configured.unwrap_or_default(), None);
        }
    }

    /// The active task that reads a partition.
    pub fn task_of(&self, known: &dyn Topics, id: PartitionId) -> Option<Task> {
        let (name, mut all) = (known.name(id.topic)?, self.topology.as_ref()?.subtopologies.iter());
        let reader = all.find(|it| topology::sources(it).any(|source| source == name))?;
        Some(Task {
            role: Role::Active,
            subtopology: Arc::from(&*reader.subtopology_id),
            partition: id.index,
        })
    }
}

impl StreamsGroup {
    pub fn subscribed_topics(&self) -> BTreeSet<String> {
        let topology = self.kind.topology.iter().filter(|_| !self.is_empty());
        let sources = topology.flat_map(|it| &it.subtopologies).flat_map(topology::sources);
        sources.map(str::to_owned).collect()
    }
}

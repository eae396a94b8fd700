//! Clusters to test. Nodes are numbered from 1.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Mutex, MutexGuard, PoisonError},
};

use kafka_protocol::messages::{
    DescribeTopicPartitionsRequest, IncrementalAlterConfigsRequest,
    create_topics_request::CreatableReplicaAssignment,
    describe_quorum_response,
    describe_topic_partitions_request::TopicRequest,
    incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
};
use rustix::process::Signal;

use super::{
    Client, Port, Process, Setup, Topic, load::Acknowledged, outcome, wait_for, wait_until,
};

pub struct Cluster {
    running: BTreeMap<i32, Process>,
    pub nodes: BTreeMap<i32, Node>,
    settings: Vec<(String, String)>,
    voters: String,
    /// Several clusters under load would starve each other's heartbeats on a small machine.
    _turn: MutexGuard<'static, ()>,
}

pub struct Node {
    pub setup: Setup,
    roles: &'static str,
    controller_port: Port,
}

/// One partition as one broker describes it. The lists are sorted, except for `replicas`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub leader: i32,
    pub leader_epoch: i32,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    pub elr: Vec<i32>,
}

impl Cluster {
    pub const COMBINED: [&str; 3] = ["broker,controller"; 3];
    /// Node 4 is the controller.
    pub const DEDICATED: [&str; 4] = ["broker", "broker", "broker", "controller"];

    /// Starts a node for each of `roles`. Node `n` is in rack `rack-n`.
    pub fn start(roles: &[&'static str], settings: &[(&str, &str)]) -> Cluster {
        static TURN: Mutex<()> = Mutex::new(());
        let defaults = [
            ("broker.heartbeat.interval.ms", "200"),
            ("auto.leader.rebalance.enable", "false"),
            ("ringmill.cache.bytes", "16777216"),
            ("log.segment.bytes", "1048576"),
        ];
        let settings =
            defaults.iter().chain(settings).map(|&(key, value)| (key.into(), value.into()));
        let ports = Vec::from_iter(roles.iter().map(|_| Port::free()));
        let voters =
            (1..).zip(roles).zip(&ports).filter(|((_, roles), _)| roles.contains("controller"));
        let voters =
            Vec::from_iter(voters.map(|((id, _), port)| format!("{id}@{}", port.address())));
        let mut cluster = Cluster {
            running: BTreeMap::new(),
            nodes: BTreeMap::new(),
            settings: settings.collect(),
            voters: voters.join(","),
            _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner),
        };
        let ids = Vec::from_iter(
            roles.iter().zip(ports).map(|(roles, port)| cluster.define(roles, port)),
        );
        cluster.restart(&ids);
        cluster
    }

    /// Starts one more node, and gives its id.
    pub fn add(&mut self, roles: &'static str) -> i32 {
        let port = Port::free();
        if roles.contains("controller") {
            self.voters += &format!(",{}@{}", self.nodes.len() + 1, port.address());
            // From their next start on.
            for node in self.nodes.values_mut() {
                node.setup = node.setup.clone().set("controller.quorum.voters", &self.voters);
            }
        }
        let id = self.define(roles, port);
        self.restart(&[id]);
        id
    }

    fn define(&mut self, roles: &'static str, controller_port: Port) -> i32 {
        let (id, setup) = (self.nodes.len() as i32 + 1, Setup::new());
        let listeners = [
            ("broker", "PLAINTEXT", setup.address()),
            ("controller", "CONTROLLER", controller_port.address()),
        ];
        let listeners = listeners.iter().filter(|(role, ..)| roles.contains(role));
        let setup = setup
            .set("node.id", id)
            .set("process.roles", roles)
            .set(
                "listeners",
                Vec::from_iter(listeners.map(|(_, name, at)| format!("{name}://{at}"))).join(","),
            )
            .set("controller.quorum.voters", &self.voters)
            .set("broker.rack", format!("rack-{id}"))
            // Unequal, so that a fetch session spans shards.
            .set("ringmill.shards", 1 + id % 2);
        let setup = self.settings.iter().fold(setup, |setup, (key, value)| setup.set(key, value));
        self.nodes.insert(id, Node { setup, roles, controller_port });
        id
    }

    /// Starts nodes that are not running, and waits until they are ready.
    #[track_caller]
    pub fn restart(&mut self, ids: &[i32]) {
        self.running.extend(ids.iter().map(|id| (*id, self.nodes[id].setup.spawn())));
        for id in ids {
            self.running.get_mut(id).unwrap().wait_until_ready().expect("the node did not start");
        }
    }

    pub fn kill(&mut self, id: i32) {
        self.running.remove(&id).unwrap().kill();
    }

    #[track_caller]
    pub fn stop(&mut self, id: i32) {
        self.running.remove(&id).unwrap().stop_with(Signal::TERM);
    }

    /// Waits for a node to exit with an error, and gives its last line.
    #[track_caller]
    pub fn until_it_fails(&mut self, id: i32) -> String {
        let mut process = self.running.remove(&id).unwrap();
        assert_eq!(process.until_it_ends().code(), Some(1));
        process.log().pop().unwrap()
    }

    /// Runs `work` while the nodes are stopped with SIGSTOP.
    pub fn while_paused<T>(&mut self, ids: &[i32], work: impl FnOnce(&mut Cluster) -> T) -> T {
        let paused = Vec::from_iter(ids.iter().map(|id| self.running.remove_entry(id).unwrap()));
        paused.iter().for_each(|(_, process)| process.signal(Signal::STOP));
        let outcome = work(self);
        paused.iter().for_each(|(_, process)| process.signal(Signal::CONT));
        self.running.extend(paused);
        outcome
    }

    /// Kills a node, and starts it with an empty disk.
    pub fn wipe(&mut self, id: i32) {
        self.kill(id);
        fs::remove_dir_all(self.nodes[&id].setup.data_dir()).unwrap();
        self.restart(&[id]);
    }

    pub fn process(&self, id: i32) -> &Process {
        &self.running[&id]
    }

    pub fn connect(&self, id: i32) -> Client {
        Client::connect(self.nodes[&id].setup.address())
    }

    pub fn connect_to_controller(&self, id: i32) -> Client {
        Client::connect(self.nodes[&id].controller_port.address())
    }

    /// Those that are running.
    pub fn brokers(&self) -> Vec<i32> {
        self.running.keys().copied().filter(|id| self.nodes[id].roles.contains("broker")).collect()
    }

    pub fn any(&self) -> Client {
        self.connect(self.brokers()[0])
    }

    pub fn servers(&self) -> String {
        Vec::from_iter(self.brokers().iter().map(|id| self.nodes[id].setup.address().to_string()))
            .join(",")
    }

    /// A topic with these replicas for each partition, once all brokers know it.
    #[track_caller]
    pub fn create_topic(&self, replicas: &[&[i32]], settings: &[(&str, &str)]) -> Topic {
        let topic = Topic::unknown();
        let mut request = topic.create(-1, settings);
        let assignment = |(index, ids): (i32, &&[i32])| {
            let ids = ids.iter().map(|&id| id.into()).collect();
            CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(ids)
        };
        request.topics[0].replication_factor = -1;
        request.topics[0].assignments = (0..).zip(replicas).map(assignment).collect();
        // The last, as a test may have filled the first one's disk.
        let asked = *self.brokers().last().unwrap();
        let created = self.connect(asked).call(7, &request).topics.remove(0);
        assert_eq!(outcome(created.error_code, ()), Ok(()), "{:?}", created.error_message);
        self.until(&topic, "the topic", |_| true);
        Topic { id: created.topic_id, ..topic }
    }

    /// Waits until all running brokers agree on the topic's partitions, and each of those suits.
    #[track_caller]
    pub fn until(&self, topic: &Topic, what: &str, suits: impl Fn(&View) -> bool) -> Vec<View> {
        // Shards hear of a change one after the other, and take new connections in turn.
        let to_both_shards = |id| [self.connect(id), self.connect(id)];
        let mut clients = Vec::from_iter(self.brokers().into_iter().flat_map(to_both_shards));
        wait_for(what, || {
            let mut all = Vec::from_iter(clients.iter_mut().map(|client| client.views(topic)));
            all.dedup();
            all.pop()
                .filter(|views| all.is_empty() && !views.is_empty() && views.iter().all(&suits))
        })
    }

    #[track_caller]
    pub fn until_in_sync(&self, topic: &Topic) -> Vec<View> {
        self.until(topic, "all replicas to be in sync", |view| {
            view.isr.len() == view.replicas.len()
        })
    }

    #[track_caller]
    pub fn quorum(&self) -> describe_quorum_response::PartitionData {
        let mut response = self.any().call(2, &super::cluster_samples::describe_quorum());
        assert_eq!(outcome(response.error_code, ()), Ok(()));
        response.topics.remove(0).partitions.remove(0)
    }

    /// Sets or deletes one setting of a topic (resource type 2) or of brokers (4).
    pub fn configure(
        &self,
        (kind, name): (i8, &str),
        key: &str,
        value: Option<&str>,
    ) -> Result<(), kafka_protocol::ResponseError> {
        let config = AlterableConfig::default()
            .with_name(key.to_owned().into())
            .with_config_operation(value.is_none().into())
            .with_value(value.map(|value| value.to_owned().into()));
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name.to_owned().into());
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource.with_configs(vec![config])]);
        outcome(self.any().call(1, &request).responses[0].error_code, ())
    }

    /// Requires every replica to serve what was acknowledged, and then stops all nodes and
    /// requires the replicas' files to be equal.
    #[track_caller]
    pub fn finish_with(mut self, topic: &Topic, acknowledged: &Acknowledged) {
        let views = self.until_in_sync(topic);
        for (partition, view) in (0..).zip(&views) {
            let (mut leader, latest) =
                (self.connect(view.leader), topic.list_offsets([(partition, -1)]));
            wait_until("a known end", || leader.list_offset(10, &latest).is_ok());
            acknowledged.assert_all_in(partition, &leader.read_all(topic, partition));
        }
        self.assert_equal_after_shutdown(topic, &views);
    }

    #[track_caller]
    pub fn assert_equal_after_shutdown(&mut self, topic: &Topic, views: &[View]) {
        // All at once, so that the last finds no quorum.
        self.running.values().for_each(|process| process.signal(Signal::TERM));
        std::mem::take(&mut self.running)
            .values_mut()
            .for_each(|process| process.stop_with(Signal::TERM));
        for (partition, view) in (0..).zip(views) {
            let mut logs = Vec::from_iter(view.replicas.iter().map(|id| {
                let segments = self.nodes[id].setup.segments(&topic.name, partition);
                Vec::from_iter(segments.iter().map(|path| fs::read(path).unwrap())).concat()
            }));
            logs.dedup();
            assert!(
                logs.len() == 1 && !logs[0].is_empty(),
                "the replicas of partition {partition} differ"
            );
        }
    }
}

impl Client {
    /// Empty if the broker does not know the topic.
    pub fn views(&mut self, topic: &Topic) -> Vec<View> {
        let request = DescribeTopicPartitionsRequest::default()
            .with_topics(vec![TopicRequest::default().with_name(topic.name.clone())]);
        let numbers =
            |ids: &[kafka_protocol::messages::BrokerId]| Vec::from_iter(ids.iter().map(|id| id.0));
        let sorted =
            |ids: &[_]| Vec::from_iter(std::collections::BTreeSet::from_iter(numbers(ids)));
        let partitions = self.call(0, &request).topics.remove(0).partitions;
        let views = partitions.iter().map(|partition| View {
            leader: partition.leader_id.0,
            leader_epoch: partition.leader_epoch,
            replicas: numbers(&partition.replica_nodes),
            isr: sorted(&partition.isr_nodes),
            elr: sorted(partition.eligible_leader_replicas.as_deref().unwrap()),
        });
        views.collect()
    }
}

//! Clusters to test. Nodes are numbered from 1.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Condvar, Mutex},
};

use kafka_protocol::messages::{
    IncrementalAlterConfigsRequest,
    create_topics_request::CreatableReplicaAssignment,
    describe_quorum_response,
    incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
};
use ringmill_launcher::{Endpoints, Port, quorum_voters};
use rustix::process::Signal;

use super::{
    Client, Process, Setup, Topic, View, load::Acknowledged, outcome, sized, wait_for, wait_until,
};

pub struct Cluster {
    running: BTreeMap<i32, Process>,
    pub nodes: BTreeMap<i32, Node>,
    settings: Vec<(String, String)>,
    env: Vec<(&'static str, String)>,
    _permit: Permit,
}

pub struct Node {
    pub setup: Setup,
    endpoints: Endpoints,
    controller_port: Port,
}

/// Limits how many clusters run at a time, since under load they starve each other's heartbeats.
/// The quick forms mostly wait, so two fit on a small machine.
struct Permit;

static CLUSTERS: Mutex<usize> = Mutex::new(0);
static CLUSTER_ENDED: Condvar = Condvar::new();

impl Permit {
    fn acquire() -> Permit {
        let (limit, clusters) = (sized(2, 1), CLUSTERS.lock().unwrap());
        *CLUSTER_ENDED.wait_while(clusters, |count| *count >= limit).unwrap() += 1;
        Permit
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *CLUSTERS.lock().unwrap() -= 1;
        CLUSTER_ENDED.notify_one();
    }
}

impl Node {
    pub fn controller_address(&self) -> std::net::SocketAddr {
        self.controller_port.address()
    }

    fn new(id: i32, roles: &str) -> Node {
        // Unequal shard counts make a fetch session span shards.
        let setup = Setup::new().set("ringmill.shards", 1 + id % 2);
        let controller_port = Port::free();
        let endpoints = Endpoints {
            id,
            plaintext: roles.contains("broker").then(|| setup.address()),
            ssl: None,
            controller: roles.contains("controller").then(|| controller_port.address()),
        };
        Node { setup: setup.set("broker.rack", format!("rack-{id}")), endpoints, controller_port }
    }
}

impl Cluster {
    pub const COMBINED: [&str; 3] = ["broker,controller"; 3];
    /// Node 4 is the controller.
    pub const DEDICATED: [&str; 4] = ["broker", "broker", "broker", "controller"];

    /// Starts a node for each of `roles`. Node `n` is in rack `rack-n`.
    pub fn start(roles: &[&str], settings: &[(&str, &str)]) -> Cluster {
        Cluster::start_with_env(roles, settings, &[])
    }

    pub fn start_with_env(
        roles: &[&str],
        settings: &[(&str, &str)],
        env: &[(&'static str, String)],
    ) -> Cluster {
        let defaults = [
            ("broker.heartbeat.interval.ms", "200"),
            ("replica.fetch.backoff.ms", "200"),
            ("auto.leader.rebalance.enable", "false"),
            ("ringmill.cache.bytes", "16777216"),
            ("log.segment.bytes", "1048576"),
        ];
        let settings =
            defaults.iter().chain(settings).map(|&(key, value)| (key.into(), value.into()));
        let mut cluster = Cluster {
            running: BTreeMap::new(),
            nodes: BTreeMap::new(),
            settings: settings.collect(),
            env: env.to_vec(),
            _permit: Permit::acquire(),
        };
        cluster.add_all(roles);
        cluster
    }

    /// Starts one more node, and gives its id.
    pub fn add(&mut self, roles: &str) -> i32 {
        self.add_all(&[roles])[0]
    }

    fn add_all(&mut self, roles: &[&str]) -> Vec<i32> {
        let ids = Vec::from_iter((self.nodes.len() as i32 + 1..).take(roles.len()));
        self.nodes.extend(ids.iter().zip(roles).map(|(&id, roles)| (id, Node::new(id, roles))));
        let all = Vec::from_iter(self.nodes.values().map(|node| node.endpoints));
        let adds_voters = roles.iter().any(|roles| roles.contains("controller"));
        for (id, node) in &mut self.nodes {
            let setup = node.setup.clone();
            if ids.contains(id) {
                let setup = self.env.iter().fold(setup, |setup, (name, it)| setup.env(name, it));
                node.setup =
                    setup.set_all(node.endpoints.settings(&all)).set_all(self.settings.clone());
            } else if adds_voters {
                // From its next start on.
                node.setup = setup.set("controller.quorum.voters", quorum_voters(&all));
            }
        }
        self.restart(&ids);
        ids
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

    /// Brokers that stop at once lose their quorum, and wait five seconds for it. Only a full run
    /// takes that time; a quick one stops them one by one, and the dedicated controllers last.
    #[track_caller]
    fn stop_all(&mut self) {
        if sized(true, false) {
            self.brokers().into_iter().for_each(|id| self.stop(id));
        }
        self.stop_all_at_once();
    }

    #[track_caller]
    pub fn stop_all_at_once(&mut self) {
        self.running.values().for_each(|process| process.signal(Signal::TERM));
        std::mem::take(&mut self.running).values_mut().for_each(|it| it.stop_with(Signal::TERM));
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
        self.running
            .keys()
            .copied()
            .filter(|id| self.nodes[id].endpoints.plaintext.is_some())
            .collect()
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
        let mut response = self.any().call(2, &super::samples::describe_quorum());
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
        self.stop_all();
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

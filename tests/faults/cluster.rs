//! Three processes, each a broker and a controller, and the waits for them to recover.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use ringmill_launcher::{Endpoints, Node, Process};
use ringmill_tests::sandbox::must;
use rustix::process::Signal;

use crate::{
    faults::Fault,
    network::{BROKER_PORT, CONTROLLER_PORT, NODES, Network, address, servers},
    topics::{TOPICS, Topic},
};

/// A timeout is counted in attempts, so that a stall of the machine uses none of it.
const ATTEMPTS: u32 = 1200;
const PAUSE: Duration = Duration::from_millis(100);

/// Short timeouts, and budgets so small that they are spent long before memory is judged.
const SETTINGS: &str = "
    default.replication.factor=3
    min.insync.replicas=2
    auto.create.topics.enable=false
    offsets.topic.num.partitions=3
    transaction.state.log.num.partitions=3

    controller.quorum.election.timeout.ms=500
    controller.quorum.request.timeout.ms=1000
    broker.heartbeat.interval.ms=300
    broker.session.timeout.ms=1500
    replica.lag.time.max.ms=3000
    replica.socket.timeout.ms=2000
    replica.fetch.backoff.ms=200
    leader.imbalance.check.interval.seconds=5
    group.initial.rebalance.delay.ms=0
    group.min.session.timeout.ms=1000
    group.consumer.session.timeout.ms=3000
    group.consumer.heartbeat.interval.ms=500
    log.retention.check.interval.ms=2000
    log.cleaner.backoff.ms=2000

    ringmill.cache.bytes=2097152
    ringmill.journal.bytes=4194304
    log.cleaner.dedupe.buffer.size=1048576
    log.segment.bytes=1048576
    offsets.topic.segment.bytes=1048576
    transaction.state.log.segment.bytes=1048576
    metadata.log.max.record.bytes.between.snapshots=20000
";

pub struct Cluster {
    binary: PathBuf,
    pub network: Network,
    nodes: BTreeMap<u8, Node>,
    running: BTreeMap<u8, Process>,
}

impl Cluster {
    /// With its topics.
    pub fn start(dir: &Path, durability: &str) -> Cluster {
        // A build during the run must not change what a restart runs.
        let (binary, network) = (dir.join("ringmill"), Network::new(dir));
        fs::hard_link(ringmill_tests::binary(), &binary).unwrap();
        let nodes = NODES.map(|id| (id, define(id, &network.on(id, &binary), dir, durability)));
        let mut cluster =
            Cluster { binary, network, nodes: nodes.into(), running: BTreeMap::new() };
        cluster.until_healthy();
        for topic in TOPICS {
            let line = format!("topic create --if-not-exists {}", topic.flags());
            cluster.until("a topic", |it| it.ask(&NODES, &line).is_some());
        }
        cluster.until_healthy();
        cluster
    }

    pub fn data_dir(&self, node: u8) -> PathBuf {
        self.nodes[&node].data_dir()
    }

    pub fn pid(&self, node: u8) -> u32 {
        self.running[&node].id()
    }

    /// Begins those of `faults` that are new, and ends all others.
    pub fn impose(&mut self, faults: &[Fault]) {
        self.assert_none_has_ended();
        self.network.cut(faults.iter().flat_map(|fault| fault.cuts()));
        let is_killed = |node| faults.iter().any(|fault| fault.kills(node));
        let mut killed = Vec::from_iter(self.running.extract_if(.., |&node, _| is_killed(node)));
        killed.iter().for_each(|(_, child)| child.signal(Signal::KILL).unwrap());
        killed.iter_mut().for_each(|(_, child)| _ = child.wait().unwrap());
        for node in NODES.into_iter().filter(|&node| !is_killed(node)) {
            let child =
                self.running.entry(node).or_insert_with(|| self.nodes[&node].spawn().unwrap());
            let is_paused = faults.contains(&Fault::Pause(node));
            child.signal(if is_paused { Signal::STOP } else { Signal::CONT }).unwrap();
        }
    }

    fn assert_none_has_ended(&mut self) {
        for (node, child) in &mut self.running {
            if let Some(status) = child.try_wait().unwrap() {
                let last = child.log_tail(5);
                panic!("node {node} has ended by itself, with {status}:\n{last}");
            }
        }
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, mut condition: impl FnMut(&Cluster) -> bool) {
        self.until_none(|it| (!condition(it)).then(|| what.into()))
    }

    /// Waits until `lack` names nothing.
    #[track_caller]
    pub fn until_none(&mut self, mut lack: impl FnMut(&Cluster) -> Option<String>) {
        for attempt in 1.. {
            self.assert_none_has_ended();
            let Some(what) = lack(self) else { return };
            assert!(attempt < ATTEMPTS, "gave up waiting for {what}");
            thread::sleep(PAUSE);
        }
    }

    /// Ends all faults, and waits until each node says that all voters and replicas are in sync.
    #[track_caller]
    pub fn until_healthy(&mut self) {
        self.impose(&[]);
        for node in NODES {
            self.until(&format!("node {node} to call the cluster healthy"), |it| {
                it.ask(&[node], "cluster health").is_some_and(|it| it["brokers_up"] == NODES.len())
            });
        }
    }

    /// Of the topic's first partition, as `asked` has it.
    pub fn leader(&self, asked: u8, topic: Topic) -> u8 {
        let line = format!("topic describe --topic {}", topic.name);
        let leader =
            self.ask(&[asked], &line).and_then(|it| it[0]["partitions"][0]["leader"].as_u64());
        leader.unwrap() as u8
    }

    fn ask(&self, nodes: &[u8], line: &str) -> Option<serde_json::Value> {
        let mut command = Command::new(&self.binary);
        command.args(line.split(' ')).args(["--json", "--bootstrap-server", &servers(nodes)]);
        let output = command.output().unwrap();
        output.status.success().then(|| serde_json::from_slice(&output.stdout).unwrap())
    }

    /// Requires each node to stop cleanly, and to leave no damaged file.
    pub fn stop(&mut self) {
        self.assert_none_has_ended();
        self.running.values().for_each(|child| child.signal(Signal::TERM).unwrap());
        for (node, mut child) in std::mem::take(&mut self.running) {
            let status = child.wait().unwrap();
            assert!(status.success(), "node {node} has stopped with {status}");
            let mut verify = Command::new(&self.binary);
            must(verify.args(["log", "verify"]).arg(self.data_dir(node)));
        }
    }
}

fn endpoints(node: u8) -> Endpoints {
    let at = |port| Some((address(node), port).into());
    Endpoints {
        id: node.into(),
        plaintext: at(BROKER_PORT),
        ssl: None,
        controller: at(CONTROLLER_PORT),
    }
}

fn define(id: u8, program: &Command, parent: &Path, durability: &str) -> Node {
    let dir = parent.join(format!("node-{id}"));
    fs::create_dir(&dir).unwrap();
    // Unequal shard counts make a fetch session span shards.
    let shards = 1 + id % 2;
    let own = [
        ("ringmill.shards", shards.to_string()),
        ("ringmill.shard.balance.interval.ms", "500".to_owned()),
        ("ringmill.shard.hot.percent", "0".to_owned()),
        ("ringmill.durability", durability.to_owned()),
    ];
    let shared = SETTINGS.split_whitespace().map(|line| line.split_once('=').unwrap());
    let settings = shared.map(|(key, value)| (key, value.to_owned())).chain(own);
    let mut node = Node::new(program, &dir);
    node.write_properties(settings.chain(endpoints(id).settings(&NODES.map(endpoints)))).unwrap();
    // Free memory that stays resident would hide a leak, or pass for one.
    node.env.insert("MIMALLOC_PURGE_DELAY", "0".into());
    node
}

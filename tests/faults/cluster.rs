//! Three processes, each a broker and a controller, and the waits for them to recover.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    faults::Fault,
    network::{BROKER_PORT, CONTROLLER_PORT, Network, address},
    sandbox::must,
    stage::Cast,
    topics::{TOPICS, Topic},
};

pub const NODES: [u8; 3] = [1, 2, 3];

/// Patience is counted in attempts, so that a stall of the machine uses none of it.
const ATTEMPTS: u32 = 1200;
const PAUSE: Duration = Duration::from_millis(100);

/// Short timeouts, and budgets so small that they are spent long before memory is judged.
const SETTINGS: &str = "
    process.roles=broker,controller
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
    dir: PathBuf,
    pub network: Network,
    running: BTreeMap<u8, Child>,
}

pub fn servers(nodes: &[u8]) -> String {
    Vec::from_iter(nodes.iter().map(|&node| format!("{}:{BROKER_PORT}", address(node)))).join(",")
}

impl Cluster {
    /// With its topics.
    pub fn start(dir: &Path, durability: &str) -> Cluster {
        // A build during the run must not change what a restart runs.
        fs::hard_link(ringmill_tests::binary(), dir.join("ringmill")).unwrap();
        let mut cluster =
            Cluster { dir: dir.into(), network: Network::new(dir), running: BTreeMap::new() };
        let voters = NODES.map(|it| format!("{it}@{}:{CONTROLLER_PORT}", address(it))).join(",");
        for node in NODES {
            // Unequal shard counts make a fetch session span shards.
            let (host, shards) = (address(node), 1 + node % 2);
            let lends = shards > 1;
            let own = format!(
                "node.id={node}
                listeners=PLAINTEXT://{host}:{BROKER_PORT},CONTROLLER://{host}:{CONTROLLER_PORT}
                controller.quorum.voters={voters}
                log.dirs=node-{node}
                ringmill.shards={shards}
                ringmill.zero.copy.send={lends}
                ringmill.durability={durability}"
            );
            fs::write(dir.join(format!("node-{node}.properties")), own + SETTINGS).unwrap();
        }
        cluster.until_whole();
        for topic in TOPICS {
            let line = format!("topic create --if-not-exists {}", topic.flags());
            cluster.until("a topic", |it| it.ask(&NODES, &line).is_some());
        }
        cluster.until_whole();
        cluster
    }

    pub fn data_dir(&self, node: u8) -> PathBuf {
        self.dir.join(format!("node-{node}"))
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
        killed.iter_mut().for_each(|(_, child)| child.kill().unwrap());
        killed.iter_mut().for_each(|(_, child)| _ = child.wait().unwrap());
        for node in NODES.into_iter().filter(|&node| !is_killed(node)) {
            if !self.running.contains_key(&node) {
                self.running.insert(node, self.spawn(node));
            }
            let is_paused = faults.contains(&Fault::Pause(node));
            signal(&self.running[&node], if is_paused { Signal::STOP } else { Signal::CONT });
        }
    }

    fn spawn(&self, node: u8) -> Child {
        let path = self.dir.join(format!("node-{node}.log"));
        let log = File::options().create(true).append(true).open(path).unwrap();
        let mut command = self.network.on(node, &self.dir.join("ringmill"));
        command.args(["serve", &format!("node-{node}.properties")]).current_dir(&self.dir);
        // Free memory that stays resident would hide a leak, or pass for one.
        command.env("MIMALLOC_PURGE_DELAY", "0");
        command.stdin(Stdio::null()).stderr(log).spawn().unwrap()
    }

    fn assert_none_has_ended(&mut self) {
        for (node, child) in &mut self.running {
            if let Some(status) = child.try_wait().unwrap() {
                let log = fs::read_to_string(self.dir.join(format!("node-{node}.log"))).unwrap();
                let lines = Vec::from_iter(log.lines());
                let last = lines[lines.len().saturating_sub(5)..].join("\n");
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
    pub fn until_whole(&mut self) {
        self.impose(&[]);
        for node in NODES {
            self.until(&format!("node {node} to call the cluster healthy"), |it| {
                it.ask(&[node], "cluster health").is_some_and(|it| it["brokers_up"] == NODES.len())
            });
        }
    }

    /// Also until each client has been served anew. A cluster that does nothing would lose nothing.
    #[track_caller]
    pub fn until_served(&mut self, cast: &Cast) {
        self.until_whole();
        let before = cast.progress();
        self.until_none(|_| cast.unserved_since(&before));
    }

    /// Of the topic's first partition, as `asked` has it.
    pub fn leader(&self, asked: u8, topic: Topic) -> u8 {
        let line = format!("topic describe --topic {}", topic.name);
        let leader =
            self.ask(&[asked], &line).and_then(|it| it[0]["partitions"][0]["leader"].as_u64());
        leader.unwrap() as u8
    }

    fn ask(&self, nodes: &[u8], line: &str) -> Option<serde_json::Value> {
        let mut command = Command::new(self.dir.join("ringmill"));
        command.args(line.split(' ')).args(["--json", "--bootstrap-server", &servers(nodes)]);
        let output = command.output().unwrap();
        output.status.success().then(|| serde_json::from_slice(&output.stdout).unwrap())
    }

    /// Requires each node to stop cleanly, and to leave no damaged file.
    pub fn stop(&mut self) {
        self.assert_none_has_ended();
        self.running.values().for_each(|child| signal(child, Signal::TERM));
        for (node, mut child) in std::mem::take(&mut self.running) {
            let status = child.wait().unwrap();
            assert!(status.success(), "node {node} has stopped with {status}");
            let mut verify = Command::new(self.dir.join("ringmill"));
            must(verify.args(["log", "verify"]).arg(self.data_dir(node)));
        }
    }
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

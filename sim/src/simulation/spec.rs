//! What a seed decides before its run: the nodes and their settings.

use fastrand::Rng;
use ringmill_config::Settings;
use ringmill_core::runtime::host::Host;
use ringmill_remote::Sizes;

pub const DATA_DIR: &str = "/data";
pub const SECOND_DIR: &str = "/more";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Broker,
    Controller,
    Both,
}

#[derive(Clone, Debug)]
pub struct ClusterSpec {
    /// Node `n` has `node.id=n`.
    pub roles: Vec<Role>,
    /// Keeps the ports and names of two clusters apart.
    pub first_address: usize,
    pub most_shards: usize,
    pub fsyncs: bool,
    pub has_second_dir: bool,
    /// Nodes advertise names, which must be looked up, in place of addresses.
    pub has_names: bool,
    /// Some are so large that they skip the journal, and only their segment has them.
    pub has_large_records: bool,
    pub replication_factor: usize,
    pub min_isr: usize,
    /// These two are below what the settings allow, so that a short run fills them.
    pub journal_bytes: u64,
    pub cache_bytes: u64,
    pub max_open_files: u64,
    /// Set if it has a bucket.
    pub tiering: Option<Sizes>,
    /// On top of [`QUICK`].
    pub settings: Vec<String>,
}

/// Timeouts short enough for several failovers in a run of a few seconds.
const QUICK: &[&str] = &[
    "auto.create.topics.enable=false",
    "broker.heartbeat.interval.ms=150",
    "broker.session.timeout.ms=500",
    "controller.quorum.election.timeout.ms=250",
    "controller.quorum.request.timeout.ms=300",
    "group.consumer.assignment.interval.ms=0",
    "group.consumer.heartbeat.interval.ms=200",
    "group.consumer.session.timeout.ms=800",
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=100",
    "group.share.delivery.count.limit=3",
    "group.share.record.lock.duration.ms=200",
    "leader.imbalance.check.interval.seconds=1",
    "log.cleaner.backoff.ms=200",
    "log.cleaner.min.cleanable.ratio=0.1",
    "log.retention.check.interval.ms=250",
    "offsets.commit.timeout.ms=500",
    "offsets.topic.num.partitions=1",
    "replica.fetch.backoff.ms=100",
    "replica.fetch.wait.max.ms=300",
    "replica.lag.time.max.ms=400",
    "replica.socket.timeout.ms=300",
    "ringmill.disk.timeout.ms=600",
    "ringmill.link.sync.interval.ms=300",
    "ringmill.min.free.bytes=262144",
    "ringmill.scrub.interval.ms=1500",
    "transaction.state.log.num.partitions=1",
];

const TIERED: &[&str] = &[
    "remote.fetch.max.wait.ms=100",
    "remote.log.storage.system.enable=true",
    "ringmill.remote.cache.bytes=400000",
    "ringmill.remote.request.timeout.ms=300",
    "ringmill.remote.upload.interval.ms=320",
    "ringmill.remote.url=s3://simulated",
];

impl Role {
    pub fn is_broker(self) -> bool {
        self != Role::Controller
    }

    pub fn is_controller(self) -> bool {
        self != Role::Broker
    }
}

/// One of `choices`. A repeated one is more likely.
pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

impl ClusterSpec {
    pub fn client_port(&self, node: usize) -> u16 {
        9000 + (self.first_address + node) as u16
    }

    pub fn host_name(&self, node: usize) -> String {
        format!("node-{}", self.first_address + node)
    }

    fn controller_port(&self, node: usize) -> u16 {
        self.client_port(node) + 100
    }

    /// Every broker holds every partition.
    pub fn of(roles: &[Role]) -> ClusterSpec {
        let brokers = roles.iter().filter(|role| role.is_broker()).count();
        ClusterSpec {
            roles: roles.to_vec(),
            first_address: 0,
            most_shards: 1,
            fsyncs: true,
            has_second_dir: false,
            has_names: false,
            has_large_records: false,
            replication_factor: brokers,
            min_isr: brokers.min(2),
            journal_bytes: 1 << 20,
            cache_bytes: 1 << 20,
            max_open_files: 4096,
            tiering: None,
            settings: Vec::new(),
        }
    }

    pub fn draw(rng: &mut Rng) -> ClusterSpec {
        use Role::*;
        let roles: &[Role] = match rng.u8(..20) {
            0..3 => &[Both],
            3..5 => &[Both, Broker],
            5..7 => &[Controller, Broker, Broker, Broker],
            7..15 => &[Both, Both, Both],
            15..18 => &[Both, Both, Both, Broker],
            18 => &[Controller, Controller, Both, Broker, Broker],
            _ => &[Both; 5],
        };
        let most = ClusterSpec::of(roles).replication_factor;
        let replication_factor = pick(rng, &[1, 2, 2, 3, 3, 3, 3, 3]).min(most);
        let mut set = |key, values: &[u32]| format!("{key}={}", pick(rng, values));
        let settings = vec![
            set("log.roll.ms", &[150, 500, 3_600_000]),
            set("log.index.interval.bytes", &[0, 300, 4096]),
            set("log.cleaner.dedupe.buffer.size", &[1024, 16_384]),
            set("metadata.log.max.record.bytes.between.snapshots", &[2000, 20_000, 20_000_000]),
            set("replica.fetch.max.bytes", &[500, 1 << 20, 1 << 20]),
            set("replica.high.watermark.checkpoint.interval.ms", &[300, 5000]),
            set("ringmill.shard.balance.interval.ms", &[100, 400, 5000]),
            set("ringmill.shard.hot.percent", &[0]),
        ];
        let mut spec = ClusterSpec {
            most_shards: pick(rng, &[1, 2, 2, 3, 4]),
            fsyncs: rng.u8(..4) > 0,
            has_second_dir: rng.u8(..4) == 0,
            replication_factor,
            min_isr: pick(rng, &[1, 2, 2, 2, 2, 3]).min(replication_factor),
            journal_bytes: pick(rng, &[256 << 10, 1 << 20, 4 << 20]),
            cache_bytes: pick(rng, &[4 << 10, 64 << 10, 1 << 20]),
            max_open_files: pick(rng, &[1024, 4096]),
            has_names: rng.bool(),
            has_large_records: rng.u8(..5) == 0,
            settings,
            ..ClusterSpec::of(roles)
        };
        // With one replica, the fault model would have to know of each move.
        if (2..most).contains(&replication_factor) && rng.u8(..3) == 0 {
            let automatic =
                ["ringmill.auto.rebalance=true", "ringmill.auto.rebalance.delay.ms=200"];
            spec.settings.extend(automatic.map(String::from));
        }
        spec
    }

    pub fn brokers(&self) -> Vec<usize> {
        (0..self.roles.len()).filter(|&node| self.roles[node].is_broker()).collect()
    }

    pub fn controllers(&self) -> Vec<usize> {
        (0..self.roles.len()).filter(|&node| self.roles[node].is_controller()).collect()
    }

    pub fn dirs(&self) -> &'static [&'static str] {
        if self.has_second_dir { &[DATA_DIR, SECOND_DIR] } else { &[DATA_DIR] }
    }

    /// Whether every record, and the metadata, is promised to outlive that node's disk.
    pub fn survives_the_disk_of(&self, node: usize) -> bool {
        let role = self.roles[node];
        (!role.is_broker() || self.min_isr >= 2)
            && (!role.is_controller() || self.controllers().len() >= 3)
    }

    /// Whether it is a broker and the only voter, so that it may start with no peer to ask.
    pub fn serves_alone(&self, node: usize) -> bool {
        self.roles[node].is_broker() && self.controllers() == [node]
    }

    pub fn bootstrap_servers(&self) -> String {
        let address = |node| format!("127.0.0.1:{}", self.client_port(node));
        Vec::from_iter(self.brokers().into_iter().map(address)).join(",")
    }

    pub(super) fn node(&self, node: usize, shards: usize) -> (Settings, Host) {
        let clients = format!("PLAINTEXT://127.0.0.1:{}", self.client_port(node));
        let peers = format!("CONTROLLER://127.0.0.1:{}", self.controller_port(node));
        let (roles, listeners) = match self.roles[node] {
            Role::Broker => ("broker", clients),
            Role::Controller => ("controller", peers),
            Role::Both => ("broker,controller", format!("{clients},{peers}")),
        };
        let host =
            |node| if self.has_names { self.host_name(node) } else { "127.0.0.1".to_owned() };
        let advertised = listeners.replace("127.0.0.1", &host(node));
        let advertised = self.has_names.then(|| format!("advertised.listeners={advertised}"));
        let voter = |node| format!("{node}@{}:{}", host(node), self.controller_port(node));
        let voters = Vec::from_iter(self.controllers().into_iter().map(voter)).join(",");
        let ClusterSpec { replication_factor, min_isr, .. } = self;
        let own = [
            format!("node.id={node}"),
            format!("process.roles={roles}"),
            format!("listeners={listeners}"),
            format!("controller.quorum.voters={voters}"),
            format!("log.dirs={}", self.dirs().join(",")),
            "ringmill.http.listener=off".to_owned(),
            format!("ringmill.shards={shards}"),
            format!("default.replication.factor={replication_factor}"),
            format!("offsets.topic.replication.factor={replication_factor}"),
            format!("transaction.state.log.replication.factor={replication_factor}"),
            format!("min.insync.replicas={min_isr}"),
            format!("transaction.state.log.min.isr={min_isr}"),
            format!("ringmill.durability={}", if self.fsyncs { "sync" } else { "write" }),
        ];
        let all = QUICK
            .iter()
            .chain(self.tiering.map_or(&[][..], |_| TIERED))
            .map(|&it| it.to_owned())
            .chain(own)
            .chain(advertised)
            .chain(self.has_names.then(|| "ringmill.cluster.id=chosen".to_owned()))
            .chain(self.settings.clone());
        let (mut settings, _) = Settings::load(None, &Vec::from_iter(all)).expect("they are valid");
        (settings.storage.journal_bytes, settings.storage.cache_bytes) =
            (self.journal_bytes, Some(self.cache_bytes));
        settings.storage.recovery_bytes = self.journal_bytes / 32;
        if let Some((settings, sizes)) = settings.tiering.as_mut().zip(self.tiering) {
            settings.sizes = sizes;
        }
        let host = Host {
            name: self.host_name(node),
            cpus: shards,
            memory_bytes: 256 << 20,
            max_open_files: self.max_open_files,
        };
        (settings, host)
    }
}

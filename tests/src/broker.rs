//! Brokers to test, each with a directory and a port of its own.

use std::{
    env, fs,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::Command,
    sync::Arc,
};

use ringmill_launcher::{Node, Port};
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Client, Process, ringmill, scratch_dir, wait_for};

/// How to start a broker. Every start uses the same directory and the same port.
#[derive(Clone)]
pub struct Setup {
    home: Arc<TempDir>,
    port: Port,
    node: Node,
    ulimits: Vec<String>,
}

impl Setup {
    /// Two shards, no HTTP listener, and a journal that is quick to create.
    #[expect(clippy::new_without_default, reason = "it takes a directory and a port")]
    pub fn new() -> Setup {
        // The system's temporary directory may be in memory, without direct I/O.
        let home = Arc::new(TempDir::new_in(scratch_dir()).unwrap());
        let node = Node::new(&ringmill(&[]), home.path());
        let setup = Setup { home, port: Port::free(), node, ulimits: Vec::new() };
        let (address, data_dir) = (setup.address(), setup.data_dir());
        setup
            .log_filter("info")
            .set("listeners", format!("PLAINTEXT://{address}"))
            .set("log.dirs", data_dir.display())
            .set("ringmill.http.listener", "off")
            .set("ringmill.shards", 2)
            .set("ringmill.journal.bytes", 8 << 20)
    }

    pub fn set(mut self, key: &str, value: impl ToString) -> Setup {
        self.node.overrides.insert(key.into(), value.to_string());
        self
    }

    pub fn set_all(self, settings: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> Setup {
        settings.into_iter().fold(self, |setup, (key, value)| setup.set(key.as_ref(), value))
    }

    pub fn unset(mut self, key: &str) -> Setup {
        self.node.overrides.remove(key);
        self
    }

    pub fn env(mut self, name: &'static str, value: impl ToString) -> Setup {
        self.node.env.insert(name, value.to_string());
        self
    }

    pub fn ulimit(mut self, flag: &str, value: usize) -> Setup {
        self.ulimits.push(format!("{flag} {value}"));
        self.node.set_program(&ringmill(&self.ulimits));
        self
    }

    pub fn log_filter(self, log_filter: &str) -> Setup {
        self.env("RINGMILL_LOG", log_filter)
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// A directory for the test's own files. It holds the data directory.
    pub fn home(&self) -> PathBuf {
        self.home.path().into()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.node.data_dir()
    }

    /// Waits for it, since a new partition's directory follows its creation.
    pub fn partition_dir(&self, topic: &str, partition: i32) -> PathBuf {
        let dir = self.node.partition_dir(topic, partition);
        wait_for("the partition's directory", || dir.exists().then(|| dir.clone()))
    }

    /// A partition's `.log` files, oldest first.
    pub fn segments(&self, topic: &str, partition: i32) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.partition_dir(topic, partition)).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        paths.sort();
        paths
    }

    pub fn command(&self) -> Command {
        let mut command = self.node.command();
        command.current_dir(self.home());
        command
    }

    pub fn spawn(&self) -> Process {
        Process::spawn(&mut self.command())
    }

    #[track_caller]
    pub fn start(&self) -> Broker {
        let mut process = self.spawn();
        let address = process.wait_until_ready().expect("the broker did not start");
        Broker { process, address, _setup: self.clone() }
    }
}

pub struct Broker {
    pub process: Process,
    pub address: SocketAddr,
    /// Keeps the directory until the process is gone.
    _setup: Setup,
}

impl Broker {
    pub fn connect(&self) -> Client {
        Client::connect(self.address)
    }

    pub fn kill(mut self) {
        self.process.kill();
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.process.stop_with(Signal::TERM);
    }
}

/// The broker of a test that must hold for Apache Kafka too.
pub struct BrokerUnderTest {
    pub address: SocketAddr,
    _own: Option<Broker>,
}

impl BrokerUnderTest {
    pub fn start() -> (BrokerUnderTest, Client) {
        BrokerUnderTest::start_with(Setup::new)
    }

    /// Whoever starts Kafka gives it the like of these settings.
    pub fn start_with(setup: impl FnOnce() -> Setup) -> (BrokerUnderTest, Client) {
        let subject = match env::var("RINGMILL_KAFKA_PORT") {
            Ok(port) => BrokerUnderTest {
                address: (Ipv4Addr::LOCALHOST, port.parse().unwrap()).into(),
                _own: None,
            },
            Err(_) => {
                let broker = setup().start();
                BrokerUnderTest { address: broker.address, _own: Some(broker) }
            }
        };
        let client = subject.connect();
        (subject, client)
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.address)
    }
}

/// Each use marks a place where Ringmill differs from Kafka on purpose.
pub fn against_kafka() -> bool {
    env::var("RINGMILL_KAFKA_PORT").is_ok()
}

/// Runs an unclean election in every offline partition.
#[track_caller]
pub fn accept_loss(broker: SocketAddr) {
    let words = "cluster elect-leaders --election-type unclean --all-topic-partitions".split(' ');
    let server = ["--bootstrap-server", &broker.to_string()];
    let output = ringmill(&[]).args(words).args(server).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

//! Starting: with no settings, with Kafka's, and each way of being refused.

use std::{
    fs::{self, Permissions},
    net::{Ipv4Addr, TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use kafka_protocol::messages::MetadataRequest;
use ringmill_tests::{
    Client, Process, Setup, batches::plain, restricted, ringmill, snapshot, wait_until,
};
use rustix::{
    process::{Signal, geteuid},
    thread::{CapabilitySet, remove_capability_from_bounding_set},
};

/// The keys of the file that Kafka 4 ships, but for the listeners and the directory.
const KAFKA_4_KEYS: &str = "
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,\\
    SASL_SSL:SASL_SSL,SASL_PLAINTEXT:SASL_PLAINTEXT
num.partitions=1
log.segment.bytes=1073741824
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
socket.send.buffer.bytes=102400

# These have no effect on Ringmill.
log.retention.check.interval.ms=300000
log.retention.hours=168
num.io.threads=8
num.network.threads=3
num.recovery.threads.per.data.dir=1
offsets.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
share.coordinator.state.topic.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.replication.factor=1
";

#[track_caller]
fn assert_serves(mut client: Client) {
    let topic = client.create_topic(1);
    assert_eq!(client.produce(&topic, 0, plain(["v"])), Ok(0));
    assert_eq!(client.values(&topic, 0), ["v"]);
}

#[track_caller]
fn assert_refused(process: Process, phrases: &[&str]) {
    let line = process.refusal();
    assert!(
        phrases.iter().all(|phrase| line.contains(phrase)),
        "{line:?} lacks one of {phrases:?}"
    );
}

#[test]
fn no_arguments_mean_port_9092_and_a_directory_in_place() {
    let setup = Setup::new();
    let mut process = Process::spawn(ringmill(&[]).arg("serve").current_dir(setup.home()));
    let Ok(address) = process.wait_until_ready() else {
        // Something else on this machine has the port, and is none of this test's business.
        return assert_refused(process, &["127.0.0.1:9092", "in use"]);
    };
    assert_eq!(address.to_string(), "127.0.0.1:9092");
    assert_serves(Client::connect(address));
    assert!(setup.home().join("ringmill-data/ringmill-journal").is_dir());
    process.stop_with(Signal::TERM);
}

#[test]
fn a_file_for_kafka_4_works_with_one_notice() {
    let setup = Setup::new();
    let (port, dir) = (setup.address().port(), setup.data_dir());
    let file = format!(
        "{KAFKA_4_KEYS}
        listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://:9093
        advertised.listeners=PLAINTEXT://localhost:{port},CONTROLLER://localhost:9093
        controller.quorum.bootstrap.servers=localhost:9093
        log.dirs={}",
        dir.display()
    );
    let path = setup.home().join("server.properties");
    fs::write(&path, file).unwrap();
    let mut command = ringmill(&[]);
    command.arg("serve").arg(path).args(["--override", "node.id=4"]);
    let mut process = Process::spawn(&mut command);
    let mut client = Client::connect(process.wait_until_ready().unwrap());

    let listed = client.call(12, &MetadataRequest::default()).brokers.remove(0);
    assert_eq!((listed.node_id.0, &*listed.host, listed.port), (4, "localhost", port.into()));
    assert_serves(client);
    let notices = process.lines_with("num.io.threads");
    assert!(matches!(&notices[..], [only] if only.contains("share.coord")), "{notices:?}");
}

#[test]
fn older_names_and_port_0_work() {
    let setup = Setup::new();
    let dir = setup.home().join("not/yet/there");
    let broker = (setup.unset("log.dirs").set("log.dir", dir.display()).set("broker.id", 7))
        .set("listeners", "PLAINTEXT://127.0.0.1:0")
        .start();
    let listed = broker.connect().call(12, &MetadataRequest::default()).brokers.remove(0);
    assert_eq!((listed.node_id.0, listed.port), (7, broker.address.port().into()));
    assert_serves(broker.connect());
    assert!(dir.join("ringmill-journal").is_dir());
}

#[test]
fn a_port_in_use_is_refused() {
    let other_program = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let other_broker = Setup::new().start();
    for address in [other_program.local_addr().unwrap(), other_broker.address] {
        let setup = Setup::new().set("listeners", format!("PLAINTEXT://{address}"));
        assert_refused(setup.spawn(), &[&address.to_string(), "in use"]);
    }
}

#[test]
fn a_directory_in_use_is_refused() {
    let setup = Setup::new();
    let first = setup.start();
    let second = Setup::new().set("log.dirs", setup.data_dir().display());
    assert_refused(second.spawn(), &[setup.data_dir().to_str().unwrap(), "in use"]);
    assert_serves(first.connect());
}

#[test]
fn an_unwritable_directory_is_refused() {
    let setup = Setup::new();
    fs::create_dir(setup.data_dir()).unwrap();
    fs::set_permissions(setup.data_dir(), Permissions::from_mode(0o555)).unwrap();
    let process = restricted(|| {
        if geteuid().is_root() {
            remove_capability_from_bounding_set(CapabilitySet::DAC_OVERRIDE).unwrap();
        }
        setup.spawn()
    });
    assert_refused(process, &[setup.data_dir().to_str().unwrap(), "Permission denied"]);
}

#[test]
fn only_its_owner_may_enter_the_metadata_directory() {
    let setup = Setup::new();
    setup.start().stop();
    let metadata = fs::metadata(setup.data_dir().join("ringmill-metadata")).unwrap();
    assert_eq!(metadata.permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_directory_of_apache_kafka_is_refused_untouched() {
    let setup = Setup::new();
    let dir = setup.data_dir();
    fs::create_dir_all(dir.join("events-0")).unwrap();
    fs::write(dir.join("meta.properties"), "version=1\nnode.id=1\n").unwrap();
    fs::write(dir.join("events-0/00000000000000000000.log"), plain(["v"])).unwrap();
    let before = snapshot(&dir);
    assert_refused(setup.spawn(), &[dir.to_str().unwrap(), "Apache Kafka"]);
    assert_eq!(snapshot(&dir), before);
}

#[test]
fn a_directory_of_another_node_is_refused() {
    let setup = Setup::new();
    setup.start().stop();
    assert_refused(setup.set("node.id", 2).spawn(), &["node.id=1"]);
}

#[test]
fn zookeeper_is_refused_with_what_to_write_instead() {
    let setup = Setup::new().set("zookeeper.connect", "zookeeper.invalid:2181");
    assert_refused(setup.spawn(), &["zookeeper.connect", "process.roles="]);
}

#[test]
fn a_bad_setting_is_named_before_anything_is_written() {
    let cases = [
        ("num.partitions", "many", "many"),
        ("num.partitons", "3", "num.partitions"),
        ("ringmill.durability", "fast", "sync"),
        ("listeners", "SAFE://127.0.0.1:0", "SAFE"),
    ];
    for (key, value, hint) in cases {
        let setup = Setup::new().set(key, value);
        assert_refused(setup.spawn(), &[key, hint]);
        assert!(!setup.data_dir().exists());
    }
}

#[test]
fn a_log_that_cannot_be_written_does_not_stop_the_broker() {
    let setup = Setup::new();
    let (serve, mut command) = (setup.command(), Command::new("sh"));
    command.args(["-c", r#"exec "$@" 2>/dev/full"#, "sh"]).arg(serve.get_program());
    let mut process = Process::spawn(command.args(serve.get_args()));
    wait_until("the port to open", || TcpStream::connect(setup.address()).is_ok());
    let mut client = Client::connect(setup.address());
    let topic = client.create_topic(1);
    assert_eq!(client.produce(&topic, 0, plain(["v"])), Ok(0));
    process.stop_with(Signal::TERM);
}

#[test]
fn a_log_filter_replaces_only_the_levels_that_it_names() {
    // A start waits for the line that says "ready".
    Setup::new().log_filter("verbose").start().stop();
    let setup = Setup::new().log_filter("warn").set("num.io.threads", 8);
    let mut process = setup.spawn();
    process.wait_for_line("num.io.threads");
    wait_until("the port to open", || TcpStream::connect(setup.address()).is_ok());
    Client::connect(setup.address()).create_topic(1);
    process.stop_with(Signal::TERM);
    assert_eq!(process.lines_with("INFO"), [""; 0]);
}

#[test]
fn a_missing_file_is_named() {
    let setup = Setup::new();
    assert_refused(
        Process::spawn(setup.command().arg("absent.properties")),
        &["absent.properties"],
    );
}

//! Running under a service manager or in a container: variables, JSON logs, and notifications.

use std::{fs, os::unix::net::UnixDatagram};

use kafka_protocol::messages::MetadataRequest;
use ringmill_tests::{Client, Process, Setup, WAIT_TIMEOUT};
use rustix::process::Signal;
use serde_json::Value;

#[test]
fn a_variable_wins_over_the_file_and_an_override_over_both() {
    let setup = Setup::new().set("broker.rack", "of-override");
    let file = setup.home().join("server.properties");
    fs::write(&file, "node.id=5\nbroker.rack=of-file\n").unwrap();
    let variables =
        [("KAFKA_NODE_ID", "6"), ("KAFKA_BROKER_RACK", "of-variable"), ("KAFKA_HOME", "/opt")];
    let mut process = Process::spawn(setup.command().arg(file).envs(variables));
    let mut client = Client::connect(process.wait_until_ready().unwrap());
    let listed = client.call(12, &MetadataRequest::default()).brokers.remove(0);
    assert_eq!((listed.node_id.0, listed.rack.as_deref()), (6, Some("of-override")));
    assert_eq!(process.lines_with("KAFKA_HOME").len(), 1);

    let misspelt = Process::spawn(setup.command().env("KAFKA_NUM_PARTITONS", "3"));
    assert!(misspelt.refusal().contains("did you mean num.partitions"));
}

#[test]
fn cluster_id_names_a_new_cluster_and_never_renames_one() {
    let setup = Setup::new();
    for given in ["MkU3 and any text", "another"] {
        let broker = setup.clone().env("CLUSTER_ID", given).start();
        let id = broker.connect().call(12, &MetadataRequest::default()).cluster_id;
        assert_eq!(id.as_deref(), Some("MkU3 and any text"));
        assert_eq!(broker.process.lines_with("is not used").len(), usize::from(given == "another"));
        broker.stop();
    }
}

#[test]
fn a_wildcard_listener_takes_both_address_families() {
    let setup = Setup::new();
    let port = setup.address().port();
    let setup = setup.set("listeners", format!("PLAINTEXT://0.0.0.0:{port}"));
    let _broker =
        setup.set("advertised.listeners", format!("PLAINTEXT://127.0.0.1:{port}")).start();
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    for host in ["127.0.0.1"].into_iter().chain(has_ipv6.then_some("[::1]")) {
        let mut client = Client::connect(format!("{host}:{port}").parse().unwrap());
        assert_eq!(client.call(12, &MetadataRequest::default()).brokers.len(), 1);
    }
}

#[test]
fn every_line_is_json_on_request_and_so_is_a_refusal() {
    let spawn = |setup: &Setup| Process::spawn(setup.command().env("RINGMILL_LOG_FORMAT", "JSON"));
    let events = |process: &Process| {
        Vec::from_iter(
            process.log().iter().map(|line| serde_json::from_str::<Value>(line).unwrap()),
        )
    };
    let setup = Setup::new();
    let mut process = spawn(&setup);
    process.wait_for_line("ready on");
    process.stop_with(Signal::TERM);
    let last = events(&process).pop().unwrap();
    assert_eq!((&last["level"], &last["message"]), (&"INFO".into(), &"stopped cleanly".into()));
    assert!(last["timestamp"].is_string());

    for (key, value) in [("node.id", "2"), ("num.partitions", "\"\n")] {
        let mut process = spawn(&setup.clone().set(key, value));
        assert_eq!(process.until_it_ends().code(), Some(1));
        let [only] = &events(&process)[..] else { panic!("a refusal is one line") };
        assert!(only["level"] == "ERROR" && only["message"].as_str().unwrap().contains(key));
    }
}

#[test]
fn the_service_manager_hears_of_readiness_once_clients_are_served() {
    let (setup, dir) = (Setup::new(), tempfile::tempdir().unwrap());
    let manager = UnixDatagram::bind(dir.path().join("notify")).unwrap();
    manager.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let next = || {
        let mut message = [0; 256];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    let mut process =
        Process::spawn(setup.command().env("NOTIFY_SOCKET", dir.path().join("notify")));
    assert!(next().starts_with("STATUS=waiting"));
    assert!(next().starts_with("STATUS=registering"));
    assert_eq!(next(), "STATUS=serving\nREADY=1\n");
    assert_eq!(process.lines_with("ready on").len(), 1);
    process.stop_with(Signal::TERM);
    assert_eq!(next(), "STATUS=stopping\nSTOPPING=1\n");
}

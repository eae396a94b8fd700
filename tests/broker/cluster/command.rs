//! `ringmill dev-cluster`.

use kafka_protocol::messages::MetadataRequest;
use ringmill_tests::{Port, Process, Setup, ringmill, wait_for};
use rustix::process::Signal;

use super::*;

/// Six in a row.
fn free_ports() -> Vec<Port> {
    wait_for("free ports", || {
        let first = fastrand::u16(20_000..30_000);
        (first..first + 6).map(|number| Port::at(number).ok()).collect()
    })
}

#[test]
fn it_runs_until_it_is_interrupted_and_takes_up_its_data_again() {
    let (home, ports, topic) = (Setup::new(), free_ports(), Topic::unknown());
    let [port, controller_port] = [0, 3].map(|at| ports[at].address().port().to_string());
    let spawn = |setting: &str| {
        let mut command = ringmill(&[]);
        command.args([
            "dev-cluster",
            "--brokers",
            "3",
            "--port",
            &port,
            "--controller-port",
            &controller_port,
        ]);
        Process::spawn(command.args(["--override", setting]).current_dir(home.home()))
    };
    let mut failing = spawn("num.partitions=many");
    assert!(!failing.wait_until_ready().unwrap_err().success());
    assert!(!failing.lines_with("num.partitions=many: write a whole number").is_empty());

    for is_first_run in [true, false] {
        let mut cluster = spawn("ringmill.journal.bytes=4194304");
        cluster.wait_for_line("the cluster is up");
        let mut client = Client::connect(ports[0].address());
        wait_for("three brokers", || {
            (client.call(12, &MetadataRequest::default()).brokers.len() == 3).then_some(())
        });
        if is_first_run {
            let mut request = topic.create(1, &[]);
            request.topics[0].replication_factor = -1;
            client.call(7, &request);
        }
        assert_eq!(client.views(&topic)[0].replicas.len(), 3);
        cluster.stop_with(Signal::INT);
        assert_eq!(cluster.lines_with("stopped cleanly").len(), 3);
    }
}

//! Controllers behind load balancers, and behind names that are slow or have several addresses.

use std::{
    fs, io,
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    process::Command,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use ringmill_tests::{Client, Port, Process, Setup, Topic, wait_until};
use socket2::{Domain, Socket, Type};

/// Passes each connection on to the address that is set at the time.
fn load_balancer(target: Arc<Mutex<SocketAddr>>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for front in listener.incoming().flatten() {
            let Ok(back) = TcpStream::connect(*target.lock().unwrap()) else { continue };
            let copies = (back.try_clone().unwrap(), front.try_clone().unwrap());
            for (mut from, mut to) in [(front, back), copies] {
                thread::spawn(move || {
                    _ = io::copy(&mut from, &mut to);
                    _ = to.shutdown(Shutdown::Both);
                });
            }
        }
    });
    address
}

fn combined(id: usize, controller: &Port) -> Setup {
    let setup = Setup::new();
    let listeners =
        format!("PLAINTEXT://{},CONTROLLER://{}", setup.address(), controller.address());
    setup.set("node.id", id).set("listeners", listeners).set("ringmill.shards", 1)
}

fn spawn_with_resolver(setup: &Setup) -> Process {
    let library = setup.home().join("resolver.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/broker/cluster/resolver.c");
    let built = Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library).status();
    assert!(built.unwrap().success());
    Process::spawn(setup.command().env("LD_PRELOAD", library))
}

#[test]
fn nodes_that_share_a_load_balanced_address_found_no_cluster_each() {
    const SERVERS: &str = "controller.quorum.bootstrap.servers";
    let ports = [(); 3].map(|()| Port::free());
    let target = Arc::new(Mutex::new(ports[0].address()));
    let shared = load_balancer(target.clone());
    let setups = [0, 1, 2].map(|at| combined(at + 1, &ports[at]).set(SERVERS, shared));
    let mut nodes = [0, 1, 2].map(|at| {
        *target.lock().unwrap() = ports[at].address();
        let node = setups[at].spawn();
        wait_until("its decision", || {
            assert!(node.lines_with("ready on").is_empty(), "it has founded a cluster");
            !node.lines_with("is not this node's own address").is_empty()
        });
        node
    });

    nodes[0].kill();
    nodes[0] = setups[0].clone().set(SERVERS, ports[0].address()).spawn();
    *target.lock().unwrap() = ports[0].address();
    let clusters = nodes.each_mut().map(|node| {
        node.wait_until_ready().unwrap();
        let line = node.wait_for_line(" of cluster ");
        line.split_once(" of cluster ").unwrap().1.split_once(':').unwrap().0.to_owned()
    });
    assert!(clusters.iter().all(|id| *id == clusters[0]), "{clusters:?}");
}

#[test]
fn a_dead_peer_whose_name_hangs_does_not_stop_the_quorum() {
    let ports = [(); 3].map(|()| Port::free());
    let voter = |at: usize| format!("{0}@node-{0}.test:{1}", at + 1, ports[at].address().port());
    let setups = [0, 1, 2].map(|at| {
        combined(at + 1, &ports[at])
            .set("controller.quorum.voters", [0, 1, 2].map(voter).join(","))
            .set("controller.quorum.request.timeout.ms", 500)
    });
    let mut nodes = setups.each_ref().map(spawn_with_resolver);
    nodes.iter_mut().for_each(|node| _ = node.wait_until_ready().unwrap());
    setups.iter().for_each(|setup| fs::write(setup.home().join("node-3.test"), "").unwrap());
    nodes[2].kill();

    // Long enough for more attempts to connect than there are threads for files.
    let (mut client, start) = (Client::connect(setups[0].address()), Instant::now());
    while start.elapsed() < Duration::from_secs(4) {
        let created = client.call(7, &Topic::unknown().create(1, &[])).topics.remove(0);
        assert_eq!(created.error_code, 0, "{:?}", created.error_message);
    }
    let hanging = nodes[..2].iter().map(|node| node.lines_with("a lookup hangs").len());
    assert_eq!(hanging.max(), Some(1));
}

#[test]
fn a_silent_first_address_does_not_hide_the_second() {
    let port = Port::free();
    let silent = SocketAddr::from(([127, 0, 0, 2], port.address().port()));
    // The kernel drops what comes to a listener whose queue is full.
    let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    listener.bind(&silent.into()).unwrap();
    listener.listen(0).unwrap();
    let _queued = TcpStream::connect(silent).unwrap();

    let voters = |host: &str| format!("1@{host}:{}", silent.port());
    let _controller =
        combined(1, &port).set("controller.quorum.voters", voters("127.0.0.1")).start();
    let broker = (Setup::new().set("node.id", 2).set("process.roles", "broker"))
        .set("controller.quorum.voters", voters("double.test"));
    spawn_with_resolver(&broker).wait_until_ready().unwrap();
}

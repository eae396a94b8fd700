//! A file system that takes no write until it is thawed.

use std::{path::PathBuf, process::Command};

use ringmill_tests::{
    Cluster, Process, Setup, Topic, batches,
    load::Traffic,
    requests::{PRODUCE, appended},
    seeded_rng, wait_until,
};

use super::{SmallDisk, run};
use crate::monitoring::Http;

const SETTINGS: [(&str, &str); 5] = [
    ("ringmill.http.listener", "127.0.0.1:0"),
    ("ringmill.min.free.bytes", "16777216"),
    ("min.insync.replicas", "2"),
    // So that no leader drops the frozen follower by itself.
    ("replica.lag.time.max.ms", "600000"),
    ("ringmill.disk.timeout.ms", "4000"),
];
const SPREAD: [&[i32]; 6] =
    [&[1, 2, 3], &[2, 3, 1], &[3, 1, 2], &[1, 3, 2], &[2, 1, 3], &[3, 2, 1]];

/// Thaws when it is dropped. That must come first, since a frozen process cannot be killed.
struct Frozen(PathBuf);

impl SmallDisk {
    fn freeze(&self) -> Frozen {
        let frozen = Frozen(self.0.data_dir());
        // fsfreeze takes any directory, and freezes whichever file system has it.
        run(Command::new("mountpoint").arg(&frozen.0));
        run(Command::new("fsfreeze").arg("--freeze").arg(&frozen.0));
        frozen
    }

    /// Moves a node's data directory onto one.
    fn under(cluster: &mut Cluster, id: i32) -> SmallDisk {
        cluster.stop(id);
        let setup = &cluster.nodes[&id].setup;
        let aside = setup.home().join("aside");
        std::fs::rename(setup.data_dir(), &aside).unwrap();
        let disk = SmallDisk::mount(setup);
        run(Command::new("cp").arg("-aT").arg(aside).arg(setup.data_dir()));
        cluster.restart(&[id]);
        disk
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        _ = Command::new("fsfreeze").arg("--unfreeze").arg(&self.0).status();
    }
}

#[track_caller]
fn until_probes_say(process: &Process, status: u16, text: &str) {
    let http = Http::of(process);
    let says = |path| matches!(http.get(path), (it, body) if it == status && body.contains(text));
    wait_until("both probes", || says("/healthz") && says("/readyz"));
    let stalled = http.scrape().sum("ringmill_disk_stalled", "");
    assert_eq!(stalled.map(|it| it > 0.0), Some(status != 200));
}

/// Freezes `disk` under load. Node `id` must leave, and then return.
fn outlive_a_freeze(cluster: Cluster, id: i32, disk: &SmallDisk) {
    let (topic, mut rng) = (cluster.create_topic(&SPREAD, &[]), seeded_rng());
    let traffic = Traffic::start(1, &cluster.servers(), &topic);
    traffic.flow(&mut rng);
    let (mut other, mut stranded) = (cluster.connect(id % 3 + 1), cluster.connect(id));
    assert!(stranded.views(&topic).iter().any(|view| view.leader == id));

    let frozen = disk.freeze();
    wait_until("the node to leave", || {
        other.views(&topic).iter().all(|view| view.leader > 0 && !view.isr.contains(&id))
    });
    traffic.flow(&mut rng);
    until_probes_say(cluster.process(id), 503, "ringmill.disk.timeout.ms");
    // It may not hear of the new leaders, so it must keep no client.
    assert!(stranded.is_closed_unanswered());

    drop(frozen);
    until_probes_say(cluster.process(id), 200, "ok");
    cluster.until_in_sync(&topic);
    traffic.flow(&mut rng);
    cluster.finish_with(&topic, &traffic.stop());
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn a_frozen_broker_hands_over_fails_its_probes_and_returns() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &SETTINGS);
    let disk = SmallDisk::under(&mut cluster, 1);
    outlive_a_freeze(cluster, 1, &disk);
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn so_does_the_active_controller() {
    let roles = [&Cluster::COMBINED[..], &["broker"]].concat();
    let mut cluster = Cluster::start(&roles, &SETTINGS);
    let disks = [1, 2, 3].map(|id| SmallDisk::under(&mut cluster, id));
    let active = cluster.quorum().leader_id.0;
    outlive_a_freeze(cluster, active, &disks[active as usize - 1]);
}

/// Node 1 is the only controller, so the hand-over needs a write to its other directory.
#[test]
#[ignore = "needs root, to mount a file system"]
fn so_does_a_node_with_one_frozen_directory_in_which_all_its_threads_wait() {
    let settings = [&SETTINGS[..], &[("ringmill.shards", "1")]].concat();
    let mut cluster = Cluster::start(&["broker,controller", "broker", "broker"], &settings);
    let disk = SmallDisk::mount(&Setup::new());
    let setup = &mut cluster.nodes.get_mut(&1).unwrap().setup;
    let dirs = format!("{},{}", setup.data_dir().display(), disk.0.data_dir().display());
    *setup = setup.clone().set("log.dirs", dirs);
    cluster.stop(1);
    cluster.restart(&[1]);

    let (topic, mut rng) = (cluster.create_topic(&SPREAD, &[]), seeded_rng());
    let traffic = Traffic::start(1, &cluster.servers(), &topic);
    traffic.flow(&mut rng);
    let (frozen, mut other) = (disk.freeze(), cluster.connect(2));
    // Each new partition takes a thread.
    other.call(7, &Topic::unknown().create(120, &[]));
    wait_until("the node to leave", || {
        other.views(&topic).iter().all(|view| view.leader > 0 && !view.isr.contains(&1))
    });
    traffic.flow(&mut rng);
    until_probes_say(cluster.process(1), 503, &disk.0.data_dir().display().to_string());

    drop(frozen);
    until_probes_say(cluster.process(1), 200, "ok");
    let acknowledged = traffic.stop();
    for (partition, view) in (0..).zip(cluster.until_in_sync(&topic)) {
        let records = cluster.connect(view.leader).read_all(&topic, partition);
        acknowledged.assert_all_in(partition, &records);
    }
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn a_frozen_single_node_fails_its_probes_and_keeps_its_clients() {
    let setup = SETTINGS.iter().fold(Setup::new(), |it, (key, value)| it.set(key, value));
    let disk = SmallDisk::mount(&setup);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);

    let frozen = disk.freeze();
    let request = topic.produce([(0, batches::plain(["waits"]))]);
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| appended(&client.call(PRODUCE, &request)));
        let _frozen = frozen;
        until_probes_say(&broker.process, 503, "ringmill.disk.timeout.ms");
        assert!(!writing.is_finished());
    });
    until_probes_say(&broker.process, 200, "ok");
    assert_eq!(client.values(&topic, 0), ["waits"]);
}

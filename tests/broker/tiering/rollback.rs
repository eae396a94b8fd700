//! Leaders whose disks lack what the bucket has.

use std::process::Command;

use kafka_protocol::ResponseError::NotLeaderOrFollower;
use ringmill_tests::{Broker, Cluster, accept_loss};

use super::*;

/// Stops the broker, and leaves its disk without what a later run has done.
fn roll_back(setup: &Setup, broker: Broker, later: impl FnOnce(&mut Client)) {
    let (dir, copy) = (setup.data_dir(), setup.home().join("copy"));
    broker.stop();
    assert!(Command::new("cp").arg("-a").args([&dir, &copy]).status().unwrap().success());
    let broker = setup.start();
    later(&mut broker.connect());
    broker.stop();
    fs::remove_dir_all(&dir).unwrap();
    fs::rename(copy, &dir).unwrap();
    let recovered = ringmill(&[]).args(["metadata", "recover", "--execute"]).arg(dir).output();
    assert!(recovered.unwrap().status.success());
}

/// The disk has "old", and the bucket has "new" too.
fn rolled_back() -> (Setup, Topic) {
    let setup = tiered_setup().set(INTERVAL, 100);
    let broker = setup.start();
    let topic = broker.connect().create_topic_with(1, &ALL_REMOTE[..1]);
    assert_eq!(write(&mut broker.connect(), &topic, "old"), 0);
    until_offset(&mut broker.connect(), &topic, LAST_TIERED, 0);
    roll_back(&setup, broker, |client| {
        assert_eq!(write(client, &topic, "new"), 1);
        until_offset(client, &topic, LAST_TIERED, 1);
    });
    (setup, topic)
}

fn write(client: &mut Client, topic: &Topic, value: &str) -> i64 {
    wait_for("a write", || client.produce(topic, 0, batches::plain([value])).ok())
}

#[test]
fn a_disk_from_a_snapshot_gets_the_later_records_from_the_bucket() {
    let (setup, topic) = rolled_back();
    let broker = setup.start();
    let mut client = broker.connect();
    assert_eq!(write(&mut client, &topic, "next"), 2);
    assert_eq!(client.values(&topic, 0), ["old", "new", "next"]);
}

#[test]
fn records_whose_offsets_were_assigned_again_are_quarantined() {
    let (setup, topic) = rolled_back();
    let broker = setup.clone().set("ringmill.remote.url", url_of(&Setup::new())).start();
    assert_eq!(write(&mut broker.connect(), &topic, "other"), 1);
    broker.stop();
    let broker = setup.start();
    broker.process.wait_for_line("lacks the bucket's records from 1 to 2");
    let kept = segments_in(&topic_dir(&setup, &topic).join("0/quarantine"));
    assert!(fs::read(&kept[0]).unwrap().windows(3).any(|it| it == b"new"));
    broker.connect().delete_topic(&topic);
    wait_until("the topic to go", || !topic_dir(&setup, &topic).exists());
}

#[test]
fn a_leader_that_has_missed_the_deletion_of_all_objects_uploads_again() {
    let setup = tiered_setup();
    let broker = setup.start();
    let topic = broker.connect().create_topic_with(1, &TIERED);
    fill(&mut broker.connect(), &topic, &[now_ms(); 3]);
    until_offset(&mut broker.connect(), &topic, LOCAL_START, 2);
    // No later run uploads the last record.
    let stop = [("remote.log.copy.disable", "true"), ("local.retention.bytes", "-2")];
    alter(&mut broker.connect(), &topic, &stop).unwrap();
    roll_back(&setup, broker, |client| {
        wait_until("the deletion", || client.delete_records(&topic, 3) == Ok(3));
        wait_until("the objects to go", || segments_in(&topic_dir(&setup, &topic)).is_empty());
    });
    let broker = setup.start();
    let mut client = broker.connect();
    until_offset(&mut client, &topic, EARLIEST, 2);
    alter(&mut client, &topic, &[("remote.log.copy.disable", "false")]).unwrap();
    until_offset(&mut client, &topic, LAST_TIERED, 2);
}

#[test]
fn an_only_replica_that_has_lost_its_disk_waits_for_the_right_bucket() {
    let (home, other) = (Setup::new(), Setup::new());
    let own = [("ringmill.remote.url", &*url_of(&home)), (INTERVAL, "100")];
    let mut cluster = Cluster::start(&["broker", "controller"], &[&QUICK[..], &own].concat());
    let topic = cluster.create_topic(&[&[1]], &ALL_REMOTE[..1]);
    assert_eq!(write(&mut cluster.connect(1), &topic, "a"), 0);
    until_offset(&mut cluster.connect(1), &topic, LAST_TIERED, 0);
    let restart = |cluster: &mut Cluster, url: String| {
        let setup = &mut cluster.nodes.get_mut(&1).unwrap().setup;
        *setup = setup.clone().set(own[0].0, url);
        cluster.restart(&[1]);
    };
    cluster.stop(1);
    fs::remove_dir_all(cluster.nodes[&1].setup.data_dir()).unwrap();
    restart(&mut cluster, url_of(&other));
    cluster.process(1).wait_for_line("not the one that has this cluster's records");
    accept_loss(cluster.nodes[&1].setup.address());
    cluster.until(&topic, "a leader", |it| it.leader == 1);
    let mut client = cluster.connect(1);
    for _ in 0..100 {
        assert_eq!(client.produce(&topic, 0, batches::plain(["early"])), Err(NotLeaderOrFollower));
    }
    cluster.stop(1);
    restart(&mut cluster, url_of(&home));
    let mut client = cluster.connect(1);
    assert_eq!(write(&mut client, &topic, "b"), 1);
    assert_eq!(client.values(&topic, 0), ["a", "b"]);
}

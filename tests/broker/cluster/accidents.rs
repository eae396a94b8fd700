//! One node comes back with less than it had, and no acknowledged record is lost.

use std::{fs, path::Path};

use ringmill_tests::{Cluster, accept_loss, batches::noise, restore, ringmill, snapshot, wait_for};

use super::*;

const LONG_SESSION: (&str, &str) = ("broker.session.timeout.ms", "600000");
/// Neither a saved high watermark nor a roll then gives a short log away.
const NO_CHECKPOINTS: [(&str, &str); 2] = [
    ("replica.high.watermark.checkpoint.interval.ms", "600000"),
    ("log.segment.bytes", "104857600"),
];

fn settings(more: &[(&'static str, &'static str)]) -> Vec<(&'static str, &'static str)> {
    [&NO_CHECKPOINTS, more].concat()
}

fn fill(cluster: &Cluster, topic: &Topic, offsets: std::ops::Range<i64>, bytes: usize) {
    let leader = cluster.until_in_sync(topic)[0].leader;
    let mut client = cluster.connect(leader);
    for offset in offsets {
        let batch = batches::plain([noise(offset as u64, bytes)]);
        assert_eq!(client.produce(topic, 0, batch), Ok(offset));
    }
}

/// Requires `count` records, a next offset that is new, and equal replicas.
#[track_caller]
fn assert_complete(mut cluster: Cluster, topic: &Topic, count: i64) {
    let views = cluster.until_in_sync(topic);
    let mut leader = cluster.connect(views[0].leader);
    assert_eq!(write(&mut leader, topic, "next"), Ok(count));
    assert_eq!(leader.read_all(topic, 0).len() as i64, count + 1);
    cluster.assert_equal_after_shutdown(topic, &views);
}

/// The controller goes first and comes back first, so that it sees no broker die.
fn restart_all_after(cluster: &mut Cluster, first: i32, accident: impl FnOnce(&Cluster)) {
    [4, 1, 2, 3].into_iter().for_each(|id| cluster.kill(id));
    accident(cluster);
    cluster.restart(&[4, first]);
    cluster.restart(&Vec::from_iter((1..=3).filter(|&id| id != first)));
}

fn has_set_aside(dir: &Path) -> Option<std::path::PathBuf> {
    let mut paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.find(|path| path.to_str().unwrap().ends_with("-truncated"))
}

#[test]
fn a_changed_byte_in_a_newest_segment_costs_no_record() {
    // A blank sector is what a torn write leaves too, so only the other replicas can tell.
    let changes: [fn(&mut Vec<u8>); 2] = [|it| it[250_000] ^= 1, |it| it[249_856..][..512].fill(0)];
    for (victim, change) in [(3, changes[0]), (2, changes[1]), (3, changes[1])] {
        let mut cluster =
            Cluster::start(&Cluster::DEDICATED, &settings(&[MIN_ISR_2[0], LONG_SESSION]));
        let topic = cluster.create_topic(&[&[1, 2, 3]], &[]);
        fill(&cluster, &topic, 0..9, 100_000);
        restart_all_after(&mut cluster, victim, |cluster| {
            let path = cluster.nodes[&victim].setup.segments(&topic.name, 0).remove(0);
            let mut bytes = fs::read(&path).unwrap();
            change(&mut bytes);
            fs::write(path, bytes).unwrap();
        });
        assert_complete(cluster, &topic, 9);
    }
}

#[test]
fn a_removed_last_journal_file_costs_no_record() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &settings(&[MIN_ISR_2[0], LONG_SESSION]));
    let topic = cluster.create_topic(&[&[1, 2, 3]], &[]);
    // One file takes about a hundred rounds.
    fill(&cluster, &topic, 0..150, 10);
    restart_all_after(&mut cluster, 3, |cluster| {
        let dir = cluster.nodes[&3].setup.data_dir();
        fs::remove_file(dir.join("ringmill-journal/0-1.journal")).unwrap();
    });
    assert_complete(cluster, &topic, 150);
}

#[test]
fn a_directory_from_an_earlier_run_does_not_lead() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &settings(&[LONG_SESSION]));
    let topic = cluster.create_topic(&[&[1, 2, 3]], &[]);
    let dir = cluster.nodes[&1].setup.data_dir();
    fill(&cluster, &topic, 0..3, 10);
    cluster.stop(1);
    let copy = snapshot(&dir);
    cluster.restart(&[1]);
    fill(&cluster, &topic, 3..6, 10);
    [2, 3, 1].into_iter().for_each(|id| cluster.stop(id));
    restore(&dir, copy);
    [1, 2, 3].into_iter().for_each(|id| cluster.restart(&[id]));
    assert_eq!(cluster.process(4).lines_with("unclean"), [""; 0]);
    assert_complete(cluster, &topic, 6);
}

#[test]
fn a_snapshot_of_a_running_leader_does_not_lead() {
    for min_isr in ["1", "2"] {
        let own = [("min.insync.replicas", min_isr), LONG_SESSION];
        let mut cluster = Cluster::start(&Cluster::DEDICATED, &settings(&own));
        let topic = cluster.create_topic(&[&[3, 2, 1]], &[]);
        let dir = cluster.nodes[&3].setup.data_dir();
        fill(&cluster, &topic, 0..3, 10);
        let copy = cluster.while_paused(&[3], |_| snapshot(&dir));
        fill(&cluster, &topic, 3..6, 10);
        restart_all_after(&mut cluster, 3, |_| restore(&dir, copy));
        assert_complete(cluster, &topic, 6);
    }
}

#[test]
fn a_replica_that_was_elected_alone_gives_way_to_a_longer_log_that_comes_late() {
    let mut cluster =
        Cluster::start(&Cluster::DEDICATED, &settings(&[MIN_ISR_2[0], SHORT_SESSION]));
    let topic = cluster.create_topic(&[&[1, 2]], &[]);
    let dir = cluster.nodes[&1].setup.data_dir();
    fill(&cluster, &topic, 0..1, 10);
    let copy = cluster.while_paused(&[1], |_| snapshot(&dir));
    fill(&cluster, &topic, 1..2, 10);
    [2, 1].into_iter().for_each(|id| cluster.kill(id));
    restore(&dir, copy);
    cluster.restart(&[1]);
    cluster.until(&topic, "a lone leader", |view| view.leader == 1);
    assert_eq!(write_to_leader(&mut cluster.connect(1), &topic, "never committed"), Ok(1));

    cluster.restart(&[2]);
    assert_eq!(cluster.until_in_sync(&topic)[0].leader, 2);
    assert!(has_set_aside(&dir).is_some());
    assert_complete(cluster, &topic, 2);
}

#[test]
fn a_follower_that_knows_of_committed_records_ends_a_leader_without_them() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &settings(&[LONG_SESSION]));
    let topic = cluster.create_topic(&[&[1, 2]], &[]);
    let dir = cluster.nodes[&1].setup.data_dir();
    let copy = cluster.while_paused(&[1], |_| snapshot(&dir));
    fill(&cluster, &topic, 0..2, 10);
    cluster.connect(2).call(ringmill_tests::requests::FETCH, &topic.long_poll([(0, 1)]));
    cluster.stop(2);
    assert_eq!(write(&mut cluster.connect(1), &topic, "on one disk"), Ok(2));
    cluster.kill(1);
    restore(&dir, copy);
    cluster.restart(&[1]);
    cluster.until(&topic, "the only candidate to lead", |view| view.leader == 1);

    cluster.restart(&[2]);
    cluster.until(&topic, "no leader", |view| view.leader == -1);
    wait_for("the best log to be chosen", || {
        cluster.process(4).lines_with("it lacks records that broker 2 has").pop()
    });
    accept_loss(cluster.nodes[&2].setup.address());
    assert_complete(cluster, &topic, 2);
}

#[test]
fn what_an_unclean_election_drops_is_set_aside_until_its_retention_has_passed() {
    let own = [SHORT_SESSION, ("log.retention.check.interval.ms", "50")];
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &own);
    let topic = cluster.create_topic(&[&[1, 2]], &[]);
    assert_eq!(write(&mut cluster.connect(1), &topic, "shared"), Ok(0));
    cluster.kill(2);
    assert_eq!(write(&mut cluster.connect(1), &topic, "given up"), Ok(1));
    cluster.kill(1);
    cluster.restart(&[2]);
    cluster.process(4).wait_for_line("broker 1 is down, and may have records that the others lack");
    accept_loss(cluster.nodes[&2].setup.address());
    cluster.restart(&[1]);
    cluster.until_in_sync(&topic);

    let dir = cluster.nodes[&1].setup.data_dir();
    let file = has_set_aside(&dir).unwrap().join(format!("{:020}.log", 1));
    let dump = ringmill(&[]).args(["log", "dump", "--print-data-log"]).arg(file).output().unwrap();
    let dump = String::from_utf8(dump.stdout).unwrap();
    assert!(dump.contains("given up") && !dump.contains("shared"), "{dump}");
    assert_eq!(cluster.configure((TOPIC, &topic.name), "retention.ms", Some("1")), Ok(()));
    cluster.process(1).wait_for_line("whose retention has passed");
    assert_eq!(has_set_aside(&dir), None);
}

#[test]
fn an_empty_mount_point_keeps_unreplicated_partitions_offline_until_the_disk_is_back() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[]);
    let [alone, copied] = [&[1][..], &[1, 2, 3]].map(|it| cluster.create_topic(&[it], &[]));
    [&alone, &copied].into_iter().for_each(|topic| fill(&cluster, topic, 0..2, 10));
    let (dir, home) = (cluster.nodes[&1].setup.data_dir(), cluster.nodes[&1].setup.home());
    let restart_on = |cluster: &mut Cluster, (away, back): (&str, &str)| {
        cluster.kill(1);
        fs::rename(&dir, home.join(away)).unwrap();
        _ = fs::rename(home.join(back), &dir);
        cluster.restart(&[1]);
    };
    restart_on(&mut cluster, ("disk", "nothing"));
    cluster.until_in_sync(&copied);
    assert_eq!(
        write(&mut cluster.connect(1), &alone, "a"),
        Err(ResponseError::NotLeaderOrFollower)
    );
    cluster.process(1).wait_for_line("elect-leaders --election-type unclean");

    restart_on(&mut cluster, ("mount point", "disk"));
    fill(&cluster, &alone, 2..3, 10);

    restart_on(&mut cluster, ("disk", "mount point"));
    accept_loss(cluster.nodes[&1].setup.address());
    fill(&cluster, &alone, 0..1, 10);

    // It lacks what has been acknowledged since.
    restart_on(&mut cluster, ("mount point", "disk"));
    assert_eq!(
        write(&mut cluster.connect(1), &alone, "a"),
        Err(ResponseError::NotLeaderOrFollower)
    );
    assert_complete(cluster, &copied, 2);
}

#[test]
fn an_isr_that_shrinks_to_a_paused_node_leaves_the_others_eligible() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[SHORT_SESSION]);
    let topic = cluster.create_topic(&[&[1, 2, 3]], &[]);
    fill(&cluster, &topic, 0..3, 10);
    cluster.while_paused(&[3], |cluster| {
        [1, 2].into_iter().for_each(|id| cluster.kill(id));
        cluster.restart(&[1, 2]);
        cluster.until(&topic, "a leader that runs", |view| view.isr == [1, 2]);
    });
    cluster.wipe(3);
    assert_complete(cluster, &topic, 3);
}

#[test]
fn a_failover_does_not_wait_for_the_logs_of_a_new_topic() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[]);
    let topic = cluster.create_topic(&[&[1, 2]], &[]);
    // To read the first byte of a pipe is to wait for as long as the test likes.
    let slow = Topic::unknown();
    let dir = cluster.nodes[&2].setup.data_dir().join(format!("{}-0", *slow.name));
    fs::create_dir(&dir).unwrap();
    let pipe = dir.join("partition.metadata");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    let mut request = slow.create(1, &[]);
    request.topics[0].replication_factor = 3;
    assert_eq!(cluster.connect(3).call(7, &request).topics[0].error_code, 0);

    cluster.kill(1);
    cluster.until(&topic, "a new leader", |view| view.leader == 2);
    assert_eq!(write(&mut cluster.connect(2), &topic, "a"), Ok(0));
    assert_eq!(cluster.connect(2).views(&slow), [], "it shows no partition that it would refuse");
}

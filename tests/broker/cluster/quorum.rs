//! Controllers whose metadata log has gone back in time, is damaged, or is lost.

use std::{fs, path::PathBuf, process::Command};

use ringmill_tests::{Cluster, accept_loss, restore, ringmill, snapshot, wait_for, wait_until};

use super::*;

fn metadata_dir(cluster: &Cluster, id: i32) -> PathBuf {
    cluster.nodes[&id].setup.data_dir().join("ringmill-metadata")
}

/// Copies the metadata log of a node that is not running. The result puts it back.
fn back_up(cluster: &Cluster, id: i32) -> impl FnOnce() + use<> {
    let (dir, copy) = (metadata_dir(cluster, id), cluster.nodes[&id].setup.home().join("copy"));
    assert!(Command::new("cp").arg("-a").args([&dir, &copy]).status().unwrap().success());
    move || {
        fs::remove_dir_all(&dir).unwrap();
        fs::rename(copy, dir).unwrap();
    }
}

fn voters(cluster: &Cluster) -> Vec<uuid::Uuid> {
    cluster.quorum().current_voters.iter().map(|it| it.replica_directory_id).collect()
}

#[test]
fn a_rolled_back_voter_and_a_lagging_one_wait_for_the_third() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[("broker.session.timeout.ms", "50000")]);
    cluster.stop(1);
    let restore = back_up(&cluster, 1);
    cluster.restart(&[1]);
    cluster.stop(3);
    let topic = cluster.create_topic(&[&[2]], &[]);
    assert_eq!(write(&mut cluster.connect(2), &topic, "a"), Ok(0));
    [1, 2].into_iter().for_each(|id| cluster.kill(id));
    restore();

    let mut early = [1, 3].map(|id| cluster.nodes[&id].setup.spawn());
    for process in &early {
        wait_until("its decision", || {
            assert!(process.lines_with("ready on").is_empty(), "the two have elected a leader");
            !process.lines_with("waiting to compare metadata logs").is_empty()
        });
    }
    cluster.restart(&[2]);
    early.iter_mut().for_each(|process| _ = process.wait_until_ready().unwrap());
    for id in 1..=3 {
        wait_until("the topic", || !cluster.connect(id).views(&topic).is_empty());
    }
    cluster.until(&topic, "a leader", |view| view.leader == 2);
    assert_eq!(write(&mut cluster.connect(2), &topic, "b"), Ok(1));
}

#[test]
fn a_voter_with_an_old_log_rejoins_and_keeps_its_partitions() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[]);
    let leader = cluster.quorum().leader_id.0;
    let victim = leader % 3 + 1;
    let restore = cluster.while_paused(&[victim], |cluster| back_up(cluster, victim));
    let topic = cluster.create_topic(&[&[victim]], &[]);
    assert_eq!(write(&mut cluster.connect(victim), &topic, "first"), Ok(0));
    cluster.kill(victim);
    restore();
    cluster.restart(&[victim]);

    // A heartbeat shows it what it has lost, and it votes under a new id. If the leader's entries
    // come first, they make the log whole under the old one.
    cluster.until(&topic, "a leader", |view| view.leader == victim);
    assert_eq!(write(&mut cluster.connect(victim), &topic, "next"), Ok(1));
    wait_until("three voters with the whole log", || {
        let quorum = cluster.quorum();
        let ends = quorum.current_voters.iter().map(|it| it.log_end_offset);
        ends.eq([quorum.high_watermark; 3])
    });
    cluster.kill(leader);
    let needs_its_vote = cluster.create_topic(&[&[victim]], &[]);
    assert_eq!(write(&mut cluster.connect(victim), &needs_its_vote, "first"), Ok(0));
}

#[test]
fn a_voter_with_a_damaged_log_rejoins_and_keeps_its_partitions() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[]);
    let victim = cluster.quorum().leader_id.0 % 3 + 1;
    let topic = cluster.create_topic(&[&[victim]], &[]);
    let log = metadata_dir(&cluster, victim).join("metadata.log");
    let flip = || {
        let mut bytes = fs::read(&log).unwrap();
        bytes[40] ^= 1;
        fs::write(&log, bytes).unwrap();
    };
    let accidents: [&dyn Fn(); 2] = [&flip, &|| fs::remove_file(&log).unwrap()];
    assert_eq!(write(&mut cluster.connect(victim), &topic, "first"), Ok(0));
    for (offset, accident) in (1..).zip(accidents) {
        let before = voters(&cluster);
        cluster.kill(victim);
        accident();
        cluster.restart(&[victim]);
        wait_until("its new vote", || {
            let now = voters(&cluster);
            now.len() == 3 && now.iter().any(|id| !before.contains(id))
        });
        cluster.until(&topic, "a leader", |view| view.leader == victim);
        assert_eq!(write(&mut cluster.connect(victim), &topic, "next"), Ok(offset));
        assert!(metadata_dir(&cluster, victim).with_file_name("ringmill-metadata.old").is_dir());
    }
}

#[test]
fn a_broker_that_knows_more_than_its_controller_starts_again() {
    let mut cluster = Cluster::start(&["broker", "controller"], &[]);
    let kept = cluster.create_topic(&[&[1]], &[]);
    assert_eq!(write(&mut cluster.connect(1), &kept, "a"), Ok(0));
    let restore = cluster.while_paused(&[2], |cluster| back_up(cluster, 2));
    let forgotten = [(); 5].map(|()| cluster.create_topic(&[&[1]], &[]));
    cluster.kill(2);
    restore();
    cluster.restart(&[2]);

    wait_until("a second start", || cluster.process(1).lines_with("ready on").len() == 2);
    cluster.until(&kept, "a leader", |view| view.leader == 1);
    assert_eq!(write(&mut cluster.connect(1), &kept, "b"), Ok(1));
    let new = cluster.create_topic(&[&[1]], &[]);
    assert_eq!(write(&mut cluster.connect(1), &new, "a"), Ok(0));
    assert!(!cluster.nodes[&1].setup.segments(&forgotten[0].name, 0).is_empty());
}

#[test]
fn one_survivor_of_three_brings_the_cluster_back() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[SHORT_SESSION]);
    let topic = cluster.create_topic(&[&[2, 3, 1]], &[]);
    let restore = cluster.while_paused(&[1], |cluster| back_up(cluster, 1));
    let forgotten = cluster.create_topic(&[&[1]], &[]);
    cluster.until_in_sync(&topic);
    assert_eq!(write(&mut cluster.connect(1), &forgotten, "a"), Ok(0));
    assert_eq!(write(&mut cluster.connect(2), &topic, "a"), Ok(0));
    let dir = cluster.nodes[&1].setup.data_dir();
    let recover = |flags: &[&str]| {
        let output =
            ringmill(&[]).args(["metadata", "recover"]).arg(&dir).args(flags).output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let (code, said) = recover(&["--execute"]);
    assert!(code == Some(1) && said.contains("stop it first"), "{said}");
    (1..=3).for_each(|id| cluster.kill(id));
    restore();
    (2..=3).for_each(|id| fs::remove_dir_all(cluster.nodes[&id].setup.data_dir()).unwrap());

    let before = snapshot(&metadata_dir(&cluster, 1));
    let (code, said) = recover(&[]);
    assert!(code == Some(0) && said.contains(&**topic.name) && said.contains("is lost"), "{said}");
    assert!(snapshot(&metadata_dir(&cluster, 1)) == before, "it needs --execute");
    assert_eq!(recover(&["--execute"]).0, Some(0));

    cluster.restart(&[1, 2, 3]);
    wait_until("three voters", || voters(&cluster).len() == 3);
    let leader = cluster.until_in_sync(&topic)[0].leader;
    assert_eq!(write(&mut cluster.connect(leader), &topic, "b"), Ok(1));
    assert!(fs::metadata(&cluster.nodes[&1].setup.segments(&forgotten.name, 0)[0]).is_ok());
    cluster.kill(1);
    let leader = cluster.until(&topic, "a new leader", |view| view.leader > 1)[0].leader;
    assert_eq!(write(&mut cluster.connect(leader), &topic, "c"), Ok(2));
}

#[test]
fn a_voter_that_returns_from_a_lost_history_gives_way_and_its_records_are_told_apart() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[MIN_ISR_2[0], SHORT_SESSION]);
    let topic = cluster.create_topic(&[&[2, 3, 1]], &[]);
    let write_any = |cluster: &Cluster, value| {
        let leader = cluster.until(&topic, "two in sync", |view| view.isr.len() >= 2)[0].leader;
        wait_for("a write", || write(&mut cluster.connect(leader), &topic, value).ok())
    };
    assert_eq!(write_any(&cluster, "shared"), 0);
    let dir = cluster.nodes[&2].setup.data_dir();
    let copy = cluster.while_paused(&[1, 2], |_| snapshot(&dir));
    cluster.kill(1);
    // Each goes ahead without node 1, so that this history skips more terms than the next.
    for id in [2, 3, 2, 3] {
        cluster.kill(id);
        cluster.restart(&[id]);
    }
    assert_eq!(write_any(&cluster, "only on 3"), 1);
    [2, 3].into_iter().for_each(|id| cluster.kill(id));
    restore(&dir, copy);
    cluster.restart(&[1, 2]);
    assert_eq!(write_any(&cluster, "on 1 and 2"), 1);

    cluster.restart(&[3]);
    wait_until("three voters again", || voters(&cluster).len() == 3);
    // It is offline if broker 3 had saved that its record was committed.
    wait_until("an outcome", || {
        let view = cluster.any().views(&topic).remove(0);
        if view.leader == -1 {
            accept_loss(cluster.nodes[&1].setup.address());
        }
        view.isr.len() == 3
    });
    let views = cluster.until_in_sync(&topic);
    cluster.assert_equal_after_shutdown(&topic, &views);
}

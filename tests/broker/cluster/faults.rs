//! Faults under load: nothing acknowledged is lost, repeated or reordered, and no send fails.

use std::fs;

use ringmill_tests::{Cluster, load::Traffic, seeded_rng, sized, wait_until};

use super::*;

#[test]
fn kills_pauses_and_lost_disks_lose_nothing() {
    // The third load fills gigabytes in a long run, which each lost disk would have to copy again.
    for &(loads, rounds) in sized(&[(2, 8)][..], &[(2, 40), (3, 8)]) {
        inject_faults_under_load(loads, rounds);
    }
}

#[test]
fn nodes_that_stop_together_leave_equal_replicas() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[]);
    let topic = cluster.create_topic(&[&[1, 2, 3]], &[]);
    let views = cluster.until_in_sync(&topic);
    assert_eq!(write(&mut cluster.connect(1), &topic, "a"), Ok(0));
    cluster.stop_all_at_once();
    cluster.assert_equal_after_shutdown(&topic, &views);
}

fn inject_faults_under_load(loads: usize, rounds: usize) {
    let (mut cluster, mut rng) =
        (Cluster::start(&Cluster::COMBINED, &[MIN_ISR_2[0], SHORT_SESSION]), seeded_rng());
    let topic = cluster.create_topic(&SPREAD, &[]);
    let traffic = Traffic::start(loads, &cluster.servers(), &topic);
    for round in 0..rounds {
        traffic.flow(&mut rng);
        let views = cluster.until_in_sync(&topic);
        let victim = match round % 2 {
            0 => cluster.quorum().leader_id.0,
            _ => views[rng.usize(..6)].leader,
        };
        match round / 2 % 4 {
            0 => {
                cluster.kill(victim);
                traffic.flow(&mut rng);
                cluster.restart(&[victim]);
            }
            1 => cluster.while_paused(&[victim], |cluster| {
                cluster.until(&topic, "a smaller ISR", |view| !view.isr.contains(&victim));
                traffic.flow(&mut rng);
            }),
            2 => {
                cluster.wipe(victim);
                wait_until("its vote", || cluster.quorum().observers.is_empty());
            }
            // As in a power cut of the whole cluster.
            _ => {
                (1..=3).for_each(|id| cluster.kill(id));
                cluster.restart(&[1, 2, 3]);
            }
        }
    }
    traffic.flow(&mut rng);
    cluster.finish_with(&topic, &traffic.stop());
}

#[test]
fn a_rolling_restart_fails_no_send() {
    let settings = [
        MIN_ISR_2[0],
        ("ringmill.durability", "write"),
        ("auto.leader.rebalance.enable", "true"),
        ("leader.imbalance.check.interval.seconds", "1"),
    ];
    let (mut cluster, mut rng) = (Cluster::start(&Cluster::COMBINED, &settings), seeded_rng());
    let topic = cluster.create_topic(&SPREAD, &[]);
    let traffic = Traffic::start(2, &cluster.servers(), &topic);
    for id in (1..=3).cycle().take(sized(3, 12)) {
        traffic.flow(&mut rng);
        cluster.stop(id);
        let has_left =
            |views: Vec<ringmill_tests::View>| views.iter().all(|view| !view.isr.contains(&id));
        assert!(
            cluster
                .brokers()
                .into_iter()
                .all(|other| has_left(cluster.connect(other).views(&topic)))
        );
        traffic.flow(&mut rng);
        cluster.restart(&[id]);
        cluster.until(&topic, "preferred leaders", |view| {
            view.isr.len() == 3 && view.leader == view.replicas[0]
        });
    }
    cluster.finish_with(&topic, &traffic.stop());
}

#[test]
fn each_voter_in_turn_loses_its_disk_after_the_metadata_log_was_trimmed() {
    let settings = [MIN_ISR_2[0], ("metadata.log.max.record.bytes.between.snapshots", "2000")];
    let (mut cluster, mut rng) = (Cluster::start(&Cluster::COMBINED, &settings), seeded_rng());
    let topic = cluster.create_topic(&SPREAD, &[]);
    let traffic = Traffic::start(2, &cluster.servers(), &topic);
    (0..10).for_each(|_| drop(cluster.create_topic(&[&[1]], &[])));
    let voters = |cluster: &Cluster| {
        Vec::from_iter(cluster.quorum().current_voters.iter().map(|it| it.replica_directory_id))
    };
    let founders = voters(&cluster);
    for id in 1..=3 {
        let log =
            fs::read(cluster.nodes[&id].setup.data_dir().join("ringmill-metadata/metadata.log"))
                .unwrap();
        let first_frame = u64::from_le_bytes(log[16..24].try_into().unwrap());
        assert!(first_frame > 1, "the log has not been trimmed");
        traffic.flow(&mut rng);
        cluster.wipe(id);
        wait_until("its vote", || !voters(&cluster).contains(&founders[id as usize - 1]));
        cluster.until_in_sync(&topic);
    }
    assert_eq!(voters(&cluster).len(), 3);
    cluster.finish_with(&topic, &traffic.stop());
}

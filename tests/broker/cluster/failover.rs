//! Who leads after a fault, and what becomes of each record.

use std::fs;

use kafka_protocol::messages::{
    ElectLeadersRequest, MetadataRequest, OffsetForLeaderEpochRequest,
    offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic},
};
use ringmill_tests::{Cluster, outcome, wait_for, wait_until};

use super::*;

fn values(cluster: &Cluster, leader: i32, topic: &Topic) -> Vec<String> {
    let (mut client, latest) = (cluster.connect(leader), topic.list_offsets([(0, -1)]));
    wait_until("a known end", || client.list_offset(10, &latest).is_ok());
    client.values(topic, 0)
}

#[test]
fn a_leader_that_dies_with_records_of_its_own_truncates_them_and_rejoins() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[("broker.session.timeout.ms", "60000")]);
    let topic = cluster.create_topic(&[&[3, 1, 2]], &[]);
    let mut leader = cluster.connect(3);
    assert_eq!(write(&mut leader, &topic, "shared"), Ok(0));
    // The quorum is paused too, so the ISR stays as it is.
    cluster.while_paused(&[1, 2], |cluster| {
        // The first may go out to a fetch that was waiting. No other fetch follows.
        assert_eq!(write_to_leader(&mut leader, &topic, "perhaps"), Ok(1));
        assert_eq!(write_to_leader(&mut leader, &topic, "lonely"), Ok(2));
        assert_eq!(leader.values(&topic, 0), ["shared"], "no consumer sees them");
        cluster.kill(3);
    });
    let view = cluster.until(&topic, "a new leader", |view| view.leader != 3).remove(0);
    assert_eq!((view.leader, view.isr, view.leader_epoch), (1, vec![1, 2], 1));
    let new_start = write(&mut cluster.connect(1), &topic, "new").unwrap();
    assert!(new_start <= 2);

    cluster.restart(&[3]);
    let views = cluster.until_in_sync(&topic);
    cluster.process(3).wait_for_line(&format!("(end 3 -> {new_start})"));
    assert!(!values(&cluster, 1, &topic).contains(&"lonely".to_owned()));

    let end_of = |epoch| {
        let partition = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
        let asked = OffsetForLeaderTopic::default()
            .with_topic(topic.name.clone())
            .with_partitions(vec![partition]);
        let request = OffsetForLeaderEpochRequest::default().with_topics(vec![asked]);
        let end = cluster.connect(1).call(4, &request).topics.remove(0).partitions.remove(0);
        outcome(end.error_code, (end.leader_epoch, end.end_offset))
    };
    assert_eq!([0, 1, 2].map(end_of), [Ok((0, new_start)), Ok((1, new_start + 1)), Ok((-1, -1))]);
    cluster.assert_equal_after_shutdown(&topic, &views);
}

#[test]
fn with_dedicated_controllers_the_last_broker_serves_every_partition() {
    let roles = ["broker", "broker", "broker", "controller", "controller", "controller"];
    let mut cluster = Cluster::start(&roles, &[]);
    let topic = cluster.create_topic(&SPREAD, &[]);
    for (partition, replicas) in (0..).zip(SPREAD) {
        assert_eq!(
            cluster.connect(replicas[0]).produce(&topic, partition, batches::plain(["a"])),
            Ok(0)
        );
    }
    [cluster.quorum().leader_id.0, 1, 2].into_iter().for_each(|id| cluster.kill(id));
    cluster.until(&topic, "one broker", |view| view.leader == 3 && view.isr == [3]);
    let mut last = cluster.connect(3);
    for partition in 0..6 {
        assert_eq!(last.produce(&topic, partition, batches::plain(["b"])), Ok(1));
        assert_eq!(last.values(&topic, partition), ["a", "b"]);
    }
    assert_eq!(last.call(12, &MetadataRequest::default()).brokers.len(), 1);
}

#[test]
fn below_the_minimum_nothing_is_committed_and_an_eligible_replica_can_take_over() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[MIN_ISR_2[0], SHORT_SESSION]);
    let topic = cluster.create_topic(&[&[1, 2, 3]], &[]);
    let mut leader = cluster.connect(1);
    assert_eq!(write(&mut leader, &topic, "safe"), Ok(0));
    cluster.kill(3);
    cluster.until(&topic, "two replicas", |view| view.isr == [1, 2]);
    assert_eq!(write(&mut leader, &topic, "on two"), Ok(1));
    cluster.kill(2);
    cluster.until(&topic, "one replica", |view| view.isr == [1] && view.elr == [2]);
    assert_eq!(write(&mut leader, &topic, "refused"), Err(ResponseError::NotEnoughReplicas));
    assert_eq!(write_to_leader(&mut leader, &topic, "unseen"), Ok(2));
    assert_eq!(leader.values(&topic, 0), ["safe", "on two"]);

    // Its high watermark outlives it, though no follower is there to raise it again.
    cluster.stop(1);
    cluster.restart(&[1]);
    cluster.until(&topic, "a lone leader", |view| view.leader == 1);
    assert_eq!(batches::records(&cluster.connect(1).fetch(&topic, 0, 0).unwrap()).len(), 2);

    cluster.wipe(1);
    cluster.restart(&[3]);
    cluster.until(&topic, "no leader", |view| view.leader == -1 && view.elr == [2]);
    cluster.restart(&[2]);
    assert_eq!(cluster.until_in_sync(&topic)[0].leader, 2);
    assert_eq!(values(&cluster, 2, &topic), ["safe", "on two"]);
}

#[test]
fn only_an_unclean_election_gives_up_the_last_replica_in_sync() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[SHORT_SESSION]);
    let [by_hand, by_setting] = [(); 2].map(|()| cluster.create_topic(&[&[1, 2]], &[]));
    let both = [&by_hand, &by_setting];
    both.iter().for_each(|topic| assert_eq!(write(&mut cluster.connect(1), topic, "kept"), Ok(0)));
    cluster.kill(2);
    both.iter().for_each(|topic| assert_eq!(write(&mut cluster.connect(1), topic, "lost"), Ok(1)));
    cluster.kill(1);
    cluster.restart(&[2]);
    cluster.until(&by_hand, "no leader", |view| view.leader == -1);

    let key = "unclean.leader.election.enable";
    assert_eq!(cluster.configure((TOPIC, &by_setting.name), key, Some("true")), Ok(()));
    cluster.until(&by_setting, "an unclean election", |view| view.leader == 2);
    let request = ElectLeadersRequest::default().with_election_type(1).with_topic_partitions(None);
    let elected = cluster.any().call(2, &request).replica_election_results;
    assert_eq!(Vec::from_iter(elected.iter().map(|it| &it.topic)), [&by_hand.name]);

    both.iter().for_each(|topic| assert_eq!(write(&mut cluster.connect(2), topic, "new"), Ok(1)));
    cluster.restart(&[1]);
    let views = cluster.until_in_sync(&by_hand);
    assert_eq!(values(&cluster, 2, &by_hand), ["kept", "new"]);
    cluster.assert_equal_after_shutdown(&by_hand, &views);
}

#[test]
fn a_replica_whose_files_vanished_is_not_elected() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &MIN_ISR_2);
    for kept in [None, Some(""), Some("partition.metadata")] {
        let topic = cluster.create_topic(&[&[1, 2]], &[]);
        assert_eq!(write(&mut cluster.connect(1), &topic, "a"), Ok(0));
        cluster.stop(1);
        cluster.kill(2);
        let dir = cluster.nodes[&1].setup.data_dir().join(format!("{}-0", *topic.name));
        let files = fs::read_dir(&dir).unwrap().map(Result::unwrap);
        files
            .filter(|file| kept != file.file_name().to_str())
            .for_each(|it| fs::remove_file(it.path()).unwrap());
        if kept.is_none() {
            fs::remove_dir(dir).unwrap();
        }
        cluster.restart(&[1]);
        cluster.until(&topic, "no leader", |view| view.leader == -1 && view.elr == [2]);
        cluster.restart(&[2]);
        assert_eq!(cluster.until_in_sync(&topic)[0].leader, 2);
        assert_eq!(values(&cluster, 2, &topic), ["a"]);
    }
}

#[test]
fn a_follower_that_lags_leaves_the_isr_and_comes_back() {
    let settings = [("replica.lag.time.max.ms", "600"), ("broker.session.timeout.ms", "120000")];
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &settings);
    let topic = cluster.create_topic(&[&[1, 2, 3]], &[]);
    cluster.while_paused(&[3], |cluster| {
        let request = topic.produce([(0, batches::plain(["a"]))]).with_timeout_ms(1);
        assert_eq!(
            appended(&cluster.connect(1).call(PRODUCE, &request)),
            [Err(ResponseError::RequestTimedOut)]
        );
        assert_eq!(write(&mut cluster.connect(1), &topic, "b"), Ok(1));
        cluster.until(&topic, "a smaller ISR", |view| view.isr == [1, 2]);
    });
    cluster.until_in_sync(&topic);
}

#[test]
fn without_a_quorum_leaders_go_on_serving_and_stop_when_told() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[MIN_ISR_2[0], SHORT_SESSION]);
    let topic = cluster.create_topic(&[&[1, 2, 3]], &[]);
    cluster.kill(4);
    cluster.process(1).wait_for_line("waiting for an active controller");
    assert_eq!(write(&mut cluster.connect(1), &topic, "a"), Ok(0));
    assert_eq!(cluster.connect(1).values(&topic, 0), ["a"]);
    cluster.stop(1);

    // A broker cannot start without one, and keeps no client waiting for that.
    let starting = cluster.nodes[&1].setup.spawn();
    starting.wait_for_line("waiting for an active controller");
    assert!(cluster.connect(1).is_closed_unanswered());
    drop(starting);
    cluster.restart(&[4]);
    let leader = cluster.until(&topic, "a new leader", |view| view.leader != 1)[0].leader;
    assert_eq!(wait_for("a write", || write(&mut cluster.connect(leader), &topic, "b").ok()), 1);
}

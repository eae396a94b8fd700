//! Brokers and voters come and go while the cluster serves.

use kafka_protocol::messages::{
    AddRaftVoterRequest, AlterPartitionReassignmentsRequest, DescribeLogDirsRequest,
    ListPartitionReassignmentsRequest, RemoveRaftVoterRequest, UnregisterBrokerRequest,
    UnregisterControllerRequest,
    alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic},
};
use ringmill_tests::{Cluster, Setup, load::Traffic, outcome, seeded_rng, wait_for, wait_until};

use super::*;

/// `None` cancels.
pub fn reassign(
    cluster: &Cluster,
    topic: &Topic,
    partition: i32,
    target: Option<&[i32]>,
) -> Result<(), ResponseError> {
    let replicas = target.map(|ids| ids.iter().map(|&id| id.into()).collect());
    let partition =
        ReassignablePartition::default().with_partition_index(partition).with_replicas(replicas);
    let topic =
        ReassignableTopic::default().with_name(topic.name.clone()).with_partitions(vec![partition]);
    let response = cluster
        .any()
        .call(1, &AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]));
    outcome(response.responses[0].partitions[0].error_code, ())
}

fn is_moving(cluster: &Cluster) -> bool {
    !cluster
        .any()
        .call(0, &ListPartitionReassignmentsRequest::default().with_topics(None))
        .topics
        .is_empty()
}

/// The sizes of all replicas on a broker.
fn sizes(cluster: &Cluster, id: i32) -> Vec<i64> {
    let dir = cluster
        .connect(id)
        .call(4, &DescribeLogDirsRequest::default().with_topics(None))
        .results
        .remove(0);
    dir.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.partition_size).collect()
}

#[test]
fn a_new_broker_takes_over_from_one_that_is_then_unregistered() {
    let (mut cluster, mut rng) = (Cluster::start(&Cluster::DEDICATED, &MIN_ISR_2), seeded_rng());
    let topic = cluster.create_topic(&SPREAD, &[]);
    let traffic = Traffic::start(2, &cluster.servers(), &topic);
    traffic.flow(&mut rng);
    let new = cluster.add("broker");
    for (partition, replicas) in (0..).zip(SPREAD) {
        let target = Vec::from_iter(replicas.iter().map(|&id| if id == 1 { new } else { id }));
        assert_eq!(reassign(&cluster, &topic, partition, Some(&target)), Ok(()));
    }
    cluster.until(&topic, "the move", |view| !view.replicas.contains(&1));
    let dir = cluster.nodes[&1].setup.data_dir().join(format!("{}-5", *topic.name));
    wait_until("the old replicas to go", || !dir.exists() && sizes(&cluster, 1).is_empty());

    // There and back again, which the old replica's entries in the journal must not disturb.
    for target in [&[1, 2, 3][..], &[2, 3], &[new, 2, 3]] {
        traffic.flow(&mut rng);
        assert_eq!(reassign(&cluster, &topic, 0, Some(target)), Ok(()));
        wait_until("the move", || !is_moving(&cluster));
    }
    cluster.kill(new);
    cluster.restart(&[new]);
    cluster.stop(1);
    let unregister = UnregisterBrokerRequest::default().with_broker_id(1.into());
    let outcomes = [(); 2].map(|()| outcome(cluster.any().call(0, &unregister).error_code, ()));
    assert_eq!(outcomes, [Ok(()), Err(ResponseError::BrokerIdNotRegistered)]);
    assert_eq!(
        reassign(&cluster, &topic, 0, Some(&[1])),
        Err(ResponseError::InvalidReplicaAssignment)
    );
    traffic.flow(&mut rng);
    cluster.finish_with(&topic, &traffic.stop());
}

#[test]
fn either_throttle_holds_a_move_back_until_it_is_lifted() {
    const BATCH_BYTES: usize = 600_000;
    let cluster = Cluster::start(&Cluster::DEDICATED, &[]);
    let topic = cluster.create_topic(&[&[1]], &[]);
    for number in 0..5 {
        cluster
            .connect(1)
            .produce(&topic, 0, batches::plain([batches::noise(number, BATCH_BYTES)]))
            .unwrap();
    }
    for (side, replica, target) in [("leader", "0:1", 2), ("follower", "0:3", 3)] {
        let [rate, replicas] =
            ["rate", "replicas"].map(|key| format!("{side}.replication.throttled.{key}"));
        assert_eq!(cluster.configure((BROKER, ""), &rate, Some("1000")), Ok(()));
        assert_eq!(cluster.configure((TOPIC, &topic.name), &replicas, Some(replica)), Ok(()));
        assert_eq!(reassign(&cluster, &topic, 0, Some(&[1, target])), Ok(()));
        let first =
            wait_for("the first batch", || sizes(&cluster, target).pop().filter(|&size| size > 0));
        assert_eq!(write(&mut cluster.connect(1), &topic, "in sync").map(drop), Ok(()));
        assert!(cluster.connect(1).is_silent() && is_moving(&cluster));
        assert!(sizes(&cluster, target) == [first] && first < 2 * BATCH_BYTES as i64);
        assert_eq!(cluster.configure((BROKER, ""), &rate, None), Ok(()));
        wait_until("the move", || !is_moving(&cluster));
        assert_eq!(sizes(&cluster, target), sizes(&cluster, 1));
    }
    assert_eq!(reassign(&cluster, &topic, 0, None), Err(ResponseError::NoReassignmentInProgress));
}

#[test]
fn a_new_voter_takes_the_place_of_an_old_one() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[]);
    let new = cluster.add("controller");
    let observer = wait_for("an observer", || cluster.quorum().observers.pop());
    let add = AddRaftVoterRequest::default()
        .with_cluster_id(None)
        .with_voter_id(new)
        .with_voter_directory_id(observer.replica_directory_id);
    let elsewhere = add.clone().with_cluster_id(Some("other".into()));
    assert_eq!(
        outcome(cluster.any().call(0, &elsewhere).error_code, ()),
        Err(ResponseError::InconsistentClusterId)
    );
    wait_until("it to catch up", || cluster.any().call(1, &add).error_code == 0);

    let old = cluster.quorum().current_voters.into_iter().find(|it| it.replica_id.0 == 3).unwrap();
    let remove = RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_id(3);
    let removed = cluster.any().call(0, &remove.with_voter_directory_id(old.replica_directory_id));
    assert_eq!(outcome(removed.error_code, ()), Ok(()));
    // Of the three founders one is left, so the new voter's vote counts.
    [3, 2].into_iter().for_each(|id| cluster.kill(id));
    let topic = cluster.create_topic(&[&[1]], &[]);
    assert_eq!(write(&mut cluster.connect(1), &topic, "a"), Ok(0));

    let unregister = |id| {
        let request = UnregisterControllerRequest::default().with_controller_id(id);
        outcome(cluster.connect(1).call(0, &request).error_code, ())
    };
    assert_eq!(unregister(2), Err(ResponseError::InvalidRequest), "it is a voter");
    assert_eq!([3, 3].map(unregister), [Ok(()), Err(ResponseError::ControllerIdNotRegistered)]);
}

#[test]
fn a_stray_node_and_a_second_process_with_one_id_are_refused() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[]);
    let refusal = |setup: Setup| {
        let mut process = setup.spawn();
        assert!(!process.wait_until_ready().expect_err("it started").success());
        process.log().pop().unwrap()
    };
    let elsewhere = Setup::new().set("node.id", 3);
    let moved = |cluster: &Cluster| {
        let setup = cluster.nodes[&3].setup.clone().set("log.dirs", elsewhere.data_dir().display());
        setup.set("listeners", format!("PLAINTEXT://{}", elsewhere.address()))
    };
    let twin = moved(&cluster).set("initial.broker.registration.timeout.ms", 300);
    assert!(refusal(twin).contains("another process is registered as broker 3"));

    std::fs::remove_dir_all(elsewhere.data_dir()).unwrap();
    elsewhere.start().stop();
    cluster.stop(3);
    assert!(refusal(moved(&cluster)).contains("belongs to cluster"));
}

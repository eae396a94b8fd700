//! What is created, grown and deleted, and what is refused with which code.

use super::*;

fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

fn assigned(assignments: &[(i32, &[i32])]) -> NewTopic {
    let assignments = assignments.iter().map(|&(index, ids)| (index, brokers(ids))).collect();
    NewTopic { assignments, replication_factor: -1, ..topic("placed", -1) }
}

#[test]
fn a_topic_is_created_grown_and_deleted_across_restarts() {
    let mut node = Node::started(1);
    let configs = BTreeMap::from([("segment.ms".to_owned(), "5".to_owned())]);
    let created =
        node.create([NewTopic { configs: configs.clone().into_iter().collect(), ..topic("a", 2) }]);
    let created = created[0].clone().unwrap();
    let partition = &created.partitions[1];
    assert_eq!((partition.leader, &partition.isr), (Some(BrokerId(1)), &brokers(&[1])));
    assert_eq!(created.configs, configs);
    node.restart();
    let kept = node.image().topic_by_id(created.id).unwrap().clone();
    assert_eq!((&kept.name, &kept.configs), (&created.name, &configs));
    let partition = &kept.partitions[1];
    // It would lead once it had reported its log, and this node has none.
    assert_eq!((&partition.elr, partition.slot), (&brokers(&[1]), created.partitions[1].slot));
    assert!(partition.leader_epoch > created.partitions[1].leader_epoch);

    assert_eq!(errors(node.grow([growth("a", 5)])), "ok");
    node.restart();
    assert_eq!(node.topics(), ["a:5"]);

    assert_eq!(node.delete([TopicRef::Id(created.id)]), [Ok((created.id, "a".to_owned()))]);
    node.restart();
    assert!(node.topics().is_empty() && node.image().was_deleted(created.id));
    let again = node.create([topic("a", 1)])[0].clone().unwrap();
    assert!(again.id != created.id && !node.image().was_deleted(again.id));
}

#[test]
fn names_follow_kafkas_rules() {
    let node = Node::started(1);
    for name in ["", ".", "..", "a/b", "../a", "a b", "a\0", "é", &"x".repeat(250)] {
        assert_eq!(errors(node.create([topic(name, 1)])), "InvalidTopicException", "{name:?}");
    }
    for name in ["...", "-", "aZ09.-_", &"x".repeat(249)] {
        assert_eq!(errors(node.create([topic(name, 1)])), "ok", "{name:?}");
    }
    assert_eq!(errors(node.create([topic("__cluster_metadata", 1)])), "InvalidRequest");
}

#[test]
fn a_name_and_those_that_collide_with_it_are_taken_until_it_is_deleted() {
    let node = Node::started(1);
    let outcomes = node.create(["a.b", "a.b", "a_b", "a-b", "A.b"].map(|name| topic(name, 1)));
    assert_eq!(errors(outcomes), "ok TopicAlreadyExists InvalidTopicException ok ok");
    let outcomes = node.delete([named("a_b"), named("a.b"), TopicRef::Id(UniqueId([9; 16]))]);
    assert_eq!(errors(outcomes), "UnknownTopicOrPartition ok UnknownTopicId");
    assert_eq!(errors(node.create([topic("a_b", 1)])), "ok");
}

#[test]
fn counts_and_assignments_are_checked() {
    let node = Node::started(1);
    let replicated = |replication_factor| NewTopic { replication_factor, ..topic("a", 1) };
    for (new, error) in [
        (topic("a", 0), "InvalidPartitions"),
        (topic("a", i32::MIN), "InvalidPartitions"),
        (replicated(0), "InvalidReplicationFactor"),
        (replicated(2), "InvalidReplicationFactor"),
        (NewTopic { partitions: 1, ..assigned(&[(0, &[1])]) }, "InvalidRequest"),
        (NewTopic { replication_factor: 1, ..assigned(&[(0, &[1])]) }, "InvalidRequest"),
        (assigned(&[(0, &[])]), "InvalidReplicaAssignment"),
        (assigned(&[(0, &[2])]), "InvalidReplicaAssignment"),
        (assigned(&[(0, &[1, 1])]), "InvalidReplicaAssignment"),
        (assigned(&[(1, &[1])]), "InvalidReplicaAssignment"),
        (assigned(&[(0, &[1]), (0, &[1])]), "InvalidReplicaAssignment"),
        (assigned(&[(1, &[1]), (0, &[1])]), "ok"),
    ] {
        assert_eq!(errors(node.create([new.clone()])), error, "{new:?}");
    }
    let placed = |count, assignments: &[&[i32]]| NewPartitions {
        assignments: Some(assignments.iter().map(|ids| brokers(ids)).collect()),
        ..growth("placed", count)
    };
    for (new, error) in [
        (growth("nope", 3), "UnknownTopicOrPartition"),
        (growth("placed", 2), "InvalidPartitions"),
        (growth("placed", -1), "InvalidPartitions"),
        (placed(4, &[&[1]]), "InvalidReplicaAssignment"),
        (placed(3, &[&[2]]), "InvalidReplicaAssignment"),
        (placed(3, &[&[1]]), "ok"),
    ] {
        assert_eq!(errors(node.grow([new.clone()])), error, "{new:?}");
    }
    assert_eq!(node.topics(), ["placed:3"]);
}

#[test]
fn a_request_for_too_many_partitions_is_refused_whole() {
    let node = Node::started(1);
    for count in [10_000, i32::MAX] {
        let outcomes = node.create([topic("a", 1), topic("b", count), topic("c", -count)]);
        assert_eq!(errors(outcomes), "PolicyViolation PolicyViolation PolicyViolation");
    }
    assert_eq!(errors(node.create([topic("a", 1), topic("b", 9_999)])), "ok ok");
    let outcomes = node.grow([growth("a", 2), growth("b", i32::MAX)]);
    assert_eq!(errors(outcomes), "PolicyViolation PolicyViolation");
    assert_eq!(node.topics(), ["a:1", "b:9999"]);
}

#[test]
fn the_cluster_holds_only_so_many_partitions() {
    let mut node = Node::new(1);
    node.config.max_partitions = 10;
    node.restart();
    let outcomes = node.create([topic("a", 6), topic("b", 5), topic("c", 4)]);
    assert_eq!(errors(outcomes), "ok PolicyViolation ok");
    assert_eq!(errors(node.grow([growth("c", 5)])), "PolicyViolation");
    node.delete([named("a")]);
    assert_eq!(errors(node.grow([growth("c", 10)])), "ok");

    node.config.max_partitions = 3;
    node.restart();
    assert_eq!(errors(node.create([topic("d", 1)])), "PolicyViolation");
    assert_eq!(node.topics(), ["c:10"]);
}

#[test]
fn partitions_spread_evenly_over_any_number_of_shards() {
    let mut node = Node::started(1);
    let assert_even = |node: &Node| {
        for shards in 1..=8 {
            let mut loads = vec![0; shards];
            for partition in node.image().topics().flat_map(|topic| &topic.partitions) {
                loads[partition.slot.number as usize % shards] += 1;
            }
            assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "{loads:?}");
        }
    };
    for index in 0..12 {
        node.create([topic(&index.to_string(), 1)]);
        assert_even(&node);
    }
    // With two shards, this empties one. New partitions must go there first.
    node.delete(["0", "2", "4", "6", "8", "10"].map(named));
    node.restart();
    node.create([topic("new", 4)]);
    node.grow([growth("1", 3)]);
    assert_even(&node);
}

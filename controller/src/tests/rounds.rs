//! Starting and stopping, and what a round writes and when it answers.

use futures_util::future::join_all;

use super::*;

#[test]
fn the_cluster_keeps_its_id_and_the_broker_registers_anew() {
    let mut node = Node::started(1);
    let cluster_id = node.image().cluster_id();
    assert!(![UniqueId::NONE, Node::started(2).image().cluster_id()].contains(&cluster_id));
    node.broker_port = 1234;
    node.rack = Some("r1".to_owned());
    node.config.cluster_id = Some(cluster_id);
    node.restart();
    let image = node.image();
    let [broker] = Vec::from_iter(image.brokers())[..] else { panic!("{image:?}") };
    assert_eq!((broker.endpoints[0].port, broker.rack.as_deref()), (1234, Some("r1")));
    assert_eq!(image.cluster_id(), cluster_id);
}

#[test]
fn requests_that_wait_together_share_a_sync_and_see_each_other() {
    let node = Node::started(1);
    let changes_for = |names: Vec<String>| {
        let before = node.simulation.disk_changes();
        let outcomes = node.ask(async move |handle| {
            join_all(names.iter().map(|it| handle.create_topics(vec![topic(it, 1)], false))).await
        });
        (node.simulation.disk_changes() - before, errors(outcomes.concat()))
    };
    let (for_one, _) = changes_for(vec!["alone".to_owned()]);
    let (for_many, outcomes) = changes_for((0..21).map(|it| (it % 20).to_string()).collect());
    assert_eq!(for_many, for_one);
    assert_eq!(outcomes, format!("{}TopicAlreadyExists", "ok ".repeat(20)));
}

#[test]
fn more_callers_than_the_queue_holds_are_all_answered() {
    let node = Node::started(1);
    let blocks =
        node.ask(async |handle| join_all((0..1000).map(|_| handle.allocate_producer_ids())).await);
    let mut firsts = Vec::from_iter(blocks.into_iter().map(|block| block.unwrap().start));
    firsts.sort();
    assert_eq!(firsts, Vec::from_iter((0..1_000_000).step_by(1000)));
}

#[test]
fn validations_and_refusals_write_nothing() {
    let node = Node::started(1);
    node.create([topic("a", 1)]);
    let before = (node.simulation.disk_changes(), node.image());
    let outcomes = node.ask(async |handle| {
        let created = handle.create_topics(vec![topic("b", 1), topic("a", 1)], true).await;
        [errors(created), errors(handle.create_partitions(vec![growth("a", 2)], true).await)]
    });
    assert_eq!(outcomes, ["ok TopicAlreadyExists", "ok"]);
    assert_eq!(errors(node.delete([named("b")])), "UnknownTopicOrPartition");
    assert_eq!((node.simulation.disk_changes(), node.image()), before);
}

#[test]
fn snapshots_keep_the_log_short_and_producer_ids_unique() {
    let mut node = Node::new(1);
    node.config.snapshot_threshold_bytes = 1000;
    node.restart();
    for round in 0..100 {
        assert_eq!(node.producer_ids(), round * 1000..(round + 1) * 1000);
        if round % 7 == 0 {
            node.restart();
        }
        node.settle();
        assert!(node.read(LOG).len() < 2000);
    }
}

#[test]
#[should_panic(expected = "no task is ready, no timer is set")]
fn an_idle_controller_has_nothing_scheduled() {
    let node = Node::started(1);
    node.create([topic("a", 1)]);
    node.simulation.run(std::future::pending::<()>());
}

#[test]
fn a_failed_disk_stops_the_controller_and_answers_nobody() {
    let node = Node::started(1);
    node.simulation.fail_after(0);
    let handle = node.handle.clone();
    assert_eq!(node.run(async move { handle.allocate_producer_ids().await }), None);
    assert!(matches!(node.take_failure(), Some(ControllerError::Disk(_))));
}

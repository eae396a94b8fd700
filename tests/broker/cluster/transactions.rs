//! Transactions through the loss of their coordinator and of their partitions' leaders.

use ringmill_tests::{
    Cluster,
    transactions::{Transactor, with_retries},
};

use super::{growth::reassign, *};

const FEW_PARTITIONS: [(&str, &str); 2] =
    [("offsets.topic.num.partitions", "3"), ("transaction.state.log.num.partitions", "3")];

/// Also gives its coordinator.
fn init(cluster: &Cluster, topic: &Topic) -> (i32, Transactor) {
    cluster
        .at_coordinator((1, &topic.name), |it| it.init_transactor(&topic.init_transactor(600_000)))
}

fn end(cluster: &Cluster, transactor: &Transactor, commits: bool) -> (i32, Transactor) {
    cluster.at_coordinator((1, &transactor.id), |client| client.end(transactor, commits))
}

#[test]
fn a_new_coordinator_sends_the_markers_that_the_old_one_could_not() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &FEW_PARTITIONS);
    let topic = cluster.create_topic(&[&[1], &[2], &[3]], &[]);
    let (coordinator, transactor) = init(&cluster, &topic);
    (1..=3).for_each(|id| cluster.connect(id).begin(&transactor, &topic, &[id - 1], "v"));
    let group = topic.group();
    cluster.at_coordinator((0, &group), |it| {
        it.commit_in_transaction(5, &transactor.commit_offset(&topic, 7))
    });
    let absent = coordinator % 3 + 1;
    cluster.kill(absent);
    let (_, next) = end(&cluster, &transactor, true);
    cluster.kill(coordinator);

    cluster.restart(&[absent]);
    assert_eq!(cluster.connect(absent).committed_values(&topic, absent - 1), ["v"]);
    let stable = topic.fetch_offset(&group).with_require_stable(true);
    assert_eq!(cluster.at_coordinator((0, &group), |it| it.committed(&stable)).1, 7);
    cluster.restart(&[coordinator]);
    assert_eq!(end(&cluster, &transactor, true).1, next, "a repeat");
    (1..=3).for_each(|id| assert_eq!(cluster.connect(id).committed_values(&topic, id - 1), ["v"]));
}

#[test]
fn open_and_aborted_transactions_and_pending_offsets_survive_moves_and_restarts() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &FEW_PARTITIONS);
    let topic = cluster.create_topic(&[&[1, 2]], &[]);
    let (group, mut transactor) = (topic.group(), init(&cluster, &topic).1);
    for (value, commits) in [("aborted", Some(false)), ("committed", Some(true)), ("open", None)] {
        cluster.connect(1).begin(&transactor, &topic, &[0], value);
        let offset = transactor.commit_offset(&topic, value.len() as i64);
        cluster.at_coordinator((0, &group), |client| client.commit_in_transaction(5, &offset));
        transactor = commits.map_or(transactor.clone(), |it| end(&cluster, &transactor, it).1);
    }
    let assert_still_open = |cluster: &Cluster, leader| {
        assert_eq!(with_retries(|| cluster.connect(leader).last_stable(&topic, 0)), Ok(4));
        let (id, offset) =
            cluster.at_coordinator((0, &group), |it| it.committed(&topic.fetch_offset(&group)));
        let stable =
            cluster.connect(id).committed(&topic.fetch_offset(&group).with_require_stable(true));
        assert!(offset == "committed".len() as i64 && stable.is_err());
    };
    cluster.kill(1);
    assert_still_open(&cluster, 2);
    assert_eq!(reassign(&cluster, &topic, 0, Some(&[3])), Ok(()));
    cluster.until(&topic, "the move", |view| view.replicas == [3]);
    assert_still_open(&cluster, 3);
    cluster.stop(2);
    cluster.kill(3);
    cluster.restart(&[1, 2, 3]);
    assert_still_open(&cluster, 3);

    let more = transactor.produce(&topic, &[0], 1, "more");
    assert_eq!(cluster.connect(3).write_in_transaction(PRODUCE, &more), Ok(5));
    end(&cluster, &transactor, true);
    assert_eq!(cluster.connect(3).committed_values(&topic, 0), ["committed", "open", "more"]);
    let stable = topic.fetch_offset(&group).with_require_stable(true);
    assert_eq!(
        cluster.at_coordinator((0, &group), |it| it.committed(&stable)).1,
        "open".len() as i64
    );
}

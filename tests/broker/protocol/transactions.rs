//! Transactions in both protocols, and what consumers and groups see of them.

use kafka_protocol::ResponseError::{self, *};
use ringmill_tests::{
    BrokerUnderTest, Client, Topic, batches, outcome,
    requests::{FETCH, PRODUCE, TIMEOUT_MS, appended, fetched},
    transactions::{ORIGINAL_PRODUCE, Transactor, with_retries},
};

fn start() -> (BrokerUnderTest, Client, Topic, Transactor) {
    let (broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    let transactor =
        with_retries(|| client.init_transactor(&topic.init_transactor(600_000))).unwrap();
    (broker, client, topic, transactor)
}

fn add(client: &mut Client, transactor: &Transactor, topic: &Topic) -> Result<(), ResponseError> {
    with_retries(|| {
        let reply = client.call(3, &transactor.add(topic, &[0, 1]));
        outcome(
            reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code,
            (),
        )
    })
}

fn end_originally(
    client: &mut Client,
    transactor: &Transactor,
    commits: bool,
) -> Result<(), ResponseError> {
    with_retries(|| outcome(client.call(3, &transactor.end(commits)).error_code, ()))
}

#[test]
fn in_the_original_protocol_a_write_needs_its_partition_added_and_a_repeated_end_is_harmless() {
    let (_broker, mut client, topic, transactor) = start();
    for (sequence, commits) in (0..).zip([true, false, true]) {
        let request = transactor.produce(&topic, &[0, 1], sequence, &sequence.to_string());
        let refusals = [10, ORIGINAL_PRODUCE].map(|it| client.write_in_transaction(it, &request));
        assert_eq!(refusals, [Err(InvalidTxnState), Err(TransactionAbortable)]);
        assert_eq!(add(&mut client, &transactor, &topic), Ok(()));
        let offsets = [(); 2].map(|()| client.write_in_transaction(ORIGINAL_PRODUCE, &request));
        assert_eq!(offsets, [Ok(2 * i64::from(sequence)); 2]);
        let ends =
            [commits, commits, !commits].map(|it| end_originally(&mut client, &transactor, it));
        assert_eq!(ends, [Ok(()), Ok(()), Err(InvalidTxnState)]);
        assert_eq!(client.committed_values(&topic, 0), client.committed_values(&topic, 1));
    }
    assert_eq!(
        (client.committed_values(&topic, 1), client.end_offset(&topic, 1)),
        (vec!["0".into(), "2".into()], 6)
    );
}

#[test]
fn adding_an_unknown_partition_adds_none() {
    let (_broker, mut client, topic, transactor) = start();
    let mut results = client
        .call(3, &transactor.add(&topic, &[0, 2]))
        .results_by_topic_v3_and_below
        .remove(0)
        .results_by_partition;
    results.sort_by_key(|it| it.partition_index);
    let outcomes = Vec::from_iter(results.iter().map(|it| outcome(it.partition_error_code, ())));
    assert_eq!(outcomes, [Err(OperationNotAttempted), Err(UnknownTopicOrPartition)]);
    assert_eq!(end_originally(&mut client, &transactor, true), Err(InvalidTxnState));
}

#[test]
fn under_kip_890_the_broker_adds_partitions_and_each_end_fences_what_is_late() {
    let (_broker, mut client, topic, mut transactor) = start();
    for (value, commits) in [("a", true), ("b", false), ("c", true)] {
        client.begin(&transactor, &topic, &[0, 1], value);
        let next = with_retries(|| client.end(&transactor, commits)).unwrap();
        assert_eq!(
            (next.epoch, with_retries(|| client.end(&transactor, commits))),
            (transactor.epoch + 1, Ok(next.clone()))
        );
        client.committed_values(&topic, 0);
        let late = transactor.produce(&topic, &[0], 1, "late");
        assert_eq!(client.write_in_transaction(PRODUCE, &late), Err(InvalidProducerEpoch));
        transactor = next;
    }
    assert_eq!([0, 1].map(|it| client.committed_values(&topic, it)), [["a", "c"]; 2]);
}

#[test]
fn batches_in_flight_keep_their_order_while_the_first_is_vouched_for() {
    let (_broker, mut client, topic, transactor) = start();
    let sent = [0, 1, 2, 3, 4]
        .map(|it| (it, client.send(PRODUCE, &transactor.produce(&topic, &[0, 1], it, "v"))));
    for (sequence, pending) in sent {
        assert_eq!(appended(&client.receive(pending)), [Ok(sequence.into()); 2]);
    }
}

#[test]
fn an_open_transaction_hides_all_behind_it_until_its_marker_wakes_the_consumer() {
    let (broker, mut client, topic, transactor) = start();
    client.produce(&topic, 0, batches::plain(["before"])).unwrap();
    client.begin(&transactor, &topic, &[0], "inside");
    client.produce(&topic, 0, batches::plain([batches::noise(0, 5000)])).unwrap();
    assert_eq!((client.last_stable(&topic, 0), client.end_offset(&topic, 0)), (Ok(1), 3));
    let reply = client.call(FETCH, &topic.fetch([(0, 0)]).with_isolation_level(1));
    assert_eq!(
        (fetched(&reply), reply.responses[0].partitions[0].last_stable_offset),
        (vec![(0, Ok(vec![0]))], 1)
    );

    let mut consumer = broker.connect();
    let waiting = consumer
        .send(FETCH, &topic.long_poll([(0, 1)]).with_isolation_level(1).with_min_bytes(1000));
    assert!(consumer.is_silent());
    with_retries(|| client.end(&transactor, true)).unwrap();
    assert_eq!(fetched(&consumer.receive(waiting)), [(0, Ok(vec![1, 2, 3]))]);
}

#[test]
fn a_second_instance_aborts_the_firsts_transaction_and_fences_it() {
    let (_broker, mut client, topic, first) = start();
    client.begin(&first, &topic, &[0], "first");
    let second =
        with_retries(|| client.init_transactor(&topic.init_transactor(TIMEOUT_MS))).unwrap();
    assert!(second.producer_id == first.producer_id && second.epoch > first.epoch);
    for (partition, sequence) in [(0, 1), (1, 0)] {
        let late = first.produce(&topic, &[partition], sequence, "late");
        assert_eq!(client.write_in_transaction(PRODUCE, &late), Err(InvalidProducerEpoch));
    }
    assert_eq!(client.end(&first, true), Err(ProducerFenced));
    assert_eq!(client.call(1, &first.end(true)).error_code, InvalidProducerEpoch.code());
    client.begin(&second, &topic, &[0], "second");
    with_retries(|| client.end(&second, true)).unwrap();
    assert_eq!(client.committed_values(&topic, 0), ["second"]);
}

#[test]
fn an_abandoned_transaction_times_out_and_frees_readers() {
    let (_broker, mut client, topic, _) = start();
    assert_eq!(
        client.init_transactor(&topic.init_transactor(900_001)),
        Err(InvalidTransactionTimeout)
    );
    let transactor = with_retries(|| client.init_transactor(&topic.init_transactor(2000))).unwrap();
    client.begin(&transactor, &topic, &[0], "abandoned");
    client.produce(&topic, 0, batches::plain(["other"])).unwrap();
    assert_eq!(client.committed_values(&topic, 0), ["other"]);
    assert_eq!(with_retries(|| client.end(&transactor, true)), Err(InvalidTxnState));
}

#[test]
fn offsets_count_from_their_commit_and_the_later_record_wins() {
    let (_broker, mut client, topic, mut transactor) = start();
    client.await_group(&topic);
    let (group, unadded) = (topic.group(), transactor.commit_offset(&topic, 1));
    let (any, stable) =
        (topic.fetch_offset(&group), topic.fetch_offset(&group).with_require_stable(true));
    assert_eq!(with_retries(|| client.commit_in_transaction(3, &unadded)), Err(InvalidTxnState));
    for (offset, commits, plain_after, expected) in
        [(5, true, None, 5), (6, false, None, 5), (7, true, Some(8), 8)]
    {
        let before = client.committed(&any);
        assert_eq!(
            with_retries(
                || client.commit_in_transaction(5, &transactor.commit_offset(&topic, offset))
            ),
            Ok(())
        );
        assert_eq!(
            (client.committed(&any), client.committed(&stable)),
            (before, Err(UnstableOffsetCommit))
        );
        plain_after.into_iter().for_each(|it| client.commit(&topic.commit(&group, it)).unwrap());
        transactor = with_retries(|| client.end(&transactor, commits)).unwrap();
        assert_eq!(with_retries(|| client.committed(&stable)), Ok(expected));
    }
    let from_a_zombie = transactor
        .commit_offset(&topic, 9)
        .with_member_id("gone".into())
        .with_generation_id_or_member_epoch(3);
    assert_eq!(
        with_retries(|| client.commit_in_transaction(5, &from_a_zombie)),
        Err(UnknownMemberId)
    );
}

#[test]
fn a_transaction_ends_though_one_of_its_topics_is_deleted() {
    let (_broker, mut client, topic, transactor) = start();
    let doomed = client.create_topic(1);
    [&topic, &doomed].into_iter().for_each(|it| client.begin(&transactor, it, &[0], "a"));
    client.delete_topic(&doomed);
    let next = with_retries(|| client.end(&transactor, true)).unwrap();
    client.begin(&next, &topic, &[0], "b");
    with_retries(|| client.end(&next, true)).unwrap();
    assert_eq!(client.committed_values(&topic, 0), ["a", "b"]);
}

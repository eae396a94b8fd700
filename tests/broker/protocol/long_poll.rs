//! Fetches that wait, and what wakes them.

use std::time::{Duration, Instant};

use ringmill_tests::{
    BrokerUnderTest,
    batches::{noise, plain},
    requests::{FETCH, PRODUCE, appended, fetched},
};

#[test]
fn data_on_either_shard_wakes_a_fetch() {
    let (broker, mut producer) = BrokerUnderTest::start();
    let topic = producer.create_topic(2);
    let mut consumer = broker.connect();
    for (partition, ends, expected) in
        [(0, [0, 0], [vec![0], vec![]]), (1, [1, 0], [vec![], vec![0]])]
    {
        let parked = consumer.send(FETCH, &topic.long_poll((0..).zip(ends)));
        assert!(consumer.is_silent());
        producer.produce(&topic, partition, plain(["v"])).unwrap();
        let expected: Vec<_> = (0..).zip(expected.map(Ok)).collect();
        assert_eq!(fetched(&consumer.receive(parked)), expected);
    }
}

#[test]
fn no_wake_up_is_lost_when_a_fetch_and_a_produce_race() {
    let (broker, mut producer) = BrokerUnderTest::start();
    let topic = producer.create_topic(2);
    let (mut consumer, mut ends) = (broker.connect(), [0, 0]);
    for round in 0..300 {
        let partition = round % 3 % 2;
        let request = topic.produce([(partition as i32, plain(["v"]))]);
        let produce = producer.send(PRODUCE, &request);
        let partitions = fetched(&consumer.call(FETCH, &topic.long_poll((0..).zip(ends))));
        assert_eq!(partitions[partition].1, Ok(vec![ends[partition]]));
        assert_eq!(appended(&producer.receive(produce)), [Ok(ends[partition])]);
        ends[partition] += 1;
    }
}

#[test]
fn one_batch_wakes_every_waiting_fetch() {
    let (broker, mut producer) = BrokerUnderTest::start();
    let topic = producer.create_topic(1);
    let park = |_| {
        let mut consumer = broker.connect();
        (consumer.send(FETCH, &topic.long_poll([(0, 0)])), consumer)
    };
    let mut parked: Vec<_> = (0..20).map(park).collect();
    assert!(parked[19].1.is_silent());
    // Those that left must not keep the others from waking.
    parked.drain(..5);
    producer.produce(&topic, 0, plain(["v"])).unwrap();
    for (pending, mut consumer) in parked {
        assert_eq!(fetched(&consumer.receive(pending)), [(0, Ok(vec![0]))]);
    }
}

#[test]
fn min_bytes_counts_over_all_partitions() {
    let (broker, mut producer) = BrokerUnderTest::start();
    let (topic, batch) = (producer.create_topic(2), plain([noise(0, 1000)]));
    let mut consumer = broker.connect();
    let request = topic.long_poll([(0, 0), (1, 0)]).with_min_bytes(3 * batch.len() as i32);
    let parked = consumer.send(FETCH, &request);
    for partition in [0, 1, 0] {
        assert!(consumer.is_silent());
        producer.produce(&topic, partition, batch.clone()).unwrap();
    }
    assert_eq!(fetched(&consumer.receive(parked)), [(0, Ok(vec![0, 1])), (1, Ok(vec![0]))]);
}

#[test]
fn a_fetch_gives_what_it_has_when_its_time_is_up() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    client.produce(&topic, 1, plain(["v"])).unwrap();
    let request = topic.fetch([(0, 0), (1, 0)]).with_min_bytes(10_000).with_max_wait_ms(300);
    let start = Instant::now();
    assert_eq!(fetched(&client.call(FETCH, &request)), [(0, Ok(vec![])), (1, Ok(vec![0]))]);
    assert!(start.elapsed() >= Duration::from_millis(295), "{:?}", start.elapsed());
}

#[test]
fn a_fetch_that_needs_no_bytes_or_has_no_time_does_not_wait() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let request = client.create_topic(1).long_poll([(0, 0)]);
    let impatient = [
        request.clone().with_min_bytes(0),
        request.clone().with_min_bytes(-1),
        request.clone().with_max_wait_ms(0),
        request.with_max_wait_ms(-1),
    ];
    for request in impatient {
        assert_eq!(fetched(&client.call(FETCH, &request)), [(0, Ok(vec![]))]);
    }
}

#[test]
fn min_bytes_is_capped_by_max_bytes() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    client.produce(&topic, 0, plain([noise(0, 1000)])).unwrap();
    let request = topic.long_poll([(0, 0)]).with_min_bytes(1 << 20).with_max_bytes(500);
    assert_eq!(fetched(&client.call(FETCH, &request)), [(0, Ok(vec![0]))]);
}

#[test]
fn a_backlog_meets_min_bytes_though_whole_batches_fall_short_of_it() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    for _ in 0..3 {
        client.produce(&topic, 0, plain([noise(0, 1000)])).unwrap();
    }
    let request = topic.long_poll([(0, 0)]).with_min_bytes(2000).with_max_bytes(2000);
    assert_eq!(fetched(&client.call(FETCH, &request)), [(0, Ok(vec![0]))]);
}

#[test]
fn a_request_behind_a_waiting_fetch_waits_too() {
    let (broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    let parked = client.send(FETCH, &topic.long_poll([(0, 0)]));
    let behind = client.send(PRODUCE, &topic.produce([(0, plain(["second"]))]));
    assert!(client.is_silent());
    assert_eq!(broker.connect().produce(&topic, 0, plain(["first"])), Ok(0));
    assert_eq!(fetched(&client.receive(parked)), [(0, Ok(vec![0]))]);
    assert_eq!(appended(&client.receive(behind)), [Ok(1)]);
}

//! `quota`, and what quotas do to clients.

use kafka_protocol::{
    ResponseError::ThrottlingQuotaExceeded,
    messages::{CreateTopicsRequest, MetadataRequest},
};
use ringmill_tests::{
    Topic,
    batches::{noise, plain},
    frame,
    requests::{FETCH, PRODUCE, appended, fetched},
    wait_for,
};
use serde_json::json;

use super::*;

#[test]
fn quotas_are_set_listed_and_lifted_and_outlive_a_restart() {
    let setup = Setup::new();
    let (shell, broker) = Shell::with_broker(&setup);
    shell.run("quota set --user ada producer_byte_rate=100 consumer_byte_rate=200");
    shell.run("quota set --user-defaults --client app consumer_byte_rate=300");
    shell.run("quota unset --user ada producer_byte_rate");
    shell.fails("quota set --user ada producer_byte_rate=1MB", 2, "takes a number");
    shell.fails("quota set --user ada producer_byte_rate=0", 1, "above 0");
    shell.fails(
        "quota set --user ada producer_byte_rate=5 connection_creation_rate=5",
        1,
        "not connection_creation_rate",
    );
    shell.fails("quota set --ip-defaults connection_creation_rate=1.5", 1, "whole number");
    shell.run("quota set --user ada request_percentage=12.5");
    shell.run("quota set --ip ::ffff:192.0.2.7 connection_creation_rate=20");
    shell.run("quota unset --user bob request_percentage connection_creation_rate");
    broker.kill();

    let (shell, _broker) = Shell::with_broker(&setup);
    let expected = json!([
        {"user": "<default>", "client": "app", "ip": null, "key": "consumer_byte_rate", "value": 300},
        {"user": null, "client": null, "ip": "192.0.2.7", "key": "connection_creation_rate", "value": 20},
        {"user": "ada", "client": null, "ip": null, "key": "consumer_byte_rate", "value": 200},
        {"user": "ada", "client": null, "ip": null, "key": "request_percentage", "value": 12.5},
    ]);
    assert_eq!(shell.json("quota list"), expected);
}

#[test]
fn a_client_over_its_quota_is_told_to_pause_and_is_not_read() {
    let (shell, broker) = Shell::with_broker(&Setup::new());
    let [mut producer, mut consumer] = [(); 2].map(|()| broker.connect());
    let topic = producer.create_topic(1);
    shell.run("quota set --client test producer_byte_rate=1000 consumer_byte_rate=1000");

    // A new client has one second of credit, and at this rate a byte is a millisecond.
    let request = topic.produce([(0, plain([noise(0, 500_000)]))]);
    let reply = producer.call(PRODUCE, &request);
    assert_eq!(appended(&reply), [Ok(0)]);
    let debt_ms = frame(PRODUCE, 0, &request).len() as i32 - 4 - 1000;
    assert!((debt_ms - 9000..=debt_ms + 1).contains(&reply.throttle_time_ms), "{reply:?}");
    producer.send(PRODUCE, &request);
    assert!(producer.is_silent());
    shell.feed(&format!("produce --topic {}", topic.name.as_str()), "from another client id\n");

    let reply = consumer.call(FETCH, &topic.fetch([(0, 0)]));
    assert_eq!(fetched(&reply), [(0, Ok(vec![0]))]);
    assert!(reply.throttle_time_ms > 480_000, "{}", reply.throttle_time_ms);
    let reconnected = broker.connect().call(FETCH, &topic.fetch([(0, 0)]));
    assert!(reconnected.responses.is_empty() && reconnected.throttle_time_ms > 0);

    shell.run("quota unset --client test producer_byte_rate");
    assert!(producer.read_frame().is_some(), "the request that waited is answered");
    let reply = broker.connect().call(PRODUCE, &request);
    assert_eq!((appended(&reply), reply.throttle_time_ms), (vec![Ok(3)], 0));
}

#[test]
fn the_commands_wait_out_a_pause_that_is_longer_than_their_timeout() {
    let (shell, _broker) = Shell::with_broker(&Setup::new());
    shell.run("topic create --topic t");
    shell.run("quota set --client-defaults producer_byte_rate=10000");
    let lines = format!("{0}\n{0}\nlast\n", "x".repeat(20_000));
    let impatient = "--command-property request.timeout.ms=1500 --command-property retries=0";
    let serial = "--command-property max.in.flight.requests.per.connection=1 --acks 1";
    shell.feed(&format!("produce --topic t {impatient} {serial}"), &lines);
    assert_eq!(shell.run("consume --topic t --from-beginning -e"), lines);
}

#[test]
fn a_producer_that_connects_anew_for_each_request_is_held_to_its_quota() {
    let (shell, broker) = Shell::with_broker(&Setup::new());
    let topic = broker.connect().create_topic(1);
    shell.run("quota set --client test producer_byte_rate=100000");
    let request = topic.produce([(0, plain([noise(0, 50_000)]))]);
    let start = std::time::Instant::now();
    // One after the other, and then all at once. Each connection has one request.
    for offset in 0..3 {
        assert_eq!(appended(&broker.connect().call(PRODUCE, &request)), [Ok(offset)]);
    }
    let mut together = [(); 3].map(|()| broker.connect());
    let pending = together.each_mut().map(|client| client.send(PRODUCE, &request));
    for (client, pending) in together.iter_mut().zip(pending) {
        assert!(appended(&client.receive(pending))[0].is_ok());
    }
    // Five came before the last, and two of them on credit.
    assert!(start.elapsed().as_millis() >= 1500, "{:?}", start.elapsed());
}

#[test]
fn a_client_over_its_request_time_pauses_for_a_window_at_most() {
    let (shell, broker) = Shell::with_broker(&Setup::new().set("quota.window.size.seconds", 60));
    let [mut client, mut producer] = [(); 2].map(|()| broker.connect());
    let topic = client.create_topic(1);
    shell.run("quota set --client test request_percentage=0.0000001");
    let request = MetadataRequest::default();
    let pause_ms = wait_for("a pause", || {
        Some(client.call(12, &request).throttle_time_ms).filter(|&it| it > 0)
    });
    assert_eq!(pause_ms, 60_000);
    let waiting = client.send(12, &request);
    assert!(client.is_silent());
    let reply = producer.call(PRODUCE, &topic.produce([(0, plain(["v"]))]));
    assert_eq!((appended(&reply), reply.throttle_time_ms), (vec![Ok(0)], 60_000));

    shell.run("quota unset --client test request_percentage");
    assert_eq!(client.receive(waiting).throttle_time_ms, 0);
}

#[test]
fn changes_to_topics_over_the_quota_are_refused_or_for_older_clients_paid_for_afterwards() {
    let (shell, broker) = Shell::with_broker(&Setup::new());
    shell.run("quota set --client test controller_mutation_rate=0.1");
    let create = |version, request: CreateTopicsRequest| {
        let reply = broker.connect().call(version, &request);
        (reply.topics[0].error_code, reply.throttle_time_ms / 10_000)
    };
    let new = |partitions| Topic::unknown().create(partitions, &[]);
    // What creates nothing costs nothing.
    assert_eq!(create(7, new(50).with_validate_only(true)), (0, 0));
    let mut impossible = new(50);
    impossible.topics[0].replication_factor = 2;
    assert_ne!(create(7, impossible).0, 0);
    // It has a burst of 1.1 partitions, and each more takes ten seconds.
    assert_eq!(create(7, new(4)), (0, 0));
    assert_eq!(create(7, new(1)), (ThrottlingQuotaExceeded.code(), 2));
    assert_eq!(create(5, new(1)), (0, 3));
}

#[test]
fn the_commands_wait_until_their_quota_allows_a_change() {
    let (shell, _broker) = Shell::with_broker(&Setup::new().set("controller.quota.window.num", 1));
    shell.run("quota set --client-defaults controller_mutation_rate=4");
    let start = std::time::Instant::now();
    shell.run("topic create --topic t --partitions 8");
    shell.run("topic delete --topic t");
    assert!(start.elapsed().as_millis() >= 1000, "{:?}", start.elapsed());
}

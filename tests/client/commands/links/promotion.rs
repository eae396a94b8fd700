use std::sync::atomic::{AtomicBool, Ordering};

use kafka_protocol::messages::TopicName;
use ringmill_tests::{
    batches::{plain, sequenced},
    transactions::with_retries,
};

use super::*;

const PROMOTE: &str = "link promote --link l --quiet-period 0.2";

#[test]
fn a_promoted_topic_takes_writes_and_its_groups_carry_on() {
    let pair = Pair::start();
    let (source, here) = (&pair.source, &pair.here);
    ["a", "b"].iter().for_each(|it| _ = source.feed(&format!("produce --topic {it}"), "0\n1\n"));
    pair.create("");
    source.feed("produce --topic a", numbers(2..5));
    source.commit("g", "a", 3);
    let promoted = here.json(&format!("{PROMOTE} --topic a"));
    assert_eq!(column(&promoted["topics"], "missing_records"), json!([0]));
    here.feed("produce --topic a", "5");
    assert_eq!(here.run("consume --topic a --group g -e"), numbers(3..6));
    source.feed("produce --topic b", "2");
    until_copied(source, here, "b");
    assert_eq!(
        [here.mirror("a"), here.mirror("b")].map(|mut it| it["state"].take()),
        ["promoted", "mirroring"]
    );

    assert_eq!(column(&here.json(PROMOTE)["topics"], "topic"), json!(["b"]));
    here.run("link verify --link l");
    source.feed("produce --topic b", "from a producer that was forgotten");
    let (verdict, code) = here.verdict("link verify --link l");
    assert_eq!((column(&verdict["differences"], "name"), code), (json!(["b-0"]), 5));

    let differences = verdict["differences"].clone();
    here.feed("produce --topic b", numbers(3..9));
    let b = Topic { name: TopicName("b".into()), ..Topic::unknown() };
    pair.broker.connect().delete_records(&b, 7).unwrap();
    assert_eq!(here.verdict("link verify --link l").0["differences"], differences);
    assert_eq!(here.mirror("b")["promoted_at"], json!([3]));

    source.run("topic delete --topic b");
    let (verdict, code) = here.verdict("link verify --link l");
    assert_eq!((column(&verdict["differences"], "kind"), code), (json!(["topic"]), 5));

    pair.source_broker.kill();
    assert_eq!(here.run(PROMOTE), "No mirror was left to promote.\n");
    here.run("link delete --link l");
    here.run("config set --topic b retention.ms=-1");
    assert_eq!(here.run("consume --topic a --from-beginning -e"), numbers(0..6));
}

#[test]
fn a_promotion_is_refused_while_the_source_is_written_to_or_a_transaction_is_open() {
    let pair = Pair::start();
    let (mut there, here) = (pair.source_broker.connect(), &pair.here);
    let topic = there.create_topic(2);
    let name = topic.name.as_str();
    pair.create("");

    let stops = AtomicBool::new(false);
    let refusal = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            while !stops.load(Ordering::Relaxed) {
                there.produce(&topic, 1, plain(["v"])).unwrap();
            }
        });
        let refusal =
            here.output("link promote --link l --quiet-period 3 --timeout 0.1 --json", "");
        stops.store(true, Ordering::Relaxed);
        writer.join().unwrap();
        refusal
    });
    assert_failed(&refusal, 1, &format!("producers still write to {name}-1"));

    let transactor =
        with_retries(|| there.init_transactor(&topic.init_transactor(600_000))).unwrap();
    there.begin(&transactor, &topic, &[0], "open");
    until_copied(&pair.source, here, name);
    let named = format!("transactions are open in {name}-0 (transactional id \"{name}\")");
    here.fails(&format!("{PROMOTE} --timeout 1 --json"), 1, &named);
    assert_eq!(here.mirror(name)["state"], "mirroring");
    there.end(&transactor, true).unwrap();
    here.run(PROMOTE);
    assert_eq!(pair.broker.connect().committed_values(&pair.mirror(&topic), 0), ["open"]);
}

#[test]
fn force_aborts_what_is_open_and_says_what_is_missing() {
    let ours = setup();
    let pair = Pair::with(&setup(), &ours);
    let mut there = pair.source_broker.connect();
    let topic = there.create_topic(1);
    let name = topic.name.as_str();
    let mut transactor =
        with_retries(|| there.init_transactor(&topic.init_transactor(600_000))).unwrap();
    for (value, commits) in [("committed", true), ("aborted", false)] {
        there.begin(&transactor, &topic, &[0], value);
        transactor = there.end(&transactor, commits).unwrap();
    }
    there.begin(&transactor, &topic, &[0], "open");
    pair.create("");
    until_copied(&pair.source, &pair.here, name);
    let mirror = pair.mirror(&topic);
    assert_eq!(pair.broker.connect().last_stable(&mirror, 0), Ok(4));
    let Pair { here, source_broker, broker, .. } = pair;
    here.run("link pause --link l");
    there.produce(&topic, 0, plain(["lost", "too"])).unwrap();
    assert_eq!(here.mirror(name)["lag_records"], 2);
    source_broker.kill();

    here.fails(&format!("{PROMOTE} --timeout 0.5"), 3, "add --force");
    let promoted = &here.json("link promote --link l --force")["topics"][0];
    assert_eq!(promoted["aborted_producers"], json!([transactor.producer_id]));
    assert!(promoted["missing_seconds"].as_i64() > Some(0), "{promoted}");
    broker.kill();
    let (_, broker) = Shell::with_broker(&ours);
    here.feed(&format!("produce --topic {name}"), "new");
    assert_eq!(broker.connect().committed_values(&mirror, 0), ["committed", "new"]);
}

#[test]
fn a_new_producer_with_the_id_of_one_of_the_source_loses_nothing() {
    let ours = setup();
    let pair = Pair::with(&setup(), &ours);
    let mut there = pair.source_broker.connect();
    let (topic, producer) = (there.create_topic(2), there.init_producer());
    (0..2).for_each(|it| _ = there.produce(&topic, it, sequenced(producer, 0, 1)).unwrap());
    pair.create("");
    pair.here.run(PROMOTE);
    let (mirror, mut client) = (pair.mirror(&topic), pair.broker.connect());
    assert_eq!(client.init_producer(), producer);
    let write = |client: &mut ringmill_tests::Client, partition| {
        with_retries(|| client.produce(&mirror, partition, sequenced(producer, 0, 1)))
    };
    assert_eq!(write(&mut client, 0), Ok(1));

    pair.broker.kill();
    let (_, broker) = Shell::with_broker(&ours);
    let mut client = broker.connect();
    assert_eq!(write(&mut client, 0), Ok(1), "a retry is still recognised");
    assert_eq!(write(&mut client, 1), Ok(1));
    assert_eq!([0, 1].map(|it| client.end_offset(&mirror, it)), [2, 2]);
}

#[test]
fn force_asks_a_source_that_is_up_for_what_is_missing() {
    let pair = Pair::start();
    let Pair { source, here, .. } = &pair;
    source.feed("produce --topic t", "0");
    pair.create("");
    until_copied(source, here, "t");
    here.run("link pause --link l");
    source.feed("produce --topic t", numbers(1..8));
    let missing = &here.json("link promote --link l --force")["topics"][0]["missing_records"];
    assert_eq!(missing, &json!(8 - here.records("t").len()));
}

#[test]
fn a_promoted_topic_that_is_deleted_comes_back_only_on_request() {
    let pair = Pair::start();
    let Pair { source, here, .. } = &pair;
    source.feed("produce --topic t", "old");
    pair.create("");
    here.run(&format!("{PROMOTE} --topic t"));
    here.run("topic delete --topic t");
    here.until_it_prints("link describe --link l", "it was promoted and deleted here");
    here.run("topic create --topic t");
    here.run("link verify --link l");
    here.run("topic delete --topic t");
    here.run("link alter --link l --topics .*");
    until_copied(source, here, "t");
}

//! What Ringmill's share groups do beyond Kafka's, and what they keep across a kill.

use std::{
    env,
    time::{Duration, Instant},
};

use kafka_protocol::ResponseError::{InvalidRecordState, ShareSessionLimitReached};
use ringmill_core::batch::{BatchBuilder, Codec};
use ringmill_tests::{
    Broker, Client, Setup, Topic, accept_loss, batches, now_ms, outcome, ringmill,
    shares::{ACCEPT, EARLIEST, REJECT, RELEASE, ShareMember},
    wait_until,
};

use crate::{monitoring::Http, protocol::shares::dead_letter_topic};

const DELAY_HEADER: (&str, &str) = ("ringmill.share.delay.header", "deliver-at");
const HOUR_MS: i64 = 3_600_000;

fn start(setup: &Setup, settings: &[(&str, &str)]) -> (Broker, Client, Topic) {
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    client.configure_group(&topic, &[&[EARLIEST], settings].concat());
    (broker, client, topic)
}

fn monitored() -> Setup {
    Setup::new().set("ringmill.http.listener", "127.0.0.1:0")
}

fn metric(broker: &Broker, name: &str) -> Option<f64> {
    Http::of(&broker.process).scrape().sum(&format!("ringmill_sharegroup_{name}"), "")
}

/// One record for each value of the header.
fn delayed(codec: Codec, times: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let (mut batch, now_ms) = (BatchBuilder::default(), now_ms());
    for time in times {
        batch.push(now_ms, None, Some(b"job"), &[(DELAY_HEADER.1.as_bytes(), Some(&time))]);
    }
    batch.finish(codec, None)
}

#[test]
fn each_redelivery_waits_twice_as_long_and_other_records_pass_meanwhile() {
    let (broker, mut client, topic) =
        start(&monitored(), &[("ringmill.share.redelivery.backoff.ms", "200")]);
    client.produce(&topic, 0, batches::plain(["poison"])).unwrap();
    let mut member = ShareMember::join(broker.connect(), &topic);
    member.take(1);
    for (count, backoff_ms) in [(2, 200), (3, 400)] {
        let released = Instant::now();
        member.acknowledge(&[(0..=0, RELEASE)]).unwrap();
        assert_eq!(member.take(1), [(0, count)]);
        assert!(released.elapsed() >= Duration::from_millis(backoff_ms));
    }
    client.configure_group(&topic, &[("ringmill.share.redelivery.backoff.ms", "600000")]);
    member.acknowledge(&[(0..=0, RELEASE)]).unwrap();
    client.produce(&topic, 0, batches::plain(["next"])).unwrap();
    assert_eq!(member.take(1), [(1, 1)]);
    let names = ["redeliveries_total", "waiting_records", "locked_records", "lag", "members"];
    assert_eq!(names.map(|name| metric(&broker, name).unwrap()), [2.0, 1.0, 1.0, 2.0, 1.0]);
}

#[test]
fn a_record_is_not_delivered_before_the_time_in_its_header_even_after_a_kill() {
    let setup = Setup::new();
    let (broker, mut client, topic) = start(&setup, &[DELAY_HEADER]);
    let mut member = ShareMember::join(broker.connect(), &topic);
    let (soon, late) = (now_ms() + 700, now_ms() + HOUR_MS);
    let times = [
        late.to_string().into(),
        soon.to_string().into(),
        "tomorrow".into(),
        late.to_be_bytes().into(),
    ];
    client.produce(&topic, 0, delayed(Codec::Lz4, times)).unwrap();
    assert_eq!(member.take(2), [(1, 1), (2, 1)]);
    assert!(now_ms() >= soon);
    member.acknowledge(&[(1..=1, ACCEPT), (2..=2, RELEASE)]).unwrap();

    broker.kill();
    let broker = setup.start();
    let mut member = ShareMember::join(broker.connect(), &topic);
    assert_eq!((member.take(1), member.poll(9)), (vec![(2, 2)], vec![]));
    broker.connect().configure_group(&topic, &[(DELAY_HEADER.0, "other")]);
    assert_eq!(member.take(2), [(0, 1), (3, 1)]);
}

#[test]
fn a_held_record_stalls_no_other_and_only_the_bound_on_waiting_ones_does() {
    let bound = ("ringmill.share.partition.max.waiting.records", "2");
    let settings = [("share.partition.max.record.locks", "100"), DELAY_HEADER, bound];
    let (broker, mut client, topic) = start(&Setup::new(), &settings);
    client.produce(&topic, 0, batches::plain(["job"; 300])).unwrap();
    let [mut holder, mut other] = [(); 2].map(|()| ShareMember::join(broker.connect(), &topic));
    holder.take(1);
    for first in [1, 100, 199] {
        assert_eq!((other.take(99).len(), other.poll(9)), (99, vec![]));
        other.acknowledge(&[(first..=first + 98, ACCEPT)]).unwrap();
    }
    assert_eq!(client.share_position(&topic), (0, 3));

    let late = (now_ms() + HOUR_MS).to_string().into_bytes();
    client.produce(&topic, 0, delayed(Codec::None, [late.clone(), late])).unwrap();
    client.produce(&topic, 0, batches::plain(["behind"])).unwrap();
    assert_eq!((other.take(2).len(), other.poll(9)), (2, vec![]));
    client.configure_group(&topic, &[(bound.0, "3")]);
    assert_eq!(other.take(1), [(302, 1)]);

    client.configure_group(&topic, &[bound]);
    client.produce(&topic, 0, batches::plain(["behind too"])).unwrap();
    assert_eq!(other.poll(9), []);
    client.delete_records(&topic, 302).unwrap();
    assert_eq!(other.take(1), [(303, 1)]);
}

#[test]
fn records_that_take_the_offsets_of_lost_ones_are_delivered() {
    let setup = Setup::new();
    let (broker, mut client, topic) = start(&setup, &[]);
    client.produce(&topic, 0, batches::plain(["lost"; 5])).unwrap();
    let mut member = ShareMember::join(broker.connect(), &topic);
    member.take(5);
    member.acknowledge(&[(0..=4, ACCEPT)]).unwrap();
    broker.stop();
    std::fs::remove_dir_all(setup.partition_dir(&topic.name, 0)).unwrap();

    let broker = setup.start();
    accept_loss(broker.address);
    let mut client = broker.connect();
    wait_until("a leader", || client.produce(&topic, 0, batches::plain(["new"; 8])) == Ok(0));
    let mut member = ShareMember::join(broker.connect(), &topic);
    assert_eq!(member.take(1), [(0, 1)]);
}

#[test]
fn a_record_stays_until_its_dead_letter_is_written() {
    let (setup, letters) = (monitored(), dead_letter_topic());
    let settings = [
        ("errors.deadletterqueue.topic.name", letters.name.as_str()),
        ("errors.deadletterqueue.copy.record.enable", "true"),
    ];
    let (broker, mut client, topic) = start(&setup, &settings);
    client.produce(&topic, 0, batches::plain(["x".repeat(2000), "small".into()])).unwrap();
    let mut member = ShareMember::join(broker.connect(), &topic);
    member.take(2);
    member.acknowledge(&[(0..=1, REJECT)]).unwrap();
    assert_eq!(metric(&broker, "pending_dead_letters"), Some(2.0));

    broker.kill();
    let broker = setup.start();
    let (mut client, mut member) = (broker.connect(), ShareMember::join(broker.connect(), &topic));
    assert_eq!((member.poll(9), client.share_position(&topic)), (vec![], (0, 2)));
    let settings = [("errors.deadletterqueue.group.enable", "true"), ("max.message.bytes", "1000")];
    let letters = client.create_topic_as(letters, 1, &settings);
    wait_until("the letter that fits", || client.share_position(&topic) == (0, 1));
    assert_eq!(client.values(&letters, 0), ["small"]);
    assert_eq!(metric(&broker, "dead_letters_total"), Some(1.0));
    broker.process.wait_for_line("larger than max.message.bytes");
}

#[test]
fn a_dead_letter_topic_is_created_on_request() {
    let setup = Setup::new().set("errors.deadletterqueue.auto.create.topics.enable", true);
    let letters = dead_letter_topic();
    let (broker, mut client, topic) =
        start(&setup, &[("errors.deadletterqueue.topic.name", &letters.name)]);
    client.produce(&topic, 0, batches::plain(["job"])).unwrap();
    let mut member = ShareMember::join(broker.connect(), &topic);
    member.take(1);
    member.acknowledge(&[(0..=0, REJECT)]).unwrap();
    wait_until("the letter", || client.share_position(&topic) == (1, 0));
    assert_eq!(client.end_offset(&letters, 0), 1);
}

#[test]
fn a_group_may_start_at_an_age_and_its_fetches_count_against_a_quota() {
    let (broker, mut client, topic) = start(&Setup::new(), &[]);
    client.configure_group(&topic, &[(EARLIEST.0, "by_duration:PT1H")]);
    let times = [now_ms() - 2 * HOUR_MS, now_ms() - HOUR_MS / 2];
    client.produce(&topic, 0, batches::timed(Codec::None, &times)).unwrap();
    let mut member = ShareMember::join(broker.connect(), &topic);
    assert_eq!(member.take(1), [(1, 1)]);

    let mut command = ringmill(&[]);
    command
        .args("quota set --client-defaults consumer_byte_rate=1000 --bootstrap-server".split(' '));
    assert!(command.arg(broker.address.to_string()).output().unwrap().status.success());
    client.produce(&topic, 0, batches::plain([batches::noise(0, 50_000)])).unwrap();
    wait_until("a pause", || {
        let request = member.fetching(1);
        member.client.call(2, &request).throttle_time_ms > 0
    });
}

#[test]
fn a_lock_expires_and_sessions_are_limited() {
    let setup = Setup::new().set("group.share.record.lock.duration.ms", 100);
    let (broker, mut client, topic) = start(&setup.set("group.share.max.share.sessions", 2), &[]);
    client.produce(&topic, 0, batches::plain(["job"])).unwrap();
    let [mut slow, mut other, mut third] =
        [(); 3].map(|()| ShareMember::join(broker.connect(), &topic));
    assert_eq!((slow.take(1), other.take(1)), (vec![(0, 1)], vec![(0, 2)]));
    assert_eq!(slow.acknowledge(&[(0..=0, ACCEPT)]), Err(InvalidRecordState));
    let opening = third.fetching(1);
    assert_eq!(
        outcome(third.client.call(2, &opening).error_code, ()),
        Err(ShareSessionLimitReached)
    );
    drop(slow);
    wait_until("a free session", || third.client.call(2, &opening).error_code == 0);
}

#[test]
fn a_backlog_on_the_disk_is_delivered_once_and_in_order() {
    let setup = Setup::new();
    let (broker, mut client, topic) = start(&setup, &[]);
    for batch in 0..60 {
        client
            .produce(&topic, 0, batches::plain((0..50).map(|it| batches::noise(batch + it, 1000))))
            .unwrap();
    }
    broker.stop();
    let broker = setup.start();
    let mut member = ShareMember::join(broker.connect(), &topic);
    for first in (0..3000).step_by(375) {
        assert_eq!(member.take(375), Vec::from_iter((first..first + 375).map(|it| (it, 1))));
        member.acknowledge(&[(first..=first + 374, ACCEPT)]).unwrap();
    }
    assert_eq!(broker.connect().share_position(&topic), (3000, 0));
}

#[test]
fn a_record_passes_many_that_are_delayed() {
    let is_full = env::var("RINGMILL_FULL").is_ok_and(|value| value == "1");
    let count: i64 = if is_full { 1_000_000 } else { 20_000 };
    let (broker, mut client, topic) = start(&monitored(), &[DELAY_HEADER]);
    let (mut member, late) = (ShareMember::join(broker.connect(), &topic), now_ms() + HOUR_MS);
    for batch in 0..count / 1000 {
        let times = (0..1000).map(|it| (late + it * 1000 + batch).to_string().into());
        client.produce(&topic, 0, delayed(Codec::None, times)).unwrap();
    }
    client.produce(&topic, 0, batches::plain(["now"])).unwrap();

    assert_eq!(member.take(1), [(count, 1)]);
    member.acknowledge(&[(count..=count, ACCEPT)]).unwrap();
    assert_eq!(metric(&broker, "waiting_records"), Some(count as f64));
}

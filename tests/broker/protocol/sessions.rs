//! Incremental fetch sessions.

use kafka_protocol::{
    ResponseError::{self, *},
    messages::{FetchRequest, fetch_request::ForgottenTopic},
};
use ringmill_tests::{
    BrokerUnderTest, Client, Topic,
    batches::{noise, plain},
    outcome,
    requests::{BY_NAME, FETCH, fetched},
};

type Listed = Vec<(i32, Result<Vec<i64>, ResponseError>)>;

pub struct Session {
    version: i16,
    id: i32,
    next_epoch: i32,
}

impl Session {
    /// Opens a session on empty partitions, from offset 0.
    pub fn open(client: &mut Client, version: i16, topic: &Topic, partitions: i32) -> Session {
        let request = topic.fetch((0..partitions).map(|index| (index, 0))).with_session_epoch(0);
        let reply = client.call(version, &request);
        let all: Listed = (0..partitions).map(|index| (index, Ok(vec![]))).collect();
        assert_eq!(fetched(&reply), all);
        assert_ne!(reply.session_id, 0);
        Session { version, id: reply.session_id, next_epoch: 1 }
    }

    pub fn next(&mut self, changes: FetchRequest) -> FetchRequest {
        self.next_epoch += 1;
        changes.with_session_id(self.id).with_session_epoch(self.next_epoch - 1)
    }

    #[track_caller]
    pub fn fetch(&mut self, client: &mut Client, changes: FetchRequest) -> Listed {
        let reply = client.call(self.version, &self.next(changes));
        assert_eq!(outcome(reply.error_code, reply.session_id), Ok(self.id));
        fetched(&reply)
    }
}

fn unchanged() -> FetchRequest {
    FetchRequest::default()
}

#[track_caller]
fn refusal(client: &mut Client, version: i16, id: i32, epoch: i32) -> ResponseError {
    let reply = client.call(version, &unchanged().with_session_id(id).with_session_epoch(epoch));
    assert_eq!((reply.session_id, reply.responses.len()), (0, 0));
    outcome(reply.error_code, ()).unwrap_err()
}

#[test]
fn an_incremental_reply_lists_only_partitions_with_news() {
    let (_broker, mut client) = BrokerUnderTest::start();
    for version in [7, BY_NAME, FETCH] {
        let topic = client.create_topic(4);
        let mut session = Session::open(&mut client, version, &topic, 4);
        assert_eq!(session.fetch(&mut client, unchanged()), []);
        for partition in [1, 2] {
            client.produce(&topic, partition, plain(["v"])).unwrap();
            // Until the client moves its offset, it gets the same data again.
            for _ in 0..2 {
                assert_eq!(session.fetch(&mut client, unchanged()), [(partition, Ok(vec![0]))]);
            }
            assert_eq!(session.fetch(&mut client, topic.fetch([(partition, 1)])), []);
        }
        assert_eq!(session.fetch(&mut client, topic.fetch([(1, 0)])), [(1, Ok(vec![0]))]);
    }
}

#[test]
fn a_new_high_watermark_is_news_even_without_data() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    let mut session = Session::open(&mut client, FETCH, &topic, 2);
    client.produce(&topic, 1, plain(["v"])).unwrap();
    assert_eq!(session.fetch(&mut client, topic.fetch([(1, 1)])), [(1, Ok(vec![]))]);
    assert_eq!(session.fetch(&mut client, unchanged()), []);
}

#[test]
fn an_error_is_listed_until_it_is_mended() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    let mut session = Session::open(&mut client, FETCH, &topic, 2);
    assert_eq!(session.fetch(&mut client, topic.fetch([(1, 9)])), [(1, Err(OffsetOutOfRange))]);
    assert_eq!(session.fetch(&mut client, unchanged()), [(1, Err(OffsetOutOfRange))]);
    assert_eq!(session.fetch(&mut client, topic.fetch([(1, 0)])), [(1, Ok(vec![]))]);
    assert_eq!(session.fetch(&mut client, unchanged()), []);
}

#[test]
fn partitions_are_added_and_forgotten() {
    let (_broker, mut client) = BrokerUnderTest::start();
    for version in [BY_NAME, FETCH] {
        let topic = client.create_topic(3);
        let mut session = Session::open(&mut client, version, &topic, 2);
        assert_eq!(session.fetch(&mut client, topic.fetch([(2, 0)])), [(2, Ok(vec![]))]);
        for partition in 0..3 {
            client.produce(&topic, partition, plain(["v"])).unwrap();
        }
        let forgotten = ForgottenTopic::default()
            .with_topic(topic.name.clone())
            .with_topic_id(topic.id)
            .with_partitions(vec![0, 1]);
        let request = unchanged().with_forgotten_topics_data(vec![forgotten]);
        assert_eq!(session.fetch(&mut client, request), [(2, Ok(vec![0]))]);
        assert_eq!(session.fetch(&mut client, unchanged()), [(2, Ok(vec![0]))]);
    }
}

#[test]
fn a_waiting_incremental_fetch_wakes_for_a_partition_that_it_did_not_name() {
    let (broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    let mut session = Session::open(&mut client, FETCH, &topic, 2);
    let mut changes = topic.long_poll([]).with_topics(vec![]);
    for partition in [1, 0] {
        let parked = client.send(FETCH, &session.next(changes));
        assert!(client.is_silent());
        broker.connect().produce(&topic, partition, plain(["v"])).unwrap();
        assert_eq!(fetched(&client.receive(parked)), [(partition, Ok(vec![0]))]);
        changes = topic.long_poll([(partition, 1)]);
    }
}

#[test]
fn partitions_take_turns_when_only_one_fits() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(4);
    let mut session = Session::open(&mut client, FETCH, &topic, 4);
    for partition in 0..4 {
        client.produce(&topic, partition, plain([noise(0, 1000)])).unwrap();
    }
    let served = [(); 8].map(|()| {
        let mut listed = session.fetch(&mut client, unchanged().with_max_bytes(10));
        listed.retain(|(_, offsets)| *offsets == Ok(vec![0]));
        assert_eq!(listed.len(), 1);
        listed[0].0
    });
    assert_eq!(served, [0, 1, 2, 3, 0, 1, 2, 3]);
}

#[test]
fn a_wrong_id_or_epoch_is_refused_and_spares_the_session() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    let mut session = Session::open(&mut client, FETCH, &topic, 1);
    assert_eq!(session.fetch(&mut client, unchanged()), []);
    assert_eq!(refusal(&mut client, FETCH, session.id ^ 0x5555_5555, 2), FetchSessionIdNotFound);
    assert_eq!(refusal(&mut client, FETCH, session.id, 1), InvalidFetchSessionEpoch);
    assert_eq!(refusal(&mut client, FETCH, session.id, 3), InvalidFetchSessionEpoch);
    assert_eq!(refusal(&mut client, BY_NAME, session.id, 2), FetchSessionTopicIdError);
    assert_eq!(session.fetch(&mut client, unchanged()), []);
}

#[test]
fn a_full_fetch_closes_the_session_that_it_names() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    for (epoch, opens_another) in [(-1, false), (0, true)] {
        let id = Session::open(&mut client, FETCH, &topic, 1).id;
        let request = topic.fetch([(0, 0)]).with_session_id(id).with_session_epoch(epoch);
        let reply = client.call(FETCH, &request);
        assert_eq!(fetched(&reply), [(0, Ok(vec![]))]);
        assert_eq!(reply.session_id != 0, opens_another);
        assert_eq!(refusal(&mut client, FETCH, id, 1), FetchSessionIdNotFound);
    }
}

#[test]
fn a_long_idle_partition_of_a_large_session_is_still_served() {
    let (broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(40);
    let mut session = Session::open(&mut client, FETCH, &topic, 40);
    let idle = |session: &mut Session, client: &mut Client| {
        (0..5).for_each(|_| assert_eq!(session.fetch(client, unchanged()), []))
    };
    for partition in [7, 22, 7] {
        idle(&mut session, &mut client);
        let waiting = client
            .send(FETCH, &session.next(unchanged().with_min_bytes(1).with_max_wait_ms(600_000)));
        let offset = broker.connect().produce(&topic, partition, plain(["v"])).unwrap();
        assert_eq!(fetched(&client.receive(waiting)), [(partition, Ok(vec![offset]))]);
        assert_eq!(session.fetch(&mut client, topic.fetch([(partition, offset + 1)])), []);
    }

    idle(&mut session, &mut client);
    assert_eq!(session.fetch(&mut client, topic.fetch([(22, 0)])), [(22, Ok(vec![0]))]);
    let forgotten = ForgottenTopic::default().with_topic_id(topic.id).with_partitions(vec![3, 22]);
    assert_eq!(
        session.fetch(&mut client, unchanged().with_forgotten_topics_data(vec![forgotten])),
        []
    );
    idle(&mut session, &mut client);
    for partition in [3, 22, 39] {
        broker.connect().produce(&topic, partition, plain(["v"])).unwrap();
    }
    assert_eq!(session.fetch(&mut client, unchanged()), [(39, Ok(vec![0]))]);
    assert_eq!(session.fetch(&mut client, topic.fetch([(39, 1)])), []);

    idle(&mut session, &mut client);
    broker.connect().delete_topic(&topic);
    ringmill_tests::wait_until("the errors", || {
        session.fetch(&mut client, unchanged()).iter().filter(|it| it.1.is_err()).count() == 38
    });
}

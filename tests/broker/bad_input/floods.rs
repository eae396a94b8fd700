//! Clients that leave more state behind than there is memory for. The long form sends ten times
//! what a busy broker sees, all to one broker under 1 GiB; the quick one has a budget of 64 MiB.

use std::collections::BTreeMap;

use kafka_protocol::{
    ResponseError::{self, *},
    messages::{
        ConsumerGroupHeartbeatRequest, GroupId, JoinGroupRequest,
        join_group_request::JoinGroupRequestProtocol,
    },
    protocol::Request,
};
use ringmill_core::{ProducerId, batch::ProducerStamp, runtime::host::Host};
use ringmill_tests::{
    Client, Setup, Topic,
    batches::sequenced,
    outcome,
    requests::{FETCH, PRODUCE, TIMEOUT_MS, appended},
    sized,
    transactions::with_retries,
    wait_until,
};

use super::LimitedBroker;

const IN_FLIGHT: usize = 100;

/// How often each error came, with `None` for success.
type Tally = BTreeMap<Option<i16>, usize>;

fn flood<R: Request>(
    client: &mut Client,
    (version, count): (i16, usize),
    request: impl Fn(usize) -> R,
    errors: impl Fn(R::Response) -> Vec<i16>,
) -> Tally {
    let mut tally = Tally::new();
    for first in (0..count).step_by(IN_FLIGHT) {
        let numbers = first..count.min(first + IN_FLIGHT);
        let sent = Vec::from_iter(numbers.map(|number| client.send(version, &request(number))));
        for code in sent.into_iter().flat_map(|pending| errors(client.receive(pending))) {
            *tally.entry((code != 0).then_some(code)).or_default() += 1;
        }
    }
    tally
}

#[track_caller]
fn assert_cut_off(what: &str, tally: Tally, taken: Option<ResponseError>, refusal: ResponseError) {
    println!("{what}: {tally:?}");
    let mut expected = vec![taken.map(|it| it.code()), Some(refusal.code())];
    expected.sort();
    assert_eq!(Vec::from_iter(tally.into_keys()), expected, "{what}");
}

fn group(name: impl ToString) -> GroupId {
    GroupId(name.to_string().into())
}

fn join(group: GroupId) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_name("range".into());
    JoinGroupRequest::default()
        .with_group_id(group)
        .with_session_timeout_ms(1_800_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol])
}

fn heartbeat(topic: &Topic, group: GroupId, member: usize) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group)
        .with_member_id(format!("member-{member}").into())
        .with_rebalance_timeout_ms(TIMEOUT_MS)
        .with_subscribed_topic_names(Some(vec![topic.name.clone()]))
        .with_topic_partitions(Some(vec![]))
}

impl LimitedBroker {
    fn flood_with_producers(&mut self) {
        let topic = &self.topic;
        let resident = self.bystander.init_producer();
        let first = self.bystander.produce(topic, 0, sequenced(resident, 0, 1)).unwrap();
        let batch = |number: usize| {
            let stamp = ProducerStamp { id: ProducerId(1 << 40 | number as i64), ..resident };
            (number as i32 % 2, sequenced(stamp, 0, 1))
        };
        let request = |number| topic.produce((100 * number..100 * (number + 1)).map(batch));
        let errors =
            |reply| appended(&reply).iter().map(|it| it.err().map_or(0, |it| it.code())).collect();
        let tally =
            flood(&mut self.broker.connect(), (PRODUCE, sized(120, 10_000)), request, errors);
        assert_cut_off("producer ids", tally, None, NotEnoughReplicas);

        let repeated = self.bystander.produce(topic, 0, sequenced(resident, 0, 1));
        assert_eq!(repeated, Ok(first), "the flood has cost a producer its idempotence");
        let mut newcomer = self.broker.connect();
        let stamp = newcomer.init_producer();
        assert!(newcomer.produce(topic, 0, sequenced(stamp, 0, 1)).is_ok());
    }

    fn flood_with_groups(&mut self) {
        let (topic, count) = (&self.topic, sized(700, 100_000));
        self.bystander.await_group(topic);
        self.bystander.commit(&topic.commit(&topic.group(), 1)).unwrap();
        let of_one_kind = |kind: usize| match (kind, &mut self.broker.connect()) {
            (0, client) => {
                let request = |number| topic.commit(&group(number), 1);
                flood(client, (9, count), request, |it| vec![it.topics[0].partitions[0].error_code])
            }
            (1, client) => {
                flood(client, (9, count), |_| join(group("big")), |it| vec![it.error_code])
            }
            (_, client) => {
                let request = |number| heartbeat(topic, group(format!("g{}", number / 10)), number);
                flood(client, (1, count), request, |it| vec![it.error_code])
            }
        };
        // They share one ration, so each gets a part only if they come together.
        let [groups, classic, members] = std::thread::scope(|threads| {
            [0, 1, 2]
                .map(|kind| threads.spawn(move || of_one_kind(kind)))
                .map(|it| it.join().unwrap())
        });
        assert_cut_off("groups", groups, None, CoordinatorNotAvailable);
        assert_cut_off("classic members", classic, Some(MemberIdRequired), CoordinatorNotAvailable);
        assert_cut_off("members", members, None, CoordinatorNotAvailable);

        assert_eq!(self.bystander.commit(&topic.commit(&topic.group(), 2)), Ok(()));
        let mut newcomer = self.broker.connect();
        assert_eq!(newcomer.call(1, &heartbeat(topic, group("new"), 0)).error_code, 0);
        assert_eq!(newcomer.commit(&topic.commit(&group("newer"), 1)), Ok(()));
    }

    fn flood_with_transactional_ids(&mut self) {
        let init = self.topic.init_transactor(TIMEOUT_MS);
        with_retries(|| self.bystander.init_transactor(&init)).unwrap();
        let padding = "x".repeat(sized(2000, 20));
        let named = |name: String| init.clone().with_transactional_id(Some(group(name).0.into()));
        let request = |number| named(format!("{number}{padding}"));
        let count = (5, sized(300, 100_000));
        let tally = flood(&mut self.broker.connect(), count, request, |it| vec![it.error_code]);
        assert_cut_off("transactional ids", tally, None, CoordinatorNotAvailable);

        assert!(self.bystander.init_transactor(&init).is_ok());
        assert_eq!(self.broker.connect().call(5, &named("new".into())).error_code, 0);
    }

    fn flood_with_partitions(&mut self) {
        let request = |_| Topic::unknown().create(sized(800, 1000), &[]);
        let count = (7, sized(2, 100));
        let mut tally = flood(&mut self.broker.connect(), count, request, |reply| {
            vec![reply.topics[0].error_code]
        });
        // The quick form spares the disk.
        tally.entry(None).or_default();
        assert_cut_off("partitions", tally, None, PolicyViolation);
    }

    /// The connections keep their sessions.
    fn flood_with_sessions(&mut self, wide: &Topic, partitions: i32) -> Vec<Client> {
        let open = wide.fetch((0..partitions).map(|index| (index, 0))).with_session_epoch(0);
        let mut clients = Vec::from_iter((0..sized(20, 1250)).map(|_| self.broker.connect()));
        let mut granted = 0;
        for client in &mut clients {
            for reply in [(); 8].map(|()| client.call(FETCH, &open)) {
                assert_eq!(
                    outcome(reply.error_code, reply.responses[0].partitions.len()),
                    Ok(partitions as usize)
                );
                granted += usize::from(reply.session_id != 0);
            }
        }
        println!("fetch sessions: {granted} of {}", 8 * clients.len());
        assert!((1..8 * clients.len()).contains(&granted));
        let narrow = self.topic.fetch([(0, 0)]).with_session_epoch(0);
        assert_ne!(self.bystander.call(FETCH, &narrow).session_id, 0);
        clients
    }

    /// Each waits in a fetch, with as many further requests behind it as its socket takes.
    fn flood_with_connections(&mut self) -> Vec<Client> {
        let idle = self.bystander.create_topic(1);
        let requests = ringmill_tests::frame(FETCH, 1, &idle.long_poll([(0, 0)])).repeat(700);
        let connect = |_| {
            let mut client = self.broker.connect();
            client.write(&requests);
            client
        };
        (0..sized(200, 10_000)).map(connect).collect()
    }
}

#[test]
fn floods_are_cut_off_and_others_go_on() {
    // It raises this process's limit on open files.
    Host::probe().unwrap();
    let setup = Setup::new()
        .set("ringmill.memory.bytes", sized(64 << 20, 1 << 30))
        .set("offsets.topic.num.partitions", 1)
        .set("transaction.state.log.num.partitions", 1)
        .set("group.consumer.session.timeout.ms", 1_800_000);
    let mut capped = LimitedBroker::start_with(setup);
    let partitions = sized(50, 200);
    let wide = capped.bystander.create_topic(partitions);
    capped.flood_with_producers();
    capped.flood_with_groups();
    capped.flood_with_transactional_ids();
    let _sessions = capped.flood_with_sessions(&wide, partitions);
    let _waiting = capped.flood_with_connections();
    capped.flood_with_partitions();
    capped.assert_serves();
    println!("peak memory: {} MiB", capped.broker.process.peak_memory_mib());
}

#[test]
fn connections_beyond_the_maximum_wait_for_a_place() {
    let broker = Setup::new().set("max.connections", 2).start();
    let [mut first, _second, mut third] = [(); 3].map(|()| broker.connect());
    let topic = first.create_topic(1);
    let asked = third.send(FETCH, &topic.fetch([(0, 0)]));
    broker.process.wait_for_line("max.connections is reached");
    assert!(third.is_silent());
    drop(first);
    assert_eq!(third.receive(asked).error_code, 0);
}

#[test]
fn connections_beyond_an_addresses_limit_are_closed() {
    let setup = Setup::new().set("max.connections.per.ip", 1);
    for (setup, limit) in [
        (setup.clone(), 1),
        (setup.set("max.connections.per.ip.overrides", "[::1]:9, localhost:2"), 2),
    ] {
        let broker = setup.start();
        let connect = || {
            let mut client = broker.connect();
            client.send(FETCH, &Topic::unknown().fetch([]));
            client.read_frame().map(|_| client)
        };
        let mut admitted = Vec::from_iter(std::iter::from_fn(connect).take(5));
        assert_eq!(admitted.len(), limit);
        admitted.pop();
        wait_until("the place is free again", || connect().is_some());
    }
}

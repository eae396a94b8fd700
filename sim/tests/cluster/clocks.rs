//! A wall clock that is wrong by a month deletes nothing, and deletion resumes once it is right.

use std::time::Duration;

use kafka_protocol::messages::ListTransactionsRequest;
use ringmill_client::{PartitionOffset, ProducerRecord};
use ringmill_core::{Offset, batch::Inflater, runtime::sim::Crash};
use ringmill_sim::{
    history::Promise,
    simulation::{
        ClusterSpec,
        Role::{self, Both, Broker, Controller},
        World,
        workload::{ClientHost, Group, Policy, Topic},
    },
};
use ringmill_storage::{FetchIsolation, ReadLimit};

const MONTH_MS: i64 = 30 * 86_400_000;
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
const DEDICATED: &[Role] = &[Controller, Broker, Broker, Broker];
const SHAPES: [&[Role]; 3] = [DEDICATED, &[Both; 3], &[Both]];

fn start(roles: &[Role], policy: Policy) -> (World, Topic) {
    start_with(roles, policy, &[])
}

fn start_with(roles: &[Role], policy: Policy, settings: &[&str]) -> (World, Topic) {
    let mut spec = ClusterSpec::of(roles);
    spec.settings.push("offsets.retention.check.interval.ms=200".into());
    spec.settings.extend(settings.iter().map(|&it| it.into()));
    let mut world = World::new(1, spec, false);
    world.settle().unwrap();
    let create = async move |it: ClientHost| it.create_topic("t", policy, 1).await;
    let topic = world.perform("a topic", create).unwrap();
    (world, topic)
}

/// One record of a new producer, in a segment of its own. A trimmed topic keeps ten minutes.
fn write(world: &mut World, age: Duration, key: &'static [u8], value: Option<&'static [u8]>) {
    let written = world.perform("a write", async move |it| {
        let sender = it.sender(&it.producer_config(Promise::Once)).await;
        let timestamp = it.runtime.wall_clock_ms() - age.as_millis() as i64;
        let record = ProducerRecord::new("t").partition(0).timestamp(timestamp).key(key);
        let record = value.into_iter().fold(record, ProducerRecord::value);
        sender.producer.send(record).await.unwrap().await.unwrap();
    });
    written.unwrap();
    pass(world, SECOND / 2);
}

fn write_new(world: &mut World) {
    write(world, Duration::ZERO, b"other", Some(b"v"))
}

fn write_expired(world: &mut World) {
    write(world, HOUR, b"other", Some(b"v"))
}

fn pass(world: &mut World, time: Duration) {
    world.run_for(time, |_| false).unwrap()
}

fn skew(world: &World, nodes: impl IntoIterator<Item = usize>, ms: i64) {
    nodes.into_iter().for_each(|node| world.nodes[node].host.set_wall_clock_skew(ms))
}

fn leader(world: &World, topic: &str) -> usize {
    world.newest_image().unwrap().topic(topic).unwrap().partitions[0].leader.unwrap().0 as usize
}

/// The first offset in the files of each replica of the topic.
fn firsts(world: &World) -> Vec<i64> {
    let replicas = world.replicas().filter(|(_, it)| it.topic() == "t");
    replicas.map(|(_, it)| it.log().first_offset().0).collect()
}

#[track_caller]
fn assert_all_start_at(world: &World, offset: i64) {
    assert_eq!(firsts(world), vec![offset; world.spec.replication_factor]);
}

fn restart_all(world: &mut World) {
    (0..world.nodes.len()).for_each(|node| world.crash(node, Crash::Kill).unwrap());
    world.settle().unwrap();
}

#[test]
fn no_record_goes_when_any_one_clock_jumps_ahead() {
    for roles in SHAPES {
        let (mut world, _) = start(roles, Policy::Trim);
        (0..3).for_each(|_| write_new(&mut world));
        for node in 0..roles.len() {
            skew(&world, [node], MONTH_MS);
            pass(&mut world, 6 * SECOND);
            skew(&world, [node], 0);
            assert_all_start_at(&world, 0);
        }
    }
}

#[test]
fn no_record_goes_when_a_node_is_started_with_a_wrong_clock() {
    for roles in [DEDICATED, &[Both; 3], &[Both, Broker]] {
        let (mut world, _) = start(roles, Policy::Trim);
        (0..3).for_each(|_| write_new(&mut world));
        for node in 0..roles.len() {
            skew(&world, [node], MONTH_MS);
            restart_all(&mut world);
            // Long enough for the preferred replica to lead again.
            pass(&mut world, 6 * SECOND);
            assert_all_start_at(&world, 0);
            skew(&world, [node], 0);
        }
    }
}

#[test]
fn followers_wait_for_a_leader_that_holds_deletion_and_all_resume() {
    for is_restarted in [false, true] {
        let (mut world, _) = start(DEDICATED, Policy::Trim);
        let wrong = leader(&world, "t");
        skew(&world, [wrong], MONTH_MS);
        if is_restarted {
            restart_all(&mut world);
            world.wait_until("it leads again", |it| leader(it, "t") == wrong).unwrap();
        }
        pass(&mut world, SECOND);
        write_expired(&mut world);
        write_new(&mut world);
        pass(&mut world, 2 * SECOND);
        assert_all_start_at(&world, 0);
        skew(&world, [wrong], 0);
        pass(&mut world, 2 * SECOND);
        assert_all_start_at(&world, 1);
    }
}

#[test]
fn a_follower_with_a_wrong_clock_frees_what_its_leader_has_deleted() {
    for ms in [MONTH_MS, -MONTH_MS] {
        let (mut world, _) = start(DEDICATED, Policy::Trim);
        skew(&world, [leader(&world, "t") % 3 + 1], ms);
        write_expired(&mut world);
        write_new(&mut world);
        pass(&mut world, 2 * SECOND);
        assert_all_start_at(&world, 1);
    }
}

#[test]
fn a_full_follower_frees_what_its_leader_has_deleted() {
    let (mut world, _) = start(DEDICATED, Policy::Trim);
    write(&mut world, HOUR / 6 - 5 * SECOND, b"k", Some(b"v"));
    write_new(&mut world);
    let full = leader(&world, "t") % 3 + 1;
    world.nodes[full].disk_faults.was_full = true;
    world.nodes[full].host.set_free_bytes(0);
    pass(&mut world, SECOND);
    write_new(&mut world);
    assert_all_start_at(&world, 0);
    pass(&mut world, 5 * SECOND);
    assert_all_start_at(&world, 1);
    assert!(world.replicas().any(|(node, it)| node == full && it.log().end_offset() == Offset(2)));
}

#[test]
fn a_node_that_starts_behind_its_only_peer_stamps_nothing_too_early() {
    let stamped = ["log.message.timestamp.type=LogAppendTime"];
    let (mut world, _) = start_with(&[Both, Broker], Policy::Trim, &stamped);
    let wrong = leader(&world, "t");
    skew(&world, [wrong], -MONTH_MS);
    restart_all(&mut world);
    world.wait_until("it leads again", |it| leader(it, "t") == wrong).unwrap();
    write_new(&mut world);
    skew(&world, [wrong], 0);
    pass(&mut world, 2 * SECOND);
    assert_all_start_at(&world, 0);
}

#[test]
fn a_lone_node_goes_on_by_its_earlier_clock() {
    let (mut world, _) = start(&[Both], Policy::Trim);
    skew(&world, [0], MONTH_MS);
    write_expired(&mut world);
    write_new(&mut world);
    pass(&mut world, 6 * SECOND);
    assert_all_start_at(&world, 1);
    pass(&mut world, HOUR / 6);
    assert_all_start_at(&world, 2);
}

#[test]
fn clocks_that_all_jump_at_once_do_not_confirm_each_other() {
    let (mut world, _) = start(&[Both; 3], Policy::Trim);
    write_new(&mut world);
    skew(&world, 0..3, MONTH_MS);
    pass(&mut world, 6 * SECOND);
    assert_all_start_at(&world, 0);
}

#[test]
fn a_tombstone_stays_for_its_time_whichever_way_a_clock_jumps() {
    for (roles, ms) in SHAPES.into_iter().flat_map(|it| [(it, MONTH_MS), (it, -MONTH_MS)]) {
        let (mut world, _) = start(roles, Policy::Compact);
        let wrong = leader(&world, "t");
        let compact = |world: &mut World| (0..5).for_each(|_| write_new(world));
        write(&mut world, Duration::ZERO, b"k", Some(b"v"));
        write(&mut world, Duration::ZERO, b"k", None);
        // Its time starts at the first compaction, and is checked at the later ones.
        skew(&world, [wrong], ms.min(0));
        compact(&mut world);
        skew(&world, [wrong], ms.max(0));
        compact(&mut world);

        let (_, replica) =
            world.replicas().find(|it| it.0 == wrong && it.1.topic() == "t").unwrap();
        let values = world.perform("a read", async move |_| {
            let limit = ReadLimit { max_bytes: 1 << 20, at_least_one: true };
            let (mut values, mut next, mut inflater) = (vec![], Offset(0), Inflater::new(1 << 20));
            while next < Offset(2) {
                for batch in
                    replica.log().read(next, limit, FetchIsolation::LogEnd).await.unwrap().batches()
                {
                    next = batch.end_offset();
                    let records = batch.records(&mut inflater).unwrap().flatten();
                    let of_key = records.filter(|it| it.key == Some(b"k"));
                    values.extend(of_key.map(|it| it.value.map(<[u8]>::to_vec)));
                }
            }
            values
        });
        assert_eq!(values.unwrap(), [None], "{roles:?} {ms}");
    }
}

#[test]
fn a_jump_does_not_end_the_minimum_compaction_lag() {
    let lag = ["log.cleaner.min.compaction.lag.ms=3600000"];
    for roles in SHAPES {
        let (mut world, _) = start_with(roles, Policy::Compact, &lag);
        skew(&world, [leader(&world, "t")], MONTH_MS);
        (0..5).for_each(|_| write_new(&mut world));
        let mut replicas = world.replicas().filter(|(_, it)| it.topic() == "t");
        assert!(replicas.all(|(_, it)| it.log().clean_end() == Offset(0)), "{roles:?}");
    }
}

#[test]
fn producers_are_remembered_whichever_way_a_clock_jumps() {
    for (roles, ms) in SHAPES.into_iter().flat_map(|it| [(it, MONTH_MS), (it, -MONTH_MS)]) {
        let (mut world, _) = start_with(roles, Policy::Keep, &["log.roll.ms=200"]);
        let wrong = leader(&world, "t");
        for ms in [ms.min(0), ms.max(0)] {
            skew(&world, [wrong], ms);
            (0..2).for_each(|_| write_new(&mut world));
        }
        let mut replicas = world.replicas().filter(|(_, it)| it.topic() == "t");
        assert!(replicas.all(|(_, it)| it.log().producer_count() == 4), "{roles:?} {ms}");
    }
}

#[test]
fn committed_offsets_stay_whichever_way_a_clock_jumps() {
    for (roles, ms) in SHAPES.into_iter().flat_map(|it| [(it, MONTH_MS), (it, -MONTH_MS)]) {
        let (mut world, topic) = start(roles, Policy::Keep);
        let commit = |world: &mut World| {
            let (topic, position) = (topic.clone(), PartitionOffset::new("t", 0, 7));
            let committed = world.perform("a commit", async move |it| {
                let mut consumer = it.group_consumer(Group(0)).await;
                while !it.commit_offset(&mut consumer, Group(0), &topic, &position).await {}
                consumer
            });
            committed.unwrap()
        };
        commit(&mut world);
        let wrong = leader(&world, "__consumer_offsets");
        skew(&world, [wrong], ms.min(0));
        let consumer = commit(&mut world);
        skew(&world, [wrong], ms.max(0));
        pass(&mut world, 6 * SECOND);
        let fetch = async move |_| consumer.committed("t", 0).await.unwrap();
        assert_eq!(world.perform("a fetch", fetch).unwrap(), Some(7), "{roles:?} {ms}");
    }
}

#[test]
fn a_jump_neither_expires_a_transactional_id_nor_moves_a_timeout() {
    for roles in SHAPES {
        let (mut world, _) = start(roles, Policy::Keep);
        let begin = |world: &mut World, id: &'static str, timeout_ms: Option<u32>| {
            let begun = world.perform("a transaction", async move |it| {
                let config = it.producer_config(Promise::Once).set("transactional.id", id);
                let config = config.set("transaction.timeout.ms", timeout_ms.unwrap_or(1000));
                let producer = it.sender(&config).await.producer;
                if timeout_ms.is_some() {
                    producer.begin_transaction().unwrap();
                    let record = ProducerRecord::new("t").partition(0).value(b"v");
                    producer.send(record).await.unwrap().await.unwrap();
                }
            });
            begun.unwrap()
        };
        begin(&mut world, "idle", None);
        begin(&mut world, "long", Some(60_000));
        let wrong = leader(&world, "__transaction_state");
        skew(&world, [wrong], MONTH_MS);
        begin(&mut world, "short", Some(3000));
        pass(&mut world, SECOND);
        skew(&world, [wrong], 0);
        pass(&mut world, 4 * SECOND);

        let list = async move |it: ClientHost| {
            it.call(wrong, &ListTransactionsRequest::default(), 0).await
        };
        let listed = world.perform("a list", list).unwrap().unwrap().transaction_states;
        let states = listed.iter().map(|it| (&**it.transactional_id, &*it.transaction_state));
        let expected = [("idle", "Empty"), ("long", "Ongoing"), ("short", "CompleteAbort")];
        assert_eq!(Vec::from_iter(states), expected, "{roles:?}");
    }
}

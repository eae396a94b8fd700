use ResponseError::*;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use ringmill_core::PartitionId;

use super::{records::Partitions, *};

/// A client's side of the protocol.
#[derive(Clone, Default)]
struct Consumer {
    id: String,
    epoch: i32,
    owned: Partitions,
}

impl Consumer {
    fn indexes(&self) -> Vec<i32> {
        self.owned.iter().map(|it| it.index).collect()
    }
}

impl World {
    fn send(
        &mut self,
        consumer: &mut Consumer,
        request: ConsumerGroupHeartbeatRequest,
    ) -> Result<(), ResponseError> {
        let reply = self.call(|it, cx| it.consumer_heartbeat(cx, Client::default(), 1, &request));
        outcome(reply.error_code)?;
        consumer.epoch = reply.member_epoch;
        if let Some(assignment) = reply.assignment {
            let ids = assignment.topic_partitions.iter().flat_map(|it| {
                it.partitions.iter().map(|&index| PartitionId { topic: it.topic_id.into(), index })
            });
            consumer.owned = ids.collect();
        }
        Ok(())
    }

    fn enter(&mut self, request: ConsumerGroupHeartbeatRequest) -> Result<Consumer, ResponseError> {
        let mut consumer = Consumer { id: request.member_id.to_string(), ..Consumer::default() };
        self.send(&mut consumer, request).map(|()| consumer)
    }

    fn beat(&mut self, consumer: &mut Consumer) -> Result<(), ResponseError> {
        let topic = |(id, indexes): (ringmill_core::TopicId, _)| {
            TopicPartitions::default().with_topic_id(id.into()).with_partitions(indexes)
        };
        let owned = records::by_topic(&consumer.owned).into_iter().map(topic).collect();
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group_id())
            .with_member_id(text(&consumer.id))
            .with_member_epoch(consumer.epoch)
            .with_topic_partitions(Some(owned));
        self.send(consumer, request)
    }
}

#[test]
fn a_partition_moves_only_once_its_holder_has_let_go() {
    let mut world = world();
    let mut first = world.enter(entering("a")).unwrap();
    let mut second = world.enter(entering("b")).unwrap();
    assert_eq!((first.indexes(), second.indexes()), (vec![0, 1, 2, 3], vec![]));
    let mut lagging = first.clone();
    world.beat(&mut first).unwrap();
    world.beat(&mut second).unwrap();
    assert_eq!((first.epoch, first.owned.len(), second.owned.len()), (lagging.epoch, 2, 0));

    let mut missed_a_reply = first.clone();
    [&mut first, &mut second, &mut missed_a_reply]
        .into_iter()
        .for_each(|it| world.beat(it).unwrap());
    assert_eq!((first.epoch, missed_a_reply.epoch), (second.epoch, second.epoch));
    assert_eq!((second.owned.len(), world.state().unwrap()), (2, "consumer Stable".into()));
    assert_eq!(world.beat(&mut lagging), Err(FencedMemberEpoch));

    let (holder, other) = if first.indexes().contains(&0) { ("a", "b") } else { ("b", "a") };
    assert_eq!(world.commit((holder, first.epoch), "t", 1), Ok(()));
    assert_eq!(world.commit((other, first.epoch - 1), "t", 1), Err(StaleMemberEpoch));
}

#[test]
fn a_member_that_does_not_let_go_in_time_is_removed() {
    let mut world = world();
    let stuck = world.enter(entering("a")).unwrap();
    let mut waiting = world.enter(entering("b")).unwrap();
    for _ in 0..REBALANCE_MS / 1000 {
        [&mut stuck.clone(), &mut waiting].into_iter().for_each(|it| world.beat(it).unwrap());
        assert!(waiting.owned.is_empty());
        world.pass_ms(1000);
    }
    assert_eq!(world.beat(&mut stuck.clone()), Err(UnknownMemberId));
    world.beat(&mut waiting).unwrap();
    assert_eq!(waiting.indexes(), [0, 1, 2, 3]);
}

#[test]
fn a_pattern_follows_the_topics_that_match_it_whole() {
    let mut world = world();
    let matching = |pattern| {
        let request = entering("a").with_subscribed_topic_names(None);
        request.with_subscribed_topic_regex(Some(text(pattern)))
    };
    assert_eq!(world.enter(matching("(")).err(), Some(InvalidRegularExpression));
    let unknown_assignor = entering("a").with_server_assignor(Some("mine".into()));
    assert_eq!(world.enter(unknown_assignor).err(), Some(UnsupportedAssignor));
    assert_eq!(world.state(), None);

    let mut consumer = world.enter(matching("log.|x")).unwrap();
    for (topic, partitions, owned) in [("logs", 1, 1), ("logs2", 5, 1), ("logs", 3, 3)] {
        world.topics.set(topic, partitions);
        world.beat(&mut consumer).unwrap();
        assert_eq!(consumer.owned.len(), owned);
    }
}

#[test]
fn a_static_member_keeps_its_partitions_while_it_restarts() {
    let mut world = world();
    let instance = |id| entering(id).with_instance_id(Some("i".into()));
    let mut first = world.enter(instance("a")).unwrap();
    assert_eq!(world.enter(instance("b")).err(), Some(UnreleasedInstanceId));
    let before = first.clone();
    world.send(&mut first, instance("a").with_member_epoch(-2)).unwrap();
    world.fail_over();
    let second = world.enter(instance("b")).unwrap();
    assert_eq!((second.epoch, second.owned), (before.epoch, before.owned));
}

#[test]
fn a_live_group_moves_to_the_consumer_protocol_and_back() {
    let mut world = world();
    let [old] = world.form([joining("", &["range"])]);
    world.commit((&old.member_id, 1), "t", 9).unwrap();
    let mut new = world.enter(entering("new")).unwrap();
    assert_eq!(world.heartbeat(&old), Err(RebalanceInProgress));
    world.join(0, 9, joining(&old.member_id, &["range"]));
    let old = world.joined().remove(0);
    let assignment = world.sync(&old, &[]).remove(0).unwrap();
    let given = embedded::assignment(&assignment.into(), &world.topics).unwrap();
    world.beat(&mut new).unwrap();
    assert!(given.len() == 2 && new.owned.len() == 2 && given.is_disjoint(&new.owned));

    world.fail_over();
    assert_eq!(world.state().unwrap(), "consumer Stable");
    new.epoch = -1;
    world.beat(&mut new).unwrap();
    assert_eq!(world.heartbeat(&old), Err(RebalanceInProgress));
    world.compact(world.log.len());
    world.fail_over();
    assert_eq!(world.state().unwrap(), "classic Stable");
    assert_eq!(world.offsets(), [("t".into(), 9)]);
}

#[test]
fn no_partition_has_two_owners_and_any_compacted_log_restores_the_group() {
    for seed in 0..40 {
        let (mut world, mut rng) = (world(), fastrand::Rng::with_seed(seed));
        let (mut consumers, mut partitions) = (Vec::<Consumer>::new(), 4);
        let assignor = Some(text(Assignor::ALL[seed as usize % 2].name()));
        for step in 0..150 {
            match (rng.u8(..12), consumers.len()) {
                (0, ..9) | (_, 0) => {
                    let request = entering(&format!("m{step}"));
                    consumers.extend(world.enter(request.with_server_assignor(assignor.clone())));
                }
                (1, count) => {
                    let leaving = consumers.swap_remove(rng.usize(..count));
                    world.beat(&mut Consumer { epoch: -1, ..leaving }).unwrap();
                }
                (2, _) => {
                    partitions += 1;
                    world.topics.set("t", partitions);
                }
                (3, _) => {
                    let before = world.call(|it, cx| it.describe_consumer(cx, "g"));
                    world.compact(rng.usize(..=world.log.len()));
                    world.fail_over();
                    assert_eq!(
                        world.call(|it, cx| it.describe_consumer(cx, "g")),
                        before,
                        "{seed}"
                    );
                }
                (_, count) => world.beat(&mut consumers[rng.usize(..count)]).unwrap(),
            }
            let owned = Vec::from_iter(consumers.iter().flat_map(|it| &it.owned));
            assert_eq!(BTreeSet::from_iter(&owned).len(), owned.len(), "{seed}");
        }
        (0..4).for_each(|_| consumers.iter_mut().for_each(|it| world.beat(it).unwrap()));
        let sizes = Vec::from_iter(consumers.iter().map(|it| it.owned.len()));
        if let (Some(least), Some(most)) = (sizes.iter().min(), sizes.iter().max()) {
            assert!(most - least <= 1 && sizes.iter().sum::<usize>() == partitions as usize);
        }
    }
}

#[test]
fn a_groups_own_settings_replace_the_brokers() {
    let mut world = world();
    let session_ms = 3 * SESSION_MS;
    world.group_configs = [
        ("consumer.session.timeout.ms", session_ms as i32),
        ("consumer.assignment.interval.ms", 2000),
    ]
    .into();
    let mut first = world.enter(entering("a")).unwrap();
    let mut second = world.enter(entering("b")).unwrap();
    for (wait_ms, owned) in [(1999, 4), (1, 2)] {
        world.pass_ms(wait_ms);
        world.beat(&mut first).unwrap();
        assert_eq!(first.owned.len(), owned);
    }
    [&mut first, &mut second].into_iter().for_each(|it| world.beat(it).unwrap());
    world.pass_ms(session_ms - 1);
    assert_eq!(world.beat(&mut first), Ok(()));
    world.pass_ms(1);
    assert_eq!(world.beat(&mut second), Err(UnknownMemberId));
}

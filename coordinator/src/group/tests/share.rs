use ResponseError::*;
use kafka_protocol::messages::ShareGroupHeartbeatRequest;
use ringmill_core::PartitionId;

use super::*;
use crate::{
    Topics,
    group::share::{alter_offsets, describe, heartbeat, positions, read_state, write_state},
    share::Divergence,
    share::{Change, Mark},
};

/// Gives the member's new epoch, and its partitions if they were sent.
fn beat(world: &mut World, id: &str, epoch: i32) -> Result<(i32, Option<Vec<i32>>), ResponseError> {
    let request = ShareGroupHeartbeatRequest::default()
        .with_group_id(group_id())
        .with_member_id(text(id))
        .with_member_epoch(epoch)
        .with_subscribed_topic_names((epoch == 0).then(|| vec![TopicName("t".into())]));
    let reply = world.call(|groups, cx| heartbeat(groups, cx, Client::default(), &request));
    let partitions = reply.assignment.map(|it| it.topic_partitions[0].partitions.clone());
    outcome(reply.error_code).map(|()| (reply.member_epoch, partitions))
}

#[test]
fn a_newcomer_waits_for_nobody_and_a_silent_member_is_removed() {
    let mut world = world();
    assert_eq!(beat(&mut world, "a", 1), Err(UnknownMemberId));
    assert_eq!(beat(&mut world, "a", 0), Ok((1, Some(vec![0, 1, 2, 3]))));
    assert_eq!(beat(&mut world, "b", 0), Ok((2, Some(vec![2, 3]))));
    assert_eq!(beat(&mut world, "a", 1), Ok((2, Some(vec![0, 1]))));
    assert_eq!(beat(&mut world, "a", 9), Err(FencedMemberEpoch));
    let before = world.call(|groups, cx| describe(groups, cx, "g"));
    world.fail_over();
    assert_eq!(world.call(|groups, cx| describe(groups, cx, "g")), before);
    world.pass_ms(SESSION_MS - 1);
    assert_eq!(beat(&mut world, "a", 2), Ok((2, None)));
    world.pass_ms(1);
    assert_eq!(beat(&mut world, "a", 2), Ok((3, Some(vec![0, 1, 2, 3]))));
    let as_consumer =
        world.call(|it, cx| it.consumer_heartbeat(cx, Client::default(), 1, &entering("c")));
    assert_eq!(outcome(as_consumer.error_code), Err(GroupIdNotFound));
}

#[test]
fn only_the_last_leader_writes_and_the_state_lasts_as_long_as_its_topic() {
    let mut world = world();
    let id = PartitionId { topic: world.topics.find("t").unwrap().0, index: 0 };
    let read =
        |world: &mut World, epoch| world.call(|it, cx| read_state(it, cx, ("g", id), (epoch, &[])));
    let write = |world: &mut World, epoch, offsets| {
        let changes = [Change { offsets, mark: Mark::Done }];
        world.call(|it, cx| write_state(it, cx, ("g", id), (epoch, &changes)))
    };
    let starts = |world: &mut World| {
        let all = world.call(|it, cx| positions(it, cx, "g"));
        Vec::from_iter(all.iter().map(|it| (it.start_offset, it.progress)))
    };
    assert_eq!(read(&mut world, 0), Err(GroupIdNotFound));
    beat(&mut world, "a", 0).unwrap();
    let old = read(&mut world, 1).unwrap().state_epoch;
    assert_eq!(write(&mut world, old, 0..10), Ok(()));
    let new = read(&mut world, 2).unwrap().state_epoch;
    assert_eq!(read(&mut world, 1), Err(FencedLeaderEpoch));
    assert_eq!(write(&mut world, old, 10..20), Err(FencedStateEpoch));
    assert_eq!(write(&mut world, new, 1 << 40..(1 << 40) + 1), Err(InvalidRequest));
    assert_eq!(write(&mut world, new, 12..100_000), Ok(()));
    world.pass_ms(2 * RETENTION_MS);
    world.compact(world.log.len());
    world.fail_over();
    assert_eq!(starts(&mut world), [(10, 99_998)]);

    world.call(|it, cx| alter_offsets(it, cx, "g", &[(id, 50_000)])).unwrap();
    assert_eq!(write(&mut world, new, 10..12), Err(FencedStateEpoch));
    world.fail_over();
    assert_eq!(starts(&mut world), [(50_000, 50_000)]);
    world.topics.delete("t");
    world.pass_ms(2000);
    world.compact(world.log.len());
    assert_eq!((world.state(), world.log.len()), (None, 0));
}

#[test]
fn a_new_leader_takes_the_state_back_to_where_its_log_has_diverged() {
    let mut world = world();
    let id = PartitionId { topic: world.topics.find("t").unwrap().0, index: 0 };
    let read = |world: &mut World, leader_epoch, (epoch, offset)| {
        let log = (leader_epoch, &[Divergence { epoch, offset }][..]);
        world.call(|it, cx| read_state(it, cx, ("g", id), log)).unwrap()
    };
    let done = |world: &mut World, epoch, all: &[std::ops::Range<i64>]| {
        let all =
            Vec::from_iter(all.iter().map(|it| Change { offsets: it.clone(), mark: Mark::Done }));
        world.call(|it, cx| write_state(it, cx, ("g", id), (epoch, &all))).unwrap()
    };
    let unfinished = |world: &mut World, epoch| {
        world.compact(world.log.len());
        world.fail_over();
        let snapshot = read(world, epoch, (3, 0));
        let runs = snapshot.unfinished.iter().map(|it| (it.offsets.start, it.offsets.end));
        (snapshot.state_epoch, snapshot.end, Vec::from_iter(runs))
    };
    beat(&mut world, "a", 0).unwrap();
    let epoch = read(&mut world, 1, (1, 0)).state_epoch;
    done(&mut world, epoch, &[0..10, 11..1500, 2500..100_000]);
    assert_eq!(read(&mut world, 2, (1, 5)).end, Some(100_000), "that loss came before");
    assert_eq!(read(&mut world, 3, (3, 2000)).end, Some(2000));
    let (epoch, end, runs) = unfinished(&mut world, 3);
    assert_eq!((end, runs), (Some(2000), vec![(10, 11), (1500, 1536), (1536, 2000)]));
    done(&mut world, epoch, &[1500..2000, 2000..90_000]);
    let (_, end, runs) = unfinished(&mut world, 4);
    assert_eq!((end, runs), (Some(90_000), vec![(10, 11)]));
}

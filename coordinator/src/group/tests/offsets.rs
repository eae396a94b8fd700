use ResponseError::*;

use super::*;

const OUTSIDER: (&str, i32) = ("", -1);

impl World {
    pub(super) fn offsets(&mut self) -> Vec<(String, i64)> {
        let query = OffsetQuery { member: None, topics: None, requires_stable: false };
        let fetched = self.call(|groups, cx| groups.fetch_offsets(cx, "g", query)).unwrap();
        let firsts = fetched.into_iter().map(|(topic, mut it)| (topic.to_string(), it.remove(0).1));
        firsts.map(|(topic, found)| (topic, found.unwrap().unwrap().offset)).collect()
    }
}

#[test]
fn an_outsider_commits_only_while_the_group_has_no_members() {
    let mut world = world();
    assert_eq!(world.commit(OUTSIDER, "none", 1), Err(UnknownTopicOrPartition));
    assert_eq!((world.commit(("m", 1), "t", 1), world.state()), (Err(GroupIdNotFound), None));
    assert_eq!(world.commit(OUTSIDER, "t", 2), Ok(()));
    let [member] = world.form([joining("", &["range"])]);
    assert_eq!(world.commit(OUTSIDER, "t", 3), Err(UnknownMemberId));
    assert_eq!(world.commit((&member.member_id, 0), "t", 4), Err(IllegalGeneration));
    assert_eq!(world.call(|groups, cx| groups.delete(cx, "g")), Err(NonEmptyGroup));
    world.fail_over();
    assert_eq!(world.offsets(), [("t".into(), 2)]);

    world.leave(&member);
    assert_eq!(world.call(|groups, cx| groups.delete(cx, "g")), Ok(()));
    world.compact(world.log.len());
    assert_eq!((world.state(), world.log), (None, vec![]));
}

#[test]
fn offsets_expire_unless_their_topic_is_subscribed_and_then_nothing_is_left() {
    let mut world = world();
    world.topics.set("other", 1);
    let [member] = world.form([joining("", &["range"]).with_session_timeout_ms(i32::MAX)]);
    ["t", "other"]
        .into_iter()
        .for_each(|topic| world.commit((&member.member_id, 1), topic, 7).unwrap());
    world.pass_ms(RETENTION_MS - 1000);
    assert_eq!(world.offsets().len(), 2);
    world.pass_ms(RETENTION_MS);
    assert_eq!(world.offsets(), [("t".into(), 7)]);

    world.leave(&member);
    world.fail_over();
    world.pass_ms(RETENTION_MS - 1000);
    assert_eq!(world.offsets().len(), 1, "its time runs from when the group emptied");
    world.pass_ms(2000);
    world.compact(world.log.len());
    assert_eq!((world.state(), world.machine.next_timeout(), world.log), (None, None, vec![]));
}

#[test]
fn a_topic_that_is_created_again_does_not_inherit_offsets() {
    let mut world = world();
    world.commit(OUTSIDER, "t", 7).unwrap();
    world.topics.delete("t");
    world.topics.set("t", 1);
    assert_eq!(world.offsets(), []);
    world.fail_over();
    world.pass_ms(0);
    world.compact(world.log.len());
    assert_eq!(world.log, []);
}

/// The bytes of a stored record never change their meaning.
#[test]
fn a_log_of_every_kind_of_record_is_written_and_read_as_it_always_was() {
    let mut world = world();
    let [member] = world.form([joining("", &["range"]).with_group_instance_id(Some("i".into()))]);
    world.commit((&member.member_id, 1), "t", 7).unwrap();
    let joining = entering("new").with_subscribed_topic_regex(Some("t.*".into()));
    world.call(|groups, cx| groups.consumer_heartbeat(cx, Client::default(), 1, &joining));
    let lines = world
        .log
        .iter()
        .map(|it| format!("{:x} {:x}\n", it.key, it.value.clone().unwrap_or_default()));
    let lines = String::from_iter(lines);
    assert_eq!(lines, include_str!("golden/records.hex"));

    let before = world.call(|groups, cx| groups.describe_consumer(cx, "g"));
    world.fail_over();
    assert_eq!(world.call(|groups, cx| groups.describe_consumer(cx, "g")), before);
}

#[test]
fn of_pending_commits_the_last_in_the_log_wins_wherever_the_markers_fall() {
    let end = |world: &mut World, producer, commits| {
        let (producer, epoch, coordinator_epoch) = (ProducerId(producer), 0, 0);
        world.machine.replay_marker(batch::Marker { producer, epoch, commits, coordinator_epoch });
        world.offsets().pop().map(|(_, offset)| offset)
    };
    for (markers, expected) in [
        ([(1, true), (2, true)], [Some(1), Some(2)]),
        ([(2, true), (1, true)], [Some(2), Some(2)]),
        ([(2, false), (1, true)], [None, Some(1)]),
        ([(1, false), (2, false)], [None, None]),
    ] {
        let mut world = world();
        for producer in [1, 2] {
            let request = committing(OUTSIDER, "t", producer);
            world
                .call(|it, cx| it.commit_in_transaction(cx, ProducerId(producer), &request))
                .unwrap();
        }
        world.pass_ms(RETENTION_MS / 2);
        assert_eq!(markers.map(|(producer, commits)| end(&mut world, producer, commits)), expected);
        assert_eq!(world.state().is_some(), expected[1].is_some());
    }
}

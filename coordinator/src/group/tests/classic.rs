use ResponseError::*;

use super::*;

fn newcomer() -> JoinGroupRequest {
    joining("", &["range"])
}

fn instance(name: &str) -> JoinGroupRequest {
    newcomer().with_group_instance_id(Some(text(name)))
}

#[test]
fn members_get_ids_wait_for_each_other_vote_and_receive_the_leaders_assignment() {
    let mut world = world();
    let votes: [&[&str]; 3] = [&["a", "b", "c"], &["c", "b"], &["c", "b", "a"]];
    for (request_id, protocols) in (0..).zip(votes) {
        world.join(request_id, 9, joining("", protocols));
        let refused = world.joined().remove(0);
        assert_eq!(outcome(refused.error_code), Err(MemberIdRequired));
        world.join(request_id, 9, joining(&refused.member_id, protocols));
    }
    world.pass_ms(2 * DELAY_MS - 1);
    assert_eq!(world.joined(), [], "a newcomer prolongs the delay");
    world.pass_ms(1);
    let [leader, second, third] = &world.joined().try_into().unwrap();
    assert_eq!((leader.generation_id, leader.protocol_name.as_deref()), (1, Some("c")));
    assert_eq!([leader, second, third].map(|it| it.members.len()), [3, 0, 0]);

    assert_eq!(world.sync(second, &[]), []);
    assert_eq!(world.heartbeat(third), Ok(()));
    assert_eq!(world.commit((&third.member_id, 1), "t", 5), Err(RebalanceInProgress));
    assert_eq!(world.sync(leader, &[(&second.member_id, b"2")]), [Ok(vec![]), Ok(b"2".into())]);
    assert_eq!(world.sync(third, &[]), [Ok(vec![])]);
}

#[test]
fn a_join_that_does_not_fit_is_refused_and_disturbs_nobody() {
    let mut world = world();
    let [leader, ..] = world.form([newcomer(), newcomer(), newcomer()]);
    for (request, error) in [
        (newcomer().with_group_id(text("").into()), InvalidGroupId),
        (newcomer().with_session_timeout_ms(5999), InvalidSessionTimeout),
        (joining(&leader.member_id, &["other"]), InconsistentGroupProtocol),
        (joining("stranger", &["range"]), UnknownMemberId),
        (newcomer(), GroupMaxSizeReached),
    ] {
        world.join(0, 3, request);
        assert_eq!(outcome(world.joined()[0].error_code), Err(error));
    }
    assert_eq!(world.heartbeat(&leader), Ok(()));
    assert_eq!(world.heartbeat(&leader.with_generation_id(7)), Err(IllegalGeneration));
}

#[test]
fn a_silent_member_goes_with_its_session_and_one_that_does_not_rejoin_with_the_rebalance() {
    let mut world = world();
    let [leader, stuck, silent] = world.form([newcomer(), newcomer(), newcomer()]);
    world.pass_ms(SESSION_MS - 1);
    assert_eq!([&leader, &stuck].map(|it| world.heartbeat(it)), [Ok(()), Ok(())]);
    world.pass_ms(1);
    assert_eq!(world.heartbeat(&silent), Err(UnknownMemberId));
    assert_eq!(world.commit((&leader.member_id, 1), "t", 5), Ok(()), "while joins are gathered");

    world.join(0, 9, joining(&leader.member_id, &["range"]));
    for _ in 0..REBALANCE_MS / 1000 {
        assert_eq!((world.heartbeat(&stuck), world.joined()), (Err(RebalanceInProgress), vec![]));
        world.pass_ms(1000);
    }
    let alone = world.joined().remove(0);
    assert_eq!((alone.generation_id, alone.members.len()), (2, 1));
    assert_eq!(world.heartbeat(&stuck), Err(UnknownMemberId));
}

#[test]
fn only_the_leaders_unchanged_rejoin_starts_a_rebalance() {
    let mut world = world();
    let [leader, follower] = world.form([newcomer(), newcomer()]);
    world.join(0, 9, joining(&follower.member_id, &["range"]));
    assert_eq!((world.joined()[0].generation_id, world.heartbeat(&leader)), (1, Ok(())));
    world.join(0, 9, joining(&leader.member_id, &["range"]));
    assert_eq!(world.heartbeat(&follower), Err(RebalanceInProgress));
}

#[test]
fn a_static_member_returns_without_a_rebalance_and_fences_its_former_self() {
    let mut world = world();
    let [leader, follower] = world.form([instance("a"), instance("b")]);
    world.join(0, 9, instance("a"));
    let again = world.joined().remove(0);
    assert!(again.skip_assignment && again.leader == again.member_id && again.generation_id == 1);
    world.join(0, 5, instance("a"));
    let older = world.joined().remove(0);
    assert!(older.leader != older.member_id, "it must not assign");

    world.fail_over();
    assert_eq!([&older, &follower].map(|it| world.heartbeat(it)), [Ok(()), Ok(())]);
    world.join(0, 9, instance("a").with_member_id(leader.member_id));
    assert_eq!(outcome(world.joined()[0].error_code), Err(FencedInstanceId));
}

#[test]
fn a_static_member_that_returns_with_other_topics_starts_a_rebalance() {
    let returning = |topics: &[&'static str], user_data: &'static [u8]| {
        let (mut request, mut metadata) = (instance("b"), vec![0, 1]);
        ConsumerProtocolSubscription::default()
            .with_topics(topics.iter().map(|&it| it.into()).collect())
            .with_user_data(Some(user_data.into()))
            .encode(&mut metadata, 1)
            .unwrap();
        request.protocols[0].metadata = metadata.into();
        request
    };
    for topics in [&["t"][..], &["t", "v"], &["t", "u", "v"]] {
        let mut world = world();
        let [leader, _] = world.form([instance("a"), returning(&["t", "u"], b"")]);
        world.fail_over();
        world.join(0, 9, returning(&["u", "t"], b"other"));
        assert_eq!((world.joined()[0].generation_id, world.heartbeat(&leader)), (1, Ok(())));
        world.join(0, 9, returning(topics, b""));
        assert_eq!((world.joined(), world.heartbeat(&leader)), (vec![], Err(RebalanceInProgress)));
    }
}

#[test]
fn a_stable_group_outlives_its_coordinator_and_its_sessions_start_anew() {
    let mut world = world();
    let [leader, follower] = world.form([newcomer(), newcomer()]);
    let before = world.machine.describe_classic("g");
    world.pass_ms(SESSION_MS - 1);
    world.fail_over();
    world.pass_ms(SESSION_MS - 1);
    assert_eq!((world.machine.describe_classic("g"), world.heartbeat(&leader)), (before, Ok(())));
    world.pass_ms(1);
    assert_eq!(world.heartbeat(&follower), Err(UnknownMemberId));
}

#[test]
fn after_a_failover_a_join_is_refused_only_once_the_members_have_named_their_protocols() {
    let mut world = world();
    let both = ["sticky", "range"];
    let [old] = world.form([joining("", &both)]);
    world.fail_over();
    world.join(1, 9, newcomer());
    assert_eq!(outcome(world.joined()[0].error_code), Err(CoordinatorLoadInProgress));
    assert_eq!(world.heartbeat(&old), Err(RebalanceInProgress));
    world.join(0, 9, joining(&old.member_id, &both));
    assert_eq!(world.joined()[0].generation_id, 2);

    for (protocol, error) in [("range", MemberIdRequired), ("other", InconsistentGroupProtocol)] {
        world.join(1, 9, joining("", &[protocol]));
        assert_eq!(outcome(world.joined()[0].error_code), Err(error));
    }
}

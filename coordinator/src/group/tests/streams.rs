use ResponseError::*;
use kafka_protocol::messages::{
    StreamsGroupHeartbeatRequest as Request,
    streams_group_heartbeat_request::{
        CopartitionGroup, Endpoint, Subtopology, TaskIds, TopicInfo, Topology,
    },
};

use super::{
    records::{Role, Task, Tasks, by_subtopology},
    *,
};
use crate::group::streams::{describe, heartbeat};

/// A client's side of the protocol.
#[derive(Clone, Default)]
struct Thread {
    id: String,
    process: String,
    epoch: i32,
    tasks: Tasks,
    statuses: Vec<i8>,
    /// Each with its number of partitions.
    missing: Vec<(String, i32)>,
    endpoints: (i32, usize),
}

fn info(name: &str) -> TopicInfo {
    TopicInfo::default().with_name(text(name).into())
}

/// `t` is repartitioned through `r`, and counted in a store with the changelog `c`.
fn counting() -> Topology {
    let first = Subtopology::default().with_subtopology_id("0".into());
    let first = first
        .with_source_topics(vec![text("t").into()])
        .with_repartition_sink_topics(vec![text("r").into()]);
    let second = Subtopology::default().with_subtopology_id("1".into());
    let second = second
        .with_repartition_source_topics(vec![info("r")])
        .with_state_changelog_topics(vec![info("c")]);
    Topology::default().with_subtopologies(vec![second, first])
}

fn ready_world() -> World {
    let mut world = world();
    ["r", "c"].into_iter().for_each(|name| _ = world.topics.set(name, 4));
    world
}

impl Thread {
    fn join(
        world: &mut World,
        (id, process): (&str, &str),
        topology: Topology,
    ) -> Result<Thread, ResponseError> {
        let mut thread = Thread { id: id.into(), process: process.into(), ..Thread::default() };
        let request = (thread.request().with_topology(Some(topology)))
            .with_process_id(Some(text(process)))
            .with_user_endpoint(Some(Endpoint::default().with_host(text(process))))
            .with_rebalance_timeout_ms(REBALANCE_MS as i32);
        thread.send(world, request).map(|()| thread)
    }

    fn request(&self) -> Request {
        let ids = |role| {
            let each = by_subtopology(&self.tasks, role).into_iter();
            Some(
                each.map(|(id, it)| {
                    TaskIds::default().with_subtopology_id(text(id)).with_partitions(it)
                })
                .collect(),
            )
        };
        Request::default()
            .with_group_id(group_id())
            .with_member_id(text(&self.id))
            .with_member_epoch(self.epoch)
            .with_endpoint_information_epoch(self.endpoints.0)
            .with_active_tasks(ids(Role::Active))
            .with_standby_tasks(ids(Role::Standby))
            .with_warmup_tasks(Some(Vec::new()))
    }

    fn send(&mut self, world: &mut World, request: Request) -> Result<(), ResponseError> {
        let (reply, missing) = world.call(|it, cx| heartbeat(it, cx, Client::default(), &request));
        outcome(reply.error_code)?;
        self.epoch = reply.member_epoch;
        self.statuses = reply.status.unwrap().iter().map(|it| it.status_code).collect();
        self.missing = missing.iter().map(|it| (it.name.to_string(), it.partitions)).collect();
        if let Some(all) = reply.partitions_by_user_endpoint {
            self.endpoints = (reply.endpoint_information_epoch, all.len());
        }
        if let Some((active, standby)) = reply.active_tasks.zip(reply.standby_tasks) {
            self.tasks.clear();
            for (role, ids) in [(Role::Active, active), (Role::Standby, standby)]
                .iter()
                .flat_map(|(role, all)| all.iter().map(|it| (*role, it)))
            {
                let task = |&partition| Task {
                    role,
                    subtopology: ids.subtopology_id.as_str().into(),
                    partition,
                };
                self.tasks.extend(ids.partitions.iter().map(task));
            }
        }
        Ok(())
    }

    fn beat(&mut self, world: &mut World) {
        self.send(world, self.request()).unwrap()
    }

    fn in_role(&self, role: Role) -> Tasks {
        self.tasks.iter().filter(|it| it.role == role).map(|it| it.in_role(Role::Active)).collect()
    }
}

fn settle(world: &mut World, threads: &mut [Thread]) {
    (0..5).for_each(|_| threads.iter_mut().for_each(|it| it.beat(world)));
}

#[test]
fn no_task_is_assigned_until_all_topics_are_there_and_fit() {
    let (mut world, mut topology) = (world(), counting());
    let joined = CopartitionGroup::default()
        .with_source_topics(vec![0])
        .with_repartition_source_topics(vec![0]);
    topology.subtopologies[0].source_topics = vec![text("table").into()];
    topology.subtopologies[0].copartition_groups = vec![joined];
    let mut thread = Thread::join(&mut world, ("a", "p"), topology).unwrap();
    assert_eq!(
        (&thread.statuses[..], world.state().unwrap()),
        (&[1][..], "streams NotReady".into())
    );
    world.topics.set("table", 6);
    thread.beat(&mut world);
    assert_eq!(
        (&thread.statuses[..], &thread.missing[..]),
        (&[3][..], &[("r".into(), 6), ("c".into(), 6)][..])
    );
    for (topic, size, statuses, tasks) in
        [("r", 4, &[2][..], 0), ("r", 6, &[3], 0), ("c", 6, &[], 10)]
    {
        world.topics.set(topic, size);
        thread.beat(&mut world);
        assert_eq!((&thread.statuses[..], thread.tasks.len()), (statuses, tasks));
    }
}

#[test]
fn a_repartition_topic_that_nothing_feeds_is_refused() {
    let (mut world, mut topology) = (world(), counting());
    topology.subtopologies.pop();
    topology.subtopologies[0].repartition_sink_topics = vec![text("r").into()];
    assert_eq!(Thread::join(&mut world, ("a", "p"), topology).err(), Some(StreamsInvalidTopology));
    assert_eq!(world.state(), None);
}

#[test]
fn a_new_group_waits_for_its_members_and_one_of_them_can_stop_all() {
    let mut world = ready_world();
    world.group_configs = [(INITIAL_DELAY_KEY, 3000)].into();
    let mut threads = ["a", "b"].map(|id| Thread::join(&mut world, (id, id), counting()).unwrap());
    assert!(threads.iter().all(|it| it.statuses == [5] && it.tasks.is_empty() && it.epoch > 0));
    world.pass_ms(3000);
    threads.iter_mut().for_each(|it| it.beat(&mut world));
    assert!(
        threads
            .iter()
            .all(|it| it.statuses.is_empty() && it.tasks.len() == 4 && it.endpoints.1 == 2)
    );
    let [mut first, mut second] = threads;
    first
        .send(&mut world, first.request().with_member_epoch(-1).with_shutdown_application(true))
        .unwrap();
    second.beat(&mut world);
    assert_eq!((&second.statuses[..], second.endpoints.1), (&[4][..], 1));
}

#[test]
fn a_classic_group_keeps_its_offsets_and_a_task_can_be_committed_with_the_epoch_that_brought_it() {
    let mut world = ready_world();
    world.commit(("", -1), "t", 9).unwrap();
    let first = Thread::join(&mut world, ("a", "p"), counting()).unwrap();
    let (old, second) = (first.epoch, Thread::join(&mut world, ("b", "q"), counting()).unwrap());
    settle(&mut world, &mut [first, second]);
    assert_eq!(world.offsets(), [("t".into(), 9)]);
    assert_eq!(world.commit(("a", old), "t", 10), Ok(()));
    assert_eq!(world.commit(("b", old), "t", 10), Err(StaleMemberEpoch));
}

#[test]
fn a_standby_takes_over_from_a_member_that_leaves() {
    let mut world = ready_world();
    world.group_configs = [(STANDBY_REPLICAS_KEY, 1)].into();
    let mut topology = counting();
    topology.subtopologies.pop();
    topology.subtopologies[0].repartition_source_topics[0].partitions = 6;
    ["r", "c"].into_iter().for_each(|name| _ = world.topics.set(name, 6));
    let mut threads =
        ["a", "b", "c"].map(|id| Thread::join(&mut world, (id, id), topology.clone()).unwrap());
    settle(&mut world, &mut threads);
    let before = threads.clone();
    Thread { epoch: -1, ..threads[2].clone() }.beat(&mut world);
    settle(&mut world, &mut threads[..2]);
    let mut warm = 0;
    for (old, new) in before.iter().zip(&threads[..2]) {
        assert!(old.in_role(Role::Active).is_subset(&new.in_role(Role::Active)));
        assert_eq!((new.in_role(Role::Active).len(), new.in_role(Role::Standby).len()), (3, 3));
        warm += old.in_role(Role::Standby).intersection(&new.in_role(Role::Active)).count();
    }
    assert!(warm >= 1);
}

#[test]
fn no_task_is_active_twice_or_twice_in_a_process_and_any_compacted_log_restores_the_group() {
    for seed in 0..30 {
        let (mut world, mut rng, mut threads) =
            (ready_world(), fastrand::Rng::with_seed(seed), Vec::new());
        world.group_configs = [(STANDBY_REPLICAS_KEY, 2)].into();
        for step in 0..120 {
            match (rng.u8(..12), threads.len()) {
                (0, ..9) | (_, 0) => {
                    let names = (format!("m{step}"), format!("p{}", rng.u8(..4)));
                    threads
                        .push(Thread::join(&mut world, (&names.0, &names.1), counting()).unwrap());
                }
                (1, count) => {
                    Thread { epoch: -1, ..threads.swap_remove(rng.usize(..count)) }.beat(&mut world)
                }
                (2, _) => {
                    let before = world.call(|it, cx| describe(it, cx, "g"));
                    world.compact(rng.usize(..=world.log.len()));
                    world.fail_over();
                    assert_eq!(world.call(|it, cx| describe(it, cx, "g")), before, "{seed}");
                }
                // The reply is lost.
                (3, count) => {
                    let at = rng.usize(..count);
                    threads[at].clone().beat(&mut world);
                    threads[at].beat(&mut world)
                }
                (_, count) => threads[rng.usize(..count)].beat(&mut world),
            }
            let active = Vec::from_iter(threads.iter().flat_map(|it| it.in_role(Role::Active)));
            assert_eq!(BTreeSet::from_iter(&active).len(), active.len(), "{seed}");
            let held = threads.iter().flat_map(|it| {
                it.tasks.iter().map(|task| (&it.process, task.in_role(Role::Active)))
            });
            assert_eq!(BTreeSet::from_iter(held.clone()).len(), held.count(), "{seed}");
        }
        settle(&mut world, &mut threads);
        let sizes = |role| Vec::from_iter(threads.iter().map(|it| it.in_role(role).len()));
        let (active, processes) =
            (sizes(Role::Active), BTreeSet::from_iter(threads.iter().map(|it| &it.process)));
        if let Some((least, most)) = active.iter().min().zip(active.iter().max()) {
            assert!(most - least <= 1 && active.iter().sum::<usize>() == 8, "{seed}: {active:?}");
            assert_eq!(
                sizes(Role::Standby).iter().sum::<usize>(),
                4 * (processes.len() - 1).min(2),
                "{seed}"
            );
            assert_eq!(world.state().unwrap(), "streams Stable");
        }
    }
}

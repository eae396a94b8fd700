//! Who leads a partition that has had no replica in sync.

use super::*;

impl World {
    /// All three replicas have died with these logs.
    fn dead(min_isr: &str, ends: [i64; 3]) -> World {
        let mut world = World::new(&[1, 2, 3], min_isr);
        world.ends = (1..).zip(ends).collect();
        world.kill(&[3, 2, 1]);
        world
    }

    fn let_reports_wait(&mut self) {
        let overdue = self.reports.expire(&self.delta, Tick::default());
        self.decide(|delta, context, _| recovery::stop_waiting(delta, context, &overdue));
    }

    fn challenge(&mut self, sender: i32, has_proof: bool) {
        let IsrChange { partition, leader_epoch, .. } = self.isr_change(&[], &[]);
        let challenges =
            [Challenge { partition, leader_epoch, end: self.end_of(sender), has_proof }];
        self.decide(|delta, it, _| {
            recovery::challenge_leaders(delta, it, BrokerId(sender), &challenges)
        });
    }
}

#[test]
fn a_replica_stays_eligible_until_the_leader_commits_without_it() {
    let mut world = World::new(&[1, 2, 3], "1");
    world.kill(&[1, 2]);
    assert_eq!(world.state(), "3 3 12");
    world.start(1, Disk::Intact);
    world.catch_up(&[1]);
    assert_eq!(world.state(), "3 31 2");
    world.commit();
    assert_eq!(world.state(), "3 31 -");
}

#[test]
fn the_longer_of_two_logs_is_elected() {
    let mut world = World::dead("2", [5, 9, 9]);
    world.start(1, Disk::Intact);
    assert_eq!(world.state(), "- - 123");
    world.start(3, Disk::Intact);
    assert_eq!((world.state(), world.partition().unclean_epoch), ("3 3 12".into(), None));
}

#[test]
fn as_many_logs_are_compared_as_the_minimum_names() {
    let mut world = World::dead("3", [5, 5, 9]);
    [1, 2].into_iter().for_each(|id| world.start(id, Disk::Intact));
    assert_eq!(world.state(), "- - 123");
    world.start(3, Disk::Intact);
    assert_eq!(world.state(), "3 3 12");
}

#[test]
fn one_alone_is_elected_after_a_wait_and_only_without_a_sign_of_loss() {
    for (disk, expected) in [(Disk::Intact, "2 2 13"), (Disk::Unsynced, "- - 123")] {
        let mut world = World::dead("2", [9, 9, 9]);
        world.start(2, disk);
        assert_eq!(world.state(), "- - 123");
        world.let_reports_wait();
        assert_eq!(world.state(), expected);
    }
}

#[test]
fn after_crashes_without_syncs_the_longest_log_leads_and_not_the_last_leader() {
    let mut world = World::dead("2", [5, 7, 9]);
    (1..=3).for_each(|id| world.start(id, Disk::Unsynced));
    assert_eq!((world.state(), world.partition().unclean_epoch), ("3 3 12".into(), None));
}

#[test]
fn a_late_replica_takes_over_only_with_a_longer_log_and_while_nothing_is_committed() {
    for (end, commits, expected) in [(9, false, "2 2 13"), (5, false, "1 1 23"), (9, true, "1 1 -")]
    {
        let mut world = World::dead("1", [5, end, 5]);
        world.start(1, Disk::Intact);
        world.let_reports_wait();
        if commits {
            world.commit();
        }
        world.start(2, Disk::Intact);
        world.challenge(2, false);
        assert_eq!(world.state(), expected);
    }
}

#[test]
fn a_leader_that_lacks_committed_records_is_no_longer_eligible() {
    let mut world = World::new(&[1, 2, 3], "2");
    world.challenge(3, true);
    assert_eq!((world.state(), &world.partition().emptied), ("2 23 -".into(), &ids(&[1])));
}

#[test]
fn a_last_replica_with_another_directory_needs_an_unclean_election() {
    for disk in [Disk::Wiped, Disk::EarlierCopy] {
        let mut world = World::new(&[1], "1");
        world.start(1, disk);
        world.let_reports_wait();
        assert_eq!(world.state(), "- - -");
        assert_eq!((world.elect(Election::Unclean), world.state()), ("ok".into(), "1 1 -".into()));
    }
}

#[test]
fn an_unclean_election_takes_the_longest_log() {
    let mut world = World::new(&[1, 2, 3], "1");
    world.ends = BTreeMap::from([(2, 5), (3, 7)]);
    world.kill(&[2, 3]);
    world.commit();
    [(1, Disk::Wiped), (2, Disk::Intact), (3, Disk::Intact)]
        .into_iter()
        .for_each(|(id, disk)| world.start(id, disk));
    assert_eq!((world.state(), world.partition().unclean_epoch), ("- - -".into(), None));
    assert_eq!((world.elect(Election::Unclean), world.state()), ("ok".into(), "3 3 -".into()));
    assert_eq!(world.partition().unclean_epoch, Some(world.partition().leader_epoch));
}

#[test]
fn beside_an_earlier_release_only_replicas_that_left_below_the_minimum_are_eligible() {
    let mut world = World::new(&[1, 2, 3], "2");
    world.versions.newest = MetadataVersions::RECOVERY - 1;
    world.start(4, Disk::Intact);
    world.kill(&[3, 2, 1]);
    assert_eq!(world.state(), "- - 12");
    world.start_in(1, Disk::Unsynced, "");
    assert_eq!(world.state(), "- - 2");
    world.start_in(2, Disk::Intact, "");
    assert_eq!(world.state(), "2 2 -");
}

#[test]
fn a_replica_that_is_down_when_its_partition_is_created_is_eligible() {
    let mut world = World::in_racks(&[""; 2]);
    world.kill(&[2]);
    let (name, assignments, configs) = ("t".into(), vec![(0, ids(&[1, 2]))], Vec::new());
    world.create(NewTopic { name, partitions: -1, replication_factor: -1, assignments, configs });
    world.start(1, Disk::Wiped);
    world.start(2, Disk::Intact);
    assert_eq!(world.state(), "2 2 -");
}

#[test]
fn a_replica_that_is_offline_is_not_waited_for_beyond_a_session() {
    let mut world = World::new(&[1, 2], "2");
    let id = world.isr_change(&[], &[]).partition;
    world.kill(&[1, 2]);
    world.decide(|delta, it, _| {
        brokers::replicas_lost(delta, it, (BrokerId(1), Loss::Access), &[id])
    });
    world.start(2, Disk::Unsynced);
    assert_eq!(world.state(), "- - 12");
    world.let_reports_wait();
    assert_eq!(world.state(), "2 2 1");
}

#[test]
fn a_failover_to_two_live_replicas_holds_no_commit_up() {
    let (mut world, open) = (World::new(&[1, 2, 3], "1"), std::rc::Rc::new(()));
    for id in ids(&[2, 3]) {
        let origin = Origin { connection: std::rc::Rc::downgrade(&open), is_local: false };
        world.sessions.renew(id, Tick::default(), origin, 0);
    }
    world.kill(&[1]);
    assert_eq!(world.state(), "2 23 -");
    world.kill(&[2]);
    assert_eq!(world.state(), "3 3 2");
}

#[test]
fn a_replica_is_not_elected_alone_beside_one_that_has_more_of_the_same_epoch() {
    let mut world = World::new(&[1, 2], "1");
    world.ends = BTreeMap::from([(1, 5), (2, 7)]);
    world.kill(&[2]);
    world.commit();
    world.kill(&[1]);
    [2, 1].into_iter().for_each(|id| world.start(id, Disk::Intact));
    assert_eq!(world.state(), "2 2 1");
}

#[test]
fn a_replica_that_is_being_replaced_is_not_elected_for_its_longer_log() {
    let mut world = World::new(&[1, 2], "2");
    world.ends = BTreeMap::from([(1, 9), (2, 5)]);
    world.kill(&[2]);
    world.heartbeat(2, false);
    let id = world.isr_change(&[], &[]).partition;
    world.decide(|delta, it, _| partitions::discard_replica(delta, it, BrokerId(1), id)).unwrap();
    world.report();
    assert_eq!(world.state(), "2 2 -");
}

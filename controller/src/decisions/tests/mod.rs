//! The decisions about brokers and partitions, as plain functions on one delta.

mod elections;

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ringmill_core::{
    BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId, UniqueId, runtime::Tick,
};

use super::{
    brokers, configs,
    delta::{Context, MetadataDelta},
    election::Election,
    log_reports::Reports,
    partitions, recovery,
    sessions::{Origin, Sessions},
    topics,
};
use crate::{
    messages::{BrokerIdAndEpoch, Heartbeat},
    metadata::{Image, LogEnd, MetadataVersions, Partition},
    requests::*,
};

/// Brokers, and the partitions of topic `t`.
struct World {
    delta: MetadataDelta,
    sessions: Sessions,
    drawn: Cell<u8>,
    reports: Reports,
    /// Where each broker's log ends, if not at zero.
    ends: BTreeMap<i32, i64>,
    versions: MetadataVersions,
}

#[derive(Clone, Copy, PartialEq)]
enum Disk {
    Intact,
    Unsynced,
    Wiped,
    EarlierCopy,
}

fn ids(numbers: &[i32]) -> Vec<BrokerId> {
    numbers.iter().copied().map(BrokerId).collect()
}

fn error<T>(outcome: Result<T, Refusal>) -> String {
    outcome.map_or_else(|refusal| format!("{:?}", refusal.error), |_| "ok".to_owned())
}

impl World {
    /// Brokers 1 and up, each in its rack.
    fn in_racks(racks: &[&str]) -> World {
        let image = Image::default();
        let sessions = Sessions::fresh(&image, Tick::default(), Duration::from_secs(9));
        let (delta, drawn, (reports, ends)) =
            (MetadataDelta::on(&image), Cell::new(100), Default::default());
        let mut world =
            World { delta, sessions, drawn, reports, ends, versions: MetadataVersions::SUPPORTED };
        racks.iter().zip(1..).for_each(|(rack, id)| world.start_in(id, Disk::Intact, rack));
        world
    }

    /// Four brokers, and one partition.
    fn new(replicas: &[i32], min_isr: &str) -> World {
        let mut world = World::in_racks(&[""; 4]);
        let configs = vec![("min.insync.replicas".to_owned(), min_isr.to_owned())];
        let assignments = vec![(0, ids(replicas))];
        world.create(NewTopic {
            name: "t".into(),
            partitions: -1,
            replication_factor: -1,
            assignments,
            configs,
        });
        world
    }

    fn decide<T>(
        &mut self,
        decide: impl FnOnce(&mut MetadataDelta, &Context, &Sessions) -> T,
    ) -> T {
        let World { delta, sessions, drawn, reports, .. } = self;
        let context = Context {
            max_partitions: 1000,
            allows_unclean: false,
            draw_id: &|| UniqueId([drawn.replace(drawn.get() + 1); 16]),
            is_awaited: &|id| sessions.get(id).is_some(),
            is_connected: &|id| sessions.is_connected(id),
            reports,
        };
        let outcome = decide(delta, &context, sessions);
        let mut image = Image::clone(delta);
        image.apply(image.index() + 1, &[]).unwrap();
        *delta = MetadataDelta::on(&image);
        outcome
    }

    fn create(&mut self, new: NewTopic) {
        self.decide(|delta, context, _| {
            topics::create_topics(delta, context, vec![new]).remove(0).unwrap()
        });
    }

    fn start(&mut self, id: i32, disk: Disk) {
        self.start_in(id, disk, "");
        self.report();
    }

    /// As every active broker does while partition 0 has no leader.
    fn report(&mut self) {
        let Partition { leader: None, leader_epoch, replicas, .. } = self.partition().clone()
        else {
            return;
        };
        for id in replicas {
            let Some(epoch) = self.delta.active_epoch(id) else { continue };
            let reports = [LogReport {
                partition: self.isr_change(&[], &[]).partition,
                leader_epoch,
                end: self.end_of(id.0),
                high_watermark: Offset(0),
                was_truncated: false,
            }];
            self.reports.add(BrokerIdAndEpoch { id, epoch }, &reports, Tick::default());
            self.decide(|delta, it, _| recovery::note_reports(delta, it, id, &reports));
        }
    }

    fn end_of(&self, id: i32) -> LogEnd {
        let offset = Offset(self.ends.get(&id).copied().unwrap_or(0));
        LogEnd { last_epoch: Some(LeaderEpoch(0)), offset }
    }

    /// Has the leader commit records with its ISR.
    fn commit(&mut self) {
        self.catch_up(&[]);
    }

    fn start_in(&mut self, id: i32, disk: Disk, rack: &str) {
        let (id, rack, versions) = (BrokerId(id), Some(rack.to_owned()), self.versions);
        self.decide(|delta, context, sessions| {
            let old = delta.broker(id).filter(|_| disk != Disk::Wiped);
            let new = NewBroker {
                id,
                directory_id: old.map_or_else(context.draw_id, |old| old.directory_id),
                incarnation: (context.draw_id)(),
                intact_epoch: match disk {
                    Disk::Intact => old.map(|old| old.epoch),
                    Disk::EarlierCopy => Some(BrokerEpoch(0)),
                    Disk::Unsynced | Disk::Wiped => None,
                },
                rack,
                endpoints: Vec::new(),
                min_insync_replicas: 1,
                versions,
            };
            brokers::register(delta, context, sessions, new).unwrap()
        });
        self.heartbeat(id.0, false);
    }

    fn heartbeat(&mut self, id: i32, wants_to_stop: bool) -> bool {
        let (sender, published_index) =
            (BrokerIdAndEpoch { id: BrokerId(id), epoch: self.epoch(id) }, self.delta.index());
        self.sessions.renew(sender.id, Tick::default(), Origin::default(), published_index);
        let heartbeat = Heartbeat { sender, published_index, wants_to_stop };
        self.decide(|delta, context, sessions| {
            brokers::heartbeat(delta, context, sessions, &heartbeat)
        })
    }

    /// Their sessions go on.
    fn kill(&mut self, victims: &[i32]) {
        for id in ids(victims) {
            self.decide(|delta, context, _| brokers::fence(delta, context, id, ""));
        }
    }

    fn expire(&mut self, id: i32) {
        self.sessions.end(BrokerId(id));
        self.kill(&[id]);
    }

    fn epoch(&self, id: i32) -> BrokerEpoch {
        self.delta.broker(BrokerId(id)).unwrap().epoch
    }

    fn partition(&self) -> &Partition {
        &self.delta.topic("t").unwrap().partitions[0]
    }

    /// The leader, the ISR and the ELR, as in `1 12 3`.
    fn state(&self) -> String {
        let Partition { leader, isr, elr, .. } = self.partition();
        let digits = |ids: &[BrokerId]| match ids {
            [] => "-".to_owned(),
            _ => ids.iter().map(BrokerId::to_string).collect(),
        };
        [leader.as_slice(), isr, elr].map(digits).join(" ")
    }

    fn isr_change(&self, joining: &[i32], leaving: &[i32]) -> IsrChange {
        IsrChange {
            partition: PartitionId { topic: self.delta.topic("t").unwrap().id, index: 0 },
            leader_epoch: self.partition().leader_epoch,
            partition_epoch: self.partition().partition_epoch,
            joining: joining.iter().map(|&id| (BrokerId(id), self.epoch(id))).collect(),
            leaving: ids(leaving),
        }
    }

    fn send(&mut self, sender: i32, change: IsrChange) -> String {
        error(self.decide(|delta, it, _| {
            partitions::change_isrs(delta, it, BrokerId(sender), &[change]).remove(0)
        }))
    }

    fn catch_up(&mut self, joining: &[i32]) {
        assert_eq!(
            self.send(self.partition().leader.unwrap().0, self.isr_change(joining, &[])),
            "ok"
        );
    }

    fn elect(&mut self, election: Election) -> String {
        let named = Some(vec![("t".to_owned(), 0)]);
        error(self.decide(|delta, context, _| {
            partitions::elect(delta, context, election, named).remove(0).1
        }))
    }

    fn reassign(&mut self, target: Option<&[i32]>) -> String {
        let wanted = Reassignment {
            partition: ("t".into(), 0),
            target: target.map(ids),
            may_change_factor: true,
        };
        error(
            self.decide(|delta, context, _| {
                partitions::reassign(delta, context, &[wanted]).remove(0)
            }),
        )
    }

    fn set(&mut self, key: &str, value: &str) {
        let edits = vec![(key.to_owned(), ConfigEdit::Set(value.to_owned()))];
        let change = ConfigChange {
            resource: ConfigResource::Topic("t".into()),
            replaces_all: false,
            edits,
        };
        self.decide(|delta, context, _| configs::change(delta, context, &change).unwrap());
    }
}

#[test]
fn the_next_in_assignment_order_leads_and_the_preferred_one_returns_once_in_sync() {
    let mut world = World::new(&[3, 1, 2], "1");
    world.kill(&[3]);
    assert_eq!(
        (world.state().as_str(), world.partition().leader_epoch),
        ("1 12 3", LeaderEpoch(1))
    );
    world.start(3, Disk::Intact);
    assert_eq!(world.elect(Election::Preferred), "PreferredLeaderNotAvailable");
    world.catch_up(&[3]);
    assert_eq!(world.partition().leader_epoch, LeaderEpoch(1), "an ISR change is no new epoch");
    world.decide(|delta, context, _| partitions::rebalance_leaders(delta, context));
    assert_eq!(world.state(), "3 123 -");
    assert_eq!(world.elect(Election::Preferred), "ElectionNotNeeded");
}

#[test]
fn lowering_the_minimum_ends_eligibility_with_the_same_entry() {
    let mut world = World::new(&[1, 2], "2");
    world.kill(&[2]);
    assert_eq!(world.state(), "1 1 2");
    world.set("min.insync.replicas", "1");
    assert_eq!(world.state(), "1 1 -");
}

#[test]
fn an_offline_replica_is_not_elected_and_is_as_eligible_as_before_once_it_is_repaired() {
    let mut world = World::new(&[1, 2], "1");
    let id = world.isr_change(&[], &[]).partition;
    let go_offline = |world: &mut World| {
        world.decide(|delta, context, _| {
            brokers::replicas_lost(delta, context, (BrokerId(1), Loss::Access), &[id])
        })
    };
    assert_eq!(world.send(1, world.isr_change(&[], &[2])), "ok");
    go_offline(&mut world);
    assert_eq!(world.state(), "- - 1");
    world.start(1, Disk::Intact);
    assert_eq!((world.state(), world.partition().unclean_epoch), ("1 1 -".into(), None));
    world.set("unclean.leader.election.enable", "true");
    go_offline(&mut world);
    assert_eq!(world.state(), "2 2 -");
}

#[test]
fn an_unclean_election_waits_out_the_session_of_the_last_replica_in_sync() {
    let mut world = World::new(&[1, 2], "1");
    world.set("unclean.leader.election.enable", "true");
    assert_eq!(world.send(1, world.isr_change(&[], &[2])), "ok");
    world.kill(&[1]);
    assert_eq!(world.state(), "- - 1");
    world.expire(1);
    assert_eq!(world.state(), "2 2 -");
}

#[test]
fn a_controller_that_has_missed_a_registration_does_not_end_it() {
    let world = World::new(&[1, 2, 3], "2");
    let check = |id, epoch| {
        let sender = BrokerIdAndEpoch { id: BrokerId(id), epoch: BrokerEpoch(epoch) };
        error(brokers::check_sender(&world.delta, sender))
    };
    let (known, index) = (world.epoch(1).0, world.delta.index() as i64);
    let verdicts = [known - 1, known, known + 1].map(|epoch| check(1, epoch));
    assert_eq!(verdicts, ["StaleBrokerEpoch", "ok", "NotController"]);
    assert_eq!([check(9, index), check(9, index + 1)], ["BrokerIdNotRegistered", "NotController"]);
}

#[test]
fn an_isr_change_must_rest_on_the_present() {
    let mut world = World::new(&[1, 2, 3], "1");
    world.kill(&[3]);
    let before_restart = world.isr_change(&[3], &[]);
    assert_eq!(world.send(1, before_restart.clone()), "IneligibleReplica", "it is fenced");
    world.start(3, Disk::Wiped);
    let before_restart =
        IsrChange { joining: before_restart.joining, ..world.isr_change(&[], &[]) };
    assert_eq!(
        world.send(1, before_restart),
        "IneligibleReplica",
        "its progress was another disk's"
    );
    let good = world.isr_change(&[3], &[]);
    for (sender, change, expected) in [
        (2, good.clone(), "InvalidRequest"),
        (1, world.isr_change(&[], &[1, 2]), "InvalidRequest"),
        (1, world.isr_change(&[4], &[]), "InvalidRequest"),
        (1, IsrChange { leader_epoch: LeaderEpoch(-1), ..good.clone() }, "FencedLeaderEpoch"),
        (1, IsrChange { leader_epoch: LeaderEpoch(9), ..good.clone() }, "NotController"),
        (1, good.clone(), "ok"),
        (1, good, "InvalidUpdateVersion"),
    ] {
        assert_eq!(world.send(sender, change), expected);
    }
}

#[test]
fn a_stopping_broker_may_go_once_every_active_one_knows() {
    let mut world = World::new(&[1, 2, 3], "1");
    assert!(!world.heartbeat(1, true));
    assert_eq!(world.state(), "2 23 1");
    for other in 2..=4 {
        assert!(!world.heartbeat(1, true));
        world.heartbeat(other, false);
    }
    assert!(world.heartbeat(1, true));
}

#[test]
fn a_reassignment_drops_the_old_replicas_only_when_the_new_are_in_sync() {
    let mut world = World::new(&[1, 2], "2");
    assert_eq!(world.reassign(None), "NoReassignmentInProgress");
    assert_eq!(world.reassign(Some(&[3, 9])), "InvalidReplicaAssignment");
    assert_eq!(world.reassign(Some(&[3, 4])), "ok");
    world.catch_up(&[3]);
    assert_eq!(world.reassign(Some(&[3, 4])), "ok", "asking again must not finish it");
    assert_eq!(
        (world.state(), &world.partition().replicas),
        ("1 123 -".into(), &ids(&[3, 4, 1, 2]))
    );
    world.catch_up(&[4]);
    assert_eq!((world.state(), &world.partition().replicas), ("3 34 -".into(), &ids(&[3, 4])));

    assert_eq!(world.reassign(Some(&[1, 2])), "ok");
    world.catch_up(&[1]);
    world.set("min.insync.replicas", "1");
    world.kill(&[3, 4]);
    world.commit();
    assert_eq!(world.reassign(None), "InvalidReplicaAssignment", "only broker 1 has all records");
    world.start(4, Disk::Intact);
    world.catch_up(&[4]);
    assert_eq!((world.reassign(None), world.state()), ("ok".into(), "4 4 -".into()));
}

#[test]
fn placement_spreads_leaders_and_followers_over_brokers_and_racks() {
    for racks in [&[""; 3][..], &[""; 5], &["a", "a", "b", "b", "c", "c"], &["a", "b", "a", "b"]] {
        let (mut world, count) = (World::in_racks(racks), racks.len());
        let (name, partitions) = ("t".to_owned(), (count * (count - 1)) as i32);
        world.create(NewTopic {
            name,
            partitions,
            replication_factor: 3,
            assignments: vec![],
            configs: vec![],
        });
        let partitions = &world.delta.topic("t").unwrap().partitions;
        for id in (1..=count as i32).map(BrokerId) {
            let led = Vec::from_iter(partitions.iter().filter(|it| it.leader == Some(id)));
            let held = partitions.iter().filter(|it| it.replicas.contains(&id)).count();
            assert_eq!((led.len(), held), (count - 1, 3 * (count - 1)), "{racks:?}");
            assert!(
                BTreeSet::from_iter(led.iter().map(|it| it.replicas[1])).len() > 1,
                "{racks:?}"
            );
        }
        for partition in partitions {
            let used =
                BTreeSet::from_iter(partition.replicas.iter().map(|id| racks[id.0 as usize - 1]));
            assert_eq!(used.len(), BTreeSet::from_iter(racks).len(), "{racks:?}");
        }
    }
}

#[test]
fn a_leader_may_leave_the_isr_unless_it_is_the_last() {
    let mut world = World::new(&[1, 2], "1");
    assert_eq!(
        (world.send(1, world.isr_change(&[], &[1])), world.state()),
        ("ok".into(), "2 2 1".into())
    );
    assert_eq!(world.send(2, world.isr_change(&[], &[2])), "InvalidRequest");
}

#[test]
fn the_last_in_sync_is_discarded_only_for_an_eligible_replica_that_is_up() {
    let mut world = World::new(&[1, 2], "2");
    let id = world.isr_change(&[], &[]).partition;
    let discard = |world: &mut World| {
        error(world.decide(|delta, it, _| partitions::discard_replica(delta, it, BrokerId(1), id)))
    };
    world.kill(&[2]);
    assert_eq!((discard(&mut world), world.state()), ("NotEnoughReplicas".into(), "1 1 2".into()));
    world.heartbeat(2, false);
    assert_eq!(discard(&mut world), "ok");
    world.report();
    assert_eq!(world.state(), "2 2 -");
}

#[test]
fn a_replica_is_discarded_only_while_another_is_in_sync_and_its_progress_is_then_void() {
    let mut world = World::new(&[1, 2, 3], "3");
    let id = world.isr_change(&[], &[]).partition;
    let discard =
        |world: &mut World, broker| {
            error(world.decide(|delta, it, _| {
                partitions::discard_replica(delta, it, BrokerId(broker), id)
            }))
        };
    world.decide(|delta, it, _| {
        brokers::replicas_lost(delta, it, (BrokerId(3), Loss::Access), &[id])
    });
    assert_eq!(world.state(), "1 12 3");
    for _ in 0..2 {
        let on_old_progress = world.isr_change(&[3], &[]);
        assert_eq!((discard(&mut world, 3), world.state()), ("ok".into(), "1 12 -".into()));
        assert_eq!(world.send(1, on_old_progress), "FencedLeaderEpoch");
    }
    assert_eq!((discard(&mut world, 1), world.state()), ("ok".into(), "2 2 -".into()));
    assert_eq!(discard(&mut world, 2), "NotEnoughReplicas");
    world.catch_up(&[3]);
    assert_eq!(world.state(), "2 23 -");
}

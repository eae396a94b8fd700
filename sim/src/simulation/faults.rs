//! The faults, and which of them a cluster has promised to survive at a given moment.

use std::time::Duration;

use ringmill_core::{
    UniqueId,
    runtime::{Tick, sim::Crash},
};

use super::{Failure, World, diary::trace, shape::pick, workload::Cast};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Kill,
    Stop,
    PowerLoss,
    KillAll,
    PowerLossOfAll,
    WipedDisk,
    BitRot,
    FailedReads,
    FailedWrite,
    FullDisk,
    SlowDisk,
    Pause,
    ClockJump,
    ConnectionReset,
    Isolation,
    TwoWayPartition,
    OneWayPartition,
    ClientCrash,
    Reassignment,
    DeleteRecords,
}

/// Each with its weight, in a run that has it at all.
const FAULTS: &[(Fault, usize)] = &[
    (Fault::Kill, 4),
    (Fault::Stop, 2),
    (Fault::PowerLoss, 4),
    (Fault::KillAll, 1),
    (Fault::PowerLossOfAll, 2),
    (Fault::WipedDisk, 2),
    (Fault::BitRot, 3),
    (Fault::FailedReads, 1),
    (Fault::FailedWrite, 3),
    (Fault::FullDisk, 3),
    (Fault::SlowDisk, 2),
    (Fault::Pause, 2),
    (Fault::ClockJump, 1),
    (Fault::ConnectionReset, 3),
    (Fault::Isolation, 4),
    (Fault::TwoWayPartition, 2),
    (Fault::OneWayPartition, 3),
    (Fault::ClientCrash, 2),
    (Fault::Reassignment, 2),
    (Fault::DeleteRecords, 1),
];

type Remedy = Box<dyn FnOnce(&mut World)>;

pub struct Nemesis {
    menu: Vec<Fault>,
    remedies: Vec<(Tick, Remedy)>,
    wound: Option<Wound>,
    last_victim: usize,
}

/// A node has lost data, and the others have yet to make up for it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wound {
    /// With the directory id that it had, if it was a voter and has lost that too.
    Open(Option<UniqueId>),
    /// This node's disk is damaged. That may never be noticed, so it never counts as healed.
    Hidden(usize),
}

impl Nemesis {
    /// Each run has only some kinds of fault, so that none always hides what another would show.
    pub fn draw(world: &mut World) -> Nemesis {
        let chosen = FAULTS.iter().filter(|_| world.rng.u8(..5) < 3);
        let mut menu = Vec::from_iter(chosen.flat_map(|&(fault, weight)| [fault].repeat(weight)));
        menu.push(Fault::Kill);
        Nemesis { menu, remedies: Vec::new(), wound: None, last_victim: 0 }
    }

    /// Injects faults for `duration`, and then ends them all.
    pub fn rage(
        mut self,
        world: &mut World,
        cast: &Cast,
        duration: Duration,
    ) -> Result<(), Failure> {
        let (end, longest_calm) = (world.now() + duration, pick(&mut world.rng, &[200, 400, 800]));
        let mut next_fault = world.now() + draw_span(world, longest_calm);
        while world.now() < end {
            let next = self.remedies.iter().map(|it| it.0).fold(next_fault.min(end), Tick::min);
            world.run_for(next - world.now(), |_| false)?;
            let now = world.now();
            self.remedies.extract_if(.., |it| it.0 <= now).for_each(|(_, remedy)| remedy(world));
            if now >= next_fault {
                let fault = pick(&mut world.rng, &self.menu);
                self.inject(world, cast, fault)?;
                next_fault = world.now() + draw_span(world, longest_calm);
            }
        }
        trace(format_args!("all faults end"));
        self.remedies.into_iter().for_each(|(_, remedy)| remedy(world));
        Ok(())
    }

    fn inject(&mut self, world: &mut World, cast: &Cast, fault: Fault) -> Result<(), Failure> {
        // Striking one node again meets it in recovery.
        let count = world.nodes.len();
        let id = if world.rng.u8(..4) == 0 { self.last_victim } else { world.rng.usize(..count) };
        self.last_victim = id;
        let id = match (fault, self.wound) {
            (Fault::BitRot | Fault::FailedReads, Some(Wound::Hidden(damaged))) => damaged,
            _ => id,
        };
        let host = world.nodes[id].host.clone();
        if world.rng.bool() {
            // Between two changes of its disk that belong together, most likely.
            let changes = host.disk_changes() + world.rng.u64(1..8);
            world.run_for(Duration::from_millis(100), |_| host.disk_changes() >= changes)?;
        }
        if !self.admit(world, fault, id) {
            return Ok(());
        }
        trace(format_args!("FAULT {fault:?}, node {id}"));
        world.stage.count(&format!("fault: {fault:?}"));
        let others = (0..count).filter(|&other| other != id).map(|it| world.nodes[it].host.clone());
        let (peers, clients) = (Vec::from_iter(others), cast.hosts());
        match fault {
            Fault::Kill => self.crash(world, id, Crash::Kill)?,
            Fault::PowerLoss => self.crash(world, id, Crash::PowerLoss)?,
            Fault::KillAll => (0..count).try_for_each(|id| self.crash(world, id, Crash::Kill))?,
            Fault::PowerLossOfAll => {
                (0..count).try_for_each(|id| self.crash(world, id, Crash::PowerLoss))?
            }
            Fault::WipedDisk => {
                self.crash(world, id, Crash::PowerLoss)?;
                host.wipe_disk();
            }
            Fault::BitRot => world.rot(id),
            Fault::FailedReads => {
                world.note_damage(id);
                host.set_read_failures(Some(world.rng.u8(1..8)));
                self.later(world, move |world| {
                    host.set_read_failures(None);
                    world.start(id);
                });
            }
            Fault::FailedWrite => {
                world.nodes[id].ailments.had_failed_write = true;
                host.fail_after(world.rng.u64(..8));
                self.later(world, move |world| {
                    host.fail_after(u64::MAX);
                    world.start(id);
                });
            }
            Fault::FullDisk => {
                world.nodes[id].ailments.was_full = true;
                host.set_room(Some(pick(&mut world.rng, &[0, 0, 20, 100, 250, 300]) << 10));
                // Longer than the others, since free space is measured once a second.
                let end = world.now() + Duration::from_millis(world.rng.u64(200..2000));
                self.remedies.push((end, Box::new(move |_| host.set_room(None))));
            }
            Fault::Stop => {
                world.stop(id);
                self.later(world, move |world| world.start(id));
            }
            Fault::SlowDisk => {
                host.set_disk_slowness(world.rng.u32(5..100));
                self.later(world, move |_| host.set_disk_slowness(1));
            }
            Fault::Pause => {
                host.set_paused(true);
                self.later(world, move |world| world.resume(id));
            }
            Fault::ClockJump => {
                host.set_wall_clock_skew(world.rng.i64(-60_000..60_000));
                self.later(world, move |_| host.set_wall_clock_skew(0));
            }
            Fault::ConnectionReset => host.reset_connections(world.rng.u8(1..4)),
            Fault::Isolation | Fault::TwoWayPartition | Fault::OneWayPartition => {
                // An isolated node keeps its clients, who then write to a leader that is deposed.
                let mut parted = peers;
                if fault != Fault::Isolation {
                    parted.extend(clients);
                    parted.retain(|_| world.rng.bool());
                }
                let [out, back] = match fault {
                    Fault::OneWayPartition => pick(&mut world.rng, &[[true, false], [false, true]]),
                    _ => [true, true],
                };
                let block = move |is_blocked| {
                    for other in &parted {
                        host.set_blocked(other, is_blocked && out);
                        other.set_blocked(&host, is_blocked && back);
                    }
                };
                block(true);
                self.later(world, move |_| block(false));
            }
            Fault::ClientCrash => cast.crash_one(&mut world.rng),
            Fault::Reassignment => world.reassign_any(),
            Fault::DeleteRecords => world.delete_any_records(),
        }
        Ok(())
    }

    /// Says whether the cluster has promised to survive `fault` now, and notes the data that it costs.
    fn admit(&mut self, world: &World, fault: Fault, id: usize) -> bool {
        let members = world.newest_image().map_or(Vec::new(), |image| image.members().to_vec());
        self.wound.take_if(|wound| {
            let is_replaced = |voter| members.iter().all(|it| Some(it.directory_id) != voter);
            matches!(*wound, Wound::Open(voter) if world.is_whole() && is_replaced(voter))
        });
        let syncs = world.shape.syncs;
        match fault {
            // Without syncs, a killed broker is not known to be intact, so a wounded one may lead.
            Fault::Kill | Fault::KillAll | Fault::Stop | Fault::FailedWrite => {
                syncs || self.wound.is_none()
            }
            // While a voter is being replaced, losing its new disk too would lose two votes of four.
            Fault::BitRot | Fault::FailedReads if self.wound == Some(Wound::Hidden(id)) => {
                !world.nodes[id].ailments.has_new_disk
            }
            // Such a wound lasts, and would rule out all further kills.
            Fault::BitRot | Fault::FailedReads if !syncs => false,
            Fault::PowerLossOfAll => syncs,
            Fault::PowerLoss if syncs => true,
            Fault::PowerLoss | Fault::WipedDisk | Fault::BitRot | Fault::FailedReads => {
                let is_safe = world.shape.survives_a_disk()
                    && self.wound.is_none()
                    && (syncs || world.is_whole());
                let voter = members.iter().find(|member| member.node_id.0 == id as i32);
                let lost_voter = voter.filter(|_| fault == Fault::WipedDisk);
                let is_admitted = is_safe && !members.is_empty();
                if is_admitted {
                    self.wound = Some(match fault {
                        Fault::BitRot | Fault::FailedReads => Wound::Hidden(id),
                        _ => Wound::Open(lost_voter.map(|member| member.directory_id)),
                    });
                }
                is_admitted
            }
            _ => true,
        }
    }

    fn crash(&mut self, world: &mut World, id: usize, crash: Crash) -> Result<(), Failure> {
        world.crash(id, crash)?;
        world.nodes[id].host.set_cut_off(crash == Crash::PowerLoss);
        if world.rng.u8(..4) == 0 {
            world.nodes[id].shards = world.rng.usize(1..=world.shape.most_shards);
        }
        self.later(world, move |world| world.start(id));
        Ok(())
    }

    fn later(&mut self, world: &mut World, remedy: impl FnOnce(&mut World) + 'static) {
        self.remedies.push((world.now() + draw_span(world, 1200), Box::new(remedy)));
    }
}

/// Up to `longest_ms`, and often much less.
fn draw_span(world: &mut World, longest_ms: u64) -> Duration {
    let longest_us = longest_ms * pick(&mut world.rng, &[30, 200, 1000, 1000]);
    Duration::from_micros(world.rng.u64(1..longest_us))
}

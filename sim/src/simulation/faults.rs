//! The faults, and when they begin and end.

use std::{path::PathBuf, time::Duration};

use ringmill_core::runtime::{Tick, sim::Crash};

use super::{
    DATA_DIR, Failure, World,
    fault_model::FaultModel,
    log_capture::trace,
    offline_faults::Backup,
    spec::{SECOND_DIR, pick},
    tiering::Health,
    workload::Workload,
};

const WEEK_MS: i64 = 7 * 86_400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Fault {
    Kill,
    Stop,
    PowerLoss,
    KillAll,
    PowerLossOfAll,
    WipedDisk,
    BitRot,
    BitRotWhileDown,
    RemovedFile,
    RemovedPartition,
    Rollback,
    EmptyMount,
    FailedReads,
    FailedWrite,
    FullDisk,
    SlowDisk,
    HungDisk,
    Pause,
    ClockJump,
    ClockJumpOfWeeks,
    SlowLookups,
    FailedLookups,
    ConnectionReset,
    Isolation,
    TwoWayPartition,
    OneWayPartition,
    ClientCrash,
    Reassignment,
    DeleteRecords,
    StoreOutage,
    SlowStore,
    FlakyStore,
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
    (Fault::BitRotWhileDown, 3),
    (Fault::RemovedFile, 3),
    (Fault::RemovedPartition, 1),
    (Fault::Rollback, 4),
    (Fault::EmptyMount, 2),
    (Fault::FailedReads, 1),
    (Fault::FailedWrite, 3),
    (Fault::FullDisk, 3),
    (Fault::SlowDisk, 2),
    (Fault::HungDisk, 2),
    (Fault::Pause, 2),
    (Fault::ClockJump, 1),
    (Fault::ClockJumpOfWeeks, 2),
    (Fault::SlowLookups, 1),
    (Fault::FailedLookups, 1),
    (Fault::ConnectionReset, 3),
    (Fault::Isolation, 4),
    (Fault::TwoWayPartition, 2),
    (Fault::OneWayPartition, 3),
    (Fault::ClientCrash, 2),
    (Fault::Reassignment, 2),
    (Fault::DeleteRecords, 1),
];

/// Every run that has a bucket has these, so many times each.
const STORE_FAULTS: [Fault; 3] = [Fault::StoreOutage, Fault::SlowStore, Fault::FlakyStore];
const STORE_FAULT_WEIGHT: usize = 5;

type Undo = Box<dyn FnOnce(&mut World)>;

pub struct Nemesis {
    enabled: Vec<Fault>,
    undos: Vec<(Tick, Undo)>,
    last_victim: usize,
    longest_gap_ms: u64,
    next_fault: Tick,
    last_fault: Tick,
    end: Tick,
    pub(super) fault_model: FaultModel,
    pub(super) backup: Option<Backup>,
}

impl Nemesis {
    /// Each run has only some kinds of fault, so that none always hides what another would show.
    /// They are those of `only`, unless that is empty.
    pub fn draw(world: &mut World, only: &[Fault], duration: Duration) -> Nemesis {
        let chosen = FAULTS.iter().filter(|_| world.rng.u8(..5) < 3);
        let mut enabled =
            Vec::from_iter(chosen.flat_map(|&(fault, weight)| [fault].repeat(weight)));
        enabled.push(Fault::Kill);
        enabled.extend(
            world.spec.tiering.iter().flat_map(|_| STORE_FAULTS.repeat(STORE_FAULT_WEIGHT)),
        );
        let longest_gap_ms = pick(&mut world.rng, &[200, 400, 800]);
        Nemesis {
            enabled: if only.is_empty() { enabled } else { only.to_vec() },
            undos: Vec::new(),
            last_victim: 0,
            longest_gap_ms,
            next_fault: world.now() + draw_span(world, longest_gap_ms),
            last_fault: world.now() + duration,
            end: world.now() + duration,
            fault_model: FaultModel::default(),
            backup: None,
        }
    }

    /// Injects faults for its duration, or until an outage is over, and then ends them all.
    pub fn run(mut self, world: &mut World, workload: &Workload) -> Result<(), Failure> {
        while self.step(world, workload, Duration::MAX)? {}
        self.end_faults(world);
        Ok(())
    }

    /// Goes on to the next fault, or for `longest`. False once its time is up.
    pub(super) fn step(
        &mut self,
        world: &mut World,
        workload: &Workload,
        longest: Duration,
    ) -> Result<bool, Failure> {
        let next =
            self.backup.iter().map(|it| it.due).fold(self.next_fault.min(self.end), Tick::min);
        self.pass(world, (next - world.now()).min(longest), |_| false)?;
        if let Some(backup) = self.backup.take_if(|it| it.due <= world.now()) {
            self.roll_back(world, workload, backup)?;
        } else if world.now() >= self.next_fault {
            let fault = pick(&mut world.rng, &self.enabled);
            // Or else outages could prolong a run without end.
            if world.now() < self.last_fault {
                self.inject(world, workload, fault)?;
            }
            self.next_fault = world.now() + draw_span(world, self.longest_gap_ms);
        }
        Ok(world.now() < self.end)
    }

    /// As [`World::run_for`], and ends each fault whose time is up.
    pub(super) fn pass(
        &mut self,
        world: &mut World,
        duration: Duration,
        is_over: impl Fn(&World) -> bool,
    ) -> Result<(), Failure> {
        let end = world.now() + duration;
        while world.now() < end && !is_over(world) {
            let next = self.undos.iter().map(|it| it.0).fold(end, Tick::min);
            world.run_for(next - world.now(), &is_over)?;
            let now = world.now();
            self.undos.extract_if(.., |it| it.0 <= now).for_each(|(_, undo)| undo(world));
        }
        Ok(())
    }

    pub(super) fn end_faults(&mut self, world: &mut World) {
        trace(format_args!("all faults end"));
        self.undos.drain(..).for_each(|(_, undo)| undo(world));
    }

    fn inject(
        &mut self,
        world: &mut World,
        workload: &Workload,
        fault: Fault,
    ) -> Result<(), Failure> {
        // Hitting one node again meets it in recovery.
        let count = world.nodes.len();
        let id = if world.rng.u8(..4) == 0 { self.last_victim } else { world.rng.usize(..count) };
        self.last_victim = id;
        let id = match fault {
            Fault::BitRot | Fault::FailedReads => self.fault_model.damaged_node().unwrap_or(id),
            _ => id,
        };
        let host = world.nodes[id].host.clone();
        // So that every kind of fault meets moves at every step.
        if world.rng.u8(..3) == 0 && world.move_any_replica(id) {
            let span = draw_span(world, 40);
            world.run_for(span, |_| false)?;
        }
        if world.spec.has_second_dir && world.rng.bool() && world.move_any_to_dir(id) {
            let span = draw_span(world, 80);
            world.run_for(span, |_| false)?;
        }
        if world.rng.bool() {
            // Between two changes of its disk that belong together, most likely.
            let changes = host.disk_changes() + world.rng.u64(1..8);
            world.run_for(Duration::from_millis(100), |_| host.disk_changes() >= changes)?;
        }
        let is_damaged_already = self.fault_model.damaged_node().is_some();
        // Or else few backups would ever be restored.
        let is_kept_for_rollback = self.backup.is_some() && fault.loses_data(&world.spec);
        if is_kept_for_rollback || !self.fault_model.admit(world, workload, fault, id) {
            return Ok(());
        }
        if fault == Fault::Rollback {
            return self.back_up(world, id);
        }
        world.announce(fault, id);
        let others = (0..count).filter(|&other| other != id).map(|it| world.nodes[it].host.clone());
        let (peers, mut clients) = (Vec::from_iter(others), workload.hosts());
        clients.extend(world.peer.iter().flat_map(|it| &it.nodes).map(|it| it.host.clone()));
        match fault {
            Fault::Kill => self.crash(world, id, Crash::Kill)?,
            Fault::PowerLoss => {
                self.crash(world, id, Crash::PowerLoss)?;
                if !world.spec.fsyncs {
                    world.nodes[id].note_tampering();
                }
            }
            Fault::KillAll => (0..count).try_for_each(|id| self.crash(world, id, Crash::Kill))?,
            Fault::PowerLossOfAll => {
                (0..count).try_for_each(|id| self.crash(world, id, Crash::PowerLoss))?
            }
            Fault::WipedDisk
            | Fault::BitRotWhileDown
            | Fault::RemovedFile
            | Fault::RemovedPartition
            | Fault::EmptyMount => self.tamper(world, fault, id)?,
            Fault::Rollback => unreachable!("it begins with a backup"),
            Fault::BitRot => world.corrupt(id, is_damaged_already),
            Fault::FailedReads => {
                world.note_damage(id);
                host.set_read_failures(Some(world.rng.u8(1..8)));
                self.later(world, move |world| {
                    host.set_read_failures(None);
                    world.start(id);
                });
            }
            Fault::FailedWrite => {
                world.nodes[id].disk_faults.had_failed_write = true;
                host.fail_after(world.rng.u64(..8));
                self.later(world, move |world| {
                    host.fail_after(u64::MAX);
                    world.start(id);
                });
            }
            Fault::FullDisk => {
                world.nodes[id].disk_faults.was_full = true;
                host.set_room(Some(pick(&mut world.rng, &[0, 0, 20, 100, 250, 300]) << 10));
                // Longer than the others, since free space is measured once a second.
                let end = world.now() + Duration::from_millis(world.rng.u64(200..2000));
                self.undos.push((end, Box::new(move |_| host.set_room(None))));
            }
            Fault::Stop => {
                world.stop(id);
                self.later(world, move |world| world.start(id));
            }
            Fault::SlowDisk => {
                host.set_disk_slowness(world.rng.u32(5..100));
                self.later(world, move |_| host.set_disk_slowness(1));
            }
            Fault::HungDisk => {
                let dirs = ["/", "/", DATA_DIR, SECOND_DIR, "/data/ringmill-journal"];
                let dir = PathBuf::from(pick(&mut world.rng, &dirs));
                trace(format_args!("{dir:?} hangs"));
                host.set_disk_hung(&dir, true);
                let span = draw_span(world, 2500);
                self.after(world, span, move |_| host.set_disk_hung(&dir, false));
            }
            Fault::ClockJumpOfWeeks => {
                let skew_ms = world.rng.i64(2 * WEEK_MS..9 * WEEK_MS);
                let skew_ms = pick(&mut world.rng, &[skew_ms, skew_ms, -skew_ms]);
                trace(format_args!("its clock is off by {} days", skew_ms / 86_400_000));
                world.nodes[id].has_wrong_date = true;
                host.set_wall_clock_skew(skew_ms);
                let mut span = draw_span(world, 1500);
                if !world.spec.serves_alone(id) && world.rng.bool() {
                    span += self.restart(world, id)?;
                }
                self.after(world, span, move |world| world.nodes[id].correct_clock());
            }
            Fault::SlowLookups => {
                host.set_lookup_delay(draw_span(world, 2000));
                host.reset_connections(2);
                self.later(world, move |_| host.set_lookup_delay(Duration::ZERO));
            }
            Fault::FailedLookups => {
                let name = world.spec.host_name(id);
                host.set_failing_name(&name, Some(draw_span(world, 2000)));
                host.reset_connections(2);
                self.later(world, move |_| host.set_failing_name(&name, None));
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
            Fault::ClientCrash => workload.crash_one(&mut world.rng),
            Fault::Reassignment => world.reassign_any(),
            Fault::DeleteRecords => world.delete_any_records(),
            Fault::StoreOutage | Fault::SlowStore | Fault::FlakyStore => {
                let health = match fault {
                    Fault::StoreOutage => Health::Down,
                    Fault::SlowStore => Health::Slow,
                    _ => Health::Flaky(world.rng.u64(2..10)),
                };
                let struck = if world.rng.bool() { id..id + 1 } else { 0..count };
                let set = move |world: &mut World, health| {
                    world.nodes[struck.clone()].iter().for_each(|it| it.set_store_health(health))
                };
                set(world, health);
                let end = world.now() + Duration::from_millis(world.rng.u64(100..2000));
                self.undos.push((end, Box::new(move |world| set(world, Health::Sound))));
            }
        }
        Ok(())
    }

    fn crash(&mut self, world: &mut World, id: usize, crash: Crash) -> Result<(), Failure> {
        world.take_down(id, crash)?;
        self.later(world, move |world| world.start(id));
        Ok(())
    }

    fn later(&mut self, world: &mut World, undo: impl FnOnce(&mut World) + 'static) {
        self.undos.push((world.now() + draw_span(world, 1200), Box::new(undo)));
    }

    /// The end of the run waits for it.
    pub(super) fn after(
        &mut self,
        world: &World,
        span: Duration,
        undo: impl FnOnce(&mut World) + 'static,
    ) {
        self.last_until(world.now() + span);
        self.undos.push((world.now() + span, Box::new(undo)));
    }

    pub(super) fn last_until(&mut self, end: Tick) {
        self.end = self.end.max(end);
    }
}

/// Up to `longest_ms`, and often much less.
pub(super) fn draw_span(world: &mut World, longest_ms: u64) -> Duration {
    let longest_us = longest_ms * pick(&mut world.rng, &[30, 200, 1000, 1000]);
    Duration::from_micros(world.rng.u64(1..longest_us))
}

//! What happens to one node's files while it is down, alone or with all the others.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use ringmill_core::runtime::{
    Tick,
    sim::{Crash, Snapshot},
};
use ringmill_storage::JOURNAL_DIR;

use super::{
    Failure, Fault, World,
    corruption::FileKind,
    faults::{Nemesis, draw_span},
    log_capture::trace,
    node::Missing,
    spec::pick,
    workload::Workload,
};

/// A node that has not stopped by then is killed.
const STOP_TIMEOUT: Duration = Duration::from_millis(500);
/// Three of a broker's sessions.
const LONGEST_START_DELAY_MS: u64 = 1500;
/// Leaves most of one session for the others' recovery.
const PROMPT_START_MS: u64 = 100;

pub struct Backup {
    node: usize,
    run: u32,
    files: Snapshot,
    /// When it is restored.
    pub due: Tick,
}

enum OfflineFault {
    Wipe,
    Flips(FileKind),
    Removal(FileKind),
    PartitionRemoval,
    Rollback(Backup),
    EmptyMount(&'static str),
}

impl OfflineFault {
    /// Whether the node may take itself for intact. Only its peers then know better, so the promise
    /// holds only if they are back within a session of it.
    fn may_leave_no_sign(&self, world: &World, id: usize) -> bool {
        match self {
            // Either can pass for the end of what was written.
            OfflineFault::Flips(kind) => *kind == FileKind::Journal,
            OfflineFault::Removal(kind) => {
                matches!(kind, FileKind::Segment | FileKind::NewestSegment)
            }
            // The controller knows which run was a broker's last. Nobody knows that of a voter.
            OfflineFault::Rollback(Backup { run, files, .. }) => {
                let is_whole_disk = files.path().parent().is_none();
                let has_run_since = world.nodes[id].active_run > *run;
                !(is_whole_disk && has_run_since) || world.spec.roles[id].is_controller()
            }
            OfflineFault::Wipe | OfflineFault::PartitionRemoval | OfflineFault::EmptyMount(_) => {
                false
            }
        }
    }

    fn apply(self, world: &mut World, id: usize) {
        let (host, is_replicated) =
            (world.nodes[id].host.clone(), world.spec.survives_the_disk_of(id));
        if !matches!(self, OfflineFault::Wipe) {
            world.note_damage(id);
        }
        let remove = |path: PathBuf| {
            trace(format_args!("{path:?} is removed"));
            host.remove(&path).filter(|_| !is_replicated).map(Missing::Removed)
        };
        let missing = match self {
            OfflineFault::Wipe => return world.nodes[id].get_new_disk(),
            OfflineFault::Flips(kind) => return world.flip_bits(id, &[kind]),
            OfflineFault::Rollback(Backup { files, .. }) => {
                trace(format_args!("{:?} is rolled back", files.path()));
                world.invariants.excuse_votes(id);
                host.restore(&files);
                return;
            }
            OfflineFault::Removal(kind) => {
                let file = world.pick_file(id, kind);
                let whole = file.as_deref().and_then(Path::parent).map(Path::to_owned);
                let whole = whole.filter(|it| it.ends_with(JOURNAL_DIR) && world.rng.u8(..4) == 0);
                whole.or(file).and_then(remove)
            }
            OfflineFault::PartitionRemoval => world.pick_partition_dir(id).and_then(remove),
            OfflineFault::EmptyMount(dir) => {
                trace(format_args!("{dir:?} is an empty mount point"));
                host.unmount(dir.as_ref()).map(Missing::Mount)
            }
        };
        world.nodes[id].missing = missing;
        world.nodes[id].disk_faults.is_irreplaceable = !is_replicated;
    }
}

impl Nemesis {
    pub(super) fn tamper(
        &mut self,
        world: &mut World,
        fault: Fault,
        id: usize,
    ) -> Result<(), Failure> {
        use FileKind::*;
        let (spec, rng) = (&world.spec, &mut world.rng);
        let kinds =
            [NewestSegment, NewestSegment, Segment, Journal, Journal, Metadata, Node, Other];
        let offline_fault = match fault {
            Fault::WipedDisk => OfflineFault::Wipe,
            // No journal can make up for that.
            Fault::BitRotWhileDown if spec.has_large_records && rng.bool() => {
                OfflineFault::Flips(NewestSegment)
            }
            Fault::BitRotWhileDown => OfflineFault::Flips(pick(rng, &kinds)),
            Fault::RemovedFile if !spec.survives_the_disk_of(id) => OfflineFault::Removal(Journal),
            Fault::RemovedFile => OfflineFault::Removal(pick(rng, &kinds)),
            Fault::RemovedPartition => OfflineFault::PartitionRemoval,
            Fault::EmptyMount if !spec.serves_alone(id) && rng.bool() => {
                OfflineFault::EmptyMount("/")
            }
            Fault::EmptyMount => OfflineFault::EmptyMount(pick(rng, spec.dirs())),
            _ => unreachable!("{fault:?} leaves the files alone"),
        };
        self.state(world, id, offline_fault)
    }

    /// Copies a directory of a node that runs, is paused or is stopped, to restore it later.
    pub(super) fn back_up(&mut self, world: &mut World, id: usize) -> Result<(), Failure> {
        let dir = match world.rng.u8(..8) {
            0 => world.pick_partition_dir(id),
            1 => Some(pick(&mut world.rng, world.spec.dirs()).into()),
            _ => None,
        };
        let (host, state) = (world.nodes[id].host.clone(), world.rng.u8(..3));
        if state == 0 {
            world.stop(id);
            self.pass(world, STOP_TIMEOUT, |it| !it.nodes[id].is_running())?;
            world.take_down(id, Crash::Kill)?;
        } else if state == 1 {
            host.set_paused(true);
            let span = draw_span(world, 300);
            self.pass(world, span, |_| false)?;
        }
        let (run, files) = (world.nodes[id].runs, host.snapshot(&dir.unwrap_or("/".into())));
        world.resume(id);
        world.start(id);
        let Some(files) = files else { return Ok(()) };
        let state = ["stopped", "paused", "running"][usize::from(state)];
        trace(format_args!("{:?} of node {id} is copied while it is {state}", files.path()));
        let due = world.now() + Duration::from_millis(world.rng.u64(20..1200));
        self.last_until(due);
        self.backup = Some(Backup { node: id, run, files, due });
        Ok(())
    }

    pub(super) fn roll_back(
        &mut self,
        world: &mut World,
        workload: &Workload,
        backup: Backup,
    ) -> Result<(), Failure> {
        let id = backup.node;
        if !self.fault_model.admit_loss(world, workload, Fault::Rollback, id) {
            return Ok(());
        }
        world.announce(Fault::Rollback, id);
        self.state(world, id, OfflineFault::Rollback(backup))
    }

    /// Restarts a node, or all of them. Gives the time until that one starts.
    pub(super) fn restart(&mut self, world: &mut World, id: usize) -> Result<Duration, Failure> {
        let is_of_all = world.rng.bool();
        let down = self.take_down(world, id, is_of_all)?;
        Ok(self.start_in_any_order(world, id, &down))
    }

    fn state(
        &mut self,
        world: &mut World,
        id: usize,
        offline_fault: OfflineFault,
    ) -> Result<(), Failure> {
        let may_leave_no_sign = offline_fault.may_leave_no_sign(world, id);
        if may_leave_no_sign {
            self.end_faults(world);
        }
        let is_of_all = world.rng.u8(..3) > 0 || may_leave_no_sign && !world.is_healthy();
        let down = self.take_down(world, id, is_of_all)?;
        offline_fault.apply(world, id);
        if may_leave_no_sign {
            return start_promptly(world, id, down);
        }
        let start = self.start_in_any_order(world, id, &down);
        // One that refuses its files is repaired meanwhile.
        let span = start + Duration::from_millis(world.rng.u64(100..1200));
        self.after(world, span, move |world| {
            if world.nodes[id].missing.is_some() {
                let crashed = world.crash(id, Crash::Kill);
                crashed.unwrap_or_else(|failure| world.state.failure.set(Some(failure)));
                world.nodes[id].get_files_back();
            }
            world.start(id);
        });
        Ok(())
    }

    /// With a clean stop, a kill or a power cut. Gives the nodes that are down.
    fn take_down(
        &mut self,
        world: &mut World,
        id: usize,
        is_of_all: bool,
    ) -> Result<Vec<usize>, Failure> {
        let down = Vec::from_iter((0..world.nodes.len()).filter(|&it| is_of_all || it == id));
        let crash = match world.rng.u8(..5) {
            0 => {
                down.iter().for_each(|&id| world.stop(id));
                let is_over = |it: &World| down.iter().all(|&id| !it.nodes[id].is_running());
                self.pass(world, STOP_TIMEOUT, is_over)?;
                Crash::Kill
            }
            1 | 2 if world.spec.fsyncs => Crash::PowerLoss,
            _ => Crash::Kill,
        };
        trace(format_args!("nodes {down:?} are down: {crash:?}"));
        if is_of_all {
            world.state.count("fault: all nodes are down for another fault");
        }
        down.iter().try_for_each(|&id| world.take_down(id, crash))?;
        Ok(down)
    }

    /// Gives the time until `id` starts, which is often the first.
    fn start_in_any_order(&mut self, world: &mut World, id: usize, down: &[usize]) -> Duration {
        let own = if world.rng.bool() { 0 } else { world.rng.u64(..LONGEST_START_DELAY_MS) };
        for &node in down {
            let other = world.rng.u64(..LONGEST_START_DELAY_MS);
            let delay = if node == id { own } else { pick(&mut world.rng, &[other, other, 0]) };
            self.after(world, Duration::from_millis(delay), move |world| world.start(node));
        }
        Duration::from_millis(own)
    }
}

/// In any order, with all that follow `id` close behind it, and no other fault until all is in sync.
fn start_promptly(world: &mut World, id: usize, mut down: Vec<usize>) -> Result<(), Failure> {
    world.rng.shuffle(&mut down);
    let place = down.iter().position(|&it| it == id).expect("it is down");
    for (index, &node) in down.iter().enumerate() {
        let longest_ms = match index > place {
            true => PROMPT_START_MS / (down.len() - 1 - place) as u64,
            false => LONGEST_START_DELAY_MS / down.len() as u64,
        };
        let delay = draw_span(world, longest_ms);
        world.run_for(delay, |_| false)?;
        world.start(node);
    }
    world.wait_until("the cluster is whole after a loss that left no sign", |world| {
        (0..world.nodes.len()).for_each(|id| world.start(id));
        world.is_healthy()
    })
}

//! One simulated machine, and the real broker's process on it.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use futures_util::FutureExt;
use ringmill_broker::{
    Inspector, MailCounts,
    node::{self, NodeError},
};
use ringmill_controller::metadata::Image;
use ringmill_core::{
    BrokerId, PartitionId, ShardId,
    runtime::{
        Priority, Tick,
        sim::{Crash, Simulation, Snapshot},
    },
    sync::Latest,
};
use ringmill_replication::Replica;
use ringmill_storage::JOURNAL_DIR;

use super::{
    ClusterSpec,
    log_capture::trace,
    tiering::{Access, Health},
};

pub struct Node {
    pub host: Rc<Simulation>,
    pub shards: usize,
    pub disk_faults: DiskFaults,
    /// Whether an operator sees to a directory that has failed.
    pub is_attended: bool,
    pub(super) process: Option<Process>,
    /// How often it has been started. The first run is number 1.
    pub(super) runs: u32,
    /// The last run in which it was an unfenced broker.
    pub(super) active_run: u32,
    /// The last run in or after which its files were changed behind its back.
    pub(super) tampered_run: Option<u32>,
    pub(super) missing: Option<Missing>,
    /// Its clock is off by weeks.
    pub(super) has_wrong_date: bool,
    pub(super) store: Option<Rc<Access>>,
}

/// What has ever been wrong with a node's disk. A node without any may neither log errors nor exit.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct DiskFaults {
    /// It may exit with an error only when it is told to stop.
    pub was_full: bool,
    /// It may exit with that error.
    pub had_failed_write: bool,
    /// It may refuse to start, and then gets a new disk.
    pub is_damaged: bool,
    /// It has the only copy of some records, so a new disk is no remedy.
    pub is_irreplaceable: bool,
    pub has_new_disk: bool,
    /// It cannot tell that the file is the one that it missed, so the operator must say so.
    pub has_journal_back: bool,
}

impl DiskFaults {
    /// Only damage excuses a node that says it has lost records.
    pub(super) fn excuse(self, error: &str) -> bool {
        let says = |parts: &[&str]| parts.iter().any(|part| error.contains(part));
        self.is_damaged
            || self.was_full && says(&["no storage space", "refusing writes", "nearly full"])
            || self.had_failed_write && says(&["simulated input/output error"])
            || (self.was_full || self.had_failed_write) && says(&["the log directory is offline"])
    }
}

/// Files that the operator is going to bring back.
pub(super) enum Missing {
    Mount(Snapshot),
    /// Unless the node serves all without them, since they would then cover newer ones.
    Removed(Snapshot),
}

pub(super) struct Process {
    shards: Vec<Inspector>,
    pub stop: Rc<Latest<bool>>,
    /// When the operator sees to a failed directory, and whether a restart is enough.
    pub intervention: Option<(Tick, bool)>,
    pub exit: Rc<RefCell<Option<Result<(), NodeError>>>>,
}

impl Node {
    pub(super) fn new(host: Rc<Simulation>, shards: usize) -> Node {
        Node {
            host,
            shards,
            disk_faults: DiskFaults::default(),
            is_attended: true,
            process: None,
            runs: 0,
            active_run: 0,
            tampered_run: None,
            missing: None,
            has_wrong_date: false,
            store: None,
        }
    }

    pub(super) fn launch(&mut self, spec: &ClusterSpec, id: usize) {
        self.runs += 1;
        // To a node that starts alone, a wrong date is the same as a long time switched off.
        if self.has_wrong_date && spec.serves_alone(id) {
            self.correct_clock();
        }
        let (settings, machine) = spec.node(id, self.shards);
        let mut process = Process {
            shards: Vec::new(),
            intervention: None,
            stop: Rc::default(),
            exit: Rc::default(),
        };
        for builder in node::shard_builders(settings, machine).expect("the limits suffice") {
            let (stop, exit, host) = (process.stop.clone(), process.exit.clone(), &self.host);
            let stopped = Box::pin(async move { _ = stop.until(|&is_told| is_told).await });
            let store = self.store.clone().map(|it| it as _);
            let mut run = builder.run(host.runtime(), host.network(), store, stopped);
            assert!(run.as_mut().now_or_never().is_none(), "a start waits for its disk");
            process.shards.extend(Inspector::of_newest_shard());
            let machine = Rc::downgrade(host);
            host.runtime().spawn(Priority::Request, async move {
                exit.replace(Some(run.await));
                // No other task of a process outlives its exit.
                machine.upgrade().inspect(|machine| machine.set_paused(true));
            });
        }
        self.process = Some(process);
    }

    pub(super) fn note_service(&mut self, id: BrokerId) {
        let Some(image) = self.image().filter(|it| it.active_epoch(id).is_some()) else { return };
        self.active_run = self.runs;
        if matches!(self.missing, Some(Missing::Removed(_))) {
            let partitions = image.topics().flat_map(|topic| &topic.partitions);
            let led = self.replicas().filter(|it| it.check_leader(None).is_ok()).count();
            if led == partitions.filter(|it| it.replicas.contains(&id)).count() {
                self.missing = None;
            }
        }
    }

    pub(super) fn handle_offline_dir(&mut self, now: Tick) {
        let Some(process) = &mut self.process else { return };
        match process.intervention.take_if(|(at, _)| self.is_attended && *at <= now) {
            None => {}
            Some((_, true)) => process.stop.set(true),
            Some((_, false)) => {
                assert!(self.disk_faults.is_damaged, "a sound directory went offline");
                self.process = None;
                self.host.restart(Crash::Kill);
                assert!(self.get_repair(), "a directory is offline though its files are back");
            }
        }
    }

    /// For a node that is down, and has refused its files. False if there is no remedy.
    pub(super) fn get_repair(&mut self) -> bool {
        if self.missing.is_some() {
            self.get_files_back();
        } else if self.disk_faults.is_irreplaceable {
            return false;
        } else {
            self.get_new_disk();
        }
        true
    }

    pub fn get_new_disk(&mut self) {
        self.host.wipe_disk();
        self.disk_faults.has_new_disk = true;
        self.note_tampering();
    }

    pub(super) fn get_files_back(&mut self) {
        let Some(Missing::Mount(files) | Missing::Removed(files)) = self.missing.take() else {
            return;
        };
        trace(format_args!("{:?} is back", files.path()));
        self.disk_faults.has_journal_back |= files.path().iter().any(|name| name == JOURNAL_DIR);
        assert!(self.host.restore(&files), "the directory that held it is gone");
        self.note_tampering();
    }

    /// Its replicas may be short from now on, each until it is in the ISR in a later run.
    pub(super) fn note_tampering(&mut self) {
        self.tampered_run = Some(self.runs);
    }

    pub(super) fn correct_clock(&mut self) {
        self.has_wrong_date = false;
        self.host.set_wall_clock_skew(0);
    }

    pub fn set_store_health(&self, health: Health) {
        self.store.iter().for_each(|access| access.health.set(health));
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Whether the operator has yet to restart it for a directory that is offline.
    pub(super) fn awaits_restart(&self) -> bool {
        self.process.as_ref().is_some_and(|it| it.intervention.is_some() || it.stop.get())
    }

    /// What it tells clients. `None` until a broker has started.
    pub fn image(&self) -> Option<Arc<Image>> {
        Some(self.process.as_ref()?.shards[0].image()).filter(|image| image.index() > 0)
    }

    /// For each shard, in order.
    pub fn mail_counts(&self) -> impl Iterator<Item = MailCounts> {
        self.process.iter().flat_map(|process| &process.shards).map(Inspector::mail_counts)
    }

    pub fn replicas_by_shard(&self) -> Vec<Vec<Rc<Replica>>> {
        self.process.iter().flat_map(|process| &process.shards).map(Inspector::replicas).collect()
    }

    pub(super) fn request_move(&self, id: PartitionId, shard: usize) {
        self.process.iter().for_each(|process| process.shards[0].request_move(id, ShardId(shard)));
    }

    pub fn replicas(&self) -> impl Iterator<Item = Rc<Replica>> {
        self.process.iter().flat_map(|process| &process.shards).flat_map(Inspector::replicas)
    }
}

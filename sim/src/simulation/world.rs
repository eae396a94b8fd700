//! A cluster and its clients' machines, and the clock that drives them.

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Duration};

use fastrand::Rng;
use ringmill_controller::metadata::Image;
use ringmill_core::{
    BrokerId,
    runtime::{
        Priority, Tick,
        sim::{Crash, Simulation},
    },
};
use ringmill_replication::Replica;

use super::{
    COVERAGE_POINTS, ClusterSpec, DiskFaults, Failure, Fault, Node, ensure,
    invariants::Invariants,
    link::Mirrored,
    log_capture::{Entry, LogCapture, trace},
    tiering::{Access, Ends, Store},
    workload::{ClientHost, RunState},
};

/// The invariants are checked this often, and before each crash.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// How long a cluster without faults may take for anything.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);
/// Between two checks. No honest work takes so many.
const MAX_STEPS: usize = 200_000;
/// A node that exits with one of these blames its own files.
const SIGNS_OF_DAMAGE: &[&str] = &[
    "damaged",
    "cannot be read",
    "cannot read",
    "belongs to",
    "later release",
    "is not the disk",
    "is missing",
    "but no ringmill.identity",
    "is older than",
    "older copies",
    "are the same partition",
];

pub struct World {
    pub spec: ClusterSpec,
    pub nodes: Vec<Node>,
    pub rng: Rng,
    pub state: Rc<RunState>,
    /// A client whose machine never fails.
    pub operator: ClientHost,
    pub(super) invariants: Invariants,
    /// The other cluster, in a run with a link. Both are checked as time passes.
    pub(super) peer: Option<Box<World>>,
    /// In the link's target.
    pub(super) mirrored: Mirrored,
    /// Its peer is being restored from its bucket.
    pub(super) is_replaced: bool,
    remote_ends: Ends,
    log_capture: Rc<LogCapture>,
}

impl World {
    /// Starts every node. Hosts are numbered as the nodes are, and clients and a peer follow.
    pub fn new(seed: u64, spec: ClusterSpec, is_traced: bool) -> World {
        let first = Rc::new(Simulation::new(seed));
        first.let_work_take_time();
        let log_capture = Rc::new(LogCapture::open(first.clone(), is_traced));
        World::on(first, log_capture, Rng::with_seed(!seed), spec, None)
    }

    /// Starts a second cluster in the same network. Without `store` it has its own, if any.
    pub(super) fn add_peer(&mut self, spec: ClusterSpec, store: Option<Rc<Store>>) {
        let (first, rng) = (Rc::new(self.operator.host.add_host()), self.rng.fork());
        self.peer = Some(Box::new(World::on(first, self.log_capture.clone(), rng, spec, store)));
    }

    /// Acts on the other cluster, whose peer this one is meanwhile.
    pub(super) fn in_peer<T>(&mut self, act: impl FnOnce(&mut World) -> T) -> T {
        let turn = |world: &mut World| {
            let mut peer = world.peer.take().expect("the run has a link");
            std::mem::swap(world, &mut peer);
            world.peer = Some(peer);
        };
        turn(self);
        let outcome = act(self);
        turn(self);
        outcome
    }

    fn on(
        first: Rc<Simulation>,
        log_capture: Rc<LogCapture>,
        mut rng: Rng,
        spec: ClusterSpec,
        store: Option<Rc<Store>>,
    ) -> World {
        let node = |id| {
            let host = if id == 0 { first.clone() } else { Rc::new(first.add_host()) };
            Node::new(host, rng.usize(1..=spec.most_shards))
        };
        let nodes = Vec::from_iter((0..spec.roles.len()).map(node));
        let state = Rc::new(RunState::new(&spec));
        let mut world = World {
            operator: ClientHost::new(&state, &first),
            log_capture,
            spec,
            nodes,
            rng,
            state,
            invariants: Invariants::default(),
            peer: None,
            mirrored: Mirrored::default(),
            is_replaced: false,
            remote_ends: Ends::default(),
        };
        if world.spec.tiering.is_some() {
            let store = store.unwrap_or_else(|| Store::new(world.operator.runtime.clone()));
            let access = || Rc::new(Access { store: store.clone(), health: Default::default() });
            world.nodes.iter_mut().for_each(|node| node.store = Some(access()));
        }
        trace(format_args!("{:?}", world.spec));
        (0..world.nodes.len()).for_each(|id| world.start(id));
        world
    }

    pub fn now(&self) -> Tick {
        self.operator.runtime.now()
    }

    /// In a run that has one.
    pub fn store(&self) -> Rc<Store> {
        self.nodes[0].store.as_ref().expect("the run has a bucket").store.clone()
    }

    /// Does nothing if the node runs.
    pub fn start(&mut self, id: usize) {
        let node = &mut self.nodes[id];
        if !node.is_running() {
            trace(format_args!("node {id} starts with {} shards", node.shards));
            node.host.set_cut_off(false);
            node.launch(&self.spec, id);
        }
    }

    pub fn crash(&mut self, id: usize, crash: Crash) -> Result<(), Failure> {
        self.check()?;
        self.nodes[id].process = None;
        self.nodes[id].host.restart(crash);
        Ok(())
    }

    pub(super) fn announce(&self, fault: Fault, id: usize) {
        trace(format_args!("FAULT {fault:?}, node {id}"));
        self.state.count(&format!("fault: {fault:?}"));
    }

    /// It may come back with another number of shards.
    pub(super) fn take_down(&mut self, id: usize, crash: Crash) -> Result<(), Failure> {
        self.crash(id, crash)?;
        self.nodes[id].host.set_cut_off(crash == Crash::PowerLoss);
        if self.rng.u8(..4) == 0 {
            self.nodes[id].shards = self.rng.usize(1..=self.spec.most_shards);
        }
        Ok(())
    }

    /// Sends SIGTERM.
    pub fn stop(&mut self, id: usize) {
        self.nodes[id].process.iter().for_each(|process| process.stop.set(true));
    }

    /// Ends a pause, unless that is what keeps a process that has exited from running on.
    pub fn resume(&mut self, id: usize) {
        let node = &self.nodes[id];
        node.host.set_paused(node.process.as_ref().is_some_and(|it| it.exit.borrow().is_some()));
    }

    /// Ends early, right after the step that makes `is_over` true.
    pub fn run_for(
        &mut self,
        duration: Duration,
        is_over: impl Fn(&World) -> bool,
    ) -> Result<(), Failure> {
        let end = self.now() + duration;
        while self.now() < end && !is_over(self) {
            let (next, mut steps) = (end.min(self.now() + CHECK_INTERVAL), 0);
            while self.operator.host.step_by(next) && !is_over(self) {
                steps += 1;
                ensure!(steps < MAX_STEPS, "a task spins");
            }
            self.check()?;
        }
        Ok(())
    }

    /// Runs until `condition` holds at a check, and fails if that takes unreasonably long.
    pub fn wait_until(
        &mut self,
        what: &str,
        mut condition: impl FnMut(&mut World) -> bool,
    ) -> Result<(), Failure> {
        let deadline = self.now() + PROGRESS_TIMEOUT;
        while !condition(self) {
            if self.now() >= deadline {
                self.trace_replicas();
                return Err(Failure(format!(
                    "no progress: waited {PROGRESS_TIMEOUT:?} until {what}"
                )));
            }
            self.run_for(CHECK_INTERVAL, |_| false)?;
        }
        Ok(())
    }

    /// Runs `work` as the operator.
    pub fn perform<T: 'static>(
        &mut self,
        what: &str,
        work: impl AsyncFnOnce(ClientHost) -> T + 'static,
    ) -> Result<T, Failure> {
        let (outcome, operator) = (Rc::new(RefCell::new(None)), self.operator.clone());
        let slot = outcome.clone();
        let task = async move { drop(slot.replace(Some(work(operator).await))) };
        self.operator.runtime.spawn(Priority::Request, task);
        self.run_for(PROGRESS_TIMEOUT, |_| outcome.borrow().is_some())?;
        outcome.take().ok_or_else(|| {
            self.trace_replicas();
            Failure(format!("no progress: waited {PROGRESS_TIMEOUT:?} until {what}"))
        })
    }

    pub fn newest_image(&self) -> Option<Arc<Image>> {
        self.nodes.iter().filter_map(Node::image).max_by_key(|image| image.index())
    }

    pub fn replicas(&self) -> impl Iterator<Item = (usize, Rc<Replica>)> {
        let nodes = self.nodes.iter().enumerate();
        nodes.flat_map(|(id, node)| node.replicas().map(move |replica| (id, replica)))
    }

    /// Whether all nodes run, agree that every replica is in sync, and all controllers vote.
    pub fn is_healthy(&self) -> bool {
        let Some(image) = self.newest_image() else { return false };
        let is_current = |id: usize| {
            self.nodes[id].image().is_some_and(|own| own.index() == image.index())
                && image.active_epoch(BrokerId(id as i32)).is_some()
        };
        let mut partitions = image.topics().flat_map(|topic| &topic.partitions);
        self.nodes.iter().all(Node::is_running)
            && self.spec.brokers().into_iter().all(is_current)
            && partitions.all(|it| it.isr.len() == it.replicas.len() && !it.is_reassigning())
            && image.members().len() == self.spec.controllers().len()
            && image.members().iter().all(|member| member.is_voter)
    }

    fn check(&mut self) -> Result<(), Failure> {
        let mut entries = self.log_capture.take_unread();
        if let Some(peer) = &mut self.peer {
            let of_peer = entries.extract_if(.., |it| peer.node_on(it.host).is_some()).collect();
            peer.check_own(of_peer)?;
        }
        self.check_own(entries)
    }

    fn node_on(&self, host: Option<usize>) -> Option<usize> {
        self.nodes.iter().position(|node| Some(node.host.id()) == host)
    }

    fn check_own(&mut self, entries: Vec<Entry>) -> Result<(), Failure> {
        for mut entry in entries {
            entry.host = self.node_on(entry.host);
            self.invariants.check_entry(&entry)?;
            let node = entry.host.and_then(|host| self.nodes.get(host));
            // The audit reads the nodes' logs from the operator's machine.
            let is_expected = node
                .map_or(self.state.has_damage.get(), |node| node.disk_faults.excuse(&entry.text));
            let is_expected = is_expected || self.is_replaced && entry.text.contains("restored");
            ensure!(is_expected || !entry.is_error, "a node logs an error: {}", entry.text);
            if entry.text.contains("is offline: ") && entry.text.contains("unreadable sector") {
                // The operator restarts it, as only that opens such a log again.
                entry.host.into_iter().for_each(|id| self.stop(id));
            }
            if let Some(id) =
                entry.host.filter(|_| entry.text.contains("is offline until the next start"))
            {
                let is_transient =
                    entry.text.contains("simulated ") || entry.text.contains("no storage space");
                let at = self.now() + Duration::from_millis(self.rng.u64(..2000));
                self.nodes[id]
                    .process
                    .iter_mut()
                    .for_each(|it| it.intervention = Some((at, is_transient)));
            }
            let reached = COVERAGE_POINTS.iter().filter(|(_, text)| entry.text.contains(text));
            reached.for_each(|(path, _)| self.state.count(path));
        }
        if self.nodes.iter().any(|node| node.disk_faults.has_journal_back) {
            self.accept_restored_journals();
        }
        self.check_bucket()?;
        let now = self.now();
        for (id, node) in self.nodes.iter_mut().enumerate() {
            self.invariants.check_node(id, node)?;
            self.mirrored.note(node);
            node.note_service(BrokerId(id as i32));
            node.handle_offline_dir(now);
            let Some(exit) = node.process.as_ref().and_then(|it| it.exit.take()) else { continue };
            trace(format_args!("node {id} exits: {exit:?}"));
            let was_told = node.process.take().is_some_and(|process| process.stop.get());
            node.host.restart(Crash::Kill);
            let Err(error) = exit.map_err(|error| error.to_string()) else { continue };
            let DiskFaults { was_full, had_failed_write, is_damaged, .. } = node.disk_faults;
            if had_failed_write && error.contains("simulated input/output error") {
                self.state.count("a failed write ends a process");
            } else if is_damaged && error.contains("simulated unreadable sector") {
                self.state.count("a failed read ends a process");
            } else if was_full && was_told && error.contains("no storage space") {
                self.state.count("a full disk ends a shutdown");
            } else if is_damaged && error.contains("and starts again") {
                self.state.count("a node restarts itself over lost metadata");
            } else {
                let blames_files = SIGNS_OF_DAMAGE.iter().any(|it| error.contains(it));
                let lacks_files = node.missing.is_some();
                ensure!(
                    is_damaged && blames_files && node.get_repair(),
                    "node {id} exits: {error}"
                );
                self.state.count(match lacks_files {
                    true => "a node refuses to start until its files are back",
                    false => "a damaged node refuses to start, and gets a new disk",
                });
            }
        }
        let oldest = self.nodes.iter().filter_map(Node::image).min_by_key(|image| image.index());
        self.state.share_image(oldest);
        self.state.failure.take().map_or(Ok(()), Err)
    }

    /// Comes before a node's exit is noted, as only its image may know that a topic is deleted.
    fn check_bucket(&mut self) -> Result<(), Failure> {
        let image =
            self.newest_image().filter(|_| self.spec.tiering.is_some() && !self.is_replaced);
        let Some(image) = image.filter(|it| it.bucket().is_some()) else { return Ok(()) };
        self.remote_ends.check_changes(&self.store(), &image)?;
        let mut replicas = Vec::from_iter(self.replicas()).into_iter();
        replicas.try_for_each(|(node, it)| self.remote_ends.check_replica(node, &it, &image))
    }

    fn trace_replicas(&self) {
        for member in self.newest_image().iter().flat_map(|image| image.members()) {
            trace(format_args!("{member:?}"));
        }
        for (node, replica) in self.replicas() {
            let log = replica.log();
            let (stable, watermark) = (log.last_stable().offset, log.high_watermark().offset);
            let offsets = [log.start_offset(), stable, watermark, log.end_offset()].map(|it| it.0);
            trace(format_args!("{replica} on node {node}: {offsets:?} {:?}", replica.state()));
        }
    }
}

//! Seeded workloads, crashed at every change to the disk, and again while they recover.

use std::{cell::RefCell, collections::VecDeque, rc::Rc, time::Duration};

use fastrand::Rng;
use futures_util::future::join_all;
use ringmill_core::{
    LeaderEpoch, Offset, ProducerId,
    batch::{self, Batch, ProducerStamp},
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::{Durability, Log};

use crate::rig::{self, Node, Setup, seeds};

/// What one partition's producer sent, as stamped, and how many of those it may count on.
#[derive(Default)]
struct History {
    sent: Vec<Vec<u8>>,
    acknowledged: usize,
}

struct World {
    simulation: Simulation,
    rng: Rng,
    setup: Setup,
    histories: Rc<Vec<RefCell<History>>>,
}

impl World {
    fn new(seed: u64, durability: Durability) -> World {
        let mut rng = Rng::with_seed(seed);
        let mut setup = Setup { partitions: rng.usize(2..4), ..Setup::default() };
        setup.store.durability = durability;
        setup.store.cache = crate::rig::cache_of([4000, 30_000, 1 << 20][seed as usize % 3]);
        setup.store.write_behind_bytes = [5000, 1 << 20][rng.usize(..2)];
        setup.log.segment_bytes = [12_000, 60_000][rng.usize(..2)];
        setup.defers_dirs = seed % 3 != 1;
        setup.store.recovery_bytes = [60_000, 9000, 9000][seed as usize % 3];
        let histories = Rc::new((0..setup.partitions).map(|_| RefCell::default()).collect());
        World { simulation: Simulation::new(seed), rng, setup, histories }
    }

    /// Starts with any shards, checks what was recovered, sends `batches` to each partition
    /// and perhaps shuts down. False if a crash or a disk error came first.
    fn live(&mut self, batches: usize) -> bool {
        self.setup.shards = self.rng.usize(1..4);
        self.setup.first_shard = self.rng.usize(..3);
        let (setup, runtime) = (self.setup.clone(), self.simulation.runtime());
        let (histories, mut rng) = (self.histories.clone(), self.rng.fork());
        let main = async move {
            let node = match setup.start(runtime).await {
                Ok(node) => node,
                Err(error) if error.to_string().contains("simulated") => return false,
                Err(error) => panic!("recovery failed: {error}"),
            };
            let partitions = || node.logs.iter().zip(&*histories);
            for (log, history) in partitions() {
                check_recovered(log, history).await;
            }
            let producers = partitions()
                .map(|(log, history)| produce(&node, log, history, batches, rng.fork()));
            let all_stored = join_all(producers).await.iter().all(Option::is_some);
            all_stored && (rng.bool() || node.close().await.is_ok())
        };
        self.simulation.run(main) == Some(true)
    }

    fn restart(&mut self, crash: Crash) {
        self.simulation.restart(crash);
        if crash == Crash::PowerLoss && self.setup.store.durability == Durability::Write {
            // This mode promises only that the log is then a prefix of what was sent.
            self.histories.iter().for_each(|history| history.borrow_mut().acknowledged = 0);
        }
    }

    fn any_crash(&mut self) -> Crash {
        if self.rng.u8(..3) == 0 { Crash::Kill } else { Crash::PowerLoss }
    }

    /// Goes on after a crash: through a second, in recovery or after it, to a good end.
    fn survive(&mut self) {
        self.simulation.crash_after(self.rng.u64(..120));
        self.live(8);
        let crash = self.any_crash();
        self.restart(crash);
        assert!(self.live(3));
        self.restart(Crash::PowerLoss);
        assert!(self.live(0));
    }
}

async fn check_recovered(log: &Log, history: &RefCell<History>) {
    let found = rig::read_all(log).await.unwrap();
    let mut history = history.borrow_mut();
    assert!(found.len() >= history.acknowledged, "an acknowledged batch is lost");
    assert!(history.sent.starts_with(&found), "the log holds what was never sent");
    // Consumers have now seen all of it.
    *history = History { acknowledged: found.len(), sent: found };

    for original in history.sent.iter().rev().take(5) {
        let base_offset = Batch::first(original).unwrap().base_offset();
        assert_eq!(rig::append(log, original).map(|again| again.base_offset), Ok(base_offset));
    }
}

/// Keeps up to five batches in flight. `None` if the store went offline.
async fn produce(
    node: &Node,
    log: &Log,
    history: &RefCell<History>,
    batches: usize,
    mut rng: Rng,
) -> Option<()> {
    let mut in_flight = VecDeque::new();
    for remaining in (0..batches).rev() {
        let offset = log.end_offset();
        let stamp = ProducerStamp { id: ProducerId(1), epoch: 0, base_sequence: offset.0 as i32 };
        let timestamps: Vec<_> =
            (0..rng.usize(1..4)).map(|_| rng.i64(..).rem_euclid(9999)).collect();
        let value_bytes = if rng.u8(..6) == 0 { rng.usize(1500..3500) } else { rng.usize(..400) };
        let mut bytes = rig::batch(&timestamps, value_bytes, Some(stamp));
        let appended = rig::append(log, &bytes).ok()?;
        batch::stamp(&mut bytes, offset, LeaderEpoch(0));
        history.borrow_mut().sent.push(bytes);
        in_flight.push_back((appended.end_offset, history.borrow().sent.len()));

        while in_flight.len() > if remaining == 0 { 0 } else { rng.usize(..5) } {
            let (end_offset, count) = in_flight.pop_front()?;
            log.until_stored(end_offset).await.ok()?;
            history.borrow_mut().acknowledged = count;
            let probe = Offset(rng.i64(0..end_offset.0));
            let first = rig::read(log, probe, rig::ALL).await.ok()?.swap_remove(0);
            assert!(batch::peek(&first).unwrap().1.contains(&probe));
            assert!(history.borrow().sent.contains(&first));
        }
        if rng.u8(..40) == 0 {
            // Long enough for the shard to count as idle.
            node.runtime.sleep(Duration::from_secs(3)).await;
        }
    }
    Some(())
}

const WORKLOAD_BATCHES: usize = 40;

fn crash_at_every_change(durability: Durability) {
    for seed in seeds(3) {
        for changes in 0.. {
            let mut world = World::new(seed, durability);
            world.simulation.crash_after(changes);
            if world.live(WORKLOAD_BATCHES) {
                assert!(changes > 100, "the workload made only {changes} changes");
                break;
            }
            println!("seed {seed}, crash after {changes} changes");
            world.rng = Rng::with_seed(seed << 32 | changes);
            let crash = world.any_crash();
            world.restart(crash);
            world.survive();
        }
    }
}

#[test]
fn nothing_acknowledged_is_lost_at_any_crash_in_sync_mode() {
    crash_at_every_change(Durability::Sync);
}

#[test]
fn write_mode_survives_any_kill_and_keeps_a_prefix_at_any_power_cut() {
    crash_at_every_change(Durability::Write);
}

#[test]
fn nothing_acknowledged_is_lost_at_any_crash_during_recovery() {
    for seed in seeds(8) {
        for changes in 0.. {
            let mut world = World::new(seed, Durability::Sync);
            world.simulation.crash_after(world.rng.u64(120..200));
            world.live(WORKLOAD_BATCHES);
            let crash = world.any_crash();
            world.restart(crash);
            world.simulation.crash_after(changes);
            if world.live(0) {
                assert!(changes > 5, "recovery made only {changes} changes");
                break;
            }
            println!("seed {seed}, crash after {changes} changes of recovery");
            world.rng = Rng::with_seed(seed << 32 | changes);
            let crash = world.any_crash();
            world.restart(crash);
            world.survive();
        }
    }
}

#[test]
fn nothing_is_acknowledged_falsely_after_a_disk_error_at_any_change() {
    for seed in seeds(1) {
        let mut intact = World::new(seed, Durability::Sync);
        assert!(intact.live(WORKLOAD_BATCHES));
        for changes in 0..intact.simulation.disk_changes() {
            println!("seed {seed}, error after {changes} changes");
            let mut world = World::new(seed, Durability::Sync);
            world.simulation.fail_after(changes);
            world.live(WORKLOAD_BATCHES);
            world.restart(Crash::PowerLoss);
            assert!(world.live(2));
        }
    }
}

#[test]
fn long_runs_reuse_the_journal_and_lose_nothing() {
    for seed in seeds(6) {
        println!("seed {seed}");
        let mut world = World::new(seed, Durability::Sync);
        for _ in 0..5 {
            world.simulation.crash_after(world.rng.u64(300..1500));
            world.live(400);
            let crash = world.any_crash();
            world.restart(crash);
        }
        assert!(world.live(0));
        let mut journals = rig::list(&world.simulation, "/data/ringmill-journal");
        journals.retain(|name| !name.contains(".checkpoint"));
        assert!(journals.len() <= 16 * world.setup.shards, "{journals:?}");
    }
}

#[test]
fn a_crash_while_the_journals_of_former_shards_go_leaves_none_missing() {
    let two = Setup { shards: 2, partitions: 2, ..Setup::default() };
    for changes in 0.. {
        let simulation = Simulation::new(changes);
        let written = two.run(&simulation, async |node| {
            for time in 0..12 {
                rig::store(&node.logs[1], &rig::batch(&[time], 100, None)).await;
            }
            rig::read_all(&node.logs[1]).await.unwrap()
        });
        simulation.restart(Crash::Kill);
        let (one, runtime) = (Setup { shards: 1, ..two.clone() }, simulation.runtime());
        simulation.crash_after(changes);
        let has_started = simulation.run(async move { drop(one.start(runtime).await.unwrap()) });
        simulation.restart(Crash::PowerLoss);

        let (runtime, read) =
            (simulation.runtime(), async |node: &Node| rig::read_all(&node.logs[1]).await);
        let missing = simulation.run(async move {
            ringmill_storage::missing_journals(runtime.disk(), "/data".as_ref()).await
        });
        assert!(missing.unwrap().unwrap().is_empty(), "after {changes} changes");
        assert_eq!(two.run(&simulation, read).unwrap(), written);
        if has_started.is_some() {
            return;
        }
    }
}

#[test]
fn a_start_after_a_kill_leaves_the_checkpoints_to_the_running_store() {
    let mut setup = Setup::default();
    setup.log.segment_bytes = 1 << 20;
    let simulation = Simulation::new(1);
    let files = ["/data/t-0/ringmill-checkpoint", "/data/ringmill-journal/0.checkpoint"];
    let checkpoint = || files.map(|path| rig::read_file(&simulation, path));
    // One batch goes to the segment, and one to the journal.
    let write = async |node: &Node| {
        for value_bytes in [20_000, 100] {
            rig::store(&node.logs[0], &rig::batch(&[1], value_bytes, None)).await;
        }
        node.runtime.sleep(Duration::from_millis(500)).await;
    };
    setup.run(&simulation, write);
    let first = checkpoint();
    simulation.restart(Crash::Kill);
    setup.run(&simulation, write);
    assert_eq!(checkpoint(), first);

    // What all three runs have written now exceeds `recovery_bytes`.
    simulation.restart(Crash::PowerLoss);
    setup.run(&simulation, write);
    assert_ne!(checkpoint(), first);
    simulation.restart(Crash::PowerLoss);
    let found = setup.run(&simulation, async |node| rig::read_all(&node.logs[0]).await.unwrap());
    assert_eq!(found.len(), 6);
}

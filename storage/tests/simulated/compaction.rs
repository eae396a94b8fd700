//! Compaction against a model: a list of all that was ever written.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use fastrand::Rng;
use futures_util::future::join;
use ringmill_core::{
    LeaderEpoch, Offset, ProducerId,
    batch::{Batch, BatchBuilder, Codec, Inflater, Marker, ProducerStamp},
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::{
    CompactionBudget, CompactionConfig, FetchIsolation, Log, ReadError, ReadLimit, Retain,
};

use crate::rig::{self, Node, Setup, seeds};

const HOUR_MS: i64 = 3_600_000;
pub const CONFIG: CompactionConfig = CompactionConfig {
    delete_retention_ms: 0,
    min_dirty_ratio: 0.0,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
};
pub const ROOMY: CompactionBudget = CompactionBudget {
    map_bytes: 1 << 20,
    load_factor: 0.9,
    io_bytes: 4096,
    io_bytes_per_second: f64::MAX,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub offset: i64,
    pub timestamp: i64,
    pub key: u8,
    pub value: Option<Vec<u8>>,
}

pub fn setup(config: CompactionConfig) -> Setup {
    let mut setup = Setup::default();
    (setup.log.segment_bytes, setup.log.compaction) = (3000, Some(config));
    setup
}

pub fn entries(bytes: &[u8]) -> Vec<Entry> {
    let (batch, mut inflater) = (Batch::first(bytes).unwrap(), Inflater::new(usize::MAX));
    assert!(batch.crc_matches());
    let entry = |record: ringmill_core::batch::Record| Entry {
        offset: batch.base_offset().0 + i64::from(record.offset_delta),
        timestamp: record.timestamp,
        key: record.key.unwrap()[0],
        value: record.value.map(<[u8]>::to_vec),
    };
    batch.records(&mut inflater).unwrap().map(|record| entry(record.unwrap())).collect()
}

async fn read_entries(log: &Log) -> Option<Vec<Entry>> {
    match rig::read_all(log).await {
        Ok(batches) => Some(batches.iter().flat_map(|batch| entries(batch)).collect()),
        Err(ReadError::Unavailable(_)) => None,
        Err(error) => panic!("a consumer saw an error: {error}"),
    }
}

/// What a consumer that builds a table ends up with.
fn table(entries: &[Entry]) -> BTreeMap<u8, &Entry> {
    let mut table = BTreeMap::from_iter(entries.iter().map(|entry| (entry.key, entry)));
    table.retain(|_, entry| entry.value.is_some());
    table
}

#[derive(Default)]
struct Model {
    written: RefCell<Vec<Entry>>,
    acknowledged: Cell<usize>,
}

impl Model {
    async fn check(&self, log: &Log) -> Option<()> {
        let clean_end = log.clean_end().0;
        let (found, end) = (read_entries(log).await?, log.end_offset().0 as usize);
        let mut written = self.written.borrow_mut();
        assert!((self.acknowledged.get()..=written.len()).contains(&end));
        written.truncate(end);
        self.acknowledged.set(end);
        assert!(found.is_sorted_by(|a, b| a.offset < b.offset));
        found.iter().for_each(|entry| assert_eq!(*entry, written[entry.offset as usize]));
        assert_eq!(table(&found), table(&written));
        let clean = Vec::from_iter(found.iter().filter(|it| it.offset < clean_end));
        assert_eq!(BTreeSet::from_iter(clean.iter().map(|it| it.key)).len(), clean.len());
        Some(())
    }

    async fn write(&self, node: &Node, rng: &mut Rng, batches: usize) -> Option<()> {
        let log = &node.logs[0];
        for _ in 0..batches {
            let (mut builder, base) = (BatchBuilder::default(), log.end_offset().0);
            for offset in base..base + rng.i64(1..8) {
                let value = Vec::from_iter((0..rng.usize(..150)).map(|_| rng.u8(..)));
                let (value, key) = ((rng.u8(..4) > 0).then_some(value), rng.u8(..90));
                let timestamp = rng.i64(1..100_000);
                builder.push(timestamp, Some(&[key]), value.as_deref(), &[(b"h", Some(b"v"))]);
                self.written.borrow_mut().push(Entry { offset, timestamp, key, value });
            }
            let batch = builder.finish(*rng.choice(&Codec::ALL)?, None);
            let end = rig::append(log, &batch).ok()?.end_offset;
            log.until_stored(end).await.ok()?;
            self.acknowledged.set(end.0 as usize);
        }
        Some(())
    }

    /// Writes and reads while the log is compacted, with a map that holds a third of the keys.
    async fn churn(&self, node: &Node, mut rng: Rng, rounds: usize) -> Option<()> {
        let (log, budget) = (&node.logs[0], CompactionBudget { map_bytes: 512, ..ROOMY });
        self.check(log).await?;
        for _ in 0..rounds {
            self.write(node, &mut rng, 14).await?;
            log.note_clean_everywhere(log.clean_end());
            let is_compacting = Cell::new(true);
            let compact = async {
                log.compact(&|| budget).await;
                is_compacting.set(false);
            };
            let traffic = async {
                self.write(node, &mut rng, 4).await?;
                while is_compacting.get() {
                    self.check(log).await?;
                    node.runtime.sleep(Duration::from_micros(rng.u64(1..3000))).await;
                }
                self.check(log).await
            };
            join(compact, traffic).await.1?;
        }
        Some(())
    }
}

/// False if a crash or a disk error came first.
fn live(simulation: &Simulation, model: &Rc<Model>, seed: u64, rounds: usize) -> bool {
    let (runtime, model, mut setup) = (simulation.runtime(), model.clone(), setup(CONFIG));
    setup.store.cache = crate::rig::cache_of([4000, 1 << 20][seed as usize % 2]);
    let main = async move {
        match setup.start(runtime).await {
            Ok(node) => model.churn(&node, Rng::with_seed(seed), rounds).await,
            Err(error) if error.to_string().contains("simulated") => None,
            Err(error) => panic!("recovery failed: {error}"),
        }
    };
    simulation.run(main).flatten().is_some()
}

#[test]
fn the_last_value_of_every_key_survives_at_its_offset() {
    for seed in seeds(6) {
        println!("seed {seed}");
        let (simulation, model) = (Simulation::new(seed), Rc::<Model>::default());
        assert!(live(&simulation, &model, seed, 12));
        simulation.restart(Crash::PowerLoss);
        let left = setup(CONFIG).run(&simulation, async |node| read_entries(&node.logs[0]).await);
        assert!(3 * left.unwrap().len() < model.written.borrow().len(), "little was removed");
    }
}

#[test]
fn a_crash_or_a_disk_error_at_any_step_loses_no_key_and_brings_none_back() {
    for seed in seeds(1) {
        let intact = Simulation::new(seed);
        assert!(live(&intact, &Rc::default(), seed, 3));
        for changes in 0..intact.disk_changes() {
            println!("seed {seed}, fault after {changes} changes");
            let (simulation, model) = (Simulation::new(seed), Rc::<Model>::default());
            let mut rng = Rng::with_seed(seed << 32 | changes);
            match rng.u8(..5) {
                0 => simulation.fail_after(changes),
                _ => simulation.crash_after(changes),
            }
            live(&simulation, &model, seed, 3);
            simulation.restart(if rng.bool() { Crash::Kill } else { Crash::PowerLoss });
            simulation.crash_after(rng.u64(..40));
            live(&simulation, &model, rng.u64(..), 1);
            simulation.restart(Crash::PowerLoss);
            assert!(live(&simulation, &model, rng.u64(..), 0));
            let names = rig::list(&simulation, "/data/t-0");
            assert!(!names.iter().any(|it| it.ends_with(".cleaned") || it.ends_with(".deleted")));
        }
    }
}

/// A batch that fills a segment, so that the next one starts another.
pub async fn put(node: &Node, key: u8, value: Option<&[u8]>, producer: Option<ProducerStamp>) {
    put_at(node, node.runtime.wall_clock_ms(), key, value, producer).await
}

pub async fn put_at(
    node: &Node,
    timestamp: i64,
    key: u8,
    value: Option<&[u8]>,
    producer: Option<ProducerStamp>,
) {
    let mut builder = BatchBuilder::default();
    builder.push(timestamp, Some(&[key]), value, &[(b"padding", Some(&[0; 1600]))]);
    rig::store(&node.logs[0], &builder.finish(Codec::None, producer)).await;
    rig::settle(node).await;
}

async fn compacted_offsets(node: &Node) -> Vec<i64> {
    node.logs[0].compact(&|| ROOMY).await;
    read_entries(&node.logs[0]).await.unwrap().iter().map(|entry| entry.offset).collect()
}

#[test]
fn a_tombstone_stays_for_its_time_and_until_every_replica_is_clean() {
    let setup = setup(CompactionConfig { delete_retention_ms: HOUR_MS, ..CONFIG });
    for waits_for_replica in [false, true] {
        setup.run(&Simulation::new(1), async move |node| {
            let hour = || node.runtime.sleep(Duration::from_millis(HOUR_MS as u64));
            let note_clean = || node.logs[0].note_clean_everywhere(Offset(2));
            for (key, value) in [(1, Some(&b"old"[..])), (1, None), (2, Some(b""))] {
                put(node, key, value, None).await;
            }
            assert_eq!(compacted_offsets(node).await, [1, 2]);
            if waits_for_replica {
                hour().await
            } else {
                note_clean()
            }
            put(node, 3, Some(b""), None).await;
            assert_eq!(compacted_offsets(node).await, [1, 2, 3]);
            if waits_for_replica {
                note_clean()
            } else {
                hour().await
            }
            put(node, 4, Some(b""), None).await;
            assert_eq!(compacted_offsets(node).await, [2, 3, 4]);
        });
    }
}

#[test]
fn the_dirty_ratio_and_both_lags_decide_when_it_runs() {
    let (min_lag_ms, max_lag_ms) = (HOUR_MS, 3 * HOUR_MS);
    let setup = setup(CompactionConfig { min_dirty_ratio: 0.5, min_lag_ms, max_lag_ms, ..CONFIG });
    setup.run(&Simulation::new(1), async |node| {
        let (log, hour) = (&node.logs[0], Duration::from_millis(HOUR_MS as u64));
        for key in [1, 1, 2, 3, 4] {
            put(node, key, Some(b""), None).await;
        }
        assert_eq!(log.compaction_need(), None);
        assert_eq!(compacted_offsets(node).await, [0, 1, 2, 3, 4]);
        node.runtime.sleep(hour).await;
        assert_eq!(log.compaction_need(), Some(1.0));
        assert_eq!(compacted_offsets(node).await, [1, 2, 3, 4]);

        put(node, 4, Some(b""), None).await;
        node.runtime.sleep(hour).await;
        assert_eq!(log.compaction_need(), None, "a quarter is dirty");
        node.runtime.sleep(2 * hour).await;
        log.roll_if_overdue().await;
        assert!(log.compaction_need().is_some_and(|ratio| ratio < 0.5));
        assert_eq!(compacted_offsets(node).await, [1, 2, 3, 5]);
    });
}

#[test]
fn a_new_replica_of_a_compacted_log_has_its_records_and_knows_its_producers() {
    let mut setup = setup(CONFIG);
    setup.partitions = 2;
    let stamp = |base_sequence| ProducerStamp { id: ProducerId(7), epoch: 0, base_sequence };
    let simulation = Simulation::new(1);
    let original = setup.run(&simulation, async move |node| {
        for (key, producer) in [(1, None), (2, Some(stamp(0))), (2, Some(stamp(1)))] {
            put(node, key, Some(b"old"), producer).await;
        }
        for key in [3, 3, 3, 1, 2, 4] {
            put(node, key, Some(b"new"), None).await;
        }
        assert_eq!(compacted_offsets(node).await, [5, 6, 7, 8]);
        let [leader, follower] = [&node.logs[0], &node.logs[1]];
        while follower.end_offset() < leader.end_offset() {
            let limit = ReadLimit { max_bytes: 1, at_least_one: true };
            let fetched =
                leader.read(follower.end_offset(), limit, FetchIsolation::LogEnd).await.unwrap();
            let now_ms = node.runtime.wall_clock_ms();
            follower.append_copy(fetched.slices.concat().into(), Retain::Copy, now_ms).unwrap();
        }
        follower.until_stored(leader.end_offset()).await.unwrap();
        read_entries(leader).await
    });
    simulation.restart(Crash::PowerLoss);
    setup.run(&simulation, async move |node| {
        assert_eq!(read_entries(&node.logs[1]).await, original);
        let retry = rig::append(&node.logs[1], &rig::batch(&[1], 1, Some(stamp(1))));
        assert_eq!(retry.unwrap().base_offset, Offset(2));
    });
}

#[test]
fn a_gap_at_the_start_of_a_copy_is_not_taken_for_an_earlier_epochs_records() {
    setup(CONFIG).run(&Simulation::new(1), async |node| {
        let mut batch = rig::batch(&[1], 1, None);
        ringmill_core::batch::stamp(&mut batch, Offset(50), LeaderEpoch(4));
        node.logs[0].append_copy(batch.into(), Retain::Copy, 0).unwrap();
        assert_eq!(node.logs[0].end_of_epoch(LeaderEpoch(3)), (None, Offset(0)));
    });
}

#[test]
fn old_timestamps_cause_one_roll_for_each_maximum_lag() {
    setup(CompactionConfig { max_lag_ms: HOUR_MS, ..CONFIG }).run(
        &Simulation::new(1),
        async |node| {
            let (log, mut clean_ends) = (&node.logs[0], Vec::new());
            for _ in 0..4 {
                rig::store(log, &rig::batch(&[1], 1, None)).await;
                log.roll_if_overdue().await;
                log.compact(&|| ROOMY).await;
                clean_ends.push(log.clean_end().0);
                node.runtime.sleep(Duration::from_secs(25 * 60)).await;
            }
            assert_eq!(clean_ends, [1, 1, 1, 4]);
        },
    );
}

#[test]
fn a_slow_compaction_follows_a_new_limit_and_lets_retention_have_its_turn() {
    let mut setup = setup(CONFIG);
    setup.log.retention_bytes = Some(4000);
    setup.run(&Simulation::new(1), async |node| {
        for key in 0..8 {
            put(node, key, Some(b""), None).await;
        }
        let lifted_at = node.runtime.now() + Duration::from_secs(10);
        let slow = CompactionBudget { io_bytes_per_second: 1.0, ..ROOMY };
        node.logs[0].compact(&|| if node.runtime.now() < lifted_at { slow } else { ROOMY }).await;
        assert!((lifted_at..lifted_at + Duration::from_secs(1)).contains(&node.runtime.now()));
        assert_eq!((node.logs[0].start_offset(), node.logs[0].clean_end()), (Offset(5), Offset(7)));
    });
}

#[test]
fn a_gap_just_before_the_last_stable_offset_is_no_damage() {
    let (setup, simulation) = (setup(CONFIG), Simulation::new(1));
    setup.run(&simulation, async |node| {
        let (log, id) = (&node.logs[0], ProducerId(7));
        let stamp = ProducerStamp { id, epoch: 0, base_sequence: 0 };
        for (key, producer) in [(b"j", None), (b"k", None), (b"k", Some(stamp))] {
            let mut builder = BatchBuilder::default();
            producer.inspect(|_| builder.mark_transactional());
            builder.push(1, Some(key), Some(&[1; 910]), &[]);
            rig::store(log, &builder.finish(Codec::None, producer)).await;
        }
        // It starts the next segment.
        let marker = Marker { producer: id, epoch: 0, commits: true, coordinator_epoch: 0 };
        log.limit_high_watermark(Some(Offset(3)));
        rig::store(log, &marker.to_batch(1)).await;
        rig::settle(node).await;
        log.limit_high_watermark(None);
        log.compact(&|| ROOMY).await;
        assert_eq!(log.clean_end(), Offset(3));
    });
    simulation.restart(Crash::Kill);
    setup.run(&simulation, async |node| {
        let log = &node.logs[0];
        log.resume_replication(Offset(0), |_| {});
        assert_eq!(log.last_stable().offset, Offset(2));
        assert_eq!(
            log.read(Offset(1), rig::ALL, FetchIsolation::TxnCommitted).await.unwrap().bytes,
            0
        );
    });
}

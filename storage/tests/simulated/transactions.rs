//! What a `read_committed` consumer sees, against a model, through crashes, truncations and compaction.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use fastrand::Rng;
use futures_util::future::join;
use ringmill_core::{
    Offset, ProducerId,
    batch::{BatchBuilder, Codec, Marker, NO_SEQUENCE, ProducerStamp, set_transactional},
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::{AppendError, Cut, FetchIsolation, Log, ReadLimit};

use crate::{
    compaction::{self, CONFIG, ROOMY},
    rig::{self, Node, Setup, seeds},
};

/// Each takes one offset. Producer 0 has no transactions.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    Write { producer: i64, key: u8 },
    End { producer: i64, commits: bool },
}

fn stamp(producer: i64, epoch: i16) -> ProducerStamp {
    ProducerStamp { id: ProducerId(producer), epoch, base_sequence: NO_SEQUENCE }
}

fn marker(producer: i64, epoch: i16, commits: bool) -> Marker {
    Marker { producer: ProducerId(producer), epoch, commits, coordinator_epoch: 5 }
}

impl Event {
    pub fn batch(self) -> Vec<u8> {
        let (producer, key) = match self {
            Event::Write { producer, key } => (producer, key),
            Event::End { producer, commits } => return marker(producer, 0, commits).to_batch(1),
        };
        let mut builder = BatchBuilder::default();
        builder.push(1, Some(&[key]), Some(&[0; 100]), &[]);
        let mut batch = builder.finish(Codec::None, (producer > 0).then(|| stamp(producer, 0)));
        if producer > 0 {
            set_transactional(&mut batch);
        }
        batch
    }
}

/// The last stable offset, and the key at each offset before it that counts.
fn expected(events: &[Event]) -> (i64, BTreeMap<i64, u8>) {
    let (mut open, mut visible) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for (offset, event) in (0..).zip(events) {
        match *event {
            Event::Write { producer: 0, key } => drop(visible.insert(offset, key)),
            Event::Write { producer, key } => open.entry(producer).or_default().push((offset, key)),
            Event::End { producer, commits } => {
                visible.extend(open.remove(&producer).into_iter().flatten().filter(|_| commits))
            }
        }
    }
    let stable = open.values().map(|it| it[0].0).min().unwrap_or(events.len() as i64);
    visible.split_off(&stable);
    (stable, visible)
}

/// Filters as Kafka's consumer does.
pub async fn consume(log: &Log, mut offset: Offset) -> BTreeMap<i64, u8> {
    let (mut seen, limit) = (BTreeMap::new(), ReadLimit { max_bytes: 700, at_least_one: true });
    while offset < log.last_stable().offset {
        let fetched = log.read(offset, limit, FetchIsolation::TxnCommitted).await.unwrap();
        let (mut ahead, mut skipped) = (fetched.aborted.clone(), BTreeSet::new());
        for batch in fetched.batches() {
            offset = batch.end_offset();
            skipped
                .extend(ahead.extract_if(.., |it| it.first_offset < offset).map(|it| it.producer));
            if let Some(marker) = batch.marker().filter(|it| !it.commits) {
                skipped.remove(&marker.producer);
            }
            if !batch.is_control() && batch.producer().is_none_or(|it| !skipped.contains(&it.id)) {
                seen.extend(
                    compaction::entries(batch.bytes()).iter().map(|it| (it.offset, it.key)),
                );
            }
        }
    }
    seen
}

async fn check(log: &Log, events: &[Event], rng: &mut Rng) {
    let (stable, mut visible) = expected(events);
    assert_eq!(log.last_stable().offset, Offset(stable));
    let from = if rng.bool() { 0 } else { rng.i64(0..=stable) };
    let (seen, visible) = (consume(log, Offset(from)).await, visible.split_off(&from));
    assert!(seen.iter().all(|(offset, key)| visible.get(offset) == Some(key)), "it saw too much");
    let latest = BTreeMap::from_iter(visible.iter().map(|(offset, key)| (key, offset)));
    let is_compacted =
        |offset: &i64| *offset < log.clean_end().0 && latest[&visible[offset]] != offset;
    assert!(
        visible.keys().all(|it| seen.contains_key(it) || is_compacted(it)),
        "it saw too little"
    );
}

async fn work(node: &Node, setup: &Setup, events: &RefCell<Vec<Event>>, mut rng: Rng) {
    let mut log = node.logs[0].clone();
    for _ in 0..6 {
        events.borrow_mut().truncate(log.end_offset().0 as usize);
        let known = events.borrow().clone();
        check(&log, &known, &mut rng).await;
        for _ in 0..30 {
            let event = match rng.u8(..3) {
                0 => Event::End { producer: rng.i64(1..4), commits: rng.bool() },
                _ => Event::Write { producer: rng.i64(0..4), key: rng.u8(..20) },
            };
            events.borrow_mut().push(event);
            rig::store(&log, &event.batch()).await;
        }
        let known = events.borrow().clone();
        if setup.log.compaction.is_some() {
            log.note_clean_everywhere(log.clean_end());
            join(log.compact(&|| ROOMY), check(&log, &known, &mut rng)).await;
        } else if rng.bool() {
            let new_end = log.end_offset() + -rng.i64(1..30);
            log = node.stores[0]
                .truncate_log(&log, &setup.spec(0), Cut::At(new_end), false)
                .await
                .unwrap();
        }
    }
}

#[test]
fn a_consumer_sees_all_that_is_committed_and_nothing_else() {
    for seed in seeds(30) {
        println!("seed {seed}");
        let (simulation, mut rng, events) =
            (Simulation::new(seed), Rng::with_seed(seed), Rc::default());
        let mut setup = compaction::setup(CONFIG);
        setup.log.compaction = setup.log.compaction.filter(|_| seed % 2 == 0);
        setup.store.cache = crate::rig::cache_of([2000, 1 << 20][rng.usize(..2)]);
        for life in 0..4 {
            if life < 3 {
                simulation.crash_after(rng.u64(..600));
            }
            let (setup, runtime) = (setup.clone(), simulation.runtime());
            let (events, own_rng) = (Rc::clone(&events), rng.fork());
            simulation.run(async move {
                work(&setup.start(runtime).await.unwrap(), &setup, &events, own_rng).await
            });
            simulation.restart(if rng.bool() { Crash::Kill } else { Crash::PowerLoss });
        }
    }
}

#[test]
fn a_read_finds_its_aborts_among_many_in_a_file_that_is_rebuilt_if_lost() {
    let (simulation, mut setup) = (Simulation::new(1), Setup::default());
    setup.log.segment_bytes = 1 << 30;
    let pair = [Event::Write { producer: 1, key: 0 }, Event::End { producer: 1, commits: false }];
    setup.run(&simulation, async move |node| {
        pair.repeat(5000)
            .iter()
            .for_each(|it| _ = rig::append(&node.logs[0], &it.batch()).unwrap());
        node.close().await.unwrap();
    });
    for is_lost in [false, true] {
        simulation.restart(Crash::Kill);
        if is_lost {
            rig::write_file(&simulation, "/data/t-0/00000000000000000000.txnindex", Vec::new());
        }
        setup.run(&simulation, async |node| {
            for offset in [0, 1, 4095, 4096, 5001, 9999] {
                let limit = ReadLimit { max_bytes: 1, at_least_one: true };
                let fetched =
                    node.logs[0].read(Offset(offset), limit, FetchIsolation::TxnCommitted).await;
                let firsts = fetched.unwrap().aborted.into_iter().map(|it| it.first_offset.0);
                assert_eq!(Vec::from_iter(firsts), [offset & !1]);
            }
        });
    }
}

#[test]
fn a_transaction_holds_readers_and_retention_back_until_its_marker_is_replicated() {
    let (simulation, mut setup) = (Simulation::new(1), Setup::default());
    (setup.log.segment_bytes, setup.log.retention_bytes) = (200, Some(0));
    let stable_at = async |log: &Log, high_watermark| {
        log.limit_high_watermark(Some(Offset(high_watermark)));
        log.apply_retention().await.unwrap();
        assert_eq!(log.start_offset(), log.last_stable().offset);
        log.last_stable().offset.0
    };
    setup.run(&simulation, async move |node| {
        node.logs[0].resume_replication(Offset(0), |_| {});
        for producer in [0, 1, 0] {
            rig::store(&node.logs[0], &Event::Write { producer, key: 0 }.batch()).await;
        }
        rig::store(&node.logs[0], &marker(1, 0, true).to_batch(1)).await;
        assert_eq!(stable_at(&node.logs[0], 3).await, 1);
        node.close().await.unwrap();
    });
    simulation.restart(Crash::Kill);
    setup.run(&simulation, async move |node| {
        node.logs[0].resume_replication(Offset(3), |_| {});
        assert_eq!([stable_at(&node.logs[0], 3).await, stable_at(&node.logs[0], 4).await], [1, 4]);
    });
}

#[test]
fn a_marker_outlives_its_records_until_every_replica_has_removed_them() {
    compaction::setup(CONFIG).run(&Simulation::new(1), async |node| {
        let log = &node.logs[0];
        for commits in [true, false] {
            rig::store(log, &Event::Write { producer: 1, key: 1 }.batch()).await;
            rig::store(log, &marker(1, 0, commits).to_batch(1)).await;
        }
        let markers_after = async |key, clean_everywhere| {
            compaction::put(node, key, Some(b""), None).await;
            compaction::put(node, 9, Some(b""), None).await;
            log.note_clean_everywhere(clean_everywhere);
            log.compact(&|| ROOMY).await;
            let batches = rig::read_all(log).await.unwrap().concat();
            let markers = ringmill_core::batch::Batch::all(&batches).filter_map(|it| it.marker());
            Vec::from_iter(markers.map(|it| it.commits))
        };
        assert_eq!(markers_after(2, Offset(0)).await, [true, false]);
        assert_eq!(markers_after(2, log.clean_end()).await, [true], "its record is still there");
        let lagging = log.clean_end();
        assert_eq!(markers_after(1, lagging).await, [true]);
        assert_eq!(markers_after(2, lagging).await, [true], "a replica still has its record");
        assert!(markers_after(2, log.clean_end()).await.is_empty());
    });
}

#[test]
fn a_late_batch_and_a_late_marker_are_refused() {
    Setup::default().run(&Simulation::new(1), async |node| {
        let (log, producer) = (&node.logs[0], stamp(1, 3));
        assert_eq!(log.check_transactional(producer, None), Err(AppendError::NotInTransaction));
        let asked_at = Some(log.end_offset());
        assert_eq!(log.check_transactional(producer, asked_at), Ok(()));
        rig::store(log, &marker(1, 3, false).to_batch(1)).await;
        assert_eq!(log.check_transactional(producer, asked_at), Err(AppendError::NotInTransaction));

        let mut batch = rig::batch(&[1], 1, Some(ProducerStamp { base_sequence: 0, ..producer }));
        set_transactional(&mut batch);
        rig::store(log, &batch).await;
        let outside = rig::batch(&[1], 1, Some(ProducerStamp { base_sequence: 1, ..producer }));
        assert_eq!(rig::append(log, &outside), Err(AppendError::InTransaction));
        let stale = Err(AppendError::StaleProducerEpoch { current: 3 });
        let checked = [(2, false), (3, true), (3, false), (4, true)]
            .map(|(epoch, raises_epoch)| log.check_marker(marker(1, epoch, true), raises_epoch));
        assert_eq!(checked, [stale, stale, Ok(()), Ok(())]);
        let deposed = Marker { coordinator_epoch: 4, ..marker(1, 4, true) };
        assert_eq!(
            log.check_marker(deposed, true),
            Err(AppendError::StaleCoordinatorEpoch { current: 5 })
        );
    });
}

#[test]
fn a_nearly_full_disk_still_takes_what_ends_a_transaction() {
    let setup = Setup { partitions: 2, ..Setup::default() };
    for (quarters_free, expected) in [(3, [false, true, true]), (1, [false; 3])] {
        let simulation = Simulation::new(1);
        simulation.set_free_bytes(setup.store.min_free_bytes / 4 * quarters_free);
        setup.run(&simulation, async move |node| {
            node.logs[1].allow_use_of_reserve();
            let (write, end) =
                (Event::Write { producer: 1, key: 0 }, Event::End { producer: 1, commits: false });
            let appended = [(0, write), (0, end), (1, write)]
                .map(|(index, it)| rig::append(&node.logs[index], &it.batch()).is_ok());
            assert_eq!(appended, expected);
        });
    }
}

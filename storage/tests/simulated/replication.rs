//! What replication asks of a log: the high watermark, copies, and truncation through any crash.

use std::{cell::RefCell, rc::Rc, time::Duration};

use fastrand::Rng;
use futures_util::FutureExt;
use ringmill_core::{
    LeaderEpoch, Offset, ProducerId,
    batch::{self, ProducerStamp},
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::{
    AppendError, Cut, Durability, FetchIsolation, Log, ReadError, Retain, StorageError, Watch,
};

use crate::rig::{self, ALL, Setup};

/// The batch at `offset` as the leader of `epoch` wrote it. Each has one record.
fn stamped(offset: i64, epoch: i32, value_bytes: usize) -> Vec<u8> {
    let stamp = ProducerStamp { id: ProducerId(1), epoch: 0, base_sequence: offset as i32 };
    let mut bytes = rig::batch(&[offset + 1000 * i64::from(epoch)], value_bytes, Some(stamp));
    batch::stamp(&mut bytes, Offset(offset), LeaderEpoch(epoch));
    bytes
}

async fn copy(log: &Log, bytes: &[u8]) -> Option<()> {
    log.append_copy(bytes.to_vec().into(), Retain::Copy, 1_800_000_000_000).ok()?;
    log.until_stored(log.end_offset()).await.ok()
}

#[test]
fn consumers_stop_at_the_high_watermark_and_followers_at_the_end() {
    for cache_bytes in [1 << 20, 1] {
        let mut setup = Setup::default();
        setup.store.cache = crate::rig::cache_of(cache_bytes);
        setup.run(&Simulation::new(1), async |node| {
            let (log, size) = (&node.logs[0], stamped(0, 0, 100).len());
            log.resume_replication(Offset(0), |_| {});
            for offset in 0..10 {
                copy(log, &stamped(offset, 0, 100)).await.unwrap();
            }
            let count = async |reach| log.read(Offset(0), ALL, reach).await.unwrap().bytes / size;
            for (limit, expected) in [(3, 3), (2, 3), (7, 7), (99, 10)] {
                let (mut watch, before) = (Watch::new(1), log.high_watermark());
                watch.add(log.clone(), before);
                log.limit_high_watermark(Some(Offset(limit)));
                assert_eq!(count(FetchIsolation::HighWatermark).await, expected);
                assert_eq!(watch.reached().now_or_never().is_some(), limit != 2);
                assert_eq!(count(FetchIsolation::LogEnd).await, 10);
            }
        });
    }
}

#[test]
fn a_copy_must_be_intact_and_follow_the_log() {
    Setup::default().run(&Simulation::new(1), async |node| {
        let log = &node.logs[0];
        copy(log, &stamped(0, 2, 10)).await.unwrap();
        let mut damaged = stamped(1, 2, 10);
        *damaged.last_mut().unwrap() ^= 1;
        for bad in [stamped(0, 2, 10), stamped(1 << 40, 2, 10), stamped(1, 1, 10), damaged] {
            assert_eq!(
                log.append_copy(bad.into(), Retain::Copy, 0),
                Err(AppendError::BadCopy(Offset(1)))
            );
        }
        copy(log, &stamped(1, 4, 10)).await.unwrap();
        let ends = [1, 2, 3, 4].map(|epoch| log.end_of_epoch(LeaderEpoch(epoch)));
        let end = |epoch, offset| (Some(LeaderEpoch(epoch)), Offset(offset));
        assert_eq!(ends, [(None, Offset(0)), end(2, 1), end(2, 1), end(4, 2)]);
    });
}

#[test]
fn an_offset_outside_the_log_starts_it_afresh_and_ends_its_readers() {
    let (simulation, setup) = (Simulation::new(1), Setup::default());
    let spec = setup.spec(0);
    setup.run(&simulation, async move |node| {
        copy(&node.logs[0], &stamped(0, 0, 10)).await.unwrap();
        let log = node.stores[0]
            .truncate_log(&node.logs[0], &spec, Cut::At(Offset(50)), false)
            .await
            .unwrap();
        assert!(matches!(
            rig::read(&node.logs[0], Offset(0), ALL).await,
            Err(ReadError::Unavailable(_))
        ));
        copy(&log, &stamped(50, 0, 10)).await.unwrap();
    });
    simulation.restart(Crash::PowerLoss);
    let found = setup.run(&simulation, async |node| rig::read_all(&node.logs[0]).await.unwrap());
    assert_eq!(found, [stamped(50, 0, 10)]);
}

#[test]
fn a_log_that_lost_power_while_it_started_afresh_keeps_what_it_gets_next() {
    for seed in 0..16 {
        for changes in 0.. {
            let (simulation, setup) = (Simulation::new(seed), Setup::default());
            setup.run(&simulation, async |node| node.close().await.unwrap());
            simulation.restart(Crash::Kill);
            let (own_setup, runtime) = (setup.clone(), simulation.runtime());
            simulation.crash_after(changes);
            let finished = simulation.run(async move {
                let (node, spec) = (own_setup.start(runtime).await.unwrap(), own_setup.spec(0));
                node.stores[0]
                    .truncate_log(&node.logs[0], &spec, Cut::At(Offset(50)), false)
                    .await
                    .unwrap();
            });
            simulation.restart(Crash::PowerLoss);
            let next = setup.run(&simulation, async |node| {
                let next = stamped(node.logs[0].end_offset().0, 0, 10);
                copy(&node.logs[0], &next).await.unwrap();
                next
            });
            simulation.restart(Crash::Kill);
            let found =
                setup.run(&simulation, async |node| rig::read_all(&node.logs[0]).await.unwrap());
            assert_eq!(found, [next], "seed {seed}, crash after {changes}");
            if finished.is_some() {
                break;
            }
        }
    }
}

/// What the log may hold after a crash: a prefix of `batches`, of at least `sure` of them.
#[derive(Default)]
struct Expected {
    batches: Vec<Vec<u8>>,
    sure: usize,
}

/// Follows four leaders in turn, each of which lacks some of the last one's records.
async fn follow_leaders(
    node: &rig::Node,
    setup: &Setup,
    expected: &RefCell<Expected>,
    mut rng: Rng,
) -> Option<()> {
    let (mut log, mut committed) = (node.logs[0].clone(), 0);
    for epoch in 0..4 {
        log.resume_replication(Offset(committed), |_| {});
        for _ in 0..rng.usize(5..15) {
            let offset = log.end_offset().0;
            let bytes = stamped(offset, epoch, rng.usize(..3000));
            expected.borrow_mut().batches.push(bytes.clone());
            copy(&log, &bytes).await?;
            expected.borrow_mut().sure += 1;
            // So that the journal has other entries around this log's.
            copy(&node.logs[1], &stamped(node.logs[1].end_offset().0, 0, 10)).await?;
            committed = committed.max(offset - 4);
            log.limit_high_watermark(Some(Offset(committed)));
        }
        if rng.bool() {
            node.runtime.sleep(Duration::from_secs(3)).await;
        }
        // One in four is an unclean election.
        let lowest = if rng.u8(..4) == 0 { 0 } else { committed };
        let new_end = rng.i64(lowest..log.end_offset().0);
        expected.borrow_mut().sure = new_end as usize;
        log = node.stores[0]
            .truncate_log(&log, &setup.spec(0), Cut::At(Offset(new_end)), false)
            .await
            .ok()?;
        expected.borrow_mut().batches.truncate(new_end as usize);
        committed = committed.min(new_end);
        let kept = expected.borrow().batches.clone();
        assert_eq!(rig::read_all(&log).await.unwrap(), kept);
        for (offset, original) in kept.iter().enumerate().rev().take(5) {
            assert_eq!(
                rig::append(&log, original).unwrap().base_offset,
                Offset(offset as i64),
                "a duplicate"
            );
        }
    }
    Some(())
}

#[test]
fn what_was_truncated_never_comes_back_whatever_crashes() {
    let seeds = if std::env::var_os("RINGMILL_FULL").is_some() { 40 } else { 3 };
    for seed in 0..seeds {
        let mut setup = Setup { partitions: 2, leader_epoch: LeaderEpoch(3), ..Setup::default() };
        (setup.log.segment_bytes, setup.store.recovery_bytes) = (12_000, 10_000);
        let is_fsynced = seed % 3 != 2;
        setup.store.durability = if is_fsynced { Durability::Sync } else { Durability::Write };
        for changes in 0.. {
            let (simulation, expected) =
                (Simulation::new(seed), Rc::<RefCell<Expected>>::default());
            let (own_setup, runtime, noted) =
                (setup.clone(), simulation.runtime(), expected.clone());
            simulation.crash_after(changes);
            let finished = simulation.run(async move {
                let node = own_setup.start(runtime).await.unwrap();
                follow_leaders(&node, &own_setup, &noted, Rng::with_seed(seed)).await.unwrap()
            });
            let crash = if changes % 3 == 0 { Crash::Kill } else { Crash::PowerLoss };
            simulation.restart(crash);
            let found =
                setup.run(&simulation, async |node| rig::read_all(&node.logs[0]).await.unwrap());
            let Expected { batches, sure } = expected.take();
            assert!(batches.starts_with(&found), "seed {seed}, crash after {changes}");
            assert!(
                found.len() >= sure || !is_fsynced && crash == Crash::PowerLoss,
                "seed {seed}, crash after {changes}"
            );
            if finished.is_some() {
                assert!(changes > 200, "the workload made only {changes} changes");
                break;
            }
        }
    }
}

#[test]
fn a_truncation_takes_no_damage_for_a_torn_write() {
    for (file, byte) in [("00000000000000000000.log", 300), ("partition.metadata", 25)] {
        let (setup, simulation) = (Setup::default(), Rc::new(Simulation::new(1)));
        let (spec, host) = (setup.spec(0), simulation.clone());
        setup.run(&simulation, async move |node| {
            for time in 0..60 {
                rig::store(&node.logs[0], &rig::batch(&[time], 1000, None)).await;
            }
            rig::settle(node).await;
            assert!(host.flip_bit(format!("/data/t-0/{file}").as_ref(), byte));
            let truncated =
                node.stores[0].truncate_log(&node.logs[0], &spec, Cut::At(Offset(20)), false).await;
            assert!(matches!(truncated, Err(StorageError::Damaged { .. })), "{file}");
        });
    }
}

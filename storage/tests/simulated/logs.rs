//! What a log does while nothing goes wrong.

use std::time::Duration;

use futures_util::FutureExt;
use ringmill_core::{
    Offset, ProducerId, UniqueId,
    batch::{self, ProducerStamp},
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::{
    AppendError, FetchIsolation::HighWatermark, ReadError, ReadLimit, Unavailable, Watch,
};

use crate::rig::{self, ALL, Setup, append, batch, store};

fn stamped(epoch: i16, base_sequence: i32, records: usize) -> Vec<u8> {
    batch(&vec![1; records], 10, Some(ProducerStamp { id: ProducerId(5), epoch, base_sequence }))
}

#[test]
fn a_batch_is_invisible_until_it_is_stored() {
    Setup::default().run(&Simulation::new(1), async |node| {
        let log = &node.logs[0];
        let mut watch = Watch::new(1);
        watch.add(log.clone(), log.high_watermark());
        let appended = append(log, &batch(&[1, 2], 10, None)).unwrap();
        assert_eq!((log.stored_offset(), log.end_offset()), (Offset(0), Offset(2)));
        assert_eq!(log.read(Offset(2), ALL, HighWatermark).await.unwrap().bytes, 0);
        assert_eq!(log.read(Offset(0), ALL, HighWatermark).await.unwrap().bytes, 0);
        assert!(matches!(
            log.read(Offset(3), ALL, HighWatermark).await,
            Err(ReadError::OutOfRange)
        ));
        assert!(watch.reached().now_or_never().is_none());
        log.until_stored(appended.end_offset).await.unwrap();
        assert!(watch.reached().now_or_never().is_some());
        assert_eq!(rig::read(log, Offset(1), ALL).await.unwrap().len(), 1);
    });
}

#[test]
fn reads_give_whole_batches_within_the_limit_from_the_cache_and_from_the_disk() {
    for cache_bytes in [1 << 20, 1] {
        let mut setup = Setup::default();
        (setup.store.cache, setup.log.segment_bytes) = (rig::cache_of(cache_bytes), 1 << 20);
        setup.run(&Simulation::new(1), async move |node| {
            let (log, bytes) = (&node.logs[0], batch(&[1, 2, 3], 100, None));
            for _ in 0..200 {
                store(log, &bytes).await;
            }
            assert_eq!(
                log.read_cached(Offset(0), ALL, HighWatermark).unwrap().is_some(),
                cache_bytes > 1
            );
            let size = bytes.len();
            let cases = [(0, false, 0), (0, true, 1), (size - 1, false, 0), (size, false, 1)];
            for (max_bytes, at_least_one, count) in
                cases.into_iter().chain([(size * 50 - 1, false, 49)])
            {
                for offset in (0..400).step_by(23) {
                    let limit = ReadLimit { max_bytes, at_least_one };
                    let batches = rig::read(log, Offset(offset), limit).await.unwrap();
                    let bases: Vec<_> =
                        batches.iter().map(|b| batch::peek(b).unwrap().1.start.0).collect();
                    assert_eq!(
                        bases,
                        (offset / 3..).take(count).map(|n| n * 3).collect::<Vec<_>>()
                    );
                }
            }
        });
    }
}

#[test]
fn lookups_by_time_agree_with_a_plain_scan_before_and_after_a_crash() {
    let mut rng = fastrand::Rng::with_seed(3);
    let timestamps: Vec<i64> = (0..900).map(|index| index * 3 + rng.i64(0..200)).collect();
    let (setup, simulation) = (Setup::default(), Simulation::new(3));
    for is_first_run in [true, false] {
        let timestamps = timestamps.clone();
        setup.run(&simulation, async move |node| {
            let log = &node.logs[0];
            for three in timestamps.chunks(3).filter(|_| is_first_run) {
                store(log, &batch(three, 100, None)).await;
            }
            let first_from = |target| {
                let offset = timestamps.iter().position(|&timestamp| timestamp >= target)?;
                Some((offset as i64, timestamps[offset]))
            };
            for target in (0..3000).step_by(17) {
                let found = log.find_timestamp(target).await.unwrap();
                assert_eq!(
                    found.map(|found| (found.offset.0, found.timestamp)),
                    first_from(target)
                );
            }
            let largest = log.find_max_timestamp().await.unwrap().unwrap();
            let expected = first_from(*timestamps.iter().max().unwrap());
            assert_eq!(Some((largest.offset.0, largest.timestamp)), expected);
        });
        simulation.restart(Crash::PowerLoss);
    }
}

#[test]
fn segments_roll_by_size_and_by_age_and_are_trimmed_when_idle() {
    let simulation = Simulation::new(1);
    let sizes = Setup::default().run(&simulation, async |node| {
        let batches = [(5, 20_000), (6, 20_000), (1_000_006, 10), (1_000_007, 10)];
        let batches = batches.map(|(timestamp, bytes)| batch(&[timestamp], bytes, None));
        for bytes in &batches {
            store(&node.logs[0], bytes).await;
        }
        let too_large = append(&node.logs[0], &batch(&[1], 30_000, None));
        assert_eq!(too_large, Err(AppendError::LargerThanSegment { limit: 30_000 }));
        node.runtime.sleep(Duration::from_secs(3)).await;
        batches.map(|bytes| bytes.len())
    });
    let length = |base: u32| {
        rig::read_file(&simulation, &format!("/data/t-0/{base:020}.log")).map(|bytes| bytes.len())
    };
    let expected = [Some(sizes[0]), Some(sizes[1] + sizes[2]), None, Some(sizes[3])];
    assert_eq!([0, 1, 2, 3].map(length), expected);
}

#[test]
fn sequences_and_epochs_follow_kafka() {
    Setup::default().run(&Simulation::new(1), async |node| {
        let send = |epoch, sequence, records| {
            append(&node.logs[0], &stamped(epoch, sequence, records)).map(|at| at.base_offset.0)
        };
        let out_of_order = |expected, received| Err(AppendError::OutOfOrder { expected, received });
        assert_eq!(send(1, i32::MAX - 1, 3), Ok(0), "a new producer starts anywhere");
        assert_eq!(send(1, 2, 1), out_of_order(1, 2));
        (1..=4).for_each(|sequence| assert_eq!(send(1, sequence, 1), Ok(i64::from(sequence) + 2)));
        assert_eq!(send(1, i32::MAX - 1, 3), Ok(0), "the fifth newest is still known");
        assert_eq!(send(1, 4, 2), out_of_order(5, 4), "it only overlaps a known batch");
        assert_eq!(send(1, 5, 1), Ok(7));
        assert_eq!(send(1, i32::MAX - 1, 3), out_of_order(6, i32::MAX - 1));
        assert_eq!(send(0, 6, 1), Err(AppendError::StaleProducerEpoch { current: 1 }));
        assert_eq!(send(2, 6, 1), out_of_order(0, 6));
        assert_eq!(send(2, 0, 1), Ok(8));
        assert_eq!(send(2, 5, 1), out_of_order(1, 5), "a new epoch empties the window");
    });
}

#[test]
fn a_silent_producer_is_forgotten() {
    let (mut setup, simulation) = (Setup::default(), Simulation::new(1));
    setup.store.producer_expiration_ms = 60_000;
    setup.run(&simulation, async |node| {
        store(&node.logs[0], &stamped(0, 0, 1)).await;
        node.runtime.sleep(Duration::from_secs(61)).await;
        node.close().await.unwrap();
    });
    setup.run(&simulation, async |node| {
        assert_eq!(store(&node.logs[0], &stamped(0, 77, 1)).await.base_offset, Offset(1));
    });
}

#[test]
fn a_nearly_full_disk_refuses_appends_until_there_is_room() {
    let simulation = std::rc::Rc::new(Simulation::new(1));
    simulation.set_free_bytes(1 << 20);
    let disk = simulation.clone();
    Setup::default().run(&simulation, async move |node| {
        let bytes = batch(&[1], 10, None);
        assert_eq!(append(&node.logs[0], &bytes), Err(AppendError::DiskFull));
        disk.set_free_bytes(1 << 30);
        node.runtime.sleep(Duration::from_secs(2)).await;
        assert_eq!(store(&node.logs[0], &bytes).await.base_offset, Offset(0));
    });
}

#[test]
fn a_disk_that_filled_up_during_a_pause_refuses_the_next_append() {
    let simulation = std::rc::Rc::new(Simulation::new(1));
    let disk = simulation.clone();
    Setup::default().run(&simulation, async move |node| {
        let bytes = batch(&[1], 10, None);
        store(&node.logs[0], &bytes).await;
        node.runtime.sleep(Duration::from_secs(4)).await;
        disk.set_free_bytes(0);
        assert_eq!(append(&node.logs[0], &bytes), Err(AppendError::DiskFull));
    });
}

#[test]
fn new_journals_take_no_room_from_a_nearly_full_disk() {
    let simulation = Simulation::new(1);
    simulation.set_free_bytes(1 << 20);
    Setup { shards: 3, ..Setup::default() }.run(&simulation, async |node| {
        let journals = node.runtime.disk().list("/data/ringmill-journal".as_ref()).await.unwrap();
        let files = journals.iter().filter(|file| file.name.ends_with(".journal"));
        let sizes: Vec<_> = files.map(|file| file.file_bytes).collect();
        assert_eq!(sizes, [Some(4096); 6]);
    });
}

#[test]
fn deletion_wakes_waiters_and_a_new_topic_of_the_same_name_starts_empty() {
    let simulation = Simulation::new(1);
    Setup::default().run(&simulation, async |node| {
        let (log, mut spec) = (&node.logs[0], Setup::default().spec(0));
        store(log, &batch(&[1], 10, None)).await;
        let mut watch = Watch::new(1 << 30);
        watch.add(log.clone(), log.high_watermark());
        node.stores[0].delete_log(&spec).await.unwrap();
        watch.reached().await;
        assert_eq!(log.until_stored(Offset(2)).await, Err(Unavailable::Closed));
        spec.id.topic = UniqueId([8; 16]);
        assert_eq!(node.stores[0].open_log(&spec).await.unwrap().end_offset(), Offset(0));
        node.runtime.sleep(Duration::from_secs(1)).await;
    });
    assert_eq!(rig::list(&simulation, "/data"), ["ringmill-journal", "t-0"]);
}

#[test]
fn the_remains_of_a_failed_removal_do_not_hinder_the_next() {
    let (simulation, spec) = (Simulation::new(1), Setup::default().spec(0));
    rig::write_file(&simulation, &format!("/data/{}-0-delete/remnant", spec.id.topic), vec![1]);
    Setup::default().run(&simulation, async move |node| {
        node.stores[0].delete_log(&spec).await.unwrap();
        node.runtime.sleep(Duration::from_secs(1)).await;
    });
    assert_eq!(rig::list(&simulation, "/data"), ["ringmill-journal"]);
}

#[test]
fn cleaning_up_a_log_dir_removes_only_what_was_deleted() {
    let simulation = Simulation::new(1);
    let (deleted, unknown) = (UniqueId([1; 16]), UniqueId([2; 16]));
    for (dir, id) in [("old-0", deleted), ("alien-0", unknown), ("t-0", unknown)] {
        let identity = format!("version: 0\ntopic_id: {id}").into_bytes();
        rig::write_file(&simulation, &format!("/data/{dir}/partition.metadata"), identity);
    }
    rig::write_file(&simulation, &format!("/data/{deleted}-3-delete/remnant"), vec![1]);
    let strays = Setup::default().run(&simulation, async move |node| {
        let own = node.logs[0].id();
        let belongs = |topic: &str, index| ((topic, index) == ("t", 0)).then_some(own);
        let disk = node.runtime.disk();
        let swept = ringmill_storage::clean_up_log_dir(disk, "/data".as_ref(), belongs, |id| {
            id.topic == deleted
        })
        .await
        .unwrap();
        assert_eq!(swept.present, [own].into());
        swept.strays
    });
    let moved = format!("{unknown}-0-stray");
    assert_eq!(
        strays,
        [format!("/data/{moved}"), "/data/alien-0".into()].map(std::path::PathBuf::from)
    );
    assert_eq!(rig::list(&simulation, "/data"), [&moved, "alien-0", "ringmill-journal", "t-0"]);
}

#[test]
fn a_log_can_be_deleted_while_its_checkpoint_waits() {
    for seed in 0..40 {
        Setup::default().run(&Simulation::new(seed), async move |node| {
            for _ in 0..20 {
                append(&node.logs[0], &batch(&[1], 5000, None)).unwrap();
            }
            node.runtime.sleep(Duration::from_micros(seed * 20)).await;
            node.stores[0].delete_log(&Setup::default().spec(0)).await.unwrap();
            node.close().await.unwrap();
            assert_eq!(node.logs[0].until_stored(Offset(21)).await, Err(Unavailable::Closed));
        });
    }
}

#[test]
fn space_that_one_shard_will_need_is_not_granted_to_another() {
    let mut setup = Setup { shards: 2, partitions: 2, ..Setup::default() };
    (setup.store.write_behind_bytes, setup.store.recovery_bytes) = (1 << 20, 1 << 20);
    let simulation = std::rc::Rc::new(Simulation::new(1));
    let (disk, floor) = (simulation.clone(), setup.store.min_free_bytes);
    setup.run(&simulation, async move |node| {
        // Each shard's next append then measures free space again.
        node.runtime.sleep(Duration::from_secs(2)).await;
        store(&node.logs[0], &batch(&[1], 3000, None)).await;
        // That batch is still only in the journal.
        disk.set_free_bytes(floor + 2000);
        assert_eq!(append(&node.logs[1], &batch(&[1], 10, None)), Err(AppendError::DiskFull));
    });
}

#[test]
fn small_batches_between_large_ones_waste_no_cache() {
    let mut setup = Setup::default();
    setup.log.segment_bytes = 1 << 20;
    setup.run(&Simulation::new(1), async |node| {
        // Together they are half of the cache.
        for bytes in [10_000, 100].repeat(50) {
            store(&node.logs[0], &batch(&[1], bytes, None)).await;
        }
        assert!(node.logs[0].read_cached(Offset(0), ALL, HighWatermark).unwrap().is_some());
    });
}

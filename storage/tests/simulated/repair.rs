//! The scrubber finds damage, and a repair puts back the very bytes, or else changes nothing.

use std::{collections::BTreeMap, ops::Range, slice::from_ref, time::Duration};

use bytes::Bytes;
use fastrand::Rng;
use futures_util::{FutureExt, future::join};
use ringmill_core::{
    LeaderEpoch, Offset,
    batch::{self, Batch, BatchBuilder, Codec},
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::{Log, ScrubConfig};

use crate::{
    bad_sectors::BadBlocks,
    compaction::{self, CONFIG, ROOMY},
    rig::{self, ALL, Node, Setup, batch, seeds, store},
    transactions::{Event, consume},
};

const DIR: &str = "/data/t-0";
const FIRST: &str = "/data/t-0/00000000000000000000.log";
const NEWEST: &str = "/data/t-0/00000000000000000081.log";
const BATCH_BYTES: usize = 370;
const HOUR: Duration = Duration::from_secs(3600);
const FAST: ScrubConfig = ScrubConfig { bytes_per_second: 1e9, interval: Duration::from_secs(60) };

type Batches = Vec<Vec<u8>>;
type Files = BTreeMap<String, Vec<u8>>;

/// Runs `scenario`, closes the log, and gives its batches.
fn closed(setup: &Setup, scenario: impl AsyncFnOnce(&Log) + 'static) -> (Simulation, Batches) {
    let simulation = Simulation::new(1);
    let batches = setup.run(&simulation, async |node| {
        scenario(&node.logs[0]).await;
        let batches = rig::read_all(&node.logs[0]).await.unwrap();
        node.close().await.unwrap();
        node.runtime.disk().sync_dir(DIR.as_ref()).await.unwrap();
        batches
    });
    simulation.restart(Crash::PowerLoss);
    (simulation, batches)
}

/// Two segments, of 81 batches and of 19.
fn plain_log() -> (Simulation, Batches) {
    closed(&Setup::default(), async |log| {
        for number in 1..=100 {
            store(log, &batch(&[2 * number], 300, None)).await;
        }
    })
}

fn files(simulation: &Simulation) -> Files {
    let paths = rig::list(simulation, DIR).into_iter().map(|name| format!("{DIR}/{name}"));
    paths.map(|path| (path.clone(), rig::read_file(simulation, &path).unwrap())).collect()
}

/// The files that are new or gone, and the first byte of each other that differs.
fn changed(simulation: &Simulation, earlier: &Files) -> Vec<String> {
    let now = files(simulation);
    let differing = now.keys().chain(earlier.keys()).filter(|it| now.get(*it) != earlier.get(*it));
    let describe = |path| {
        let both = now.get(path).zip(earlier.get(path));
        format!("{path} {:?}", both.map(|(a, b)| a.iter().zip(b).position(|(a, b)| a != b)))
    };
    differing.map(describe).collect()
}

fn edit(simulation: &Simulation, path: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = rig::read_file(simulation, path).unwrap();
    change(&mut bytes);
    rig::write_file(simulation, path, bytes);
}

fn offsets(batch: &[u8]) -> Range<Offset> {
    batch::peek(batch).unwrap().1
}

fn without(batches: &Batches, lacking: Range<i64>) -> Batches {
    batches.iter().filter(|it| !lacking.contains(&offsets(it).start.0)).cloned().collect()
}

async fn scrub_for(node: &Node, config: ScrubConfig, time: Duration) {
    node.runtime.until(node.runtime.now() + time, node.stores[0].scrub(config)).await;
}

/// A whole pass, which leaves nothing for the next start to resume.
async fn scrub(node: &Node) {
    scrub_for(node, FAST, Duration::from_secs(5)).await;
    node.runtime.disk().remove_dir("/data/ringmill-scrub".as_ref()).await.unwrap();
    node.runtime.disk().sync_dir("/data".as_ref()).await.unwrap();
}

/// Says whether damage is left. Each copy gives a few batches at a time.
async fn repair(log: &Log, copies: &[Batches]) -> bool {
    let read = async |copy: usize, offset| {
        let later = copies[copy].iter().filter(|batch| offsets(batch).end > offset);
        Bytes::from_iter(later.take(4).flatten().copied())
    };
    let is_left = log.repair(copies.len(), read).await;
    assert!(is_left == log.is_damaged() || log.until(|| None::<()>).now_or_never().is_some());
    is_left
}

/// Requires a pass to find damage, and says whether a repair has left any.
fn scrub_and_repair(setup: &Setup, simulation: &Simulation, copies: &[Batches]) -> bool {
    let copies = copies.to_vec();
    let is_left = setup.run(simulation, async move |node| {
        scrub(node).await;
        assert!(node.logs[0].is_damaged(), "the scrubber found nothing");
        assert_eq!(node.stores[0].next_damaged().await, Some(node.logs[0].id()));
        repair(&node.logs[0], &copies).await
    });
    simulation.restart(Crash::PowerLoss);
    is_left
}

#[test]
fn a_flip_in_any_field_of_any_batch_is_found_and_undone() {
    let (simulation, batches) = plain_log();
    let intact = files(&simulation);
    for (path, index) in [(FIRST, 0), (FIRST, 11), (FIRST, 80), (NEWEST, 3), (NEWEST, 18)] {
        for byte in (0..27).chain([60, 200, BATCH_BYTES - 1]) {
            edit(&simulation, path, |bytes| bytes[index * BATCH_BYTES + byte] ^= 1 << (byte % 8));
            assert!(!scrub_and_repair(&Setup::default(), &simulation, from_ref(&batches)));
            assert_eq!(changed(&simulation, &intact), [""; 0], "byte {byte} of batch {index}");
        }
    }
}

#[test]
fn a_range_is_put_together_from_copies_that_each_lack_a_part() {
    let (simulation, batches) = plain_log();
    let intact = files(&simulation);
    edit(&simulation, FIRST, |bytes| bytes[4096..16_384].fill(0));
    let copies = [without(&batches, 20..30), without(&batches, 10..20), without(&batches, 0..100)];
    assert!(!scrub_and_repair(&Setup::default(), &simulation, &copies));
    assert_eq!(changed(&simulation, &intact), [""; 0]);

    // What no copy has stays as it is, and what comes before it is put back.
    edit(&simulation, FIRST, |bytes| bytes[4096..16_384].fill(0));
    assert!(scrub_and_repair(&Setup::default(), &simulation, &[without(&batches, 30..31)]));
    let mut expected = intact[FIRST].clone();
    expected[30 * BATCH_BYTES..16_384].fill(0);
    assert!(files(&simulation)[FIRST] == expected);
}

#[test]
fn a_batch_that_is_not_provably_the_same_is_refused() {
    let (simulation, _) = plain_log();
    let stamped = |mut batch: Vec<u8>, offset, epoch| {
        batch::stamp(&mut batch, Offset(offset), LeaderEpoch(epoch));
        vec![batch]
    };
    let mut damaged_too = stamped(batch(&[22], 300, None), 10, 0);
    damaged_too[0][100] ^= 1;
    let strangers = [
        stamped(batch(&[22], 300, None), 10, 1),
        stamped(batch(&[22], 300, None), 11, 0),
        stamped(batch(&[22], 299, None), 10, 0),
        stamped(batch(&[22], 301, None), 10, 0),
        stamped(batch(&[22, 22], 146, None), 10, 0),
        damaged_too,
    ];
    edit(&simulation, FIRST, |bytes| bytes[10 * BATCH_BYTES + 200] ^= 1);
    let before = files(&simulation);
    // The header is left, and has another CRC.
    let other_records = stamped(batch(&[24], 300, None), 10, 0);
    assert!(scrub_and_repair(&Setup::default(), &simulation, &[other_records]));
    assert_eq!(changed(&simulation, &before), [""; 0]);

    edit(&simulation, FIRST, |bytes| bytes[10 * BATCH_BYTES..][..100].fill(0));
    let before = files(&simulation);
    assert!(scrub_and_repair(&Setup::default(), &simulation, &strangers));
    assert_eq!(changed(&simulation, &before), [""; 0]);
}

#[test]
fn a_crash_or_an_error_at_any_change_of_a_repair_leaves_no_more_damage() {
    let index = FIRST.replace(".log", ".timeindex").replace("00.", "81.");
    for seed in seeds(4) {
        for changes in 0.. {
            let (simulation, batches) = plain_log();
            let intact = files(&simulation);
            edit(&simulation, FIRST, |bytes| {
                bytes[100] ^= 1;
                bytes[5000..14_000].fill(0xFF);
                bytes[27_000..].fill(0);
            });
            edit(&simulation, &index, |bytes| bytes[7] ^= 1);
            let damaged = files(&simulation);

            let (setup, runtime) = (Setup::default(), simulation.runtime());
            let started = simulation.run(async move {
                let node = setup.start(runtime).await.unwrap();
                scrub(&node).await;
                // Another seed tears other sectors.
                (0..seed).for_each(|_| _ = node.runtime.random());
                node
            });
            let (node, copies) = (started.unwrap(), [batches]);
            match seed % 4 {
                3 => simulation.fail_after(changes),
                _ => simulation.crash_after(changes),
            }
            let own = copies.clone();
            let is_done = simulation.run(async move {
                repair(&node.logs[0], &own).await;
                node.stores[0].is_running()
            });
            simulation.restart(if seed % 4 == 0 { Crash::Kill } else { Crash::PowerLoss });

            let found = files(&simulation);
            for (path, bytes) in &intact {
                assert_eq!(found[path].len(), bytes.len());
                let is_known =
                    |at: usize| [bytes[at], damaged[path][at]].contains(&found[path][at]);
                assert!((0..bytes.len()).all(is_known), "{path} after {changes} changes");
            }
            if is_done == Some(true) {
                assert!(found == intact && changes >= 10, "after {changes} changes");
                break;
            }
            Setup::default().run(&simulation, async move |node| {
                scrub(node).await;
                assert!(!repair(&node.logs[0], &copies).await);
            });
            simulation.restart(Crash::Kill);
            assert_eq!(changed(&simulation, &intact), [""; 0], "after {changes} changes");
        }
    }
}

#[test]
fn unreadable_sectors_are_overwritten_and_the_batches_before_them_are_served() {
    let (simulation, batches) = plain_log();
    let (intact, bad) = (files(&simulation), BadBlocks::default());
    let runtime = bad.on(simulation.runtime());
    simulation.run(async move {
        let node = Setup::default().start(runtime).await.unwrap();
        bad.0.borrow_mut().extend([2, 3, 7].map(|block| (FIRST.into(), block)));
        let log = &node.logs[0];
        assert_eq!(rig::read(log, Offset(15), ALL).await.unwrap()[0], batches[15]);
        assert!(rig::read(log, Offset(25), ALL).await.is_err());
        // Half a block cannot be written.
        assert!(repair(log, &[without(&batches, 40..41)]).await);
        assert_eq!(*bad.0.borrow(), [(FIRST.into(), 3)].into());
        assert!(!repair(log, from_ref(&batches)).await);
        assert_eq!(rig::read_all(log).await.unwrap(), batches);
    });
    simulation.restart(Crash::PowerLoss);
    assert_eq!(changed(&simulation, &intact), [""; 0]);
}

#[test]
fn a_segment_that_is_truncated_or_removed_under_an_open_log_is_put_back() {
    let (simulation, batches) = plain_log();
    let intact = files(&simulation);
    Setup::default().run(&simulation, async move |node| {
        let (log, disk) = (&node.logs[0], node.runtime.disk());
        assert_eq!(rig::read_all(log).await.unwrap(), batches);
        disk.remove_file(FIRST.as_ref()).await.unwrap();
        disk.write_end(NEWEST.as_ref(), 1000, Vec::new()).await.unwrap();
        scrub(node).await;
        assert!(!repair(log, &[batches]).await);
    });
    simulation.restart(Crash::PowerLoss);
    assert_eq!(changed(&simulation, &intact), [""; 0]);
}

#[test]
fn the_newest_segment_is_repaired_from_the_cache_while_it_is_written() {
    let simulation = Simulation::new(1);
    let mut setup = Setup::default();
    setup.log.segment_bytes = 1 << 20;
    setup.run(&simulation, async |node| {
        let (log, disk) = (&node.logs[0], node.runtime.disk());
        store(log, &batch(&[1], 5000, None)).await;
        let mut bytes = disk.read(FIRST.as_ref(), 0..u64::MAX).await.unwrap();
        bytes[100] ^= 1;
        disk.write_end(FIRST.as_ref(), 0, bytes).await.unwrap();
        scrub(node).await;
        assert!(log.is_damaged());
        let writing = async {
            for _ in 0..30 {
                store(log, &batch(&[2], 4500, None)).await;
            }
        };
        assert_eq!(join(repair(log, &[]), writing).await, (false, ()));
    });
    simulation.restart(Crash::PowerLoss);
    assert_eq!(
        setup.run(&simulation, async |it| rig::read_all(&it.logs[0]).await.unwrap().len()),
        31
    );
}

#[test]
fn a_large_batch_with_a_damaged_length_and_a_range_of_many_megabytes_are_repaired() {
    let mut setup = Setup::default();
    (setup.log.segment_bytes, setup.store.cache) = (20 << 20, rig::cache_of(20 << 20));
    let (simulation, batches) = closed(&setup, async |log| {
        for (number, bytes) in (1..).zip([100, 2_200_000, 100].into_iter().chain([600_000; 10])) {
            store(log, &batch(&[2 * number], bytes, None)).await;
        }
    });
    let intact = files(&simulation);
    edit(&simulation, FIRST, |bytes| bytes[9] ^= 0x40);
    assert!(!scrub_and_repair(&setup, &simulation, from_ref(&batches)));
    let start = batches[..3].concat().len();
    let copies = [batches];
    setup.run(&simulation, async move |node| {
        node.runtime.disk().write_end(FIRST.as_ref(), start as u64 + 70, vec![]).await.unwrap();
        scrub(node).await;
        assert!(!repair(&node.logs[0], &copies).await);
    });
    simulation.restart(Crash::PowerLoss);
    assert_eq!(changed(&simulation, &intact), [""; 0]);
}

#[test]
fn a_compacted_segment_takes_only_the_batches_that_it_had() {
    let setup = compaction::setup(CONFIG);
    let mut originals = Vec::new();
    for number in 0..60 {
        let mut builder = BatchBuilder::default();
        // Of each four, one stays whole, one loses a record, and two go.
        let keys = &[number, 99][[0..1, 0..2, 1..2, 1..2][usize::from(number % 4)].clone()];
        keys.iter().for_each(|&key| builder.push(1, Some(&[key]), Some(&[number; 100]), &[]));
        let mut bytes = builder.finish(Codec::None, None);
        let base = originals.last().map_or(Offset(0), |it: &Vec<u8>| offsets(it).end);
        batch::stamp(&mut bytes, base, LeaderEpoch(0));
        originals.push(bytes);
    }
    let written = originals.clone();
    let (simulation, compacted) = closed(&setup, async move |log| {
        for batch in &written {
            store(log, batch).await;
        }
        log.compact(&|| ROOMY).await;
    });
    let intact = files(&simulation);
    let start_of = |index: usize| compacted[..index].concat().len();
    assert_eq!((offsets(&compacted[2]).start, &compacted[2]), (Offset(5), &originals[4]));

    // In the records, the CRC and the length, and an offset that overlaps the batch before.
    for (byte, mask) in [(100, 1), (18, 1), (11, 1), (7, 4)] {
        edit(&simulation, FIRST, |bytes| bytes[start_of(2) + byte] ^= mask);
        assert!(!scrub_and_repair(&setup, &simulation, &[originals.clone(), compacted.clone()]));
        assert_eq!(changed(&simulation, &intact), [""; 0], "byte {byte}");
    }
    edit(&simulation, FIRST, |bytes| bytes[start_of(2) + 100] ^= 1);
    assert!(!scrub_and_repair(&setup, &simulation, from_ref(&originals)));
    // An offset that overlaps the batch after.
    edit(&simulation, FIRST, |bytes| bytes[start_of(2) + 7] ^= 8);
    assert!(!scrub_and_repair(&setup, &simulation, from_ref(&compacted)));
    assert_eq!(changed(&simulation, &intact), [""; 0]);

    // A batch that has lost a record here, and one of which nothing is left to compare.
    for (range, copy) in [(start_of(1) + 100..start_of(2), originals), (0..100, compacted.clone())]
    {
        edit(&simulation, FIRST, |bytes| bytes[range].fill(0xFF));
        let before = files(&simulation);
        assert!(scrub_and_repair(&setup, &simulation, &[copy]));
        assert_eq!(changed(&simulation, &before), [""; 0]);
        rig::write_file(&simulation, FIRST, intact[FIRST].clone());
    }
}

#[test]
fn damaged_indexes_are_rebuilt_without_a_copy() {
    let mut setup = Setup::default();
    setup.log.segment_bytes = 3000;
    for seed in seeds(6) {
        let mut rng = Rng::with_seed(seed);
        let mut events = Vec::from_iter((0..120).map(|key| match rng.u8(..4) {
            0 => Event::End { producer: rng.i64(1..5), commits: rng.bool() },
            _ => Event::Write { producer: rng.i64(0..5), key },
        }));
        events.extend((1..5).map(|producer| Event::End { producer, commits: false }));
        let (simulation, _) = closed(&setup, async move |log| {
            for event in events {
                store(log, &event.batch()).await;
            }
            // Then transactions have begun before the log does.
            log.advance_start_offset(Offset(seed as i64 % 3 * 30)).await.unwrap();
            log.apply_retention().await.unwrap();
        });
        let read = async |node: &Node| {
            scrub(node).await;
            assert!(!node.logs[0].is_damaged());
            consume(&node.logs[0], node.logs[0].start_offset()).await
        };
        let expected = setup.run(&simulation, read);
        simulation.restart(Crash::Kill);
        let intact = files(&simulation);
        for (path, bytes) in intact.iter().filter(|it| it.0.ends_with("index") && !it.1.is_empty())
        {
            // Of an aborted transaction: its producer, its first offset or its marker.
            let byte = if path.ends_with("txnindex") { [9, 15, 25][rng.usize(..3)] } else { 3 };
            edit(&simulation, path, |bytes| bytes[byte] ^= 1);
            // With another interval, there must still be as many entries.
            setup.log.index_interval_bytes = [500, 100, 5000][seed as usize % 3];
            assert!(!scrub_and_repair(&setup, &simulation, &[]), "{path}");
            setup.log.index_interval_bytes = 500;
            assert_eq!(setup.run(&simulation, read), expected);
            simulation.restart(Crash::Kill);
            let rebuilt = rig::read_file(&simulation, path).unwrap();
            assert_eq!(rebuilt.len(), bytes.len());
            assert!(seed % 3 > 0 || path.ends_with("txnindex") || rebuilt == *bytes, "{path}");
        }
    }
}

#[test]
fn a_search_by_time_does_not_go_by_a_damaged_index() {
    let (simulation, _) = plain_log();
    edit(&simulation, &FIRST.replace(".log", ".timeindex"), |bytes| bytes[11] ^= 0x40);
    Setup::default().run(&simulation, async |node| {
        let log = &node.logs[0];
        assert_eq!(log.find_timestamp(8).await.unwrap().unwrap().offset, Offset(3));
        assert!(log.is_damaged() && !repair(log, &[]).await);
    });
}

#[test]
fn a_compaction_does_not_go_by_a_damaged_index_of_aborted_transactions() {
    let setup = compaction::setup(CONFIG);
    let (simulation, _) = closed(&setup, async |log| {
        for (key, commits) in [(0, true), (1, false)] {
            store(log, &Event::Write { producer: 1, key }.batch()).await;
            store(log, &Event::End { producer: 1, commits }.batch()).await;
        }
        for _ in 0..20 {
            store(log, &Event::Write { producer: 0, key: 2 }.batch()).await;
        }
    });
    // The aborted one now seems to begin with the committed one.
    edit(&simulation, &FIRST.replace(".log", ".txnindex"), |bytes| bytes[17] ^= 2);
    setup.run(&simulation, async |node| {
        let log = &node.logs[0];
        log.compact(&|| ROOMY).await;
        assert!(!repair(log, &[]).await && log.compaction_need().is_some());
        log.compact(&|| ROOMY).await;
        assert!(log.clean_end() > Offset(3));
        assert_eq!(consume(log, Offset(0)).await.range(..4).collect::<Vec<_>>(), [(&0, &0)]);
    });
}

#[test]
fn the_scrubber_keeps_its_pace_and_resumes_after_a_restart() {
    const SLOW: ScrubConfig = ScrubConfig { bytes_per_second: 10_000.0, interval: HOUR };
    let (setup, simulation) = (Setup { partitions: 3, ..Setup::default() }, Simulation::new(1));
    let total = setup.run(&simulation, async |node| {
        for log in &node.logs {
            for _ in 0..50 {
                store(log, &batch(&[1], 7000, None)).await;
            }
        }
        node.close().await.unwrap();
        node.logs.iter().map(|log| log.size()).sum::<u64>()
    });
    let scrub_after_restart = |seconds| {
        simulation.restart(Crash::Kill);
        setup.run(&simulation, async move |node| {
            scrub_for(node, SLOW, Duration::from_secs(seconds)).await;
            let activity = node.stores[0].activity();
            assert_eq!((node.stores[0].cached_bytes(), activity.cache_misses), (0, 0));
            assert!(activity.scrubbed_bytes <= seconds * 10_000 + 30_000);
            (activity.scrubbed_bytes, node.logs.iter().position(|log| log.is_damaged()))
        })
    };
    let (first, _) = scrub_after_restart(150);
    assert!(first > total / 2 && first < total);

    // The pass is beyond the first of these.
    edit(&simulation, FIRST, |bytes| bytes[100] ^= 1);
    edit(&simulation, "/data/t-2/00000000000000000048.log", |bytes| bytes[100] ^= 1);
    let (second, damaged) = scrub_after_restart(1000);
    assert_eq!(damaged, Some(2));
    assert!((total..total + 110_000).contains(&(first + second)), "{first} + {second} of {total}");

    // The next is due an hour after that one began, and what was found is remembered.
    assert_eq!(scrub_after_restart(2000), (0, Some(2)));
    assert_eq!(scrub_after_restart(1000).1, Some(0));
}

#[test]
fn the_files_of_a_log_that_was_replaced_still_give_their_intact_batches() {
    let (simulation, batches) = plain_log();
    edit(&simulation, FIRST, |bytes| bytes[10 * BATCH_BYTES + 10] ^= 1);
    Setup::default().run(&simulation, async move |node| {
        let (store, spec) = (&node.stores[0], Setup::default().spec(0));
        let read = async |offset| {
            let bytes = store.read_closed(spec.id, None, Offset(offset)).await.unwrap_or_default();
            Vec::from_iter(Batch::all(&bytes).map(|batch| batch.bytes().to_vec()))
        };
        assert!(read(5).await.is_empty());
        let _empty = store.replace_log(&spec).await.unwrap();
        assert_eq!(read(5).await, batches[5..10]);
        assert!(read(10).await.is_empty());
        assert_eq!(read(20).await, batches[20..81]);
        assert_eq!(read(99).await, batches[99..]);
    });
}

//! Busy logs share one checkpoint file, whose entries count only while they are true.

use std::time::Duration;

use futures_util::future::join_all;
use ringmill_core::{
    Offset,
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::{Cut, PartitionFiles, ShardCheckpoint};

use crate::{
    rig::{self, Node, Setup, batch, store},
    transactions::{
        Event::{End, Write},
        consume,
    },
};

const FILE: &str = "/data/ringmill-journal/0.checkpoint";
const SEGMENT: &str = "/data/t-0/00000000000000000000.log";

fn setup(partitions: usize) -> Setup {
    let mut setup = Setup { partitions, ..Setup::default() };
    (setup.log.segment_bytes, setup.store.journal_bytes) = (1 << 20, 4 << 20);
    setup
}

/// Stores a batch of 1,070 bytes for each time, in each of the first `logs`.
async fn fill(node: &Node, logs: usize, times: std::ops::Range<i64>) {
    for time in times {
        let bytes = batch(&[time], 1000, None);
        join_all(node.logs[..logs].iter().map(|log| store(log, &bytes))).await;
    }
    node.runtime.sleep(Duration::from_millis(500)).await;
}

/// Four logs of 40 batches, at least half of them before the recovery points.
fn killed_while_busy() -> Simulation {
    let simulation = Simulation::new(1);
    setup(4).run(&simulation, async |node| fill(node, 4, 0..40).await);
    simulation.restart(Crash::Kill);
    simulation
}

fn own_checkpoint(simulation: &Simulation, index: usize) -> Vec<u8> {
    rig::read_file(simulation, &format!("/data/t-{index}/ringmill-checkpoint")).unwrap()
}

async fn check_whole(node: &Node) {
    for log in &node.logs {
        assert_eq!(rig::read_all(log).await.unwrap().len(), 40);
        assert_eq!(log.find_timestamp(17).await.unwrap().unwrap().offset, Offset(17));
    }
}

#[test]
fn busy_logs_write_no_files_of_their_own_until_they_close() {
    let index =
        |simulation: &Simulation| rig::read_file(simulation, &SEGMENT.replace(".log", ".index"));
    let simulation = killed_while_busy();
    assert_eq!(index(&simulation), Some(Vec::new()));
    setup(4).run(&simulation, async |node| {
        check_whole(node).await;
        node.close().await.unwrap();
    });
    assert_eq!(index(&simulation).unwrap().len(), 39 * 8);
    assert_eq!(rig::read_file(&simulation, FILE), None);
}

#[test]
fn a_segment_that_ends_before_its_entry_is_damage_on_any_shard_and_at_every_start() {
    for (shards, first_shard) in [(1, 0), (2, 1), (3, 2)] {
        let simulation = killed_while_busy();
        // The journal is empty after this, and the first shard has written its file again.
        Setup { shards, first_shard, ..setup(4) }.run(&simulation, async |node| {
            for _ in 0..20 {
                store(&node.logs[2], &batch(&[1], 5000, None)).await;
            }
            node.runtime.sleep(Duration::from_millis(500)).await;
        });
        simulation.restart(Crash::Kill);
        let intact = rig::read_file(&simulation, SEGMENT).unwrap();
        rig::write_file(&simulation, SEGMENT, intact[..1070 * 5].to_vec());
        for shards in [2, 1] {
            let error = Setup { shards, ..setup(4) }.start_error(&simulation);
            assert!(
                error.contains("00.log\" is damaged: it is missing, out of place or"),
                "{error}"
            );
            simulation.restart(Crash::Kill);
        }
    }
}

#[test]
fn verifying_goes_by_the_later_recovery_point() {
    let simulation = killed_while_busy();
    let intact = rig::read_file(&simulation, SEGMENT).unwrap();
    for (bytes, faults) in [(intact.len(), 0), (1070 * 5, 1)] {
        rig::write_file(&simulation, SEGMENT, intact[..bytes].to_vec());
        let runtime = simulation.runtime();
        let report = simulation.run(async move {
            let disk = runtime.disk();
            let shards = ShardCheckpoint::read_all(disk, "/data".as_ref()).await.unwrap();
            let mut files = PartitionFiles::open(disk, "/data/t-0".as_ref()).await.unwrap();
            files.advance_recovery_point(setup(4).spec(0).id, &shards);
            files.verify(disk).await
        });
        assert_eq!(report.unwrap().damage.len(), faults);
    }
}

#[test]
fn a_damaged_file_loses_nothing() {
    let changes: [fn(&mut Vec<u8>); 3] = [Vec::clear, |it| it.truncate(1000), |it| it[30] ^= 1];
    for change in changes {
        let simulation = killed_while_busy();
        let mut bytes = rig::read_file(&simulation, FILE).unwrap();
        change(&mut bytes);
        rig::write_file(&simulation, FILE, bytes);
        setup(4).run(&simulation, check_whole);
    }
}

#[test]
fn an_entry_does_not_outlive_a_truncation_a_replacement_or_a_deletion() {
    for (change, kept) in
        [("truncate", 0), ("truncate", 3), ("truncate", 39), ("replace", 0), ("delete", 0)]
    {
        let simulation = killed_while_busy();
        let stale = rig::read_file(&simulation, FILE).unwrap();
        let written = setup(4).run(&simulation, async move |node| {
            let (shard, spec) = (&node.stores[0], setup(4).spec(0));
            let log = match change {
                "truncate" => {
                    shard.truncate_log(&node.logs[0], &spec, Cut::At(Offset(kept)), false).await
                }
                "replace" => shard.replace_log(&spec).await,
                _ => shard.delete_log(&spec).await.and(shard.open_log(&spec).await),
            };
            let log = log.unwrap();
            store(&log, &batch(&[50], 5000, None)).await;
            rig::read_all(&log).await.unwrap()
        });
        assert_eq!(written.len(), kept as usize + 1);
        simulation.restart(Crash::PowerLoss);
        rig::write_file(&simulation, FILE, stale);
        let found = setup(4).run(&simulation, async |node| rig::read_all(&node.logs[0]).await);
        assert_eq!(found.unwrap(), written, "{change} {kept}");
    }
}

#[test]
fn idle_logs_leave_the_file() {
    let simulation = killed_while_busy();
    let before = own_checkpoint(&simulation, 3);
    setup(4).run(&simulation, async |node| fill(node, 1, 40..500).await);
    assert_ne!(own_checkpoint(&simulation, 3), before);
    let file = rig::read_file(&simulation, FILE).unwrap();
    assert_eq!(file.windows(4).filter(|it| it == b"RMCE").count(), 1);
}

#[test]
fn the_file_does_not_grow_with_the_logs() {
    let (mut setup, simulation) = (setup(8), Simulation::new(1));
    setup.log.index_interval_bytes = 0;
    // Their index entries come to 128,000 bytes.
    setup.run(&simulation, async |node| {
        for times in Vec::from_iter(0..800).chunks(10) {
            for (log, &time) in
                node.logs.iter().flat_map(|log| times.iter().map(move |it| (log, it)))
            {
                rig::append(log, &batch(&[time], 10, None)).unwrap();
            }
            node.runtime.sleep(Duration::from_millis(50)).await;
        }
    });
    let bytes = rig::read_file(&simulation, FILE).unwrap().len();
    assert!((32 << 10..=64 << 10).contains(&bytes), "{bytes}");
}

#[test]
fn an_entry_has_the_aborted_transactions_that_its_index_lacks() {
    let (mut setup, simulation) = (setup(1), Simulation::new(1));
    setup.store.recovery_bytes = 200;
    let mut expected = None;
    // The second run's entry continues an index file, and the third only reads.
    for (run, closes) in [(0, true), (1, false), (2, true), (3, false)] {
        let (before, after) = setup.run(&simulation, async move |node| {
            let before = consume(&node.logs[0], Offset(0)).await;
            for (key, commits) in
                [(0, false), (1, true), (2, false), (3, true)].into_iter().filter(|_| run < 2)
            {
                for event in [
                    Write { producer: 1 + run, key: 4 * run as u8 + key },
                    End { producer: 1 + run, commits },
                ] {
                    store(&node.logs[0], &event.batch()).await;
                }
            }
            node.runtime.sleep(Duration::from_millis(500)).await;
            let after = consume(&node.logs[0], Offset(0)).await;
            if closes {
                node.close().await.unwrap();
            }
            (before, after)
        });
        assert_eq!(rig::read_file(&simulation, FILE).is_some(), run == 1);
        assert_eq!(before, expected.replace(after).unwrap_or_default());
        simulation.restart(Crash::Kill);
    }
    assert_eq!(expected.unwrap().len(), 4);
}

//! Fsynced data that changed on the disk is reported, and is neither served nor truncated.

use ringmill_core::{
    Offset,
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::{ReadError, remove_damaged};

use crate::rig::{self, ALL, Setup, batch, store};

const FIRST_SEGMENT: &str = "/data/t-0/00000000000000000000.log";
const FIRST_INDEX: &str = "/data/t-0/00000000000000000000.index";
const CHECKPOINT: &str = "/data/t-0/ringmill-checkpoint";

/// Two segments of 370-byte batches, closed cleanly.
fn closed_log() -> Simulation {
    let simulation = Simulation::new(1);
    Setup::default().run(&simulation, async |node| {
        for _ in 0..100 {
            store(&node.logs[0], &batch(&[1], 300, None)).await;
        }
        node.close().await.unwrap();
        // Or the power cut might bring an earlier checkpoint back.
        node.runtime.disk().sync_dir("/data/t-0".as_ref()).await.unwrap();
    });
    simulation.restart(Crash::PowerLoss);
    simulation
}

/// One round per batch, in the journal only, and then a kill.
fn journalled_log(rounds: usize) -> Simulation {
    let simulation = Simulation::new(1);
    Setup::default().run(&simulation, async move |node| {
        for _ in 0..rounds {
            store(&node.logs[0], &batch(&[1], 300, None)).await;
        }
    });
    simulation.restart(Crash::Kill);
    simulation
}

fn edit(simulation: &Simulation, path: &str, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = rig::read_file(simulation, path).unwrap();
    change(&mut bytes);
    rig::write_file(simulation, path, bytes.clone());
    bytes
}

fn batches_after_restart(simulation: &Simulation) -> usize {
    Setup::default().run(simulation, async |node| rig::read_all(&node.logs[0]).await.unwrap().len())
}

#[test]
fn a_bad_batch_is_not_served_and_its_neighbours_are() {
    // The base offset, the length, the leader epoch, the magic and a record.
    for byte in [7, 9, 15, 16, 200] {
        let simulation = closed_log();
        edit(&simulation, FIRST_SEGMENT, |bytes| bytes[370 * 10 + byte] ^= 1);
        Setup::default().run(&simulation, async |node| {
            let log = &node.logs[0];
            assert_eq!(rig::read(log, Offset(0), ALL).await.unwrap().len(), 10);
            assert!(matches!(
                log.read(Offset(10), ALL, ringmill_storage::FetchIsolation::HighWatermark).await,
                Err(ReadError::Damaged(Offset(10)))
            ));
            assert!(!rig::read(log, Offset(14), ALL).await.unwrap().is_empty());
            assert!(log.is_damaged());
            assert_eq!(node.stores[0].next_damaged().await, Some(log.id()));
        });
    }
}

#[test]
fn what_lies_beyond_a_hole_is_truncated_before_the_next_write() {
    // With records for the segment, and without.
    for added in [1, 0] {
        let simulation = journalled_log(3);
        assert_eq!(batches_after_restart(&simulation), 3);
        simulation.restart(Crash::Kill);
        let stale = [0xAB; 100];
        edit(&simulation, FIRST_SEGMENT, |bytes| {
            bytes.resize(20_000, 0);
            bytes.extend(stale);
        });
        Setup::default().run(&simulation, async move |node| match added {
            0 => rig::settle(node).await,
            _ => _ = store(&node.logs[0], &batch(&[1], 5000, None)).await,
        });
        simulation.restart(Crash::PowerLoss);
        assert!(!rig::read_file(&simulation, FIRST_SEGMENT).unwrap().ends_with(&stale));
        assert_eq!(batches_after_restart(&simulation), 3 + added);
    }
}

#[test]
fn a_shortened_segment_is_reported_and_left_alone() {
    let simulation = closed_log();
    let damaged = edit(&simulation, FIRST_SEGMENT, |bytes| bytes.truncate(1000));
    assert!(Setup::default().start_error(&simulation).contains("00.log\" is damaged"));
    assert_eq!(rig::read_file(&simulation, FIRST_SEGMENT), Some(damaged));
}

#[test]
fn a_bad_batch_in_a_closed_segment_is_not_truncated_even_without_a_checkpoint() {
    let simulation = closed_log();
    edit(&simulation, CHECKPOINT, Vec::clear);
    let damaged = edit(&simulation, FIRST_SEGMENT, |bytes| bytes[1000] ^= 1);
    assert!(Setup::default().start_error(&simulation).contains("byte 740, offset 2, is bad"));
    assert_eq!(rig::read_file(&simulation, FIRST_SEGMENT), Some(damaged));
}

#[test]
fn a_lost_oldest_segment_is_not_taken_for_a_deleted_one_even_without_a_checkpoint() {
    let simulation = closed_log();
    edit(&simulation, CHECKPOINT, Vec::clear);
    let runtime = simulation.runtime();
    simulation
        .run(async move { runtime.disk().remove_file(FIRST_SEGMENT.as_ref()).await.unwrap() });
    assert!(
        Setup::default().start_error(&simulation).contains("00.log\" is damaged: it is missing")
    );
}

#[test]
fn a_lost_index_or_checkpoint_is_rebuilt_as_it_was() {
    for path in [FIRST_INDEX, CHECKPOINT] {
        let simulation = closed_log();
        let read = || rig::without_checkpoint_id(rig::read_file(&simulation, path).unwrap());
        let intact = read();
        edit(&simulation, path, |bytes| bytes.truncate(20));
        assert_eq!(batches_after_restart(&simulation), 100);
        assert_eq!(read(), intact);
    }
}

#[test]
fn a_garbled_index_only_slows_a_read() {
    let simulation = closed_log();
    edit(&simulation, FIRST_INDEX, |bytes| {
        bytes.iter_mut().skip(7).step_by(8).for_each(|b| *b ^= 5)
    });
    Setup::default().run(&simulation, async |node| {
        let first = rig::read(&node.logs[0], Offset(50), ALL).await.unwrap().swap_remove(0);
        assert_eq!(ringmill_core::batch::peek(&first).unwrap().1.start, Offset(50));
    });
}

#[test]
fn a_bad_round_is_damage_if_a_later_one_calls_it_fsynced_and_else_a_torn_tail() {
    // A file of the test journal holds two rounds.
    let journal = "/data/ringmill-journal/0-0.journal";
    for (rounds, bad_round) in [(2, 1), (3, 2)] {
        let simulation = journalled_log(rounds);
        edit(&simulation, journal, |bytes| bytes[4096 * bad_round + 100..][..20].fill(7));
        let error = Setup::default().start_error(&simulation);
        assert!(error.contains(&format!("round at byte {} is bad", 4096 * bad_round)), "{error}");
    }
    let simulation = journalled_log(2);
    edit(&simulation, journal, |bytes| bytes[4096 * 2 + 100..][..20].fill(7));
    assert_eq!(batches_after_restart(&simulation), 1);
}

#[test]
fn one_changed_byte_in_the_last_round_is_corrected() {
    for byte in [30, 60, 100, 400] {
        let simulation = journalled_log(2);
        edit(&simulation, "/data/ringmill-journal/0-0.journal", |bytes| {
            bytes[4096 * 2 + byte] ^= 0x5a
        });
        assert_eq!(batches_after_restart(&simulation), 2);
    }
}

#[test]
fn a_lost_sector_is_a_torn_write_wherever_in_a_batch_it_ends() {
    // The second batch starts at each of the last bytes of the first sector.
    for first_bytes in 492..512 {
        let simulation = Simulation::new(1);
        Setup::default().run(&simulation, async move |node| {
            store(&node.logs[0], &batch(&[1], first_bytes - 70, None)).await;
            store(&node.logs[0], &batch(&[1], 50, None)).await;
            rig::settle(node).await;
        });
        simulation.restart(Crash::Kill);
        edit(&simulation, FIRST_SEGMENT, |bytes| bytes[first_bytes..512].fill(0));
        assert_eq!(batches_after_restart(&simulation), 2, "the journal has it too");
    }
}

/// One batch in the segment alone, and one that follows it in the journal alone.
fn half_journalled_log() -> Simulation {
    let simulation = Simulation::new(1);
    Setup::default().run(&simulation, async |node| {
        store(&node.logs[0], &batch(&[1], 5000, None)).await;
        store(&node.logs[0], &batch(&[1], 50, None)).await;
    });
    simulation.restart(Crash::Kill);
    simulation
}

#[test]
fn journalled_records_outlive_the_journal_while_their_log_is_damaged() {
    let simulation = half_journalled_log();
    let intact = rig::read_file(&simulation, FIRST_SEGMENT).unwrap();
    edit(&simulation, FIRST_SEGMENT, Vec::clear);
    for _ in 0..2 {
        let error = Setup::default().start_error(&simulation);
        assert!(error.contains("ends at offset 0, and the journal goes on from 1"), "{error}");
        simulation.restart(Crash::PowerLoss);
    }
    rig::write_file(&simulation, FIRST_SEGMENT, intact);
    for _ in 0..2 {
        assert_eq!(batches_after_restart(&simulation), 2);
        simulation.restart(Crash::PowerLoss);
    }
}

#[test]
fn journalled_records_of_an_unknown_partition_are_kept_until_it_is_known_to_be_deleted() {
    for (knows_all, expected) in [(false, 3), (true, 0)] {
        let simulation = journalled_log(3);
        for knows_all in [false, knows_all] {
            Setup { partitions: 0, knows_all, ..Setup::default() }.run(&simulation, async |_| {});
            simulation.restart(Crash::Kill);
        }
        assert_eq!(batches_after_restart(&simulation), expected);
    }
}

#[test]
fn a_log_stays_shut_whose_journalled_records_were_left_to_another_broker() {
    let simulation = half_journalled_log();
    edit(&simulation, FIRST_SEGMENT, Vec::clear);
    for has_other_copy in [true, false] {
        let error = Setup { has_other_copy, ..Setup::default() }.start_error(&simulation);
        assert!(error.contains("could not be restored"), "{error}");
        simulation.restart(Crash::PowerLoss);
    }
}

#[test]
fn no_changed_byte_of_a_batch_past_the_recovery_point_passes_for_a_torn_write() {
    for byte in (0..80).chain([600, 4000]) {
        let simulation = half_journalled_log();
        let damaged = edit(&simulation, FIRST_SEGMENT, |bytes| bytes[byte] ^= 0x10);
        let error = Setup::default().start_error(&simulation);
        assert!(error.contains("byte 0, offset 0, is bad"), "{byte}: {error}");
        assert_eq!(rig::read_file(&simulation, FIRST_SEGMENT), Some(damaged));
    }
}

#[test]
fn a_leader_epoch_that_never_was_is_damage() {
    let simulation = closed_log();
    edit(&simulation, CHECKPOINT, Vec::clear);
    edit(&simulation, FIRST_SEGMENT, |bytes| bytes[370 * 2 + 14] ^= 1);
    assert!(Setup::default().start_error(&simulation).contains("byte 740, offset 2, is bad"));
}

#[test]
fn a_replaced_log_is_kept_until_it_is_removed_and_the_older_of_two_stays() {
    let simulation = closed_log();
    let (spec, before) = (Setup::default().spec(0), rig::read_file(&simulation, FIRST_SEGMENT));
    let renamed = format!("{}-0-damaged", spec.id.topic);
    Setup::default().run(&simulation, async move |node| {
        let mut logs = Vec::new();
        for _ in 0..2 {
            logs.push(node.stores[0].replace_log(&spec).await.unwrap());
            let appended = store(logs.last().unwrap(), &batch(&[1], 10, None)).await;
            assert_eq!(appended.base_offset, Offset(0));
        }
        rig::settle(node).await;
    });
    simulation.restart(Crash::PowerLoss);
    assert_eq!(batches_after_restart(&simulation), 1);
    for (is_replaced, expected) in [(false, before), (true, None)] {
        let runtime = simulation.runtime();
        simulation.run(async move {
            remove_damaged(runtime.disk(), "/data".as_ref(), |_| is_replaced).await.unwrap()
        });
        assert_eq!(rig::read_file(&simulation, &FIRST_SEGMENT.replace("t-0", &renamed)), expected);
    }
}

#[test]
fn a_topic_id_that_is_cut_to_half_a_byte_order_mark_is_damage() {
    let (setup, simulation) = (Setup::default(), Simulation::new(1));
    setup.run(&simulation, async |node| node.close().await.unwrap());
    simulation.restart(Crash::Kill);
    rig::write_file(&simulation, "/data/t-0/partition.metadata", vec![0xff]);
    assert!(setup.start_error(&simulation).contains("names no topic id"));
}

//! No read goes by an index of aborted transactions that has changed on the disk.

use ringmill_core::{
    Offset,
    envelope::Format,
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::{FetchIsolation, ReadError};

use crate::{
    rig::{self, ALL, Node, Setup},
    transactions::{Event, consume},
};

const INDEX: &str = "/data/t-0/00000000000000000000.txnindex";
const CHECKPOINT: &str = "/data/t-0/ringmill-checkpoint";
/// A committed transaction and an aborted one, of four offsets together.
const PAIR: [Event; 4] = [
    Event::Write { producer: 1, key: 0 },
    Event::End { producer: 1, commits: true },
    Event::Write { producer: 1, key: 1 },
    Event::End { producer: 1, commits: false },
];

fn setup() -> Setup {
    let mut setup = Setup::default();
    setup.log.segment_bytes = 1 << 30;
    setup
}

/// Each call extends the index file.
fn write_pairs(simulation: &Simulation, count: usize) {
    setup().run(simulation, async move |node| {
        for event in PAIR.repeat(count) {
            rig::append(&node.logs[0], &event.batch()).unwrap();
        }
        node.close().await.unwrap();
    });
    simulation.restart(Crash::Kill);
}

async fn sees_only_commits(node: &Node) {
    let log = &node.logs[0];
    assert!(consume(log, Offset(0)).await.into_keys().eq((0..log.end_offset().0).step_by(4)));
    assert!(!log.is_damaged());
}

/// A read fails with the error that clients retry, until a repair that needs no other replica.
async fn is_refused_and_repaired(node: &Node) {
    let log = &node.logs[0];
    let read = log.read(Offset(0), ALL, FetchIsolation::TxnCommitted).await;
    assert!(matches!(read, Err(ReadError::Io(_))), "{:?}", read.map(|it| it.aborted.len()));
    assert!(log.is_damaged());
    assert!(!log.repair(0, async |_, _| unreachable!()).await);
    sees_only_commits(node).await;
}

fn flip(simulation: &Simulation, byte: usize) {
    let mut bytes = rig::read_file(simulation, INDEX).unwrap();
    bytes[byte] ^= 2;
    rig::write_file(simulation, INDEX, bytes);
}

#[test]
fn a_flip_in_any_byte_of_an_abort_index_fails_the_read_until_it_is_rebuilt() {
    let simulation = Simulation::new(1);
    write_pairs(&simulation, 100);
    write_pairs(&simulation, 50);
    for byte in (0..34).map(|byte| 34 * (4 * byte + 10) + byte) {
        flip(&simulation, byte);
        setup().run(&simulation, is_refused_and_repaired);
        simulation.restart(Crash::PowerLoss);
    }
    setup().run(&simulation, sees_only_commits);
}

#[test]
fn an_abort_index_that_is_removed_or_shortened_under_an_open_log_is_rebuilt() {
    let simulation = Simulation::new(1);
    write_pairs(&simulation, 5);
    setup().run(&simulation, async |node| {
        let disk = node.runtime.disk();
        sees_only_commits(node).await;
        disk.remove_file(INDEX.as_ref()).await.unwrap();
        is_refused_and_repaired(node).await;
        disk.write_end(INDEX.as_ref(), 34, Vec::new()).await.unwrap();
        is_refused_and_repaired(node).await;
        // What a checkpoint leaves if it appends to a file that was removed.
        disk.write_end(INDEX.as_ref(), 0, vec![0; 5 * 34]).await.unwrap();
        is_refused_and_repaired(node).await;
    });
}

#[test]
fn an_abort_index_of_an_earlier_release_is_derived_once_before_it_is_used() {
    let simulation = Simulation::new(1);
    write_pairs(&simulation, 5);
    let sealed = rig::read_file(&simulation, CHECKPOINT).unwrap();
    let (_, checksums) = Format { magic: *b"RMCP", version: 2 }.open(&sealed).unwrap();
    rig::write_file(&simulation, CHECKPOINT, sealed[..sealed.len() - checksums.len()].to_vec());
    flip(&simulation, 9);
    // New entries must not make the old ones count as checked.
    write_pairs(&simulation, 5);
    setup().run(&simulation, sees_only_commits);
    simulation.restart(Crash::PowerLoss);
    flip(&simulation, 9);
    setup().run(&simulation, is_refused_and_repaired);
}

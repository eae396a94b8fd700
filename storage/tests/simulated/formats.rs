//! Golden files: a data directory as each format version leaves it after a kill.
//!
//! They must open in every later release, so they are never regenerated. A new format adds its own.

use ringmill_core::{
    Offset, ProducerId,
    batch::ProducerStamp,
    crc,
    envelope::{self, Format},
    runtime::sim::Simulation,
};
use ringmill_storage::FetchIsolation;

use crate::{
    compaction,
    rig::{self, Setup},
    transactions::{
        Event::{End, Write},
        consume,
    },
};

macro_rules! golden {
    ($dir:literal: $($path:literal),* $(,)?) => {
        &[$((concat!("/data/", $path), include_bytes!(concat!($dir, "/", $path)).as_slice())),*]
    };
}

type Files = &'static [(&'static str, &'static [u8])];

/// A log without a checkpoint, whose last two batches are only in the journal.
const JOURNAL_VERSION_1: Files = golden!["golden-journal-v1":
    "ringmill-journal/0-0.journal",
    "ringmill-journal/0-1.journal",
    "t-0/00000000000000000000.index",
    "t-0/00000000000000000000.log",
    "t-0/00000000000000000000.timeindex",
    "t-0/leader-epoch-checkpoint",
    "t-0/partition.metadata",
];

/// A compacted log with a raised start, an aborted transaction and an open one.
/// Its journal is left out.
const VERSION_2: Files = golden!["golden-v2":
    "t-0/00000000000000000001.log",
    "t-0/00000000000000000002.log",
    "t-0/00000000000000000002.timeindex",
    "t-0/00000000000000000003.log",
    "t-0/00000000000000000003.txnindex",
    "t-0/partition.metadata",
    "t-0/ringmill-checkpoint",
    "t-0/ringmill-head",
];

fn restored(files: Files) -> Simulation {
    let simulation = Simulation::new(1);
    files.iter().for_each(|(path, bytes)| rig::write_file(&simulation, path, bytes.to_vec()));
    simulation
}

fn batch(number: i32) -> Vec<u8> {
    let stamp = ProducerStamp { id: ProducerId(42), epoch: 3, base_sequence: number };
    rig::batch(&[1000 + i64::from(number)], 200, Some(stamp))
}

#[test]
fn journal_version_1_opens_whole() {
    Setup::default().run(&restored(JOURNAL_VERSION_1), async |node| {
        let log = &node.logs[0];
        let found = rig::read_all(log).await.unwrap();
        assert_eq!(found.len(), 8, "six in the segment and two in the journal");
        for (number, bytes) in (0..).zip(found) {
            assert_eq!(bytes[16..], batch(number)[16..]);
        }
        assert_eq!(log.find_timestamp(1004).await.unwrap().unwrap().offset, Offset(4));
        assert_eq!(rig::append(log, &batch(3)).unwrap().base_offset, Offset(3), "a duplicate");
    });
}

#[test]
fn a_checkpoint_from_before_the_first_release_is_refused() {
    let simulation = restored(VERSION_2);
    let sealed = Format { magic: *b"RMCP", version: 1 }.seal(&[]);
    rig::write_file(&simulation, "/data/t-0/ringmill-checkpoint", sealed);
    let error = compaction::setup(compaction::CONFIG).start_error(&simulation);
    assert!(error.contains("format version 1, which predates the first release"), "{error}");
}

#[test]
fn version_2_opens_whole() {
    compaction::setup(compaction::CONFIG).run(&restored(VERSION_2), async |node| {
        let log = &node.logs[0];
        assert_eq!(consume(log, Offset(1)).await, [(2, 2), (3, 3)].into());
        assert_eq!((log.last_stable().offset, log.end_offset()), (Offset(6), Offset(7)));
        assert_eq!((log.start_offset(), log.clean_end()), (Offset(1), Offset(3)));
        assert_eq!(rig::append(log, &batch(1)).unwrap().base_offset, Offset(1), "a duplicate");
    });
}

#[test]
fn this_release_writes_version_2() {
    let simulation = Simulation::new(1);
    compaction::setup(compaction::CONFIG).run(&simulation, async |node| {
        // With the timestamps that the golden files hold.
        for (base_sequence, (key, ms)) in (0..).zip([(1, 85), (2, 3098), (2, 6098), (3, 9099)]) {
            let stamp = ProducerStamp { id: ProducerId(42), epoch: 3, base_sequence };
            compaction::put_at(node, 1_800_000_000_000 + ms, key, Some(b"v"), Some(stamp)).await;
        }
        node.logs[0].advance_start_offset(Offset(1)).await.unwrap();
        node.logs[0].compact(&|| compaction::ROOMY).await;
        for event in [
            Write { producer: 1, key: 4 },
            End { producer: 1, commits: false },
            Write { producer: 2, key: 5 },
        ] {
            rig::store(&node.logs[0], &event.batch()).await;
        }
        node.close().await.unwrap();
    });
    for (path, bytes) in VERSION_2 {
        let mut expected = bytes.to_vec();
        if path.ends_with("ringmill-checkpoint") {
            let checksums = vec![(Offset(3), vec![crc::of(VERSION_2[4].1)])];
            let format = Format { magic: *b"RMAC", version: 1 };
            expected.extend(format.seal(&envelope::archive(&checksums)));
        }
        let found = rig::read_file(&simulation, path).map(rig::without_checkpoint_id);
        assert_eq!(found, Some(expected), "{path}");
    }
}

#[test]
fn a_journal_from_before_manifests_gets_one() {
    let simulation = restored(JOURNAL_VERSION_1);
    Setup::default().run(&simulation, async |_| {});
    let manifest = rig::read_file(&simulation, "/data/ringmill-journal/0.manifest").unwrap();
    assert_eq!(manifest, b"RMJM\x01\0\0\0\x01\0\0\0\xeb\x68\xa2\x86\x02");
}

/// A log whose recovery point is in its shard's checkpoint, behind an aborted transaction.
const SHARD_CHECKPOINT_VERSION_1: Files = golden!["golden-shard-v1":
    "ringmill-journal/0.checkpoint",
    "t-0/00000000000000000000.log",
    "t-0/partition.metadata",
    "t-0/ringmill-checkpoint",
];

/// Partitions 0 to 39 have no directories yet.
const PENDING_VERSION_1: Files = golden!["golden-shard-v1": "ringmill-journal/0.pending"];

#[test]
fn shard_checkpoint_version_1_opens_whole() {
    Setup::default().run(&restored(SHARD_CHECKPOINT_VERSION_1), async |node| {
        let log = &node.logs[0];
        let fetched = log.read(Offset(0), rig::ALL, FetchIsolation::TxnCommitted).await.unwrap();
        assert_eq!((fetched.batches().count(), fetched.aborted.len()), (6, 1));
        assert_eq!(log.find_timestamp(1003).await.unwrap().unwrap().offset, Offset(5));
        assert_eq!(rig::append(log, &batch(1)).unwrap().base_offset, Offset(3), "a duplicate");
    });
    // Only the entry knows that the segment was longer.
    let simulation = restored(SHARD_CHECKPOINT_VERSION_1);
    rig::write_file(&simulation, SHARD_CHECKPOINT_VERSION_1[1].0, Vec::new());
    assert!(Setup::default().start_error(&simulation).contains("is damaged"));
}

#[test]
fn the_list_of_pending_logs_keeps_its_layout() {
    let (setup, simulation) =
        (Setup { partitions: 40, defers_dirs: true, ..Setup::default() }, Simulation::new(1));
    setup.run(&simulation, async |_| {});
    let (path, bytes) = PENDING_VERSION_1[0];
    assert_eq!(rig::read_file(&simulation, path).unwrap(), bytes);

    let simulation = restored(PENDING_VERSION_1);
    let runtime = simulation.runtime();
    let present = simulation.run(async move { setup.clean_up(&runtime).await.unwrap() });
    assert_eq!(present.unwrap(), Vec::from_iter(0..40));
}

//! Golden files: a data directory as format version 1 leaves it after a kill.
//!
//! They must open in every later release, so they are never regenerated. A new format adds its own.

use ringmill_core::{
    Offset, ProducerId,
    batch::ProducerStamp,
    runtime::sim::{Crash, Simulation},
};

use crate::rig::{self, Setup};

macro_rules! golden {
    ($($path:literal),* $(,)?) => {
        [$((concat!("/data/", $path), include_bytes!(concat!("golden-v1/", $path)).as_slice())),*]
    };
}

const FILES: [(&str, &[u8]); 8] = golden![
    "ringmill-journal/0-0.journal",
    "ringmill-journal/0-1.journal",
    "t-0/00000000000000000000.index",
    "t-0/00000000000000000000.log",
    "t-0/00000000000000000000.timeindex",
    "t-0/leader-epoch-checkpoint",
    "t-0/partition.metadata",
    "t-0/ringmill-checkpoint",
];

fn batch(number: i32) -> Vec<u8> {
    let stamp = ProducerStamp { id: ProducerId(42), epoch: 3, base_sequence: number };
    rig::batch(&[1000 + i64::from(number)], 200, Some(stamp))
}

#[test]
fn version_1_opens_whole() {
    let simulation = Simulation::new(1);
    FILES.iter().for_each(|(path, bytes)| rig::write_file(&simulation, path, bytes.to_vec()));
    Setup::default().run(&simulation, async |node| {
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
fn this_release_writes_version_1() {
    let simulation = Simulation::new(1);
    for (numbers, is_clean) in [(0..6, true), (6..8, false)] {
        Setup::default().run(&simulation, async move |node| {
            for number in numbers {
                rig::store(&node.logs[0], &batch(number)).await;
            }
            if is_clean {
                node.close().await.unwrap();
            }
        });
        simulation.restart(Crash::Kill);
    }
    // A journal's salt is random. The test above pins what its reader takes.
    for (path, bytes) in FILES.iter().filter(|(path, _)| !path.ends_with(".journal")) {
        assert_eq!(rig::read_file(&simulation, path).as_deref(), Some(*bytes), "{path}");
    }
}

//! A log that a kill has left on a simulated disk, for the targets that change its files.

#[allow(dead_code, reason = "the storage tests use the rest")]
#[path = "../../storage/tests/simulated/rig.rs"]
mod rig;

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use ringmill_core::{
    Offset, ProducerId,
    batch::{self, Marker, ProducerStamp},
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::{Log, PartitionFiles, ReadLimit, read_journals};

use self::rig::{ALL, Node, Setup};

const BATCHES: i64 = 24;

pub type Files = Vec<(String, Vec<u8>)>;

#[derive(Arbitrary, Debug)]
pub struct Edit {
    file: u8,
    position: u16,
    bytes: Vec<u8>,
    ends_file: bool,
}

/// The files, and the batches that are in them.
static REMAINS: LazyLock<(Files, Vec<Vec<u8>>)> = LazyLock::new(|| {
    let simulation = Simulation::new(1);
    let batches = setup().run(&simulation, async |node| {
        let log = &node.logs[0];
        for time in 0..BATCHES {
            rig::store(log, &nth_batch(time)).await;
            // The rest are only in the journal.
            if time == BATCHES - 4 {
                rig::settle(node).await;
            }
        }
        rig::read_all(log).await.unwrap()
    });
    simulation.restart(Crash::Kill);
    let mut files = Files::new();
    simulation.walk_disk(|path, bytes| files.push((path.display().to_string(), bytes.to_vec())));
    (files, batches)
});

fn setup() -> Setup {
    let mut setup = Setup::default();
    (setup.log.segment_bytes, setup.log.index_interval_bytes) = (1000, 150);
    (setup.store.journal_bytes, setup.store.recovery_bytes) = (64 << 10, 1500);
    setup
}

/// Some are aborted, so that there is an index of those.
fn nth_batch(time: i64) -> Vec<u8> {
    let producer = ProducerId(time / 6);
    match time % 6 {
        1 => {
            let stamp = ProducerStamp { id: producer, epoch: 0, base_sequence: 0 };
            let mut bytes = rig::batch(&[time], 40, Some(stamp));
            batch::set_transactional(&mut bytes);
            bytes
        }
        3 => Marker { producer, epoch: 0, commits: false, coordinator_epoch: 0 }.to_batch(time),
        _ => rig::batch(&[time], 40, None),
    }
}

/// The files, with `edits` made to those that are `chosen`.
pub fn edited(edits: &[Edit], chosen: fn(&str) -> bool) -> Files {
    let mut files = REMAINS.0.clone();
    let mut targets = Vec::from_iter(files.iter_mut().filter(|(path, _)| chosen(path)));
    for edit in edits {
        let index = usize::from(edit.file) % targets.len();
        let file = &mut targets[index].1;
        let start = usize::from(edit.position) % (file.len() + 1);
        let end = start + edit.bytes.len();
        file.resize(if edit.ends_file { end } else { end.max(file.len()) }, 0);
        file[start..end].copy_from_slice(&edit.bytes);
    }
    files
}

/// Inspects, recovers and reads. Anything may fail, but nothing may panic. Unless checksums were
/// forged, a read that succeeds must give the very batch that was written.
pub fn recover(files: Files, is_forged: bool) {
    let simulation = Simulation::new(1);
    files.into_iter().for_each(|(path, bytes)| rig::write_file(&simulation, &path, bytes));
    let runtime = simulation.runtime();
    simulation.run(async move {
        let disk = runtime.disk();
        if let Ok(files) = PartitionFiles::open(disk, "/data/t-0".as_ref()).await {
            files.verify(disk).await;
        }
        _ = read_journals(disk, "/data".as_ref(), |_, _| {}).await;
        if let Ok(Node { logs, stores, .. }) = setup().start(runtime).await {
            read_back(&logs[0], is_forged).await;
            _ = stores[0].close().await;
        }
    });
    simulation.restart(Crash::Kill);
}

async fn read_back(log: &Log, is_forged: bool) {
    for (offset, written) in (0..).zip(&REMAINS.1) {
        let read = rig::read(log, Offset(offset), ReadLimit { max_bytes: 0, ..ALL }).await;
        if let (Ok([batch]), false) = (read.as_deref(), is_forged) {
            assert_eq!(batch, written, "offset {offset}");
        }
        _ = log.find_timestamp(offset).await;
        _ = log.read(Offset(offset), ALL, ringmill_storage::FetchIsolation::TxnCommitted).await;
    }
    _ = log.find_max_timestamp().await;
}

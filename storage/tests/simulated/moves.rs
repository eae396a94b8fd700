//! A log that goes from one shard's store to another's.

use std::{cell::Cell, path::Path, rc::Rc, time::Duration};

use futures_util::future::join;
use ringmill_core::{
    Offset, UniqueId,
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::{Log, ScrubConfig, StorageError};

use crate::rig::{Setup, batch, read_all, store};

#[test]
fn a_crash_at_any_step_of_a_move_loses_nothing() {
    for (crash, step) in [Crash::Kill, Crash::PowerLoss]
        .into_iter()
        .flat_map(|it| (0..120).map(move |step| (it, step)))
    {
        let (simulation, setup) = (Simulation::new(step), Setup { shards: 2, ..Setup::default() });
        let (acknowledged, runtime) = (Rc::new(Cell::new(0)), simulation.runtime());
        let (count, first) = (acknowledged.clone(), setup.clone());
        let node = simulation.run(async move { first.start(runtime).await.unwrap() }).unwrap();
        simulation.crash_after(step);
        let spec = setup.spec(0);
        let finished = simulation.run(async move {
            let write = async |log: &Log| {
                for _ in 0..3 {
                    count.set(store(log, &batch(&[count.get()], 100, None)).await.end_offset.0);
                }
            };
            let mut log = node.logs[0].clone();
            for from in (0..2).cycle().take(100) {
                write(&log).await;
                join(node.stores[from].prepare_move(&log), write(&log)).await;
                node.stores[from].close_for_move(&log).await.unwrap();
                log = node.stores[1 - from].open_moved_log(&spec, log.end_offset()).await.unwrap();
            }
        });
        assert!(finished.is_none());
        simulation.restart(crash);
        setup.run(&simulation, async move |node| {
            let log = &node.logs[0];
            assert!(log.end_offset() >= Offset(acknowledged.get()), "step {step}");
            assert_eq!(read_all(log).await.unwrap().len() as i64, log.end_offset().0);
        });
    }
}

#[test]
fn a_torn_journal_is_known_to_whichever_shard_opens_its_logs() {
    let (simulation, mut setup) = (Simulation::new(1), Setup { shards: 2, ..Setup::default() });
    setup.run(&simulation, async |node| _ = store(&node.logs[0], &batch(&[1], 100, None)).await);
    simulation.restart(Crash::Kill);
    // One changed byte would be corrected.
    for position in [4096 + 60, 4096 + 90, 4096 + 120] {
        assert!(simulation.flip_bit("/data/ringmill-journal/0-0.journal".as_ref(), position));
    }
    setup.first_shard = 1;
    assert!(
        setup.run(&simulation, async |node| node.stores[1].recovery_truncated(node.logs[0].id()))
    );
}

#[test]
fn corruption_that_one_shard_has_found_is_known_to_the_next_without_another_pass() {
    let (simulation, mut setup) = (Simulation::new(1), Setup { shards: 2, ..Setup::default() });
    setup.run(&simulation, async |node| {
        for _ in 0..100 {
            store(&node.logs[0], &batch(&[1], 1000, None)).await;
        }
        node.close().await.unwrap();
    });
    assert!(simulation.flip_bit("/data/t-0/00000000000000000000.log".as_ref(), 5000));
    for first_shard in [0, 1] {
        setup.first_shard = first_shard;
        simulation.restart(Crash::Kill);
        setup.run(&simulation, async |node| {
            let config =
                ScrubConfig { bytes_per_second: 1e9, interval: Duration::from_secs(86_400) };
            let scrubbers = join(node.stores[0].scrub(config), node.stores[1].scrub(config));
            node.runtime.until(node.runtime.now() + Duration::from_secs(5), scrubbers).await;
            assert!(node.logs[0].is_damaged());
        });
    }
}

#[test]
fn a_log_whose_files_have_changed_while_it_was_open_does_not_arrive_as_a_shorter_one() {
    let other_topic = format!("version: 0\ntopic_id: {}", UniqueId([8; 16]));
    let changes = [
        vec![("partition.metadata", other_topic.into_bytes())],
        vec![("ringmill-checkpoint", Vec::new()), ("00000000000000000000.log", Vec::new())],
    ];
    for files in changes {
        let setup = Setup { shards: 2, ..Setup::default() };
        let spec = setup.spec(0);
        setup.run(&Simulation::new(1), async move |node| {
            let log = &node.logs[0];
            store(log, &batch(&[1], 100, None)).await;
            node.stores[0].prepare_move(log).await;
            node.stores[0].close_for_move(log).await.unwrap();
            for (name, bytes) in files {
                node.runtime
                    .disk()
                    .write_end(&Path::new("/data/t-0").join(name), 0, bytes)
                    .await
                    .unwrap();
            }
            let opened = node.stores[1].open_moved_log(&spec, Offset(1)).await;
            assert!(matches!(opened, Err(StorageError::Damaged { .. })));
        });
    }
}

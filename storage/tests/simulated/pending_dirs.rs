//! New logs open before their directories exist. A crash then is no loss, and a loss still shows.

use std::{cell::RefCell, rc::Rc, time::Duration};

use futures_util::future::join_all;
use ringmill_core::{
    Offset, UniqueId,
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::Cut;

use crate::rig::{self, Node, Setup, batch, store};

/// With this many on a shard, their directories wait.
fn setup() -> Setup {
    Setup { partitions: 70, defers_dirs: true, ..Setup::default() }
}

fn dirs(simulation: &Simulation) -> usize {
    rig::list(simulation, "/data").iter().filter(|name| name.starts_with("t-")).count()
}

fn present(setup: &Setup, simulation: &Simulation) -> Vec<usize> {
    let (setup, runtime) = (setup.clone(), simulation.runtime());
    simulation.run(async move { setup.clean_up(&runtime).await.unwrap() }).unwrap()
}

async fn batch_counts(node: &Node) -> Vec<usize> {
    join_all(node.logs.iter().map(async |log| rig::read_all(log).await.unwrap().len())).await
}

#[test]
fn a_small_batch_is_stored_without_a_directory_and_survives_a_crash() {
    let simulation = Simulation::new(1);
    setup().run(&simulation, async |node| _ = store(&node.logs[5], &batch(&[1], 10, None)).await);
    simulation.restart(Crash::PowerLoss);
    assert_eq!(dirs(&simulation), 0);
    assert_eq!(present(&setup(), &simulation).len(), 70);
    let counts = Setup { shards: 3, ..setup() }.run(&simulation, batch_counts);
    assert_eq!((counts[5], counts.iter().sum()), (1, 1));
}

#[test]
fn the_directories_follow_by_themselves_or_at_a_clean_stop() {
    for closes in [false, true] {
        let simulation = Simulation::new(1);
        setup().run(&simulation, async move |node| match closes {
            true => node.close().await.unwrap(),
            false => rig::settle(node).await,
        });
        simulation.restart(Crash::PowerLoss);
        assert_eq!(rig::list(&simulation, "/data").len(), 70 + 1);
        assert_eq!(rig::list(&simulation, "/data/t-69").len(), 5);
        let beside_journal = rig::list(&simulation, "/data/ringmill-journal");
        assert_eq!(beside_journal, ["0-0.journal", "0-1.journal", "0.manifest"]);
    }
}

#[test]
fn after_any_crash_no_log_looks_lost_and_no_loss_is_hidden() {
    let setup = Setup { partitions: 3, shards: 2, ..setup() };
    for (seed, removes) in rig::seeds(4).map(|seed| (seed, seed % 2 == 1)) {
        for changes in 0.. {
            let simulation = Simulation::new(seed << 32 | changes);
            let (starting, runtime) = (setup.clone(), simulation.runtime());
            let acknowledged = Rc::new(RefCell::new(Vec::new()));
            let counts = acknowledged.clone();
            simulation.crash_after(changes);
            let has_ended = simulation.run(async move {
                let node = starting.start(runtime).await.unwrap();
                counts.replace(vec![0; 3]);
                let sizes = [[10, 10], [5000, 10], [10, 5000]];
                let produce = async |index: usize| {
                    for bytes in sizes[index] {
                        store(&node.logs[index], &batch(&[1], bytes, None)).await;
                        counts.borrow_mut()[index] += 1;
                    }
                };
                join_all((0..3).map(produce)).await;
                rig::settle(&node).await;
            });
            simulation.restart(if changes % 3 == 0 { Crash::Kill } else { Crash::PowerLoss });
            let (acknowledged, runtime) = (acknowledged.take(), simulation.runtime());
            if !acknowledged.is_empty() {
                if removes {
                    simulation.run(async move {
                        for dir in ["/data/t-0", "/data/t-1", "/data/t-2"] {
                            _ = runtime.disk().remove_dir(dir.as_ref()).await;
                        }
                    });
                }
                let present = present(&setup, &simulation);
                assert!(removes || present.len() == 3, "seed {seed}, {changes} changes");
                // The journalled records of a lost log are then left to its other replicas.
                let found = Setup { has_other_copy: removes, ..setup.clone() }
                    .run(&simulation, batch_counts);
                for index in present {
                    assert!(found[index] >= acknowledged[index], "seed {seed}, {changes} changes");
                }
            }
            if has_ended.is_some() {
                break;
            }
        }
    }
}

#[test]
fn a_crash_while_a_start_creates_the_directories_changes_nothing() {
    let few = Setup { partitions: 3, ..setup() };
    for changes in 0.. {
        let simulation = Simulation::new(changes);
        setup()
            .run(&simulation, async |node| _ = store(&node.logs[1], &batch(&[1], 9, None)).await);
        simulation.restart(Crash::Kill);
        let (starting, runtime) = (few.clone(), simulation.runtime());
        simulation.crash_after(changes);
        let has_ended = simulation.run(async move { starting.clean_up(&runtime).await.unwrap() });
        simulation.restart(Crash::PowerLoss);
        assert_eq!(present(&few, &simulation), [0, 1, 2]);
        assert_eq!(rig::list(&simulation, "/data"), ["ringmill-journal", "t-0", "t-1", "t-2"]);
        assert_eq!(few.run(&simulation, batch_counts), [0, 1, 0]);
        if has_ended.is_some() {
            break;
        }
    }
}

#[test]
fn a_log_that_is_deleted_at_any_moment_leaves_nothing_and_comes_back_empty() {
    for step in 0..24 {
        let simulation = Simulation::new(step);
        setup().run(&simulation, async move |node| {
            let (shard, spec) = (&node.stores[0], setup().spec(0));
            store(&node.logs[0], &batch(&[1], 10, None)).await;
            node.runtime.sleep(Duration::from_millis(step * 8)).await;
            shard.delete_log(&spec).await.unwrap();
            if step % 2 == 1 {
                shard.prepare_logs(std::slice::from_ref(&spec)).await.unwrap();
                assert_eq!(shard.open_log(&spec).await.unwrap().end_offset(), Offset(0));
            }
        });
        simulation.restart(Crash::PowerLoss);
        assert_eq!(present(&setup(), &simulation).contains(&0), step % 2 == 1);
        if step % 2 == 1 {
            assert_eq!(setup().run(&simulation, batch_counts)[0], 0);
        }
    }
}

#[test]
fn a_log_can_be_truncated_or_replaced_before_it_has_a_directory() {
    for (offset, end) in [(Some(1), 1), (Some(9), 9), (None, 0)] {
        let simulation = Simulation::new(1);
        setup().run(&simulation, async move |node| {
            let (shard, log, spec) = (&node.stores[0], &node.logs[69], setup().spec(69));
            for _ in 0..2 {
                store(log, &batch(&[1], 10, None)).await;
            }
            let log = match offset {
                Some(offset) => {
                    shard.truncate_log(log, &spec, Cut::At(Offset(offset)), false).await
                }
                None => shard.replace_log(&spec).await,
            };
            assert_eq!(log.unwrap().end_offset(), Offset(end));
        });
        simulation.restart(Crash::PowerLoss);
        assert_eq!(setup().run(&simulation, async |node| node.logs[69].end_offset()), Offset(end));
    }
}

#[test]
fn a_name_that_is_taken_is_left_to_recovery() {
    for count in [1, 70] {
        let simulation = Simulation::new(1);
        rig::write_file(&simulation, "/data/t-0/00000000000000000000.log", vec![1]);
        Setup { partitions: 0, ..setup() }.run(&simulation, async move |node| {
            let specs = Vec::from_iter((0..count).map(|index| setup().spec(index)));
            node.stores[0].prepare_logs(&specs).await.unwrap();
            let error = node.stores[0].open_log(&specs[0]).await.err().unwrap();
            assert!(error.to_string().contains("partition.metadata is missing"), "{error}");
            node.close().await.unwrap();
        });
    }
}

#[test]
fn a_list_gives_no_directory_to_an_earlier_topic_of_the_same_name() {
    let simulation = Simulation::new(1);
    Setup { partitions: 0, ..setup() }.run(&simulation, async |node| {
        let mut specs = Vec::from_iter((0..70).map(|index| setup().spec(index)));
        specs.iter_mut().for_each(|spec| spec.id.topic = UniqueId([8; 16]));
        node.stores[0].prepare_logs(&specs).await.unwrap();
    });
    simulation.restart(Crash::Kill);
    assert_eq!((present(&setup(), &simulation).len(), dirs(&simulation)), (0, 0));
}

#[test]
fn the_logs_of_a_damaged_list_count_as_lost_and_their_records_are_kept() {
    let simulation = Simulation::new(1);
    setup().run(&simulation, async |node| _ = store(&node.logs[5], &batch(&[1], 10, None)).await);
    simulation.restart(Crash::Kill);
    assert!(simulation.flip_bit("/data/ringmill-journal/0.pending".as_ref(), 40));
    assert!(present(&setup(), &simulation).is_empty());
    assert_eq!(setup().run(&simulation, batch_counts)[5], 1);
}

//! A log that goes from one shard's store to another's.

use std::{cell::Cell, rc::Rc};

use futures_util::future::join;
use ringmill_core::{
    Offset,
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::Log;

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
                node.stores[1 - from].expect_move(spec.id).await;
                log = node.stores[1 - from].open_log(&spec).await.unwrap();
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

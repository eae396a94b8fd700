//! A truncation that quarantines its records destroys none of them, whenever the power fails.

use std::collections::BTreeSet;

use ringmill_core::{
    Offset,
    batch::Batch,
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::Cut;

use crate::rig::{self, Setup, batch, store};

const BATCHES: i64 = 100;

fn offsets_on_disk(simulation: &Simulation) -> BTreeSet<i64> {
    let mut offsets = BTreeSet::new();
    simulation.walk_disk(|path, bytes| {
        if path.extension().is_some_and(|it| it == "log") {
            offsets
                .extend(Batch::all(bytes).filter(Batch::crc_matches).map(|it| it.base_offset().0));
        }
    });
    offsets
}

#[test]
fn every_record_is_in_the_log_or_beside_it_after_a_crash_at_any_point() {
    // Within the first of two segments, and before the log's start.
    for new_end in [30, 2] {
        for changes in 0.. {
            let simulation = Simulation::new(changes);
            Setup::default().run(&simulation, async |node| {
                for _ in 0..BATCHES {
                    store(&node.logs[0], &batch(&[1], 300, None)).await;
                }
                node.logs[0].advance_start_offset(Offset(5)).await.unwrap();
                node.close().await.unwrap();
            });
            simulation.restart(Crash::Kill);
            let (setup, runtime) = (Setup::default(), simulation.runtime());
            simulation.crash_after(changes);
            let end = simulation.run(async move {
                let node = setup.start(runtime).await.unwrap();
                let spec = setup.spec(0);
                let log = node.stores[0]
                    .truncate_log(&node.logs[0], &spec, Cut::At(Offset(new_end)), true)
                    .await;
                log.unwrap().end_offset()
            });
            simulation.restart(Crash::PowerLoss);
            assert!(offsets_on_disk(&simulation).into_iter().eq(0..BATCHES), "{new_end} {changes}");
            if let Some(end) = end {
                assert_eq!(end, Offset(new_end));
                assert!(
                    rig::list(&simulation, "/data").iter().any(|it| it.ends_with("-truncated"))
                );
                break;
            }
        }
    }
}

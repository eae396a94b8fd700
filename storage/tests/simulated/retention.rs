//! What leaves the old end of a log, and when.

use std::{cell::Cell, rc::Rc, time::Duration};

use ringmill_core::{
    Offset,
    runtime::sim::{Crash, Simulation},
};
use ringmill_storage::ReadError;

use crate::rig::{self, Node, Setup};

const HOUR_MS: i64 = 3_600_000;

fn setup(retention_ms: Option<i64>, retention_bytes: Option<u64>) -> Setup {
    let mut setup = Setup::default();
    (setup.log.retention_ms, setup.log.retention_bytes) = (retention_ms, retention_bytes);
    (setup.log.segment_bytes, setup.log.segment_ms) = (3000, i64::MAX);
    setup
}

/// One segment of two records and about 2,080 bytes for each age, which is the newer record's.
async fn fill(node: &Node, ages_in_hours: &[i64]) -> Option<()> {
    for age in ages_in_hours {
        let batch = rig::batch(&[node.runtime.wall_clock_ms() - age * HOUR_MS, 1], 1000, None);
        let end = rig::append(&node.logs[0], &batch).ok()?.end_offset;
        node.logs[0].until_stored(end).await.ok()?;
    }
    Some(())
}

async fn retained(node: &Node) -> (i64, i64) {
    let log = &node.logs[0];
    log.apply_retention().await.unwrap();
    assert_eq!(log.first_offset().0, log.start_offset().0 & !1, "the files follow the start");
    (log.start_offset().0, log.end_offset().0)
}

#[test]
fn segments_go_by_their_largest_timestamp_and_a_young_one_shields_those_after_it() {
    let (simulation, setup) = (Simulation::new(1), setup(Some(5 * HOUR_MS), None));
    setup.run(&simulation, async |node| {
        fill(node, &[9, 6, 1, 9, 3]).await;
        assert_eq!(retained(node).await, (4, 10));
        let before_start = rig::read(&node.logs[0], Offset(3), rig::ALL).await;
        assert!(matches!(before_start, Err(ReadError::OutOfRange)));
        node.runtime.sleep(Duration::from_secs(5 * 3600)).await;
        assert_eq!(retained(node).await, (10, 10), "the newest goes too, and the end stays");
    });
    simulation.restart(Crash::PowerLoss);
    setup.run(&simulation, async |node| assert_eq!(retained(node).await, (10, 10)));
    let mut names = rig::list(&simulation, "/data/t-0");
    names.retain(|name| name.contains(".log"));
    assert_eq!(names, ["00000000000000000010.log"]);
}

#[test]
fn a_size_limit_leaves_at_least_that_much_and_nothing_uncommitted_goes() {
    setup(None, Some(5000)).run(&Simulation::new(1), async |node| {
        node.logs[0].resume_replication(Offset(0), |_| {});
        fill(node, &[0; 6]).await;
        node.logs[0].limit_high_watermark(Some(Offset(2)));
        assert_eq!(retained(node).await, (2, 12));
        node.logs[0].limit_high_watermark(None);
        assert_eq!(retained(node).await, (6, 12));
    });
}

#[test]
fn a_start_that_was_raised_holds_through_a_crash_at_any_step() {
    for changes in 0.. {
        let (simulation, confirmed) = (Simulation::new(changes), Rc::new(Cell::new(0)));
        let (runtime, noted, setup) = (simulation.runtime(), confirmed.clone(), setup(None, None));
        let starting = setup.clone();
        simulation.crash_after(changes);
        let finished = simulation.run(async move {
            let node = starting.start(runtime).await.unwrap();
            for start in [3, 8, 18] {
                fill(&node, &[0; 3]).await;
                node.logs[0].advance_start_offset(Offset(start)).await.unwrap();
                noted.set(start);
                assert_eq!(retained(&node).await.0, start);
            }
        });
        simulation.restart(if changes % 3 == 0 { Crash::Kill } else { Crash::PowerLoss });
        setup.run(&simulation, async move |node| {
            let (start, end) = retained(node).await;
            assert!([0, 3, 8, 18].contains(&start) && start >= confirmed.get(), "{changes}");
            let batches = rig::read_all(&node.logs[0]).await.unwrap();
            assert_eq!(batches.len() as i64, end / 2 - start / 2, "{changes}");
        });
        if finished.is_some() {
            return assert!(changes > 50, "the workload made only {changes} changes");
        }
    }
}

#[test]
fn the_largest_timestamp_is_sought_from_the_start_on() {
    setup(None, None).run(&Simulation::new(1), async |node| {
        for timestamps in [&[900, 500, 700, 700, 300][..], &[400, 600, 1, 1, 1]] {
            rig::store(&node.logs[0], &rig::batch(timestamps, 400, None)).await;
        }
        for (start, expected) in
            [(0, Some(0)), (1, Some(2)), (4, Some(6)), (7, Some(7)), (10, None)]
        {
            node.logs[0].advance_start_offset(Offset(start)).await.unwrap();
            let found = node.logs[0].find_max_timestamp().await.unwrap();
            assert_eq!(found.map(|it| it.offset.0), expected);
        }
    });
}

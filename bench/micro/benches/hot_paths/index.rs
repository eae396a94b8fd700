//! Finds a random offset in the index of a full segment.

use std::{hint::black_box, path::PathBuf, rc::Rc, time::Instant};

use criterion::Criterion;
use fastrand::Rng;
use ringmill_core::runtime::sim::Simulation;
use ringmill_storage::OffsetIndex;

/// Of 1 GiB, in batches of 16 records and 16 KiB.
const ENTRIES: u32 = 1 << 16;
const RECORDS_PER_ENTRY: u32 = 16;
const PATH: &str = "/index";

pub fn bench(criterion: &mut Criterion) {
    let (simulation, mut unwritten) = (Simulation::new(1), OffsetIndex::default());
    (0..ENTRIES).for_each(|it| unwritten.push((it * RECORDS_PER_ENTRY).into(), it << 14));
    let mut written = unwritten.clone();
    let (runtime, bytes) = (simulation.runtime(), written.unwritten().1.to_vec());
    simulation.run(async move { runtime.disk().write_end(PATH.as_ref(), 0, bytes).await.unwrap() });
    written.mark_all_written();

    let mut group = criterion.benchmark_group("index lookup");
    // The file is on the simulated disk, where a read costs a copy and a timer, and no system call.
    for (name, index) in [("in memory", Rc::new(unwritten)), ("in its file", Rc::new(written))] {
        let look_up = |count| {
            let (runtime, index, mut rng) =
                (simulation.runtime(), index.clone(), Rng::with_seed(1));
            let all = async move {
                let start = Instant::now();
                for _ in 0..count {
                    let offset = rng.u32(..ENTRIES * RECORDS_PER_ENTRY).into();
                    let found = index.floor(runtime.disk(), PathBuf::from(PATH), offset).await;
                    black_box(found.unwrap().unwrap());
                }
                start.elapsed()
            };
            simulation.run(all).unwrap()
        };
        group.bench_function(name, |bencher| bencher.iter_custom(look_up));
    }
}

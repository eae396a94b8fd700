//! What the host does to programs other than the broker, during the same minutes.
//!
//! One thread makes small synced overwrites on the brokers' disk, and one on each of the two CPUs
//! only sleeps. As for the broker, latency counts from when something was due.

use std::{
    io, mem,
    os::unix::fs::FileExt,
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Context;
use ringmill_core::runtime::BLOCK_BYTES;

use crate::{
    compare::{
        Harness,
        limits::{direct_file, random_pages},
        placement::start_on,
        results::{Figure, Run},
        usage::steal_time,
    },
    load::Latencies,
};

/// A tenth of the broker's requests, so that the control adds little to the disk's work.
const INTERVAL: Duration = Duration::from_millis(10);

type Shared = Arc<Mutex<Latencies>>;

/// Its threads end when it is dropped.
pub struct Control {
    syncs: Shared,
    oversleeps: Shared,
    threads: Vec<JoinHandle<io::Result<()>>>,
    steal: Duration,
}

impl Control {
    pub fn start(harness: &Harness<'_>) -> anyhow::Result<Control> {
        let (file, block) = (direct_file(harness.host)?, random_pages(BLOCK_BYTES)?);
        let overwrite = move || file.write_all_at(&block, 0).and_then(|()| file.sync_data());
        // The first write allocates the block.
        overwrite()?;
        let (syncs, oversleeps, placement) =
            (Shared::default(), Shared::default(), &harness.placement);
        let threads = vec![
            repeat(&placement.load, &syncs, overwrite)?,
            repeat(&placement.load, &oversleeps, || Ok(()))?,
            repeat(&placement.brokers, &oversleeps, || Ok(()))?,
        ];
        Ok(Control { syncs, oversleeps, threads, steal: steal_time()? })
    }

    /// Gives `run` the figures since the last report.
    pub fn report(&mut self, run: &mut Run) {
        for (shared, p99, max) in [
            (&self.syncs, Figure::ControlP99Ms, Figure::ControlMaxMs),
            (&self.oversleeps, Figure::OversleepP99Ms, Figure::OversleepMaxMs),
        ] {
            let latencies = mem::take(&mut *shared.lock().expect("no thread panics"));
            if !latencies.is_empty() {
                run.set(p99, latencies.percentile_ms(99.0));
                run.set(max, latencies.max_ms());
            }
        }
        if let Ok(steal) = steal_time() {
            let stolen = steal.saturating_sub(mem::replace(&mut self.steal, steal));
            run.set(Figure::StealMs, stolen.as_secs_f64() * 1e3);
        }
    }

    pub fn stop(self) -> anyhow::Result<()> {
        drop((self.syncs, self.oversleeps));
        let mut ends = self.threads.into_iter().map(|it| it.join().expect("no thread panics"));
        ends.try_for_each(|end| end.context("the control failed"))
    }
}

fn repeat(
    cpus: &[usize],
    latencies: &Shared,
    work: impl Fn() -> io::Result<()> + Send + 'static,
) -> io::Result<JoinHandle<io::Result<()>>> {
    let (latencies, mut due) = (Arc::downgrade(latencies), Instant::now());
    let repeating = move || loop {
        due += INTERVAL;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        work()?;
        let (latency, Some(latencies)) = (due.elapsed(), latencies.upgrade()) else {
            return Ok(());
        };
        latencies.lock().expect("no thread panics").record(latency, 1);
    };
    start_on(cpus, || thread::Builder::new().name("control".into()).spawn(repeating))
}

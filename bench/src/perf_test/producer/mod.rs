//! `ringmill-producer-perf-test`.

mod options;

use std::{io::Write, time::Duration};

use anyhow::ensure;
pub use options::Options;
use ringmill_core::runtime::Tick;

use super::MEBIBYTE;
use crate::load::{Acknowledged, Clients, Content, Latencies, Producers, Schedule, Tally};

/// Fails at the first record that cannot be delivered.
pub fn run(options: &Options, out: &mut dyn Write) -> anyhow::Result<()> {
    let warm_up = options.warmup_records;
    ensure!(warm_up < options.num_records, "--warmup-records must be less than --num-records");
    let config = options.config()?;
    let content = Content::new(options.keys()?, options.values()?, options.random_seed as u64);
    let interval = Duration::from_millis(options.reporting_interval);
    Clients::run(None, async |clients| {
        let count = options.producers.into();
        let mut producers =
            Producers::connect(clients, &config, &options.topic, count, content).await?;
        let start = clients.runtime.now();
        let [mut total, mut window, mut phase] = [start; 3].map(Statistics::since);
        for records in [warm_up, options.num_records - warm_up] {
            let start = clients.runtime.now();
            phase = Statistics::since(start);
            let schedule =
                Schedule { start, records, pace: options.pace(), is_enough: &|_, _| false };
            let mut written = Ok(());
            let mut observer = |acknowledged| {
                for statistics in [&mut total, &mut window, &mut phase] {
                    statistics.add(acknowledged);
                }
                if window.elapsed() >= interval && written.is_ok() {
                    written = writeln!(out, "{}", window.progress());
                    window = Statistics::since(window.end);
                }
            };
            producers.run(&schedule, &mut observer).await?;
            written?;
        }
        eprintln!("Latency: {}", phase.latencies);
        writeln!(out, "{}", total.summary(""))?;
        if warm_up > 0 {
            writeln!(out, "{}", phase.summary(" steady state"))?;
        }
        Ok(())
    })
}

struct Statistics {
    start: Tick,
    end: Tick,
    tally: Tally,
    latencies: Latencies,
}

impl Statistics {
    fn since(start: Tick) -> Statistics {
        Statistics { start, end: start, tally: Tally::default(), latencies: Latencies::default() }
    }

    fn add(&mut self, Acknowledged { tally, latency, at }: Acknowledged) {
        self.end = self.end.max(at);
        self.tally += tally;
        self.latencies.record(latency, tally.records);
    }

    fn elapsed(&self) -> Duration {
        self.end - self.start
    }

    /// Records and mebibytes a second.
    fn rates(&self) -> (f64, f64) {
        let seconds = self.elapsed().as_secs_f64();
        (self.tally.records as f64 / seconds, self.tally.bytes as f64 / MEBIBYTE / seconds)
    }

    fn progress(&self) -> String {
        let (records, (rate, volume)) = (self.tally.records, self.rates());
        let (mean, max) = (self.latencies.mean_ms(), self.latencies.max_ms());
        format!(
            "{records} records sent, {rate:.1} records/sec ({volume:.2} MB/sec), \
             {mean:.1} ms avg latency, {max:.1} ms max latency."
        )
    }

    fn summary(&self, kind: &str) -> String {
        let (records, (rate, volume)) = (self.tally.records, self.rates());
        let (mean, max) = (self.latencies.mean_ms(), self.latencies.max_ms());
        let percentiles = [50.0, 95.0, 99.0, 99.9].map(|percentile| {
            format!("{:.0} ms {percentile}th", self.latencies.percentile_ms(percentile))
        });
        format!(
            "{records}{kind} records sent, {rate:.6} records/sec ({volume:.2} MB/sec), \
             {mean:.2} ms avg latency, {max:.2} ms max latency, {}.",
            percentiles.join(", ")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_have_kafkas_format_and_weigh_every_record() {
        let mut statistics = Statistics::since(Tick::default());
        for (records, millis) in [(98, 1), (2, 2)] {
            let mut tally = Tally::default();
            (0..records).for_each(|_| tally.count(&[0; 1 << 16]));
            let at = Tick::default() + Duration::from_secs(millis);
            statistics.add(Acknowledged { tally, latency: Duration::from_millis(millis), at });
        }
        assert_eq!(
            statistics.summary(""),
            "100 records sent, 50.000000 records/sec (3.12 MB/sec), 1.02 ms avg latency, \
             2.00 ms max latency, 1 ms 50th, 1 ms 95th, 2 ms 99th, 2 ms 99.9th."
        );
        assert_eq!(
            statistics.progress(),
            "100 records sent, 50.0 records/sec (3.12 MB/sec), 1.0 ms avg latency, 2.0 ms max latency."
        );
    }
}

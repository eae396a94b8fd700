//! Latency percentiles, to three significant digits of a microsecond count.

use std::{fmt, time::Duration};

use hdrhistogram::Histogram;

pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Latencies {
        Latencies(Histogram::new(3).expect("three digits are supported"))
    }
}

impl Latencies {
    /// Notes that each of `count` records took `latency`.
    pub fn record(&mut self, latency: Duration, count: u64) {
        let micros = latency.as_micros().min(i64::MAX as u128 / 2) as u64;
        self.0.record_n(micros, count).expect("the histogram grows as needed");
    }

    pub fn merge(&mut self, other: &Latencies) {
        self.0.add(&other.0).expect("the histogram grows as needed");
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn mean_ms(&self) -> f64 {
        self.0.mean() / 1e3
    }

    pub fn max_ms(&self) -> f64 {
        self.0.max() as f64 / 1e3
    }

    pub fn percentile_ms(&self, percentile: f64) -> f64 {
        self.0.value_at_percentile(percentile) as f64 / 1e3
    }
}

impl fmt::Display for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for percentile in [50.0, 95.0, 99.0, 99.9, 99.99] {
            write!(f, "p{percentile} {:.3} ms, ", self.percentile_ms(percentile))?;
        }
        write!(f, "max {:.3} ms", self.max_ms())
    }
}

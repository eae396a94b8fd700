//! Counts of durations, cheap enough for the data path. Each belongs to one shard.

use std::{ops::AddAssign, time::Duration};

/// The upper bounds of the buckets. Dashboards rely on them.
pub const BOUNDS: [Duration; 16] = {
    let micros = [
        100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 2_500_000, 5_000_000, 10_000_000,
    ];
    let (mut bounds, mut index) = ([Duration::ZERO; 16], 0);
    while index < bounds.len() {
        bounds[index] = Duration::from_micros(micros[index]);
        index += 1;
    }
    bounds
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Histogram {
    /// The last is for what lies beyond all bounds.
    counts: [u64; BOUNDS.len() + 1],
    pub sum: Duration,
}

impl Histogram {
    pub fn record(&mut self, duration: Duration) {
        self.counts[BOUNDS.iter().take_while(|&&bound| bound < duration).count()] += 1;
        self.sum += duration;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each bound, with how many durations were no longer.
    pub fn cumulative(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS.into_iter().zip(self.counts).scan(0, |total, (bound, count)| {
            *total += count;
            Some((bound, *total))
        })
    }
}

impl AddAssign for Histogram {
    fn add_assign(&mut self, other: Histogram) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum += other.sum;
    }
}

//! Finds the highest rate that producers and consumers keep up with.

/// Records a second, as in the OpenMessaging Benchmark.
pub const FIRST_RATE: f64 = 10_000.0;
const LEAST_RATE: f64 = 10.0;
const LEAST_STEP: f64 = 0.02;
/// A period in which less than this share of the rate got through was not kept up with.
const KEPT_UP: f64 = 0.95;

/// It doubles the rate at first, and takes a smaller step after each period that was too fast.
pub struct Search {
    rate: f64,
    step: f64,
}

impl Default for Search {
    fn default() -> Search {
        Search { rate: FIRST_RATE, step: 1.0 }
    }
}

impl Search {
    /// Gives the next rate. `achieved` is the lower of the rates acknowledged and consumed in the
    /// last period, and `is_behind` says that the consumers have a backlog.
    pub fn next(&mut self, achieved: f64, is_behind: bool) -> f64 {
        if is_behind || achieved < self.rate * KEPT_UP {
            self.step = (self.step / 2.0).max(LEAST_STEP);
            // Below what got through, so that the queues empty, and not to nothing after one stall.
            self.rate = (achieved.clamp(self.rate / 2.0, self.rate) * KEPT_UP).max(LEAST_RATE);
        } else {
            self.rate *= 1.0 + self.step;
        }
        self.rate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_settles_near_the_limit_from_either_side() {
        for limit in [700.0, 3e6] {
            let (mut search, mut rate) = (Search::default(), FIRST_RATE);
            for period in 0..60 {
                rate = search.next(rate.min(limit), false);
                assert!(period < 30 || (0.9..1.1).contains(&(rate / limit)), "{rate} for {limit}");
            }
        }
    }
}

//! What a run depends on: its size, its seed and the clock.

use std::{env, time::SystemTime};

/// `full` under `RINGMILL_FULL=1`, and `quick` otherwise.
pub fn sized<T>(quick: T, full: T) -> T {
    if env::var("RINGMILL_FULL").is_ok_and(|value| value == "1") { full } else { quick }
}

pub fn seeded_rng() -> fastrand::Rng {
    let seed = env::var("RINGMILL_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    fastrand::Rng::with_seed(seed)
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

//! Batches as a producer sends them.

use fastrand::Rng;
use ringmill_core::batch::{BatchBuilder, Codec};

pub const NOW_MS: i64 = 1_800_000_000_000;

/// The values are JSON-like text, so that a codec has ordinary work to do.
pub fn batch(records: usize, value_bytes: usize, codec: Codec) -> Vec<u8> {
    let (mut builder, mut rng) = (BatchBuilder::default(), Rng::with_seed(1));
    for _ in 0..records {
        let mut value = String::new();
        while value.len() < value_bytes {
            let (user, cents) = (rng.u32(..1_000_000), rng.u32(..100_000));
            let event = ["view", "click", "purchase", "refund"][rng.usize(..4)];
            value += &format!(r#"{{"user":{user},"event":"{event}","cents":{cents}}},"#);
        }
        builder.push(NOW_MS, None, Some(&value.as_bytes()[..value_bytes]), &[]);
    }
    builder.finish(codec, None)
}

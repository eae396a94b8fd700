//! Stand-ins for Kafka's two perf tests. Their standard output has Kafka's format, so that scripts
//! can parse it; anything more goes to standard error.

pub mod consumer;
pub mod producer;

/// What Kafka's tools call a megabyte.
const MEBIBYTE: f64 = (1 << 20) as f64;

//! Internal to Ringmill: the broker. Each layer uses only those below it.
//!
//! | Layer | Holds |
//! |---|---|
//! | [`node`] | start, stop and wiring |
//! | `kafka`, `http` | connections, and one file for each API; neither knows the other |
//! | `metrics` | what a scrape reports |
//! | `services` | coordinators, authorization, quotas, metadata publishing, log maintenance |
//! | `shard` | mail between shards, routes, and this shard's replicas |
//! | the rest | small modules that know no shard |

mod bounded_map;
mod count_limit;
mod data_dir;
mod http;
mod kafka;
mod limits;
mod log_dirs;
pub mod log_levels;
mod memory_budget;
mod metrics;
pub mod node;
mod phase;
mod services;
mod shard;
mod stalls;
mod wire;

pub use data_dir::check_identity;
pub use kafka::codec;
#[cfg(debug_assertions)]
pub use shard::{Inspector, MailCounts};

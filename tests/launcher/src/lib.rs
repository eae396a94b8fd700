//! Internal to Ringmill: starts local brokers and clusters for tests and benchmarks.
//!
//! Reserve each node's [`Port`]s, derive its settings from the cluster's [`Endpoints`], and spawn
//! the [`Node`] to get a [`Process`]. Nothing here knows Ringmill, so it starts Apache Kafka too.

mod endpoints;
mod minio;
mod node;
mod port;
mod process;

pub use endpoints::{Endpoints, quorum_voters};
pub use minio::Minio;
pub use node::Node;
pub use port::Port;
pub use process::{Process, only_cpu};

//! Internal to Ringmill: the cluster's metadata, and the controller quorum that keeps it.
//!
//! It knows nothing of partitions' logs. Each module uses only those below it.
//!
//! | Module | Holds |
//! |---|---|
//! | `membership` | a node's part: bootstrap, following the metadata, a broker's registration |
//! | `handle` | how any shard reaches the active controller |
//! | `clocks` | the comparison of the nodes' wall clocks |
//! | `controller` | the task that runs a controller, and the active controller's rounds |
//! | `network` | both ends of the controller listener's connections |
//! | `cluster` | the state that a node's tasks share |
//! | `decisions` | plain functions from a request to records: elections, topics, brokers |
//! | `messages` | what goes over the controller listener |
//! | `quorum` | the Raft log that commits records |
//! | `requests`, `topic_names`, `error` | what callers ask, and how that fails |
//! | [`metadata`] | immutable images, and the records that change them |
//! | [`planner`] | the moves of `ringmill cluster rebalance` and `drain`, and of automatic rebalancing |
//! | `tagged` | the framing of records and messages |

mod clocks;
mod cluster;
mod controller;
mod decisions;
mod error;
mod handle;
mod membership;
mod messages;
pub mod metadata;
mod network;
pub mod planner;
mod quorum;
mod requests;
mod tagged;
#[cfg(all(test, debug_assertions))]
mod tests;
mod topic_names;

pub use clocks::watch_clock;
pub use cluster::{
    AuthenticatedPeer, Authenticator, Authorization, Cluster, ClusterConfig, ControllerSecurity,
    Timeouts,
};
pub use decisions::{
    bucket::backup_of, recovery::accept_loss_command, topics::MAX_PARTITIONS_PER_REQUEST,
};
pub use error::ControllerError;
pub use handle::{ControllerHandle, Requests};
pub use membership::{Lease, Registration, run_member};
pub use quorum::{inspection::StoredMetadata, recovery::recover_quorum};
pub use requests::*;
pub use topic_names::*;

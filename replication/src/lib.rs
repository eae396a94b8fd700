//! Internal to Ringmill: the replicas of partitions. Followers fetch, the leader tracks the ISR and
//! the high watermark, and logs are reconciled by leader epoch.
//!
//! It names no topic, and knows the controller only by its images and its handle. Each module uses
//! only those below it.
//!
//! | Module | Holds |
//! |---|---|
//! | `fetch_session` | the leader's end of a follower's fetch session |
//! | `manager` | one shard's replicas: opening, moving, deleting, taking offline and repairing their logs |
//! | `tiering` | the tasks with which replicas write to the bucket, and catch up from it |
//! | `repair_fetch` | the fetches that get a damaged range from other replicas |
//! | `replica` | one [`Replica`] with its log and its role, and the fetchers that fill followers |
//! | `leader` | what a leader knows of its followers, and what follows from it; no I/O |
//! | `update` | one partition's part of a reply to another broker's fetch |
//! | `controller_queue` | what replicas have yet to tell the controller |
//! | `checkpoint` | the file that carries high watermarks over a restart |
//! | `config` | settings |

mod checkpoint;
mod config;
mod controller_queue;
mod fetch_session;
mod leader;
mod manager;
mod repair_fetch;
mod replica;
mod tiering;
mod update;

pub use checkpoint::{HIGH_WATERMARK_FILE, HighWatermark, HighWatermarkCheckpoint};
pub use config::{FetchLimits, Policy, RemoteTier, ReplicaConfig};
pub use fetch_session::FollowerFetchSession;
pub use leader::{FollowerLag, FollowerState};
pub use manager::{CopyState, DirMoves, LastRun, Moves, ReplicaManager};
pub use repair_fetch::REPAIR_TAG;
pub use replica::{
    Accepted, Acknowledgement, Acknowledgements, CLEAN_END_TAG, FetchPosition, LeaderTenure,
    MirrorChanges, MirrorLeader, Misdirected, ProduceTicket, Replica, Unacknowledged,
    error_for_read, error_for_unavailable,
};
pub use tiering::UploadStatus;
pub use update::{PartitionUpdate, TIERED_TAG, TieredOffsets};

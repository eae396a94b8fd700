//! What the logs of one store share, part by part. No part knows what a log is.

mod activity;
mod backlog;
mod cache;
mod damage;
mod files;
mod health;
mod idle;
mod open_logs;
mod queue;
mod space;

pub use activity::Activity;
pub use backlog::RecoveryBacklog;
pub use cache::{Cache, CacheOwner};
pub use damage::DamageReports;
pub use files::{OpenSegment, OpenSegments};
pub use health::{Health, TaskSignal};
pub use idle::IdleDetector;
pub use open_logs::OpenLogs;
pub use queue::WorkQueue;
pub use space::{DiskSpace, FREEING_BYTES, SpacePriority};

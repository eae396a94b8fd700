//! The real storage code on the simulated disk.

#![cfg(debug_assertions)]

mod abort_checksums;
mod bad_sectors;
mod cache;
mod compaction;
mod crashes;
mod damage;
mod formats;
mod logs;
mod moves;
mod pending_dirs;
mod quarantine;
mod repair;
mod replication;
mod retention;
mod rig;
mod shard_checkpoint;
mod transactions;

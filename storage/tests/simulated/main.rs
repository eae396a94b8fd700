//! The real storage code on the simulated disk.

mod compaction;
mod crashes;
mod damage;
mod formats;
mod logs;
mod replication;
mod retention;
mod rig;
mod transactions;

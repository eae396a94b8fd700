//! The real storage code on the simulated disk.

mod crashes;
mod damage;
mod formats;
mod logs;
mod replication;
mod rig;

//! Internal to Ringmill: the coordinators' state machines. They do no I/O and read no clock.
//!
//! One [`StateMachine`] serves one partition of an internal topic. A request changes its state at once
//! and leaves [`Record`]s, which the host appends to that partition. The host holds each reply back
//! until all that was appended before it has committed. If an append fails, or the partition gets
//! another leader, it drops the machine, and the next is built by replaying the log.

mod codec;
pub mod group;
mod machine;
mod pattern;
pub mod share;
#[cfg(test)]
mod test_host;
pub mod transaction;

pub use machine::{Context, MemoryGrowth, Record, StateMachine, Topics, partition_for};
pub use pattern::NamePattern;

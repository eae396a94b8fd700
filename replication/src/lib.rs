//! Internal to Ringmill: the controller and its metadata log.
//!
//! The [`controller`] turns requests into records, the quorum commits them to a Raft log, and
//! replaying them gives the [`metadata::Image`] that every shard reads.

pub mod controller;
mod error;
pub mod metadata;
mod quorum;
mod tagged;
#[cfg(test)]
mod tests;

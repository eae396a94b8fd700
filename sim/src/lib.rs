//! Internal to Ringmill: the whole-cluster simulator and the history checker.

pub mod history;
pub mod simulation;

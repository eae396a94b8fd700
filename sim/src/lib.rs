//! Internal to Ringmill: the whole-cluster simulator and the history checker.

pub mod history;
// The simulated runtime and the hooks in the broker exist only with debug assertions.
#[cfg(debug_assertions)]
pub mod simulation;

//! Our own client, the perf tests and the comparison, each against a real `ringmill serve`.

#[path = "../commands/mod.rs"]
mod commands;
mod comparison;
mod library;
mod perf_tests;
mod portable;
#[allow(dead_code, unused_imports, reason = "the broker's tests use the rest")]
#[path = "../broker/rig/mod.rs"]
mod rig;
mod security;

//! Our own client, the perf tests and the comparison, each against a real `ringmill serve`.

mod commands;
mod comparison;
mod library;
mod perf_tests;
mod portable;
mod security;

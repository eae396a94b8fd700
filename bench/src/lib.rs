//! Internal to Ringmill: perf tests and the comparison with Apache Kafka.
//!
//! `docs/guides/benchmarking.md` has the commands, and `docs/internals/benchmarks.md` the method.

pub mod compare;
mod load;
pub mod perf_test;
pub mod tiering;

use std::process::ExitCode;

/// How every command here ends: an error is one message and a non-zero exit.
pub fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

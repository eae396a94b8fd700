//! `ringmill-sim`: runs whole clusters under faults, each from one seed.

#[cfg(debug_assertions)]
mod command;

use std::process::ExitCode;

#[cfg(debug_assertions)]
fn main() -> ExitCode {
    command::main()
}

#[cfg(not(debug_assertions))]
fn main() -> ExitCode {
    eprintln!("error: a release build has no simulator; build it with --profile sim");
    ExitCode::from(2)
}

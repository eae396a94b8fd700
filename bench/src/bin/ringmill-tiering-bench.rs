use std::process::ExitCode;

use clap::Parser;
use ringmill_bench::tiering::{Options, run};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    ringmill_bench::exit_code(run(&Options::parse()))
}

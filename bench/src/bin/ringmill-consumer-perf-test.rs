use std::{io, process::ExitCode};

use clap::Parser;
use ringmill_bench::perf_test::consumer::{Options, run};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    ringmill_bench::exit_code(run(&Options::parse(), &mut io::stdout()))
}

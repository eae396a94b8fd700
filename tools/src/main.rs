//! The `ringmill` command.

mod serve;

use std::{io::IsTerminal, process::ExitCode};

use clap::Parser;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Kafka-compatible message broker, thread-per-core on io_uring.
#[derive(Parser)]
#[command(name = "ringmill", version)]
enum Command {
    /// Run a broker until SIGTERM or Ctrl-C
    Serve(serve::Arguments),
}

fn main() -> ExitCode {
    let Command::Serve(arguments) = Command::parse();
    let Err(error) = start_logging().and_then(|()| serve::run(arguments));
    report(&error);
    ExitCode::FAILURE
}

fn report(error: &anyhow::Error) {
    eprintln!("ringmill: {error:#}");
}

fn start_logging() -> anyhow::Result<()> {
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .with_env_var("RINGMILL_LOG")
        .from_env()
        .map_err(|error| anyhow::anyhow!("RINGMILL_LOG is not a log filter: {error}"))?
        // glommio logs what it probes for, and what it then does without, as errors.
        .add_directive("glommio=off".parse()?);
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    Ok(())
}

//! The `ringmill` command.

mod dev_cluster;
mod serve;

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
};

use clap::Parser;
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Kafka-compatible message broker, thread-per-core on io_uring.
#[derive(Parser)]
#[command(name = "ringmill", version)]
enum Command {
    /// Run a broker until SIGTERM or Ctrl-C
    Serve(serve::Arguments),
    /// Run a cluster on this machine until Ctrl-C, to try things out
    DevCluster(dev_cluster::Arguments),
}

fn main() -> ExitCode {
    let command = Command::parse();
    let outcome = start_logging().and_then(|()| match command {
        Command::Serve(arguments) => serve::run(arguments).map(|never| match never {}),
        Command::DevCluster(arguments) => dev_cluster::run(arguments),
    });
    outcome.inspect_err(report).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn report(error: &anyhow::Error) {
    let _ = writeln!(std::io::stderr(), "ringmill: {error:#}");
}

fn start_logging() -> anyhow::Result<()> {
    let wanted = std::env::var("RINGMILL_LOG").unwrap_or_default();
    // A word that is no level names a module, and on its own would silence all others.
    // glommio logs what it probes for, and what it then does without, as errors.
    let filter = EnvFilter::builder()
        .parse(format!("info,{wanted},glommio=off"))
        .map_err(|error| anyhow::anyhow!("RINGMILL_LOG is not a log filter: {error}"))?;
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        // It would report a failed write to stderr on stderr, and panic.
        .log_internal_errors(false)
        .init();
    Ok(())
}

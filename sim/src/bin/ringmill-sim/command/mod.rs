//! The arguments, and the run of a single seed.

mod sweep;

use std::{
    io::{self, Write},
    num::NonZero,
    ops::Range,
    process::ExitCode,
};

use anyhow::{Context, ensure};
use clap::{
    ArgGroup, Args, Parser, ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};
use ringmill_core::planted::{self, Bug};
use ringmill_sim::simulation::{self, Failure, Fault};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs Ringmill's brokers and clients on simulated machines, injects faults, and checks that
/// nothing acknowledged is lost. Exits with 1 if a seed fails.
#[derive(Parser)]
#[command(group(ArgGroup::new("which").required(true)))]
struct Arguments {
    /// Runs the seeds from A up to, and without, B
    #[arg(long, group = "which", value_name = "A..B", value_parser = parse_range)]
    seeds: Option<Range<u64>>,

    /// Runs one seed, and ends with its trace hash
    #[arg(long, group = "which", value_name = "N")]
    seed: Option<u64>,

    /// Prints each fault, each line of the brokers' logs and each event of the history
    #[arg(long, conflicts_with = "seeds")]
    trace: bool,

    /// How many seeds run at a time [default: the number of CPUs]
    #[arg(long, conflicts_with = "seed", value_name = "N")]
    jobs: Option<NonZero<usize>>,

    #[command(flatten)]
    setup: Setup,

    /// Prints one line of JSON for each seed, and nothing else
    #[arg(long, hide = true, requires = "seeds")]
    worker: bool,
}

/// What a replay needs besides the seed.
#[derive(Args)]
struct Setup {
    /// Injects only these faults [default: each seed picks some]
    #[arg(long, value_name = "FAULT,...", value_delimiter = ',')]
    faults: Vec<Fault>,

    /// Switches a known bug on, to see it caught
    #[arg(long, value_name = "BUG", value_parser = bug_parser())]
    plant: Option<Bug>,
}

impl Setup {
    fn flags(&self) -> Vec<String> {
        let names = self.faults.iter().filter_map(Fault::to_possible_value);
        let names = Vec::from_iter(names.map(|it| it.get_name().to_owned())).join(",");
        let faults = (!names.is_empty()).then(|| ["--faults".to_owned(), names]);
        let plant = self.plant.map(|bug| ["--plant".to_owned(), bug.name().to_owned()]);
        faults.into_iter().chain(plant).flatten().collect()
    }
}

fn parse_range(text: &str) -> anyhow::Result<Range<u64>> {
    let (start, end) = text.split_once("..").context("write a range such as 0..200")?;
    let range = start.parse()?..end.parse()?;
    ensure!(!range.is_empty(), "the range is empty");
    Ok(range)
}

fn bug_parser() -> impl TypedValueParser<Value = Bug> {
    let names = PossibleValuesParser::new(Bug::ALL.iter().map(|bug| bug.name()));
    names.map(|name| *Bug::ALL.iter().find(|bug| bug.name() == name).expect("it is listed"))
}

pub fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Says whether all seeds passed.
fn run(Arguments { seeds, seed, trace, jobs, setup, worker }: Arguments) -> anyhow::Result<bool> {
    ensure!(planted::plant(setup.plant), "this build has no bugs to plant; use --profile sim");
    match (seed, seeds) {
        (Some(seed), _) => {
            let report = simulation::run(seed, &setup.faults, trace);
            let verdict = match &report.failure {
                Some(failure) => describe_failure(seed, failure, &setup),
                None => format!(
                    "seed {seed} passed: {} records acknowledged in {:.1?} of simulated time",
                    report.acknowledged_records, report.simulated
                ),
            };
            // Its reader may have had enough.
            _ = writeln!(io::stdout(), "{verdict}\ntrace hash {:016x}", report.trace_hash);
            Ok(report.failure.is_none())
        }
        (None, Some(seeds)) if worker => {
            for seed in seeds {
                println!(
                    "{}",
                    serde_json::to_string(&simulation::run(seed, &setup.faults, false))?
                );
            }
            Ok(true)
        }
        (None, seeds) => {
            let jobs = jobs.map_or_else(std::thread::available_parallelism, Ok)?;
            sweep::run(seeds.expect("one of the two is required"), jobs.get(), &setup)
        }
    }
}

fn describe_failure(seed: u64, Failure(reason): &Failure, setup: &Setup) -> String {
    let program = std::env::args().next().unwrap_or_else(|| "ringmill-sim".to_owned());
    let flags = String::from_iter(setup.flags().iter().map(|flag| format!(" {flag}")));
    format!(
        "seed {seed} FAILED: {reason}\n  replay it with: {program} --seed {seed} --trace{flags}"
    )
}

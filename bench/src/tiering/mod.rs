//! What tiered storage costs and saves, against MinIO on this machine. Each figure stands beside
//! the same without tiering.

mod history;
mod produce;
mod rig;
mod segments;

use std::{path::PathBuf, process::Command};

use anyhow::ensure;
use clap::{Parser, ValueEnum};
use ringmill_launcher::Minio;
use tempfile::TempDir;

use self::rig::Rig;
use crate::load::Clients;

const MIB: f64 = (1 << 20) as f64;

/// Measures tiered storage.
#[derive(Parser)]
#[command(name = "ringmill-tiering-bench", version)]
pub struct Options {
    /// Cargo's target directory, with a release build, MinIO, and room for the data.
    #[arg(long, value_name = "DIR", default_value = "target")]
    target: PathBuf,
    /// What to measure.
    #[arg(long, value_delimiter = ',', default_value = "produce,produce-apart,history,segments")]
    parts: Vec<Part>,
    /// How long each trial of `produce` lasts.
    #[arg(long, default_value_t = 12)]
    seconds: u64,
    /// The size of the partition that `history` reads and moves, in GB.
    #[arg(long, default_value_t = 10.0)]
    gigabytes: f64,
    /// How many remote segments `segments` makes.
    #[arg(long, default_value_t = 100_000)]
    segments: i64,
    /// Only reads the segments of this bucket, and prints the MiB a second.
    #[arg(long, hide = true, value_name = "URL")]
    plain_gets: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Produce,
    /// The same, with MinIO in memory and on idle CPUs, which is nearer to a store elsewhere.
    ProduceApart,
    History,
    Segments,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    if let Some(url) = &options.plain_gets {
        return history::plain_gets(url);
    }
    let target = options.target.canonicalize()?;
    std::fs::create_dir_all(target.join("tmp"))?;
    for part in &options.parts {
        let dir = TempDir::new_in(target.join("tmp"))?;
        let is_apart = matches!(part, Part::ProduceApart);
        let minio_dir = TempDir::new_in(if is_apart { "/dev/shm".as_ref() } else { dir.path() })?;
        let minio = Minio::start(&target, minio_dir.path())?;
        if is_apart {
            minio.deprioritize()?;
        }
        println!("== {}", part.to_possible_value().expect("none is skipped").get_name());
        let program = Command::new(target.join("release/ringmill"));
        ensure!(target.join("release/ringmill").exists(), "build it: cargo build --release");
        Clients::run(None, async |clients| {
            let rig = Rig { clients, program, dir: dir.path(), minio };
            match part {
                Part::Produce | Part::ProduceApart => produce::run(&rig, options.seconds).await,
                Part::History => history::run(&rig, (options.gigabytes * 1e9) as u64).await,
                Part::Segments => segments::run(&rig, options.segments).await,
            }
        })?;
    }
    Ok(())
}

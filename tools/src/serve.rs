//! `ringmill serve`: gives each shard a pinned thread, and ends the process when one returns.

use std::{convert::Infallible, path::PathBuf, process, thread};

use anyhow::Context;
use ringmill_broker::{
    node::{self, Seed},
    settings::Settings,
};
use ringmill_core::runtime::{
    host::{self, Host},
    native,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Settings under Kafka's names. Without any: 127.0.0.1:9092, data in ./ringmill-data
    #[arg(value_name = "SERVER.PROPERTIES")]
    file: Option<PathBuf>,

    /// A setting that wins over the file's. May be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl Arguments {
    /// Also gives the notices about keys that have no effect.
    pub fn load(&self) -> anyhow::Result<(Settings, Vec<String>)> {
        let read = |path| std::fs::read(path).with_context(|| format!("cannot read {path:?}"));
        let file = self.file.as_ref().map(read).transpose()?;
        Ok(Settings::load(file.as_deref(), &self.overrides)?)
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<Infallible> {
    let (settings, mut notices) = arguments.load()?;
    notices.extend(native::Backend::chosen()?.notice());
    notices.iter().for_each(|notice| tracing::warn!("{notice}"));

    let spin_before_park = settings.spin_before_park;
    let seeds = node::seeds(settings, Host::probe()?)?;
    let (stop, stopped) = flume::bounded(1);
    host::on_stop_signal(move || _ = stop.try_send(()))?;
    abort_on_panic();

    let mut cpus = native::allowed_cpus()?.into_iter();
    for (index, seed) in seeds.into_iter().enumerate() {
        let (options, stopped) =
            (native::Options { cpu: cpus.next(), spin_before_park }, stopped.clone());
        thread::Builder::new()
            .name(format!("shard-{index}"))
            .spawn(move || run_shard(seed, options, stopped))
            .context("cannot start a shard's thread")?;
    }
    loop {
        thread::park();
    }
}

fn run_shard(seed: Seed, options: native::Options, stopped: flume::Receiver<()>) -> ! {
    let stop = async { _ = stopped.recv_async().await };
    // The exit is inside the executor, because glommio panics if it is dropped with I/O under way.
    let Err(error) = native::run(options, async |runtime, network| -> Infallible {
        exit(seed.run(runtime, network, stop).await.map_err(Into::into))
    });
    exit(Err(error.into()))
}

fn exit(outcome: anyhow::Result<()>) -> ! {
    // Held for good, so that when all shards fail alike only one says so.
    let _stderr = std::io::stderr().lock();
    process::exit(crate::failure::conclude(outcome).into())
}

/// A broker that has lost a shard must not go on serving, whichever profile it was built with.
fn abort_on_panic() {
    let describe = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        describe(panic);
        process::abort();
    }));
}

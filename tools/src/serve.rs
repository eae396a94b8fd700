//! `ringmill serve`: gives each shard a thread, and ends the process when one returns.

use std::{
    convert::Infallible, env, os::unix::process::CommandExt, path::PathBuf, process, rc::Rc,
    thread, time::Duration,
};

use anyhow::Context;
use ringmill_broker::node::{self, NodeError, Phase, ShardBuilder};
use ringmill_config::{Settings, Sources};
use ringmill_controller::ControllerError;
use ringmill_core::runtime::{
    Priority, Runtime,
    host::{self, Host},
    mounts, native,
};
use ringmill_remote::{CloudStore, RemoteStore};
use sd_notify::NotifyState;

use crate::{
    bucket,
    failure::{self, Exit},
    logging,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Settings under Kafka's names. Without any: 127.0.0.1:9092, data in ./ringmill-data
    #[arg(value_name = "SERVER.PROPERTIES")]
    file: Option<PathBuf>,

    /// A setting that wins over the file's and those in KAFKA_* variables. May be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl Arguments {
    /// Also gives the notices about keys that have no effect.
    pub fn load(&self) -> anyhow::Result<(Settings, Vec<String>)> {
        let read = |path| std::fs::read(path).with_context(|| format!("cannot read {path:?}"));
        let file = self.file.as_ref().map(read).transpose()?;
        Ok(Settings::load_from(&Sources::of_process(file.as_deref(), &self.overrides))?)
    }
}

pub fn run(arguments: Arguments) -> ! {
    let Err(error) = start(arguments);
    exit(Err(error))
}

fn start(arguments: Arguments) -> anyhow::Result<Infallible> {
    let (mut settings, mut notices) = arguments.load()?;
    if let Some(dir) = settings.storage.dirs().find(|dir| mounts::is_in_private_tmp(dir)) {
        anyhow::bail!(
            "the log directory {dir:?} is in this service's PrivateTmp, which systemd deletes at \
             each stop; set log.dirs to another directory, such as /var/lib/ringmill"
        );
    }
    let remote_dir = settings.tiering.as_ref().and_then(|it| it.url.directory());
    if let Some(dir) = remote_dir.filter(|dir| mounts::is_in_private_tmp(dir)) {
        anyhow::bail!(
            "the bucket {dir:?} is in this service's PrivateTmp, which systemd deletes at each \
             stop; set ringmill.remote.url to another directory"
        );
    }
    notices.extend(native::Backend::chosen()?.notice());
    notices.iter().for_each(|notice| tracing::warn!("{notice}"));

    let spin_before_park = settings.spin_before_park;
    let host = Host::probe()?;
    settings.fill_advertised_hosts(&host.name, || {
        canonical_name(&host.name).unwrap_or(host.name.clone())
    });
    let tiering = settings.tiering.clone();
    let builders = node::shard_builders(settings, host)?;
    let (stop, stopped) = flume::bounded(1);
    host::on_stop_signal_or_hangup(move || _ = stop.try_send(()))?;
    abort_on_panic();
    // On this thread, so that the store's may use every CPU.
    let store = tiering.map(|it| bucket::open(&it, builders.len().div_ceil(2))).transpose()?;

    let (restart, restarts) = flume::bounded(1);
    // With CPUs to spare, other processes would choose the same ones, and the kernel knows better.
    let cpus = Some(native::allowed_cpus()?).filter(|cpus| cpus.len() == builders.len());
    let mut cpus = cpus.into_iter().flatten();
    for (index, builder) in builders.into_iter().enumerate() {
        let options = native::Options { cpu: cpus.next(), spin_before_park };
        let (store, stopped, restart) = (store.clone(), stopped.clone(), restart.clone());
        thread::Builder::new()
            .name(format!("shard-{index}"))
            .spawn(move || run_shard(builder, options, store, stopped, restart))
            .context("cannot start a shard's thread")?;
    }
    // On this thread, since the new program would inherit a shard's single CPU.
    restarts.recv()?;
    tracing::warn!("{}", ControllerError::MustRestart);
    let mut arguments = env::args_os();
    let mut command = process::Command::new(env::current_exe()?);
    let error = command.arg0(arguments.next().unwrap_or_default()).args(arguments).exec();
    Err(error).context("cannot start again")
}

/// The name of the host's first address, as Java finds it.
fn canonical_name(host: &str) -> Option<String> {
    let address = dns_lookup::lookup_host(host).ok()?.min_by_key(std::net::IpAddr::is_ipv6)?;
    dns_lookup::lookup_addr(&address).ok()
}

fn run_shard(
    builder: ShardBuilder,
    options: native::Options,
    store: Option<CloudStore>,
    stopped: flume::Receiver<()>,
    restart: flume::Sender<()>,
) -> ! {
    let stop = Box::pin(async move { _ = stopped.recv_async().await });
    // The exit is inside the executor, which would otherwise wait for a disk that may have failed.
    let Err(error) = native::run(options, async |runtime, network| -> Infallible {
        runtime.spawn(Priority::Background, return_free_memory(runtime.clone()));
        let store = store.map(|it| Rc::new(it) as Rc<dyn RemoteStore>);
        match builder.observed_by(tell_systemd).run(runtime, network, store, stop).await {
            Err(NodeError::Controller(ControllerError::MustRestart)) => {
                _ = restart.send(());
                loop {
                    thread::park();
                }
            }
            outcome => exit(outcome.map_err(Into::into)),
        }
    });
    exit(Err(error.into()))
}

/// The allocator does so only while it is in use, so an idle broker would stay at its peak.
async fn return_free_memory(runtime: Runtime) {
    loop {
        runtime.sleep(Duration::from_secs(5)).await;
        mimalloc::collect(false);
    }
}

fn exit(outcome: anyhow::Result<()>) -> ! {
    // Held for good, so that when all shards fail alike only one says so.
    let _stderr = std::io::stderr().lock();
    match outcome {
        Err(error) if logging::is_json() => {
            failure::lines(&error).iter().for_each(|line| tracing::error!("{line}"));
            process::exit(Exit::Failed as i32)
        }
        outcome => process::exit(failure::conclude(outcome).into()),
    }
}

/// Does nothing unless the process was started as a service that notifies.
fn tell_systemd(phase: Phase) {
    let status = phase.to_string();
    let mut states = vec![NotifyState::Status(&status)];
    match phase {
        Phase::Serving => states.push(NotifyState::Ready),
        Phase::Stopping => states.push(NotifyState::Stopping),
        Phase::Joining | Phase::Recovering => {}
    }
    if let Err(error) = sd_notify::notify(&states) {
        tracing::warn!("cannot notify the service manager at NOTIFY_SOCKET: {error}");
    }
}

/// A broker that has lost a shard must not go on serving, whichever profile it was built with.
fn abort_on_panic() {
    let describe = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if logging::is_json() {
            tracing::error!("{panic}")
        } else {
            describe(panic)
        }
        process::abort();
    }));
}

//! `ringmill dev-cluster`: a cluster on this machine, as child processes.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
};

use anyhow::{Context, bail, ensure};
use ringmill_core::runtime::host;
use rustix::process::{Pid, Signal, kill_process};

/// Further brokers are no controllers.
const MAX_VOTERS: u16 = 3;
const READY: &str = "ready on ";

#[derive(clap::Args)]
pub struct Arguments {
    /// How many brokers to run. The first three are controllers too
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=32))]
    brokers: u16,

    /// The first broker's port on 127.0.0.1. The others count up from it
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..=65_000))]
    port: u16,

    /// The first controller's port, likewise
    #[arg(long, default_value_t = 19_092, value_parser = clap::value_parser!(u16).range(1..=65_000))]
    controller_port: u16,

    /// Holds each node's settings and data, which the next run takes up again
    #[arg(long, default_value = "ringmill-cluster")]
    dir: PathBuf,

    /// A setting for every node. May be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

enum Event {
    Ready,
    Ended(u16),
    Stop,
}

/// Stopped when dropped.
struct Nodes(Vec<(u16, Child)>);

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let next = arguments.dir.join(format!("node-{}", arguments.brokers + 1));
    ensure!(
        !next.exists(),
        "{:?} holds a larger cluster; raise --brokers, or give another --dir",
        arguments.dir
    );
    let (events, inbox) = flume::unbounded();
    let signals = events.clone();
    host::on_stop_signal_or_hangup(move || _ = signals.send(Event::Stop))?;
    let mut nodes = Nodes(Vec::new());
    for id in 1..=arguments.brokers {
        nodes.0.push((id, spawn(&arguments, id, events.clone())?));
    }

    let mut starting = arguments.brokers;
    for event in inbox {
        match event {
            Event::Ready => {
                starting -= 1;
                if starting == 0 {
                    announce(&arguments, &nodes);
                }
            }
            // It may have been killed to see what happens, so the others go on.
            Event::Ended(id) => {
                let index = nodes.0.iter().position(|(node, _)| *node == id).expect("it ends once");
                let status = nodes.0.remove(index).1.wait()?;
                ensure!(starting == 0 || status.success(), "node {id} did not start");
                if !status.success() {
                    let file = settings_path(&arguments.dir, id);
                    tracing::warn!(
                        "node {id} has ended ({status}); `ringmill serve {file:?}` starts it again"
                    );
                }
                if nodes.0.is_empty() {
                    ensure!(status.success(), "all nodes have ended");
                    break;
                }
            }
            Event::Stop => break,
        }
    }
    nodes.stop()
}

fn spawn(arguments: &Arguments, id: u16, events: flume::Sender<Event>) -> anyhow::Result<Child> {
    let path = settings_path(&arguments.dir, id);
    write_settings(arguments, id, &path).with_context(|| format!("cannot write {path:?}"))?;
    let mut command = Command::new(std::env::current_exe()?);
    // Readiness is read from the log, whatever filter the user has.
    let filter = std::env::var("RINGMILL_LOG").unwrap_or_default() + ",ringmill_broker::node=info";
    command.arg("serve").arg(path).env("RINGMILL_LOG", filter);
    // They would give all nodes one id, port or directory.
    for (name, _) in std::env::vars_os().filter(|it| it.0.as_encoded_bytes().starts_with(b"KAFKA_"))
    {
        command.env_remove(name);
    }
    let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let log = BufReader::new(child.stderr.take().expect("it is piped"));
    thread::spawn(move || {
        let mut is_ready = false;
        for line in log.lines().map_while(Result::ok) {
            _ = writeln!(std::io::stderr(), "[node {id}] {line}");
            if line.contains(READY) && !std::mem::replace(&mut is_ready, true) {
                _ = events.send(Event::Ready);
            }
        }
        _ = events.send(Event::Ended(id));
    });
    Ok(child)
}

fn settings_path(dir: &Path, id: u16) -> PathBuf {
    dir.join(format!("node-{id}.properties"))
}

fn write_settings(arguments: &Arguments, id: u16, path: &Path) -> anyhow::Result<()> {
    let Arguments { brokers, port, controller_port, dir, overrides } = arguments;
    let address = |first: u16, id: u16| format!("127.0.0.1:{}", first + id - 1);
    let copies = MAX_VOTERS.min(*brokers);
    let voters = (1..=copies).map(|id| format!("{id}@{}", address(*controller_port, id)));
    let (mut roles, mut listeners) =
        ("broker".to_owned(), format!("PLAINTEXT://{}", address(*port, id)));
    if id <= copies {
        roles += ",controller";
        listeners += &format!(",CONTROLLER://{}", address(*controller_port, id));
    }
    let data = std::path::absolute(dir.join(format!("node-{id}")))?;
    let settings = [
        ("process.roles", roles),
        ("node.id", id.to_string()),
        ("listeners", listeners),
        ("controller.listener.names", "CONTROLLER".to_owned()),
        ("controller.quorum.voters", Vec::from_iter(voters).join(",")),
        ("controller.quorum.auto.join.enable", "true".to_owned()),
        ("log.dirs", data.to_str().context("its path is not UTF-8")?.to_owned()),
        ("default.replication.factor", copies.to_string()),
        ("min.insync.replicas", (copies - 1).max(1).to_string()),
        // Each would otherwise take a quarter of the machine's memory.
        ("ringmill.cache.bytes", (256 << 20).to_string()),
    ];
    fs::create_dir_all(dir)?;
    let mut writer = java_properties::PropertiesWriter::new(fs::File::create(path)?);
    settings.iter().try_for_each(|(key, value)| writer.write(key, value))?;
    for pair in overrides {
        let Some((key, value)) = pair.split_once('=') else {
            bail!("{pair:?}: write an override as key=value");
        };
        writer.write(key.trim(), value)?;
    }
    Ok(writer.finish()?)
}

fn announce(arguments: &Arguments, nodes: &Nodes) {
    let address = |id: u16| format!("127.0.0.1:{}", arguments.port + id - 1);
    for (id, child) in &nodes.0 {
        tracing::info!("node {id} is process {}, on {}", child.id(), address(*id));
    }
    let addresses = Vec::from_iter((1..=arguments.brokers).map(address)).join(",");
    tracing::info!("the cluster is up: bootstrap.servers={addresses}; Ctrl-C stops it");
}

impl Nodes {
    fn stop(&mut self) -> anyhow::Result<()> {
        // None has been waited for, so each id is still that child's.
        self.0.iter().for_each(|(_, child)| _ = kill_process(Pid::from_child(child), Signal::TERM));
        let ends = Vec::from_iter(self.0.drain(..).map(|(id, mut child)| (id, child.wait())));
        for (id, status) in ends {
            let status = status?;
            ensure!(status.success(), "node {id} ended with {status}");
        }
        Ok(())
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        _ = self.stop();
    }
}

//! What the commands that talk to a cluster share: their flags, a connection, and Ctrl-C.

mod permissions;

use std::{convert::Infallible, path::PathBuf, process, rc::Rc};

use ringmill_client::{Admin, Consumer, Error, Producer, ShareConsumer, admin::TopicDescription};
use ringmill_core::runtime::{
    Network, Runtime, host,
    native::{self, Options},
};

use crate::{
    failure::{self, Exit},
    output::Output,
    properties::{Kind, Properties},
    values,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Brokers to start from, with commas between [default: localhost:9092]
    #[arg(long, global = true, value_name = "HOST:PORT", env = "RINGMILL_BOOTSTRAP_SERVER")]
    bootstrap_server: Option<String>,

    /// A file of Kafka's client properties. One file serves all commands
    #[arg(long, global = true, value_name = "FILE", env = "RINGMILL_COMMAND_CONFIG")]
    command_config: Option<PathBuf>,

    /// A client property that wins over the file's. May be repeated
    #[arg(long, global = true, value_name = "KEY=VALUE", value_parser = values::setting)]
    command_property: Vec<(String, String)>,
}

/// A family of commands, such as `topic`.
#[derive(clap::Args)]
pub struct Family<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub struct Session {
    pub admin: Admin,
    pub properties: Properties,
    pub runtime: Runtime,
    pub network: Rc<dyn Network>,
}

impl<C: clap::Subcommand> Family<C> {
    pub fn run(
        self,
        command: impl AsyncFnOnce(C, &Session, Output) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.connection.run(async |session| command(self.command, &session, self.output).await)
    }
}

impl Connection {
    /// Connects, runs `command`, and ends the process.
    pub fn run(
        &self,
        command: impl AsyncFnOnce(Session) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.run_as(Kind::Admin, command)
    }

    /// For a command that goes on to make another kind of client.
    pub fn run_as(
        &self,
        kind: Kind,
        command: impl AsyncFnOnce(Session) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut properties =
            Properties::load(self.command_config.as_deref(), &self.command_property)?;
        properties.set_from_flag("bootstrap.servers", self.bootstrap_server.as_ref());
        // The exit is inside the executor, which must not be dropped with I/O under way.
        let ended: Infallible = native::run(Options::default(), async |runtime, network| {
            let whole =
                async { command(Session::open(kind, properties, runtime, network).await?).await };
            process::exit(failure::conclude(whole.await).into())
        })?;
        match ended {}
    }
}

impl Session {
    async fn open(
        kind: Kind,
        properties: Properties,
        runtime: Runtime,
        network: Rc<dyn Network>,
    ) -> anyhow::Result<Session> {
        let admin = match Admin::connect(&runtime, &network, &properties.config(Kind::Admin)).await
        {
            Err(ref error @ Error::Connection { ref reason, .. }) => {
                let advice = match was_closed_by_peer(reason) {
                    true => "the listener may need SASL or TLS, so check security.protocol",
                    false => "is a broker running? --bootstrap-server names another",
                };
                return Err(Exit::Unreachable.because(format!("cannot reach {error}; {advice}")));
            }
            // That client has these faults too, and names its own with them.
            Err(error @ Error::Config { .. }) => {
                let config = properties.config(kind);
                let all = match kind {
                    Kind::Admin => None,
                    Kind::Producer => Producer::connect(&runtime, &network, &config).await.err(),
                    Kind::Consumer => Consumer::connect(&runtime, &network, &config).await.err(),
                    Kind::ShareConsumer => {
                        ShareConsumer::connect(&runtime, &network, &config).await.err()
                    }
                };
                return Err(all
                    .filter(|it| matches!(it, Error::Config { .. }))
                    .unwrap_or(error)
                    .into());
            }
            admin => admin?,
        };
        Ok(Session { admin, properties, runtime, network })
    }

    /// Every one if no names are given.
    pub async fn topics(&self, names: &[String]) -> anyhow::Result<Vec<TopicDescription>> {
        match names {
            [] => self.every_topic().await,
            names => Ok(self.admin.describe_topics(names).await?),
        }
    }
}

/// Whether a connection was established first. The client gives the cause only as text.
fn was_closed_by_peer(reason: &str) -> bool {
    let signs = ["closed", "reset by peer", "Broken pipe", "unexpected end of file"];
    signs.iter().any(|sign| reason.contains(sign))
}

/// Ctrl-C or SIGTERM, for a command that has to clean up. A second one ends the process at once.
pub struct Interrupt(flume::Receiver<()>);

impl Interrupt {
    pub fn listen() -> std::io::Result<Interrupt> {
        let (sender, receiver) = flume::bounded(0);
        let mut sender = Some(sender);
        host::on_stop_signal(move || {
            if sender.take().is_none() {
                process::exit(Exit::Interrupted as i32);
            }
        })?;
        Ok(Interrupt(receiver))
    }

    /// The outcome of `work`, or `None` once the signal has come.
    pub async fn unless<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let signal = async { self.0.recv_async().await.ok().and(None) };
        futures_lite::future::or(signal, async { Some(work.await) }).await
    }
}

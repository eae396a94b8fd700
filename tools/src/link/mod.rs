//! `ringmill link`.

mod describe;
mod outcomes;

use std::{
    cell::Cell,
    path::{Path, PathBuf},
    time::Duration,
};

use kafka_protocol::ResponseError;
use ringmill_client::Error;
use ringmill_core::runtime::LocalBoxFuture;
use ringmill_link::{
    messages::{Action, Edit, Failure, Properties as SourceProperties, TopicsReport},
    operator::{Operator, Promotion},
};
use ringmill_net::{keys::SECURITY_PROTOCOL, properties::Protocol, tls};
use serde_json::json;

use crate::{
    failure::Exit,
    output::{Output, counted, note},
    properties::Properties,
    session::Session,
};

/// A broker may be waiting for several of the source's, or be creating thousands of topics.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// For the commands without `--timeout`.
const TIMEOUT: Duration = Duration::from_secs(15);
/// A wait is reported this often at most, however its wording changes.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start to mirror another cluster's topics and groups, with the same offsets
    #[command(after_help = "Examples:
  ringmill link create --link kafka --source kafka1:9092
  ringmill link create --link dr --source east1:9093 --source-config east.properties --topics 'orders.*'")]
    Create {
        #[command(flatten)]
        link: Name,

        /// Brokers of the cluster to copy from, with commas between
        #[arg(long, value_name = "HOST:PORT")]
        source: String,

        #[command(flatten)]
        settings: Settings,

        /// Keep a copy of the source's ACLs here
        #[arg(long)]
        copy_acls: bool,

        /// Keep a copy of the source's quotas here
        #[arg(long)]
        copy_quotas: bool,
    },

    /// Change a link's address, credentials, topics or throttle
    #[command(after_help = "Example:\n  ringmill link alter --link kafka --throttle 50000000")]
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true).args(["source", "source_config", "topics", "throttle"]))]
    Alter {
        #[command(flatten)]
        link: Name,

        /// Other brokers of the same cluster
        #[arg(long, value_name = "HOST:PORT")]
        source: Option<String>,

        #[command(flatten)]
        settings: Settings,
    },

    /// List the links
    #[command(after_help = "Example:\n  ringmill link list")]
    List {
        /// Only this one
        #[arg(long, value_name = "NAME")]
        link: Option<String>,
    },

    /// Show each mirror's state and lag, and what cannot be copied
    #[command(after_help = "Example:\n  ringmill link describe --link kafka --watch")]
    Describe {
        #[command(flatten)]
        link: Name,

        /// First show the progress, until the mirrors have caught up
        #[arg(long)]
        watch: bool,
    },

    /// Stop copying, and keep what has been copied
    #[command(after_help = "Example:\n  ringmill link pause --link kafka")]
    Pause(Name),

    /// Go on copying, and try again the mirrors that have stopped
    #[command(after_help = "Example:\n  ringmill link resume --link kafka")]
    Resume(Name),

    /// Compare ranges, batches, settings and group offsets with the source. Exits with 5 if any differ
    #[command(after_help = "Example:\n  ringmill link verify --link kafka")]
    Verify(Selection),

    /// Make mirrors writable, once the source has stopped growing and all is copied
    #[command(after_help = "Examples:
  ringmill link promote --link kafka
  ringmill link promote --link kafka --topic orders --topic payments
  ringmill link promote --link dr --force")]
    Promote {
        #[command(flatten)]
        selection: Selection,

        /// The source is gone: wait for nothing, abort open transactions, and say what may be missing
        #[arg(long)]
        force: bool,

        /// How long the source must not have grown
        #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds, conflicts_with = "force")]
        quiet_period: Duration,
    },

    /// Delete a link. Its promoted topics stay
    #[command(after_help = "Example:\n  ringmill link delete --link kafka")]
    Delete {
        #[command(flatten)]
        link: Name,

        /// Delete the mirrors that have not been promoted too, with their records
        #[arg(long)]
        delete_topics: bool,
    },
}

#[derive(clap::Args)]
pub struct Name {
    /// The link's name
    #[arg(long, value_name = "NAME")]
    link: String,
}

#[derive(clap::Args)]
pub struct Settings {
    /// A file of Kafka's client properties, with the security settings for the source
    #[arg(long, value_name = "FILE")]
    source_config: Option<PathBuf>,

    /// Mirror the topics whose whole name matches this [default: all but the brokers' own]
    #[arg(long, value_name = "REGEX")]
    topics: Option<String>,

    /// The most bytes a second that each broker here copies. 0 is no limit, as is the default
    #[arg(long, value_name = "BYTES")]
    throttle: Option<u64>,
}

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    link: Name,

    /// Only this mirror. May be repeated
    #[arg(long = "topic", value_name = "NAME")]
    topics: Vec<String>,

    /// How long to wait for a source that still changes, or a step that makes no progress
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = seconds)]
    timeout: Duration,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim().parse().ok().filter(|it| (0.1..=86_400.0).contains(it));
    number.map(Duration::from_secs_f64).ok_or("write a number of seconds from 0.1 to 86400")
}

impl Command {
    fn link_and_timeout(&self) -> (&str, Duration) {
        use Command::*;

        match self {
            List { .. } => ("", TIMEOUT),
            Create { link, .. }
            | Alter { link, .. }
            | Describe { link, .. }
            | Delete { link, .. } => (&link.link, TIMEOUT),
            Pause(link) | Resume(link) => (&link.link, TIMEOUT),
            Verify(selection) | Promote { selection, .. } => {
                (&selection.link.link, selection.timeout)
            }
        }
    }
}

impl Settings {
    fn edit(&self, source: Option<&String>) -> anyhow::Result<Edit> {
        Ok(Edit {
            source: source.cloned(),
            properties: self.source_config.as_deref().map(source_properties).transpose()?,
            topics: self.topics.clone(),
            bytes_per_second: self.throttle,
        })
    }
}

/// The files that they name are read here, since a broker reads none for a link.
fn source_properties(file: &Path) -> anyhow::Result<SourceProperties> {
    let mut properties = Properties::load(Some(file), &[])?.into_security();
    if properties
        .get(SECURITY_PROTOCOL)
        .and_then(|it| Protocol::named(it))
        .is_some_and(Protocol::has_tls)
    {
        tls::inline_stores(&mut properties).map_err(|it| Exit::Usage.because(it.to_string()))?;
    }
    Ok(SourceProperties(properties))
}

pub async fn run(command: Command, session: &Session, output: Output) -> anyhow::Result<()> {
    let transport = |broker, request| -> LocalBoxFuture<'_, _> {
        Box::pin(async move {
            session.admin.call_link(broker, request, CALL_TIMEOUT).await.map_err(failure_of)
        })
    };
    let next_report = Cell::new(session.runtime.now());
    let progress = |text: &str| {
        let now = session.runtime.now();
        if now >= next_report.get() && !output.json {
            next_report.set(now + PROGRESS_INTERVAL);
            note(text);
        }
    };
    let (link, timeout) = command.link_and_timeout();
    let operator = Operator {
        runtime: &session.runtime,
        transport: &transport,
        link,
        timeout,
        progress: &progress,
    };
    perform(&command, &operator, output).await.map_err(|error| match error.downcast::<Failure>() {
        Ok(failure) => exit_of(&failure).because(failure.message),
        Err(other) => other,
    })
}

async fn perform(command: &Command, operator: &Operator<'_>, output: Output) -> anyhow::Result<()> {
    let link = operator.link;
    let (action, what) = match command {
        Command::Create { source, settings, copy_acls, copy_quotas, .. } => {
            let edit = settings.edit(Some(source))?;
            return create(
                operator,
                Action::Create { edit, copies_acls: *copy_acls, copies_quotas: *copy_quotas },
                output,
            )
            .await;
        }
        Command::List { link } => return describe::list(operator, link.as_deref(), output).await,
        Command::Describe { watch, .. } => return describe::run(operator, *watch, output).await,
        Command::Verify(selection) => {
            return outcomes::verified(link, operator.verify(&selection.topics).await?, output);
        }
        Command::Promote { selection, force, quiet_period } => {
            let promotion = Promotion {
                topics: selection.topics.clone(),
                is_forced: *force,
                quiet_period: *quiet_period,
            };
            return outcomes::promoted(link, operator.promote(&promotion).await?, *force, output);
        }
        Command::Alter { source, settings, .. } => {
            (Action::Alter(settings.edit(source.as_ref())?), "altered")
        }
        Command::Pause(_) => (Action::Pause, "paused"),
        Command::Resume(_) => (Action::Resume, "resumed"),
        Command::Delete { delete_topics, .. } => {
            (Action::Delete { deletes_topics: *delete_topics }, "deleted")
        }
    };
    operator.call::<()>(None, action).await?;
    output.done(format_args!("Link {link} is {what}."), json!({"link": link, what: true}))
}

async fn create(operator: &Operator<'_>, action: Action, output: Output) -> anyhow::Result<()> {
    let deadline = operator.runtime.now() + operator.timeout;
    // That refusal comes before any change, while the offsets topic is being created.
    while let Err(failure) = operator.call::<()>(None, action.clone()).await {
        if !failure.is(ResponseError::CoordinatorNotAvailable) || operator.runtime.now() >= deadline
        {
            return Err(failure.into());
        }
        operator.runtime.sleep(Duration::from_millis(200)).await;
    }
    let (link, first) = (operator.link, operator.ask(Action::SyncTopics { applies: true }).await);
    let TopicsReport { notes, .. } = first.unwrap_or_else(|failure| {
        note(format_args!("the link will look for topics again: {failure}"));
        TopicsReport::default()
    });
    notes.iter().for_each(|it| note(format_args!("{}: {}", it.name, it.reason)));
    let topics =
        Vec::from_iter(operator.describe().await?.view.topics.into_iter().map(|it| it.name));
    if topics.is_empty() && notes.is_empty() {
        note("no topic matches yet; --topics is a regular expression, such as 'orders|payments'");
    }
    output.done(
        format_args!("Created link {link}, which mirrors {}.", counted(topics.len(), "topic")),
        json!({"link": link, "topics": topics, "not_copied": describe::note_rows(&notes)}),
    )
}

fn failure_of(error: Error) -> Failure {
    match error {
        Error::Connection { .. } => Failure::unavailable(error),
        Error::Broker { code, .. } if code == ResponseError::LeaderNotAvailable.code() => {
            Failure::unavailable(error)
        }
        Error::Broker { code, message, .. }
            if code == ResponseError::ClusterAuthorizationFailed.code() =>
        {
            Failure::refused(format!(
                "{message}; list and describe need Describe and DescribeConfigs on the cluster, and the rest Alter too"
            ))
        }
        _ => Failure::refused(error),
    }
}

fn exit_of(failure: &Failure) -> Exit {
    match ResponseError::try_from_code(failure.code) {
        Some(ResponseError::InvalidConfig) => Exit::Usage,
        Some(ResponseError::RequestTimedOut) => Exit::Unreachable,
        Some(ResponseError::ResourceNotFound | ResponseError::UnknownTopicOrPartition) => {
            Exit::NotFound
        }
        _ => Exit::Failed,
    }
}

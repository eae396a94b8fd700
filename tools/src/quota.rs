//! `ringmill quota`.

use ringmill_client::admin::QuotaEntity;
use serde_json::json;

use crate::{failure::Exit, output::Output, session::Session, values};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List all quotas
    #[command(after_help = "Example:\n  ringmill quota list")]
    List,

    /// Limit the bytes a second that each broker takes or gives
    #[command(after_help = "Examples:
  ringmill quota set --user ada producer_byte_rate=1048576 consumer_byte_rate=2097152
  ringmill quota set --client-defaults producer_byte_rate=10485760")]
    Set {
        #[command(flatten)]
        entity: Entity,

        /// producer_byte_rate or consumer_byte_rate
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = values::setting)]
        rates: Vec<(String, String)>,
    },

    /// Remove quotas
    #[command(after_help = "Example:\n  ringmill quota unset --user ada producer_byte_rate")]
    Unset {
        #[command(flatten)]
        entity: Entity,

        /// Their names
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
    },
}

#[derive(clap::Args)]
#[group(required = true)]
pub struct Entity {
    /// A user's name, without User:
    #[arg(long, conflicts_with = "user_defaults", value_parser = values::user)]
    user: Option<String>,

    /// Each user that has no quota of its own
    #[arg(long)]
    user_defaults: bool,

    /// A client.id
    #[arg(long, value_name = "ID", conflicts_with = "client_defaults")]
    client: Option<String>,

    /// Each client.id that has no quota of its own
    #[arg(long)]
    client_defaults: bool,
}

impl Entity {
    fn entity(self) -> QuotaEntity {
        let parts = [
            ("user", self.user, self.user_defaults),
            ("client-id", self.client, self.client_defaults),
        ];
        let given = parts.into_iter().filter(|(_, name, is_default)| name.is_some() || *is_default);
        given.map(|(kind, name, _)| (kind.to_owned(), name)).collect()
    }
}

pub async fn run(command: Command, session: &Session, output: Output) -> anyhow::Result<()> {
    let (entity, edits): (_, Vec<_>) = match command {
        Command::List => return list(session, output).await,
        Command::Set { entity, rates } => {
            let read = |(key, value): (String, String)| match value.trim().parse::<u64>() {
                Ok(rate) => Ok((key, Some(rate as f64))),
                Err(_) => {
                    Err(Exit::Usage.because(format!("{key} takes a whole number, not {value:?}")))
                }
            };
            (entity, rates.into_iter().map(read).collect::<Result<_, _>>()?)
        }
        Command::Unset { entity, keys } => {
            (entity, keys.into_iter().map(|key| (key, None)).collect())
        }
    };
    let edits = Vec::from_iter(edits.iter().map(|(key, rate)| (key.as_str(), *rate)));
    session.admin.alter_quota(&entity.entity(), &edits).await?;
    let keys = Vec::from_iter(edits.iter().map(|(key, _)| *key));
    output.done(format!("Changed {}.", keys.join(", ")), json!({"changed": keys}))
}

async fn list(session: &Session, output: Output) -> anyhow::Result<()> {
    let quotas = session.admin.describe_quotas().await?;
    let rows = quotas.iter().flat_map(|(entity, values)| {
        let name = |kind| entity.get(kind).map(|name| name.as_deref().unwrap_or("<default>"));
        values.iter().map(move |(key, &value)| {
            let value = if value.fract() == 0.0 { json!(value as u64) } else { json!(value) };
            json!({"user": name("user"), "client": name("client-id"), "key": key, "value": value})
        })
    });
    output.show(Vec::from_iter(rows))
}

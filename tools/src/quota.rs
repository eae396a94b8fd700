//! `ringmill quota`.

use std::net::IpAddr;

use ringmill_client::admin::QuotaEntity;
use serde_json::json;

use crate::{
    failure::Exit,
    output::{Output, note},
    session::Session,
    values,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List all quotas
    #[command(after_help = "Example:\n  ringmill quota list")]
    List,

    /// Limit a client's bytes, request time or changes to topics, or an address's new connections
    #[command(after_help = "Examples:
  ringmill quota set --user ada producer_byte_rate=1048576 consumer_byte_rate=2097152
  ringmill quota set --client-defaults producer_byte_rate=10485760 request_percentage=50
  ringmill quota set --ip 192.0.2.7 connection_creation_rate=20")]
    Set {
        #[command(flatten)]
        entity: Entity,

        /// producer_byte_rate, consumer_byte_rate, request_percentage or controller_mutation_rate;
        /// for an address, connection_creation_rate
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

    /// The IP address that clients connect from
    #[arg(long, value_name = "ADDRESS", conflicts_with = "ip_defaults", conflicts_with_all = CLIENTS)]
    ip: Option<IpAddr>,

    /// Each address that has no quota of its own
    #[arg(long, conflicts_with_all = CLIENTS)]
    ip_defaults: bool,
}

const CLIENTS: [&str; 4] = ["user", "user_defaults", "client", "client_defaults"];

impl Entity {
    fn entity(&self) -> QuotaEntity {
        let parts = [
            ("user", self.user.clone(), self.user_defaults),
            ("client-id", self.client.clone(), self.client_defaults),
            ("ip", self.ip.map(|it| it.to_canonical().to_string()), self.ip_defaults),
        ];
        let given = parts.into_iter().filter(|(_, name, is_default)| name.is_some() || *is_default);
        given.map(|(kind, name, _)| (kind.to_owned(), name)).collect()
    }
}

pub async fn run(command: Command, session: &Session, output: Output) -> anyhow::Result<()> {
    let (entity, edits): (_, Vec<_>) = match command {
        Command::List => return list(session, output).await,
        Command::Set { entity, rates } => {
            let read = |(key, value): (String, String)| match value.trim().parse::<f64>() {
                Ok(rate) if rate.is_finite() => Ok((key, Some(rate))),
                _ => Err(Exit::Usage.because(format!("{key} takes a number, not {value:?}"))),
            };
            (entity, rates.into_iter().map(read).collect::<Result<_, _>>()?)
        }
        Command::Unset { entity, keys } => {
            // Brokers take any name here, so a misspelt one would pass without a word.
            let set = session.admin.describe_quotas().await?.remove(&entity.entity());
            for key in
                keys.iter().filter(|&key| set.as_ref().is_none_or(|it| !it.contains_key(key)))
            {
                note(format_args!("{key:?} was not set"));
            }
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
            let (user, client, ip) = (name("user"), name("client-id"), name("ip"));
            json!({"user": user, "client": client, "ip": ip, "key": key, "value": value})
        })
    });
    output.show(Vec::from_iter(rows))
}

//! `ringmill user`.

use std::io::{self, IsTerminal};

use ringmill_client::admin::ScramMechanism;
use serde_json::json;

use crate::{failure::Exit, output::Output, session::Session};

const MAX_PASSWORD_BYTES: usize = 4096;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the users of SCRAM
    #[command(after_help = "Examples:\n  ringmill user list\n  ringmill user list --user ada")]
    List {
        /// Only this one. May be repeated
        #[arg(long)]
        user: Vec<String>,
    },

    /// Create a user or change its password, which is read from standard input
    #[command(after_help = "Example:\n  cat password.txt | ringmill user set --user ada")]
    Set {
        #[command(flatten)]
        credential: Credential,

        /// How many times the password is hashed
        #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u32).range(4096..=16384))]
        iterations: u32,
    },

    /// Delete a user, or its password for one mechanism. Its ACLs stay
    #[command(after_help = "Example:\n  ringmill user delete --user ada")]
    Delete {
        #[command(flatten)]
        credential: Credential,
    },
}

#[derive(clap::Args)]
pub struct Credential {
    /// The user's name, without User:
    #[arg(long, value_parser = crate::values::user)]
    user: String,

    /// SCRAM-SHA-256 or SCRAM-SHA-512 [default: both]
    #[arg(long, value_parser = mechanism)]
    mechanism: Option<ScramMechanism>,
}

fn mechanism(text: &str) -> Result<ScramMechanism, &'static str> {
    let mut all = ScramMechanism::ALL.iter().copied();
    all.find(|it| it.to_string().eq_ignore_ascii_case(text.trim()))
        .ok_or("write SCRAM-SHA-256 or SCRAM-SHA-512")
}

pub async fn run(command: Command, session: &Session, output: Output) -> anyhow::Result<()> {
    let admin = &session.admin;
    let report = |verb, user: &str, mechanisms: &[ScramMechanism]| {
        let names = Vec::from_iter(mechanisms.iter().map(ToString::to_string));
        let sentence = format!("{verb} the password of {user} for {}.", names.join(" and "));
        output.done(sentence, json!({"user": user, "mechanisms": names}))
    };
    match command {
        Command::List { user } => {
            let users =
                admin.describe_users(&Vec::from_iter(user.iter().map(String::as_str))).await?;
            let rows = users.iter().flat_map(|(user, credentials)| {
                credentials.iter().map(move |(mechanism, iterations)| {
                    json!({"user": user, "mechanism": mechanism.to_string(), "iterations": iterations})
                })
            });
            output.show(Vec::from_iter(rows))
        }
        Command::Set { credential: Credential { user, mechanism }, iterations } => {
            let (password, mechanisms) =
                (read_password()?, mechanism.map_or(ScramMechanism::ALL.to_vec(), |it| vec![it]));
            for &mechanism in &mechanisms {
                admin.set_password(&user, mechanism, &password, iterations).await?;
            }
            report("Set", &user, &mechanisms)
        }
        Command::Delete { credential: Credential { user, mechanism } } => {
            let mechanisms = match mechanism {
                Some(mechanism) => vec![mechanism],
                None => admin
                    .describe_users(&[&user])
                    .await?
                    .into_values()
                    .flat_map(|it| it.into_keys())
                    .collect(),
            };
            for &mechanism in &mechanisms {
                admin.delete_password(&user, mechanism).await?;
            }
            report("Deleted", &user, &mechanisms)
        }
    }
}

/// A flag would show it to every user of the host, and a terminal to whoever looks.
fn read_password() -> anyhow::Result<String> {
    let refusal = || {
        Exit::Usage.because(format!(
            "pipe in the password, as one line of up to {MAX_PASSWORD_BYTES} bytes"
        ))
    };
    if io::stdin().is_terminal() {
        return Err(refusal());
    }
    let text = io::read_to_string(io::Read::take(io::stdin(), 2 * MAX_PASSWORD_BYTES as u64))
        .map_err(|_| refusal())?;
    let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    let is_usable = (1..=MAX_PASSWORD_BYTES).contains(&password.len()) && !password.contains('\n');
    is_usable.then(|| password.to_owned()).ok_or_else(refusal)
}

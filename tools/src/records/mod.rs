//! `ringmill produce` and `ringmill consume`, and how records look as text.

pub mod consume;
mod format;
pub mod json;
mod lines;
mod pipes;
pub mod produce;
mod share;
mod start;
mod topic_monitor;

use crate::failure::Exit;

/// The value of a `--property` that is a switch.
fn is_on((name, value): &(String, String)) -> anyhow::Result<bool> {
    let is_on = value.trim().to_lowercase().parse();
    is_on.map_err(|_| Exit::Usage.because(format!("{name} takes true or false, not {value:?}")))
}

fn unknown_property(name: &str, known: &str) -> anyhow::Error {
    Exit::Usage.because(format!("there is no property {name} here, only {known}"))
}

//! The log on standard error: what it holds, and in which format.

use std::{env, io::IsTerminal};

use anyhow::{anyhow, ensure};
use ringmill_broker::log_levels;
use tracing_subscriber::{EnvFilter, layer::SubscriberExt, reload, util::SubscriberInitExt};

const FORMAT_VARIABLE: &str = "RINGMILL_LOG_FORMAT";

pub fn start() -> anyhow::Result<()> {
    let format = format();
    ensure!(
        ["", "text", "json"].contains(&format.as_str()),
        "{FORMAT_VARIABLE}={format:?}: write text or json"
    );
    let wanted = env::var("RINGMILL_LOG").unwrap_or_default();
    // A word that is no level names a module, and on its own would silence all others.
    // `object_store` tells of each retry.
    let filter = EnvFilter::builder()
        .parse(format!("info,object_store=warn,{wanted}"))
        .map_err(|error| anyhow!("RINGMILL_LOG is not a log filter: {error}"))?;
    let directives = filter.to_string();
    let (filter, handle) = reload::Layer::new(filter);
    log_levels::install(&directives, move |new| _ = handle.reload(EnvFilter::new(new)));
    let filtered = tracing_subscriber::registry().with(filter);
    let log = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        // It would report a failed write to stderr on stderr, and panic.
        .log_internal_errors(false);
    match is_json() {
        true => filtered.with(log.json().flatten_event(true).with_span_list(false)).init(),
        false => {
            filtered.with(log.with_target(false).with_ansi(std::io::stderr().is_terminal())).init()
        }
    }
    Ok(())
}

pub fn is_json() -> bool {
    format() == "json"
}

fn format() -> String {
    env::var_os(FORMAT_VARIABLE).unwrap_or_default().to_string_lossy().trim().to_lowercase()
}

//! How the log words the reason for a rebalance. All of it is text that clients have chosen.

use ringmill_core::summary::{Listing, Quoted};

use super::records::Client;

pub const SESSION_TIMEOUT: &str = "sent no heartbeat within the session timeout";

pub fn member(id: &str, client: &Client) -> String {
    format!("{} (client {} at {})", Quoted(id), Quoted(&client.id), client.host.escape_debug())
}

/// `stated` is the client's own reason (KIP-800).
pub fn by_member(id: &str, client: &Client, deed: &str, stated: Option<&str>) -> String {
    let stated = stated.filter(|it| !it.is_empty()).map(|it| format!(", saying {}", Quoted(it)));
    format!("member {} {deed}{}", member(id, client), stated.unwrap_or_default())
}

pub fn log_removal(group_id: &str, members: &Listing, reason: &str) {
    if !members.is_empty() {
        let (group, count) = (Quoted(group_id), members.counted("member"));
        tracing::info!(%group, "removing from a group {count} that {reason}: {members}");
    }
}

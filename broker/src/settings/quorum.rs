//! Makes sure that the settings describe one node on its own. A node that was meant to join a
//! cluster must not quietly found a second one.

use std::net::IpAddr;

use ringmill_core::BrokerId;

use super::{
    error::SettingsError,
    listeners::{Address, Listener},
    values::Values,
};

const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP_SERVERS: &str = "controller.quorum.bootstrap.servers";

pub fn check(
    values: &Values,
    node_id: BrokerId,
    controller_listeners: &[Listener],
) -> Result<(), SettingsError> {
    let mut roles: Vec<_> =
        values.list("process.roles").into_iter().map(str::to_ascii_lowercase).collect();
    roles.sort();
    if roles != ["broker", "controller"] {
        let problem = "Ringmill runs as a single node so far; write broker,controller";
        return Err(values.error("process.roles", problem));
    }
    if let Some(voter) = sole_member(values, VOTERS)? {
        check_voter(voter, node_id).map_err(|problem| values.error(VOTERS, problem))?;
    }
    if let Some(server) = sole_member(values, BOOTSTRAP_SERVERS)? {
        check_bootstrap_server(server, node_id, controller_listeners)
            .map_err(|problem| values.error(BOOTSTRAP_SERVERS, problem))?;
    }
    Ok(())
}

fn sole_member<'a>(values: &'a Values, key: &str) -> Result<Option<&'a str>, SettingsError> {
    match values.list(key)[..] {
        [] => Ok(None),
        [member] => Ok(Some(member)),
        _ => Err(values.error(key, "Ringmill runs as a single node so far; list only this one")),
    }
}

fn check_voter(voter: &str, node_id: BrokerId) -> Result<(), String> {
    let well_formed = voter.split_once('@').filter(|(_, at)| Address::parse(at).is_some());
    match well_formed.and_then(|(id, _)| id.parse().ok()).map(BrokerId) {
        None => Err(format!("write id@host:port, such as {node_id}@localhost:9093")),
        Some(id) if id == node_id => Ok(()),
        Some(id) => Err(format!(
            "voter {id} is not this node, and Ringmill runs as a single node so far; \
             make it match node.id={node_id}"
        )),
    }
}

/// A bootstrap server has no id, so only its address can show that it is this node.
fn check_bootstrap_server(
    server: &str,
    node_id: BrokerId,
    controller_listeners: &[Listener],
) -> Result<(), String> {
    let server = Address::parse(server).ok_or("write host:port, such as localhost:9093")?;
    let is_loopback = server.host.eq_ignore_ascii_case("localhost")
        || server.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let is_server = |own: &Address| {
        own.port == server.port && (is_loopback || own.host.eq_ignore_ascii_case(&server.host))
    };
    if controller_listeners.iter().any(|own| is_server(&own.bind) || is_server(&own.advertised)) {
        return Ok(());
    }
    Err(format!(
        "that is not this node's controller listener, and Ringmill runs as a single node so far; \
         remove this key or, if it is this node, write {VOTERS}={node_id}@{server}"
    ))
}

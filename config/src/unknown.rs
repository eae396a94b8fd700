//! Keys that are none of Ringmill's. Kafka ignores whatever it does not know, so real files hold
//! many. Only one that its writer relies on stops the start.

use ringmill_storage::Durability;

use crate::{
    client,
    environment::Pairs,
    error::{Excerpt, SettingsError, nearest},
    table::{self, Unsupported, broker::*},
};

/// A misspelling under these must not leave a node more open, or slower, than was meant.
const STRICT_FAMILIES: [&str; 6] =
    ["ringmill.", "listener.", "ssl.", "sasl.", "security.", "authorizer."];

/// Succeeds if the node may start without the key's effect.
pub fn check(key: &str, written: &Pairs, durability: Durability) -> Result<(), SettingsError> {
    let (value, has) = (written[key].trim(), |key: &str| written.contains_key(key));
    let is_replaced = match key {
        "zookeeper.connect" if !has(PROCESS_ROLES.name) => return Err(zookeeper(value, written)),
        "port" | "host.name" => has(PROCESS_ROLES.name) || has(LISTENERS.name),
        "advertised.port" | "advertised.host.name" => {
            has(PROCESS_ROLES.name) || has(ADVERTISED_LISTENERS.name)
        }
        _ => false,
    };
    match table::classify(key, value) {
        Some(Unsupported::FlushSchedule) if durability != Durability::Sync => {
            let problem = "ringmill.durability=write keeps no flush schedule; \
                           remove this key, or write ringmill.durability=sync";
            Err(SettingsError::of_value(key, value, problem))
        }
        Some(Unsupported::Refused { advice, .. }) if !is_replaced => {
            Err(SettingsError::of_key(key, advice))
        }
        Some(_) => Ok(()),
        None if client::is_known(key) || table::topic_key(key).is_some() => Ok(()),
        // Files have such switches, which Kafka never had, beside listeners that do what they say.
        None if key.strip_suffix(".enabled").is_some_and(|layer| has_layer(written, layer)) => {
            Ok(())
        }
        // It may be a line of a private key.
        None if key.len() > 24 && !key.contains(['.', '_']) => Err(SettingsError(format!(
            "a line that starts with {} is no setting; does the one before it lack a backslash?",
            Excerpt(&key[..key.floor_char_boundary(4)])
        ))),
        None => {
            let unused = table::unsupported_keys().map(|it| it.0).filter(|it| !it.ends_with('.'));
            let known = Vec::from_iter(table::broker_keys().map(|key| key.name).chain(unused));
            let is_strict = STRICT_FAMILIES.iter().any(|it| key.to_lowercase().starts_with(it));
            match is_strict || nearest(key, known.iter().copied()).is_some() {
                true => Err(SettingsError::unknown_key(key, known.into_iter())),
                false => Ok(()),
            }
        }
    }
}

fn has_layer(written: &Pairs, layer: &str) -> bool {
    let lists = [LISTENERS.name, LISTENER_SECURITY_PROTOCOL_MAP.name].map(|key| written.get(key));
    ["sasl", "ssl"].contains(&layer)
        && lists.iter().flatten().any(|it| it.to_lowercase().contains(layer))
}

/// For a notice. A word alone on its line may be a password that was wrapped.
pub fn shown(key: String, written: &Pairs) -> String {
    match written[&key].trim_matches(['=', ' ']).is_empty() && !key.contains('.') {
        true => format!("a line that starts with {}", &key[..key.floor_char_boundary(2)]),
        false => key,
    }
}

/// Each of several such brokers would become a cluster of its own.
fn zookeeper(value: &str, written: &Pairs) -> SettingsError {
    let id = written.get(NODE_ID.name).or(written.get(BROKER_ID.name));
    let id = id.and_then(|id| NODE_ID.kind.normalize(id).ok());
    let id = id.as_deref().unwrap_or("1");
    let advice = format!(
        "Ringmill uses no ZooKeeper; replace this line with \"process.roles=broker,controller\", \
         \"node.id={id}\" and \"controller.quorum.voters={id}@localhost:9093\""
    );
    SettingsError::of_value("zookeeper.connect", value, advice)
}

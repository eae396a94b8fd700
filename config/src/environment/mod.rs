//! Settings from the variables of Apache's, Confluent's and Bitnami's images.

mod bitnami;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use ringmill_net::{
    keys,
    properties::{Variables, items, read_text_now},
    sasl::{Mechanism, jaas::JaasFile},
};

use crate::{
    error::{Excerpt, Faults, SettingsError, dotted, nearest},
    table::{self, broker::*},
};

pub type Pairs = BTreeMap<String, String>;

/// Under these, an unknown key is a mistake that the start must report.
const OWN_FAMILIES: [&str; 3] = ["ringmill.", "listener.", "config.providers."];
const CLUSTER_IDS: [&str; 3] = ["CLUSTER_ID", "KAFKA_CLUSTER_ID", "KAFKA_KRAFT_CLUSTER_ID"];
const KAFKA_DEFAULT_LISTENERS: &str = "PLAINTEXT://:9092";

/// Apache's and Confluent's variables that name a file in here: a store, or one with a password.
const SECRETS_DIR: &str = "/etc/kafka/secrets";
const SECRETS: [(&str, &str); 5] = [
    ("KAFKA_SSL_KEYSTORE_FILENAME", keys::SSL_KEYSTORE_LOCATION),
    ("KAFKA_SSL_TRUSTSTORE_FILENAME", keys::SSL_TRUSTSTORE_LOCATION),
    ("KAFKA_SSL_KEYSTORE_CREDENTIALS", keys::SSL_KEYSTORE_PASSWORD),
    ("KAFKA_SSL_KEY_CREDENTIALS", keys::SSL_KEY_PASSWORD),
    ("KAFKA_SSL_TRUSTSTORE_CREDENTIALS", keys::SSL_TRUSTSTORE_PASSWORD),
];

pub struct Applied {
    /// The logins that Bitnami's variables stand for.
    pub jaas_file: Option<JaasFile>,
    pub notice: Option<String>,
}

/// Puts the variables over the file's `pairs`, and `overrides` over both.
///
/// Scripts, clients and Kubernetes use the prefix too, so a name that is nothing like a setting
/// must not stop a start. A misspelt setting does.
pub fn apply(
    variables: &Variables,
    pairs: &mut Pairs,
    overrides: Pairs,
    faults: &mut Faults,
) -> Applied {
    let (mut own, mut of_bitnami, mut others) = (Pairs::new(), Pairs::new(), Vec::new());
    for (variable, value) in variables {
        let Some(name) = variable.strip_prefix("KAFKA_") else { continue };
        let key = name.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_");
        // Kubernetes sets this for a service named `kafka`.
        let is_service_link = key == "port" && value.starts_with("tcp://");
        match bitnami::key_of(&key) {
            Some(key) => _ = of_bitnami.insert(key, value.clone()),
            None if is_read_by_name(variable, value) => {}
            None if is_meant_as_setting(&key) && !is_service_link => {
                _ = own.insert(key, value.clone())
            }
            None => others.push(Excerpt(variable).to_string()),
        }
    }
    let get = |name: &str| variables.get(name).map(|it| it.trim()).filter(|it| !it.is_empty());
    if let Some(id) = CLUSTER_IDS.into_iter().find_map(get) {
        own.entry(RINGMILL_CLUSTER_ID.name.to_owned()).or_insert(id.to_owned());
    }
    for (variable, key) in SECRETS {
        let Some(path) = get(variable).map(|name| Path::new(SECRETS_DIR).join(name)) else {
            continue;
        };
        let is_store = variable.ends_with("FILENAME");
        match if is_store { Ok(path.display().to_string()) } else { read_text_now(&path) } {
            Ok(value) => _ = own.insert(key.to_owned(), value),
            Err(problem) => faults.add_dropped(Some(key), SettingsError::of_key(variable, problem)),
        }
    }
    derive_listeners(pairs, &mut own);
    let is_bitnami = !of_bitnami.is_empty();
    own.extend(of_bitnami);
    let names = listener_names([&*pairs, &own, &overrides]);
    pairs.extend(own.into_iter().map(|(key, value)| (respell(key, &names), value)));
    pairs.extend(overrides);
    let notice = format!("ignoring variables that name no setting: {}", others.join(", "));
    Applied {
        jaas_file: is_bitnami.then(|| bitnami::complete(&get, pairs, faults)).flatten(),
        notice: (!others.is_empty()).then_some(notice),
    }
}

fn is_read_by_name(variable: &str, value: &str) -> bool {
    CLUSTER_IDS.contains(&variable)
        || bitnami::VARIABLES.contains(&variable)
        || SECRETS.iter().any(|(name, _)| *name == variable)
        || variable == "KAFKA_OPTS" && value.contains("java.security.auth.login.config")
}

fn is_meant_as_setting(key: &str) -> bool {
    OWN_FAMILIES.iter().any(|family| key.starts_with(family))
        || table::classify(key, "").is_some()
        || nearest(key, table::broker_keys().map(|known| known.name)).is_some()
}

/// Each advertised port is opened on every interface, unless the file has listeners of its own.
fn derive_listeners(file: &Pairs, own: &mut Pairs) {
    let is_chosen = file.get(LISTENERS.name).is_some_and(|it| it.trim() != KAFKA_DEFAULT_LISTENERS)
        || own.get(LISTENERS.name).is_some_and(|it| !it.trim().is_empty());
    let Some(advertised) = own.get(ADVERTISED_LISTENERS.name).filter(|_| !is_chosen) else {
        return;
    };
    let on_every_interface = |item: &str| {
        let (name, address) = item.split_once("://")?;
        Some(format!("{name}://:{}", address.rsplit_once(':')?.1))
    };
    let derived = items(advertised).map(on_every_interface).collect::<Option<Vec<_>>>();
    if let Some(derived) = derived.filter(|it| !it.is_empty()) {
        own.insert(LISTENERS.name.to_owned(), derived.join(","));
    }
}

fn listener_names(sources: [&Pairs; 3]) -> BTreeSet<String> {
    let keys =
        [LISTENERS.name, LISTENER_SECURITY_PROTOCOL_MAP.name, CONTROLLER_LISTENER_NAMES.name];
    let lists = sources.into_iter().flat_map(|pairs| keys.map(|key| pairs.get(key))).flatten();
    let name = |item: &str| item.split(':').next().unwrap_or_default().trim().to_lowercase();
    lists.flat_map(|list| items(list)).map(name).collect()
}

/// Gives a listener or a mechanism its underscores and hyphens back, if only one spelling fits.
fn respell(key: String, listeners: &BTreeSet<String>) -> String {
    let Some((scope, own)) = table::split_listener_override(&key) else { return key };
    let scopes = listeners.iter().flat_map(|listener| {
        let mechanisms =
            Mechanism::ALL.map(|it| format!("{listener}.{}", it.name().to_lowercase()));
        mechanisms.into_iter().chain([listener.clone()])
    });
    match &Vec::from_iter(scopes.filter(|it| dotted(it) == dotted(&scope)))[..] {
        [only] => format!("listener.name.{only}.{}", own.name),
        _ => key,
    }
}

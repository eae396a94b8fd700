//! What Bitnami's image sets up beside `KAFKA_CFG_*`: users, and stores at fixed paths. Its default
//! users and their well-known password are left out.

use std::path::Path;

use ringmill_net::{
    keys,
    properties::{Protocol, Secret, items, read_text_now},
    sasl::{
        Mechanism,
        jaas::{self, JaasFile},
    },
};

use super::Pairs;
use crate::{
    error::{Faults, SettingsError},
    table::broker::*,
};

const CLIENTS: [&str; 2] = ["KAFKA_CLIENT_USERS", "KAFKA_CLIENT_PASSWORDS"];
const BROKERS: [&str; 2] = ["KAFKA_INTER_BROKER_USER", "KAFKA_INTER_BROKER_PASSWORD"];
const CONTROLLERS: [&str; 2] = ["KAFKA_CONTROLLER_USER", "KAFKA_CONTROLLER_PASSWORD"];
const TYPE: &str = "KAFKA_TLS_TYPE";
const PASSWORD: &str = "KAFKA_CERTIFICATE_PASSWORD";

const TRUSTSTORE: &str = "KAFKA_TLS_TRUSTSTORE_FILE";
pub const VARIABLES: [&str; 9] = [
    CLIENTS[0],
    CLIENTS[1],
    BROKERS[0],
    BROKERS[1],
    CONTROLLERS[0],
    CONTROLLERS[1],
    TYPE,
    PASSWORD,
    TRUSTSTORE,
];
const STORE_DIRS: [&str; 2] = ["/bitnami/kafka/config/certs", "/opt/bitnami/kafka/config/certs"];

type Get<'a> = dyn Fn(&str) -> Option<&'a str> + 'a;
type User<'a> = (&'a str, &'a str);

/// The setting that a variable stands for, if that is Bitnami's way to name it.
pub fn key_of(name: &str) -> Option<String> {
    match name.strip_prefix("tls.").and_then(|it| it.strip_suffix("client.auth")) {
        Some("") => Some(SSL_CLIENT_AUTH.name.to_owned()),
        Some(listener) => Some(format!("listener.name.{listener}{SSL_CLIENT_AUTH}")),
        None => name.strip_prefix("cfg.").map(str::to_owned),
    }
}

/// Adds what `pairs` lack, and gives the logins.
pub fn complete(get: &Get<'_>, pairs: &mut Pairs, faults: &mut Faults) -> Option<JaasFile> {
    if any_listener(pairs, |_, it| it.has_tls()) {
        let dir = STORE_DIRS.map(Path::new).into_iter().find(|it| it.is_dir());
        add_stores(get, dir.unwrap_or(Path::new(STORE_DIRS[1])), pairs, faults);
    }
    any_listener(pairs, |_, it| it.has_sasl()).then(|| add_users(get, pairs, faults))
}

fn any_listener(pairs: &Pairs, suits: impl Fn(&str, Protocol) -> bool) -> bool {
    let list = |key: &str| items(pairs.get(key).map_or("", String::as_str));
    let protocol = |name: &str| {
        let mut map = list(LISTENER_SECURITY_PROTOCOL_MAP.name).filter_map(|it| it.split_once(':'));
        Protocol::named(
            map.find(|it| it.0.trim().eq_ignore_ascii_case(name)).map_or(name, |it| it.1.trim()),
        )
    };
    let all = list(LISTENERS.name).chain(list(CONTROLLER_LISTENER_NAMES.name));
    all.filter_map(|it| it.split(':').next())
        .any(|name| protocol(name).is_some_and(|it| suits(name, it)))
}

pub(super) fn add_stores(get: &Get<'_>, dir: &Path, pairs: &mut Pairs, faults: &mut Faults) {
    pairs.entry(SSL_CLIENT_AUTH.name.to_owned()).or_insert("required".to_owned());
    let places = [keys::SSL_KEYSTORE_LOCATION, keys::SSL_KEYSTORE_KEY];
    if pairs.keys().any(|key| places.iter().any(|it| key.ends_with(it))) {
        return;
    }
    let mut add =
        |key: &str, value: &str| _ = pairs.entry(key.to_owned()).or_insert(value.to_owned());
    let is_pem = get(TYPE).is_some_and(|it| it.eq_ignore_ascii_case("PEM"));
    let path = |name: &str| dir.join(format!("kafka.{name}")).display().to_string();
    let truststore = path(if is_pem { "truststore.pem" } else { "truststore.jks" });
    add(keys::SSL_TRUSTSTORE_LOCATION, get(TRUSTSTORE).unwrap_or(&truststore));

    for key in [keys::SSL_KEY_PASSWORD, keys::SSL_KEYSTORE_PASSWORD, keys::SSL_TRUSTSTORE_PASSWORD]
    {
        add(key, get(PASSWORD).unwrap_or_default());
    }
    if !is_pem {
        return add(keys::SSL_KEYSTORE_LOCATION, &path("keystore.jks"));
    }
    for (key, name) in [
        (keys::SSL_KEYSTORE_KEY, "keystore.key"),
        (keys::SSL_KEYSTORE_CERTIFICATE_CHAIN, "keystore.pem"),
    ] {
        match read_text_now(Path::new(&path(name))) {
            Ok(text) => add(key, &text),
            Err(problem) => faults.add_dropped(
                Some(keys::SSL_KEYSTORE_LOCATION),
                SettingsError::of_key(TYPE, problem),
            ),
        }
    }
}

fn add_users(get: &Get<'_>, pairs: &mut Pairs, faults: &mut Faults) -> JaasFile {
    let [names, passwords] = CLIENTS.map(|variable| {
        let list = get(variable).unwrap_or_default().split([',', ';', ' ']);
        Vec::from_iter(list.filter(|it| !it.is_empty()))
    });
    if names.len() != passwords.len() {
        faults
            .add(SettingsError::of_key(CLIENTS[1], format!("give one for each of {}", CLIENTS[0])));
    }
    let node =
        |[name, password]: [&str; 2], default| Some((get(name).unwrap_or(default), get(password)?));
    let (broker, controller) = (node(BROKERS, "user"), node(CONTROLLERS, "controller_user"));
    if broker.is_none() || controller.is_none() {
        let advice =
            format!("or set {} and {}, which have no default here", BROKERS[1], CONTROLLERS[1]);
        faults.advise(keys::SASL_JAAS_CONFIG, advice);
    }
    let users = Vec::from_iter(names.into_iter().zip(passwords).chain(broker));

    let enabled = pairs.entry(SASL_ENABLED_MECHANISMS.name.to_owned());
    let plain = if users.is_empty() { "" } else { "PLAIN," };
    enabled.or_insert(format!("{plain}SCRAM-SHA-256,SCRAM-SHA-512"));
    // A controller's own user gets in by SCRAM on every listener, so only if it needs that.
    let mechanism = pairs.get(SASL_MECHANISM_CONTROLLER_PROTOCOL.name).cloned();
    let by_scram = mechanism.as_ref().is_some_and(|it| it.to_uppercase().contains("SCRAM"));
    let stored = users.iter().copied().chain(controller.filter(|_| by_scram));
    let stored = Pairs::from_iter(stored.map(|(name, password)| (name.into(), password.into())));
    let entries = stored.iter().flat_map(|(name, password)| {
        [256, 512].map(|bits| format!("SCRAM-SHA-{bits}=[name={name},password={password}]"))
    });
    let initial = pairs.entry(RINGMILL_INITIAL_SCRAM_USERS.name.to_owned());
    initial.or_insert(Vec::from_iter(entries).join(","));

    let mut file = JaasFile([("KafkaServer".to_owned(), modules(broker, &users))].into());
    let controllers =
        pairs.get(CONTROLLER_LISTENER_NAMES.name).map_or("controller", String::as_str);
    for name in items(&controllers.to_lowercase()) {
        file.0.insert(format!("{name}.KafkaServer"), modules(controller, controller.as_slice()));
        // Or a client's password would let it in there, by SCRAM.
        if let Some(mechanism) = &mechanism
            && any_listener(pairs, |it, protocol| {
                it.eq_ignore_ascii_case(name) && protocol.has_sasl()
            })
        {
            let key = format!("listener.name.{name}.{SASL_ENABLED_MECHANISMS}");
            pairs.entry(key).or_insert(mechanism.clone());
        }
    }
    file
}

fn modules(own: Option<User<'_>>, users: &[User<'_>]) -> Vec<Secret> {
    let login = own.into_iter().flat_map(|(name, password)| {
        [("username".to_owned(), name), ("password".to_owned(), password)]
    });
    let users = users.iter().map(|&(name, password)| (format!("user_{name}"), password));
    let plain = jaas::entry(Mechanism::Plain, login.clone().chain(users));
    vec![Secret(plain), Secret(jaas::entry(Mechanism::ALL[1], login))]
}

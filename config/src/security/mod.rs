//! TLS, SASL and the authorizer: for each listener, and for this node's own connections.
//! A setting that demands a protection which nothing here gives is refused.

mod http;
mod initial_users;
mod mapping_rules;
mod scope;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ringmill_net::{
    ConnectorSettings,
    http::Url,
    properties::{Protocol, Secret},
    sasl::{Mechanism, scram::Hash},
    tls::{ClientAuth, TlsSettings},
};

pub use self::{
    http::HttpSecurity,
    initial_users::{MAX_NAME_BYTES, MAX_SALT_BYTES},
    mapping_rules::MappingRules,
};
use self::{initial_users::InitialUser, scope::Scope};
use crate::{
    error::{Excerpt, Faults, SettingsError, nearest},
    listeners::{self, Listeners},
    table::{broker::*, broker_keys, is_sasl, is_tls},
    values::Values,
};

pub const JWKS_URL: &str = SASL_OAUTHBEARER_JWKS_ENDPOINT_URL.key.name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecuritySettings {
    /// By name, those of this node's listeners that are not plaintext.
    pub listeners: BTreeMap<String, ListenerSecurity>,
    pub to_brokers: ConnectorSettings,
    /// For each of `controller.listener.names`, in order.
    pub to_controllers: Vec<(String, ConnectorSettings)>,
    pub authorizer: Option<Authorizer>,
    pub http: HttpSecurity,
    pub initial_users: Vec<InitialUser>,
    /// For the TLS handshake and the login together.
    pub authentication_timeout: Duration,
    pub failure_delay: Duration,
    pub reload_interval: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authorizer {
    pub super_users: BTreeSet<String>,
    pub allows_without_acls: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerSecurity {
    pub tls: Option<(TlsSettings, ClientAuth)>,
    pub mapping_rules: MappingRules,
    /// Empty without SASL.
    pub mechanisms: Vec<EnabledMechanism>,
    pub max_login_frame_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnabledMechanism {
    pub mechanism: Mechanism,
    pub check: CredentialCheck,
    pub max_session: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CredentialCheck {
    /// By user.
    Passwords(BTreeMap<String, Secret>),
    Scram(Hash),
    Token(Box<TokenValidation>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenValidation {
    pub keys: Url,
    pub refresh_interval: Duration,
    /// A token with an unknown key makes the broker look for new keys, at most this often.
    pub retry_backoff: Duration,
    /// Empty accepts any.
    pub audiences: Vec<String>,
    pub issuer: Option<String>,
    pub clock_skew: Duration,
    pub subject_claim: String,
}

impl SecuritySettings {
    /// Also gives the keys that have no effect, each with the reason. After a fault, it is incomplete.
    pub(crate) fn read(
        values: &Values,
        (Listeners { broker: brokers, controller }, is_alone): (&Listeners, bool),
        checks_stores: bool,
        faults: &mut Faults,
    ) -> (SecuritySettings, Vec<String>) {
        let names = values.get(CONTROLLER_LISTENER_NAMES).into_iter().filter(|_| !is_alone);
        let controllers = Vec::from_iter(names.map(str::to_ascii_uppercase));
        let mut protocols =
            BTreeMap::from_iter(brokers.iter().map(|it| (it.name.as_str(), it.protocol)));
        for name in &controllers {
            let protocol = faults.note(listeners::controller_protocol(values, name));
            protocols.extend(protocol.map(|it| (name.as_str(), it)));
        }
        let mut unused = unused_overrides(values, &protocols, faults);
        unused.extend(unused_keys(values, &protocols, !brokers.is_empty(), faults));
        let scope = |listener| Scope::new(values, listener);
        let own = brokers.iter().chain(controller.iter().filter(|_| !is_alone));
        let secured = own.filter(|it| it.protocol != Protocol::Plaintext);
        let listeners = BTreeMap::from_iter(
            secured.map(|it| (it.name.clone(), scope(&it.name).listener(it.protocol, faults))),
        );
        let outermost = if brokers.is_empty() { controller.as_slice() } else { brokers };
        let http =
            faults.note(HttpSecurity::read(values, outermost, &listeners)).unwrap_or_default();
        let mut connector = |name: &str, key| {
            let protocol = *protocols.get(name).filter(|_| !is_alone)?;
            faults.note(Scope::new(values, name).connector(
                protocol,
                key,
                listeners.contains_key(name),
            ))
        };
        let to_brokers = brokers
            .first()
            .and_then(|it| connector(&it.name, SASL_MECHANISM_INTER_BROKER_PROTOCOL));
        let to_controllers = controllers.iter().filter_map(|name| {
            Some((name.clone(), connector(name, SASL_MECHANISM_CONTROLLER_PROTOCOL)?))
        });
        let settings = SecuritySettings {
            http,
            to_brokers: to_brokers.unwrap_or_default(),
            to_controllers: to_controllers.collect(),
            authorizer: faults.note(authorizer(values, &mut unused)).flatten(),
            initial_users: faults.note(initial_users::read(values)).unwrap_or_default(),
            authentication_timeout: values.get(RINGMILL_AUTHENTICATION_TIMEOUT_MS),
            failure_delay: values.get(CONNECTION_FAILED_AUTHENTICATION_DELAY_MS),
            reload_interval: values.get(RINGMILL_SSL_RELOAD_INTERVAL_MS),
            listeners,
        };
        for (name, _) in protocols.iter().filter(|it| checks_stores && it.1.has_tls()) {
            scope(name).check_stores(faults);
        }
        (settings, unused)
    }
}

/// A node that is only a controller may share its brokers' file, and so is refused nothing here.
fn unused_keys(
    values: &Values,
    protocols: &BTreeMap<&str, Protocol>,
    is_broker: bool,
    faults: &mut Faults,
) -> Vec<String> {
    let has = |layer: fn(Protocol) -> bool| protocols.values().copied().any(layer);
    let given =
        broker_keys().filter(|key| values.written(key).is_some_and(|it| Some(it) != key.default));
    let mut unused = Vec::new();
    for key in given.map(|key| key.name) {
        let layer = match key {
            _ if is_tls(key) && !has(Protocol::has_tls) => "TLS",
            _ if is_sasl(key) && !has(Protocol::has_sasl) => "SASL",
            _ => continue,
        };
        let reason = format!("no listener here uses {layer}");
        if is_broker && demands_certificates(key, values.text(&SSL_CLIENT_AUTH)) {
            faults.add(SettingsError::of_key(
                key,
                reason + "; add one that does, or remove this key",
            ));
        } else {
            unused.push(format!("{key} ({reason})"));
        }
    }
    let is_skipped = |(name, protocol): &(&&str, &Protocol)| {
        **protocol == Protocol::SaslSsl
            && values.get(SSL_CLIENT_AUTH) != ClientAuth::None
            && !values.overrides.contains_key(&(name.to_ascii_lowercase(), SSL_CLIENT_AUTH.name))
    };
    unused.extend(protocols.iter().filter(is_skipped).map(|(name, _)| {
        let own = format!("listener.name.{}.{SSL_CLIENT_AUTH}", name.to_ascii_lowercase());
        format!("{SSL_CLIENT_AUTH} (beside SASL, as in Kafka; {own} would count)")
    }));
    unused
}

fn demands_certificates(key: &str, value: Option<&str>) -> bool {
    key == SSL_CLIENT_AUTH.name && value == Some("required")
}

/// A listener that is known and is not this node's may be another's, in a file that they share.
fn unused_overrides(
    values: &Values,
    own: &BTreeMap<&str, Protocol>,
    faults: &mut Faults,
) -> Vec<String> {
    let (known, mut unused) = (listeners::all_names(values).unwrap_or_default(), Vec::new());
    for ((scope, key), value) in &values.overrides {
        let upper = scope.to_ascii_uppercase();
        let mechanisms = Mechanism::ALL.map(Mechanism::name).into_iter().chain(["GSSAPI"]);
        let listener = mechanisms
            .filter(|_| is_sasl(key))
            .find_map(|it| upper.strip_suffix(it)?.strip_suffix('.'));
        let listener = listener.unwrap_or(&upper);
        let (reason, is_misspelt) = match own.get(listener) {
            Some(it) if is_tls(key) && !it.has_tls() => {
                ("that listener has no TLS".to_owned(), false)
            }
            Some(it) if is_sasl(key) && !it.has_sasl() => {
                ("that listener has no SASL".to_owned(), false)
            }
            Some(_) if upper.ends_with(".GSSAPI") => ("GSSAPI is not enabled".to_owned(), false),
            None if !known.contains(listener) => {
                let names = known.iter().map(String::as_str);
                let is_misspelt = listener.contains('.') || nearest(listener, names).is_some();
                (format!("there is no listener {}", Excerpt(listener)), is_misspelt)
            }
            _ => continue,
        };
        let name = format!("listener.name.{scope}.{key}");
        match is_misspelt || demands_certificates(key, Some(value)) {
            true => faults.add(SettingsError::of_key(&name, reason)),
            false => unused.push(format!("{name} ({reason})")),
        }
    }
    unused
}

fn authorizer(
    values: &Values,
    unused: &mut Vec<String>,
) -> Result<Option<Authorizer>, SettingsError> {
    let (users_key, open_key) = (SUPER_USERS, ALLOW_EVERYONE_IF_NO_ACL_FOUND);
    if values.get(AUTHORIZER_CLASS_NAME).is_none() {
        let reason = format!("everything is allowed unless {AUTHORIZER_CLASS_NAME} is set");
        if values.is_set(&open_key) && !values.get(open_key) {
            return Err(values.error(&open_key, reason));
        }
        let given = [users_key.key, open_key.key].into_iter().filter(|key| values.is_set(key));
        unused.extend(given.map(|key| format!("{} ({reason})", key.name)));
        return Ok(None);
    }
    let users = values.get(users_key).unwrap_or_default().split(';').map(str::trim);
    let super_users = BTreeSet::from_iter(users.filter(|it| !it.is_empty()).map(str::to_owned));
    if super_users.iter().any(|user| !user.starts_with("User:") || user.contains(",User:")) {
        return Err(values.error(&users_key, "write User:name for each, with semicolons between"));
    }
    Ok(Some(Authorizer { super_users, allows_without_acls: values.get(open_key) }))
}

//! TLS, SASL and the authorizer: for each listener, and for this node's own connections.
//! A setting that would protect nothing is refused.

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

use self::{initial_users::InitialUser, scope::Scope};
pub use self::{
    initial_users::{MAX_NAME_BYTES, MAX_SALT_BYTES},
    mapping_rules::MappingRules,
};
use crate::{
    cluster::ClusterSettings,
    error::{Excerpt, SettingsError},
    listeners::{self, Listener},
    table::{broker::*, broker_keys, is_sasl, is_tls},
    values::Values,
};

pub const JWKS_URL: &str = SASL_OAUTHBEARER_JWKS_ENDPOINT_URL.key.name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecuritySettings {
    /// By name, those of this node's listeners that are not plaintext.
    pub listeners: BTreeMap<String, ListenerSecurity>,
    pub to_brokers: ConnectorSettings,
    pub to_controllers: ConnectorSettings,
    pub authorizer: Option<Authorizer>,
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
    /// `brokers` starts with the listener for other brokers. Also gives a notice, if one is due.
    pub(crate) fn read(
        values: &Values,
        brokers: &[Listener],
        cluster: &ClusterSettings,
    ) -> Result<(SecuritySettings, Option<String>), SettingsError> {
        let controllers = values.get(CONTROLLER_LISTENER_NAMES)[0].to_ascii_uppercase();
        let mut protocols =
            BTreeMap::from_iter(brokers.iter().map(|it| (it.name.as_str(), it.protocol)));
        if !cluster.is_standalone() {
            protocols.insert(&controllers, listeners::controller_protocol(values, &controllers)?);
        }
        check_overrides(values, &protocols)?;
        let scope = |listener| Scope::new(values, listener);
        let own = brokers.iter().chain(&cluster.controller_listener);
        let secured = own.filter(|it| it.protocol != Protocol::Plaintext);
        let listeners =
            secured.map(|it| Ok((it.name.clone(), scope(&it.name).listener(it.protocol)?)));
        let listeners = listeners.collect::<Result<BTreeMap<_, _>, SettingsError>>()?;
        let connector =
            |listener: Option<_>, key| match listener.filter(|_| !cluster.is_standalone()) {
                Some(name) => scope(name).connector(protocols[name], key, listeners.get(name)),
                None => Ok(ConnectorSettings::default()),
            };
        let settings = SecuritySettings {
            to_brokers: connector(
                brokers.first().map(|it| &*it.name),
                SASL_MECHANISM_INTER_BROKER_PROTOCOL,
            )?,
            to_controllers: connector(Some(&controllers), SASL_MECHANISM_CONTROLLER_PROTOCOL)?,
            authorizer: authorizer(values)?,
            initial_users: initial_users::read(values)?,
            authentication_timeout: values.get(RINGMILL_AUTHENTICATION_TIMEOUT_MS),
            failure_delay: values.get(CONNECTION_FAILED_AUTHENTICATION_DELAY_MS),
            reload_interval: values.get(RINGMILL_SSL_RELOAD_INTERVAL_MS),
            listeners,
        };
        let notice = check_use(values, &protocols, !brokers.is_empty())?;
        Ok((settings, notice))
    }
}

/// A node that is only a controller may share its brokers' file, and so gets a notice instead.
fn check_use(
    values: &Values,
    protocols: &BTreeMap<&str, Protocol>,
    is_broker: bool,
) -> Result<Option<String>, SettingsError> {
    let has = |layer: fn(Protocol) -> bool| protocols.values().copied().any(layer);
    let given =
        broker_keys().filter(|key| values.written(key).is_some_and(|it| Some(it) != key.default));
    for key in given.map(|key| key.name) {
        let layer = match key {
            _ if is_tls(key) && !has(Protocol::has_tls) => "TLS",
            _ if is_sasl(key) && !has(Protocol::has_sasl) => "SASL",
            _ => continue,
        };
        let unused = SettingsError::of_key(
            key,
            format!("no listener here uses {layer}; add one that does, or remove this key"),
        );
        return if is_broker { Err(unused) } else { Ok(Some(unused.to_string())) };
    }
    let is_skipped = |(name, protocol): &(&&str, &Protocol)| {
        **protocol == Protocol::SaslSsl
            && !values.overrides.contains_key(&(name.to_ascii_lowercase(), SSL_CLIENT_AUTH.name))
    };
    let skipped = protocols
        .iter()
        .find(is_skipped)
        .filter(|_| values.get(SSL_CLIENT_AUTH) != ClientAuth::None);
    Ok(skipped.map(|(name, _)| {
        let own = format!("listener.name.{}.{SSL_CLIENT_AUTH}", name.to_ascii_lowercase());
        format!(
            "as in Kafka, {SSL_CLIENT_AUTH} does not apply to {name}, which uses SASL_SSL; {own} would"
        )
    }))
}

/// A listener that is known and is not this node's may be another's, in a file that they share.
fn check_overrides(values: &Values, own: &BTreeMap<&str, Protocol>) -> Result<(), SettingsError> {
    let known = listeners::all_names(values)?;
    for (scope, key) in values.overrides.keys() {
        let upper = scope.to_ascii_uppercase();
        let before_mechanism = |it: Mechanism| upper.strip_suffix(it.name())?.strip_suffix('.');
        let listener =
            Mechanism::ALL.into_iter().find_map(before_mechanism).filter(|_| is_sasl(key));
        let listener = listener.unwrap_or(&upper);
        let problem = match own.get(listener) {
            Some(protocol) if is_tls(key) && !protocol.has_tls() => {
                "that listener has no TLS".to_owned()
            }
            Some(protocol) if is_sasl(key) && !protocol.has_sasl() => {
                "that listener has no SASL".to_owned()
            }
            None if upper.ends_with(".GSSAPI") => {
                Mechanism::named("GSSAPI").expect_err("there is none")
            }
            None if !known.contains(listener) => {
                format!("there is no listener {}", Excerpt(listener))
            }
            _ => continue,
        };
        return Err(SettingsError::of_key(&format!("listener.name.{scope}.{key}"), problem));
    }
    Ok(())
}

fn authorizer(values: &Values) -> Result<Option<Authorizer>, SettingsError> {
    let (users_key, open_key) = (SUPER_USERS, ALLOW_EVERYONE_IF_NO_ACL_FOUND);
    if values.get(AUTHORIZER_CLASS_NAME).is_none() {
        return match [users_key.key, open_key.key].into_iter().find(|key| values.is_set(key)) {
            Some(key) => Err(values.error(
                &key,
                format!("everything is allowed unless {AUTHORIZER_CLASS_NAME} is set"),
            )),
            None => Ok(None),
        };
    }
    let users = values.get(users_key).unwrap_or_default().split(';').map(str::trim);
    let super_users = BTreeSet::from_iter(users.filter(|it| !it.is_empty()).map(str::to_owned));
    if super_users.iter().any(|user| !user.starts_with("User:") || user.contains(",User:")) {
        return Err(values.error(&users_key, "write User:name for each, with semicolons between"));
    }
    Ok(Some(Authorizer { super_users, allows_without_acls: values.get(open_key) }))
}

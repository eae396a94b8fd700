//! TLS, SASL and the authorizer: for each listener, and for this node's own connections.
//! A setting that would protect nothing is refused.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ringmill_net::{
    ConnectorSettings,
    http::Url,
    properties::{PropertyError, Protocol, Secret},
    sasl::{
        LoginSettings, Mechanism,
        jaas::{self, Jaas},
        scram::Hash,
    },
    tls::{ClientAuth, HOST_CHECK, TlsSettings},
};

use super::{
    ClusterSettings,
    error::{Excerpt, SettingsError},
    first_users::{self, FirstUser},
    keys::broker_keys,
    kind::items,
    listeners::{self, Listener},
    values::Values,
};
use crate::mapping_rules::MappingRules;

const CLIENT_AUTH: &str = "ssl.client.auth";
const MECHANISMS: &str = "sasl.enabled.mechanisms";
const AUTHORIZER: &str = "authorizer.class.name";
pub const JWKS_URL: &str = "sasl.oauthbearer.jwks.endpoint.url";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecuritySettings {
    /// By name, those of this node's listeners that are not plaintext.
    pub listeners: BTreeMap<String, ListenerSecurity>,
    pub to_brokers: ConnectorSettings,
    pub to_controllers: ConnectorSettings,
    pub authorizer: Option<Authorizer>,
    pub first_users: Vec<FirstUser>,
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
    pub offers: Vec<Offer>,
    pub max_login_frame_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub mechanism: Mechanism,
    pub check: Check,
    pub max_session: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Check {
    /// By user.
    Passwords(BTreeMap<String, Secret>),
    Scram(Hash),
    Token(Box<TokenRules>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenRules {
    pub keys: Url,
    pub refresh_interval: Duration,
    /// A token with an unknown key makes the broker look for new keys, at most this often.
    pub refetch_pause: Duration,
    /// Empty accepts any.
    pub audiences: Vec<String>,
    pub issuer: Option<String>,
    pub clock_skew: Duration,
    pub subject_claim: String,
}

/// The values for one listener, and perhaps for one mechanism on it.
#[derive(Clone, Copy)]
struct Scope<'a> {
    values: &'a Values,
    listener: &'a str,
    mechanism: Option<Mechanism>,
}

/// Splits `listener.name.SCOPE.KEY`, for the keys that a listener can have its own value of.
pub(super) fn split_override(name: &str) -> Option<(String, &'static str)> {
    let rest = name.strip_prefix("listener.name.")?;
    let mut keys = broker_keys()
        .map(|key| key.name)
        .filter(|key| (is_of_tls(key) || is_of_sasl(key)) && !key.starts_with("sasl.mechanism."));
    keys.find_map(|key| {
        Some((rest.strip_suffix(key)?.strip_suffix('.')?.to_ascii_lowercase(), key))
    })
}

fn is_of_tls(key: &str) -> bool {
    key.starts_with("ssl.")
}

fn is_of_sasl(key: &str) -> bool {
    key.starts_with("sasl.") || key == "connections.max.reauth.ms"
}

impl SecuritySettings {
    /// `brokers` starts with the listener for other brokers. Also gives a notice, if one is due.
    pub(super) fn read(
        values: &Values,
        brokers: &[Listener],
        cluster: &ClusterSettings,
    ) -> Result<(SecuritySettings, Option<String>), SettingsError> {
        let controllers = values.list("controller.listener.names")[0].to_ascii_uppercase();
        let mut protocols =
            BTreeMap::from_iter(brokers.iter().map(|it| (it.name.as_str(), it.protocol)));
        if !cluster.is_alone() {
            protocols.insert(&controllers, listeners::controller_protocol(values, &controllers)?);
        }
        check_overrides(values, &protocols)?;
        let scope = |listener| Scope { values, listener, mechanism: None };
        let own = brokers.iter().chain(&cluster.controller_listener);
        let secured = own.filter(|it| it.protocol != Protocol::Plaintext);
        let listeners =
            secured.map(|it| Ok((it.name.clone(), scope(&it.name).listener(it.protocol)?)));
        let listeners = listeners.collect::<Result<BTreeMap<_, _>, SettingsError>>()?;
        let connector = |listener: Option<_>, key| match listener.filter(|_| !cluster.is_alone()) {
            Some(name) => scope(name).connector(protocols[name], key, listeners.get(name)),
            None => Ok(ConnectorSettings::default()),
        };
        let millis = |key| Duration::from_millis(values.number(key));
        let settings = SecuritySettings {
            to_brokers: connector(
                brokers.first().map(|it| &*it.name),
                "sasl.mechanism.inter.broker.protocol",
            )?,
            to_controllers: connector(Some(&controllers), "sasl.mechanism.controller.protocol")?,
            authorizer: authorizer(values)?,
            first_users: first_users::read(values)?,
            authentication_timeout: millis("ringmill.authentication.timeout.ms"),
            failure_delay: millis("connection.failed.authentication.delay.ms"),
            reload_interval: millis("ringmill.ssl.reload.interval.ms"),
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
    let given = broker_keys()
        .filter(|key| values.given(key.name).is_some_and(|it| Some(it) != key.default));
    for key in given.map(|key| key.name) {
        let layer = match key {
            _ if is_of_tls(key) && !has(Protocol::has_tls) => "TLS",
            _ if is_of_sasl(key) && !has(Protocol::has_sasl) => "SASL",
            _ => continue,
        };
        let unused = SettingsError::of_key(
            key,
            format!("no listener here uses {layer}; add one that does, or remove this key"),
        );
        return if is_broker { Err(unused) } else { Ok(Some(unused.to_string())) };
    }
    let is_passed_over = |(name, protocol): &(&&str, &Protocol)| {
        **protocol == Protocol::SaslSsl
            && !values.overrides.contains_key(&(name.to_ascii_lowercase(), CLIENT_AUTH))
    };
    let passed_over =
        protocols.iter().find(is_passed_over).filter(|_| !values.is(CLIENT_AUTH, "none"));
    Ok(passed_over.map(|(name, _)| {
        let own = format!("listener.name.{}.{CLIENT_AUTH}", name.to_ascii_lowercase());
        format!(
            "as in Kafka, {CLIENT_AUTH} does not apply to {name}, which uses SASL_SSL; {own} would"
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
            Mechanism::ALL.into_iter().find_map(before_mechanism).filter(|_| is_of_sasl(key));
        let listener = listener.unwrap_or(&upper);
        let problem = match own.get(listener) {
            Some(protocol) if is_of_tls(key) && !protocol.has_tls() => {
                "that listener has no TLS".to_owned()
            }
            Some(protocol) if is_of_sasl(key) && !protocol.has_sasl() => {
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
    let (users_key, open_key) = ("super.users", "allow.everyone.if.no.acl.found");
    if values.get(AUTHORIZER).is_none() {
        return match [users_key, open_key].into_iter().find(|key| values.given(key).is_some()) {
            Some(key) => {
                Err(values.error(key, format!("everything is allowed unless {AUTHORIZER} is set")))
            }
            None => Ok(None),
        };
    }
    let users = values.get(users_key).unwrap_or_default().split(';').map(str::trim);
    let super_users = BTreeSet::from_iter(users.filter(|it| !it.is_empty()).map(str::to_owned));
    if super_users.iter().any(|user| !user.starts_with("User:") || user.contains(",User:")) {
        return Err(values.error(users_key, "write User:name for each, with semicolons between"));
    }
    Ok(Some(Authorizer { super_users, allows_without_acls: values.is(open_key, "true") }))
}

impl<'a> Scope<'a> {
    fn listener(self, protocol: Protocol) -> Result<ListenerSecurity, SettingsError> {
        let rules_key = "ssl.principal.mapping.rules";
        let rules = MappingRules::parse(self.get(rules_key).unwrap_or("DEFAULT"));
        let names = self.get(MECHANISMS).filter(|_| protocol.has_sasl()).unwrap_or_default();
        let offer = |name| {
            let mechanism = Mechanism::named(name).map_err(|it| self.error(MECHANISMS, it))?;
            Scope { mechanism: Some(mechanism), ..self }.offer(mechanism)
        };
        let offers = items(names).map(offer).collect::<Result<Vec<_>, _>>()?;
        if protocol.has_sasl() && offers.is_empty() {
            let choices = Mechanism::named("GSSAPI").expect_err("there is none");
            let problem =
                format!("{} needs it, for Kafka's default will not do: {choices}", self.listener);
            return Err(self.error(MECHANISMS, problem));
        }
        Ok(ListenerSecurity {
            tls: protocol.has_tls().then(|| self.server_tls(protocol)).transpose()?,
            mapping_rules: rules.map_err(|problem| self.error(rules_key, problem))?,
            offers,
            max_login_frame_bytes: self.number("sasl.server.max.receive.size") as usize,
        })
    }

    fn server_tls(self, protocol: Protocol) -> Result<(TlsSettings, ClientAuth), SettingsError> {
        let tls = self.tls()?;
        // Beside SASL, only the listener's own value counts (KIP-684).
        let wanted = if protocol.has_sasl() {
            self.own(CLIENT_AUTH).map(|it| it.1)
        } else {
            self.get(CLIENT_AUTH)
        };
        let client_auth = match wanted {
            Some("required") => ClientAuth::Required,
            Some("requested") => ClientAuth::Requested,
            _ => ClientAuth::None,
        };
        if !tls.has_identity() {
            let problem =
                format!("{} needs a PEM file with a key and its certificate chain", self.listener);
            return Err(self.error("ssl.keystore.location", problem));
        }
        // Or anyone with a certificate from a public authority would be a client.
        if client_auth != ClientAuth::None && !tls.has_truststore() {
            return Err(self.error(
                CLIENT_AUTH,
                "set ssl.truststore.location to the authorities of the clients",
            ));
        }
        Ok((tls, client_auth))
    }

    fn tls(self) -> Result<TlsSettings, SettingsError> {
        TlsSettings::read(&mut |key| self.get(key).map(str::to_owned))
            .map_err(|it| self.refused(it))
    }

    fn offer(self, mechanism: Mechanism) -> Result<Offer, SettingsError> {
        let jaas =
            self.jaas(mechanism).map(Jaas::parse).transpose().map_err(|it| self.refused(it))?;
        jaas.iter().try_for_each(|it| it.check_module(mechanism)).map_err(|it| self.refused(it))?;
        let jaas = jaas.unwrap_or_default();
        let check = match mechanism {
            Mechanism::Plain => Check::Passwords(self.passwords(jaas)?),
            Mechanism::Scram(hash) => Check::Scram(hash),
            Mechanism::OAuthBearer => Check::Token(self.token_rules(&jaas)?.into()),
        };
        let max_session = Duration::from_millis(self.number("connections.max.reauth.ms"));
        Ok(Offer { mechanism, check, max_session: Some(max_session).filter(|it| !it.is_zero()) })
    }

    /// One that is written for all mechanisms serves those that its module is for.
    fn jaas(self, mechanism: Mechanism) -> Option<&'a str> {
        let is_general =
            self.own(jaas::KEY).is_none_or(|(scope, _)| scope.eq_ignore_ascii_case(self.listener));
        let is_for_another = |text: &&str| {
            let fits =
                |mechanism| Jaas::parse(text).is_ok_and(|it| it.check_module(mechanism).is_ok());
            is_general && !fits(mechanism) && Mechanism::ALL.into_iter().any(fits)
        };
        self.get(jaas::KEY).filter(|text| !is_for_another(text))
    }

    fn passwords(self, jaas: Jaas) -> Result<BTreeMap<String, Secret>, SettingsError> {
        let user = |(option, password): (String, _)| {
            Some((option.strip_prefix("user_")?.to_owned(), password))
        };
        let passwords = BTreeMap::from_iter(jaas.options.into_iter().filter_map(user));
        let problem = format!(
            r#"PLAIN on {} needs its users there, each as user_NAME="PASSWORD""#,
            self.listener
        );
        if passwords.is_empty() { Err(self.error(jaas::KEY, problem)) } else { Ok(passwords) }
    }

    fn token_rules(self, jaas: &Jaas) -> Result<TokenRules, SettingsError> {
        let url = self.get(JWKS_URL);
        let url = url.ok_or_else(|| {
            self.error(JWKS_URL, "OAUTHBEARER needs it; unsigned tokens are not accepted")
        })?;
        let expected = |key, waiver| match self.get(key) {
            None if self.get(waiver) != Some("true") => {
                Err(self.error(key, format!("set it, or write {waiver}=true to accept any")))
            }
            value => Ok(value),
        };
        let audiences = expected(
            "sasl.oauthbearer.expected.audience",
            "sasl.oauthbearer.allow.unverified.audience",
        )?;
        let issuer = expected(
            "sasl.oauthbearer.expected.issuer",
            "sasl.oauthbearer.allow.unverified.issuer",
        )?;
        let millis = |key| Duration::from_millis(self.number(key));
        Ok(TokenRules {
            keys: Url::parse(JWKS_URL, url, &mut |key| jaas.option(key).map(str::to_owned))
                .map_err(|it| self.refused(it))?,
            refresh_interval: millis("sasl.oauthbearer.jwks.endpoint.refresh.ms"),
            refetch_pause: millis("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms"),
            audiences: items(audiences.unwrap_or_default()).map(str::to_owned).collect(),
            issuer: issuer.map(str::to_owned),
            clock_skew: Duration::from_secs(self.number("sasl.oauthbearer.clock.skew.seconds")),
            subject_claim: self.get("sasl.oauthbearer.sub.claim.name").unwrap_or("sub").to_owned(),
        })
    }

    /// For connections to this listener on other nodes. `own` is the one here, if there is one.
    fn connector(
        self,
        protocol: Protocol,
        mechanism_key: &'static str,
        own: Option<&ListenerSecurity>,
    ) -> Result<ConnectorSettings, SettingsError> {
        let login = || {
            let needs = |choices| format!("nodes log in to {} with it; {choices}", self.listener);
            let mechanism = Mechanism::named(self.values.get(mechanism_key).unwrap_or_default());
            let mechanism =
                mechanism.map_err(|it| SettingsError::of_key(mechanism_key, needs(it)))?;
            if own.is_some_and(|own| own.offers.iter().all(|it| it.mechanism != mechanism)) {
                return Err(self
                    .values
                    .error(mechanism_key, format!("it is not among {MECHANISMS}")));
            }
            let scope = Scope { mechanism: Some(mechanism), ..self };
            LoginSettings::read(mechanism, &mut |key| scope.get(key).map(str::to_owned))
                .map_err(|it| scope.refused(it))
        };
        let tls = protocol.has_tls().then(|| self.tls()).transpose()?;
        Ok(ConnectorSettings { tls, login: protocol.has_sasl().then(login).transpose()? })
    }

    /// The narrowest override, with its scope.
    fn own(self, key: &'static str) -> Option<(&'a str, &'a str)> {
        let narrow = self.mechanism.map(|mechanism| format!("{}.{mechanism}", self.listener));
        narrow.as_deref().into_iter().chain([self.listener]).find_map(|scope| {
            let ((scope, _), value) =
                self.values.overrides.get_key_value(&(scope.to_ascii_lowercase(), key))?;
            Some((scope.as_str(), value.as_str()))
        })
    }

    /// An empty override takes the broker's value away. A key that no file may have is unset.
    fn get(self, key: &'static str) -> Option<&'a str> {
        super::keys::broker_key(key)?;
        let value = self.own(key).map(|(_, value)| value).or(self.values.get(key));
        value.filter(|value| !value.is_empty() || key == HOST_CHECK)
    }

    fn number(self, key: &'static str) -> u64 {
        self.get(key)
            .and_then(|value| value.parse().ok())
            .unwrap_or_else(|| self.values.number(key))
    }

    /// Names the key as it was written, and leaves its value out.
    fn error(self, key: &'static str, problem: impl std::fmt::Display) -> SettingsError {
        match self.own(key) {
            Some((scope, _)) => {
                SettingsError::of_key(&format!("listener.name.{scope}.{key}"), problem)
            }
            None => SettingsError::of_key(key, problem),
        }
    }

    fn refused(self, error: PropertyError) -> SettingsError {
        self.error(error.key, error.problem)
    }
}

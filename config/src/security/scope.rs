//! One listener's TLS and SASL, from its own values and the broker's.

use std::collections::BTreeMap;

use ringmill_net::{
    ConnectorSettings,
    http::Url,
    properties::{PropertyError, Protocol, Secret},
    sasl::{
        LoginSettings, Mechanism,
        jaas::{Jaas, is_for},
    },
    tls::{ClientAuth, TlsSettings, check_stores},
};

use super::{
    CredentialCheck, EnabledMechanism, JWKS_URL, ListenerSecurity, MappingRules, TokenValidation,
};
use crate::{
    error::{Faults, SettingsError},
    table::{
        BrokerKey, Setting,
        broker::*,
        broker_key,
        types::{Str, Type},
    },
    values::Values,
};

const BUILT_IN_HANDLERS: [&str; 4] = [
    "plain.internals.PlainServerCallbackHandler",
    "scram.internals.ScramServerCallbackHandler",
    "oauthbearer.OAuthBearerValidatorCallbackHandler",
    "oauthbearer.secured.OAuthBearerValidatorCallbackHandler",
];

/// The values for one listener, and perhaps for one mechanism on it.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    values: &'a Values,
    listener: &'a str,
    mechanism: Option<Mechanism>,
}

impl<'a> Scope<'a> {
    pub fn new(values: &'a Values, listener: &'a str) -> Scope<'a> {
        Scope { values, listener, mechanism: None }
    }

    /// After a fault, it lacks the faulty part.
    pub fn listener(self, protocol: Protocol, faults: &mut Faults) -> ListenerSecurity {
        let rules_key = SSL_PRINCIPAL_MAPPING_RULES;
        let rules = MappingRules::parse(self.get(rules_key));
        let names =
            if protocol.has_sasl() { self.get(SASL_ENABLED_MECHANISMS) } else { Vec::new() };
        if protocol.has_sasl() && names.is_empty() {
            let choices = Mechanism::named("GSSAPI").expect_err("there is none");
            let problem =
                format!("{} needs it, for Kafka's default will not do: {choices}", self.listener);
            faults.add(self.error(&SASL_ENABLED_MECHANISMS, problem));
        }
        let enabled_mechanism = |name| {
            let mechanism =
                Mechanism::named(name).map_err(|it| self.error(&SASL_ENABLED_MECHANISMS, it))?;
            Scope { mechanism: Some(mechanism), ..self }.enabled_mechanism(mechanism)
        };
        ListenerSecurity {
            mechanisms: names
                .into_iter()
                .filter_map(|it| faults.note(enabled_mechanism(it)))
                .collect(),
            tls: protocol.has_tls().then(|| faults.note(self.server_tls(protocol))).flatten(),
            mapping_rules: faults
                .note(rules.map_err(|it| self.error(&rules_key, it)))
                .unwrap_or_default(),
            max_login_frame_bytes: self.get(SASL_SERVER_MAX_RECEIVE_SIZE),
        }
    }

    pub fn check_stores(self, faults: &mut Faults) {
        let found = faults.note(self.tls()).iter().flat_map(check_stores).collect::<Vec<_>>();
        found.into_iter().for_each(|it| faults.add(self.refused(it)));
    }

    fn server_tls(self, protocol: Protocol) -> Result<(TlsSettings, ClientAuth), SettingsError> {
        let tls = self.tls()?;
        // Beside SASL, only the listener's own value counts (KIP-684).
        let client_auth = match protocol.has_sasl() && self.own(SSL_CLIENT_AUTH.name).is_none() {
            true => ClientAuth::None,
            false => self.get(SSL_CLIENT_AUTH),
        };
        if !tls.has_identity() {
            let problem =
                format!("{} needs a store with a key and its certificate chain", self.listener);
            return Err(self.error(&SSL_KEYSTORE_LOCATION, problem));
        }
        // Or anyone with a certificate from a public authority would be a client.
        if client_auth != ClientAuth::None && !tls.has_truststore() {
            return Err(self.error(
                &SSL_CLIENT_AUTH,
                "set ssl.truststore.location to the authorities of the clients",
            ));
        }
        Ok((tls, client_auth))
    }

    fn tls(self) -> Result<TlsSettings, SettingsError> {
        TlsSettings::read(&mut self.lookup()).map_err(|it| self.refused(it))
    }

    fn enabled_mechanism(self, mechanism: Mechanism) -> Result<EnabledMechanism, SettingsError> {
        self.check_handler(mechanism)?;
        let jaas =
            self.jaas(mechanism)?.map(Jaas::parse).transpose().map_err(|it| self.refused(it))?;
        jaas.iter().try_for_each(|it| it.check_module(mechanism)).map_err(|it| self.refused(it))?;
        let jaas = jaas.unwrap_or_default();
        let check = match mechanism {
            Mechanism::Plain => CredentialCheck::Passwords(self.passwords(jaas)?),
            Mechanism::Scram(hash) => CredentialCheck::Scram(hash),
            Mechanism::OAuthBearer => CredentialCheck::Token(self.token_validation(&jaas)?.into()),
        };
        let max_session = self.get(CONNECTIONS_MAX_REAUTH_MS);
        Ok(EnabledMechanism {
            mechanism,
            check,
            max_session: Some(max_session).filter(|it| !it.is_zero()),
        })
    }

    /// Any but Kafka's own would be Java code that decides who gets in.
    fn check_handler(self, mechanism: Mechanism) -> Result<(), SettingsError> {
        let is_built_in = |class: &str| {
            let name = class.strip_prefix("org.apache.kafka.common.security.");
            name.is_some_and(|it| BUILT_IN_HANDLERS.contains(&it))
        };
        if self.get(SASL_SERVER_CALLBACK_HANDLER_CLASS).is_none_or(is_built_in) {
            return Ok(());
        }
        let instead = match mechanism {
            Mechanism::Plain => {
                r#"list PLAIN's users in sasl.jaas.config, each as user_NAME="PASSWORD""#
            }
            Mechanism::Scram(_) => "add SCRAM's users with `ringmill user set`",
            Mechanism::OAuthBearer => {
                "set sasl.oauthbearer.jwks.endpoint.url to have tokens checked"
            }
        };
        let problem = format!("Ringmill runs no Java plug-ins; remove this key, and {instead}");
        Err(self.error(&SASL_SERVER_CALLBACK_HANDLER_CLASS, problem))
    }

    /// One that is written for all mechanisms serves those that its module is for. The JAAS file
    /// comes last.
    fn jaas(self, mechanism: Mechanism) -> Result<Option<&'a str>, SettingsError> {
        let is_general = self
            .own(SASL_JAAS_CONFIG.name)
            .is_none_or(|(scope, _)| scope.eq_ignore_ascii_case(self.listener));
        let is_for_another = |text: &&str| {
            is_general
                && !is_for(text, mechanism)
                && Mechanism::ALL.iter().any(|it| is_for(text, *it))
        };
        match (self.get(SASL_JAAS_CONFIG).filter(|it| !is_for_another(it)), &self.values.jaas_file)
        {
            (None, Some(file)) => {
                let file = file.as_ref().map_err(|problem| SettingsError(problem.clone()))?;
                let own = format!("{}.KafkaServer", self.listener.to_ascii_lowercase());
                Ok(file.module(&[&own, "KafkaServer"], mechanism))
            }
            (written, _) => Ok(written),
        }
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
        if passwords.is_empty() {
            Err(self.error(&SASL_JAAS_CONFIG, problem))
        } else {
            Ok(passwords)
        }
    }

    fn token_validation(self, jaas: &Jaas) -> Result<TokenValidation, SettingsError> {
        let url = self.get(SASL_OAUTHBEARER_JWKS_ENDPOINT_URL);
        let url = url.ok_or_else(|| {
            self.error(
                &SASL_OAUTHBEARER_JWKS_ENDPOINT_URL,
                "OAUTHBEARER needs it; unsigned tokens are not accepted",
            )
        })?;
        let require = |key: &BrokerKey, waiver: Setting<bool>| match self.text(key) {
            None if !self.get(waiver) => {
                Err(self.error(key, format!("set it, or write {waiver}=true to accept any")))
            }
            _ => Ok(()),
        };
        require(&SASL_OAUTHBEARER_EXPECTED_AUDIENCE, SASL_OAUTHBEARER_ALLOW_UNVERIFIED_AUDIENCE)?;
        require(&SASL_OAUTHBEARER_EXPECTED_ISSUER, SASL_OAUTHBEARER_ALLOW_UNVERIFIED_ISSUER)?;
        let audiences = self.get(SASL_OAUTHBEARER_EXPECTED_AUDIENCE);
        Ok(TokenValidation {
            keys: Url::parse(JWKS_URL, url, &mut |key| jaas.option(key).map(str::to_owned))
                .map_err(|it| self.refused(it))?,
            refresh_interval: self.get(SASL_OAUTHBEARER_JWKS_ENDPOINT_REFRESH_MS),
            retry_backoff: self.get(SASL_OAUTHBEARER_JWKS_ENDPOINT_RETRY_BACKOFF_MAX_MS),
            audiences: audiences.into_iter().map(str::to_owned).collect(),
            issuer: self.get(SASL_OAUTHBEARER_EXPECTED_ISSUER).map(str::to_owned),
            clock_skew: self.get(SASL_OAUTHBEARER_CLOCK_SKEW_SECONDS),
            subject_claim: self.get(SASL_OAUTHBEARER_SUB_CLAIM_NAME).to_owned(),
        })
    }

    /// For connections to this listener on other nodes. `is_here` if this node has it too.
    pub fn connector(
        self,
        protocol: Protocol,
        mechanism_key: Setting<Option<Str>>,
        is_here: bool,
    ) -> Result<ConnectorSettings, SettingsError> {
        let login = || {
            let needs = |choices| format!("nodes log in to {} with it; {choices}", self.listener);
            let mechanism = Mechanism::named(self.values.get(mechanism_key).unwrap_or_default());
            let mechanism =
                mechanism.map_err(|it| SettingsError::of_key(mechanism_key.name, needs(it)))?;
            let enabled = self.get(SASL_ENABLED_MECHANISMS);
            if is_here && !enabled.into_iter().any(|it| Mechanism::named(it) == Ok(mechanism)) {
                return Err(self
                    .values
                    .error(&mechanism_key, format!("it is not among {SASL_ENABLED_MECHANISMS}")));
            }
            let scope = Scope { mechanism: Some(mechanism), ..self };
            let (jaas, mut lookup) = (scope.jaas(mechanism)?, scope.lookup());
            let get = &mut |name| match name == SASL_JAAS_CONFIG.name {
                true => jaas.map(str::to_owned),
                false => lookup(name),
            };
            LoginSettings::read(mechanism, get).map_err(|it| scope.refused(it))
        };
        let tls = protocol.has_tls().then(|| self.tls()).transpose()?;
        Ok(ConnectorSettings { tls, login: protocol.has_sasl().then(login).transpose()? })
    }

    /// The narrowest override, with its scope.
    fn own(self, name: &'static str) -> Option<(&'a str, &'a str)> {
        let narrow = self.mechanism.map(|mechanism| format!("{}.{mechanism}", self.listener));
        narrow.as_deref().into_iter().chain([self.listener]).find_map(|scope| {
            let ((scope, _), value) =
                self.values.overrides.get_key_value(&(scope.to_ascii_lowercase(), name))?;
            Some((scope.as_str(), value.as_str()))
        })
    }

    fn get<T: Type>(self, setting: Setting<T>) -> T::Value<'a> {
        T::read(self.text(&setting).or(setting.default))
    }

    /// An empty override takes the broker's value away.
    fn text(self, key: &BrokerKey) -> Option<&'a str> {
        let value = self.own(key.name).map(|(_, value)| value).or(self.values.text(key));
        value.filter(|value| !value.is_empty() || key.may_be_empty)
    }

    /// For the readers that clients share. A key that no file may have is unset.
    fn lookup(self) -> impl FnMut(&'static str) -> Option<String> {
        move |name| self.text(broker_key(name)?).map(str::to_owned)
    }

    fn error(self, key: &BrokerKey, problem: impl ToString) -> SettingsError {
        self.refused(PropertyError::new(key.name, problem))
    }

    /// Names the key as it was written, and leaves its value out.
    fn refused(self, PropertyError { key, problem }: PropertyError) -> SettingsError {
        match self.own(key) {
            Some((scope, _)) => {
                SettingsError::of_key(&format!("listener.name.{scope}.{key}"), problem)
            }
            None => SettingsError::of_key(key, problem),
        }
    }
}

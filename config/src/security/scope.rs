//! One listener's TLS and SASL, from its own values and the broker's.

use std::collections::BTreeMap;

use ringmill_net::{
    ConnectorSettings,
    http::Url,
    properties::{PropertyError, Protocol, Secret},
    sasl::{LoginSettings, Mechanism, jaas::Jaas},
    tls::{ClientAuth, TlsSettings},
};

use super::{
    CredentialCheck, EnabledMechanism, JWKS_URL, ListenerSecurity, MappingRules, TokenValidation,
};
use crate::{
    error::SettingsError,
    table::{
        BrokerKey, Setting,
        broker::*,
        broker_key,
        types::{Str, Type},
    },
    values::Values,
};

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

    pub fn listener(self, protocol: Protocol) -> Result<ListenerSecurity, SettingsError> {
        let rules_key = SSL_PRINCIPAL_MAPPING_RULES;
        let rules = MappingRules::parse(self.get(rules_key));
        let names =
            if protocol.has_sasl() { self.get(SASL_ENABLED_MECHANISMS) } else { Vec::new() };
        let enabled_mechanism = |name| {
            let mechanism =
                Mechanism::named(name).map_err(|it| self.error(&SASL_ENABLED_MECHANISMS, it))?;
            Scope { mechanism: Some(mechanism), ..self }.enabled_mechanism(mechanism)
        };
        let mechanisms = names.into_iter().map(enabled_mechanism).collect::<Result<Vec<_>, _>>()?;
        if protocol.has_sasl() && mechanisms.is_empty() {
            let choices = Mechanism::named("GSSAPI").expect_err("there is none");
            let problem =
                format!("{} needs it, for Kafka's default will not do: {choices}", self.listener);
            return Err(self.error(&SASL_ENABLED_MECHANISMS, problem));
        }
        Ok(ListenerSecurity {
            tls: protocol.has_tls().then(|| self.server_tls(protocol)).transpose()?,
            mapping_rules: rules.map_err(|problem| self.error(&rules_key, problem))?,
            mechanisms,
            max_login_frame_bytes: self.get(SASL_SERVER_MAX_RECEIVE_SIZE),
        })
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
                format!("{} needs a PEM file with a key and its certificate chain", self.listener);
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
        let jaas =
            self.jaas(mechanism).map(Jaas::parse).transpose().map_err(|it| self.refused(it))?;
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

    /// One that is written for all mechanisms serves those that its module is for.
    fn jaas(self, mechanism: Mechanism) -> Option<&'a str> {
        let is_general = self
            .own(SASL_JAAS_CONFIG.name)
            .is_none_or(|(scope, _)| scope.eq_ignore_ascii_case(self.listener));
        let is_for_another = |text: &&str| {
            let fits =
                |mechanism| Jaas::parse(text).is_ok_and(|it| it.check_module(mechanism).is_ok());
            is_general && !fits(mechanism) && Mechanism::ALL.into_iter().any(fits)
        };
        self.get(SASL_JAAS_CONFIG).filter(|text| !is_for_another(text))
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

    /// For connections to this listener on other nodes. `own` is the one here, if there is one.
    pub fn connector(
        self,
        protocol: Protocol,
        mechanism_key: Setting<Option<Str>>,
        own: Option<&ListenerSecurity>,
    ) -> Result<ConnectorSettings, SettingsError> {
        let login = || {
            let needs = |choices| format!("nodes log in to {} with it; {choices}", self.listener);
            let mechanism = Mechanism::named(self.values.get(mechanism_key).unwrap_or_default());
            let mechanism =
                mechanism.map_err(|it| SettingsError::of_key(mechanism_key.name, needs(it)))?;
            if own.is_some_and(|own| own.mechanisms.iter().all(|it| it.mechanism != mechanism)) {
                return Err(self
                    .values
                    .error(&mechanism_key, format!("it is not among {SASL_ENABLED_MECHANISMS}")));
            }
            let scope = Scope { mechanism: Some(mechanism), ..self };
            LoginSettings::read(mechanism, &mut scope.lookup()).map_err(|it| scope.refused(it))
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

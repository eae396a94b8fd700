//! Kafka's client properties.

use std::{collections::BTreeMap, time::Duration};

use ringmill_net::{properties::variables, providers};

use crate::Error;

/// Properties, with Kafka's names, meanings and defaults.
///
/// They are checked when a client is made, and one that the client does not know is refused by
/// name. [`Producer`](crate::Producer), [`Consumer`](crate::Consumer),
/// [`ShareConsumer`](crate::ShareConsumer) and [`Admin`](crate::Admin) each list their own. All of
/// them take these:
///
/// | Property | Default |
/// |---|---|
/// | `bootstrap.servers` | required |
/// | `client.id` | `ringmill` |
/// | `config.providers`, `config.providers.*` | none; Kafka's file, directory and environment providers |
/// | `receive.buffer.bytes`, `send.buffer.bytes` | -1, the kernel's own tuning, unlike Kafka |
/// | `request.timeout.ms` | 30000 |
/// | `retry.backoff.ms` | 100 |
/// | `security.protocol` | `PLAINTEXT`; or `SSL`, `SASL_PLAINTEXT`, `SASL_SSL` |
///
/// With TLS, whose stores are JKS, PKCS12 or PEM, and are read when the client is made:
///
/// | Property | Default |
/// |---|---|
/// | `ssl.truststore.location`, or `ssl.truststore.certificates` | the host's authorities |
/// | `ssl.keystore.location`, or `ssl.keystore.certificate.chain` and `ssl.keystore.key` | no certificate |
/// | `ssl.truststore.password`, `ssl.keystore.password`, `ssl.key.password` | none |
/// | `ssl.keystore.type`, `ssl.truststore.type` | any of the three; a store's bytes decide |
/// | `ssl.endpoint.identification.algorithm` | `https`; empty accepts any host name |
/// | `ssl.protocol`, `ssl.enabled.protocols`, `ssl.cipher.suites` | all of TLS 1.2 and 1.3 that rustls has |
///
/// With SASL:
///
/// | Property | Default |
/// |---|---|
/// | `sasl.mechanism` | required: `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` or `OAUTHBEARER` |
/// | `sasl.jaas.config` | required for a password: Kafka's module, with `username` and `password`. Unset, it is `KafkaClient` in the JAAS file that `KAFKA_OPTS` names. |
/// | `sasl.oauthbearer.token.endpoint.url` | required for a token: `https:`, `http:` or `file:` |
/// | `sasl.oauthbearer.client.credentials.client.id` and `.secret`, `sasl.oauthbearer.scope` | `clientId`, `clientSecret` and `scope` in `sasl.jaas.config` |
#[derive(Clone, Default)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    /// No properties.
    pub fn new() -> Config {
        Config::default()
    }

    /// Sets a property, replacing any earlier value.
    #[must_use]
    pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Config {
        self.0.insert(name.into(), value.to_string());
        self
    }

    /// Runs `read`, and refuses any property that it did not ask for. The error names every fault.
    pub(crate) fn read<T>(
        &self,
        read: impl Fn(&mut UnreadProperties) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut properties = self.0.clone();
        let mut faults = providers::expand(&mut properties, &variables()).faults;
        properties.remove(providers::KEY);
        // A missing property that the rest depend on would make them seem faulty too.
        let mut is_whole = faults.is_empty();
        while is_whole {
            let mut unread = UnreadProperties(properties.clone());
            match read(&mut unread) {
                Ok(settings) if faults.is_empty() && unread.0.is_empty() => return Ok(settings),
                Ok(_) => {
                    let unknown = |name| (name, "this client has no such property".to_owned());
                    faults.extend(unread.0.into_keys().map(unknown));
                    break;
                }
                Err(Error::Config { name, reason }) => {
                    let count = properties.len();
                    properties
                        .retain(|it, _| *it != name && !(is_security(it) && is_security(&name)));
                    is_whole = properties.len() < count;
                    if faults.iter().all(|(known, _)| *known != name) {
                        faults.push((name, reason));
                    }
                }
                Err(other) => return Err(other),
            }
        }
        let (name, mut reasons) = faults.remove(0);
        reasons.extend(faults.iter().map(|(name, reason)| format!(". {name}: {reason}")));
        Err(invalid(&name, reasons))
    }
}

fn is_security(name: &str) -> bool {
    ["security.", "ssl.", "sasl."].iter().any(|family| name.starts_with(family))
}

/// Gives names only, since values may be secrets.
impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

pub(crate) fn invalid(name: &str, reason: impl Into<String>) -> Error {
    Error::Config { name: name.to_owned(), reason: reason.into() }
}

/// The properties that nothing has asked for yet.
pub(crate) struct UnreadProperties(BTreeMap<String, String>);

impl UnreadProperties {
    pub fn text(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).map(|value| value.trim().to_owned())
    }

    pub fn first_starting_with(&self, prefix: &str) -> Option<&str> {
        self.0.keys().map(String::as_str).find(|name| name.starts_with(prefix))
    }

    /// A number from zero to `max`.
    pub fn number(&mut self, name: &str, default: usize, max: usize) -> Result<usize, Error> {
        let Some(text) = self.text(name) else { return Ok(default) };
        let number = text.parse().ok().filter(|&number| number <= max);
        number.ok_or_else(|| invalid(name, format!("{text:?} is not a number from 0 to {max}")))
    }

    /// A number that fits the protocol's 32-bit fields.
    pub fn int(&mut self, name: &str, default: usize) -> Result<usize, Error> {
        self.number(name, default, i32::MAX as usize)
    }

    pub fn positive(&mut self, name: &str, default: usize) -> Result<usize, Error> {
        let number = self.int(name, default)?;
        if number > 0 { Ok(number) } else { Err(invalid(name, "it must be at least 1")) }
    }

    /// An id that goes on the wire.
    pub fn name(&mut self, name: &str) -> Result<Option<String>, Error> {
        match self.text(name) {
            Some(text) if !(1..=i16::MAX as usize).contains(&text.len()) => {
                Err(invalid(name, "it must have 1 to 32767 bytes"))
            }
            text => Ok(text),
        }
    }

    /// `None` if it is missing or -1.
    pub fn optional_int(&mut self, name: &str) -> Result<Option<usize>, Error> {
        if self.0.get(name).is_none_or(|text| text.trim() == "-1") {
            self.0.remove(name);
            return Ok(None);
        }
        self.int(name, 0).map(Some)
    }

    pub fn millis(&mut self, name: &str, default: usize) -> Result<Duration, Error> {
        Ok(Duration::from_millis(self.int(name, default)? as u64))
    }

    pub fn positive_millis(&mut self, name: &str, default: usize) -> Result<Duration, Error> {
        Ok(Duration::from_millis(self.positive(name, default)? as u64))
    }

    /// For one of Kafka's properties that would have no effect here.
    pub fn refuse(&mut self, name: &str, reason: &str) -> Result<(), Error> {
        self.text(name).map_or(Ok(()), |_| Err(invalid(name, reason)))
    }

    pub fn choice<T: Copy>(
        &mut self,
        name: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, Error> {
        let Some(text) = self.text(name) else { return Ok(None) };
        match choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(&text)) {
            Some(&(_, value)) => Ok(Some(value)),
            None => {
                let names: Vec<_> = choices.iter().map(|&(choice, _)| choice).collect();
                Err(invalid(name, format!("{text:?} is not one of: {}", names.join(", "))))
            }
        }
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>, Error> {
        self.choice(name, &[("true", true), ("false", false)])
    }
}

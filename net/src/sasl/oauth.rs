//! OAUTHBEARER's message (RFC 7628), and how a client gets its token.

use std::{io, sync::Mutex, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ringmill_core::runtime::{Network, Runtime, Tick};

use super::jaas::Jaas;
use crate::{
    error::ConnectionError,
    http::{FetchError, Form, Url},
    keys,
    properties::{Lookup, PropertyError, Secret},
};

/// A file that holds a token, or a server that gives one for a client's credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenSettings {
    url: Url,
    /// The client's id and secret, with a colon between.
    credentials: Secret,
    scope: Option<String>,
    /// As they go into the message.
    extensions: String,
}

/// The last token from a server, and when to get the next.
#[derive(Default)]
pub(super) struct TokenCache(Mutex<Option<(Tick, String)>>);

/// Whom the client claims to be, if it says, and its token.
pub fn read_message(message: &[u8]) -> Option<(Option<&str>, &str)> {
    let (header, pairs) = str::from_utf8(message).ok()?.split_once('\x01')?;
    let acting_as = match header.strip_prefix("n,")?.strip_suffix(',')? {
        "" => None,
        named => Some(named.strip_prefix("a=")?),
    };
    let mut pairs = pairs.strip_suffix("\x01\x01")?.split('\x01');
    let (scheme, token) = pairs.find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some((acting_as, token.trim_start()))
}

/// Refuses a handler other than Kafka's own, under its present name or its earlier one.
fn check_handler(get: Lookup<'_>) -> Result<(), PropertyError> {
    let own = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler";
    match get(keys::SASL_LOGIN_CALLBACK_HANDLER_CLASS).map(|name| name.replace(".secured.", ".")) {
        Some(name) if name != own => Err(PropertyError::new(
            keys::SASL_LOGIN_CALLBACK_HANDLER_CLASS,
            format!("Ringmill runs no Java; write {own}"),
        )),
        _ => Ok(()),
    }
}

impl TokenSettings {
    pub(crate) fn file_property(&self) -> Option<&'static str> {
        let own = self.url.is_file().then_some(keys::SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL);
        own.or(self.url.file_property())
    }

    pub(super) fn read(jaas: &Jaas, get: Lookup<'_>) -> Result<TokenSettings, PropertyError> {
        check_handler(get)?;
        let url = get(keys::SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL).ok_or_else(|| {
            PropertyError::new(keys::SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL, "OAUTHBEARER needs it")
        })?;
        let url = Url::parse(keys::SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL, &url, &mut |key| {
            jaas.option(key).map(str::to_owned)
        })?;
        let mut either = |key, option| get(key).or_else(|| jaas.option(option).map(str::to_owned));
        let id = either(keys::SASL_OAUTHBEARER_CLIENT_CREDENTIALS_CLIENT_ID, "clientId");
        let secret =
            either(keys::SASL_OAUTHBEARER_CLIENT_CREDENTIALS_CLIENT_SECRET, "clientSecret");
        let credentials = match id.zip(secret) {
            Some((id, secret)) => format!("{id}:{secret}"),
            None if url.is_file() => String::new(),
            None => {
                return Err(PropertyError::new(
                    keys::SASL_OAUTHBEARER_CLIENT_CREDENTIALS_CLIENT_ID,
                    "set it, and the client's secret",
                ));
            }
        };
        let extensions = jaas.options.iter().filter_map(|(name, value)| {
            Some(format!("{}={}\x01", name.strip_prefix("extension_")?, value.0))
        });
        Ok(TokenSettings {
            url,
            credentials: Secret(credentials),
            scope: either(keys::SASL_OAUTHBEARER_SCOPE, "scope"),
            extensions: extensions.collect(),
        })
    }
}

impl TokenCache {
    pub async fn message(
        &self,
        settings: &TokenSettings,
        runtime: &Runtime,
        network: &dyn Network,
    ) -> Result<String, ConnectionError> {
        let kept = self.0.lock().expect("nothing panics under this lock").clone();
        let token = match kept.filter(|(renew_at, _)| runtime.now() < *renew_at) {
            Some((_, token)) => token,
            None => self.renew(settings, runtime, network).await.map_err(|error| {
                let reason = format!("cannot get a token from {}: {error}", settings.url);
                match error {
                    FetchError::Status(400 | 401 | 403) => ConnectionError::Authentication(reason),
                    _ => io::Error::other(reason).into(),
                }
            })?,
        };
        Ok(format!("n,,\x01auth=Bearer {token}\x01{}\x01", settings.extensions))
    }

    pub fn forget(&self) {
        *self.0.lock().expect("nothing panics under this lock") = None;
    }

    /// A file is read anew each time, since something else keeps it fresh.
    async fn renew(
        &self,
        settings: &TokenSettings,
        runtime: &Runtime,
        network: &dyn Network,
    ) -> Result<String, FetchError> {
        let mut body = form_urlencoded::Serializer::new(String::new());
        body.append_pair("grant_type", "client_credentials");
        body.extend_pairs(settings.scope.iter().map(|scope| ("scope", scope)));
        let form =
            Form { basic_credentials: BASE64.encode(&settings.credentials.0), body: body.finish() };
        let answer = settings.url.fetch(runtime, network, Some(form)).await?;
        if settings.url.is_file() {
            return Ok(String::from_utf8_lossy(&answer).trim().to_owned());
        }
        let answer: serde_json::Value = serde_json::from_slice(&answer).unwrap_or_default();
        let token = answer["access_token"].as_str();
        let token =
            token.ok_or_else(|| FetchError::Other("its answer has no access_token".to_owned()))?;
        // A session ends with its token, so one that is nearly spent would only mean more logins.
        let renew_at =
            runtime.now() + Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(0)) / 2;
        *self.0.lock().expect("nothing panics under this lock") =
            Some((renew_at, token.to_owned()));
        Ok(token.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_has_a_bearer_token_among_its_pairs() {
        assert_eq!(read_message(b"n,,\x01auth=Bearer a.b\x01\x01"), Some((None, "a.b")));
        assert_eq!(
            read_message(b"n,a=ada,\x01x=1\x01auth=bearer t\x01\x01"),
            Some((Some("ada"), "t"))
        );
        for bad in [
            &b"n,,\x01auth=Basic t\x01\x01"[..],
            b"n,,\x01auth=Bearer t\x01",
            b"n,\x01\x01\x01",
            b"\x01",
        ] {
            assert_eq!(read_message(bad), None, "{bad:?}");
        }
    }
}

//! A link's security properties: which it may have, and how its secrets are kept in the metadata.
//!
//! The secrets are a JSON object under AES-256-GCM, after 16 bytes of salt. The key comes from
//! `ringmill.link.secret` by PBKDF2, and is used once, so the nonce is zero. The source's address
//! and the other properties are authenticated with them: no change of a link can send a stored
//! password to another host.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
};

use ring::{aead, pbkdf2};
use ringmill_controller::metadata::links::LinkSource;
use ringmill_core::summary::Quoted;
use ringmill_net::{ConnectorSettings, keys, properties::Secret};

use crate::messages::{Failure, Properties};

pub const SALT_BYTES: usize = 16;
const ITERATIONS: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

/// Any other may be a secret.
const PUBLIC: [&str; 8] = [
    keys::SECURITY_PROTOCOL,
    keys::SASL_MECHANISM,
    keys::SSL_TRUSTSTORE_CERTIFICATES,
    keys::SSL_TRUSTSTORE_TYPE,
    keys::SSL_ENDPOINT_IDENTIFICATION_ALGORITHM,
    keys::SSL_PROTOCOL,
    keys::SSL_ENABLED_PROTOCOLS,
    keys::SSL_CIPHER_SUITES,
];

/// Refuses a property that has no use, and one that names a file.
pub fn connector_settings(Properties(all): &Properties) -> Result<ConnectorSettings, Failure> {
    let mut used = BTreeSet::new();
    let settings = ConnectorSettings::read(&mut |key| {
        used.insert(key);
        all.get(key).cloned()
    });
    let settings = settings.map_err(Failure::invalid)?;
    if let Some(key) = settings.file_property() {
        let problem = "it names a file, and a link reads none of a broker's";
        return Err(Failure::invalid(format!("{key}: {problem}")));
    }
    match all.keys().find(|key| !used.contains(key.as_str())) {
        Some(key) => Err(Failure::invalid(format!(
            "{}: a link has no such property, or security.protocol makes no use of it",
            Quoted(key)
        ))),
        None => Ok(settings),
    }
}

/// The source's cluster id is left empty.
pub fn seal(
    bootstrap_servers: String,
    Properties(all): &Properties,
    (passphrase, salt): (Option<&Secret>, [u8; SALT_BYTES]),
) -> Result<LinkSource, Failure> {
    let (public, secret): (BTreeMap<_, _>, BTreeMap<_, _>) =
        all.clone().into_iter().partition(|(key, _)| PUBLIC.contains(&key.as_str()));
    let (properties, (cluster_id, secrets)) = (Vec::from_iter(public), Default::default());
    let mut source = LinkSource { bootstrap_servers, cluster_id, properties, secrets };
    if !secret.is_empty() {
        let mut sealed = serde_json::to_vec(&secret).expect("it is text");
        key(passphrase, &salt)?
            .seal_in_place_append_tag(nonce(), bound_data(&source), &mut sealed)
            .expect("it is short enough");
        source.secrets = [&salt[..], &sealed].concat();
    }
    Ok(source)
}

pub fn open(source: &LinkSource, passphrase: Option<&Secret>) -> Result<Properties, Failure> {
    let mut all = BTreeMap::from_iter(source.properties.iter().cloned());
    if let Some((salt, sealed)) = source.secrets.split_at_checked(SALT_BYTES) {
        let mut sealed = sealed.to_vec();
        let opened = key(passphrase, salt)?.open_in_place(nonce(), bound_data(source), &mut sealed);
        let secret = opened.ok().and_then(|text| serde_json::from_slice(text).ok());
        all.append(&mut secret.ok_or_else(|| {
            Failure::refused(
                "this broker's ringmill.link.secret is not the one that the link's secrets were \
                 encrypted with; correct it, or run `ringmill link alter --source-config`",
            )
        })?);
    }
    Ok(Properties(all))
}

fn key(passphrase: Option<&Secret>, salt: &[u8]) -> Result<aead::LessSafeKey, Failure> {
    let Secret(passphrase) = passphrase.ok_or_else(|| {
        Failure::refused(
            "a link's passwords and keys are stored only encrypted; set ringmill.link.secret to \
             one passphrase on all brokers, and restart them",
        )
    })?;
    let mut key = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, salt, passphrase.as_bytes(), &mut key);
    Ok(aead::LessSafeKey::new(aead::UnboundKey::new(&aead::AES_256_GCM, &key).expect("it fits")))
}

fn nonce() -> aead::Nonce {
    aead::Nonce::assume_unique_for_key([0; aead::NONCE_LEN])
}

fn bound_data(source: &LinkSource) -> aead::Aad<Vec<u8>> {
    let bound = (&source.bootstrap_servers, &source.properties);
    aead::Aad::from(serde_json::to_vec(&bound).expect("it is text"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const JAAS: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required \
        username=\"ada\" password=\"hunter2\";";

    fn properties(pairs: &[(&str, &str)]) -> Properties {
        Properties(pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect())
    }

    fn with_password() -> Properties {
        properties(&[
            ("security.protocol", "SASL_PLAINTEXT"),
            ("sasl.mechanism", "PLAIN"),
            ("sasl.jaas.config", JAAS),
        ])
    }

    #[test]
    fn a_password_opens_only_with_its_passphrase_and_for_its_address() {
        let passphrase = Secret("a long enough passphrase".into());
        let sealed = seal("a:1".into(), &with_password(), (Some(&passphrase), [7; 16])).unwrap();
        assert!(!sealed.secrets.windows(7).any(|it| it == b"hunter2"));
        assert!(!format!("{:?}", sealed.properties).contains("hunter2"));
        // Stored links must open in every later release.
        assert_eq!(sealed.secrets[16..24], [184, 168, 177, 228, 138, 176, 51, 169]);
        assert_eq!(open(&sealed, Some(&passphrase)).unwrap().0, with_password().0);

        let moved = LinkSource { bootstrap_servers: "b:1".into(), ..sealed.clone() };
        assert!(open(&moved, Some(&passphrase)).is_err());
        assert!(open(&sealed, Some(&Secret("another passphrase".into()))).is_err());
        let refusal = seal("a:1".into(), &with_password(), (None, [7; 16])).unwrap_err();
        assert!(refusal.message.contains("set ringmill.link.secret"));
    }

    #[test]
    fn no_property_makes_a_broker_read_a_file() {
        let oauth = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
            clientId=\"a\" clientSecret=\"b\" ssl.truststore.location=\"/store\";";
        let token = [("security.protocol", "SASL_PLAINTEXT"), ("sasl.mechanism", "OAUTHBEARER")];
        let url = "sasl.oauthbearer.token.endpoint.url";
        for pairs in [
            vec![("security.protocol", "SSL"), ("ssl.truststore.location", "/store")],
            vec![("security.protocol", "SSL"), ("ssl.keystore.location", "/store")],
            [&token[..], &[(url, "file:/token")]].concat(),
            [&token[..], &[(url, "https://localhost/"), ("sasl.jaas.config", oauth)]].concat(),
        ] {
            let refusal = connector_settings(&properties(&pairs)).unwrap_err();
            assert!(refusal.message.contains("it names a file"), "{pairs:?}: {refusal}");
        }
        let provider = connector_settings(&properties(&[("config.providers", "file")]));
        assert!(provider.unwrap_err().message.contains("no such property"));
    }
}

//! Turns the stores that properties name into PEM text, for a host that must not read files.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{
    TlsSettings, certificates, exposed,
    keystore::{self, Passwords},
    read_now,
};
use crate::{keys, properties::PropertyError};

const OF_STORES: [&str; 7] = [
    keys::SSL_KEYSTORE_LOCATION,
    keys::SSL_KEYSTORE_TYPE,
    keys::SSL_KEYSTORE_PASSWORD,
    keys::SSL_KEY_PASSWORD,
    keys::SSL_TRUSTSTORE_LOCATION,
    keys::SSL_TRUSTSTORE_TYPE,
    keys::SSL_TRUSTSTORE_PASSWORD,
];

/// Afterwards the key is in the clear, and no store needs a password.
pub fn inline_stores(properties: &mut BTreeMap<String, String>) -> Result<(), PropertyError> {
    let settings = TlsSettings::read(&mut |key| properties.get(key).cloned())?;
    properties.retain(|key, _| !OF_STORES.contains(&key.as_str()));
    let mut set = |key: &str, text| properties.insert(key.to_owned(), text);
    if let Some([chain, key]) = &settings.identity {
        let (store, name) = (exposed(&settings.keystore_password), keys::SSL_KEYSTORE_PASSWORD);
        let passwords = Passwords { name, store, key: exposed(&settings.key_password) };
        let read = keystore::read(&read_now(chain)?, passwords, chain == key).map(|it| it.chain);
        set(keys::SSL_KEYSTORE_CERTIFICATE_CHAIN, bundle(&certificates(chain, read)?));
        let own = keystore::read(&read_now(key)?, passwords, true)
            .and_then(|it| it.key.ok_or_else(|| "it has no private key".to_owned()))
            .map_err(|problem| PropertyError::new(key.key(), problem))?;
        let label = match own {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        set(keys::SSL_KEYSTORE_KEY, pem(label, own.secret_der()));
    }
    if let Some(trust) = &settings.trust {
        let (store, name) = (exposed(&settings.truststore_password), keys::SSL_TRUSTSTORE_PASSWORD);
        let read = keystore::read(&read_now(trust)?, Passwords { name, store, key: None }, false);
        let trusted = certificates(trust, read.map(|it| it.trusted))?;
        set(keys::SSL_TRUSTSTORE_CERTIFICATES, bundle(&trusted));
    }
    Ok(())
}

fn bundle(certificates: &[CertificateDer<'_>]) -> String {
    certificates.iter().map(|it| pem("CERTIFICATE", it)).collect()
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64.encode(der))
}

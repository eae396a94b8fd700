//! Kafka's `ssl.*` properties.

use std::path::PathBuf;

use rustls::{
    CipherSuite, SupportedProtocolVersion,
    crypto::ring::ALL_CIPHER_SUITES,
    version::{TLS12, TLS13},
};

use crate::{
    keys,
    properties::{Lookup, PropertyError, Secret, items},
};

/// A store, or PEM text, with the property that names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Inline(&'static str, Secret),
    File(&'static str, PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsSettings {
    /// The certificate chain, and its key.
    pub(super) identity: Option<[Source; 2]>,
    /// `None` trusts what the host does.
    pub(super) trust: Option<Source>,
    pub(super) keystore_password: Option<Secret>,
    pub(super) key_password: Option<Secret>,
    pub(super) truststore_password: Option<Secret>,
    pub(super) versions: Vec<&'static SupportedProtocolVersion>,
    pub(super) suites: Vec<CipherSuite>,
    pub(super) checks_host_name: bool,
}

impl TlsSettings {
    pub fn read(get: Lookup<'_>) -> Result<TlsSettings, PropertyError> {
        let checks_host_name = match get(keys::SSL_ENDPOINT_IDENTIFICATION_ALGORITHM) {
            Some(name) if name.is_empty() => false,
            Some(name) if !name.eq_ignore_ascii_case("https") => {
                return Err(PropertyError::new(
                    keys::SSL_ENDPOINT_IDENTIFICATION_ALGORITHM,
                    "write https, or nothing",
                ));
            }
            _ => true,
        };
        let get = &mut |key| get(key).filter(|value| !value.is_empty());
        refuse_other_formats(get)?;
        let chain = source(get, keys::SSL_KEYSTORE_CERTIFICATE_CHAIN, keys::SSL_KEYSTORE_LOCATION)?;
        let key = source(get, keys::SSL_KEYSTORE_KEY, keys::SSL_KEYSTORE_LOCATION)?;
        let identity = match (chain, key) {
            (Some(chain), Some(key)) => Some([chain, key]),
            (None, None) => None,
            _ => {
                let problem = "it goes together with ssl.keystore.certificate.chain; set both";
                return Err(PropertyError::new(keys::SSL_KEYSTORE_KEY, problem));
            }
        };
        Ok(TlsSettings {
            identity,
            trust: source(get, keys::SSL_TRUSTSTORE_CERTIFICATES, keys::SSL_TRUSTSTORE_LOCATION)?,
            keystore_password: get(keys::SSL_KEYSTORE_PASSWORD).map(Secret),
            key_password: get(keys::SSL_KEY_PASSWORD).map(Secret),
            truststore_password: get(keys::SSL_TRUSTSTORE_PASSWORD).map(Secret),
            versions: versions(get)?,
            suites: suites(get)?,
            checks_host_name,
        })
    }

    pub fn has_identity(&self) -> bool {
        self.identity.is_some()
    }

    pub(crate) fn file_property(&self) -> Option<&'static str> {
        let mut sources = self.identity.iter().flatten().chain(&self.trust);
        sources.find(|it| matches!(it, Source::File(..))).map(Source::key)
    }

    pub fn has_truststore(&self) -> bool {
        self.trust.is_some()
    }
}

impl Source {
    pub fn key(&self) -> &'static str {
        let (Source::Inline(key, _) | Source::File(key, _)) = self;
        key
    }
}

fn refuse_other_formats(get: Lookup<'_>) -> Result<(), PropertyError> {
    let is_read =
        |format: &str| ["JKS", "PKCS12", "PEM"].iter().any(|it| it.eq_ignore_ascii_case(format));
    for key in [keys::SSL_KEYSTORE_TYPE, keys::SSL_TRUSTSTORE_TYPE] {
        if get(key).is_some_and(|format| !is_read(&format)) {
            return Err(PropertyError::new(key, "write JKS, PKCS12 or PEM"));
        }
    }
    Ok(())
}

fn source(
    get: Lookup<'_>,
    inline: &'static str,
    location: &'static str,
) -> Result<Option<Source>, PropertyError> {
    match (get(inline), get(location)) {
        (Some(_), Some(_)) => Err(PropertyError::new(inline, format!("set it or {location}"))),
        (Some(text), None) => Ok(Some(Source::Inline(inline, Secret(text)))),
        (None, path) => Ok(path.map(|path| Source::File(location, path.into()))),
    }
}

/// Older versions may be listed, as old files do, and are never spoken.
fn versions(get: Lookup<'_>) -> Result<Vec<&'static SupportedProtocolVersion>, PropertyError> {
    let has_newest = match get(keys::SSL_PROTOCOL).map(|name| name.to_ascii_uppercase()).as_deref()
    {
        None | Some("TLS" | "TLSV1.3") => true,
        Some("TLSV1.2") => false,
        Some(_) => return Err(PropertyError::new(keys::SSL_PROTOCOL, "write TLSv1.3 or TLSv1.2")),
    };
    let enabled = get(keys::SSL_ENABLED_PROTOCOLS);
    let is_enabled = |name: &str| {
        enabled.as_ref().is_none_or(|list| items(list).any(|it| it.eq_ignore_ascii_case(name)))
    };
    let versions = [(&TLS13, has_newest && is_enabled("TLSv1.3")), (&TLS12, is_enabled("TLSv1.2"))];
    let versions = Vec::from_iter(versions.into_iter().filter(|it| it.1).map(|it| it.0));
    match versions.is_empty() {
        true => {
            Err(PropertyError::new(keys::SSL_ENABLED_PROTOCOLS, "list TLSv1.2, TLSv1.3 or both"))
        }
        false => Ok(versions),
    }
}

/// The list is what may be used, so a suite that rustls lacks does no harm in it.
fn suites(get: Lookup<'_>) -> Result<Vec<CipherSuite>, PropertyError> {
    let known = ALL_CIPHER_SUITES.iter().map(|suite| suite.suite());
    let Some(list) = get(keys::SSL_CIPHER_SUITES) else {
        // AES-128 is the quickest where the CPU has AES, and as safe as the key exchange.
        let mut all = Vec::from_iter(known);
        all.sort_by_key(|&suite| !standard_name(suite).contains("AES_128"));
        return Ok(all);
    };
    let find = |name: &str| known.clone().find(|&it| standard_name(it).eq_ignore_ascii_case(name));
    let listed = Vec::from_iter(items(&list).filter_map(find));
    if listed.is_empty() {
        let names = Vec::from_iter(known.map(standard_name)).join(", ");
        return Err(PropertyError::new(keys::SSL_CIPHER_SUITES, format!("list any of {names}")));
    }
    Ok(listed)
}

fn standard_name(suite: CipherSuite) -> String {
    suite.as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

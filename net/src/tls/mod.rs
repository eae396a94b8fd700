//! TLS by rustls, over the runtime's sockets. Its randomness and its clock are rustls's own.

mod certificate;
mod inline;
mod keystore;
mod settings;
mod stream;
mod subject;
mod trust;
mod truststore;

use std::{
    io,
    rc::Rc,
    sync::{Arc, RwLock, RwLockReadGuard},
};

use ringmill_core::runtime::{Disk, Stream};
use rustls::{
    ClientConfig, ClientConnection, ServerConfig, ServerConnection,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, ServerName},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};

use self::{
    certificate::Certificate,
    keystore::Passwords,
    settings::Source,
    trust::{ClientVerifier, ServerVerifier},
    truststore::Truststore,
};
pub use self::{
    inline::inline_stores,
    settings::TlsSettings,
    stream::{TlsSession, TlsStream},
};
use crate::{
    keys,
    properties::{PropertyError, Secret, read_file, read_file_now},
};

/// What an end does with its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Client,
    Server(ClientAuth),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

/// One end's keys and trust, for all shards. Only a new connection takes the lock.
pub struct Tls {
    settings: TlsSettings,
    role: Role,
    loaded: RwLock<Loaded>,
}

struct Loaded {
    stores: Stores,
    config: Config,
    expires_at_ms: Option<i64>,
}

/// The bytes that hold the chain, the key and the truststore. Each is empty if it is not set.
pub(crate) type Stores = [Vec<u8>; 3];

#[derive(Clone)]
enum Config {
    Client(Arc<ClientConfig>),
    Server(Arc<ServerConfig>),
}

impl Tls {
    pub async fn load(
        disk: &dyn Disk,
        settings: TlsSettings,
        role: Role,
    ) -> Result<Tls, PropertyError> {
        let loaded = configure(&settings, role, read_stores(disk, &settings).await?)?;
        Ok(Tls { settings, role, loaded: RwLock::new(loaded) })
    }

    /// Says whether the files had changed. After an error the old ones stay in use.
    pub async fn reload(&self, disk: &dyn Disk) -> Result<bool, PropertyError> {
        let stores = read_stores(disk, &self.settings).await?;
        if stores == self.loaded().stores {
            return Ok(false);
        }
        let loaded = configure(&self.settings, self.role, stores)?;
        *self.loaded.write().expect("a panic ends the process") = loaded;
        Ok(true)
    }

    /// When the first certificate of its own chain expires, if it has one.
    pub fn expires_at_ms(&self) -> Option<i64> {
        self.loaded().expires_at_ms
    }

    /// As it was last loaded. Only a server has one.
    pub fn server_config(&self) -> Arc<ServerConfig> {
        let Config::Server(config) = self.loaded().config.clone() else { panic!("it is a client") };
        config
    }

    fn loaded(&self) -> RwLockReadGuard<'_, Loaded> {
        self.loaded.read().expect("a panic ends the process")
    }

    /// The handshake is still to come. Only a client makes use of the `peer`'s name.
    pub fn wrap(&self, socket: Rc<dyn Stream>, peer: &str) -> io::Result<Rc<TlsStream>> {
        let config = self.loaded().config.clone();
        let connection = match config {
            Config::Client(config) => {
                let name = ServerName::try_from(peer.to_owned()).map_err(io::Error::other)?;
                ClientConnection::new(config, name).map(Into::into)
            }
            Config::Server(config) => ServerConnection::new(config).map(Into::into),
        };
        Ok(TlsStream::resume(socket, TlsSession::new(connection.map_err(io::Error::other)?)))
    }
}

/// Whether TLS itself has failed, as opposed to the socket under it.
pub fn is_refusal(error: &io::Error) -> bool {
    let close_notify = rustls::Error::AlertReceived(rustls::AlertDescription::CloseNotify);
    error
        .get_ref()
        .and_then(|cause| cause.downcast_ref::<rustls::Error>())
        .is_some_and(|it| *it != close_notify)
}

/// What loading would find wrong with the keystore, and with the truststore.
pub fn check_stores(settings: &TlsSettings) -> Vec<PropertyError> {
    let own = settings.identity.as_ref().map(|[chain, key]| {
        identity(settings, &[read_now(chain)?, read_now(key)?, Vec::new()]).map(drop)
    });
    let trusted = settings.trust.as_ref().map(|it| truststore(settings, &read_now(it)?).map(drop));
    own.into_iter().chain(trusted).filter_map(Result::err).collect()
}

fn read_now(source: &Source) -> Result<Vec<u8>, PropertyError> {
    match source {
        Source::Inline(_, text) => Ok(restore_line_breaks(&text.0).into_bytes()),
        Source::File(key, path) => read_file_now(path).map_err(|it| PropertyError::new(key, it)),
    }
}

pub(crate) async fn read_stores(
    disk: &dyn Disk,
    settings: &TlsSettings,
) -> Result<Stores, PropertyError> {
    let read = async |source: Option<&Source>| match source {
        None => Ok(Vec::new()),
        Some(Source::Inline(_, text)) => Ok(restore_line_breaks(&text.0).into_bytes()),
        Some(Source::File(key, path)) => {
            read_file(disk, path).await.map_err(|problem| PropertyError::new(key, problem))
        }
    };
    let [chain, key] = [0, 1].map(|at| settings.identity.as_ref().map(|sources| &sources[at]));
    Ok([read(chain).await?, read(key).await?, read(settings.trust.as_ref()).await?])
}

fn configure(settings: &TlsSettings, role: Role, stores: Stores) -> Result<Loaded, PropertyError> {
    let own = identity(settings, &stores)?;
    let chain = own.iter().flat_map(|it| &it.cert).filter_map(|it| Certificate::parse(it).ok());
    let expires_at_ms = chain.map(|it| it.not_after as i64 * 1000).min();
    let config = match role {
        Role::Client => Config::Client(client_config(settings, own, &stores[2])?),
        Role::Server(auth) => Config::Server(server_config(settings, auth, own, &stores[2])?),
    };
    Ok(Loaded { stores, config, expires_at_ms })
}

pub(crate) fn https_config(
    settings: &TlsSettings,
    stores: &Stores,
) -> Result<Arc<ClientConfig>, PropertyError> {
    client_config(settings, identity(settings, stores)?, &stores[2])
}

fn client_config(
    settings: &TlsSettings,
    identity: Option<CertifiedKey>,
    trust: &[u8],
) -> Result<Arc<ClientConfig>, PropertyError> {
    let provider = provider(settings);
    let verifier = ServerVerifier {
        trusted: truststore(settings, trust)?,
        algorithms: provider.signature_verification_algorithms,
        checks_host_name: settings.checks_host_name,
        has_own_truststore: settings.has_truststore(),
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&settings.versions)
        .map_err(no_suite)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(match identity {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    }))
}

fn server_config(
    settings: &TlsSettings,
    client_auth: ClientAuth,
    identity: Option<CertifiedKey>,
    trust: &[u8],
) -> Result<Arc<ServerConfig>, PropertyError> {
    let provider = provider(settings);
    let identity = identity.expect("a listener's settings have been checked");
    let verifier = match client_auth {
        ClientAuth::None => WebPkiClientVerifier::no_client_auth(),
        _ => Arc::new(ClientVerifier::new(
            truststore(settings, trust)?,
            &provider,
            client_auth == ClientAuth::Required,
        )),
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&settings.versions)
        .map_err(no_suite)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.ignore_client_order = true;
    // A resumed session would outlive its client's certificate, and connections are long-lived.
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(Arc::new(config))
}

fn provider(settings: &TlsSettings) -> Arc<CryptoProvider> {
    let find = |id: &_| ring::ALL_CIPHER_SUITES.iter().copied().find(|it| it.suite() == *id);
    let cipher_suites = settings.suites.iter().filter_map(find).collect();
    #[allow(deprecated, reason = "the provider with post-quantum key exchange is slow to build")]
    Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() })
}

fn no_suite(_: rustls::Error) -> PropertyError {
    PropertyError::new(keys::SSL_CIPHER_SUITES, "none suits ssl.enabled.protocols")
}

fn identity(
    settings: &TlsSettings,
    stores: &Stores,
) -> Result<Option<CertifiedKey>, PropertyError> {
    let Some([chain_source, key_source]) = &settings.identity else { return Ok(None) };
    let passwords = Passwords {
        name: keys::SSL_KEYSTORE_PASSWORD,
        store: exposed(&settings.keystore_password),
        key: exposed(&settings.key_password),
    };
    let refuse = |problem: String| PropertyError::new(key_source.key(), problem);
    let own = keystore::read(&stores[1], passwords, true).map_err(refuse)?;
    let chain = match chain_source == key_source {
        true => Ok(own.chain),
        false => keystore::read(&stores[0], passwords, false).map(|it| it.chain),
    };
    let chain = certificates(chain_source, chain)?;
    let key = own.key.ok_or_else(|| refuse("it has no private key".to_owned()))?;
    let unusable = |error| refuse(format!("the key or its certificate is unusable: {error}"));
    let key = provider(settings).key_provider.load_private_key(key).map_err(unusable)?;
    let certified = Certificate::parse(&chain[0]).map_err(unusable)?.public_key();
    match key.public_key().is_none_or(|own| *own == *certified) {
        true => Ok(Some(CertifiedKey::new(chain, key))),
        false => Err(refuse("the key does not belong to the first certificate".to_owned())),
    }
}

fn truststore(settings: &TlsSettings, file: &[u8]) -> Result<Truststore, PropertyError> {
    let (mut trusted, store) = (Truststore::empty(), exposed(&settings.truststore_password));
    let passwords = Passwords { name: keys::SSL_TRUSTSTORE_PASSWORD, store, key: None };
    match &settings.trust {
        Some(source) => {
            let read = keystore::read(file, passwords, false).map(|it| it.trusted);
            certificates(source, read)?.into_iter().try_for_each(|certificate| {
                trusted.add(certificate).map_err(|error| PropertyError::new(source.key(), error))
            })?
        }
        None => (rustls_native_certs::load_native_certs().certs.into_iter())
            .for_each(|certificate| _ = trusted.add(certificate)),
    }
    let problem = "this host has no certificate authorities of its own; set this key";
    match trusted.is_empty() {
        true => Err(PropertyError::new(keys::SSL_TRUSTSTORE_LOCATION, problem)),
        false => Ok(trusted),
    }
}

fn exposed(password: &Option<Secret>) -> Option<&str> {
    password.as_ref().map(|it| it.0.as_str())
}

fn certificates(
    source: &Source,
    read: Result<Vec<CertificateDer<'static>>, String>,
) -> Result<Vec<CertificateDer<'static>>, PropertyError> {
    let problem = match read {
        Ok(all) if !all.is_empty() => return Ok(all),
        Ok(_) => "it has no certificate, as JKS, PKCS12 or PEM".to_owned(),
        Err(problem) => problem,
    };
    Err(PropertyError::new(source.key(), problem))
}

/// A properties file joins the lines of inline PEM, with or without spaces. Kafka takes that.
fn restore_line_breaks(pem: &str) -> String {
    let restore = |(at, part): (usize, &str)| match at % 2 {
        0 => String::from_iter(part.split_whitespace()),
        _ => format!("\n-----{part}-----\n"),
    };
    pem.split("-----").enumerate().map(restore).collect()
}

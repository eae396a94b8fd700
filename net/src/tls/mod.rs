//! TLS by rustls, over the runtime's sockets. Its randomness and its clock are rustls's own.

mod settings;
mod stream;
mod subject;
mod trust;
mod truststore;

use std::{
    io,
    rc::Rc,
    sync::{Arc, RwLock},
};

use ringmill_core::runtime::{Disk, Stream};
use rustls::{
    ClientConfig, ClientConnection, ServerConfig, ServerConnection,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};

use self::{
    settings::Source,
    trust::{ClientVerifier, ServerVerifier},
    truststore::Truststore,
};
pub use self::{
    settings::{CONVERSION, DECRYPTION, TlsSettings},
    stream::{TlsSession, TlsStream},
};
use crate::{
    keys,
    properties::{PropertyError, read_file},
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
    loaded: RwLock<(Pems, Config)>,
}

/// The PEM of the chain, of the key and of the truststore. Each is empty if it is not set.
pub(crate) type Pems = [Vec<u8>; 3];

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
        let pems = read_pems(disk, &settings).await?;
        let config = configure(&settings, role, &pems)?;
        Ok(Tls { settings, role, loaded: RwLock::new((pems, config)) })
    }

    /// Says whether the files had changed. After an error the old ones stay in use.
    pub async fn reload(&self, disk: &dyn Disk) -> Result<bool, PropertyError> {
        let pems = read_pems(disk, &self.settings).await?;
        if pems == self.loaded.read().expect("a panic ends the process").0 {
            return Ok(false);
        }
        let config = configure(&self.settings, self.role, &pems)?;
        *self.loaded.write().expect("a panic ends the process") = (pems, config);
        Ok(true)
    }

    /// The handshake is still to come. Only a client makes use of the `peer`'s name.
    pub fn wrap(&self, socket: Rc<dyn Stream>, peer: &str) -> io::Result<Rc<TlsStream>> {
        let config = self.loaded.read().expect("a panic ends the process").1.clone();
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

pub(crate) async fn read_pems(
    disk: &dyn Disk,
    settings: &TlsSettings,
) -> Result<Pems, PropertyError> {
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

fn configure(settings: &TlsSettings, role: Role, pems: &Pems) -> Result<Config, PropertyError> {
    match role {
        Role::Client => client_config(settings, pems).map(Config::Client),
        Role::Server(client_auth) => server_config(settings, client_auth, pems).map(Config::Server),
    }
}

pub(crate) fn client_config(
    settings: &TlsSettings,
    pems: &Pems,
) -> Result<Arc<ClientConfig>, PropertyError> {
    let provider = provider(settings);
    let identity = certificate_resolver(settings, pems, &provider)?;
    let verifier = ServerVerifier {
        trusted: truststore(settings.trust.as_ref(), &pems[2])?,
        algorithms: provider.signature_verification_algorithms,
        checks_host_name: settings.checks_host_name,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&settings.versions)
        .map_err(no_suite)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(match identity {
        Some(identity) => builder.with_client_cert_resolver(identity),
        None => builder.with_no_client_auth(),
    }))
}

fn server_config(
    settings: &TlsSettings,
    client_auth: ClientAuth,
    pems: &Pems,
) -> Result<Arc<ServerConfig>, PropertyError> {
    let provider = provider(settings);
    let identity = certificate_resolver(settings, pems, &provider)?;
    let verifier = match client_auth {
        ClientAuth::None => WebPkiClientVerifier::no_client_auth(),
        _ => Arc::new(ClientVerifier::new(
            truststore(settings.trust.as_ref(), &pems[2])?,
            &provider,
            client_auth == ClientAuth::Required,
        )),
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&settings.versions)
        .map_err(no_suite)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(identity.expect("a listener's settings have been checked"));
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

fn certificate_resolver(
    settings: &TlsSettings,
    pems: &Pems,
    provider: &CryptoProvider,
) -> Result<Option<Arc<SingleCertAndKey>>, PropertyError> {
    let identity = settings.identity.as_ref().map(|sources| identity(sources, pems, provider));
    Ok(identity.transpose()?.map(|it| Arc::new(it.into())))
}

fn identity(
    [chain_source, key_source]: &[Source; 2],
    [chain, key, _]: &Pems,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, PropertyError> {
    let (chain, key) = (certificates(chain_source, chain)?, String::from_utf8_lossy(key));
    let refuse = |problem: String| PropertyError::new(key_source.key(), problem);
    if key.contains("ENCRYPTED") {
        return Err(refuse(DECRYPTION.to_owned()));
    }
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| refuse("it has no readable PRIVATE KEY block".to_owned()))?;
    CertifiedKey::from_der(chain, key, provider).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            refuse("the key does not belong to the first certificate".to_owned())
        }
        other => refuse(format!("the key or its certificate is unusable: {other}")),
    })
}

fn truststore(source: Option<&Source>, text: &[u8]) -> Result<Truststore, PropertyError> {
    let mut trusted = Truststore::empty();
    match source {
        Some(source) => certificates(source, text)?.into_iter().try_for_each(|certificate| {
            trusted.add(certificate).map_err(|error| PropertyError::new(source.key(), error))
        })?,
        None => (rustls_native_certs::load_native_certs().certs.into_iter())
            .for_each(|certificate| _ = trusted.add(certificate)),
    }
    let problem = "this host has no certificate authorities of its own; set this key";
    match trusted.is_empty() {
        true => Err(PropertyError::new(keys::SSL_TRUSTSTORE_LOCATION, problem)),
        false => Ok(trusted),
    }
}

fn certificates(
    source: &Source,
    text: &[u8],
) -> Result<Vec<CertificateDer<'static>>, PropertyError> {
    let problem = match CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() => return Ok(all),
        Ok(_) => format!("it has no CERTIFICATE block. {CONVERSION}"),
        Err(_) => "its PEM is cut short or damaged".to_owned(),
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

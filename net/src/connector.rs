//! How a client or a node secures the connections that it opens.

use std::{io, rc::Rc, sync::Arc};

use ringmill_core::runtime::{Disk, LocalBoxFuture, Network, Runtime, Stream};

use crate::{
    Scratch,
    client::{ClientConnection, ConnectionError, Session},
    keys,
    properties::{Lookup, PropertyError, Protocol},
    sasl::{Login, LoginSettings, Mechanism},
    tls::{self, Role, Tls, TlsSettings},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnectorSettings {
    pub tls: Option<TlsSettings>,
    pub login: Option<LoginSettings>,
}

impl ConnectorSettings {
    /// From a client's properties alone.
    pub fn read(get: Lookup<'_>) -> Result<ConnectorSettings, PropertyError> {
        let protocol = get(keys::SECURITY_PROTOCOL)
            .map_or(Some(Protocol::Plaintext), |it| Protocol::named(&it));
        let protocol = protocol.ok_or_else(|| {
            let names = Protocol::NAMED.map(|it| it.0).join(", ");
            PropertyError::new(keys::SECURITY_PROTOCOL, format!("write one of {names}"))
        })?;
        let tls = protocol.has_tls().then(|| TlsSettings::read(get)).transpose()?;
        let login = protocol.has_sasl().then(|| {
            let mechanism = Mechanism::named(&get(keys::SASL_MECHANISM).unwrap_or_default());
            let mechanism = mechanism.map_err(|it| PropertyError::new(keys::SASL_MECHANISM, it))?;
            LoginSettings::read(mechanism, get)
        });
        Ok(ConnectorSettings { tls, login: login.transpose()? })
    }

    /// A property that makes it read a file.
    pub fn file_property(&self) -> Option<&'static str> {
        let of_login = match &self.login {
            Some(LoginSettings::Token(token)) => token.file_property(),
            _ => None,
        };
        self.tls.as_ref().and_then(TlsSettings::file_property).or(of_login)
    }
}

/// The default is plaintext. Clones share their keys, on any shard.
#[derive(Clone, Default)]
pub struct Connector {
    pub tls: Option<Arc<Tls>>,
    login: Option<Arc<Login>>,
}

impl Connector {
    pub async fn load(
        disk: &dyn Disk,
        settings: ConnectorSettings,
    ) -> Result<Connector, PropertyError> {
        let tls = match settings.tls {
            Some(tls) => Some(Arc::new(Tls::load(disk, tls, Role::Client).await?)),
            None => None,
        };
        Ok(Connector { tls, login: settings.login.map(Login::new).map(Arc::new) })
    }

    /// Connects to the first address of `host` that accepts, learns its versions, and logs in.
    // Boxed, so that it is compiled here and not in each crate that calls it.
    pub fn connect<'a>(
        &'a self,
        (runtime, network): (&'a Runtime, &'a Rc<dyn Network>),
        (host, port): (&'a str, u16),
        client_id: &'a str,
        scratch: Scratch,
    ) -> LocalBoxFuture<'a, Result<ClientConnection, ConnectionError>> {
        Box::pin(async move {
            let stream = self
                .dial(&**network, host, port)
                .await
                .map_err(|it| explain_tls_error(it.into()))?;
            // Under TLS 1.3, a client hears that its certificate is refused only with its first reply.
            let mut connection = ClientConnection::over(stream, client_id, scratch)
                .await
                .map_err(explain_tls_error)?;
            if let Some(login) = self.login.clone() {
                let session = Session::new(runtime.clone(), network.clone(), login);
                connection.session = Box::pin(session.log_in(&mut connection)).await?;
            }
            Ok(connection)
        })
    }

    /// For a protocol of the caller's own, which starts once the login is over.
    pub fn open_stream<'a>(
        &'a self,
        (runtime, network): (&'a Runtime, &'a Rc<dyn Network>),
        (host, port): (&'a str, u16),
        scratch: Scratch,
    ) -> LocalBoxFuture<'a, Result<Rc<dyn Stream>, ConnectionError>> {
        Box::pin(async move {
            Ok(match self.login {
                Some(_) => self
                    .connect((runtime, network), (host, port), "ringmill", scratch)
                    .await?
                    .into_stream(),
                None => self.dial(&**network, host, port).await?,
            })
        })
    }

    async fn dial(
        &self,
        network: &dyn Network,
        host: &str,
        port: u16,
    ) -> io::Result<Rc<dyn Stream>> {
        let socket = network.dial(host, port).await?;
        let Some(tls) = &self.tls else { return Ok(socket) };
        let stream = tls.wrap(socket, host)?;
        stream.handshake().await?;
        Ok(stream)
    }
}

fn explain_tls_error(error: ConnectionError) -> ConnectionError {
    match error {
        ConnectionError::Io(cause) | ConnectionError::Frame(crate::FrameError::Io(cause))
            if tls::is_refusal(&cause) =>
        {
            ConnectionError::Authentication(format!("TLS failed: {cause}"))
        }
        // An alert's first two bytes, read as a length.
        ConnectionError::Frame(crate::FrameError::Length { length, .. })
            if length >> 16 == 0x1503 =>
        {
            ConnectionError::Authentication(
                "this listener has TLS; change security.protocol".to_owned(),
            )
        }
        other => other,
    }
}

//! How a client or a node secures the connections that it opens.

use std::{io, rc::Rc, sync::Arc, time::Duration};

use kafka_protocol::{
    ResponseError,
    messages::{SaslAuthenticateRequest, SaslHandshakeRequest},
};
use ringmill_core::runtime::{Disk, Network, Runtime, Stream, Tick};

use crate::{
    Scratch,
    client::{ClientConnection, ConnectionError},
    properties::PropertyError,
    sasl::{Login, LoginSettings},
    tls::{self, Role, Tls, TlsSettings},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnectorSettings {
    pub tls: Option<TlsSettings>,
    pub login: Option<LoginSettings>,
}

/// The default is plaintext. Clones share their keys, on any shard.
#[derive(Clone, Default)]
pub struct Connector {
    pub tls: Option<Arc<Tls>>,
    login: Option<Arc<Login>>,
}

/// What a connection needs to log in again (KIP-368).
pub(crate) struct Session {
    runtime: Runtime,
    network: Rc<dyn Network>,
    login: Arc<Login>,
    renew_at: Tick,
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
    pub async fn connect(
        &self,
        (runtime, network): (&Runtime, &Rc<dyn Network>),
        (host, port): (&str, u16),
        client_id: &str,
        scratch: Scratch,
    ) -> Result<ClientConnection, ConnectionError> {
        let stream = self.dial(&**network, host, port).await.map_err(|it| blame_tls(it.into()))?;
        // Under TLS 1.3, a client hears that its certificate is refused only with its first reply.
        let mut connection =
            ClientConnection::over(stream, client_id, scratch).await.map_err(blame_tls)?;
        if let Some(login) = self.login.clone() {
            let (runtime, network) = (runtime.clone(), network.clone());
            let session = Session { renew_at: runtime.now(), runtime, network, login };
            connection.session = Box::pin(session.log_in(&mut connection)).await?;
        }
        Ok(connection)
    }

    /// For a protocol of the caller's own, which starts once the login is over.
    pub async fn open_stream(
        &self,
        (runtime, network): (&Runtime, &Rc<dyn Network>),
        (host, port): (&str, u16),
        scratch: Scratch,
    ) -> Result<Rc<dyn Stream>, ConnectionError> {
        Ok(match self.login {
            Some(_) => self
                .connect((runtime, network), (host, port), "ringmill", scratch)
                .await?
                .into_stream(),
            None => self.dial(&**network, host, port).await?,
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

fn blame_tls(error: ConnectionError) -> ConnectionError {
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

impl Session {
    pub fn is_due(&self) -> bool {
        self.runtime.now() >= self.renew_at
    }

    /// Gives itself back if the broker has set the session an end.
    pub async fn log_in(
        self,
        connection: &mut ClientConnection,
    ) -> Result<Option<Box<Session>>, ConnectionError> {
        let (mechanism, started) = (self.login.mechanism(), self.runtime.now());
        let version = connection.version::<SaslAuthenticateRequest>(2)?;
        let request = SaslHandshakeRequest::default().with_mechanism(mechanism.name().into());
        let offer = connection.call_at_once(&request, 1).await?;
        if let Some(error) = ResponseError::try_from_code(offer.error_code) {
            let offered = Vec::from_iter(offer.mechanisms.iter().map(|it| it.as_str())).join(", ");
            return Err(ConnectionError::Authentication(match error {
                ResponseError::IllegalSaslState => {
                    "this listener has no SASL; change security.protocol".to_owned()
                }
                _ => format!("this listener has no {mechanism}, only {offered}"),
            }));
        }
        let mut lifetime_ms = 0;
        let ask = async |message: String| {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
            let answer = connection.call_at_once(&request, version).await?;
            if let Some(error) = ResponseError::try_from_code(answer.error_code) {
                let reason = answer.error_message.map_or(error.to_string(), |it| it.to_string());
                return Err(ConnectionError::Authentication(reason));
            }
            lifetime_ms = answer.session_lifetime_ms;
            Ok(answer.auth_bytes.to_vec())
        };
        self.login.converse((&self.runtime, &*self.network), ask).await?;
        let renew_at = started + Duration::from_millis(lifetime_ms.max(0) as u64 / 5 * 4);
        Ok((lifetime_ms > 0).then(|| Box::new(Session { renew_at, ..self })))
    }
}

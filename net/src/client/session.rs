//! A connection's SASL authentication, and its reauthentication.

use std::{rc::Rc, sync::Arc, time::Duration};

use kafka_protocol::{
    ResponseError,
    messages::{SaslAuthenticateRequest, SaslHandshakeRequest},
};
use ringmill_core::runtime::{Network, Runtime, Tick};

use super::{ClientConnection, ConnectionError};
use crate::sasl::Login;

/// What a connection needs to log in again (KIP-368).
pub(crate) struct Session {
    runtime: Runtime,
    network: Rc<dyn Network>,
    login: Arc<Login>,
    renew_at: Tick,
}

impl Session {
    pub fn new(runtime: Runtime, network: Rc<dyn Network>, login: Arc<Login>) -> Session {
        Session { renew_at: runtime.now(), runtime, network, login }
    }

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
        let offer = connection.call_without_login(&request, 1).await?;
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
        let exchange = async |message: String| {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
            let answer = connection.call_without_login(&request, version).await?;
            if let Some(error) = ResponseError::try_from_code(answer.error_code) {
                let reason = answer.error_message.map_or(error.to_string(), |it| it.to_string());
                return Err(ConnectionError::Authentication(reason));
            }
            lifetime_ms = answer.session_lifetime_ms;
            Ok(answer.auth_bytes.to_vec())
        };
        self.login.authenticate((&self.runtime, &*self.network), exchange).await?;
        let renew_at = started + Duration::from_millis(lifetime_ms.max(0) as u64 / 5 * 4);
        Ok((lifetime_ms > 0).then(|| Box::new(Session { renew_at, ..self })))
    }
}

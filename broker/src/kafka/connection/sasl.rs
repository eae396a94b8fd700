//! The server's side of SASL: a handshake that chooses the mechanism, and then its messages.

use std::{future::poll_fn, io, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use kafka_protocol::{
    ResponseError,
    messages::{
        ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
        SaslHandshakeResponse,
    },
};
use ringmill_config::{CredentialCheck, EnabledMechanism, Excerpt};
use ringmill_controller::metadata::Image;
use ringmill_core::runtime::Stream;
use ringmill_net::{
    FrameError, FrameReader, SendQueue,
    sasl::{
        self, Mechanism, oauth,
        scram::{self, Hash, Verifier},
    },
    wire::Reader,
};

use crate::{
    kafka::{
        apis::api_versions,
        message::{Header, Reply, RequestError},
        server::Processor,
    },
    services::security::{Identity, Principal, SecuredListener, Security},
    shard::Shard,
};

#[derive(Debug, thiserror::Error)]
pub enum AuthenticationError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("it has sent {0:?} instead of logging in")]
    OutOfTurn(ApiKey),
    #[error("it has taken longer than ringmill.authentication.timeout.ms")]
    TooSlow,
    #[error("{0}")]
    Refused(String),
}

const INVALID_TOKEN: &str = r#"{"status":"invalid_token"}"#;

/// Nothing else uses the connection meanwhile.
pub(super) struct SaslServer<'a> {
    pub shard: &'a Shard,
    pub secured_listener: &'a SecuredListener,
    pub image: &'a dyn Fn() -> Arc<Image>,
    pub stream: &'a dyn Stream,
    pub reader: &'a mut FrameReader,
}

pub(super) struct SaslSession {
    pub principal: Principal,
    pub mechanism: Mechanism,
    pub lifetime: Option<Duration>,
}

/// The messages of one mechanism.
struct SaslExchange<'a, 'b> {
    sasl_server: &'a mut SaslServer<'b>,
    /// After version 0 of the handshake, each message is a frame of its own.
    is_bare: bool,
    unanswered: Option<Header>,
}

struct Authenticated {
    principal: Principal,
    last_message: String,
    valid_for: Option<Duration>,
}

impl SaslServer<'_> {
    /// A client may ask for the versions first. Twice, since its first try may be too new.
    pub async fn first_request(&mut self) -> Result<(Header, Reader), AuthenticationError> {
        for _ in 0..2 {
            match self.request().await? {
                (header, body) if header.key == ApiKey::ApiVersions => {
                    self.send(api_versions::answer(self.shard, header, body)?).await?
                }
                other => return Ok(other),
            }
        }
        self.request().await
    }

    /// `before` is who the connection is already, if it is renewing its session.
    pub async fn run(
        &mut self,
        (header, body): (Header, Reader),
        before: Option<&Identity>,
    ) -> Result<SaslSession, AuthenticationError> {
        let offer = self.handshake(header, body, before).await?;
        let mut exchange =
            SaslExchange { sasl_server: self, is_bare: header.version == 0, unanswered: None };
        let authenticated =
            exchange.authenticate(&offer).await.and_then(|authenticated| match before {
                Some(before) if before.principal != authenticated.principal => {
                    Err(AuthenticationError::Refused(format!(
                        "{} cannot become {}",
                        before.principal, authenticated.principal
                    )))
                }
                _ => Ok(authenticated),
            });
        match authenticated {
            Ok(Authenticated { principal, last_message, valid_for }) => {
                let lifetime = offer.max_session.into_iter().chain(valid_for).min();
                exchange.answer(last_message, lifetime).await?;
                Ok(SaslSession { principal, mechanism: offer.mechanism, lifetime })
            }
            Err(failure @ AuthenticationError::Refused(_)) => {
                exchange.refuse(offer.mechanism).await?;
                Err(failure)
            }
            Err(other) => Err(other),
        }
    }

    async fn handshake(
        &mut self,
        header: Header,
        body: Reader,
        before: Option<&Identity>,
    ) -> Result<EnabledMechanism, AuthenticationError> {
        if header.key != ApiKey::SaslHandshake {
            return Err(AuthenticationError::OutOfTurn(header.key));
        }
        let wanted = header.decode::<SaslHandshakeRequest>(body)?.mechanism;
        let is_open_to_it = |it: &&EnabledMechanism| {
            before.is_none_or(|before| before.mechanism == Some(it.mechanism))
        };
        let offers = self.secured_listener.settings.mechanisms.iter().filter(is_open_to_it);
        let chosen = offers.clone().find(|it| it.mechanism.name() == &*wanted).cloned();
        let response = SaslHandshakeResponse::default()
            .with_mechanisms(offers.map(|it| it.mechanism.name().into()).collect())
            .with_error_code(
                chosen.as_ref().map_or(ResponseError::UnsupportedSaslMechanism.code(), |_| 0),
            );
        self.send(header.encode(response)?).await?;
        chosen.ok_or_else(|| {
            AuthenticationError::Refused(format!(
                "the mechanism {} is not on offer",
                Excerpt(&wanted)
            ))
        })
    }

    async fn request(&mut self) -> Result<(Header, Reader), AuthenticationError> {
        Ok(Header::read(self.frame().await?, &mut String::new())?)
    }

    async fn frame(&mut self) -> Result<BytesMut, FrameError> {
        let (scratch, limit) = (
            &Processor::of(self.shard).scratch,
            self.secured_listener.settings.max_login_frame_bytes,
        );
        let length = poll_fn(|cx| self.reader.poll_length(cx, self.stream, scratch)).await?;
        if length > limit {
            return Err(FrameError::Length { length: length as i32, limit });
        }
        poll_fn(|cx| self.reader.poll_frame(cx, self.stream, scratch)).await
    }

    async fn send(&mut self, reply: Reply) -> Result<(), AuthenticationError> {
        let mut queue = SendQueue::default();
        queue.spliced_frame(reply.head, reply.records);
        Ok(poll_fn(|cx| queue.poll_flush(cx, self.stream)).await?)
    }

    fn verifier(&self, hash: Hash, user: &str) -> Verifier {
        let (image, security) = ((self.image)(), Security::of(self.shard));
        let first = security
            .initial_users
            .iter()
            .filter(|it| it.name == user && !image.users().have_begun());
        let mut credentials =
            image.users().credentials(user).iter().chain(first.flat_map(|it| &it.added));
        match credentials.find(|it| it.mechanism == hash as i8) {
            Some(credential) => credential.verifier(),
            // All brokers know that id, and nobody is told it before a login.
            None => hash.decoy(&image.cluster_id().0, user),
        }
    }
}

impl SaslExchange<'_, '_> {
    async fn authenticate(
        &mut self,
        offer: &EnabledMechanism,
    ) -> Result<Authenticated, AuthenticationError> {
        let (shard, first) = (self.sasl_server.shard, self.message().await?);
        let malformed = || {
            AuthenticationError::Refused(format!("its {} message is malformed", offer.mechanism))
        };
        let wrong = |user| {
            AuthenticationError::Refused(format!(
                "{} is unknown to {}, or its password is wrong",
                Principal::user(user),
                offer.mechanism
            ))
        };
        let authenticated = |user, last_message| Authenticated {
            principal: Principal::user(user),
            last_message,
            valid_for: None,
        };
        match &offer.check {
            CredentialCheck::Passwords(passwords) => {
                let (user, given) = sasl::read_plain(&first).ok_or_else(malformed)?;
                // No given password is empty, so an unknown user fails after the same work.
                let known = passwords.get(user).map_or("", |it| &it.0);
                let is_right = sasl::is_same_secret(given.as_bytes(), known.as_bytes());
                if is_right { Ok(authenticated(user, String::new())) } else { Err(wrong(user)) }
            }
            CredentialCheck::Scram(hash) => {
                let (nonce, find) = (scram::random_text(&shard.runtime), |user: &str| {
                    self.sasl_server.verifier(*hash, user)
                });
                let (server, challenge) =
                    scram::Server::start(*hash, &first, &nonce, find).ok_or_else(malformed)?;
                self.answer(challenge, None).await?;
                let last_message =
                    server.finish(&self.message().await?).ok_or_else(|| wrong(&server.user))?;
                Ok(authenticated(&server.user, last_message))
            }
            CredentialCheck::Token(_) => {
                let (claimed, token) = oauth::read_message(&first).ok_or_else(malformed)?;
                let keys = self
                    .sasl_server
                    .secured_listener
                    .keys
                    .as_ref()
                    .expect("a listener that takes tokens has their keys");
                let reason = match keys.check(shard, token).await {
                    Ok((principal, left))
                        if claimed.is_none_or(|name| name == principal.name()) =>
                    {
                        return Ok(Authenticated {
                            principal,
                            last_message: String::new(),
                            valid_for: Some(left),
                        });
                    }
                    Ok(_) => "the token is for another user",
                    Err(reason) => reason,
                };
                // RFC 7628 fails a client only once it has acknowledged the complaint. Not all do.
                self.answer(INVALID_TOKEN.to_owned(), None).await?;
                _ = self.message().await;
                Err(AuthenticationError::Refused(reason.to_owned()))
            }
        }
    }

    async fn message(&mut self) -> Result<Bytes, AuthenticationError> {
        if self.is_bare {
            return Ok(self.sasl_server.frame().await?.freeze());
        }
        let (header, body) = self.sasl_server.request().await?;
        if header.key != ApiKey::SaslAuthenticate {
            return Err(AuthenticationError::OutOfTurn(header.key));
        }
        self.unanswered = Some(header);
        Ok(header.decode::<SaslAuthenticateRequest>(body)?.auth_bytes)
    }

    async fn answer(
        &mut self,
        message: String,
        lifetime: Option<Duration>,
    ) -> Result<(), AuthenticationError> {
        let reply = match self.unanswered.take() {
            None => Reply { head: message.as_str().into(), records: Vec::new() },
            Some(header) => header.encode(
                SaslAuthenticateResponse::default()
                    .with_error_message(None)
                    .with_auth_bytes(message.into())
                    // Zero would mean no end.
                    .with_session_lifetime_ms(
                        lifetime.map_or(0, |it| it.as_millis().max(1) as i64),
                    ),
            )?,
        };
        self.sasl_server.send(reply).await
    }

    /// The client is not told why. Bare messages have no way to tell it at all.
    async fn refuse(&mut self, mechanism: Mechanism) -> Result<(), AuthenticationError> {
        let Some(header) = self.unanswered.take() else { return Ok(()) };
        let message = match mechanism {
            Mechanism::OAuthBearer => INVALID_TOKEN.to_owned(),
            _ => {
                format!("Authentication failed: invalid credentials for SASL mechanism {mechanism}")
            }
        };
        let response = SaslAuthenticateResponse::default()
            .with_error_code(ResponseError::SaslAuthenticationFailed.code())
            .with_error_message(Some(message.into()));
        let shard = self.sasl_server.shard;
        shard.runtime.sleep(shard.node.settings.security.failure_delay).await;
        self.sasl_server.send(header.encode(response)?).await
    }
}

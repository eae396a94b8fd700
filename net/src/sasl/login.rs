//! A client's credentials, and its side of an exchange.

use std::sync::Mutex;

use ringmill_core::runtime::{Network, Runtime};

use super::{
    Mechanism, is_same_secret,
    jaas::Jaas,
    oauth::{TokenCache, TokenSettings},
    scram::{self, Hash},
};
use crate::{
    error::ConnectionError,
    keys,
    properties::{Lookup, PropertyError, Secret},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoginSettings {
    Plain { user: String, password: Secret },
    Scram { hash: Hash, user: String, password: Secret },
    Token(Box<TokenSettings>),
}

/// Shared by all of a client's connections, on any shard.
pub struct Login {
    settings: LoginSettings,
    /// The last one, since it takes milliseconds.
    salted: Mutex<Option<Salted>>,
    tokens: TokenCache,
}

struct Salted {
    salt: Vec<u8>,
    iterations: u32,
    password: Vec<u8>,
}

impl LoginSettings {
    pub fn read(mechanism: Mechanism, get: Lookup<'_>) -> Result<LoginSettings, PropertyError> {
        let jaas = get(keys::SASL_JAAS_CONFIG).as_deref().map(Jaas::parse).transpose()?;
        jaas.iter().try_for_each(|jaas| jaas.check_module(mechanism))?;
        let jaas = jaas.unwrap_or_default();
        let credentials = || {
            let both = jaas.option("username").zip(jaas.option("password"));
            let (user, password) = both.ok_or_else(|| {
                PropertyError::new(
                    keys::SASL_JAAS_CONFIG,
                    format!("{mechanism} needs a username and a password there"),
                )
            })?;
            Ok((user.to_owned(), Secret(password.to_owned())))
        };
        match mechanism {
            Mechanism::Plain => {
                credentials().map(|(user, password)| Self::Plain { user, password })
            }
            Mechanism::Scram(hash) => {
                credentials().map(|(user, password)| Self::Scram { hash, user, password })
            }
            Mechanism::OAuthBearer => Ok(Self::Token(TokenSettings::read(&jaas, get)?.into())),
        }
    }
}

impl Login {
    pub fn new(settings: LoginSettings) -> Login {
        Login { settings, salted: Mutex::default(), tokens: TokenCache::default() }
    }

    pub fn mechanism(&self) -> Mechanism {
        match self.settings {
            LoginSettings::Plain { .. } => Mechanism::Plain,
            LoginSettings::Scram { hash, .. } => Mechanism::Scram(hash),
            LoginSettings::Token(_) => Mechanism::OAuthBearer,
        }
    }

    /// `exchange` sends one message, and gives the server's answer.
    pub async fn authenticate(
        &self,
        (runtime, network): (&Runtime, &dyn Network),
        mut exchange: impl AsyncFnMut(String) -> Result<Vec<u8>, ConnectionError>,
    ) -> Result<(), ConnectionError> {
        let refused = |reason: &str| ConnectionError::Authentication(reason.to_owned());
        match &self.settings {
            LoginSettings::Plain { user, password } => {
                exchange(format!("\0{user}\0{}", password.0)).await.map(drop)
            }
            LoginSettings::Scram { hash, user, password } => {
                let (client, first) =
                    scram::Client::start(*hash, user, scram::random_text(runtime));
                let salted = |salt: &[u8], iterations| self.salt(*hash, password, salt, iterations);
                let proved = client.prove(&exchange(first).await?, salted);
                let (proof, expected) =
                    proved.ok_or_else(|| refused("its challenge is malformed"))?;
                match is_same_secret(&exchange(proof).await?, expected.as_bytes()) {
                    true => Ok(()),
                    false => Err(refused("the broker has not proved that it knows this user")),
                }
            }
            LoginSettings::Token(settings) => {
                let error_message =
                    exchange(self.tokens.message(settings, runtime, network).await?).await?;
                if error_message.is_empty() {
                    return Ok(());
                }
                self.tokens.forget();
                // RFC 7628 has the client acknowledge the error, and only then fails it.
                exchange("\x01".to_owned()).await?;
                Err(refused("the broker refuses the token"))
            }
        }
    }

    fn salt(&self, hash: Hash, password: &Secret, salt: &[u8], iterations: u32) -> Vec<u8> {
        let mut last = self.salted.lock().expect("nothing panics under this lock");
        last.take_if(|last| last.salt != salt || last.iterations != iterations);
        let compute = || Salted {
            salt: salt.to_vec(),
            iterations,
            password: hash.salt_password(&password.0, salt, iterations),
        };
        last.get_or_insert_with(compute).password.clone()
    }
}

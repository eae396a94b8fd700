//! Checks JSON Web Tokens (RFC 7519) against an identity provider's public keys (RFC 7517).

use std::{
    rc::Rc,
    sync::{Arc, Mutex},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use ringmill_config::{JWKS_URL, TokenValidation};
use ringmill_core::runtime::{Priority, Tick};
use ringmill_net::properties::PropertyError;
use serde_json::Value;

use super::principal::Principal;
use crate::shard::Shard;

/// Kafka's first pause. With none, a provider that is down would keep a core busy.
const MIN_RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct KeySet {
    rules: TokenValidation,
    /// With when they were last asked for. Only logins take the lock.
    known: Mutex<(Arc<[Value]>, Tick)>,
    /// Logins that name an unknown key wait here for the one that is asking for it.
    asking: futures_util::lock::Mutex<()>,
}

impl KeySet {
    /// An identity provider that is down must not keep a broker from serving its other clients.
    pub async fn load(
        shard: &Rc<Shard>,
        rules: &TokenValidation,
    ) -> Result<Arc<KeySet>, PropertyError> {
        let keys = Arc::new(KeySet {
            rules: rules.clone(),
            known: Mutex::default(),
            asking: Default::default(),
        });
        let mut outcome = keys.fetch(shard).await;
        if let Err(problem) = &outcome
            && rules.keys.is_file()
        {
            return Err(PropertyError::new(JWKS_URL, problem));
        }
        let (refreshed, own) = (keys.clone(), shard.clone());
        shard.runtime.spawn(Priority::Background, async move {
            let TokenValidation { refresh_interval, retry_backoff, .. } = refreshed.rules;
            let retry_pause = retry_backoff.max(MIN_RETRY_PAUSE).min(refresh_interval);
            loop {
                let pause = if outcome.is_ok() { refresh_interval } else { retry_pause };
                refreshed.report(outcome);
                own.runtime.sleep(pause).await;
                outcome = refreshed.fetch(&own).await;
            }
        });
        Ok(keys)
    }

    /// Gives whom the token is for, and for how much longer. An error is for the log alone.
    pub async fn check(
        &self,
        shard: &Shard,
        token: &str,
    ) -> Result<(Principal, Duration), &'static str> {
        let malformed = "the token is malformed";
        let (signed, signature) = token.rsplit_once('.').ok_or(malformed)?;
        let (header, claims) = signed.split_once('.').ok_or(malformed)?;
        let json = |part| serde_json::from_slice::<Value>(&decode(part)?).ok();
        let header = json(header).filter(|header| header["crit"].is_null()).ok_or(malformed)?;
        let signature = decode(signature).ok_or(malformed)?;

        let is_named = |key: &&Value| header["kid"].is_null() || key["kid"] == header["kid"];
        let is_known = || self.known().0.iter().any(|key| is_named(&key));
        if !is_known() {
            let _turn = self.asking.lock().await;
            let asked_at = self.known().1;
            if !is_known() && shard.runtime.now() >= asked_at + self.rules.retry_backoff {
                self.report(self.fetch(shard).await);
            }
        }
        let (keys, algorithm) = (self.known().0.clone(), header["alg"].as_str().ok_or(malformed)?);
        if !keys
            .iter()
            .filter(is_named)
            .any(|key| verify(key, algorithm, signed, &signature).is_some())
        {
            return Err("no known key has signed the token");
        }
        check_claims(
            &self.rules,
            &json(claims).ok_or(malformed)?,
            shard.runtime.system_clock().time_ms(shard.runtime.now()),
        )
    }

    async fn fetch(&self, shard: &Shard) -> Result<(), String> {
        self.known().1 = shard.runtime.now();
        let document = self.rules.keys.fetch(&shard.runtime, &*shard.network, None).await;
        let document =
            serde_json::from_slice::<Value>(&document.map_err(|error| error.to_string())?);
        let keys = document.ok().and_then(|it| Some(it["keys"].as_array()?.as_slice().into()));
        self.known().0 = keys.ok_or("it is no JSON Web Key Set")?;
        Ok(())
    }

    fn report(&self, outcome: Result<(), String>) {
        if let Err(problem) = outcome {
            tracing::warn!("cannot get the keys for tokens from {}: {problem}", self.rules.keys);
        }
    }

    fn known(&self) -> std::sync::MutexGuard<'_, (Arc<[Value]>, Tick)> {
        self.known.lock().expect("a panic ends the process")
    }
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text.trim_end_matches('=')).ok()
}

/// Only public-key algorithms count, so a token can choose neither `none` nor a shared secret.
fn verify(key: &Value, algorithm: &str, signed: &str, signature: &[u8]) -> Option<()> {
    let allows = |field: &str, value: &str| key[field].is_null() || key[field] == value;
    let number = |name: &str| decode(key[name].as_str()?);
    let rsa = |parameters| {
        // Some providers put a zero in front, as for a signed number.
        let unsigned =
            |name| Some(Vec::from_iter(number(name)?.into_iter().skip_while(|&byte| byte == 0)));
        let key = RsaPublicKeyComponents { n: unsigned("n")?, e: unsigned("e")? };
        key.verify(parameters, signed.as_bytes(), signature).ok()
    };
    let curve = |parameters| {
        let point = [vec![4], number("x")?, number("y")?].concat();
        UnparsedPublicKey::new(parameters, point).verify(signed.as_bytes(), signature).ok()
    };
    match (key["kty"].as_str()?, algorithm) {
        _ if !allows("use", "sig") || !allows("alg", algorithm) => None,
        ("RSA", "RS256") => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
        ("RSA", "RS384") => rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
        ("RSA", "RS512") => rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
        ("RSA", "PS256") => rsa(&signature::RSA_PSS_2048_8192_SHA256),
        ("RSA", "PS384") => rsa(&signature::RSA_PSS_2048_8192_SHA384),
        ("RSA", "PS512") => rsa(&signature::RSA_PSS_2048_8192_SHA512),
        ("EC", "ES256") => curve(&signature::ECDSA_P256_SHA256_FIXED),
        ("EC", "ES384") => curve(&signature::ECDSA_P384_SHA384_FIXED),
        _ => None,
    }
}

fn check_claims(
    rules: &TokenValidation,
    claims: &Value,
    now_ms: i64,
) -> Result<(Principal, Duration), &'static str> {
    let (now, skew) = (now_ms as f64 / 1000.0, rules.clock_skew.as_secs_f64());
    let left = claims["exp"].as_f64().ok_or("the token has no expiry")? + skew - now;
    if left <= 0.0 {
        return Err("the token has expired");
    }
    if !claims["nbf"].is_null() && claims["nbf"].as_f64().is_none_or(|start| start > now + skew) {
        return Err("the token is not valid yet");
    }
    if rules.issuer.as_ref().is_some_and(|issuer| claims["iss"] != **issuer) {
        return Err("the token is from another issuer");
    }
    let audiences =
        claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
    let is_named = |expected: &String| audiences.iter().any(|it| *it == **expected);
    if !rules.audiences.is_empty() && !rules.audiences.iter().any(is_named) {
        return Err("the token is for another audience");
    }
    let subject = claims[&rules.subject_claim].as_str().map(str::trim).filter(|it| !it.is_empty());
    let left = Duration::from_secs_f64(left.min(f64::from(u32::MAX)));
    Ok((Principal::user(subject.ok_or("the token has no subject")?), left))
}

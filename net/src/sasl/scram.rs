//! Both ends of SCRAM (RFC 5802), without channel binding. As in Kafka, names and passwords are
//! their UTF-8 bytes, with no SASLprep.

use std::{num::NonZeroU32, ops::RangeInclusive};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ring::{digest, hmac, pbkdf2};
use ringmill_core::runtime::Runtime;

use super::is_same_secret;

/// Kafka's bounds. The upper one also limits what a server can make a client compute.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;

/// Numbered as in the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hash {
    Sha256 = 1,
    Sha512 = 2,
}

/// What a server keeps of a password. It is not enough to log in with.
#[derive(Clone)]
pub struct Verifier {
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

/// For a salt or a nonce.
pub fn random_text(runtime: &Runtime) -> String {
    BASE64.encode([(); 3].map(|()| runtime.random().to_le_bytes()).as_flattened())
}

impl Hash {
    pub fn from_code(code: i8) -> Option<Hash> {
        [Hash::Sha256, Hash::Sha512].into_iter().find(|&hash| hash as i8 == code)
    }

    pub fn output_bytes(self) -> usize {
        self.algorithm().digest_algorithm().output_len()
    }

    pub fn salt_password(self, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
        let algorithm = match self {
            Hash::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Hash::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let iterations = NonZeroU32::new(iterations).expect("the count is within ITERATIONS");
        let mut salted = vec![0; self.output_bytes()];
        pbkdf2::derive(algorithm, iterations, salt, password.as_bytes(), &mut salted);
        salted
    }

    pub fn verifier(self, salted_password: &[u8], salt: &[u8], iterations: u32) -> Verifier {
        Verifier {
            iterations,
            salt: salt.to_vec(),
            stored_key: self.digest(&self.sign(salted_password, "Client Key")),
            server_key: self.sign(salted_password, "Server Key"),
        }
    }

    /// Fits no password, and has the same salt each time. It stands in for a user who does not
    /// exist, so that a stranger cannot find out who does.
    pub fn decoy(self, secret: &[u8], user: &str) -> Verifier {
        let salt = BASE64.encode(&self.sign(secret, user)[..24]).into_bytes();
        Verifier { iterations: *ITERATIONS.start(), salt, stored_key: vec![], server_key: vec![] }
    }

    fn algorithm(self) -> hmac::Algorithm {
        match self {
            Hash::Sha256 => hmac::HMAC_SHA256,
            Hash::Sha512 => hmac::HMAC_SHA512,
        }
    }

    fn sign(self, key: &[u8], text: &str) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithm(), key), text.as_bytes()).as_ref().to_vec()
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithm().digest_algorithm(), bytes).as_ref().to_vec()
    }
}

/// A server that has read the client's first message.
pub struct Server {
    hash: Hash,
    verifier: Verifier,
    pub user: String,
    header: String,
    nonce: String,
    transcript: String,
}

impl Server {
    /// Also gives the challenge. `None` if the message is malformed.
    pub fn start(
        hash: Hash,
        message: &[u8],
        own_nonce: &str,
        find: impl FnOnce(&str) -> Verifier,
    ) -> Option<(Server, String)> {
        let message = str::from_utf8(message).ok()?;
        let (acting_as, bare) =
            message.strip_prefix("n,").or(message.strip_prefix("y,"))?.split_once(',')?;
        let mut fields = bare.split(',');
        let (name, nonce) =
            (fields.next()?.strip_prefix("n=")?, fields.next()?.strip_prefix("r=")?);
        let is_own = acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name);
        // That asks for a delegation token, and there are none.
        let wants_token = fields.any(|extension| extension == "tokenauth=true");
        if !is_own || wants_token || name.is_empty() || nonce.is_empty() {
            return None;
        }
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let (verifier, nonce) = (find(&user), format!("{nonce}{own_nonce}"));
        let challenge =
            format!("r={nonce},s={},i={}", BASE64.encode(&verifier.salt), verifier.iterations);
        let header = BASE64.encode(&message[..message.len() - bare.len()]);
        let transcript = format!("{bare},{challenge}");
        Some((Server { hash, verifier, user, header, nonce, transcript }, challenge))
    }

    /// Gives the last message, if the client has proved that it knows the password.
    pub fn finish(&self, message: &[u8]) -> Option<String> {
        let Server { hash, verifier, .. } = self;
        let (signed, proof) = str::from_utf8(message).ok()?.rsplit_once(",p=")?;
        let mut fields = signed.split(',');
        let (header, nonce) =
            (fields.next()?.strip_prefix("c=")?, fields.next()?.strip_prefix("r=")?);
        let transcript = format!("{},{signed}", self.transcript);
        let proof = BASE64.decode(proof).ok().filter(|it| it.len() == hash.output_bytes())?;
        let client_key = xor(&proof, &hash.sign(&verifier.stored_key, &transcript));
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        let is_proved = header == self.header
            && nonce.ends_with(&self.nonce)
            && is_same_secret(&hash.digest(&client_key), &verifier.stored_key);
        is_proved
            .then(|| format!("v={}", BASE64.encode(hash.sign(&verifier.server_key, &transcript))))
    }
}

pub struct Client {
    hash: Hash,
    nonce: String,
    bare: String,
}

impl Client {
    /// Also gives the first message.
    pub fn start(hash: Hash, user: &str, nonce: String) -> (Client, String) {
        let bare = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        let first = format!("n,,{bare}");
        (Client { hash, nonce, bare }, first)
    }

    /// Gives the proof, and what a server that knows the user must then answer.
    /// `salted` turns a salt and a count of iterations into the salted password.
    pub fn prove(
        &self,
        challenge: &[u8],
        salted: impl FnOnce(&[u8], u32) -> Vec<u8>,
    ) -> Option<(String, String)> {
        let (hash, challenge) = (self.hash, str::from_utf8(challenge).ok()?);
        let mut fields = challenge.split(',');
        let mut field = |prefix| fields.next()?.strip_prefix(prefix);
        let nonce = field("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = BASE64.decode(field("s=")?).ok()?;
        let iterations = field("i=")?.parse().ok().filter(|count| ITERATIONS.contains(count))?;

        let (salted, signed) = (salted(&salt, iterations), format!("c=biws,r={nonce}"));
        let Verifier { stored_key, server_key, .. } = hash.verifier(&salted, &salt, iterations);
        let transcript = format!("{},{challenge},{signed}", self.bare);
        let proof = xor(&hash.sign(&salted, "Client Key"), &hash.sign(&stored_key, &transcript));
        let signature = BASE64.encode(hash.sign(&server_key, &transcript));
        Some((format!("{signed},p={}", BASE64.encode(proof)), format!("v={signature}")))
    }
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(a, b)| a ^ b).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HASH: Hash = Hash::Sha256;

    /// The server, the client's proof, and the answer that the client expects.
    fn converse(user: &str, password: &str, verifier: Verifier) -> (Server, String, String) {
        let (client, first) = Client::start(HASH, user, "rOprNGfwEbeRWgbNEkqO".to_owned());
        let own_nonce = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let (server, challenge) =
            Server::start(HASH, first.as_bytes(), own_nonce, |_| verifier).unwrap();
        let salted = |salt: &[u8], iterations| HASH.salt_password(password, salt, iterations);
        let (proof, expected) = client.prove(challenge.as_bytes(), salted).unwrap();
        (server, proof, expected)
    }

    fn pencil() -> Verifier {
        let salt = BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        HASH.verifier(&HASH.salt_password("pencil", &salt, 4096), &salt, 4096)
    }

    #[test]
    fn both_ends_give_the_values_of_rfc_7677() {
        let (server, proof, expected) = converse("user", "pencil", pencil());
        assert!(proof.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="), "{proof}");
        assert_eq!(expected, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(server.finish(proof.as_bytes()), Some(expected));
        for at in 0..proof.len() {
            let mut changed = proof.clone().into_bytes();
            changed[at] ^= 4;
            assert_eq!(server.finish(&changed), None, "byte {at} does not count");
        }
    }

    #[test]
    fn a_wrong_password_and_a_missing_user_fail_at_the_same_step() {
        for verifier in [pencil(), HASH.decoy(b"secret", "a=,b")] {
            let (server, proof, _) = converse("a=2C,b", "pen", verifier);
            assert_eq!((&*server.user, server.finish(proof.as_bytes())), ("a=2C,b", None));
        }
    }

    #[test]
    fn a_first_message_may_ask_for_nothing_more() {
        for bad in [
            "p=tls-unique,,n=a,r=x",
            "n,a=b,n=a,r=x",
            "n,,n=a,r=x,tokenauth=true",
            "n,,m=x,n=a,r=x",
            "n,,n=a",
        ] {
            assert!(
                Server::start(HASH, bad.as_bytes(), "y", |user| HASH.decoy(b"", user)).is_none()
            );
        }
    }
}

//! SASL as Kafka speaks it: the mechanisms' messages, and a client's credentials.

pub mod jaas;
mod login;
pub mod oauth;
pub mod scram;

use std::fmt;

pub(crate) use self::login::Login;
pub use self::login::LoginSettings;
use self::scram::Hash;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Hash),
    OAuthBearer,
}

impl Mechanism {
    pub const ALL: [Mechanism; 4] = [
        Mechanism::Plain,
        Mechanism::Scram(Hash::Sha256),
        Mechanism::Scram(Hash::Sha512),
        Mechanism::OAuthBearer,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Mechanism::Plain => "PLAIN",
            Mechanism::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Mechanism::Scram(Hash::Sha512) => "SCRAM-SHA-512",
            Mechanism::OAuthBearer => "OAUTHBEARER",
        }
    }

    /// The error says what to write.
    pub fn named(name: &str) -> Result<Mechanism, String> {
        let found = Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            let names = Self::ALL.map(Mechanism::name).join(", ");
            match name.eq_ignore_ascii_case("GSSAPI") {
                true => format!("Ringmill has no GSSAPI (Kerberos); write one of {names}"),
                false => format!("write one of {names}"),
            }
        })
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The user and the password in PLAIN's one message (RFC 4616). Nobody may act as another.
pub fn read_plain(message: &[u8]) -> Option<(&str, &str)> {
    let mut fields = str::from_utf8(message).ok()?.splitn(3, '\0');
    let (acting_as, user, password) = (fields.next()?, fields.next()?, fields.next()?);
    let is_whole = !user.is_empty() && !password.is_empty() && !password.contains('\0');
    (is_whole && (acting_as.is_empty() || acting_as == user)).then_some((user, password))
}

/// Takes a time that shows nothing of either secret.
pub fn is_same_secret(one: &[u8], other: &[u8]) -> bool {
    let [one, other] = [one, other].map(|it| ring::digest::digest(&ring::digest::SHA256, it));
    subtle::ConstantTimeEq::ct_eq(one.as_ref(), other.as_ref()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_has_three_fields_and_one_user() {
        assert_eq!(read_plain(b"\0ada\0pass"), Some(("ada", "pass")));
        assert_eq!(read_plain(b"ada\0ada\0pass"), Some(("ada", "pass")));
        for bad in
            [&b"root\0ada\0pass"[..], b"\0ada\0", b"\0\0pass", b"ada\0pass", b"\0a\0b\0c", b""]
        {
            assert_eq!(read_plain(bad), None, "{bad:?}");
        }
    }
}

//! Java's own keystore format. No maintained library reads it.
//!
//! After a header come the entries, and then a SHA-1 over the password and all before it.

use ring::digest::{self, SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN};

use super::{Contents, Passwords};
use crate::tls::certificate::inside;

pub const MAGIC: &[u8] = b"\xfe\xed\xfe\xed";
const VERSION: usize = 2;
const KEY_ENTRY: usize = 1;
const TRUSTED_ENTRY: usize = 2;
/// The format hashes this between the password and the entries.
const PHRASE: &[u8] = b"Mighty Aphrodite";

struct Reader<'a>(&'a [u8]);

/// As in Java, a store without a password is read unchecked.
pub fn read(file: &[u8], passwords: Passwords<'_>, wants_key: bool) -> Result<Contents, String> {
    let damaged = || "the JKS store is cut short or damaged".to_owned();
    let (body, hash) = file.split_last_chunk::<SHA1_OUTPUT_LEN>().ok_or_else(damaged)?;
    let (mut contents, sealed_key) = entries(Reader(body)).ok_or_else(damaged)?;
    if passwords.store.is_some_and(|it| sha1(&[&utf16(it), PHRASE, body]) != hash) {
        return Err(passwords.wrong());
    }
    if let Some(sealed) = sealed_key.filter(|_| wants_key) {
        let password = passwords.key.or(passwords.store).unwrap_or_default();
        let key = unseal(sealed, &utf16(password)).ok_or_else(|| passwords.wrong_for_key())?;
        contents.key = Some(super::pkcs8(key));
    }
    Ok(contents)
}

/// Also gives the first key, whose chain it is.
fn entries(mut reader: Reader<'_>) -> Option<(Contents, Option<&[u8]>)> {
    let (mut contents, mut sealed_key) = (Contents::default(), None);
    reader.take(MAGIC.len())?;
    reader.number(4).filter(|&version| version == VERSION)?;
    for _ in 0..reader.number(4)? {
        let (kind, _alias, _date) = (reader.number(4)?, reader.sized(2)?, reader.take(8)?);
        let (key, count) = match kind {
            KEY_ENTRY => (Some(reader.sized(4)?), reader.number(4)?),
            TRUSTED_ENTRY => (None, 1),
            _ => return None,
        };
        let certificate =
            |_| reader.sized(2).and_then(|_type| Some(reader.sized(4)?.to_vec().into()));
        let chain = (0..count).map(certificate).collect::<Option<Vec<_>>>()?;
        contents.trusted.extend(chain.first().cloned());
        if key.is_some() && sealed_key.is_none() {
            (sealed_key, contents.chain) = (key, chain);
        }
    }
    reader.0.is_empty().then_some((contents, sealed_key))
}

/// A salt, the key XOR a chain of hashes from that salt, and a hash of the key.
fn unseal(sealed: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    let [_algorithm, data] = inside(sealed)?[..] else { return None };
    let (salt, rest) = data.value().split_at_checked(SHA1_OUTPUT_LEN)?;
    let (hidden, hash) = rest.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
    let pads = std::iter::successors(Some(salt.to_vec()), |last| Some(sha1(&[password, last])));
    let key =
        Vec::from_iter(hidden.iter().zip(pads.skip(1).flatten()).map(|(byte, pad)| byte ^ pad));
    (sha1(&[password, &key]) == hash).then_some(key)
}

fn sha1(parts: &[&[u8]]) -> Vec<u8> {
    digest::digest(&SHA1_FOR_LEGACY_USE_ONLY, &parts.concat()).as_ref().to_vec()
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn number(&mut self, bytes: usize) -> Option<usize> {
        Some(self.take(bytes)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn sized(&mut self, length_bytes: usize) -> Option<&'a [u8]> {
        let length = self.number(length_bytes)?;
        self.take(length)
    }
}

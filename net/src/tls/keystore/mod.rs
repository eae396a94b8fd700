//! Keystores and truststores: PEM, PKCS12 and JKS. Their first bytes tell which, since Java too
//! reads a PKCS12 store that its settings call JKS.

mod jks;

use der::{Tag, TagNumber, asn1::ObjectIdentifier};
use p12_keystore::{CertificateBag, Pkcs12Archive, error::Error};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, pem::PemObject};

use super::certificate::{encoded, inside};
use crate::keys::SSL_KEY_PASSWORD;

const JCEKS_MAGIC: &[u8] = b"\xce\xce\xce\xce";
const ENCRYPTED_KEY: &str = "ENCRYPTED PRIVATE KEY";

#[derive(Default)]
pub struct Contents {
    /// Only if it was asked for.
    pub key: Option<PrivateKeyDer<'static>>,
    pub chain: Vec<CertificateDer<'static>>,
    /// What it vouches for as a truststore.
    pub trusted: Vec<CertificateDer<'static>>,
}

#[derive(Clone, Copy)]
pub struct Passwords<'a> {
    /// The property that holds `store`.
    pub name: &'static str,
    pub store: Option<&'a str>,
    pub key: Option<&'a str>,
}

impl Passwords<'_> {
    fn wrong(self) -> String {
        match self.store {
            Some(_) => format!("{} is wrong, or the store is damaged", self.name),
            None => format!("it has a password; set {}", self.name),
        }
    }

    fn wrong_for_key(self) -> String {
        match self.key {
            Some(_) => format!("{SSL_KEY_PASSWORD} does not decrypt its key"),
            None => format!("its key is encrypted; set {SSL_KEY_PASSWORD}"),
        }
    }
}

pub fn read(file: &[u8], passwords: Passwords<'_>, wants_key: bool) -> Result<Contents, String> {
    match file {
        _ if file.starts_with(jks::MAGIC) => jks::read(file, passwords, wants_key),
        _ if file.starts_with(JCEKS_MAGIC) => {
            Err("Ringmill reads no JCEKS store; convert it with \
            `keytool -importkeystore -srckeystore OLD -destkeystore NEW -deststoretype PKCS12`"
                .to_owned())
        }
        // A sequence of over 127 bytes, which no text starts with.
        [0x30, 0x80..=0x84, ..] => pkcs12(file, passwords),
        _ => pem(file, passwords, wants_key),
    }
}

fn pkcs12(file: &[u8], passwords: Passwords<'_>) -> Result<Contents, String> {
    let password = passwords.store.or(passwords.key).unwrap_or_default();
    let Pkcs12Archive { keys, certs, .. } =
        Pkcs12Archive::from_pkcs12(file, password).map_err(|error| match error {
            Error::MacError(_) => passwords.wrong(),
            other => format!("it is no readable PKCS12 store: {other}"),
        })?;
    let bytes = |bag: &CertificateBag| CertificateDer::from(bag.cert.as_der().to_vec());
    let id = keys.first().and_then(|key| Some(key.local_key_id.as_ref()?.as_ref()));
    let own = certs.iter().find(|it| id.is_some() && it.local_key_id.as_deref() == id);
    let issuer = |bag: &&CertificateBag| {
        let is_root = bag.cert.issuer() == bag.cert.subject();
        certs.iter().find(|it| !is_root && it.cert.subject() == bag.cert.issuer())
    };
    // As in Java, the authorities in a key's chain are not trusted for that.
    let is_trusted =
        |it: &&CertificateBag| keys.is_empty() || it.trusted || it.local_key_id.is_some();
    Ok(Contents {
        key: keys.first().map(|it| pkcs8(it.key.as_der().to_vec())),
        chain: std::iter::successors(own.or(certs.first()), issuer)
            .take(certs.len())
            .map(bytes)
            .collect(),
        trusted: certs.iter().filter(is_trusted).map(bytes).collect(),
    })
}

fn pem(file: &[u8], passwords: Passwords<'_>, wants_key: bool) -> Result<Contents, String> {
    let text = String::from_utf8_lossy(file);
    if wants_key && text.contains("Proc-Type:") {
        return Err("its key has OpenSSL's old encryption, which Kafka does not read either; \
            convert it with `openssl pkcs8 -topk8 -in OLD -out NEW`"
            .to_owned());
    }
    let chain = CertificateDer::pem_slice_iter(file).collect::<Result<Vec<_>, _>>();
    let chain = chain.map_err(|_| "its PEM is cut short or damaged")?;
    let key = match text.contains(ENCRYPTED_KEY) {
        _ if !wants_key => None,
        false => PrivateKeyDer::from_pem_slice(file).ok(),
        true => {
            let password = passwords.key.or(passwords.store).unwrap_or_default();
            let renamed = text.replace(ENCRYPTED_KEY, "PRIVATE KEY");
            let sealed = PrivatePkcs8KeyDer::from_pem_slice(renamed.as_bytes()).ok();
            let sealed = sealed.filter(|it| inside(it.secret_pkcs8_der()).is_some());
            let open = |it: PrivatePkcs8KeyDer<'_>| match decrypt(it.secret_pkcs8_der(), password) {
                Err(Error::UnsupportedEncryptionScheme) => {
                    Err("its key's cipher is not supported; \
                    convert it with `openssl pkcs8 -topk8 -in OLD -out NEW`"
                        .to_owned())
                }
                key => key.map_err(|_| passwords.wrong_for_key()),
            };
            sealed.map(open).transpose()?
        }
    };
    Ok(Contents { key, trusted: chain.clone(), chain })
}

/// The PKCS12 reader has all the ciphers that Java takes for such a key, so it gets a store that
/// holds only that key (RFC 7292).
fn decrypt(key: &[u8], password: &str) -> Result<PrivateKeyDer<'static>, Error> {
    let sequence = |contents: &[u8]| encoded(Tag::Sequence, contents);
    let typed = |id, contents: &[u8]| {
        let id = encoded(Tag::ObjectIdentifier, ObjectIdentifier::new_unwrap(id).as_bytes());
        let explicit = Tag::ContextSpecific { constructed: true, number: TagNumber::N0 };
        sequence(&[id, encoded(explicit, contents)].concat())
    };
    let data =
        |item: &[u8]| typed("1.2.840.113549.1.7.1", &encoded(Tag::OctetString, &sequence(item)));
    let bag = typed("1.2.840.113549.1.12.10.1.2", key);
    let store = sequence(&[encoded(Tag::Integer, &[3]), data(&data(&bag))].concat());
    let bag = Pkcs12Archive::from_pkcs12(&store, password)?.keys.pop();
    Ok(pkcs8(bag.ok_or(Error::InvalidPrivateKey)?.key.as_der().to_vec()))
}

fn pkcs8(key: Vec<u8>) -> PrivateKeyDer<'static> {
    PrivatePkcs8KeyDer::from(key).into()
}

//! A certificate's fields, and what Java accepts of them and webpki does not: X.509 version 1, which
//! plain `openssl x509 -req` makes, and a host in the common name.

use der::{
    Decode, Encode, Reader, SliceReader, Tag, TagNumber, Tagged,
    asn1::{AnyRef, GeneralizedTime, UtcTime},
};
use rustls::{
    CertificateError, DigitallySignedStruct, Error,
    client::danger::HandshakeSignatureValid,
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, TrustAnchor, UnixTime},
};

/// The object identifiers 2.5.4.3, 2.5.29.15, 2.5.29.17, 2.5.29.19 and 2.5.29.30.
const COMMON_NAME: &[u8] = &[0x55, 0x04, 3];
const KEY_USAGE: &[u8] = &[0x55, 0x1d, 15];
const ALTERNATIVE_NAMES: &[u8] = &[0x55, 0x1d, 17];
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 19];
const NAME_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 30];
const KEY_CERT_SIGN: u8 = 0x04;

pub struct Certificate<'a> {
    pub is_version_1: bool,
    /// Each is the contents of its sequence.
    pub issuer: &'a [u8],
    pub subject: &'a [u8],
    /// In seconds since 1970.
    not_before: u64,
    pub not_after: u64,
    public_key: &'a [u8],
    /// Each with its identifier.
    extensions: Vec<(&'a [u8], &'a [u8])>,
    signed: AnyRef<'a>,
    algorithm: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Certificate<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Certificate<'a>, Error> {
        Self::decode(bytes).ok_or(CertificateError::BadEncoding.into())
    }

    fn decode(bytes: &'a [u8]) -> Option<Certificate<'a>> {
        let [signed, algorithm, signature] = inside(bytes)?[..] else { return None };
        let numbered = |number| Tag::ContextSpecific { constructed: true, number };
        let fields = elements(signed.value())?;
        let is_version_1 = fields.first()?.tag() != numbered(TagNumber::N0);
        let [_serial, signed_algorithm, issuer, dates, subject, public_key, ref rest @ ..] =
            fields[usize::from(!is_version_1)..]
        else {
            return None;
        };
        let [not_before, not_after] = elements(dates.value())?[..] else { return None };
        let extension = |it: AnyRef<'a>| {
            let [id, .., value] = elements(it.value())?[..] else { return None };
            Some((id.value(), value.value()))
        };
        let extensions = match rest.iter().find(|it| it.tag() == numbered(TagNumber::N3)) {
            Some(list) => {
                inside(list.value())?.into_iter().map(extension).collect::<Option<_>>()?
            }
            None => Vec::new(),
        };
        let is_sound = signed_algorithm == algorithm && (!is_version_1 || rest.is_empty());
        is_sound.then_some(Certificate {
            is_version_1,
            issuer: issuer.value(),
            subject: subject.value(),
            not_before: seconds(not_before)?,
            not_after: seconds(not_after)?,
            public_key: public_key.value(),
            extensions,
            signed,
            algorithm: algorithm.value(),
            // A bit string starts with its count of unused bits.
            signature: signature.value().strip_prefix(&[0])?,
        })
    }

    pub fn public_key(&self) -> Vec<u8> {
        encoded(Tag::Sequence, self.public_key)
    }

    /// As in Java, it must say `CA:TRUE`, and be for signing certificates if it lists its uses.
    /// Version 1 can say neither, and counts if it is a root.
    pub fn is_authority(&self) -> bool {
        if self.is_version_1 {
            return self.issuer == self.subject;
        }
        let is_true = |it: &AnyRef<'_>| it.tag() == Tag::Boolean && it.value() != [0];
        let constraints = self.extension(BASIC_CONSTRAINTS).and_then(inside);
        let signs = |usage| Some(elements(usage)?.first()?.value().get(1)? & KEY_CERT_SIGN != 0);
        constraints.is_some_and(|it| it.first().is_some_and(is_true))
            && self.extension(KEY_USAGE).is_none_or(|it| signs(it) == Some(true))
    }

    pub fn check_dates(&self, now: UnixTime) -> Result<(), Error> {
        match now.as_secs() {
            now if now < self.not_before => Err(CertificateError::NotValidYet.into()),
            now if now > self.not_after => Err(CertificateError::Expired.into()),
            _ => Ok(()),
        }
    }

    /// Only for version 1, which has no extension to check. An authority that is limited to some
    /// names vouches for none this way.
    pub fn check_issuer(
        &self,
        anchors: &[TrustAnchor<'_>],
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), Error> {
        let signed = encoded(self.signed.tag(), self.signed.value());
        let fitting = algorithms.all.iter().filter(|it| *it.signature_alg_id() == *self.algorithm);
        let has_signed = |anchor: &TrustAnchor<'_>| {
            *anchor.subject == *self.issuer
                && anchor.name_constraints.is_none()
                && is_signed(
                    &anchor.subject_public_key_info,
                    fitting.clone(),
                    &signed,
                    self.signature,
                )
        };
        anchors.iter().any(has_signed).then_some(()).ok_or(CertificateError::UnknownIssuer.into())
    }

    pub fn check_tls12_signature(
        &self,
        message: &[u8],
        signature: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        let fitting = algorithms.mapping.iter().filter(|it| it.0 == signature.scheme);
        match is_signed(
            self.public_key,
            fitting.flat_map(|it| it.1),
            message,
            signature.signature(),
        ) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    /// Whether it has no alternative names, and its last common name is `host` or a wildcard for it.
    pub fn has_only_common_name(&self, host: &str) -> bool {
        let parts = elements(self.subject).unwrap_or_default();
        let pairs = parts.iter().filter_map(|set| elements(set.value())).flatten();
        let name = pairs.rev().find_map(|pair| match elements(pair.value())?[..] {
            [kind, value] if kind.value() == COMMON_NAME => Some(value.value()),
            _ => None,
        });
        let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        let fits = |name: &[u8]| {
            [host]
                .into_iter()
                .chain(wildcard.as_deref())
                .any(|it| name.eq_ignore_ascii_case(it.as_bytes()))
        };
        self.extension(ALTERNATIVE_NAMES).is_none() && name.is_some_and(fits)
    }

    pub fn constrains_names(&self) -> bool {
        self.extension(NAME_CONSTRAINTS).is_some()
    }

    fn extension(&self, id: &[u8]) -> Option<&'a [u8]> {
        self.extensions.iter().find(|it| it.0 == id).map(|it| it.1)
    }
}

fn is_signed<'a>(
    public_key: &[u8],
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = SubjectPublicKeyInfoDer::from(encoded(Tag::Sequence, public_key));
    webpki::RawPublicKeyEntity::try_from(&key)
        .is_ok_and(|key| algorithms.any(|it| key.verify_signature(*it, message, signature).is_ok()))
}

/// A date before 1970, which the library cannot hold, counts as 1970.
fn seconds(date: AnyRef<'_>) -> Option<u64> {
    let span = match date.tag() {
        Tag::UtcTime => date.decode_as::<UtcTime>().map(|it| it.to_unix_duration()),
        Tag::GeneralizedTime => date.decode_as::<GeneralizedTime>().map(|it| it.to_unix_duration()),
        _ => return None,
    };
    Some(span.unwrap_or_default().as_secs())
}

pub fn encoded(tag: Tag, contents: &[u8]) -> Vec<u8> {
    AnyRef::new(tag, contents).and_then(|it| it.to_der()).expect("it is far under 256 MiB")
}

pub fn elements(contents: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    let (mut reader, mut all) = (SliceReader::new(contents).ok()?, Vec::new());
    while !reader.is_finished() {
        all.push(AnyRef::decode(&mut reader).ok()?);
    }
    Some(all)
}

/// The elements of the one sequence that `bytes` are.
pub fn inside(bytes: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    elements(AnyRef::from_der(bytes).ok()?.value())
}

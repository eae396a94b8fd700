//! What a truststore's entries vouch for. rustls would take each for an authority.

use std::collections::BTreeMap;

use der::{Tag, TagNumber, Tagged, asn1::AnyRef};
use rustls::{
    CertificateError, DistinguishedName, Error, RootCertStore, pki_types::CertificateDer,
};

use super::subject::elements;

/// The object identifiers 2.5.29.19 and 2.5.29.15.
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 19];
const KEY_USAGE: &[u8] = &[0x55, 0x1d, 15];
const KEY_CERT_SIGN: u8 = 0x04;

/// `Anchors` is a set of trust anchors that is not empty, or a verifier that was built for one.
#[derive(Debug)]
pub struct Truststore<Anchors = RootCertStore> {
    authorities: Option<Anchors>,
    /// The other entries by their bytes, each as the only anchor for itself.
    pinned: BTreeMap<Vec<u8>, Anchors>,
    /// A client chooses its certificate by these.
    pub issuers: Vec<DistinguishedName>,
}

impl Truststore {
    pub fn empty() -> Truststore {
        Truststore { authorities: None, pinned: BTreeMap::new(), issuers: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.authorities.is_none() && self.pinned.is_empty()
    }

    pub fn add(&mut self, certificate: CertificateDer<'_>) -> Result<(), Error> {
        let mut alone = RootCertStore::empty();
        alone.add(certificate.clone())?;
        if is_authority(&certificate) == Some(true) {
            self.issuers.extend(alone.subjects());
            self.authorities.get_or_insert_with(RootCertStore::empty).extend(alone.roots);
        } else {
            let parsed = webpki::EndEntityCert::try_from(&certificate);
            let issuer = parsed.map(|it| DistinguishedName::in_sequence(it.issuer()));
            self.issuers.extend(issuer);
            self.pinned.insert(certificate.to_vec(), alone);
        }
        Ok(())
    }

    pub fn map<T>(self, convert: impl Fn(RootCertStore) -> T) -> Truststore<T> {
        let pinned = self.pinned.into_iter().map(|(bytes, anchor)| (bytes, convert(anchor)));
        let (pinned, issuers) = (pinned.collect(), self.issuers);
        Truststore { authorities: self.authorities.map(convert), pinned, issuers }
    }
}

impl<Anchors> Truststore<Anchors> {
    /// `verify` looks for a path from `end_entity`, through the intermediates, to one of the anchors.
    pub fn check(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        verify: impl FnOnce(&Anchors, &[CertificateDer<'_>]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self.pinned.get(&**end_entity) {
            Some(itself) => match verify(itself, &[]) {
                // It needs no issuer, and its dates and its purpose are checked before that search.
                Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => Ok(()),
                outcome => outcome,
            },
            None => verify(
                self.authorities.as_ref().ok_or(CertificateError::UnknownIssuer)?,
                intermediates,
            ),
        }
    }
}

/// As in Java, it must say `CA:TRUE`, and be for signing certificates if it lists its uses.
/// Version 1 can say neither, and counts if it is a root.
fn is_authority(certificate: &[u8]) -> Option<bool> {
    let fields = inside_first(elements(certificate)?.first()?.value())?;
    let numbered = |number| Tag::ContextSpecific { constructed: true, number };
    if fields.first()?.tag() != numbered(TagNumber::N0) {
        let [_serial, _algorithm, issuer, _dates, subject, ..] = fields[..] else { return None };
        return Some(issuer == subject);
    }
    let extensions = fields.iter().find(|it| it.tag() == numbered(TagNumber::N3))?;
    let (mut is_ca, mut signs_certificates) = (false, true);
    for extension in inside_first(extensions.value())? {
        let [id, .., value] = elements(extension.value())?[..] else { return None };
        match id.value() {
            BASIC_CONSTRAINTS => {
                let is_true = |it: &AnyRef<'_>| it.tag() == Tag::Boolean && it.value() != [0];
                is_ca = inside_first(value.value())?.first().is_some_and(is_true);
            }
            // A bit string starts with its count of unused bits.
            KEY_USAGE => {
                let bits = *elements(value.value())?.first()?.value().get(1)?;
                signs_certificates = bits & KEY_CERT_SIGN != 0;
            }
            _ => {}
        }
    }
    Some(is_ca && signs_certificates)
}

/// The elements of the sequence that `bytes` start with.
fn inside_first(bytes: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    elements(elements(bytes)?.first()?.value())
}

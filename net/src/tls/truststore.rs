//! What a truststore's entries vouch for. rustls would take each for an authority.

use std::{collections::BTreeMap, sync::Arc};

use der::{Tag, TagNumber, Tagged, asn1::AnyRef};
use rustls::{
    CertificateError, DistinguishedName, Error, RootCertStore, pki_types::CertificateDer,
};

use super::subject::elements;

/// The object identifiers 2.5.29.19 and 2.5.29.15.
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 19];
const KEY_USAGE: &[u8] = &[0x55, 0x1d, 15];
const KEY_CERT_SIGN: u8 = 0x04;

#[derive(Debug)]
pub struct Truststore {
    authorities: Arc<RootCertStore>,
    /// The other entries by their bytes, each as the only anchor for itself.
    pinned: BTreeMap<Vec<u8>, Arc<RootCertStore>>,
    /// A client chooses its certificate by these.
    pub issuers: Vec<DistinguishedName>,
}

impl Truststore {
    pub fn empty() -> Truststore {
        let authorities = Arc::new(RootCertStore::empty());
        Truststore { authorities, pinned: BTreeMap::new(), issuers: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.authorities.is_empty() && self.pinned.is_empty()
    }

    pub fn add(&mut self, certificate: CertificateDer<'_>) -> Result<(), Error> {
        let mut alone = RootCertStore::empty();
        alone.add(certificate.clone())?;
        if is_authority(&certificate) == Some(true) {
            self.issuers.extend(alone.subjects());
            Arc::make_mut(&mut self.authorities).extend(alone.roots);
        } else {
            let parsed = webpki::EndEntityCert::try_from(&certificate);
            let issuer = parsed.map(|it| DistinguishedName::in_sequence(it.issuer()));
            self.issuers.extend(issuer);
            self.pinned.insert(certificate.to_vec(), Arc::new(alone));
        }
        Ok(())
    }

    /// `verify` looks for a path from `own`, through the intermediates, to one of the anchors.
    pub fn check(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        verify: impl FnOnce(&Arc<RootCertStore>, &[CertificateDer<'_>]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self.pinned.get(&**own) {
            Some(itself) => match verify(itself, &[]) {
                // It needs no issuer, and its dates and its purpose are checked before that search.
                Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => Ok(()),
                outcome => outcome,
            },
            None if self.authorities.is_empty() => Err(CertificateError::UnknownIssuer.into()),
            None => verify(&self.authorities, intermediates),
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

//! What a truststore's entries vouch for. rustls would take each for an authority.

use std::collections::{BTreeMap, BTreeSet};

use rustls::{
    CertificateError, DistinguishedName, Error, RootCertStore,
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, TrustAnchor, UnixTime},
};

use super::certificate::Certificate;

/// `Anchors` is a set of trust anchors that is not empty, or a verifier that was built for one.
#[derive(Debug)]
pub struct Truststore<Anchors = RootCertStore> {
    authorities: Option<Anchors>,
    /// The same, for certificates of version 1.
    roots: Vec<TrustAnchor<'static>>,
    /// Their bytes. `openssl req -x509` makes a self-signed certificate an authority.
    root_bytes: BTreeSet<Vec<u8>>,
    /// The other entries by their bytes, each as the only anchor for itself.
    pinned: BTreeMap<Vec<u8>, Anchors>,
    /// A client chooses its certificate by these.
    pub issuers: Vec<DistinguishedName>,
}

impl Truststore {
    pub fn empty() -> Truststore {
        let (roots, root_bytes, pinned, issuers) = Default::default();
        Truststore { authorities: None, roots, root_bytes, pinned, issuers }
    }

    pub fn is_empty(&self) -> bool {
        self.authorities.is_none() && self.pinned.is_empty()
    }

    pub fn add(&mut self, bytes: CertificateDer<'_>) -> Result<(), Error> {
        let (certificate, mut alone) = (Certificate::parse(&bytes)?, RootCertStore::empty());
        alone.add(bytes.clone())?;
        if certificate.is_authority() {
            self.issuers.extend(alone.subjects());
            self.roots.extend(alone.roots.clone());
            self.root_bytes.insert(bytes.to_vec());
            self.authorities.get_or_insert_with(RootCertStore::empty).extend(alone.roots);
        } else {
            self.issuers.push(DistinguishedName::in_sequence(certificate.issuer));
            self.pinned.insert(bytes.to_vec(), alone);
        }
        Ok(())
    }

    pub fn map<T>(self, convert: impl Fn(RootCertStore) -> T) -> Truststore<T> {
        let Truststore { authorities, roots, root_bytes, pinned, issuers } = self;
        let pinned = pinned.into_iter().map(|(bytes, anchor)| (bytes, convert(anchor))).collect();
        Truststore { authorities: authorities.map(convert), roots, root_bytes, pinned, issuers }
    }
}

impl<Anchors> Truststore<Anchors> {
    /// Whether a path may lead through an authority that is limited to some names.
    pub fn may_constrain_names(&self, intermediates: &[CertificateDer<'_>]) -> bool {
        self.roots.iter().any(|it| it.name_constraints.is_some())
            || intermediates
                .iter()
                .any(|it| Certificate::parse(it).ok().is_none_or(|it| it.constrains_names()))
    }

    /// `verify` looks for a path from `end_entity`, through the intermediates, to one of the anchors.
    pub fn check(
        &self,
        (end_entity, intermediates): (&CertificateDer<'_>, &[CertificateDer<'_>]),
        (now, algorithms): (UnixTime, &WebPkiSupportedAlgorithms),
        verify: impl FnOnce(&Anchors, &[CertificateDer<'_>]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (certificate, pinned) =
            (Certificate::parse(end_entity)?, self.pinned.get(&**end_entity));
        if self.root_bytes.contains(&**end_entity) || certificate.is_version_1 && pinned.is_some() {
            return certificate.check_dates(now);
        }
        match pinned {
            Some(itself) => match verify(itself, &[]) {
                // It needs no issuer, and its dates and its purpose are checked before that search.
                Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => Ok(()),
                outcome => outcome,
            },
            None if certificate.is_version_1 => {
                certificate.check_dates(now)?;
                certificate.check_issuer(&self.roots, algorithms)
            }
            None => verify(
                self.authorities.as_ref().ok_or(CertificateError::UnknownIssuer)?,
                intermediates,
            ),
        }
    }
}

//! One end's check of the other's certificate. rustls's own checks cannot leave the host name out,
//! nor trust a certificate that is no authority.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use super::{certificate::Certificate, truststore::Truststore};

#[derive(Debug)]
pub struct ServerVerifier {
    pub trusted: Truststore,
    pub algorithms: WebPkiSupportedAlgorithms,
    pub checks_host_name: bool,
    /// The host's public authorities vouch for no common name.
    pub has_own_truststore: bool,
}

#[derive(Debug)]
pub struct ClientVerifier {
    trusted: Truststore<Arc<dyn ClientCertVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
    is_required: bool,
}

impl ClientVerifier {
    pub fn new(trusted: Truststore, provider: &Arc<CryptoProvider>, is_required: bool) -> Self {
        let trusted = trusted.map(|anchors| {
            let builder =
                WebPkiClientVerifier::builder_with_provider(anchors.into(), provider.clone());
            builder.build().expect("there are anchors, and no revocation lists")
        });
        Self { trusted, algorithms: provider.signature_verification_algorithms, is_required }
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, algorithms) = (ParsedCertificate::try_from(end_entity), &self.algorithms);
        self.trusted.check(
            (end_entity, intermediates),
            (now, algorithms),
            |anchors, intermediates| {
                let parsed = parsed.as_ref().map_err(Error::clone)?;
                verify_server_cert_signed_by_trust_anchor(
                    parsed,
                    anchors,
                    intermediates,
                    now,
                    algorithms.all,
                )
            },
        )?;
        let certificate = Certificate::parse(end_entity)?;
        // Such a limit is checked only against alternative names.
        let is_common_name = self.has_own_truststore
            && !self.trusted.may_constrain_names(intermediates)
            && matches!(name, ServerName::DnsName(host) if certificate.has_only_common_name(host.as_ref()));
        if self.checks_host_name && !is_common_name {
            verify_server_name(&parsed.or(Err(CertificateError::NotValidForName))?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Certificate::parse(certificate)?.check_tls12_signature(message, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::parse(certificate)?.public_key().into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.trusted.issuers
    }

    fn verify_client_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.trusted.check(
            (end_entity, intermediates),
            (now, &self.algorithms),
            |verifier, intermediates| {
                verifier.verify_client_cert(end_entity, intermediates, now).map(drop)
            },
        )?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Certificate::parse(certificate)?.check_tls12_signature(message, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = Certificate::parse(certificate)?.public_key().into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

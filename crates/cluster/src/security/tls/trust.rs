//! Verifies certificates against a truststore. A certificate is trusted if an authority in the truststore
//! signed it, or if the truststore holds the certificate itself.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::ExtendedKeyUsage;
use x509_parser::parse_x509_certificate;
use x509_parser::x509::X509Version;

#[derive(Debug)]
pub struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    authorities: Arc<RootCertStore>,
    provider: Arc<CryptoProvider>,
}

impl Trust {
    pub fn new(
        mut certificates: Vec<CertificateDer<'static>>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, String> {
        certificates.retain(|it| parse(it).is_ok());
        if certificates.is_empty() {
            return Err("there is no authority to trust; check ssl.truststore.location".into());
        }
        let mut authorities = RootCertStore::empty();
        let may_sign = certificates.iter().filter(|it| parse(it).is_ok_and(|it| is_authority(&it)));
        authorities.add_parsable_certificates(may_sign.cloned());
        Ok(Self { certificates, authorities: authorities.into(), provider })
    }

    /// `None` unless the truststore holds this very certificate.
    fn check_pinned(
        &self,
        shown: &CertificateDer<'_>,
        now: UnixTime,
        serves: fn(&ExtendedKeyUsage) -> bool,
    ) -> Option<Result<(), Error>> {
        let check = || {
            let (certificate, now) = (parse(shown)?, now.as_secs().cast_signed());
            let usage = certificate.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
            if now < certificate.validity().not_before.timestamp() {
                Err(CertificateError::NotValidYet)
            } else if now > certificate.validity().not_after.timestamp() {
                Err(CertificateError::Expired)
            } else if usage.is_some_and(|it| !it.value.any && !serves(it.value)) {
                Err(CertificateError::InvalidPurpose)
            } else {
                Ok(())
            }
        };
        self.certificates.iter().any(|it| it == shown).then(|| check().map_err(Error::from))
    }
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, CertificateError> {
    parse_x509_certificate(der).map(|(_, it)| it).map_err(|_| CertificateError::BadEncoding)
}

/// Whether a certificate may sign others. X.509 version 1, which old roots use, has no extensions to say so;
/// such a certificate counts if it is self-issued.
fn is_authority(certificate: &X509Certificate) -> bool {
    if certificate.version() == X509Version::V1 {
        return certificate.subject() == certificate.issuer();
    }
    let may_sign = certificate.key_usage().is_ok_and(|usage| usage.is_none_or(|it| it.value.key_cert_sign()));
    certificate.is_ca() && may_sign
}

/// The methods that the client's and the server's verifiers have in common.
macro_rules! checks_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.trust.provider.signature_verification_algorithms;
            verify_tls12_signature(message, certificate, signature, algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.trust.provider.signature_verification_algorithms;
            verify_tls13_signature(message, certificate, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.provider.signature_verification_algorithms.supported_schemes()
        }
    };
}

#[derive(Debug)]
pub struct Servers {
    pub trust: Trust,
    pub checks_host_name: bool,
}

impl ServerCertVerifier for Servers {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Trust { authorities, provider, .. } = &self.trust;
        let parsed = ParsedCertificate::try_from(shown)?;
        self.trust.check_pinned(shown, now, |usage| usage.server_auth).unwrap_or_else(|| {
            let algorithms = provider.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, authorities, chain, now, algorithms)
        })?;
        if self.checks_host_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    checks_signatures!();
}

#[derive(Debug)]
pub struct Clients {
    trust: Trust,
    /// `None` if the truststore holds no authority.
    signed: Option<Arc<dyn ClientCertVerifier>>,
    /// The issuers to name in the handshake. A Java client sends no certificate unless its issuer is named.
    issuers: Vec<DistinguishedName>,
    is_mandatory: bool,
}

impl Clients {
    pub fn new(trust: Trust, is_mandatory: bool) -> Self {
        let signed =
            WebPkiClientVerifier::builder_with_provider(trust.authorities.clone(), trust.provider.clone());
        let mut issuers = Vec::new();
        for certificate in trust.certificates.iter().flat_map(parse) {
            let name = if is_authority(&certificate) { certificate.subject() } else { certificate.issuer() };
            issuers.push(name.as_raw().to_vec());
        }
        issuers.sort();
        issuers.dedup();
        let issuers = issuers.into_iter().map(DistinguishedName::from).collect();
        Self { signed: signed.build().ok(), issuers, trust, is_mandatory }
    }
}

impl ClientCertVerifier for Clients {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.issuers
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match (self.trust.check_pinned(shown, now, |usage| usage.client_auth), &self.signed) {
            (Some(verdict), _) => verdict.map(|()| ClientCertVerified::assertion()),
            (None, Some(signed)) => signed.verify_client_cert(shown, chain, now),
            (None, None) => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    checks_signatures!();
}

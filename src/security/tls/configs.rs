//! From settings and certificates to what rustls needs.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme, SupportedProtocolVersion,
};

use super::stores::Material;
use crate::config::{ClientAuth, TlsSettings};

fn provider(settings: &TlsSettings) -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, but needs no cmake to build")]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.cipher_suites.retain(|it| {
        let name = it.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
        settings.cipher_suites.is_empty() || settings.cipher_suites.contains(&name)
    });
    Arc::new(provider)
}

fn versions(settings: &TlsSettings) -> Vec<&'static SupportedProtocolVersion> {
    let known = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)].into_iter();
    known
        .filter(|(name, _)| settings.protocols.iter().any(|it| it == name))
        .map(|(_, version)| version)
        .collect()
}

fn no_suite(_: Error) -> String {
    "ssl.enabled.protocols and ssl.cipher.suites leave no suite of TLSv1.2 or TLSv1.3; unset them".into()
}

fn unusable_key(error: Error) -> String {
    format!("the keystore's key and certificate cannot be used together: {error}")
}

fn unusable_authorities(error: impl std::fmt::Display) -> String {
    format!("there is no authority to trust ({error}); check ssl.truststore.location")
}

fn roots(authorities: Option<Vec<CertificateDer<'static>>>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        authorities.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    Arc::new(roots)
}

pub fn server(settings: &TlsSettings, material: Material) -> Result<ServerConfig, String> {
    let (chain, key) = material.identity.ok_or("there is no certificate; set ssl.keystore.location")?;
    let builder = ServerConfig::builder_with_provider(provider(settings));
    let builder = builder.with_protocol_versions(&versions(settings)).map_err(no_suite)?;
    // The system's authorities vouch for anyone's name, so they never stand in for a truststore here.
    let checked = WebPkiClientVerifier::builder_with_provider(
        roots(material.authorities.or(Some(Vec::new()))),
        provider(settings),
    );
    let verifier = match settings.client_auth {
        ClientAuth::None => Ok(WebPkiClientVerifier::no_client_auth()),
        ClientAuth::Requested => checked.allow_unauthenticated().build(),
        ClientAuth::Required => checked.build(),
    };
    let builder = builder.with_client_cert_verifier(verifier.map_err(unusable_authorities)?);
    builder.with_single_cert(chain, key).map_err(unusable_key)
}

pub fn client(settings: &TlsSettings, material: Material) -> Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(provider(settings));
    let builder = builder.with_protocol_versions(&versions(settings)).map_err(no_suite)?;
    let verifier =
        WebPkiServerVerifier::builder_with_provider(roots(material.authorities), provider(settings));
    let verifier = verifier.build().map_err(unusable_authorities)?;
    let builder = match settings.checks_host_name {
        true => builder.with_webpki_verifier(verifier),
        false => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyHost(verifier))),
    };
    match material.identity {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(unusable_key),
        None => Ok(builder.with_no_client_auth()),
    }
}

/// Checks all but the name, which comes last.
#[derive(Debug)]
struct AnyHost(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyHost {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.0.verify_server_cert(own, chain, name, ocsp, now) {
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

//! Builds rustls's client and server configs from the settings and the certificates.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, Error, ServerConfig, SupportedProtocolVersion};

use super::stores::Material;
use super::trust::{Clients, Servers, Trust};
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

pub fn server(settings: &TlsSettings, material: Material) -> Result<ServerConfig, String> {
    let (chain, key) = material.identity.ok_or("there is no certificate; set ssl.keystore.location")?;
    let builder = ServerConfig::builder_with_provider(provider(settings));
    let builder = builder.with_protocol_versions(&versions(settings)).map_err(no_suite)?;
    let builder = match settings.client_auth {
        ClientAuth::None => builder.with_no_client_auth(),
        ClientAuth::Requested | ClientAuth::Required => {
            // Never fall back to the system's authorities for clients: anyone can get a
            // certificate from those.
            let trust = Trust::new(material.trusted.unwrap_or_default(), provider(settings))?;
            let is_mandatory = matches!(settings.client_auth, ClientAuth::Required);
            builder.with_client_cert_verifier(Arc::new(Clients::new(trust, is_mandatory)))
        }
    };
    builder.with_single_cert(chain, key).map_err(unusable_key)
}

pub fn client(settings: &TlsSettings, material: Material) -> Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(provider(settings));
    let builder = builder.with_protocol_versions(&versions(settings)).map_err(no_suite)?;
    let trusted = material.trusted.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs);
    let trust = Trust::new(trusted, provider(settings))?;
    let servers = Servers { trust, checks_host_name: settings.checks_host_name };
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(servers));
    match material.identity {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(unusable_key),
        None => Ok(builder.with_no_client_auth()),
    }
}

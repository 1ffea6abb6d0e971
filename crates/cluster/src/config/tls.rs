//! The `ssl.*` settings of one listener, or of a client.

use std::path::PathBuf;

use super::kind::items;
use super::scoped::Scoped;
use super::{Secret, Settings};

#[derive(Clone, Debug, PartialEq)]
pub enum Store {
    /// PEM, PKCS#12 or JKS.
    File {
        path: PathBuf,
        password: Secret,
    },
    Pem(Secret),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TlsSettings {
    pub keystore: Option<Store>,
    pub key_password: Secret,
    pub truststore: Option<Store>,
    pub client_auth: ClientAuth,
    pub checks_host_name: bool,
    pub protocols: Vec<String>,
    /// An empty list allows every suite.
    pub cipher_suites: Vec<String>,
}

impl TlsSettings {
    /// From `ssl.*` properties without a listener's prefix.
    pub fn from_properties(properties: &Settings) -> Result<Self, String> {
        Self::read(&Scoped::new(properties, None))
    }

    pub(super) fn read(scoped: &Scoped) -> Result<Self, String> {
        let secret = |name: &str| Secret(scoped.get(name).unwrap_or_default().into());
        let store = |kind: &str, inline: Option<String>| match (
            scoped.get(&format!("ssl.{kind}.location")),
            inline,
        ) {
            (Some(_), Some(_)) => {
                Err(format!("ssl.{kind}.location is set beside PEM text for the same {kind}; remove one"))
            }
            (Some(path), None) => {
                Ok(Some(Store::File { path: path.into(), password: secret(&format!("ssl.{kind}.password")) }))
            }
            (None, inline) => Ok(inline.map(Secret).map(Store::Pem)),
        };
        let chain = secret("ssl.keystore.certificate.chain").0;
        let list = |name| items(scoped.get(name).unwrap_or_default()).map(String::from).collect();
        Ok(Self {
            keystore: store("keystore", scoped.get("ssl.keystore.key").map(|key| format!("{key}\n{chain}")))?,
            key_password: secret("ssl.key.password"),
            truststore: store("truststore", scoped.get("ssl.truststore.certificates").map(String::from))?,
            client_auth: match scoped.get("ssl.client.auth") {
                Some("required") => ClientAuth::Required,
                Some("requested") => ClientAuth::Requested,
                _ => ClientAuth::None,
            },
            checks_host_name: scoped.get("ssl.endpoint.identification.algorithm").is_some(),
            protocols: list("ssl.enabled.protocols"),
            cipher_suites: list("ssl.cipher.suites"),
        })
    }
}

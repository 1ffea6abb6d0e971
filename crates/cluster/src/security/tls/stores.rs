//! Keys and certificates out of PEM text, PKCS#12 and JKS files.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use p12_keystore::error::Error as Pkcs12Error;
use p12_keystore::{KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use wire::platform::Host;

use super::{jks, keys};
use crate::config::{Secret, Store, TlsSettings};

type Chain = Vec<CertificateDer<'static>>;
type Identity = (Chain, PrivateKeyDer<'static>);

/// The contents of both stores.
#[derive(Clone, PartialEq, Eq)]
pub struct Files([Vec<u8>; 2]);

impl Files {
    pub fn read(host: &dyn Host, settings: &TlsSettings) -> Result<Self, String> {
        let read = |store: &Option<Store>| match store {
            None => Ok(Vec::new()),
            Some(Store::Pem(text)) => Ok(text.0.clone().into_bytes()),
            Some(Store::File { path, .. }) => {
                host.read_file(path).map_err(|error| format!("{} cannot be read: {error}", path.display()))
            }
        };
        Ok(Self([read(&settings.keystore)?, read(&settings.truststore)?]))
    }
}

pub struct Material {
    /// The certificate chain, which is never empty, and the private key.
    pub identity: Option<Identity>,
    pub trusted: Option<Chain>,
}

impl Material {
    pub fn parse(settings: &TlsSettings, Files([keys, trusted]): &Files) -> Result<Self, String> {
        let blame = |kind: &str, store: &Store, why: String| match store {
            Store::File { path, .. } => format!("the {kind} {} {why}", path.display()),
            Store::Pem(_) => format!("the {kind} in the settings {why}"),
        };
        let identity = settings.keystore.as_ref().map(|store| {
            identity(store, keys, &settings.key_password).map_err(|why| blame("keystore", store, why))
        });
        let trusted = (settings.truststore.as_ref())
            .map(|store| trusted_entries(store, trusted).map_err(|why| blame("truststore", store, why)));
        Ok(Self { identity: identity.transpose()?, trusted: trusted.transpose()? })
    }
}

/// What both stores hold, as unencrypted PEM text. The text of a store that is not set is empty.
pub struct Pem {
    pub identity: String,
    pub trusted: String,
}

impl Pem {
    pub fn of(host: &dyn Host, settings: &TlsSettings) -> Result<Self, String> {
        let Material { identity, trusted } = Material::parse(settings, &Files::read(host, settings)?)?;
        let block = |label: &str, der: &[u8]| {
            format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", STANDARD.encode(der))
        };
        let text = |chain: Chain| String::from_iter(chain.iter().map(|der| block("CERTIFICATE", der)));
        let identity = identity.map(|(chain, key)| block("PRIVATE KEY", key.secret_der()) + &text(chain));
        Ok(Self { identity: identity.unwrap_or_default(), trusted: trusted.map(text).unwrap_or_default() })
    }
}

enum Format<'a> {
    Pem,
    Pkcs12 { password: &'a str },
    Jks { password: &'a str },
}

/// Detects a store's format from its contents. Java too opens JKS and PKCS#12 whatever
/// `ssl.keystore.type` says.
fn format<'a>(store: &'a Store, bytes: &[u8]) -> Result<Format<'a>, String> {
    let Store::File { path, password: Secret(password) } = store else { return Ok(Format::Pem) };
    match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] => Ok(Format::Jks { password }),
        [0xce, 0xce, 0xce, 0xce, ..] => Err(format!(
            "is in the JCEKS format, which is not supported; convert it with `keytool -importkeystore \
             -srckeystore {} -srcstoretype JCEKS -destkeystore {} -deststoretype PKCS12`",
            path.display(),
            path.with_added_extension("p12").display()
        )),
        // The start of a DER sequence with a long length. No text file begins with these bytes.
        [0x30, 0x80..=0x84, ..] if x509_parser::parse_x509_certificate(bytes).is_ok() => {
            Err("is one certificate as DER; convert it with `openssl x509 -inform DER`".into())
        }
        [0x30, 0x80..=0x84, ..] => Ok(Format::Pkcs12 { password }),
        _ => Ok(Format::Pem),
    }
}

fn identity(store: &Store, bytes: &[u8], Secret(key_password): &Secret) -> Result<Identity, String> {
    let no_key = "holds no private key as PEM, PKCS#12 or JKS";
    let (chain, key): (Chain, _) = match format(store, bytes)? {
        Format::Pem => {
            let blocks = pem_blocks(bytes)?;
            let (label, key) =
                blocks.iter().find(|(label, _)| label.ends_with("PRIVATE KEY")).ok_or(no_key)?;
            let is_encrypted = label.starts_with("ENCRYPTED");
            (
                certificates(&blocks),
                if is_encrypted { keys::decrypt(key, key_password)? } else { key.clone() },
            )
        }
        Format::Pkcs12 { password } => {
            let store = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict);
            let store = store.map_err(pkcs12_fault)?;
            let (_, entry) = store.private_key_chain().ok_or(no_key)?;
            let chain = entry.certs().iter().map(|it| it.as_der().to_vec().into());
            (chain.collect(), entry.key().as_der().to_vec())
        }
        Format::Jks { password } => {
            let entries = jks::entries(bytes, password)?;
            let (key, chain) = entries.into_iter().find_map(|it| Some((it.key?, it.chain))).ok_or(no_key)?;
            let password = if key_password.is_empty() { password } else { key_password };
            (chain, jks::decrypt(&key, password).ok_or(keys::WRONG_PASSWORD)?)
        }
    };
    let own = chain.first().ok_or("has a key but no certificate; put the chain after the key")?;
    let key = keys::for_signing(key, own)?;
    Ok((chain, key))
}

/// The trusted certificates in a store. The chain of a private key in a PKCS#12 or JKS file is not trusted.
fn trusted_entries(store: &Store, bytes: &[u8]) -> Result<Chain, String> {
    let found: Chain = match format(store, bytes)? {
        Format::Pem => certificates(&pem_blocks(bytes)?),
        Format::Pkcs12 { password } => {
            let archive = Pkcs12Archive::from_pkcs12(bytes, password).map_err(pkcs12_fault)?;
            // OpenSSL marks no certificate as trusted. In a file without keys, the certificates can have no
            // other purpose.
            let trusted = archive.certs.iter().filter(|it| it.trusted || archive.keys.is_empty());
            trusted.map(|it| it.cert.as_der().to_vec().into()).collect()
        }
        Format::Jks { password } => {
            let entries = jks::entries(bytes, password)?;
            entries.into_iter().filter(|it| it.key.is_none()).flat_map(|it| it.chain).collect()
        }
    };
    Some(found).filter(|it| !it.is_empty()).ok_or(
        "holds no certificate to trust; give it the authority's as PEM, or add it with `keytool -importcert`"
            .into(),
    )
}

/// Each PEM block's label and bytes. Parsed by hand, because a properties file joins a block's lines, and
/// stricter parsers refuse that.
fn pem_blocks(bytes: &[u8]) -> Result<Vec<(String, Vec<u8>)>, String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(
            "has a key in OpenSSL's traditional encryption, which is not supported; convert it with \
                    `openssl pkcs8 -topk8`"
                .into(),
        );
    }
    let block = |text: &str| {
        let (label, rest) = text.split_once("-----")?;
        let body = String::from_iter(rest.split_once("-----END")?.0.split_whitespace());
        Some((label.to_owned(), STANDARD.decode(body).ok()?))
    };
    let blocks: Option<_> = text.split("-----BEGIN ").skip(1).map(block).collect();
    blocks.ok_or("has a PEM block that is damaged; copy it again".into())
}

fn certificates(blocks: &[(String, Vec<u8>)]) -> Chain {
    blocks.iter().filter(|(label, _)| label == "CERTIFICATE").map(|(_, der)| der.clone().into()).collect()
}

fn pkcs12_fault(error: Pkcs12Error) -> String {
    match error {
        Pkcs12Error::MacError(_) | Pkcs12Error::UnpadError => {
            "cannot be opened as PKCS#12; check its password".into()
        }
        error => format!(
            "is damaged, or is a form of PKCS#12 that is not supported ({error}); export it again with \
             `openssl pkcs12 -export` or `keytool -importkeystore`"
        ),
    }
}

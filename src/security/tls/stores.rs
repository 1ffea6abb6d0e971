//! Keys and certificates out of PEM text and PKCS#12 files.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::{Secret, Store, TlsSettings};
use crate::platform::Host;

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
    /// Its chain is not empty.
    pub identity: Option<Identity>,
    pub authorities: Option<Chain>,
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
        let authorities = (settings.truststore.as_ref())
            .map(|store| authorities(store, trusted).map_err(|why| blame("truststore", store, why)));
        Ok(Self { identity: identity.transpose()?, authorities: authorities.transpose()? })
    }
}

enum Contents {
    /// Each block's label and bytes.
    Pem(Vec<(String, Vec<u8>)>),
    Pkcs12(KeyStore),
}

fn open(store: &Store, bytes: &[u8], policy: Pkcs12ImportPolicy) -> Result<Contents, String> {
    match (store, bytes) {
        (Store::File { path, .. }, [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..]) => {
            Err(format!(
                "is in Java's own format; convert it with `keytool -importkeystore -srckeystore {} -destkeystore {} \
             -deststoretype PKCS12`",
                path.display(),
                path.with_added_extension("p12").display()
            ))
        }
        // A DER sequence with a long length, which no text begins like.
        (Store::File { password, .. }, [0x30, 0x80..=0x84, ..]) => {
            KeyStore::from_pkcs12(bytes, &password.0, policy)
                .map(Contents::Pkcs12)
                .map_err(|error| format!("cannot be opened as PKCS#12 ({error}); check its password"))
        }
        _ => pem_blocks(&String::from_utf8_lossy(bytes)).map(Contents::Pem),
    }
}

/// A properties file joins a block's lines, which stricter readers refuse.
fn pem_blocks(text: &str) -> Result<Vec<(String, Vec<u8>)>, String> {
    let block = |text: &str| {
        let (label, rest) = text.split_once("-----")?;
        let body = String::from_iter(rest.split_once("-----END")?.0.split_whitespace());
        Some((label.to_owned(), STANDARD.decode(body).ok()?))
    };
    let blocks: Option<_> = text.split("-----BEGIN ").skip(1).map(block).collect();
    blocks.ok_or(
        "has a PEM block that is damaged, or encrypted otherwise than by `openssl pkcs8 -topk8`".into(),
    )
}

fn certificates(blocks: &[(String, Vec<u8>)]) -> Chain {
    blocks.iter().filter(|(label, _)| label == "CERTIFICATE").map(|(_, der)| der.clone().into()).collect()
}

fn identity(store: &Store, bytes: &[u8], key_password: &Secret) -> Result<Identity, String> {
    let no_key = "holds no private key as PEM or PKCS#12";
    let (chain, key): (Chain, _) = match open(store, bytes, Pkcs12ImportPolicy::Strict)? {
        Contents::Pkcs12(store) => {
            let (_, entry) = store.private_key_chain().ok_or(no_key)?;
            (
                entry.certs().iter().map(|it| it.as_der().to_vec().into()).collect(),
                entry.key().as_der().to_vec(),
            )
        }
        Contents::Pem(blocks) => {
            let (label, key) =
                blocks.iter().find(|(label, _)| label.ends_with("PRIVATE KEY")).ok_or(no_key)?;
            let decrypt = || {
                let plain =
                    EncryptedPrivateKeyInfoRef::try_from(&key[..]).ok()?.decrypt(&key_password.0).ok()?;
                Some(plain.as_bytes().to_vec())
            };
            let key = if label.starts_with("ENCRYPTED") { decrypt() } else { Some(key.clone()) };
            (certificates(&blocks), key.ok_or("has a key that cannot be decrypted; check ssl.key.password")?)
        }
    };
    if chain.is_empty() {
        return Err("has a key but no certificate; put the chain after the key".into());
    }
    Ok((chain, key.try_into().map_err(|_| "has a key in an unknown format")?))
}

fn authorities(store: &Store, bytes: &[u8]) -> Result<Chain, String> {
    let certificate = |(_, entry): (_, &KeyStoreEntry)| match entry {
        KeyStoreEntry::Certificate(it) => Some(it.as_der().to_vec().into()),
        _ => None,
    };
    let found = match open(store, bytes, Pkcs12ImportPolicy::Raw)? {
        Contents::Pkcs12(store) => store.entries().filter_map(certificate).collect(),
        Contents::Pem(blocks) => certificates(&blocks),
    };
    if found.is_empty() { Err("holds no certificate as PEM or PKCS#12".into()) } else { Ok(found) }
}

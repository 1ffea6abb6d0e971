//! Decrypts private keys and converts them for signing. An error message continues "the keystore ...".

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use pkcs8::der::{Decode, Encode};
use pkcs8::{EncryptedPrivateKeyInfoRef, PrivateKeyInfoRef};
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use pkcs12::pbe_params::{EncryptedPrivateKeyInfo, Pkcs12PbeParams};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sec1::EcPrivateKey;
use sha1::Sha1;
use x509_parser::asn1_rs::{Any, Tag};
use x509_parser::parse_x509_certificate;
use x509_parser::public_key::PublicKey;

pub const WRONG_PASSWORD: &str = "has a key that cannot be decrypted; check ssl.key.password";

const PBES2: &str = "1.2.840.113549.1.5.13";
const PBE_SHA1_3DES: &str = "1.2.840.113549.1.12.1.3";

/// The names, by OID, of unsupported algorithms that occur in keystores, for error messages.
const NAMES: [(&str, &str); 12] = [
    ("1.2.840.113549.1.5.3", "PBE-MD5-DES"),
    ("1.2.840.113549.1.5.10", "PBE-SHA1-DES"),
    ("1.2.840.113549.1.12.1.1", "PBE-SHA1-RC4-128"),
    ("1.2.840.113549.1.12.1.2", "PBE-SHA1-RC4-40"),
    ("1.2.840.113549.1.12.1.4", "PBE-SHA1-2DES"),
    ("1.2.840.113549.1.12.1.5", "PBE-SHA1-RC2-128"),
    ("1.2.840.113549.1.12.1.6", "PBE-SHA1-RC2-40"),
    ("1.2.840.113549.1.1.10", "RSASSA-PSS"),
    ("1.2.840.10040.4.1", "DSA"),
    ("1.3.101.113", "Ed448"),
    ("1.3.132.0.10", "secp256k1"),
    ("1.3.132.0.35", "P-521"),
];

/// RSA, Ed25519, P-256 and P-384.
const SIGNING: [&str; 4] = ["1.2.840.113549.1.1.1", "1.3.101.112", "1.2.840.10045.3.1.7", "1.3.132.0.34"];

fn name(id: &str) -> &str {
    NAMES.iter().find(|(known, _)| *known == id).map_or(id, |(_, name)| name)
}

/// Takes and returns PKCS#8.
pub fn decrypt(encrypted: &[u8], password: &str) -> Result<Vec<u8>, String> {
    let info = EncryptedPrivateKeyInfo::from_der(encrypted).map_err(|_| "has a damaged key")?;
    let unsupported = |scheme: &str| {
        format!(
            "has a key encrypted with {scheme}, which is not supported; encrypt it again with \
             `openssl pkcs8 -topk8 -v2 aes-256-cbc`"
        )
    };
    let plain = match info.encryption_algorithm.oid.to_string().as_str() {
        PBES2 => {
            let info = EncryptedPrivateKeyInfoRef::try_from(encrypted)
                .map_err(|error| unsupported(&format!("a rare form of PBES2 ({error})")))?;
            info.decrypt(password).ok().map(|it| it.as_bytes().to_vec())
        }
        PBE_SHA1_3DES => decrypt_triple_des(&info, password),
        other => return Err(unsupported(name(other))),
    };
    // About one wrong password in 256 yields valid padding, so check that the result parses.
    plain.filter(|it| PrivateKeyInfoRef::from_der(it).is_ok()).ok_or(WRONG_PASSWORD.into())
}

fn decrypt_triple_des(info: &EncryptedPrivateKeyInfo, password: &str) -> Option<Vec<u8>> {
    let parameters = info.encryption_algorithm.parameters.as_ref()?.to_der().ok()?;
    let Pkcs12PbeParams { salt, iterations } = Pkcs12PbeParams::from_der(&parameters).ok()?;
    let derive =
        |kind, length| derive_key_utf8::<Sha1>(password, salt.as_bytes(), kind, iterations, length).ok();
    let (key, vector) = (derive(Pkcs12KeyType::EncryptionKey, 24)?, derive(Pkcs12KeyType::Iv, 8)?);
    let cipher = cbc::Decryptor::<des::TdesEde3>::new_from_slices(&key, &vector).ok()?;
    cipher.decrypt_padded_vec::<Pkcs7>(info.encrypted_data.as_bytes()).ok()
}

pub fn for_signing(key: Vec<u8>, certificate: &CertificateDer<'_>) -> Result<PrivateKeyDer<'static>, String> {
    let (_, certificate) = parse_x509_certificate(certificate)
        .map_err(|error| format!("has a malformed certificate ({error})"))?;
    let public = certificate.public_key();
    // RSA's parameters are NULL, which the library would read as an empty identifier.
    let is_curve = |it: &&Any| it.tag() == Tag::Oid;
    let curve = public.algorithm.parameters.as_ref().filter(is_curve).and_then(|it| it.as_oid().ok());
    let kind = curve.as_ref().unwrap_or(&public.algorithm.algorithm).to_id_string();
    let unsupported = |kind: &str| {
        format!(
            "has a key of the kind {kind}, which is not supported; make one of RSA with 2048 to 4096 bits, \
             P-256, P-384 or Ed25519"
        )
    };
    match public.parsed() {
        _ if !SIGNING.contains(&kind.as_str()) => Err(unsupported(name(&kind))),
        // The library rounds the size down to whole bytes, and a 2048-bit modulus can have only 2047 bits.
        Ok(PublicKey::RSA(rsa)) if !(2040..=4096).contains(&rsa.key_size()) => {
            Err(unsupported(&format!("RSA with {} bits", rsa.key_size())))
        }
        Ok(PublicKey::EC(point)) => with_public_key(&key, point.data()).ok_or(MISMATCH.into()),
        _ => key.try_into().map_err(|_| "has a key in an unknown format".into()),
    }
}

const MISMATCH: &str = "has a key that does not belong to its first certificate";

/// Adds the public key to an EC private key. `keytool` omits the public key, but ring needs it, and checks
/// that the two match.
fn with_public_key(key: &[u8], public_key: &[u8]) -> Option<PrivateKeyDer<'static>> {
    let bare = PrivateKeyInfoRef::from_der(key).map_or(key, |it| it.private_key.as_bytes());
    let key = EcPrivateKey::from_der(bare).ok()?;
    let whole = EcPrivateKey { public_key: key.public_key.or(Some(public_key)), ..key };
    Some(PrivateKeyDer::Sec1(whole.to_der().ok()?.into()))
}

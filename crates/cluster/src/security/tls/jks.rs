//! Java's JKS files. The `jks` crate trusts a file's lengths, so a damaged file would end a running node.

use bytes::Bytes;
use pkcs8::der::Decode;
use pkcs12::pbe_params::EncryptedPrivateKeyInfo;
use rustls::pki_types::CertificateDer;
use sha1::{Digest, Sha1};
use wire::{DecodeError, Reader, Wire};

const DIGEST_BYTES: usize = 20;
const PRIVATE_KEY: u32 = 1;
const TRUSTED_CERTIFICATE: u32 = 2;

pub struct Entry {
    /// Still encrypted. An entry without one is a trusted certificate.
    pub key: Option<Bytes>,
    pub chain: Vec<CertificateDer<'static>>,
}

fn digest(password: &str, bytes: &[u8]) -> [u8; DIGEST_BYTES] {
    let utf16 = Vec::from_iter(password.encode_utf16().flat_map(u16::to_be_bytes));
    Sha1::new_with_prefix(utf16).chain_update(bytes).finalize().into()
}

/// As in Java, the integrity check is skipped without a password, which is usual for a truststore.
pub fn entries(bytes: &[u8], password: &str) -> Result<Vec<Entry>, &'static str> {
    let damaged = "is a damaged JKS file; copy it again";
    let (body, stored) = bytes.split_last_chunk().ok_or(damaged)?;
    if !password.is_empty() && digest(password, &[b"Mighty Aphrodite", body].concat()) != *stored {
        return Err("cannot be opened as JKS; check its password, and that the file is whole");
    }
    let reader = &mut Reader::new(Bytes::copy_from_slice(body), 0, false);
    let (_magic, (version, count)) = <(u32, (u32, u32))>::read(reader).map_err(|_| damaged)?;
    (0..count).map(|_| read_entry(reader, version).map_err(|_| damaged)).collect()
}

fn read_entry(reader: &mut Reader, version: u32) -> Result<Entry, DecodeError> {
    let skip_name = |reader: &mut Reader| u16::read(reader).and_then(|length| reader.take(length.into()));
    let (kind, _alias, _created) = (u32::read(reader)?, skip_name(reader)?, i64::read(reader)?);
    let (key, count) = match kind {
        PRIVATE_KEY => (Some(Bytes::read(reader)?), u32::read(reader)?),
        TRUSTED_CERTIFICATE => (None, 1),
        _ => return Err(DecodeError::Invalid("kind of entry")),
    };
    let read_certificate = |_| {
        let _kind = (version > 1).then(|| skip_name(reader)).transpose()?;
        Ok(Bytes::read(reader)?.to_vec().into())
    };
    Ok(Entry { key, chain: (0..count).map(read_certificate).collect::<Result<_, DecodeError>>()? })
}

/// Returns PKCS#8. The key stream is a chain of digests that begins with a salt, and a digest of the key follows.
pub fn decrypt(encrypted: &[u8], password: &str) -> Option<Vec<u8>> {
    let info = EncryptedPrivateKeyInfo::from_der(encrypted).ok()?;
    let (salt, rest) = info.encrypted_data.as_bytes().split_first_chunk::<DIGEST_BYTES>()?;
    let (hidden, stored) = rest.split_last_chunk()?;
    let stream = std::iter::successors(Some(*salt), |block| Some(digest(password, block))).skip(1).flatten();
    let key = Vec::from_iter(hidden.iter().zip(stream).map(|(byte, mask)| byte ^ mask));
    (digest(password, &key) == *stored).then_some(key)
}

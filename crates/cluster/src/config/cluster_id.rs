//! `cluster.id`, which may be any text.

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use ring::digest::{SHA256, digest};
use wire::Uuid;

/// Bounded because every Metadata response carries the cluster id.
const MAX_BYTES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterId {
    /// The id that clients see.
    pub text: String,
    /// The id that nodes compare, and store in their directories.
    pub uuid: Uuid,
}

impl ClusterId {
    pub(super) fn new(text: String) -> Result<Self, String> {
        // Java ignores the spare bits of the last character, and some widely copied ids have those bits set.
        const BASE64: GeneralPurpose =
            GeneralPurpose::new(&URL_SAFE, NO_PAD.with_decode_allow_trailing_bits(true));
        if text.len() > MAX_BYTES {
            return Err(format!("cluster.id has {} bytes; shorten it to {MAX_BYTES}", text.len()));
        }
        let bytes = BASE64.decode(text.trim_end_matches('=')).ok().and_then(|bytes| bytes.try_into().ok());
        let uuid =
            bytes.map(u128::from_be_bytes).map(Uuid).filter(|&it| it != Uuid::ZERO).unwrap_or_else(|| {
                let hash = digest(&SHA256, text.as_bytes());
                Uuid::from_random(u128::from_be_bytes(*hash.as_ref().first_chunk().expect("it has 32 bytes")))
            });
        Ok(Self { text, uuid })
    }
}

//! Why bytes are not a batch.

/// Bounds what a small, hostile batch can cost.
pub(super) const MAX_DECOMPRESSED: usize = 256 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the batch is in message format {0}, and only format 2 is supported")]
    Magic(i8),
    #[error("the batch has an invalid {0}")]
    Invalid(&'static str),
    #[error("the batch's records do not decompress ({0})")]
    Compression(String),
    #[error("the batch's records decompress to more than {} MiB", MAX_DECOMPRESSED >> 20)]
    TooLarge,
}

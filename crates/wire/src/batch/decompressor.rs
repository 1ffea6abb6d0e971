//! Where work that decompresses a batch runs, and with how much memory.

use super::malformed::MAX_DECOMPRESSED;

/// A batch does not state its decompressed size, so decompression is tried with each of these limits in turn.
pub const DECOMPRESSION_LIMITS: [usize; 3] = [4 << 20, 32 << 20, MAX_DECOMPRESSED];

pub trait Decompressor: Sync {
    /// Calls `work` with growing limits until it returns a value. `None` if no limit was large enough.
    fn run<T: Send + 'static>(
        &self,
        work: impl Fn(usize) -> Option<T> + Send + Sync + 'static,
    ) -> impl Future<Output = Option<T>> + Send;
}

/// Works on the calling thread, and accounts for no memory.
pub struct Inline;

impl Inline {
    pub(super) fn run_now<T>(work: impl Fn(usize) -> Option<T>) -> Option<T> {
        DECOMPRESSION_LIMITS.into_iter().find_map(work)
    }
}

impl Decompressor for Inline {
    async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(usize) -> Option<T> + Send + Sync + 'static,
    ) -> Option<T> {
        Self::run_now(work)
    }
}

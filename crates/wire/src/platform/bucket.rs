//! An object store. It need not offer conditional writes, and a call that fails may still take effect, at any later time.

use std::io;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;

/// Names are relative to the bucket's prefix, and consist of letters, digits and `-_./`. The caller sets the time limits.
#[async_trait]
pub trait Bucket: Send + Sync {
    /// Stores the parts as one object, durably. A reader sees all of the object or none.
    async fn put(&self, name: &str, parts: Vec<Bytes>) -> io::Result<()>;

    /// A range of an object, or all of it. `NotFound` means that the bucket is there, and lacks the object.
    async fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Bytes>;

    /// The first names above `after` in a folder and its subfolders, in order. They are whole names, and at most
    /// [`LISTED_AT_ONCE`]. Fewer mean that there are no more.
    async fn list(&self, folder: &str, after: &str) -> io::Result<Vec<String>>;

    /// Succeeds for an object that does not exist, too.
    async fn delete(&self, name: &str) -> io::Result<()>;
}

pub const LISTED_AT_ONCE: usize = 1000;
/// No object is larger, and `get` refuses to read more.
pub const MAX_OBJECT_BYTES: usize = 256 << 20;

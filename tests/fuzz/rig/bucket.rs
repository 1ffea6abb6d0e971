//! A bucket in memory.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use parking_lot::Mutex;
use wire::platform::{Bucket, LISTED_AT_ONCE};

use super::fixture::Files;

pub struct MemoryBucket(pub Mutex<Files>);

#[async_trait::async_trait]
impl Bucket for MemoryBucket {
    async fn put(&self, name: &str, parts: Vec<Bytes>) -> io::Result<()> {
        self.0.lock().insert(name.into(), parts.concat().into());
        Ok(())
    }

    async fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Bytes> {
        let whole = self.0.lock().get(name).cloned().ok_or(io::ErrorKind::NotFound)?;
        let part =
            range.map_or(Some(&whole[..]), |range| whole.get(range.start as usize..range.end as usize));
        Ok(whole.slice_ref(part.ok_or(io::ErrorKind::UnexpectedEof)?))
    }

    async fn list(&self, folder: &str, after: &str) -> io::Result<Vec<String>> {
        let folder = format!("{folder}/");
        let is_listed = |name: &&String| name.starts_with(&folder) && name.as_str() > after;
        Ok(self.0.lock().keys().filter(is_listed).take(LISTED_AT_ONCE).cloned().collect())
    }

    async fn delete(&self, name: &str) -> io::Result<()> {
        self.0.lock().remove(name);
        Ok(())
    }
}

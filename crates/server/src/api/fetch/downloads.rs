//! The chunks that one fetch needs from the bucket. They load side by side, and the fetch's other partitions do not wait.

use std::collections::BTreeMap;
use std::ops::Range;

use broker::replication::{Archive, Isolation, Read, ReadOrder};
use broker::tiering::{Chunk, Tiering};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use wire::{ErrorCode, Offset};

use super::sessions::Key;

/// A chunk stays in memory until the response is encoded. Partitions beyond these come first in the next fetch.
const MAX_CHUNKS: usize = 32;

type Loaded = Result<Chunk, ErrorCode>;

#[derive(Default)]
pub struct Downloads<'a> {
    /// `None` while the chunk is on its way.
    chunks: BTreeMap<Key, Option<Loaded>>,
    pending: FuturesUnordered<BoxFuture<'a, (Key, Loaded)>>,
}

impl<'a> Downloads<'a> {
    /// The batches for a read that has found its records to be in the bucket, or none yet. Sets `read.aborted`.
    pub fn batches(
        &mut self,
        tiering: &'a Tiering,
        key: &Key,
        order: &ReadOrder<'_>,
        read: &mut Read,
    ) -> Result<Bytes, ErrorCode> {
        let has_room = order.max_bytes > 0 || order.at_least_one;
        let Some((archive, local_start)) = read.archive.take().filter(|_| has_room) else {
            return Ok(Bytes::new());
        };
        if !self.chunks.contains_key(key) && self.chunks.len() < MAX_CHUNKS {
            self.begin(tiering, key.clone(), archive, order.offset..local_start);
        }
        let Some(Some(loaded)) = self.chunks.get(key) else { return Ok(Bytes::new()) };
        let chunk = loaded.as_ref().map_err(|&code| code)?;
        let from = chunk.skip_empty(order.offset);
        let (bytes, end) = chunk.batches(from..read.last_stable, order.max_bytes, order.at_least_one);
        if order.isolation == Isolation::Committed {
            read.aborted = chunk.aborted(from..end);
        }
        Ok(bytes)
    }

    fn begin(&mut self, tiering: &'a Tiering, key: Key, archive: Archive, offsets: Range<Offset>) {
        let own = key.clone();
        let mut download = async move { (own, tiering.chunk(&archive, offsets).await) }.boxed();
        let cached = (&mut download).now_or_never().map(|(_, loaded)| loaded);
        if cached.is_none() {
            self.pending.push(download);
        }
        self.chunks.insert(key, cached);
    }

    /// Waits for a chunk to arrive, and returns its partition. Safe to cancel.
    pub async fn next(&mut self) -> Option<Key> {
        let (key, loaded) = self.pending.next().await?;
        self.chunks.insert(key.clone(), Some(loaded));
        Some(key)
    }
}

//! Reads a share partition's records from the leader's log, or from the bucket.

use std::sync::Arc;

use cluster::client::{Loan, Purpose};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use wire::{ErrorCode, LeaderEpoch, Offset};

use super::host::Host;
use super::page::Batches;
use crate::replication::{Inbox, Isolation, Read, ReadOrder, Replica};

/// A read of no more than this does not borrow from the pool.
const FREE_BYTES: usize = 16 << 10;

pub(super) struct Reader<'a> {
    pub host: &'a Host,
    pub replica: &'a Arc<Replica>,
    pub epoch: LeaderEpoch,
    pub reads_committed: bool,
    pub inbox: &'a Arc<Inbox>,
}

pub(super) enum Found {
    Batches(Batches, Option<Loan>),
    /// The inbox will hear when there is more.
    Nothing,
    /// The first batch is larger than the limit.
    NoRoom,
    /// The records are in the bucket, or memory is short. Read again after this, which the caller awaits without a lock.
    Wait(BoxFuture<'static, Result<(), ErrorCode>>),
}

impl Reader<'_> {
    /// Finds about `bytes` of records, without reading them.
    pub async fn find(&self, from: Offset, bytes: usize) -> Result<Read, ErrorCode> {
        let order = ReadOrder {
            offset: from,
            leader_epoch: Some(self.epoch),
            last_epoch: None,
            isolation: if self.reads_committed { Isolation::Committed } else { Isolation::Uncommitted },
            max_bytes: bytes,
            at_least_one: true,
            rack: None,
            may_be_deposed: false,
            inbox: self.inbox,
        };
        self.replica.read(&order).await
    }

    /// Reads about `bytes`. A caller that holds records already gives its `limit`.
    pub async fn read(&self, from: Offset, bytes: usize, limit: Option<usize>) -> Result<Found, ErrorCode> {
        let read = self.find(from, bytes).await?;
        let Some((archive, local_start)) = read.archive else {
            let Some(records) = read.records else { return Ok(Found::Nothing) };
            return Ok(match self.borrow(records.slice.range.length, limit) {
                Ok(loan) => {
                    let bytes = self.replica.load(&records).await?;
                    Found::Batches(Batches { from, bytes, aborted: read.aborted }, loan)
                }
                Err(instead) => instead,
            });
        };
        let tiering = self.host.parts.tiering.clone();
        let mut download = async move { tiering.chunk(&archive, from..local_start).await }.boxed();
        let Some(chunk) = (&mut download).now_or_never().transpose()? else {
            return Ok(Found::Wait(download.map(|chunk| chunk.map(drop)).boxed()));
        };
        let first = chunk.skip_empty(from);
        let visible_end = if self.reads_committed { read.last_stable } else { read.high_watermark };
        let (bytes, end) = chunk.batches(first..visible_end, bytes, true);
        if bytes.is_empty() {
            return Ok(Found::Nothing);
        }
        let aborted = if self.reads_committed { chunk.aborted(first..end) } else { Vec::new() };
        Ok(match self.borrow(bytes.len(), limit) {
            Ok(loan) => Found::Batches(Batches { from, bytes, aborted }, loan),
            Err(instead) => instead,
        })
    }

    fn borrow(&self, bytes: usize, limit: Option<usize>) -> Result<Option<Loan>, Found> {
        let pool = self.host.parts.pool.clone();
        if limit.is_some_and(|limit| bytes > limit) {
            return Err(Found::NoRoom);
        } else if limit.is_none() && bytes <= FREE_BYTES {
            return Ok(None);
        }
        pool.try_borrow(Purpose::Work, bytes).map(Some).ok_or_else(|| {
            let has_room = async move { drop(pool.borrow(Purpose::Work, bytes).await) };
            Found::Wait(has_room.map(Ok).boxed())
        })
    }
}

//! What a partition knows of transactions: which are open, and how each producer's last one ended.

use std::collections::BTreeMap;

use wire::batch::{BatchHeader, Marker};
use wire::peer::{CoordinatorPosition, TransactionResult};
use wire::{ApiError, ErrorCode, Offset, ProducerId, message};

use super::REMEMBERED_PRODUCERS;

/// Well below the limit on producers, so that some producers without a transaction can always be evicted.
const MAX_OPEN: usize = REMEMBERED_PRODUCERS / 2;

/// The coordinator's confirmation that a transaction was open and included this partition (KIP-890).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verification {
    pub coordinator_position: CoordinatorPosition,
    /// The producer has an epoch for each transaction (transaction version 2), so its sequence numbers start from 0.
    pub is_new_epoch: bool,
}

message! {
    pub struct Transactions {
        open: BTreeMap<ProducerId, Open>,
        fences: BTreeMap<ProducerId, Fence>,
        /// The markers from `pruned_to` on, in order. A truncation can undo them.
        recent: Vec<Ending>,
        pruned_to: Offset,
    }

    #[derive(Copy)]
    pub struct Open {
        first: Offset,
        epoch: i16,
    }

    /// A producer's last marker.
    #[derive(Copy)]
    pub struct Fence {
        offset: Offset,
        epoch: i16,
        coordinator_position: CoordinatorPosition,
        written_ms: i64,
    }

    /// A marker, and what it has replaced.
    pub struct Ending {
        offset: Offset,
        producer: ProducerId,
        /// The transaction that the marker closed, and the fence that it replaced. Each has one item, or none.
        closed: Vec<Open>,
        replaced: Vec<Fence>,
    }
}

/// What it takes to follow the last stable offset as the high watermark rises, without the log.
#[derive(Clone, Debug, Default)]
pub struct OpenTransactions {
    /// The first offset of the oldest transaction that has no marker yet.
    oldest_open: Option<Offset>,
    /// For each transaction whose marker is not committed yet: the marker's offset, and the transaction's first.
    ending: Vec<(Offset, Offset)>,
}

impl OpenTransactions {
    /// Every transaction with records below this offset has a committed marker.
    pub fn last_stable(&self, high_watermark: Offset) -> Offset {
        let uncommitted = self.ending.iter().filter(|&&(marker, _)| marker >= high_watermark);
        uncommitted.map(|&(_, first)| first).chain(self.oldest_open).fold(high_watermark, Offset::min)
    }
}

impl Transactions {
    /// A mirrored marker has no coordinator position. It fences no producer that may only be a namesake of its own.
    pub fn check_epoch(&self, header: &BatchHeader, may_be_namesake: bool) -> Result<(), ApiError> {
        let binds =
            |fence: &&Fence| !may_be_namesake || fence.coordinator_position != CoordinatorPosition::default();
        match header.producer_id.and_then(|id| self.fences.get(&id)).filter(binds) {
            Some(fence) if header.producer_epoch < fence.epoch => Err(ErrorCode::INVALID_PRODUCER_EPOCH
                .because("the transaction has timed out, or a newer producer has this transactional.id")),
            _ => Ok(()),
        }
    }

    /// Refuses a batch that would begin a transaction which no coordinator will end. INVALID_TXN_STATE tells the
    /// caller to verify the transaction with its coordinator, and to try again.
    pub fn admit(&self, header: &BatchHeader, verification: Option<Verification>) -> Result<(), ApiError> {
        let Some(id) = header.producer_id else { return Ok(()) };
        match (self.open.get(&id), verification) {
            (None, _) if !header.is_transactional => Ok(()),
            (Some(_), _) if !header.is_transactional => Err(ErrorCode::INVALID_TXN_STATE
                .because("the batch is not part of the producer's open transaction")),
            (Some(open), _) if open.epoch == header.producer_epoch => Ok(()),
            (_, None) => {
                Err(ErrorCode::INVALID_TXN_STATE.because("the producer has no open transaction here"))
            }
            (_, Some(verification))
                if self.last_marker_position(id) >= Some(verification.coordinator_position) =>
            {
                Err(ErrorCode::TRANSACTION_ABORTABLE.because("the transaction has ended meanwhile"))
            }
            _ if self.open.len() >= MAX_OPEN => Err(ErrorCode::NOT_ENOUGH_REPLICAS.because(format!(
                "the partition has {MAX_OPEN} open transactions; this one must wait for some to end"
            ))),
            _ => Ok(()),
        }
    }

    pub fn last_marker_position(&self, producer: ProducerId) -> Option<CoordinatorPosition> {
        self.fences.get(&producer).map(|it| it.coordinator_position)
    }

    /// For a log that ends at `end`.
    pub fn marker(&self, result: TransactionResult, end: Offset) -> Marker {
        let id = result.producer.id;
        let others = self.open.iter().filter(|&(&other, _)| other != id);
        let oldest_open = others.map(|(_, it)| it.first).fold(end.next(), Offset::min);
        Marker { result, first: self.open.get(&id).map(|it| it.first), oldest_open }
    }

    pub fn record(&mut self, header: &BatchHeader, marker: Option<Marker>, now_ms: i64) {
        let Some(producer) = header.producer_id.filter(|_| header.is_transactional) else { return };
        let (offset, epoch) = (header.base_offset, header.producer_epoch);
        if !header.is_control {
            self.open.entry(producer).or_insert(Open { first: offset, epoch }).epoch = epoch;
            return;
        }
        let coordinator_position = marker.map(|it| it.result.coordinator_position).unwrap_or_default();
        let replaced =
            self.fences.insert(producer, Fence { offset, epoch, coordinator_position, written_ms: now_ms });
        let closed = Vec::from_iter(self.open.remove(&producer));
        self.recent.push(Ending { offset, producer, closed, replaced: Vec::from_iter(replaced) });
        if self.fences.len() > REMEMBERED_PRODUCERS {
            let idle = self.fences.iter().filter(|(id, _)| !self.open.contains_key(id));
            let mut offsets: Vec<_> = idle.map(|(_, it)| it.offset).collect();
            offsets.sort_unstable();
            let oldest_kept = offsets.get(REMEMBERED_PRODUCERS / 10).copied().unwrap_or_default();
            self.fences.retain(|id, it| it.offset >= oldest_kept || self.open.contains_key(id));
        }
    }

    pub fn open_at(&self, committed: Offset) -> OpenTransactions {
        let uncommitted = &self.recent[self.recent.partition_point(|ending| ending.offset < committed)..];
        let of_ending = |ending: &Ending| Some((ending.offset, ending.closed.first()?.first));
        OpenTransactions {
            oldest_open: self.open.values().map(|open| open.first).min(),
            ending: uncommitted.iter().filter_map(of_ending).collect(),
        }
    }

    /// Forgets the markers below `committed`. The high watermark will not fall below that again, even after a restart.
    pub fn prune(&mut self, committed: Offset) {
        let count = self.recent.partition_point(|it| it.offset < committed);
        if let Some(last) = self.recent.drain(..count).next_back() {
            self.pruned_to = last.offset.next();
        }
    }

    pub fn sweep(&mut self, now_ms: i64, expiry_ms: i64) {
        self.fences.retain(|id, fence| {
            fence.written_ms = fence.written_ms.min(now_ms);
            fence.written_ms > now_ms.saturating_sub(expiry_ms) || self.open.contains_key(id)
        });
    }

    /// Restores the state of a log that ended at `end`. For markers below `pruned_to`, also call `reopen`.
    pub fn rewind(&mut self, end: Offset) {
        while let Some(Ending { producer, closed, replaced, .. }) = self.recent.pop_if(|it| it.offset >= end)
        {
            self.open.remove(&producer);
            self.open.extend(closed.into_iter().map(|it| (producer, it)));
            self.fences.extend(replaced.into_iter().map(|it| (producer, it)));
        }
        self.open.retain(|_, it| it.first < end);
        self.fences.retain(|_, it| it.offset < end);
        self.pruned_to = self.pruned_to.min(end);
    }

    /// For a transaction whose marker has been truncated. Its epoch is unknown, so its next write needs verification.
    pub fn reopen(&mut self, producer: ProducerId, first: Offset) {
        self.open.entry(producer).or_insert(Open { first, epoch: -1 });
    }
}

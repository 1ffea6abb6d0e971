//! What a partition remembers of idempotent producers, to refuse gaps and recognise retries (KIP-98).
//!
//! This state is pure: batch headers and the time go in, and nothing here touches a file or a clock.

mod transactions;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use transactions::Transactions;
pub use transactions::{OpenTransactions, Verification};
use wire::batch::{BatchHeader, Marker};
use wire::kafka::ProducerState;
use wire::peer::{CoordinatorPosition, Identity, TransactionResult};
use wire::{ApiError, ErrorCode, Offset, ProducerId, message};

/// As many batches as an idempotent producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;
/// Beyond this many, the idlest producers are forgotten, unless they may still retry a batch.
pub const REMEMBERED_PRODUCERS: usize = 10_000;
/// A single address cannot start this many within `RETRY_WINDOW_MS`, at the default `producer.ids.per.second`.
const MAX_PRODUCERS: usize = 100_000;
/// Finding the idlest producers takes a look at all of them.
const FORGOTTEN_AT_ONCE: usize = 1_000;
/// By default, librdkafka retries a batch for this long, and Java's client for less.
const RETRY_WINDOW_MS: i64 = 300_000;
const SWEEP_INTERVAL_MS: u64 = 60_000;
/// The time of producers that recovery has found, since recovery has no clock. The first sweep dates them.
pub const UNKNOWN_TIME: i64 = i64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequence {
    New,
    /// The log has the batch already. `timestamp` is the stored batch's greatest.
    Repeat {
        base_offset: Offset,
        last_offset: Offset,
        timestamp: i64,
    },
}

/// How far the remembered batches bind a producer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Memory {
    pub expired_before_ms: i64,
    /// Batches below this offset were mirrored, and their producer may only share its id with the sender.
    pub namesake_below: Offset,
    pub is_log_new: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("producer {producer} sent sequence number {sent}, but {expected} comes next")]
    OutOfOrder { producer: ProducerId, sent: i32, expected: i32 },
    #[error("producer {producer} sent epoch {sent}, but has already written with epoch {current}")]
    OldEpoch { producer: ProducerId, sent: i16, current: i16 },
}

impl From<SequenceError> for ApiError {
    fn from(error: SequenceError) -> Self {
        let code = match error {
            SequenceError::OutOfOrder { .. } => ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
            SequenceError::OldEpoch { .. } => ErrorCode::INVALID_PRODUCER_EPOCH,
        };
        code.because(error.to_string())
    }
}

message! {
    pub struct Producers {
        /// Boxed, since a map takes room for eleven values, and most partitions have one producer.
        by_id: BTreeMap<ProducerId, Box<Producer>>,
        swept_ms: i64,
        /// A producer with an open transaction is never forgotten.
        transactions: Transactions [0..] tag 0,
    }

    pub struct Producer {
        epoch: i16,
        /// The offset of the producer's first batch, which bounds a search for its batches.
        first_offset: Offset,
        /// By the broker's clock, since records may carry any time.
        written_ms: i64,
        /// Oldest first, with contiguous sequences. Empty only during a [`Rewind`].
        batches: Vec<Written>,
    }

    #[derive(Copy)]
    pub struct Written {
        base_offset: Offset,
        base_sequence: i32,
        last_offset_delta: i32,
        timestamp: i64,
    }
}

impl Written {
    fn of(header: &BatchHeader) -> Self {
        let BatchHeader { base_offset, base_sequence, last_offset_delta, max_timestamp, .. } = *header;
        Self { base_offset, base_sequence, last_offset_delta, timestamp: max_timestamp }
    }

    /// Sequences wrap from `i32::MAX` to 0.
    fn next_sequence(&self) -> i32 {
        self.base_sequence.wrapping_add(self.last_offset_delta).wrapping_add(1) & i32::MAX
    }
}

impl Producer {
    fn next_sequence(&self, epoch: i16) -> i32 {
        self.batches.last().filter(|_| epoch == self.epoch).map_or(0, Written::next_sequence)
    }

    pub fn latest_offset(&self) -> Option<Offset> {
        self.batches.last().map(|batch| batch.base_offset)
    }

    fn may_retry(&self, now_ms: i64) -> bool {
        self.written_ms > now_ms.saturating_sub(RETRY_WINDOW_MS)
    }
}

impl Producers {
    /// Whether a leader should append the batch, answer it as a retry, or refuse it.
    pub(crate) fn admit(
        &self,
        header: &BatchHeader,
        verification: Option<Verification>,
        memory: Memory,
    ) -> Result<Sequence, ApiError> {
        self.transactions.check_epoch(header, memory.namesake_below > Offset(0))?;
        let must_start_at_zero =
            memory.is_log_new || verification.is_some_and(|verified| verified.is_new_epoch);
        let sequence = self.check(header, memory, must_start_at_zero);
        if !matches!(sequence, Ok(Sequence::Repeat { .. })) {
            self.transactions.admit(header, verification)?;
        }
        // One more producer would push out another, whose retry would then be stored a second time.
        if self.by_id.len() >= MAX_PRODUCERS && header.producer_id.is_some_and(|id| !self.knows(id)) {
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS.because(format!(
                "about {MAX_PRODUCERS} producers have written to the partition within five minutes, and this one must \
                 wait; reuse producers, or add partitions"
            )));
        }
        Ok(sequence?)
    }

    pub fn knows(&self, id: ProducerId) -> bool {
        self.by_id.contains_key(&id)
    }

    /// Where the coordinator's log stood when it decided the producer's last marker.
    pub fn last_marker_position(&self, producer: ProducerId) -> Option<CoordinatorPosition> {
        self.transactions.last_marker_position(producer)
    }

    /// The producer epoch of the producer's open transaction.
    pub fn open_epoch(&self, producer: ProducerId) -> Option<i16> {
        self.transactions.open.get(&producer).map(|open| open.epoch)
    }

    /// The producers whose open transactions began below `offset`.
    pub fn open_below(&self, offset: Offset) -> Vec<Identity> {
        let open = self.transactions.open.iter().filter(|(_, open)| open.first < offset);
        open.map(|(&id, open)| Identity { id, epoch: open.epoch.max(0) }).collect()
    }

    /// The marker that records `result` in a log that ends at `end`.
    pub fn marker(&self, result: TransactionResult, end: Offset) -> Marker {
        self.transactions.marker(result, end)
    }

    /// The transactions that are not known to have ended below `committed`.
    pub fn open_transactions(&self, committed: Offset) -> OpenTransactions {
        self.transactions.open_at(committed)
    }

    fn live(&self, id: ProducerId, expired_before_ms: i64) -> Option<&Producer> {
        self.by_id
            .get(&id)
            .map(Box::as_ref)
            .filter(|it| it.written_ms > expired_before_ms || self.transactions.open.contains_key(&id))
    }

    fn check(
        &self,
        header: &BatchHeader,
        memory: Memory,
        must_start_at_zero: bool,
    ) -> Result<Sequence, SequenceError> {
        let Some(producer) = header.producer_id else { return Ok(Sequence::New) };
        let (epoch, sent) = (header.producer_epoch, header.base_sequence);
        // Only the same timestamp tells a retry that crosses a cutover from a namesake's first batch.
        let is_sender = |known: &&Producer| {
            let is_retry =
                |batch: &Written| *batch == Written { base_offset: batch.base_offset, ..Written::of(header) };
            known.latest_offset() >= Some(memory.namesake_below) || known.batches.iter().any(is_retry)
        };
        let expected = match self.live(producer, memory.expired_before_ms).filter(is_sender) {
            // The producer's first batch may have been overtaken, and could never be written after this
            // batch.
            None if must_start_at_zero => 0,
            None => sent,
            Some(known) if epoch < known.epoch => {
                return Err(SequenceError::OldEpoch { producer, sent: epoch, current: known.epoch });
            }
            Some(known) => {
                let is_same = |batch: &&Written| {
                    (known.epoch, batch.base_sequence, batch.last_offset_delta)
                        == (epoch, sent, header.last_offset_delta)
                };
                if let Some(batch) = known.batches.iter().find(is_same) {
                    let Written { base_offset, last_offset_delta, timestamp, .. } = *batch;
                    let last_offset = base_offset + last_offset_delta.into();
                    return Ok(Sequence::Repeat { base_offset, last_offset, timestamp });
                }
                known.next_sequence(epoch)
            }
        };
        if sent == expected {
            Ok(Sequence::New)
        } else {
            Err(SequenceError::OutOfOrder { producer, sent, expected })
        }
    }

    /// Notes a batch that is in the log. It refuses nothing, since the leader has decided.
    /// Returns whether the table has grown enough for [`Self::forget_idlest`] to be due.
    pub(crate) fn record(&mut self, header: &BatchHeader, marker: Option<Marker>, now_ms: i64) -> bool {
        self.transactions.record(header, marker, now_ms);
        let Some(id) = header.producer_id.filter(|_| !header.is_control) else { return false };
        let known = self.by_id.len();
        let first = || Box::new(Producer { first_offset: header.base_offset, ..Producer::default() });
        let producer = self.by_id.entry(id).or_insert_with(first);
        let epoch = header.producer_epoch;
        if epoch != producer.epoch || header.base_sequence != producer.next_sequence(epoch) {
            producer.batches.clear();
        } else if producer.batches.len() == REMEMBERED_BATCHES {
            producer.batches.remove(0);
        }
        producer.batches.push(Written::of(header));
        (producer.epoch, producer.written_ms) = (epoch, now_ms);
        self.by_id.len() > known && known >= REMEMBERED_PRODUCERS && known.is_multiple_of(FORGOTTEN_AT_ONCE)
    }

    /// Dates the producer of the batch just recorded by that batch's own time, but by at most the retry window earlier.
    pub(crate) fn backdate(&mut self, header: &BatchHeader, now_ms: i64) {
        let id = header.producer_id.filter(|_| !header.is_control);
        if let Some(producer) = id.and_then(|id| self.by_id.get_mut(&id)) {
            producer.written_ms = header.max_timestamp.clamp(now_ms.saturating_sub(RETRY_WINDOW_MS), now_ms);
        }
    }

    /// The offset below which batches are too old to be retried. It lies between `previous` and the log's `end`.
    pub(crate) fn idle_end(&self, previous: Offset, end: Offset, now_ms: i64) -> Offset {
        let latest = |may_retry: bool| {
            let producers = self.by_id.values().filter(move |it| it.may_retry(now_ms) == may_retry);
            producers.filter_map(|it| it.latest_offset()).filter(|&offset| offset >= previous)
        };
        let Some(first_recent) = latest(true).min() else { return end };
        latest(false).filter(|&offset| offset < first_recent).max().map_or(previous, |offset| offset + 1)
    }

    pub fn describe(&self, expired_before_ms: i64) -> Vec<ProducerState> {
        let Transactions { open, fences, .. } = &self.transactions;
        let describe = |&producer_id: &ProducerId| {
            let (producer, open) = (self.live(producer_id, expired_before_ms), open.get(&producer_id));
            let (last, fence) = (producer.and_then(|it| it.batches.last()), fences.get(&producer_id));
            let epoch =
                open.map(|it| it.epoch).or(producer.map(|it| it.epoch.max(fence.map_or(0, |it| it.epoch))))?;
            Some(ProducerState {
                producer_id,
                producer_epoch: epoch.into(),
                last_sequence: last.map_or(-1, |it| it.next_sequence().wrapping_sub(1) & i32::MAX),
                last_timestamp: last.map_or(-1, |it| it.timestamp),
                coordinator_epoch: fence.map_or(-1, |it| it.coordinator_position.epoch.0),
                current_txn_start_offset: open.map(|it| it.first),
            })
        };
        BTreeSet::from_iter(self.by_id.keys().chain(open.keys())).into_iter().filter_map(describe).collect()
    }

    /// Only a follower or a mirror, which can refuse no batch, may have to forget producers that could still retry.
    pub(crate) fn forget_idlest(&mut self, idle_end: Offset) {
        let known = self.by_id.len();
        if known <= REMEMBERED_PRODUCERS {
            return;
        }
        let open = &self.transactions.open;
        let outside_transactions = self.by_id.iter().filter(|(id, _)| !open.contains_key(id));
        let mut oldest_first = Vec::from_iter(outside_transactions.map(|(_, it)| it.latest_offset()));
        oldest_first.sort_unstable();
        let idle = oldest_first.partition_point(|&latest| latest < Some(idle_end));
        if idle < FORGOTTEN_AT_ONCE && known <= MAX_PRODUCERS {
            return;
        }
        let count = idle.min(known - REMEMBERED_PRODUCERS).max(FORGOTTEN_AT_ONCE);
        let Some(&last_forgotten) = oldest_first.get(count - 1) else { return };
        self.by_id.retain(|id, producer| producer.latest_offset() > last_forgotten || open.contains_key(id));
    }

    pub(crate) fn is_sweep_due(&self, now_ms: i64) -> bool {
        now_ms.abs_diff(self.swept_ms) >= SWEEP_INTERVAL_MS
    }

    /// Frees expired producers.
    pub(crate) fn sweep(&mut self, now_ms: i64, expiry_ms: i64) {
        self.swept_ms = now_ms;
        self.transactions.sweep(now_ms, expiry_ms);
        self.by_id.retain(|id, producer| {
            producer.written_ms = producer.written_ms.min(now_ms);
            producer.written_ms > now_ms.saturating_sub(expiry_ms) || self.transactions.open.contains_key(id)
        });
    }

    /// For each producer, the oldest batch that compaction must leave recognisable, so that a replica that copies
    /// the log can recognise the same retries. `None` if none of the remembered batches is committed yet.
    pub(crate) fn pins(
        &self,
        committed: Offset,
        expired_before_ms: i64,
    ) -> BTreeMap<ProducerId, Option<Offset>> {
        let oldest =
            |it: &Producer| it.batches.first().map(|batch| batch.base_offset).filter(|&at| at < committed);
        let live = self.by_id.iter().filter(|(_, it)| it.written_ms > expired_before_ms);
        live.map(|(&id, it)| (id, oldest(it))).collect()
    }

    /// A copy for a checkpoint whose high watermark is `committed`.
    pub(crate) fn pruned(&self, committed: Offset) -> Self {
        let mut copy = self.clone();
        copy.transactions.prune(committed);
        copy
    }

    /// Starts to work out the state as it was when the log ended at `end`.
    pub(crate) fn rewind(&self, end: Offset) -> Rewind {
        let (mut producers, mut wanted) = (self.clone(), BTreeSet::new());
        producers.transactions.rewind(end);
        producers.by_id.retain(|_, producer| producer.first_offset < end);
        for (&id, producer) in &mut producers.by_id {
            if producer.latest_offset() >= Some(end) {
                producer.batches.retain(|batch| batch.base_offset < end);
                wanted.insert(id);
            }
        }
        Rewind { producers, wanted }
    }
}

/// Refills the memory of producers that lose batches to a truncation, from earlier batches.
pub struct Rewind {
    producers: Producers,
    wanted: BTreeSet<ProducerId>,
}

impl Rewind {
    pub fn wants(&self, header: &BatchHeader) -> bool {
        !header.is_control && header.producer_id.is_some_and(|id| self.wanted.contains(&id))
    }

    /// Takes the log's batches, newest first.
    pub fn offer(&mut self, header: &BatchHeader) {
        let Some(id) = header.producer_id.filter(|id| self.wanted.contains(id)) else { return };
        let producer = self.producers.by_id.get_mut(&id).expect("only known producers are wanted");
        let batch = Written::of(header);
        let fits = match producer.batches.first() {
            Some(oldest) if oldest.base_offset <= batch.base_offset => return,
            Some(oldest) => {
                (producer.epoch, oldest.base_sequence) == (header.producer_epoch, batch.next_sequence())
            }
            None => true,
        };
        if fits {
            producer.epoch = header.producer_epoch;
            producer.batches.insert(0, batch);
        }
        if !fits || producer.batches.len() == REMEMBERED_BATCHES {
            self.wanted.remove(&id);
        }
    }

    /// Whether batches below `offset` are worth reading. Far back, they are only for a producer that has no batch
    /// left. Any other producer had its older batches acknowledged before it sent the truncated ones.
    pub fn needs_batches_below(&mut self, offset: Offset, is_far_back: bool) -> bool {
        self.wanted.retain(|id| {
            let producer = &self.producers.by_id[id];
            producer.first_offset < offset && (producer.batches.is_empty() || !is_far_back)
        });
        !self.wanted.is_empty()
    }

    pub fn finish(mut self) -> Producers {
        self.producers.by_id.retain(|_, producer| !producer.batches.is_empty());
        self.producers
    }
}

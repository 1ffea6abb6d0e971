//! What a producer can do with its transactional id: InitProducerId, add partitions, commit and abort.

use std::time::Instant;

use cluster::metadata::{Image, TRANSACTIONS_TOPIC};
use wire::peer::{CoordinatorPosition, Identity, VerifyTransactionRequest};
use wire::{ApiError, ErrorCode, ProducerId};

use super::Transactions;
use super::record::{State, Transaction};
use crate::coordinator::{WriteBatch, delay};

/// The limit for each partition of `__transaction_state`. Beyond it, the longest-idle id expires early.
pub(super) const MAX_IDS: usize = 20_000;
const MAX_ID_BYTES: usize = 1024;
/// A producer's highest epoch. `i16::MAX` is reserved for the markers that fence this epoch.
pub(super) const LAST_EPOCH: i16 = i16::MAX - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The epoch stays from one transaction to the next.
    TransactionV1,
    /// Transaction version 2 (KIP-890): the end of each transaction raises the epoch.
    TransactionV2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    To(Identity),
    /// Nothing has changed. The caller must try again with an unused producer id.
    NeedsId,
}

impl Transactions {
    /// InitProducerId: gives the transactional id to a producer, and fences all other producers.
    ///
    /// `held` is the id and epoch of a producer that recovers from an error (KIP-360).
    pub fn init_producer_id(
        &mut self,
        batch: &mut WriteBatch,
        id: &str,
        timeout_ms: i32,
        held: Option<Identity>,
        spare: Option<ProducerId>,
    ) -> Result<Grant, ApiError> {
        self.check_init_producer_id(id, timeout_ms)?;
        let known = self.by_id.get(id).map(|it| &it.stored);
        if let Some(known) = known {
            let is_retry = held.is_some() && held == known.previous() && known.state != State::Ongoing;
            if held.is_some_and(|held| held != known.owner()) && !is_retry {
                return Err(fenced());
            }
            if known.state == State::Ongoing {
                batch.check_can_commit()?;
                self.fence(id, held, batch);
                return Err(ending());
            }
            if known.state.is_ending() {
                return Err(ending());
            }
            if is_retry && known.state == State::Empty {
                return Ok(Grant::To(known.owner()));
            }
        }
        batch.check_can_commit()?;
        let raised = known.filter(|it| it.epoch < LAST_EPOCH).map(|it| (it.producer_id, it.epoch + 1));
        let Some((producer_id, epoch)) = raised.or(spare.map(|id| (id, 0))) else {
            return Ok(Grant::NeedsId);
        };
        if known.is_none() {
            self.make_room(batch)?;
        }
        let mut stored = Transaction { producer_id, epoch, timeout_ms, ..Transaction::default() };
        stored.set_previous(held);
        self.store(id, stored, batch);
        Ok(Grant::To(Identity { id: producer_id, epoch }))
    }

    fn check_init_producer_id(&self, id: &str, timeout_ms: i32) -> Result<(), ApiError> {
        let most = self.config.max_timeout_ms;
        if !(1..=MAX_ID_BYTES).contains(&id.len()) {
            Err(ErrorCode::INVALID_REQUEST
                .because(format!("a transactional.id has 1 to {MAX_ID_BYTES} bytes")))
        } else if !(1..=most).contains(&timeout_ms) {
            Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT.because(format!(
                "transaction.timeout.ms may be 1 to {most}; see transaction.max.timeout.ms"
            )))
        } else {
            Ok(())
        }
    }

    fn make_room(&mut self, batch: &mut WriteBatch) -> Result<(), ApiError> {
        if self.by_id.len() >= MAX_IDS {
            let why =
                format!("a partition of {TRANSACTIONS_TOPIC} has {MAX_IDS} open transactions; end some");
            let (_, idlest) =
                self.idle.first().cloned().ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE.because(why))?;
            self.forget(&idlest, batch);
        }
        Ok(())
    }

    /// Transaction verification (KIP-890): checks that the open transaction has the partitions, or adds them
    /// if the request allows that. Returns the coordinator's position at which the transaction was open.
    pub fn verify(
        &mut self,
        batch: &mut WriteBatch,
        request: &VerifyTransactionRequest,
    ) -> Result<CoordinatorPosition, ApiError> {
        let VerifyTransactionRequest { transactional_id: id, producer, partitions, may_add, topic_ids } =
            request;
        let known = self.known_as(id, *producer)?;
        if *producer != known.owner() {
            return Err(fenced());
        }
        if known.state.is_ending() {
            return Err(ending());
        }
        // The markers go to the topics that have these names here, so the leader must mean the same topics.
        for ((name, _), id) in partitions.iter().zip(topic_ids) {
            if batch.image.topic_named(name)?.id != *id {
                return Err(ErrorCode::UNKNOWN_TOPIC_ID.because(format!("topic {name} has been replaced")));
            }
        }
        if partitions.iter().all(|it| known.has(it)) {
            // A newer coordinator may have ended this transaction. A mere check needs no confirmation, because
            // the partition refuses a position that is older than its last marker.
            if *may_add {
                batch.confirm_leadership()?;
            }
            return Ok(batch.coordinator_position);
        }
        if !may_add {
            return Err(ErrorCode::TRANSACTION_ABORTABLE
                .because("the producer has not added the partition to an open transaction"));
        }
        if let Some((topic, index)) =
            partitions.iter().find(|it| batch.image.partition_named(&it.0, it.1).is_err())
        {
            return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because(format!("there is no {topic}:{index}")));
        }
        batch.check_can_commit()?;
        let mut stored = known.clone();
        if stored.state != State::Ongoing {
            (stored.state, stored.started_ms) = (State::Ongoing, batch.now_ms);
            stored.started_in = batch.image.version;
            stored.set_previous(None);
        }
        partitions.iter().for_each(|it| stored.add(it));
        self.store(id, stored, batch);
        Ok(batch.coordinator_position)
    }

    /// For an EndTxn of the older protocol, which must have been sent after its transaction began.
    pub fn check_not_delayed(&self, id: &str, sent_after: Instant) -> Result<(), ApiError> {
        let open = self.by_id.get(id).filter(|entry| entry.stored.state == State::Ongoing);
        delay::check(sent_after, open.and_then(|entry| entry.entered_at))
    }

    /// EndTxn: decides the open transaction. Once the decision is committed, the markers follow despite any
    /// failure.
    pub fn end(
        &mut self,
        batch: &mut WriteBatch,
        (id, producer): (&str, Identity),
        is_commit: bool,
        protocol: Protocol,
        spare: Option<ProducerId>,
    ) -> Result<Grant, ApiError> {
        // Flink commits a checkpoint's transactions again at every restore, and goes on only after some errors.
        if self.known_as(id, producer).is_err() && is_of_a_former_source(&batch.image, producer.id) {
            return Err(
                ErrorCode::INVALID_TXN_STATE.because("the transaction was another cluster's, and has ended")
            );
        }
        let (known, raises) = (self.known_as(id, producer)?, protocol == Protocol::TransactionV2);
        let (owner, is_same) = (known.owner(), known.state.outcome() == Some(is_commit));
        if producer != owner {
            // The producer's first attempt may have raised the epoch, or the transaction's timeout may have.
            let has_new_id = !is_commit && known.state == State::Empty;
            let is_retry = raises && (is_same || has_new_id) && known.previous() == Some(producer);
            return match (is_retry, owner.epoch > LAST_EPOCH) {
                (false, _) => Err(fenced()),
                (true, false) => Ok(Grant::To(owner)),
                (true, true) => self.init_producer_id(batch, id, known.timeout_ms, Some(producer), spare),
            };
        }
        match known.state {
            State::Ongoing => {}
            // This is a retry, unless the producer has begun another transaction with a newer coordinator.
            _ if !raises && is_same => return batch.confirm_leadership().map(|()| Grant::To(owner)),
            state if raises && state.is_ending() => return Err(ending()),
            // An abort with no open transaction is allowed: the producer cannot know whether any write has
            // arrived, and needs a new epoch in any case.
            _ if raises && !is_commit => {}
            _ => return Err(ErrorCode::INVALID_TXN_STATE.because("the producer has no open transaction")),
        }
        batch.check_can_commit()?;
        let mut stored = known.clone();
        stored.state = if is_commit { State::PrepareCommit } else { State::PrepareAbort };
        if raises {
            stored.epoch = stored.epoch.saturating_add(1);
            stored.set_previous(Some(producer));
            if stored.epoch > LAST_EPOCH {
                let Some(spare) = spare else { return Ok(Grant::NeedsId) };
                stored.next_producer_id = Some(spare);
            }
        }
        let next = stored.owner();
        self.store(id, stored, batch);
        Ok(Grant::To(next))
    }

    fn known_as(&self, id: &str, producer: Identity) -> Result<&Transaction, ApiError> {
        let has_had = |it: &&Transaction| {
            [Some(it.producer_id), it.next_producer_id, it.previous_id].contains(&Some(producer.id))
        };
        self.by_id.get(id).map(|it| &it.stored).filter(has_had).ok_or_else(|| {
            ErrorCode::INVALID_PRODUCER_ID_MAPPING
                .because("the transactional.id has expired, or is another producer's; start a new producer")
        })
    }
}

fn is_of_a_former_source(image: &Image, producer: ProducerId) -> bool {
    !(image.cluster.first_producer_id()..image.next_producer_id).contains(&producer)
        && image.topics.values().any(|topic| topic.source.is_promoted)
}

fn fenced() -> ApiError {
    ErrorCode::PRODUCER_FENCED
        .because("the transaction has timed out, or a newer producer has this transactional.id")
}

fn ending() -> ApiError {
    ErrorCode::CONCURRENT_TRANSACTIONS.because("the last transaction's markers are still being written")
}

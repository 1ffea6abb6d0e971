//! What an administrator can see of transactional ids.

use std::collections::BTreeSet;

use cluster::regex::Regex;
use wire::kafka::{
    DescribedTransaction, DescribedTransactionTopic, ListTransactionsRequest, ListedTransaction,
};
use wire::{ApiError, ErrorCode, ProducerId};

use super::Transactions;
use crate::coordinator::WriteBatch;
use crate::coordinator::groups::compile_regex;

/// Kafka's names for the states. The last two never occur here, but a filter may name them.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

/// The filters of ListTransactions. An empty set matches everything.
pub struct Filter {
    states: BTreeSet<String>,
    producers: BTreeSet<ProducerId>,
    older_than_ms: i64,
    pattern: Option<Regex>,
}

impl Filter {
    pub fn new(request: ListTransactionsRequest) -> Result<Self, ApiError> {
        let pattern = request.transactional_id_pattern.filter(|it| !it.is_empty());
        Ok(Self {
            states: request.state_filters.into_iter().collect(),
            producers: request.producer_id_filters.into_iter().collect(),
            older_than_ms: request.duration_filter,
            pattern: pattern.as_deref().map(compile_regex).transpose()?,
        })
    }

    pub fn unknown_states(&self) -> Vec<String> {
        self.states.iter().filter(|it| !STATES.contains(&it.as_str())).cloned().collect()
    }
}

impl Transactions {
    pub fn list(&self, batch: &WriteBatch, filter: &Filter) -> Vec<ListedTransaction> {
        let Filter { states, producers, older_than_ms, pattern } = filter;
        let all = self.by_id.iter().map(|(id, it)| (id, &it.stored, STATES[it.stored.state as usize]));
        all.filter(|(id, stored, state)| {
            (states.is_empty() || states.contains(*state))
                && (producers.is_empty() || producers.contains(&stored.producer_id))
                && (*older_than_ms < 0 || batch.now_ms - stored.started_ms > *older_than_ms)
                && pattern.as_ref().is_none_or(|it| it.is_match(id))
        })
        .map(|(id, stored, state)| ListedTransaction {
            transactional_id: id.to_string(),
            producer_id: stored.producer_id,
            transaction_state: state.into(),
        })
        .collect()
    }

    /// For a transaction that is ending, only the partitions that still lack a marker are shown.
    pub fn describe(&self, id: &str) -> Result<DescribedTransaction, ApiError> {
        let unknown =
            || ErrorCode::TRANSACTIONAL_ID_NOT_FOUND.because(format!("there is no transactional id {id}"));
        let entry = self.by_id.get(id).ok_or_else(unknown)?;
        let stored = &entry.stored;
        let mut partitions =
            if stored.state.is_ending() { entry.unmarked.clone() } else { stored.all_partitions() };
        partitions.sort();
        let topics = partitions.chunk_by(|a, b| a.0 == b.0).map(|same| DescribedTransactionTopic {
            topic: same[0].0.clone(),
            partitions: same.iter().map(|it| it.1).collect(),
        });
        Ok(DescribedTransaction {
            error_code: ErrorCode::NONE,
            transactional_id: id.into(),
            transaction_state: STATES[stored.state as usize].into(),
            transaction_timeout_ms: stored.timeout_ms,
            transaction_start_time_ms: stored.started_ms,
            producer_id: stored.producer_id,
            producer_epoch: stored.epoch,
            topics: topics.collect(),
        })
    }
}

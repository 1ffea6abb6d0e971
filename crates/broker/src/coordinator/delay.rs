//! Keeps a delayed request of the older transaction protocol out of its producer's next transaction.
//!
//! In that protocol all of a producer's transactions have one epoch. Say a producer gives up on a connection, repeats its
//! EndTxn on another, and begins the next transaction. If the first EndTxn then arrives, it would commit half of that one.
//!
//! A producer takes one step of a transaction at a time, so a step was sent after the answer to the previous step on its
//! connection. If that answer is too old, the coordinator refuses the request. A producer that still uses the connection
//! retries, and the refusal is then the previous answer. On a connection that was given up, nobody retries.

use std::time::Instant;

use wire::{ApiError, ErrorCode};

/// Refuses a request that may have been sent before `limit`.
pub(super) fn check(sent_after: Instant, limit: Option<Instant>) -> Result<(), ApiError> {
    if limit.is_some_and(|limit| sent_after < limit) {
        let why = "the request may belong to an earlier transaction; send it again";
        return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.because(why));
    }
    Ok(())
}

//! The requests that make up a transaction, and those that inspect one.

mod admin;
mod offsets;
mod producers;
mod verification;

use std::time::Duration;

use broker::coordinator::WriteBatch;
use broker::coordinator::transactions::{Grant, Transactions};
use tokio::time::sleep;
pub use verification::{abortable_as_known, verify_transaction};
use wire::peer::Identity;
use wire::{ApiError, ErrorCode, ProducerId};

use super::Broker;

/// Pauses double up to this one.
const LONGEST_PAUSE: Duration = Duration::from_millis(128);

/// Asks an id's machine. If the last transaction is still ending, that is over sooner than a client
/// would come back, so the question is repeated here for a while.
async fn ask<T: Send + 'static>(
    broker: &Broker,
    id: &str,
    job: impl FnOnce(&mut Transactions, &mut WriteBatch) -> Result<T, ApiError> + Clone + Send + 'static,
) -> Result<T, ApiError> {
    let mut pause = Duration::ZERO;
    loop {
        match broker.transactions.ask(id, job.clone()).await.await {
            Err(error) if error.code == ErrorCode::CONCURRENT_TRANSACTIONS && pause < LONGEST_PAUSE => {}
            outcome => return outcome,
        }
        pause = (pause * 2).max(Duration::from_millis(1));
        sleep(pause).await;
    }
}

/// For jobs that may need a new producer id, which a machine cannot fetch.
pub async fn grant(
    broker: &Broker,
    id: &str,
    job: impl FnOnce(&mut Transactions, &mut WriteBatch, &str, Option<ProducerId>) -> Result<Grant, ApiError>
    + Copy
    + Send
    + 'static,
) -> Result<Identity, ErrorCode> {
    let mut spare = None;
    loop {
        let own = id.to_owned();
        match ask(broker, id, move |all, batch| job(all, batch, &own, spare)).await.map_err(|it| it.code)? {
            Grant::To(identity) => return Ok(identity),
            Grant::NeedsId => {
                spare =
                    Some(broker.producer_ids.next().await.ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)?);
            }
        }
    }
}

pub fn fenced_as_known(code: ErrorCode, knows_it: bool) -> ErrorCode {
    if code == ErrorCode::PRODUCER_FENCED && !knows_it { ErrorCode::INVALID_PRODUCER_EPOCH } else { code }
}

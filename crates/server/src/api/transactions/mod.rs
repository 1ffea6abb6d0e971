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

/// The pause between retries doubles up to this length.
const LONGEST_PAUSE: Duration = Duration::from_millis(128);

/// Runs `job` on the coordinator of a transactional id. CONCURRENT_TRANSACTIONS is retried here for a while,
/// because the previous transaction usually ends sooner than the client would retry.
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

/// As `ask`, for a job that may need a new producer id. The coordinator's state machine does no I/O, so the
/// id is fetched here and the job runs again.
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

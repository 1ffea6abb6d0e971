//! The requests that a group's coordinator answers.

mod admin;
mod members;
mod offsets;
mod share;
mod subscriptions;

use std::collections::BTreeSet;

use broker::coordinator::groups::Groups;
use broker::coordinator::{Answer, WriteBatch};
use futures_util::FutureExt;
pub use offsets::{refuse_commit, refuse_fetch};
pub use subscriptions::Subscriptions;
use wire::ApiError;

use super::{Broker, Reply};

/// The estimated memory of a waiting reply, for each partition or member that the reply names.
const ITEM_BYTES: usize = 128;

/// A deferred reply. The connection reads further requests meanwhile, so that a client's offset commits can
/// be replicated together.
fn later<T: 'static, R>(
    items: usize,
    answer: Answer<T>,
    respond: impl FnOnce(Result<T, ApiError>) -> R + Send + 'static,
) -> Reply<R> {
    Reply::Later(items * ITEM_BYTES, answer.map(respond).boxed())
}

/// Runs `job` on each group's coordinator. A repeated group is skipped, since an answer can be very long.
async fn ask_each<Q: Send + 'static, T: Send + 'static>(
    broker: &Broker,
    questions: impl IntoIterator<Item = (String, Q), IntoIter: Send>,
    job: impl Fn(&mut Groups, &mut WriteBatch, &str, Q) -> Result<T, ApiError> + Copy + Send + Sync + 'static,
) -> Vec<(String, Result<T, ApiError>)> {
    let (mut seen, mut answers, mut outcomes) = (BTreeSet::new(), Vec::new(), Vec::new());
    for (id, question) in questions {
        if seen.insert(id.clone()) {
            let own = id.clone();
            let answer =
                broker.groups.ask(&id, move |groups, batch| job(groups, batch, &own, question)).await;
            answers.push((id, answer));
        }
    }
    for (id, answer) in answers {
        outcomes.push((id, answer.await));
    }
    outcomes
}

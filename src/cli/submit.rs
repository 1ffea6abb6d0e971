//! Sends a change to the cluster.

use cluster::client::Cluster;
use wire::Request;

use super::{Failure, Outcome};

pub const CHECK_OUTCOME: &str = "The change may still take effect; check with `highwater topics describe`.";

/// Never sends a change twice, because a retry could be refused if the first attempt has succeeded.
pub async fn submit<R: Request>(cluster: &Cluster, request: &R) -> Outcome<R::Response> {
    let answer = cluster.retry(async || cluster.call_once(request).await).await?;
    answer.map_err(|error| {
        Failure::unreachable(format!("the broker did not answer: {error}")).and(CHECK_OUTCOME)
    })
}

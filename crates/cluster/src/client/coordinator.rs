//! The coordinator of one group or transactional id, which a client follows from broker to broker.

use std::cell::Cell;
use std::time::Duration;

use wire::kafka::FindCoordinatorRequest;
use wire::{ApiError, ErrorCode, NodeId, Request};

use super::{Cluster, ClusterError};

/// How long a coordinator may delay its response while its records replicate.
const WAIT: Duration = Duration::from_secs(5);

pub struct Coordinator<'a> {
    cluster: &'a Cluster,
    search: FindCoordinatorRequest,
    node: Cell<Option<NodeId>>,
}

impl<'a> Coordinator<'a> {
    pub fn of_group(cluster: &'a Cluster, id: &str) -> Self {
        let search = FindCoordinatorRequest { coordinator_keys: vec![id.into()], ..Default::default() };
        Self { cluster, search, node: Cell::new(None) }
    }

    pub fn of_transaction(cluster: &'a Cluster, id: &str) -> Self {
        let mut this = Self::of_group(cluster, id);
        this.search.key_type = 1;
        this
    }

    /// The broker that last answered.
    pub fn node(&self) -> Option<NodeId> {
        self.node.get()
    }

    async fn find(&self) -> Result<NodeId, ClusterError> {
        let found = self.cluster.call_any(&self.search).await?.coordinators.pop().unwrap_or_default();
        let why = found.error_message.unwrap_or_default();
        let code =
            if found.error_code.is_error() { found.error_code } else { ErrorCode::COORDINATOR_NOT_AVAILABLE };
        let id = found.node_id.ok_or_else(|| code.because(why))?;
        self.cluster.metadata(Some(&[]), false).await?;
        Ok(id)
    }

    /// Repeats the request until `judge` accepts a response or returns an error that is not retriable.
    pub async fn call<R: Request, T>(
        &self,
        request: &R,
        judge: impl Fn(R::Response) -> Result<T, ApiError>,
    ) -> Result<T, ClusterError> {
        let attempt = async || {
            let node = match self.node.take() {
                Some(known) => known,
                None => self.find().await?,
            };
            let accepted = judge(self.cluster.call(node, request, WAIT).await?)?;
            self.node.set(Some(node));
            Ok(accepted)
        };
        self.cluster.retry(attempt).await
    }
}

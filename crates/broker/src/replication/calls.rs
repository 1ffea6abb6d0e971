//! Short requests to other brokers, many at a time, on connections that are kept.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cluster::client::{CallError, Connection};
use cluster::metadata::BrokerState;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use wire::{NodeId, Request};

use super::Replicas;

const CONNECTIONS_PER_BROKER: usize = 32;

pub struct Calls {
    replicas: Arc<Replicas>,
    brokers: Mutex<BTreeMap<NodeId, Arc<Lines>>>,
}

struct Lines {
    free: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

impl Calls {
    pub fn new(replicas: Arc<Replicas>) -> Self {
        Self { replicas, brokers: Mutex::default() }
    }

    /// The request must be safe to repeat. The call ends early if the broker is declared down.
    pub async fn call<R: Request>(
        &self,
        broker: NodeId,
        request: &R,
        limit: Duration,
    ) -> Result<R::Response, CallError> {
        let new = || Arc::new(Lines { free: Semaphore::new(CONNECTIONS_PER_BROKER), idle: Mutex::default() });
        let lines = self.brokers.lock().entry(broker).or_insert_with(new).clone();
        let exchange = async {
            let _turn = lines.free.acquire().await;
            loop {
                let kept = lines.idle.lock().pop();
                let was_kept = kept.is_some();
                let mut connection = match kept {
                    Some(connection) => connection,
                    None => self.replicas.connect(broker).await?,
                };
                match connection.call(request, limit).await {
                    Ok(response) => {
                        lines.idle.lock().push(connection);
                        return Ok(response);
                    }
                    Err(_) if was_kept => lines.idle.lock().clear(),
                    Err(error) => return Err(error),
                }
            }
        };
        let mut images = self.replicas.images();
        let is_down =
            async { images.wait_for(|it| it.state_of(broker) == BrokerState::Fenced).await.is_ok() };
        let outcome = tokio::select! {
            biased;
            outcome = timeout(limit, exchange) => outcome.ok(),
            _ = is_down => None,
        };
        outcome.unwrap_or_else(|| {
            // The other idle connections may be dead too, and each would take a whole timeout to fail.
            lines.idle.lock().clear();
            Err(CallError::TimedOut)
        })
    }
}

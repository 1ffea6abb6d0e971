//! A connection that is made again whenever it is needed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{CallError, Connection};
use crate::platform::{Address, Network};
use crate::wire::Request;

/// For a look-up, TLS and a login, over any link.
const LONGEST_OPENING: Duration = Duration::from_secs(30);

pub struct Link {
    network: Arc<dyn Network>,
    address: Address,
    /// Neither is ever contended. They make a link `Sync`.
    idle: Mutex<Option<Connection>>,
    /// It outlives the call that began it, whose limit may be shorter than a handshake.
    opening: Mutex<Option<BoxFuture<'static, Result<Connection, CallError>>>>,
}

impl Link {
    pub fn new(network: Arc<dyn Network>, address: Address) -> Self {
        Self { network, address, idle: Mutex::default(), opening: Mutex::default() }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Safe to cancel: only a connection whose call has finished is used again.
    pub async fn call<R: Request>(&mut self, request: &R, limit: Duration) -> Result<R::Response, CallError> {
        let mut connection = match self.idle.get_mut().take() {
            Some(connection) => connection,
            None => timeout(limit, self.open()).await.map_err(|_| CallError::TimedOut)??,
        };
        let response = connection.call(request, limit).await?;
        *self.idle.get_mut() = Some(connection);
        Ok(response)
    }

    /// An earlier attempt may be slow or lost, so a new one runs beside it.
    async fn open(&mut self) -> Result<Connection, CallError> {
        let (network, address) = (self.network.clone(), self.address.clone());
        let mut new = async move { Connection::open(&*network, &address, LONGEST_OPENING).await }.boxed();
        let opening = self.opening.get_mut();
        if let Some(earlier) = opening {
            let opened = tokio::select! {
                biased;
                // Its failure is old news.
                opened = earlier => opened.ok().map(Ok),
                opened = &mut new => Some(opened),
            };
            *opening = None;
            if let Some(opened) = opened {
                return opened;
            }
        }
        let opened = opening.insert(new).await;
        *opening = None;
        opened
    }
}

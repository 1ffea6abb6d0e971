//! A connection to one address that reconnects on demand.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wire::Request;
use wire::platform::{Address, Network};

use super::{CallError, Connection, Dialer};

pub struct Link {
    dialer: Dialer,
    /// The mutex is never contended, and only makes `Link` `Sync`.
    idle: Mutex<Option<Connection>>,
}

impl Link {
    pub fn new(network: Arc<dyn Network>, address: Address) -> Self {
        Self { dialer: Dialer::new(network, address), idle: Mutex::default() }
    }

    pub fn address(&self) -> &Address {
        self.dialer.address()
    }

    /// Safe to cancel: only a connection whose call has finished is used again.
    pub async fn call<R: Request>(&mut self, request: &R, limit: Duration) -> Result<R::Response, CallError> {
        let mut connection = match self.idle.get_mut().take() {
            Some(connection) => connection,
            None => self.dialer.open(limit).await?,
        };
        let response = connection.call(request, limit).await?;
        *self.idle.get_mut() = Some(connection);
        Ok(response)
    }
}

//! A connection that is made again whenever it is needed.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{CallError, Connection};
use crate::platform::{Address, Network};
use crate::wire::Request;

pub struct Link {
    network: Arc<dyn Network>,
    address: Address,
    /// Never contended. It makes a link `Sync`, which openraft demands.
    idle: Mutex<Option<Connection>>,
}

impl Link {
    pub fn new(network: Arc<dyn Network>, address: Address) -> Self {
        Self { network, address, idle: Mutex::default() }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Safe to cancel: only a connection whose call has finished is used again.
    pub async fn call<R: Request>(&mut self, request: &R, limit: Duration) -> Result<R::Response, CallError> {
        let mut connection = match self.idle.get_mut().take() {
            Some(connection) => connection,
            None => Connection::open(&*self.network, &self.address, limit).await?,
        };
        let response = connection.call(request, limit).await?;
        *self.idle.get_mut() = Some(connection);
        Ok(response)
    }
}

//! What every handler of a request implements, and what it returns.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Caller, access};

pub enum Reply<T> {
    Now(T),
    /// A deferred response, with the bytes that it holds while waiting. The connection reads on meanwhile.
    Later(usize, BoxFuture<'static, T>),
    Silent,
    /// Closes the connection, where no response can tell the client of an error.
    Close,
}

/// A request that `S` answers. The next request on its connection begins once `handle` has returned.
pub trait Handler<S>: access::Authorized {
    fn handle(
        self,
        service: &Arc<S>,
        caller: &mut Caller,
        version: i16,
    ) -> impl Future<Output = Reply<Self::Response>> + Send;
}

pub fn millis(wire: i32) -> Duration {
    Duration::from_millis(wire.max(0).cast_unsigned().into())
}

//! Opens connections to one address, however long a handshake takes there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::timeout;
use wire::platform::{self, Address, Network, Task};

use super::{CallError, Connection};

/// For a look-up, TLS and a login, over any link.
const LONGEST_OPENING: Duration = Duration::from_secs(30);

/// A caller's limit is sized to notice a dead peer, and may be shorter than a handshake. So an attempt
/// outlives the call that began it, and the next call takes its result.
pub struct Dialer {
    network: Arc<dyn Network>,
    address: Address,
    unfinished: Mutex<Option<Attempt>>,
}

struct Attempt {
    began_at: Instant,
    /// A task, because a login can hold a lock that other logins wait for.
    opening: Task<Result<Connection, CallError>>,
}

/// Hands its attempt back when the call ends or is cancelled.
struct Held<'a>(&'a Dialer, Option<Attempt>);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if let Some(attempt) = self.1.take() {
            self.0.unfinished.lock().get_or_insert(attempt);
        }
    }
}

impl Dialer {
    pub fn new(network: Arc<dyn Network>, address: Address) -> Self {
        Self { network, address, unfinished: Mutex::default() }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Safe to cancel.
    pub async fn open(&self, limit: Duration) -> Result<Connection, CallError> {
        timeout(limit, self.race()).await.map_err(|_| CallError::TimedOut)?
    }

    /// An earlier attempt may be slow or lost, so a new one runs beside it.
    async fn race(&self) -> Result<Connection, CallError> {
        let (network, address, now) = (self.network.clone(), self.address.clone(), platform::now());
        let opening =
            Task::spawn(async move { Connection::open(&*network, &address, LONGEST_OPENING).await });
        let mut new = Attempt { began_at: now, opening };
        let earlier = self.unfinished.lock().take().filter(|it| now < it.began_at + LONGEST_OPENING);
        let mut held = Held(self, earlier);
        if let Some(earlier) = &mut held.1 {
            let opened = tokio::select! {
                biased;
                // Its failure is old news.
                opened = earlier.opening.join() => opened.ok().map(Ok),
                opened = new.opening.join() => Some(opened),
            };
            held.1 = None;
            if let Some(opened) = opened {
                return opened;
            }
        }
        let opened = held.1.insert(new).opening.join().await;
        held.1 = None;
        opened
    }
}

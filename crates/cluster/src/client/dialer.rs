//! Opens a node's connections to one address, even if a handshake takes longer than the caller's timeout.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::timeout;
use wire::platform::{self, Address, Network, Task};

use super::{CallError, Connection};

/// The time limit for the name look-up, the TLS handshake and the login together, even on a slow link.
const LONGEST_OPENING: Duration = Duration::from_secs(30);

/// A caller's timeout is chosen to detect a dead peer, and may be shorter than a handshake. So a connection
/// attempt continues after its caller gives up, and the next call uses the result.
pub struct Dialer {
    network: Arc<dyn Network>,
    address: Address,
    unfinished: Mutex<Option<Attempt>>,
}

struct Attempt {
    began_at: Instant,
    /// A task, so that the attempt runs while nobody awaits it: a login can hold a lock that
    /// other logins need.
    opening: Task<Result<Connection, CallError>>,
}

/// Returns an unfinished attempt to the dialer when the call ends or is cancelled.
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

    /// Starts a new attempt and races it against the unfinished attempt, which may be slow or lost.
    async fn race(&self) -> Result<Connection, CallError> {
        let (network, address, now) = (self.network.clone(), self.address.clone(), platform::now());
        let opening = Task::spawn(async move {
            Connection::open(&*network, &address, LONGEST_OPENING).await.map(Connection::of_node)
        });
        let mut new = Attempt { began_at: now, opening };
        let earlier = self.unfinished.lock().take().filter(|it| now < it.began_at + LONGEST_OPENING);
        let mut held = Held(self, earlier);
        if let Some(earlier) = &mut held.1 {
            let opened = tokio::select! {
                biased;
                // A failure of the earlier attempt may be out of date, so wait for the new attempt.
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

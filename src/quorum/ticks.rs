//! Stops openraft's clock while nothing can come of it. Its 50 ticks a second are most of an idle node's work.

use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};

use super::{HEARTBEATS_PER_TIMEOUT, Quorum};
use crate::platform;

impl Quorum {
    pub(super) async fn pace_ticks(&self) -> ! {
        let (mut metrics, election_timeout) = (self.raft.server_metrics(), self.timeout / 2);
        loop {
            let state = metrics.borrow_watched().state;
            // No follower stands for election within a timeout of hearing its leader.
            let lease = self
                .led_at
                .lock()
                .and_then(|at| (at + election_timeout).checked_duration_since(platform::now()));
            let calm = match state {
                ServerState::Leader => {
                    _ = self.raft.trigger().heartbeat().await;
                    Some(election_timeout / HEARTBEATS_PER_TIMEOUT)
                }
                ServerState::Follower | ServerState::Learner => lease.filter(|it| !it.is_zero()),
                ServerState::Candidate | ServerState::Shutdown => None,
            };
            self.raft.runtime_config().tick(calm.is_none());
            let pause = calm.unwrap_or(election_timeout);
            if let Ok(Err(_)) = timeout(pause, metrics.changed()).await {
                sleep(pause).await;
            }
        }
    }
}

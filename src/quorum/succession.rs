//! Replaces a leader whose process has died, without waiting for its lease to run out.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use tokio::time::sleep;

use super::Quorum;
use super::types::Vote;
use crate::client::{CallError, Connection};

/// Voters stand one after the other, so that they do not split the vote.
const TURN: Duration = Duration::from_millis(40);

impl Quorum {
    pub(super) async fn watch_leaders(&self) -> ! {
        let mut metrics = self.raft.server_metrics();
        loop {
            let vote = metrics.borrow_watched().vote;
            let changed = async {
                while metrics.borrow_watched().vote == vote {
                    if metrics.changed().await.is_err() {
                        std::future::pending::<()>().await;
                    }
                }
            };
            tokio::select! {
                biased;
                () = changed => {}
                () = self.outlive(vote), if vote.committed && vote.leader_id.node_id != self.me => {}
            }
        }
    }

    async fn outlive(&self, vote: Vote) {
        let leader = vote.leader_id.node_id;
        let voters = self.voters();
        let address = voters.iter().find(|(id, _)| *id == leader.node).map(|(_, address)| address);
        let rank = voters.iter().filter(|(id, _)| *id != leader.node).position(|(id, _)| *id == self.me.node);
        let (Some(address), Some(rank)) = (address, rank) else { return sleep(self.timeout).await };
        match Connection::open(&*self.network, address, self.timeout).await {
            Ok(mut connection) => {
                connection.closed().await;
                // A dying process may close its connections a moment before its port.
                sleep(TURN / 8).await;
            }
            Err(CallError::Refused) => {
                // Told that the leader hands over to itself, openraft drops the lease and elects nobody.
                _ = self.raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await;
                sleep(TURN / 2 + TURN * rank as u32).await;
                _ = self.raft.trigger().elect(true).await;
                sleep(TURN * voters.len() as u32).await;
            }
            Err(_) => sleep(TURN).await,
        }
    }
}

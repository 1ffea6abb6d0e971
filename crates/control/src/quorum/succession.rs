//! Sends the leader's heartbeats, and starts an election when the leader is silent or known to be dead.

use std::time::Duration;

use cluster::client::{CallError, Connection};
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use tokio::time::sleep;
use wire::platform::{self, Address};
use wire::{NodeId, Uuid};

use super::types::{Members, Vote};
use super::{HEARTBEATS_PER_TIMEOUT, Quorum};

/// Voters stand one after the other, so that they do not split the vote.
const CANDIDACY_STAGGER: Duration = Duration::from_millis(40);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

impl Quorum {
    pub(super) async fn keep_time(&self) -> ! {
        let mut metrics = self.raft.server_metrics();
        let mut complain_at = platform::now() + COMPLAINT_INTERVAL;
        loop {
            let (state, vote) = {
                let metrics = metrics.borrow_watched();
                (metrics.state, metrics.vote)
            };
            self.clock.lock().observe(vote, platform::now());
            let duty = async {
                match state {
                    ServerState::Leader => self.beat(vote).await,
                    ServerState::Shutdown => sleep(COMPLAINT_INTERVAL).await,
                    // Learners too: a voter whose removal is not committed yet may be the only node that can
                    // win. Openraft lets no other learner stand.
                    _ => self.stand_after_silence().await,
                }
            };
            tokio::select! {
                biased;
                Ok(()) = metrics.changed() => {}
                () = duty => {}
            }
            let now = platform::now();
            if state == ServerState::Learner || self.is_led() {
                complain_at = now + COMPLAINT_INTERVAL;
            } else if now >= complain_at {
                tracing::warn!("the metadata quorum has no leader: {}", self.obstacles());
                complain_at = now + COMPLAINT_INTERVAL;
            }
        }
    }

    async fn beat(&self, vote: Vote) {
        // A leader whose disk hangs sends no heartbeats, so that the other voters replace it.
        if !self.log_writes.is_stalled() {
            _ = self.raft.trigger().heartbeat().await;
        }
        if let Some(at) = self.followed_at() {
            self.clock.lock().hear(vote, at);
        }
        sleep(self.election_timeout / HEARTBEATS_PER_TIMEOUT).await;
    }

    fn is_led(&self) -> bool {
        let clock = self.clock.lock();
        clock.vote().committed && !clock.lease(platform::now()).is_zero()
    }

    /// Describes, for the log, what may be preventing an election.
    fn obstacles(&self) -> String {
        let mut found = self.connections.failures();
        if self.log_writes.sync_time() > self.election_timeout {
            found.push(format!(
                "a sync of this node's disk takes {} ms",
                self.log_writes.sync_time().as_millis()
            ));
        }
        if found.is_empty() {
            "the other voters answer, but no majority agrees; see their logs".into()
        } else {
            found.join("; ")
        }
    }

    async fn stand_after_silence(&self) {
        let lease = || self.clock.lock().lease(platform::now());
        if self.metrics.borrow_watched().membership_config.voter_ids().eq([self.me]) {
            let vote = self.clock.lock().vote();
            self.stand(vote).await;
            return sleep(self.election_timeout).await;
        }
        if !lease().is_zero() {
            sleep(lease()).await;
            // All leases on one leader end together, so the voters can stand in turn without a random wait.
            let vote = self.clock.lock().vote();
            if let Some(turn) = self.turn_to_succeed(vote, &self.voters()).filter(|_| lease().is_zero()) {
                sleep(turn).await;
                if lease().is_zero() {
                    self.stand(vote).await;
                }
            }
            return;
        }
        let (vote, longest) = {
            let clock = self.clock.lock();
            (clock.vote(), clock.timeout())
        };
        let share = 0.5 + f64::from(Uuid::random(&*self.host).0 as u16) / f64::from(u16::MAX) / 2.0;
        sleep(longest.mul_f64(share)).await;
        if lease().is_zero() {
            self.stand(vote).await;
        }
    }

    /// How long this node waits before it stands to replace the leader of `vote`. `None` if it is no successor.
    fn turn_to_succeed(&self, vote: Vote, voters: &[(NodeId, Address)]) -> Option<Duration> {
        let mut others = voters.iter().filter(|(id, _)| vote.committed && *id != vote.leader_id.node_id.node);
        let rank = others.position(|(id, _)| *id == self.me.node)?;
        Some(CANDIDACY_STAGGER / 2 + CANDIDACY_STAGGER * rank as u32)
    }

    /// Starts a pre-vote, unless this node now holds a later vote than `vote`.
    async fn stand(&self, vote: Vote) {
        // Openraft answers only once the vote that it may be saving is synced.
        let Ok(held) = self.raft.with_raft_state(|state| *state.vote_ref()).await else { return };
        self.clock.lock().observe(held, platform::now());
        if held > vote {
            return;
        }
        if held.committed && held.leader_id.node_id != self.me {
            // Clear openraft's own lease. A transfer from the leader to itself does so, and elects nobody.
            let request = TransferLeaderRequest::new(held, held.leader_id.node_id, None);
            _ = self.raft.handle_transfer_leader(request).await;
        }
        _ = self.raft.trigger().elect(true).await;
    }

    /// Replaces a leader whose process has died, without waiting for its lease to run out.
    pub(super) async fn watch_leaders(&self) -> ! {
        let mut metrics = self.raft.server_metrics();
        loop {
            let (vote, members) = {
                let metrics = metrics.borrow_watched();
                (metrics.vote, metrics.membership_config.clone())
            };
            // The watch begins again when the members change too: a new voter hears its leader before it has them.
            tokio::select! {
                biased;
                Ok(()) = metrics.changed() => {}
                () = self.outlive(vote, members.membership()), if vote.committed && vote.leader_id.node_id != self.me => {}
                else => std::future::pending().await,
            }
        }
    }

    async fn outlive(&self, vote: Vote, members: &Members) {
        let leader = vote.leader_id.node_id;
        let voters = self.voters_in(members);
        let address = voters.iter().find(|(id, _)| *id == leader.node).map(|(_, address)| address);
        let turn = self.turn_to_succeed(vote, &voters);
        let (Some(address), Some(turn)) = (address, turn) else { return sleep(self.patience()).await };
        match Connection::open(&*self.network(), address, COMPLAINT_INTERVAL).await {
            Ok(mut connection) => {
                connection.closed().await;
                // A dying process may close its connections a moment before its port.
                sleep(CANDIDACY_STAGGER / 8).await;
            }
            Err(CallError::Refused) => {
                self.clock.lock().release(vote);
                sleep(turn).await;
                self.stand(vote).await;
                sleep(CANDIDACY_STAGGER * voters.len() as u32).await;
            }
            Err(CallError::Denied(_)) => sleep(self.patience()).await,
            Err(_) => sleep(CANDIDACY_STAGGER).await,
        }
    }
}

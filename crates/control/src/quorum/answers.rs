//! Handles the Raft requests of other controllers: appends, votes and snapshots.

use bytes::{Bytes, BytesMut};
use openraft::Snapshot;
use openraft::raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest};
use parking_lot::Mutex;
use tokio::time::timeout;
use wire::platform;

use super::clock::Clock;
use super::messages::{Answer, Append, Ballot, Call, Candidacy, Piece, RaftRequest, RaftResponse};
use super::types::{EncodedSnapshot, SnapshotMeta, Transfer, Vote};
use super::{HEARTBEATS_PER_TIMEOUT, Quorum};

/// A partly received snapshot: the sender's vote, the snapshot's metadata, and the bytes so far.
pub type Staged = (Vote, SnapshotMeta, BytesMut);

/// Held while this node handles a request from a leader or a candidate. The sender's lease does not expire
/// meanwhile, because the delay is this node's own.
struct Attention<'a>(&'a Mutex<Clock>);

impl Drop for Attention<'_> {
    fn drop(&mut self) {
        self.0.lock().attending -= 1;
    }
}

impl Quorum {
    pub async fn answer(&self, request: RaftRequest) -> RaftResponse {
        let is_here = request.target == self.me && !self.log_writes.is_stalled();
        // Drops a half-received snapshot whose sender has been replaced.
        self.staged.lock().take_if(|(sender, ..)| *sender < request.vote && request.vote.committed);
        let answer = if is_here { self.obey(request.vote, request.call).await } else { None };
        RaftResponse { answer: answer.unwrap_or(Answer::Absent), generation: self.fence.generation() }
    }

    fn attend(&self, vote: Vote) -> Option<Attention<'_>> {
        let mut clock = self.clock.lock();
        (vote >= clock.vote()).then(|| {
            clock.attending += 1;
            Attention(&self.clock)
        })
    }

    /// Passes a request to openraft. Returns `None` if openraft has stopped, or a snapshot piece is
    /// out of order.
    async fn obey(&self, vote: Vote, call: Call) -> Option<Answer> {
        match call {
            Call::Append(append) => self.append(vote, append).await,
            Call::Vote(candidacy) => self.vote(vote, candidacy).await.map(Answer::Voted),
            Call::TransferLeadership(Transfer { successor, last }) => {
                // Errors are ignored: if the successor cannot stand, an ordinary election follows.
                _ = self
                    .raft
                    .handle_transfer_leader(TransferLeaderRequest::new(vote, successor, last))
                    .await
                    .ok()?;
                Some(Answer::Noted)
            }
            Call::Install(EncodedSnapshot { meta, image }) => self.install(vote, meta, image).await,
            Call::Piece(piece) => self.stage(vote, piece).await,
        }
    }

    async fn append(&self, vote: Vote, append: Append) -> Option<Answer> {
        let (Append { previous, entries, committed, is_heartbeat }, attention) = (append, self.attend(vote));
        let request = AppendEntriesRequest { vote, prev_log_id: previous, entries, leader_commit: committed };
        let appended = self.raft.append_entries(request);
        // Openraft answers a heartbeat only after all pending writes are synced. The leader only needs to
        // know that this node follows it, so answer with success if the disk is slow.
        let response = match is_heartbeat && attention.is_some() {
            true => timeout(self.election_timeout / HEARTBEATS_PER_TIMEOUT, appended)
                .await
                .unwrap_or(Ok(Ok(previous))),
            false => appended.await,
        };
        let answer = match response.ok()? {
            Ok(_) => Answer::Appended,
            Err(AppendError::Conflict { .. }) => Answer::Conflict,
            Err(AppendError::HigherVote(vote)) => return Some(Answer::HigherVote(vote)),
        };
        self.clock.lock().hear(vote, platform::now());
        // A leader's commit index is up to date only after the leader has committed an entry in its own term.
        if let Some(committed) = committed.filter(|it| it.leader_id == vote.leader_id) {
            self.first_goal.get_or_init(|| committed);
        }
        Some(answer)
    }

    /// Handles a vote or a pre-vote. `Clock` decides whether the current leader's lease still holds, because
    /// openraft's own lease is configured too long to be useful.
    async fn vote(
        &self,
        vote: Vote,
        Candidacy { last, is_pre_vote, is_leadership_transfer }: Candidacy,
    ) -> Option<Ballot> {
        let is_free = |clock: &Clock| clock.lease(platform::now()).is_zero();
        let mut request = VoteRequest::new(vote, last);
        if is_pre_vote {
            let held = self.raft.pre_vote(request).await.ok()?;
            let mut clock = self.clock.lock();
            clock.observe(held.vote, platform::now());
            let is_granted = is_free(&clock) && last >= held.last_log_id && vote >= held.vote;
            return Some(Ballot { vote: held.vote, is_granted, last: held.last_log_id });
        }
        // Openraft waives its lease only for a transfer from the leader that this node follows.
        request.leadership_transfer_from =
            Some(self.clock.lock()).filter(|it| is_leadership_transfer || is_free(it)).map(|it| it.vote());
        let _attention = self.attend(vote);
        let response = self.raft.vote(request).await.ok()?;
        self.clock.lock().observe(response.vote, platform::now());
        Some(Ballot { vote: response.vote, is_granted: response.vote_granted, last: response.last_log_id })
    }

    async fn stage(&self, vote: Vote, Piece { meta, position, bytes, is_last }: Piece) -> Option<Answer> {
        let whole = {
            let mut staged = self.staged.lock();
            if position == 0 {
                *staged = Some((vote, meta.clone(), BytesMut::new()));
            }
            let follows = |it: &&mut Staged| it.0 == vote && it.1 == meta && it.2.len() as u64 == position;
            staged.as_mut().filter(follows)?.2.extend_from_slice(&bytes);
            staged.take_if(|_| is_last)
        };
        match whole {
            Some((.., snapshot)) => self.install(vote, meta, snapshot.freeze()).await,
            None => Some(Answer::Noted),
        }
    }

    async fn install(&self, vote: Vote, meta: SnapshotMeta, snapshot: Bytes) -> Option<Answer> {
        let _attention = self.attend(vote);
        Some(Answer::Installed(
            self.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await.ok()?.vote,
        ))
    }
}

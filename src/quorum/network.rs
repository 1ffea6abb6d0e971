//! Carries openraft's calls between controllers: the sending side, then the answering side.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, RaftNetworkV2, Snapshot};
use tokio::sync::{Notify, watch};

use super::messages::{Answer, Append, Ballot, Call, Candidacy, RaftRequest, RaftResponse};
use super::types::{Types, Vote, Voter};
use super::{Applied, Quorum};
use crate::client::Link;
use crate::platform::{Address, Network};
use crate::wire::NodeId;

pub const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Peers {
    pub network: Arc<dyn Network>,
    /// These win over the addresses in the log, so that an operator can move a controller.
    pub configured: BTreeMap<NodeId, Address>,
    pub timeout: Duration,
    pub fence: Arc<Fence>,
}

/// Stops a voter of a quorum that an operator has replaced, as soon as it calls on one of the new.
pub struct Fence {
    pub applied: watch::Receiver<Applied>,
    pub is_hit: Notify,
}

impl Fence {
    pub fn generation(&self) -> u64 {
        self.applied.borrow().image.cluster.generation
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, target: Voter, stored: &Address) -> Peer {
        let address = self.configured.get(&target.node).unwrap_or(stored).clone();
        let (link, fence) = (Link::new(self.network.clone(), address), self.fence.clone());
        Peer { target, link, timeout: self.timeout, fence }
    }
}

pub struct Peer {
    target: Voter,
    link: Link,
    timeout: Duration,
    fence: Arc<Fence>,
}

impl Peer {
    async fn ask(&mut self, vote: Vote, call: Call) -> Result<Answer, Unreachable<Types>> {
        let limit = if matches!(call, Call::Install(_)) { SNAPSHOT_TIMEOUT } else { self.timeout };
        let response = self.link.call(&RaftRequest { target: self.target, vote, call }, limit).await;
        if response.as_ref().is_ok_and(|it| it.generation > self.fence.generation()) {
            self.fence.is_hit.notify_one();
        }
        response.map(|it| it.answer).map_err(|error| Unreachable::new(&error))
    }

    async fn canvass(
        &mut self,
        request: VoteRequest<Types>,
        is_trial: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let candidacy =
            Candidacy { last: request.last_log_id, is_trial, is_heir: request.leadership_transfer };
        match self.ask(request.vote, Call::Vote(candidacy)).await? {
            Answer::Voted(ballot) => Ok(VoteResponse::new(ballot.vote, ballot.last, ballot.is_granted)),
            _ => Err(absent().into()),
        }
    }
}

fn absent() -> Unreachable<Types> {
    Unreachable::new(&io::Error::other("that voter is not at this address"))
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let append = Append {
            previous: request.prev_log_id,
            entries: request.entries,
            committed: request.leader_commit,
        };
        Ok(match self.ask(request.vote, Call::Append(append)).await? {
            Answer::Appended => AppendEntriesResponse::Success,
            Answer::AppendedUpTo(last) => AppendEntriesResponse::PartialSuccess(last),
            Answer::Conflict => AppendEntriesResponse::Conflict,
            Answer::HigherVote(vote) => AppendEntriesResponse::HigherVote(vote),
            _ => return Err(absent().into()),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(request, true).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let call = Call::GiveWay((*request.to_node_id(), request.last_log_id().copied()));
        match self.ask(*request.from_leader(), call).await? {
            Answer::Noted => Ok(Ok(())),
            _ => Err(absent().into()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Bytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            answer = self.ask(vote, Call::Install((snapshot.meta, snapshot.snapshot))) => match answer? {
                Answer::Installed(vote) => Ok(SnapshotResponse::new(vote)),
                _ => Err(absent().into()),
            },
        }
    }
}

impl Quorum {
    pub async fn answer(&self, request: RaftRequest) -> RaftResponse {
        let answer =
            if request.target == self.me { self.obey(request.vote, request.call).await } else { None };
        RaftResponse { answer: answer.unwrap_or(Answer::Absent), generation: self.fence.generation() }
    }

    /// `None` once openraft has stopped.
    async fn obey(&self, vote: Vote, call: Call) -> Option<Answer> {
        Some(match call {
            Call::Append(Append { previous, entries, committed }) => {
                let request =
                    AppendEntriesRequest { vote, prev_log_id: previous, entries, leader_commit: committed };
                match self.raft.append_entries(request).await.ok()? {
                    AppendEntriesResponse::Success => {
                        *self.led_at.lock() = Some(crate::platform::now());
                        Answer::Appended
                    }
                    AppendEntriesResponse::PartialSuccess(last) => Answer::AppendedUpTo(last),
                    AppendEntriesResponse::Conflict => Answer::Conflict,
                    AppendEntriesResponse::HigherVote(vote) => Answer::HigherVote(vote),
                }
            }
            Call::Vote(Candidacy { last, is_trial, is_heir }) => {
                let request = VoteRequest { vote, last_log_id: last, leadership_transfer: is_heir };
                let response =
                    if is_trial { self.raft.pre_vote(request).await } else { self.raft.vote(request).await }
                        .ok()?;
                Answer::Voted(Ballot {
                    vote: response.vote,
                    is_granted: response.vote_granted,
                    last: response.last_log_id,
                })
            }
            Call::GiveWay((heir, last)) => {
                // If the heir cannot stand, the leader's silence brings an ordinary election.
                _ = self
                    .raft
                    .handle_transfer_leader(TransferLeaderRequest::new(vote, heir, last))
                    .await
                    .ok()?;
                Answer::Noted
            }
            Call::Install((meta, snapshot)) => Answer::Installed(
                self.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await.ok()?.vote,
            ),
        })
    }
}

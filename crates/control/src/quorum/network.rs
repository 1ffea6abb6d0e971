//! Carries openraft's calls between controllers.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use cluster::metadata::PIECE_BYTES;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::{Notify, watch};
use wire::NodeId;
use wire::platform::{self, Address};

use super::Applied;
use super::connections::Connections;
use super::messages::{Answer, Append, Call, Candidacy, Piece, RaftRequest};
use super::types::{EncodedSnapshot, Transfer, Types, Vote, Voter};

pub struct Peers {
    pub connections: Arc<Connections>,
    /// The configured addresses override those in the log, so that an operator can move a controller.
    pub configured: BTreeMap<NodeId, Address>,
    pub fence: Arc<Fence>,
}

/// Stops a voter whose quorum was replaced by `quorum recover`, as soon as a response shows a
/// newer generation.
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
        Peer {
            target,
            address,
            connections: self.connections.clone(),
            fence: self.fence.clone(),
            is_for_heartbeats: false,
        }
    }

    async fn new_heartbeat_client(&mut self, target: Voter, stored: &Address) -> Peer {
        Peer { is_for_heartbeats: true, ..self.new_client(target, stored).await }
    }
}

pub struct Peer {
    target: Voter,
    address: Address,
    connections: Arc<Connections>,
    fence: Arc<Fence>,
    is_for_heartbeats: bool,
}

impl Peer {
    async fn ask(&self, vote: Vote, call: Call) -> Result<Answer, Unreachable<Types>> {
        let (request, began) = (RaftRequest { target: self.target, vote, call }, platform::now());
        let (connections, address) = (&self.connections, &self.address);
        let response = match request.call {
            Call::Install(_) | Call::Piece(_) => connections.call_once(address, &request).await,
            Call::Vote(Candidacy { is_pre_vote: true, .. }) => {
                connections.poll(address, &request).await.ok_or_else(absent)?
            }
            _ => connections.call(address, &request).await,
        };
        let response = response.map_err(|error| Unreachable::new(&error))?;
        if self.is_for_heartbeats {
            *connections.round_trip.lock() = platform::now() - began;
        }
        if response.generation > self.fence.generation() {
            self.fence.is_hit.notify_one();
        }
        Ok(response.answer)
    }

    async fn send_snapshot(
        &self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Bytes>,
    ) -> Result<Answer, Unreachable<Types>> {
        let (meta, mut rest) = (snapshot.meta, snapshot.snapshot);
        if self.fence.applied.borrow().image.cluster.format < 2 {
            return self.ask(vote, Call::Install(EncodedSnapshot { meta, image: rest })).await;
        }
        let mut position = 0;
        loop {
            let bytes = rest.split_to(PIECE_BYTES.min(rest.len()));
            let piece = Piece { meta: meta.clone(), position, bytes, is_last: rest.is_empty() };
            match self.ask(vote, Call::Piece(piece)).await? {
                Answer::Noted if !rest.is_empty() => position += PIECE_BYTES as u64,
                answer => return Ok(answer),
            }
        }
    }

    async fn canvass(
        &mut self,
        request: VoteRequest<Types>,
        is_pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let candidacy = Candidacy {
            last: request.last_log_id,
            is_pre_vote,
            is_leadership_transfer: request.leadership_transfer_from.is_some(),
        };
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
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let previous = request.prev_log_id;
        let last = request.entries.last().map(|it| it.log_id).or(previous);
        let append = Append {
            previous,
            entries: request.entries,
            committed: request.leader_commit,
            is_heartbeat: self.is_for_heartbeats,
        };
        Ok(match self.ask(request.vote, Call::Append(append)).await? {
            Answer::Appended => Ok(last),
            Answer::Conflict => {
                Err(AppendError::Conflict { log_id: previous.ok_or_else(absent)?, hint: None })
            }
            Answer::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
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
        let call = Call::TransferLeadership(Transfer {
            successor: *request.to_node_id(),
            last: request.last_log_id().copied(),
        });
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
            answer = self.send_snapshot(vote, snapshot) => match answer? {
                Answer::Installed(vote) => Ok(SnapshotResponse::new(vote)),
                _ => Err(absent().into()),
            },
        }
    }
}

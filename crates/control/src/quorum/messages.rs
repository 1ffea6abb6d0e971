//! The messages between controllers. Each Raft request names its target voter.

use bytes::Bytes;
use wire::peer::Acknowledgement;
use wire::platform::Address;
use wire::{Uuid, message, request, wire_enum};

use super::types::{EncodedSnapshot, Entry, LogId, SnapshotMeta, Transfer, Vote, Voter};

request!("Raft", key 10001, versions 0..=0, flexible from 0, RaftRequest => RaftResponse);
request!("Join", key 10002, versions 0..=0, flexible from 0, JoinRequest => Acknowledgement);

message! {
    pub struct RaftRequest {
        target: Voter,
        /// The sender's vote.
        vote: Vote = Vote::new(0, Voter::default()),
        call: Call = Call::Append(Append::default()),
    }

    pub struct Append {
        previous: Option<LogId>,
        entries: Vec<Entry>,
        committed: Option<LogId>,
        /// Success then means only that the receiver follows the sender, so the answer need not
        /// wait for a sync.
        is_heartbeat: bool [0..] tag 0,
    }

    /// A piece of a snapshot. Pieces are sent in order.
    pub struct Piece {
        meta: SnapshotMeta,
        position: u64,
        bytes: Bytes,
        is_last: bool,
    }

    pub struct Candidacy {
        last: Option<LogId>,
        /// A pre-vote (as in KIP-996) only asks whether the candidate would win. It raises no term, so a voter
        /// that was cut off cannot depose the leader.
        is_pre_vote: bool,
        /// The leader has named this candidate as its successor, so the leader's lease is no reason to refuse.
        is_leadership_transfer: bool [0..] tag 0,
    }

    pub struct RaftResponse {
        answer: Answer = Answer::Absent,
        /// The generation of the quorum to which the answering node belongs.
        generation: u64 [0..] tag 0,
    }

    pub struct Ballot {
        vote: Vote = Vote::new(0, Voter::default()),
        is_granted: bool,
        last: Option<LogId>,
    }

    /// Asks to become a member of the quorum. A controller repeats the request until the answer has no error.
    pub struct JoinRequest {
        /// The id of the cluster that the sender's directory belongs to; zero if there is none yet.
        cluster: Uuid,
        voter: Voter,
        address: Address,
        /// The generation of the quorum whose log the sender holds; `u64::MAX` if the sender is blank.
        generation: u64 [0..] tag 0,
    }
}

wire_enum! {
    pub enum Call {
        0 => Append(Append),
        1 => Vote(Candidacy),
        2 => Install(EncodedSnapshot),
        3 => TransferLeadership(Transfer),
        /// From format 2 on.
        4 => Piece(Piece),
    }
}

wire_enum! {
    pub enum Answer {
        /// The target voter cannot answer: this node has another copy of the log, is stopping, or has a
        /// disk that hangs.
        0 => Absent,
        1 => Appended,
        3 => Conflict,
        4 => HigherVote(Vote),
        5 => Voted(Ballot),
        6 => Installed(Vote),
        7 => Noted,
    }
}

//! What controllers say to each other. Each request names the voter for whom it is meant.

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
        /// The sender's own.
        vote: Vote = Vote::new(0, Voter::default()),
        call: Call = Call::Append(Append::default()),
    }

    pub struct Append {
        previous: Option<LogId>,
        entries: Vec<Entry>,
        committed: Option<LogId>,
        /// Its success says only that the receiver follows, so it need not wait for a sync.
        is_heartbeat: bool [0..] tag 0,
    }

    /// Of a snapshot. They come in order.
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
        /// That of the quorum to which the answering node belongs.
        generation: u64 [0..] tag 0,
    }

    pub struct Ballot {
        vote: Vote = Vote::new(0, Voter::default()),
        is_granted: bool,
        last: Option<LogId>,
    }

    /// Asks to become a member of the quorum. A controller repeats the request until the answer has no error.
    pub struct JoinRequest {
        /// The cluster that its directory belongs to; zero if none yet.
        cluster: Uuid,
        voter: Voter,
        address: Address,
        /// That of the quorum whose log it holds. The highest if it is blank.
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
        /// The target is not here: this node has another copy of the log, or is stopping.
        0 => Absent,
        1 => Appended,
        2 => AppendedUpTo(Option<LogId>),
        3 => Conflict,
        4 => HigherVote(Vote),
        5 => Voted(Ballot),
        6 => Installed(Vote),
        7 => Noted,
    }
}

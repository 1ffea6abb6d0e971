//! Openraft's types as Highwater uses them.

use std::fmt;

use bytes::Bytes;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf};
use openraft_rt::deterministic_rng::DeterministicRng;
use openraft_rt_tokio::TokioRuntime;
use wire::platform::Address;
use wire::{NodeId, Uuid, message};

pub type Runtime = DeterministicRng<TokioRuntime>;

openraft::declare_raft_types!(
    pub Types: D = Payload, R = bool, NodeId = Voter, Node = Address, AsyncRuntime = Runtime
);

pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type Members = openraft::Membership<Voter, Address>;
pub type SnapshotMeta = SnapshotMetaOf<Types>;

message! {
    /// A node id and a directory id, as in KIP-853. A node that lost its disk is a different voter, so it
    /// cannot vote twice in a term or go back on entries that it acknowledged.
    #[derive(Copy, Eq, PartialOrd, Ord, Hash)]
    pub struct Voter {
        node: NodeId,
        store: Uuid,
    }
}

impl fmt::Display for Voter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.node, self.store)
    }
}

/// An encoded batch of metadata records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload(pub Bytes);

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

/// A snapshot of the metadata, as it is stored and sent.
#[derive(Clone, Debug, PartialEq)]
pub struct EncodedSnapshot {
    pub meta: SnapshotMeta,
    pub image: Bytes,
}

/// Names one copy of the log, and the last entry that was purged from it.
#[derive(Clone, Debug, PartialEq)]
pub struct LogStart {
    pub store: Uuid,
    pub purged: Option<LogId>,
}

/// The leader transfers its leadership to `successor`, once that voter holds the log up to `last`.
#[derive(Clone, Debug, PartialEq)]
pub struct Transfer {
    pub successor: Voter,
    pub last: Option<LogId>,
}

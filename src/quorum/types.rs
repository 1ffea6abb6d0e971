//! Openraft's types as Highwater uses them, and their encoding, which is ours and not the library's.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::vote::leader_id_adv::LeaderId;
use openraft_rt::deterministic_rng::DeterministicRng;
use openraft_rt_tokio::TokioRuntime;

use crate::platform::Address;
use crate::wire::{DecodeError, NodeId, Reader, Uuid, Wire, Writer, message};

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
    /// A node with one copy of the metadata log. With an empty disk it is another voter, so that it
    /// cannot vote twice in a term or deny what it once stored.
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

impl Wire for LeaderId<u64, Voter> {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self { term: Wire::read(reader)?, node_id: Wire::read(reader)? })
    }

    fn write(&self, writer: &mut Writer) {
        (self.term, self.node_id).write(writer);
    }
}

impl Wire for LogId {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self { leader_id: Wire::read(reader)?, index: Wire::read(reader)? })
    }

    fn write(&self, writer: &mut Writer) {
        (self.leader_id, self.index).write(writer);
    }
}

impl Wire for Option<LogId> {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        bool::read(reader)?.then(|| LogId::read(reader)).transpose()
    }

    fn write(&self, writer: &mut Writer) {
        self.is_some().write(writer);
        self.iter().for_each(|id| id.write(writer));
    }
}

impl Wire for Vote {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self { leader_id: Wire::read(reader)?, committed: Wire::read(reader)? })
    }

    fn write(&self, writer: &mut Writer) {
        (self.leader_id, self.committed).write(writer);
    }
}

impl Wire for Members {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        let (sets, nodes): (Vec<Vec<Voter>>, BTreeMap<Voter, Address>) = Wire::read(reader)?;
        if sets.is_empty() {
            return Ok(Self::default());
        }
        let sets = sets.into_iter().map(|set| set.into_iter().collect()).collect();
        Self::new(sets, nodes).map_err(|_| DecodeError::Invalid("set of voters"))
    }

    fn write(&self, writer: &mut Writer) {
        let sets: Vec<Vec<_>> =
            self.get_joint_config().iter().map(|set| set.iter().copied().collect()).collect();
        let nodes: BTreeMap<_, _> = self.nodes().map(|(voter, address)| (*voter, address.clone())).collect();
        (sets, nodes).write(writer);
    }
}

impl Wire for Entry {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        let log_id = Wire::read(reader)?;
        let payload = match i8::read(reader)? {
            0 => EntryPayload::Blank,
            // A copy, so that an entry does not pin the buffer in which it arrived.
            1 => EntryPayload::Normal(Payload(Bytes::copy_from_slice(&Bytes::read(reader)?))),
            2 => EntryPayload::Membership(Wire::read(reader)?),
            _ => return Err(DecodeError::Invalid("kind of entry")),
        };
        Ok(Self { log_id, payload })
    }

    fn write(&self, writer: &mut Writer) {
        self.log_id.write(writer);
        match &self.payload {
            EntryPayload::Blank => 0i8.write(writer),
            EntryPayload::Normal(payload) => (1i8, payload.0.clone()).write(writer),
            EntryPayload::Membership(members) => (2i8, members.clone()).write(writer),
        }
    }
}

impl Wire for SnapshotMeta {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        let (last_log_id, (changed_at, members)) = Wire::read(reader)?;
        Ok(Self { last_log_id, last_membership: openraft::StoredMembership::new(changed_at, members) })
    }

    fn write(&self, writer: &mut Writer) {
        let stored = &self.last_membership;
        (self.last_log_id, (*stored.log_id(), stored.membership().clone())).write(writer);
    }
}

//! How openraft's types are stored and sent. The format is ours, so that it outlasts the library's versions.

use std::collections::BTreeMap;

use bytes::Bytes;
use openraft::vote::leader_id_adv::LeaderId;
use openraft::{EntryPayload, StoredMembership};
use wire::platform::Address;
use wire::{DecodeError, Field, Reader, Wire, Writer};

use super::types::{
    EncodedSnapshot, Entry, LogId, LogStart, Members, Payload, SnapshotMeta, Transfer, Vote, Voter,
};

pub enum Raft {}

/// Implements `Field` for types that are written as their two fields, in order.
macro_rules! pairs {
    ($($type:ty => $first:tt, $second:tt;)*) => {$(
        impl Field<Raft> for $type {
            fn read_field(reader: &mut Reader) -> Result<Self, DecodeError> {
                Ok(Self { $first: Field::read_field(reader)?, $second: Field::read_field(reader)? })
            }

            fn write_field(&self, writer: &mut Writer) {
                self.$first.write_field(writer);
                self.$second.write_field(writer);
            }
        }
    )*};
}

pairs! {
    LeaderId<u64, Voter> => term, node_id;
    LogId => leader_id, index;
    Vote => leader_id, committed;
    LogStart => store, purged;
    Transfer => successor, last;
}

impl Field<Raft> for Option<LogId> {
    fn read_field(reader: &mut Reader) -> Result<Self, DecodeError> {
        bool::read(reader)?.then(|| LogId::read_field(reader)).transpose()
    }

    fn write_field(&self, writer: &mut Writer) {
        self.is_some().write(writer);
        self.iter().for_each(|id| id.write_field(writer));
    }
}

impl Field<Raft> for Members {
    fn read_field(reader: &mut Reader) -> Result<Self, DecodeError> {
        let (sets, nodes): (Vec<Vec<Voter>>, BTreeMap<Voter, Address>) = Wire::read(reader)?;
        if sets.is_empty() {
            return Ok(Self::default());
        }
        let sets = sets.into_iter().map(|set| set.into_iter().collect()).collect();
        Self::new(sets, nodes).map_err(|_| DecodeError::Invalid("set of voters"))
    }

    fn write_field(&self, writer: &mut Writer) {
        let sets: Vec<Vec<_>> =
            self.get_joint_config().iter().map(|set| set.iter().copied().collect()).collect();
        let nodes: BTreeMap<_, _> = self.nodes().map(|(voter, address)| (*voter, address.clone())).collect();
        (sets, nodes).write(writer);
    }
}

impl Field<Raft> for Vec<Entry> {
    fn read_field(reader: &mut Reader) -> Result<Self, DecodeError> {
        let count = reader.length()?.ok_or(DecodeError::Invalid("null list of entries"))?;
        reader.reserve(count.saturating_mul(size_of::<Entry>()))?;
        (0..count).map(|_| read_entry(reader)).collect()
    }

    fn write_field(&self, writer: &mut Writer) {
        writer.length(Some(self.len()));
        self.iter().for_each(|entry| write_entry(entry, writer));
    }
}

fn read_entry(reader: &mut Reader) -> Result<Entry, DecodeError> {
    let log_id = LogId::read_field(reader)?;
    let payload = match i8::read(reader)? {
        0 => EntryPayload::Blank,
        // A copy, so that an entry does not pin the buffer in which it arrived.
        1 => EntryPayload::Normal(Payload(Bytes::copy_from_slice(&Bytes::read(reader)?))),
        2 => EntryPayload::Membership(Members::read_field(reader)?),
        _ => return Err(DecodeError::Invalid("kind of entry")),
    };
    Ok(Entry { log_id, payload })
}

fn write_entry(entry: &Entry, writer: &mut Writer) {
    entry.log_id.write_field(writer);
    match &entry.payload {
        EntryPayload::Blank => 0i8.write(writer),
        EntryPayload::Normal(payload) => (1i8, payload.0.clone()).write(writer),
        EntryPayload::Membership(members) => {
            2i8.write(writer);
            members.write_field(writer);
        }
    }
}

impl Field<Raft> for SnapshotMeta {
    fn read_field(reader: &mut Reader) -> Result<Self, DecodeError> {
        let last_log_id = Option::<LogId>::read_field(reader)?;
        let changed_at = Option::<LogId>::read_field(reader)?;
        let members = Members::read_field(reader)?;
        Ok(Self { last_log_id, last_membership: StoredMembership::new(changed_at, members) })
    }

    fn write_field(&self, writer: &mut Writer) {
        self.last_log_id.write_field(writer);
        self.last_membership.log_id().write_field(writer);
        self.last_membership.membership().write_field(writer);
    }
}

impl Wire for EncodedSnapshot {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self { meta: SnapshotMeta::read_field(reader)?, image: Bytes::read(reader)? })
    }

    fn write(&self, writer: &mut Writer) {
        self.meta.write_field(writer);
        self.image.write(writer);
    }
}

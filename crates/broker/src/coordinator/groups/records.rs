//! What `__consumer_offsets` holds. Each record replaces the last one with its key.
//!
//! Offsets and classic groups are in Kafka's formats, which lag monitors read.

use std::collections::BTreeMap;

use bytes::Bytes;
use wire::peer::CoordinatorPosition;
pub use wire::peer::NamedPartition;
use wire::{LeaderEpoch, Offset, PartitionId, ProducerId, TopicId, message};

pub use crate::coordinator::stored::Stored;

impl Stored for Committed {
    /// With the group's id.
    type Key = (String, NamedPartition);
    const KIND: i16 = 1;
    const VERSION: i16 = 4;
}

impl Stored for ClassicGroup {
    type Key = String;
    const KIND: i16 = 2;
    const VERSION: i16 = 3;
    const IS_FLEXIBLE: bool = false;
}

impl Stored for ConsumerGroup {
    type Key = String;
    const KIND: i16 = 10_000;
    const VERSION: i16 = 0;
}

impl Stored for Consumer {
    /// The group's id and the member's.
    type Key = (String, String);
    const KIND: i16 = 10_001;
    const VERSION: i16 = 0;
}

impl Stored for Pending {
    /// With the group's id.
    type Key = (String, (NamedPartition, ProducerId));
    const KIND: i16 = 10_002;
    const VERSION: i16 = 0;
}

impl Stored for Fence {
    type Key = ProducerId;
    const KIND: i16 = 10_003;
    const VERSION: i16 = 0;
}

message! {
    /// An offset in a transaction that has not ended.
    pub struct Pending {
        offset: Committed,
        /// Orders it among those of other producers for the same partition.
        rank: i64,
    }

    /// The end of a producer's latest transaction.
    pub struct Fence {
        coordinator_position: CoordinatorPosition,
        written_ms: i64,
    }

    pub struct Committed {
        offset: Offset,
        leader_epoch: Option<LeaderEpoch>,
        metadata: String,
        committed_ms: i64,
        /// The offset means nothing in a later topic of the same name.
        topic_id: TopicId [0..] tag 0,
        /// Old clients can choose it.
        retention_ms: i64 [0..] tag 10_000 = -1,
    }

    /// The last generation that got its assignment.
    pub struct ClassicGroup {
        protocol_type: String,
        generation: i32,
        protocol: Option<String>,
        leader: Option<String>,
        changed_ms: i64,
        members: Vec<(String, ClassicMember)>,
    }

    pub struct ClassicMember {
        instance_id: Option<String>,
        client_id: String,
        client_host: String,
        rebalance_timeout_ms: i32,
        session_timeout_ms: i32,
        /// Its metadata for the group's protocol.
        subscription: Bytes,
        assignment: Bytes,
    }

    #[derive(Copy)]
    pub struct ConsumerGroup {
        /// Rises whenever the assignment must be worked out again.
        epoch: i32,
        /// The epoch for which it last was.
        assignment_epoch: i32,
        /// Of the topics that went into it.
        checksum: u32,
        changed_ms: i64,
    }

    /// A member of a group whose partitions the coordinator assigns.
    pub struct Consumer {
        instance_id: Option<String>,
        client_id: String,
        client_host: String,
        rebalance_timeout_ms: i32,
        interest: Interest,
        epoch: i32,
        previous_epoch: i32,
        /// What it is to end up with, in order.
        target: Vec<PartitionId>,
        /// What it may read, and since which epoch.
        assigned: BTreeMap<PartitionId, i32>,
        /// What it has been told to give up, and may still be reading.
        revoking: BTreeMap<PartitionId, i32>,
        /// Set if the member speaks the classic protocol.
        classic_protocol: Option<String>,
        classic_session_timeout_ms: i32,
    }

    /// All that a member contributes to the assignment.
    pub struct Interest {
        /// In order.
        topics: Vec<String>,
        /// Empty if it has none.
        regex: String,
        rack: Option<String>,
        assignor: Option<String>,
        viewer: Viewer [0..] tag 0,
    }

    /// Whose ACLs limit what a regular expression matches.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct Viewer {
        /// Empty if none do.
        principal: String,
        host: String,
        sees_unlisted: bool,
    }
}

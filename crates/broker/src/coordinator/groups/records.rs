//! The records of `__consumer_offsets`. Each record replaces the previous record with the same key.
//!
//! Offsets and classic groups are in Kafka's formats, which lag monitors read.

use std::collections::BTreeMap;

use bytes::Bytes;
use wire::peer::CoordinatorPosition;
pub use wire::peer::NamedPartition;
use wire::{LeaderEpoch, Offset, PartitionId, ProducerId, TopicId, message};

pub use crate::coordinator::stored::Stored;

impl Stored for Committed {
    /// The group id and the partition.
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
    /// The group id and the member id.
    type Key = (String, String);
    const KIND: i16 = 10_001;
    const VERSION: i16 = 0;
}

impl Stored for Pending {
    /// The group id, the partition and the producer.
    type Key = (String, (NamedPartition, ProducerId));
    const KIND: i16 = 10_002;
    const VERSION: i16 = 0;
}

impl Stored for Fence {
    type Key = ProducerId;
    const KIND: i16 = 10_003;
    const VERSION: i16 = 0;
}

impl Stored for ShareGroup {
    type Key = String;
    const KIND: i16 = 10_004;
    const VERSION: i16 = 0;
}

impl Stored for ShareMember {
    /// The group id and the member id.
    type Key = (String, String);
    const KIND: i16 = 10_005;
    const VERSION: i16 = 0;
}

message! {
    pub struct ShareGroup {
        /// The group epoch. It rises with every change of a member.
        epoch: i32,
    }

    pub struct ShareMember {
        client_id: String,
        client_host: String,
        rack: Option<String>,
        /// Sorted.
        topics: Vec<String>,
        /// The group epoch at the member's last change.
        epoch: i32,
        /// Each assigned topic, with its number of partitions.
        assigned: Vec<(TopicId, i32)>,
    }

    /// An offset in a transaction that has not ended.
    pub struct Pending {
        offset: Committed,
        /// Orders this offset among other producers' pending offsets for the same partition.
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
        /// The retention time that older versions of OffsetCommit can set, or -1.
        retention_ms: i64 [0..] tag 10_000 = -1,
        /// Set if a client committed the offset here while the topic was a mirror's copy: `TopicSource::since`.
        copy_since: u64 [0..] tag 10_001,
        /// `Lineage::last_break` at the commit. A later break lowers the offset.
        after_break: Option<LeaderEpoch> [0..] tag 10_002,
    }

    /// A classic group, as of the last generation that completed its rebalance.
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
        /// The member's metadata for the group's protocol.
        subscription: Bytes,
        assignment: Bytes,
    }

    #[derive(Copy)]
    pub struct ConsumerGroup {
        /// The group epoch. It rises whenever a new target assignment is needed.
        epoch: i32,
        /// The group epoch for which the target assignment was computed.
        assignment_epoch: i32,
        /// A checksum of the topics and racks from which the target assignment was computed.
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
        /// The member's target assignment, sorted.
        target: Vec<PartitionId>,
        /// The partitions that the member may read, each with the epoch in which it was assigned.
        assigned: BTreeMap<PartitionId, i32>,
        /// The partitions that the member has been told to revoke, and may still be reading.
        revoking: BTreeMap<PartitionId, i32>,
        /// Set if the member speaks the classic protocol.
        classic_protocol: Option<String>,
        classic_session_timeout_ms: i32,
    }

    /// A member's subscription: all of its input to the assignor.
    pub struct Interest {
        /// Sorted.
        topics: Vec<String>,
        /// Empty if the member has no regular expression.
        regex: String,
        rack: Option<String>,
        assignor: Option<String>,
        viewer: Viewer [0..] tag 0,
    }

    /// Whose ACLs limit what a regular expression matches.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct Viewer {
        /// Empty if no ACLs apply.
        principal: String,
        host: String,
        sees_unlisted: bool,
    }
}

//! Highwater's own messages for share groups, and the state that is stored for each share partition.

use bytes::Bytes;

use crate::peer::CoordinatorPosition;
use crate::{ErrorCode, LeaderEpoch, Offset, PartitionId, TopicId, message, request, wire_enum};

request!("ShareState", key 10150, versions 0..=0, flexible from 0, ShareStateRequest => ShareStateResponse);
request!("FindSubscriber", key 10151, versions 0..=0, flexible from 0, FindSubscriberRequest => ShareOutcome);
request!("WriteDeadLetters", key 10152, versions 0..=0, flexible from 0, WriteDeadLettersRequest => ShareOutcome);
request!("DescribeShareState", key 10153, versions 0..=0, flexible from 0,
    DescribeShareStateRequest => DescribeShareStateResponse);

/// The headers of a dead letter (KIP-1191). Their values are text.
pub mod header {
    pub const PREFIX: &str = "__dlq.errors.";
    pub const TOPIC: &str = "__dlq.errors.topic";
    pub const PARTITION: &str = "__dlq.errors.partition";
    pub const OFFSET: &str = "__dlq.errors.offset";
    pub const GROUP: &str = "__dlq.errors.group";
    pub const DELIVERY_COUNT: &str = "__dlq.errors.delivery.count";
    pub const MESSAGE: &str = "__dlq.errors.message";
}

message! {
    /// How far a share group has come in one partition. A record below `next` is finished unless it is listed.
    pub struct ShareState {
        next: Offset,
        /// In the order of their offsets.
        unfinished: Vec<Unfinished>,
        /// The offsets refer to the log of this leader epoch. `None` if an operator has chosen them.
        leader_epoch: Option<LeaderEpoch>,
        /// Why dead letters cannot be written, or empty.
        problem: String,
    }

    /// Consecutive records that are alike.
    #[derive(Copy)]
    pub struct Unfinished {
        first: Offset,
        count: i32,
        deliveries: i16,
        stage: Stage = Stage::Available,
        /// When the delay before the next delivery ends, or 0.
        due_ms: i64,
    }

    /// To the share coordinator of a group.
    pub struct ShareStateRequest {
        group_id: String,
        order: StateOrder = StateOrder::Describe,
    }

    /// Gives a leader the sole right to store a partition's state.
    pub struct Claim {
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        /// Where the group begins, if it has no state. Without this, the claim then fails with RESOURCE_NOT_FOUND.
        start: Option<Offset>,
    }

    pub struct Store {
        partition: PartitionId,
        /// From the answer to the claim.
        token: CoordinatorPosition,
        /// Rises with each attempt, so that one which arrives late replaces nothing newer.
        sequence: u64,
        state: ShareState,
    }

    pub struct Reset {
        /// Each partition's new start offset, and the leader epoch to whose log it refers.
        starts: Vec<(PartitionId, (Offset, Option<LeaderEpoch>))>,
        /// The offsets come from a mirror's source, and yield to whatever the group has done in the copy.
        is_mirrored: bool,
    }

    pub struct ShareStateResponse {
        error_code: ErrorCode,
        error_message: String,
        /// For a claim.
        token: CoordinatorPosition,
        state: ShareState,
        /// For a claim that has found no state: the partition was added after the group had begun to read the topic.
        is_added: bool,
        /// For a mirrored reset: some partition has kept its own state.
        has_own_state: bool,
        /// For `Describe`.
        partitions: Vec<SharePartitionSummary>,
    }

    pub struct SharePartitionSummary {
        partition: PartitionId,
        /// The oldest unfinished record, or else `next`.
        start: Offset,
        next: Offset,
        leader_epoch: Option<LeaderEpoch>,
        /// How many of the records below `next` are at each stage.
        available: i32,
        in_flight: i32,
        dead_letters: i32,
        /// How many of those have been delivered how often.
        by_deliveries: Vec<(i16, i32)>,
        problem: String,
        /// Filled in for clients. `None` if the partition's leader has not answered.
        high_watermark: Option<Offset>,
    }

    /// Asks a group's coordinator whether some member subscribes to the topic.
    pub struct FindSubscriberRequest {
        group_id: String,
        topic: String,
    }

    /// To the leader of a dead-letter partition. It answers once the batch is committed.
    pub struct WriteDeadLettersRequest {
        partition: PartitionId,
        batch: Bytes,
    }

    pub struct ShareOutcome {
        error_code: ErrorCode,
        error_message: String,
    }

    /// A group's dead letters for one partition, whose last write has failed.
    pub struct StuckDeadLetters {
        group: String,
        partition: PartitionId,
        count: i32,
        problem: String,
    }

    /// Any broker answers it.
    pub struct DescribeShareStateRequest {
        group_id: String,
    }

    pub struct DescribeShareStateResponse {
        error_code: ErrorCode,
        error_message: String,
        partitions: Vec<SharePartitionSummary>,
    }
}

wire_enum! {
    #[derive(Copy)]
    pub enum Stage {
        0 => Available,
        1 => Acquired,
        /// These two wait for their dead letter.
        2 => Rejected,
        3 => Exhausted,
    }
}

wire_enum! {
    pub enum StateOrder {
        0 => Describe,
        1 => Claim(Claim),
        2 => Store(Store),
        3 => Reset(Reset),
        4 => DeleteTopics(Vec<TopicId>),
        5 => DeleteGroup,
    }
}

impl ShareState {
    /// Kafka's share-partition start offset: every record below it is finished.
    pub fn start(&self) -> Offset {
        self.unfinished.first().map_or(self.next, |oldest| oldest.first)
    }
}

impl SharePartitionSummary {
    /// How many offsets below the high watermark are not finished.
    pub fn lag(&self) -> Option<i64> {
        let unfinished = self.available + self.in_flight + self.dead_letters;
        Some((self.high_watermark? - self.next).max(0) + i64::from(unfinished))
    }
}

//! An administrator's changes, which a broker passes on to the controller.

use std::collections::BTreeMap;

use crate::access::AccessChange;
use crate::kafka::Acl;
use crate::mirror::MirrorOrder;
use crate::{ApiError, ErrorCode, NodeId, PartitionId, TopicId, message, request, wire_enum};

request!("Administer", key 10015, versions 0..=0, flexible from 0, AdministerRequest => AdministerResponse);

message! {
    pub struct AdministerRequest {
        changes: Vec<Change>,
        validate_only: bool,
    }

    pub struct AdministerResponse {
        error_code: ErrorCode,
        /// The metadata version that holds the changes.
        version: u64,
        /// One for each change.
        outcomes: Vec<Outcome>,
    }

    pub struct Outcome {
        error_code: ErrorCode,
        error_message: String,
        /// These describe the topic that was created or deleted.
        topic_id: TopicId,
        topic_name: String,
        partitions: i32,
        replication_factor: i16,
        min_isr: u16,
        removed_acls: Vec<Acl> [0..] tag 0,
    }

    pub struct NewTopic {
        /// Chosen by the broker, so that the controller recognises a retried request.
        id: TopicId,
        name: String,
        /// -1 asks for the default, here and in `replication_factor`.
        partitions: i32,
        replication_factor: i16,
        /// If not empty, this replaces `partitions` and `replication_factor`.
        assignments: Vec<Vec<NodeId>>,
        settings: BTreeMap<String, String>,
    }

    pub struct Growth {
        topic: String,
        partitions: i32,
        assignments: Option<Vec<Vec<NodeId>>>,
    }

    pub struct Configuration {
        subject: Subject = Subject::Cluster,
        /// Settings that no edit names go back to their defaults.
        replaces_all: bool,
        edits: Vec<(String, Edit)>,
    }

    pub struct ElectionOrder {
        topic: String,
        index: i32,
        unclean: bool,
    }

    pub struct MoveOrder {
        topic: String,
        index: i32,
        /// `None` cancels the move that is under way.
        to: Option<Vec<NodeId>>,
        may_change_count: bool,
    }

    /// A step of a plan.
    pub struct PlannedMove {
        partition: PartitionId,
        /// The partition's target when the plan was made. The move is refused if the target has
        /// changed since.
        from: Vec<NodeId>,
        to: Vec<NodeId>,
        /// The throttle in bytes a second for each broker, or 0 for none.
        rate: u64,
    }
}

wire_enum! {
    pub enum Change {
        0 => CreateTopic(NewTopic),
        1 => DeleteTopicNamed(String),
        2 => DeleteTopic(TopicId),
        3 => AddPartitions(Growth),
        4 => Configure(Configuration),
        5 => Elect(ElectionOrder),
        6 => Reassign(MoveOrder),
        7 => Unregister(NodeId),
        8 => Operate(Order),
        20 => Access(AccessChange),
    }
}

wire_enum! {
    /// The changes for which Kafka has no request.
    pub enum Order {
        0 => Move(PlannedMove),
        /// REQUEST_TIMED_OUT means that the node is drained, but still leads some partitions.
        1 => Drain(NodeId),
        2 => Retire(NodeId),
        /// Ends a drain or a retirement.
        3 => Restore(NodeId),
        /// Deletes a partition's loss receipts, and the records that were set aside.
        4 => ForgetLosses(PartitionId),
        /// Raises the cluster's format to this version.
        5 => Finalize(i16),
        /// For the mirror of that name.
        6 => Mirror((String, MirrorOrder)),
        /// Brings a deleted topic back, under this name.
        7 => RestoreTopic((TopicId, String)),
        /// Destroys a topic at once, whether it is deleted already or not.
        8 => PurgeTopic(TopicId),
        /// Purges a topic if it is deleted, because a disk of this broker is short of space.
        9 => FreeSpace((TopicId, NodeId)),
        /// Moves the deleted topics' replicas off this broker, at this many bytes a second. No plan can name those.
        10 => MoveDeleted((NodeId, u64)),
    }
}

wire_enum! {
    pub enum Subject {
        0 => Cluster,
        1 => Broker(NodeId),
        2 => Topic(String),
        3 => Group(String),
    }
}

wire_enum! {
    pub enum Edit {
        0 => Set(String),
        1 => Delete,
        2 => Append(String),
        3 => Subtract(String),
    }
}

impl From<ApiError> for Outcome {
    fn from(error: ApiError) -> Self {
        Self { error_code: error.code, error_message: error.message, ..Self::default() }
    }
}

impl Outcome {
    pub fn message(&self) -> Option<String> {
        self.error_code.is_error().then(|| self.error_message.clone())
    }
}

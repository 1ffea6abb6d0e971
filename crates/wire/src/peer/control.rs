//! A broker's requests to the controller: registration, heartbeats, metadata fetches and ISR changes.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::Complaint;
use crate::mirror::CopyPoint;
use crate::platform::Address;
use crate::{
    BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, Offset, PartitionEpoch, PartitionId, ProducerId, Uuid,
    message, request, wire_enum,
};

request!("Probe", key 10000, versions 0..=0, flexible from 0, ProbeRequest => ProbeResponse);
request!("Register", key 10010, versions 0..=0, flexible from 0, RegisterRequest => RegisterResponse);
request!("Heartbeat", key 10011, versions 0..=0, flexible from 0, HeartbeatRequest => HeartbeatResponse);
request!("FetchMetadata", key 10012, versions 0..=0, flexible from 0,
    FetchMetadataRequest => FetchMetadataResponse);
request!("AlterPartitions", key 10013, versions 0..=0, flexible from 0,
    AlterPartitionsRequest => Acknowledgement);
request!("AllocateProducerIds", key 10014, versions 0..=0, flexible from 0,
    AllocateProducerIdsRequest => AllocateProducerIdsResponse);

message! {
    pub struct Acknowledgement {
        error_code: ErrorCode,
    }

    /// Asks a controller for its identity, its voters, and whether it is active.
    pub struct ProbeRequest {
        /// How long the answer may wait for that controller to become the active one.
        wait_ms: u32,
        /// The caller understands `is_denied`. Otherwise an unauthorized caller's connection is closed.
        takes_denial: bool [0..] tag 0,
    }

    pub struct ProbeResponse {
        node: NodeId,
        /// Names this node's copy of the metadata log.
        store: Uuid,
        /// The controller has never voted or stored an entry.
        is_blank: bool,
        is_active: bool,
        voters: Vec<(NodeId, Address)>,
        profile: Profile [0..] tag 0,
        generation: u64 [0..] tag 1,
        /// The caller may not act as a node, and is told nothing else.
        is_denied: bool [0..] tag 2,
    }

    /// What a controller says of itself.
    pub struct Profile {
        rack: Option<String>,
        release: String,
        format: i16,
        /// How long its latest sync of the metadata log took.
        sync_ms: u32 [0..] tag 0,
        /// Its `broker.session.timeout.ms` has turned off the quick replacement of a silent leader.
        tolerates_silence: bool [0..] tag 1,
        /// Its `replica.lag.time.max.ms` has turned off the quick rule for slow brokers.
        tolerates_slowness: bool [0..] tag 2,
    }

    pub struct RegisterRequest {
        node: NodeId,
        /// Names the process, so that a repeated request is recognised.
        incarnation: Uuid,
        /// The broker epoch that the sender expects to replace, so that a dead process's delayed
        /// request fails.
        replaces: Option<BrokerEpoch>,
        directory: Uuid,
        /// The sender's copy of the metadata log, if it is a controller too.
        store: Uuid,
        rack: Option<String>,
        listeners: BTreeMap<String, Address>,
        peer_address: Address,
        /// The topic defaults in the broker's config file that the controller needs.
        defaults: BTreeMap<String, String>,
        /// The newest format of metadata and messages that the broker reads.
        format: i16,
        /// The broker epoch at the broker's last clean shutdown, like `PreviousBrokerEpoch` in KIP-966.
        clean_epoch: Option<BrokerEpoch>,
        /// Replicas whose logs no longer hold what they held at that clean shutdown.
        changed: Vec<PartitionId>,
        release: String [0..] tag 0,
        /// The broker's logs and their topics' names. Sent only in the first registration after a
        /// quorum recovery.
        found: Vec<(PartitionId, String)> [0..] tag 1,
        /// Replicas that have lost records which they had synced, as with a new disk.
        depleted: Vec<PartitionId> [0..] tag 2,
    }

    pub struct RegisterResponse {
        error_code: ErrorCode,
        error_message: String,
        epoch: BrokerEpoch,
    }

    /// Tag 0 is taken: release 0.1.0 sends its name there.
    pub struct HeartbeatRequest {
        node: NodeId,
        epoch: BrokerEpoch,
        /// The metadata version that the broker has applied to its replicas.
        version: u64,
        wish: Wish = Wish::Serve,
        complaints: Vec<Complaint> [0..] tag 1,
    }

    pub struct HeartbeatResponse {
        error_code: ErrorCode,
        /// The controller's heartbeat interval. The controller's session timeout is what counts, so a broker
        /// must send heartbeats at least this often.
        interval_ms: u32,
        /// The controller's metadata version.
        version: u64 [0..] tag 0,
        /// If not 0, a broker that sends no heartbeat for this long can lose its leaderships before its session ends.
        longest_silence_ms: u32 [0..] tag 1,
    }

    pub struct FetchMetadataRequest {
        /// The metadata history that `version` belongs to; zero at first.
        origin: Uuid,
        version: u64,
        wait_ms: u32,
        /// The generation of the quorum that the sender last followed.
        generation: u64 [0..] tag 0,
        takes_pieces: bool [0..] tag 1,
        /// The id of the snapshot that the sender has partly received, and the number of bytes received.
        held: (Uuid, u64) [0..] tag 2,
    }

    pub struct FetchMetadataResponse {
        error_code: ErrorCode,
        /// `batches` holds a snapshot, which replaces the whole image.
        is_snapshot: bool,
        batches: Vec<Bytes>,
        voters: Vec<(NodeId, Address)>,
        /// If not zero, `batches` holds one piece of the snapshot with this id: the next piece if the id
        /// matches the request's `held`, and otherwise the first.
        snapshot: Uuid [0..] tag 0,
        has_more: bool [0..] tag 1,
        /// The controller's current metadata version, which may be newer than the snapshot.
        present_version: u64 [0..] tag 2,
    }

    /// Like Kafka's AlterPartition (KIP-497), except that each outcome arrives as a metadata change. The
    /// response only confirms that the request was processed.
    pub struct AlterPartitionsRequest {
        node: NodeId,
        epoch: BrokerEpoch,
        /// The sender's metadata version. A controller that is behind this version has been deposed.
        version: u64,
        proposals: Vec<(PartitionId, Proposal)>,
        /// The state of the sender's logs of leaderless partitions, for elections that compare logs.
        logs: Vec<(PartitionId, LogReport)>,
        /// The sender's replicas whose disk has failed. They leave the ISR and the ELR (KIP-966).
        leaves_isr_and_elr: Vec<PartitionId>,
        notes: Vec<Note> [0..] tag 0,
    }

    /// Something for the cluster's history that only a broker has seen.
    pub struct Note {
        partition: PartitionId,
        time_ms: i64,
        /// The kind and the text of an event. An empty text means no event.
        kind: String,
        text: String,
        /// The leader epoch of an election that lost records. If set, the fields below update its
        /// loss receipt.
        lost_in: Option<LeaderEpoch>,
        cut_from: Option<Offset>,
        cut_to: Option<Offset>,
        is_set_aside: bool,
        groups: BTreeMap<String, Offset>,
    }

    /// A change that a leader asks for.
    #[derive(Eq, Hash)]
    pub struct Proposal {
        /// The partition epoch on which the proposal was made. The proposal is ignored in any other epoch.
        epoch: PartitionEpoch,
        change: Proposed = Proposed::Resign,
        reason: String,
    }

    #[derive(Copy, Eq, Hash)]
    pub struct LogReport {
        /// The leaderless epoch in which the log was measured, and during which it cannot change.
        leader_epoch: LeaderEpoch,
        last_epoch: Option<LeaderEpoch>,
        end: Offset,
        start: Offset [0..] tag 0,
    }

    pub struct AllocateProducerIdsRequest {
        count: u32,
    }

    pub struct AllocateProducerIdsResponse {
        error_code: ErrorCode,
        first: ProducerId,
    }
}

impl Note {
    pub const MAX_IN_REQUEST: usize = 200;
}

wire_enum! {
    /// The state that a broker asks for in its heartbeat.
    #[derive(Copy, Eq)]
    pub enum Wish {
        0 => Serve,
        1 => Stop,
        /// The broker's disk hangs, so the broker asks to be fenced until the disk recovers.
        2 => Rest,
    }
}

wire_enum! {
    #[derive(Eq, Hash)]
    pub enum Proposed {
        /// Adds these brokers to the ISR, if their broker epochs are still current (KIP-903).
        0 => Expand(Vec<(NodeId, BrokerEpoch)>),
        1 => Shrink(Vec<NodeId>),
        /// Completes a handover to this replica. Naming the leader itself cancels the handover.
        2 => HandOver(NodeId),
        /// The leader cannot do its job. Another replica is to lead, and the old leader leaves the ISR.
        3 => Resign,
        /// Enough of the ISR has synced every commit, and so has enough of a move's target if the move awaits that.
        /// Only a partition state of format 2 asks for this.
        4 => ConfirmSync,
        /// Begins a handover to this replica, because the leader's disk is full. From format 2 on.
        5 => StepDown(NodeId),
        /// The leader of a mirrored partition is about to copy on from this point.
        6 => Copy(CopyPoint),
        /// The source of a mirrored partition has lost the records from this offset on.
        7 => Cut(Offset),
    }
}

/// The message for an operator when a probe's response has `is_denied`.
pub const DENIED: &str = "this node is denied ClusterAction (CLUSTER_AUTHORIZATION_FAILED); add its principal to \
    super.users on the controllers, or allow it ClusterAction on the cluster";

impl ProbeRequest {
    pub fn waiting(wait: std::time::Duration) -> Self {
        Self { wait_ms: wait.as_millis() as u32, takes_denial: true }
    }
}

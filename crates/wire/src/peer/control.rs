//! What a broker says to the controller about itself and its replicas.

use std::collections::BTreeMap;

use bytes::Bytes;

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

    /// Asks a controller who it is.
    pub struct ProbeRequest {
        /// How long the answer may wait for that controller to become the active one.
        wait_ms: u32,
        /// Without it, a caller that may not act as a node has its connection closed.
        takes_denial: bool [0..] tag 0,
    }

    pub struct ProbeResponse {
        node: NodeId,
        /// Names this node's copy of the metadata log.
        store: Uuid,
        /// It has never voted or stored an entry.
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
    }

    pub struct RegisterRequest {
        node: NodeId,
        /// Names the process, so that a repeated request is recognised.
        incarnation: Uuid,
        /// The registration that the sender knows of, so that a dead process's late request fails.
        replaces: Option<BrokerEpoch>,
        directory: Uuid,
        /// The sender's copy of the metadata log, if it is a controller too.
        store: Uuid,
        rack: Option<String>,
        listeners: BTreeMap<String, Address>,
        peer_address: Address,
        /// Those of its topic defaults on which the controller acts.
        defaults: BTreeMap<String, String>,
        /// The newest format of metadata and messages that it reads.
        format: i16,
        /// The epoch in which it last stopped cleanly.
        clean_epoch: Option<BrokerEpoch>,
        /// Replicas that no longer hold what they did at that clean stop.
        changed: Vec<PartitionId>,
        release: String [0..] tag 0,
        /// Its logs and their topics' names, if the quorum was made anew since it last registered.
        found: Vec<(PartitionId, String)> [0..] tag 1,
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
        /// The metadata version on which its replicas act.
        version: u64,
        wish: Wish = Wish::Serve,
    }

    pub struct HeartbeatResponse {
        error_code: ErrorCode,
        /// The controller's own setting. Its session decides, so no broker may be slower than this.
        interval_ms: u32,
        /// Of the controller's metadata.
        version: u64 [0..] tag 0,
    }

    pub struct FetchMetadataRequest {
        /// The metadata history that `version` belongs to; zero at first.
        origin: Uuid,
        version: u64,
        wait_ms: u32,
        /// That of the quorum which the sender last obeyed.
        generation: u64 [0..] tag 0,
        takes_pieces: bool [0..] tag 1,
        /// The snapshot of which the sender has a part, and how many bytes that is.
        held: (Uuid, u64) [0..] tag 2,
    }

    pub struct FetchMetadataResponse {
        error_code: ErrorCode,
        /// The one batch builds the whole image from nothing.
        is_snapshot: bool,
        batches: Vec<Bytes>,
        voters: Vec<(NodeId, Address)>,
        /// If it is not zero, the one batch is the next piece of this snapshot, or the first if it is another.
        snapshot: Uuid [0..] tag 0,
        has_more: bool [0..] tag 1,
        /// The controller's, which may be beyond that snapshot's.
        present_version: u64 [0..] tag 2,
    }

    /// The outcome of each part arrives as metadata. An acknowledgement only promises that it will.
    pub struct AlterPartitionsRequest {
        node: NodeId,
        epoch: BrokerEpoch,
        /// A controller that is behind this metadata version has been deposed.
        version: u64,
        proposals: Vec<(PartitionId, Proposal)>,
        /// How far the sender's replicas of leaderless partitions reach.
        logs: Vec<(PartitionId, LogReport)>,
        /// The sender's replicas whose disk has failed. They leave the ISR and the ELR (KIP-966).
        leaves_isr_and_elr: Vec<PartitionId>,
        notes: Vec<Note> [0..] tag 0,
    }

    /// Something for the cluster's history that only a broker has seen.
    pub struct Note {
        partition: PartitionId,
        time_ms: i64,
        /// Those of an event. There is none if the text is empty.
        kind: String,
        text: String,
        /// The epoch of the election by which records were lost, if what follows tells of one.
        lost_in: Option<LeaderEpoch>,
        cut_from: Option<Offset>,
        cut_to: Option<Offset>,
        is_set_aside: bool,
        groups: BTreeMap<String, Offset>,
    }

    /// A change that a leader asks for.
    #[derive(Eq, Hash)]
    pub struct Proposal {
        /// The state on which it was made. It takes effect on that state or never.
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
    /// What a broker wants to be.
    #[derive(Copy, Eq)]
    pub enum Wish {
        0 => Serve,
        1 => Stop,
        /// Its disk hangs, so it wants no work until that passes.
        2 => Rest,
    }
}

wire_enum! {
    #[derive(Eq, Hash)]
    pub enum Proposed {
        /// Add these to the ISR, if they are still the processes that caught up.
        0 => Expand(Vec<(NodeId, BrokerEpoch)>),
        1 => Shrink(Vec<NodeId>),
        /// Ends a planned handover. Naming the leader itself calls it off.
        2 => HandOver(NodeId),
        /// The leader cannot do its job. Another replica is to lead, and the old leader leaves the ISR.
        3 => Resign,
    }
}

/// What `is_denied` means.
pub const DENIED: &str = "this node is denied ClusterAction (CLUSTER_AUTHORIZATION_FAILED); add its principal to \
    super.users on the controllers, or allow it ClusterAction on the cluster";

impl ProbeRequest {
    pub fn waiting(wait: std::time::Duration) -> Self {
        Self { wait_ms: wait.as_millis() as u32, takes_denial: true }
    }
}

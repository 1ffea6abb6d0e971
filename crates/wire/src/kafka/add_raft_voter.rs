//! Adds a voter to the metadata quorum (KIP-853).

use super::QuorumListener;
use crate::{ErrorCode, NodeId, Uuid, message, request};

request!("AddRaftVoter", key 80, versions 0..=1, flexible from 0,
    AddRaftVoterRequest => AddRaftVoterResponse);

message! {
    pub struct AddRaftVoterRequest {
        cluster_id: Option<String>,
        timeout_ms: i32,
        voter_id: NodeId,
        voter_directory_id: Uuid,
        listeners: Vec<QuorumListener>,
        ack_when_committed: bool [1..] = true,
    }
}

message! {
    pub struct AddRaftVoterResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}

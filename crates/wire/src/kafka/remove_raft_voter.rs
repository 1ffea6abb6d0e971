//! Removes a voter from the metadata quorum (KIP-853).

use crate::{ErrorCode, NodeId, Uuid, message, request};

request!("RemoveRaftVoter", key 81, versions 0..=0, flexible from 0,
    RemoveRaftVoterRequest => RemoveRaftVoterResponse);

message! {
    pub struct RemoveRaftVoterRequest {
        cluster_id: Option<String>,
        voter_id: NodeId,
        voter_directory_id: Uuid,
    }
}

message! {
    pub struct RemoveRaftVoterResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}

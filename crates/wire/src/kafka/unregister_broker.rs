//! Takes a broker out of the cluster.

use crate::{ErrorCode, NodeId, message, request};

request!("UnregisterBroker", key 64, versions 0..=0, flexible from 0,
    UnregisterBrokerRequest => UnregisterBrokerResponse);

message! {
    pub struct UnregisterBrokerRequest {
        broker_id: NodeId,
    }
}

message! {
    pub struct UnregisterBrokerResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}

//! The cluster's id, and its brokers or its controllers.

use crate::{ErrorCode, NodeId, message, request};

request!("DescribeCluster", key 60, versions 0..=2, flexible from 0,
    DescribeClusterRequest => DescribeClusterResponse);

message! {
    pub struct DescribeClusterRequest {
        include_cluster_authorized_operations: bool,
        /// 1 for brokers, 2 for controllers.
        endpoint_type: i8 [1..] = 1,
        include_fenced_brokers: bool [2..],
    }
}

message! {
    pub struct DescribeClusterResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        endpoint_type: i8 [1..] = 1,
        cluster_id: String,
        controller_id: Option<NodeId>,
        brokers: Vec<DescribeClusterBroker>,
        cluster_authorized_operations: i32 = i32::MIN,
    }

    pub struct DescribeClusterBroker {
        broker_id: NodeId,
        host: String,
        port: i32,
        rack: Option<String>,
        is_fenced: bool [2..],
    }
}

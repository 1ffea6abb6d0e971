//! Lists the resources that have settings.

use crate::{ErrorCode, message, request};

request!("ListConfigResources", key 74, versions 0..=1, flexible from 0,
    ListConfigResourcesRequest => ListConfigResourcesResponse);

message! {
    pub struct ListConfigResourcesRequest {
        /// Empty means every type. Version 0 asks for subscriptions to client metrics alone.
        resource_types: Vec<i8> [1..],
    }
}

message! {
    pub struct ListConfigResourcesResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        config_resources: Vec<ConfigResource>,
    }

    pub struct ConfigResource {
        resource_name: String,
        resource_type: i8 [1..] = 16,
    }
}

//! Changes some of a resource's settings.

use super::AlterConfigsResourceResponse;
use crate::{message, request};

request!("IncrementalAlterConfigs", key 44, versions 0..=1, flexible from 1,
    IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse);

message! {
    pub struct IncrementalAlterConfigsRequest {
        resources: Vec<IncrementalAlterConfigsResource>,
        validate_only: bool,
    }

    pub struct IncrementalAlterConfigsResource {
        resource_type: i8,
        resource_name: String,
        configs: Vec<IncrementalAlterableConfig>,
    }

    pub struct IncrementalAlterableConfig {
        name: String,
        /// 0 sets, 1 deletes, 2 appends to a list and 3 subtracts from one.
        config_operation: i8,
        value: Option<String>,
    }
}

message! {
    pub struct IncrementalAlterConfigsResponse {
        throttle_time_ms: i32,
        responses: Vec<AlterConfigsResourceResponse>,
    }
}

//! Settings, and where each value comes from.

use crate::{ErrorCode, message, request};

request!("DescribeConfigs", key 32, versions 1..=4, flexible from 4,
    DescribeConfigsRequest => DescribeConfigsResponse);

/// The `resource_type` of a topic's settings.
pub const TOPIC_RESOURCE: i8 = 2;

message! {
    pub struct DescribeConfigsRequest {
        resources: Vec<DescribeConfigsResource>,
        include_synonyms: bool,
        include_documentation: bool [3..],
    }

    pub struct DescribeConfigsResource {
        resource_type: i8,
        resource_name: String,
        /// `None` asks for every setting.
        configuration_keys: Option<Vec<String>>,
    }
}

message! {
    pub struct DescribeConfigsResponse {
        throttle_time_ms: i32,
        results: Vec<DescribeConfigsResult>,
    }

    pub struct DescribeConfigsResult {
        error_code: ErrorCode,
        error_message: Option<String>,
        resource_type: i8,
        resource_name: String,
        configs: Vec<DescribeConfigsResourceResult>,
    }

    pub struct DescribeConfigsResourceResult {
        name: String,
        value: Option<String>,
        read_only: bool,
        config_source: i8 = -1,
        is_sensitive: bool,
        synonyms: Vec<DescribeConfigsSynonym>,
        config_type: i8 [3..],
        documentation: Option<String> [3..],
    }

    pub struct DescribeConfigsSynonym {
        name: String,
        value: Option<String>,
        source: i8,
    }
}

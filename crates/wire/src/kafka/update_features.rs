//! Changes the levels of features.

use crate::{ErrorCode, message, request};

request!("UpdateFeatures", key 57, versions 0..=2, flexible from 0,
    UpdateFeaturesRequest => UpdateFeaturesResponse);

message! {
    pub struct UpdateFeaturesRequest {
        timeout_ms: i32 = 60000,
        feature_updates: Vec<FeatureUpdateKey>,
        validate_only: bool [1..],
    }

    pub struct FeatureUpdateKey {
        feature: String,
        max_version_level: i16,
        allow_downgrade: bool [0..=0],
        upgrade_type: i8 [1..] = 1,
    }
}

message! {
    pub struct UpdateFeaturesResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        results: Vec<UpdatableFeatureResult> [0..=1],
    }

    pub struct UpdatableFeatureResult {
        feature: String,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}

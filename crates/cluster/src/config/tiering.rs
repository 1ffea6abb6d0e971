//! The settings of tiered storage.

use std::time::Duration;

use super::catalog::BUCKET_RATES;
use super::throttle::rate;
use super::values::Values;
use super::{BucketConfig, Layers, Surroundings, bucket};

#[derive(Clone, Debug, PartialEq)]
pub struct TieringConfig {
    pub bucket: BucketConfig,
    pub task_interval: Duration,
    pub upload_interval: Duration,
    pub point_retention_ms: i64,
    pub cache_bytes: usize,
}

impl TieringConfig {
    pub(super) fn read(
        values: Values,
        is_broker: bool,
        surroundings: &Surroundings,
    ) -> Result<Option<Self>, String> {
        // Even with tiering off, because DescribeConfigs shows the addresses.
        bucket::refuse_secrets_in_addresses(values)?;
        if !values.get::<bool>("remote.log.storage.system.enable") {
            return Ok(None);
        }
        let bucket = match BucketConfig::read(values, surroundings) {
            Ok(bucket) => bucket,
            Err(why) if is_broker => return Err(why),
            // A controller never calls the bucket, so it need not hold the keys.
            Err(_) => return Ok(None),
        };
        Ok(Some(Self {
            bucket,
            task_interval: values.duration("remote.log.manager.task.interval.ms"),
            upload_interval: values.duration("remote.storage.upload.interval.ms"),
            point_retention_ms: values.get("remote.storage.restore.point.retention.ms"),
            cache_bytes: values.get("remote.storage.cache.bytes"),
        }))
    }
}

/// Bytes a second for the whole broker. `None` means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BucketRates {
    pub copy: Option<u64>,
    pub fetch: Option<u64>,
}

pub fn bucket_rates(layers: &Layers) -> BucketRates {
    BucketRates { copy: rate(&BUCKET_RATES[0], layers), fetch: rate(&BUCKET_RATES[1], layers) }
}

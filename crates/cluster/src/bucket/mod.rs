//! The way to a bucket: S3, Google's and Azure's stores, or a folder.

mod cloud;
mod failure;
mod files;
mod folder;
mod limits;
mod stores;
#[cfg(test)]
mod tests;
mod transport;

use std::sync::Arc;

use wire::platform::{Bucket, Platform};

use crate::config::{BucketConfig, BucketPlace};

/// Asks nothing of the bucket, so it succeeds while the bucket is away.
///
/// The platform's network must be the plain one, without the TLS and SASL that nodes use among themselves.
pub fn open(platform: &Platform, config: &BucketConfig) -> Result<Arc<dyn Bucket>, String> {
    if let Some(bucket) = platform.host.bucket(&config.url) {
        return Ok(bucket);
    }
    Ok(match &config.place {
        BucketPlace::Folder(root) => Arc::new(folder::Folder::new(platform, root)),
        BucketPlace::Cloud { cloud, bucket, prefix } => {
            let store = stores::build(platform, config, *cloud, bucket)?;
            Arc::new(cloud::CloudBucket::new(platform, store, prefix))
        }
    })
}

//! Settings of tiered storage that a node reads once, at its start.

use super::Setting;
use crate::config::kind::Kind::{Bool, Long, Password, Text};

pub(in crate::config) const TIERING: &[Setting] = &[
    Setting::new("remote.log.storage.system.enable", Bool, "Lets topics keep their records in a bucket.")
        .default("false"),
    Setting::new(
        "remote.log.manager.task.interval.ms",
        Long(1),
        "How often a leader looks for records to copy to the bucket, or to delete from it.",
    )
    .default("30000"),
    Setting::new(
        "remote.storage.upload.interval.ms",
        Long(100),
        "How soon a tiered topic's newest records reach the bucket, and how often a restore point is written. \
         Not a Kafka setting.",
    )
    .default("60000"),
    Setting::new(
        "remote.storage.restore.point.retention.ms",
        Long(1),
        "How long restore points are kept. Not a Kafka setting.",
    )
    .default("604800000"),
    Setting::new(
        "remote.storage.cache.bytes",
        Long(16 << 20),
        "The memory for what a broker has read from the bucket. Not a Kafka setting.",
    )
    .default("134217728"),
    Setting::new(
        "remote.storage.request.timeout.ms",
        Long(100),
        "How long one call to the bucket may take, plus a second for each MiB. Not a Kafka setting.",
    )
    .default("30000"),
];

/// Where a bucket is, and how to log in. A mirror that reads a bucket has the same settings.
pub(in crate::config) const BUCKET: &[Setting] = &[
    Setting::new(
        "remote.storage.url",
        Text,
        "The bucket and a prefix: `s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX`, `az://CONTAINER/PREFIX`, or \
         `file:///FOLDER` for a folder that every broker sees. Not a Kafka setting.",
    ),
    Setting::new(
        "remote.storage.endpoint",
        Text,
        "The store's `https://` or `http://` address, if it is not the cloud's own. Not a Kafka setting.",
    ),
    Setting::new(
        "remote.storage.region",
        Text,
        "The region of an `s3://` bucket; `us-east-1` if not set. Not a Kafka setting.",
    ),
    Setting::new(
        "remote.storage.access.key.id",
        Password,
        "The access key's id for `s3://`, or the storage account for `az://`. Not a Kafka setting.",
    ),
    Setting::new(
        "remote.storage.secret.access.key",
        Password,
        "The secret key for `s3://`, or the account's key for `az://`. Not a Kafka setting.",
    ),
    Setting::new(
        "remote.storage.session.token",
        Password,
        "The token that comes with temporary keys for `s3://`. Not a Kafka setting.",
    ),
    Setting::new(
        "remote.storage.service.account.key",
        Password,
        "A service account's key for `gs://`, as JSON text. Not a Kafka setting.",
    ),
    Setting::new(
        "remote.storage.use.instance.role",
        Bool,
        "Logs in with the role of the machine or pod, instead of keys. Not a Kafka setting.",
    )
    .default("false"),
    Setting::new(
        "remote.storage.truststore.location",
        Text,
        "A PEM file of the certificates to trust for the store, instead of the system's. Not a Kafka setting.",
    ),
];

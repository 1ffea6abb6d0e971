//! The rules for turning a topic's tiering on and off.

use std::sync::Arc;

use cluster::config::{self, Settings, TopicConfig};
use cluster::metadata::{Broker, Topic, is_internal};
use wire::{ApiError, ErrorCode};

use super::Draft;

/// The topic's `tiered_since`, once it has these `settings`. A new topic has none so far.
pub(super) fn tiered_since(draft: &Draft, topic: &Topic, settings: &Settings) -> Result<u64, ApiError> {
    let (image, invalid) = (draft.image(), |why: String| Err(ErrorCode::INVALID_CONFIG.because(why)));
    let name = &topic.name;
    match (topic.tiered_since, config::is_on(settings, "remote.storage.enable")) {
        (0, false) => Ok(0),
        (0, true) if is_internal(name) => {
            invalid(format!("{name} cannot be tiered; restore points cover its contents"))
        }
        (0, true) => {
            image.require_format(2)?;
            let inherits_compaction = |broker: &Arc<Broker>| {
                TopicConfig::resolve(&image.layers(settings, Some(broker.id), &broker.defaults)).compacted
            };
            if !config::is_compacted(settings) && image.brokers.values().any(inherits_compaction) {
                return invalid(format!(
                    "a tiered topic does not inherit compaction; give topic {name} its own cleanup.policy"
                ));
            }
            let has_bucket = |defaults| config::is_on(defaults, "remote.log.storage.system.enable");
            match image.brokers.values().find(|broker| !has_bucket(&broker.defaults)) {
                None => Ok(draft.version()),
                Some(broker) => invalid(format!(
                    "remote.storage.enable needs a bucket, and broker {} has none; set \
                     remote.log.storage.system.enable and remote.storage.url on every broker",
                    broker.id
                )),
            }
        }
        (_, false) if config::is_on(settings, "remote.log.delete.on.disable") => Ok(0),
        (_, false) => invalid(format!(
            "without remote.storage.enable, topic {name} loses the records that are only in the bucket; add \
             remote.log.delete.on.disable=true to accept that, or set remote.log.copy.disable=true to stop only the uploads"
        )),
        (_, true) if config::is_compacted(settings) && !config::is_compacted(&topic.settings) => {
            invalid(format!(
                "topic {name} cannot become compacted while it is tiered, since compaction does not reach the bucket"
            ))
        }
        (since, true) => Ok(since),
    }
}

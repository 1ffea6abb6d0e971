//! The cluster's state: the records that change it, and the immutable image that they build.

mod image;
mod names;
mod partition;
mod records;

pub use image::Image;
pub use names::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, check_topic_name, is_internal};
pub use partition::{Election, Health, Partition, Reassignment};
pub use records::{Batch, Broker, BrokerState, Cluster, FORMAT, Record, Topic};

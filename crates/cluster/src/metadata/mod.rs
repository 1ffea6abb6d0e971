//! The cluster's state: the records that change it, and the immutable image that they build.

mod access;
mod deleted;
mod durability;
mod history;
mod image;
mod impairment;
mod lineage;
mod mirror;
mod names;
mod partition;
mod records;

pub use access::{Access, AccessItem, AccessRecord, Asker};
pub use deleted::Deleted;
pub use durability::Durability;
pub use history::{Event, History, Loss};
pub use image::Image;
pub use impairment::Impairment;
pub use lineage::{Lineage, Stretch};
pub use mirror::{Mirror, MirrorState, TopicSource};
pub use names::{
    CATALOG_PARTITIONS, CATALOG_TOPIC, OFFSETS_TOPIC, SHARE_STATE_TOPIC, TRANSACTIONS_TOPIC,
    check_topic_name, is_internal,
};
pub use partition::{Election, Health, Partition, Reassignment, Spread};
pub use records::{
    Batch, Broker, BrokerState, Cluster, Deletion, FORMAT, MaintenanceState, OLDEST_FORMAT, PIECE_BYTES,
    Record, Recovery, Topic,
};

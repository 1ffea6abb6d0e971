//! A broker's side of the controller: finding it, following its metadata, registering, heartbeats.

mod controllers;
mod metadata;
mod producer_ids;
mod session;

pub use controllers::{Controllers, Line};
pub use metadata::{MetadataError, follow_metadata};
pub use producer_ids::ProducerIds;
pub use session::{Pulse, register, send_heartbeats};

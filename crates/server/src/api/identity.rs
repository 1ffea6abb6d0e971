//! What a broker and a controller both tell a caller about themselves.

use std::collections::BTreeSet;
use std::sync::Arc;

use cluster::metadata::Image;
use wire::NodeId;
use wire::platform::Address;

use super::Broker;

pub trait Identified: Send + Sync {
    fn node(&self) -> NodeId;

    fn image(&self) -> Arc<Image>;

    /// Only a broker has clients, which it counts and throttles.
    fn as_broker(&self) -> Option<&Broker> {
        None
    }

    /// False while the image is only what the node remembers from before its start.
    fn is_current(&self) -> bool {
        true
    }

    /// The addresses of the voters, if this node is a controller.
    fn voters(&self) -> BTreeSet<Address> {
        BTreeSet::new()
    }
}

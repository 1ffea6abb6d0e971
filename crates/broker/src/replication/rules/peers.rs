//! What a broker knows of the other brokers, for all its partitions at once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use wire::{BrokerEpoch, NodeId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Peer {
    pub epoch: BrokerEpoch,
    /// Neither down nor stopping.
    pub is_active: bool,
    /// The controller has found it slow or silent.
    pub is_impaired: bool,
    /// It stays out of the ISRs that can spare it.
    pub is_left_out: bool,
    pub rack: Option<String>,
    /// The shortest round trip to its present process.
    pub distance: Option<Duration>,
    /// When the peer last fetched from this broker.
    pub fetched_at: Option<Instant>,
    /// When the peer last answered this broker's fetch.
    pub answered_at: Option<Instant>,
    /// When such an answer last held records.
    pub copied_at: Option<Instant>,
    /// When the connection for those fetches broke, if no new one could be made.
    pub lost_at: Option<Instant>,
    /// If the broker is down: the last time at which clients could still have been counting on it.
    pub needed_at: Option<Instant>,
}

/// All brokers, including this broker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Peers(BTreeMap<NodeId, Peer>);

static UNKNOWN: Peer = Peer {
    epoch: BrokerEpoch(0),
    is_active: false,
    is_impaired: false,
    is_left_out: false,
    rack: None,
    distance: None,
    copied_at: None,
    fetched_at: None,
    answered_at: None,
    lost_at: None,
    needed_at: None,
};

impl Peers {
    pub fn get(&self, id: NodeId) -> &Peer {
        self.0.get(&id).unwrap_or(&UNKNOWN)
    }

    pub fn lost(&self, is_recent: impl Fn(Instant) -> bool) -> impl Iterator<Item = NodeId> {
        self.0.iter().filter(move |(_, it)| it.lost_at.is_some_and(&is_recent)).map(|(&id, _)| id)
    }

    pub fn knows(&self, id: NodeId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn enter(&mut self, id: NodeId) -> &mut Peer {
        self.0.entry(id).or_default()
    }
}

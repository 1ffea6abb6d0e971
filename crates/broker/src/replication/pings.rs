//! Pings the other brokers, and complains of those that answer late or not at all.
//!
//! A ping is an ApiVersions request, which the other broker's workers answer. So it sees stuck workers, which a
//! heartbeat does not. It is sent from the control thread, so that this broker's own load does not make it late.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cluster::client::{CallError, Connection};
use cluster::evidence::{self, Punctuality, Trouble};
use tokio::time::{sleep, sleep_until};
use wire::NodeId;
use wire::kafka::ApiVersionsRequest;
use wire::peer::Symptom;
use wire::platform::{self, Task};

use super::Replicas;
use super::shared::Shared;

/// A broker that has not answered for this many stall limits is stuck, even if it sends heartbeats.
const STUCK: u32 = 5;
/// A leader that has sent records within this many stall limits is pinged at the full rate.
const BUSY: u32 = 10;

/// Keeps one task for each process of another broker, from the moment that it is first up.
pub async fn run(replicas: &Replicas) -> ! {
    let shared = &replicas.shared;
    let mut images = replicas.images();
    let mut tasks = BTreeMap::new();
    let rules = shared.config.stall;
    loop {
        let image = images.borrow_and_update().clone();
        let is_on = image.cluster.format >= 2 && (rules.leaves_out_slow || rules.replaces_silent);
        tasks.retain(|&(id, epoch), _| image.epoch_of(id) == Some(epoch));
        for broker in image
            .brokers
            .values()
            .filter(|broker| is_on && image.is_active(broker.id) && broker.id != shared.config.node_id)
        {
            let start =
                || Task::spawn_on(&shared.platform.control, Pinger::new(shared.clone(), broker.id).run());
            tasks.entry((broker.id, broker.epoch)).or_insert_with(start);
        }
        images.changed().await.expect("the replicas outlive their tasks");
    }
}

struct Pinger {
    shared: Arc<Shared>,
    peer: NodeId,
    connection: Option<Connection>,
    punctuality: Punctuality,
}

impl Pinger {
    fn new(shared: Arc<Shared>, peer: NodeId) -> Self {
        shared.update_peer(peer, |peer| peer.distance = None);
        Self { shared, peer, connection: None, punctuality: Punctuality::default() }
    }

    async fn run(mut self) {
        loop {
            if self.shared.peers.load().get(self.peer).is_active {
                self.ping().await;
            }
            self.rest().await;
        }
    }

    async fn ping(&mut self) {
        let Self { shared, peer, connection, punctuality } = self;
        let (complaints, rules) = (&shared.complaints, shared.config.stall);
        let complain = |wait: Duration| {
            let lasting = |limit| (wait >= limit).then_some(Trouble { is_lasting: true, wait });
            complaints.set(*peer, Symptom::Silent, lasting(rules.limit));
            complaints.set(*peer, Symptom::Stuck, lasting(rules.limit * STUCK));
        };
        let exchange = async {
            while exchange(shared, *peer, connection).await.is_err() {
                if !shared.peers.load().get(*peer).is_active {
                    return false;
                }
                sleep(rules.step()).await;
            }
            true
        };
        let on_wait =
            |waited: Duration| complain(waited.saturating_sub(punctuality.distance.unwrap_or(Duration::MAX)));
        let (is_answered, timed) = evidence::time(exchange, rules.step(), on_wait).await;
        complain(Duration::ZERO);
        if is_answered {
            punctuality.record(timed);
            complaints.set(*peer, Symptom::Late, punctuality.lateness(rules.limit));
            if shared.peers.load().get(*peer).distance != punctuality.distance {
                shared.update_peer(*peer, |peer| peer.distance = punctuality.distance);
            }
        }
    }

    /// Waits until the next ping is due. An idle broker's fetches and answers show that it is alive, so it is pinged
    /// only once those are overdue.
    async fn rest(&mut self) {
        let config = &self.shared.config;
        let limit = config.stall.limit;
        let pinged_at = platform::now();
        let is_suspect = !self.punctuality.is_calibrated() || self.punctuality.lateness(limit).is_some();
        loop {
            let now = platform::now();
            let due_at = {
                let peers = self.shared.peers.load();
                let peer = peers.get(self.peer);
                let is_busy = peer.copied_at.is_some_and(|at| now < at + limit * BUSY);
                if is_suspect || is_busy || peer.is_impaired {
                    pinged_at + limit
                } else {
                    let heard_at =
                        peer.answered_at.max(peer.fetched_at).map_or(pinged_at, |at| at.max(pinged_at));
                    heard_at + config.replica_fetch_wait_max.max(limit) + limit / 4
                }
            };
            if due_at <= now {
                return;
            }
            sleep_until(due_at.into()).await;
        }
    }
}

async fn exchange(shared: &Shared, peer: NodeId, kept: &mut Option<Connection>) -> Result<(), CallError> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => shared.connect(peer).await?,
    };
    connection.call_at(0, &ApiVersionsRequest::default(), shared.config.session_timeout).await?;
    *kept = Some(connection);
    Ok(())
}

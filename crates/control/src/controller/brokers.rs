//! The broker lifecycle: registration, heartbeats, fencing, controlled shutdown and unregistration.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use cluster::metadata::{Broker, BrokerState, Event, Image, Record};
use wire::peer::{HeartbeatRequest, RegisterRequest, Wish};
use wire::{ApiError, BrokerEpoch, ErrorCode, NodeId};

use super::{Controller, Draft};

impl Controller {
    pub fn register(
        &mut self,
        draft: &mut Draft,
        request: &RegisterRequest,
        now: Instant,
    ) -> Result<BrokerEpoch, ApiError> {
        let id = request.node;
        let former = draft.image().brokers.get(&id).cloned();
        if let Some(same) = former.as_ref().filter(|it| it.incarnation == request.incarnation) {
            return Ok(same.epoch);
        }
        let is_heard = self.sessions.was_heard_within(id, self.freshness());
        check_registration(draft.image(), former.as_deref(), is_heard, request)?;
        // A broker epoch is the version of the batch that registers the broker. If this batch also removes
        // the broker, the removed process may already have been given the same epoch.
        if draft.records().contains(&Record::RemoveBroker(id)) {
            return Err(ErrorCode::STALE_BROKER_EPOCH.because("the broker is just being removed"));
        }
        let epoch = BrokerEpoch(draft.version().cast_signed());
        draft.write(Record::Broker(Arc::new(Broker {
            id,
            epoch,
            state: BrokerState::Fenced,
            incarnation: request.incarnation,
            directory: request.directory,
            rack: request.rack.clone(),
            listeners: request.listeners.clone(),
            peer_address: request.peer_address.clone(),
            defaults: request.defaults.clone(),
            format: request.format,
            release: request.release.clone(),
            ..Broker::default()
        })));
        Self::restarted(draft, id);
        self.adopt(draft, id, &request.found);
        let Some(former) = former else {
            let text = format!("broker {id} joined the cluster, at {}", request.peer_address);
            draft.explain(Event::of_node(Event::BROKER, id, text));
            self.grew_at = Some(now);
            self.grow_internal_topics(draft);
            return Ok(epoch);
        };

        let was_clean = request.clean_epoch == Some(former.epoch);
        let why =
            format!("broker {id} restarted after {} stop", if was_clean { "a clean" } else { "an unclean" });
        draft.explain(Event::of_node(Event::BROKER, id, why.clone()));
        let changed: BTreeSet<_> = request.changed.iter().collect();
        let depleted: BTreeSet<_> = request.depleted.iter().collect();
        let hosted = draft.image().partitions_on(id);
        for &partition in &hosted {
            self.change(draft, partition, &why, |next| {
                if depleted.contains(&partition) {
                    next.deplete(id);
                } else if !was_clean || changed.contains(&partition) {
                    next.distrust(id);
                }
            });
        }
        if former.defaults != request.defaults {
            self.apply_settings(draft, hosted);
        }
        Ok(epoch)
    }

    /// Refuses unless the broker is fenced and has no replicas, so every replica's broker stays registered.
    pub(super) fn unregister(&self, draft: &mut Draft, id: NodeId) -> Result<(), ApiError> {
        let image = draft.image();
        let broker = registered(image, id)?;
        let (deleted, hosted): (Vec<_>, Vec<_>) =
            image.partitions_on(id).into_iter().partition(|it| image.deleted.contains(it.topic));
        if !hosted.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST.because(format!(
                "broker {id} still has replicas ({} in all: {}); reassign them or delete their topics first",
                hosted.len(),
                image.names_of(&hosted),
            )));
        }
        if broker.state != BrokerState::Fenced {
            return Err(ErrorCode::INVALID_REQUEST.because(format!("broker {id} is running; stop it first")));
        }
        self.release_deleted(draft, id, deleted);
        draft.write(Record::RemoveBroker(id));
        let text = format!("broker {id} has left the cluster, because an operator removed it");
        draft.explain(Event::of_node(Event::BROKER, id, text));
        Ok(())
    }

    /// For each unfenced broker, the metadata version that it has applied and the time of its last heartbeat.
    pub fn followers(&mut self, image: &Image) -> Vec<(NodeId, u64, Instant)> {
        let running = image.brokers.values().filter(|it| it.state != BrokerState::Fenced);
        let progress = |broker: &Arc<Broker>| {
            let session = self.sessions.of(broker);
            Some((broker.id, session.version, session.heard_at?))
        };
        running.filter_map(progress).collect()
    }

    /// Records a heartbeat. Returns true if a broker's state may have to change, which needs a tick.
    pub fn heartbeat(
        &mut self,
        image: &Image,
        request: &HeartbeatRequest,
        now: Instant,
    ) -> Result<bool, ErrorCode> {
        if request.version > image.version {
            return Err(ErrorCode::NOT_CONTROLLER);
        }
        let broker = image.brokers.get(&request.node).filter(|it| it.epoch == request.epoch);
        let broker = broker.ok_or(ErrorCode::STALE_BROKER_EPOCH)?;
        self.sessions.heard(broker, request, now);
        let is_urgent = request.complaints.iter().any(|complaint| complaint.is_lasting);
        Ok(broker.state != BrokerState::Active || request.wish != Wish::Serve || is_urgent)
    }

    /// Records that the broker's port refused a connection that was attempted at `at`.
    pub fn refused(&mut self, image: &Image, broker: &Broker, at: Instant) {
        if image.epoch_of(broker.id) == Some(broker.epoch) {
            self.sessions.refused(broker, at);
        }
    }

    pub(super) fn update_brokers(&mut self, draft: &mut Draft, now: Instant) {
        let mut changed = Vec::new();
        for broker in draft.image().brokers.clone().values() {
            if let Some((state, why)) = self.next_state(draft.image(), broker, now) {
                draft.write(Record::Broker(Arc::new(Broker { state, ..Broker::clone(broker) })));
                let text = format!("broker {} is {state}: {why}", broker.id);
                draft.explain(Event::of_node(Event::BROKER, broker.id, text));
                changed.push((broker.id, state));
            }
        }
        // Update every broker's state before any election, so that no partition elects a broker that is
        // fenced in the same tick.
        for (id, state) in changed {
            for partition in draft.image().partitions_on(id) {
                self.change(draft, partition, &format!("broker {id} is {state}"), |_| ());
            }
        }
    }

    fn next_state(&mut self, image: &Image, broker: &Broker, now: Instant) -> Option<(BrokerState, String)> {
        use BrokerState::{Active, Fenced, Stopping};
        if let Some(why) = self.sessions.death(broker, now) {
            return (broker.state != Fenced).then_some((Fenced, why));
        }
        let session = self.sessions.of(broker);
        let knows_itself = session.version >= broker.epoch.0.cast_unsigned();
        let (state, why) = match (broker.state, session.wish?) {
            (Fenced, Wish::Serve)
                if knows_itself && self.sessions.was_heard_within(broker.id, self.freshness()) =>
            {
                (Active, "it sends heartbeats")
            }
            (Active, Wish::Stop) => (Stopping, "it was asked to"),
            (Active | Stopping, Wish::Rest) => (Fenced, "its disk hangs"),
            (Stopping, _) if self.has_drained(image, broker) => (Fenced, "it has stopped"),
            _ => return None,
        };
        Some((state, why.into()))
    }

    /// Whether a stopping broker has finished its handovers, and every active broker knows the new leaders.
    fn has_drained(&mut self, image: &Image, broker: &Broker) -> bool {
        let is_handing_over =
            image.partitions.values().any(|it| it.leader == Some(broker.id) && it.successor.is_some());
        let drained_at = &mut self.sessions.of(broker).drained_at;
        *drained_at = (!is_handing_over).then(|| drained_at.unwrap_or(image.version));
        let Some(version) = *drained_at else { return false };
        let mut active = image.brokers.values().filter(|it| it.state == BrokerState::Active);
        active.all(|other| self.sessions.of(other).version >= version)
    }
}

pub(super) fn registered(image: &Image, id: NodeId) -> Result<&Arc<Broker>, ApiError> {
    let unknown =
        || ErrorCode::BROKER_ID_NOT_REGISTERED.because(format!("broker {id} is not in the cluster"));
    image.brokers.get(&id).ok_or_else(unknown)
}

fn check_registration(
    image: &Image,
    former: Option<&Broker>,
    is_former_heard: bool,
    request: &RegisterRequest,
) -> Result<(), ApiError> {
    if request.format < image.cluster.format {
        return Err(ErrorCode::UNSUPPORTED_VERSION.because(format!(
            "the cluster uses format {}, and this release reads only up to {}; upgrade this node",
            image.cluster.format, request.format
        )));
    }
    if former.map(|it| it.epoch) != request.replaces {
        return Err(ErrorCode::STALE_BROKER_EPOCH.because("another registration came first"));
    }
    // The same directory id is no conflict: the new process holds the directory's lock, so the old
    // process is gone.
    match former.filter(|it| it.directory != request.directory && it.state != BrokerState::Fenced) {
        // A new controller restarts every session, so a dead broker can stay unfenced for a long time.
        // Without a recent heartbeat, ask for a retry instead of reporting a duplicate.
        Some(_) if !is_former_heard => {
            Err(ErrorCode::REQUEST_TIMED_OUT.because("the former process's session has yet to end"))
        }
        Some(rival) => Err(ErrorCode::DUPLICATE_BROKER_REGISTRATION.because(format!(
            "broker {} is already running at {}, from another directory; give each node its own node.id",
            rival.id, rival.peer_address
        ))),
        None => Ok(()),
    }
}

//! Broker sessions: what the controller has heard from each broker, and when.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cluster::metadata::Broker;
use wire::peer::{Complaint, HeartbeatRequest, Wish};
use wire::{BrokerEpoch, NodeId};

pub struct Sessions {
    timeout: Duration,
    /// When this controller began to receive heartbeats. A broker's silence is counted from no earlier.
    listening_since: Instant,
    now: Instant,
    /// The former controller's node, and how long it had been silent when this one took over.
    pub predecessor: Option<(NodeId, Duration)>,
    sessions: BTreeMap<NodeId, Session>,
}

#[derive(Default)]
pub struct Session {
    epoch: BrokerEpoch,
    pub heard_at: Option<Instant>,
    /// The broker's port has refused a connection since the last heartbeat.
    refused: bool,
    pub wish: Option<Wish>,
    has_asked_to_stop: bool,
    /// The metadata version that the broker has applied.
    pub version: u64,
    /// The version at which a stopping broker had nothing left to hand over.
    pub drained_at: Option<u64>,
    complaints: Vec<Complaint>,
    /// The last time at which something counted against the broker while it was impaired.
    pub troubled_at: Option<Instant>,
}

impl Sessions {
    pub fn new(timeout: Duration, now: Instant) -> Self {
        Self { timeout, listening_since: now, now, predecessor: None, sessions: BTreeMap::new() }
    }

    /// Advances the time. Ticks come many times per session timeout, so a long gap means that this process
    /// was paused. Every session then starts again, because heartbeats may have been missed.
    pub fn tick(&mut self, now: Instant) {
        if now - self.now > self.timeout / 2 {
            (self.listening_since, self.predecessor) = (now, None);
        }
        self.now = now;
    }

    pub fn forget_unless(&mut self, is_registered: impl Fn(NodeId) -> bool) {
        self.sessions.retain(|&id, _| is_registered(id));
    }

    pub fn of(&mut self, broker: &Broker) -> &mut Session {
        let session = self.sessions.entry(broker.id).or_default();
        if session.epoch != broker.epoch {
            *session = Session { epoch: broker.epoch, ..Session::default() };
        }
        session
    }

    pub fn get(&self, broker: &Broker) -> Option<&Session> {
        self.sessions.get(&broker.id).filter(|session| session.epoch == broker.epoch)
    }

    pub fn complaints_of(&self, broker: &Broker) -> &[Complaint] {
        self.get(broker).map_or(&[], |session| &session.complaints)
    }

    pub fn heard(&mut self, broker: &Broker, heartbeat: &HeartbeatRequest, now: Instant) {
        let session = self.of(broker);
        session.heard_at = Some(now);
        session.refused = false;
        session.complaints.clone_from(&heartbeat.complaints);
        session.version = session.version.max(heartbeat.version);
        // Heartbeats can arrive out of order. A broker never cancels its shutdown, so `Serve` after
        // `Stop` is stale.
        session.has_asked_to_stop |= heartbeat.wish == Wish::Stop;
        let is_stale = session.has_asked_to_stop && heartbeat.wish == Wish::Serve;
        session.wish = Some(if is_stale { Wish::Stop } else { heartbeat.wish });
    }

    /// A connection that was attempted at `at` was refused.
    pub fn refused(&mut self, broker: &Broker, at: Instant) {
        let session = self.of(broker);
        session.refused |= session.heard_at.is_none_or(|heard_at| heard_at < at);
    }

    /// Why the broker must be fenced, or `None` if its session is alive.
    pub fn death(&self, broker: &Broker, now: Instant) -> Option<String> {
        if self.get(broker).is_some_and(|session| session.refused) {
            return Some(format!("its port {} refuses connections", broker.peer_address));
        }
        let silence = self.silence(broker, now);
        (silence > self.timeout).then(|| format!("it sent no heartbeat for {} ms", silence.as_millis()))
    }

    pub fn silence(&self, broker: &Broker, now: Instant) -> Duration {
        let before = self.predecessor.filter(|(id, _)| *id == broker.id).map_or(Duration::ZERO, |it| it.1);
        match self.get(broker).and_then(|session| session.heard_at) {
            Some(at) => now - at.max(self.listening_since),
            None => now - self.listening_since + before,
        }
    }

    pub fn was_heard_within(&self, broker: NodeId, span: Duration) -> bool {
        let heard_at = self.sessions.get(&broker).filter(|it| !it.refused).and_then(|it| it.heard_at);
        heard_at.is_some_and(|at| self.now.saturating_duration_since(at) <= span)
    }
}

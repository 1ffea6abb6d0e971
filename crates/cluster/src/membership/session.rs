//! A broker's registration, and the heartbeats that keep it alive.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use wire::peer::{HeartbeatRequest, RegisterRequest, Symptom, Wish};
use wire::{BrokerEpoch, ErrorCode, NodeId, platform};

use super::Line;
use crate::config::NodeConfig;
use crate::evidence::{self, Complaints, Punctuality};
use crate::metadata::Image;

/// What the next heartbeat says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pulse {
    pub version: u64,
    pub wish: Wish,
}

/// Registers the broker, with retries. Fails with the controller's reason if retrying cannot help.
pub async fn register(
    line: &mut Line,
    config: &NodeConfig,
    mut request: RegisterRequest,
    images: &watch::Receiver<Image>,
) -> Result<BrokerEpoch, String> {
    let mut give_up_at = None;
    loop {
        request.replaces = images.borrow().epoch_of(request.node);
        let asked_at = platform::now();
        let response = line.ask(&request, config.session_timeout * 2).await;
        match response.error_code {
            ErrorCode::NONE => return Ok(response.epoch),
            ErrorCode::STALE_BROKER_EPOCH | ErrorCode::INVALID_VOTER_KEY | ErrorCode::REQUEST_TIMED_OUT => {}
            // After a disk is replaced, the duplicate is this node's previous process, whose session has
            // yet to expire. The time of asking counts, because this process may have been paused since.
            ErrorCode::DUPLICATE_BROKER_REGISTRATION
                if asked_at < *give_up_at.get_or_insert(platform::now() + config.session_timeout * 3) => {}
            _ => return Err(response.error_message),
        }
        sleep(config.heartbeat_interval / 4).await;
    }
}

/// Sends heartbeats, without touching any disk or partition. A change of `pulse` or of the complaints is sent at once.
pub async fn send_heartbeats(
    mut line: Line,
    (node, epoch): (NodeId, BrokerEpoch),
    interval: Duration,
    mut pulse: watch::Receiver<Pulse>,
    complaints: Arc<Complaints>,
) {
    let controllers = line.controllers.clone();
    let rules = complaints.config;
    let mut controller = None;
    let mut punctuality = Punctuality::default();
    loop {
        controllers.found().await;
        let sent_at = platform::now();
        let heartbeat = || {
            let Pulse { version, wish } = *pulse.borrow_and_update();
            HeartbeatRequest { node, epoch, version, wish, complaints: complaints.current() }
        };
        let overdue = rules.limit + punctuality.distance.unwrap_or_default();
        let on_wait = |waited| {
            if waited >= overdue {
                controllers.doubt();
            }
        };
        let call = line.try_ask::<HeartbeatRequest, _>(heartbeat, controllers.patience());
        // STALE_BROKER_EPOCH needs no handling here: the broker sees the newer registration in the metadata.
        let (Some(response), timed) = evidence::time(call, rules.step(), on_wait).await else { continue };

        if std::mem::replace(&mut controller, controllers.active()) != controller {
            punctuality = Punctuality::default();
        }
        punctuality.record(timed);
        if let Some(controller) = controller {
            complaints.set(controller, Symptom::SlowController, punctuality.lateness(rules.limit));
        }
        // The other brokers allow for the distance before they call this broker silent.
        let longest_silence = Some(Duration::from_millis(response.longest_silence_ms.into()))
            .filter(|silence| !silence.is_zero())
            .map(|silence| silence + punctuality.distance.unwrap_or_default() * 2);
        controllers.note_heartbeat(sent_at, response.version, longest_silence);
        tokio::select! {
            biased;
            Ok(()) = pulse.changed() => {}
            () = complaints.changed() => {}
            () = sleep(interval.min(Duration::from_millis(response.interval_ms.into()))) => {}
        }
    }
}

//! Finds the active controller, and carries requests to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use futures_util::future::select_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use wire::NodeId;
use wire::peer::{ControllerRequest, DENIED, ProbeRequest};
use wire::platform::{self, Address, Network};

use crate::client::{CallError, Link};

const RETRY: Duration = Duration::from_millis(20);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
/// The pause after being denied. The controller logs every denial, and only an operator can fix the cause.
const AFTER_REFUSAL: Duration = Duration::from_secs(2);

type Target = (NodeId, Address);

pub struct Controllers {
    network: Arc<dyn Network>,
    seeds: Vec<Address>,
    /// How long to wait for a response that needs no commit.
    patience: Duration,
    voters: Mutex<Vec<Target>>,
    /// Further voters that inactive controllers have named since `voters` was last updated.
    hearsay: Mutex<BTreeSet<Address>>,
    /// Why the last probe of each address failed.
    obstacles: Mutex<BTreeMap<Address, String>>,
    active: watch::Sender<Option<Target>>,
    /// How often the active controller has been given up.
    losses: AtomicU64,
    /// Starts a search, without giving up the controller that is known.
    is_in_doubt: Notify,
    /// The quorum generation that this broker knows. Controllers of an older generation are ignored.
    generation: AtomicU64,
    session: Duration,
    lease: ArcSwapOption<Lease>,
    /// The version of the newest metadata that has arrived. The replicas may not have acted on it yet.
    received_version: AtomicU64,
}

/// What the answers to heartbeats have told.
struct Lease {
    session_ends_at: Instant,
    /// From then on, the controller may replace this broker as a silent leader.
    ends_at: Instant,
    /// The controller's metadata version in the first answer since the lease last ran out.
    least_version: u64,
}

impl Controllers {
    pub fn new(network: Arc<dyn Network>, seeds: Vec<Address>, session_timeout: Duration) -> Self {
        let patience = (session_timeout / 2).min(Duration::from_secs(1));
        let (voters, hearsay) = (Mutex::default(), Mutex::default());
        Self {
            network,
            seeds,
            patience,
            voters,
            hearsay,
            obstacles: Mutex::default(),
            active: watch::Sender::default(),
            losses: 0.into(),
            generation: 0.into(),
            session: session_timeout,
            lease: ArcSwapOption::empty(),
            received_version: 0.into(),
            is_in_doubt: Notify::new(),
        }
    }

    pub fn patience(&self) -> Duration {
        self.patience
    }

    pub fn active(&self) -> Option<NodeId> {
        self.active.borrow().as_ref().map(|(node, _)| *node)
    }

    /// `longest_silence` is set if the controller replaces a silent leader before its session ends.
    pub(super) fn note_heartbeat(&self, sent_at: Instant, version: u64, longest_silence: Option<Duration>) {
        let running = self.lease.load_full().filter(|lease| platform::now() < lease.ends_at);
        self.lease.store(Some(Arc::new(Lease {
            session_ends_at: sent_at + self.session,
            ends_at: sent_at + longest_silence.unwrap_or(self.session).min(self.session),
            least_version: running.map_or(version, |lease| lease.least_version),
        })));
    }

    pub(super) fn note_metadata(&self, version: u64) {
        self.received_version.store(version, Ordering::Relaxed);
    }

    /// Whether the broker's session is alive, and the metadata of that version shows what became of the broker while it
    /// was last out of touch.
    pub fn is_in_touch(&self, version: u64) -> bool {
        let lease = self.lease.load();
        lease
            .as_ref()
            .is_some_and(|lease| platform::now() < lease.session_ends_at && version >= lease.least_version)
    }

    /// Whether the broker may have lost a leadership that the metadata of that version still shows.
    pub fn may_have_deposed(&self, version: u64) -> bool {
        let lease = self.lease.load();
        version < self.received_version.load(Ordering::Relaxed)
            || lease
                .as_ref()
                .is_none_or(|lease| platform::now() >= lease.ends_at || version < lease.least_version)
    }

    pub(super) async fn found(&self) {
        _ = self.active.subscribe().wait_for(Option::is_some).await;
    }

    /// The active controller is slow to answer, and may have been replaced.
    pub(super) fn doubt(&self) {
        self.is_in_doubt.notify_waiters();
    }

    fn give_up(&self, target: &Target) {
        self.active.send_if_modified(|active| {
            let was_active = active.take_if(|it| it == target).is_some();
            self.losses.fetch_add(was_active.into(), Ordering::Relaxed);
            was_active
        });
    }

    /// Returns once no controller has been active for `span`.
    pub async fn absent_for(&self, span: Duration) {
        let mut active = self.active.subscribe();
        loop {
            _ = active.wait_for(Option::is_none).await;
            if timeout(span, active.wait_for(Option::is_some)).await.is_err() {
                return;
            }
        }
    }

    pub fn voters(&self) -> Vec<Target> {
        self.voters.lock().clone()
    }

    pub(super) fn demand_generation(&self, generation: u64) {
        self.generation.store(generation, Ordering::Relaxed);
    }

    pub(super) fn learn(&self, voters: Vec<Target>) {
        if !voters.is_empty() {
            *self.voters.lock() = voters;
            self.hearsay.lock().clear();
        }
    }

    /// Searches for the active controller whenever it is unknown or in doubt.
    pub async fn locate(&self) -> ! {
        let mut active = self.active.subscribe();
        loop {
            tokio::select! {
                biased;
                _ = active.wait_for(Option::is_none) => {}
                () = self.is_in_doubt.notified() => {}
            }
            let known = self.known_addresses();
            let probes =
                select_all(known.iter().map(|address| Box::pin(self.await_activity(address, &known))));
            match timeout(COMPLAINT_INTERVAL, probes).await {
                Ok((found, ..)) => {
                    self.obstacles.lock().clear();
                    if found.is_some() {
                        self.active.send_replace(found);
                    }
                }
                Err(_) => tracing::warn!("{}", self.why_absent()),
            }
        }
    }

    fn why_absent(&self) -> String {
        let obstacles = self.obstacles.lock();
        if let Some((address, _)) = obstacles.iter().find(|(_, why)| *why == DENIED) {
            return format!("at the controller {address} {DENIED}");
        }
        let tried = Vec::from_iter(self.known_addresses().iter().map(Address::to_string)).join(", ");
        let failures =
            String::from_iter(obstacles.iter().map(|(address, why)| format!("; at {address} {why}")));
        format!("no controller is active at {tried}; most of them must be running{failures}")
    }

    fn known_addresses(&self) -> BTreeSet<Address> {
        let voters = self.voters().into_iter().map(|(_, address)| address);
        voters.chain(self.seeds.iter().cloned()).chain(self.hearsay.lock().clone()).collect()
    }

    /// Probes one controller until it is active. Returns `None` if it names unknown voters, so that the
    /// caller probes those too.
    async fn await_activity(&self, address: &Address, known: &BTreeSet<Address>) -> Option<Target> {
        let mut link = Link::new(self.network.clone(), address.clone());
        // The first probe does not wait, so that the other voters are learned at once.
        let mut request = ProbeRequest::waiting(Duration::ZERO);
        loop {
            let answer = link.call(&request, self.patience * 2).await;
            let earlier = match &answer {
                Ok(answer) if answer.is_denied => {
                    self.obstacles.lock().insert(address.clone(), DENIED.into())
                }
                Ok(_) => self.obstacles.lock().remove(address),
                Err(error) => self.obstacles.lock().insert(address.clone(), error.to_string()),
            };
            match answer {
                Ok(answer) if answer.is_denied => {
                    if earlier.is_none_or(|it| it != DENIED) {
                        tracing::error!("at the controller {address} {DENIED}");
                    }
                    sleep(AFTER_REFUSAL).await;
                }
                Err(CallError::Denied(_)) => sleep(AFTER_REFUSAL).await,
                Ok(answer) if answer.generation < self.generation.load(Ordering::Relaxed) => {
                    sleep(RETRY).await
                }
                Ok(answer) if answer.is_active => return Some((answer.node, address.clone())),
                Ok(answer) if answer.voters.iter().any(|(_, it)| !known.contains(it)) => {
                    match self.voters().is_empty() {
                        true => self.learn(answer.voters),
                        false => self.hearsay.lock().extend(answer.voters.into_iter().map(|(_, it)| it)),
                    }
                    return None;
                }
                Ok(_) => request = ProbeRequest::waiting(self.patience),
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    pub fn line(self: &Arc<Self>) -> Line {
        Line { controllers: self.clone(), link: None, is_vital: false }
    }

    /// A line for requests that a broker cannot do without. Any failure on this line starts a search for
    /// another controller.
    pub fn vital_line(self: &Arc<Self>) -> Line {
        Line { is_vital: true, ..self.line() }
    }
}

/// One connection to whichever controller is active.
pub struct Line {
    pub(super) controllers: Arc<Controllers>,
    link: Option<Link>,
    is_vital: bool,
}

impl Line {
    /// Repeats the request until an active controller answers, so it may take effect twice.
    pub async fn ask<R: ControllerRequest>(&mut self, request: &R, limit: Duration) -> R::Response {
        loop {
            if let Some(response) = self.try_ask::<R, _>(|| request, limit).await {
                return response;
            }
        }
    }

    /// Waits for an active controller, and sends one request. The request is built after the wait, so that it
    /// is up to date.
    pub(super) async fn try_ask<R: ControllerRequest, B: std::borrow::Borrow<R> + Send>(
        &mut self,
        request: impl FnOnce() -> B,
        limit: Duration,
    ) -> Option<R::Response> {
        let controllers = &self.controllers;
        let mut active = controllers.active.subscribe();
        let target = active.wait_for(Option::is_some).await.ok()?.clone()?;
        let kept = self.link.take().filter(|link| *link.address() == target.1);
        let link = self
            .link
            .insert(kept.unwrap_or_else(|| Link::new(controllers.network.clone(), target.1.clone())));
        let (request, losses) = (request(), controllers.losses.load(Ordering::Relaxed));
        // A controller that has lost power and come back leaves a waiting request unanswered, and its connection open.
        let may_have_restarted = || self.is_vital && controllers.losses.load(Ordering::Relaxed) != losses;
        let is_replaced =
            |it: &Option<Target>| it.as_ref().is_some_and(|it| *it != target || may_have_restarted());
        let answer = tokio::select! {
            biased;
            answer = link.call(request.borrow(), limit) => answer,
            _ = active.wait_for(is_replaced) => return None,
        };
        // A failure on a line that is not vital may affect only that connection. Forgetting the controller
        // would interrupt the heartbeats.
        let is_lost = match answer {
            Ok(answer) if !R::is_not_controller(&answer) => return Some(answer),
            Ok(_) | Err(CallError::Refused) => true,
            Err(_) => self.is_vital,
        };
        if is_lost {
            controllers.give_up(&target);
        }
        sleep(if is_lost { RETRY / 4 } else { RETRY }).await;
        None
    }
}

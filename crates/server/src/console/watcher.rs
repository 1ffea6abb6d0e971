//! Keeps the console's picture of a cluster through failures. The watcher asks every broker, and believes the
//! broker with the newest metadata.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::client::Cluster;
use cluster::metadata::{Event, Image, Record};
use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::timeout;
use wire::inspect::{Observation, SummaryRequest, SummaryResponse};
use wire::platform::{self, Address, Platform};
use wire::{ApiError, NodeId, Request};

use super::rates::Rates;
use super::refusals::Refusals;
use crate::diagnostics::{self, ClusterSnapshot, Verdict};

/// A picture this recent is reused, so that many viewers cost no more than one.
const FRESH: Duration = Duration::from_millis(40);
/// How often the quorum is described again, since it can change while the metadata does not.
const QUORUM_INTERVAL: Duration = Duration::from_secs(3);
/// How often all brokers are asked what keeps them from taking writes.
const OBSERVATION_INTERVAL: Duration = Duration::from_millis(500);
const LIMIT: Duration = Duration::from_millis(1500);
/// The timeout for a broker that is not active. A broker that is only cut off from other nodes answers at
/// once.
const LIMIT_WHEN_DOWN: Duration = Duration::from_millis(200);

pub struct Watcher {
    pub(super) platform: Platform,
    seeds: Vec<Address>,
    /// Whether to ask the brokers that the seeds list, as well as the seeds.
    roams: bool,
    /// For questions that take a client of the whole cluster.
    pub(super) cluster: Cluster,
    latest: Mutex<Arc<Picture>>,
}

#[derive(Clone, Default)]
pub struct Picture {
    pub time_ms: i64,
    /// The metadata and the quorum. The last snapshot is kept while no broker answers.
    pub snapshot: Arc<ClusterSnapshot>,
    observation: Arc<Observation>,
    /// An image that holds only the history of events.
    pub events: Image,
    /// The brokers that have just answered.
    pub brokers: BTreeMap<NodeId, Contact>,
    /// Why the brokers that were reached would not answer.
    pub refusal: Option<ApiError>,
    pub(super) rates: Arc<Rates>,
    pub(super) refused_groups: Refusals,
    /// Topics whose settings the user may not see.
    pub(super) refused_settings: Refusals,
    named: Vec<(NodeId, Address)>,
    taken_at: Option<Instant>,
    snapshot_at: Option<Instant>,
    observed_at: Option<Instant>,
}

#[derive(Clone)]
pub struct Contact {
    pub summary: SummaryResponse,
    pub address: Address,
    /// A client that talks to this broker only.
    line: Arc<Cluster>,
}

impl Watcher {
    pub fn of_these(platform: &Platform, brokers: Vec<Address>) -> Self {
        let cluster = Cluster::new(platform.network.clone(), brokers.clone(), Duration::ZERO);
        Self { platform: platform.clone(), seeds: brokers, roams: false, cluster, latest: Mutex::default() }
    }

    pub fn starting_at(platform: &Platform, seed: Address) -> Self {
        Self { roams: true, ..Self::of_these(platform, vec![seed]) }
    }

    pub fn has_seen_the_cluster(&self) -> bool {
        self.latest.try_lock().is_ok_and(|it| it.snapshot.image.version > 0)
    }

    pub async fn look(&self) -> Arc<Picture> {
        let mut latest = self.latest.lock().await;
        if latest.taken_at.is_none_or(|at| platform::now() > at + FRESH) {
            let mut picture = Picture::clone(&latest);
            let knew_nobody = picture.named.is_empty();
            self.ask_for_summaries(&mut picture).await;
            if knew_nobody && self.roams {
                self.ask_for_summaries(&mut picture).await;
            }
            if let Some(rates) =
                picture.rates.next(picture.brokers.values().map(|it| &it.summary), platform::now())
            {
                picture.rates = Arc::new(rates);
            }
            picture.observe().await;
            picture.catch_up().await;
            picture.taken_at = Some(platform::now());
            *latest = Arc::new(picture);
        }
        latest.clone()
    }

    async fn ask_for_summaries(&self, picture: &mut Picture) {
        let mut addresses = self.seeds.clone();
        addresses.extend(picture.named.iter().filter(|_| self.roams).map(|(_, it)| it.clone()));
        addresses.sort();
        addresses.dedup();
        let answers = join_all(addresses.into_iter().map(|it| self.contact(picture, it))).await;
        let (refused, answered): (Vec<_>, Vec<_>) =
            answers.into_iter().flatten().partition(|it| it.summary.error_code.is_error());
        picture.refusal = refused.first().map(|it| {
            it.summary.error_code.because("the console needs an ACL that allows Describe on the cluster")
        });
        picture.brokers = answered.into_iter().map(|it| (it.summary.answered_by, it)).collect();
        picture.time_ms = self.platform.host.wall_clock_ms();
        if let Some(best) = picture.best() {
            picture.named = best.summary.brokers.clone();
        }
    }

    async fn contact(&self, picture: &Picture, address: Address) -> Option<Contact> {
        let known = picture.brokers.values().find(|it| it.address == address).map(|it| it.line.clone());
        let line = known.unwrap_or_else(|| Arc::new(self.client(vec![address.clone()])));
        let is_down = |(id, it): &(NodeId, Address)| *it == address && !picture.snapshot.image.is_active(*id);
        let limit = if picture.named.iter().any(is_down) { LIMIT_WHEN_DOWN } else { LIMIT };
        let summary = timeout(limit, line.call_any(&SummaryRequest::default())).await.ok()?.ok()?;
        Some(Contact { summary, address, line })
    }

    pub fn client(&self, bootstrap: Vec<Address>) -> Cluster {
        Cluster::new(self.platform.network.clone(), bootstrap, Duration::ZERO)
    }
}

impl Picture {
    /// The broker with the newest metadata. On a tie, a broker that knows an active controller wins.
    pub fn best(&self) -> Option<&Contact> {
        self.brokers.values().max_by_key(|it| (it.summary.version, it.summary.active_controller.is_some()))
    }

    pub fn active_controller(&self) -> Option<NodeId> {
        self.best()?.summary.active_controller
    }

    /// `None` if that broker does not answer.
    pub async fn ask<R: Request>(&self, broker: NodeId, request: &R) -> Option<R::Response> {
        timeout(LIMIT * 2, self.brokers.get(&broker)?.line.call_any(request)).await.ok()?.ok()
    }

    /// The answers of the brokers that answer.
    pub async fn ask_all<R: Request>(&self, request: &R) -> Vec<(NodeId, R::Response)> {
        let answers = join_all(Vec::from_iter(self.brokers.keys().map(|&id| self.ask(id, request)))).await;
        self.brokers.keys().zip(answers).filter_map(|(&id, answer)| Some((id, answer?))).collect()
    }

    /// Asks the broker with the newest metadata.
    pub async fn ask_best<R: Request>(&self, request: &R) -> Option<R::Response> {
        self.best()?.line.call_any(request).await.ok()
    }

    pub fn verdict(&self) -> Verdict<'_> {
        Verdict { image: &self.snapshot.image, observation: &self.observation }
    }

    /// An observation that cannot be renewed is not trusted.
    async fn observe(&mut self) {
        let best = self.best().map(|contact| contact.summary.answered_by);
        if best.is_some() && self.observed_at.is_some_and(|at| platform::now() < at + OBSERVATION_INTERVAL) {
            return;
        }
        let summary = async { self.ask(best?, &SummaryRequest { wants_observation: true }).await }.await;
        self.observed_at = summary.as_ref().map(|_| platform::now());
        self.observation = Arc::new(summary.map(|it| it.observation).unwrap_or_else(|| {
            let unanswered = self.snapshot.image.brokers.keys().copied().collect();
            Observation { lacks_controller: true, unanswered, ..Observation::default() }
        }));
    }

    async fn catch_up(&mut self) {
        let Some(Contact { summary, line, .. }) = self.best().cloned() else { return };
        let (known, has_controller) = (self.snapshot.image.version, summary.active_controller.is_some());
        let is_due = self.snapshot_at.is_none_or(|at| platform::now() > at + QUORUM_INTERVAL);
        if (summary.version > known || has_controller && is_due)
            && let Ok(snapshot) = ClusterSnapshot::outline(&line).await
        {
            let generation = |it: &ClusterSnapshot| (it.image.cluster.origin, it.image.cluster.generation);
            if generation(&snapshot) != generation(&self.snapshot) {
                self.events = Image::default();
            }
            (self.snapshot, self.snapshot_at) = (Arc::new(snapshot), Some(platform::now()));
        }
        if self.snapshot.image.version > self.events.version
            && let Ok(mut news) = diagnostics::events(&line, self.events.version, Duration::ZERO).await
        {
            if self.events.version > 0 && news.history.after(0).iter().any(|it| it.kind == Event::SECURITY) {
                // This user's rights may have changed, so the history is fetched again.
                (self.events, self.refused_groups, self.refused_settings) = Default::default();
                let Ok(all) = diagnostics::events(&line, 0, Duration::ZERO).await else { return };
                news = all;
            }
            news.history.after(0).into_iter().for_each(|it| self.events.apply(Record::Event(it.clone())));
            self.events.version = news.version;
        }
    }
}

//! What `http.listener` serves: probes, metrics and the console.

mod client_metrics;
mod cluster_metrics;
mod entry;
mod group_metrics;
mod lags;
mod mirror_metrics;
mod readiness;
mod replica_metrics;
mod roles;
mod share_metrics;
mod tiering_metrics;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use cluster::config::NodeConfig;
use cluster::metrics::{Histogram, Labels, Scrape};
use futures_util::future::BoxFuture;
pub use roles::{Roles, Serving};
use tokio::sync::Mutex;
use wire::platform::{self, Connection, Platform, Task, Watchdog};

use super::{NodeError, Security};
use crate::console::{Console, guard};
use crate::http::{self, Request, Response, Site, StatusCode};

const LARGE_SCRAPE: usize = 256 << 10;
const LONGEST_SHARING: Duration = Duration::from_secs(10);

pub struct Monitor {
    platform: Platform,
    config: NodeConfig,
    roles: Arc<Roles>,
    security: Arc<Security>,
    /// Whether the metrics name topics and groups.
    is_detailed: bool,
    console: Console,
    /// The host names by which a browser may address this node.
    names: Vec<String>,
    syncs: Arc<Histogram>,
    /// Scrapes run one at a time, because their memory grows with the partitions. A large result is shared
    /// until the given time, so that callers who never read cannot each hold a copy.
    scraping: Mutex<Option<(Bytes, Instant)>>,
}

impl Monitor {
    /// Does nothing unless `http.listener` is set.
    pub async fn start(
        platform: &Platform,
        config: &NodeConfig,
        security: &Arc<Security>,
        roles: &Arc<Roles>,
        watchdog: &Watchdog,
    ) -> Result<Option<Task>, NodeError> {
        let Some(http) = &config.http else { return Ok(None) };
        let listener = platform.network.listen(&http.bind).await;
        let listener =
            listener.map_err(|error| NodeError::ListenHttp { address: http.bind.clone(), error })?;
        let listeners =
            config.listeners.iter().flat_map(|it| [it.advertised.host.clone(), it.bind.host.clone()]);
        let own = [platform.host.name(), http.bind.host.clone()];
        let monitor = Self {
            security: security.clone(),
            is_detailed: http.detailed_metrics.unwrap_or(!entry::is_secured(config)),
            console: Console::new(entry::of(platform, config, http, security), http.shows_records),
            names: listeners.chain(own).chain(http.allowed_hosts.clone()).collect(),
            platform: platform.clone(),
            config: config.clone(),
            roles: roles.clone(),
            syncs: Arc::default(),
            scraping: Mutex::default(),
        };
        let syncs = monitor.syncs.clone();
        watchdog.time_syncs(move |took| syncs.record(took));
        Ok(Some(Task::spawn(http::serve(listener, Arc::new(monitor)))))
    }

    async fn metrics(&self) -> Bytes {
        let mut kept = self.scraping.lock().await;
        if let Some((text, _)) = kept.as_ref().filter(|(_, until)| platform::now() < *until) {
            return text.clone();
        }
        let text = Bytes::from(self.scrape().await);
        let until = platform::now() + Duration::from_micros(text.len() as u64).min(LONGEST_SHARING);
        *kept = (text.len() > LARGE_SCRAPE).then(|| (text.clone(), until));
        text
    }

    async fn scrape(&self) -> String {
        let (mut scrape, none) = (Scrape::default(), Labels::default());
        let quorum = self.ask_quorum().await;
        let NodeConfig { node_id, rack, .. } = &self.config;
        let about = Labels::of([
            ("node", node_id),
            ("rack", &rack.as_deref().unwrap_or("")),
            ("release", &self.config.release),
        ]);
        scrape.gauge("highwater_node_info", "Always 1. The labels say who this node is.", &about, 1);
        scrape.gauge(
            "highwater_ready",
            "1 if /readyz says so.",
            &none,
            self.readiness(quorum.as_ref()).is_ok(),
        );
        scrape.histogram("highwater_disk_sync_seconds", "How long each sync of a file took.", &self.syncs);
        self.add_machine(&mut scrape).await;
        if let Some(driver) = self.roles.driver.get() {
            cluster_metrics::add(&mut scrape, driver, quorum.as_ref(), self.is_detailed);
        }
        if let Some(serving) = self.roles.serving.get() {
            replica_metrics::add(&mut scrape, serving, *node_id, self.is_detailed).await;
            client_metrics::add(&mut scrape, serving);
            mirror_metrics::add(&mut scrape, serving).await;
            tiering_metrics::add(&mut scrape, serving);
            share_metrics::add(&mut scrape, serving, self.is_detailed).await;
            if self.is_detailed {
                group_metrics::add(&mut scrape, serving).await;
            }
        }
        scrape.into_text()
    }

    async fn add_machine(&self, scrape: &mut Scrape) {
        let NodeConfig { log_dirs, metadata_dir, .. } = &self.config;
        for dir in log_dirs.iter().chain(Some(metadata_dir).filter(|it| !log_dirs.contains(it))) {
            let Ok(space) = self.platform.disk.space(dir).await else { continue };
            let labels = &Labels::of([("dir", &dir.display())]);
            scrape.gauge("highwater_disk_size_bytes", "The size of its file system.", labels, space.total);
            scrape.gauge("highwater_disk_available_bytes", "The room that is left.", labels, space.available);
        }
        for (listener, certificate) in self.security.certificates() {
            let (name, labels) =
                ("highwater_certificate_expiry_timestamp_seconds", Labels::of([("listener", &listener)]));
            scrape.gauge(name, "When the certificate in use expires.", &labels, certificate.not_after);
        }
        if let Some(usage) = self.platform.host.usage() {
            let none = &Labels::default();
            scrape.counter("process_cpu_seconds_total", "User and system time.", none, usage.cpu_seconds);
            scrape.gauge("process_resident_memory_bytes", "Memory in use.", none, usage.resident_bytes);
            scrape.gauge("process_open_fds", "Open files and sockets.", none, usage.open_files);
            scrape.gauge("process_max_fds", "The limit on open files.", none, usage.max_files);
        }
    }
}

impl Site for Monitor {
    fn secure(&self, connection: Connection) -> BoxFuture<'_, io::Result<Connection>> {
        Box::pin(async move {
            match &self.security.http {
                Some(tls) => Ok(tls.accept(connection).await?.0),
                None => Ok(connection),
            }
        })
    }

    fn answer(&self, request: Request) -> BoxFuture<'_, Response> {
        Box::pin(async move {
            match request.route() {
                ("GET", "/healthz") => Response::text(StatusCode::OK, "alive"),
                ("GET", "/readyz") => match self.readiness(self.ask_quorum().await.as_ref()) {
                    Ok(()) => Response::text(StatusCode::OK, "ready"),
                    Err(why) => Response::text(StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}")),
                },
                ("GET", "/metrics") => {
                    Response::new(StatusCode::OK, Scrape::CONTENT_TYPE, self.metrics().await)
                }
                _ => match guard::check(&request, &self.names) {
                    Ok(()) => self.console.answer(request).await,
                    Err(refusal) => Response::text(StatusCode::FORBIDDEN, refusal),
                },
            }
        })
    }
}

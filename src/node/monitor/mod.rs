//! What `http.listener` serves: probes, metrics and the console.

mod cluster_metrics;
mod group_metrics;
mod readiness;
mod replica_metrics;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, watch};

use super::NodeError;
use crate::api::Broker;
use crate::config::NodeConfig;
use crate::console::http::{self, Request, Response, Site, StatusCode};
use crate::console::{Console, Entry, Watcher, guard};
use crate::controller::Driver;
use crate::membership::Controllers;
use crate::metadata::RELEASE;
use crate::observe::{Histogram, Labels, Scrape};
use crate::platform::{Platform, Task, Watchdog};
use crate::replication::Replicas;

pub struct Monitor {
    platform: Platform,
    config: NodeConfig,
    roles: Arc<Roles>,
    console: Console,
    /// Those by which a browser may know this node.
    names: Vec<String>,
    syncs: Arc<Histogram>,
    /// A scrape's memory follows the number of partitions, so there is one at a time.
    scraping: Mutex<()>,
}

/// The monitor answers from the node's first moment, and learns of each role as that starts.
#[derive(Default)]
pub struct Roles {
    pub driver: OnceLock<Arc<Driver>>,
    pub serving: OnceLock<Serving>,
    pub is_stopping: AtomicBool,
}

/// A broker that accepts clients.
pub struct Serving {
    pub broker: Arc<Broker>,
    pub replicas: Arc<Replicas>,
    pub controllers: Arc<Controllers>,
    pub disk_hangs: watch::Receiver<bool>,
}

impl Monitor {
    /// Does nothing unless `http.listener` is set.
    pub async fn start(
        platform: &Platform,
        config: &NodeConfig,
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
            console: Console::new(entry(platform, config)),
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

    async fn metrics(&self) -> String {
        let (_alone, mut scrape, none) = (self.scraping.lock().await, Scrape::default(), Labels::default());
        let quorum = self.ask_quorum().await;
        let NodeConfig { node_id, rack, .. } = &self.config;
        let about =
            Labels::of([("node", node_id), ("rack", &rack.as_deref().unwrap_or("")), ("release", &RELEASE)]);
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
            cluster_metrics::add(&mut scrape, driver, quorum.as_ref());
        }
        if let Some(serving) = self.roles.serving.get() {
            replica_metrics::add(&mut scrape, serving, *node_id).await;
            group_metrics::add(&mut scrape, serving).await;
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
        if let Some(usage) = self.platform.host.usage() {
            let none = &Labels::default();
            scrape.counter("process_cpu_seconds_total", "User and system time.", none, usage.cpu_seconds);
            scrape.gauge("process_resident_memory_bytes", "Memory in use.", none, usage.resident_bytes);
            scrape.gauge("process_open_fds", "Open files and sockets.", none, usage.open_files);
            scrape.gauge("process_max_fds", "The limit on open files.", none, usage.max_files);
        }
    }
}

fn entry(platform: &Platform, config: &NodeConfig) -> Entry {
    // Of all its addresses, this is the one that is sure to work from inside the cluster.
    match config.listeners.iter().find(|it| !it.is_controller && it.name == config.inter_broker_listener) {
        Some(own) => Entry::Open(Arc::new(Watcher::starting_at(platform, own.advertised.clone()))),
        None => Entry::Closed("this node is only a controller; open the console on a broker"),
    }
}

impl Site for Monitor {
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

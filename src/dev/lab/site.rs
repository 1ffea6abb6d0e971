//! The console that `dev` serves, with the lab's controls. No node has these routes.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use server::console::{Console, Watcher, guard};
use server::http::{self, Request, Response, Site, StatusCode};
use wire::Uuid;
use wire::platform::{Task, os};

use super::bench::{Action, Lab, NodeState};
use super::samples::{NewRecord, NewTopic};
use crate::cli::options::topic_or_partition;
use crate::cli::{Context, Failure, Outcome, output};

pub const PATH: &str = "/api/lab";
const TOPICS_PATH: &str = "/api/lab/topics";
const RECORDS_PATH: &str = "/api/lab/records";
pub const TOKEN_HEADER: &str = "x-highwater-token";
const MAX_DELAY_MS: u32 = 60_000;

#[derive(Serialize, Deserialize)]
pub struct State {
    /// Every order needs this token. Other web pages cannot read it, and so cannot give orders.
    pub token: String,
    pub nodes: Vec<NodeState>,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub action: Action,
    pub targets: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Done {
    pub message: String,
    pub nodes: Vec<i32>,
}

struct LabSite {
    lab: Arc<Lab>,
    watcher: Arc<Watcher>,
    console: Console,
    token: String,
    is_quiet: bool,
}

pub async fn serve(lab: &Arc<Lab>, is_quiet: bool) -> Outcome<Task> {
    let (platform, address) = (os::platform(), &lab.plan.console);
    let listener = platform.network.listen(address).await;
    let listener =
        listener.context(format!("cannot serve the console on {address}; choose another --console-port"))?;
    let watcher = Arc::new(Watcher::of_these(&platform, lab.plan.peer_addresses()));
    let (token, console) = (Uuid::random(&*platform.host).to_string(), Console::of_lab(watcher.clone()));
    Ok(Task::spawn(http::serve(
        listener,
        Arc::new(LabSite { lab: lab.clone(), watcher, console, token, is_quiet }),
    )))
}

impl Site for LabSite {
    fn answer(&self, request: Request) -> BoxFuture<'_, Response> {
        Box::pin(async move {
            if let Err(refusal) = guard::check(&request, &[]) {
                return Response::text(StatusCode::FORBIDDEN, refusal);
            }
            match request.route() {
                ("GET", PATH) => {
                    Response::json(&State { token: self.token.clone(), nodes: self.lab.states() })
                }
                ("POST", _) if request.header(TOKEN_HEADER) != Some(&self.token) => {
                    Response::text(StatusCode::FORBIDDEN, "the order lacks this lab's token; reload the page")
                }
                ("POST", PATH) => respond(self.obey(&request.body).await),
                ("POST", TOPICS_PATH) => respond(self.create_topic(&request.body).await),
                ("POST", RECORDS_PATH) => respond(self.write_record(&request.body).await),
                // In the form of Prometheus's http_sd_configs.
                ("GET", "/targets") => Response::json(
                    &json!([{"targets": Vec::from_iter(self.lab.states().into_iter().map(|it| it.http))}]),
                ),
                _ => self.console.answer(request).await,
            }
        })
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Outcome<T> {
    serde_json::from_slice(body).map_err(|error| Failure::usage(format!("that is no order: {error}")))
}

fn respond(outcome: Outcome<Done>) -> Response {
    match outcome {
        Ok(done) => Response::json(&done),
        Err(failure) => Response::text(StatusCode::BAD_REQUEST, failure.into_message()),
    }
}

impl LabSite {
    async fn create_topic(&self, body: &[u8]) -> Outcome<Done> {
        let message = parse::<NewTopic>(body)?.create(&self.lab.plan).await?;
        Ok(Done { message, nodes: Vec::new() })
    }

    async fn write_record(&self, body: &[u8]) -> Outcome<Done> {
        let message = parse::<NewRecord>(body)?.write(&self.lab.plan).await?;
        Ok(Done { message, nodes: Vec::new() })
    }

    async fn obey(&self, body: &[u8]) -> Outcome<Done> {
        // A console that is first opened after the last broker has died must still know the nodes.
        if !self.watcher.has_seen_the_cluster() {
            self.watcher.look().await;
        }
        let Order { action, targets: names } = parse(body)?;
        if matches!(action, Action::Slow { delay_ms } | Action::SlowDisk { delay_ms } if delay_ms > MAX_DELAY_MS)
        {
            return Err(Failure::usage(
                "a delay can be a minute at most; to stop all traffic, isolate or freeze",
            ));
        }
        let mut targets = Vec::new();
        for name in &names {
            targets.extend(self.find(name).await?);
        }
        targets.sort();
        targets.dedup();
        if targets.is_empty() {
            return Err(Failure::usage("the order names no node"));
        }
        let (lab, nodes) =
            (self.lab.clone(), targets.iter().map(|&it| self.lab.plan.nodes[it].id.0).collect());
        // The action runs as its own task, so that a client that disconnects cannot leave it half done.
        let message = tokio::spawn(async move { lab.act(action, &targets).await })
            .await
            .map_err(Failure::refused)??;
        if !self.is_quiet {
            output::note(&message);
        }
        Ok(Done { message, nodes })
    }

    async fn find(&self, name: &str) -> Outcome<Vec<usize>> {
        let found = match (name.strip_prefix("rack:"), topic_or_partition(name)) {
            _ if name == "all" => self.lab.all(),
            (Some(rack), _) => self.lab.select(|it| it.rack.as_deref() == Some(rack)),
            (None, Ok((topic, Some(index)))) => {
                let picture = self.watcher.look().await;
                let leader = picture.snapshot.image.partition_named(&topic, index)?.1.leader;
                self.lab.with_ids(&[leader.ok_or_else(|| Failure::refused(format!("{name} has no leader")))?])
            }
            (None, _) => self.lab.select(|it| it.id.to_string() == name),
        };
        if found.is_empty() {
            return Err(Failure::refused(format!(
                "'{}' is nothing in this lab; name a node (2), a rack (rack:b), a partition's leader (orders:0) or \
                 all, and see `highwater lab status`",
                output::shown(name)
            )));
        }
        Ok(found)
    }
}

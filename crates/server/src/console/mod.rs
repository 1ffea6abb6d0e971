//! The web console: pages, and the JSON behind them. It is a client of the cluster, like the command line.

mod assets;
mod clients;
mod copies;
mod groups;
pub mod guard;
mod logins;
mod overview;
mod paging;
mod partitions;
mod queues;
mod rates;
mod records;
mod refusals;
mod reports;
mod topic;
mod watcher;

use std::sync::Arc;

pub use logins::{Logins, Way};
use paging::{Page, search};
use records::Records;
use serde_json::Value;
use tokio::sync::Semaphore;
pub use watcher::{Picture, Watcher};
use wire::{ApiError, ErrorCode};

use crate::http::{Request, Response, StatusCode};

/// An API request may visit every partition, so many viewers could otherwise occupy the node's threads.
const CONCURRENT_QUESTIONS: usize = 4;

pub struct Console {
    entry: Entry,
    has_lab: bool,
    questions: Semaphore,
    /// The bucket is listed for one viewer at a time.
    listings: Semaphore,
    surveys: Semaphore,
    /// Or why records are hidden.
    records: Result<Records, &'static str>,
}

pub enum Entry {
    Open(Arc<Watcher>),
    Login(Logins),
    /// Nobody may enter, for this reason.
    Closed(&'static str),
}

impl Console {
    /// `shows_records` is the setting `http.console.records`.
    pub fn new(entry: Entry, shows_records: Option<bool>) -> Self {
        let records = match (shows_records, &entry) {
            (Some(true), _) | (None, Entry::Login(_)) => Ok(Records::default()),
            (Some(false), _) => Err("records are hidden, because this node has http.console.records=false"),
            (None, _) => Err(
                "records are hidden, because this console has no login; to show them to everyone who can reach \
                 it, set http.console.records=true on this node",
            ),
        };
        Self {
            entry,
            has_lab: false,
            questions: Semaphore::new(CONCURRENT_QUESTIONS),
            listings: Semaphore::new(1),
            surveys: Semaphore::new(CONCURRENT_QUESTIONS),
            records,
        }
    }

    /// A console whose pages show the lab's controls. The caller serves the routes of those controls.
    pub fn of_lab(watcher: Arc<Watcher>) -> Self {
        Self { has_lab: true, ..Self::new(Entry::Open(watcher), Some(true)) }
    }

    /// The request must have passed `guard::check`.
    pub async fn answer(&self, request: Request) -> Response {
        let (watcher, user) = match (request.route(), &self.entry) {
            (("GET", path), _) if !path.starts_with("/api/") => return assets::get(path),
            (_, Entry::Closed(why)) => return Response::text(StatusCode::FORBIDDEN, why),
            (("GET", _), Entry::Open(watcher)) => (watcher.clone(), None),
            (("POST", "/api/login"), Entry::Login(logins)) => return logins.log_in(&request).await,
            (("POST", "/api/logout"), Entry::Login(logins)) => return logins.log_out(&request),
            (("GET", _), Entry::Login(logins)) => match logins.session_of(&request).await {
                Some(session) => (session.watcher, Some(session.user)),
                None => return Response::text(StatusCode::UNAUTHORIZED, "log in first"),
            },
            _ => return Response::text(StatusCode::METHOD_NOT_ALLOWED, "the console only reads"),
        };
        let picture = watcher.look().await;
        if let Some(refusal) = &picture.refusal {
            return Response::text(StatusCode::FORBIDDEN, refusal);
        }
        // Records, the bucket and a survey with a frozen broker can take seconds, which must not hold up the other pages.
        match (request.route().1, &self.records) {
            ("/api/records", Ok(records)) => {
                respond(records.page(&watcher.platform, &picture, &request).await)
            }
            ("/api/records", Err(why)) => Response::text(StatusCode::FORBIDDEN, why),
            ("/api/backups", _) => {
                let _turn = self.listings.acquire().await;
                respond(copies::backups(&picture, &request).await)
            }
            ("/api/clients", _) => {
                let _turn = self.surveys.acquire().await;
                respond(clients::list(&watcher, &request).await)
            }
            _ => self.answer_question(&watcher, &picture, user, &request).await,
        }
    }

    async fn answer_question(
        &self,
        watcher: &Watcher,
        picture: &Picture,
        user: Option<String>,
        request: &Request,
    ) -> Response {
        let _turn = self.questions.acquire().await;
        let invalid = |why: String| ErrorCode::INVALID_REQUEST.because(why);
        respond(match request.route().1 {
            "/api/overview" => Ok(overview::cluster(picture, self.has_lab, user)),
            "/api/topics" => Ok(overview::topics(picture, request)),
            "/api/topic" => topic::describe(picture, request).await,
            "/api/partitions" => Ok(partitions::list(picture, request).await),
            "/api/groups" => Ok(groups::list(picture, request).await),
            "/api/events" => Ok(reports::events(picture, request)),
            "/api/check" => reports::check(watcher, picture, request).await.map_err(invalid),
            "/api/mirrors" => Ok(copies::mirrors(picture, request).await),
            "/api/what-if" => reports::what_if(picture, request).map_err(invalid),
            _ => return Response::text(StatusCode::NOT_FOUND, "there is no such route"),
        })
    }
}

fn respond(answer: Result<Value, ApiError>) -> Response {
    let error = match answer {
        Ok(value) => return Response::json(&value),
        Err(error) => error,
    };
    let status = match error.code {
        ErrorCode::INVALID_REQUEST => StatusCode::BAD_REQUEST,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => StatusCode::NOT_FOUND,
        ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::CLUSTER_AUTHORIZATION_FAILED => {
            StatusCode::FORBIDDEN
        }
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    Response::text(status, error.message)
}

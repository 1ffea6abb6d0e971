//! The web console: pages, and the JSON behind them. It is a client of the cluster, like the command line.

mod assets;
mod groups;
pub mod guard;
mod logins;
mod overview;
mod paging;
mod partitions;
mod queues;
mod rates;
mod reports;
mod watcher;

use std::sync::Arc;

pub use logins::{Logins, Way};
use paging::{Page, search};
use tokio::sync::Semaphore;
pub use watcher::{Picture, Watcher};

use crate::http::{Request, Response, StatusCode};

/// An API request may visit every partition, so many viewers could otherwise occupy the node's threads.
const CONCURRENT_QUESTIONS: usize = 4;

pub struct Console {
    entry: Entry,
    has_lab: bool,
    questions: Semaphore,
}

pub enum Entry {
    Open(Arc<Watcher>),
    Login(Logins),
    /// Nobody may enter, for this reason.
    Closed(&'static str),
}

impl Console {
    pub fn new(entry: Entry) -> Self {
        Self { entry, has_lab: false, questions: Semaphore::new(CONCURRENT_QUESTIONS) }
    }

    /// A console whose pages show the lab's controls. The caller serves the routes of those controls.
    pub fn of_lab(watcher: Arc<Watcher>) -> Self {
        Self { has_lab: true, ..Self::new(Entry::Open(watcher)) }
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
        let _turn = self.questions.acquire().await;
        let answer = match request.route().1 {
            "/api/overview" => Ok(overview::cluster(&picture, self.has_lab, user)),
            "/api/topics" => Ok(overview::topics(&picture, &request)),
            "/api/partitions" => Ok(partitions::list(&picture, &request).await),
            "/api/groups" => Ok(groups::list(&picture, &request).await),
            "/api/events" => Ok(reports::events(&picture, &request)),
            "/api/check" => reports::check(&watcher, &picture).await,
            "/api/mirrors" => Ok(reports::mirrors(&picture).await),
            "/api/what-if" => reports::what_if(&picture, &request),
            _ => return Response::text(StatusCode::NOT_FOUND, "there is no such route"),
        };
        answer.map_or_else(|why| Response::text(StatusCode::BAD_REQUEST, why), |it| Response::json(&it))
    }
}

//! The console's logins. Each is a client of the cluster with its user's password, so that user's ACLs apply.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::client::{CallError, Connection, Secured};
use cluster::config::{ClientSecurity, Login, Mechanism, Secret, TlsSettings};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;
use wire::Uuid;
use wire::platform::{self, Address, Network, Platform};

use super::Watcher;
use crate::http::{Request, Response, StatusCode};

const MAX_SESSIONS: usize = 32;
/// Slows password guessing: each attempt costs a hash, and a failed attempt also the listener's delay.
const CONCURRENT_ATTEMPTS: usize = 2;
const ATTEMPT_LIMIT: Duration = Duration::from_secs(10);
const IDLE_LIMIT: Duration = Duration::from_secs(30 * 60);
const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// Open connections outlive a change of password, so a session's password is checked again this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);

/// A listener of this node that takes a password.
pub struct Way {
    pub address: Address,
    pub tls: Option<TlsSettings>,
    pub mechanism: Mechanism,
}

pub struct Logins {
    platform: Platform,
    ways: Vec<Way>,
    /// The cookie's name includes the port: browsers share cookies between ports, and a host may run several
    /// nodes.
    cookie: String,
    /// Keyed by a hash of the cookie, so that the time of a look-up reveals nothing.
    sessions: Mutex<BTreeMap<Vec<u8>, Session>>,
    attempts: Semaphore,
}

#[derive(Clone)]
pub struct Session {
    pub user: String,
    pub watcher: Arc<Watcher>,
    network: Arc<dyn Network>,
    address: Address,
    began_at: Instant,
    used_at: Instant,
    checked_at: Instant,
}

#[derive(Deserialize)]
struct Credentials {
    name: String,
    password: String,
}

fn key_of(token: &str) -> Vec<u8> {
    ring::digest::digest(&ring::digest::SHA256, token.as_bytes()).as_ref().into()
}

impl Logins {
    /// The ways are tried in order.
    pub fn new(platform: Platform, ways: Vec<Way>, port: u16) -> Self {
        let (cookie, attempts) = (format!("__Host-highwater-{port}"), Semaphore::new(CONCURRENT_ATTEMPTS));
        Self { platform, ways, cookie, sessions: Mutex::default(), attempts }
    }

    fn key_in(&self, request: &Request) -> Option<Vec<u8>> {
        let mut cookies = request.header("cookie")?.split(';').filter_map(|it| it.trim().split_once('='));
        cookies.find(|(name, _)| *name == self.cookie).map(|(_, token)| key_of(token))
    }

    fn with_token(&self, token: &str) -> Response {
        let cookie = format!("{}={token}; Path=/; Secure; HttpOnly; SameSite=Strict", self.cookie);
        Response::json(&json!({})).with_cookie(&cookie)
    }

    pub(super) async fn log_in(&self, request: &Request) -> Response {
        let Ok(credentials) = serde_json::from_slice::<Credentials>(&request.body) else {
            return Response::text(StatusCode::BAD_REQUEST, "send a name and a password, as JSON");
        };
        let (_turn, mut refusals) = (self.attempts.acquire().await, Vec::new());
        for way in &self.ways {
            match self.try_way(way, &credentials).await {
                Ok(session) => return self.with_token(&self.admit(session)),
                Err(why) if !refusals.contains(&why) => refusals.push(why),
                Err(_) => {}
            }
        }
        Response::text(StatusCode::UNAUTHORIZED, format!("The login failed: {}", refusals.join("; ")))
    }

    async fn try_way(&self, way: &Way, credentials: &Credentials) -> Result<Session, String> {
        let (user, password) = (credentials.name.clone(), Secret(credentials.password.clone()));
        let login = Some(Login::Password { mechanism: way.mechanism, user: user.clone(), password });
        let (raw, host) = (self.platform.network.clone(), self.platform.host.clone());
        let network = Arc::new(Secured::new(raw, host, ClientSecurity { tls: way.tls.clone(), login })?);
        Connection::open(&*network, &way.address, ATTEMPT_LIMIT).await.map_err(|it| it.to_string())?;
        let (platform, now) =
            (Platform { network: network.clone(), ..self.platform.clone() }, platform::now());
        let watcher = Arc::new(Watcher::starting_at(&platform, way.address.clone()));
        Ok(Session {
            user,
            watcher,
            network,
            address: way.address.clone(),
            began_at: now,
            used_at: now,
            checked_at: now,
        })
    }

    fn admit(&self, session: Session) -> String {
        let (token, mut sessions) = (Uuid::random(&*self.platform.host).to_string(), self.sessions.lock());
        if sessions.len() >= MAX_SESSIONS {
            // The user's own idlest session goes first, so that repeated logins do not evict other users.
            let idlest = sessions.iter().min_by_key(|(_, it)| (it.user != session.user, it.used_at));
            let key = idlest.map(|(key, _)| key.clone()).unwrap_or_default();
            sessions.remove(&key);
        }
        sessions.insert(key_of(&token), session);
        token
    }

    pub(super) fn log_out(&self, request: &Request) -> Response {
        self.key_in(request).and_then(|key| self.sessions.lock().remove(&key));
        self.with_token("; Max-Age=0")
    }

    pub(super) async fn session_of(&self, request: &Request) -> Option<Session> {
        let (key, now) = (self.key_in(request)?, platform::now());
        let session = {
            let mut sessions = self.sessions.lock();
            sessions.retain(|_, it| now < it.used_at + IDLE_LIMIT && now < it.began_at + LIFETIME);
            let session = sessions.get_mut(&key)?;
            session.used_at = now;
            session.clone()
        };
        if now >= session.checked_at + RECHECK_INTERVAL {
            if let Err(CallError::Denied(_)) =
                Connection::open(&*session.network, &session.address, ATTEMPT_LIMIT).await
            {
                self.sessions.lock().remove(&key);
                return None;
            }
            self.sessions.lock().get_mut(&key)?.checked_at = now;
        }
        Some(session)
    }
}

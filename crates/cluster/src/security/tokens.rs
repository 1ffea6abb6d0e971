//! Checks JSON Web Tokens against the keys that their issuer publishes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use wire::platform::{self, Host, Network};

use super::jwk::{Key, Signed, parse_keys};
use super::urls;
use crate::config::TokenRules;

/// The shortest interval between fetches for unknown keys. Anyone can send a token with an unknown key id,
/// and must not be able to flood the issuer.
const BETWEEN_FETCHES: Duration = Duration::from_secs(2);
const LONGEST_SESSION: Duration = Duration::from_secs(365 * 24 * 3600);

pub struct Validator {
    rules: TokenRules,
    host: Arc<dyn Host>,
    network: Arc<dyn Network>,
    keys: Mutex<Arc<Vec<Key>>>,
    /// When the keys were last fetched. The lock is held during a fetch.
    fetched_at: tokio::sync::Mutex<Option<Instant>>,
}

impl Validator {
    /// Fails if the keys are in a file that is invalid. Keys from a server are fetched later, so that a node
    /// can start while the issuer is down.
    pub fn new(rules: TokenRules, host: Arc<dyn Host>, network: Arc<dyn Network>) -> Result<Self, String> {
        let read = urls::read_file(&*host, &rules.keys_url).map(|read| read.and_then(|it| parse_keys(&it)));
        let keys = read.transpose().map_err(|why| unusable(&rules.keys_url, &why))?;
        Ok(Self {
            rules,
            host,
            network,
            keys: Arc::new(keys.unwrap_or_default()).into(),
            fetched_at: None.into(),
        })
    }

    /// Returns the user, and how long the token is still good. An error completes "the token ...".
    pub async fn check(&self, token: &str) -> Result<(String, Duration), String> {
        let token = Signed::parse(token)?;
        let is_known = self.keys.lock().iter().any(|key| token.names(key));
        self.refresh(is_known).await;
        let keys = self.keys.lock().clone();
        self.check_claims(&token.claims(&keys)?)
    }

    fn check_claims(&self, claims: &Value) -> Result<(String, Duration), String> {
        let TokenRules { issuer, audiences, name_claim, clock_skew, .. } = &self.rules;
        let (now, skew) = (self.host.wall_clock_ms() as f64 / 1000.0, clock_skew.as_secs_f64());
        let time = |claim: &str| {
            let seconds = |it: &Value| it.as_f64().ok_or(format!("has a claim {claim} that is not a number"));
            claims.get(claim).map(seconds).transpose()
        };
        let (from, left) = (time("nbf")?, time("exp")?.ok_or("has no expiry")? - now);
        let meant_for = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
        let is_for_us =
            audiences.is_empty() || audiences.iter().any(|ours| meant_for.iter().any(|it| it == ours));
        match claims[name_claim].as_str().filter(|it| !it.trim().is_empty()) {
            _ if !is_for_us => Err("is for another audience".into()),
            _ if issuer.as_deref().is_some_and(|it| claims["iss"] != it) => {
                Err("is from another issuer".into())
            }
            _ if left + skew <= 0.0 => Err("has expired".into()),
            _ if from.is_some_and(|from| from > now + skew) => Err("is not valid yet".into()),
            None => Err(format!("has no claim {name_claim}")),
            Some(user) => {
                let left = Duration::try_from_secs_f64(if left > 0.0 { left } else { left + skew });
                Ok((user.into(), left.unwrap_or(Duration::MAX).min(LONGEST_SESSION)))
            }
        }
    }

    /// Fetches the keys if they are due. A login with a known key does not wait for another login's fetch.
    async fn refresh(&self, is_known: bool) {
        let lock =
            if is_known { self.fetched_at.try_lock().ok() } else { Some(self.fetched_at.lock().await) };
        let Some(mut fetched_at) = lock else { return };
        let pause = if is_known { self.rules.keys_refresh } else { BETWEEN_FETCHES };
        if fetched_at.is_some_and(|at| platform::now() < at + pause) {
            return;
        }
        let url = &self.rules.keys_url;
        match urls::fetch(&self.host, &*self.network, url, None).await.and_then(|it| parse_keys(&it)) {
            Ok(keys) => *self.keys.lock() = Arc::new(keys),
            Err(why) => tracing::warn!("{}; the earlier ones stay in use", unusable(url, &why)),
        }
        *fetched_at = Some(platform::now());
    }
}

fn unusable(url: &str, why: &str) -> String {
    format!("cannot use the keys at {}: {why}", urls::without_secrets(url))
}

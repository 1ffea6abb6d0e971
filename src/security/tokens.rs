//! Checks JSON Web Tokens against the keys that their issuer publishes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Validation};
use parking_lot::Mutex;
use serde_json::Value;

use super::http;
use crate::config::TokenRules;
use crate::platform::{self, Host, Network};

/// Anyone can name an unknown key, and must not be able to flood the issuer by it.
const BETWEEN_FETCHES: Duration = Duration::from_secs(2);
const LONGEST_SESSION: Duration = Duration::from_secs(365 * 24 * 3600);

pub struct Validator {
    rules: TokenRules,
    host: Arc<dyn Host>,
    network: Arc<dyn Network>,
    keys: Mutex<Arc<Vec<Key>>>,
    /// When the keys were last asked for. It is held meanwhile.
    fetched_at: tokio::sync::Mutex<Option<Instant>>,
}

struct Key {
    id: Option<String>,
    key: DecodingKey,
}

impl Validator {
    /// A file must be sound now. An issuer that is down must not keep a node from starting.
    pub fn new(rules: TokenRules, host: Arc<dyn Host>, network: Arc<dyn Network>) -> Result<Self, String> {
        let read = http::read_file(&*host, &rules.keys_url).map(|read| read.and_then(|it| parse_keys(&it)));
        let keys =
            read.transpose().map_err(|why| format!("cannot use the keys at {}: {why}", rules.keys_url))?;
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
        let header = jsonwebtoken::decode_header(token).map_err(|_| "is not a signed JWT")?;
        let is_meant = |key: &&Key| header.kid.is_none() || key.id == header.kid;
        let is_known = self.keys.lock().iter().any(|it| is_meant(&it));
        self.refresh(is_known).await;

        // The library would read the system's clock, so times are checked below.
        let mut validation = Validation::new(header.alg);
        (validation.validate_exp, validation.validate_aud) = (false, !self.rules.audiences.is_empty());
        validation.set_required_spec_claims::<&str>(&[]);
        if validation.validate_aud {
            validation.set_audience(&self.rules.audiences);
            validation.required_spec_claims.insert("aud".into());
        }
        let keys = self.keys.lock().clone();
        let mut why = "is not signed by a key of the issuer";
        for key in keys.iter().filter(is_meant) {
            match jsonwebtoken::decode::<Value>(token, &key.key, &validation) {
                Ok(decoded) => return self.check_claims(&decoded.claims),
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::InvalidAudience | ErrorKind::MissingRequiredClaim(_)
                    ) =>
                {
                    why = "is for another audience";
                }
                Err(_) => {}
            }
        }
        Err(why.into())
    }

    fn check_claims(&self, claims: &Value) -> Result<(String, Duration), String> {
        let TokenRules { issuer, name_claim, clock_skew, .. } = &self.rules;
        let (now, skew) = (self.host.wall_clock_ms() as f64 / 1000.0, clock_skew.as_secs_f64());
        let left = claims["exp"].as_f64().ok_or("has no expiry")? - now;
        let user = claims[name_claim].as_str().filter(|it| !it.is_empty());
        match user {
            _ if issuer.as_deref().is_some_and(|it| claims["iss"] != it) => {
                Err("is from another issuer".into())
            }
            _ if left + skew <= 0.0 => Err("has expired".into()),
            _ if claims["nbf"].as_f64().is_some_and(|from| from > now + skew) => {
                Err("is not valid yet".into())
            }
            None => Err(format!("has no claim {name_claim}")),
            Some(user) => {
                let left = Duration::try_from_secs_f64(if left > 0.0 { left } else { left + skew });
                Ok((user.into(), left.unwrap_or(Duration::MAX).min(LONGEST_SESSION)))
            }
        }
    }

    /// A login whose key is known waits for nobody else's fetch.
    async fn refresh(&self, is_known: bool) {
        let lock =
            if is_known { self.fetched_at.try_lock().ok() } else { Some(self.fetched_at.lock().await) };
        let Some(mut fetched_at) = lock else { return };
        let pause = if is_known { self.rules.keys_refresh } else { BETWEEN_FETCHES };
        if fetched_at.is_some_and(|at| platform::now() < at + pause) {
            return;
        }
        let url = &self.rules.keys_url;
        match http::fetch(&self.host, &*self.network, url, None).await.and_then(|it| parse_keys(&it)) {
            Ok(keys) => *self.keys.lock() = Arc::new(keys),
            Err(why) => tracing::warn!("cannot use the keys at {url}: {why}; the earlier ones stay in use"),
        }
        *fetched_at = Some(platform::now());
    }
}

/// Skips the keys that are not for signatures, and those that anyone who reads them could sign with.
fn parse_keys(json: &[u8]) -> Result<Vec<Key>, String> {
    let set: Value = serde_json::from_slice(json).map_err(|_| "they are not JSON")?;
    let keys = set["keys"].as_array().into_iter().flatten().filter_map(|key| {
        let jwk: Jwk = serde_json::from_value(key.clone()).ok()?;
        let signs = jwk.common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature);
        let is_public = !matches!(jwk.algorithm, AlgorithmParameters::OctetKey(_));
        Some(Key {
            key: DecodingKey::from_jwk(&jwk).ok().filter(|_| signs && is_public)?,
            id: jwk.common.key_id,
        })
    });
    Some(Vec::from_iter(keys))
        .filter(|it| !it.is_empty())
        .ok_or("they hold no public key for signatures".into())
}

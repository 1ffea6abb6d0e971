//! Gets the token for a client's OAUTHBEARER login (KIP-768).

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use wire::platform::{self, Host, Network};

use super::urls::{self, Form};
use crate::config::TokenSource;

pub struct Bearer {
    source: TokenSource,
    kept: tokio::sync::Mutex<Option<(String, Instant)>>,
}

impl Bearer {
    pub fn new(source: TokenSource) -> Self {
        Self { source, kept: None.into() }
    }

    /// Reads the token from a file, or gets it by the client credentials grant. A token from an endpoint is
    /// cached for half of its lifetime.
    pub async fn token(&self, host: &Arc<dyn Host>, network: &dyn Network) -> Result<String, String> {
        let TokenSource { url, client_id, client_secret, scope } = &self.source;
        let failed = |why| format!("cannot get a token from {}: {why}", urls::without_secrets(url));
        if let Some(read) = urls::read_file(&**host, url) {
            return Ok(encoding_rs::UTF_8.decode(&read.map_err(failed)?).0.trim().into());
        }
        let mut kept = self.kept.lock().await;
        if let Some((token, _)) = kept.as_ref().filter(|(_, until)| platform::now() < *until) {
            return Ok(token.clone());
        }
        let scope = scope.as_ref().map(|it| format!("&scope={}", form_encoded(it))).unwrap_or_default();
        let form = Form {
            authorization: format!("Basic {}", STANDARD.encode(format!("{client_id}:{}", client_secret.0))),
            body: format!("grant_type=client_credentials{scope}"),
        };
        let answer = urls::fetch(host, network, url, Some(form)).await.map_err(failed)?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        let token =
            answer["access_token"].as_str().ok_or_else(|| failed("its answer has no access_token".into()))?;
        let half = Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(60).min(24 * 3600)) / 2;
        Ok(kept.insert((token.into(), platform::now() + half)).0.clone())
    }
}

fn form_encoded(text: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}

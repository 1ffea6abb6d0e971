//! Signs tokens, as an identity provider does.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

pub struct Issuer {
    id: &'static str,
    key: Ed25519KeyPair,
}

impl Issuer {
    /// The key follows from its id.
    pub fn new(id: &'static str) -> Self {
        Self { id, key: Ed25519KeyPair::from_seed_unchecked(format!("{id:32}").as_bytes()).unwrap() }
    }

    pub fn keys(&self) -> String {
        json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": self.id, "x": BASE64.encode(self.key.public_key())}]}).to_string()
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_bytes(claims.to_string().as_bytes())
    }

    pub fn sign_bytes(&self, claims: &[u8]) -> String {
        self.sign_under(&json!({"alg": "EdDSA", "kid": self.id}), claims)
    }

    pub fn sign_under(&self, header: &Value, claims: &[u8]) -> String {
        let signed = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims));
        format!("{signed}.{}", BASE64.encode(self.key.sign(signed.as_bytes())))
    }
}

//! An issuer's public keys (RFC 7517), and the signatures of tokens (RFC 7515).

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use ring::signature::{self as algorithms, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use serde::Deserialize;
use serde_json::Value;

/// Accepts padding, which the RFC forbids but some issuers add.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &URL_SAFE,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub struct Key {
    id: Option<String>,
    /// The only algorithm that the key may be used with, if the issuer names an algorithm.
    algorithm: Option<String>,
    public: Public,
}

enum Public {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    /// An elliptic-curve key, with the name of its curve's only algorithm.
    Curve(&'static str, UnparsedPublicKey<Vec<u8>>),
}

impl Key {
    /// `None` for a key that is unsupported, is not for signatures, or is symmetric: anyone who read a
    /// symmetric key could sign tokens.
    fn parse(jwk: &Value) -> Option<Self> {
        let text = |name: &str| jwk[name].as_str();
        let verifies = jwk["key_ops"].as_array().is_none_or(|it| it.contains(&"verify".into()));
        let encrypts = text("alg").is_some_and(|it| it.starts_with("RSA") || it.starts_with("ECDH"));
        if !verifies || encrypts || text("use").is_some_and(|it| it != "sig") {
            return None;
        }
        let bytes = |name: &str| BASE64.decode(text(name)?).ok();
        // Java writes a sign byte before a number, and drops the zeros before a coordinate.
        let number = |name: &str| Some(Vec::from_iter(bytes(name)?.into_iter().skip_while(|it| *it == 0)));
        let point = |size: usize| {
            let coordinate = |name| {
                let digits = number(name)?;
                Some([vec![0; size.checked_sub(digits.len())?], digits].concat())
            };
            Some([vec![4], coordinate("x")?, coordinate("y")?].concat())
        };
        let curve = |name, algorithm: &'static dyn VerificationAlgorithm, point| {
            Public::Curve(name, UnparsedPublicKey::new(algorithm, point))
        };
        let public = match (text("kty")?, text("crv")) {
            ("RSA", _) => Public::Rsa(RsaPublicKeyComponents { n: number("n")?, e: number("e")? }),
            ("EC", Some("P-256")) => curve("ES256", &algorithms::ECDSA_P256_SHA256_FIXED, point(32)?),
            ("EC", Some("P-384")) => curve("ES384", &algorithms::ECDSA_P384_SHA384_FIXED, point(48)?),
            ("OKP", Some("Ed25519")) => curve("EdDSA", &algorithms::ED25519, bytes("x")?),
            _ => return None,
        };
        Some(Self { id: text("kid").map(String::from), algorithm: text("alg").map(String::from), public })
    }

    fn has_signed(&self, token: &Signed) -> bool {
        let (algorithm, message) = (token.header.alg.as_str(), token.message.as_bytes());
        match &self.public {
            _ if self.algorithm.as_ref().is_some_and(|it| it != algorithm) => false,
            Public::Curve(name, key) => *name == algorithm && key.verify(message, &token.signature).is_ok(),
            Public::Rsa(key) => {
                let padding = match algorithm {
                    "RS256" => &algorithms::RSA_PKCS1_2048_8192_SHA256,
                    "RS384" => &algorithms::RSA_PKCS1_2048_8192_SHA384,
                    "RS512" => &algorithms::RSA_PKCS1_2048_8192_SHA512,
                    "PS256" => &algorithms::RSA_PSS_2048_8192_SHA256,
                    "PS384" => &algorithms::RSA_PSS_2048_8192_SHA384,
                    "PS512" => &algorithms::RSA_PSS_2048_8192_SHA512,
                    _ => return false,
                };
                key.verify(padding, message, &token.signature).is_ok()
            }
        }
    }
}

pub fn parse_keys(json: &[u8]) -> Result<Vec<Key>, String> {
    let (json, ..) = encoding_rs::UTF_8.decode(json);
    let set: Value = serde_json::from_str(&json).map_err(|_| "they are not JSON")?;
    let keys = Vec::from_iter(set["keys"].as_array().into_iter().flatten().filter_map(Key::parse));
    Some(keys)
        .filter(|it| !it.is_empty())
        .ok_or("they hold no public key for signatures by RSA, P-256, P-384 or Ed25519".into())
}

/// A token whose signature is yet to be checked. An error completes "the token ...".
pub struct Signed<'a> {
    header: Header,
    payload: Vec<u8>,
    message: &'a str,
    signature: Vec<u8>,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<Value>,
}

impl<'a> Signed<'a> {
    pub fn parse(token: &'a str) -> Result<Self, &'static str> {
        let split = || {
            let (message, signature) = token.rsplit_once('.')?;
            let (header, payload) = message.split_once('.')?;
            let [header, payload, signature] = [header, payload, signature].map(|it| BASE64.decode(it).ok());
            let header: Header = serde_json::from_slice(&header?).ok()?;
            Some(Self { header, payload: payload?, message, signature: signature? })
        };
        let token = split().filter(|it| !it.signature.is_empty()).ok_or("is not a signed JWT")?;
        match token.header.alg.as_str() {
            _ if token.header.crit.is_some() => Err("needs an extension (crit) that is not supported"),
            "ES512" => Err("is signed with ES512, which is not supported"),
            _ => Ok(token),
        }
    }

    pub fn names(&self, key: &Key) -> bool {
        self.header.kid.is_none() || key.id == self.header.kid
    }

    pub fn claims(&self, keys: &[Key]) -> Result<Value, &'static str> {
        if !keys.iter().any(|key| self.names(key) && key.has_signed(self)) {
            return Err("is not signed by a key of the issuer");
        }
        serde_json::from_slice(&self.payload).map_err(|_| "has claims that are not JSON")
    }
}

#[cfg(test)]
mod tests {
    use ring::rand::SystemRandom;
    use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as P256, EcdsaKeyPair, KeyPair};
    use serde_json::json;

    use super::*;

    /// Says whether the issuer's token passes, once its key has been given these fields.
    fn passes(fields: Value) -> bool {
        let random = SystemRandom::new();
        let pair = EcdsaKeyPair::generate_pkcs8(&P256, &random).unwrap();
        let pair = EcdsaKeyPair::from_pkcs8(&P256, pair.as_ref(), &random).unwrap();
        let message = [r#"{"alg":"ES256"}"#, "{}"].map(|it| BASE64.encode(it)).join(".");
        let token = format!("{message}.{}", BASE64.encode(pair.sign(&random, message.as_bytes()).unwrap()));
        let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
        let mut key = json!({"kty": "EC", "crv": "P-256", "x": BASE64.encode([&[0], x].concat()), "y": BASE64.encode(y)});
        key.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let keys = parse_keys(format!("\u{feff}{}", json!({"keys": [key]})).as_bytes());
        keys.is_ok_and(|keys| Signed::parse(&token).unwrap().claims(&keys).is_ok())
    }

    #[test]
    fn only_a_key_that_is_meant_for_these_signatures_counts() {
        assert!(passes(json!({})) && passes(json!({"use": "sig", "key_ops": ["verify"], "alg": "ES256"})));
        for fields in [
            json!({"use": "enc"}),
            json!({"key_ops": ["encrypt"]}),
            json!({"alg": "ECDH-ES"}),
            json!({"alg": "ES384"}),
        ] {
            assert!(!passes(fields.clone()), "{fields}");
        }
    }

    #[test]
    fn a_modulus_loses_the_sign_byte_that_java_writes() {
        let key = Key::parse(&json!({"kty": "RSA", "n": BASE64.encode([0, 200, 1]), "e": "AQAB"})).unwrap();
        assert!(matches!(key.public, Public::Rsa(it) if it.n == [200, 1]));
    }
}

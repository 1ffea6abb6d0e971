//! Logins and keys: a client's messages in each SASL mechanism, a server's SCRAM challenge, tokens, an issuer's keys and
//! HTTP answers, certificates, and key stores in PEM, PKCS#12 and JKS.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cluster::config::{Mechanism, SaslSettings, Secret, Settings, TlsSettings, TokenRules, TokenSource};
use cluster::metadata::Image;
use cluster::security::sasl::{Authenticator, Step};
use cluster::security::tls::{Acceptor, Certificate, Pem};
use cluster::security::{Bearer, scram};
use serde_json::json;
use wire::access::Scram;
use wire::platform::Host;

use crate::rig::issuer::Issuer;
use crate::rig::machine::{FixedHost, NOW};
use crate::rig::network::MemoryNetwork;
use crate::rig::{Target, choose, chosen, join, parts, runtime};

const ISSUER_PORT: u16 = 8080;
const KEYS: &str = r#"{"keys": [{"kty": "RSA", "n": "AKs", "e": "AQAB", "use": "sig", "key_ops": ["verify"]},
    {"kty": "EC", "crv": "P-256", "alg": "ES256", "x": "AQ", "y": "Ag"}, {"kty": "EC", "crv": "P-384", "x": "AQ", "y": ""}]}"#;

macro_rules! stores {
    ($($name:literal),*) => { [$(&include_bytes!(concat!("../../fixtures/keys/", $name))[..]),*] };
}

fn authenticator(keys: &[u8]) -> Result<Authenticator, String> {
    let rules = TokenRules {
        keys_url: "file:keys".into(),
        keys_refresh: Duration::from_secs(3600),
        audiences: vec!["highwater".into()],
        issuer: Some("shop".into()),
        name_claim: "sub".into(),
        clock_skew: Duration::from_secs(30),
    };
    let users = [("bob".into(), Secret("pencil".into()))].into();
    let settings = SaslSettings { users, tokens: Some(rules), session_limit: None };
    let mechanisms = Mechanism::ALL.map(|it| (it, settings.clone())).into();
    Authenticator::new(
        mechanisms,
        Arc::new(Repeating(FixedHost::with_file(keys))),
        Arc::<MemoryNetwork>::default(),
    )
}

/// Its nonce is always the same, so that a seed can finish a SCRAM login.
struct Repeating(Arc<FixedHost>);

impl Host for Repeating {
    fn wall_clock_ms(&self) -> i64 {
        NOW
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        bytes.fill(7);
    }

    fn name(&self) -> String {
        self.0.name()
    }

    fn read_file(&self, path: &std::path::Path) -> std::io::Result<Vec<u8>> {
        self.0.read_file(path)
    }
}

async fn parse(sasl: &Authenticator, issuer: &Issuer, input: &[u8]) -> bool {
    let (choice, input) = choose(input, 12);
    let mut both = parts(input);
    let (first, second) = (both.next().unwrap_or_default(), both.next().unwrap_or_default());
    match choice {
        0..4 => {
            let user = log_in(sasl, Mechanism::ALL[usize::from(choice)], input).await;
            user.inspect(|user| assert_eq!(user, "bob", "that user has no credentials")).is_some()
        }
        4 => scram::client_final(Scram::Sha256, "pencil", "n,,n=bob,r=abc", &String::from_utf8_lossy(input))
            .is_some(),
        // Claims are read only once their signature is good.
        5 => log_in(sasl, Mechanism::OAuthBearer, &bearer(&issuer.sign_bytes(input))).await.is_some(),
        6 => {
            let (Ok(sasl), Ok(header)) = (authenticator(first), serde_json::from_slice(second)) else {
                return false;
            };
            log_in(&sasl, Mechanism::OAuthBearer, &bearer(&issuer.sign_under(&header, b"{}"))).await;
            true
        }
        7 => ask_for_token(input).await,
        8 => Certificate::parse(input).is_ok(),
        9 => open_store(input, "store-secret"),
        // Without a password, a JKS file's digest is not checked.
        10 => open_store(input, ""),
        _ => ["PRIVATE KEY", "ENCRYPTED PRIVATE KEY"]
            .iter()
            .any(|label| open_store((pem(label, first) + &pem("CERTIFICATE", second)).as_bytes(), "")),
    }
}

async fn log_in(sasl: &Authenticator, mechanism: Mechanism, messages: &[u8]) -> Option<String> {
    let mut challenge = None;
    for message in parts(messages) {
        match sasl.step(mechanism, challenge.take(), message, &Image::default()).await.ok()? {
            Step::Challenge(next) => challenge = Some(next),
            Step::Done { principal, .. } => return Some(principal.name().into()),
        }
    }
    None
}

fn bearer(token: &str) -> Vec<u8> {
    format!("n,a=bob,\x01auth=Bearer {token}\x01tenant=a\x01\x01").into()
}

async fn ask_for_token(answer: &[u8]) -> bool {
    let (network, _server) = MemoryNetwork::with_server(ISSUER_PORT, answer).await;
    let url = format!("http://127.0.0.1:{ISSUER_PORT}/token");
    let source = TokenSource { url, client_id: "a".into(), client_secret: Secret::default(), scope: None };
    Bearer::new(source).token(&(FixedHost::with_file(&[]) as Arc<dyn Host>), &*network).await.is_ok()
}

fn open_store(file: &[u8], password: &str) -> bool {
    let settings = |kind| {
        let given = [
            (format!("{kind}.location"), "a"),
            (format!("{kind}.password"), password),
            ("key.password".into(), "key-secret"),
        ];
        TlsSettings::from_properties(&Settings::from(
            given.map(|(name, value)| (format!("ssl.{name}"), value.into())),
        ))
        .unwrap()
    };
    let host = FixedHost::with_file(file);
    Pem::of(&*host, &settings("truststore")).is_ok() | Acceptor::new(host, settings("keystore")).is_ok()
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

fn ders(pem: &[u8]) -> Vec<Vec<u8>> {
    let bodies = str::from_utf8(pem).unwrap().split("-----").skip(2).step_by(4);
    bodies.map(|body| BASE64_STANDARD.decode(body.replace('\n', "")).unwrap()).collect()
}

pub fn target() -> Target {
    let (runtime, issuer) = (runtime(), Issuer::new("one"));
    let sasl = authenticator(issuer.keys().as_bytes()).unwrap();
    let claims = json!({"sub": "bob", "aud": ["highwater"], "iss": "shop", "nbf": 1, "exp": NOW / 1000 + 60});
    let mut seeds = vec![
        chosen(0, "bob\0bob\0pencil"),
        chosen(3, bearer(&issuer.sign(&claims))),
        chosen(5, claims.to_string()),
        chosen(6, join([&issuer.keys(), r#"{"alg": "EdDSA", "kid": "one"}"#])),
        chosen(6, join([KEYS, r#"{"alg": "PS256"}"#])),
        chosen(6, join([KEYS, r#"{"alg": "ES256", "crit": null}"#])),
        chosen(7, "HTTP/1.1 200 OK\r\n\r\n{\"access_token\": \"a\", \"expires_in\": 60}"),
    ];
    for (choice, kind) in [(1, Scram::Sha256), (2, Scram::Sha512)] {
        let (first, image) = (scram::client_first("bob", "abc"), Image::default());
        let step =
            runtime.block_on(sasl.step(Mechanism::ALL[usize::from(choice)], None, first.as_bytes(), &image));
        let Ok(Step::Challenge(challenge)) = step else { panic!("there is no challenge") };
        let (last, _) = scram::client_final(kind, "pencil", &first, &challenge.text).unwrap();
        seeds.extend([chosen(choice, join([first, last])), chosen(4, &challenge.text)]);
    }
    seeds.extend(stores!("node.jks", "node.p12", "ed25519.pem").map(|file| chosen(9, file)));
    seeds.extend(stores!("node.jks", "trust.jks").map(|file| chosen(10, file)));
    for blocks in stores!("ed25519.pem", "rsa-1024.pem", "pbe-sha1-3des.pem").map(ders) {
        seeds.extend([chosen(8, &blocks[1]), chosen(11, join(blocks))]);
    }
    let words =
        &[",", "=", "=2C", "=3D", "a=", "p=", "\0", "\x01", ".", "é", "1e999", "-1", "[", "{\"a\":", "null"];
    let parse = move |input: &[u8]| runtime.block_on(parse(&sasl, &issuer, input));
    Target { seeds, memory: 4 << 20, words, parse: Box::new(parse) }
}

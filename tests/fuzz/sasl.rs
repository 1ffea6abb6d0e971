//! A client's messages in each mechanism, and a server's SCRAM challenge.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cluster::config::{Mechanism, SaslSettings, Secret, TokenRules};
use cluster::metadata::Image;
use cluster::security::sasl::{Authenticator, Step};
use cluster::security::scram;
use serde_json::json;
use wire::access::Scram;
use wire::platform::Host;
use wire::platform::os::OsNetwork;

use crate::batches::NOW;
use crate::engine::{Target, Verdict};
use crate::issuer::Issuer;
use crate::segments::FixedHost;

/// Every file holds the issuer's keys.
struct WithKeys(String);

impl Host for WithKeys {
    fn wall_clock_ms(&self) -> i64 {
        NOW
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        FixedHost.fill_random(bytes);
    }

    fn name(&self) -> String {
        FixedHost.name()
    }

    fn read_file(&self, _: &Path) -> io::Result<Vec<u8>> {
        Ok(self.0.clone().into())
    }
}

/// After the mechanism's number, a line for each message.
async fn log_in(sasl: &Authenticator, issuer: &Issuer, input: &[u8]) -> Verdict {
    let Some((&choice, rest)) = input.split_first() else { return Verdict::new(false, ()) };
    let (choice, mut rest, mut challenge) = (usize::from(choice % 6), rest.to_vec(), None);
    if choice == 4 {
        let answer =
            scram::client_final(Scram::Sha256, "pencil", "n,,n=bob,r=abc", &String::from_utf8_lossy(&rest));
        return Verdict::new(answer.is_some(), choice);
    }
    // Claims are read only once their signature is good.
    if choice == 5 {
        rest = bearer(&issuer.sign_bytes(&rest)).into();
    }
    for (count, message) in rest.split(|&it| it == b'\n').enumerate() {
        match sasl.step(Mechanism::ALL[choice.min(3)], challenge.take(), message, &Image::default()).await {
            Ok(Step::Challenge(next)) => challenge = Some(next),
            Ok(Step::Done { principal, .. }) => {
                assert!(choice == 5 || principal.name() == "bob", "{principal} has no credentials");
                return Verdict::new(true, (choice, rest.len() / 8));
            }
            Err(failure) => return Verdict::new(false, (choice, count, failure.why, rest.len() / 16)),
        }
    }
    Verdict::new(false, choice)
}

fn bearer(token: &str) -> String {
    format!("n,a=bob,\x01auth=Bearer {token}\x01tenant=a\x01\x01")
}

pub fn target() -> Target {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let issuer = Issuer::new("one");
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
    let sasl =
        Authenticator::new(mechanisms, Arc::new(WithKeys(issuer.keys())), Arc::new(OsNetwork)).unwrap();

    let claims = json!({"sub": "bob", "aud": ["highwater"], "iss": "shop", "nbf": 1, "exp": NOW / 1000 + 60});
    let mut seeds = vec![
        "\0bob\0bob\0pencil".to_owned(),
        format!("\x03{}", bearer(&issuer.sign(&claims))),
        format!("\x05{claims}"),
    ];
    for (choice, kind) in [(1, Scram::Sha256), (2, Scram::Sha512)] {
        let (first, image) = (scram::client_first("bob", "abc"), Image::default());
        let step = runtime.block_on(sasl.step(Mechanism::ALL[choice], None, first.as_bytes(), &image));
        let Ok(Step::Challenge(challenge)) = step else { panic!("there is no challenge") };
        let (last, _) = scram::client_final(kind, "pencil", &first, &challenge.text).unwrap();
        seeds.extend([format!("{}{first}\n{last}", choice as u8 as char), format!("\x04{}", challenge.text)]);
    }
    Target {
        seeds: seeds.into_iter().map(Vec::from).collect(),
        memory: 4 << 20,
        words: &[
            ",", "=", "=2C", "=3D", "a=", "p=", "\0", "\x01", "\n", ".", "é", "1e999", "-1", "[", "{\"a\":",
            "null",
        ],
        parse: Box::new(move |input| runtime.block_on(log_in(&sasl, &issuer, input))),
    }
}

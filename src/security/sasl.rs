//! The server's side of a login.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Principal;
use super::scram::{self, Challenge};
use super::tokens::Validator;
use crate::config::{Mechanism, SaslSettings};
use crate::metadata::Access;
use crate::platform::{Host, Network};
use crate::wire::access::{Credential, Scram};

/// Of one listener.
pub struct Authenticator {
    mechanisms: BTreeMap<Mechanism, SaslSettings>,
    /// Those of the users in the settings.
    credentials: BTreeMap<(String, Scram), Credential>,
    validator: Option<Validator>,
    pinned: Option<String>,
    /// Makes up a lasting salt for an unknown user, so that one challenge does not give that away.
    decoy: String,
    host: Arc<dyn Host>,
}

pub enum Step {
    Challenge(Box<Challenge>),
    Done { principal: Principal, reply: String, lifetime: Option<Duration> },
}

#[derive(Debug)]
pub struct Failure {
    /// For the log alone.
    pub user: Option<String>,
    pub why: String,
}

pub fn scram_of(mechanism: Mechanism) -> Option<Scram> {
    match mechanism {
        Mechanism::ScramSha256 => Some(Scram::Sha256),
        Mechanism::ScramSha512 => Some(Scram::Sha512),
        Mechanism::Plain | Mechanism::OAuthBearer => None,
    }
}

impl Authenticator {
    pub fn new(
        mechanisms: BTreeMap<Mechanism, SaslSettings>,
        host: Arc<dyn Host>,
        network: Arc<dyn Network>,
    ) -> Result<Self, String> {
        let (mut credentials, iterations) = (BTreeMap::new(), *scram::ITERATIONS.start());
        for (kind, settings) in
            mechanisms.iter().filter_map(|(&it, settings)| Some((scram_of(it)?, settings)))
        {
            for (user, password) in &settings.users {
                let salt = scram::random_text(&*host).into_bytes();
                let salted = scram::salted(kind, &password.0, &salt, iterations);
                credentials.insert((user.clone(), kind), scram::credential(kind, &salted, &salt, iterations));
            }
        }
        let rules = mechanisms.values().find_map(|it| it.tokens.clone());
        let validator = rules.map(|rules| Validator::new(rules, host.clone(), network)).transpose()?;
        Ok(Self { mechanisms, credentials, validator, pinned: None, decoy: scram::random_text(&*host), host })
    }

    /// This user's password is always the one in the settings. Voters need theirs before they have the metadata.
    pub fn pinning(self, pinned: Option<String>) -> Self {
        Self { pinned, ..self }
    }

    pub fn mechanisms(&self) -> impl Iterator<Item = Mechanism> {
        self.mechanisms.keys().copied()
    }

    /// Takes the client's next message. `challenge` is what its previous one led to.
    pub async fn step(
        &self,
        mechanism: Mechanism,
        challenge: Option<Box<Challenge>>,
        message: &[u8],
        access: &Access,
    ) -> Result<Step, Failure> {
        let malformed = || Failure { user: None, why: format!("the {mechanism} message is malformed") };
        let wrong = |user: &str| Failure {
            user: Some(user.into()),
            why: "the user name or password is wrong".into(),
        };
        let (message, settings) =
            (str::from_utf8(message).map_err(|_| malformed())?, &self.mechanisms[&mechanism]);
        let done = |user: &str, reply, lifetime: Option<Duration>| Step::Done {
            principal: Principal::user(user),
            reply,
            lifetime: lifetime.into_iter().chain(settings.session_limit).min(),
        };
        match (scram_of(mechanism), challenge, &self.validator) {
            (_, Some(challenge), _) => Ok(done(
                &challenge.user,
                challenge.verify(message).ok_or_else(|| wrong(&challenge.user))?,
                None,
            )),
            (Some(kind), None, _) => {
                let nonce = scram::random_text(&*self.host);
                let challenge =
                    Challenge::new(kind, message, &nonce, |user| self.credential(access, user, kind));
                Ok(Step::Challenge(Box::new(challenge.ok_or_else(malformed)?)))
            }
            (None, None, Some(validator)) if mechanism == Mechanism::OAuthBearer => {
                let (acts_as, token) = bearer_token(message).ok_or_else(malformed)?;
                let refused = |why| Failure { user: None, why: format!("the token {why}") };
                let (user, lifetime) = validator.check(token).await.map_err(refused)?;
                match acts_as {
                    Some(other) if other != user => {
                        Err(refused("is for another user than the one named".into()))
                    }
                    _ => Ok(done(&user, String::new(), Some(lifetime))),
                }
            }
            (None, None, _) => {
                let (user, password) = plain(message).ok_or_else(malformed)?;
                let known = settings.users.get(user);
                let matches = scram::are_equal(known.map_or("", |it| &it.0).as_bytes(), password.as_bytes());
                if matches && known.is_some() {
                    Ok(done(user, String::new(), None))
                } else {
                    Err(wrong(user))
                }
            }
        }
    }

    fn credential(&self, access: &Access, user: &str, kind: Scram) -> Credential {
        let key = (user.to_owned(), kind);
        let stored = access.credentials.get(&key).filter(|_| self.pinned.as_deref() != Some(user));
        let known = stored.map(|it| &**it).or(self.credentials.get(&key));
        known.cloned().unwrap_or_else(|| {
            let salt = scram::text_of(&scram::sign(Scram::Sha256, self.decoy.as_bytes(), user.as_bytes()));
            scram::credential(
                kind,
                scram::random_text(&*self.host).as_bytes(),
                salt.as_bytes(),
                *scram::ITERATIONS.start(),
            )
        })
    }
}

/// RFC 4616: whom to act as, the user and the password.
fn plain(message: &str) -> Option<(&str, &str)> {
    let [acts_as, user, password] = Vec::from_iter(message.splitn(4, '\0')).try_into().ok()?;
    (!user.is_empty() && !password.is_empty() && ["", user].contains(&acts_as)).then_some((user, password))
}

/// RFC 7628: a header, then pairs between control characters.
fn bearer_token(message: &str) -> Option<(Option<String>, &str)> {
    let (acts_as, pairs) = scram::split_header(message)?;
    let mut pairs = pairs.strip_prefix('\x01')?.strip_suffix("\x01\x01")?.split('\x01');
    let (scheme, token) = pairs.find_map(|it| it.strip_prefix("auth="))?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some((acts_as, token.trim()))
}

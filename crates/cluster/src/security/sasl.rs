//! The server's side of SASL authentication: PLAIN, SCRAM and OAUTHBEARER.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wire::Uuid;
use wire::access::{Credential, Scram};
use wire::platform::{Host, Network};

use super::Principal;
use super::scram::{self, Challenge};
use super::tokens::Validator;
use crate::config::{Login, Mechanism, SaslSettings};
use crate::metadata::{Access, Image};

/// Authenticates the clients of one listener.
pub struct Authenticator {
    mechanisms: BTreeMap<Mechanism, SaslSettings>,
    /// The SCRAM credentials of the users in the config, and the cluster origin from which their salts
    /// were derived.
    credentials: Mutex<(Option<Uuid>, Credentials)>,
    validator: Option<Validator>,
    pinned: Option<String>,
    host: Arc<dyn Host>,
}

type Credentials = BTreeMap<(String, Scram), Credential>;

/// A successful SCRAM login. Deleting the password revokes the login, but changing the password does not.
pub struct Grant {
    key: (String, Scram),
    /// The metadata version at the time of the login.
    version: u64,
    was_stored: bool,
}

impl Grant {
    pub fn user(&self) -> &str {
        &self.key.0
    }

    /// Whether the password has been deleted. Format 1 has no deletion record, so a missing
    /// credential counts too.
    pub fn is_revoked(&self, access: &Access) -> bool {
        access.deletions.get(&self.key).is_some_and(|&at| at > self.version)
            || self.was_stored && !access.credentials.contains_key(&self.key)
    }
}

pub enum Step {
    Challenge(Box<Challenge>),
    Done { principal: Principal, reply: String, lifetime: Option<Duration>, grant: Option<Grant> },
}

#[derive(Debug)]
pub struct Failure {
    /// The user name, for the log only.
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
        let rules = mechanisms.values().find_map(|it| it.tokens.clone());
        let validator = rules.map(|rules| Validator::new(rules, host.clone(), network)).transpose()?;
        Ok(Self { mechanisms, credentials: Mutex::default(), validator, pinned: None, host })
    }

    /// Pins a user to the password in the config, whatever the metadata says. Voters must log in to each
    /// other before they have the metadata.
    pub fn pinning(self, pinned: Option<String>) -> Self {
        Self { pinned, ..self }
    }

    pub fn is_pinned(&self, user: &str) -> bool {
        self.pinned.as_deref() == Some(user)
    }

    /// The user's login from the config, if its password matches the credential in `challenge`.
    pub fn login_for(&self, mechanism: Mechanism, challenge: &Challenge) -> Option<Login> {
        let Challenge { user, scram: kind, credential, .. } = challenge;
        let password = self.mechanisms.get(&mechanism)?.users.get(user)?.clone();
        let salted = scram::salted(*kind, &password.0, &credential.salt.0, credential.iterations);
        let is_same =
            scram::credential(*kind, &salted, &credential.salt.0, credential.iterations) == *credential;
        is_same.then(|| Login::Password { mechanism, user: user.clone(), password })
    }

    pub fn mechanisms(&self) -> impl Iterator<Item = Mechanism> {
        self.mechanisms.keys().copied()
    }

    /// Handles the client's next message. `challenge` is the result of the previous step, if any.
    pub async fn step(
        &self,
        mechanism: Mechanism,
        challenge: Option<Box<Challenge>>,
        message: &[u8],
        image: &Image,
    ) -> Result<Step, Failure> {
        let malformed = || Failure { user: None, why: format!("the {mechanism} message is malformed") };
        let wrong = |user: &str| Failure {
            user: Some(user.into()),
            why: "the user name or password is wrong".into(),
        };
        let (message, settings) =
            (str::from_utf8(message).map_err(|_| malformed())?, &self.mechanisms[&mechanism]);
        let done = |user: &str, reply, lifetime: Option<Duration>, grant| Step::Done {
            principal: Principal::user(user),
            reply,
            lifetime: lifetime.into_iter().chain(settings.session_limit).min(),
            grant,
        };
        match (scram_of(mechanism), challenge, &self.validator) {
            (_, Some(challenge), _) => {
                let Challenge { user, scram: kind, credential, .. } = &*challenge;
                // The password may have been changed or deleted since the challenge.
                let is_still_valid = self.known(image, user, *kind).as_ref() == Some(credential);
                let reply =
                    challenge.verify(message).filter(|_| is_still_valid).ok_or_else(|| wrong(user))?;
                let key = (user.clone(), *kind);
                let grant = Grant {
                    was_stored: image.access.credentials.contains_key(&key),
                    key,
                    version: image.version,
                };
                Ok(done(user, reply, None, Some(grant).filter(|_| !self.is_pinned(user))))
            }
            (Some(kind), None, _) => {
                let nonce = scram::random_text(&*self.host);
                let challenge = Challenge::new(kind, message, &nonce, |user| {
                    self.known(image, user, kind).unwrap_or_else(|| self.decoy(image, user, kind))
                });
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
                    _ => Ok(done(&user, String::new(), Some(lifetime), None)),
                }
            }
            (None, None, _) => {
                let (user, password) = plain(message).ok_or_else(malformed)?;
                let known = settings.users.get(user);
                let matches = scram::are_equal(known.map_or("", |it| &it.0).as_bytes(), password.as_bytes());
                if matches && known.is_some() {
                    Ok(done(user, String::new(), None, None))
                } else {
                    Err(wrong(user))
                }
            }
        }
    }

    fn known(&self, image: &Image, user: &str, kind: Scram) -> Option<Credential> {
        let (key, access) = ((user.to_owned(), kind), &image.access);
        // Look this up for every user, so that timing does not reveal which users are in the config.
        let in_settings = self.in_settings(image.cluster.origin, &key);
        match access.credentials.get(&key) {
            _ if self.is_pinned(user) => in_settings,
            Some(stored) => Some(Credential::clone(stored)),
            None => in_settings.filter(|_| !access.deletions.contains_key(&key)),
        }
    }

    fn in_settings(&self, origin: Uuid, key: &(String, Scram)) -> Option<Credential> {
        let ((salted_for, credentials), iterations) =
            (&mut *self.credentials.lock(), *scram::ITERATIONS.start());
        if salted_for.replace(origin) != Some(origin) {
            for (kind, settings) in
                self.mechanisms.iter().filter_map(|(&it, settings)| Some((scram_of(it)?, settings)))
            {
                for (user, password) in &settings.users {
                    let salt = salt(origin, user, kind);
                    let salted = scram::salted(kind, &password.0, &salt, iterations);
                    credentials
                        .insert((user.clone(), kind), scram::credential(kind, &salted, &salt, iterations));
                }
            }
        }
        credentials.get(key).cloned()
    }

    /// A credential for an unknown user, which no password matches.
    fn decoy(&self, image: &Image, user: &str, kind: Scram) -> Credential {
        let (salted, salt) = (scram::random_text(&*self.host), salt(image.cluster.origin, user, kind));
        scram::credential(kind, salted.as_bytes(), &salt, *scram::ITERATIONS.start())
    }
}

/// Derives a salt that is the same on every node and after every restart, like a stored salt. Challenges then
/// do not reveal which users exist.
fn salt(origin: Uuid, user: &str, kind: Scram) -> Vec<u8> {
    scram::text_of(&scram::sign(kind, &origin.0.to_be_bytes(), user.as_bytes())).into_bytes()
}

/// Parses a PLAIN message (RFC 4616) into user and password. The authorization id must be empty or the user.
fn plain(message: &str) -> Option<(&str, &str)> {
    let [acts_as, user, password] = Vec::from_iter(message.splitn(4, '\0')).try_into().ok()?;
    (!user.is_empty() && !password.is_empty() && ["", user].contains(&acts_as)).then_some((user, password))
}

/// Parses an OAUTHBEARER message (RFC 7628) into the authorization id and the token.
fn bearer_token(message: &str) -> Option<(Option<String>, &str)> {
    let (acts_as, pairs) = scram::split_header(message)?;
    let mut pairs = pairs.strip_prefix('\x01')?.strip_suffix("\x01\x01")?.split('\x01');
    let (scheme, token) = pairs.find_map(|it| it.strip_prefix("auth="))?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some((acts_as, token.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Secret;

    #[tokio::test]
    async fn the_password_in_the_settings_stands_only_for_a_challenge_to_that_same_password() {
        let platform = wire::platform::os::platform();
        let users = [("node".to_owned(), Secret("hush".into()))].into();
        let settings = SaslSettings { users, tokens: None, session_limit: None };
        let mechanisms = [(Mechanism::ScramSha512, settings)].into();
        let sasl = Authenticator::new(mechanisms, platform.host, platform.network).unwrap();
        for (stored_password, is_found) in [("hush", true), ("deleted", false)] {
            let salted = scram::salted(Scram::Sha512, stored_password, b"salt", 4096);
            let stored = |_: &str| scram::credential(Scram::Sha512, &salted, b"salt", 4096);
            let first = scram::client_first("node", "abc");
            let challenge = Challenge::new(Scram::Sha512, &first, "nonce", stored).unwrap();
            assert_eq!(sasl.login_for(Mechanism::ScramSha512, &challenge).is_some(), is_found);
        }
    }
}

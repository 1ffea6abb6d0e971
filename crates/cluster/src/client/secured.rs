//! Wraps a network so that outgoing connections use TLS and SASL.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wire::kafka::{SaslAuthenticateRequest, SaslHandshakeRequest};
use wire::platform::{self, Address, Connection, Host, Listener, Network};
use wire::{ErrorCode, Request, frame};

use super::connection::{CLIENT_ID, NODE_CLIENT_ID};
use crate::config::{ClientSecurity, Login, Mechanism};
use crate::security::tls::Connector;
use crate::security::{Bearer, sasl, scram};

const MAX_ANSWER_BYTES: u32 = 1 << 20;
/// The client id of a login that only checks a password, on behalf of a controller that has just started.
pub const PASSWORD_CHECK: &str = "highwater-password-check";
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

/// `connect` fails with `PermissionDenied` if either side refuses the other's credentials.
pub struct Secured {
    raw: Arc<dyn Network>,
    host: Arc<dyn Host>,
    tls: Option<Connector>,
    login: Option<Login>,
    bearer: Option<Bearer>,
    client_id: &'static str,
    /// The earliest time at which to log the next refusal. `None` if refusals are not logged.
    warn_at: Option<Mutex<Instant>>,
}

impl Secured {
    /// Fails if a keystore or truststore cannot be used.
    pub fn new(raw: Arc<dyn Network>, host: Arc<dyn Host>, security: ClientSecurity) -> Result<Self, String> {
        let tls = security.tls.map(|settings| Connector::new(host.clone(), settings)).transpose()?;
        let bearer = match &security.login {
            Some(Login::Token(source)) => Some(Bearer::new(source.clone())),
            _ => None,
        };
        Ok(Self { raw, host, tls, login: security.login, bearer, client_id: CLIENT_ID, warn_at: None })
    }

    /// Logs refused logins. A node needs this, because it retries its calls without reporting errors.
    pub fn logging_refusals(self) -> Self {
        Self { warn_at: Some(platform::now().into()), ..self }
    }

    /// For a node's calls to the other nodes of its cluster.
    pub fn of_node(self) -> Self {
        Self { client_id: NODE_CLIENT_ID, ..self }
    }

    /// Succeeds if the node at `address` accepts `login`.
    pub async fn check_password(&self, address: &Address, login: &Login) -> io::Result<()> {
        self.open(address, Some(login), PASSWORD_CHECK).await.map(drop)
    }

    async fn open(
        &self,
        address: &Address,
        login: Option<&Login>,
        client_id: &str,
    ) -> io::Result<Connection> {
        let mut connection = self.raw.connect(address).await?;
        if let Some(tls) = &self.tls {
            connection =
                tls.connect(connection, &address.host).await.map_err(|error| match error.kind() {
                    io::ErrorKind::InvalidData => denied(format!("TLS failed: {error}")),
                    kind => {
                        io::Error::new(kind, format!("TLS failed: {error}; check that the listener uses it"))
                    }
                })?;
        }
        if let Some(login) = login {
            self.log_in(&mut Exchange { connection: &mut connection, client_id }, login).await?;
        }
        Ok(connection)
    }

    async fn log_in(&self, exchange: &mut Exchange<'_>, login: &Login) -> io::Result<()> {
        let mechanism = login.mechanism();
        let first = match (login, &self.bearer) {
            (Login::Password { mechanism: Mechanism::Plain, user, password }, _) => {
                format!("\0{user}\0{}", password.0)
            }
            (Login::Password { user, .. }, _) => scram::client_first(user, &scram::random_text(&*self.host)),
            (Login::Token(_), bearer) => {
                let token = bearer.as_ref().expect("a token has its bearer").token(&self.host, &*self.raw);
                format!("n,,\x01auth=Bearer {}\x01\x01", token.await.map_err(denied)?)
            }
        };
        let answer = exchange.call(&SaslHandshakeRequest { mechanism: mechanism.name().into() }).await?;
        match answer.error_code {
            ErrorCode::NONE => {}
            ErrorCode::UNSUPPORTED_SASL_MECHANISM => {
                return Err(denied(format!(
                    "the listener lacks {mechanism}; use {}",
                    answer.mechanisms.join(" or ")
                )));
            }
            _ => return Err(denied("the listener takes no login; check security.protocol")),
        }
        let challenge = exchange.authenticate(first.clone()).await?;
        if let (Login::Password { password, .. }, Some(kind)) = (login, sasl::scram_of(mechanism)) {
            let (last, signature) = scram::client_final(kind, &password.0, &first, &challenge)
                .ok_or_else(|| denied("the server's SCRAM challenge is not sound"))?;
            if exchange.authenticate(last).await? != signature {
                return Err(denied("the server could not prove that it knows the user"));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Network for Secured {
    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        self.raw.listen(address).await
    }

    async fn connect(&self, address: &Address) -> io::Result<Connection> {
        self.open(address, self.login.as_ref(), self.client_id).await.inspect_err(|error| {
            if let Some(mut warn_at) = self.warn_at.as_ref().map(Mutex::lock)
                && error.kind() == io::ErrorKind::PermissionDenied
                && platform::now() >= *warn_at
            {
                tracing::warn!("cannot connect to the node at {address}: {error}");
                *warn_at = platform::now() + BETWEEN_WARNINGS;
            }
        })
    }
}

fn denied(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why.into())
}

/// The requests of one login.
struct Exchange<'a> {
    connection: &'a mut Connection,
    client_id: &'a str,
}

impl Exchange<'_> {
    async fn authenticate(&mut self, message: String) -> io::Result<String> {
        let answer = self.call(&SaslAuthenticateRequest { auth_bytes: message.into() }).await?;
        match answer.error_code {
            ErrorCode::NONE => Ok(String::from_utf8_lossy(&answer.auth_bytes).into()),
            code => Err(denied(answer.error_message.unwrap_or_else(|| code.to_string()))),
        }
    }

    /// Reads exactly one response and buffers nothing, because the connection is passed on after the login.
    async fn call<R: Request>(&mut self, request: &R) -> io::Result<R::Response> {
        let Self { connection, client_id } = self;
        // Every broker since Kafka 2.2 has this version of both requests, and later ones add nothing.
        let version = 1;
        connection.sink.write_all(&frame::encode_request(request, version, 0, client_id)).await?;
        let size = connection.source.read_u32().await?;
        if size > MAX_ANSWER_BYTES {
            return Err(denied("the answer is not in Kafka's protocol; check whether the listener uses TLS"));
        }
        let mut answer = vec![0; size as usize];
        connection.source.read_exact(&mut answer).await?;
        Ok(frame::decode_response::<R>(answer.into(), version).map_err(io::Error::other)?.1)
    }
}

//! SaslHandshake and SaslAuthenticate, and what a connection may send before, between and after them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cluster::client::{PASSWORD_CHECK, Secured};
use cluster::config::{Login, Mechanism};
use cluster::security::sasl::{Failure, Step};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};
use wire::kafka::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use wire::{ApiError, Chunk, ErrorCode, platform};

use super::identity::Identified;
use super::session::Stage;
use super::{Caller, Handler, Reply};

/// How long a login waits for a controller that has just started to catch up.
const CATCH_UP: Duration = Duration::from_secs(4);

impl<S: Identified> Handler<S> for SaslHandshakeRequest {
    async fn handle(self, _: &Arc<S>, caller: &mut Caller, version: i16) -> Reply<SaslHandshakeResponse> {
        let enabled = Vec::from_iter(caller.listener_security.sasl.iter().flat_map(|it| it.mechanisms()));
        let mut error_code = ErrorCode::ILLEGAL_SASL_STATE;
        if let Some(session) = &mut caller.session {
            let chosen = Mechanism::named(&self.mechanism).filter(|it| enabled.contains(it));
            (error_code, session.stage) = match (chosen, &session.stage) {
                (None, _) => (ErrorCode::UNSUPPORTED_SASL_MECHANISM, Stage::Failed),
                (Some(mechanism), Stage::Idle) if session.mechanism.is_none_or(|it| it == mechanism) => {
                    (ErrorCode::NONE, Stage::Exchange { mechanism, challenge: None, is_bare: version == 0 })
                }
                _ => (error_code, Stage::Failed),
            };
            if error_code.is_error() {
                let asked = &self.mechanism[..self.mechanism.floor_char_boundary(50)];
                let (host, listener) = (caller.host, &caller.listener_security.listener);
                tracing::info!(
                    "audit: {host} failed to log in by {asked:?} on listener {listener}: {error_code}"
                );
            }
        }
        let mechanisms = enabled.iter().map(ToString::to_string).collect();
        Reply::Now(SaslHandshakeResponse { error_code, mechanisms })
    }
}

impl<S: Identified> Handler<S> for SaslAuthenticateRequest {
    async fn handle(self, service: &Arc<S>, caller: &mut Caller, _: i16) -> Reply<SaslAuthenticateResponse> {
        let outcome = step(&**service, caller, &self.auth_bytes).await;
        caller.identify(&**service);
        let (error_code, error_message) = ApiError::fields(&outcome);
        let (reply, lifetime) = outcome.unwrap_or_default();
        let session_lifetime_ms = lifetime.map_or(0, |it| it.as_millis().max(1) as i64);
        Reply::Now(SaslAuthenticateResponse {
            error_code,
            error_message,
            auth_bytes: reply.into(),
            session_lifetime_ms,
        })
    }
}

pub async fn take_bare_token(
    service: &impl Identified,
    caller: &mut Caller,
    token: Bytes,
) -> Reply<Vec<Chunk>> {
    let Ok((reply, _)) = step(service, caller, &token).await else { return Reply::Close };
    Reply::Now(vec![Chunk::Memory([&(reply.len() as u32).to_be_bytes(), reply.as_bytes()].concat().into())])
}

/// One step of the SASL exchange. Returns the server's message, and after the last step the session's
/// lifetime.
async fn step(
    service: &impl Identified,
    caller: &mut Caller,
    message: &[u8],
) -> Result<(String, Option<Duration>), ApiError> {
    let (listener_security, out_of_turn) =
        (&caller.listener_security, |why| Err(ErrorCode::ILLEGAL_SASL_STATE.because(why)));
    let (Some(sasl), Some(session)) = (&listener_security.sasl, &mut caller.session) else {
        return out_of_turn("this listener takes no login; check security.protocol");
    };
    let Stage::Exchange { mechanism, challenge, is_bare } =
        std::mem::replace(&mut session.stage, Stage::Failed)
    else {
        return out_of_turn("send SaslHandshake first");
    };
    let step = async {
        let Some(challenge) = challenge else {
            return sasl.step(mechanism, None, message, &service.image()).await;
        };
        if !service.is_current() && !sasl.is_pinned(&challenge.user) {
            // Only a caller that knows the password may make this node call others.
            sasl.step(mechanism, Some(challenge.clone()), message, &service.image()).await?;
            let voters =
                listener_security.to_voters.as_deref().filter(|_| caller.client_id != PASSWORD_CHECK);
            let login = sasl.login_for(mechanism, &challenge);
            if timeout(CATCH_UP, confirm_password(service, voters.zip(login))).await.is_err() {
                let why = "this controller has not caught up with the metadata yet; try again".into();
                return Err(Failure { user: Some(challenge.user), why });
            }
        }
        sasl.step(mechanism, Some(challenge), message, &service.image()).await
    };
    let Failure { user, why } = match step.await {
        Ok(Step::Challenge(challenge)) => {
            let text = challenge.text.clone();
            session.stage = Stage::Exchange { mechanism, challenge: Some(challenge), is_bare };
            return Ok((text, None));
        }
        Ok(Step::Done { principal, .. }) if session.has_logged_in() && principal != caller.principal => {
            Failure { user: Some(principal.name().into()), why: "a connection cannot change its user".into() }
        }
        Ok(Step::Done { principal, reply, lifetime, grant }) => {
            grant.into_iter().for_each(|it| _ = caller.signs.grant.set(it));
            // A node's session never expires: nodes keep their connections, and a break would look like a
            // failure.
            let lifetime = lifetime.filter(|_| {
                !(listener_security.may_be_peer && listener_security.policy.is_privileged(&principal))
            });
            (session.stage, session.mechanism) = (Stage::Idle, Some(mechanism));
            session.ends_at = lifetime.map(|it| platform::now() + it);
            (caller.is_bound, caller.principal) = (listener_security.policy.binds(&principal), principal);
            return Ok((reply, lifetime));
        }
        Err(failure) => failure,
    };
    let user = user.map(|it| format!(" as {:?}", &it[..it.floor_char_boundary(300)])).unwrap_or_default();
    tracing::info!(
        "audit: {} failed to log in{user} by {mechanism} on listener {}: {why}",
        caller.host,
        listener_security.listener
    );
    sleep(listener_security.failed_login_delay).await;
    Err(ErrorCode::SASL_AUTHENTICATION_FAILED.because(format!("Authentication failed: {why}")))
}

/// A password may have been deleted while this controller was down, so a login waits until the controller has caught up.
///
/// Voters that each have their own user must log in before anyone can catch up. So a password from the settings also
/// counts if another voter accepts it. That voter has either caught up, or logs in with this password itself.
async fn confirm_password(service: &impl Identified, check: Option<(&Secured, Login)>) {
    let mut checks = FuturesUnordered::new();
    if let Some((network, login)) = &check {
        let ask = |voter| async move { network.check_password(&voter, login).await };
        checks.extend(service.voters().into_iter().map(ask));
    }
    while !service.is_current() {
        tokio::select! {
            biased;
            Some(Ok(())) = checks.next() => return,
            () = sleep(Duration::from_millis(20)) => {}
        }
    }
}

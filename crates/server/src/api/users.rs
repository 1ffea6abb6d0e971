//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cluster::config::Login;
use cluster::security::sasl::scram_of;
use cluster::security::scram::{self, ITERATIONS};
use wire::access::{AccessChange, MAX_NAME_BYTES, Scram, UserEdit};
use wire::kafka::*;
use wire::peer::Change;
use wire::{ApiError, ErrorCode};

use super::broker::{ADMIN_TIMEOUT_MS, refuse_repeats};
use super::{Broker, Caller, Handler, Reply};

const MAX_SALT_BYTES: usize = 256;

impl Handler<Broker> for DescribeUserScramCredentialsRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<Self::Response> {
        let credentials = &broker.replicas.image().access.credentials;
        let asked = self.users.unwrap_or_default();
        let once = refuse_repeats(asked.iter().map(|it| &it.name));
        let names: BTreeSet<_> = match asked.is_empty() {
            true => credentials.keys().map(|(user, _)| user).collect(),
            false => asked.iter().map(|it| &it.name).collect(),
        };
        let describe = |user: &String| {
            let own = credentials.range((user.clone(), Scram::Sha256)..=(user.clone(), Scram::Sha512));
            let infos = own.map(|((_, kind), it)| CredentialInfo {
                mechanism: kind.code(),
                iterations: it.iterations as i32,
            });
            Some(Vec::from_iter(infos))
                .filter(|it| !it.is_empty())
                .ok_or(ErrorCode::RESOURCE_NOT_FOUND.because("there is no such user"))
        };
        let results = names.into_iter().map(|user| {
            let is_single = once(&user).map_err(|it| ErrorCode::DUPLICATE_RESOURCE.because(it.message));
            let described = is_single.and_then(|()| describe(user));
            let (error_code, error_message) = ApiError::fields(&described);
            DescribedUser {
                user: user.clone(),
                error_code,
                error_message,
                credential_infos: described.unwrap_or_default(),
            }
        });
        Reply::Now(DescribeUserScramCredentialsResponse { results: results.collect(), ..Default::default() })
    }
}

impl Handler<Broker> for AlterUserScramCredentialsRequest {
    /// The changes for one user are atomic.
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<Self::Response> {
        let mut edits = BTreeMap::<&String, Result<UserEdit, ApiError>>::new();
        let deletions = self.deletions.iter().map(|it| (&it.name, it.mechanism, None));
        let upsertions = self.upsertions.iter().map(|it| (&it.name, it.mechanism, Some(it)));
        for (user, mechanism, upsertion) in deletions.chain(upsertions) {
            let edit = edits
                .remove(user)
                .unwrap_or_else(|| Ok(UserEdit { user: user.clone(), ..Default::default() }));
            edits.insert(user, edit.and_then(|edit| add(edit, mechanism, upsertion)));
        }
        let changes = edits
            .values()
            .map(|edit| {
                edit.clone()
                    .and_then(|it| check_deletion(broker, it))
                    .map(AccessChange::EditUser)
                    .map(Change::Access)
            })
            .collect();
        let outcomes = broker.administer(caller, changes, false, ADMIN_TIMEOUT_MS).await;
        let results = edits.into_keys().zip(outcomes).map(|(user, outcome)| AlteredUser {
            user: user.clone(),
            error_code: outcome.error_code,
            error_message: outcome.message(),
        });
        Reply::Now(AlterUserScramCredentialsResponse { throttle_time_ms: 0, results: results.collect() })
    }
}

fn check_deletion(broker: &Broker, edit: UserEdit) -> Result<UserEdit, ApiError> {
    let (security, image) = (&broker.config.security, broker.replicas.image());
    let is_kept = |kind| {
        !edit.removed.contains(&kind) && image.access.credentials.contains_key(&(edit.user.clone(), kind))
    };
    let is_last =
        !edit.removed.is_empty() && edit.set.is_empty() && !is_kept(Scram::Sha256) && !is_kept(Scram::Sha512);
    let ends = |mechanism| scram_of(mechanism).is_some_and(|kind| is_last || edit.removed.contains(&kind));
    let is_own = |login: &Login| matches!(login, Login::Password { mechanism, user, .. } if *user == edit.user && ends(*mechanism));
    if security.to_brokers.login.iter().chain(&security.to_controllers.login).any(is_own) {
        let why = "the nodes log in to each other as this user; give them another first";
        return Err(ErrorCode::POLICY_VIOLATION.because(why));
    }
    // An older format cannot remember the deletion, so the password in the settings would count again.
    let mut in_settings = security.listeners.values().flat_map(|it| &it.sasl);
    if in_settings.any(|(&mechanism, it)| ends(mechanism) && it.users.contains_key(&edit.user)) {
        image.require_format(2)?;
    }
    Ok(edit)
}

fn add(
    mut edit: UserEdit,
    mechanism: i8,
    upsertion: Option<&ScramCredentialUpsertion>,
) -> Result<UserEdit, ApiError> {
    let unacceptable = |why: String| Err(ErrorCode::UNACCEPTABLE_CREDENTIAL.because(why));
    if !(1..=MAX_NAME_BYTES).contains(&edit.user.len()) {
        return unacceptable(format!("a user's name has 1 to {MAX_NAME_BYTES} bytes"));
    }
    let kind = Scram::of(mechanism)
        .ok_or(ErrorCode::UNSUPPORTED_SASL_MECHANISM.because("use SCRAM-SHA-256 or SCRAM-SHA-512"))?;
    if edit.removed.contains(&kind) || edit.set.iter().any(|(it, _)| *it == kind) {
        return Err(
            ErrorCode::DUPLICATE_RESOURCE.because(format!("the request changes the {kind} password twice"))
        );
    }
    let Some(ScramCredentialUpsertion { iterations, salt, salted_password, .. }) = upsertion else {
        edit.removed.push(kind);
        return Ok(edit);
    };
    let Some(iterations) = u32::try_from(*iterations).ok().filter(|it| ITERATIONS.contains(it)) else {
        return unacceptable(format!("use {} to {} iterations", ITERATIONS.start(), ITERATIONS.end()));
    };
    if !(1..=MAX_SALT_BYTES).contains(&salt.len()) || salted_password.len() != scram::key_length(kind) {
        return unacceptable(format!("the salt or the salted password has no fit length for {kind}"));
    }
    edit.set.push((kind, scram::credential(kind, salted_password, salt, iterations)));
    Ok(edit)
}

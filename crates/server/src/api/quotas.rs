//! DescribeClientQuotas and AlterClientQuotas.

use std::sync::Arc;

use wire::access::{
    AccessChange, MAX_NAME_BYTES, Quota, QuotaEdit, QuotaKind, QuotaSubject, Whom, quota_format,
};
use wire::kafka::*;
use wire::peer::Change;
use wire::{ApiError, ErrorCode};

use super::broker::{ADMIN_TIMEOUT_MS, refuse_repeats};
use super::{Broker, Caller, Handler, Reply};

const USER: &str = "user";
const CLIENT: &str = "client-id";
const ADDRESS: &str = "ip";
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

fn invalid(why: impl Into<String>) -> ApiError {
    ErrorCode::INVALID_REQUEST.because(why)
}

fn entity(QuotaSubject { user, client, address }: &QuotaSubject) -> Vec<QuotaEntity> {
    let part = |(kind, whom): (&str, &Whom)| {
        let entity_name = if let Whom::Named(name) = whom { Some(name.clone()) } else { None };
        (*whom != Whom::All).then(|| QuotaEntity { entity_type: kind.into(), entity_name })
    };
    [(USER, user), (CLIENT, client), (ADDRESS, address)].into_iter().filter_map(part).collect()
}

impl Handler<Broker> for DescribeClientQuotasRequest {
    async fn handle(mut self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<Self::Response> {
        let once = refuse_repeats(self.components.iter().map(|it| &it.entity_type));
        let checked =
            self.components.iter().try_for_each(|it| match (&*it.entity_type, it.match_type, &it._match) {
                (USER | CLIENT | ADDRESS, EXACT, Some(_))
                | (USER | CLIENT | ADDRESS, DEFAULT | ANY, None) => once(&&it.entity_type),
                _ => Err(invalid("filter by user, client-id or ip: by a name, by the default, or by any")),
            });
        drop(once);
        let is_mixed =
            self.components.len() > 1 && self.components.iter().any(|it| it.entity_type == ADDRESS);
        let checked =
            if is_mixed { Err(invalid("filter by ip alone, or by user and client-id")) } else { checked };
        for component in self.components.iter_mut().filter(|it| it.entity_type == ADDRESS) {
            if let Some(Ok(Whom::Named(address))) =
                component._match.clone().map(|it| Whom::Named(it).into_address())
            {
                component._match = Some(address);
            }
        }
        let is_asked = |entity: &[QuotaEntity]| {
            let has = |asked: &QuotaComponent| {
                let part = entity.iter().find(|it| it.entity_type == asked.entity_type);
                part.is_some_and(|it| asked.match_type == ANY || it.entity_name == asked._match)
            };
            self.components.iter().all(has) && (!self.strict || entity.len() == self.components.len())
        };
        let describe = |(subject, quota): (&QuotaSubject, &Quota)| {
            let values =
                quota.rates().map(|(kind, value)| QuotaValue { key: kind.name().into(), value }).collect();
            Some(DescribedQuota { entity: entity(subject), values }).filter(|it| is_asked(&it.entity))
        };
        let (error_code, error_message) = ApiError::fields(&checked);
        let entries = checked
            .ok()
            .map(|()| broker.replicas.image().access.quotas.iter().filter_map(describe).collect());
        Reply::Now(DescribeClientQuotasResponse { throttle_time_ms: 0, error_code, error_message, entries })
    }
}

impl Handler<Broker> for AlterClientQuotasRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<Self::Response> {
        let image = broker.replicas.image();
        let changes = self.entries.iter().map(|asked| {
            let edit = edit(asked)?;
            // An older controller would skip the fields that it does not know, and report success.
            image.require_format(quota_format(&edit.subject, &edit.applied_to(Quota::default())))?;
            Ok(Change::Access(AccessChange::EditQuota(edit)))
        });
        let changes = changes.collect();
        let outcomes = broker.administer(caller, changes, self.validate_only, ADMIN_TIMEOUT_MS).await;
        let entries = self.entries.into_iter().zip(outcomes).map(|(asked, outcome)| QuotaAlterationResult {
            error_code: outcome.error_code,
            error_message: outcome.message(),
            entity: asked.entity,
        });
        Reply::Now(AlterClientQuotasResponse { throttle_time_ms: 0, entries: entries.collect() })
    }
}

fn edit(asked: &QuotaAlteration) -> Result<QuotaEdit, ApiError> {
    let mut edit = QuotaEdit::default();
    let no_subject = || invalid("a quota is for a user, a client-id, one of each, or an ip");
    for QuotaEntity { entity_type, entity_name } in &asked.entity {
        let whom = match &**entity_type {
            USER if edit.subject.user == Whom::All => &mut edit.subject.user,
            CLIENT if edit.subject.client == Whom::All => &mut edit.subject.client,
            ADDRESS if asked.entity.len() == 1 => &mut edit.subject.address,
            _ => return Err(no_subject()),
        };
        if entity_name.as_ref().is_some_and(|it| !(1..=MAX_NAME_BYTES).contains(&it.len())) {
            return Err(invalid(format!("a name in a quota has 1 to {MAX_NAME_BYTES} bytes")));
        }
        *whom = entity_name.clone().map_or(Whom::Each, Whom::Named);
    }
    edit.subject.address = edit.subject.address.into_address().map_err(invalid)?;
    let is_for_address = edit.subject.address != Whom::All;
    let fits = |kind: &QuotaKind| (*kind == QuotaKind::Connection) == is_for_address;
    let once = refuse_repeats(asked.ops.iter().map(|it| &it.key));
    for QuotaOperation { key, value, remove } in &asked.ops {
        once(&key)?;
        let kind = QuotaKind::named(key).filter(fits).ok_or_else(|| {
            let names = Vec::from_iter(QuotaKind::ALL.into_iter().filter(fits).map(QuotaKind::name));
            invalid(format!("{key:?} is no quota of this entity; use {}", names.join(", ")))
        })?;
        if !remove {
            kind.check(*value).map_err(invalid)?;
        }
        edit.set(kind, if *remove { 0.0 } else { *value });
    }
    if asked.entity.is_empty() { Err(no_subject()) } else { Ok(edit) }
}

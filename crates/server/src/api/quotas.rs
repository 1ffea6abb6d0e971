//! DescribeClientQuotas and AlterClientQuotas.

use std::sync::Arc;

use wire::access::{AccessChange, MAX_NAME_BYTES, Quota, QuotaEdit, QuotaSubject, Whom};
use wire::kafka::*;
use wire::peer::Change;
use wire::{ApiError, ErrorCode};

use super::broker::{ADMIN_TIMEOUT_MS, refuse_repeats};
use super::{Broker, Caller, Handler, Reply};

const USER: &str = "user";
const CLIENT: &str = "client-id";
/// Tools ask for quotas of this entity type, so filters accept it. No such quotas exist.
const ADDRESS: &str = "ip";
const PRODUCE: &str = "producer_byte_rate";
const FETCH: &str = "consumer_byte_rate";
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

fn invalid(why: impl Into<String>) -> ApiError {
    ErrorCode::INVALID_REQUEST.because(why)
}

fn entity(QuotaSubject { user, client }: &QuotaSubject) -> Vec<QuotaEntity> {
    let part = |(kind, whom): (&str, &Whom)| {
        let entity_name = if let Whom::Named(name) = whom { Some(name.clone()) } else { None };
        (*whom != Whom::All).then(|| QuotaEntity { entity_type: kind.into(), entity_name })
    };
    [(USER, user), (CLIENT, client)].into_iter().filter_map(part).collect()
}

impl Handler<Broker> for DescribeClientQuotasRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<Self::Response> {
        let once = refuse_repeats(self.components.iter().map(|it| &it.entity_type));
        let checked =
            self.components.iter().try_for_each(|it| match (&*it.entity_type, it.match_type, &it._match) {
                (USER | CLIENT | ADDRESS, EXACT, Some(_))
                | (USER | CLIENT | ADDRESS, DEFAULT | ANY, None) => once(&&it.entity_type),
                _ => Err(invalid("filter by user or client-id: by a name, by the default, or by any")),
            });
        let is_asked = |entity: &[QuotaEntity]| {
            let has = |asked: &QuotaComponent| {
                let part = entity.iter().find(|it| it.entity_type == asked.entity_type);
                part.is_some_and(|it| asked.match_type == ANY || it.entity_name == asked._match)
            };
            self.components.iter().all(has) && (!self.strict || entity.len() == self.components.len())
        };
        let describe = |(subject, quota): (&QuotaSubject, &Quota)| {
            let rates = [(PRODUCE, quota.produce), (FETCH, quota.fetch)].into_iter().filter(|it| it.1 > 0);
            let values =
                rates.map(|(key, rate)| QuotaValue { key: key.into(), value: rate as f64 }).collect();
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
        let changes =
            self.entries.iter().map(|it| edit(it).map(AccessChange::EditQuota).map(Change::Access)).collect();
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
    let no_subject = || invalid("a quota is for a user, a client-id, or one of each");
    for QuotaEntity { entity_type, entity_name } in &asked.entity {
        let whom = match &**entity_type {
            USER if edit.subject.user == Whom::All => &mut edit.subject.user,
            CLIENT if edit.subject.client == Whom::All => &mut edit.subject.client,
            _ => return Err(no_subject()),
        };
        if entity_name.as_ref().is_some_and(|it| !(1..=MAX_NAME_BYTES).contains(&it.len())) {
            return Err(invalid(format!("a name in a quota has 1 to {MAX_NAME_BYTES} bytes")));
        }
        *whom = entity_name.clone().map_or(Whom::Each, Whom::Named);
    }
    for QuotaOperation { key, value, remove } in &asked.ops {
        let rate = match &**key {
            PRODUCE if edit.produce < 0 => &mut edit.produce,
            FETCH if edit.fetch < 0 => &mut edit.fetch,
            _ => {
                return Err(invalid(format!(
                    "Highwater's only quotas are {PRODUCE} and {FETCH}; give each once"
                )));
            }
        };
        *rate = match remove {
            true => 0,
            false if *value >= 1.0 && value.fract() == 0.0 => *value as i64,
            false => {
                return Err(invalid(format!(
                    "{key} cannot be {value}; use a whole number of bytes, from 1 up"
                )));
            }
        };
    }
    if asked.entity.is_empty() { Err(no_subject()) } else { Ok(edit) }
}

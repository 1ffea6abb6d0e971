//! Highwater's own requests for backups, and those that brokers send each other for tiering.

use std::sync::Arc;

use wire::ApiError;
use wire::tiering::*;

use super::{Broker, Caller, Handler, Reply};

fn reply(outcome: Option<Result<BackupsResponse, ApiError>>) -> Reply<BackupsResponse> {
    let refusal = |error: ApiError| BackupsResponse {
        error_code: error.code,
        error_message: error.message,
        ..Default::default()
    };
    outcome.map_or(Reply::Close, |outcome| Reply::Now(outcome.unwrap_or_else(refusal)))
}

impl Handler<Broker> for CreateBackupRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<BackupsResponse> {
        reply(caller.unless_gone(broker.tiering.create_backup()).await)
    }
}

impl Handler<Broker> for ListBackupsRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<BackupsResponse> {
        reply(caller.unless_gone(broker.tiering.list_backups(&self)).await)
    }
}

impl Handler<Broker> for CatalogRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<CatalogResponse> {
        Reply::Now(broker.tiering.ask_catalog(self).await)
    }
}

impl Handler<Broker> for PointStepRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<PointStepResponse> {
        caller.unless_gone(broker.tiering.take_step(self)).await.map_or(Reply::Close, Reply::Now)
    }
}

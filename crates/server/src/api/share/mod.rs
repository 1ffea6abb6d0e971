//! What a share group's members ask of a partition's leader, and what brokers ask of each other for them.

mod acknowledge;
mod fetch;
mod sessions;

use std::sync::Arc;

pub use sessions::{OpenedSession, ShareSessions};
use wire::ApiError;
use wire::share::*;

use super::{Broker, Caller, Handler, Reply};

fn reply(outcome: Result<(), ApiError>) -> Reply<ShareOutcome> {
    let (error_code, error_message) = ApiError::fields(&outcome);
    Reply::Now(ShareOutcome { error_code, error_message: error_message.unwrap_or_default() })
}

impl Handler<Broker> for ShareStateRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<ShareStateResponse> {
        Reply::Now(broker.shares.answer_state(self).await.unwrap_or_else(|ApiError { code, message }| {
            ShareStateResponse { error_code: code, error_message: message, ..Default::default() }
        }))
    }
}

impl Handler<Broker> for FindSubscriberRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<ShareOutcome> {
        reply(broker.shares.find_subscriber(self).await)
    }
}

impl Handler<Broker> for WriteDeadLettersRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<ShareOutcome> {
        reply(broker.shares.append_dead_letters(self).await)
    }
}

impl Handler<Broker> for DescribeShareStateRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<DescribeShareStateResponse> {
        let outcome = broker.shares.describe(&self.group_id).await;
        let (error_code, error_message) = ApiError::fields(&outcome);
        let (error_message, partitions) = (error_message.unwrap_or_default(), outcome.unwrap_or_default());
        Reply::Now(DescribeShareStateResponse { error_code, error_message, partitions })
    }
}

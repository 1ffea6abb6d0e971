//! Highwater's own requests by which the command line plans, watches and verifies mirrors, and the one that brokers send each other for them.

use std::sync::Arc;

use wire::ErrorCode;
use wire::mirror::*;

use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for PlanMirrorRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<MirrorPlan> {
        let Some(plan) = caller.unless_gone(broker.mirrors.plan(&self)).await else { return Reply::Close };
        Reply::Now(plan.unwrap_or_else(|error| MirrorPlan {
            error_code: error.code,
            error_message: error.message,
            ..MirrorPlan::default()
        }))
    }
}

impl Handler<Broker> for DescribeMirrorsRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<DescribeMirrorsResponse> {
        match caller.unless_gone(broker.mirrors.describe(self.refresh.as_deref())).await {
            Some(mirrors) => Reply::Now(DescribeMirrorsResponse { error_code: ErrorCode::NONE, mirrors }),
            None => Reply::Close,
        }
    }
}

impl Handler<Broker> for VerifyMirrorRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<VerifyMirrorResponse> {
        Reply::Now(broker.mirrors.verify(self.partition, self.from).await.unwrap_or_else(|error| {
            VerifyMirrorResponse {
                error_code: error.code,
                error_message: error.message,
                ..Default::default()
            }
        }))
    }
}

impl Handler<Broker> for FindEndsRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<FindEndsResponse> {
        Reply::Now(broker.mirrors.find_ends(&self))
    }
}

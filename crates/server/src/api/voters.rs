//! AddRaftVoter, RemoveRaftVoter and UnregisterController.

use std::sync::Arc;

use tokio::time::timeout;
use wire::kafka::{
    AddRaftVoterRequest, AddRaftVoterResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
    UnregisterControllerRequest, UnregisterControllerResponse,
};
use wire::peer::{ChangeVotersRequest, VoterChange};
use wire::{ApiError, ErrorCode, NodeId, Uuid};

use super::broker::{ADMIN_TIMEOUT_MS, admin_timeout};
use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for AddRaftVoterRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<AddRaftVoterResponse> {
        // The request's listeners are ignored: the controller gave its address when it became an observer.
        let voter = (self.voter_id, self.voter_directory_id);
        let outcome =
            pass_on(broker, caller, self.cluster_id, VoterChange::Add, voter, self.timeout_ms).await;
        let (error_code, error_message) = ApiError::fields(&outcome);
        Reply::Now(AddRaftVoterResponse { throttle_time_ms: 0, error_code, error_message })
    }
}

impl Handler<Broker> for RemoveRaftVoterRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<RemoveRaftVoterResponse> {
        let voter = (self.voter_id, self.voter_directory_id);
        let outcome =
            pass_on(broker, caller, self.cluster_id, VoterChange::Remove, voter, ADMIN_TIMEOUT_MS).await;
        let (error_code, error_message) = ApiError::fields(&outcome);
        Reply::Now(RemoveRaftVoterResponse { throttle_time_ms: 0, error_code, error_message })
    }
}

impl Handler<Broker> for UnregisterControllerRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<UnregisterControllerResponse> {
        let observer = (self.controller_id, Uuid::ZERO);
        let outcome = pass_on(broker, caller, None, VoterChange::Forget, observer, ADMIN_TIMEOUT_MS).await;
        let (error_code, error_message) = ApiError::fields(&outcome);
        Reply::Now(UnregisterControllerResponse { throttle_time_ms: 0, error_code, error_message })
    }
}

async fn pass_on(
    broker: &Broker,
    caller: &Caller,
    cluster: Option<String>,
    change: VoterChange,
    (node, store): (NodeId, Uuid),
    timeout_ms: i32,
) -> Result<(), ApiError> {
    let ours = broker.replicas.image().cluster_id();
    if let Some(meant) = cluster.filter(|it| *it != ours) {
        return Err(
            ErrorCode::INCONSISTENT_CLUSTER_ID.because(format!("this is cluster {ours}, not {meant}"))
        );
    }
    let limit = admin_timeout(timeout_ms);
    // The controller gets half the timeout, so that it gives up first and can say why.
    let request = ChangeVotersRequest { change, node, store, wait_ms: (limit / 2).as_millis() as u32 };
    let silence = || {
        caller.audit(format_args!("may have done Alter on Cluster: {:?} voter {node}", request.change));
        ErrorCode::REQUEST_TIMED_OUT.because("no controller answered in time; the change may still be made")
    };
    let answered = caller.unless_gone(timeout(limit, broker.controllers.line().ask(&request, limit))).await;
    let response = answered.and_then(Result::ok).ok_or_else(silence)?;
    match response.error_code {
        ErrorCode::NONE => {
            caller.audit(format_args!("did Alter on Cluster: {:?} voter {node}", request.change));
            Ok(())
        }
        code => Err(code.because(response.error_message)),
    }
}

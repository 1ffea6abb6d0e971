use std::sync::Arc;

use super::{Broker, Caller, Handler, Reply};
use crate::security::{Access, Operation};
use crate::wire::kafka::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

impl Handler<Broker> for ListPartitionReassignmentsRequest {
    const NEEDS: Access = Access::Cluster(Operation::Describe);

    /// No request starts a reassignment, so none is under way. `kafka-topics --describe` asks.
    async fn handle(
        self,
        _: &Arc<Broker>,
        _: &mut Caller,
        _: i16,
    ) -> Reply<ListPartitionReassignmentsResponse> {
        Reply::Now(ListPartitionReassignmentsResponse::default())
    }
}

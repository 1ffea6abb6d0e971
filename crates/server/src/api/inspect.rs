//! Highwater's own requests by which the command line inspects a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::timeout;
use wire::inspect::{
    DescribeReplicasRequest, DescribeReplicasResponse, DescribeStatusRequest, DescribeStatusResponse,
    FindSurplusRequest, FindSurplusResponse, ReplicaDescription,
};
use wire::peer::{DescribeVotersRequest, DescribeVotersResponse};

use super::{Broker, Caller, Handler, Reply};
use crate::diagnostics::{self, Verdict};

impl Handler<Broker> for DescribeReplicasRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<DescribeReplicasResponse> {
        let (topics, mut response) = (BTreeSet::from_iter(self.topics), DescribeReplicasResponse::default());
        for replica in broker.replicas.all() {
            if topics.contains(&replica.id.topic) {
                // A move that ends meanwhile must not look as if it had failed, so it is asked about first.
                let is_relocating = broker.replicas.relocation_of(replica.id).is_some();
                let snapshot = replica.snapshot();
                let place =
                    broker.replicas.dirs().iter().position(|dir| Arc::ptr_eq(dir, snapshot.log.dir()));
                let directory = place.unwrap_or_default() as u16;
                response.replicas.push(ReplicaDescription {
                    directory,
                    is_relocating,
                    ..snapshot.describe()
                });
            }
        }
        Reply::Now(response)
    }
}

impl Handler<Broker> for FindSurplusRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<FindSurplusResponse> {
        let mut response = FindSurplusResponse::default();
        for (id, kept_bytes) in BTreeMap::from_iter(self.limits) {
            let Some(replica) = broker.replicas.get(id) else { continue };
            let found = replica.snapshot().surplus_end(kept_bytes).await;
            response.first_kept.extend(found.map(|offset| (id, offset)));
        }
        Reply::Now(response)
    }
}

impl Handler<Broker> for DescribeStatusRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<DescribeStatusResponse> {
        let (quorum, observation) = tokio::join!(biased; describe_quorum(broker), broker.observe_cluster());
        let image = broker.replicas.image();
        let verdict = Verdict { image: &image, observation: &observation };
        Reply::Now(DescribeStatusResponse {
            answered_by: broker.config.node_id,
            active_controller: broker.controllers.active(),
            voters: broker.controllers.voters(),
            ..diagnostics::status(verdict, &quorum, &caller.listener)
        })
    }
}

/// Empty if no controller is active.
async fn describe_quorum(broker: &Broker) -> DescribeVotersResponse {
    if broker.controllers.active().is_none() {
        return DescribeVotersResponse::default();
    }
    // The active controller waits up to an election timeout for the profile of a frozen controller.
    let (request, limit) =
        (DescribeVotersRequest { wants_profiles: true }, broker.config.election_timeout * 2);
    timeout(limit, broker.controllers.line().ask(&request, limit)).await.unwrap_or_default()
}

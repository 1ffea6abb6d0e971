use std::sync::Arc;

use cluster::metadata::Image;
use tokio::time::timeout;
use wire::ErrorCode;
use wire::kafka::{ElectLeadersRequest, ElectLeadersResponse, PartitionResult, ReplicaElectionResult};
use wire::peer::{Change, ElectionOrder, Outcome};

use super::broker::{SPARE_PARTITIONS, admin_timeout, is_absurd};
use super::{Broker, Caller, Handler, Reply};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

impl Handler<Broker> for ElectLeadersRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<ElectLeadersResponse> {
        let mut response = ElectLeadersResponse::default();
        let is_malformed = self.topic_partitions.iter().flatten().any(|it| is_absurd(&it.topic));
        let count: usize = self.topic_partitions.iter().flatten().map(|it| it.partitions.len()).sum();
        let image = broker.replicas.image();
        if is_malformed
            || count > image.partitions.len() + SPARE_PARTITIONS
            || ![PREFERRED, UNCLEAN].contains(&self.election_type)
        {
            response.error_code = ErrorCode::INVALID_REQUEST;
            return Reply::Now(response);
        }
        let orders = orders(&self, &image);
        let changes = orders.iter().cloned().map(Change::Elect).map(Ok).collect();
        let mut outcomes = broker.administer(caller, changes, false, self.timeout_ms).await;
        if self.election_type == PREFERRED {
            await_handovers(broker, &orders, &mut outcomes, self.timeout_ms).await;
        }
        let results = &mut response.replica_election_results;
        for (order, outcome) in orders.into_iter().zip(outcomes) {
            if results.last().is_none_or(|it| it.topic != order.topic) {
                results.push(ReplicaElectionResult { topic: order.topic, partition_result: Vec::new() });
            }
            if self.topic_partitions.is_some() || outcome.error_code != ErrorCode::ELECTION_NOT_NEEDED {
                let result = PartitionResult {
                    partition_id: order.index,
                    error_code: outcome.error_code,
                    error_message: outcome.message(),
                };
                results.last_mut().expect("it was just added").partition_result.push(result);
            }
        }
        Reply::Now(response)
    }
}

fn orders(request: &ElectLeadersRequest, image: &Image) -> Vec<ElectionOrder> {
    let order = |topic: &String, index| ElectionOrder {
        topic: topic.clone(),
        index,
        unclean: request.election_type == UNCLEAN,
    };
    match &request.topic_partitions {
        Some(topics) => {
            topics.iter().flat_map(|it| it.partitions.iter().map(|&index| order(&it.topic, index))).collect()
        }
        None => image
            .topics
            .values()
            .flat_map(|it| (0..it.partitions).map(|index| order(&it.name, index)))
            .collect(),
    }
}

/// Waits for the leaders to change. The controller only starts each handover, but the client expects the
/// election to be complete.
async fn await_handovers(
    broker: &Broker,
    orders: &[ElectionOrder],
    outcomes: &mut [Outcome],
    timeout_ms: i32,
) {
    let state = |image: &Image, order: &ElectionOrder| {
        image.partition_named(&order.topic, order.index).ok().map(|it| it.1.clone())
    };
    let are_over =
        |image: &Arc<Image>| orders.iter().filter_map(|it| state(image, it)).all(|it| it.successor.is_none());
    _ = timeout(admin_timeout(timeout_ms), broker.replicas.images().wait_for(are_over)).await;
    let image = broker.replicas.image();
    for (order, outcome) in orders.iter().zip(outcomes).filter(|(_, it)| !it.error_code.is_error()) {
        if let Some(partition) = state(&image, order).filter(|it| it.leader != Some(it.replicas[0])) {
            let why = format!("broker {} did not catch up in time; try again", partition.replicas[0]);
            *outcome = ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE.because(why).into();
        }
    }
}

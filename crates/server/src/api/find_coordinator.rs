use std::sync::Arc;

use broker::coordinator::partition_of;
use cluster::metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use wire::kafka::{FindCoordinatorRequest, FindCoordinatorResponse, FoundCoordinator, NodeEndpoint};
use wire::peer::Change;
use wire::{ApiError, ErrorCode};

use super::broker::endpoint;
use super::{Broker, Caller, Handler, Reply};

const GROUP: i8 = 0;
pub const TRANSACTION: i8 = 1;
/// The longest wait for the creation of the coordinators' topic. The creation goes on afterwards.
const CREATION_TIMEOUT_MS: i32 = 2000;

impl Handler<Broker> for FindCoordinatorRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<FindCoordinatorResponse> {
        let topic = match self.key_type {
            GROUP => create_if_missing(broker, caller, OFFSETS_TOPIC).await,
            TRANSACTION => create_if_missing(broker, caller, TRANSACTIONS_TOPIC).await,
            _ => {
                Err(ErrorCode::INVALID_REQUEST.because("Highwater coordinates only groups and transactions"))
            }
        };
        let image = broker.replicas.image();
        let answer = |key: String| match topic
            .clone()
            .and_then(|topic| find(&image, topic, &key, &caller.listener))
        {
            Ok(NodeEndpoint { node_id, host, port, .. }) => {
                FoundCoordinator { key, node_id: Some(node_id), host, port, ..Default::default() }
            }
            Err(ApiError { code, message }) => {
                FoundCoordinator { key, error_code: code, error_message: Some(message), ..Default::default() }
            }
        };
        Reply::Now(if version >= 4 {
            let coordinators = self.coordinator_keys.into_iter().map(answer).collect();
            FindCoordinatorResponse { coordinators, ..Default::default() }
        } else {
            let FoundCoordinator { node_id, host, port, error_code, error_message, .. } = answer(self.key);
            FindCoordinatorResponse { error_code, error_message, node_id, host, port, ..Default::default() }
        })
    }
}

pub(super) async fn create_if_missing(
    broker: &Broker,
    caller: &Caller,
    topic: &'static str,
) -> Result<&'static str, ApiError> {
    if broker.replicas.image().topics_by_name.contains_key(topic) {
        return Ok(topic);
    }
    let creation = Ok(Change::CreateTopic(broker.new_topic(topic.into())));
    let outcome = broker.pass_on(caller, vec![creation], false, CREATION_TIMEOUT_MS).await.remove(0);
    match outcome.error_code {
        ErrorCode::NONE | ErrorCode::TOPIC_ALREADY_EXISTS => Ok(topic),
        _ => Err(ErrorCode::COORDINATOR_NOT_AVAILABLE
            .because(format!("{topic} could not be created: {}", outcome.error_message))),
    }
}

fn find(image: &Image, topic: &str, key: &str, listener: &str) -> Result<NodeEndpoint, ApiError> {
    let index = image.topics_by_name.get(topic).map_or(0, |it| partition_of(key, it.partitions));
    let leader = image.partition_named(topic, index).ok().and_then(|(_, partition)| partition.leader);
    leader.and_then(|id| endpoint(image, id, listener)).ok_or_else(|| {
        ErrorCode::COORDINATOR_NOT_AVAILABLE
            .because(format!("{topic}:{index} has no leader; see `highwater status`"))
    })
}

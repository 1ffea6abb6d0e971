//! An operator who uses Highwater's own requests, as the command line does.

use std::time::Duration;

use cluster::client::Cluster;
use highwater_server::diagnostics::ClusterSnapshot;
use wire::inspect::{OperateRequest, ReadSetAsideRequest};
use wire::kafka::{AlterReplicaLogDir, AlterReplicaLogDirTopic, AlterReplicaLogDirsRequest};
use wire::peer::{Order, Outcome};
use wire::{ErrorCode, NodeId};

use super::{Client, address};
use crate::world::Topic;

impl Client {
    /// Repeats the order until it is carried out or refused.
    pub fn order(&self, order: Order) -> impl Future<Output = Outcome> + Send + use<> {
        let request = OperateRequest { orders: vec![order], validate_only: false, timeout_ms: 1000 };
        self.insist(request, |mut it| {
            it.outcomes.pop().filter(|it| it.error_code != ErrorCode::REQUEST_TIMED_OUT)
        })
    }

    pub fn restore_topic(&self, topic: Topic, name: &str) -> impl Future<Output = ErrorCode> + Send + use<> {
        let restore = self.order(Order::RestoreTopic((topic.id.topic, name.into())));
        async move { restore.await.error_code }
    }

    /// Gives the order once, and does not wait for what it starts.
    pub async fn order_once(&self, order: Order) -> Option<ErrorCode> {
        let request = OperateRequest { orders: vec![order], validate_only: false, timeout_ms: 1000 };
        Some(self.call(self.any_broker(), &request, Duration::from_secs(1)).await?.outcomes[0].error_code)
    }

    /// Asks once that a replica move to another of its broker's directories.
    pub fn relocate(
        &self,
        topic: Topic,
        broker: NodeId,
        path: &str,
    ) -> impl Future<Output = Option<ErrorCode>> + Send + use<> {
        let topics =
            vec![AlterReplicaLogDirTopic { name: topic.name.into(), partitions: vec![topic.id.index] }];
        let request =
            AlterReplicaLogDirsRequest { dirs: vec![AlterReplicaLogDir { path: path.into(), topics }] };
        let client = self.clone();
        async move {
            Some(client.call(broker, &request, Duration::ZERO).await?.results[0].partitions[0].error_code)
        }
    }

    pub fn survey(&self, broker: NodeId) -> impl Future<Output = ClusterSnapshot> + Send + use<> {
        let cluster = Cluster::new(self.network.clone(), vec![address(broker)], Duration::ZERO);
        async move {
            loop {
                // A broker without a quorum closes its connections now and then.
                if let Ok(survey) = ClusterSnapshot::observed(&cluster).await {
                    return survey;
                }
            }
        }
    }
}

impl Topic {
    pub fn set_aside_request(self) -> ReadSetAsideRequest {
        ReadSetAsideRequest { partition: self.id, position: 0 }
    }
}

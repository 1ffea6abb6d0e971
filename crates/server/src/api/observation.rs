//! Asks every broker what keeps it from taking writes now. `diagnostics::Verdict` judges the answers.

use std::sync::Arc;
use std::time::Duration;

use cluster::metadata::BrokerState;
use futures_util::future::join_all;
use wire::NodeId;
use wire::inspect::{Observation, ObserveRequest, Obstacle};
use wire::kafka::ApiVersionsRequest;

use super::{Broker, Caller, Handler, Reply};

/// A broker that takes longer counts as not answering. Tools wait only a few seconds for the whole observation.
const PATIENCE: Duration = Duration::from_secs(1);

impl Handler<Broker> for ObserveRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<Observation> {
        Reply::Now(broker.observe_itself().await)
    }
}

impl Broker {
    pub async fn observe_cluster(&self) -> Observation {
        let image = self.replicas.image();
        let others = image
            .brokers
            .values()
            .filter(|it| it.id != self.config.node_id && it.state != BrokerState::Fenced);
        let asking = Vec::from_iter(
            others.map(|other| async { (other.id, self.observe(other.id, other.format).await) }),
        );
        let (mut whole, answers) = tokio::join!(biased; self.observe_itself(), join_all(asking));
        for (id, answer) in answers {
            match answer {
                Some(part) => {
                    whole.obstacles.extend(part.obstacles);
                    whole.full_disks.extend(part.full_disks);
                    whole.failed_disks.extend(part.failed_disks);
                }
                None => whole.unanswered.push(id),
            }
        }
        whole.lacks_controller = self.controllers.active().is_none();
        whole
    }

    /// `format` is the newest that the other broker reads. A broker of format 1 can only show that it is alive.
    async fn observe(&self, other: NodeId, format: i16) -> Option<Observation> {
        match format {
            ..2 => self
                .observations
                .call(other, &ApiVersionsRequest::default(), PATIENCE)
                .await
                .ok()
                .map(|_| Observation::default()),
            _ => self.observations.call(other, &ObserveRequest {}, PATIENCE).await.ok(),
        }
    }

    async fn observe_itself(&self) -> Observation {
        let me = self.config.node_id;
        let mut observation = Observation::default();
        for dir in self.replicas.dirs() {
            let disk = (me, dir.path().display().to_string());
            if dir.is_failed() {
                observation.failed_disks.push(disk);
            } else if dir.is_full() {
                observation.full_disks.push(disk);
            }
        }
        let image = self.replicas.image();
        for (&id, _) in image.partitions.iter().filter(|(_, partition)| partition.leader == Some(me)) {
            let obstacle = match self.replicas.get(id) {
                Some(replica) => replica.obstacle(),
                None => self.replicas.newest_image().partitions.contains_key(&id).then_some(Obstacle::NoLog),
            };
            observation.obstacles.extend(obstacle.map(|obstacle| (id, obstacle)));
            tokio::task::consume_budget().await;
        }
        observation
    }
}

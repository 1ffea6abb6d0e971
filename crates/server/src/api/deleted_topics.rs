//! Lists the deleted topics that are kept, and gives them up when a disk is short of space.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use cluster::metadata::Topic;
use tokio::time::{sleep, timeout};
use wire::deleted::{DeletedTopic, ListDeletedTopicsRequest, ListDeletedTopicsResponse};
use wire::peer::{AdministerRequest, Change, Order};
use wire::{ErrorCode, PartitionId};

use super::{Broker, Caller, Handler, Reply};

const SPACE_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(5);

impl Handler<Broker> for ListDeletedTopicsRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<ListDeletedTopicsResponse> {
        let image = broker.replicas.newest_image();
        let describe = |topic: Arc<Topic>| DeletedTopic {
            id: topic.id,
            name: topic.name.clone(),
            partitions: topic.partitions,
            deleted_ms: topic.deletion.time_ms,
            kept_until_ms: topic.deletion.kept_until_ms(broker.platform.host.wall_clock_ms()),
            brokers: {
                let replicas =
                    image.partitions_of(topic.id).flat_map(|(_, partition)| partition.replicas.clone());
                BTreeSet::from_iter(replicas).into_iter().collect()
            },
        };
        let grace_of = |topic: &Arc<Topic>| {
            let first = image.partitions[&PartitionId { topic: topic.id, index: 0 }].assignment()[0];
            image.deletion_grace_ms(topic, first, &broker.config.explicit)
        };
        let (mut holders, mut leavers) = (BTreeSet::new(), BTreeSet::new());
        for (_, partition) in image.deleted.topics().flat_map(|topic| image.partitions_of(topic.id)) {
            holders.extend(partition.replicas.iter().copied());
            let target = partition.target();
            if partition.leader.is_some() && target.iter().all(|&id| image.is_active(id)) {
                leavers.extend(partition.replicas.iter().copied().filter(|id| !target.contains(id)));
            }
        }
        Reply::Now(ListDeletedTopicsResponse {
            holders: holders.into_iter().collect(),
            leavers: leavers.into_iter().collect(),
            error_code: ErrorCode::NONE,
            topics: image.deleted.oldest_first().into_iter().map(describe).collect(),
            grace_ms: image.topics.get(&self.candidate).map_or(0, grace_of),
        })
    }
}

impl Broker {
    /// Has the controller purge deleted topics, one at a time, while a disk that holds any of them is short of space.
    pub async fn purge_for_space(&self) -> ! {
        let mut images = self.replicas.images();
        loop {
            _ = images.wait_for(|image| !image.deleted.is_empty()).await;
            let Some(topic) = self.replicas.deleted_topic_in_the_way().await else {
                sleep(SPACE_CHECK_INTERVAL).await;
                continue;
            };
            let order = Order::FreeSpace((topic, self.config.node_id));
            let request = AdministerRequest { changes: vec![Change::Operate(order)], validate_only: false };
            let purge = async {
                self.controllers.line().ask(&request, CONTROLLER_PATIENCE).await;
                _ = images.wait_for(|image| !image.deleted.contains(topic)).await;
            };
            _ = timeout(CONTROLLER_PATIENCE, purge).await;
        }
    }
}

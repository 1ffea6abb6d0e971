//! Asks this cluster's own leaders where their logs end. Kafka's requests will not do, because a node's user needs no ACL
//! on any topic.

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::metadata::Image;
use futures_util::future::join_all;
use wire::mirror::{EndQuestion, FindEndsRequest, FindEndsResponse, FoundEnd};
use wire::{LeaderEpoch, NodeId, Offset, PartitionId};

use super::Mirrors;
use crate::replication::Calls;

const LIMIT: Duration = Duration::from_secs(5);

impl Mirrors {
    pub fn find_ends(&self, request: &FindEndsRequest) -> FindEndsResponse {
        let answer = |&EndQuestion { partition, leader_epoch, epoch }: &EndQuestion| {
            let own = self.host.replicas.get(partition)?.snapshot();
            let (epoch, end) = match epoch {
                Some(_) => own.end_of_epoch(epoch, Some(leader_epoch)).ok()??,
                None => (leader_epoch, own.certain_high_watermark(leader_epoch)?),
            };
            Some(FoundEnd { partition, epoch, end })
        };
        FindEndsResponse { ends: request.questions.iter().filter_map(answer).collect() }
    }
}

/// For each partition, where the given epoch ends, or else the high watermark. A partition is left out unless the leader
/// in `image` answers.
pub async fn ask(
    calls: &Calls,
    image: &Image,
    asked: impl IntoIterator<Item = (PartitionId, Option<LeaderEpoch>)>,
) -> BTreeMap<PartitionId, (LeaderEpoch, Offset)> {
    let mut requests = BTreeMap::<NodeId, FindEndsRequest>::new();
    for (partition, epoch) in asked {
        let Some((leader, leader_epoch)) =
            image.partitions.get(&partition).and_then(|it| Some((it.leader?, it.leader_epoch)))
        else {
            continue;
        };
        requests.entry(leader).or_default().questions.push(EndQuestion { partition, leader_epoch, epoch });
    }
    let calls = Vec::from_iter(requests.iter().map(|(&leader, request)| calls.call(leader, request, LIMIT)));
    let found = join_all(calls).await.into_iter().flatten().flat_map(|response| response.ends);
    found.map(|it| (it.partition, (it.epoch, it.end))).collect()
}

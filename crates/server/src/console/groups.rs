//! Groups, and how far behind they are.

use std::collections::{BTreeMap, BTreeSet};

use cluster::metadata::OFFSETS_TOPIC;
use futures_util::future::join_all;
use serde_json::{Value, json};
use wire::consumer_protocol::{self, Assignment, CONSUMER};
use wire::inspect::{Lag, MeasureLagRequest};
use wire::kafka::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, ListGroupsRequest, ListedGroup, OffsetFetchRequest,
    OffsetFetchRequestGroup,
};
use wire::share::SharePartitionSummary;
use wire::{ErrorCode, NodeId, Offset, PartitionId, TopicId};

use super::{Page, Picture, queues, search};
use crate::http::Request;

const SHARE: &str = "share";
const MAX_MEMBERS_SHOWN: usize = 200;
const MAX_REFUSALS_KEPT: usize = 1000;

/// The position in a partition for which the group has no offset. Its whole log counts as unread.
const UNCOMMITTED: Offset = Offset(-1);

pub type Position = (PartitionId, Offset);

#[derive(Default)]
pub struct Details {
    pub members: Vec<Value>,
    pub positions: Vec<Position>,
    /// The topics of which it has an offset or an assignment.
    pub topics: BTreeSet<TopicId>,
    pub is_refused: bool,
    /// A share group's states, if they are known.
    pub queues: Option<Vec<SharePartitionSummary>>,
}

/// A page of groups. With the query parameter `id`, only that group, with its members and a page of its
/// partitions.
pub async fn list(picture: &Picture, request: &Request) -> Value {
    let (id, matches) = (request.query("id"), search(request));
    let ask = async |broker| (broker, picture.ask(broker, &ListGroupsRequest::default()).await);
    let mut all = BTreeMap::new();
    let mut listed_by = Vec::new();
    for (broker, answer) in join_all(Vec::from_iter(up(picture).map(ask))).await {
        listed_by.extend(answer.as_ref().filter(|it| !it.error_code.is_error()).map(|_| broker));
        let groups = answer.unwrap_or_default().groups.into_iter();
        let wanted =
            groups.filter(|it| id.as_ref().map_or_else(|| matches(&it.group_id), |id| *id == it.group_id));
        all.extend(wanted.map(|it| (it.group_id.clone(), (broker, it))));
    }
    let page = Page::of(all.into_values().collect(), request);
    let describe = |broker| describe(picture, broker, &page.items);
    let details =
        BTreeMap::from_iter(join_all(Vec::from_iter(up(picture).map(describe))).await.into_iter().flatten());
    let lags = measure(picture, details.values().flat_map(|it| it.positions.clone()).collect()).await;

    let (image, nothing) = (&picture.snapshot.image, Details::default());
    let mut listing = page.json(|(coordinator, group)| {
        let Details { members, positions, is_refused, queues, .. } =
            details.get(&group.group_id).unwrap_or(&nothing);
        let measured = positions.iter().filter_map(|it| lags.get(it));
        let (beyond_end, known): (Vec<_>, Vec<_>) = measured.partition(|lag| lag.is_beyond_end);
        let mut row = json!({
            "id": group.group_id,
            "state": group.group_state,
            "protocol": group.group_type,
            "coordinator": coordinator,
            "is_refused": is_refused,
            "member_count": (!is_refused).then_some(members.len()),
            "partition_count": (!is_refused).then_some(positions.len()),
            "lag": (!known.is_empty()).then(|| known.iter().map(|it| it.records).sum::<i64>()),
            "lag_seconds": known.iter().filter_map(|it| it.seconds()).reduce(f64::max),
            "is_partial": known.len() < positions.len(),
            "is_beyond_end": !beyond_end.is_empty(),
        });
        if id.is_some() {
            row["members"] = members.iter().take(MAX_MEMBERS_SHOWN).cloned().collect();
            row["partitions"] = Page::of(positions.clone(), request).json(|position @ (id, offset)| {
                let lag = lags.get(position);
                json!({
                    "topic": image.topics.get(&id.topic).map(|it| &it.name),
                    "index": id.index,
                    "offset": Some(offset).filter(|&&offset| offset != UNCOMMITTED),
                    "high_watermark": lag.map(|it| it.high_watermark),
                    "lag": lag.filter(|it| !it.is_beyond_end).map(|it| it.records),
                    "lag_seconds": lag.filter(|it| !it.is_beyond_end).and_then(Lag::seconds),
                    "is_beyond_end": lag.is_some_and(|it| it.is_beyond_end),
                })
            });
        }
        if let Some(queues) = queues {
            queues::amend(&mut row, picture, queues, &lags, id.is_some().then_some(request));
        } else if group.group_type == SHARE {
            row["partition_count"] = Value::Null;
        }
        row
    });
    let shares =
        image.topics_by_name.get(OFFSETS_TOPIC).into_iter().flat_map(|topic| image.partitions_of(topic.id));
    let is_listed = |leader: NodeId| listed_by.contains(&leader);
    listing["is_partial"] =
        (listed_by.is_empty() || !shares.into_iter().all(|(_, it)| it.leader.is_some_and(is_listed))).into();
    listing
}

fn up(picture: &Picture) -> impl Iterator<Item = NodeId> {
    Vec::from_iter(picture.brokers.keys().copied().filter(|&it| picture.snapshot.image.is_active(it)))
        .into_iter()
}

/// The details of those `groups` that `broker` coordinates.
async fn describe(
    picture: &Picture,
    broker: NodeId,
    groups: &[(NodeId, ListedGroup)],
) -> BTreeMap<String, Details> {
    let mut all = BTreeMap::new();
    let (mut share_ids, mut consumer_ids) = (Vec::new(), Vec::new());
    for (_, ListedGroup { group_id, group_type, .. }) in groups.iter().filter(|it| it.0 == broker) {
        if picture.refused_groups.lock().contains(group_id) {
            all.insert(group_id.clone(), Details { is_refused: true, ..Details::default() });
        } else if group_type == SHARE {
            share_ids.push(group_id.clone());
        } else {
            consumer_ids.push(group_id.clone());
        }
    }
    all.extend(describe_consumers(picture, broker, consumer_ids).await);
    all.extend(queues::describe(picture, broker, share_ids).await);
    let mut refused = picture.refused_groups.lock();
    let room = MAX_REFUSALS_KEPT.saturating_sub(refused.len());
    refused.extend(all.iter().filter(|(_, it)| it.is_refused).map(|(id, _)| id.clone()).take(room));
    all
}

pub fn member(id: &str, client: &str, host: &str) -> Value {
    json!({"id": id, "client_id": client, "host": host.trim_start_matches('/')})
}

async fn describe_consumers(
    picture: &Picture,
    broker: NodeId,
    ids: Vec<String>,
) -> BTreeMap<String, Details> {
    let mut all = BTreeMap::<_, Details>::new();
    if ids.is_empty() {
        return all;
    }
    let image = &picture.snapshot.image;
    let request = DescribeGroupsRequest { groups: ids.clone(), ..Default::default() };
    for group in picture.ask(broker, &request).await.unwrap_or_default().groups {
        let members = group.members.iter().map(|it| member(&it.member_id, &it.client_id, &it.client_host));
        let consumers = group.members.iter().filter(|_| group.protocol_type == CONSUMER);
        let assignments =
            consumers.flat_map(|it| consumer_protocol::decode::<Assignment>(&it.member_assignment));
        let topics = assignments
            .flat_map(|it| it.assigned_partitions)
            .filter_map(|it| image.topics_by_name.get(&it.topic));
        let details = all.entry(group.group_id).or_default();
        details.members.extend(members);
        details.topics.extend(topics.map(|topic| topic.id));
    }
    let request = ConsumerGroupDescribeRequest { group_ids: ids.clone(), ..Default::default() };
    for group in picture.ask(broker, &request).await.unwrap_or_default().groups {
        let members = group.members.iter().map(|it| member(&it.member_id, &it.client_id, &it.client_host));
        let details = all.entry(group.group_id).or_default();
        details.members.extend(members);
        details.topics.extend(
            group.members.iter().flat_map(|it| &it.assignment.topic_partitions).map(|it| it.topic_id),
        );
    }
    let groups =
        ids.into_iter().map(|group_id| OffsetFetchRequestGroup { group_id, ..Default::default() }).collect();
    for group in picture
        .ask(broker, &OffsetFetchRequest { groups, ..Default::default() })
        .await
        .unwrap_or_default()
        .groups
    {
        let Details { positions, topics, is_refused, .. } = all.entry(group.group_id).or_default();
        *is_refused = group.error_code == ErrorCode::GROUP_AUTHORIZATION_FAILED;
        let mut committed = BTreeMap::new();
        for topic in group.topics {
            let id = |index| PartitionId { topic: topic.topic_id, index };
            committed.extend(topic.partitions.iter().map(|it| (id(it.partition_index), it.committed_offset)));
            topics.insert(topic.topic_id);
        }
        let all_partitions = topics.iter().flat_map(|&topic| image.partitions_of(topic));
        positions
            .extend(all_partitions.map(|(id, _)| (id, committed.get(&id).copied().unwrap_or(UNCOMMITTED))));
    }
    all
}

async fn measure(picture: &Picture, positions: Vec<Position>) -> BTreeMap<Position, Lag> {
    let leader = |id| picture.snapshot.image.partitions.get(id)?.leader;
    let requests = Vec::from_iter(up(picture).map(|broker| {
        let positions = positions.iter().filter(|it| leader(&it.0) == Some(broker)).copied().collect();
        (broker, MeasureLagRequest { positions })
    }));
    let answers =
        join_all(Vec::from_iter(requests.iter().map(|(broker, it)| picture.ask(*broker, it)))).await;
    let pairs = requests.into_iter().zip(answers);
    let lags = pairs.flat_map(|((_, request), answer)| {
        request.positions.into_iter().zip(answer.unwrap_or_default().lags)
    });
    lags.filter(|(_, it)| !it.error_code.is_error()).collect()
}

//! Groups, and how far behind they are.

use std::collections::{BTreeMap, BTreeSet};

use cluster::metadata::OFFSETS_TOPIC;
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};
use wire::consumer_protocol::{self, Assignment, CONSUMER};
use wire::inspect::{Lag, MeasureLagRequest};
use wire::kafka::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, DescribedAssignment, ListGroupsRequest, ListedGroup,
    OffsetFetchRequest, OffsetFetchRequestGroup,
};
use wire::share::SharePartitionSummary;
use wire::{ErrorCode, NodeId, Offset, PartitionId, TopicId};

use super::{Page, Picture, queues, search};
use crate::http::Request;

const SHARE: &str = "share";
const CLASSIC: &str = "classic";
/// Only a group's description tells which topics it reads, so a search by topic describes up to this many.
const MAX_GROUPS_SEARCHED: usize = 1000;
/// A partition of a share group can have any number of members.
const MAX_OWNERS_SHOWN: usize = 3;

/// The position in a partition for which the group has no offset. Its whole log counts as unread.
pub const UNCOMMITTED: Offset = Offset(-1);

pub type Position = (PartitionId, Offset);

#[derive(Default)]
pub struct Details {
    pub members: Vec<Member>,
    pub positions: Vec<Position>,
    pub is_refused: bool,
    /// A share group's states, if they are known.
    pub queues: Option<Vec<SharePartitionSummary>>,
}

#[derive(Serialize)]
pub struct Member {
    id: String,
    client_id: String,
    host: String,
    partition_count: usize,
    #[serde(skip)]
    partitions: BTreeSet<PartitionId>,
}

impl Member {
    pub fn new(id: &str, client_id: &str, host: &str, partitions: BTreeSet<PartitionId>) -> Self {
        let host = host.trim_start_matches('/').into();
        Self {
            id: id.into(),
            client_id: client_id.into(),
            host,
            partition_count: partitions.len(),
            partitions,
        }
    }
}

pub fn assigned(assignment: &DescribedAssignment) -> BTreeSet<PartitionId> {
    let topics = assignment.topic_partitions.iter();
    topics
        .flat_map(|it| it.partitions.iter().map(|&index| PartitionId { topic: it.topic_id, index }))
        .collect()
}

/// Says in a partition's row which members have the partition.
pub fn add_owners(row: &mut Value, id: PartitionId, members: &[Member]) {
    let owners = members.iter().filter(|member| member.partitions.contains(&id));
    row["member_count"] = owners.clone().count().into();
    row["members"] = json!(Vec::from_iter(owners.take(MAX_OWNERS_SHOWN)));
}

impl Details {
    /// Forgets the other topics. False if the group has neither an offset nor a member in this one.
    fn narrow_to(&mut self, topic: TopicId) -> bool {
        self.members.retain(|member| member.partitions.iter().any(|id| id.topic == topic));
        self.positions.retain(|(id, _)| id.topic == topic);
        self.queues.iter_mut().for_each(|queues| queues.retain(|queue| queue.partition.topic == topic));
        !self.positions.is_empty() || !self.members.is_empty()
    }
}

/// A page of groups. With the query parameter `id`, only that group, with a page of its members and of its
/// partitions. With `topic`, only the groups that read that topic, and their figures for it.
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
    let (image, nothing) = (&picture.snapshot.image, Details::default());
    let (mut all, mut unsearched) = (Vec::from_iter(all.into_values()), 0);
    let (page, details) = if let Some(name) = request.query("topic") {
        unsearched = all.drain(all.len().min(MAX_GROUPS_SEARCHED)..).count();
        let mut details = describe_all(picture, &all).await;
        unsearched += details.values().filter(|it| it.is_refused).count();
        let topic = image.topics_by_name.get(&name);
        details.retain(|_, it| topic.is_some_and(|topic| it.narrow_to(topic.id)));
        all.retain(|(_, group)| details.contains_key(&group.group_id));
        (Page::of(all, request), details)
    } else {
        let page = Page::of(all, request);
        let details = describe_all(picture, &page.items).await;
        (page, details)
    };
    let shown = page.items.iter().filter_map(|(_, group)| details.get(&group.group_id));
    let positions = Vec::from_iter(shown.flat_map(|it| it.positions.clone()));
    let lags = measure(picture, positions).await;

    let mut listing = page.json(|(coordinator, group)| {
        let Details { members, positions, is_refused, queues } =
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
            let page = Page::at("members_from", members.iter().collect(), request);
            (row["members"], row["members_page"]) = (json!(page.items), page.place());
            row["partitions"] = Page::of(positions.clone(), request).json(|position @ (id, offset)| {
                let lag = lags.get(position);
                let mut partition = json!({
                    "topic": image.topics.get(&id.topic).map(|it| &it.name),
                    "index": id.index,
                    "offset": Some(offset).filter(|&&offset| offset != UNCOMMITTED),
                    "high_watermark": lag.map(|it| it.high_watermark),
                    "lag": lag.filter(|it| !it.is_beyond_end).map(|it| it.records),
                    "lag_seconds": lag.filter(|it| !it.is_beyond_end).and_then(Lag::seconds),
                    "is_beyond_end": lag.is_some_and(|it| it.is_beyond_end),
                });
                add_owners(&mut partition, *id, members);
                partition
            });
        }
        if let Some(queues) = queues {
            queues::amend(&mut row, picture, queues, members, &lags, id.is_some().then_some(request));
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
    listing["unsearched"] = unsearched.into();
    listing
}

fn up(picture: &Picture) -> impl Iterator<Item = NodeId> {
    Vec::from_iter(picture.brokers.keys().copied().filter(|&it| picture.snapshot.image.is_active(it)))
        .into_iter()
}

async fn describe_all(picture: &Picture, groups: &[(NodeId, ListedGroup)]) -> BTreeMap<String, Details> {
    let each = Vec::from_iter(up(picture).map(|broker| describe(picture, broker, groups)));
    join_all(each).await.into_iter().flatten().collect()
}

/// The details of those `groups` that `broker` coordinates.
async fn describe(
    picture: &Picture,
    broker: NodeId,
    groups: &[(NodeId, ListedGroup)],
) -> BTreeMap<String, Details> {
    let mut all = BTreeMap::new();
    let (mut share_ids, mut consumers) = (Vec::new(), Vec::new());
    for (_, group @ ListedGroup { group_id, group_type, .. }) in groups.iter().filter(|it| it.0 == broker) {
        if picture.refused_groups.contains(group_id) {
            all.insert(group_id.clone(), Details { is_refused: true, ..Details::default() });
        } else if group_type == SHARE {
            share_ids.push(group_id.clone());
        } else {
            consumers.push(group);
        }
    }
    all.extend(describe_consumers(picture, broker, &consumers).await);
    all.extend(queues::describe(picture, broker, share_ids).await);
    all.iter().filter(|(_, it)| it.is_refused).for_each(|(id, _)| picture.refused_groups.add(id));
    all
}

async fn describe_consumers(
    picture: &Picture,
    broker: NodeId,
    groups: &[&ListedGroup],
) -> BTreeMap<String, Details> {
    let mut all = BTreeMap::<_, Details>::new();
    if groups.is_empty() {
        return all;
    }
    let image = &picture.snapshot.image;
    // A request for a group of the other protocol would count as an error in the broker's metrics.
    let ids = |is_classic: bool| {
        let alike = groups.iter().filter(|group| (group.group_type == CLASSIC) == is_classic);
        Vec::from_iter(alike.map(|group| group.group_id.clone()))
    };
    let request = DescribeGroupsRequest { groups: ids(true), ..Default::default() };
    for group in picture.ask(broker, &request).await.unwrap_or_default().groups {
        let members = group.members.iter().map(|it| {
            let assignment = consumer_protocol::decode::<Assignment>(&it.member_assignment).ok();
            let topics = assignment.filter(|_| group.protocol_type == CONSUMER).unwrap_or_default();
            let mut partitions = BTreeSet::new();
            for assigned in topics.assigned_partitions {
                let Some(topic) = image.topics_by_name.get(&assigned.topic) else { continue };
                partitions.extend(
                    assigned.partitions.into_iter().map(|index| PartitionId { topic: topic.id, index }),
                );
            }
            Member::new(&it.member_id, &it.client_id, &it.client_host, partitions)
        });
        all.entry(group.group_id).or_default().members.extend(members);
    }
    let request = ConsumerGroupDescribeRequest { group_ids: ids(false), ..Default::default() };
    for group in picture.ask(broker, &request).await.unwrap_or_default().groups {
        let members = group.members.iter();
        let members = members
            .map(|it| Member::new(&it.member_id, &it.client_id, &it.client_host, assigned(&it.assignment)));
        all.entry(group.group_id).or_default().members.extend(members);
    }
    let groups = groups
        .iter()
        .map(|it| OffsetFetchRequestGroup { group_id: it.group_id.clone(), ..Default::default() })
        .collect();
    for group in picture
        .ask(broker, &OffsetFetchRequest { groups, ..Default::default() })
        .await
        .unwrap_or_default()
        .groups
    {
        let Details { members, positions, is_refused, .. } = all.entry(group.group_id).or_default();
        let mut topics = BTreeSet::from_iter(members.iter().flat_map(|it| &it.partitions).map(|id| id.topic));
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

pub async fn measure(picture: &Picture, positions: Vec<Position>) -> BTreeMap<Position, Lag> {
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

//! `highwater groups describe`.

use std::collections::{BTreeMap, BTreeSet};

use cluster::client::{Cluster, Group, Topic};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use wire::consumer_protocol::{self, Assignment, CONSUMER};
use wire::kafka::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, DescribedAssignment, DescribedConsumerGroup,
    DescribedGroup, DescribedShareGroup, ShareGroupDescribeRequest,
};
use wire::platform::os;
use wire::{ErrorCode, NodeId, Offset, PartitionId};

use super::position::Partition;
use super::queue::{self, Queue};
use super::{missing, shown};
use crate::cli::Outcome;
use crate::cli::options::Client;
use crate::cli::output::{self, counted, joined, or_dash};

pub const SHARE: &str = "share";
const STREAMS: &str = "streams";
const PARTITIONS_AT_ONCE: usize = 8;

#[derive(Default, Serialize)]
pub struct Description {
    group: String,
    /// "classic" or "consumer", as in `group.protocol`, or "share". Kafka also has "streams".
    pub protocol: &'static str,
    state: String,
    assignor: Option<String>,
    coordinator: Option<NodeId>,
    pub members: Vec<Member>,
    partitions: Partitions,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Partitions {
    Committed(Vec<Progress>),
    Shared(Vec<Queue>),
}

impl Default for Partitions {
    fn default() -> Self {
        Self::Committed(Vec::new())
    }
}

impl Description {
    pub fn is_share(&self) -> bool {
        self.protocol == SHARE
    }
}

#[derive(Serialize)]
pub struct Member {
    pub id: String,
    instance_id: Option<String>,
    client_id: String,
    host: String,
    #[serde(skip)]
    partitions: Vec<(String, i32)>,
    /// The member waits for no other member to revoke a partition.
    #[serde(skip)]
    pub has_its_share: bool,
}

impl Member {
    pub fn reads(&self, topic: &str) -> bool {
        self.partitions.iter().any(|(name, _)| name == topic)
    }
}

#[derive(Serialize)]
struct Progress {
    topic: String,
    partition: i32,
    offset: Option<Offset>,
    high_watermark: Option<Offset>,
    lag: Option<i64>,
    /// The age of the oldest record that the group has not committed.
    lag_seconds: Option<f64>,
    /// The offset lies beyond the high watermark, as it does after a loss of records.
    beyond_end: bool,
    member: Option<String>,
}

/// Describes a group, without its partitions. `None` if there is no such group.
pub async fn look_up(group: &Group<'_>) -> Outcome<Option<Description>> {
    let exists = |code, message| match code {
        ErrorCode::GROUP_ID_NOT_FOUND => Ok(false),
        _ => group.verdict(code, message).map(|()| true),
    };
    let request = ConsumerGroupDescribeRequest { group_ids: vec![group.id.clone()], ..Default::default() };
    let consumers = group.call(&request, |mut response| {
        let found = response.groups.pop().unwrap_or_default();
        Ok(exists(found.error_code, found.error_message.clone())?.then(|| of_consumers(found)))
    });
    if let Some(found) = consumers.await? {
        return Ok(Some(found));
    }
    let request = DescribeGroupsRequest { groups: vec![group.id.clone()], ..Default::default() };
    let classic = group.call(&request, |mut response| {
        let found = response.groups.pop().unwrap_or_default();
        Ok(exists(found.error_code, found.error_message.clone())?.then(|| of_classic(found)))
    });
    let classic = classic.await?;
    if classic.is_some() || !group.knows_share_groups().await? {
        return Ok(classic);
    }
    let request = ShareGroupDescribeRequest { group_ids: vec![group.id.clone()], ..Default::default() };
    let workers = group.call(&request, |mut response| {
        let found = response.groups.pop().unwrap_or_default();
        Ok(exists(found.error_code, found.error_message.clone())?.then(|| of_workers(found)))
    });
    match workers.await? {
        None if group.cluster().is_kafka().await? => streams_group(group).await,
        found => Ok(found),
    }
}

/// Kafka describes a streams group (KIP-1071) through a request that Highwater lacks, so its members stay unknown.
async fn streams_group(group: &Group<'_>) -> Outcome<Option<Description>> {
    let listed = super::all(group.cluster()).await?.remove(&group.id);
    Ok(listed.filter(|(protocol, _)| protocol.eq_ignore_ascii_case(STREAMS)).map(|(_, state)| Description {
        group: group.id.clone(),
        protocol: STREAMS,
        state,
        ..Description::default()
    }))
}

fn each(assignment: DescribedAssignment) -> Vec<(String, i32)> {
    let topics = assignment.topic_partitions.into_iter();
    topics.flat_map(|it| it.partitions.into_iter().map(move |index| (it.topic_name.clone(), index))).collect()
}

fn of_workers(group: DescribedShareGroup) -> Description {
    let members = group.members.into_iter().map(|it| Member {
        id: it.member_id,
        instance_id: None,
        client_id: it.client_id,
        host: it.client_host.trim_start_matches('/').into(),
        has_its_share: true,
        partitions: each(it.assignment),
    });
    Description {
        group: group.group_id,
        protocol: SHARE,
        state: group.group_state,
        members: members.collect(),
        ..Description::default()
    }
}

fn of_consumers(group: DescribedConsumerGroup) -> Description {
    let members = group.members.into_iter().map(|it| Member {
        id: it.member_id,
        instance_id: it.instance_id,
        client_id: it.client_id,
        host: it.client_host.trim_start_matches('/').into(),
        has_its_share: it.assignment == it.target_assignment,
        partitions: each(it.assignment),
    });
    Description {
        group: group.group_id,
        protocol: "consumer",
        state: group.group_state,
        assignor: Some(group.assignor_name),
        members: members.collect(),
        ..Description::default()
    }
}

fn of_classic(group: DescribedGroup) -> Description {
    let members = group.members.into_iter().map(|it| {
        let assignment = consumer_protocol::decode::<Assignment>(&it.member_assignment).ok();
        let topics =
            assignment.filter(|_| group.protocol_type == CONSUMER).unwrap_or_default().assigned_partitions;
        let each = topics.iter().flat_map(|it| it.partitions.iter().map(|&index| (it.topic.clone(), index)));
        Member {
            id: it.member_id,
            instance_id: it.group_instance_id,
            client_id: it.client_id,
            host: it.client_host.trim_start_matches('/').into(),
            partitions: each.collect(),
            has_its_share: group.group_state == "Stable",
        }
    });
    Description {
        members: members.collect(),
        group: group.group_id,
        protocol: "classic",
        state: group.group_state,
        assignor: Some(group.protocol_data).filter(|it| !it.is_empty()),
        ..Description::default()
    }
}

pub async fn run(client: &Client, cluster: &Cluster, ids: Vec<String>) -> Outcome {
    let known = cluster.retry(async || cluster.metadata(None, false).await).await?.topics;
    let topics = known.into_iter().flat_map(Topic::try_from).map(|it| (it.name.clone(), it)).collect();
    let mut all = Vec::new();
    for id in ids {
        all.push(describe(cluster, &Group::new(cluster, &id), &topics).await?);
    }
    client.print(
        &all,
        if all.is_empty() { "There are no groups.".into() } else { joined(all.iter().map(as_text), "\n\n") },
    )
}

async fn describe(
    cluster: &Cluster,
    group: &Group<'_>,
    topics: &BTreeMap<String, Topic>,
) -> Outcome<Description> {
    let found = look_up(group).await?.ok_or_else(|| missing(group))?;
    let partitions = match found.is_share() {
        // Of a share group, Kafka tells only where its unfinished records begin.
        true if cluster.is_kafka().await? => {
            let (starts, unowned) = (group.share_starts().await?, Description::default());
            Partitions::Committed(commits(cluster, starts, &unowned, topics).await)
        }
        true => Partitions::Shared(queues(cluster, group, topics).await?),
        false => Partitions::Committed(commits(cluster, group.offsets().await?, &found, topics).await),
    };
    Ok(Description { partitions, coordinator: group.coordinator(), ..found })
}

async fn queues(
    cluster: &Cluster,
    group: &Group<'_>,
    topics: &BTreeMap<String, Topic>,
) -> Outcome<Vec<Queue>> {
    let states = group.share_states().await?;
    let read = topics.values().flat_map(|topic| {
        let id = |index| PartitionId { topic: topic.id, index };
        states.range(id(0)..id(i32::MAX)).map(move |(_, state)| Queue::measure(cluster, topic, state))
    });
    Ok(stream::iter(read).buffered(PARTITIONS_AT_ONCE).collect().await)
}

async fn commits(
    cluster: &Cluster,
    offsets: BTreeMap<(String, i32), Offset>,
    found: &Description,
    topics: &BTreeMap<String, Topic>,
) -> Vec<Progress> {
    let readers = BTreeMap::from_iter(
        found.members.iter().flat_map(|it| it.partitions.iter().map(|key| (key, &it.id))),
    );
    let progress = async |key: &(String, i32)| {
        let (offset, index) = (offsets.get(key).copied(), key.1);
        let mut progress = Progress {
            topic: key.0.clone(),
            partition: index,
            offset,
            high_watermark: None,
            lag: None,
            lag_seconds: None,
            beyond_end: false,
            member: readers.get(key).map(|&id| id.clone()),
        };
        if let Some(topic) = topics.get(&key.0) {
            progress.measure(Partition { cluster, topic, index }).await;
        }
        progress
    };
    // A partition for which the group has no offset yet is wholly unread.
    let mut all = BTreeSet::from_iter(offsets.keys().chain(readers.keys().copied()).cloned());
    let names = BTreeSet::from_iter(all.iter().map(|(topic, _)| topic.clone()));
    for topic in names.iter().filter_map(|name| topics.get(name)) {
        all.extend(topic.partitions.iter().map(|it| (topic.name.clone(), it.partition_index)));
    }
    stream::iter(&all).map(progress).buffered(PARTITIONS_AT_ONCE).collect().await
}

impl Progress {
    /// Fills in the high watermark and the lag. They stay unknown if the partition has no leader.
    async fn measure(&mut self, partition: Partition<'_>) {
        let Ok((start, end)) = partition.bounds().await else { return };
        self.high_watermark = Some(end);
        let next = self.offset.map_or(start, |offset| offset.max(start));
        self.beyond_end = next > end;
        if self.beyond_end {
            return;
        }
        self.lag = Some(end - next);
        let now_ms = os::platform().host.wall_clock_ms();
        let written_ms = if next == end { Some(now_ms) } else { partition.time_at(next).await };
        self.lag_seconds = written_ms.filter(|&it| it >= 0).map(|it| (now_ms - it).max(0) as f64 / 1000.0);
    }
}

fn commits_as_text(partitions: &[Progress]) -> String {
    let rows = partitions.iter().map(|it| {
        [
            format!("{}:{}", shown(&it.topic), it.partition),
            or_dash(it.offset),
            or_dash(it.high_watermark),
            if it.beyond_end { "beyond the end".into() } else { or_dash(it.lag) },
            or_dash(it.lag_seconds.map(|it| format!("{it:.1}"))),
            or_dash(it.member.as_deref().map(shown)),
        ]
    });
    output::table(["PARTITION", "OFFSET", "HIGH WATERMARK", "LAG", "LAG SECONDS", "MEMBER"], rows)
}

fn as_text(group: &Description) -> String {
    let Description { protocol, state, members, partitions, .. } = group;
    let assignor = group.assignor.as_ref().map(|it| format!(", assignor {}", shown(it))).unwrap_or_default();
    let mut parts = vec![format!(
        "Group {}: {state}, {}, {protocol} protocol{assignor}, coordinated by broker {}",
        shown(&group.group),
        if *protocol == STREAMS { "members unknown".into() } else { counted(members.len(), "member") },
        or_dash(group.coordinator),
    )];
    match partitions {
        Partitions::Committed(commits) => {
            parts.extend((!commits.is_empty()).then(|| commits_as_text(commits)))
        }
        Partitions::Shared(queues) => parts.extend(queue::as_text(queues)),
    }
    let rows = members.iter().map(|it| {
        let instance = or_dash(it.instance_id.as_deref().map(shown));
        [shown(&it.id), instance, shown(&it.client_id), it.host.clone(), it.partitions.len().to_string()]
    });
    parts.extend(
        (!members.is_empty())
            .then(|| output::table(["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"], rows)),
    );
    parts.join("\n\n")
}

//! A mirror's questions to its source, which may be as old as Kafka 2.4.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use cluster::client::{Cluster, Secured};
use cluster::metadata::OFFSETS_TOPIC;
use cluster::security::portable;
use futures_util::future::join_all;
use tokio::sync::Mutex;
use wire::kafka::*;
use wire::mirror::MirrorSettings;
use wire::platform::{self, Platform};
use wire::{ErrorCode, LeaderEpoch, NodeId, Offset, TopicId};

use super::session::FIRST_BY_ID;
use super::source::{Described, GroupKind};
use super::trouble::Trouble;

/// What one read for a comparison asks for.
pub const STEP_BYTES: usize = 4 << 20;

/// A cluster's metadata.
pub struct Layout {
    pub cluster_id: String,
    pub brokers: Vec<NodeId>,
    pub topics: BTreeMap<String, SourceTopic>,
}

pub struct SourceTopic {
    /// Zero before Kafka 2.8.
    pub id: TopicId,
    pub is_internal: bool,
    /// Each partition's leader and leader epoch.
    pub partitions: Vec<(Option<NodeId>, Option<LeaderEpoch>)>,
}

/// A partition, and the leader that is asked about it. The epoch makes any other leader refuse.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub topic: String,
    pub topic_id: TopicId,
    pub index: i32,
    pub leader: NodeId,
    pub epoch: Option<LeaderEpoch>,
}

#[derive(Clone, Copy)]
pub enum Edge {
    Start,
    HighWatermark,
    LastStable,
}

type LayoutAnswer = Result<Arc<Layout>, Trouble>;

pub struct Client {
    pub cluster: Cluster,
    /// The cluster that must answer, if it is known.
    expected: Option<String>,
    /// The latest answer, and when it was asked for. Its lock makes all who wait share one request.
    layout: Mutex<Option<(Instant, LayoutAnswer)>>,
}

impl Layout {
    pub fn route(&self, topic: &str, index: i32) -> Result<Route, Trouble> {
        let found =
            self.topics.get(topic).and_then(|found| Some((found.id, *found.partitions.get(index as usize)?)));
        let Some((topic_id, (Some(leader), epoch))) = found else {
            return Err(Trouble::passing("the partition has no leader on the source"));
        };
        Ok(Route { topic: topic.into(), topic_id, index, leader, epoch })
    }
}

impl SourceTopic {
    fn of(mut topic: MetadataResponseTopic) -> Self {
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        let partitions = Vec::from_iter(topic.partitions.iter().map(|it| (it.leader_id, it.leader_epoch)));
        Self { id: topic.topic_id, is_internal: topic.is_internal, partitions }
    }

    pub fn highest_epoch(&self) -> LeaderEpoch {
        self.partitions.iter().filter_map(|&(_, epoch)| epoch).max().unwrap_or_default()
    }
}

impl Client {
    pub fn new(
        platform: &Platform,
        settings: &MirrorSettings,
        expected: Option<String>,
    ) -> Result<Self, Trouble> {
        let secured = portable::unpack(&settings.security)
            .and_then(|security| Secured::new(platform.network.clone(), platform.host.clone(), security))
            .map_err(|why| Trouble::lasting(why, "correct the file given as --source-config"))?;
        let cluster =
            Cluster::new(Arc::new(secured), settings.bootstrap.clone(), Duration::ZERO).negotiating();
        Ok(Self { cluster, expected, layout: Mutex::default() })
    }

    /// The metadata as it was at some moment from `since` on.
    pub async fn layout(&self, since: Instant) -> LayoutAnswer {
        let mut latest = self.layout.lock().await;
        if let Some((_, known)) = latest.as_ref().filter(|(asked_at, _)| *asked_at > since) {
            return known.clone();
        }
        let asked_at = platform::now();
        latest.insert((asked_at, self.ask_layout().await.map(Arc::new))).1.clone()
    }

    async fn ask_layout(&self) -> Result<Layout, Trouble> {
        self.cluster.turn_to_next_broker();
        let response = self.cluster.metadata(None, false).await?;
        let cluster_id = response.cluster_id.unwrap_or_default();
        if let Some(expected) = self.expected.as_ref().filter(|&expected| *expected != cluster_id) {
            return Err(Trouble::lasting(
                format!(
                    "cluster {cluster_id:?} answers at the source's address, and the source is {expected:?}"
                ),
                "give the source's address with `highwater mirrors alter`; if the source is lost, promote the mirror with --force",
            ));
        }
        let topic = |mut topic: MetadataResponseTopic| Some((topic.name.take()?, SourceTopic::of(topic)));
        Ok(Layout {
            cluster_id,
            brokers: response.brokers.iter().map(|broker| broker.node_id).collect(),
            topics: response.topics.into_iter().filter_map(topic).collect(),
        })
    }

    /// One offset for each route.
    pub async fn offsets(&self, routes: &[&Route], edge: Edge) -> Vec<Result<Offset, Trouble>> {
        let ask = async |leader, places: Vec<usize>| {
            let partition = |place: usize| ListOffsetsPartition {
                partition_index: routes[place].index,
                current_leader_epoch: routes[place].epoch,
                timestamp: if matches!(edge, Edge::Start) { -2 } else { -1 },
            };
            let topics = by_topic(routes, &places, partition)
                .map(|(name, partitions)| ListOffsetsTopic { name, partitions });
            let request = ListOffsetsRequest {
                replica_id: -1,
                isolation_level: matches!(edge, Edge::LastStable).into(),
                topics: topics.collect(),
                timeout_ms: Cluster::ATTEMPT.as_millis() as i32,
            };
            let mut answers = Answers::new();
            for topic in self.cluster.call(leader, &request, Duration::ZERO).await?.topics {
                for found in topic.partitions {
                    let offset = found.offset.filter(|_| !found.error_code.is_error());
                    answers
                        .insert((topic.name.clone(), found.partition_index), offset.ok_or(found.error_code));
                }
            }
            Ok(answers)
        };
        let asking =
            Vec::from_iter(by_leader(routes).into_iter().map(|(leader, places)| ask(leader, places)));
        arrange(routes, join_all(asking).await, "to tell its offsets")
    }

    /// For each route and epoch: the leader's latest epoch that is not after that one, and where it ends (KIP-320).
    pub async fn ends_of_epochs(
        &self,
        routes: &[&Route],
        epochs: &[LeaderEpoch],
    ) -> Vec<Result<(LeaderEpoch, Offset), Trouble>> {
        let ask = async |leader, places: Vec<usize>| {
            let partition = |place: usize| OffsetForLeaderPartition {
                partition: routes[place].index,
                current_leader_epoch: routes[place].epoch,
                leader_epoch: Some(epochs[place]),
            };
            let topics = by_topic(routes, &places, partition)
                .map(|(topic, partitions)| OffsetForLeaderTopic { topic, partitions });
            let request = OffsetForLeaderEpochRequest { replica_id: -1, topics: topics.collect() };
            let mut answers = Answers::new();
            for topic in self.cluster.call(leader, &request, Duration::ZERO).await?.topics {
                for found in topic.partitions {
                    let end =
                        found.leader_epoch.zip(found.end_offset).filter(|_| !found.error_code.is_error());
                    answers.insert((topic.topic.clone(), found.partition), end.ok_or(found.error_code));
                }
            }
            Ok(answers)
        };
        let asking =
            Vec::from_iter(by_leader(routes).into_iter().map(|(leader, places)| ask(leader, places)));
        arrange(routes, join_all(asking).await, "to tell where a leader epoch ends")
    }

    pub async fn read(&self, route: &Route, offset: Offset) -> Result<Bytes, Trouble> {
        let partition = FetchPartition {
            partition: route.index,
            current_leader_epoch: route.epoch,
            fetch_offset: offset,
            partition_max_bytes: STEP_BYTES as i32,
            ..FetchPartition::default()
        };
        let topics = vec![FetchTopic {
            topic: route.topic.clone(),
            partitions: vec![partition],
            ..Default::default()
        }];
        let request = FetchRequest { topics, ..FetchRequest::default() };
        let mut response =
            self.cluster.call_up_to(FIRST_BY_ID - 1, route.leader, &request, Duration::ZERO).await?;
        let data = response.responses.pop().and_then(|mut topic| topic.partitions.pop());
        let data = data.ok_or_else(|| Trouble::passing("the source's quota holds the records back"))?;
        if data.error_code.is_error() || data.records.is_empty() {
            return Err(Trouble::refused("to send records", data.error_code));
        }
        Ok(data.records.into_bytes())
    }

    pub async fn settings(&self, names: &[String]) -> Result<Vec<Described>, Trouble> {
        let resource = |name: &String| DescribeConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: name.clone(),
            configuration_keys: None,
        };
        let request =
            DescribeConfigsRequest { resources: names.iter().map(resource).collect(), ..Default::default() };
        let results = self.cluster.call_any(&request).await?.results;
        let described = |name: &String| match results.iter().find(|result| result.resource_name == *name) {
            Some(found) if !found.error_code.is_error() => Ok(found.configs.clone()),
            found => {
                let code = found.map_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, |found| found.error_code);
                Err(Trouble::refused(&format!("to tell the settings of topic {name}"), code))
            }
        };
        Ok(names.iter().map(described).collect())
    }

    pub async fn groups(&self, broker: NodeId) -> Result<Vec<(String, GroupKind)>, Trouble> {
        let listed = self.cluster.call(broker, &ListGroupsRequest::default(), Duration::ZERO).await?;
        if listed.error_code.is_error() {
            return Err(Trouble::refused("to list its groups", listed.error_code));
        }
        let kind = |protocol: &str| if protocol == "share" { GroupKind::Share } else { GroupKind::Consumer };
        Ok(listed.groups.into_iter().map(|group| (group.group_id, kind(&group.protocol_type))).collect())
    }

    /// While a coordinator moves, neither broker may list its groups, and neither says so.
    pub async fn check_coordinators(&self, broker: NodeId, layout: &Layout) -> Result<(), Trouble> {
        let Some(expected) = layout.topics.get(OFFSETS_TOPIC) else { return Ok(()) };
        let topic = MetadataRequestTopic { name: Some(OFFSETS_TOPIC.into()), ..Default::default() };
        let request = MetadataRequest {
            topics: Some(vec![topic]),
            allow_auto_topic_creation: false,
            ..Default::default()
        };
        let found =
            self.cluster.call(broker, &request, Duration::ZERO).await?.topics.pop().map(SourceTopic::of);
        match found.is_some_and(|found| found.partitions == expected.partitions) {
            true => Ok(()),
            false => Err(Trouble::passing("some of the source's groups are moving to another coordinator")),
        }
    }

    /// The start offsets of the first of these share groups, in the form of committed offsets.
    pub async fn share_offsets(
        &self,
        broker: NodeId,
        ids: &[String],
    ) -> Result<Vec<OffsetFetchResponseGroup>, Trouble> {
        // The source waits for a share coordinator for each group, so a request for many could time out.
        let groups = vec![ShareOffsetsQuestion { group_id: ids[0].clone(), topics: None }];
        let response =
            self.cluster.call(broker, &DescribeShareGroupOffsetsRequest { groups }, Duration::ZERO).await?;
        let partition = |found: SharePartitionOffset| OffsetFetchResponsePartition {
            partition_index: found.partition_index,
            committed_offset: found.start_offset.unwrap_or(Offset(-1)),
            error_code: found.error_code,
            ..Default::default()
        };
        let group = response.groups.into_iter().next().unwrap_or_default();
        let topics = group.topics.into_iter().map(|topic| OffsetFetchResponseTopic {
            name: topic.topic_name,
            topic_id: topic.topic_id,
            partitions: topic.partitions.into_iter().map(partition).collect(),
        });
        Ok(vec![OffsetFetchResponseGroup {
            group_id: ids[0].clone(),
            topics: topics.collect(),
            error_code: group.error_code,
        }])
    }

    /// Returns at least the first group. A source before Kafka 3.0 answers for no more.
    pub async fn group_offsets(
        &self,
        broker: NodeId,
        ids: &[String],
        require_stable: bool,
    ) -> Result<Vec<OffsetFetchResponseGroup>, Trouble> {
        let groups =
            ids.iter().map(|id| OffsetFetchRequestGroup { group_id: id.clone(), ..Default::default() });
        let request = OffsetFetchRequest {
            group_id: ids[0].clone(),
            topics: None,
            groups: groups.collect(),
            require_stable,
        };
        let response = self.cluster.call(broker, &request, Duration::ZERO).await?;
        let only = OffsetFetchResponseGroup {
            group_id: request.group_id,
            topics: response.topics,
            error_code: response.error_code,
        };
        Ok(if response.groups.is_empty() { vec![only] } else { response.groups })
    }

    /// The bytes of each topic's leaders, as far as the source's brokers tell them.
    pub async fn sizes(&self, layout: &Layout) -> BTreeMap<String, i64> {
        let mut sizes = BTreeMap::<String, i64>::new();
        for &broker in &layout.brokers {
            let described =
                self.cluster.call(broker, &DescribeLogDirsRequest::default(), Duration::ZERO).await;
            for topic in described.unwrap_or_default().results.into_iter().flat_map(|dir| dir.topics) {
                let leads =
                    |index| layout.route(&topic.name, index).is_ok_and(|route| route.leader == broker);
                let led = topic.partitions.iter().filter(|it| leads(it.partition_index) && !it.is_future_key);
                let size = sizes.entry(topic.name.clone()).or_default();
                *size = led.fold(*size, |sum, it| sum.saturating_add(it.partition_size));
            }
        }
        sizes
    }
}

/// One leader's answers, by topic and partition.
type Answers<T> = BTreeMap<(String, i32), Result<T, ErrorCode>>;

/// The places in `routes` that each leader is asked about.
fn by_leader(routes: &[&Route]) -> BTreeMap<NodeId, Vec<usize>> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    routes.iter().enumerate().for_each(|(place, route)| places.entry(route.leader).or_default().push(place));
    places
}

fn by_topic<T>(
    routes: &[&Route],
    places: &[usize],
    item: impl Fn(usize) -> T,
) -> impl Iterator<Item = (String, Vec<T>)> {
    let mut topics = BTreeMap::<String, Vec<T>>::new();
    places.iter().for_each(|&place| topics.entry(routes[place].topic.clone()).or_default().push(item(place)));
    topics.into_iter()
}

/// Puts the leaders' answers, which are in the order of `by_leader`, into the order of `routes`.
fn arrange<T: Copy>(
    routes: &[&Route],
    answers: Vec<Result<Answers<T>, Trouble>>,
    what: &str,
) -> Vec<Result<T, Trouble>> {
    let answers = BTreeMap::from_iter(by_leader(routes).into_keys().zip(answers));
    let answer =
        |route: &&Route| match answers[&route.leader].as_ref()?.get(&(route.topic.clone(), route.index)) {
            Some(&Ok(found)) => Ok(found),
            Some(&Err(code)) if code.is_error() => Err(Trouble::refused(what, code)),
            _ => Err(Trouble::passing(format!("the source is not able {what}"))),
        };
    routes.iter().map(answer).collect()
}

impl From<&Trouble> for Trouble {
    fn from(trouble: &Trouble) -> Self {
        trouble.clone()
    }
}

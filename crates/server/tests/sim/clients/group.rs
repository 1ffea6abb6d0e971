//! Members of one group. Whoever holds a partition commits 1, 2, 3 and so on for it, going on from the
//! stored offset. A number that is acknowledged twice shows two holders, or a commit that was lost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use wire::consumer_protocol::{self, Assignment, CONSUMER, Subscription};
use wire::kafka::*;
use wire::{ErrorCode, LeaderEpoch, Offset, Request};

use super::{Client, Pace, Route};
use crate::world::{Topic, trace};

const GROUP: &str = "billing";
pub const SESSION_MS: i32 = 6000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Classic,
    Consumer,
}

/// What all members have been told about one topic's only partition.
#[derive(Default)]
pub struct Count {
    sent: i64,
    pub acknowledged: BTreeSet<i64>,
}

#[derive(Clone)]
pub struct Group {
    pub client: Client,
    pub offsets: Topic,
    pub topics: Vec<Topic>,
    pub counts: Arc<Mutex<BTreeMap<&'static str, Count>>>,
}

pub struct Member {
    group: Group,
    protocol: Protocol,
    pub id: String,
    /// Or its generation.
    pub epoch: i32,
    /// Each topic that it holds, with the last number if it has asked for that.
    pub held: BTreeMap<&'static str, Option<i64>>,
    route: Option<Route>,
}

impl Group {
    pub fn new(client: &Client, offsets: Topic, topics: &[Topic]) -> Self {
        let counts = topics.iter().map(|it| (it.name, Count::default())).collect();
        Self { client: client.clone(), offsets, topics: topics.into(), counts: Arc::new(Mutex::new(counts)) }
    }

    pub fn member(&self, protocol: Protocol) -> Member {
        let id = if protocol == Protocol::Classic {
            String::new()
        } else {
            self.client.draw(0..=u64::MAX).to_string()
        };
        let (group, held) = (self.clone(), BTreeMap::new());
        Member { group, protocol, id, epoch: 0, held, route: None }
    }

    /// One process after another, for ever. Some leave the group, and the others just vanish.
    pub async fn run(self, protocols: Vec<Protocol>, pace: watch::Receiver<Pace>) {
        loop {
            let mut member =
                self.member(protocols[self.client.draw(0..=protocols.len() as u64 - 1) as usize]);
            loop {
                self.client.pause(50..=700).await;
                member.heartbeat().await;
                if *pace.borrow() == Pace::Hold {
                    continue;
                }
                // A commit without an answer can arrive after later ones, so none may follow it.
                if member.count().await.is_none() {
                    break;
                }
                if *pace.borrow() != Pace::Finish && self.client.draw(0..=40) == 0 {
                    break member.leave().await;
                }
            }
        }
    }

    /// For what must hold unless committed records were lost beyond the fault budget.
    fn demand(&self, holds: bool, otherwise: std::fmt::Arguments) {
        assert!(holds || self.client.ledger(self.offsets, |it| it.has_losses()), "{otherwise}");
    }
}

impl Member {
    async fn call<R: Request>(&mut self, request: &R) -> Option<R::Response> {
        let Group { client, offsets, .. } = &self.group;
        let route = match self.route.take() {
            Some(route) => route,
            None => client.locate(*offsets, LeaderEpoch(0)).await,
        };
        let may_wait = [JoinGroupRequest::KEY, SyncGroupRequest::KEY].contains(&R::KEY);
        let wait = Duration::from_millis(if may_wait { 2 * SESSION_MS as u64 } else { 2000 });
        let response = client.call(route.node, request, wait).await?;
        self.route = Some(route);
        Some(response)
    }

    /// Acts on an error as clients do.
    fn accept(&mut self, code: ErrorCode) -> Option<()> {
        match code {
            ErrorCode::NONE => return Some(()),
            ErrorCode::NOT_COORDINATOR
            | ErrorCode::COORDINATOR_NOT_AVAILABLE
            | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => {
                self.route = None;
            }
            ErrorCode::STALE_MEMBER_EPOCH => {}
            ErrorCode::REBALANCE_IN_PROGRESS
            | ErrorCode::ILLEGAL_GENERATION
            | ErrorCode::FENCED_MEMBER_EPOCH => {
                (self.epoch, self.held) = (0, BTreeMap::new());
            }
            ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::GROUP_ID_NOT_FOUND => {
                trace::reach("member evicted from its group");
                *self = self.group.member(self.protocol);
            }
            other => panic!("a member of the group got {other}"),
        }
        None
    }

    fn hold(&mut self, is_given: impl Fn(&Topic) -> bool) {
        let given = self.group.topics.iter().filter(|it| is_given(it));
        self.held = given.map(|it| (it.name, self.held.get(it.name).copied().flatten())).collect();
    }

    fn names(&self) -> Vec<String> {
        self.group.topics.iter().map(|it| it.name.into()).collect()
    }

    /// Joins if it must.
    pub async fn heartbeat(&mut self) -> Option<()> {
        let (group_id, member_id) = (GROUP.into(), self.id.clone());
        if self.protocol == Protocol::Classic && self.epoch == 0 {
            return self.rebalance().await;
        }
        if self.protocol == Protocol::Classic {
            let request = GroupHeartbeatRequest {
                group_id,
                generation_id: self.epoch,
                member_id,
                group_instance_id: None,
            };
            let response = self.call(&request).await?;
            return self.accept(response.error_code);
        }
        let owned = self.group.topics.iter().filter(|it| self.held.contains_key(it.name));
        let request = ConsumerGroupHeartbeatRequest {
            group_id,
            member_id,
            member_epoch: self.epoch,
            rebalance_timeout_ms: SESSION_MS,
            subscribed_topic_names: Some(self.names()),
            topic_partitions: Some(
                owned.map(|it| TopicIdPartitions { topic_id: it.id.topic, partitions: vec![0] }).collect(),
            ),
            ..Default::default()
        };
        let response = self.call(&request).await?;
        self.accept(response.error_code)?;
        let given = response.assignment.expect("a full heartbeat is told the assignment").topic_partitions;
        // It may have missed the answer that took a partition away, and another that brought it back.
        if std::mem::replace(&mut self.epoch, response.member_epoch) != response.member_epoch {
            self.held.clear();
        }
        self.hold(|topic| given.iter().any(|it| it.topic_id == topic.id.topic));
        Some(())
    }

    async fn rebalance(&mut self) -> Option<()> {
        let metadata =
            consumer_protocol::encode(&Subscription { topics: self.names(), ..Default::default() }, 1);
        let request = JoinGroupRequest {
            group_id: GROUP.into(),
            session_timeout_ms: SESSION_MS,
            rebalance_timeout_ms: SESSION_MS,
            member_id: self.id.clone(),
            protocol_type: CONSUMER.into(),
            protocols: vec![JoinGroupRequestProtocol { name: "in turn".into(), metadata }],
            ..Default::default()
        };
        let joined = self.call(&request).await?;
        if joined.error_code == ErrorCode::MEMBER_ID_REQUIRED {
            self.id = joined.member_id;
            return None;
        }
        self.accept(joined.error_code)?;
        let assignments = joined.members.iter().enumerate().map(|(place, it)| SyncGroupRequestAssignment {
            member_id: it.member_id.clone(),
            assignment: self.deal(place, joined.members.len()),
        });
        let request = SyncGroupRequest {
            group_id: GROUP.into(),
            generation_id: joined.generation_id,
            member_id: self.id.clone(),
            assignments: assignments.collect(),
            ..Default::default()
        };
        let synced = self.call(&request).await?;
        self.accept(synced.error_code)?;
        let given = consumer_protocol::decode::<Assignment>(&synced.assignment).unwrap().assigned_partitions;
        self.epoch = joined.generation_id;
        self.hold(|topic| given.iter().any(|it| it.topic == topic.name));
        Some(())
    }

    fn deal(&self, place: usize, members: usize) -> Bytes {
        let own = self.names().into_iter().skip(place).step_by(members);
        let assigned_partitions = own.map(|topic| TopicPartitions { topic, partitions: vec![0] }).collect();
        consumer_protocol::encode(&Assignment { assigned_partitions, user_data: None }, 0)
    }

    /// Commits the next number for each partition that it holds. `None` if a commit got no answer.
    pub async fn count(&mut self) -> Option<()> {
        for topic in self.group.topics.clone() {
            if self.held.get(topic.name) == Some(&None) {
                self.fetch(topic).await;
            }
            if let Some(&Some(last)) = self.held.get(topic.name) {
                self.commit(topic, last + 1).await?;
            }
        }
        Some(())
    }

    async fn fetch(&mut self, topic: Topic) -> Option<()> {
        let topics = Some(vec![OffsetFetchRequestTopic {
            topic_id: topic.id.topic,
            partition_indexes: vec![0],
            ..Default::default()
        }]);
        let groups = vec![OffsetFetchRequestGroup { group_id: GROUP.into(), topics, ..Default::default() }];
        let answer = self.call(&OffsetFetchRequest { groups, ..Default::default() }).await?.groups.remove(0);
        self.accept(answer.error_code)?;
        let stored = answer.topics[0].partitions[0].committed_offset.0.max(0);
        assert!(
            stored <= self.group.counts.lock()[topic.name].sent,
            "nobody sent {stored} for {}",
            topic.name
        );
        self.held.insert(topic.name, Some(stored));
        Some(())
    }

    async fn commit(&mut self, topic: Topic, number: i64) -> Option<()> {
        let counts = self.group.counts.clone();
        counts.lock().entry(topic.name).and_modify(|it| it.sent = it.sent.max(number));
        let partitions =
            vec![OffsetCommitRequestPartition { committed_offset: Offset(number), ..Default::default() }];
        let request = OffsetCommitRequest {
            group_id: GROUP.into(),
            generation_id_or_member_epoch: self.epoch,
            member_id: self.id.clone(),
            topics: vec![OffsetCommitRequestTopic {
                topic_id: topic.id.topic,
                partitions,
                ..Default::default()
            }],
            ..Default::default()
        };
        let code = self.call(&request).await?.topics[0].partitions[0].error_code;
        if self.accept(code).is_some() {
            trace::reach(&format!("commit of a member: {:?}", self.protocol));
            let is_first = counts.lock().get_mut(topic.name).unwrap().acknowledged.insert(number);
            self.group
                .demand(is_first, format_args!("offset {number} of {} was acknowledged twice", topic.name));
            self.held.insert(topic.name, Some(number));
        }
        Some(())
    }

    pub async fn leave(&mut self) {
        let (group_id, member_id) = (GROUP.into(), self.id.clone());
        if self.protocol == Protocol::Classic {
            let members = vec![MemberIdentity { member_id, ..Default::default() }];
            self.call(&LeaveGroupRequest { group_id, members, ..Default::default() }).await;
        } else {
            self.call(&ConsumerGroupHeartbeatRequest {
                group_id,
                member_id,
                member_epoch: -1,
                ..Default::default()
            })
            .await;
        }
    }
}

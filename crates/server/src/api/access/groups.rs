//! Authorization of requests about groups. A request about offsets needs ACLs on the group and on each topic.

use std::collections::BTreeMap;

use cluster::security::Operation::*;
use cluster::security::{Guard, Resource};
use wire::ErrorCode;
use wire::kafka::*;

use super::{Authorization, Authorized, Verdict, adding, amend, sift, unless, whole, why};
use crate::api::find_coordinator::TRANSACTION;
use crate::api::groups::refuse_fetch;

whole! { |request, guard|
    JoinGroupRequest => guard.check(Read, Resource::Group, &request.group_id);
    SyncGroupRequest => guard.check(Read, Resource::Group, &request.group_id);
    GroupHeartbeatRequest => guard.check(Read, Resource::Group, &request.group_id);
    LeaveGroupRequest => guard.check(Read, Resource::Group, &request.group_id);
    ConsumerGroupHeartbeatRequest => check_subscriber(guard, request), error_message;
}

/// A regular expression needs no check here: the coordinator matches only topics that the member may
/// describe.
fn check_subscriber(guard: &Guard, request: &ConsumerGroupHeartbeatRequest) -> Verdict {
    guard.check(Read, Resource::Group, &request.group_id)?;
    request
        .subscribed_topic_names
        .iter()
        .flatten()
        .try_for_each(|it| guard.check(Describe, Resource::Topic, it))
}

impl Authorized for FindCoordinatorRequest {
    fn authorize(&mut self, guard: &Guard, version: i16) -> Authorization<Self::Response> {
        let resource = if self.key_type == TRANSACTION { Resource::TransactionalId } else { Resource::Group };
        let judge = |key: &String| guard.check(Describe, resource, key);
        if version < 4 {
            return unless(judge(&self.key), |error_code| FindCoordinatorResponse {
                error_code,
                error_message: why(),
                node_id: None,
                port: -1,
                ..Default::default()
            });
        }
        let refuse = |key, error_code| FoundCoordinator {
            key,
            error_code,
            error_message: why(),
            ..Default::default()
        };
        let coordinators = sift(&mut self.coordinator_keys, judge, refuse);
        // With no key left, skip the handler, which would still create the coordinators' internal topic.
        if self.coordinator_keys.is_empty() {
            return Authorization::Refuse(FindCoordinatorResponse { coordinators, ..Default::default() });
        }
        adding(coordinators, |it| &mut it.coordinators)
    }
}

pub fn refuse_all(indexes: impl Iterator<Item = i32>, error_code: ErrorCode) -> Vec<PartitionError> {
    indexes.map(|partition_index| PartitionError { partition_index, error_code }).collect()
}

impl Authorized for OffsetCommitRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let group = guard.check(Read, Resource::Group, &self.group_id);
        let topics = sift(
            &mut self.topics,
            |it| group.and_then(|()| guard.check_topic(Read, &it.name, it.topic_id)),
            |OffsetCommitRequestTopic { name, topic_id, partitions }, code| {
                let partitions = refuse_all(partitions.iter().map(|it| it.partition_index), code);
                OffsetCommitResponseTopic { name, topic_id, partitions }
            },
        );
        if self.topics.is_empty() {
            return Authorization::Refuse(OffsetCommitResponse { throttle_time_ms: 0, topics });
        }
        adding(topics, |it| &mut it.topics)
    }
}

impl Authorized for OffsetDeleteRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        if let Err(error_code) = guard.check(Delete, Resource::Group, &self.group_id) {
            return Authorization::Refuse(OffsetDeleteResponse { error_code, ..Default::default() });
        }
        let refuse = |OffsetDeleteRequestTopic { name, partitions }, code| OffsetDeleteResponseTopic {
            name,
            partitions: refuse_all(partitions.iter().map(|it| it.partition_index), code),
        };
        adding(sift(&mut self.topics, |it| guard.check(Read, Resource::Topic, &it.name), refuse), |it| {
            &mut it.topics
        })
    }
}

type Refused = Option<Vec<OffsetFetchResponseTopic>>;

/// Removes the denied topics, and returns their answers. `None` if the request asks for all offsets.
fn sift_topics(guard: &Guard, asked: &mut Option<Vec<OffsetFetchRequestTopic>>) -> Refused {
    Some(sift(asked.as_mut()?, |it| guard.check_topic(Describe, &it.name, it.topic_id), refuse_fetch))
}

fn complete(guard: &Guard, topics: &mut Vec<OffsetFetchResponseTopic>, refused: Refused) {
    match refused {
        Some(refused) => topics.extend(refused),
        None => topics
            .retain(|it| if it.name.is_empty() { guard.sees_id(it.topic_id) } else { guard.sees(&it.name) }),
    }
}

impl Authorized for OffsetFetchRequest {
    fn authorize(&mut self, guard: &Guard, version: i16) -> Authorization<Self::Response> {
        if version < 8 {
            if let Err(error_code) = guard.check(Describe, Resource::Group, &self.group_id) {
                // Before v2 the response has no top-level error, so each partition carries the error.
                let asked = self.topics.take().into_iter().flatten().filter(|_| version < 2);
                let topics = asked.map(|it| refuse_fetch(it, error_code)).collect();
                return Authorization::Refuse(OffsetFetchResponse {
                    error_code,
                    topics,
                    ..Default::default()
                });
            }
            let refused = sift_topics(guard, &mut self.topics);
            return amend(|response: &mut OffsetFetchResponse, guard| {
                complete(guard, &mut response.topics, refused)
            });
        }
        let groups = sift(
            &mut self.groups,
            |it| guard.check(Describe, Resource::Group, &it.group_id),
            |it, error_code| OffsetFetchResponseGroup {
                group_id: it.group_id,
                error_code,
                topics: Vec::new(),
            },
        );
        // If a group is named twice, only its first entry is answered. Reversing makes that entry win here
        // too.
        let each =
            self.groups.iter_mut().rev().map(|it| (it.group_id.clone(), sift_topics(guard, &mut it.topics)));
        let mut refused = BTreeMap::new();
        refused.extend(each);
        amend(move |response: &mut OffsetFetchResponse, guard| {
            for group in &mut response.groups {
                complete(guard, &mut group.topics, refused.remove(&group.group_id).flatten());
            }
            response.groups.extend(groups);
        })
    }
}

impl Authorized for ListGroupsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        if guard.allows_on_cluster(Describe) {
            return Authorization::Pass;
        }
        amend(|response: &mut ListGroupsResponse, guard| {
            response.groups.retain(|it| guard.allows(Describe, Resource::Group, &it.group_id));
        })
    }
}

impl Authorized for DescribeGroupsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let refuse = |group_id, error_code| DescribedGroup {
            group_id,
            error_code,
            error_message: why(),
            ..Default::default()
        };
        adding(sift(&mut self.groups, |id| guard.check(Describe, Resource::Group, id), refuse), |it| {
            &mut it.groups
        })
    }
}

impl Authorized for ConsumerGroupDescribeRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let refuse = |group_id, error_code| DescribedConsumerGroup {
            group_id,
            error_code,
            error_message: why(),
            ..Default::default()
        };
        let refused = sift(&mut self.group_ids, |id| guard.check(Describe, Resource::Group, id), refuse);
        amend(move |response: &mut ConsumerGroupDescribeResponse, guard| {
            for group in &mut response.groups {
                let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
                let verdict = (assignments.flat_map(|it| &it.topic_partitions))
                    .try_for_each(|it| guard.check(Describe, Resource::Topic, &it.topic_name));
                if let Err(code) = verdict {
                    *group = refuse(group.group_id.clone(), code);
                }
            }
            response.groups.extend(refused);
        })
    }
}

impl Authorized for DeleteGroupsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let refuse =
            |group_id, error_code| DeletableGroupResult { group_id, error_code, error_message: why() };
        adding(sift(&mut self.groups_names, |id| guard.check(Delete, Resource::Group, id), refuse), |it| {
            &mut it.results
        })
    }
}

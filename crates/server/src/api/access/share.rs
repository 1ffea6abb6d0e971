//! Authorization of requests about share groups. The rights are those that a consumer group would need.

use std::collections::BTreeMap;

use cluster::security::Operation::*;
use cluster::security::{Guard, Resource};
use wire::kafka::*;
use wire::share::{DescribeShareStateRequest, DescribeShareStateResponse};

use super::{Authorization, Authorized, Verdict, adding, amend, sift, whole, why};

// The handlers of the last two check each topic as they use it, so that a session does not outlast an ACL.
whole! { |request, guard|
    ShareGroupHeartbeatRequest => check_subscriber(guard, request), error_message;
    ShareFetchRequest => guard.check(Read, Resource::Group, request.group_id.as_deref().unwrap_or_default()), error_message;
    ShareAcknowledgeRequest => guard.check(Read, Resource::Group, request.group_id.as_deref().unwrap_or_default()), error_message;
}

fn check_subscriber(guard: &Guard, request: &ShareGroupHeartbeatRequest) -> Verdict {
    guard.check(Read, Resource::Group, &request.group_id)?;
    request
        .subscribed_topic_names
        .iter()
        .flatten()
        .try_for_each(|name| guard.check(Describe, Resource::Topic, name))
}

impl Authorized for ShareGroupDescribeRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let refuse = |group_id, error_code| DescribedShareGroup {
            group_id,
            error_code,
            error_message: why(),
            ..Default::default()
        };
        let refused = sift(&mut self.group_ids, |id| guard.check(Describe, Resource::Group, id), refuse);
        amend(move |response: &mut ShareGroupDescribeResponse, guard| {
            for group in &mut response.groups {
                let mut topics = group.members.iter().flat_map(|member| &member.subscribed_topic_names);
                if let Err(code) = topics.try_for_each(|name| guard.check(Describe, Resource::Topic, name)) {
                    *group = refuse(group.group_id.clone(), code);
                }
            }
            response.groups.extend(refused);
        })
    }
}

impl Authorized for DescribeShareGroupOffsetsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let groups = sift(
            &mut self.groups,
            |asked| guard.check(Describe, Resource::Group, &asked.group_id),
            |asked, error_code| ShareGroupOffsets {
                group_id: asked.group_id,
                error_code,
                error_message: why(),
                topics: Vec::new(),
            },
        );
        let refuse_topic = |asked: ShareOffsetsQuestionTopic, error_code| {
            let refuse = |partition_index| SharePartitionOffset {
                partition_index,
                error_code,
                error_message: why(),
                ..Default::default()
            };
            let partitions = asked.partitions.into_iter().map(refuse).collect();
            ShareTopicOffsets { topic_name: asked.topic_name, partitions, ..Default::default() }
        };
        let mut refused = BTreeMap::<String, Vec<_>>::new();
        for ShareOffsetsQuestion { group_id, topics } in &mut self.groups {
            if let Some(topics) = topics {
                let judge = |asked: &ShareOffsetsQuestionTopic| {
                    guard.check(Describe, Resource::Topic, &asked.topic_name)
                };
                refused.entry(group_id.clone()).or_default().extend(sift(topics, judge, refuse_topic));
            }
        }
        amend(move |response: &mut DescribeShareGroupOffsetsResponse, guard| {
            for group in &mut response.groups {
                group.topics.retain(|topic| guard.sees(&topic.topic_name));
                group.topics.extend(refused.remove(&group.group_id).unwrap_or_default());
            }
            response.groups.extend(groups);
        })
    }
}

impl Authorized for AlterShareGroupOffsetsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        if let Err(error_code) = guard.check(Read, Resource::Group, &self.group_id) {
            return Authorization::Refuse(Self::Response {
                error_code,
                error_message: why(),
                ..Default::default()
            });
        }
        let refuse = |asked: NewShareOffsets, error_code| {
            let refuse = |it: &NewShareOffset| AlteredSharePartition {
                partition_index: it.partition_index,
                error_code,
                error_message: why(),
            };
            let partitions = asked.partitions.iter().map(refuse).collect();
            AlteredShareTopic { topic_name: asked.topic_name, partitions, ..Default::default() }
        };
        let refused =
            sift(&mut self.topics, |asked| guard.check(Read, Resource::Topic, &asked.topic_name), refuse);
        if self.topics.is_empty() && !refused.is_empty() {
            return Authorization::Refuse(Self::Response { responses: refused, ..Default::default() });
        }
        adding(refused, |response| &mut response.responses)
    }
}

impl Authorized for DeleteShareGroupOffsetsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        if let Err(error_code) = guard.check(Delete, Resource::Group, &self.group_id) {
            return Authorization::Refuse(Self::Response {
                error_code,
                error_message: why(),
                ..Default::default()
            });
        }
        let refuse = |DoomedShareTopic { topic_name }, error_code| DeletedShareTopic {
            topic_name,
            error_code,
            error_message: why(),
            ..Default::default()
        };
        let refused =
            sift(&mut self.topics, |asked| guard.check(Read, Resource::Topic, &asked.topic_name), refuse);
        if self.topics.is_empty() && !refused.is_empty() {
            return Authorization::Refuse(Self::Response { responses: refused, ..Default::default() });
        }
        adding(refused, |response| &mut response.responses)
    }
}

impl Authorized for DescribeShareStateRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        if let Err(error_code) = guard.check(Describe, Resource::Group, &self.group_id) {
            let error_message = why().unwrap_or_default();
            return Authorization::Refuse(Self::Response {
                error_code,
                error_message,
                partitions: Vec::new(),
            });
        }
        amend(|response: &mut DescribeShareStateResponse, guard| {
            response.partitions.retain(|summary| guard.sees_id(summary.partition.topic));
        })
    }
}

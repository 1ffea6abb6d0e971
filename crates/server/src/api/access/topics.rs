//! Authorization of requests about topics and settings.

use cluster::security::Operation::{self, *};
use cluster::security::{Guard, Resource};
use wire::kafka::*;
use wire::{ErrorCode, TopicId};

use super::{Authorization, Authorized, Verdict, adding, amend, sift, why};
use crate::api::alter_configs::{GROUP, TOPIC};

impl Authorized for MetadataRequest {
    /// The handler checks Describe on each topic, and Create before it auto-creates a topic.
    fn authorize(&mut self, _: &Guard, _: i16) -> Authorization<Self::Response> {
        Authorization::LeaveToHandler
    }
}

impl Authorized for DescribeTopicPartitionsRequest {
    /// The handler checks Describe on each topic, because the response's cursor must not name a hidden topic.
    fn authorize(&mut self, _: &Guard, _: i16) -> Authorization<Self::Response> {
        Authorization::LeaveToHandler
    }
}

impl Authorized for CreateTopicsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let may_create_any = guard.allows_on_cluster(Create);
        let refused = sift(
            &mut self.topics,
            |it| if may_create_any { Ok(()) } else { guard.check(Create, Resource::Topic, &it.name) },
            |it, error_code| CreatableTopicResult {
                name: it.name,
                error_code,
                error_message: why(),
                ..Default::default()
            },
        );
        amend(|response: &mut CreateTopicsResponse, guard| {
            let is_hidden = |name: &str| !guard.allows(DescribeConfigs, Resource::Topic, name);
            for topic in response.topics.iter_mut().filter(|it| is_hidden(&it.name)) {
                (topic.num_partitions, topic.replication_factor, topic.configs) = (-1, -1, None);
                topic.topic_config_error_code = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
            }
            response.topics.extend(refused);
        })
    }
}

impl Authorized for DeleteTopicsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        if guard.allows_on_cluster(Delete) {
            return Authorization::Pass;
        }
        let named = self
            .topic_names
            .drain(..)
            .map(|name| DeleteTopicState { name: Some(name), topic_id: TopicId::ZERO });
        self.topics.extend(named);
        let refuse = |DeleteTopicState { name, topic_id }, error_code| {
            let error_message = why().filter(|_| error_code != ErrorCode::UNKNOWN_TOPIC_ID);
            DeletableTopicResult { name, topic_id, error_code, error_message }
        };
        let judge = |it: &DeleteTopicState| {
            guard.check_topic(Delete, it.name.as_deref().unwrap_or_default(), it.topic_id)
        };
        adding(sift(&mut self.topics, judge, refuse), |it| &mut it.responses)
    }
}

impl Authorized for CreatePartitionsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let refused = sift(
            &mut self.topics,
            |it| guard.check(Alter, Resource::Topic, &it.name),
            |it, error_code| CreatePartitionsTopicResult { name: it.name, error_code, error_message: why() },
        );
        adding(refused, |it| &mut it.results)
    }
}

fn check_settings(guard: &Guard, operation: Operation, resource_type: i8, name: &str) -> Verdict {
    match resource_type {
        TOPIC => guard.check(operation, Resource::Topic, name),
        GROUP => guard.check(operation, Resource::Group, name),
        _ => guard.check_cluster(operation),
    }
}

macro_rules! on_settings {
    ($($kind:ty: $operation:ident, $answer:ident in $answers:ident;)*) => {$(
        impl Authorized for $kind {
            fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
                let refused = sift(
                    &mut self.resources,
                    |it| check_settings(guard, $operation, it.resource_type, &it.resource_name),
                    |it, code| {
                        let mut answer = $answer::default();
                        (answer.resource_type, answer.resource_name) = (it.resource_type, it.resource_name);
                        (answer.error_code, answer.error_message) = (code, why());
                        answer
                    },
                );
                adding(refused, |it| &mut it.$answers)
            }
        }
    )*};
}

on_settings! {
    DescribeConfigsRequest: DescribeConfigs, DescribeConfigsResult in results;
    AlterConfigsRequest: AlterConfigs, AlterConfigsResourceResponse in responses;
    IncrementalAlterConfigsRequest: AlterConfigs, AlterConfigsResourceResponse in responses;
}

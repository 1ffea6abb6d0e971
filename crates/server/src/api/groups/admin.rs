//! Listing, describing and deleting groups.

use std::sync::Arc;

use cluster::security::{Guard, Resource};
use wire::kafka::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DeletableGroupResult, DeleteGroupsRequest,
    DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, DescribedConsumerGroup,
    DescribedGroup, ListGroupsRequest, ListGroupsResponse,
};
use wire::{ApiError, ErrorCode, Request};

use super::ask_each;
use crate::api::{Broker, Caller, Handler, Reply};

pub(super) fn plain(ids: Vec<String>) -> Vec<(String, ())> {
    ids.into_iter().map(|id| (id, ())).collect()
}

pub(super) fn operations(guard: &Guard, is_wanted: bool, id: &str) -> i32 {
    if is_wanted { guard.operations(Resource::Group, id) } else { i32::MIN }
}

impl Handler<Broker> for ListGroupsRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<ListGroupsResponse> {
        let passes = |filter: &[String], value: &str| {
            filter.is_empty() || filter.iter().any(|it| it.trim().eq_ignore_ascii_case(value))
        };
        let listed = broker.groups.collect(|groups, _| groups.list()).await;
        let error_code = ApiError::fields(&listed).0;
        let mut response =
            ListGroupsResponse { error_code, groups: listed.unwrap_or_default(), ..Default::default() };
        let (states, types) = (&self.states_filter, &self.types_filter);
        response.groups.retain(|it| passes(states, &it.group_state) && passes(types, &it.group_type));
        Reply::Now(response)
    }
}

impl Handler<Broker> for DescribeGroupsRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<DescribeGroupsResponse> {
        let guard = caller.guard(&broker.replicas.image(), Self::NAME);
        let outcomes =
            ask_each(broker, plain(self.groups), |groups, _, id, ()| groups.describe_classic(id)).await;
        let groups = outcomes.into_iter().map(|(group_id, outcome)| {
            let (mut error_code, error_message) = ApiError::fields(&outcome);
            let mut described = outcome.unwrap_or_default();
            if error_code == ErrorCode::GROUP_ID_NOT_FOUND {
                // Before v6, a missing group has no error, and shows only as the state "Dead" (KIP-1043).
                described.group_state = "Dead".into();
                error_code = if version < 6 { ErrorCode::NONE } else { error_code };
            }
            let authorized_operations = operations(&guard, self.include_authorized_operations, &group_id);
            DescribedGroup { error_code, error_message, group_id, authorized_operations, ..described }
        });
        Reply::Now(DescribeGroupsResponse { groups: groups.collect(), ..Default::default() })
    }
}

impl Handler<Broker> for ConsumerGroupDescribeRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<ConsumerGroupDescribeResponse> {
        let guard = caller.guard(&broker.replicas.image(), Self::NAME);
        let outcomes = ask_each(broker, plain(self.group_ids), |groups, batch, id, ()| {
            groups.describe_consumers(batch, id)
        })
        .await;
        let groups = outcomes.into_iter().map(|(group_id, outcome)| {
            let (error_code, error_message) = ApiError::fields(&outcome);
            let described = outcome.unwrap_or_default();
            let authorized_operations = operations(&guard, self.include_authorized_operations, &group_id);
            DescribedConsumerGroup { error_code, error_message, group_id, authorized_operations, ..described }
        });
        Reply::Now(ConsumerGroupDescribeResponse { groups: groups.collect(), ..Default::default() })
    }
}

impl Handler<Broker> for DeleteGroupsRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<DeleteGroupsResponse> {
        let mut outcomes =
            ask_each(broker, plain(self.groups_names), |groups, batch, id, ()| groups.delete(batch, id))
                .await;
        for (id, outcome) in &mut outcomes {
            if outcome.as_ref().is_err_and(|error| error.code == ErrorCode::GROUP_ID_NOT_FOUND) {
                *outcome = broker.shares.delete_group(id).await;
            }
        }
        let results = outcomes.into_iter().map(|(group_id, outcome)| {
            let (error_code, error_message) = ApiError::fields(&outcome);
            if outcome.is_ok() {
                caller.audit(format_args!("did Delete on Group {group_id:?}"));
            }
            DeletableGroupResult { group_id, error_code, error_message }
        });
        Reply::Now(DeleteGroupsResponse { results: results.collect(), ..Default::default() })
    }
}

//! What the console asks and shows of share groups.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use wire::inspect::Lag;
use wire::kafka::ShareGroupDescribeRequest;
use wire::share::{DescribeShareStateRequest, SharePartitionSummary};
use wire::{ErrorCode, NodeId, platform};

use super::groups::{Details, Member, Position, add_owners, assigned};
use super::{Page, Picture};
use crate::diagnostics::QueueState;
use crate::http::Request;

/// Each group takes a request of its own. The groups that are left after this time are shown without numbers.
const TIME_FOR_STATES: Duration = Duration::from_secs(2);

/// The details of these share groups, which `broker` coordinates.
pub async fn describe(
    picture: &Picture,
    broker: NodeId,
    group_ids: Vec<String>,
) -> BTreeMap<String, Details> {
    let mut all = BTreeMap::new();
    if group_ids.is_empty() {
        return all;
    }
    let request = ShareGroupDescribeRequest { group_ids, ..Default::default() };
    let deadline = platform::now() + TIME_FOR_STATES;
    for group in picture.ask(broker, &request).await.unwrap_or_default().groups {
        let members = group
            .members
            .iter()
            .map(|it| Member::new(&it.member_id, &it.client_id, &it.client_host, assigned(&it.assignment)));
        let is_refused = group.error_code == ErrorCode::GROUP_AUTHORIZATION_FAILED;
        let mut details = Details { members: members.collect(), is_refused, ..Details::default() };
        if !is_refused && platform::now() < deadline {
            let request = DescribeShareStateRequest { group_id: group.group_id.clone() };
            let response = picture.ask(broker, &request).await.filter(|it| !it.error_code.is_error());
            details.queues = response.map(|it| it.partitions);
            details.positions = details.queues.iter().flatten().map(|it| (it.partition, it.start)).collect();
        }
        all.insert(group.group_id, details);
    }
    all
}

/// Puts a share group's own numbers in its row. With a `request`, also a page of its partitions.
pub fn amend(
    row: &mut Value,
    picture: &Picture,
    queues: &[SharePartitionSummary],
    members: &[Member],
    lags: &BTreeMap<Position, Lag>,
    request: Option<&Request>,
) {
    let state = |summary: &SharePartitionSummary| {
        QueueState::of(summary, lags.get(&(summary.partition, summary.start)))
    };
    let states = Vec::from_iter(queues.iter().map(state));
    let sum = |count: fn(&QueueState) -> i32| states.iter().map(|state| i64::from(count(state))).sum::<i64>();
    row["lag"] = json!(states.iter().filter_map(|state| state.lag).reduce(|sum, lag| sum + lag));
    row["in_flight"] = sum(|state| state.in_flight).into();
    row["dead_letters_waiting"] = sum(|state| state.dead_letters_waiting).into();
    row["problem"] = json!(states.iter().find_map(|state| state.problem.as_ref()));
    if let Some(request) = request {
        row["partitions"] =
            Page::of(queues.iter().zip(&states).collect(), request).json(|(summary, state)| {
                let mut partition = json!(state);
                let topic = picture.snapshot.image.topics.get(&summary.partition.topic);
                partition["topic"] = json!(topic.map(|topic| &topic.name));
                partition["index"] = summary.partition.index.into();
                add_owners(&mut partition, summary.partition, members);
                partition
            });
    }
}

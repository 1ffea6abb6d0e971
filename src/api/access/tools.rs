//! Highwater's own requests for its command line and its console.

use std::sync::Arc;

use super::{Screen, Screened, amend, unless, whole, why};
use crate::metadata::Record;
use crate::security::Operation::*;
use crate::security::{Guard, Resource};
use crate::wire::inspect::*;
use crate::wire::peer::Outcome;
use crate::wire::{ErrorCode, PartitionId};

whole! { |request, guard|
    DescribeReplicasRequest => request.topics.iter().try_for_each(|&id| match guard.check_topic(Describe, "", id) {
        // A tool asks each broker, and one may not know a new topic yet.
        Err(ErrorCode::UNKNOWN_TOPIC_ID) => Ok(()),
        verdict => verdict,
    });
    FingerprintRequest => guard.check_topic(Read, "", request.partition.topic);
    ReadSetAsideRequest => guard.check_topic(Read, "", request.partition.topic);
}

whole! { |_request, guard|
    // Its handler passes each record through `shown`.
    DescribeImageRequest => guard.check_cluster(Describe);
}

/// A record of the metadata without the topics and groups that the caller may not describe.
pub fn shown(guard: &Guard, mut record: Record) -> Option<Record> {
    let is_shown = match &mut record {
        Record::Topic(topic) => guard.sees(&topic.name),
        Record::Partition((id, _)) => guard.sees_id(id.topic),
        Record::Event(event) => event.topic.as_ref().is_none_or(|it| guard.sees(it)),
        Record::Loss(loss) => {
            Arc::make_mut(loss).groups.retain(|id, _| guard.allows(Describe, Resource::Group, id));
            guard.sees_id(loss.partition.topic)
        }
        Record::Access(_) => false,
        _ => true,
    };
    is_shown.then_some(record)
}

/// Each needs Describe on the cluster, and has a list of which a caller sees only its own topics.
macro_rules! overviews {
    (|$guard:ident, $item:ident| $($kind:ty: $list:ident if $is_seen:expr;)*) => {$(
        impl Screened for $kind {
            fn screen(&mut self, guard: &Guard, _: i16) -> Screen<Self::Response> {
                match guard.check_cluster(Describe) {
                    Ok(()) => amend(|response: &mut Self::Response, $guard| response.$list.retain(|$item| $is_seen)),
                    Err(code) => {
                        let mut response = Self::Response::default();
                        response.error_code = code;
                        Screen::Refuse(response)
                    }
                }
            }
        }
    )*};
}

overviews! { |guard, it|
    DescribeStatusRequest: troubled if guard.sees(&it.topic);
    DescribeBrokerRequest: hasty_writers if guard.sees_id(it.topic);
    GlanceRequest: traffic if guard.sees_id(it.topic);
}

impl Screened for DescribeLogsRequest {
    fn screen(&mut self, _: &Guard, _: i16) -> Screen<Self::Response> {
        amend(|response: &mut DescribeLogsResponse, guard| {
            response.logs.retain(|it| guard.sees_id(it.replica.partition.topic))
        })
    }
}

impl Screened for MeasureLagRequest {
    fn screen(&mut self, guard: &Guard, _: i16) -> Screen<Self::Response> {
        let mut refused = Vec::new();
        for (place, (id, _)) in self.positions.iter_mut().enumerate() {
            if let Err(error_code) = guard.check_topic(Describe, "", id.topic) {
                refused.push((place, Lag { error_code, ..Lag::default() }));
                *id = PartitionId::default();
            }
        }
        amend(|response: &mut MeasureLagResponse, _| {
            refused.into_iter().for_each(|(place, lag)| response.lags[place] = lag)
        })
    }
}

impl Screened for OperateRequest {
    fn screen(&mut self, guard: &Guard, _: i16) -> Screen<Self::Response> {
        unless(guard.check_cluster(Alter), |code| OperateResponse {
            outcomes: vec![Outcome::from(code.because(why().unwrap_or_default())); self.orders.len()],
        })
    }
}

impl Screened for BackupRequest {
    /// It holds all that a node holds.
    const IS_PRIVILEGED: bool = true;

    fn screen(&mut self, guard: &Guard, _: i16) -> Screen<Self::Response> {
        unless(guard.check_privilege(ClusterAction), |error_code| BackupResponse {
            error_code,
            ..Default::default()
        })
    }
}

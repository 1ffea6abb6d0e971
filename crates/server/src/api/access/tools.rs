//! Authorization of Highwater's own requests, which the command line and the console send.

use std::sync::Arc;

use cluster::metadata::{Event, Record};
use cluster::security::Operation::*;
use cluster::security::{Guard, Resource};
use wire::clients::{DescribeClientsRequest, DisconnectClientsRequest};
use wire::deleted::{ListDeletedTopicsRequest, ListDeletedTopicsResponse};
use wire::inspect::*;
use wire::mirror::*;
use wire::peer::{Order, Outcome};
use wire::tiering::{BackupsResponse, CreateBackupRequest, ListBackupsRequest};
use wire::{ErrorCode, PartitionId};

use super::{Authorization, Authorized, amend, unless, whole, why};

whole! { |request, guard|
    DescribeReplicasRequest => request.topics.iter().try_for_each(|&id| match guard.check_topic(Describe, "", id) {
        // A tool asks every broker, and some broker may not know a new topic yet.
        Err(ErrorCode::UNKNOWN_TOPIC_ID) => Ok(()),
        verdict => verdict,
    });
    FindSurplusRequest => request.limits.iter().try_for_each(|(id, _)| guard.check_topic(Describe, "", id.topic));
    FingerprintRequest => guard.check_topic(Read, "", request.partition.topic);
    ReadSetAsideRequest => guard.check_topic(Read, "", request.partition.topic);
    VerifyMirrorRequest => guard.check_topic(Read, "", request.partition.topic);
}

whole! { |_request, guard|
    // The handler also filters each metadata record through `shown`.
    DescribeImageRequest => guard.check_cluster(Describe);
    // The handler leaves out the topics that the caller may not describe.
    DescribeClientsRequest => guard.check_cluster(Describe);
    DisconnectClientsRequest => guard.check_cluster(Alter);
}

/// Whether the caller may see the settings of `topic`, or with `None` those of the cluster and its nodes.
pub fn sees_settings(guard: &Guard, topic: Option<&str>) -> bool {
    match topic {
        Some(name) => guard.allows(DescribeConfigs, Resource::Topic, name),
        None => guard.allows_on_cluster(DescribeConfigs),
    }
}

/// Cuts from the event what the caller may not know. Returns whether anything is left to show.
fn authorize_event(guard: &Guard, event: &mut Event) -> bool {
    // Some event texts can name any topic, group or quota, so no single ACL covers them. A caller that may
    // change ACLs sees those texts, because such a caller could grant itself any right.
    let sees_all = || guard.allows_on_cluster(Alter);
    match (event.topic.as_deref(), event.kind.as_str()) {
        (Some(topic), Event::SETTINGS) => sees_settings(guard, Some(topic)) && guard.sees(topic),
        (Some(topic), _) => guard.sees(topic),
        // Every caller gets this event, because a watcher must learn that its rights may have changed.
        (None, Event::SECURITY) => {
            if !sees_all() {
                event.text = "users, ACLs or quotas have changed".into();
            }
            true
        }
        (None, Event::SETTINGS) if event.text.starts_with(Event::OF_GROUP) => sees_all(),
        (None, Event::SETTINGS) => sees_settings(guard, None),
        (None, _) => true,
    }
}

/// Strips from a metadata record whatever the caller could not learn through Kafka's requests.
pub fn shown(guard: &Guard, mut record: Record) -> Option<Record> {
    let is_shown = match &mut record {
        Record::Topic(topic) => {
            if !sees_settings(guard, Some(&topic.name)) {
                Arc::make_mut(topic).settings.clear();
            }
            guard.sees(&topic.name)
        }
        Record::Broker(broker) => {
            if !sees_settings(guard, None) {
                Arc::make_mut(broker).defaults.clear();
            }
            true
        }
        Record::Settings(_) => sees_settings(guard, None),
        Record::Partition((id, _)) => guard.sees_id(id.topic),
        Record::Event(event) => authorize_event(guard, Arc::make_mut(event)),
        Record::Loss(loss) => {
            Arc::make_mut(loss).groups.retain(|id, _| guard.allows(Describe, Resource::Group, id));
            guard.sees_id(loss.partition.topic)
        }
        Record::Mirror(mirror) => {
            Arc::make_mut(mirror).settings.security.clear();
            true
        }
        Record::Access(_) | Record::GroupSettings(_) => false,
        _ => true,
    };
    is_shown.then_some(record)
}

/// For requests that need Describe on the cluster. The response lists only the topics that the caller may
/// see.
macro_rules! overviews {
    (|$guard:ident, $response:ident| $($kind:ty => $hide:expr;)*) => {$(
        impl Authorized for $kind {
            fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
                match guard.check_cluster(Describe) {
                    Ok(()) => amend(|$response: &mut Self::Response, $guard| $hide),
                    Err(code) => {
                        let mut response = Self::Response::default();
                        response.error_code = code;
                        Authorization::Refuse(response)
                    }
                }
            }
        }
    )*};
}

overviews! { |guard, response|
    DescribeStatusRequest => response.troubled.retain(|it| guard.sees(&it.topic));
    DescribeBrokerRequest => {
        response.weak_acks_producers.retain(|it| guard.sees_id(it.topic));
        response.stuck_dead_letters.retain(|it| {
            guard.sees_id(it.partition.topic) && guard.allows(Describe, Resource::Group, &it.group)
        });
        response.tiering.troubles.iter_mut().for_each(|it| it.partitions.retain(|id| guard.sees_id(id.topic)));
    };
    SummaryRequest => {
        response.traffic.retain(|it| guard.sees_id(it.topic));
        response.observation.obstacles.retain(|id, _| guard.sees_id(id.topic));
    };
}

impl Authorized for DescribeLogsRequest {
    fn authorize(&mut self, _: &Guard, _: i16) -> Authorization<Self::Response> {
        amend(|response: &mut DescribeLogsResponse, guard| {
            response.logs.retain(|it| guard.sees_id(it.replica.partition.topic))
        })
    }
}

impl Authorized for MeasureLagRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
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

/// A bucket is read with the broker's own keys or files, and holds password hashes.
fn check_source(guard: &Guard, bucket: &str) -> Result<(), ErrorCode> {
    if bucket.is_empty() { guard.check_cluster(Alter) } else { guard.check_privilege(Alter) }
}

fn backups(verdict: Result<(), ErrorCode>) -> Authorization<BackupsResponse> {
    if let Err(error_code) = verdict {
        let error_message = why().unwrap_or_default();
        return Authorization::Refuse(BackupsResponse { error_code, error_message, ..Default::default() });
    }
    amend(|response: &mut BackupsResponse, guard| {
        response.newest.topics.retain(|topic| guard.sees(&topic.name));
        response.newest.uncovered.retain(|it| guard.sees(&it.topic));
    })
}

impl Authorized for CreateBackupRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        backups(guard.check_cluster(Alter))
    }
}

impl Authorized for ListBackupsRequest {
    const IS_PRIVILEGED: bool = true;

    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        backups(if self.bucket.is_empty() {
            guard.check_cluster(Describe)
        } else {
            check_source(guard, &self.bucket)
        })
    }
}

impl Authorized for PlanMirrorRequest {
    const IS_PRIVILEGED: bool = true;

    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        unless(check_source(guard, &self.settings.bucket), |error_code| Self::Response {
            error_code,
            error_message: why().unwrap_or_default(),
            ..Default::default()
        })
    }
}

impl Authorized for DescribeMirrorsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        // A refresh makes work for the source.
        if let Err(error_code) = guard.check_cluster(if self.refresh.is_some() { Alter } else { Describe }) {
            return Authorization::Refuse(DescribeMirrorsResponse { error_code, ..Default::default() });
        }
        amend(|response: &mut DescribeMirrorsResponse, guard| {
            for status in &mut response.mirrors {
                status.partitions.retain(|it| guard.sees_id(it.partition.topic));
                status.troubles.retain(|it| it.topic.is_empty() || guard.sees(&it.topic));
                // These can name any topic or ACL.
                status.omissions.retain(|_| guard.allows_on_cluster(Alter));
                status.groups.running.retain(|id| guard.allows(Describe, Resource::Group, id));
                status.groups.checksums.retain(|&topic, _| guard.sees_id(topic));
                status.groups.behind.retain(|&topic| guard.sees_id(topic));
            }
        })
    }
}

impl Authorized for ListDeletedTopicsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        if !guard.sees_id(self.candidate) {
            self.candidate = Default::default();
        }
        amend(|response: &mut ListDeletedTopicsResponse, guard| {
            response.topics.retain(|topic| guard.sees(&topic.name))
        })
    }
}

/// Other ACLs apply under another name, so that takes the right to read the records as they were.
fn check_restore(guard: &Guard, old: &str, new: &str) -> Result<(), ErrorCode> {
    guard.check(Delete, Resource::Topic, old)?;
    if !guard.allows_on_cluster(Create) {
        guard.check(Create, Resource::Topic, new)?;
    }
    if old == new { Ok(()) } else { guard.check(Read, Resource::Topic, old) }
}

impl Authorized for OperateRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        // A mirror's source can supply an ACL that lets someone act as a node.
        let takes_acls = |order: &Order| match order {
            Order::Mirror((
                _,
                MirrorOrder::Create(NewMirror { settings, .. }) | MirrorOrder::Alter(settings),
            )) => settings.copies_access || !settings.bucket.is_empty(),
            order => matches!(order, Order::Mirror((_, MirrorOrder::CopyAccess(_)))),
        };
        let check = |order: &Order| match order {
            Order::PurgeTopic(id) => guard.check(Delete, Resource::Topic, guard.name_of_kept(*id)?),
            Order::RestoreTopic((id, name)) => check_restore(guard, guard.name_of_kept(*id)?, name),
            order if takes_acls(order) => guard.check_privilege(Alter),
            _ => guard.check_cluster(Alter),
        };
        let verdict = self.orders.iter().try_for_each(check);
        unless(verdict, |code| OperateResponse {
            outcomes: vec![Outcome::from(code.because(why().unwrap_or_default())); self.orders.len()],
        })
    }
}

impl Authorized for BackupRequest {
    /// The response holds all the metadata, as a node has it.
    const IS_PRIVILEGED: bool = true;

    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        unless(guard.check_privilege(ClusterAction), |error_code| BackupResponse {
            error_code,
            ..Default::default()
        })
    }
}

//! What `mirrors describe`, the console and `check` say of a mirror.

use std::collections::BTreeSet;

use cluster::metadata::{Image, Topic};
use serde::Serialize;
use wire::mirror::CopyStatus;
use wire::{Offset, PartitionId};

use super::{Statuses, Survey};

#[derive(Serialize)]
pub struct Report {
    pub name: String,
    /// "running", "stuck", "paused" or "promoted".
    pub state: &'static str,
    pub source_cluster: String,
    pub bootstrap_servers: Vec<String>,
    /// For a mirror of a bucket: its URL, the time of the restore point, and whether it moves on to later ones.
    pub source_bucket: Option<String>,
    pub restore_point_ms: Option<i64>,
    pub follows_bucket: bool,
    pub topic_pattern: String,
    pub group_pattern: String,
    /// Bytes a second for each broker, or 0.
    pub throttle: u64,
    pub copies_acls: bool,
    #[serde(flatten)]
    pub lag: Lag,
    pub troubles: Vec<TroubleReport>,
    pub not_copied: Vec<String>,
    pub groups: u32,
    pub groups_running_here: BTreeSet<String>,
    pub promoted_topics: Vec<String>,
    pub topics: Vec<TopicReport>,
}

/// What the loss of the source would cost. A figure is `None` if it is not known.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Lag {
    pub lag_records: Option<i64>,
    pub lag_seconds: Option<f64>,
}

#[derive(Serialize)]
pub struct TroubleReport {
    pub problem: String,
    pub fix: String,
    pub is_stuck: bool,
    #[serde(skip)]
    pub partitions: Vec<PartitionId>,
}

#[derive(Serialize)]
pub struct TopicReport {
    pub name: String,
    #[serde(flatten)]
    pub lag: Lag,
    pub partitions: Vec<PartitionReport>,
}

#[derive(Serialize)]
pub struct PartitionReport {
    pub partition: i32,
    pub copied: Option<Offset>,
    pub source_end: Option<Offset>,
    #[serde(flatten)]
    pub lag: Lag,
}

impl Lag {
    pub fn of(copy: &CopyStatus) -> Self {
        Self {
            lag_records: copy.source_end.map(|end| (end - copy.copied).max(0)),
            lag_seconds: (copy.lag_ms >= 0).then(|| copy.lag_ms as f64 / 1000.0),
        }
    }

    /// The sum of the records, if all are known, and the longest time that is known. An empty copy has no record to date.
    pub fn of_all(lags: impl Iterator<Item = Self>) -> Self {
        let all = lags.reduce(|all, one| Self {
            lag_records: all.lag_records.zip(one.lag_records).map(|(a, b)| a.saturating_add(b)),
            lag_seconds: all.lag_seconds.into_iter().chain(one.lag_seconds).reduce(f64::max),
        });
        all.unwrap_or(Self { lag_records: Some(0), lag_seconds: Some(0.0) })
    }
}

impl Report {
    pub fn of_all(image: &Image, statuses: &Statuses) -> Vec<Self> {
        image.mirrors.values().map(|mirror| Self::of(&Survey::of(image, mirror, statuses, None))).collect()
    }

    pub fn of(survey: &Survey) -> Self {
        let (mirror, settings) = (&survey.mirror, &survey.mirror.settings);
        let mut troubles = Vec::from_iter(survey.troubles.iter().map(|(trouble, ids)| TroubleReport {
            problem: survey.problem(trouble, ids),
            fix: trouble.remedy.clone(),
            is_stuck: trouble.is_stuck,
            partitions: ids.clone(),
        }));
        troubles.sort_by_key(|trouble| !trouble.is_stuck);
        let topics = Vec::from_iter(survey.topics.iter().map(|topic| topic_report(survey, topic)));
        Self {
            name: mirror.name.clone(),
            state: if troubles.iter().any(|it| it.is_stuck) { "stuck" } else { mirror.state.name() },
            source_cluster: mirror.source_cluster.clone(),
            bootstrap_servers: settings.bootstrap.iter().map(ToString::to_string).collect(),
            source_bucket: Some(settings.bucket.clone()).filter(|url| !url.is_empty()),
            restore_point_ms: (!settings.bucket.is_empty()).then_some(mirror.point.time_ms),
            follows_bucket: mirror.follows_bucket(),
            topic_pattern: settings.topics.clone(),
            group_pattern: settings.groups.clone(),
            throttle: settings.rate,
            copies_acls: settings.copies_access,
            lag: Lag::of_all(topics.iter().map(|topic| topic.lag)),
            troubles,
            not_copied: survey.statuses.iter().flat_map(|it| it.omissions.clone()).collect(),
            groups: survey.statuses.iter().map(|it| it.groups.copied).sum(),
            groups_running_here: survey.running_groups(),
            promoted_topics: survey.image.promoted_by(mirror).map(|topic| topic.name.clone()).collect(),
            topics,
        }
    }
}

fn topic_report(survey: &Survey, topic: &Topic) -> TopicReport {
    let partitions = Vec::from_iter((0..topic.partitions).map(|index| {
        let copy = survey.copies.get(&PartitionId { topic: topic.id, index }).and_then(Option::as_ref);
        PartitionReport {
            partition: index,
            copied: copy.map(|copy| copy.copied),
            source_end: copy.and_then(|copy| copy.source_end),
            lag: copy.map_or(Lag { lag_records: None, lag_seconds: None }, Lag::of),
        }
    }));
    TopicReport { name: topic.name.clone(), lag: Lag::of_all(partitions.iter().map(|it| it.lag)), partitions }
}

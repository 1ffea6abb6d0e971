//! What `highwater backups` and the console say of the restore points in a bucket.

use serde::Serialize;
use wire::ApiError;
use wire::tiering::{BackupsResponse, PointId};

use crate::diagnostics::time;

#[derive(Serialize)]
pub struct Report {
    pub url: String,
    /// The oldest first.
    pub points: Vec<PointReport>,
    pub topics: Vec<TopicReport>,
    pub not_covered: Vec<UncoveredReport>,
}

#[derive(Serialize)]
pub struct PointReport {
    pub time: String,
    pub time_ms: i64,
    pub is_manual: bool,
}

#[derive(Serialize)]
pub struct TopicReport {
    pub name: String,
    pub partitions: usize,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct UncoveredReport {
    pub name: String,
    pub why: String,
}

impl TryFrom<BackupsResponse> for Report {
    type Error = ApiError;

    fn try_from(response: BackupsResponse) -> Result<Self, ApiError> {
        let BackupsResponse { error_code, error_message, url, points, newest } = response;
        if error_code.is_error() {
            return Err(error_code.because(error_message));
        }
        let point =
            |PointId { time_ms, is_manual, .. }| PointReport { time: time(time_ms), time_ms, is_manual };
        let topics = newest.topics.into_iter().map(|topic| TopicReport {
            partitions: topic.partitions.len(),
            bytes: topic.partitions.iter().fold(0, |sum, end| sum.saturating_add(end.bytes)),
            name: topic.name,
        });
        let not_covered =
            newest.uncovered.into_iter().map(|it| UncoveredReport { name: it.topic, why: it.why });
        Ok(Self {
            url,
            points: points.into_iter().map(point).collect(),
            topics: topics.collect(),
            not_covered: not_covered.collect(),
        })
    }
}

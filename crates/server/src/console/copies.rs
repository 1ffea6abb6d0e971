//! Mirrors and backups, as `highwater mirrors` and `highwater backups` report them.

use serde_json::{Value, json};
use wire::mirror::DescribeMirrorsRequest;
use wire::tiering::ListBackupsRequest;
use wire::{ApiError, ErrorCode};

use super::{Page, Picture};
use crate::backups;
use crate::http::Request;
use crate::mirrors::{Report, Statuses};

/// With the query parameter `name`, only that mirror, in full and with a page of its topics.
pub async fn mirrors(picture: &Picture, request: &Request) -> Value {
    let image = &picture.snapshot.image;
    let statuses = match image.mirrors.is_empty() {
        true => Statuses::default(),
        false => picture.ask_all(&DescribeMirrorsRequest::default()).await.into_iter().collect(),
    };
    let reports = Report::of_all(image, &statuses).into_iter();
    let rows = match request.query("name") {
        Some(name) => Value::from_iter(reports.filter(|it| it.name == name).map(|it| in_full(it, request))),
        None => Value::from_iter(reports.map(in_short)),
    };
    json!({"rows": rows})
}

fn in_short(report: Report) -> Value {
    json!({
        "name": report.name,
        "state": report.state,
        "bootstrap_servers": report.bootstrap_servers,
        "source_bucket": report.source_bucket,
        "topics": report.topics.len(),
        "lag_records": report.lag.lag_records,
        "lag_seconds": report.lag.lag_seconds,
        "trouble": report.troubles.first(),
    })
}

fn in_full(mut report: Report, request: &Request) -> Value {
    let topics = Page::of(std::mem::take(&mut report.topics), request);
    let mut row = json!(report);
    row["promoted_topics"] = report.promoted_topics.len().into();
    row["topics"] = topics.json(|topic| {
        json!({
            "name": topic.name,
            "partitions": topic.partitions.len(),
            "lag_records": topic.lag.lag_records,
            "lag_seconds": topic.lag.lag_seconds,
        })
    });
    row
}

/// The restore points, the newest first. A cluster without a bucket has no `url`.
pub async fn backups(picture: &Picture, request: &Request) -> Result<Value, ApiError> {
    let silence = ErrorCode::REQUEST_TIMED_OUT.because("no broker has listed the bucket in time; try again");
    let response = picture.ask_best(&ListBackupsRequest::default()).await.ok_or(silence)?;
    let mut report = match backups::Report::try_from(response) {
        Err(error) if error.code == ErrorCode::INVALID_REQUEST => return Ok(json!({"url": null})),
        report => report?,
    };
    report.points.reverse();
    Ok(json!({
        "url": report.url,
        "listed_ms": picture.time_ms,
        "newest_ms": report.points.first().map(|point| point.time_ms),
        "bytes": report.topics.iter().fold(0, |sum, topic| topic.bytes.saturating_add(sum)),
        "points": Page::at("points_from", report.points, request).json(|point| json!(point)),
        "topics": Page::of(report.topics, request).json(|topic| json!(topic)),
        "not_covered": Page::at("not_covered_from", report.not_covered, request).json(|topic| json!(topic)),
    }))
}

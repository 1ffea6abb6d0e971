//! What `highwater events`, `check`, `mirrors list` and `what-if` say, for the browser.

use cluster::metadata::is_internal;
use futures_util::future::join_all;
use serde_json::{Value, json};
use wire::mirror::DescribeMirrorsRequest;

use super::{Page, Picture, Watcher, search};
use crate::diagnostics::{self, ClusterSnapshot, FailurePrediction, Target};
use crate::http::Request;
use crate::mirrors::{Report, Statuses};

/// The most findings, or rows of a prediction, that are sent. The worst come first.
const MAX_ROWS: usize = 200;

/// The newest first.
pub fn events(picture: &Picture, request: &Request) -> Value {
    let (topic, kind, matches) = (request.query("topic"), request.query("kind"), search(request));
    let index = request.query("index").and_then(|it| it.parse::<i32>().ok());
    let shows_internal = topic.is_some() || request.query("internal").is_some();
    let mut events = picture.events.history.after(0);
    events.retain(|it| {
        (topic.is_none() || topic == it.topic)
            && index.is_none_or(|index| it.partition().is_none_or(|it| it == index))
            && kind.as_ref().is_none_or(|kind| *kind == it.kind)
            && (shows_internal || !it.topic.as_deref().is_some_and(is_internal))
            && matches(&it.text)
    });
    // The sort is stable, so among the events of one decision the cause stays above its effects.
    events.sort_by_key(|it| std::cmp::Reverse(it.version));
    Page::of(events, request).json(|it| diagnostics::event_json(it))
}

pub async fn check(watcher: &Watcher, picture: &Picture) -> Result<Value, String> {
    let best = picture.best().ok_or("no broker answers, so nothing can be checked")?;
    let snapshot = ClusterSnapshot::take(&watcher.client(vec![best.address.clone()]))
        .await
        .map_err(|it| it.to_string())?;
    let findings = diagnostics::check(&snapshot, picture.time_ms);
    Ok(json!({"total": findings.len(), "findings": findings[..findings.len().min(MAX_ROWS)]}))
}

pub async fn mirrors(picture: &Picture) -> Value {
    let (image, request) = (&picture.snapshot.image, DescribeMirrorsRequest::default());
    let brokers = Vec::from_iter(picture.brokers.keys().copied().filter(|_| !image.mirrors.is_empty()));
    let answers = join_all(Vec::from_iter(brokers.iter().map(|&id| picture.ask(id, &request)))).await;
    let statuses =
        Statuses::from_iter(brokers.into_iter().zip(answers.into_iter().map(Option::unwrap_or_default)));
    let row = |report: Report| {
        json!({
            "name": report.name,
            "state": report.state,
            "bootstrap_servers": report.bootstrap_servers,
            "topics": report.topics.len(),
            "lag_records": report.lag.lag_records,
            "lag_seconds": report.lag.lag_seconds,
            "trouble": report.troubles.first(),
        })
    };
    json!({"rows": Value::from_iter(Report::of_all(image, &statuses).into_iter().map(row))})
}

pub fn what_if(picture: &Picture, request: &Request) -> Result<Value, String> {
    let names: Vec<String> = serde_json::from_str(&request.query("lose").unwrap_or_default())
        .map_err(|_| r#"give lose a list, such as ["3","rack:b"]"#)?;
    let targets = names.iter().map(|it| it.parse()).collect::<Result<Vec<Target>, _>>()?;
    let mut prediction = FailurePrediction::of(
        &picture.snapshot,
        picture.verdict(),
        &targets,
        request.query("power_cut").is_some(),
    )?;
    let total = prediction.partitions.len();
    prediction.partitions.truncate(MAX_ROWS);
    Ok(json!({"total": total, "outlook": prediction}))
}

//! What `highwater events`, `check` and `what-if` say, for the browser.

use std::collections::BTreeMap;

use cluster::metadata::is_internal;
use serde_json::{Value, json};

use super::{Page, Picture, Watcher, search};
use crate::diagnostics::{self, ClusterSnapshot, FailurePrediction, Finding, Severity, Target};
use crate::http::Request;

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

/// A page of findings. With the query parameters `code` and `nth`, only that finding, with a page of its topics.
pub async fn check(watcher: &Watcher, picture: &Picture, request: &Request) -> Result<Value, String> {
    let best = picture.best().ok_or("no broker answers, so nothing can be checked")?;
    let snapshot = ClusterSnapshot::take(&watcher.client(vec![best.address.clone()]))
        .await
        .map_err(|it| it.to_string())?;
    let mut counts = BTreeMap::<_, usize>::new();
    let mut findings = Vec::new();
    for finding in diagnostics::check(&snapshot, picture.time_ms) {
        let count = counts.entry(finding.code).or_default();
        *count += 1;
        findings.push((*count, finding));
    }
    let count = |severity| findings.iter().filter(|(_, finding)| finding.severity == severity).count();
    let severities = json!({"outage": count(Severity::Outage), "fault": count(Severity::Fault), "risk": count(Severity::Risk)});
    if let Some(code) = request.query("code") {
        let nth = request.query("nth").and_then(|it| it.parse().ok());
        let found = findings.iter().find(|(place, finding)| finding.code == code && Some(*place) == nth);
        let finding = found.map(|found @ (_, finding)| {
            let topics = Page::of(finding.partitions.iter().collect(), request);
            let mut row = finding_json(found);
            row["topics"] =
                topics.json(|(topic, partitions)| json!({"topic": topic, "partitions": partitions}));
            row
        });
        return Ok(json!({"finding": finding}));
    }
    let page = Page::of(findings, request);
    let mut answer = page.place();
    answer["findings"] = page.items.iter().map(finding_json).collect();
    answer["severities"] = severities;
    Ok(answer)
}

fn finding_json((nth, finding): &(usize, Finding)) -> Value {
    json!({
        "code": finding.code,
        "nth": nth,
        "severity": finding.severity,
        "problem": finding.problem,
        "fix": finding.fix,
        "partition_count": finding.partitions.values().map(Vec::len).sum::<usize>(),
    })
}

/// With nothing in `lose`, every node is lost.
pub fn what_if(picture: &Picture, request: &Request) -> Result<Value, String> {
    let names: Vec<String> = serde_json::from_str(&request.query("lose").unwrap_or("[]".into()))
        .map_err(|_| r#"give lose a list, such as ["3","rack:b"]"#)?;
    let targets = names.iter().map(|it| it.parse()).collect::<Result<Vec<Target>, _>>()?;
    let mut prediction = FailurePrediction::of(
        &picture.snapshot,
        picture.verdict(),
        &targets,
        request.query("power_cut").is_some(),
    )?;
    let page = Page::of(std::mem::take(&mut prediction.partitions), request);
    let mut answer = page.place();
    prediction.partitions = page.items;
    answer["outlook"] = json!(prediction);
    Ok(answer)
}

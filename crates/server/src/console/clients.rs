//! What `highwater clients list` says, for the browser.

use cluster::client::ClusterError;
use serde_json::{Value, json};
use wire::ApiError;
use wire::clients::{ClientReport, DescribeClientsRequest};

use super::{Page, Watcher, search};
use crate::clients::{Client, survey};
use crate::http::Request;

const MAX_TOPICS_SHOWN: usize = 10;

/// The busiest first. With the query parameter `topic`, only that topic's clients, and with `writes` only its producers.
pub async fn list(watcher: &Watcher, request: &Request) -> Result<Value, ApiError> {
    let (topic, matches) = (request.query("topic"), search(request));
    let asked = DescribeClientsRequest { topic: topic.clone(), ..Default::default() };
    let mut found = match survey(&watcher.cluster, &asked).await {
        Ok(found) => found,
        Err(ClusterError::Refused(error)) => return Err(error),
        Err(ClusterError::Unreachable(_)) => {
            let mut page = Page::<Client>::of(Vec::new(), request).json(|_| Value::Null);
            page["problem"] = "No broker tells of its clients.".into();
            return Ok(page);
        }
    };
    let written = topic.as_deref().filter(|_| request.query("writes").is_some());
    found.clients.retain(|client| {
        let ClientReport { user, client_id, address, software, topics, .. } = &client.report;
        let names = [user, address, software].into_iter().chain(client_id);
        names.chain(topics.iter().map(|it| &it.name)).any(|name| matches(name))
            && written.is_none_or(|topic| client.use_of(topic).is_some_and(|it| it.writes))
    });
    let mut page = Page::of(found.clients, request).json(|client| {
        let (mut row, topics) = (json!(client), &client.report.topics);
        let shown = &topics[..topics.len().min(MAX_TOPICS_SHOWN)];
        row["topics"] = json!(shown);
        row["omitted_topics"] = (client.report.omitted_topics as usize + topics.len() - shown.len()).into();
        row["of_topic"] = json!(topic.as_deref().and_then(|topic| client.use_of(topic)));
        row
    });
    page["omitted"] = found.omitted.into();
    page["unanswered"] = json!(found.unanswered);
    Ok(page)
}

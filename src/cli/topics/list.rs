//! `highwater topics list`.

use std::io::{self, IsTerminal};

use cluster::client::Cluster;
use cluster::metadata::is_internal;
use serde_json::{Value, json};
use server::diagnostics::bytes;

use crate::cli::options::Client;
use crate::cli::output::{self, or_dash};
use crate::cli::replicas::{self, Size};
use crate::cli::{Outcome, status};

pub async fn run(client: &Client, cluster: &Cluster, all: bool, sizes: bool) -> Outcome {
    status::warn_if_stale(cluster).await?;
    let mut topics = super::look_up(cluster, &[]).await?;
    topics.retain(|it| all || !is_internal(&it.name));
    // Scripts read one name on each line.
    if !(client.json || sizes || io::stdout().is_terminal()) {
        return topics.iter().try_for_each(|topic| output::line(&topic.name));
    }
    let reports = replicas::ask(cluster, &topics).await;
    let listed = topics
        .iter()
        .map(|topic| (topic, topic.partitions[0].replica_nodes.len(), Size::of(topic, &reports)));
    let json = listed.clone().map(|(topic, copies, size)| {
        json!({
            "name": topic.name,
            "id": topic.id.to_string(),
            "partitions": topic.partitions.len(),
            "replication_factor": copies,
            "size_bytes": size.size_bytes,
            "disk_bytes": size.disk_bytes,
        })
    });
    let rows = listed.map(|(topic, copies, size)| {
        [
            topic.name.clone(),
            topic.partitions.len().to_string(),
            copies.to_string(),
            or_dash(size.size_bytes.map(bytes)),
            or_dash(size.disk_bytes.map(bytes)),
        ]
    });
    client.print(
        &Value::from_iter(json),
        output::table(["TOPIC", "PARTITIONS", "REPLICAS", "SIZE", "ON DISK"], rows),
    )
}

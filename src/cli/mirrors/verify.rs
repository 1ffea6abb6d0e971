//! `highwater mirrors verify`.

use std::rc::Rc;

use cluster::client::Cluster;
use futures_util::{StreamExt, TryStreamExt, stream};
use server::mirrors::{Survey, Topics, compare};

use super::{failure, find};
use crate::cli::options::{self, Client};
use crate::cli::output::{counted, joined, printable};
use crate::cli::{Failure, Outcome, operate};

const PARTITIONS_AT_ONCE: usize = 4;

pub async fn run(client: &Client, cluster: &Cluster, name: &str, selected: Topics<'_>) -> Outcome {
    let image = find(cluster, name).await?;
    let mut partitions = Vec::new();
    for copy in image.copies_of(name).filter(|it| selected.is_none_or(|pattern| pattern.is_match(&it.name))) {
        let topic = Rc::new(options::find_topic(cluster, &copy.name).await??);
        partitions.extend((0..copy.partitions).map(|index| (topic.clone(), index)));
    }
    if partitions.is_empty() {
        return Err(Failure::refused(format!(
            "there is nothing to compare; see `highwater mirrors describe {name}`"
        )));
    }
    let comparing = stream::iter(partitions).map(|(topic, index)| compare(cluster, (*topic).clone(), index));
    let all: Vec<_> = comparing.buffered(PARTITIONS_AT_ONCE).try_collect().await.map_err(failure)?;
    let lines = all.iter().filter_map(|it| {
        Some(format!("{}:{}: {}\n", it.topic, it.partition, printable(it.difference.as_ref()?)))
    });
    let lines = Vec::from_iter(lines);
    let text = format!(
        "{}Compared {} in {}: {}.",
        joined(&lines, ""),
        counted(all.iter().map(|it| it.compared_to - it.compared_from).sum::<i64>(), "offset"),
        counted(all.len(), "partition"),
        match (lines.len(), all.iter().map(|it| it.not_copied).fold(0, i64::saturating_add)) {
            (0, 0) => "the copies agree with the source".into(),
            (0, left) => format!("what is copied agrees with the source, which has {left} more"),
            (count, _) => format!("{count} of them differ"),
        }
    );
    client.print(&all, text)?;
    if !lines.is_empty() {
        return Err(Failure::silent(1));
    }
    // A mirror that has stopped may lack whole topics.
    Survey::take(cluster, name, selected, false)
        .await
        .map_err(failure)?
        .check_can_go_on()
        .map_err(operate::failure)
}

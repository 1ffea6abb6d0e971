//! `highwater mirrors verify`.

use cluster::client::Cluster;
use futures_util::{StreamExt, stream};
use server::mirrors::{Topics, compare};

use super::find;
use crate::cli::options::{self, Client};
use crate::cli::output::{counted, joined, printable};
use crate::cli::{Failure, Outcome};

const PARTITIONS_AT_ONCE: usize = 4;

pub async fn run(client: &Client, cluster: &Cluster, name: &str, selected: Topics<'_>) -> Outcome {
    let image = find(cluster, name).await?;
    let mut partitions = Vec::new();
    for copy in image.copies_of(name).filter(|it| selected.is_none_or(|pattern| pattern.is_match(&it.name))) {
        let topic = std::rc::Rc::new(options::find_topic(cluster, &copy.name).await??);
        partitions.extend((0..copy.partitions).map(|index| (topic.clone(), index)));
    }
    if partitions.is_empty() {
        return Err(Failure::refused(format!(
            "there is nothing to compare; see `highwater mirrors describe {name}`"
        )));
    }
    let comparing = stream::iter(partitions).map(|(topic, index)| compare(cluster, (*topic).clone(), index));
    let all: Vec<_> = comparing.buffered(PARTITIONS_AT_ONCE).collect().await;
    let problems = all.iter().filter_map(|it| {
        Some(format!("{}:{}: {}\n", it.topic, it.partition, printable(it.problem.as_ref()?)))
    });
    let problems = Vec::from_iter(problems);
    let text = format!(
        "{}Compared {} in {}: {}.",
        joined(&problems, ""),
        counted(all.iter().map(|it| it.compared_to - it.compared_from).sum::<i64>(), "offset"),
        counted(all.len(), "partition"),
        match problems.len() {
            0 => "the copies agree with the source".into(),
            count => format!("{count} could not be verified"),
        }
    );
    client.print(&all, text)?;
    if problems.is_empty() { Ok(()) } else { Err(Failure::silent(1)) }
}

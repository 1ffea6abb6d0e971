//! How the commands on topics find and name them.

use cluster::client::{Cluster, Topic};

use crate::cli::Outcome;

/// The named topics, or all of them, sorted by name.
pub async fn look_up(cluster: &Cluster, names: &[String]) -> Outcome<Vec<Topic>> {
    let names = Some(names).filter(|names| !names.is_empty());
    let metadata = cluster.retry(async || cluster.metadata(names, false).await).await?;
    let mut topics = metadata.topics.into_iter().map(Topic::try_from).collect::<Result<Vec<_>, _>>()?;
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(topics)
}

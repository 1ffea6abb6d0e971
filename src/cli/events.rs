//! `highwater events`: the cluster's history.

use std::time::Duration;

use cluster::metadata::Event;
use server::diagnostics;
use wire::NodeId;

use super::{Outcome, options, output, status};

/// How long each request waits for events. This must be shorter than the time after which the client gives up
/// on a silent broker.
const WAIT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    /// Only those of a topic, a partition or a node: `orders`, `orders:0` or `3`
    #[arg(value_parser = options::topic_or_partition)]
    subject: Option<(String, Option<i32>)>,

    /// Go on printing events as they happen
    #[arg(long, short)]
    follow: bool,

    #[command(flatten)]
    client: options::Client,
}

pub async fn run(Arguments { subject, follow, client }: Arguments) -> Outcome {
    let cluster = client.cluster()?;
    // Called only for its warning that the broker's history may be out of date.
    status::ask(&cluster).await?;
    let concerns = |event: &Event| {
        subject.as_ref().is_none_or(|(name, index)| {
            event.topic.as_ref() == Some(name)
                && index.is_none_or(|it| event.partition().is_none_or(|own| own == it))
                || index.is_none() && name.parse().is_ok_and(|id| event.nodes.contains(&NodeId(id)))
        })
    };
    let mut seen = 0;
    loop {
        let image = cluster.retry(async || diagnostics::events(&cluster, seen, WAIT).await).await?;
        for event in image.history.after(seen).into_iter().filter(|it| concerns(it)) {
            let time = output::time(event.time_ms);
            match client.json {
                true => output::line(diagnostics::event_json(event))?,
                false => output::line(format!("{time}  {:<10}  {}", event.kind, event.text))?,
            }
        }
        // The next answer may come from another broker, whose metadata is older.
        seen = seen.max(image.version);
        if !follow {
            return Ok(());
        }
    }
}

//! `highwater groups reset`.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use cluster::client::{Cluster, ClusterError, Group};
use serde_json::{Value, json};
use wire::platform::os;
use wire::{Offset, PartitionId};

use super::position::Partition;
use super::{check_empty, look_up};
use crate::cli::confirm::confirm;
use crate::cli::options::{self, Client};
use crate::cli::output::{self, counted, or_dash};
use crate::cli::{Failure, Outcome};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("to").required(true))]
pub struct Reset {
    group: String,

    /// Topics, or partitions such as orders:0 [default: all for which the group has an offset]
    #[arg(value_name = "TOPIC", value_parser = options::topic_or_partition)]
    targets: Vec<(String, Option<i32>)>,

    /// To the oldest record
    #[arg(long, group = "to")]
    to_earliest: bool,

    /// Past the newest record
    #[arg(long, group = "to")]
    to_latest: bool,

    /// To this offset, or the nearest that exists
    #[arg(long, group = "to", value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,

    /// To the first record since this time in UTC, such as 2026-03-01T12:00:00
    #[arg(long, group = "to", value_name = "TIME", value_parser = humantime::parse_rfc3339_weak)]
    to_datetime: Option<SystemTime>,

    /// To the first record of this much recent time, such as 2h
    #[arg(long, group = "to", value_name = "DURATION", value_parser = cluster::config::parse_duration)]
    by_duration: Option<Duration>,

    /// Forward by this many records, or back if it is negative
    #[arg(long, group = "to", value_name = "COUNT", allow_negative_numbers = true)]
    shift_by: Option<i64>,

    /// If the group does not exist yet, make it a share group
    #[arg(long)]
    share: bool,

    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

struct Move {
    id: PartitionId,
    from: Option<Offset>,
    to: Offset,
}

impl Reset {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let (id, group) = (&self.group, Group::new(cluster, &self.group));
        let found = look_up(&group).await?;
        let is_share = found.as_ref().map_or(self.share, |it| it.is_share());
        if self.share && !is_share {
            return Err(Failure::refused(format!(
                "group {id} is a consumer group; drop --share, or delete the group first"
            )));
        }
        check_empty(&group, found.map_or(0, |it| it.members.len()))?;
        let offsets = if is_share { group.share_starts().await? } else { group.offsets().await? };
        let moves = self.plan(cluster, offsets).await?;
        let rows = moves
            .iter()
            .map(|((topic, index), it)| [format!("{topic}:{index}"), or_dash(it.from), it.to.to_string()]);
        let table = output::table(["PARTITION", "FROM", "TO"], rows);
        let what = format!("{} of group {id}", counted(moves.len(), "offset"));
        if !self.dry_run {
            if !self.yes {
                output::note(&table);
                confirm(&format!("move {what}"))?;
            }
            match is_share {
                true => {
                    group
                        .set_share_starts(&moves.iter().map(|(name, it)| (name.clone(), it.to)).collect())
                        .await?
                }
                false => group.commit(None, moves.values().map(|it| (it.id, it.to))).await?,
            }
        }
        let partitions = moves.iter().map(
            |((topic, index), it)| json!({"topic": topic, "partition": index, "from": it.from, "to": it.to}),
        );
        let json = json!({"group": id, "reset": !self.dry_run, "partitions": Value::from_iter(partitions)});
        client
            .print(&json, format!("{} {what}.\n\n{table}", if self.dry_run { "Would move" } else { "Moved" }))
    }

    async fn plan(
        &self,
        cluster: &Cluster,
        offsets: BTreeMap<(String, i32), Offset>,
    ) -> Outcome<BTreeMap<(String, i32), Move>> {
        let mut targets = self.targets.clone();
        if targets.is_empty() {
            targets.extend(offsets.keys().map(|(topic, index)| (topic.clone(), Some(*index))));
        }
        if targets.is_empty() {
            return Err(Failure::refused(format!(
                "group {} has no offsets; name the topics to give it",
                self.group
            )));
        }
        let (since_ms, mut moves) = (self.since_ms(), BTreeMap::new());
        for (name, only) in targets {
            let topic = options::find_topic(cluster, &name).await??;
            let count = topic.partitions.len() as i32;
            if let Some(index) = only.filter(|&it| it >= count) {
                return Err(Failure::refused(format!(
                    "there is no partition {name}:{index}; the last is {name}:{}",
                    count - 1
                )));
            }
            for index in only.map_or(0..count, |it| it..it + 1) {
                let from = offsets.get(&(name.clone(), index)).copied();
                if self.shift_by.is_some() && from.is_none() {
                    return Err(Failure::refused(format!(
                        "the group has no offset in {name}:{index} to shift; use --to-offset"
                    )));
                }
                let to = cluster.retry(async || {
                    let topic = &cluster.refresh(&topic).await?;
                    self.destination(Partition { cluster, topic, index }, from, since_ms).await
                });
                moves.insert(
                    (name.clone(), index),
                    Move { id: PartitionId { topic: topic.id, index }, from, to: to.await? },
                );
            }
        }
        Ok(moves)
    }

    fn since_ms(&self) -> Option<i64> {
        let millis = |span: Duration| i64::try_from(span.as_millis()).unwrap_or(i64::MAX);
        let recent = self.by_duration.map(|it| (os::platform().host.wall_clock_ms() - millis(it)).max(0));
        recent.or(self
            .to_datetime
            .map(|it| millis(it.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())))
    }

    async fn destination(
        &self,
        partition: Partition<'_>,
        from: Option<Offset>,
        since_ms: Option<i64>,
    ) -> Result<Offset, ClusterError> {
        let (start, end) = partition.bounds().await?;
        let wanted = match (since_ms, self.shift_by.zip(from)) {
            (Some(since_ms), _) => partition.offset_at(since_ms).await?,
            (_, Some((count, from))) => Some(Offset(from.0.saturating_add(count))),
            _ => self.to_offset.map(Offset).or(self.to_earliest.then_some(start)),
        };
        Ok(wanted.unwrap_or(end).max(start).min(end))
    }
}

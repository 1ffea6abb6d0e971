//! `highwater partitions recover`: an unclean election, which first shows what would be lost.

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::client::{Cluster, Group};
use serde::Serialize;
use serde_json::json;
use tokio::time::timeout;
use wire::{LeaderEpoch, NodeId, Offset};

use crate::cli::confirm::confirm;
use crate::cli::operate::{self, Selection};
use crate::cli::options::Client;
use crate::cli::output::{self, joined, or_dash, shown};
use crate::cli::{Failure, Outcome, groups};

/// Bounds the search for affected groups, whose coordinators may be on the same failed brokers.
const GROUPS_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Recover {
    #[arg(value_parser = operate::partition)]
    partition: Selection,

    /// Show the candidates, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

#[derive(Serialize)]
struct Candidate {
    broker: NodeId,
    /// The replica holds every committed record, so its return would lose nothing.
    complete: bool,
    last_epoch: Option<LeaderEpoch>,
    /// `None` if its broker is down.
    log_end: Option<Offset>,
    high_watermark: Option<Offset>,
}

impl Recover {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let mut snapshot = operate::outline(cluster).await?;
        let id = operate::select(&snapshot.image, std::slice::from_ref(&self.partition))?[0];
        snapshot.ask_replicas(cluster, vec![id.topic]).await?;
        let (name, partition) = (snapshot.image.name_of(id), &snapshot.image.partitions[&id]);
        if let Some(leader) = partition.leader {
            return Err(Failure::refused(format!("broker {leader} leads {name}, so it needs no recovery")));
        }
        let candidates = Vec::from_iter(partition.replicas.iter().map(|&broker| {
            let log = snapshot.replicas.get(&(id, broker));
            let (log_end, high_watermark) = log.map(|it| (it.log_end, it.high_watermark)).unzip();
            Candidate {
                broker,
                complete: partition.trusts(broker),
                last_epoch: log.and_then(|it| it.last_epoch),
                log_end,
                high_watermark,
            }
        }));
        let running = candidates.iter().rev().filter_map(|it| Some((it.last_epoch, it.log_end?, it.broker)));
        let Some((_, end, winner)) = running.max_by_key(|it| (it.0, it.1)) else {
            return Err(Failure::refused(format!(
                "no replica of {name} is running; start one of brokers {:?}",
                partition.replicas
            )));
        };
        let (readers, are_all_known) = readers(cluster, &(self.partition.0.clone(), id.index), end).await;
        let committed = candidates.iter().filter_map(|it| it.high_watermark).chain(readers.values().copied());
        let least_lost = committed.fold(end, Offset::max) - end;

        let rows = candidates.iter().map(|it| {
            let note = match it.log_end {
                None if it.complete => "down; it holds every commit, so starting it loses nothing",
                None => "down",
                Some(_) if it.broker == winner => "would lead",
                Some(_) => "less complete",
            };
            [it.broker.to_string(), or_dash(it.last_epoch), or_dash(it.log_end), note.into()]
        });
        let price = match least_lost {
            0 => format!("lose every record from offset {end} on (an unknown number)"),
            _ => format!("lose every record from offset {end} on (at least {least_lost})"),
        };
        let groups = match (readers.is_empty(), are_all_known) {
            (true, true) => "none".into(),
            (true, false) => "unknown".into(),
            _ => joined(readers.iter().map(|(id, offset)| format!("{} (to {offset})", shown(id))), ", "),
        };
        if !client.json {
            output::line(output::table(["BROKER", "LAST EPOCH", "LOG END", "STATE"], rows))?;
            output::line(format!("\nElecting broker {winner} would {price}."))?;
            output::line(format!("Groups that have read past it: {groups}."))?;
        }
        if !are_all_known {
            output::note("warning: some groups' coordinators did not answer, so more may have read past it");
        }
        if !self.dry_run {
            if !self.yes {
                confirm(&format!("elect broker {winner} to lead {name}, and {price}"))?;
            }
            if let Some((_, why)) = super::elect(cluster, &snapshot.image, &[id], true).await?.1.pop() {
                return Err(Failure::refused(why));
            }
        }
        let leader = operate::outline(cluster).await?.image.partitions.get(&id).and_then(|it| it.leader);
        let json = json!({
            "candidates": candidates, "winner": winner, "lost_from": end, "least_lost": least_lost,
            "groups": readers, "leader": leader,
        });
        let text = leader.map_or("Nothing was changed.".into(), |leader| {
            format!("Broker {leader} leads {name}. `highwater check` has the receipt, and a replica that returns sets aside what it must cut.")
        });
        client.print(&json, text)
    }
}

/// The groups whose offset lies beyond `end`, and whether every group could be asked.
async fn readers(
    cluster: &Cluster,
    partition: &(String, i32),
    end: Offset,
) -> (BTreeMap<String, Offset>, bool) {
    let mut readers = BTreeMap::new();
    let search = async {
        let topic = cluster.topic(&partition.0, false).await.ok()?.id;
        for (id, (protocol, _)) in groups::all(cluster).await.ok()? {
            let group = Group::new(cluster, &id);
            let offset = if protocol == groups::SHARE {
                let states = group.share_states().await.ok()?;
                states.get(&wire::PartitionId { topic, index: partition.1 }).map(|state| state.next)
            } else {
                group.offsets().await.ok()?.remove(partition)
            };
            readers.extend(offset.filter(|&it| it > end).map(|it| (id, it)));
        }
        let offsets = cluster.metadata(None, false).await.ok()?.topics;
        let offsets =
            offsets.iter().filter(|it| it.name.as_deref() == Some(cluster::metadata::OFFSETS_TOPIC));
        offsets.flat_map(|it| &it.partitions).all(|it| it.leader_id.is_some()).then_some(())
    };
    let is_whole = matches!(timeout(GROUPS_PATIENCE, search).await, Ok(Some(())));
    (readers, is_whole)
}

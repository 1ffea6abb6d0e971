//! `highwater transactions abort`.

use std::time::Duration;

use cluster::client::{Cluster, Coordinator};
use serde_json::json;
use wire::kafka::{InitProducerIdRequest, WritableTxnMarker, WritableTxnMarkerTopic, WriteTxnMarkersRequest};
use wire::{ApiError, ErrorCode, LeaderEpoch};

use super::snapshot::{self, Hold};
use super::{check_targets, look_up};
use crate::cli::confirm::confirm;
use crate::cli::options::{self, Client};
use crate::cli::output::{counted, joined, shown};
use crate::cli::{Failure, Outcome};

/// A leader may wait this long for its replicas.
const WAIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Abort {
    /// The transactional id
    #[arg(required_unless_present = "hanging", conflicts_with = "hanging")]
    id: Option<String>,

    /// Abort the transactions there that no coordinator will end
    #[arg(long, value_name = "TOPIC[:PARTITION]", value_parser = options::topic_or_partition)]
    hanging: Option<(String, Option<i32>)>,

    /// Show what would be aborted, and abort nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Abort {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let (what, count) = match &self.id {
            Some(id) => self.fence(cluster, id).await?,
            None => self.end_hanging(cluster).await?,
        };
        let text = match (count, self.dry_run) {
            (0, _) => what,
            (_, true) => format!("Would abort {what}."),
            (_, false) => format!("Aborted {what}."),
        };
        client.print(&json!({"found": count, "aborted": count > 0 && !self.dry_run}), text)
    }

    fn is_confirmed(&self, what: &str) -> Outcome<bool> {
        if !self.dry_run && !self.yes {
            confirm(&format!("abort {what}"))?;
        }
        Ok(!self.dry_run)
    }

    /// Aborts the open transaction by sending InitProducerId for its id, as a new producer would.
    async fn fence(&self, cluster: &Cluster, id: &str) -> Outcome<(String, usize)> {
        let (found, _) = look_up(cluster, id).await?;
        match &*found.transaction_state {
            "Ongoing" => {}
            "PrepareCommit" | "PrepareAbort" => {
                return Err(Failure::refused(format!(
                    "the transaction of {} is decided, and ends once its partitions take writes; see `highwater status`",
                    shown(id)
                )));
            }
            _ => return Ok((format!("{} has no open transaction.", shown(id)), 0)),
        }
        let what = format!("the open transaction of {}, fencing its producer", shown(id));
        if self.is_confirmed(&what)? {
            let request = InitProducerIdRequest {
                transactional_id: Some(id.into()),
                transaction_timeout_ms: found.transaction_timeout_ms,
                ..Default::default()
            };
            let coordinator = Coordinator::of_transaction(cluster, id);
            coordinator.call(&request, |it| verdict(it.error_code)).await?;
        }
        Ok((what, 1))
    }

    async fn end_hanging(&self, cluster: &Cluster) -> Outcome<(String, usize)> {
        let targets = self.hanging.as_slice();
        check_targets(cluster, targets).await?;
        let mut holds = snapshot::take(cluster, Some(targets)).await?.holds;
        holds.retain(|it| it.is_hanging);
        if holds.is_empty() {
            return Ok(("No transaction hangs there.".into(), 0));
        }
        let places =
            holds.iter().map(|it| format!("{}:{} from offset {}", it.topic, it.partition, it.first_offset));
        let what = format!("{}, on {}", counted(holds.len(), "hanging transaction"), joined(places, ", "));
        if self.is_confirmed(&what)? {
            for hold in &holds {
                write_marker(cluster, hold).await?;
            }
        }
        Ok((what, holds.len()))
    }
}

async fn write_marker(cluster: &Cluster, hold: &Hold) -> Outcome {
    let marker = WritableTxnMarker {
        producer_id: hold.producer_id,
        producer_epoch: hold.producer_epoch,
        topics: vec![WritableTxnMarkerTopic {
            name: hold.topic.clone(),
            partition_indexes: vec![hold.partition],
        }],
        coordinator_epoch: LeaderEpoch(hold.coordinator_epoch.max(0)),
        ..Default::default()
    };
    let (request, mut topic) =
        (WriteTxnMarkersRequest { markers: vec![marker] }, options::find_topic(cluster, &hold.topic).await??);
    let written = cluster.call_leader(&mut topic, hold.partition, &request, WAIT, |response| {
        let topics = response.markers.into_iter().flat_map(|it| it.topics);
        topics.flat_map(|it| it.partitions).try_for_each(|it| verdict(it.error_code))
    });
    Ok(written.await?)
}

fn verdict(code: ErrorCode) -> Result<(), ApiError> {
    let why = "the transaction may still be open; see `highwater transactions list` and `highwater status`";
    if code.is_error() { Err(code.because(why)) } else { Ok(()) }
}

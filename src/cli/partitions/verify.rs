//! `highwater partitions verify`: each replica reads its committed batches, and their checksums are compared.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use cluster::client::Cluster;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use server::diagnostics::ClusterSnapshot;
use wire::inspect::FingerprintRequest;
use wire::{ErrorCode, NodeId, Offset, PartitionId};

use crate::cli::operate::{self, Selection};
use crate::cli::options::Client;
use crate::cli::output::{self, counted};
use crate::cli::{Failure, Outcome};

const PARTITIONS_AT_ONCE: usize = 4;

#[derive(Default, Serialize)]
struct Verdict {
    topic: String,
    partition: i32,
    /// The start of the range in which the replicas that answered were compared.
    compared_from: Offset,
    compared_to: Offset,
    problems: Vec<String>,
}

pub async fn run(client: &Client, cluster: &Cluster, selections: &[Selection]) -> Outcome {
    let mut snapshot = operate::outline(cluster).await?;
    let ids = operate::select(&snapshot.image, selections)?;
    snapshot.ask_replicas(cluster, ids.iter().map(|id| id.topic).collect()).await?;
    let verdicts: Vec<_> = stream::iter(ids)
        .map(|id| verify(cluster, &snapshot, id))
        .buffered(PARTITIONS_AT_ONCE)
        .collect()
        .await;
    let problems = verdicts
        .iter()
        .flat_map(|it| it.problems.iter().map(|why| format!("{}:{}: {why}\n", it.topic, it.partition)));
    let offsets: i64 = verdicts.iter().map(|it| it.compared_to - it.compared_from).sum();
    let bad = verdicts.iter().filter(|it| !it.problems.is_empty()).count();
    let text = format!(
        "{}Compared {} in {}: {}.",
        output::joined(problems, ""),
        counted(offsets, "offset"),
        counted(verdicts.len(), "partition"),
        if bad == 0 { "the replicas agree".into() } else { format!("{bad} could not be verified") }
    );
    client.print(&verdicts, text)?;
    if bad == 0 { Ok(()) } else { Err(Failure::silent(1)) }
}

/// One replica's batches that are still to be compared, and where the next begin.
struct Cursor {
    broker: NodeId,
    next: Offset,
    batches: VecDeque<(Offset, u32)>,
}

async fn verify(cluster: &Cluster, snapshot: &ClusterSnapshot, id: PartitionId) -> Verdict {
    let mut verdict = Verdict {
        topic: snapshot.image.topics[&id.topic].name.clone(),
        partition: id.index,
        ..Verdict::default()
    };
    let (mut logs, partition) = (Vec::new(), &snapshot.image.partitions[&id]);
    for &broker in partition.replicas.iter().filter(|&&it| !partition.is_newcomer(it)) {
        match snapshot.replicas.get(&(id, broker)) {
            Some(log) => logs.push((broker, log)),
            None => verdict.problems.push(format!("broker {broker} is down or did not answer")),
        }
    }
    // Each replica compacts by itself, so compacted ranges cannot be compared. The scrub checks them for
    // damage.
    let from = logs.iter().map(|(_, it)| it.log_start.max(it.compacted_to)).max().unwrap_or_default();
    let goal = logs.iter().map(|(_, it)| it.high_watermark).max().unwrap_or_default();
    let mut cursors = Vec::from_iter(logs.iter().map(|&(broker, _)| Cursor {
        broker,
        next: from,
        batches: VecDeque::new(),
    }));
    (verdict.compared_from, verdict.compared_to) = (from, from);
    while verdict.compared_to < goal {
        let empty = cursors.iter_mut().filter(|it| it.batches.is_empty());
        verdict.problems.extend(
            join_all(empty.map(|it| it.refill(cluster, id))).await.into_iter().filter_map(Result::err),
        );
        // A replica that is behind, or has failed, drops out of the comparison.
        cursors.retain(|it| !it.batches.is_empty());
        if cursors.is_empty() {
            break;
        }
        while cursors.iter().all(|it| !it.batches.is_empty()) {
            let (end, checksum) = cursors[0].batches[0];
            if cursors.iter().any(|it| it.batches[0] != (end, checksum)) {
                let mut camps = BTreeMap::<_, Vec<_>>::new();
                cursors.iter().for_each(|it| camps.entry(it.batches[0]).or_default().push(it.broker));
                let camps = output::joined(camps.values().map(|it| format!("{it:?}")), " and ");
                verdict.problems.push(format!(
                    "brokers {camps} hold different records at offset {}",
                    verdict.compared_to
                ));
                return verdict;
            }
            verdict.compared_to = end;
            cursors.iter_mut().for_each(|it| _ = it.batches.pop_front());
        }
    }
    verdict
}

impl Cursor {
    async fn refill(&mut self, cluster: &Cluster, partition: PartitionId) -> Result<(), String> {
        let (broker, from) = (self.broker, self.next);
        let response = cluster.call(broker, &FingerprintRequest { partition, from }, Duration::ZERO).await;
        let response = response.map_err(|error| format!("broker {broker} stopped answering: {error}"))?;
        match response.error_code {
            ErrorCode::NONE => {}
            ErrorCode::OFFSET_OUT_OF_RANGE => {
                return Err(format!("broker {broker} has cleaned offset {from} meanwhile; run this again"));
            }
            code => return Err(format!("broker {broker} cannot read offset {from} ({code})")),
        }
        self.next = response.batches.last().map_or(from, |it| it.0);
        if response.is_damaged {
            return Err(format!(
                "broker {broker} has damage at offset {}, which it repairs from another replica",
                self.next
            ));
        }
        self.batches = response.batches.into();
        Ok(())
    }
}

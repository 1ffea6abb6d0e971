//! `highwater partitions salvage`: prints the committed records that replicas had to truncate.

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError};
use cluster::metadata::Image;
use serde_json::json;
use wire::batch::{Batch, batches};
use wire::inspect::ReadSetAsideRequest;
use wire::peer::Order;
use wire::{NodeId, PartitionId};

use crate::cli::confirm::confirm;
use crate::cli::operate::{self, Selection};
use crate::cli::options::{self, Client};
use crate::cli::output::{self, counted};
use crate::cli::{Failure, Outcome, record_json};

#[derive(clap::Args)]
pub struct Salvage {
    /// A partition such as orders:0, or a whole topic
    #[arg(value_parser = options::topic_or_partition)]
    partition: Selection,

    /// Print those of transactions that are not known to have committed too
    #[arg(long, conflicts_with = "dismiss")]
    uncommitted: bool,

    /// Print nothing, and delete the records and the receipt
    #[arg(long)]
    dismiss: bool,

    /// Show what would be dismissed, and change nothing
    #[arg(long, requires = "dismiss")]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short, requires = "dismiss")]
    yes: bool,
}

impl Salvage {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let image = operate::outline(cluster).await?.image;
        let mut ids = operate::select(&image, std::slice::from_ref(&self.partition))?;
        // If there is no loss, the controller is left to say so.
        if ids.iter().any(|&id| image.losses_of(id).next().is_some()) {
            ids.retain(|&id| image.losses_of(id).next().is_some());
        }
        if self.dismiss {
            return self.dismiss(client, cluster, &ids, &image).await;
        }
        let mut is_whole = true;
        for id in ids {
            is_whole &= self.print(cluster, &image, id).await?;
        }
        if is_whole { Ok(()) } else { Err(Failure::silent(1)) }
    }

    /// Returns whether it has found all that was set aside.
    async fn print(&self, cluster: &Cluster, image: &Image, id: PartitionId) -> Outcome<bool> {
        let name = image.name_of(id);
        cluster.metadata(Some(&[]), false).await?;
        let (mut copies, mut is_whole) = (Vec::new(), true);
        for &broker in &image.partitions[&id].replicas {
            match read(cluster, broker, id).await {
                Ok(bytes) => copies.push(bytes),
                Err(error) => {
                    is_whole &= image.losses_of(id).all(|it| !it.set_aside_on.contains(&broker));
                    output::note(format!("warning: broker {broker} may hold more: {error}"));
                }
            }
        }
        // Batches with the same leader epoch and offset are identical on every replica, so duplicates are
        // dropped.
        let sound = copies.iter().flat_map(|it| batches(it).map_while(Result::ok));
        let (sound, damaged): (Vec<_>, Vec<_>) = sound.partition(Batch::has_valid_crc);
        let all = BTreeMap::from_iter(
            sound.into_iter().map(|it| ((it.header.leader_epoch, it.header.base_offset), it)),
        );
        let (kept, withheld) = self.sift(all.into_values());
        let mut count = 0;
        for batch in kept {
            let block = batch.records().map_err(Failure::refused)?;
            for record in block.iter() {
                output::line(record_json::write(
                    &self.partition.0,
                    id.index,
                    record.map_err(Failure::refused)?,
                ))?;
                count += 1;
            }
        }
        output::note(format!("Salvaged {} of {name}.", counted(count, "record")));
        if withheld > 0 {
            output::note(format!(
                "{withheld} more are of transactions not known to have committed; see --uncommitted."
            ));
        }
        if !damaged.is_empty() {
            output::note(format!("warning: {} of the batches were damaged, and are left out", damaged.len()));
        }
        Ok(is_whole && damaged.is_empty())
    }

    /// Returns the batches to print, and how many records it leaves out.
    fn sift<'a>(&self, all: impl DoubleEndedIterator<Item = Batch<'a>>) -> (Vec<Batch<'a>>, i32) {
        let (mut kept, mut withheld, mut has_committed) = (Vec::new(), 0, BTreeMap::new());
        for batch in all.rev() {
            let header = batch.header;
            if header.is_control {
                has_committed
                    .insert(header.producer_id, batch.marker().is_some_and(|it| it.result.is_commit));
            } else if self.uncommitted
                || !header.is_transactional
                || has_committed.get(&header.producer_id) == Some(&true)
            {
                kept.push(batch);
            } else {
                withheld += header.record_count;
            }
        }
        kept.reverse();
        (kept, withheld)
    }

    async fn dismiss(
        &self,
        client: &Client,
        cluster: &Cluster,
        ids: &[PartitionId],
        image: &Image,
    ) -> Outcome {
        let (topic, index) = &self.partition;
        let name = index.map_or(topic.clone(), |index| format!("{topic}:{index}"));
        let (orders, what) = (
            Vec::from_iter(ids.iter().copied().map(Order::ForgetLosses)),
            format!("the receipts of {}, and the records that were set aside", image.names_of(ids)),
        );
        operate::order(cluster, &orders, true).await?;
        if !self.dry_run {
            if !self.yes {
                confirm(&format!("delete {what}"))?;
            }
            operate::order(cluster, &orders, false).await?;
        }
        let verb = if self.dry_run { "Would delete" } else { "Deleted" };
        client.print(&json!({"partition": name, "dismissed": !self.dry_run}), format!("{verb} {what}."))
    }
}

async fn read(cluster: &Cluster, broker: NodeId, partition: PartitionId) -> Result<Vec<u8>, ClusterError> {
    let mut all = Vec::new();
    loop {
        let request = ReadSetAsideRequest { partition, position: all.len() as u64 };
        let response = cluster.call(broker, &request, Duration::ZERO).await?;
        if response.error_code.is_error() {
            return Err(response.error_code.because("it would not read them").into());
        }
        if response.bytes.is_empty() {
            return Ok(all);
        }
        all.extend(response.bytes);
    }
}

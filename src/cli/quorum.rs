//! `highwater quorum`: a backup of the metadata, and a new quorum from what is left of the old.

use std::io::Write;
use std::path::{Path, PathBuf};

use cluster::metadata::Batch;
use control::controller::recovery::in_doubt;
use control::quorum::recovery::{SurvivingMetadata, backup_file};
use serde_json::json;
use server::node::QuorumRecovery;
use wire::inspect::BackupRequest;
use wire::platform::os;
use wire::{NodeId, PartitionId};

use super::confirm::confirm;
use super::options::{self, Client};
use super::output::{self, counted};
use super::{Context, Failure, Outcome, serve, status};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Write all the metadata to a file, users and ACLs included
    Backup {
        file: PathBuf,

        #[command(flatten)]
        client: Client,
    },
    /// Make a stopped controller the only voter of a new quorum, when most voters' disks are gone for good
    Recover(Recover),
}

#[derive(clap::Args)]
struct Recover {
    /// The controller's server.properties
    file: Option<PathBuf>,

    /// A setting, as for `serve`
    #[arg(long, value_name = "NAME=VALUE", value_parser = options::setting)]
    config: Vec<(String, String)>,

    /// Take the metadata from a backup, and not from this controller's disk
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,

    /// The brokers whose logs are gone, and for which no partition should wait [default: the other voters]
    #[arg(long, value_name = "NODE", value_delimiter = ',', num_args = 0..=1)]
    lost: Option<Vec<i32>>,

    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Arguments { verb }: Arguments) -> Outcome {
    match verb {
        Verb::Backup { file, client } => backup(&client, &file).await,
        Verb::Recover(recover) => recover.run().await,
    }
}

async fn backup(client: &Client, path: &Path) -> Outcome {
    let cluster = client.cluster()?;
    status::ask(&cluster).await?;
    let response = cluster.retry(async || cluster.call_any(&BackupRequest {}).await).await?;
    if response.error_code.is_error() {
        return Err(response
            .error_code
            .because("a backup holds secrets, and needs ClusterAction on the cluster")
            .into());
    }
    let version = Batch::decode(response.snapshot.clone()).map_err(Failure::refused)?.version;
    // A temporary file is readable only by its owner, and keeps an earlier backup intact until the rename.
    let write = || {
        let dir = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(&backup_file(response.voters, response.snapshot))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        std::fs::File::open(dir)?.sync_all()
    };
    write().context(format!("cannot write {}", path.display()))?;
    client.print(
        &json!({"file": path, "version": version}),
        format!("Wrote version {version} of the metadata to {}.", path.display()),
    )
}

impl Recover {
    async fn run(self) -> Outcome {
        let (config, _) = serve::load(self.file.as_ref(), &self.config)?;
        let read = |path: &PathBuf| {
            std::fs::read(path).and_then(|bytes| SurvivingMetadata::of_backup(&bytes.into(), path))
        };
        let backup = self.from.as_ref().map(read).transpose().context("cannot use the backup")?;
        let node = config.node_id;
        let renewal =
            QuorumRecovery::prepare(os::platform(), config, backup).await.map_err(Failure::refused)?;
        let (image, others) = (&renewal.remains.image, renewal.other_voters());
        let lost = self.lost.map_or(others.clone(), |ids| ids.into_iter().map(NodeId).collect());
        let is_orphan = |id: &&_| image.partitions[*id].replicas.iter().all(|it| lost.contains(it));
        let orphans: Vec<PartitionId> = image.partitions.keys().filter(is_orphan).copied().collect();
        let mut doubtful = in_doubt(image, &lost);
        doubtful.retain(|id| orphans.binary_search(id).is_err());
        let mut lines = vec![
            format!(
                "Cluster {}, at version {}: {}, {}.",
                image.cluster_id(),
                image.version,
                counted(image.topics.len(), "topic"),
                counted(image.partitions.len(), "partition")
            ),
            format!("Node {node} becomes the only voter."),
        ];
        if !others.is_empty() {
            lines.push(format!("Voters {others:?} vote again once they start without their old metadata."));
        }
        lines.push(match lost.is_empty() {
            true => "Elections wait for every broker.".into(),
            false => format!("Elections wait for every broker but {lost:?}."),
        });
        for (ids, what) in
            [(&doubtful, "No surviving replica was in sync"), (&orphans, "No replica survives")]
        {
            lines.extend(
                (!ids.is_empty()).then(|| format!("{what}, so records may be LOST: {}", image.names_of(ids))),
            );
        }
        let names = |ids: &[_]| Vec::from_iter(ids.iter().map(|&id| image.name_of(id)));
        let json = json!({
            "cluster_id": image.cluster_id(), "version": image.version, "voter": node, "vacant_seats": others,
            "lost": lost, "out_of_sync": names(&doubtful), "without_replica": names(&orphans), "recovered": !self.dry_run,
        });
        if !self.json {
            output::line(lines.join("\n"))?;
        }
        if !self.dry_run {
            if !self.yes {
                confirm("replace the quorum, and shut out every voter of the old one")?;
            }
            renewal.carry_out(&lost).await.map_err(Failure::refused)?;
        }
        match self.dry_run {
            _ if self.json => output::json(&json),
            true => output::line("Nothing was changed."),
            false => output::line(format!("Done. Start node {node}, and restart every broker.")),
        }
    }
}

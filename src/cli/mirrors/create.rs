//! `highwater mirrors create`: has a broker look at the source, shows the plan, and begins to copy.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use cluster::client::Cluster;
use cluster::metadata::Image;
use cluster::security::portable;
use serde_json::{Value, json};
use server::diagnostics::bytes;
use wire::mirror::{MirrorOrder, MirrorPlan, MirrorSettings, NewMirror, PlanMirrorRequest};
use wire::platform::os;
use wire::{NodeId, PartitionId, Uuid};

use super::{failure, kept_pattern, order};
use crate::cli::backups::read_bucket_file;
use crate::cli::confirm::confirm_move;
use crate::cli::options::{self, Client};
use crate::cli::output::{self, counted, or_dash, shown};
use crate::cli::{Failure, Outcome, moves, operate};

/// The most lines of one kind that are printed as text.
const SHOWN: usize = 30;

#[derive(clap::Args)]
pub struct Create {
    name: String,

    /// A client's properties file for the source, with its bootstrap.servers and its TLS and SASL settings
    ///
    /// With --source-bucket, a file with the bucket's remote.storage settings. Without the file, the brokers use their
    /// own endpoint and keys.
    #[arg(long, value_name = "FILE", required_unless_present = "source_bucket")]
    source_config: Option<PathBuf>,

    /// Restore from the bucket that a cluster has as its remote.storage.url
    #[arg(long, value_name = "URL", conflicts_with = "failback", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    source_bucket: Option<String>,

    /// Restore the last point up to this time in UTC, such as 2026-03-01T14:30:00 [default: follow the newest]
    #[arg(long, value_name = "TIME", requires = "source_bucket", value_parser = humantime::parse_rfc3339_weak)]
    until: Option<SystemTime>,

    /// Only the topics whose whole name matches [default: all but Kafka's internal ones]
    #[arg(long, value_name = "REGEX", value_parser = kept_pattern)]
    topics: Option<String>,

    /// Only the groups whose whole id matches [default: all]
    #[arg(long, value_name = "REGEX", value_parser = kept_pattern)]
    groups: Option<String>,

    /// Bytes a second that each broker fetches; 0 is no limit
    #[arg(long, default_value = "0", value_name = "RATE", value_parser = moves::rate)]
    throttle: u64,

    /// Copy neither ACLs nor quotas, nor a restore point's users
    #[arg(long)]
    skip_acls: bool,

    /// The source is this cluster's promoted copy: cut the topics here back to what both share, and copy the other way
    #[arg(long)]
    failback: bool,

    /// Show what would be copied and what cannot be, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask before a failback
    #[arg(long, short)]
    yes: bool,
}

/// Settings with the file's source and login. The keys and certificates that the file names are read here.
pub fn read_source(path: Option<&Path>, bucket: &str) -> Outcome<MirrorSettings> {
    let Some(path) = path.filter(|_| bucket.is_empty()) else {
        return Ok(MirrorSettings {
            bucket: bucket.into(),
            security: read_bucket_file(path)?,
            ..Default::default()
        });
    };
    let (bootstrap, security) = options::read_client_file(path, "--source-config")?;
    let wrong = |problem: &str| Failure::usage(format!("{}: {problem}", path.display()));
    if bootstrap.is_empty() {
        return Err(wrong("bootstrap.servers is missing; set it to some of the source's brokers"));
    }
    let security = portable::pack(&security, &*os::platform().host).map_err(|why| wrong(&why))?;
    Ok(MirrorSettings { bootstrap, security, ..MirrorSettings::default() })
}

/// Has `broker` log in to the source, and say what the mirror would do.
pub async fn plan(cluster: &Cluster, broker: NodeId, request: &PlanMirrorRequest) -> Outcome<MirrorPlan> {
    let ask = async || {
        cluster.metadata(Some(&[]), false).await?;
        match cluster.call(broker, request, cluster.patience()).await? {
            plan if plan.error_code.is_error() => Err(plan.error_code.because(plan.error_message).into()),
            plan => Ok(plan),
        }
    };
    cluster.retry(ask).await.map_err(failure)
}

impl Create {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let (name, id) = (&self.name, Uuid::random(&*os::platform().host));
        let settings = MirrorSettings {
            topics: self.topics.clone().unwrap_or_default(),
            groups: self.groups.clone().unwrap_or_default(),
            rate: self.throttle,
            copies_access: !self.skip_acls,
            is_pinned: self.until.is_some(),
            ..read_source(self.source_config.as_deref(), self.source_bucket.as_deref().unwrap_or_default())?
        };
        let snapshot = operate::outline(cluster).await?;
        snapshot.image.require_format(2).map_err(operate::failure)?;
        let mut new = NewMirror { id, settings: settings.clone(), ..NewMirror::default() };
        order(cluster, name, MirrorOrder::Create(new.clone()), true).await?;

        let until_ms = self
            .until
            .map_or(-1, |until| until.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64);
        let request =
            PlanMirrorRequest { name: name.clone(), settings, is_failback: self.failback, until_ms };
        let plan = plan(cluster, snapshot.answered_by, &request).await?;
        let cuts = cuts(&snapshot.image, &plan);
        if !client.json {
            self.show(&plan, &cuts)?;
        }
        if plan.topics.is_empty() && plan.conflicts.is_empty() && self.topics.is_some() {
            output::note(
                "warning: --topics matches none of the source's topics yet; write several names as 'orders|payments'",
            );
        }
        let is_created = !self.dry_run && plan.conflicts.is_empty();
        if is_created {
            if !plan.failbacks.is_empty() && !self.yes {
                let topics = counted(plan.failbacks.len(), "topic");
                confirm_move(&format!(
                    "make {topics} read-only, and set aside the records that the source lacks"
                ))?;
            }
            (new.source_cluster, new.failbacks) = (plan.source_cluster.clone(), plan.failbacks.clone());
            new.point = plan.point;
            order(cluster, name, MirrorOrder::Create(new), false).await?;
        }
        let verb = if is_created { format!("Mirror {name} copies") } else { "Would copy".into() };
        client.print(&json_of(name, &plan, &cuts, is_created), format!("{verb} {}.", summary(&plan)))?;
        match plan.conflicts.len() {
            0 => Ok(()),
            count => Err(Failure::refused(format!(
                "{} must be mended first; nothing was changed",
                counted(count, "conflict")
            ))),
        }
    }

    fn show(&self, plan: &MirrorPlan, cuts: &[Cut]) -> Outcome {
        if self.dry_run && !plan.topics.is_empty() {
            let size = |size: i64| or_dash(u64::try_from(size).ok().map(bytes));
            let rows =
                plan.topics.iter().map(|it| [shown(&it.name), it.partitions.to_string(), size(it.bytes)]);
            output::line(output::table(["TOPIC", "PARTITIONS", "SIZE"], rows))?;
        }
        let cuts = cuts
            .iter()
            .map(|it| format!("{}:{}, offsets {} to {}", it.topic, it.partition, it.from, it.to + -1));
        for (heading, lines) in [
            ("Not copied", &plan.omissions),
            ("Set aside", &Vec::from_iter(cuts)),
            ("Conflict", &plan.conflicts),
        ] {
            lines
                .iter()
                .take(SHOWN)
                .try_for_each(|line| output::line(format!("{heading}: {}", output::printable(line))))?;
            if lines.len() > SHOWN {
                output::line(format!("and {} more; --json lists them all", lines.len() - SHOWN))?;
            }
        }
        Ok(())
    }
}

/// The offsets of a partition that a failback sets aside.
#[derive(serde::Serialize)]
struct Cut {
    topic: String,
    partition: i32,
    from: wire::Offset,
    to: wire::Offset,
}

fn cuts(image: &Image, plan: &MirrorPlan) -> Vec<Cut> {
    let forks = plan.failbacks.iter().flat_map(|failback| {
        (0..)
            .zip(&failback.partitions)
            .map(|(index, fork)| (PartitionId { topic: failback.topic, index }, fork))
    });
    let cuts = forks.filter(|(_, fork)| fork.shared_end < fork.own_end).filter_map(|(id, fork)| {
        let topic = image.topics.get(&id.topic)?.name.clone();
        Some(Cut { topic, partition: id.index, from: fork.shared_end, to: fork.own_end })
    });
    cuts.collect()
}

/// `None` if the source does not tell every size.
fn total_bytes(plan: &MirrorPlan) -> Option<u64> {
    plan.topics.iter().try_fold(0u64, |sum, topic| sum.checked_add(topic.bytes.try_into().ok()?))
}

/// `None` unless the source is a bucket.
fn point_ms(plan: &MirrorPlan) -> Option<i64> {
    (plan.point != Default::default()).then_some(plan.point.time_ms)
}

fn summary(plan: &MirrorPlan) -> String {
    let (users, point) = point_ms(plan)
        .map(|ms| (format!("{}, ", counted(plan.users, "user")), format!(", as of {}", output::time(ms))))
        .unwrap_or_default();
    format!(
        "{}{}, {}, {users}{} and {} from cluster {}{point}",
        counted(plan.topics.len(), "topic"),
        total_bytes(plan).map_or(String::new(), |total| format!(" ({})", bytes(total))),
        counted(plan.groups, "group"),
        counted(plan.acls, "ACL"),
        counted(plan.quotas, "quota"),
        shown(&plan.source_cluster),
    )
}

fn json_of(name: &str, plan: &MirrorPlan, cuts: &[Cut], is_created: bool) -> Value {
    let topics = plan.topics.iter();
    let topics = topics.map(
        |it| json!({"name": it.name, "partitions": it.partitions, "bytes": u64::try_from(it.bytes).ok()}),
    );
    json!({
        "name": name,
        "created": is_created,
        "source_cluster": plan.source_cluster,
        "topics": Value::from_iter(topics),
        "bytes": total_bytes(plan),
        "groups": plan.groups,
        "restore_point_ms": point_ms(plan),
        "users": plan.users,
        "acls": plan.acls,
        "quotas": plan.quotas,
        "not_copied": plan.omissions,
        "set_aside": cuts,
        "conflicts": plan.conflicts,
    })
}

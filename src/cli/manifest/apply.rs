//! `highwater apply`.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use cluster::client::Cluster;
use control::controller::plan::Planner;
use serde_json::{Value, json};

use super::changes::Changes;
use super::item::{Item, Part};
use super::live::Live;
use super::plan::{self, Change, Plan};
use super::read::{self, Manifest};
use super::{Mistake, VERSION, lockout};
use crate::cli::confirm::{confirm, confirm_move};
use crate::cli::moves::{self, Flags};
use crate::cli::options::{self, Client};
use crate::cli::output::{self, counted, joined, printable};
use crate::cli::preview::{self, Losses};
use crate::cli::{Context, Failure, Outcome, lines, operate, topics};

const MAX_FILE_BYTES: usize = 64 << 20;
const MISTAKES_SHOWN: usize = 50;
const UNLISTED_SHOWN: usize = 5;

#[derive(clap::Args)]
#[command(mut_arg("dry_run", |flag| flag.help("Show the difference, change nothing, and exit with 1 if there is any")))]
pub struct Apply {
    /// A file such as `export` prints, or - for standard input
    file: PathBuf,

    /// Also remove what the file lacks, in the sections that the file has
    #[arg(long)]
    prune: bool,

    #[command(flatten)]
    flags: Flags,

    #[command(flatten)]
    client: Client,
}

impl Apply {
    pub async fn run(self) -> Outcome {
        let text = self.read_file()?;
        let (manifest, mut mistakes) = read::read(&text);
        let cluster = &self.client.cluster_or_kafka()?;
        if manifest.items.is_empty() {
            self.refuse(std::mem::take(&mut mistakes))?;
        }
        let live = match Live::ask(cluster, &manifest.sections).await {
            Ok(live) => live,
            Err(failure) => return self.refuse(mistakes).and(Err(failure)),
        };
        let mut plan = Plan::between(&live, &manifest, self.prune);
        mistakes.append(&mut plan.mistakes);
        self.refuse(mistakes)?;
        self.check_whole(&manifest)?;
        self.check_pruning(&live)?;
        let changes = Changes::of(&plan, &live);
        self.validate(cluster, &manifest, &live, &plan, &changes).await?;
        let moves = self.plan_moves(cluster, &manifest, &live, &changes).await?;
        lockout::check(cluster, self.client.principal(), &live, &plan).await?;

        let losses = changes.settings.losses(cluster).await?;
        preview::warn(plan.skipped.iter().cloned());
        let difference = difference(cluster, &live, &plan, &losses, moves.as_ref()).await;
        let applies = !(self.flags.dry_run || plan.changes.is_empty());
        if !self.client.json {
            output::bytes(difference.as_bytes())?;
        } else if applies && !self.flags.yes {
            output::note(difference.trim_end());
        }
        let count = counted(plan.changes.len(), "change");
        if applies {
            if !self.flags.yes {
                let destroys =
                    !losses.destroys_nothing() || plan.changes.iter().any(|change| change.to.is_none());
                let ask = if destroys { confirm } else { confirm_move };
                ask(&format!("make {count}"))?;
            }
            let outcome = carry_out(cluster, &changes, moves.as_ref()).await;
            outcome.map_err(|it| {
                it.and("Some changes may have been made. Apply the file again to see what is left.")
            })?;
            self.await_visible(cluster, &manifest, live.is_kafka).await;
        }
        let json = json!({
            "applied": applies,
            "changes": Value::from_iter(plan.changes.iter().map(Change::json)),
            "destroys": losses,
            "uncounted": losses.uncounted,
            "unlisted": Value::from_iter(plan.unlisted.iter().map(plan::describe)),
            "skipped": plan.skipped,
        });
        match (plan.changes.is_empty(), applies) {
            (true, _) => self.client.print(&json, "The cluster has everything as the file says."),
            (_, true) => self.client.print(&json, format!("Made {count}.")),
            _ => self.client.print(&json, format!("Would make {count}.")).and(Err(Failure::silent(1))),
        }
    }

    fn source(&self) -> String {
        if self.file.as_os_str() == "-" { "standard input".into() } else { self.file.display().to_string() }
    }

    fn read_file(&self) -> Outcome<String> {
        if self.file.as_os_str() == "-" {
            return lines::read_all("the file", MAX_FILE_BYTES);
        }
        let source = self.source();
        let file = File::open(&self.file).context(format!("cannot read {source}"));
        let text = file.and_then(|file| lines::read_from(file, "the file", &source, MAX_FILE_BYTES));
        // Exit code 1 would pass for drift.
        text.map_err(|failure| Failure::usage(failure.into_message()))
    }

    /// Fails if there is any mistake.
    fn refuse(&self, mut mistakes: Vec<Mistake>) -> Outcome {
        if mistakes.is_empty() {
            return Ok(());
        }
        mistakes.sort();
        mistakes.dedup();
        let shown = mistakes.iter().take(MISTAKES_SHOWN);
        let each =
            shown.map(|it| format!("\n  {}, line {}: {}", self.source(), it.line, printable(&it.text)));
        let count = counted(mistakes.len(), "mistake");
        Err(Failure::usage(format!("nothing was changed, because the file has {count}:{}", joined(each, ""))))
    }

    /// Any part of a file may ask for more than the whole: an ACL without its host, or a number without its last digits.
    fn check_whole(&self, manifest: &Manifest) -> Outcome {
        if manifest.is_whole {
            return Ok(());
        }
        Err(Failure::usage(format!(
            "nothing was changed: {} may have been cut short. If it is whole, end it with the line `version: {VERSION}`",
            self.source()
        )))
    }

    fn check_pruning(&self, live: &Live) -> Outcome {
        if self.prune && live.lacks_mirrors {
            return Err(Failure::refused(
                "--prune needs Describe on the cluster, to see which topics mirrors fill",
            ));
        }
        Ok(())
    }

    /// Has the cluster check every change, and warns of the settings that would have no effect.
    async fn validate(
        &self,
        cluster: &Cluster,
        manifest: &Manifest,
        live: &Live,
        plan: &Plan,
        changes: &Changes,
    ) -> Outcome {
        let answers = changes.validate(cluster).await?;
        let mistakes = answers.refusals.into_iter().map(|(item, failure)| {
            let why = failure.into_message();
            Mistake::at(line_of(manifest, plan, &item, &why), format!("{}: {why}", item.subject()))
        });
        self.refuse(mistakes.collect())?;
        match answers.denial {
            // A user who may only read can still look for drift.
            Some(denial) if self.flags.dry_run => {
                preview::warn([format!("not every change was validated: {denial}")])
            }
            Some(denial) => return Err(Failure::refused(format!("nothing was changed: {denial}"))),
            None => {}
        }
        preview::warn(changes.acls_without_effect());

        let Changes { settings, new_topics, copies, .. } = changes;
        preview::warn(preview::of_broker_settings(&settings.defaults, live.is_kafka));
        for created in &answers.new_topics {
            let given =
                new_topics.get(&created.name).into_iter().flat_map(|it| &it.configs).map(|it| &*it.name);
            preview::warn(preview::of_new_topic(created, given, &settings.defaults, live.is_kafka));
        }
        let altered = settings.topics.keys().map(|name| {
            let topic = &live.topics[name];
            (topic, copies.get(name).copied().unwrap_or(topic.partitions[0].replica_nodes.len()))
        });
        preview::warn(settings.without_effect(cluster, &Vec::from_iter(altered)).await);
        Ok(())
    }

    async fn plan_moves(
        &self,
        cluster: &Cluster,
        manifest: &Manifest,
        live: &Live,
        changes: &Changes,
    ) -> Outcome<Option<moves::Plan<'_>>> {
        if changes.copies.is_empty() {
            return Ok(None);
        }
        let snapshot = operate::take_snapshot(cluster).await?;
        let (sizes, mut moves, mut mistakes) = (snapshot.sizes(), Vec::new(), Vec::new());
        for (name, &copies) in &changes.copies {
            match Planner::new(&snapshot.image, &sizes).set_replication_factor(live.topics[name].id, copies) {
                Ok(planned) => moves.extend(planned),
                Err(why) => mistakes.push(Mistake::at(
                    manifest.lines[&Item::Topic(name.clone(), Part::ReplicationFactor)],
                    why,
                )),
            }
        }
        self.refuse(mistakes)?;
        moves::Plan::validated(&self.flags, cluster, &snapshot, moves).await.map(Some)
    }

    /// Waits a while until a script's next command would find the changes.
    async fn await_visible(&self, cluster: &Cluster, manifest: &Manifest, is_kafka: bool) {
        if !is_kafka {
            return options::await_spread(cluster).await;
        }
        let differs = |live: Live| !Plan::between(&live, manifest, self.prune).changes.is_empty();
        let shown = async {
            while Live::ask(cluster, &manifest.sections).await.map_or(true, differs) {
                tokio::time::sleep(Cluster::PAUSE).await;
            }
        };
        _ = tokio::time::timeout(Cluster::QUIET, shown).await;
    }
}

/// The cluster refuses a whole topic or quota. The line is that of the key which its reason names, if there is one.
fn line_of(manifest: &Manifest, plan: &Plan, refused: &Item, why: &str) -> usize {
    let (subject, why) = (refused.subject(), why.to_lowercase());
    let related =
        Vec::from_iter(plan.changes.iter().filter(|it| it.line.is_some() && it.item.subject() == subject));
    let named = related
        .iter()
        .filter_map(|it| Some((it.item.key().filter(|key| why.contains(key))?.len(), it.line?)));
    let first = || related.first()?.line;
    // A refused removal has no line of its own.
    let heading = || manifest.lines.iter().find(|(item, _)| item.subject() == subject).map(|(_, &line)| line);
    named.max().map(|(_, line)| line).or_else(first).or_else(heading).unwrap_or(1)
}

/// Whole lines.
async fn difference(
    cluster: &Cluster,
    live: &Live,
    plan: &Plan,
    losses: &Losses,
    moves: Option<&moves::Plan<'_>>,
) -> String {
    let mut text = String::new();
    for change in &plan.changes {
        text += &change.text();
        if let (Item::Topic(name, Part::Itself), None) = (&change.item, &change.to) {
            let topic = &live.topics[name];
            text += &format!(", with {}", topics::contents(cluster, topic).await);
            text += &match topics::grace_of(cluster, topic.id).await.unwrap_or_default() {
                Duration::ZERO => "; it cannot be restored".into(),
                grace => format!("; it can be restored for {}", humantime::format_duration(grace)),
            };
        }
        text.push('\n');
    }
    text.extend(moves.map(|moves| format!("This would {}.\n", moves.summary("reassign", "copy"))));
    text += &losses.text("would destroy");
    if !plan.unlisted.is_empty() {
        let more = plan.unlisted.len().checked_sub(UNLISTED_SHOWN).filter(|&more| more > 0);
        let names = plan.unlisted.iter().take(UNLISTED_SHOWN).map(Item::to_string);
        let names = joined(names.chain(more.map(|more| format!("and {more} more"))), "; ");
        text += &format!("Not in the file, and kept without --prune: {names}.\n");
    }
    text
}

/// Replicas move first, as in `topics alter`, so that a higher minimum ISR finds them.
async fn carry_out(cluster: &Cluster, changes: &Changes, moves: Option<&moves::Plan<'_>>) -> Outcome {
    if let Some(moves) = moves {
        moves.carry_out(cluster).await?;
    }
    changes.carry_out(cluster).await
}

//! `highwater groups redrive`: sends a share group's dead letters back to the partitions that they came from.
//!
//! The position in the dead-letter topic is kept as the start offsets of the share group `GROUP.redrive`. A consumer
//! group's offsets would expire, and the next run would then send every letter again.

mod letters;
mod outbox;
mod page;
mod tally;

use std::collections::BTreeMap;
use std::ops::Range;

use cluster::client::{Cluster, Group, Topic};
use futures_util::FutureExt;
use indicatif::ProgressBar;
use letters::{Letter, Letters};
use outbox::Outbox;
use page::Page;
use tally::Tally;
use wire::{Offset, PartitionId};

use super::position::Partition;
use super::{check_empty, look_up, missing};
use crate::cli::confirm::confirm;
use crate::cli::options::{self, Client};
use crate::cli::output::{self, counted, shown};
use crate::cli::signals::{self, Signals};
use crate::cli::{Failure, Outcome, settings};

const DEAD_LETTER_TOPIC: &str = "errors.deadletterqueue.topic.name";

#[derive(clap::Args)]
pub struct Redrive {
    group: String,

    /// Where the dead letters are [default: the group's errors.deadletterqueue.topic.name]
    #[arg(long, value_name = "TOPIC")]
    from_topic: Option<String>,

    /// Show what would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

/// The letters that one run deals with. Later ones may stem from this very run, and wait for the next.
struct Backlog<'a> {
    cluster: &'a Cluster,
    group: &'a str,
    topic: Topic,
    bookmark: Group<'a>,
    /// The bookmark's offsets when the run began.
    began_at: BTreeMap<i32, Offset>,
    /// For each partition.
    offsets: Vec<Range<Offset>>,
}

impl Redrive {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let topic = options::find_topic(cluster, &self.topic_name(cluster).await?).await??;
        let mut backlog = Backlog::find(cluster, &self.group, topic).await?;
        let name = backlog.topic.name.clone();
        let what = |tally: &Tally| {
            format!(
                "{} of group {} back from {name}",
                counted(tally.records(), "dead letter"),
                shown(&self.group)
            )
        };
        if self.dry_run || !self.yes {
            let plan = backlog.survey().await?;
            if self.dry_run {
                return self.report(client, &name, &plan, format!("Would send {}.", what(&plan)));
            }
            if plan.records() + plan.gone > 0 {
                output::note(plan.paragraphs().join("\n\n"));
                confirm(&format!(
                    "send {} as new records, which every reader of their topics sees again",
                    what(&plan)
                ))?;
            }
        }
        let done = backlog.send().await?;
        self.report(client, &name, &done, format!("Sent {}.", what(&done)))?;
        if done.gone > 0 { Err(Failure::silent(1)) } else { Ok(()) }
    }

    async fn topic_name(&self, cluster: &Cluster) -> Outcome<String> {
        // The letters of a group that has been deleted can still be sent back.
        if let Some(name) = &self.from_topic {
            return Ok(name.clone());
        }
        let (group, id) = (Group::new(cluster, &self.group), shown(&self.group));
        if !look_up(&group).await?.ok_or_else(|| missing(&group))?.is_share() {
            return Err(Failure::refused(format!(
                "group {id} is a consumer group, and only share groups have dead letters"
            )));
        }
        let name = settings::of_group(cluster, &self.group, DEAD_LETTER_TOPIC).await?;
        name.filter(|name| !name.is_empty()).ok_or_else(|| {
            Failure::refused(format!(
                "group {id} has no {DEAD_LETTER_TOPIC}; if it had one, name that with --from-topic"
            ))
        })
    }

    fn report(&self, client: &Client, topic: &str, tally: &Tally, headline: String) -> Outcome {
        let mut json = tally.json();
        json["group"] = self.group.as_str().into();
        json["from_topic"] = topic.into();
        json["sent"] = (!self.dry_run).into();
        client.print(&json, [vec![headline], tally.paragraphs()].concat().join("\n\n"))
    }
}

impl<'a> Backlog<'a> {
    async fn find(cluster: &'a Cluster, group: &'a str, topic: Topic) -> Outcome<Self> {
        let bookmark = Group::new(cluster, &format!("{group}.redrive"));
        if let Some(found) = look_up(&bookmark).await? {
            check_empty(&bookmark, found.members.len())?;
            if !found.is_share() {
                return Err(Failure::refused(format!(
                    "a redrive keeps its position in share group {}, and a consumer group has that name; delete that group",
                    shown(&bookmark.id)
                )));
            }
        }
        let mut backlog =
            Self { cluster, group, topic, bookmark, began_at: BTreeMap::new(), offsets: Vec::new() };
        backlog.began_at = backlog.positions().await?;
        for index in 0..backlog.topic.partitions.len() as i32 {
            let (start, end) = backlog.bounds(index).await?;
            backlog
                .offsets
                .push(backlog.began_at.get(&index).map_or(start, |&next| next.clamp(start, end))..end);
        }
        Ok(backlog)
    }

    async fn positions(&self) -> Outcome<BTreeMap<i32, Offset>> {
        let states = self.bookmark.share_states().await?;
        let own = states.into_iter().filter(|(PartitionId { topic, .. }, _)| *topic == self.topic.id);
        Ok(own.map(|(id, state)| (id.index, state.start)).collect())
    }

    async fn bounds(&self, index: i32) -> Outcome<(Offset, Offset)> {
        let cluster = self.cluster;
        let ask =
            async || Partition { cluster, topic: &cluster.refresh(&self.topic).await?, index }.bounds().await;
        Ok(cluster.retry(ask).await?)
    }

    /// The first letters among `offsets`.
    async fn page(&mut self, index: i32, offsets: Range<Offset>) -> Outcome<Page> {
        let mut page = match Page::read(self.cluster, &mut self.topic, index, offsets.start).await? {
            Some(page) => page,
            None => {
                let (start, _) = self.bounds(index).await?;
                if start <= offsets.start {
                    let name = &self.topic.name;
                    return Err(Failure::refused(format!(
                        "{name}:{index} has become shorter; run the command again"
                    )));
                }
                // Retention has deleted these letters since the run began.
                Page { offsets: offsets.start..start, records: BTreeMap::new() }
            }
        };
        page.offsets.end = page.offsets.end.min(offsets.end);
        page.records.retain(|offset, _| offsets.contains(offset));
        Ok(page)
    }

    fn progress_bar(&self) -> ProgressBar {
        ProgressBar::new(self.offsets.iter().map(|offsets| (offsets.end - offsets.start) as u64).sum())
    }

    /// Counts what `send` would do.
    async fn survey(&mut self) -> Outcome<Tally> {
        let mut letters = Letters::new(self.cluster, self.group);
        let mut tally = Tally::default();
        let bar = self.progress_bar();
        for (index, mut rest) in (0..).zip(self.offsets.clone()) {
            while !rest.is_empty() {
                let page = self.page(index, rest.clone()).await?;
                for letter in page.records.into_values() {
                    tally.count(&letters.open(letter).await?);
                }
                bar.inc((page.offsets.end - rest.start) as u64);
                rest.start = page.offsets.end;
            }
        }
        bar.finish_and_clear();
        Ok(tally)
    }

    async fn send(&mut self) -> Outcome<Tally> {
        let mut sending = Sending {
            letters: Letters::new(self.cluster, self.group),
            outbox: Outbox::new(self.cluster),
            tally: Tally::default(),
        };
        let mut signals = Signals::catch()?;
        let bar = self.progress_bar();
        let all = async {
            for (index, mut rest) in (0..).zip(self.offsets.clone()) {
                if !rest.is_empty() {
                    self.claim(index, rest.start).await?;
                }
                while !rest.is_empty() {
                    // Between pages, every record that has been sent is behind the bookmark.
                    tokio::task::yield_now().await;
                    if let Some(signal) = signals.next().now_or_never() {
                        return Err(Failure::silent(signals::exit_code(signal.as_raw())));
                    }
                    let page = self.page(index, rest.clone()).await?;
                    let (reached, outcome) = sending.send_page(page).await;
                    self.save(index, reached).await.map_err(|failure| {
                        failure.and("The position was not saved, so the next run repeats the latest records.")
                    })?;
                    outcome.map_err(|failure| failure.and(self.stop_at(index, reached)))?;
                    bar.inc((reached - rest.start) as u64);
                    rest.start = reached;
                }
            }
            Ok(())
        };
        let outcome = all.await;
        bar.finish_and_clear();
        if outcome.is_err() {
            output::note(format!("Sent {} before stopping.", counted(sending.outbox.sent, "dead letter")));
            sending.tally.gone_paragraph().inspect(|paragraph| output::note(paragraph));
        }
        outcome.map(|()| sending.tally)
    }

    /// Makes sure, before anything is sent, that the position can be saved and that nobody has moved it.
    async fn claim(&self, index: i32, start: Offset) -> Outcome {
        if self.positions().await?.get(&index) != self.began_at.get(&index) {
            return Err(Failure::refused(
                "another redrive has gone on meanwhile; let it finish, and run the command again",
            ));
        }
        self.save(index, start).await
    }

    async fn save(&self, index: i32, next: Offset) -> Outcome {
        Ok(self.bookmark.set_share_starts(&[((self.topic.name.clone(), index), next)].into()).await?)
    }

    fn stop_at(&self, index: i32, offset: Offset) -> String {
        format!(
            "The next run begins with the letter at offset {offset} of {}:{index}. To skip that letter, shift group {} \
             by 1 there with `highwater groups reset`.",
            self.topic.name,
            shown(&self.bookmark.id)
        )
    }
}

struct Sending<'a> {
    letters: Letters<'a>,
    outbox: Outbox<'a>,
    tally: Tally,
}

impl Sending<'_> {
    /// Also returns the offset of the first letter that has not been dealt with.
    async fn send_page(&mut self, page: Page) -> (Offset, Outcome) {
        let mut reached = page.offsets.start;
        let all = async {
            for (offset, letter) in page.records {
                reached = offset;
                let letter = self.letters.open(letter).await?;
                self.tally.count(&letter);
                if let Letter::Returnable(origin, record) = letter {
                    self.outbox.add(offset, origin, record).await?;
                }
            }
            reached = page.offsets.end;
            self.outbox.flush().await
        };
        let outcome = all.await;
        (self.outbox.oldest_unsent().unwrap_or(reached), outcome)
    }
}

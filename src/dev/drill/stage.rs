//! What a scenario works with: the lab, the partition under test, and the narration.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use cluster::config::TopicConfig;
use cluster::metadata::{Health, Partition, is_internal};
use serde::Serialize;
use server::console::{Picture, Watcher};
use tokio::time::{sleep, timeout};
use wire::inspect::{DescribeReplicasRequest, ReplicaDescription};
use wire::platform::os;
use wire::{NodeId, PartitionId};

use super::settings::Settings;
use super::writer::Writer;
use crate::cli::{Failure, Outcome};
use crate::dev::lab::{self, Action, Lab};

const TICK: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(90);
/// This many more acknowledged records show that writes go on.
const RECORDS: u64 = 50;
/// The wait that replaces `RECORDS` for a user's command, whose acknowledgements the drill cannot see.
const SPELL: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize)]
pub struct Line {
    seconds: f64,
    /// "drill" or "cluster".
    by: &'static str,
    text: String,
}

pub struct Stage<'a> {
    pub lab: Arc<Lab>,
    pub settings: Settings,
    watcher: Watcher,
    writer: Option<&'a Writer>,
    voice: fn(&str),
    story: RefCell<Vec<Line>>,
    /// The partition under test, the drill's start time, and the last metadata version that has been
    /// narrated.
    subject: Cell<Option<(PartitionId, i64, u64)>>,
    latest: RefCell<Arc<Picture>>,
    has_struck: Cell<bool>,
    /// Pauses the narration of events, so that an action is printed before its effects.
    is_acting: Cell<bool>,
}

impl<'a> Stage<'a> {
    pub fn new(lab: Arc<Lab>, settings: Settings, writer: Option<&'a Writer>, voice: fn(&str)) -> Self {
        let watcher = Watcher::of_these(&os::platform(), lab.plan.peer_addresses());
        let (story, subject, latest, has_struck, is_acting) = Default::default();
        Self { lab, settings, watcher, writer, voice, story, subject, latest, has_struck, is_acting }
    }

    pub fn story(&self) -> Vec<Line> {
        self.story.borrow().clone()
    }

    pub fn has_struck(&self) -> bool {
        self.has_struck.get()
    }

    fn tell(&self, time_ms: i64, by: &'static str, text: String) {
        let seconds =
            self.subject.get().map_or(0, |(_, began_ms, _)| (time_ms - began_ms).max(0)) as f64 / 1000.0;
        // A broker dates an event before the controller records it, so times could otherwise run backwards.
        let seconds = seconds.max(self.story.borrow().last().map_or(0.0, |it| it.seconds));
        (self.voice)(&format!("{seconds:6.2}s  {}{text}", if by == "drill" { "" } else { "  " }));
        self.story.borrow_mut().push(Line { seconds, by, text });
    }

    pub fn say(&self, text: impl Into<String>) {
        self.tell(os::platform().host.wall_clock_ms(), "drill", text.into());
    }

    /// Prints the cluster's events as they happen.
    pub async fn narrate(&self) -> ! {
        loop {
            let picture = self.watcher.look().await;
            if let Some((id, began_ms, told)) = self.subject.get().filter(|_| !self.is_acting.get()) {
                let topic = picture.snapshot.image.topics.get(&id.topic).map(|it| &it.name);
                for event in picture.events.history.after(told) {
                    if event.topic.is_none() || event.topic.as_ref() == topic && event.index == id.index {
                        self.tell(event.time_ms, "cluster", event.text.clone());
                    }
                }
                self.subject.set(Some((id, began_ms, told.max(picture.events.version))));
            }
            if !self.is_acting.get() {
                self.latest.replace(picture);
            }
            sleep(TICK).await;
        }
    }

    fn picture(&self) -> Arc<Picture> {
        self.latest.borrow().clone()
    }

    /// Waits for the first write, and makes its partition the partition under test.
    pub async fn open(&self) -> Outcome {
        let id = loop {
            sleep(TICK * 2).await;
            let picture = self.picture();
            let image = &picture.snapshot.image;
            let written =
                picture.brokers.values().flat_map(|it| &it.summary.traffic).filter(|it| it.records_in > 0);
            let topics =
                written.filter_map(|it| image.topics.get(&it.topic)).filter(|it| !is_internal(&it.name));
            let request = DescribeReplicasRequest { topics: topics.map(|it| it.id).collect() };
            let mut found = None;
            for &broker in picture.brokers.keys().filter(|_| !request.topics.is_empty()) {
                let replicas = picture.ask(broker, &request).await.unwrap_or_default().replicas;
                found = found.or(replicas.iter().find(|it| it.log_end.0 > 0).map(|it| it.partition));
            }
            if let Some(id) = found {
                break id;
            }
        };
        let picture = self.picture();
        self.subject.set(Some((id, picture.time_ms, picture.events.version)));
        let (name, partition) = (picture.snapshot.image.name_of(id), self.partition());
        let acks = if self.settings.acks_all { " with acks=all" } else { " with acks=1" };
        self.say(format!(
            "Writes to {name} have begun{}. Its replicas are {:?}, with {}, and broker {} leads.",
            if self.writer.is_some() { acks } else { "" },
            partition.replicas,
            partition.minimum(),
            self.leader()?
        ));
        // A user's command may stop writing soon, so only the drill's own writer is waited for.
        if self.writer.is_some() { self.write_on().await } else { Ok(()) }
    }

    fn id(&self) -> PartitionId {
        self.subject.get().expect("the stage is open").0
    }

    /// The partition under test, or a default value if the user's command has deleted the topic.
    pub fn partition(&self) -> Arc<Partition> {
        self.picture().snapshot.image.partitions.get(&self.id()).cloned().unwrap_or_default()
    }

    pub fn leader(&self) -> Outcome<NodeId> {
        self.partition().leader.ok_or_else(|| Failure::refused("the drill's partition has no leader"))
    }

    pub fn topic_config(&self) -> Option<TopicConfig> {
        let picture = self.picture();
        let (image, settings) = (&picture.snapshot.image, self.settings.of_nodes.iter().cloned().collect());
        Some(image.topic_config(image.topics.get(&self.id().topic)?, NodeId(1), &settings))
    }

    pub async fn act(&self, action: Action, nodes: &[NodeId]) -> Outcome {
        self.has_struck.set(true);
        self.is_acting.set(true);
        let began_ms = os::platform().host.wall_clock_ms();
        let done = self.lab.act(action, &self.lab.with_ids(nodes)).await;
        self.is_acting.set(false);
        self.tell(began_ms, "drill", done?);
        Ok(())
    }

    async fn wait(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) -> Outcome {
        let wait = async {
            while !holds().await {
                sleep(TICK).await;
            }
        };
        timeout(PATIENCE, wait).await.map_err(|_| {
            let trouble = self.partition().trouble().unwrap_or("it seems whole".into());
            Failure::refused(format!("the drill waited {PATIENCE:?} for {what}; of its partition: {trouble}"))
        })
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&Partition) -> bool) -> Outcome {
        let is_over = |it: &Partition| it.replicas.is_empty() || holds(it);
        self.wait(what, async || is_over(&self.partition())).await
    }

    /// Waits until none of `nodes` leads the partition or is in its ISR.
    pub async fn until_replaced(&self, nodes: &[NodeId]) -> Outcome {
        let is_out = |it: &Partition| nodes.iter().all(|id| it.leader != Some(*id) && !it.isr.contains(id));
        self.until("the cluster to go on without them", is_out).await
    }

    /// Waits until another broker leads and takes writes, unless the partition needs every replica.
    pub async fn until_handed_over(&self, leader: NodeId) -> Outcome {
        let is_hopeless = |it: &Partition| it.replicas.len() <= it.min_isr.into();
        if is_hopeless(&self.partition()) {
            self.say("The partition cannot do without any of its replicas.");
            sleep(SPELL).await;
            return Ok(());
        }
        self.until("another broker to lead", |it| it.leader.is_some_and(|now| now != leader)).await?;
        self.write_on().await
    }

    /// Lets more records be acknowledged, unless the partition refuses them.
    pub async fn write_on(&self) -> Outcome {
        let Some(writer) = self.writer else {
            sleep(SPELL).await;
            return Ok(());
        };
        let goal = writer.tally().acknowledged + RECORDS;
        let refuses = |it: &Partition| it.leader.is_none() || self.settings.acks_all && it.is_under_min_isr();
        self.until("writes to go on", |it| writer.tally().acknowledged >= goal || refuses(it)).await
    }

    /// Gives an isolated leader time to acknowledge writes that will be lost.
    pub async fn linger(&self) -> Outcome {
        if self.settings.acks_all {
            sleep(Duration::from_millis(50)).await;
            return Ok(());
        }
        self.write_on().await
    }

    pub async fn until_ready(&self, nodes: &[NodeId]) -> Outcome {
        for node in self.lab.plan.nodes.iter().filter(|it| nodes.contains(&it.id)) {
            self.wait(&format!("{} to be ready", node.name), async || lab::is_ready(&node.http).await)
                .await?;
        }
        Ok(())
    }

    /// Heals everything, and waits until the partition is whole and takes writes.
    pub async fn close(&self) -> Outcome {
        let troubled =
            self.lab.states().into_iter().filter(|it| it.state != "running" || !it.faults().is_empty());
        let troubled = Vec::from_iter(troubled.map(|it| NodeId(it.id)));
        if !troubled.is_empty() {
            self.act(Action::Heal, &troubled).await?;
        }
        self.until_ready(&Vec::from_iter(self.lab.plan.nodes.iter().map(|it| it.id))).await?;
        let now_ms = os::platform().host.wall_clock_ms();
        let is_whole = |it: &Partition| it.health() == Health::Whole && self.picture().time_ms > now_ms;
        self.until("every replica to be in sync", is_whole).await?;
        self.write_on().await?;
        self.say("Every replica is in sync again.");
        Ok(())
    }

    /// With acks=1, the last records were acknowledged before a consumer could see them.
    pub async fn until_committed(&self) -> Outcome {
        let request = DescribeReplicasRequest { topics: vec![self.id().topic] };
        let is_committed = |it: &ReplicaDescription| it.high_watermark == it.log_end;
        self.wait("the last records to commit", async || {
            let Ok(leader) = self.leader() else { return false };
            self.picture().ask(leader, &request).await.is_some_and(|it| it.replicas.iter().any(is_committed))
        })
        .await
    }
}

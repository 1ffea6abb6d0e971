//! Known ways in which replication loses data or stalls, each told as a story.
//!
//! The invariants are checked throughout, and every story ends with healing and an audit.

mod clients;
mod commits;
mod compaction;
mod deletion;
mod disks;
mod durability;
mod elections;
mod groups;
mod isolation;
mod members;
mod mirrors;
mod moves;
mod operating;
mod queues;
mod quorum;
mod retention;
mod slowness;
mod tiering;
mod transactions;
mod truncation;

use std::ops::{Deref, DerefMut};

use cluster::metadata::Partition;
use futures_util::FutureExt;
use wire::batch::batches;
use wire::kafka::PartitionData;
use wire::peer::ReplicaFetchRequest;
use wire::{LeaderEpoch, NodeId, Offset, Request};

use crate::check::records;
use crate::clients::{Consumer, Outcome, Write};
use crate::world::net::Cut;
use crate::world::net::Traffic::{Answers, Requests};
use crate::world::{Cluster, Layout, Millis, Pending, Topic, seeds, trace};

const A: NodeId = NodeId(1);
const B: NodeId = NodeId(2);
const C: NodeId = NodeId(3);
const CONTROLLER: NodeId = NodeId(101);
const VOTERS: [NodeId; 3] = [NodeId(101), NodeId(102), NodeId(103)];

const SESSION: Millis = 2000;
/// How long a gap in a sequence lasts before it is reported, and a little for a node's clock, which moves in ticks.
const GAP: Millis = 10_100;
const LAG: Millis = 5000;
/// Long enough for anything that waits on no timeout.
const A_WHILE: Millis = 1000;

/// Where a story plays: by default brokers A, B and C, one controller, and a topic that A leads.
struct Stage {
    layout: Layout,
    replicas: Vec<NodeId>,
    settings: Vec<(&'static str, String)>,
}

fn stage() -> Stage {
    let layout = Layout { brokers: vec![A, B, C], controllers: vec![CONTROLLER], ..Layout::default() };
    Stage { layout, replicas: vec![A, B, C], settings: Vec::new() }
        .node_setting("replica.lag.time.max.ms", LAG)
        .node_setting("replica.high.watermark.checkpoint.interval.ms", 600_000)
}

impl Stage {
    fn replicas(self, replicas: &[NodeId]) -> Self {
        Self { replicas: replicas.into(), ..self }
    }

    fn controllers(mut self, controllers: &[NodeId]) -> Self {
        self.layout.controllers = controllers.into();
        self
    }

    /// Brokers take turns in them.
    fn racks(mut self, racks: i32) -> Self {
        self.layout.racks = racks;
        self
    }

    fn setting(mut self, name: &'static str, value: impl ToString) -> Self {
        self.settings.push((name, value.to_string()));
        self
    }

    fn caching(self) -> Self {
        self.setting("write.caching", true)
    }

    fn node_setting(mut self, name: &'static str, value: impl ToString) -> Self {
        self.layout.settings.push((name, value.to_string()));
        self
    }

    fn tell(self, story: impl Fn(&mut Story)) {
        let simulate = |seed| {
            let mut cluster = Cluster::new(self.layout, seed);
            cluster.await_brokers();
            let topic = cluster.create_topic("orders", &self.replicas, &self.settings);
            let mut told = Story { cluster, topic, seed };
            told.converge();
            // The followers' first fetches arrive.
            told.run_for(100);
            story(&mut told);
            told.recover();
            told.cluster.audit(told.topic);
        };
        seeds::for_each(vec![0, 1], Box::new(simulate));
    }
}

struct Story {
    cluster: Cluster,
    topic: Topic,
    seed: u64,
}

impl Deref for Story {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Story {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

fn record(value: &str) -> Write {
    Write { values: vec![value.into()], acks: -1, producer: None, timeout: A_WHILE }
}

impl Story {
    fn partition(&self) -> Partition {
        self.state(self.topic)
    }

    fn watermark(&self, node: NodeId) -> i64 {
        self.view(self.topic, node).high_watermark.0
    }

    fn log(&self, node: NodeId) -> Vec<String> {
        let stored = self.stored(self.topic, node);
        batches(&stored).flat_map(|batch| records(&batch.unwrap())).map(|(_, value)| value).collect()
    }

    fn events(&self, kind: &str) -> Vec<String> {
        self.image()
            .history
            .after(0)
            .into_iter()
            .filter(|it| it.kind == kind)
            .map(|it| it.text.clone())
            .collect()
    }

    fn recover(&mut self) {
        self.heal();
        self.converge();
    }

    /// A write that stays open while the story goes on.
    fn send(&mut self, node: NodeId, write: Write) -> Pending<Outcome> {
        let write = self.client.produce(self.topic, node, Write { timeout: 60_000, ..write });
        self.spawn(write)
    }

    fn outcome(&mut self, pending: Pending<Outcome>) -> Outcome {
        self.finish("the write is answered", pending)
    }

    fn attempt(&mut self, node: NodeId, write: Write) -> Outcome {
        let write = self.client.produce(self.topic, node, write);
        self.perform("the write is answered", write)
    }

    #[track_caller]
    fn write_with(&mut self, write: Write) {
        let leader = self.await_any_leader();
        let outcome = self.attempt(leader, write.clone());
        assert!(matches!(outcome, Some(Ok(_))), "{write:?} came to {outcome:?}");
        trace::note(format_args!("node {leader} acknowledged {:?} with acks={}", write.values, write.acks));
    }

    #[track_caller]
    fn commit(&mut self, values: &[&str]) {
        values.iter().for_each(|value| self.write_with(record(value)));
    }

    /// With acks=1.
    #[track_caller]
    fn append(&mut self, value: &str) {
        self.write_with(Write { acks: 1, ..record(value) });
    }

    /// Leaves a record on the leader alone, which sends nothing more to its followers.
    #[track_caller]
    fn strand(&mut self, value: &str) -> Vec<Cut> {
        let (leader, replicas) = (self.await_any_leader(), self.partition().replicas);
        let starved = self.starve(&replicas, leader);
        self.append(value);
        starved
    }

    /// Commits a record so that the followers hold it, but never hear that it is committed.
    #[track_caller]
    fn commit_unbeknown_to(&mut self, followers: &[NodeId], value: &str) {
        let leader = self.await_any_leader();
        let end = self.watermark(leader);
        followers.iter().for_each(|&it| self.await_watermark(it, end));
        self.run_for(50);
        let acknowledgements = self.hold(Requests(ReplicaFetchRequest::KEY), followers, &[leader]);
        let write = self.send(leader, record(value));
        followers.iter().for_each(|&it| self.await_end(it, end + 1));
        self.starve(followers, leader);
        self.mend(&acknowledgements);
        assert_eq!(self.outcome(write), Some(Ok(Offset(end))));
        assert!(followers.iter().all(|&it| self.watermark(it) == end));
    }

    /// The followers' fetches arrive, and the answers do not.
    fn starve(&mut self, followers: &[NodeId], leader: NodeId) -> Vec<Cut> {
        self.hold(Answers(ReplicaFetchRequest::KEY), &[leader], followers)
    }

    fn ask<R: Request<Response: Send + 'static> + Send + Sync + 'static>(
        &mut self,
        node: NodeId,
        request: R,
    ) -> R::Response {
        let client = self.client.clone();
        let call = async move { client.call(node, &request, std::time::Duration::ZERO).await };
        self.perform("the request is answered", call).expect("the node answers")
    }

    fn consumer_at(&self, position: i64) -> Consumer {
        let mut consumer = Consumer::new(&self.client, self.topic);
        consumer.position = Offset(position);
        consumer
    }

    fn fetch(&mut self, node: NodeId, consumer: &Consumer, epoch: Option<LeaderEpoch>) -> PartitionData {
        self.ask(node, consumer.fetch_request(epoch, 0)).responses.remove(0).partitions.remove(0)
    }

    fn configure(&mut self, name: &str, value: &str) {
        let change = self.client.configure(self.topic, name, value);
        self.perform("the setting is changed", change);
    }

    #[track_caller]
    fn stop(&mut self, node: NodeId) {
        self.ask_to_stop(node);
        self.run_until("the node has stopped", |it| !it.is_running(node));
    }

    /// Returns once the new process has registered and is up.
    #[track_caller]
    fn bring_back(&mut self, node: NodeId) {
        self.start(node);
        self.run_until("the broker is up", |it| it.is_ready(node));
    }

    /// A power cut after which exactly this many of the unsynced records are left.
    fn cut_power_keeping(&mut self, node: NodeId, kept: usize) {
        assert_eq!(self.view(self.topic, node).synced, Offset(0));
        trace::note(format_args!("node {node} loses power, and all but {kept} records"));
        self.net.power_off(node);
        self.kill(node);
        self.checker.lock().may_have_lost_unsynced_data(node);
        let size: usize =
            batches(&self.stored(self.topic, node)).take(kept).map(|it| it.unwrap().bytes.len()).sum();
        let (disk, segment) = (self.disk(node).mount(), self.files(self.topic, node, ".log").remove(0));
        let cut = async { disk.open(&segment).await?.truncate(size as u64).await };
        cut.now_or_never().expect("the disk is fast").unwrap();
    }

    /// Returns once the leader knows that it leads.
    #[track_caller]
    fn await_any_leader(&mut self) -> NodeId {
        let topic = self.topic;
        self.run_until("a broker leads", |it| {
            let state = it.state(topic);
            state.leader.is_some_and(|leader| it.view(topic, leader).state == state && it.is_ready(leader))
        });
        self.partition().leader.unwrap()
    }

    #[track_caller]
    fn await_leader(&mut self, node: NodeId) {
        self.await_state(&format!("{node} leads"), |it| it.leader == Some(node));
        assert_eq!(self.await_any_leader(), node);
    }

    #[track_caller]
    fn await_isr(&mut self, isr: &[NodeId]) {
        self.await_state(&format!("the ISR is {isr:?}"), |it| it.isr == isr);
    }

    /// Returns once the controller has forgotten the replicas that left the ISR, and the leader knows that.
    #[track_caller]
    fn await_sync_confirmed(&mut self) {
        self.await_state("the leader has confirmed the sync", |it| !it.may_lack_syncs());
        self.await_any_leader();
    }

    #[track_caller]
    fn await_state(&mut self, what: &str, holds: impl Fn(&Partition) -> bool) {
        let topic = self.topic;
        self.run_until(what, |it| holds(&it.state(topic)));
    }

    #[track_caller]
    fn await_end(&mut self, node: NodeId, end: i64) {
        let topic = self.topic;
        self.run_until("the log reaches that far", |it| it.view(topic, node).history.end() == Offset(end));
    }

    #[track_caller]
    fn await_watermark(&mut self, node: NodeId, mark: i64) {
        let topic = self.topic;
        self.run_until("the watermark is there", |it| it.view(topic, node).high_watermark == Offset(mark));
    }

    #[track_caller]
    fn await_log_line(&mut self, node: NodeId, text: &str) {
        self.run_until(&format!("node {node} logs '{text}'"), |_| trace::times_logged(node, text) > 0);
    }

    /// The controller changes nothing about the partition for that long.
    #[track_caller]
    fn expect_calm(&mut self, span: Millis) {
        let before = self.partition();
        self.run_for(span);
        assert_eq!(self.partition(), before);
    }
}

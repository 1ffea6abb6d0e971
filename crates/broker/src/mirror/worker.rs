//! One broker's share of one mirror: its connections to the source, its rounds, and its report.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cluster::metadata::{Image, Mirror, MirrorState};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use wire::mirror::{CopyStatus, GroupsStatus, MirrorOrder, MirrorStatus};
use wire::peer::{AdministerRequest, Change, Order, Outcome};
use wire::tiering::PointId;
use wire::{NodeId, PartitionId, TopicId, platform};

use super::backup::{Backup, Replay};
use super::client::{Client, Edge, Route};
use super::lane::Lane;
use super::progress::Progress;
use super::selection::Selection;
use super::source::{Feed, Source};
use super::trouble::{Spell, Trouble};
use super::{Host, access, groups, topics};
use crate::replication::Throttle;

/// How often new topics and partitions are looked for, and the groups are copied.
const ROUND_INTERVAL: Duration = Duration::from_secs(5);
/// The settings of all topics, the ACLs and the quotas are much to ask for, so only every so many rounds do.
const ROUNDS_BETWEEN_FULL_ONES: u32 = 6;
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(10);
/// Keeps a request to the controller well below a piece of metadata.
const CHANGES_AT_ONCE: usize = 200;
const MAX_TROUBLES: usize = 100;

/// The progress of each partition that this broker leads.
type Copiers = [(PartitionId, Arc<Mutex<Progress>>)];

/// The work that a trouble holds up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chore {
    Topics,
    Access,
    Groups,
    Topic(String),
}

pub struct Worker {
    pub host: Arc<Host>,
    /// As it was when the worker began. Only its lists of ACLs and quotas change while the worker lasts.
    pub mirror: Arc<Mirror>,
    pub copied_bytes: AtomicU64,
    source: Result<(Source, Selection), Trouble>,
    throttle: Arc<Mutex<Throttle>>,
    /// By the source's broker, and by whether the topics have ids.
    lanes: Mutex<BTreeMap<(NodeId, bool), Arc<Lane>>>,
    /// Rounds take turns, or an older answer of the source could be applied after a newer one.
    topics_turn: tokio::sync::Mutex<()>,
    groups_turn: tokio::sync::Mutex<()>,
    groups: Mutex<GroupsStatus>,
    spells: Mutex<BTreeMap<Chore, Spell>>,
    /// What the source has and Highwater cannot take.
    omissions: Mutex<BTreeMap<Chore, Vec<String>>>,
}

impl Worker {
    pub fn new(host: Arc<Host>, mirror: Arc<Mirror>) -> Self {
        let source = match mirror.settings.bucket.is_empty() {
            true => Client::new(&host.platform, &mirror.settings, Some(mirror.source_cluster.clone()))
                .map(|client| Source::Cluster(client.into())),
            false => Backup::new(&host, &mirror.settings, Some(mirror.name.clone()))
                .map(|it| Source::Bucket(it.into())),
        };
        let mut throttle = Throttle::default();
        throttle.set_rate(Some(mirror.settings.rate).filter(|&rate| rate > 0), platform::now());
        Self {
            source: source.and_then(|source| Ok((source, Selection::of(&mirror.settings)?))),
            throttle: Arc::new(throttle.into()),
            host,
            mirror,
            copied_bytes: AtomicU64::new(0),
            lanes: Mutex::default(),
            topics_turn: Default::default(),
            groups_turn: Default::default(),
            groups: Mutex::default(),
            spells: Mutex::default(),
            omissions: Mutex::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.mirror.name
    }

    pub fn is_running(&self) -> bool {
        self.mirror.state == MirrorState::Running
    }

    /// Whether the worker is still the right one for the mirror as it is now.
    pub fn serves(&self, mirror: &Arc<Mirror>) -> bool {
        let own = &self.mirror;
        Arc::ptr_eq(own, mirror)
            || (own.id, own.state, &own.settings) == (mirror.id, mirror.state, &mirror.settings)
    }

    /// A pause takes effect with the metadata that tells of it, and so before the copiers have ended.
    pub fn may_append(&self) -> bool {
        self.host
            .replicas
            .newest_image()
            .mirrors
            .get(self.name())
            .is_some_and(|it| it.state == MirrorState::Running)
    }

    pub fn source(&self) -> Result<&Source, Trouble> {
        Ok(&self.source.as_ref()?.0)
    }

    pub fn selection(&self) -> Result<&Selection, Trouble> {
        Ok(&self.source.as_ref()?.1)
    }

    /// The time on the source, as far as this broker can see it. A bucket stands still between its restore points.
    pub fn source_now_ms(&self) -> i64 {
        if self.mirror.settings.bucket.is_empty() {
            self.host.platform.host.wall_clock_ms()
        } else {
            self.point().time_ms
        }
    }

    fn point(&self) -> PointId {
        self.host.replicas.image().mirrors.get(self.name()).map(|mirror| mirror.point).unwrap_or_default()
    }

    pub fn feed(&self, route: &Route) -> Result<Feed, Trouble> {
        let source = match self.source()? {
            Source::Cluster(client) => client,
            Source::Bucket(backup) => return Ok(Feed::Bucket(Replay::new(backup.clone()))),
        };
        let has_ids = route.topic_id != TopicId::ZERO;
        let mut lanes = self.lanes.lock();
        let start = || {
            Arc::new(Lane::start(
                self.host.clone(),
                source.clone(),
                route.leader,
                has_ids,
                self.throttle.clone(),
            ))
        };
        Ok(Feed::Lane(lanes.entry((route.leader, has_ids)).or_insert_with(start).clone()))
    }

    pub async fn keep_copying(self: Arc<Self>) {
        let topics = async {
            for round in (0..ROUNDS_BETWEEN_FULL_ONES).cycle() {
                self.copy_topics(round == 0).await;
                sleep(ROUND_INTERVAL).await;
            }
        };
        let groups = async {
            loop {
                self.copy_groups(false).await;
                // A lane that no copier uses would keep its connection and its session.
                self.lanes.lock().retain(|_, lane| Arc::strong_count(lane) > 1);
                sleep(ROUND_INTERVAL).await;
            }
        };
        tokio::join!(biased; topics, groups);
    }

    /// One broker copies the topics for all: the lowest that is up, and if possible one that is well.
    fn copies_topics(&self, image: &Image) -> bool {
        let active = image.brokers.keys().copied().filter(|&id| image.is_active(id));
        active.min_by_key(|&id| image.impairment_of(id)) == Some(self.host.replicas.config().node_id)
    }

    /// Returns whether this broker has made the round. Single topics may still be in trouble.
    async fn copy_topics(&self, is_full: bool) -> bool {
        let _turn = self.topics_turn.lock().await;
        if !self.copies_topics(&self.host.replicas.image()) {
            self.spells.lock().retain(|chore, _| *chore == Chore::Groups);
            self.omissions.lock().clear();
            return false;
        }
        if is_full {
            self.omissions.lock().retain(|chore, _| *chore == Chore::Access);
        }
        let has_trouble = |chore: &Chore| self.spells.lock().contains_key(chore);
        let outcome = async {
            self.advance().await?;
            topics::copy(self, |name| is_full || has_trouble(&Chore::Topic(name.into()))).await
        };
        let outcome = outcome.await;
        if let Ok(troubled) = &outcome {
            self.spells
                .lock()
                .retain(|chore, _| !matches!(chore, Chore::Topic(name) if !troubled.contains_key(name)));
            for (name, trouble) in troubled {
                self.note(Chore::Topic(name.clone()), Some(trouble.clone()));
            }
            if self.mirror.settings.copies_access && (is_full || has_trouble(&Chore::Access)) {
                self.note(Chore::Access, access::copy(self).await.err());
            }
        }
        self.note(Chore::Topics, outcome.as_ref().err().cloned());
        outcome.is_ok()
    }

    /// Moves a mirror that follows a bucket on to the newest restore point.
    async fn advance(&self) -> Result<(), Trouble> {
        let follows =
            self.host.replicas.image().mirrors.get(self.name()).is_some_and(|it| it.follows_bucket());
        if let Source::Bucket(backup) = self.source()?
            && follows
            && let newest = backup.find_point(None).await?
            && newest > self.point()
        {
            self.administer(vec![self.change(MirrorOrder::Advance((self.mirror.id, newest)))]).await?;
        }
        Ok(())
    }

    async fn copy_groups(&self, requires_stable: bool) -> GroupsStatus {
        let _turn = self.groups_turn.lock().await;
        let outcome = groups::copy(self, requires_stable).await;
        self.note(Chore::Groups, outcome.as_ref().err().cloned());
        let mut latest = self.groups.lock();
        if let Ok(status) = &outcome {
            *latest = GroupsStatus { shards: Vec::new(), ..status.clone() };
        }
        outcome.unwrap_or_else(|_| latest.clone())
    }

    fn note(&self, chore: Chore, trouble: Option<Trouble>) {
        let mut spells = self.spells.lock();
        let earlier = spells.remove(&chore);
        let Some(trouble) = trouble else { return };
        if trouble.needs_operator && earlier.as_ref().is_none_or(|earlier| earlier.trouble != trouble) {
            tracing::error!("mirror {}: {}", self.name(), trouble.cause);
        }
        spells.insert(chore, Spell::after(earlier.as_ref(), trouble, platform::now()));
    }

    pub fn omit(&self, chore: Chore, lines: Vec<String>) {
        let mut omissions = self.omissions.lock();
        if lines.is_empty() {
            omissions.remove(&chore)
        } else {
            omissions.insert(chore, lines)
        };
    }

    pub fn change(&self, order: MirrorOrder) -> Change {
        Change::Operate(Order::Mirror((self.name().into(), order)))
    }

    /// Returns an outcome for each change, once this broker's metadata shows the changes.
    pub async fn administer(&self, changes: Vec<Change>) -> Result<Vec<Outcome>, Trouble> {
        let (mut line, mut outcomes) = (self.host.controllers.line(), Vec::new());
        for changes in changes.chunks(CHANGES_AT_ONCE) {
            let request = AdministerRequest { changes: changes.into(), validate_only: false };
            let work = async {
                let response = line.ask(&request, CONTROLLER_PATIENCE).await;
                _ = self.host.replicas.images().wait_for(|image| image.version >= response.version).await;
                response.outcomes
            };
            let answered = timeout(CONTROLLER_PATIENCE, work).await;
            outcomes.extend(answered.map_err(|_| Trouble::local("no controller answers"))?);
        }
        Ok(outcomes)
    }

    pub fn describe(&self, copiers: &Copiers) -> MirrorStatus {
        let (image, now, now_ms) =
            (self.host.replicas.image(), platform::now(), self.host.platform.host.wall_clock_ms());
        let partitions = copiers.iter().filter_map(|(id, progress)| {
            // A leader that has yet to cut its log would count void records.
            let own = self.host.replicas.get(*id)?.snapshot();
            let copied = own.check_leader(None).map(|()| own.high_watermark).ok()?;
            let (topic, newest_ms) = (&image.topics.get(&id.topic)?.name, own.log.newest_timestamp());
            Some(CopyStatus {
                partition: *id,
                ..progress.lock().describe(topic, copied, newest_ms, now, now_ms)
            })
        });
        let trouble = |(chore, spell): (&Chore, &Spell)| match chore {
            Chore::Topic(name) => spell.describe(name, now),
            _ => spell.describe("", now),
        };
        MirrorStatus {
            name: self.name().into(),
            partitions: partitions.collect(),
            troubles: self.spells.lock().iter().take(MAX_TROUBLES).map(trouble).collect(),
            omissions: self.omissions.lock().values().flatten().take(MAX_TROUBLES).cloned().collect(),
            topics_version: 0,
            groups: self.groups.lock().clone(),
            copied_bytes: self.copied_bytes.load(Ordering::Relaxed),
            point: self.point(),
        }
    }

    /// As `describe`, after a whole round, and with the source's ends as they are now.
    pub async fn refresh(&self, copiers: &Copiers) -> MirrorStatus {
        let point = self.point();
        let (has_topics, groups) = tokio::join!(biased; self.copy_topics(true), self.copy_groups(true));
        let topics_version = if has_topics { self.host.replicas.image().version } else { 0 };
        let mut status = MirrorStatus { topics_version, groups, point, ..self.describe(copiers) };
        // The copiers report what keeps the source from answering.
        _ = self.add_source_ends(&mut status, copiers).await;
        status
    }

    async fn add_source_ends(&self, status: &mut MirrorStatus, copiers: &Copiers) -> Result<(), Trouble> {
        let (source, image) = (self.source()?, self.host.replicas.image());
        let layout = source.layout(platform::now()).await?;
        let route = |(id, progress): &(PartitionId, Arc<Mutex<Progress>>)| {
            let route = layout.route(&image.topics.get(&id.topic)?.name, id.index).ok()?;
            (progress.lock().matches == Some(route.epoch)).then_some((*id, route))
        };
        let matched = BTreeMap::from_iter(copiers.iter().filter_map(route));
        let routes = Vec::from_iter(matched.values());
        let asked_ms = self.source_now_ms();
        // In this order, a write between the two questions counts as an open transaction, and not the reverse.
        let stable = source.offsets(&routes, Edge::LastStable).await;
        let ends = source.offsets(&routes, Edge::HighWatermark).await;
        let found = BTreeMap::from_iter(matched.keys().zip(stable.into_iter().zip(ends)));
        let progress = BTreeMap::from_iter(copiers.iter().cloned());
        for partition in &mut status.partitions {
            if let Some(&(Ok(stable), Ok(end))) = found.get(&partition.partition) {
                progress[&partition.partition].lock().hear(end, partition.copied, asked_ms);
                partition.source_end = Some(end);
                partition.has_open_transaction = stable < end;
                partition.is_fresh = true;
            }
        }
        Ok(())
    }
}

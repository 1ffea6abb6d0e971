//! Looks at the bucket whenever it has changed: no object that is needed is gone, no restore point splits a transaction,
//! and retention keeps what it must.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use cluster::metadata::CATALOG_TOPIC;
use parking_lot::Mutex;
use tokio::time::sleep;
use wire::Offset;
use wire::batch::Batch;
use wire::tiering::RestorePoint;

use super::{TOPICS, has_lost, topic};
use crate::check::Checker;
use crate::check::archives::Archives;
use crate::check::cleaning::compare;
use crate::check::copies::Contents;
use crate::check::transactions::Link;
use crate::clients::relay::Relay;
use crate::world::bucket::SimBucket;
use crate::world::{Cluster, Topic, trace};

const INTERVAL: Duration = Duration::from_millis(250);

/// What a restore point holds of the topics that are not deleted.
#[derive(Clone, Debug)]
pub struct Restored {
    pub topics: [Contents; 3],
    pub link: Link,
}

pub struct Watch {
    bucket: SimBucket,
    checker: Arc<Mutex<Checker>>,
    relay: Relay,
    /// Each topic, with the version in which it became tiered.
    topics: [(Topic, u64); 4],
    retention_bytes: Option<usize>,
    /// Each point that has been in the bucket, as it was first seen. `None` if it came late, or lacks a topic.
    pub points: BTreeMap<String, Option<Restored>>,
    /// The first offset and the size of each batch of `orders`, by its last offset.
    sizes: BTreeMap<Offset, (Offset, usize)>,
    /// Each start of `orders`, with what was committed by then.
    starts: BTreeMap<Offset, Offset>,
}

impl Watch {
    pub fn start(cluster: &mut Cluster, bucket: SimBucket, relay: Relay) -> Arc<Mutex<Self>> {
        let image = cluster.image();
        let topics =
            TOPICS.map(|name| (topic(cluster, name).unwrap(), image.topics_by_name[name].tiered_since));
        let retention_bytes =
            image.topics_by_name[TOPICS[0]].settings.get("retention.bytes").map(|it| it.parse().unwrap());
        let (checker, (points, sizes, starts)) = (cluster.checker.clone(), Default::default());
        let watch =
            Self { bucket: bucket.clone(), checker, relay, topics, retention_bytes, points, sizes, starts };
        let watch = Arc::new(Mutex::new(watch));
        let own = watch.clone();
        cluster.spawn(async move {
            let mut seen = 0;
            loop {
                sleep(INTERVAL).await;
                if std::mem::replace(&mut seen, bucket.changes()) != seen {
                    own.lock().look();
                }
            }
        });
        watch
    }

    pub fn note_start(&mut self, offsets: Range<Offset>) {
        self.starts.entry(offsets.start).or_insert(offsets.end);
    }

    pub fn look(&mut self) {
        let archives = Archives(self.bucket.objects());
        let is_deleted = |topic: Topic| !self.checker.lock().image().topics.contains_key(&topic.id.topic);
        let live = Vec::from_iter(self.topics.into_iter().filter(|&(topic, _)| !is_deleted(topic)));
        for &(topic, since) in &live {
            let Some((branch, manifest)) = archives.manifests(topic.id, since).pop_last() else { continue };
            let (_, batches) =
                archives.listed((topic.id, since), &manifest).unwrap_or_else(|fault| panic!("{fault}"));
            manifest.sealed.iter().any(|entry| entry.level > 1).then(|| trace::reach("page of objects"));
            if branch > 1 {
                trace::reach(if manifest.is_compacted {
                    "branch of a compacted log"
                } else {
                    "branch after a loss"
                });
            }
            if topic.name == TOPICS[0] {
                let base_of = |bytes| Batch::first(bytes).unwrap().unwrap().header.base_offset;
                self.sizes.extend(batches.iter().map(|(&last, bytes)| (last, (base_of(bytes), bytes.len()))));
                let committed_end = self.checker.lock().committed_end(topic.id);
                self.note_start(manifest.start..committed_end);
            } else {
                assert_eq!(
                    manifest.start,
                    Offset(0),
                    "{} has no limit, and has lost its beginning",
                    topic.name
                );
            }
        }

        let points = archives.points();
        for (name, point) in &points {
            // A point that arrives after a later one can name a branch that has been deleted meanwhile.
            let is_late = self.points.last_key_value().is_some_and(|(newest, _)| newest > name);
            let is_new = !self.points.contains_key(name);
            if is_new && is_late || self.points.get(name).is_some_and(Option::is_none) {
                self.points.insert(name.clone(), None);
            } else if is_new || self.bucket.changes().is_multiple_of(4) {
                let restored =
                    self.read_point(&archives, point).unwrap_or_else(|fault| panic!("{name}: {fault}"));
                self.check_unchanged(name, restored.as_ref());
                self.points.entry(name.clone()).or_insert(restored);
                let has_drafts = point.topics.iter().any(|it| it.name == TOPICS[3]);
                (has_drafts && live.len() < TOPICS.len())
                    .then(|| trace::reach("deleted topic kept by a point"));
            }
        }
    }

    fn read_point(&self, archives: &Archives, point: &RestorePoint) -> Result<Option<Restored>, String> {
        let mut topics = BTreeMap::new();
        for topic in &point.topics {
            topics.insert(&*topic.name, archives.restored(topic.since, &topic.partitions[0])?);
        }
        let offset = point.groups.iter().flat_map(|group| &group.offsets).next();
        let link = offset.map_or((Offset(0), None), |it| (it.offset, it.metadata.parse().ok()));
        let all = Option::<Vec<_>>::from_iter(TOPICS[..3].iter().map(|name| topics.remove(name)));
        Ok(all.map(|all| Restored { topics: all.try_into().unwrap(), link }))
    }

    /// Only retention takes records from a point. A compacted log's later copies are in other branches.
    fn check_unchanged(&self, name: &str, now: Option<&Restored>) {
        let Some((Some(first), now)) = self.points.get(name).zip(now) else { return };
        for (first, now) in first.topics.iter().zip(&now.topics) {
            assert!(
                first.all.range(now.offsets.clone()).eq(&now.all),
                "{name} held {first:?}, and now holds {now:?}"
            );
        }
    }

    /// The cluster is well, and nobody writes.
    pub fn conclude(this: &Mutex<Self>, cluster: &mut Cluster, awaits_sweeps: bool) {
        let bucket = this.lock().bucket.clone();
        let topics = this.lock().topics;
        let is_whole = |cluster: &Cluster, point: &RestorePoint| {
            let ends = point.topics.iter().map(|topic| topic.partitions[0]);
            ends.filter(|it| it.end == cluster.checker.lock().committed_end(it.partition)).count() == 3
        };
        let mut looked_at = None;
        let may_have_gap = has_lost(cluster, &TOPICS) || has_lost(cluster, &[CATALOG_TOPIC]);
        let (drafts, since) = topics[3];
        cluster.run_until("the newest point is whole, and the deleted topic is gone", |cluster| {
            looked_at.replace(cluster.now() / 500) != Some(cluster.now() / 500) && {
                let archives = Archives(bucket.objects());
                let points = archives.points();
                let is_gone = archives.object_names(drafts.id, since).is_empty()
                    && archives.manifests(drafts.id, since).is_empty();
                is_gone.then(|| trace::reach("deleted topic gone from the bucket"));
                points.last().is_some_and(|(_, point)| may_have_gap || is_whole(cluster, point))
                    && (is_gone || !awaits_sweeps)
            }
        });
        let this = &mut *this.lock();
        this.look();
        if !has_lost(cluster, &[TOPICS[0], CATALOG_TOPIC]) {
            this.audit_retention();
            this.audit_orders(cluster);
        }
        if !this.relay.is_excused() && !has_lost(cluster, &[CATALOG_TOPIC]) {
            this.points
                .iter()
                .for_each(|(name, point)| point.iter().for_each(|point| this.audit_atomicity(name, point)));
        }
    }

    fn audit_retention(&self) {
        let requested = self.checker.lock().starts(self.relay.source.id).requested;
        for (&start, &end) in self.starts.range(requested.next()..) {
            let limit = self.retention_bytes.unwrap_or_else(|| panic!("nobody asked for the start {start}"));
            // Records that expire before their upload are of unknown size, and none takes more than this.
            let is_unknown =
                |&offset: &Offset| self.sizes.range(offset..).next().is_none_or(|(_, it)| it.0 > offset);
            let known: usize = self.sizes.range(start..end).map(|(_, (_, size))| size).sum();
            let kept = known + (start.0..end.0).map(Offset).filter(is_unknown).count() * 150;
            assert!(kept >= limit, "retention has kept only {kept} bytes, from offset {start} to {end}");
            trace::reach("start raised by size");
        }
    }

    /// Each point holds all that was committed below its end, or as much of it as compaction must leave.
    fn audit_orders(&self, cluster: &Cluster) {
        let committed = cluster.client.ledger(self.relay.source, |it| it.committed());
        let is_compacted = super::is_compacted(cluster, self.relay.source);
        for (name, point) in &self.points {
            let Some(Contents { offsets, all, .. }) = point.as_ref().map(|it| &it.topics[0]) else {
                continue;
            };
            let known = committed.range(..offsets.end).map(|(&offset, value)| (offset, value.clone()));
            let known = BTreeMap::from_iter(all.clone().into_iter().chain(known));
            let has_unknown = (known.len() as i64) < offsets.end.0;
            if !(is_compacted && has_unknown) {
                compare(all, &known, offsets.start, is_compacted)
                    .unwrap_or_else(|fault| panic!("{name}: {fault}"));
            }
        }
    }

    /// The group's offset names the last transaction. Both outputs hold just that one and those before it.
    fn audit_atomicity(&self, name: &str, Restored { topics: [orders, entries, balances], link }: &Restored) {
        let book = self.relay.book.lock();
        let chain = book.ancestry(*link);
        book.audit_state(&chain, &format!("entries in {name}"), &entries.committed, false);
        book.audit_state(&chain, &format!("balances in {name}"), &balances.committed, true);
        let has_lost_input = self.relay.client.ledger(self.relay.source, |it| it.has_losses());
        assert!(link.0 <= orders.offsets.end || has_lost_input, "{name}: the group is beyond its topic");
        trace::reach("restore point audited");
        let last_values =
            |records: &BTreeMap<Offset, String>| BTreeSet::from_iter(records.values().last().cloned());
        (last_values(&entries.all) != last_values(&entries.committed))
            .then(|| trace::reach("restore point with an open transaction"));
    }
}

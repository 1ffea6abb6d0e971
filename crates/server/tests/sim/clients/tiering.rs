//! Readers of tiered topics, and an operator who restores from a bucket.

use std::collections::BTreeMap;
use std::time::Duration;

use wire::batch::{Sieve, batches};
use wire::kafka::FetchRequest;
use wire::mirror::{MirrorOrder, MirrorSettings, NewMirror, PlanMirrorRequest};
use wire::peer::Order;
use wire::{LeaderEpoch, Offset, Uuid};

use super::{Client, Consumer, Route, TIMEOUT};
use crate::check::copies::Contents;
use crate::check::records;
use crate::world::{Topic, trace};

const WAIT: Duration = Duration::from_millis(500);

impl Client {
    /// One fetch, which waits for the bucket: the records, and the offset after them. `None` if it brings nothing.
    async fn read_some(
        &self,
        (topic, route): (Topic, Route),
        from: Offset,
        is_committed: bool,
    ) -> Option<(BTreeMap<Offset, String>, Offset)> {
        let mut consumer = Consumer::new(self, topic);
        consumer.position = from;
        let mut request = FetchRequest {
            isolation_level: is_committed.into(),
            ..consumer.fetch_request(Some(route.epoch), WAIT.as_millis() as i32)
        };
        request.topics[0].partitions[0].partition_max_bytes = [1, 300, 1 << 20][self.draw(0..=2) as usize];
        let response = self.connect(route.node).await?.call(&request, WAIT + TIMEOUT).await.ok()?;
        let data = response.responses.into_iter().next()?.partitions.pop()?;
        let (mut sieve, mut found, mut end) = (Sieve::new(data.aborted_transactions), BTreeMap::new(), None);
        for batch in batches(&data.records.into_bytes()) {
            let batch =
                batch.ok().filter(|it| it.has_valid_crc()).expect("a broker has served a damaged batch");
            let follows = end.map_or(batch.header.base_offset <= from, |end| batch.header.base_offset == end);
            // A read skips empty batches at its start.
            let may_skip = end.is_none() && self.may_have_empty_batches(topic);
            assert!(
                follows || may_skip || self.ledger(topic, |it| it.has_losses()),
                "a read at {from} has a hole"
            );
            if sieve.passes(&batch.header) {
                found.extend(records(&batch).into_iter().filter(|&(offset, _)| offset >= from));
            }
            end = Some(batch.header.end_offset());
        }
        let is_remote = self.checker.lock().view(topic.id, route.node).is_some_and(|view| from < view.start);
        (is_remote && end.is_some()).then(|| trace::reach("read from the bucket"));
        Some((found, end?))
    }

    fn may_have_empty_batches(&self, topic: Topic) -> bool {
        let checker = self.checker.lock();
        let topic = checker.image().topics.get(&topic.id.topic);
        topic.is_none_or(|it| it.settings.contains_key("cleanup.policy") || !it.source.mirror.is_empty())
    }

    /// All of a partition, from its leader. `None` if a read fails, or a transaction is open.
    pub async fn read_tiered(self, topic: Topic) -> Option<Contents> {
        let route = self.locate(topic, LeaderEpoch(0)).await;
        let (start, end) = (self.earliest(topic, route).await?, self.checker.lock().committed_end(topic.id));
        let mut contents = Contents { offsets: start..end, stable_end: end, ..Contents::default() };
        for (is_committed, found) in [(false, &mut contents.all), (true, &mut contents.committed)] {
            let mut from = start;
            while from < end {
                let more;
                (more, from) = self.read_some((topic, route), from, is_committed).await?;
                found.extend(more);
            }
        }
        Some(contents)
    }

    /// Reads committed records from any offset, over and over, and shows each read to `take`.
    pub async fn keep_sampling(
        self,
        topic: Topic,
        take: impl Fn(Route, Offset, BTreeMap<Offset, String>, Offset),
    ) {
        loop {
            self.pause(100..=900).await;
            let route = self.locate(topic, LeaderEpoch(0)).await;
            let Some(start) = self.earliest(topic, route).await else { continue };
            let end = self.checker.lock().committed_end(topic.id).max(start);
            let from = Offset(self.draw(start.0 as u64..=end.0 as u64) as i64);
            if let Some((found, end)) = self.read_some((topic, route), from, true).await {
                take(route, from, found, end);
            }
        }
    }

    /// As `highwater mirrors create --source-bucket`.
    pub async fn restore(self, name: &'static str, url: &str, until_ms: Option<i64>) {
        let settings =
            MirrorSettings { bucket: url.into(), is_pinned: until_ms.is_some(), ..Default::default() };
        let (until_ms, id) = (until_ms.unwrap_or(-1), Uuid(self.draw(1..=u64::MAX).into()));
        let request = PlanMirrorRequest {
            name: name.into(),
            settings: settings.clone(),
            until_ms,
            ..Default::default()
        };
        loop {
            let plan = self.call(self.any_broker(), &request, Duration::from_secs(3)).await;
            if let Some(plan) = plan.filter(|plan| !plan.error_code.is_error()) {
                let (source_cluster, point) = (plan.source_cluster, plan.point);
                let new = NewMirror { id, settings, source_cluster, point, ..NewMirror::default() };
                let outcome = self.order(Order::Mirror((name.into(), MirrorOrder::Create(new)))).await;
                return assert_eq!(outcome.message(), None);
            }
            self.back_off().await;
        }
    }
}

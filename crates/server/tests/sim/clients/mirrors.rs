//! An operator of mirrors, who takes the command line's steps, and a reader of copies.

use std::sync::Arc;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError};
use cluster::metadata::MirrorState;
use highwater_server::mirrors::{self, Report, Survey};
use parking_lot::Mutex;
use wire::batch::batches;
use wire::mirror::{MirrorOrder, MirrorSettings, NewMirror, PlanMirrorRequest};
use wire::peer::Order;
use wire::{NodeId, Offset, Uuid};

use super::{Client, Consumer, address};
use crate::check::copies::Contents;
use crate::check::records;
use crate::world::{Topic, trace};

const PATIENCE: Duration = Duration::from_secs(3);

/// Each read of a copy, by topic.
pub type Reads = Arc<Mutex<Vec<(&'static str, Contents)>>>;

impl Client {
    /// Begins with any broker, so that those with old metadata are asked too.
    fn command_line(&self) -> Cluster {
        Cluster::new(self.network.clone(), vec![address(self.any_broker())], PATIENCE)
    }

    pub async fn order_mirror(self, name: &str, order: MirrorOrder) {
        _ = self.order(Order::Mirror((name.into(), order))).await;
    }

    pub async fn create_mirror(self, name: &'static str, source: Client, is_failback: bool, rate: u64) {
        let bootstrap = source.brokers.iter().copied().map(address).collect();
        let settings = MirrorSettings { bootstrap, rate, ..MirrorSettings::default() };
        let request = PlanMirrorRequest {
            name: name.into(),
            settings: settings.clone(),
            is_failback,
            ..Default::default()
        };
        let id = Uuid(self.draw(1..=u64::MAX).into());
        loop {
            let plan = self.call(self.any_broker(), &request, PATIENCE).await;
            match plan {
                // A broker with old metadata can see a conflict where there is none.
                Some(plan) if !plan.error_code.is_error() && plan.conflicts.is_empty() => {
                    let (source_cluster, failbacks) = (plan.source_cluster, plan.failbacks);
                    trace::note(format_args!("creating mirror {name}, with {failbacks:?}"));
                    let new = NewMirror {
                        id,
                        settings: settings.clone(),
                        source_cluster,
                        failbacks,
                        ..NewMirror::default()
                    };
                    let outcome = self.order(Order::Mirror((name.into(), MirrorOrder::Create(new)))).await;
                    return assert_eq!(outcome.message(), None);
                }
                Some(plan) => trace::note(format_args!(
                    "no plan for {name}: {} {:?}",
                    plan.error_message, plan.conflicts
                )),
                None => {}
            }
            self.back_off().await;
        }
    }

    /// Repeats `highwater mirrors promote` until the mirror has ended.
    pub async fn promote(self, name: &'static str, is_forced: bool) {
        while self.checker.lock().image().mirrors[name].state != MirrorState::Promoted {
            let cluster = self.command_line();
            let prepared = match is_forced {
                true => mirrors::prepare_forced(&cluster, name, None).await,
                false => {
                    mirrors::prepare_whole(&cluster, name, None, Duration::from_millis(200), |_| ()).await
                }
            };
            match prepared {
                Ok(prepared) => _ = self.order(prepared.order).await,
                Err(ClusterError::Refused(error)) => {
                    trace::note(format_args!("{name} is not promoted: {}", error.message))
                }
                Err(_) => {}
            }
            self.back_off().await;
        }
    }

    pub async fn describe_mirror(self, name: &'static str) -> Option<Report> {
        Survey::take(&self.command_line(), name, None, false).await.ok().map(|survey| Report::of(&survey))
    }

    /// One fetch at each isolation level. `None` if either fails.
    async fn read_both_ways(&self, topic: Topic, node: NodeId, from: Offset) -> Option<Contents> {
        let committed = self.read_committed(topic, node, from).await?;
        let mut consumer = Consumer::new(self, topic);
        consumer.position = from;
        let request = consumer.fetch_request(None, 0);
        let data = self.call(node, &request, Duration::ZERO).await?.responses.pop()?.partitions.pop()?;
        (!data.error_code.is_error()).then_some(())?;
        let mut contents = Contents {
            offsets: from..from,
            committed: committed.records,
            stable_end: committed.end,
            ..Contents::default()
        };
        for batch in batches(&data.records.into_bytes()) {
            let batch =
                batch.ok().filter(|it| it.has_valid_crc()).expect("a broker has served a damaged batch");
            if !batch.header.is_control {
                contents.all.extend(records(&batch).into_iter().filter(|&(offset, _)| offset >= from));
            }
            contents.offsets.end = batch.header.end_offset();
        }
        Some(contents)
    }

    /// All that a replica holds. `None` if a read fails, or a transaction is open.
    pub async fn read_whole(self, topic: Topic, node: NodeId) -> Option<Contents> {
        let view = self.checker.lock().view(topic.id, node).cloned()?;
        let mut whole =
            Contents { offsets: view.start..view.start, stable_end: view.start, ..Contents::default() };
        while whole.stable_end < view.high_watermark {
            let more = self.read_both_ways(topic, node, whole.stable_end).await?;
            (more.stable_end > whole.stable_end && more.offsets.end >= more.stable_end).then_some(())?;
            whole.all.extend(more.all);
            whole.committed.extend(more.committed);
            (whole.offsets.end, whole.stable_end) = (more.stable_end, more.stable_end);
        }
        Some(whole)
    }

    /// Reads a copy for ever, from one replica after another.
    pub async fn watch_copy(self, name: &'static str, reads: Reads) {
        let mut from = Offset(0);
        loop {
            self.pause(100..=1200).await;
            let node = self.any_broker();
            let found = {
                let checker = self.checker.lock();
                let id = checker.image().partition_named(name, 0).ok().map(|(id, _)| id);
                // Until a replica has heard of a failback and has cut its log, it shows what it held before.
                let view = id
                    .and_then(|id| checker.view(id, node))
                    .filter(|it| it.state.lineage.is_copy() && !it.has_void());
                id.zip(view.map(|view| view.start))
            };
            let Some((id, start)) = found else { continue };
            if let Some(read) = self.read_both_ways(Topic { name, id }, node, from.max(start)).await {
                (!read.committed.is_empty()).then(|| trace::reach("read from a copy"));
                from = read.stable_end.min(read.offsets.end);
                reads.lock().push((name, read));
            }
            if self.draw(0..=15) == 0 {
                from = Offset(0);
            }
        }
    }
}

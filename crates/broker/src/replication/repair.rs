//! Finds damage in the logs, and mends it with another replica's copy.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cluster::metadata::Event;
use log::{CopyError, RewriteError};
use tokio::time::sleep;
use wire::peer::{Compaction, ReadCopyRequest, ReadCopyResponse};
use wire::{NodeId, Offset, batch, platform};

use super::Replicas;
use super::replica::{Replica, Role, State};

/// The scrub reads 4 MiB a second, and holds a partition's lock for one step at a time.
const STEP_BYTES: usize = 256 << 10;
const STEP_INTERVAL: Duration = Duration::from_micros(62_500);
const REST_BETWEEN_PASSES: Duration = Duration::from_secs(20);
/// With thousands of logs, opening them costs more than reading them.
const REST_PER_LOG: Duration = Duration::from_millis(100);
const COPY_BYTES: usize = 1 << 20;
const RETRY: Duration = Duration::from_secs(1);

impl Replica {
    /// Checks one step of the log, and returns where the next begins.
    pub(super) async fn verify(self: &Arc<Self>, state: &mut State, from: Offset) -> Option<Offset> {
        if matches!(state.role, Role::Closed) || state.log.dir().is_failed() || from >= state.log.end() {
            return None;
        }
        let known = state.log.damage();
        let next = state.log.verify(from.max(state.log.start()), STEP_BYTES).await;
        if let Some(damage) = state.log.damage().filter(|it| Some(it) != known.as_ref()) {
            tracing::error!(
                "{}: the log is damaged at offset {}; asking the other replicas",
                self.name,
                damage.start
            );
            let text = format!("found damage at offset {}", damage.start);
            self.shared.outbox.note(self.event(Event::REPAIR, &text));
        }
        if state.log.damage().is_some() {
            self.shared.damaged.post(self.id);
        }
        next.map_err(|error| self.disk_failed(state, &error)).ok()
    }

    /// Batches for a replica that is mending its own. It checks them itself.
    pub async fn read_copy(&self, from: Offset) -> ReadCopyResponse {
        let state = &mut *self.state.lock().await;
        if state.check(None).is_err() || from < state.log.start() {
            return ReadCopyResponse::default();
        }
        let records = state.log.copy_from(from, COPY_BYTES).await.unwrap_or_default();
        ReadCopyResponse { records, compaction: state.log.compaction() }
    }

    /// Says whether the damage has shrunk.
    async fn mend(self: &Arc<Self>, copy: Bytes, from: Offset, source: NodeId) -> bool {
        let state = &mut *self.state.lock().await;
        let Some(damage) = state.log.damage_above(from).filter(|_| !matches!(state.role, Role::Closed))
        else {
            return false;
        };
        // The other log may have forked from this one. Where the epochs agree, it has not.
        let same_history = batch::batches(&copy)
            .map_while(Result::ok)
            .take_while(|it| state.log.epoch_at(it.header.base_offset) == Some(it.header.leader_epoch));
        let size: usize = same_history.map(|it| it.header.size).sum();
        if let Err(CopyError::Io(error)) = state.log.repair(copy.slice(..size)).await {
            self.disk_failed(state, &error);
        }
        let has_shrunk = state.log.damage_above(from).as_ref() != Some(&damage);
        if has_shrunk {
            self.tell(
                Event::REPAIR,
                &format!("repaired the log at offset {} from broker {source}", damage.start),
            );
        }
        has_shrunk
    }
}

impl Replicas {
    pub(super) async fn scrub(&self) -> ! {
        // A node that restarts more often than a pass takes must not always begin at the same place.
        let mut random = [0; 4];
        self.shared.platform.host.fill_random(&mut random);
        loop {
            let mut replicas = self.all();
            let turn = (u32::from_ne_bytes(random) as usize).checked_rem(replicas.len()).unwrap_or(0);
            replicas.rotate_left(turn);
            let (rest, mut unpaid) = (REST_BETWEEN_PASSES.max(REST_PER_LOG * replicas.len() as u32), 0);
            for replica in replicas {
                let (mut from, end) = (Offset(0), replica.state.lock().await.log.end());
                while from < end {
                    let (next, size) = {
                        let state = &mut *replica.state.lock().await;
                        (replica.verify(state, from).await, state.log.size())
                    };
                    from = next.unwrap_or(end);
                    // Small logs share a step, since waking up costs more than checking one.
                    unpaid += (size as usize).min(STEP_BYTES);
                    if unpaid >= STEP_BYTES {
                        unpaid -= STEP_BYTES;
                        sleep(STEP_INTERVAL).await;
                    }
                }
            }
            sleep(rest).await;
        }
    }

    pub(super) async fn repair(&self) -> ! {
        let damaged = &self.shared.damaged;
        loop {
            damaged.filled().await;
            let began_at = platform::now();
            for replica in damaged.take().into_iter().filter_map(|id| self.get(id)) {
                let mut from = Offset(0);
                while let Some(next) = self.repair_some(&replica, from).await {
                    from = next;
                }
                let state = &mut *replica.state.lock().await;
                let (damage, uncommitted) =
                    (state.log.damage(), state.log.damage_above(state.high_watermark));
                if let Role::Leader(leadership) = &mut state.role {
                    leadership.rules.is_unfit = uncommitted.is_some();
                    replica.settle(state, platform::now());
                }
                if damage.is_some() {
                    damaged.post(replica.id);
                }
            }
            // A repair that cannot finish may have copied most of a segment.
            sleep(((platform::now() - began_at) * 4).clamp(RETRY, RETRY * 15)).await;
        }
    }

    /// Tries the first damage above `above`, and returns where to look next.
    async fn repair_some(&self, replica: &Arc<Replica>, above: Offset) -> Option<Offset> {
        let (damage, from, sources) = {
            let State { log, partition, .. } = &*replica.state.lock().await;
            let damage = log.damage_above(above).filter(|_| !log.dir().is_failed())?;
            let from = damage.start.max(log.start());
            (damage, from, partition.replicas_where(|&id| id != self.shared.config.node_id))
        };
        for &source in &sources {
            let Some((copy, peer)) = self.read_copy(source, replica, from).await else { continue };
            if !replica.state.lock().await.log.can_repair_in_place(from, peer) {
                // A splice begins with the log's first damage, so it would fail as that has.
                let outcome =
                    if above == Offset(0) { self.splice(replica, &sources).await } else { Ok(false) };
                return Some(if replica.end_rewrite("a repair", outcome).await { above } else { damage.end });
            }
            if replica.mend(copy, from, source).await {
                return Some(above);
            }
        }
        Some(damage.end)
    }

    /// Writes the first damaged segment anew, and says whether the other replicas had all that it lacked.
    async fn splice(&self, replica: &Arc<Replica>, sources: &[NodeId]) -> Result<bool, RewriteError> {
        let Some(mut splice) = replica.state.lock().await.log.begin_splice().await? else { return Ok(false) };
        'gaps: while let Some(from) = splice.wanted().await? {
            for &source in sources {
                if let Some((copy, peer)) = self.read_copy(source, replica, from).await
                    && splice.take(&copy, peer).await?
                {
                    continue 'gaps;
                }
            }
            splice.abandon().await?;
            return Ok(false);
        }
        replica.install(splice.finish().await?).await?;
        replica.tell(Event::REPAIR, "repaired the log by writing a segment anew");
        Ok(true)
    }

    async fn read_copy(
        &self,
        source: NodeId,
        replica: &Replica,
        from: Offset,
    ) -> Option<(Bytes, Compaction)> {
        let (request, limit) =
            (ReadCopyRequest { partition: replica.id, from }, self.shared.config.session_timeout * 2);
        let response = self.connect(source).await.ok()?.call(&request, limit).await.ok()?;
        Some((response.records.into_bytes(), response.compaction)).filter(|(copy, _)| !copy.is_empty())
    }
}

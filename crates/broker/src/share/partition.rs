//! One group's work on one partition, at the partition's leader.
//!
//! Every change takes effect in memory at once, and `keeper` then stores the whole state. Nothing is ever rolled back.
//! Instead, nobody hears of a change before it is stored: an acknowledgement's answer and a delivery both wait for a
//! [`Receipt`]. A deposed leader can store nothing, so it cannot deliver what its successor has seen accepted.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use cluster::client::Loan;
use cluster::config::SharePolicy;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use wire::kafka::AcquiredRecords;
use wire::peer::CoordinatorPosition;
use wire::{ApiError, ErrorCode, LeaderEpoch, Offset, PartitionId, platform};

use super::deliveries::{Acknowledgement, Deliveries, MemberId, Room, not_held};
use super::host::Host;
use super::read::{Found, Reader};
use crate::replication::{Inbox, Replica, Snapshot, Watchers};

const FIRST_BYTES_PER_OFFSET: usize = 1024;
const MAX_PAGE_BYTES: usize = 8 << 20;

/// Hears once every change so far has been stored. It fails if the state is dropped first.
pub type Receipt = oneshot::Receiver<()>;

pub(super) struct SharePartition {
    pub host: Arc<Host>,
    pub group: Arc<str>,
    pub id: PartitionId,
    pub state: Mutex<State>,
    /// Tells the keeper to look at the state.
    pub changed: watch::Sender<()>,
    /// Fetches take turns, or they would all read the same page. The value is the last page's bytes for each offset.
    turn: tokio::sync::Mutex<usize>,
}

#[derive(Default)]
pub(super) struct State {
    pub loaded: Option<Loaded>,
    /// A fetch is waiting for the state to be loaded.
    pub is_wanted: bool,
    pub attachments: usize,
    pub fetches: Watchers,
    /// Counts the responses that have reserved records.
    pub servings: u64,
}

pub(super) struct Loaded {
    pub epoch: LeaderEpoch,
    pub token: CoordinatorPosition,
    pub deliveries: Deliveries,
    /// Why dead letters cannot be written, or empty.
    pub problem: String,
    /// The state has changed since the last store began.
    pub is_dirty: bool,
    pub receipts: Vec<oneshot::Sender<()>>,
}

impl Loaded {
    pub fn receipt(&mut self) -> Receipt {
        let (stored, receipt) = oneshot::channel();
        self.receipts.push(stored);
        self.is_dirty = true;
        receipt
    }
}

impl SharePartition {
    pub fn new(host: Arc<Host>, group: Arc<str>, id: PartitionId) -> Self {
        let (state, changed) = (Mutex::default(), watch::Sender::new(()));
        Self { host, group, id, state, changed, turn: FIRST_BYTES_PER_OFFSET.into() }
    }

    /// Fails unless this broker leads. Drops a state from another leadership.
    pub fn leader(&self, inbox: Option<&Arc<Inbox>>) -> Result<(Arc<Replica>, Snapshot), ErrorCode> {
        let replica = self.host.parts.replicas.get(self.id).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        let both = replica.and_then(|replica| {
            inbox.inspect(|inbox| replica.watch(inbox));
            let own = replica.snapshot();
            own.check_leader(None).map(|()| (replica, own))
        });
        let epoch = both.as_ref().ok().map(|(_, own)| own.partition.leader_epoch);
        let state = &mut *self.state.lock();
        if state.loaded.take_if(|loaded| epoch.is_none_or(|epoch| epoch > loaded.epoch)).is_some() {
            state.fetches.wake(self.id);
            self.changed.send_replace(());
        }
        both
    }

    /// Changes the loaded state, if there is one. With a `token`, it must be the state of that claim.
    pub fn update<T>(
        &self,
        token: Option<CoordinatorPosition>,
        policy: &SharePolicy,
        change: impl FnOnce(&mut Loaded) -> T,
    ) -> Option<T> {
        let State { loaded, fetches, .. } = &mut *self.state.lock();
        let loaded = loaded.as_mut().filter(|loaded| token.is_none_or(|token| token == loaded.token))?;
        let wanted = loaded.deliveries.wanted(policy);
        let outcome = change(loaded);
        if loaded.deliveries.wanted(policy) != wanted {
            fetches.wake(self.id);
        }
        self.changed.send_replace(());
        Some(outcome)
    }
}

/// A member's use of a share partition. Dropping it releases the member's records.
pub struct Attachment {
    pub(super) partition: Arc<SharePartition>,
    pub(super) member: MemberId,
    /// `State::servings` after this member's last, or 0.
    pub(super) last_serving: AtomicU64,
}

/// What a response has room for.
pub struct Order<'a> {
    pub policy: &'a SharePolicy,
    pub room: Room,
    pub max_bytes: usize,
    /// After `Attempt::Nothing`, this inbox hears when another attempt is worth it.
    pub inbox: &'a Arc<Inbox>,
}

pub enum Attempt {
    Reserved(Box<Delivery>),
    /// The attempt has only passed over offsets, or read keys. Try again.
    Progress,
    /// There are records for another response.
    NoRoom,
    Nothing,
    /// Try again after this, which waits for the bucket or for memory.
    Wait(BoxFuture<'static, Result<(), ErrorCode>>),
}

/// Records that are reserved for a response. They become available again if this is dropped.
pub struct Delivery {
    partition: Arc<SharePartition>,
    token: CoordinatorPosition,
    reserved: Vec<AcquiredRecords>,
    pub batches: Bytes,
    pub is_alone: bool,
    pub receipt: Receipt,
    pub loan: Option<Loan>,
}

/// Where an attempt should read.
struct Plan {
    epoch: LeaderEpoch,
    token: CoordinatorPosition,
    from: Offset,
    keys_from: Option<Offset>,
}

impl Attachment {
    /// Makes sure that the state in memory is still the stored one, which an operator may have reset.
    pub fn verify(&self, policy: &SharePolicy) {
        self.partition.update(None, policy, |loaded| loaded.is_dirty = true);
    }

    fn plan(&self, own: &Snapshot, order: &Order) -> Option<Plan> {
        let state = &mut *self.partition.state.lock();
        state.fetches.add(order.inbox);
        let Some(Loaded { epoch, token, deliveries, is_dirty, .. }) = &mut state.loaded else {
            state.is_wanted = true;
            self.partition.changed.send_replace(());
            return None;
        };
        if deliveries.forget_below(own.start().unwrap_or_default()) {
            *is_dirty = true;
            self.partition.changed.send_replace(());
        }
        let from = deliveries.wanted(order.policy)?;
        Some(Plan { epoch: *epoch, token: *token, from, keys_from: deliveries.keys_from(order.policy) })
    }

    fn reader<'a>(&'a self, replica: &'a Arc<Replica>, plan: &Plan, order: &'a Order) -> Reader<'a> {
        let reads_committed = order.policy.reads_committed;
        Reader { host: &self.partition.host, replica, epoch: plan.epoch, reads_committed, inbox: order.inbox }
    }

    /// About how many bytes of records are waiting.
    pub async fn available_bytes(&self, order: &Order<'_>) -> Result<usize, ErrorCode> {
        let (replica, own) = self.partition.leader(Some(order.inbox))?;
        let Some(plan) = self.plan(&own, order) else { return Ok(0) };
        let read = self.reader(&replica, &plan, order).find(plan.from, i32::MAX as usize).await?;
        let has_more = read.is_partial || read.archive.is_some();
        Ok(if has_more {
            i32::MAX as usize
        } else {
            read.records.map_or(0, |records| records.slice.range.length)
        })
    }

    /// Whether the other members cannot all have had a turn since this one's last. Never true of a member that is alone.
    fn was_served_lately(&self) -> bool {
        let (state, last) = (self.partition.state.lock(), self.last_serving.load(Ordering::Relaxed));
        last > 0 && state.servings - last + 1 < state.attachments as u64
    }

    fn note_serving(&self) {
        let mut state = self.partition.state.lock();
        state.servings += 1;
        self.last_serving.store(state.servings, Ordering::Relaxed);
    }

    pub async fn acquire(&self, order: &Order<'_>) -> Result<Attempt, ErrorCode> {
        let (partition, policy) = (&self.partition, order.policy);
        // New records wake all waiting fetches, in an order that repeats. One member would otherwise get every record.
        if self.was_served_lately() {
            tokio::task::yield_now().await;
        }
        let mut bytes_per_offset = partition.turn.lock().await;
        let (replica, own) = partition.leader(Some(order.inbox))?;
        let Some(plan) = self.plan(&own, order) else { return Ok(Attempt::Nothing) };

        // A little more than the estimate, since a read ends with a whole batch.
        let estimate = order.room.records.min(policy.max_locks) as usize * *bytes_per_offset;
        let bytes = (estimate + estimate / 8).min(order.max_bytes).min(MAX_PAGE_BYTES);
        let limit = (!order.room.is_response_empty).then_some(order.max_bytes);
        let (batches, loan) = match self.reader(&replica, &plan, order).read(plan.from, bytes, limit).await {
            Ok(Found::Batches(batches, loan)) => (batches, loan),
            Ok(Found::Nothing) => return Ok(Attempt::Nothing),
            Ok(Found::NoRoom) => return Ok(Attempt::NoRoom),
            Ok(Found::Wait(wait)) => return Ok(Attempt::Wait(wait)),
            // Retention or an election has overtaken the plan.
            Err(ErrorCode::OFFSET_OUT_OF_RANGE | ErrorCode::FENCED_LEADER_EPOCH) => {
                return Ok(Attempt::Progress);
            }
            Err(code) => return Err(code),
        };
        let page = batches.into_page(plan.keys_from, &partition.host.parts.decompression).await;
        *bytes_per_offset = page.bytes_per_offset().unwrap_or(*bytes_per_offset);

        let reserved = partition.update(Some(plan.token), policy, |loaded| {
            loaded.deliveries.take_in(&page, policy);
            let reservation = loaded.deliveries.reserve(&page, &self.member, &order.room, policy);
            // Offsets that were only passed over are stored too, or they would count as lag.
            (reservation, loaded.receipt())
        });
        let Some((reservation, receipt)) =
            reserved.filter(|(reservation, _)| !reservation.records.is_empty())
        else {
            return Ok(if order.room.is_response_empty { Attempt::Progress } else { Attempt::NoRoom });
        };
        self.note_serving();
        let batches = page.batches_for(&reservation.records);
        replica.traffic.read(batches.len());
        Ok(Attempt::Reserved(Box::new(Delivery {
            partition: partition.clone(),
            token: plan.token,
            reserved: reservation.records,
            batches,
            is_alone: reservation.is_alone,
            receipt,
            loan,
        })))
    }

    pub fn acknowledge(
        &self,
        acknowledgements: &[(Range<Offset>, Acknowledgement)],
        policy: &SharePolicy,
    ) -> Result<Receipt, ApiError> {
        self.partition
            .leader(None)
            .map_err(|code| code.because("this broker does not lead the partition"))?;
        let outcome = self.partition.update(None, policy, |loaded| {
            loaded.deliveries.acknowledge(&self.member, acknowledgements, policy, platform::now())?;
            Ok(loaded.receipt())
        });
        outcome.unwrap_or_else(|| {
            Err(not_held(acknowledgements.first().map(|(offsets, _)| offsets.start).unwrap_or_default()))
        })
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let Self { partition, member, .. } = self;
        let policy = &partition.host.policy(&partition.group);
        partition.update(None, policy, |loaded| {
            loaded.is_dirty |= loaded.deliveries.release_all(member, policy, platform::now());
        });
        partition.state.lock().attachments -= 1;
        partition.changed.send_replace(());
    }
}

impl Delivery {
    pub fn record_count(&self) -> i64 {
        self.reserved.iter().map(|records| records.last_offset.next() - records.first_offset).sum()
    }

    /// Starts the locks. Call it once the receipt has come, just before the response leaves. `None` if the state has
    /// been dropped since.
    pub fn confirm(&mut self, policy: &SharePolicy) -> Option<Vec<AcquiredRecords>> {
        let records = std::mem::take(&mut self.reserved);
        let deliver = |loaded: &mut Loaded| loaded.deliveries.deliver(&records, policy, platform::now());
        self.partition.update(Some(self.token), policy, deliver).map(|()| records)
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if !self.reserved.is_empty() {
            self.partition.update(
                Some(self.token),
                &self.partition.host.policy(&self.partition.group),
                |loaded| {
                    loaded.deliveries.unreserve(&self.reserved);
                    loaded.is_dirty = true;
                },
            );
        }
    }
}

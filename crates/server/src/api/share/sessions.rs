//! Share sessions. A member has one on each broker from which it fetches, and its locks there end with that session.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use broker::replication::Inbox;
use broker::share::{Attachment, MemberId};
use cluster::config::SharePolicy;
use cluster::security::{Guard, Operation};
use parking_lot::Mutex;
use wire::{ApiError, ErrorCode, PartitionId, TopicId};

use crate::api::Broker;
use crate::api::broker::SPARE_PARTITIONS;

pub const OPEN: i32 = 0;
pub const CLOSE: i32 = -1;
const MAX_ID_BYTES: usize = 1024;

/// The group id and the member id.
pub type Ids = (Arc<str>, MemberId);

pub struct ShareSessions {
    limit: usize,
    open: Mutex<BTreeMap<Ids, Arc<Session>>>,
}

pub struct Session {
    pub ids: Ids,
    pub inbox: Arc<Inbox>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The epoch of the last request.
    epoch: i32,
    wanted: BTreeSet<PartitionId>,
    /// The wanted partitions that may have records. The inbox hears of the others.
    due: BTreeSet<PartitionId>,
    /// The partition that last gave records. The next fetch begins after it, so that none is starved.
    last_served: PartitionId,
    /// These outlast `wanted`, because a member may still acknowledge what it has.
    attached: BTreeMap<PartitionId, Arc<Attachment>>,
    policy: Option<SharePolicy>,
    /// A later session has the locks, so a fetch that is still waiting here must take and release none.
    is_replaced: bool,
}

/// Closes a session when the connection that opened it does.
pub struct OpenedSession {
    sessions: Arc<ShareSessions>,
    session: Weak<Session>,
}

impl OpenedSession {
    pub fn is_open(&self) -> bool {
        self.session.strong_count() > 0
    }
}

impl Drop for OpenedSession {
    fn drop(&mut self) {
        self.session.upgrade().inspect(|session| self.sessions.close(session));
    }
}

pub fn ids(group: Option<String>, member: Option<String>) -> Result<Ids, ApiError> {
    let checked = |id: Option<String>| id.filter(|id| (1..=MAX_ID_BYTES).contains(&id.len())).map(Arc::from);
    let why = format!("the group id and the member id must each have 1 to {MAX_ID_BYTES} bytes");
    checked(group).zip(checked(member)).ok_or(ErrorCode::INVALID_REQUEST.because(why))
}

impl ShareSessions {
    pub fn new(limit: usize) -> Self {
        Self { limit, open: Mutex::default() }
    }

    /// The new session replaces the member's former one, and keeps its locks.
    pub fn open(self: &Arc<Self>, ids: Ids) -> Result<(Arc<Session>, OpenedSession), ApiError> {
        let mut open = self.open.lock();
        if open.len() >= self.limit && !open.contains_key(&ids) {
            return Err(ErrorCode::SHARE_SESSION_LIMIT_REACHED
                .because("the broker has reached group.share.max.share.sessions"));
        }
        let attached = open.get(&ids).map(|former| {
            let replaced = State { is_replaced: true, ..State::default() };
            std::mem::replace(&mut *former.state.lock(), replaced).attached
        });
        let state = Mutex::new(State { attached: attached.unwrap_or_default(), ..State::default() });
        let session = Arc::new(Session { ids: ids.clone(), inbox: Arc::default(), state });
        let opened = OpenedSession { sessions: self.clone(), session: Arc::downgrade(&session) };
        open.insert(ids, session.clone());
        Ok((session, opened))
    }

    /// The session for a request that does not open one.
    pub fn resume(&self, ids: &Ids, epoch: i32) -> Result<Arc<Session>, ApiError> {
        let session = self.open.lock().get(ids).cloned();
        let session =
            session.ok_or_else(|| ErrorCode::SHARE_SESSION_NOT_FOUND.because("open a new share session"))?;
        let last = &mut session.state.lock().epoch;
        let expected = last.checked_add(1).unwrap_or(1);
        if epoch != expected && epoch != CLOSE {
            return Err(ErrorCode::INVALID_SHARE_SESSION_EPOCH
                .because(format!("the session's next epoch is {expected}")));
        }
        *last = expected;
        Ok(session.clone())
    }

    /// The member's records are released once no request uses the session any more.
    pub fn close(&self, session: &Arc<Session>) {
        let mut open = self.open.lock();
        if open.get(&session.ids).is_some_and(|current| Arc::ptr_eq(current, session)) {
            open.remove(&session.ids);
        }
    }
}

impl Session {
    /// Takes a request's changes to the partitions that the member fetches.
    pub fn change(
        &self,
        broker: &Broker,
        policy: &SharePolicy,
        added: impl Iterator<Item = PartitionId>,
        forgotten: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ApiError> {
        let (state, limit) =
            (&mut *self.state.lock(), broker.replicas.image().partitions.len() + SPARE_PARTITIONS);
        for id in added {
            if state.wanted.len() >= limit && !state.wanted.contains(&id) {
                return Err(ErrorCode::INVALID_REQUEST
                    .because("the session names far more partitions than the cluster has"));
            }
            if state.wanted.insert(id) {
                state.due.insert(id);
                state.attached.get(&id).inspect(|attachment| attachment.verify(policy));
            }
        }
        for id in forgotten {
            state.wanted.remove(&id);
            state.due.remove(&id);
        }
        if state.policy.as_ref() != Some(policy) {
            (state.policy, state.due) = (Some(policy.clone()), state.wanted.clone());
        }
        Ok(())
    }

    /// The partitions that may have records, in the order in which to try them. They stay due until `rest`.
    pub fn due(&self) -> Vec<PartitionId> {
        let State { wanted, due, last_served, .. } = &mut *self.state.lock();
        due.extend(self.inbox.take().intersection(wanted));
        let mut order = Vec::from_iter(due.iter().copied());
        let served = order.partition_point(|id| id <= last_served);
        order.rotate_left(served);
        order
    }

    pub fn rest(&self, id: PartitionId) {
        self.state.lock().due.remove(&id);
    }

    /// The topics that the member wants, and has been allowed to read.
    pub fn topics(&self) -> BTreeSet<TopicId> {
        let State { wanted, attached, .. } = &*self.state.lock();
        wanted.iter().filter(|id| attached.contains_key(id)).map(|id| id.topic).collect()
    }

    pub fn note_served(&self, id: PartitionId) {
        self.state.lock().last_served = id;
    }

    /// Fails unless the member may read the partition, and this broker leads it.
    pub fn attachment(
        &self,
        broker: &Broker,
        guard: Option<&Guard>,
        policy: &SharePolicy,
        id: PartitionId,
    ) -> Result<Arc<Attachment>, ErrorCode> {
        guard.map_or(Ok(()), |guard| guard.check_topic(Operation::Read, "", id.topic))?;
        let (image, State { attached, is_replaced, .. }) = (broker.replicas.image(), &mut *self.state.lock());
        if *is_replaced {
            return Err(ErrorCode::SHARE_SESSION_NOT_FOUND);
        }
        if let Err(code) = image.find_topic("", id.topic).and_then(|_| broker.replica(&image, id)) {
            attached.remove(&id);
            return Err(code);
        }
        if let Some(attachment) = attached.get(&id) {
            return Ok(attachment.clone());
        }
        let (group, member) = &self.ids;
        let new = Arc::new(broker.shares.attach(group, id, member.clone())?);
        new.verify(policy);
        Ok(attached.entry(id).or_insert(new).clone())
    }
}

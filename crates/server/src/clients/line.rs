//! What one connection has done since the registry last looked.

use std::collections::BTreeMap;
use std::mem::take;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;
use wire::access::{MAX_NAME_BYTES, QuotaKind};
use wire::clients::{ClientFilter, ClientRates};
use wire::{ErrorCode, TopicId};

use super::Totals;
use super::accounts::{Accounts, MAX_TOPICS_OF_CLIENT};

/// Between two looks, a connection tells this many of its earlier client ids apart.
const MAX_EARLIER_IDS: usize = 4;
const MAX_SOFTWARE_BYTES: usize = 64;

pub struct Line {
    pub(super) listener: Arc<str>,
    address: IpAddr,
    /// Only the registry ever contends for this lock.
    tally: Mutex<Tally>,
    dismissal: Notify,
}

#[derive(Default)]
struct Tally {
    /// `None` until the connection has logged in and made a request.
    user: Option<String>,
    is_node: bool,
    software: Software,
    current: Activity,
    /// What was done under earlier client ids.
    earlier: Vec<Activity>,
    requests: BTreeMap<&'static str, u64>,
    errors: BTreeMap<(&'static str, i16), u64>,
    /// The part of the latest pause that is not counted yet.
    pause: Option<(QuotaKind, Range<Instant>)>,
    throttled_seconds: BTreeMap<QuotaKind, f64>,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Software {
    pub name: String,
    pub version: String,
}

/// What a connection has done under one client id.
#[derive(Default)]
pub(super) struct Activity {
    /// `None` stands for several.
    pub client_id: Option<String>,
    /// Counts, which become rates only in a report.
    pub counts: ClientRates,
    pub acks: Option<i16>,
    pub last_error: Option<ErrorCode>,
    /// Bytes of records, by topic.
    pub written: BTreeMap<TopicId, usize>,
    pub read: BTreeMap<TopicId, usize>,
}

impl Activity {
    /// Leaves the client id behind.
    fn take(&mut self) -> Self {
        let next = Self { client_id: self.client_id.clone(), ..Self::default() };
        std::mem::replace(self, next)
    }

    fn is_empty(&self) -> bool {
        self.counts == ClientRates::default()
    }
}

fn count_bytes(by_topic: &mut BTreeMap<TopicId, usize>, topic: TopicId, bytes: usize) {
    if by_topic.len() < MAX_TOPICS_OF_CLIENT || by_topic.contains_key(&topic) {
        *by_topic.entry(topic).or_default() += bytes;
    }
}

fn cut(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].into()
}

impl Line {
    pub(super) fn new(listener: Arc<str>, address: IpAddr) -> Self {
        let mut tally = Tally::default();
        tally.current.counts.new_connections = 1.0;
        Self { listener, address, tally: Mutex::new(tally), dismissal: Notify::new() }
    }

    /// `user` is `None` before the login. What the login takes then counts for the user who logs in.
    pub fn identify(&self, user: Option<&str>, client_id: &str) {
        let (tally, client_id) = (&mut *self.tally.lock(), Some(cut(client_id, MAX_NAME_BYTES)));
        if tally.user.is_some() && tally.current.client_id != client_id && !tally.current.is_empty() {
            let ended = take(&mut tally.current);
            match tally.earlier.get_mut(MAX_EARLIER_IDS) {
                None => tally.earlier.push(ended),
                Some(rest) => {
                    rest.client_id = None;
                    rest.counts += ended.counts;
                    (ended.written.into_iter())
                        .for_each(|(id, bytes)| count_bytes(&mut rest.written, id, bytes));
                    (ended.read.into_iter()).for_each(|(id, bytes)| count_bytes(&mut rest.read, id, bytes));
                }
            }
        }
        tally.user = user.map(|user| cut(user, MAX_NAME_BYTES));
        tally.current.client_id = client_id;
    }

    /// Another node's connection is neither listed nor dismissed.
    pub fn mark_as_node(&self) {
        *self.tally.lock() = Tally { is_node: true, ..Tally::default() };
    }

    pub fn runs(&self, name: &str, version: &str) {
        self.tally.lock().software =
            Software { name: cut(name, MAX_SOFTWARE_BYTES), version: cut(version, MAX_SOFTWARE_BYTES) };
    }

    pub fn requested(&self, request: &'static str, bytes: usize) {
        let tally = &mut *self.tally.lock();
        tally.current.counts.requests += 1.0;
        tally.current.counts.bytes_in += bytes as f64;
        *tally.requests.entry(request).or_default() += 1;
    }

    pub fn answered(&self, request: &'static str, bytes: usize, error: ErrorCode) {
        let tally = &mut *self.tally.lock();
        tally.current.counts.bytes_out += bytes as f64;
        if error.is_error() {
            tally.current.counts.errors += 1.0;
            tally.current.last_error = Some(error);
            *tally.errors.entry((request, error.0)).or_default() += 1;
        }
    }

    pub fn produced(&self, topic: TopicId, acks: i16, batches: usize, bytes: usize) {
        let current = &mut self.tally.lock().current;
        current.acks = Some(acks);
        current.counts.batches += batches as f64;
        current.counts.batch_bytes += bytes as f64;
        count_bytes(&mut current.written, topic, bytes);
    }

    /// `watched` has the topics of the whole fetch session, so that a consumer of a quiet topic is seen. It is read
    /// only once between two looks.
    pub fn fetched(
        &self,
        watched: impl Iterator<Item = TopicId>,
        sent: impl Iterator<Item = (TopicId, usize)>,
    ) {
        let read = &mut self.tally.lock().current.read;
        if read.is_empty() {
            watched.for_each(|topic| count_bytes(read, topic, 0));
        }
        sent.filter(|(_, bytes)| *bytes > 0).for_each(|(topic, bytes)| count_bytes(read, topic, bytes));
    }

    /// A pause is counted as it passes, so a long pause shows for as long as it lasts.
    pub fn paused(&self, quota: QuotaKind, pause: Range<Instant>) {
        let tally = &mut *self.tally.lock();
        tally.count_pause(pause.start);
        tally.pause = Some((quota, pause));
    }

    /// Returns when an operator has disconnected the client.
    pub async fn dismissed(&self) {
        self.dismissal.notified().await;
    }

    pub(super) fn dismiss(&self) {
        self.dismissal.notify_one();
    }

    pub(super) fn matches(&self, filter: &ClientFilter) -> bool {
        let tally = self.tally.lock();
        let client_id = tally.current.client_id.as_deref();
        tally.user.as_ref().is_some_and(|user| filter.matches(user, client_id, &self.address.to_string()))
    }

    /// Moves the counts into the accounts and the totals.
    pub(super) fn drain(&self, accounts: &mut Accounts, totals: &mut Totals, now: Instant) {
        let tally = &mut *self.tally.lock();
        tally.count_pause(now);
        totals.add(take(&mut tally.requests), take(&mut tally.errors), take(&mut tally.throttled_seconds));
        let Some(user) = &tally.user else { return };
        let current =
            (!tally.current.is_empty() || !tally.current.read.is_empty()).then(|| tally.current.take());
        for activity in take(&mut tally.earlier).into_iter().chain(current) {
            accounts.add(user, self.address, &tally.software, activity);
        }
    }

    /// Has a connection that tried to log in, and never did, count under an empty user.
    pub(super) fn end(&self) {
        let tally = &mut *self.tally.lock();
        if !tally.is_node && tally.current.counts.requests > 0.0 {
            tally.user.get_or_insert_default();
        }
    }

    pub(super) fn count_as_open(&self, accounts: &mut Accounts) {
        let tally = self.tally.lock();
        if let Some(user) = &tally.user {
            accounts.count_connection(user, self.address, &tally.software, tally.current.client_id.clone());
        }
    }
}

impl Tally {
    fn count_pause(&mut self, now: Instant) {
        let Some((quota, pause)) = self.pause.take() else { return };
        let seconds = now.min(pause.end).saturating_duration_since(pause.start).as_secs_f64();
        self.current.counts.throttled_ms += seconds * 1000.0;
        *self.throttled_seconds.entry(quota).or_default() += seconds;
        self.pause = (now < pause.end).then(|| (quota, now.max(pause.start)..pause.end));
    }
}

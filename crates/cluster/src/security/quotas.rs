//! Counts each client's bytes against the quota that applies to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use imbl::OrdMap;
use parking_lot::Mutex;
use wire::access::{MAX_NAME_BYTES, QuotaSubject, Whom};

use crate::metadata::Access;
use crate::token_bucket::TokenBucket;

/// The most token buckets. When this many are in debt, further clients share a single bucket.
const MAX_ACCOUNTS: usize = 10_000;
const LONGEST_DEBT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    Produce,
    Fetch,
}

type Key = (Flow, QuotaSubject);

pub struct Quotas {
    /// A client pauses only for the part of its debt that takes longer than this to pay off.
    burst: Duration,
    /// Clients share a lock only if they share a quota.
    accounts: ArcSwap<OrdMap<Key, Arc<Mutex<TokenBucket>>>>,
}

pub struct Meter<'a> {
    quotas: &'a Quotas,
    key: Key,
    rate: f64,
}

impl Quotas {
    pub fn new(burst: Duration) -> Self {
        Self { burst, accounts: ArcSwap::default() }
    }

    /// Finds the most specific quota that has a rate for `flow`, in Kafka's order of precedence.
    pub fn meter(&self, access: &Access, flow: Flow, user: &str, client: &str) -> Option<Meter<'_>> {
        if access.quotas.is_empty() {
            return None;
        }
        let [user, client] =
            [user, client].map(|it| Whom::Named(it[..it.floor_char_boundary(MAX_NAME_BYTES)].into()));
        let mut subjects = [&user, &Whom::Each, &Whom::All].into_iter().flat_map(|user| {
            [&client, &Whom::Each, &Whom::All]
                .map(|client| QuotaSubject { user: user.clone(), client: client.clone() })
        });
        subjects.find_map(|subject| {
            let quota = access.quotas.get(&subject)?;
            let rate =
                Some(if flow == Flow::Produce { quota.produce } else { quota.fetch }).filter(|&it| it > 0)?;
            let own = |whom: Whom, name: &Whom| if whom == Whom::All { whom } else { name.clone() };
            let subject =
                QuotaSubject { user: own(subject.user, &user), client: own(subject.client, &client) };
            Some(Meter { quotas: self, key: (flow, subject), rate: rate as f64 })
        })
    }
}

impl Meter<'_> {
    /// How many bytes an idle client may transfer without being throttled.
    pub fn burst_bytes(&self) -> usize {
        (self.rate * self.quotas.burst.as_secs_f64()) as usize
    }

    /// Counts bytes, and returns how long the client must pause.
    pub fn charge(&self, bytes: usize, now: Instant) -> Duration {
        let account = self.account(now);
        let mut bucket = account.lock();
        bucket.set_rate(self.rate, now);
        bucket.take(bytes as f64, now);
        bucket.time_in_debt(now).saturating_sub(self.quotas.burst).min(LONGEST_DEBT)
    }

    fn account(&self, now: Instant) -> Arc<Mutex<TokenBucket>> {
        let mut found = self.quotas.accounts.load().get(&self.key).cloned();
        if found.is_none() {
            self.quotas.accounts.rcu(|accounts| {
                let mut accounts = OrdMap::clone(accounts);
                let mut key = self.key.clone();
                if accounts.len() >= MAX_ACCOUNTS {
                    let idle = accounts.iter().filter(|(_, bucket)| !bucket.lock().is_in_debt(now));
                    Vec::from_iter(idle.map(|(key, _)| key.clone()))
                        .iter()
                        .for_each(|key| _ = accounts.remove(key));
                }
                if accounts.len() >= MAX_ACCOUNTS && !accounts.contains_key(&key) {
                    key.1 = QuotaSubject::default();
                }
                let new = || Arc::new(TokenBucket::new(self.rate, Duration::ZERO, now).into());
                found = Some(accounts.entry(key).or_insert_with(new).clone());
                accounts
            });
        }
        found.expect("it was found or made")
    }
}

#[cfg(test)]
mod tests {
    use wire::access::Quota;
    use wire::platform;

    use super::*;
    use crate::metadata::AccessRecord;

    fn set(access: &mut Access, user: &Whom, client: &Whom, produce: u64) {
        let subject = QuotaSubject { user: user.clone(), client: client.clone() };
        access.apply(AccessRecord::Quota((subject, Quota { produce, fetch: 0 })));
    }

    #[test]
    fn each_more_specific_quota_takes_over() {
        let (quotas, mut access) = (Quotas::new(Duration::from_secs(1)), Access::default());
        let (user, app, each, all) =
            (&Whom::Named("u".into()), &Whom::Named("app".into()), &Whom::Each, &Whom::All);
        let order = [
            (all, each),
            (all, app),
            (each, all),
            (each, each),
            (each, app),
            (user, all),
            (user, each),
            (user, app),
        ];
        for (rate, (user, client)) in (1..).zip(order) {
            set(&mut access, user, client, rate);
            assert_eq!(quotas.meter(&access, Flow::Produce, "u", "app").unwrap().burst_bytes() as u64, rate);
        }
        assert!(quotas.meter(&access, Flow::Fetch, "u", "app").is_none());
    }

    #[test]
    fn a_users_clients_share_its_rate_and_a_default_is_for_each_user() {
        let (quotas, mut access, start) =
            (Quotas::new(Duration::from_secs(10)), Access::default(), platform::now());
        set(&mut access, &Whom::Each, &Whom::All, 100);
        let pause = |user, client, bytes, second| {
            let meter = quotas.meter(&access, Flow::Produce, user, client).unwrap();
            meter.charge(bytes, start + Duration::from_secs(second)).as_secs()
        };
        assert_eq!([pause("a", "x", 1000, 0), pause("a", "y", 500, 0), pause("b", "x", 1000, 0)], [0, 5, 0]);
        assert_eq!([pause("a", "x", 0, 3), pause("a", "x", 100, 5), pause("a", "x", 1200, 500)], [2, 1, 2]);
    }

    #[test]
    fn made_up_client_ids_do_not_grow_the_accounts_without_end() {
        let (quotas, mut access, now) = (Quotas::new(Duration::ZERO), Access::default(), platform::now());
        set(&mut access, &Whom::All, &Whom::Each, 1);
        let charge =
            |id: usize| quotas.meter(&access, Flow::Produce, "u", &id.to_string()).unwrap().charge(1, now);
        assert_eq!((0..MAX_ACCOUNTS + 5).map(charge).max(), Some(Duration::from_secs(5)));
        assert_eq!(quotas.accounts.load().len(), MAX_ACCOUNTS + 1);
    }
}

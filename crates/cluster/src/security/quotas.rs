//! Counts what each client uses against the quota that applies to it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use imbl::OrdMap;
use parking_lot::Mutex;
use wire::access::{MAX_NAME_BYTES, QuotaKind, QuotaSubject, Whom};

use crate::metadata::Access;
use crate::token_bucket::TokenBucket;

/// The most token buckets. When this many are in debt, further clients share a single bucket.
const MAX_ACCOUNTS: usize = 10_000;
const LONGEST_DEBT: Duration = Duration::from_secs(24 * 3600);

type Key = (QuotaKind, QuotaSubject);

#[derive(Clone)]
pub struct Quotas {
    /// A client pauses only for the part of its debt that takes longer than this to pay off.
    burst: Duration,
    /// The longest pause for request time, or for a new connection.
    window: Duration,
    /// Clients share a lock only if they share a quota.
    accounts: Arc<ArcSwap<OrdMap<Key, Arc<Mutex<TokenBucket>>>>>,
}

pub struct Meter {
    quotas: Quotas,
    key: Key,
    rate: f64,
}

impl Quotas {
    pub fn new(burst: Duration, window: Duration) -> Self {
        Self { burst, window, accounts: Arc::default() }
    }

    /// Finds the most specific quota that has a rate for `kind`, in Kafka's order of precedence.
    pub fn meter(&self, access: &Access, kind: QuotaKind, user: &str, client: &str) -> Option<Meter> {
        if access.quotas.is_empty() {
            return None;
        }
        let [user, client] =
            [user, client].map(|it| Whom::Named(it[..it.floor_char_boundary(MAX_NAME_BYTES)].into()));
        let subject = |user, client| QuotaSubject { user, client, address: Whom::All };
        let mut subjects = [&user, &Whom::Each, &Whom::All].into_iter().flat_map(|user| {
            [&client, &Whom::Each, &Whom::All].map(|client| subject(user.clone(), client.clone()))
        });
        subjects.find_map(|found| {
            let rate = access.quotas.get(&found)?.rate(kind)?;
            let own = |whom: Whom, name: &Whom| if whom == Whom::All { whom } else { name.clone() };
            let key = (kind, subject(own(found.user, &user), own(found.client, &client)));
            Some(Meter { quotas: self.clone(), key, rate })
        })
    }

    /// Finds the address's own quota on new connections, or else the default.
    pub fn connection_meter(&self, access: &Access, address: IpAddr) -> Option<Meter> {
        if access.quotas.is_empty() {
            return None;
        }
        let subject = |address| QuotaSubject { address, ..QuotaSubject::default() };
        let own = subject(Whom::Named(address.to_canonical().to_string()));
        let quota = access.quotas.get(&own).or_else(|| access.quotas.get(&subject(Whom::Each)))?;
        let rate = quota.rate(QuotaKind::Connection)?;
        Some(Meter { quotas: self.clone(), key: (QuotaKind::Connection, own), rate })
    }
}

impl Meter {
    /// How many bytes an idle client may transfer without being throttled.
    pub fn burst_bytes(&self) -> usize {
        (self.rate * self.quotas.burst.as_secs_f64()) as usize
    }

    /// Counts bytes or partitions, and returns how long the client must pause.
    pub fn charge(&self, amount: usize, now: Instant) -> Duration {
        self.take(amount as f64, now)
    }

    pub fn refund(&self, amount: usize, now: Instant) {
        self.take(-(amount as f64), now);
    }

    /// Counts a thread's time. As in Kafka the pause is at most one window, so that a slow request does not cost a
    /// client its session. The debt beyond that is forgiven.
    pub fn charge_time(&self, time: Duration, now: Instant) -> Duration {
        let pause = self.take(time.as_secs_f64() * 100.0, now);
        if pause > self.quotas.window {
            self.take(-(pause - self.quotas.window).as_secs_f64() * self.rate, now);
        }
        pause.min(self.quotas.window)
    }

    /// Counts a new connection. One too many is not counted, and gets the time to wait before it is closed.
    pub fn admit_connection(&self, now: Instant) -> Result<(), Duration> {
        let pause = self.charge(1, now);
        if pause.is_zero() {
            return Ok(());
        }
        self.refund(1, now);
        Err(pause.min(self.quotas.window))
    }

    fn take(&self, tokens: f64, now: Instant) -> Duration {
        let account = self.account(now);
        let mut bucket = account.lock();
        bucket.set_rate(self.rate, now);
        bucket.take(tokens, now);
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

    const SECOND: Duration = Duration::from_secs(1);

    fn set(access: &mut Access, user: &Whom, client: &Whom, produce: u64) {
        let subject = QuotaSubject { user: user.clone(), client: client.clone(), address: Whom::All };
        access.apply(AccessRecord::Quota((subject, Quota { produce, ..Quota::default() })));
    }

    #[test]
    fn each_more_specific_quota_takes_over() {
        let (quotas, mut access) = (Quotas::new(SECOND, SECOND), Access::default());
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
            assert_eq!(
                quotas.meter(&access, QuotaKind::Produce, "u", "app").unwrap().burst_bytes() as u64,
                rate
            );
        }
        assert!(quotas.meter(&access, QuotaKind::Fetch, "u", "app").is_none());
    }

    #[test]
    fn a_users_clients_share_its_rate_and_a_default_is_for_each_user() {
        let (quotas, mut access, start) =
            (Quotas::new(SECOND * 10, SECOND), Access::default(), platform::now());
        set(&mut access, &Whom::Each, &Whom::All, 100);
        let pause = |user, client, bytes, second| {
            let meter = quotas.meter(&access, QuotaKind::Produce, user, client).unwrap();
            meter.charge(bytes, start + Duration::from_secs(second)).as_secs()
        };
        assert_eq!([pause("a", "x", 1000, 0), pause("a", "y", 500, 0), pause("b", "x", 1000, 0)], [0, 5, 0]);
        assert_eq!([pause("a", "x", 0, 3), pause("a", "x", 100, 5), pause("a", "x", 1200, 500)], [2, 1, 2]);
    }

    #[test]
    fn request_time_pauses_a_client_for_at_most_a_window() {
        let (quotas, mut access, start) =
            (Quotas::new(SECOND * 10, SECOND), Access::default(), platform::now());
        let subject = QuotaSubject { user: Whom::Each, ..QuotaSubject::default() };
        access.apply(AccessRecord::Quota((subject, Quota { request: 50.0, ..Quota::default() })));
        let meter = quotas.meter(&access, QuotaKind::Request, "u", "app").unwrap();
        let pause = |millis, second| {
            meter.charge_time(Duration::from_millis(millis), start + SECOND * second).as_millis()
        };
        assert_eq!([pause(5000, 0), pause(250, 0), pause(60_000, 0), pause(0, 1)], [0, 500, 1000, 0]);
    }

    #[test]
    fn each_address_has_its_own_connections_and_a_refusal_is_not_counted() {
        let (quotas, mut access, start) =
            (Quotas::new(SECOND * 10, SECOND), Access::default(), platform::now());
        for (address, connection) in [(Whom::Each, 1), (Whom::Named("10.0.0.3".into()), 2)] {
            let subject = QuotaSubject { address, ..QuotaSubject::default() };
            access.apply(AccessRecord::Quota((subject, Quota { connection, ..Quota::default() })));
        }
        let admitted = |host: u8, second| {
            let meter = quotas.connection_meter(&access, [10, 0, 0, host].into()).unwrap();
            (0..100).filter(|_| meter.admit_connection(start + SECOND * second).is_ok()).count()
        };
        assert_eq!([admitted(1, 0), admitted(2, 0), admitted(3, 0), admitted(1, 3)], [10, 10, 20, 3]);
    }

    #[test]
    fn made_up_client_ids_do_not_grow_the_accounts_without_end() {
        let (quotas, mut access, now) =
            (Quotas::new(Duration::ZERO, SECOND), Access::default(), platform::now());
        set(&mut access, &Whom::All, &Whom::Each, 1);
        let charge = |id: usize| {
            quotas.meter(&access, QuotaKind::Produce, "u", &id.to_string()).unwrap().charge(1, now)
        };
        assert_eq!((0..MAX_ACCOUNTS + 5).map(charge).max(), Some(Duration::from_secs(5)));
        assert_eq!(quotas.accounts.load().len(), MAX_ACCOUNTS + 1);
    }
}

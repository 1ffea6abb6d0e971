//! Throttles a client that keeps starting new producers, since partitions and coordinators must remember
//! every producer id.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use cluster::token_bucket::TokenBucket;
use parking_lot::Mutex;
use wire::platform;

use super::Caller;

/// A client may be this far ahead of its rate before it waits.
const BURST: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// Client hosts beyond this many share one allowance.
const MAX_HOSTS: usize = 10_000;

pub struct NewProducers {
    per_second: u32,
    hosts: Mutex<BTreeMap<IpAddr, Account>>,
}

struct Account {
    /// Each new producer takes one token.
    bucket: TokenBucket,
    warned_at: Option<Instant>,
}

/// The client must try again later.
#[derive(Debug, PartialEq, Eq)]
pub struct Flood;

impl NewProducers {
    pub fn new(per_second: u32) -> Self {
        Self { per_second, hosts: Mutex::default() }
    }

    /// Counts one new producer, and delays the connection for as long as the rate demands.
    pub async fn admit(&self, caller: &Caller) -> Result<(), Flood> {
        let wait = self.charge(caller.host, &caller.client_id, platform::now())?;
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }

    fn charge(&self, host: IpAddr, client_id: &str, now: Instant) -> Result<Duration, Flood> {
        let hosts = &mut *self.hosts.lock();
        if hosts.len() >= MAX_HOSTS && !hosts.contains_key(&host) {
            hosts.retain(|_, it| it.bucket.is_in_debt(now));
        }
        let has_own = hosts.len() < MAX_HOSTS || hosts.contains_key(&host);
        let key = if has_own { host } else { Ipv6Addr::UNSPECIFIED.into() };
        let bucket = TokenBucket::new(self.per_second.into(), Duration::ZERO, now);
        let account = hosts.entry(key).or_insert(Account { bucket, warned_at: None });
        // A refused producer must cost no token, so a copy of the bucket is charged first.
        let mut charged = account.bucket;
        charged.take(1.0, now);
        let wait = charged.time_in_debt(now).saturating_sub(BURST);
        if !wait.is_zero() && account.warned_at.is_none_or(|at| now >= at + WARNING_INTERVAL) {
            account.warned_at = Some(now);
            tracing::warn!(
                "slowing down client {client_id:?} at {host}, which starts over {} producers a second; have it \
                 keep one producer for many records, or raise producer.ids.per.second",
                self.per_second
            );
        }
        if wait > LONGEST_WAIT {
            return Err(Flood);
        }
        account.bucket = charged;
        Ok(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_gets_a_burst_then_waits_then_is_refused_and_others_are_untouched() {
        let (producers, now) = (NewProducers::new(1), platform::now());
        let charge =
            |host: u8, at| producers.charge([10, 0, 0, host].into(), "app", at).map(|it| it.as_secs());
        let waits = Vec::from_iter((0..13).map(|_| charge(1, now)));
        assert_eq!(waits[9..], [Ok(0), Ok(1), Ok(2), Err(Flood)]);
        assert_eq!((charge(2, now), charge(1, now + Duration::from_secs(3))), (Ok(0), Ok(0)));
    }
}

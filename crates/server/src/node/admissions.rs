//! Enforces the connection limits, in total and for each address.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use cluster::config::ConnectionLimits;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub struct Admissions {
    limits: ConnectionLimits,
    reserve: usize,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    total: usize,
    by_address: BTreeMap<IpAddr, usize>,
    /// Connections that have yet to finish TLS and log in, the oldest first.
    strangers: BTreeMap<Source, BTreeMap<u64, Arc<Notify>>>,
    reserved_strangers: usize,
    tickets: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    address: IpAddr,
    is_reserved: bool,
}

pub struct Ticket {
    admissions: Arc<Admissions>,
    source: Source,
    number: u64,
    eviction: Arc<Notify>,
}

impl Admissions {
    /// Each kind of listener gets a share of the files that the process may open, and the logs keep the rest.
    pub fn new(
        mut limits: ConnectionLimits,
        open_files: Option<usize>,
        is_for_controller: bool,
    ) -> Arc<Self> {
        let sixteenth = open_files.unwrap_or(usize::MAX) / 16;
        limits.connections =
            if is_for_controller { sixteenth } else { limits.connections.min(sixteenth * 12) };
        Arc::new(Self { limits, reserve: sixteenth, open: Mutex::default() })
    }

    /// A reserved listener accepts connections even when clients have reached the limit. On any listener, a
    /// connection that has not logged in is evicted for a new connection. Otherwise unauthenticated callers
    /// could lock out clients and nodes.
    pub fn admit(
        self: &Arc<Self>,
        address: IpAddr,
        is_reserved: bool,
        is_stranger: bool,
    ) -> Result<Ticket, String> {
        let ConnectionLimits { connections, per_address, per_address_overrides, .. } = &self.limits;
        let (open, source) = (&mut *self.open.lock(), Source { address, is_reserved });
        // A client never evicts what may be a broker's connection, unless such connections exceed their
        // reserve.
        let spares_brokers = !is_reserved && open.reserved_strangers <= self.reserve;
        let gives_way = |other: &Source| !(spares_brokers && other.is_reserved);
        let most = per_address_overrides.get(&address).unwrap_or(per_address);
        if open.by_address.get(&address).unwrap_or(&0) >= most {
            open.evict(|other| other.address == address && gives_way(other))
                .ok_or(format!("that address has {most} open; raise max.connections.per.ip"))?;
        } else if open.total >= connections + if is_reserved { self.reserve } else { 0 } {
            open.evict(gives_way).ok_or(format!(
                "{connections} are open; raise max.connections, or the limit on open files"
            ))?;
        }
        (open.total, open.tickets) = (open.total + 1, open.tickets + 1);
        *open.by_address.entry(address).or_default() += 1;
        let ticket =
            Ticket { admissions: self.clone(), source, number: open.tickets, eviction: Arc::default() };
        if is_stranger {
            open.reserved_strangers += usize::from(is_reserved);
            open.strangers.entry(source).or_default().insert(ticket.number, ticket.eviction.clone());
        }
        Ok(ticket)
    }
}

impl Open {
    /// Evicts the oldest unauthenticated connection of the busiest source that passes `gives_way`.
    fn evict(&mut self, gives_way: impl Fn(&Source) -> bool) -> Option<()> {
        let sources = self.strangers.iter().filter(|(source, _)| gives_way(source));
        let (&source, all) = sources.max_by_key(|(_, all)| all.len())?;
        self.forget_stranger(source, *all.keys().next()?).map(|eviction| eviction.notify_one())
    }

    fn forget_stranger(&mut self, source: Source, number: u64) -> Option<Arc<Notify>> {
        let all = self.strangers.get_mut(&source)?;
        let eviction = all.remove(&number);
        self.reserved_strangers -= usize::from(source.is_reserved && eviction.is_some());
        if all.is_empty() {
            self.strangers.remove(&source);
        }
        eviction
    }
}

impl Ticket {
    /// Marks the connection as logged in, so that it can no longer be evicted.
    pub fn confirm(&self) {
        self.admissions.open.lock().forget_stranger(self.source, self.number);
    }

    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let open = &mut *self.admissions.open.lock();
        open.forget_stranger(self.source, self.number);
        open.total -= 1;
        if let Some(others @ 1..) = open.by_address.remove(&self.source.address).map(|count| count - 1) {
            open.by_address.insert(self.source.address, others);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_client_takes_the_place_of_a_stranger_but_not_of_a_broker_that_is_logging_in() {
        let limits = ConnectionLimits {
            connections: 2,
            per_address: 100,
            per_address_overrides: BTreeMap::new(),
            request_bytes: 0,
            request_bytes_before_login: 0,
            buffered_bytes: 0,
            idle: Duration::MAX,
            handshake: Duration::MAX,
            failed_login_delay: Duration::ZERO,
            quota_burst: Duration::ZERO,
            quota_window: Duration::ZERO,
        };
        let (admissions, address) = (Admissions::new(limits, Some(160), false), IpAddr::from([127, 0, 0, 1]));
        let admit = |is_reserved| admissions.admit(address, is_reserved, true);
        let [client, stranger, broker] = [false, false, true].map(|it| admit(it).unwrap());
        client.confirm();
        let second = admit(false).unwrap();
        assert!(stranger.evicted().now_or_never().is_some());
        drop(stranger);
        second.confirm();
        assert!(admit(false).is_err());
        assert!(broker.evicted().now_or_never().is_none());

        drop((client, second));
        let _crowd = [(); 11].map(|()| admit(true).unwrap());
        assert!(admit(false).is_ok() && broker.evicted().now_or_never().is_some());
    }
}

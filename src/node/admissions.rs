//! Counts connections, in all and by address.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::config::ConnectionLimits;

pub struct Admissions {
    limits: ConnectionLimits,
    reserve: usize,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    total: usize,
    by_address: BTreeMap<IpAddr, usize>,
    /// Those that have yet to finish TLS and log in, the oldest first.
    strangers: BTreeMap<IpAddr, BTreeMap<u64, Arc<Notify>>>,
    tickets: u64,
}

pub struct Ticket {
    admissions: Arc<Admissions>,
    address: IpAddr,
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

    /// A `reserved` listener is open even when clients have taken every place. On any, a connection that has not
    /// logged in gives up its place to a new one, or strangers could keep out clients and nodes.
    pub fn admit(
        self: &Arc<Self>,
        address: IpAddr,
        is_reserved: bool,
        is_stranger: bool,
    ) -> Result<Ticket, String> {
        let ConnectionLimits { connections, per_address, per_address_overrides, .. } = &self.limits;
        let open = &mut *self.open.lock();
        let most = per_address_overrides.get(&address).unwrap_or(per_address);
        if open.by_address.get(&address).unwrap_or(&0) >= most {
            open.evict(address)
                .ok_or(format!("that address has {most} open; raise max.connections.per.ip"))?;
        } else if open.total >= connections + if is_reserved { self.reserve } else { 0 } {
            let busiest = open.strangers.iter().max_by_key(|(_, all)| all.len()).map(|(&address, _)| address);
            let refusal =
                || format!("{connections} are open; raise max.connections, or the limit on open files");
            busiest.and_then(|address| open.evict(address)).ok_or_else(refusal)?;
        }
        (open.total, open.tickets) = (open.total + 1, open.tickets + 1);
        *open.by_address.entry(address).or_default() += 1;
        let ticket =
            Ticket { admissions: self.clone(), address, number: open.tickets, eviction: Arc::default() };
        if is_stranger {
            open.strangers.entry(address).or_default().insert(ticket.number, ticket.eviction.clone());
        }
        Ok(ticket)
    }
}

impl Open {
    fn evict(&mut self, address: IpAddr) -> Option<()> {
        let oldest = *self.strangers.get(&address)?.keys().next()?;
        self.forget_stranger(address, oldest).map(|eviction| eviction.notify_one())
    }

    fn forget_stranger(&mut self, address: IpAddr, number: u64) -> Option<Arc<Notify>> {
        let all = self.strangers.get_mut(&address)?;
        let eviction = all.remove(&number);
        if all.is_empty() {
            self.strangers.remove(&address);
        }
        eviction
    }
}

impl Ticket {
    /// The connection keeps its place from now on.
    pub fn confirm(&self) {
        self.admissions.open.lock().forget_stranger(self.address, self.number);
    }

    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let open = &mut *self.admissions.open.lock();
        open.forget_stranger(self.address, self.number);
        open.total -= 1;
        if let Some(others @ 1..) = open.by_address.remove(&self.address).map(|count| count - 1) {
            open.by_address.insert(self.address, others);
        }
    }
}

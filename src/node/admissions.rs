//! Counts connections, in all and by address.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::ConnectionLimits;

pub struct Admissions {
    limits: ConnectionLimits,
    reserve: usize,
    /// In all, and by address.
    open: Mutex<(usize, BTreeMap<IpAddr, usize>)>,
}

pub struct Ticket(Arc<Admissions>, IpAddr);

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

    /// A `reserved` listener is open even when clients have taken every place.
    pub fn admit(self: &Arc<Self>, address: IpAddr, is_reserved: bool) -> Result<Ticket, String> {
        let ConnectionLimits { connections, per_address, per_address_overrides, .. } = &self.limits;
        let (total, by_address) = &mut *self.open.lock();
        let most = per_address_overrides.get(&address).unwrap_or(per_address);
        if *total >= connections + if is_reserved { self.reserve } else { 0 } {
            return Err(format!("{connections} are open; raise max.connections, or the limit on open files"));
        }
        if by_address.get(&address).unwrap_or(&0) >= most {
            return Err(format!("that address has {most} open; raise max.connections.per.ip"));
        }
        *total += 1;
        *by_address.entry(address).or_default() += 1;
        Ok(Ticket(self.clone(), address))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let (total, by_address) = &mut *self.0.open.lock();
        *total -= 1;
        if let Some(others @ 1..) = by_address.remove(&self.1).map(|count| count - 1) {
            by_address.insert(self.1, others);
        }
    }
}

//! Ports that stay free until a child process listens on them. tests/cluster uses this file too.
//!
//! Asking the kernel for port 0 will not do: it may lend the same port to an outgoing connection
//! before the child starts, or while it restarts.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::ops::RangeInclusive;

use tokio::net::TcpSocket;

const CANDIDATES: RangeInclusive<u16> = 10_240..=19_999;

/// A TCP port that no other Highwater process will pick while this exists.
pub struct Port {
    pub number: u16,
    /// The UDP port of the same number is the lock, which the kernel frees however its owner dies.
    #[cfg_attr(test, allow(dead_code, reason = "tests/cluster only holds it"))]
    pub claim: UdpSocket,
}

impl Port {
    pub fn claim(number: u16) -> io::Result<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number))?;
        // The probe never listens, so a copy that a forked child briefly holds does not block the port.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind((Ipv4Addr::LOCALHOST, number).into())?;
        Ok(Self { number, claim })
    }

    /// Picks a free port, from the kernel's ephemeral range only if no other port is free.
    pub fn pick() -> io::Result<Self> {
        let ephemeral = ephemeral_range();
        let (lent, mut kept): (Vec<u16>, Vec<u16>) = CANDIDATES.partition(|port| ephemeral.contains(port));
        let start = RandomState::new().hash_one(()) as usize % kept.len().max(1);
        kept.rotate_left(start);
        let free = kept.into_iter().chain(lent).find_map(|number| Self::claim(number).ok());
        free.ok_or_else(|| io::Error::other("no port on 127.0.0.1 can be bound"))
    }
}

fn ephemeral_range() -> RangeInclusive<u16> {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    match text.split_whitespace().flat_map(str::parse).collect::<Vec<_>>()[..] {
        [first, last] => first..=last,
        // Covers the defaults of Linux and of macOS.
        _ => 32_768..=65_535,
    }
}

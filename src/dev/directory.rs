//! Lets a command without `--bootstrap-server` find the brokers of a running `dev`, even if the first is
//! down.
//!
//! For each broker, `dev` holds the UDP port with the same number as the broker's TCP port. The first of
//! those UDP ports answers with the ports of all brokers.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use wire::platform::Address;

pub const DEFAULT_PORT: u16 = 9092;
/// The wait for an answer, in case another program holds the port. A port that nobody holds refuses at once.
const PATIENCE: Duration = Duration::from_millis(500);

pub fn default_brokers() -> Vec<Address> {
    let ports = ask(DEFAULT_PORT, PATIENCE).unwrap_or_else(|_| vec![DEFAULT_PORT]);
    ports.into_iter().map(|port| Address::new("localhost", port)).collect()
}

/// Answers every datagram with `ports`, for as long as the process lives.
pub fn answer(socket: UdpSocket, ports: &[u16]) {
    let answer = Vec::from_iter(ports.iter().flat_map(|port| port.to_be_bytes()));
    std::thread::spawn(move || {
        while let Ok((_, asker)) = socket.recv_from(&mut [0]) {
            _ = socket.send_to(&answer, asker);
        }
    });
}

fn ask(port: u16, patience: Duration) -> io::Result<Vec<u16>> {
    let (socket, mut answer) = (UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?, [0; 512]);
    socket.connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_read_timeout(Some(patience))?;
    socket.send(b"?")?;
    let length = socket.recv(&mut answer)?;
    let ports = Vec::from_iter(answer[..length].as_chunks().0.iter().map(|it| u16::from_be_bytes(*it)));
    if ports.first() == Some(&port) { Ok(ports) } else { Err(io::ErrorKind::InvalidData.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dev::ports::Port;

    #[test]
    fn the_first_brokers_port_names_them_all_while_no_broker_listens() {
        let first = Port::pick().unwrap();
        let ports = [first.number, first.number + 1, first.number + 2];
        answer(first.claim.try_clone().unwrap(), &ports);
        assert_eq!(ask(first.number, Duration::from_secs(60)).unwrap(), ports);
    }
}

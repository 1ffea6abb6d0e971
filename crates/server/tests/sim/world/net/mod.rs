//! A network that behaves as TCP does: a stream stalls or ends, but never skips or reorders bytes.

mod socket;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use wire::NodeId;
use wire::platform::Network;

use super::Millis;

/// The machine on which all clients run.
pub const CLIENTS: NodeId = NodeId(0);

/// Nothing passes in this direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub from: NodeId,
    pub to: NodeId,
    pub traffic: Traffic,
}

/// A connection is known by the key of its first request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    All,
    Requests(i16),
    Answers(i16),
}

enum Packet {
    Open(u16),
    Accepted,
    Refused,
    Data(Bytes),
    Close,
    Reset,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Connecting,
    Open,
    Refused,
    Reset,
    /// No process holds it any more.
    Gone,
}

/// One end of a connection. The other end of number `n` is `n ^ 1`.
#[derive(Default)]
struct End {
    host: NodeId,
    phase: Phase,
    /// Each with the time at which it can arrive.
    outgoing: VecDeque<(Millis, Packet)>,
    received: VecDeque<Bytes>,
    is_at_end: bool,
    reader: Option<Waker>,
    key: Option<i16>,
}

#[derive(Default)]
struct Port {
    backlog: VecDeque<usize>,
    acceptor: Option<Waker>,
}

struct State {
    now: Millis,
    random: StdRng,
    max_delay: Millis,
    /// Hosts whose packets take longer.
    slow: BTreeMap<NodeId, Millis>,
    /// A host whose packets to and from other nodes always take this much longer.
    outpost: Option<(NodeId, Millis)>,
    /// What every packet between nodes takes besides, and what a node needs before it can connect to another.
    distance: (Millis, Millis),
    /// How long a stalled stream may wait for its next retransmission.
    max_backoff: Millis,
    ends: Vec<End>,
    /// When to try the first outgoing packet of which end.
    due: BTreeSet<(Millis, usize)>,
    stalled: Vec<usize>,
    ports: BTreeMap<(NodeId, u16), Port>,
    powered_off: BTreeSet<NodeId>,
    cuts: Vec<Cut>,
    digest: u32,
}

#[derive(Clone)]
pub struct Net(Arc<Mutex<State>>);

impl Net {
    pub fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        Self(Arc::new(Mutex::new(State {
            now: 0,
            max_delay: random.random_range(1..=5),
            max_backoff: 200,
            random,
            slow: BTreeMap::new(),
            outpost: None,
            distance: (0, 0),
            ends: Vec::new(),
            due: BTreeSet::new(),
            stalled: Vec::new(),
            ports: BTreeMap::new(),
            powered_off: BTreeSet::new(),
            cuts: Vec::new(),
            digest: 0,
        })))
    }

    /// Powers a machine up, and gives its process the network.
    pub fn boot(&self, host: NodeId) -> Arc<dyn Network> {
        let mut state = self.0.lock();
        if state.powered_off.remove(&host) {
            state.retransmit();
        }
        Arc::new(socket::Adapter { net: self.clone(), host })
    }

    /// The process is gone: its machine closes its connections, and its ports refuse.
    pub fn end_process(&self, host: NodeId) {
        let mut state = self.0.lock();
        state.ports.retain(|&(at, _), _| at != host);
        for end in 0..state.ends.len() {
            if state.ends[end].host == host && state.is_held(end) {
                state.release(end);
            }
        }
    }

    /// The machine falls silent, with whatever it had not sent.
    pub fn power_off(&self, host: NodeId) {
        self.end_process(host);
        let mut state = self.0.lock();
        state.powered_off.insert(host);
        state.ends.iter_mut().filter(|end| end.host == host).for_each(|end| end.outgoing.clear());
    }

    /// Resets the machine's connections at both ends, losing what was under way.
    pub fn reset_connections(&self, host: NodeId) {
        let mut state = self.0.lock();
        for end in 0..state.ends.len() {
            if state.ends[end].host == host && state.ends[end].phase == Phase::Open {
                for side in [end, end ^ 1] {
                    state.ends[side].outgoing.clear();
                    state.send(side, Packet::Reset);
                }
            }
        }
    }

    pub fn cut(&self, cut: Cut) {
        self.0.lock().cuts.push(cut);
    }

    pub fn mend(&self, which: impl Fn(&Cut) -> bool) {
        let mut state = self.0.lock();
        state.cuts.retain(|cut| !which(cut));
        state.retransmit();
    }

    /// Edits the bytes of each stream that are under way, and says whether `edit` found its mark in any.
    pub fn tamper(&self, from: NodeId, to: NodeId, edit: impl Fn(&mut [u8]) -> bool) -> bool {
        let (ends, mut is_found) = (&mut self.0.lock().ends, false);
        for end in (0..ends.len())
            .filter(|&end| (ends[end].host, ends[end ^ 1].host) == (from, to))
            .collect::<Vec<_>>()
        {
            let mut packets =
                Vec::from_iter(ends[end].outgoing.iter_mut().filter_map(|(_, packet)| match packet {
                    Packet::Data(bytes) => Some(bytes),
                    _ => None,
                }));
            let mut stream = Vec::from_iter(packets.iter().flat_map(|it| it.iter().copied()));
            is_found |= edit(&mut stream);
            let mut stream = Bytes::from(stream);
            packets.iter_mut().for_each(|it| **it = stream.split_to(it.len()));
        }
        is_found
    }

    pub fn slow_down(&self, host: NodeId, max_delay: Millis) {
        self.0.lock().slow.insert(host, max_delay);
    }

    /// `setup` stands for a look-up, TLS and a login.
    pub fn set_distance(&self, round_trip: Millis, setup: Millis) {
        self.0.lock().distance = (round_trip / 2, setup);
    }

    pub fn move_away(&self, host: NodeId, round_trip: Millis) {
        self.0.lock().outpost = Some((host, round_trip / 2));
    }

    pub fn set_max_backoff(&self, max_backoff: Millis) {
        self.0.lock().max_backoff = max_backoff;
    }

    /// A checksum of every byte that has arrived, and of when it did.
    pub fn digest(&self) -> u32 {
        self.0.lock().digest
    }

    pub fn next_arrival(&self) -> Option<Millis> {
        self.0.lock().due.first().map(|&(at, _)| at)
    }

    /// Delivers what is due, and returns the machines that got something.
    pub fn advance(&self, now: Millis) -> Vec<NodeId> {
        let (mut state, mut reached) = (self.0.lock(), Vec::new());
        state.now = now;
        while let Some(&(_, end)) = state.due.first().filter(|&&(at, _)| at <= now) {
            state.due.pop_first();
            reached.extend(state.transmit(end));
        }
        reached
    }
}

impl State {
    fn send(&mut self, end: usize, packet: Packet) {
        let extra = |end: usize| self.slow.get(&self.ends[end].host).copied().unwrap_or(0);
        let longest = self.max_delay + extra(end).max(extra(end ^ 1));
        let hosts = [end, end ^ 1].map(|it| self.ends[it].host);
        let detour = self
            .outpost
            .filter(|(host, _)| hosts.contains(host) && hosts[0] != hosts[1])
            .map_or(0, |(_, delay)| delay);
        let distance = if hosts.contains(&CLIENTS) { 0 } else { self.distance.0 + detour };
        let at = self.now + self.random.random_range(1..=longest) + distance;
        if self.ends[end].outgoing.is_empty() {
            self.due.insert((at, end));
        }
        self.ends[end].outgoing.push_back((at, packet));
    }

    fn retransmit(&mut self) {
        for end in std::mem::take(&mut self.stalled) {
            self.due.insert((self.now + self.random.random_range(1..=self.max_backoff), end));
        }
    }

    fn transmit(&mut self, end: usize) -> Option<NodeId> {
        let (from, to, key) = (self.ends[end].host, self.ends[end ^ 1].host, self.ends[end & !1].key);
        let (at, packet) = self.ends[end].outgoing.front()?;
        if *at > self.now {
            self.due.insert((*at, end));
            return None;
        }
        let kind = if end.is_multiple_of(2) { Traffic::Requests } else { Traffic::Answers };
        let traffic = key.filter(|_| matches!(packet, Packet::Data(_))).map_or(Traffic::All, kind);
        let stops =
            |it: &Cut| (it.from, it.to) == (from, to) && [Traffic::All, traffic].contains(&it.traffic);
        if self.powered_off.contains(&to) || self.cuts.iter().any(stops) {
            self.stalled.push(end);
            return None;
        }
        let (_, packet) = self.ends[end].outgoing.pop_front()?;
        if let Some(&(at, _)) = self.ends[end].outgoing.front() {
            self.due.insert((at.max(self.now), end));
        }
        self.arrive(end ^ 1, packet);
        Some(to)
    }

    fn arrive(&mut self, end: usize, packet: Packet) {
        let this = &mut self.ends[end];
        match (packet, this.phase) {
            (Packet::Open(port), _) => return self.open(end, port),
            (Packet::Accepted | Packet::Data(_), Phase::Gone) => return self.send(end, Packet::Reset),
            (Packet::Accepted, Phase::Connecting) => this.phase = Phase::Open,
            (Packet::Refused, Phase::Connecting) => this.phase = Phase::Refused,
            (Packet::Reset, Phase::Connecting | Phase::Open) => this.phase = Phase::Reset,
            (Packet::Close, _) => this.is_at_end = true,
            (Packet::Data(bytes), Phase::Open) => {
                self.digest = crc32c::crc32c_append(self.digest ^ self.now as u32, &bytes);
                this.received.push_back(bytes);
            }
            _ => {}
        }
        this.reader.take().into_iter().for_each(Waker::wake);
    }

    fn open(&mut self, end: usize, port: u16) {
        let Some(port) = self.ports.get_mut(&(self.ends[end].host, port)) else {
            return self.send(end, Packet::Refused);
        };
        port.backlog.push_back(end);
        port.acceptor.take().into_iter().for_each(Waker::wake);
        self.ends[end].phase = Phase::Open;
        self.send(end, Packet::Accepted);
    }

    /// The accepting end belongs to no process until its connection has opened.
    fn is_held(&self, end: usize) -> bool {
        match self.ends[end].phase {
            Phase::Gone => false,
            Phase::Connecting => end.is_multiple_of(2),
            _ => true,
        }
    }

    fn release(&mut self, end: usize) {
        let this = &mut self.ends[end];
        let (phase, unread) =
            (std::mem::replace(&mut this.phase, Phase::Gone), std::mem::take(&mut this.received));
        this.reader = None;
        match phase {
            Phase::Open if unread.is_empty() => self.send(end, Packet::Close),
            Phase::Open => self.send(end, Packet::Reset),
            Phase::Connecting => this.outgoing.clear(),
            _ => {}
        }
    }
}

//! The machines of one run, and the loop that moves them through time.

use std::collections::BTreeMap;
use std::sync::Arc;

use cluster::config::{NodeConfig, Sources};
use log::sim::SimDisk;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::sync::oneshot;
use wire::NodeId;

use super::machine::{Executor, Machine};
use super::net::{CLIENTS, Net};
use super::{Millis, trace};
use crate::check::Checker;
use crate::clients::Client;

/// How long anything that must happen may take.
const PATIENCE: Millis = 90_000;

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub brokers: Vec<NodeId>,
    /// One that is a broker too has both roles.
    pub controllers: Vec<NodeId>,
    /// Brokers take turns in this many racks, if any.
    pub racks: i32,
    pub settings: Vec<(&'static str, String)>,
}

impl Layout {
    pub fn rack_of(&self, node: NodeId) -> Option<String> {
        (self.racks > 0).then(|| format!("rack-{}", (node.0 - 1) % self.racks))
    }

    fn machine(&self, id: NodeId, seed: u64) -> Machine {
        let (config, disk, skew) = (self.config(id), SimDisk::new(seed), Arc::default());
        Machine {
            config,
            disk,
            skew,
            process: None,
            has_bad_disk: false,
            stutters_since: None,
            forgotten_syncs: 0,
        }
    }

    fn config(&self, id: NodeId) -> NodeConfig {
        let roles = [
            ("broker", "PLAINTEXT", 9092, &self.brokers),
            ("controller", "CONTROLLER", 9093, &self.controllers),
        ];
        let roles = roles.iter().filter(|role| role.3.contains(&id));
        let (roles, listeners): (Vec<_>, Vec<_>) =
            roles.map(|(role, name, port, _)| (*role, format!("{name}://node-{id}:{port}"))).unzip();
        let voters: Vec<_> = self.controllers.iter().map(|id| format!("{id}@node-{id}:9093")).collect();
        let own = [
            ("node.id", id.to_string()),
            ("process.roles", roles.join(",")),
            ("listeners", listeners.join(",")),
            ("controller.quorum.voters", voters.join(",")),
            ("log.dirs", "/data".into()),
        ];
        let all = own
            .into_iter()
            .chain(self.rack_of(id).map(|it| ("broker.rack", it)))
            .chain(self.settings.clone());
        let overrides = all.map(|(name, value)| (name.into(), value)).collect();
        NodeConfig::load(&Sources { overrides, ..Sources::default() }).unwrap().0
    }
}

/// What belongs to one cluster alone, while another is in front.
struct Side {
    layout: Layout,
    client: Client,
    checker: Arc<Mutex<Checker>>,
    machines: BTreeMap<NodeId, Machine>,
}

impl Side {
    fn new(layout: Layout, net: &Net, random: &mut StdRng) -> Self {
        trace::note(format_args!("{layout:?}"));
        let checker = Arc::<Mutex<Checker>>::default();
        let machine = |&id: &NodeId| (id, layout.machine(id, random.random()));
        let machines = layout.brokers.iter().chain(&layout.controllers).map(machine).collect();
        let client = Client::new(net.boot(CLIENTS), layout.brokers.clone(), checker.clone(), random.random());
        Self { layout, client, checker, machines }
    }
}

pub struct Cluster {
    pub layout: Layout,
    pub random: StdRng,
    pub net: Net,
    pub client: Client,
    pub checker: Arc<Mutex<Checker>>,
    pub(super) machines: BTreeMap<NodeId, Machine>,
    other: Option<Side>,
    clients: Executor,
    now: Millis,
    /// A process that gets no packet runs only this often, so its timers may act that much late.
    slack: Millis,
}

impl Cluster {
    /// Starts every node. None is ready yet.
    pub fn new(layout: Layout, seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let net = Net::new(random.random());
        let Side { layout, client, checker, machines } = Side::new(layout, &net, &mut random);
        let (clients, slack) = (Executor::new(0), *[5, 20, 20, 25].choose(&mut random).unwrap());
        let mut cluster =
            Self { layout, random, net, client, checker, machines, other: None, clients, now: 0, slack };
        cluster.nodes().into_iter().for_each(|node| cluster.start(node));
        cluster
    }

    /// Starts a second cluster on the same network. Its nodes need ids of their own.
    pub fn add_other(&mut self, layout: Layout) {
        self.other = Some(Side::new(layout, &self.net, &mut self.random));
        self.turn();
        self.nodes().into_iter().for_each(|node| self.start(node));
        self.turn();
    }

    /// Brings the other cluster to the front, where all methods act on it. Both run all the time.
    pub fn turn(&mut self) {
        let Some(other) = &mut self.other else { return };
        std::mem::swap(&mut self.layout, &mut other.layout);
        std::mem::swap(&mut self.client, &mut other.client);
        std::mem::swap(&mut self.checker, &mut other.checker);
        std::mem::swap(&mut self.machines, &mut other.machines);
    }

    pub fn now(&self) -> Millis {
        self.now
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        let is_member =
            |id: &NodeId| self.layout.brokers.contains(id) || self.layout.controllers.contains(id);
        self.machines.keys().copied().filter(is_member).collect()
    }

    /// Adds a setting to one node's file, for its next start.
    pub fn edit_file(&mut self, node: NodeId, name: &'static str, value: &str) {
        self.layout.settings.push((name, value.into()));
        self.machines.get_mut(&node).unwrap().config = self.layout.config(node);
        self.layout.settings.pop();
    }

    /// Starts a node that the layout has gained. The others' settings do not name it.
    pub fn install(&mut self, node: NodeId) {
        self.machines.insert(node, self.layout.machine(node, self.random.random()));
        self.start(node);
    }

    /// Moves to the next moment at which something can happen, and checks what came of it.
    fn step(&mut self, latest: Millis) {
        let tick = (self.now / self.slack + 1) * self.slack;
        self.now = self.net.next_arrival().unwrap_or(tick).min(tick).min(latest).max(self.now + 1);
        super::bucket::advance(self.now);
        let mut due = self.net.advance(self.now);
        if self.now == tick {
            for _ in 0..=usize::from(self.other.is_some()) {
                self.drive_stutters();
                due.extend(self.machines.keys().chain(&[CLIENTS]));
                self.turn();
            }
        }
        due.sort();
        due.dedup();
        for host in due {
            trace::set_scene(self.now, host);
            match host {
                CLIENTS => self.clients.run(self.now),
                node if self.machines.contains_key(&node) => self.run_node(node),
                node => {
                    self.turn();
                    self.run_node(node);
                    self.turn();
                }
            }
        }
        trace::set_scene(self.now, CLIENTS);
    }

    pub(super) fn run_node(&mut self, node: NodeId) {
        let machine = self.machines.get_mut(&node).expect("packets go only to machines");
        let Some(process) = machine.process.as_mut().filter(|it| !it.is_paused) else { return };
        process.executor.run(self.now);
        self.checker.lock().observe(node, &process.parts);
        if machine.disk.counts().crashes != process.crashes {
            return self.crashed_in_a_disk_call(node);
        }
        match process.exit.try_recv() {
            Err(_) => return,
            Ok(Ok(())) => assert!(process.stop.is_none(), "node {node} stopped unasked"),
            Ok(Err(error)) => {
                assert!(machine.has_bad_disk, "node {node} gave up with a healthy disk: {error}");
                trace::note(format_args!("node {node} gives up: {error}"));
            }
        }
        self.end_process(node);
    }

    pub fn run_for(&mut self, span: Millis) {
        self.run_at_most(span, |_| false);
    }

    /// Says whether the condition came true.
    pub fn run_at_most(&mut self, span: Millis, mut condition: impl FnMut(&Self) -> bool) -> bool {
        let deadline = self.now + span;
        while !condition(self) {
            if self.now >= deadline {
                return false;
            }
            self.step(deadline);
        }
        true
    }

    #[track_caller]
    pub fn run_until(&mut self, what: &str, condition: impl FnMut(&Self) -> bool) {
        if !self.run_at_most(PATIENCE, condition) {
            self.checker.lock().describe();
            panic!("waited in vain until {what}");
        }
    }

    /// Starts a client's work.
    pub fn spawn<T: Send + 'static>(&mut self, work: impl Future<Output = T> + Send + 'static) -> Pending<T> {
        let (done, result) = oneshot::channel();
        self.clients.run(self.now);
        self.clients.runtime.spawn(async { _ = done.send(work.await) });
        self.run_clients();
        Pending(result)
    }

    /// Lets the clients act at once on what they have just been told.
    pub fn run_clients(&mut self) {
        self.step(self.now + 1);
        self.clients.run(self.now);
    }

    #[track_caller]
    pub fn finish<T>(&mut self, what: &str, mut pending: Pending<T>) -> T {
        self.run_until(what, |_| pending.is_done());
        pending.0.try_recv().expect("it is done")
    }

    #[track_caller]
    pub fn perform<T: Send + 'static>(
        &mut self,
        what: &str,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let pending = self.spawn(work);
        self.finish(what, pending)
    }
}

pub struct Pending<T>(oneshot::Receiver<T>);

impl<T> Pending<T> {
    pub fn is_done(&self) -> bool {
        !self.0.is_empty()
    }
}

//! The machines of a lab, and the faults that can be applied to them.

use std::collections::BTreeMap;
use std::fs;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use cluster::http::{self, StatusCode};
use futures_util::future::join_all;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use server::diagnostics;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use wire::NodeId;
use wire::platform::os::OsNetwork;
use wire::platform::{Address, Task};

use super::process::Process;
use super::unsynced;
use super::wiring::{DiskFaults, Link, Wiring};
use crate::cli::output::joined;
use crate::cli::{Context, Failure, Outcome};
use crate::dev::plan::{Node, Plan};

const STOP_LIMIT: Duration = Duration::from_secs(20);
/// Bounds the wait for a node to apply new wiring, since someone may have frozen the node by hand.
const REWIRE_LIMIT: Duration = Duration::from_secs(10);
const STUTTER_PAUSE: Duration = Duration::from_millis(300);
const STUTTER_RUN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Kill,
    Stop,
    Start,
    Freeze,
    Isolate,
    Slow { delay_ms: u32 },
    Stutter,
    SlowDisk { delay_ms: u32 },
    Fill,
    PowerCut,
    Wipe,
    Heal,
}

#[derive(Default)]
struct Machine {
    process: Option<Arc<Process>>,
    /// How the lab has ended its process, if it has.
    fate: Option<&'static str>,
    is_frozen: bool,
    /// Keeps pausing the process. Any other signal ends this.
    stutter: Option<Task>,
    /// Whether the disk was wiped since the node was last seen ready.
    was_wiped: bool,
    /// The side of a network partition. Only machines on the same side reach each other, and healthy machines
    /// are on 0.
    side: u32,
    delay: Duration,
    disk: DiskFaults,
}

impl Machine {
    fn running(&self) -> Option<Arc<Process>> {
        self.process.clone().filter(|it| it.is_running())
    }
}

#[derive(Serialize, Deserialize)]
pub struct NodeState {
    pub id: i32,
    pub role: String,
    pub rack: Option<String>,
    pub address: String,
    pub http: String,
    pub pid: Option<u32>,
    /// "running", "frozen", "stuttering", or how it ended.
    pub state: String,
    pub isolated: bool,
    pub delay_ms: u64,
    pub sync_delay_ms: u64,
    pub disk_full: bool,
}

impl NodeState {
    /// The faults of its network and its disk, in words.
    pub fn faults(&self) -> Vec<String> {
        let faults = [
            self.isolated.then(|| "isolated".into()),
            (self.delay_ms > 0).then(|| format!("slow by {} ms", self.delay_ms)),
            (self.sync_delay_ms > 0).then(|| format!("syncs slow by {} ms", self.sync_delay_ms)),
            self.disk_full.then(|| "disk full".into()),
        ];
        faults.into_iter().flatten().collect()
    }
}

pub struct Lab {
    pub plan: Plan,
    machines: Mutex<Vec<Machine>>,
    /// One action at a time.
    turn: tokio::sync::Mutex<()>,
    deaths: mpsc::UnboundedSender<Death>,
}

/// The index and exit status of a node that ended without the lab's doing.
pub type Death = (usize, ExitStatus);

impl Lab {
    pub fn open(plan: Plan) -> Outcome<(Arc<Self>, mpsc::UnboundedReceiver<Death>)> {
        let (deaths, receiver) = mpsc::unbounded_channel();
        let machines = Mutex::new(plan.nodes.iter().map(|_| Machine::default()).collect());
        let lab = Arc::new(Self { plan, machines, turn: Default::default(), deaths });
        lab.start(&lab.all())?;
        Ok((lab, receiver))
    }

    pub fn all(&self) -> Vec<usize> {
        self.select(|_| true)
    }

    pub fn select(&self, test: impl Fn(&Node) -> bool) -> Vec<usize> {
        self.plan.nodes.iter().enumerate().filter(|(_, it)| test(it)).map(|(index, _)| index).collect()
    }

    pub fn with_ids(&self, ids: &[NodeId]) -> Vec<usize> {
        self.select(|it| ids.contains(&it.id))
    }

    pub fn states(&self) -> Vec<NodeState> {
        let state = |(node, machine): (&Node, &Machine)| NodeState {
            id: node.id.0,
            role: node.role().into(),
            rack: node.rack.clone(),
            address: node.address.to_string(),
            http: node.http.to_string(),
            pid: machine.running().and_then(|it| it.pid),
            state: match machine.running() {
                None => machine.fate.unwrap_or("exited"),
                Some(_) if machine.is_frozen => "frozen",
                Some(_) if machine.stutter.is_some() => "stuttering",
                Some(_) => "running",
            }
            .into(),
            isolated: machine.side != 0,
            delay_ms: machine.delay.as_millis() as u64,
            sync_delay_ms: machine.disk.sync_delay.as_millis() as u64,
            disk_full: machine.disk.is_full,
        };
        self.plan.nodes.iter().zip(&*self.machines.lock()).map(state).collect()
    }

    /// Applies the action, waits until it is in force, and returns a description of it.
    pub async fn act(self: &Arc<Self>, action: Action, targets: &[usize]) -> Outcome<String> {
        let _turn = self.turn.lock().await;
        let who = self.name(targets);
        let is_any_running = targets.iter().any(|&it| self.machines.lock()[it].running().is_some());
        if matches!(action, Action::Kill | Action::Stop | Action::Freeze | Action::Stutter) && !is_any_running
        {
            return Err(Failure::refused(format!(
                "no process runs for {who}; `highwater lab start` starts one"
            )));
        }
        Ok(match action {
            Action::Kill => {
                self.end(targets, Signal::KILL, "killed").await;
                format!("Killed {who}.")
            }
            Action::Stop => {
                self.stop(targets).await;
                format!("Stopped {who}.")
            }
            Action::Start => match &self.start(targets)?[..] {
                [] => format!("Nothing to start: a process runs for {who}."),
                started => format!("Started {}.", self.name(started)),
            },
            Action::Freeze => {
                self.signal(targets, Signal::STOP);
                format!("Froze {who}.")
            }
            Action::Isolate => {
                let side = self.machines.lock().iter().map(|it| it.side).max().unwrap_or(0) + 1;
                self.rewire(targets, |it| it.side = side).await;
                format!("Cut {who} off from the other nodes, though not from clients.")
            }
            Action::Slow { delay_ms } => {
                self.rewire(targets, |it| it.delay = Duration::from_millis(delay_ms.into())).await;
                format!("Slowed {who} by {delay_ms} ms for each exchange.")
            }
            Action::Stutter => {
                self.signal(targets, Signal::CONT);
                for &index in targets {
                    let machine = &mut self.machines.lock()[index];
                    machine.stutter = machine.running().map(|process| Task::spawn(stutter(process)));
                }
                format!("Made {who} stop for 300 ms in every 400.")
            }
            Action::SlowDisk { delay_ms } => {
                self.rewire(targets, |it| it.disk.sync_delay = Duration::from_millis(delay_ms.into())).await;
                format!("Slowed each sync of {who} by {delay_ms} ms.")
            }
            Action::Fill => {
                self.rewire(targets, |it| it.disk.is_full = true).await;
                format!("Filled the disk of {who}.")
            }
            Action::PowerCut => {
                self.end(targets, Signal::KILL, "without power").await;
                let discard = |node: &Node| unsynced::discard(&node.data, &node.notes());
                let lost: std::io::Result<u64> =
                    targets.iter().map(|&it| discard(&self.plan.nodes[it])).sum();
                let lost = diagnostics::bytes(lost.context("cannot discard what was not synced")?);
                format!("Cut the power of {who}, which discarded {lost} not yet synced.")
            }
            Action::Wipe => {
                self.check_wipe(targets).await?;
                targets.iter().for_each(|&it| self.machines.lock()[it].was_wiped = true);
                self.end(targets, Signal::KILL, "wiped").await;
                for node in targets.iter().map(|&it| &self.plan.nodes[it]) {
                    let wiped = fs::remove_dir_all(&node.data).and_then(|()| fs::create_dir(&node.data));
                    wiped.context(format!("cannot empty {}", node.data.display()))?;
                }
                format!("Killed {who}, and erased all data there.")
            }
            Action::Heal => {
                self.signal(targets, Signal::CONT);
                self.reconnect(targets).await;
                self.start(targets)?;
                format!("Healed {who}.")
            }
        })
    }

    pub async fn reconnect(&self, targets: &[usize]) {
        self.rewire(targets, |it| (it.side, it.delay, it.disk) = Default::default()).await;
    }

    /// Refuses to wipe half of the controllers or more, since the rest could never form a quorum again.
    async fn check_wipe(&self, targets: &[usize]) -> Outcome {
        let controllers = self.select(|it| !it.is_broker);
        for &index in &controllers {
            let was_wiped = self.machines.lock()[index].was_wiped;
            if was_wiped && is_ready(&self.plan.nodes[index].http).await {
                self.machines.lock()[index].was_wiped = false;
            }
        }
        let is_blank = |index: &&usize| targets.contains(index) || self.machines.lock()[**index].was_wiped;
        if controllers.iter().filter(is_blank).count() * 2 >= controllers.len() {
            return Err(Failure::refused(
                "that would erase the cluster's metadata for good; wipe brokers, or fewer than half of the \
                 controllers of a `highwater dev --controllers 3`",
            ));
        }
        Ok(())
    }

    fn name(&self, targets: &[usize]) -> String {
        if targets.len() == self.plan.nodes.len() {
            return "every node".into();
        }
        joined(targets.iter().map(|&it| &self.plan.nodes[it].name), " and ")
    }

    /// Starts the targets that are not running, and returns them.
    fn start(self: &Arc<Self>, targets: &[usize]) -> Outcome<Vec<usize>> {
        let (mut machines, mut started) = (self.machines.lock(), Vec::new());
        for &index in targets {
            if machines[index].running().is_some() {
                continue;
            }
            let lab = Arc::downgrade(self);
            let on_exit = move |status| {
                if let Some(lab) = lab.upgrade().filter(|it| it.machines.lock()[index].fate.is_none()) {
                    _ = lab.deaths.send((index, status));
                }
            };
            let process = Process::start(&self.plan.nodes[index], self.wiring(&machines, index), on_exit)?;
            let machine = &mut machines[index];
            (machine.process, machine.fate, machine.is_frozen) = (Some(Arc::new(process)), None, false);
            machine.stutter = None;
            started.push(index);
        }
        Ok(started)
    }

    fn signal(&self, targets: &[usize], signal: Signal) -> Vec<Arc<Process>> {
        let mut machines = self.machines.lock();
        let send = |&index: &usize| {
            machines[index].is_frozen = signal == Signal::STOP;
            machines[index].stutter = None;
            machines[index].running().inspect(|it| it.signal(signal))
        };
        targets.iter().filter_map(send).collect()
    }

    async fn end(&self, targets: &[usize], signal: Signal, fate: &'static str) {
        targets.iter().for_each(|&it| self.machines.lock()[it].fate = Some(fate));
        self.signal(targets, signal);
        join_all(self.signal(targets, Signal::CONT).iter().map(|it| it.ended())).await;
    }

    /// Brokers first, because a clean stop needs the controller.
    pub async fn stop(&self, targets: &[usize]) {
        let (brokers, controllers): (Vec<_>, Vec<_>) =
            targets.iter().partition(|&&it| self.plan.nodes[it].is_broker);
        let in_order = async {
            self.end(&brokers, Signal::TERM, "stopped").await;
            self.end(&controllers, Signal::TERM, "stopped").await;
        };
        if timeout(STOP_LIMIT, in_order).await.is_err() {
            self.end(targets, Signal::KILL, "killed").await;
        }
    }

    pub async fn close(&self) {
        self.end(&self.all(), Signal::KILL, "killed").await;
    }

    async fn rewire(&self, targets: &[usize], change: impl Fn(&mut Machine)) {
        let mut awaited = Vec::new();
        {
            let mut machines = self.machines.lock();
            targets.iter().for_each(|&it| change(&mut machines[it]));
            for (index, machine) in machines.iter().enumerate() {
                let Some(process) = machine.running() else { continue };
                process.rewire(self.wiring(&machines, index));
                awaited.extend((!machine.is_frozen).then_some(process));
            }
        }
        _ = timeout(REWIRE_LIMIT, join_all(awaited.iter().map(|it| it.rewired()))).await;
    }

    /// The faults on a node's links. The node that connects applies a link's fault. A slow broker's
    /// heartbeats are not delayed, so that the broker is not fenced: other faults cover a silent broker.
    fn wiring(&self, machines: &[Machine], index: usize) -> Wiring {
        let (own_node, own) = (&self.plan.nodes[index], &machines[index]);
        let mut links = BTreeMap::new();
        for (node, other) in self.plan.nodes.iter().zip(machines).filter(|(it, _)| it.id != own_node.id) {
            let delay = match (own_node.is_broker, node.is_broker) {
                (true, false) => other.delay,
                (false, true) => own.delay,
                _ => own.delay.max(other.delay),
            };
            links.insert(node.peer_port, Link { is_cut: own.side != other.side, delay });
        }
        if own_node.is_broker {
            links.insert(own_node.address.port, Link { is_cut: false, delay: own.delay });
        }
        links.retain(|_, it| *it != Link::default());
        Wiring { links, disk: own.disk }
    }
}

async fn stutter(process: Arc<Process>) {
    loop {
        process.signal(Signal::STOP);
        sleep(STUTTER_PAUSE).await;
        process.signal(Signal::CONT);
        sleep(STUTTER_RUN).await;
    }
}

/// What the node's own /readyz says.
pub async fn is_ready(address: &Address) -> bool {
    let answer = timeout(Duration::from_secs(2), http::call(&OsNetwork, address, "/readyz", &[], None)).await;
    matches!(answer, Ok(Ok((StatusCode::OK, _))))
}

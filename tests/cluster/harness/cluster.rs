//! A cluster of `highwater serve` processes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde::Deserialize;
use tempfile::TempDir;

use super::{Finished, Port, Process, highwater, run, wait_for, wait_until};

const CONTROLLER_APART: i32 = 100;

/// The setting that gives half of the tests four workers. A small machine's default is one worker, which hides races.
///
/// A test's thread bears the test's name, so each test is in the same half in every run.
fn worker_threads() -> &'static str {
    let thread = std::thread::current();
    let hash = crc32c::crc32c(thread.name().unwrap_or_default().as_bytes());
    if hash.is_multiple_of(2) { "num.worker.threads=4" } else { "" }
}

pub const DEFAULT_STALL_LIMIT: &str = "replica.stall.time.max.ms=200";

/// Tests share their cores and their disk, so one node may really be slow for a moment. That must not move leaders
/// under a test that is about something else.
fn stall_limit(settings: &[&str]) -> &'static str {
    let sets_a_timeout =
        |it: &&str| it.starts_with("replica.lag.time.max.ms") || it.starts_with("broker.session.timeout.ms");
    if settings.iter().any(sets_a_timeout) { "" } else { "replica.stall.time.max.ms=2000" }
}

pub struct Node {
    pub id: i32,
    pub data: PathBuf,
    pub properties: PathBuf,
    host: String,
    pub port: Port,
    /// The network namespace in which it runs, if not the test's own.
    pub namespace: Option<String>,
    /// Another release's binary.
    pub binary: Option<PathBuf>,
    /// Whether the cluster should count it.
    pub is_member: bool,
    quorum_port: Port,
    http_port: Option<Port>,
    process: Option<Process>,
    is_frozen: bool,
    /// What its earlier processes logged.
    history: String,
}

impl Node {
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the node is running")
    }

    pub fn start(&mut self) {
        assert!(self.process.is_none());
        let mut command = highwater("serve --stop-with-parent");
        if let Some(binary) = &self.binary {
            let serve = std::mem::replace(&mut command, Command::new(binary));
            command.args(serve.get_args());
        }
        if let Some(namespace) = &self.namespace {
            let serve = std::mem::replace(&mut command, Command::new("ip"));
            command.args(["netns", "exec", namespace]).arg(serve.get_program()).args(serve.get_args());
        }
        self.process = Some(Process::start(command.arg(&self.properties)));
    }

    /// Returns the exit code, if the node chose one.
    pub fn end_with(&mut self, signal: Signal) -> Option<i32> {
        self.process().signal(signal);
        let status = self.process().wait();
        self.history += &format!("{}[{status}]\n", self.process.take().unwrap().stderr());
        status.code()
    }

    pub fn kill(&mut self) {
        self.end_with(Signal::KILL);
    }

    pub fn stop(&mut self) {
        assert_eq!(self.end_with(Signal::TERM), Some(0));
    }

    pub fn freeze(&mut self) {
        self.process().signal(Signal::STOP);
        self.is_frozen = true;
    }

    pub fn thaw(&mut self) {
        self.process().signal(Signal::CONT);
        self.is_frozen = false;
    }

    /// Gives it an `http.listener` from its next start on, and returns the address.
    pub fn with_http(&mut self) -> String {
        let address = format!("{}:{}", self.host, self.http_port.insert(Port::pick().unwrap()).number);
        let settings = fs::read_to_string(&self.properties).unwrap();
        fs::write(&self.properties, format!("{settings}\nhttp.listener={address}\n")).unwrap();
        address
    }

    pub fn controller_address(&self) -> String {
        format!("{}:{}", self.host, self.quorum_port.number)
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port.number)
    }

    /// It takes effect at the next start.
    pub fn set(&mut self, setting: &str) {
        fs::write(&self.properties, fs::read_to_string(&self.properties).unwrap() + "\n" + setting).unwrap();
    }

    /// As in a container, where its own name may not resolve yet.
    pub fn listen_everywhere(&mut self) {
        self.set(&format!(
            "listeners=PLAINTEXT://:{},CONTROLLER://:{}",
            self.port.number, self.quorum_port.number
        ));
        self.set(&format!("advertised.listeners=PLAINTEXT://{}", self.address()));
    }

    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(&self.data).unwrap();
    }

    /// Starts it, and returns what it said before it gave up.
    #[track_caller]
    pub fn refuses_to_run(&mut self) -> String {
        self.start();
        self.gives_up()
    }

    #[track_caller]
    pub fn gives_up(&mut self) -> String {
        assert_eq!(self.process().wait().code(), Some(1));
        self.process.take().unwrap().stderr()
    }
}

pub struct Cluster {
    nodes: Vec<Node>,
    _dir: TempDir,
}

/// A partition, as `topics describe` shows it.
#[derive(Debug, Deserialize)]
pub struct Partition {
    pub leader: Option<i32>,
    pub isr: Vec<i32>,
}

impl Cluster {
    /// Brokers 1, 2 and 3 in racks a, b and c, and a controller apart from them.
    pub fn start(settings: &[&str]) -> Self {
        Self::prepare(&[1, 2, 3], &[CONTROLLER_APART], settings).started()
    }

    /// Nodes numbered from 1, each a broker and a controller.
    pub fn start_combined(count: i32, settings: &[&str]) -> Self {
        let ids: Vec<_> = (1..=count).collect();
        Self::prepare(&ids, &ids, settings).started()
    }

    /// Writes each node's settings, and starts nothing.
    pub fn prepare(brokers: &[i32], voters: &[i32], settings: &[&str]) -> Self {
        Self::prepare_on(|_| "127.0.0.1".into(), brokers, voters, settings)
    }

    pub fn prepare_on(host: fn(i32) -> String, brokers: &[i32], voters: &[i32], settings: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let ids = brokers.iter().chain(voters.iter().filter(|id| !brokers.contains(id)));
        let node = |&id| Node {
            id,
            data: dir.path().join(format!("data-{id}")),
            properties: dir.path().join(format!("{id}.properties")),
            host: host(id),
            port: Port::pick().unwrap(),
            namespace: None,
            binary: None,
            is_member: true,
            quorum_port: Port::pick().unwrap(),
            http_port: None,
            process: None,
            is_frozen: false,
            history: String::new(),
        };
        let nodes: Vec<_> = ids.map(node).collect();
        let quorum = nodes.iter().filter(|node| voters.contains(&node.id));
        let quorum: Vec<_> =
            quorum.map(|it| format!("{}@{}:{}", it.id, it.host, it.quorum_port.number)).collect();
        for (node, rack) in nodes.iter().zip('a'..) {
            let client = format!("PLAINTEXT://{}", node.address());
            let controller = format!("CONTROLLER://{}:{}", node.host, node.quorum_port.number);
            let (roles, listeners) = match (brokers.contains(&node.id), voters.contains(&node.id)) {
                (true, true) => ("broker,controller", format!("{client},{controller}")),
                (true, false) => ("broker", client),
                (false, _) => ("controller", controller),
            };
            let lines = [
                format!("node.id={}", node.id),
                format!("process.roles={roles}"),
                format!("broker.rack={rack}"),
                format!("listeners={listeners}"),
                format!("controller.quorum.voters={}", quorum.join(",")),
                format!("log.dirs={}", node.data.display()),
                worker_threads().into(),
                stall_limit(settings).into(),
                // These come last, so they override the lines above.
                settings.join("\n"),
            ];
            fs::write(&node.properties, lines.join("\n")).unwrap();
        }
        Self { nodes, _dir: dir }
    }

    pub fn started(mut self) -> Self {
        self.nodes.iter_mut().filter(|node| node.is_member).for_each(Node::start);
        self.await_healthy();
        self
    }

    pub fn node(&mut self, id: i32) -> &mut Node {
        self.nodes.iter_mut().find(|node| node.id == id).unwrap()
    }

    /// A place for the test's own files.
    pub fn path(&self, name: &str) -> PathBuf {
        self._dir.path().join(name)
    }

    pub fn controller(&mut self) -> &mut Node {
        self.node(CONTROLLER_APART)
    }

    fn brokers(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.id != CONTROLLER_APART && node.is_member)
    }

    fn live_brokers(&self) -> impl Iterator<Item = &Node> {
        self.brokers().filter(|node| node.process.is_some() && !node.is_frozen)
    }

    /// The brokers that are running now.
    pub fn bootstrap(&self) -> String {
        self.live_brokers().map(Node::address).collect::<Vec<_>>().join(",")
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = highwater(arguments);
        command.env("HIGHWATER_BOOTSTRAP_SERVER", self.bootstrap());
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        self.run_with(arguments, "")
    }

    pub fn run_with(&self, arguments: &str, input: impl AsRef<[u8]>) -> Finished {
        run(&mut self.command(arguments), input)
    }

    /// Waits until each running broker says that every broker is up and every replica in sync.
    #[track_caller]
    pub fn await_healthy(&self) {
        let all = self.brokers().count();
        for broker in self.live_brokers() {
            wait_until(&format!("broker {} to find the cluster healthy", broker.id), || {
                let status = run(highwater("status --json --bootstrap-server").arg(broker.address()), "");
                status.code == Some(0) && status.json()["brokers"].as_array().unwrap().len() == all
            });
        }
    }

    /// Waits until each running broker sees the topic so, and returns the last one's view.
    #[track_caller]
    pub fn await_topic(&self, topic: &str, what: &str, holds: impl Fn(&Partition) -> bool) -> Vec<Partition> {
        let mut view = Vec::new();
        for broker in self.live_brokers() {
            view = wait_for(what, || {
                let mut describe = highwater("topics describe --json --bootstrap-server");
                let described = Some(run(describe.arg(broker.address()).arg(topic), ""));
                let partitions = described.filter(|it| it.code == Some(0))?.json()[0]["partitions"].take();
                let partitions: Vec<Partition> = serde_json::from_value(partitions).unwrap();
                partitions.iter().all(&holds).then_some(partitions)
            });
        }
        view
    }

    /// The leader of partition 0.
    #[track_caller]
    pub fn leader(&self, topic: &str) -> i32 {
        self.await_topic(topic, "a leader", |partition| partition.leader.is_some())[0].leader.unwrap()
    }

    #[track_caller]
    pub fn await_replaced(&self, topic: &str, broker: i32) {
        self.await_topic(topic, &format!("the others to go on without broker {broker}"), |partition| {
            partition.leader.is_some_and(|leader| leader != broker) && !partition.isr.contains(&broker)
        });
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let mut crashed = Vec::new();
        for node in &mut self.nodes {
            if let Some(mut process) = node.process.take() {
                crashed.extend((!process.is_running()).then_some(node.id));
                node.history += &process.stderr();
            }
        }
        if std::thread::panicking() || !crashed.is_empty() {
            for node in &self.nodes {
                let lines: Vec<_> = node.history.lines().collect();
                eprintln!("--- node {}\n{}", node.id, lines[lines.len().saturating_sub(60)..].join("\n"));
            }
        }
        assert!(crashed.is_empty() || std::thread::panicking(), "nodes {crashed:?} ended by themselves");
    }
}

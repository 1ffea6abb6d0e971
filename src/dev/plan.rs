//! Which nodes `dev` runs, and the settings of each.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use cluster::config::{NodeConfig, Sources};
use wire::NodeId;
use wire::platform::Address;

use super::ports::Port;
use super::{Arguments, directory};
use crate::cli::output::{self, counted, joined};
use crate::cli::{Context, Failure, Outcome};
use crate::dev::lab::absent_is_fine;

pub const DEFAULT_DATA_DIR: &str = "highwater-data/dev";
/// Tells `highwater lab` the console of the `dev` to act on.
pub const LAB_VARIABLE: &str = "HIGHWATER_LAB";
pub const LOOPBACK: &str = "127.0.0.1";
const LOCK_FILE: &str = "dev.lock";
const CONSOLE_FILE: &str = "console.url";
const BUCKET_FOLDER: &str = "bucket";
const CONSOLE_PORT: u16 = 9080;
const FIRST_CONTROLLER: u16 = 101;
const RACKS: [&str; 3] = ["a", "b", "c"];

/// These make the nodes one cluster, so `--config` may not change them.
const OWN_SETTINGS: [&str; 14] = [
    "advertised.listeners",
    "broker.id",
    "controller.listener.names",
    "controller.quorum.bootstrap.servers",
    "controller.quorum.voters",
    "http.listener",
    "inter.broker.listener.name",
    "listener.security.protocol.map",
    "listeners",
    "log.dir",
    "log.dirs",
    "metadata.log.dir",
    "node.id",
    "process.roles",
];

pub struct Plan {
    /// Brokers first.
    pub nodes: Vec<Node>,
    pub console: Address,
    _console_port: Port,
    _lock: File,
}

pub struct Node {
    pub id: NodeId,
    pub is_broker: bool,
    /// Such as "broker 1".
    pub name: String,
    pub rack: Option<String>,
    /// For a broker, the address that is advertised to clients.
    pub address: Address,
    /// The port that other nodes connect to.
    pub peer_port: u16,
    pub http: Address,
    pub data: PathBuf,
    settings: Vec<(String, String)>,
    /// The ports reserved for the node. The first is the port of `address`.
    ports: Vec<Port>,
}

/// The console URL of the `dev` that is using `dir`, if any.
pub fn find_console(dir: &Path) -> Option<String> {
    let is_running = File::open(dir.join(LOCK_FILE)).ok()?.try_lock_shared().is_err();
    fs::read_to_string(dir.join(CONSOLE_FILE)).ok().filter(|_| is_running)
}

impl Node {
    pub fn role(&self) -> &'static str {
        if self.is_broker { "broker" } else { "controller" }
    }

    /// Where the lab notes what the node has not synced.
    pub fn notes(&self) -> PathBuf {
        self.data.with_extension("unsynced")
    }

    /// The end of what the node printed.
    pub fn last_words(&self) -> String {
        let output = fs::read(self.output()).unwrap_or_default();
        let output = String::from_utf8_lossy(&output);
        let lines: Vec<_> = output.lines().collect();
        let last = lines[lines.len().saturating_sub(10)..].iter();
        joined(last.map(|line| format!("  {}: {line}", self.name)), "\n")
    }

    pub fn properties(&self) -> PathBuf {
        self.data.with_extension("properties")
    }

    pub fn output(&self) -> PathBuf {
        self.data.with_extension("out")
    }

    fn file_text(&self) -> String {
        let escape = |text: &str| text.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r");
        let lines = self.settings.iter().map(|(name, value)| format!("{}={}\n", escape(name), escape(value)));
        format!("# `highwater dev` writes this file at each start.\n{}", joined(lines, ""))
    }
}

impl Plan {
    /// Validates as much as possible before writing anything.
    pub fn prepare(arguments: &Arguments, dir: &Path) -> Outcome<Self> {
        let shown = dir.display();
        if dir.to_str().is_none_or(|path| path.contains(',')) {
            return Err(Failure::usage(format!(
                "log.dirs cannot name {shown}; give --data-dir a path in UTF-8, with no comma"
            )));
        }
        if let Some((name, _)) = arguments.config.iter().find(|(name, _)| OWN_SETTINGS.contains(&&**name)) {
            return Err(Failure::usage(format!(
                "dev sets {name} itself; use --port, --advertise or --data-dir, or run `highwater serve`"
            )));
        }
        let (brokers, controllers) = lay_out(arguments, dir)?;
        let console_port = console_port(arguments)?;
        let sources = Sources {
            file: Some(("dev".into(), brokers[0].file_text().into())),
            overrides: arguments.config.clone(),
            ..Sources::default()
        };
        let (_, notes) = NodeConfig::load(&sources).map_err(Failure::refused)?;
        notes.iter().for_each(output::note);

        let cannot_write = || format!("cannot write to {shown}; choose another --data-dir");
        fs::create_dir_all(dir).context(cannot_write())?;
        let lock = File::create(dir.join(LOCK_FILE)).context(cannot_write())?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Failure::refused(format!(
                "another `highwater dev` is using {shown}; stop it, or choose another --data-dir"
            )));
        }
        if arguments.tiered {
            fs::create_dir_all(dir.join(BUCKET_FOLDER)).context(cannot_write())?;
        }
        for node in controllers.iter().chain(&brokers) {
            fs::create_dir_all(&node.data).context(cannot_write())?;
            fs::write(node.properties(), node.file_text()).context(cannot_write())?;
            fs::write(node.output(), "").context(cannot_write())?;
            // Old notes of unsynced writes are void, since the node may have been run by hand meanwhile.
            absent_is_fine(fs::remove_dir_all(node.notes())).context(cannot_write())?;
            fs::create_dir(node.notes()).context(cannot_write())?;
        }
        let (nodes, console) =
            (brokers.into_iter().chain(controllers).collect(), Address::new(LOOPBACK, console_port.number));
        let plan = Self { nodes, console, _console_port: console_port, _lock: lock };
        fs::write(dir.join(CONSOLE_FILE), plan.console_url()).context(cannot_write())?;
        Ok(plan)
    }

    pub fn answer_commands(&self) -> Outcome {
        let socket =
            self.nodes[0].ports[0].claim.try_clone().context("cannot share the first broker's port")?;
        directory::answer(socket, &Vec::from_iter(self.brokers().map(|broker| broker.address.port)));
        Ok(())
    }

    pub fn brokers(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_broker)
    }

    /// The brokers, as this machine reaches them whatever they advertise.
    pub fn local_addresses(&self) -> Vec<Address> {
        self.brokers().map(|broker| Address::new(LOOPBACK, broker.address.port)).collect()
    }

    /// The brokers' inter-broker listeners. The lab watches through these, because it slows the client
    /// listeners.
    pub fn peer_addresses(&self) -> Vec<Address> {
        self.brokers().map(|broker| Address::new(LOOPBACK, broker.peer_port)).collect()
    }

    pub fn console_url(&self) -> String {
        format!("http://{}", self.console)
    }

    pub fn bootstrap(&self) -> String {
        joined(self.brokers().map(|broker| &broker.address), ",")
    }
}

/// The numbers of brokers and controllers. Unless they are given, those of the last run apply.
fn sizes(arguments: &Arguments, dir: &Path) -> Outcome<(u16, u16)> {
    let names: Vec<_> = match fs::read_dir(dir).and_then(|all| all.map(|it| Ok(it?.file_name())).collect()) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        listed => listed.context(format!("cannot read {}; choose another --data-dir", dir.display()))?,
    };
    let found = |prefix: &str| {
        let ids = names.iter().filter_map(|name| name.to_str()?.strip_prefix(prefix)?.parse::<u16>().ok());
        ids.max()
    };
    let had_brokers = found("broker-");
    let had_controllers = found("controller-").and_then(|last| last.checked_sub(FIRST_CONTROLLER - 1));
    let brokers = arguments.brokers.or(had_brokers).unwrap_or(3).max(1);
    let controllers = arguments.controllers.or(had_controllers).unwrap_or(1).max(1);
    let conflict = |had: u16, role: &str, rule: &str| {
        Err(Failure::refused(format!(
            "the cluster in {} has {}, and {rule}; drop --{role}s, or choose another --data-dir",
            dir.display(),
            counted(had, role)
        )))
    };
    match (had_brokers, had_controllers) {
        (Some(had), _) if had > brokers => conflict(had, "broker", "each may hold records"),
        (_, Some(had)) if had != controllers => conflict(had, "controller", "their number is fixed"),
        _ => Ok((brokers, controllers)),
    }
}

fn client_ports(first: Option<u16>, count: u16) -> Outcome<Vec<Port>> {
    let Some(first) = first else { return (0..count).map(|_| pick()).collect() };
    let last = first.checked_add(count - 1).ok_or_else(|| {
        Failure::usage(format!("{count} ports from {first} on would pass 65535; choose a lower --port"))
    })?;
    let claim = |number| {
        Port::claim(number).map_err(|error| {
            Failure::refused(format!(
                "cannot use port {number}: {error}; stop what is using it, or choose another --port"
            ))
        })
    };
    (first..=last).map(claim).collect()
}

fn console_port(arguments: &Arguments) -> Outcome<Port> {
    match arguments.console_port {
        Some(number) => Port::claim(number).context(format!("cannot use --console-port {number}")),
        None if arguments.port.is_some() || arguments.is_unattended() => pick(),
        None => Port::claim(CONSOLE_PORT).or_else(|_| pick()),
    }
}

fn pick() -> Outcome<Port> {
    Port::pick().context("cannot find a free port")
}

fn lay_out(arguments: &Arguments, dir: &Path) -> Outcome<(Vec<Node>, Vec<Node>)> {
    let (broker_count, controller_count) = sizes(arguments, dir)?;
    let first_port = arguments.port.or((!arguments.is_unattended()).then_some(directory::DEFAULT_PORT));
    let client_ports = client_ports(first_port, broker_count)?;
    let quorum_ports: Vec<_> = (0..controller_count).map(|_| pick()).collect::<Outcome<_>>()?;
    let voters =
        (FIRST_CONTROLLER..).zip(&quorum_ports).map(|(id, it)| format!("{id}@{LOOPBACK}:{}", it.number));
    let voters = joined(voters, ",");
    let bucket = std::path::absolute(dir.join(BUCKET_FOLDER)).context("cannot find the working directory")?;
    let tiering = [
        ("remote.log.storage.system.enable".to_owned(), "true".to_owned()),
        ("remote.storage.url".to_owned(), format!("file://{}", bucket.display())),
    ];
    let tiering = if arguments.tiered || bucket.is_dir() { &tiering[..] } else { &[] };

    let node = |role: &str, id: u16, address: Address, mut ports: Vec<Port>, own: &[(&str, &str)]| {
        let peer_port = ports[ports.len() - 1].number;
        let http = Address::new(LOOPBACK, ports.push_mut(pick()?).number);
        let data = dir.join(format!("{role}-{id}"));
        let common = [
            ("node.id", &*id.to_string()),
            ("process.roles", role),
            ("log.dirs", &*data.to_string_lossy()),
            ("controller.quorum.voters", &*voters),
            ("controller.listener.names", "CONTROLLER"),
            ("http.listener", &*http.to_string()),
            ("default.replication.factor", &*broker_count.min(3).to_string()),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        let own = own.iter().map(|&(name, value)| (name.into(), value.into()));
        let settings: Vec<_> =
            common.into_iter().chain(own).chain(tiering.iter().chain(&arguments.config).cloned()).collect();
        let rack = settings.iter().rfind(|(name, _)| name == "broker.rack").map(|(_, rack)| rack.clone());
        let (name, id, is_broker) = (format!("{role} {id}"), NodeId(id.into()), role == "broker");
        Ok(Node { id, is_broker, name, rack, address, peer_port, http, data, settings, ports })
    };

    let controllers = (FIRST_CONTROLLER..).zip(quorum_ports).map(|(id, port)| {
        let address = Address::new(LOOPBACK, port.number);
        let listeners = format!("CONTROLLER://{address}");
        node("controller", id, address, vec![port], &[("listeners", &listeners)])
    });
    let brokers = (1..).zip(client_ports).map(|(id, port)| {
        // Replication stays on loopback, because the advertised host may mean nothing on this machine.
        let peer_port = pick()?;
        let peer = format!("PEER://{LOOPBACK}:{}", peer_port.number);
        let (bound, advertised) =
            arguments.advertise.as_deref().map_or((LOOPBACK, LOOPBACK), |host| ("", host));
        let address = Address::new(advertised.trim_matches(['[', ']']), port.number);
        let own = [
            ("group.initial.rebalance.delay.ms", "0"),
            ("broker.rack", RACKS[usize::from(id - 1) % RACKS.len()]),
            ("listeners", &format!("PLAINTEXT://{bound}:{},{peer}", port.number)),
            ("advertised.listeners", &format!("PLAINTEXT://{address},{peer}")),
            ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,PEER:PLAINTEXT,CONTROLLER:PLAINTEXT"),
            ("inter.broker.listener.name", "PEER"),
        ];
        node("broker", id, address, vec![port, peer_port], &own)
    });
    Ok((brokers.collect::<Outcome<_>>()?, controllers.collect::<Outcome<_>>()?))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Dev {
        #[command(flatten)]
        arguments: Arguments,
    }

    fn prepare(dir: &Path, flags: &str) -> Outcome<Plan> {
        Plan::prepare(&Dev::parse_from(format!("dev {flags} -- true").split_whitespace()).arguments, dir)
    }

    fn config(node: &Node) -> NodeConfig {
        let file = Some((node.name.clone(), fs::read(node.properties()).unwrap()));
        NodeConfig::load(&Sources { file, ..Sources::default() }).unwrap().0
    }

    #[test]
    fn only_the_clients_listener_is_advertised_beyond_loopback() {
        let dir = tempfile::tempdir().unwrap();
        let plan = prepare(dir.path(), "--advertise kafka.test").unwrap();
        let listeners = [&plan.nodes[0], &plan.nodes[3]].into_iter().flat_map(|it| config(it).listeners);
        let hosts: Vec<_> = listeners.map(|it| format!("{}>{}", it.bind.host, it.advertised.host)).collect();
        assert_eq!(hosts, [">kafka.test", "127.0.0.1>127.0.0.1", "127.0.0.1>127.0.0.1"]);
    }

    #[test]
    fn the_replication_factor_fits_the_brokers() {
        for (flags, expected) in
            [("--brokers 2", 2), ("--brokers 5", 3), ("--config default.replication.factor=1", 1)]
        {
            let dir = tempfile::tempdir().unwrap();
            let plan = prepare(dir.path(), flags).unwrap();
            assert_eq!(
                config(plan.nodes.last().unwrap()).default_replication_factor,
                Some(expected),
                "{flags}"
            );
        }
    }

    #[test]
    fn a_kept_cluster_keeps_its_shape_but_may_gain_brokers() {
        let dir = tempfile::tempdir().unwrap();
        let shape = |flags| {
            prepare(dir.path(), flags)
                .ok()
                .map(|it| (it.brokers().count(), it.nodes.len() - it.brokers().count()))
        };
        assert_eq!(shape("--brokers 4 --controllers 3"), Some((4, 3)));
        assert_eq!(shape(""), Some((4, 3)));
        assert_eq!(shape("--brokers 3"), None);
        assert_eq!(shape("--controllers 1"), None);
        assert_eq!(shape("--brokers 5"), Some((5, 3)));
    }

    #[test]
    fn an_awkward_path_reaches_the_node_unchanged() {
        let dir = tempfile::tempdir().unwrap();
        let data = dir.path().join("Zürich \\u v1.2=#");
        let plan = prepare(&data, "").unwrap();
        assert_eq!(config(&plan.nodes[1]).log_dirs, [data.join("broker-2")]);
    }
}

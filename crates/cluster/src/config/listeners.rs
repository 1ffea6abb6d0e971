//! Roles, listeners and voters, which must agree with each other.

use std::collections::BTreeMap;

use wire::NodeId;
use wire::platform::Address;

use super::kind::items;
use super::values::Values;

const PLAINTEXT: &str = "PLAINTEXT";
const PROTOCOLS: [&str; 4] = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerConfig {
    /// In upper case.
    pub name: String,
    pub bind: Address,
    /// If the host is empty, the node fills in its host name.
    pub advertised: Address,
    pub is_controller: bool,
}

/// A node's place in its cluster. Meaningless if errors were reported with it.
pub(super) struct Topology {
    pub node_id: NodeId,
    pub is_broker: bool,
    pub is_controller: bool,
    pub listeners: Vec<ListenerConfig>,
    pub inter_broker_listener: String,
    pub controller_listener: String,
    /// The security protocol of each listener that the node has or connects to.
    pub protocols: BTreeMap<String, String>,
    pub voters: BTreeMap<NodeId, Address>,
    pub quorum_bootstrap: Vec<Address>,
}

pub(super) fn topology(
    values: Values,
    is_in_container: bool,
    notes: &mut Vec<String>,
    errors: &mut Vec<String>,
) -> Topology {
    let has_role = |role| items(values.text("process.roles")).any(|each| each == role);
    let controller_names: Vec<_> =
        items(values.text("controller.listener.names")).map(str::to_uppercase).collect();
    let bound = parse_map(values, "listeners", errors, listener);
    let advertised = parse_map(values, "advertised.listeners", errors, listener);
    let protocols = parse_map(values, "listener.security.protocol.map", errors, protocol);
    let mut topology = Topology {
        node_id: node_id(values, errors),
        is_broker: has_role("broker"),
        is_controller: has_role("controller"),
        listeners: Vec::new(),
        inter_broker_listener: inter_broker_listener(values, errors),
        controller_listener: controller_names.first().cloned().unwrap_or_default(),
        protocols: BTreeMap::new(),
        voters: parse_map(values, "controller.quorum.voters", errors, voter).into_iter().collect(),
        quorum_bootstrap: parse_list(values, "controller.quorum.bootstrap.servers", errors, remote),
    };
    if !topology.is_broker && !topology.is_controller {
        errors.push("process.roles is empty; use broker, controller or broker,controller".into());
    }
    if controller_names.is_empty() {
        errors.push("controller.listener.names names no listener; give one, such as CONTROLLER".into());
    }
    // Stop here, or the checks below would report malformed entries again as missing.
    if !errors.is_empty() {
        return topology;
    }

    for (name, bind) in topology.with_default_listeners(values, bound, &controller_names[0]) {
        let is_controller = controller_names.contains(&name);
        let as_voter = topology.voters.get(&topology.node_id).filter(|_| name == controller_names[0]);
        let advertised = find(&advertised, &name)
            .or(as_voter)
            .cloned()
            .unwrap_or_else(|| if is_wildcard(&bind) { Address::new("", bind.port) } else { bind.clone() });
        topology.listeners.push(ListenerConfig { name, bind, advertised, is_controller });
    }
    if is_in_container && topology.names_no_quorum() && !values.is_set("listeners") {
        topology.open_to_published_ports(notes);
    }
    topology
        .listeners
        .sort_by_key(|listener| controller_names.iter().position(|name| *name == listener.name));
    topology.check_roles(&controller_names[0], errors);
    topology.check_ports(errors);
    topology.check_advertised(&advertised, &controller_names, errors);
    topology.resolve_protocols(&protocols, &controller_names[0], errors);
    topology.resolve_inter_broker_listener(errors);
    topology.resolve_quorum(errors);
    topology
}

impl Topology {
    fn names_no_quorum(&self) -> bool {
        self.voters.is_empty() && self.quorum_bootstrap.is_empty()
    }

    fn with_default_listeners(
        &self,
        values: Values,
        mut bound: Vec<(String, Address)>,
        controller_name: &str,
    ) -> Vec<(String, Address)> {
        let is_unset = !values.is_set("listeners");
        if is_unset && self.is_broker {
            bound.push((PLAINTEXT.into(), Address::new("localhost", 9092)));
        }
        // No other node connects to a single-node cluster's controller. So its port follows the highest
        // listener port, and the user has only one port to change.
        let is_lone = self.is_broker && self.names_no_quorum() && !values.is_set("controller.listener.names");
        if self.is_controller && (is_unset || is_lone) && find(&bound, controller_name).is_none() {
            let highest = bound.iter().map(|(_, address)| address.port).max().unwrap_or(9092);
            bound.push((controller_name.into(), Address::new("localhost", highest.saturating_add(1))));
        }
        bound
    }

    /// A published port leads to the container's own interface, and not to its loopback. The advertised address
    /// stays, because a client on the host finds the published port at `localhost`.
    fn open_to_published_ports(&mut self, notes: &mut Vec<String>) {
        for listener in self.listeners.iter_mut().filter(|it| !it.is_controller) {
            listener.bind.host.clear();
            notes.push(format!(
                "listeners is unset, so port {} is open on every interface of this container, and clients are sent \
                 to {}; if they reach it at another address, set KAFKA_ADVERTISED_LISTENERS",
                listener.bind.port, listener.advertised
            ));
        }
    }

    fn check_roles(&self, controller_name: &str, errors: &mut Vec<String>) {
        for ListenerConfig { name, is_controller, .. } in &self.listeners {
            if *is_controller && !self.is_controller {
                errors.push(format!(
                    "listener {name} is in controller.listener.names, but this node is only a broker; remove \
                     it from listeners, or add controller to process.roles"
                ));
            } else if !is_controller && !self.is_broker {
                errors.push(format!(
                    "listener {name} is not in controller.listener.names, but this node is only a controller; \
                     remove it from listeners, or add broker to process.roles"
                ));
            }
        }
        if self.is_controller && !self.listeners.iter().any(|listener| listener.name == controller_name) {
            errors.push(format!(
                "this node is a controller, but listeners lacks {controller_name}, the first of \
                 controller.listener.names; add {controller_name}://host:port"
            ));
        }
        if self.is_broker && self.listeners.iter().all(|listener| listener.is_controller) {
            errors.push(
                "this node is a broker, but listeners has none for clients; add PLAINTEXT://host:port".into(),
            );
        }
    }

    fn check_ports(&self, errors: &mut Vec<String>) {
        for (index, this) in self.listeners.iter().enumerate() {
            for other in self.listeners[..index].iter().filter(|other| other.bind.port == this.bind.port) {
                if other.bind.host == this.bind.host
                    || other.bind.host.is_empty()
                    || this.bind.host.is_empty()
                {
                    errors.push(format!(
                        "listeners {} and {} both use port {}; give each its own",
                        other.name, this.name, this.bind.port
                    ));
                }
            }
        }
    }

    fn check_advertised(
        &self,
        advertised: &[(String, Address)],
        controller_names: &[String],
        errors: &mut Vec<String>,
    ) {
        for (name, address) in advertised {
            // One template often serves both roles, so entries for the other role are allowed.
            let has_role = if controller_names.contains(name) { self.is_controller } else { self.is_broker };
            if has_role && !self.listeners.iter().any(|listener| listener.name == *name) {
                errors.push(format!(
                    "advertised.listeners has {name}, but listeners does not; add it there, or remove it"
                ));
            } else if is_wildcard(address) && !address.host.is_empty() {
                errors.push(format!(
                    "advertised.listeners gives {name} the address {address}, which nobody can connect to; use \
                     a host name or address by which others reach this node"
                ));
            }
        }
    }

    fn resolve_protocols(
        &mut self,
        protocols: &[(String, String)],
        controller_name: &str,
        errors: &mut Vec<String>,
    ) {
        let own = self.listeners.iter().map(|listener| (listener.name.as_str(), listener.is_controller));
        let named = self.listeners.iter().map(|it| it.name.as_str()).filter(|it| PROTOCOLS.contains(it));
        let is_secured = protocols.iter().map(|(_, it)| it.as_str()).chain(named).any(|it| it != PLAINTEXT);
        // A broker has no controller listener, but connects to one.
        for (name, is_controller) in own.chain((!self.is_controller).then_some((controller_name, true))) {
            let by_name = PROTOCOLS.into_iter().find(|protocol| *protocol == name);
            let assumed = (is_controller && !is_secured).then_some(PLAINTEXT);
            match find(protocols, name).map(String::as_str).or(by_name).or(assumed) {
                Some(protocol) => _ = self.protocols.insert(name.into(), protocol.into()),
                None if is_secured => errors.push(format!(
                    "listener {name} has no protocol, and beside secured listeners none is assumed; add {name}:SSL, \
                     {name}:SASL_SSL or {name}:PLAINTEXT to listener.security.protocol.map"
                )),
                None => errors.push(format!(
                    "listener {name} has no protocol; add {name}:PLAINTEXT to listener.security.protocol.map"
                )),
            }
        }
    }

    fn resolve_inter_broker_listener(&mut self, errors: &mut Vec<String>) {
        let for_brokers = self.listeners.iter().filter(|listener| !listener.is_controller);
        let names: Vec<_> = for_brokers.map(|listener| listener.name.as_str()).collect();
        let is_set = !self.inter_broker_listener.is_empty();
        if !is_set {
            self.inter_broker_listener = if let [only] = names[..] { only } else { PLAINTEXT }.into();
        }
        if self.is_broker && !names.is_empty() && !names.contains(&self.inter_broker_listener.as_str()) {
            let fault =
                if is_set { format!("cannot be {}", self.inter_broker_listener) } else { "is needed".into() };
            errors.push(format!("inter.broker.listener.name {fault}; set it to one of {}", names.join(", ")));
        }
    }

    fn resolve_quorum(&mut self, errors: &mut Vec<String>) {
        let id = self.node_id;
        if self.names_no_quorum() {
            if !self.is_controller {
                errors.push(
                    "this node is only a broker and knows no controller; set controller.quorum.voters or \
                     controller.quorum.bootstrap.servers"
                        .into(),
                );
            } else if let Some(own) = self.listeners.iter().find(|listener| listener.is_controller) {
                let Address { host, port } = &own.advertised;
                self.voters.insert(id, Address::new(if host.is_empty() { "localhost" } else { host }, *port));
            }
        } else if self.is_controller && !self.voters.is_empty() && !self.voters.contains_key(&id) {
            errors.push(format!(
                "node {id} is a controller, but controller.quorum.voters does not list it; add {id}@host:port, \
                 or correct node.id or process.roles"
            ));
        } else if !self.is_controller && self.voters.contains_key(&id) {
            errors.push(format!(
                "node {id} is only a broker, but controller.quorum.voters lists that id; give it a node.id of \
                 its own, or add controller to process.roles"
            ));
        }
    }
}

fn inter_broker_listener(values: Values, errors: &mut Vec<String>) -> String {
    let (name, protocol) = (
        values.text("inter.broker.listener.name").to_uppercase(),
        values.text("security.inter.broker.protocol"),
    );
    if !name.is_empty() && !["", PLAINTEXT, &name].contains(&protocol) {
        errors.push(
            "inter.broker.listener.name and security.inter.broker.protocol are both set; remove one".into(),
        );
    }
    // Templates spell out the default, PLAINTEXT, even if no listener has that name. Treat it as unset.
    if name.is_empty() && protocol != PLAINTEXT { protocol.into() } else { name }
}

fn node_id(values: Values, errors: &mut Vec<String>) -> NodeId {
    let older = values.explicit("broker.id").filter(|&id: &i32| id >= 0);
    let has_peers =
        values.is_set("controller.quorum.voters") || values.is_set("controller.quorum.bootstrap.servers");
    match (values.explicit::<i32>("node.id"), older) {
        (Some(id), Some(older)) if id != older => {
            errors
                .push(format!("node.id is {id} but broker.id, its older name, is {older}; remove broker.id"));
        }
        (None, Some(older)) => return NodeId(older),
        (None, None) if has_peers => {
            errors.push("node.id is not set; give each node of the cluster a number of its own".into());
        }
        _ => {}
    }
    NodeId(values.get("node.id"))
}

/// On failure, says what an entry should look like.
type Parser<T> = fn(&str) -> Result<T, &'static str>;

fn parse_list<T>(values: Values, name: &str, errors: &mut Vec<String>, parse: Parser<T>) -> Vec<T> {
    let parsed = items(values.text(name)).map(|item| parse(item).map_err(|form| (item, form)));
    let mut complain =
        |(item, form)| errors.push(format!("{name} cannot have '{item}'; write each entry as {form}"));
    parsed.filter_map(|entry| entry.map_err(&mut complain).ok()).collect()
}

/// Keeps the entries' order.
fn parse_map<K: PartialEq + std::fmt::Display, V>(
    values: Values,
    name: &str,
    errors: &mut Vec<String>,
    parse: Parser<(K, V)>,
) -> Vec<(K, V)> {
    let entries = parse_list(values, name, errors, parse);
    for (index, (key, _)) in entries.iter().enumerate() {
        if entries[..index].iter().any(|(earlier, _)| earlier == key) {
            errors.push(format!("{name} has {key} twice; remove or rename one"));
        }
    }
    entries
}

fn find<'a, V>(entries: &'a [(String, V)], name: &str) -> Option<&'a V> {
    entries.iter().find(|(each, _)| each == name).map(|(_, value)| value)
}

fn listener(text: &str) -> Result<(String, Address), &'static str> {
    let parsed = text.split_once("://").and_then(|(name, address)| {
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let address = address.parse().ok().filter(|address: &Address| is_name && address.port != 0)?;
        Some((name.to_uppercase(), address))
    });
    parsed.ok_or("NAME://host:port with a port from 1 to 65535, such as PLAINTEXT://localhost:9092")
}

fn protocol(text: &str) -> Result<(String, String), &'static str> {
    let pair = text
        .split_once(':')
        .map(|(name, protocol)| (name.trim().to_uppercase(), protocol.trim().to_uppercase()));
    pair.filter(|(_, protocol)| PROTOCOLS.contains(&protocol.as_str()))
        .ok_or("NAME:PROTOCOL, such as CLIENT:PLAINTEXT")
}

fn voter(text: &str) -> Result<(NodeId, Address), &'static str> {
    let parsed = text.split_once('@').and_then(|(id, address)| {
        Some((NodeId(id.parse().ok().filter(|&id| id >= 0)?), remote(address).ok()?))
    });
    parsed.ok_or("id@host:port, such as 1@localhost:9093")
}

fn remote(text: &str) -> Result<Address, &'static str> {
    // Kafka allows a listener's name in front, and ignores it.
    let address = text.split_once("://").map_or(text, |(_, address)| address).parse().ok();
    address
        .filter(|address: &Address| {
            !address.host.is_empty() && !address.host.contains('@') && address.port != 0
        })
        .ok_or("host:port, such as localhost:9093")
}

fn is_wildcard(address: &Address) -> bool {
    matches!(address.host.as_str(), "" | "0.0.0.0" | "::")
}

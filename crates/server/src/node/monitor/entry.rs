//! Decides who may use a node's console. The console never acts with the node's own credentials.

use std::sync::Arc;

use cluster::config::{ClientAuth, HttpConfig, Mechanism, NodeConfig, TlsSettings};
use wire::platform::Platform;

use crate::console::{Entry, Logins, Watcher, Way};
use crate::node::Security;

pub fn is_secured(config: &NodeConfig) -> bool {
    let security = &config.security;
    let mut listeners = config.listeners.iter().filter(|it| !it.is_controller || !config.is_broker);
    security.acls.is_enforced
        || listeners.any(|it| {
            security.listeners[&it.name].tls.is_some() || security.listeners[&it.name].authenticates()
        })
}

pub fn of(platform: &Platform, config: &NodeConfig, http: &HttpConfig, security: &Security) -> Entry {
    let own = config.listeners.iter().filter(|it| !it.is_controller);
    let mut own = Vec::from_iter(own.map(|it| (it, &config.security.listeners[&it.name])));
    own.sort_by_key(|(it, rules)| (rules.tls.is_none(), it.name == config.inter_broker_listener));
    let Some((of_brokers, _)) = own.iter().find(|(it, _)| it.name == config.inter_broker_listener) else {
        return Entry::Closed("this node is only a controller; open the console on a broker");
    };
    if is_secured(config) && http.tls.is_none() {
        return Entry::Closed("on a secured node the console needs TLS; begin http.listener with https://");
    }
    if !config.security.acls.is_enforced && !own.iter().any(|(_, rules)| rules.authenticates()) {
        // Every caller is anonymous here, the node too. The inter-broker listener is sure to be reachable
        // from a node.
        let platform = Platform { network: security.to_brokers.clone(), ..platform.clone() };
        return Entry::Open(Arc::new(Watcher::starting_at(&platform, of_brokers.advertised.clone())));
    }
    let mut ways = Vec::new();
    for (listener, rules) in own {
        // A listener that requires a client certificate is skipped: the node's must not stand in for the
        // user's.
        if rules.tls.as_ref().is_none_or(|it| it.client_auth != ClientAuth::Required) {
            let tls = rules.tls.clone().map(|it| TlsSettings { keystore: None, ..it });
            let mechanisms = rules.sasl.keys().rev().filter(|&&it| it != Mechanism::OAuthBearer);
            ways.extend(mechanisms.map(|&mechanism| Way {
                address: listener.advertised.clone(),
                tls: tls.clone(),
                mechanism,
            }));
        }
    }
    if ways.is_empty() {
        return Entry::Closed(
            "the console needs a login, and no listener takes a password alone; add one with SCRAM or PLAIN",
        );
    }
    Entry::Login(Logins::new(platform.clone(), ways, http.bind.port))
}

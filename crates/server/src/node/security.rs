//! Turns the security settings into what listeners and outgoing calls use.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use cluster::client::Secured;
use cluster::config::{ClientAuth, ClientSecurity, ListenerConfig, Login, NodeConfig, UserNames};
use cluster::security::sasl::Authenticator;
use cluster::security::tls::{Acceptor, Certificate};
use cluster::security::{Policy, Principal};
use wire::platform::{Connection, Network, Platform};

use crate::api::ListenerSecurity;

pub struct Security {
    pub(super) doors: BTreeMap<String, Arc<Door>>,
    pub(super) to_brokers: Arc<dyn Network>,
    pub(super) to_controllers: Arc<dyn Network>,
    pub(super) http: Option<Acceptor>,
    /// Warnings of settings that leave the node more open than its operator may think.
    pub warnings: Vec<String>,
}

/// A listener's TLS and authentication, which each new connection passes through.
pub(super) struct Door {
    pub listener_security: Arc<ListenerSecurity>,
    tls: Option<(Acceptor, UserNames)>,
}

impl Security {
    /// Reads every file that the settings name.
    pub fn load(platform: &Platform, config: &NodeConfig) -> Result<Self, String> {
        let (Platform { host, network, .. }, security) = (platform, &config.security);
        let blame = |listener: &str, why: String| format!("listener {listener}: {why}");
        let mut acceptors = BTreeMap::new();
        for (name, listener) in &security.listeners {
            if let Some(settings) = listener.tls.clone() {
                let acceptor = Acceptor::new(host.clone(), settings).map_err(|why| blame(name, why))?;
                acceptors.insert(name.clone(), (acceptor, listener.user_names.clone()));
            }
        }
        let own_principals = own_principals(config, &acceptors);
        let outgoing = |listener: &str, security: &ClientSecurity| -> Result<Arc<Secured>, String> {
            let secured = Secured::new(network.clone(), host.clone(), security.clone());
            Ok(Arc::new(secured.map_err(|why| blame(listener, why))?.of_node().logging_refusals()))
        };
        let to_brokers = outgoing(&config.inter_broker_listener, &security.to_brokers)?;
        let to_controllers = outgoing(&config.controller_listener, &security.to_controllers)?;
        let (mut doors, mut warnings) = (BTreeMap::new(), Vec::new());
        for ListenerConfig { name, bind, is_controller, .. } in &config.listeners {
            let listener = &security.listeners[name];
            let of_nodes =
                if *is_controller { &config.controller_listener } else { &config.inter_broker_listener };
            let policy = Policy {
                acls: security.acls.clone(),
                own_principals: own_principals.clone(),
                nodes_are_anonymous: !listener.authenticates()
                    && !security.listeners[of_nodes].authenticates(),
            };
            let may_be_peer = *is_controller || name == of_nodes;
            let is_local =
                bind.host == "localhost" || bind.host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
            if listener.admits_anonymous() && !is_local {
                let power = match (security.acls.is_enforced, may_be_peer && policy.nodes_are_anonymous) {
                    (_, true) => "act as a node of this cluster",
                    (true, false) => "do what the ACLs allow User:ANONYMOUS",
                    (false, false) => "read, write and delete everything",
                };
                warnings.push(format!(
                    "listener {name} at {bind} has no authentication, so whoever reaches it can {power}; see \
                     docs/security.md"
                ));
            }
            let own_user = match &security.to_controllers.login {
                Some(Login::Password { user, .. }) if *is_controller => Some(user.clone()),
                _ => None,
            };
            let sasl = (!listener.sasl.is_empty()).then(|| {
                Authenticator::new(listener.sasl.clone(), host.clone(), network.clone())
                    .map(|it| it.pinning(own_user))
            });
            let listener_security = ListenerSecurity {
                listener: name.as_str().into(),
                may_be_peer,
                policy: Arc::new(policy),
                sasl: sasl.transpose().map_err(|why| blame(name, why))?,
                to_voters: is_controller.then(|| to_controllers.clone()),
                failed_login_delay: config.limits.failed_login_delay,
            };
            doors.insert(
                name.clone(),
                Arc::new(Door {
                    listener_security: Arc::new(listener_security),
                    tls: acceptors.remove(name),
                }),
            );
        }
        let http =
            config.http.as_ref().and_then(|it| it.tls.clone()).map(|it| Acceptor::new(host.clone(), it));
        Ok(Self {
            http: http.transpose().map_err(|why| format!("http.listener: {why}"))?,
            to_brokers,
            to_controllers,
            doors,
            warnings,
        })
    }

    fn acceptors(&self) -> impl Iterator<Item = (&str, &Acceptor)> {
        let of_doors = self.doors.iter().filter_map(|(name, door)| Some((&**name, &door.tls.as_ref()?.0)));
        of_doors.chain(self.http.iter().map(|it| ("http", it)))
    }

    /// Each TLS listener's current certificate.
    pub fn certificates(&self) -> Vec<(&str, Certificate)> {
        self.acceptors().map(|(name, acceptor)| (name, acceptor.certificate())).collect()
    }

    pub fn reload(&self) {
        self.acceptors().for_each(|(_, acceptor)| acceptor.reload());
    }
}

/// The principals that this node has when it calls another node with the same settings.
fn own_principals(
    config: &NodeConfig,
    acceptors: &BTreeMap<String, (Acceptor, UserNames)>,
) -> BTreeSet<String> {
    let security = &config.security;
    let calls = [
        (&config.inter_broker_listener, &security.to_brokers),
        (&config.controller_listener, &security.to_controllers),
    ];
    let name = |(listener, outgoing): (&String, &ClientSecurity)| match (&outgoing.login, &outgoing.tls) {
        (Some(Login::Password { user, .. }), _) => Some(user.clone()),
        (None, Some(tls)) if tls.client_auth != ClientAuth::None => {
            let (acceptor, names) = acceptors.get(listener)?;
            names.of(&acceptor.certificate().subject)
        }
        _ => None,
    };
    calls.into_iter().filter_map(name).map(|name| Principal::user(&name).as_str().into()).collect()
}

impl Door {
    pub fn has_handshake(&self) -> bool {
        self.tls.is_some() || self.listener_security.sasl.is_some()
    }

    /// Does the TLS handshake, if any. `None` if it failed, which is logged unless the caller just left.
    pub async fn open(&self, raw: Connection) -> Option<(Connection, Principal)> {
        let Some((acceptor, names)) = &self.tls else { return Some((raw, Principal::anonymous())) };
        let (peer, listener) = (raw.peer, &self.listener_security.listener);
        let why = match Box::pin(acceptor.accept(raw)).await {
            Ok((connection, Some(certificate))) if self.listener_security.sasl.is_none() => match names
                .of(&certificate.subject)
            {
                Some(name) => return Some((connection, Principal::user(&name))),
                None => format!("no rule of ssl.principal.mapping.rules matches {:?}", certificate.subject),
            },
            Ok((connection, _)) => return Some((connection, Principal::anonymous())),
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => error.to_string(),
            Err(_) => return None,
        };
        tracing::info!("audit: {peer} failed TLS on listener {listener}: {why}");
        None
    }
}

//! What each listener demands of its callers, and how the node itself calls others.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::kind::items;
use super::listeners::Topology;
use super::login::jaas;
use super::scoped::Scoped;
use super::values::Values;
use super::{ClientAuth, ClientSecurity, Login, Mechanism, Secret, TlsSettings, UserNames};

const AUTHORIZERS: [&str; 2] =
    ["org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SecurityConfig {
    /// For each of the node's own listeners.
    pub listeners: BTreeMap<String, ListenerSecurityConfig>,
    pub to_brokers: ClientSecurity,
    pub to_controllers: ClientSecurity,
    pub acls: AclConfig,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AclConfig {
    pub is_enforced: bool,
    pub allows_unlisted: bool,
    /// Each with `User:` in front.
    pub super_users: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListenerSecurityConfig {
    pub tls: Option<TlsSettings>,
    pub user_names: UserNames,
    /// Empty unless callers must log in.
    pub sasl: BTreeMap<Mechanism, SaslSettings>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SaslSettings {
    /// Passwords by name.
    pub users: BTreeMap<String, Secret>,
    pub tokens: Option<TokenRules>,
    pub session_limit: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TokenRules {
    pub keys_url: String,
    pub keys_refresh: Duration,
    /// An empty list accepts any audience.
    pub audiences: Vec<String>,
    pub issuer: Option<String>,
    pub name_claim: String,
    pub clock_skew: Duration,
}

impl ListenerSecurityConfig {
    /// Whether a caller can be anyone but ANONYMOUS.
    pub fn authenticates(&self) -> bool {
        !self.sasl.is_empty() || self.tls.as_ref().is_some_and(|it| it.client_auth != ClientAuth::None)
    }

    pub fn admits_anonymous(&self) -> bool {
        self.sasl.is_empty() && self.tls.as_ref().is_none_or(|it| it.client_auth != ClientAuth::Required)
    }
}

impl SecurityConfig {
    /// The users whose passwords the node's settings hold.
    pub fn users_in_file(&self) -> BTreeSet<&str> {
        let admitted = self.listeners.values().flat_map(|it| it.sasl.values()).flat_map(|it| it.users.keys());
        let own = [&self.to_brokers, &self.to_controllers].into_iter().filter_map(|it| match &it.login {
            Some(super::Login::Password { user, .. }) => Some(user),
            _ => None,
        });
        admitted.chain(own).map(String::as_str).collect()
    }

    pub(super) fn read(values: Values, topology: &Topology, errors: &mut Vec<String>) -> Self {
        let mut config = Self { acls: read_acls(values, errors), ..Self::default() };
        for (name, protocol) in &topology.protocols {
            let scoped = Scoped::new(values.0, Some(name));
            let outgoing = match name {
                _ if *name == topology.controller_listener => {
                    Some((&mut config.to_controllers, "sasl.mechanism.controller.protocol"))
                }
                _ if *name == topology.inter_broker_listener => {
                    Some((&mut config.to_brokers, "sasl.mechanism.inter.broker.protocol"))
                }
                _ => None,
            };
            let read = || {
                let mut login = None;
                if let Some((outgoing, setting)) = outgoing {
                    *outgoing = read_outgoing(&scoped, protocol, (setting, values.text(setting)))?;
                    login = outgoing.login.as_ref().map(|login| (login, setting));
                }
                let is_own = topology.listeners.iter().any(|it| it.name == *name);
                is_own.then(|| read_listener(&scoped, protocol, login)).transpose()
            };
            match read() {
                Ok(listener) => config.listeners.extend(listener.map(|it| (name.clone(), it))),
                Err(why) => errors.push(format!("listener {name} uses {protocol}, but {why}")),
            }
        }
        config
    }
}

fn read_acls(values: Values, errors: &mut Vec<String>) -> AclConfig {
    let class = values.text("authorizer.class.name");
    if !class.is_empty() && !AUTHORIZERS.contains(&class) {
        errors.push(format!("authorizer.class.name names a Java plug-in; use {}", AUTHORIZERS[0]));
    }
    let listed = values.text("super.users").split(';').map(str::trim).filter(|it| !it.is_empty());
    let super_users: BTreeSet<_> = listed.map(String::from).collect();
    if let Some(odd) = super_users.iter().find(|it| !it.starts_with("User:") || it.contains(",User:")) {
        errors.push(format!("super.users cannot have '{odd}'; write it as User:a;User:b"));
    }
    let allows_unlisted = values.get("allow.everyone.if.no.acl.found");
    AclConfig { is_enforced: !class.is_empty(), allows_unlisted, super_users }
}

fn read_outgoing(
    scoped: &Scoped,
    protocol: &str,
    (setting, value): (&str, &str),
) -> Result<ClientSecurity, String> {
    let login = || {
        let mechanism =
            Mechanism::named(value).ok_or(format!("{setting} is not set; nodes need it to log in"))?;
        Login::read(&scoped.for_mechanism(mechanism), mechanism)
    };
    Ok(ClientSecurity {
        tls: protocol.ends_with("SSL").then(|| TlsSettings::read(scoped)).transpose()?,
        login: protocol.starts_with("SASL").then(login).transpose()?,
    })
}

/// If nodes log in on this listener, `nodes_login` holds their login and the setting that names
/// its mechanism.
fn read_listener(
    scoped: &Scoped,
    protocol: &str,
    nodes_login: Option<(&Login, &str)>,
) -> Result<ListenerSecurityConfig, String> {
    let rules = "ssl.principal.mapping.rules";
    let user_names =
        UserNames::parse(scoped.get(rules).unwrap_or_default()).map_err(|why| format!("{rules} {why}"))?;
    let mut listener = ListenerSecurityConfig { tls: None, user_names, sasl: BTreeMap::new() };
    if protocol.ends_with("SSL") {
        let tls = listener.tls.insert(TlsSettings::read(scoped)?);
        if protocol == "SASL_SSL" && scoped.name_of("ssl.client.auth") == "ssl.client.auth" {
            tls.client_auth = ClientAuth::None;
        }
        if tls.keystore.is_none() {
            return Err("it has no certificate; set ssl.keystore.location".into());
        }
        if tls.client_auth != ClientAuth::None && tls.truststore.is_none() {
            return Err(
                "ssl.client.auth has no authority to check clients against; set ssl.truststore.location"
                    .into(),
            );
        }
    }
    if protocol.starts_with("SASL") {
        let enabled = scoped.get("sasl.enabled.mechanisms").ok_or("sasl.enabled.mechanisms is not set")?;
        for mechanism in items(enabled).filter_map(Mechanism::named) {
            let own = nodes_login.map(|(login, _)| login).filter(|it| it.mechanism() == mechanism);
            listener.sasl.insert(mechanism, read_sasl(&scoped.for_mechanism(mechanism), mechanism, own)?);
        }
    }
    match nodes_login {
        Some((login, setting)) if !listener.sasl.contains_key(&login.mechanism()) => {
            Err(format!("sasl.enabled.mechanisms lacks {}, which {setting} names", login.mechanism()))
        }
        _ => Ok(listener),
    }
}

fn read_sasl(scoped: &Scoped, mechanism: Mechanism, own: Option<&Login>) -> Result<SaslSettings, String> {
    let user =
        |(name, password): (String, String)| Some((name.strip_prefix("user_")?.to_owned(), Secret(password)));
    let mut users: BTreeMap<_, _> = jaas(scoped, mechanism)?.options.into_iter().filter_map(user).collect();
    if let Some(Login::Password { user, password, .. }) = own {
        users.entry(user.clone()).or_insert_with(|| password.clone());
    }
    // An empty password usually comes from a template whose variable was not set.
    if let Some((name, _)) = users.iter().find(|(_, password)| password.0.is_empty()) {
        return Err(format!("the password of {name} is empty; give it one"));
    }
    if mechanism == Mechanism::Plain && users.is_empty() {
        return Err(format!(
            "PLAIN has no users; add user_NAME=\"password\" to {}",
            scoped.name_of("sasl.jaas.config")
        ));
    }
    let session_limit = Duration::from_millis(scoped.number("connections.max.reauth.ms"));
    let tokens = (mechanism == Mechanism::OAuthBearer).then(|| read_token_rules(scoped)).transpose()?;
    Ok(SaslSettings { users, tokens, session_limit: Some(session_limit).filter(|it| !it.is_zero()) })
}

fn read_token_rules(scoped: &Scoped) -> Result<TokenRules, String> {
    let keys_url = scoped.url("sasl.oauthbearer.jwks.endpoint.url")?;
    let expected = |claim: &str| {
        let (name, waiver) = (
            format!("sasl.oauthbearer.expected.{claim}"),
            format!("sasl.oauthbearer.allow.unverified.{claim}"),
        );
        match scoped.get(&name) {
            None if scoped.get(&waiver) != Some("true") => {
                Err(format!("{name} is not set; set it, or {waiver}=true"))
            }
            value => Ok(value),
        }
    };
    Ok(TokenRules {
        keys_url,
        keys_refresh: Duration::from_millis(scoped.number("sasl.oauthbearer.jwks.endpoint.refresh.ms")),
        audiences: items(expected("audience")?.unwrap_or_default()).map(String::from).collect(),
        issuer: expected("issuer")?.map(String::from),
        name_claim: scoped.get("sasl.oauthbearer.sub.claim.name").unwrap_or_default().into(),
        clock_skew: Duration::from_secs(scoped.number("sasl.oauthbearer.clock.skew.seconds")),
    })
}

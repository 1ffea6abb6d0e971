//! How a client, or a node that calls another, secures its connections.

use std::collections::BTreeMap;

use super::jaas::{self, Jaas};
use super::mechanism::Mechanism;
use super::scoped::Scoped;
use super::secret::Secret;
use super::{Settings, TlsSettings, catalog};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientSecurity {
    pub tls: Option<TlsSettings>,
    pub login: Option<Login>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Login {
    /// By PLAIN or SCRAM.
    Password {
        mechanism: Mechanism,
        user: String,
        password: Secret,
    },
    Token(TokenSource),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TokenSource {
    /// A file that holds a token, or an OAuth 2 token endpoint.
    pub url: String,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
}

impl ClientSecurity {
    /// From a Kafka client's properties.
    pub fn read(properties: &Settings) -> Result<Self, String> {
        let scoped = Scoped::new(properties, None);
        let protocol = properties.get("security.protocol").map_or("PLAINTEXT".into(), |it| it.to_uppercase());
        if !["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].contains(&&*protocol) {
            return Err(format!(
                "security.protocol is {protocol}; use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"
            ));
        }
        let login = || {
            let mechanism = properties.get("sasl.mechanism").and_then(|it| Mechanism::named(it)).ok_or(format!(
                "{protocol} needs sasl.mechanism, as one of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER"
            ))?;
            Login::read(&scoped, mechanism)
        };
        Ok(Self {
            tls: protocol.ends_with("SSL").then(|| TlsSettings::read(&scoped)).transpose()?,
            login: protocol.starts_with("SASL").then(login).transpose()?,
        })
    }

    /// Whether `read` looks at a property.
    pub(super) fn uses(name: &str) -> bool {
        ["security.protocol", "sasl.mechanism", "sasl.login.callback.handler.class"].contains(&name)
            || catalog::PER_LISTENER.iter().any(|it| it.name == name)
    }
}

impl Login {
    pub fn mechanism(&self) -> Mechanism {
        match self {
            Self::Password { mechanism, .. } => *mechanism,
            Self::Token(_) => Mechanism::OAuthBearer,
        }
    }

    pub(super) fn read(scoped: &Scoped, mechanism: Mechanism) -> Result<Self, String> {
        let options = jaas(scoped, mechanism)?.options;
        if mechanism != Mechanism::OAuthBearer {
            let (Some(user), Some(password)) = (options.get("username"), options.get("password")) else {
                let name = scoped.name_of("sasl.jaas.config");
                return Err(format!(
                    "{name} must have username=\"...\" and password=\"...\" for {mechanism}"
                ));
            };
            return Ok(Self::Password { mechanism, user: user.clone(), password: Secret(password.clone()) });
        }
        let either = |setting: &str, option: &str| {
            scoped
                .get(&format!("sasl.oauthbearer.{setting}"))
                .map(String::from)
                .or(options.get(option).cloned())
        };
        let url = scoped.url("sasl.oauthbearer.token.endpoint.url")?;
        let (id, secret) = (
            either("client.credentials.client.id", "clientId"),
            either("client.credentials.client.secret", "clientSecret"),
        );
        if !url.starts_with("file:") && (id.is_none() || secret.is_none()) {
            let name = scoped.name_of("sasl.jaas.config");
            return Err(format!(
                "{name} must have clientId=\"...\" and clientSecret=\"...\" for the token endpoint"
            ));
        }
        let (client_id, client_secret) = (id.unwrap_or_default(), Secret(secret.unwrap_or_default()));
        Ok(Self::Token(TokenSource { url, client_id, client_secret, scope: either("scope", "scope") }))
    }
}

/// The JAAS login module for a mechanism. The module has no options if none is configured.
pub(super) fn jaas(scoped: &Scoped, mechanism: Mechanism) -> Result<Jaas, String> {
    // Java accepts the options of any module, so PLAIN and SCRAM modules are often swapped in practice.
    let modules: &[&str] = match mechanism {
        Mechanism::OAuthBearer => &["OAuthBearerLoginModule"],
        Mechanism::Plain => &["PlainLoginModule", "ScramLoginModule"],
        _ => &["ScramLoginModule", "PlainLoginModule"],
    };
    let Some(line) = scoped.get("sasl.jaas.config") else { return Ok(from_file(scoped, modules)) };
    let name = scoped.name_of("sasl.jaas.config");
    let jaas = Jaas::parse(line).map_err(|why| format!("{name} {why}"))?;
    if !modules.iter().any(|it| jaas.module.ends_with(it)) {
        return Err(format!("{name} names a login module that Highwater lacks; use Kafka's {}", modules[0]));
    }
    Ok(jaas)
}

/// Merges the options of `modules` from the JAAS file. A section serves every mechanism, so `user_*` options
/// are taken only from the first of `modules`, which is the mechanism's own.
fn from_file(scoped: &Scoped, modules: &[&str]) -> Jaas {
    let (section, mut options) = (jaas::section(scoped.all, scoped.listener.as_deref()), BTreeMap::new());
    for (rank, module) in modules.iter().enumerate() {
        for (name, value) in
            section.iter().filter(|it| it.module.ends_with(module)).flat_map(|it| &it.options)
        {
            if rank == 0 || !name.starts_with("user_") {
                options.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
    }
    Jaas { options, ..Jaas::default() }
}

//! The things that a manifest describes. The file and the cluster both become a map of items, which makes them easy
//! to compare.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use cluster::config::{self, Scope};
use wire::kafka::{Acl, QuotaEntity};

use crate::text::{joined, shown};

pub const ENTITY_TYPES: [&str; 3] = ["user", "client-id", "ip"];
/// As Kafka's tools print the default entity.
pub const DEFAULT_ENTITY: &str = "<default>";

/// Each item's value. A topic itself and an ACL have an empty one.
pub type Items = BTreeMap<Item, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Setting(String),
    Topic(String, Part),
    Acl(Acl),
    /// The quota's entity and key.
    Quota(Entity, String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Itself,
    Partitions,
    ReplicationFactor,
    Setting(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Settings,
    Topics,
    Acls,
    Quotas,
}

/// Whom a quota limits: names by entity type. Two spellings of one address are equal.
#[derive(Clone, Debug, Default)]
pub struct Entity(pub BTreeMap<String, String>);

impl Section {
    pub const ALL: [Self; 4] = [Self::Settings, Self::Topics, Self::Acls, Self::Quotas];

    pub fn name(self) -> &'static str {
        match self {
            Self::Settings => "settings",
            Self::Topics => "topics",
            Self::Acls => "acls",
            Self::Quotas => "quotas",
        }
    }
}

impl Item {
    pub fn section(&self) -> Section {
        match self {
            Self::Setting(_) => Section::Settings,
            Self::Topic(..) => Section::Topics,
            Self::Acl(_) => Section::Acls,
            Self::Quota(..) => Section::Quotas,
        }
    }

    /// The topic, ACL or quota entity that the item belongs to.
    pub fn subject(&self) -> String {
        match self {
            Self::Setting(_) => "cluster".into(),
            Self::Topic(name, _) => format!("topic {}", shown(name)),
            Self::Acl(acl) => format!("ACL {acl}"),
            Self::Quota(entity, _) => format!("quota of {entity}"),
        }
    }

    /// The name of the item's value.
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Setting(key) | Self::Topic(_, Part::Setting(key)) | Self::Quota(_, key) => Some(key),
            Self::Topic(_, Part::Partitions) => Some("partitions"),
            Self::Topic(_, Part::ReplicationFactor) => Some("replication_factor"),
            Self::Topic(_, Part::Itself) | Self::Acl(_) => None,
        }
    }

    /// The scope and the name, if the item is a setting.
    pub fn setting(&self) -> Option<(Scope, &str)> {
        match self {
            Self::Setting(name) => Some((Scope::Broker, name)),
            Self::Topic(_, Part::Setting(name)) => Some((Scope::Topic, name)),
            _ => None,
        }
    }

    /// One spelling for all the ways to write a value, so that `TRUE` or `0.50` is no drift.
    pub fn canonical(&self, value: &str) -> String {
        let checked = self.setting().and_then(|(scope, name)| config::validate(scope, name, value).ok());
        let Some(value) = checked else { return value.trim().into() };
        let fraction = value.parse::<f64>().ok().filter(|_| value.contains(['.', 'e', 'E']));
        fraction.map_or(value, |number| number.to_string())
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key() {
            Some(key) => write!(f, "{}: {}", self.subject(), shown(key)),
            None => f.write_str(&self.subject()),
        }
    }
}

impl Entity {
    fn identity(&self) -> impl Iterator<Item = (&str, Result<IpAddr, &str>)> {
        self.0.iter().map(|(kind, name)| {
            let address = name.parse::<IpAddr>().ok().filter(|_| kind == "ip");
            (&**kind, address.map(|address| address.to_canonical()).ok_or(&**name))
        })
    }

    /// `None` if a name cannot be told from the default entity.
    pub fn of(parts: Vec<QuotaEntity>) -> Option<Self> {
        let part = |part: QuotaEntity| match part.entity_name {
            Some(name) if name == DEFAULT_ENTITY => None,
            name => Some((part.entity_type, name.unwrap_or(DEFAULT_ENTITY.into()))),
        };
        parts.into_iter().map(part).collect::<Option<_>>().map(Self)
    }

    pub fn parts(&self) -> Vec<QuotaEntity> {
        let parts = self.0.iter().rev().map(|(kind, name)| QuotaEntity {
            entity_type: kind.clone(),
            entity_name: (name != DEFAULT_ENTITY).then(|| name.clone()),
        });
        parts.collect()
    }
}

impl Ord for Entity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(other.identity())
    }
}

impl PartialOrd for Entity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entity {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Entity {}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&joined(
            self.0.iter().rev().map(|(kind, name)| format!("{kind} {}", shown(name))),
            " with ",
        ))
    }
}

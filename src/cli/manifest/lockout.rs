//! Refuses changes of ACLs after which the user could not change them back.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use cluster::client::Cluster;
use cluster::metadata::{Access, AccessRecord, Asker};
use wire::access::{CLUSTER, Operation, Resource};
use wire::kafka::Acl;

use super::item::Item;
use super::live::Live;
use super::plan::Plan;
use crate::cli::output::{self, shown};
use crate::cli::{Failure, Outcome, configs};

const SUPER_USERS: &str = "super.users";
const ALLOWS_UNLISTED: &str = "allow.everyone.if.no.acl.found";

/// `caller` is `None` if this client does not know its own principal. Nobody may lose the right then.
pub async fn check(cluster: &Cluster, caller: Option<String>, live: &Live, plan: &Plan) -> Outcome {
    let before = BTreeSet::from_iter(live.items.keys().filter_map(on_cluster));
    let mut after = before.clone();
    for change in &plan.changes {
        if let Some(acl) = on_cluster(&change.item) {
            _ = if change.to.is_some() { after.insert(acl) } else { after.remove(acl) };
        }
    }
    if before == after {
        return Ok(());
    }
    let policy = Policy::ask(cluster).await;
    let named = before.union(&after).map(|acl| acl.principal.clone());
    let mut candidates =
        caller.map_or_else(|| named.chain(["User:*".into()]).collect(), |caller| vec![caller]);
    candidates.retain(|principal| !policy.super_users.contains(principal));
    if policy.may_allow_unlisted
        && before.is_empty()
        && candidates.iter().any(|it| loses_control(it, &before, &after, true))
    {
        output::note(format!(
            "warning: these are the first ACLs on the cluster itself, and end {ALLOWS_UNLISTED} for it. Unless you are in {SUPER_USERS}, give yourself Alter on the cluster"
        ));
    }
    match candidates
        .iter()
        .find(|principal| loses_control(principal, &before, &after, policy.allows_unlisted))
    {
        None => Ok(()),
        Some(principal) => Err(Failure::refused(format!(
            "nothing was changed: with these ACLs {} would lose Alter on the cluster, and you might be unable to undo \
             that. Keep that right in the file, apply the file as another user, or change these ACLs with `highwater acls`",
            shown(principal)
        ))),
    }
}

fn on_cluster(item: &Item) -> Option<&Acl> {
    match item {
        Item::Acl(acl) if acl.resource_type == Resource::Cluster as i8 => Some(acl),
        _ => None,
    }
}

/// The client does not know the address at which brokers see it. So each address that an ACL names is tried, and one more.
fn loses_control(
    principal: &str,
    before: &BTreeSet<&Acl>,
    after: &BTreeSet<&Acl>,
    allows_unlisted: bool,
) -> bool {
    let named = before.union(after).filter_map(|acl| acl.host.split('/').next()?.parse().ok());
    let mut hosts = named.chain([IpAddr::from(Ipv6Addr::UNSPECIFIED)]);
    let [before, after] = [before, after].map(|acls| {
        let mut access = Access::default();
        acls.iter().for_each(|&acl| access.apply(AccessRecord::Acl(Arc::new(acl.clone()))));
        access
    });
    let allows = |access: &Access, host| {
        access
            .decide(Asker { principal, host }, Operation::Alter, Resource::Cluster, CLUSTER)
            .unwrap_or(allows_unlisted)
    };
    hosts.any(|host| allows(&before, host) && !allows(&after, host))
}

/// As far as a broker tells. Kafka hides both settings.
#[derive(Default)]
struct Policy {
    super_users: Vec<String>,
    allows_unlisted: bool,
    /// The setting is there, and its value is hidden.
    may_allow_unlisted: bool,
}

impl Policy {
    async fn ask(cluster: &Cluster) -> Self {
        let Some(broker) = cluster.informant() else { return Self::default() };
        let (id, keys) = (broker.to_string(), [SUPER_USERS, ALLOWS_UNLISTED]);
        let described = configs::describe(cluster, Some(broker), configs::BROKER, &[&id], &keys).await;
        let settings = Vec::from_iter(described.unwrap_or_default().into_values().flatten().flatten());
        let super_users = configs::value_of(&settings, SUPER_USERS).unwrap_or_default().split(';');
        Self {
            super_users: super_users.map(|principal| principal.trim().into()).collect(),
            allows_unlisted: configs::value_of(&settings, ALLOWS_UNLISTED) == Some("true"),
            may_allow_unlisted: settings.iter().any(|it| it.name == ALLOWS_UNLISTED && it.value.is_none()),
        }
    }
}
